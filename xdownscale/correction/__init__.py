"""Bias correction: a simulation's values mapped to the distribution that was observed."""

from xdownscale.correction.correct import correct
from xdownscale.correction.quantile_mapping import QuantileMapping

__all__ = ["QuantileMapping", "correct"]
