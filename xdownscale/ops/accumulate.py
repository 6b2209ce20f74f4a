"""Totals, means and extremes over longer windows."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.checks import require_memory
from xdownscale.errors import IntervalError
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import Data, is_lazy
from xdownscale.fields.conventions import verb_result
from xdownscale.fields.coverage import coverage_attrs, coverage_name, coverage_of
from xdownscale.fields.quantities import extremes_of, quantity_named
from xdownscale.fields.times import DAY, HOUR, Duration, Seconds
from xdownscale.ops.coordinates import with_valid_time
from xdownscale.ops.series import with_time_axis
from xdownscale.ops.standardize import standard_dataset
from xdownscale.ops.windows import Spans, Windows, first_origin

_MONTHS = {"month": 1, "MS": 1, "1MS": 1, "1M": 1, "year": 12, "YS": 12, "1YS": 12, "1Y": 12}


def accumulate(data: Data, window: Duration, *, day_start: Duration | float | None = None) -> Data:
    """Gather values into longer windows. A window that is not complete is missing.

    Amounts such as precipitation are summed. Under a day, windows are stamped at their end, and
    an instant such as ``t2m`` is the one at that stamp. Days and longer are stamped by the date on
    which they start, and ``t2m`` gives its mean with ``t2m_min`` and ``t2m_max`` (a DataArray gives
    the mean). Extremes made from instants record the spacing of those in ``cell_methods``.

    Parameters
    ----------
    data
        A series or a forecast.
    window
        A duration such as ``"6h"`` or ``"1D"``, or ``"month"`` or ``"year"``.
    day_start
        The hour, in UTC, at which days begin. By default 0, or the data's own if it is daily.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        One value for each window that the data touches, in the standard form. A coverage is the
        least of its window.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> hours = xr.date_range("2023-05-16T01", periods=6, freq="h")
    >>> rain = xr.DataArray([1.0, 2, 3, 4, 5, 6], {"time": hours}, name="tp", attrs={"units": "mm"})
    >>> xd.accumulate(rain, "6h").item()
    21.0
    """
    dataset = standard_dataset(data, differences="any")
    axis = times.time_axis(dataset)
    if axis is None:
        raise IntervalError("accumulate needs a time or lead_time coordinate, but found neither.")
    dataset = with_time_axis(dataset)
    origin = first_origin(dataset, axis)
    stamps = times.seconds(dataset[axis]) + origin
    series = [k for k, v in dataset.data_vars.items() if axis in v.dims and v.dtype.kind in "iuf"]
    if not series:
        raise IntervalError(
            f"No variable has values along {axis!r}, so there is nothing to gather."
        )
    length = None if window in _MONTHS else times.duration(window)
    daily = length is None or length >= DAY
    spans = {name: _spans(dataset[name], stamps, daily=daily) for name in series}

    leading = next((name for name in series if quantity_named(name).is_amount), series[0])
    shift = times.time_of_day(day_start)
    like = times.valid_times(dataset)
    if day_start is None:
        shift = _own_day_start(spans[leading], stamps, like)
    fields = (dataset.variables[name] for name in series)
    step_bytes = sum(x.nbytes / x.sizes[axis] for x in fields if not is_lazy(x.data))
    edges = _edges(spans, window, length, shift, like, step_bytes)
    labels = edges[:-1] - shift if daily else edges[1:]

    along = [key for key, variable in dataset.variables.items() if axis in variable.dims]
    new = xr.Variable(axis, times.dates(labels - origin, dataset[axis]), dataset[axis].attrs)
    result = dataset.drop_vars(along).assign_coords({axis: new})
    for name in series:
        variable, held = dataset[name], spans[name]
        instant = intervals.statistic(variable) == "point"
        wanted = (labels, labels) if instant and not daily else (edges[:-1], edges[1:])
        windows = Windows(held, wanted)
        if not windows.complete.any() and not instant:
            _explain(name, held, edges, window)
        extremes = isinstance(data, xr.Dataset) and instant and daily
        for key, how in _statistics(variable, daily=daily, extremes=extremes, held=dataset).items():
            combined = windows.combine(variable.variable, axis, how, name)
            if instant and daily:
                hours = (held[1][0] - held[0][0]) / HOUR
                combined.attrs["cell_methods"] = f"time: {how} (interval: {hours:g} h)"
            if key != name:
                combined.attrs.update(quantity_named(key).attrs)
            result[key] = combined
            if (share := coverage_of(dataset, name)) is not None and axis in share.dims:
                share = windows.combine(share, axis, "minimum")
                result.coords[coverage_name(key)] = share.dims, share.data, coverage_attrs(key)
            if how != "point" or extremes_of(str(key)):
                offsets = (wanted[0] - labels, wanted[1] - labels)
                result = result.assign_coords(intervals.interval_coords(str(key), new, *offsets))
    if axis == "lead_time":
        result = with_valid_time(result)
    return verb_result(result, f"accumulate over {window}", source=dataset, like=data)


def _spans(variable: xr.DataArray, stamps: Seconds, *, daily: bool) -> Spans:
    """What each value covers. In a daily mean, an instant stands for the time until the next."""
    start, end = intervals.offsets(variable)
    if daily and intervals.statistic(variable) == "point":
        step = times.regular_step(stamps)
        if step is None or step >= DAY:
            raise IntervalError(
                f"{variable.name!r} holds instants that are not evenly spaced within the day, so "
                "it has no daily mean. Select evenly spaced times, or drop the variable."
            )
        start = -(stamps % step)
        end = start + step
    return stamps + start, stamps + end


def _own_day_start(spans: Spans, stamps: Seconds, like: Any) -> int:
    """The second after 00 UTC at which the data's days begin; negative for the evening before."""
    start, end = spans
    if (end - start < DAY).any():
        return 0
    if (end - start >= 28 * DAY).all():  # months may be stamped anywhere within them
        shift = int(start[0] - times.month_starts(times.dates(start[:1] + DAY, like))[0])
        return shift if shift < DAY else shift % DAY
    shift = int(start[0] - stamps[0] // DAY * DAY)
    return shift if shift > -DAY else -(-shift % DAY)


def _edges(
    spans: dict[Hashable, Spans],
    window: Any,
    length: int | None,
    shift: int,
    like: Any,
    step_bytes: float,
) -> Seconds:
    """The boundaries of the windows that the data touches. Each takes ``step_bytes`` of values."""
    first = min(int(np.minimum(start, end - 1).min()) for start, end in spans.values()) - shift
    last = max(int(end.max()) for _, end in spans.values()) - shift
    if length is None:
        months, begin = _MONTHS[window], times.dates([first], like)
        back = (xr.DataArray(begin).dt.month.item() - 1) % months
        later = np.arange(0, (last - first) // (28 * DAY) + 2 * months + 1, months) - back
        edges = times.month_starts(begin, later)
        return edges[: np.searchsorted(edges, last) + 1] + shift
    if length <= 0 or (DAY % length if length < DAY else length % DAY):
        raise IntervalError(
            f"A window of {window!r} neither divides a day nor is whole days. Use one such as "
            "'6h' or '3D'."
        )
    count = (last - first) // length + 1
    remedy = "Choose a longer window, and check for a stamp that lies far from the others."
    require_memory(count * (step_bytes + 200), f"{count:,} windows of {window!r}", remedy)
    anchor = min(length, DAY)
    return np.arange(first // anchor * anchor, last + length, length) + shift


def _statistics(
    variable: xr.DataArray, *, daily: bool, extremes: bool, held: xr.Dataset
) -> dict[Hashable, str]:
    """The variables that come of one, each with its statistic."""
    how = intervals.statistic(variable)
    if how != "sum" and re.search("mean over days", str(variable.attrs.get("cell_methods"))):
        how = "mean"  # such as a month's mean of its daily maxima
    made = {variable.name: "mean" if how == "point" and daily else how}
    if extremes:
        derived = extremes_of(str(variable.name))
        made.update({key: kind for kind, key in derived.items() if key not in held})
    return made


def _explain(name: Hashable, held: Spans, edges: Seconds, window: Any) -> None:
    """Refuse intervals that could never fill a window, however long the record."""
    start, end = np.sort(held[0]), np.sort(held[1])
    hours = (end - start).min() / HOUR
    if (np.searchsorted(edges, start, "right") != np.searchsorted(edges, end)).all() or (
        not np.isin(edges, [start, end]).any() and edges.size > 2
    ):
        raise IntervalError(
            f"Values of {name!r} cover {hours:g} h each, starting {start[0] % DAY / HOUR:g} h into "
            f"the day, and do not add up to windows of {window!r}. Choose a multiple of their "
            "length, and a day_start at which one begins."
        )
    if start.size > 1 and (start[1:] != end[:-1]).all():
        raise IntervalError(
            f"Values of {name!r} cover {hours:g} h each but are {np.diff(start).min() / HOUR:g} h "
            f"apart, so no window of {window!r} is complete. Use data with every step."
        )
