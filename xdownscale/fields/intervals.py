"""The interval that each value covers.

It stands in two coordinates along the time axis, ``<name>_start`` and ``<name>_end``, in hours
after the stamp: a six-hour total stamped at its end has -6 and 0, a day has 0 and 24, an instant
has 0 and 0 or no such coordinates. NaN means that the file does not say.
"""

import re
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from xdownscale.errors import IntervalError
from xdownscale.fields import times
from xdownscale.fields.quantities import QUANTITIES
from xdownscale.fields.times import DAY, HOUR, Seconds, time_axis

_SIDES, _AFTER = ("start", "end"), "after the time stamp"
_TIME_METHOD = re.compile(r"\b(?:valid_|lead_)?time: ?(?:\w+: )*(point|sum|mean|minimum|maximum)")


def interval_names(name: object) -> list[str]:
    """The names of a variable's two interval coordinates."""
    return [f"{name}_{side}" for side in _SIDES]


def interval_coords(
    name: str, axis: xr.DataArray | xr.Variable, start: ArrayLike, end: ArrayLike
) -> dict[str, xr.Variable]:
    """Interval coordinates along ``axis``, from offsets in seconds after each stamp."""
    return {
        f"{name}_{side}": xr.Variable(
            axis.dims,
            np.full(axis.shape, offset) / HOUR,
            # "h" is valid CF, and unlike "hours" is not decoded to a timedelta on reading
            {"long_name": f"{side} of the interval of {name}, {_AFTER}", "units": "h"},
        )
        for side, offset in zip(_SIDES, (start, end), strict=True)
    }


def time_methods(attrs: dict[Any, Any]) -> list[str]:
    """The statistics over time that ``cell_methods`` lists, in the order of their taking."""
    return _TIME_METHOD.findall(str(attrs.get("cell_methods", "")))


def stated_statistic(attrs: dict[Any, Any]) -> str | None:
    """``"point"``, ``"sum"``, ``"mean"``, ``"minimum"`` or ``"maximum"``, from ``cell_methods``.

    A mean of daily maxima is still a maximum, but the greatest of daily sums is no sum.
    """
    methods = time_methods(attrs)
    if not methods:
        return None
    return methods[-1] if methods[-1] in ("minimum", "maximum") else methods[0]


def statistic(variable: xr.DataArray) -> str:
    """What a standard-form variable holds over its interval; ``"point"`` for an instant."""
    return stated_statistic(variable.attrs) or "point"


def interval_known(variable: xr.DataArray) -> bool:
    """Whether every value of a standard-form variable has a known interval."""
    start = variable.coords.variables.get(interval_names(variable.name)[0])
    return statistic(variable) == "point" if start is None else not np.isnan(start.values).any()


def recorded_offsets(variable: xr.DataArray) -> list[NDArray[np.float64]] | None:
    """A variable's two interval coordinates in seconds, with NaN where unknown; None if absent."""
    keys, held = interval_names(variable.name), variable.coords.variables
    return [held[key].values * HOUR for key in keys] if keys[0] in held else None


def offsets(variable: xr.DataArray) -> tuple[Seconds, Seconds]:
    """The start and end of each interval in seconds after its stamp, shaped like the time axis."""
    axis = time_axis(variable)
    if axis is None or not interval_known(variable):
        raise IntervalError(_unknown_interval(variable, has_time=axis is not None))
    zero = np.zeros(variable.coords.variables[axis].shape)
    start, end = recorded_offsets(variable) or (zero, zero)
    return np.rint(zero + start).astype(np.int64), np.rint(zero + end).astype(np.int64)


def _unknown_interval(variable: xr.DataArray, *, has_time: bool) -> str:
    advice = (
        "If it has been through xarray's resample, rolling, coarsen, cumsum or concat, use the "
        "data from before that, with accumulate or a rule's window. Otherwise give it "
        f"{'' if has_time else 'a time coordinate, and '}its intervals, with "
        "standardize(accumulation='1h') or the like: the time that each value was gathered over, "
        "up to its stamp; or '1D' or 'month' for the stamp's own day or month."
    )
    if statistic(variable) == "sum":
        advice += (
            " ERA5 holds one hour's rain at any spacing; 'reset 24h' is for ERA5-Land, 'reset 6h' "
            "for GFS, and 'running' for totals since the start. For means of daily amounts, also "
            "pass units='mm/day'."
        )
    else:
        advice += " If the values are instants, set cell_methods='time: point'."
    return (
        f"The data does not say what interval each value of {variable.name!r} covers, and the "
        f"answer depends on it. {advice}"
    )


def calendar_dates(variable: xr.DataArray) -> xr.DataArray | None:
    """The dates by which to put a variable's values in days, months, seasons and years.

    They are the valid times, except that a day or a month which is stamped at its end, as CESM's
    and a forecast's are, counts from its start.
    """
    stamps = times.valid_times(variable)
    if stamps is None or statistic(variable) == "point" or not interval_known(variable):
        return stamps
    start, end = offsets(variable)
    back = np.where((end <= 0) & (end - start >= DAY), start, 0)
    if not back.any():
        return stamps
    along = variable.coords[time_axis(variable)].dims
    moved = xr.Variable(stamps.dims, times.seconds(stamps)) + xr.Variable(along, back)
    return stamps.copy(data=times.dates(moved.transpose(*stamps.dims).values, stamps))


def drop_unused_intervals(data: xr.Dataset) -> xr.Dataset:
    """Remove the interval coordinates of variables that are no longer there.

    A user's own pair, such as ``record_start`` and ``record_end``, stays.
    """
    unused = []
    for key, coordinate in data.coords.variables.items():
        owner, _, side = str(key).rpartition("_")
        ours = owner in QUANTITIES or str(coordinate.attrs.get("long_name")).endswith(_AFTER)
        if side in _SIDES and ours and owner not in data.data_vars:
            unused.append(key)
    return data.drop_vars(unused) if unused else data


def intervals_held(data: xr.Dataset) -> list[str]:
    """The names of the interval coordinates."""
    return [key for name in data for key in interval_names(name) if key in data.coords]
