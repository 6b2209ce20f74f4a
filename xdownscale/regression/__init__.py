"""From large-scale predictors to stations and grids."""

from xdownscale.regression.base import predict
from xdownscale.regression.comparison import compare_models, nine_models
from xdownscale.regression.projection import project
from xdownscale.regression.screening import screen_predictors
from xdownscale.regression.sdsm import SDSM

__all__ = ["SDSM", "compare_models", "nine_models", "predict", "project", "screen_predictors"]
