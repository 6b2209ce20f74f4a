"""The ``forecast`` verb, the built-in forecasters, and adapters for other people's."""

from xdownscale.forecasting.adapters import FunctionForecaster, TorchForecaster
from xdownscale.forecasting.contract import check_forecaster
from xdownscale.forecasting.earth2studio import Earth2StudioForecaster
from xdownscale.forecasting.forecast import forecast
from xdownscale.forecasting.persistence import Persistence

__all__ = [
    "Earth2StudioForecaster",
    "FunctionForecaster",
    "Persistence",
    "TorchForecaster",
    "check_forecaster",
    "forecast",
]
