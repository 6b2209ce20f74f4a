"""From large-scale predictors to stations and grids."""

import importlib
from typing import TYPE_CHECKING, Any

from xdownscale.regression.base import predict
from xdownscale.regression.comparison import compare_models, nine_models
from xdownscale.regression.projection import project
from xdownscale.regression.screening import screen_predictors
from xdownscale.regression.sdsm import SDSM

if TYPE_CHECKING:
    from xdownscale.regression.stations import StationCNN, StationMLP

_NEED_TORCH = {
    "StationCNN": "stations",
    "StationMLP": "stations",
}

__all__ = [
    "SDSM",
    "StationCNN",
    "StationMLP",
    "compare_models",
    "nine_models",
    "predict",
    "project",
    "screen_predictors",
]


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
