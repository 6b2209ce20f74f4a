"""``data.ews.plot``: the figures, as methods that only delegate."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import xarray as xr

from xdownscale.plotting import climate, comparisons, cyclones, diagrams, maps, series

_Options = ParamSpec("_Options")


_Result = TypeVar("_Result")


def delegated(
    function: Callable[Concatenate[Any, _Options], _Result],
) -> Callable[Concatenate[Any, _Options], _Result]:
    """A method that calls ``function`` with the object's ``_data`` as its first argument."""

    @wraps(function)
    def method(self: Any, /, *args: _Options.args, **options: _Options.kwargs) -> _Result:
        return function(self._data, *args, **options)

    return method


class Plots:
    """Figures of a forecast, of the result of `verify`, or of the result of `warn`.

    Each takes ``ax`` and returns the Matplotlib axes that it drew on; `compare` makes and returns
    a figure. Further keywords select along dimensions, as in ``lead_time="24h"``.
    """

    def __init__(self, data: xr.Dataset | xr.DataArray) -> None:
        self._data = data

    # Of a forecast
    map = delegated(maps.field_map)
    compare = delegated(comparisons.compare)
    qq = delegated(comparisons.qq)
    scatter = delegated(comparisons.scatter)
    meteogram = delegated(series.meteogram)
    # Of scores
    scores = delegated(series.score_lines)
    histogram = delegated(diagrams.histogram)
    score_map = delegated(maps.score_map)
    reliability = delegated(diagrams.reliability)
    rank_histogram = delegated(diagrams.rank_histogram)
    spectrum = delegated(diagrams.spectrum)
    taylor = delegated(diagrams.taylor)
    accuracy_activity = delegated(diagrams.accuracy_activity)
    # Of cyclone tracks and their scores
    tracks = delegated(cyclones.tracks)
    central_pressure = delegated(cyclones.central_pressure)
    strike_probability = delegated(cyclones.strike_map)
    track_errors = delegated(cyclones.track_errors)
    # Of warnings
    warnings = delegated(maps.warning_map)
    # Of projections and extremes
    changes = delegated(climate.changes)
    return_curve = delegated(climate.return_curve)
    threshold_stability = delegated(climate.threshold_stability)
