"""Figures and the report. Matplotlib is imported only when something is drawn."""

from xdownscale.plotting.page import report
from xdownscale.plotting.plots import Plots

__all__ = ["Plots", "report"]
