"""``data.ews.plot``: the figures, as methods that only delegate."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import xarray as xr

from xdownscale.plotting import activity, climate, comparisons, cyclones, diagrams, maps, series

_Options = ParamSpec("_Options")
_Drawn = TypeVar("_Drawn")


def _method(
    draw: Callable[Concatenate[Any, _Options], _Drawn],
) -> Callable[Concatenate["Plots", _Options], _Drawn]:
    @wraps(draw)
    def method(self: "Plots", /, *args: _Options.args, **options: _Options.kwargs) -> _Drawn:
        return draw(self._data, *args, **options)

    return method


class Plots:
    """Figures of a forecast, of the result of `verify`, or of the result of `warn`.

    Each takes ``ax`` and returns the Matplotlib axes that it drew on; `compare` makes and returns
    a figure. Further keywords select along dimensions, as in ``lead_time="24h"``.
    """

    def __init__(self, data: xr.Dataset | xr.DataArray) -> None:
        self._data = data

    # Of a forecast
    map = _method(maps.field_map)
    compare = _method(comparisons.compare)
    qq = _method(comparisons.qq)
    scatter = _method(comparisons.scatter)
    meteogram = _method(series.meteogram)
    # Of scores
    scores = _method(series.score_lines)
    histogram = _method(diagrams.histogram)
    score_map = _method(maps.score_map)
    reliability = _method(diagrams.reliability)
    rank_histogram = _method(diagrams.rank_histogram)
    spectrum = _method(diagrams.spectrum)
    taylor = _method(diagrams.taylor)
    accuracy_activity = _method(activity.accuracy_activity)
    # Of cyclone tracks and their scores
    tracks = _method(cyclones.tracks)
    central_pressure = _method(cyclones.central_pressure)
    strike_probability = _method(cyclones.strike_map)
    track_errors = _method(cyclones.track_errors)
    # Of warnings
    warnings = _method(maps.warning_map)
    # Of projections and extremes
    changes = _method(climate.changes)
