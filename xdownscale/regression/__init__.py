"""From large-scale predictors to stations and grids."""

import importlib
from typing import TYPE_CHECKING, Any

from xdownscale.regression.base import predict
from xdownscale.regression.comparison import compare_models, nine_models
from xdownscale.regression.projection import project
from xdownscale.regression.screening import screen_predictors
from xdownscale.regression.sdsm import SDSM

if TYPE_CHECKING:
    from xdownscale.regression.extreme_heads import Exceedance, Quantiles, Tail
    from xdownscale.regression.gan import ConditionalGAN
    from xdownscale.regression.grids import UNet, VNet
    from xdownscale.regression.stations import StationCNN, StationMLP

_NEED_TORCH = {
    "ConditionalGAN": "gan",
    "Exceedance": "extreme_heads",
    "Quantiles": "extreme_heads",
    "Tail": "extreme_heads",
    "UNet": "grids",
    "VNet": "grids",
    "StationCNN": "stations",
    "StationMLP": "stations",
}

__all__ = [
    "SDSM",
    "ConditionalGAN",
    "Exceedance",
    "Quantiles",
    "StationCNN",
    "StationMLP",
    "Tail",
    "UNet",
    "VNet",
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
