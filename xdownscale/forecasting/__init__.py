"""The ``forecast`` verb and the built-in forecasters."""

from typing import TYPE_CHECKING, Any

from xdownscale.forecasting.forecast import forecast
from xdownscale.forecasting.persistence import Persistence

if TYPE_CHECKING:
    from xdownscale.forecasting.fourcastnet import FourCastNet

__all__ = ["FourCastNet", "Persistence", "forecast"]


def __getattr__(name: str) -> Any:
    if name == "FourCastNet":  # on demand, because it imports torch
        from xdownscale.forecasting.fourcastnet import FourCastNet

        return FourCastNet
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
