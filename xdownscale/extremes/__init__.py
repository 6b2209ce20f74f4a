"""Return levels and periods, from peaks over a threshold."""

from xdownscale.extremes.conditional import (
    conditional_return_levels,
    exceedance_probability,
    risk_ratio,
)
from xdownscale.extremes.diagnostics import threshold_diagnostics
from xdownscale.extremes.levels import return_levels, return_period

__all__ = [
    "conditional_return_levels",
    "exceedance_probability",
    "return_levels",
    "return_period",
    "risk_ratio",
    "threshold_diagnostics",
]
