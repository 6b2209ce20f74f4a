"""The ``forecast`` verb, the built-in forecasters, and adapters for other people's."""

import importlib
from typing import TYPE_CHECKING, Any

from xdownscale.forecasting.adapters import FunctionForecaster, TorchForecaster
from xdownscale.forecasting.contract import check_forecaster
from xdownscale.forecasting.earth2studio import Earth2StudioForecaster
from xdownscale.forecasting.forecast import forecast
from xdownscale.forecasting.persistence import Persistence

if TYPE_CHECKING:
    from xdownscale.forecasting.afno import AFNOForecaster
    from xdownscale.forecasting.fourcastnet import FourCastNet

__all__ = [
    "AFNOForecaster",
    "Earth2StudioForecaster",
    "FourCastNet",
    "FunctionForecaster",
    "Persistence",
    "TorchForecaster",
    "check_forecaster",
    "forecast",
]

_NEED_TORCH = {"AFNOForecaster": "afno", "FourCastNet": "fourcastnet"}


def __getattr__(name: str) -> Any:
    if name in _NEED_TORCH:
        return getattr(importlib.import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
