"""The interval that each value covers.

It stands in two coordinates along the time axis, ``<name>_start`` and ``<name>_end``, in hours
after the stamp: a six-hour total stamped at its end has -6 and 0, a day has 0 and 24, an instant
has 0 and 0 or no such coordinates. NaN means that the file does not say.
"""

import re
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xdownscale.errors import IntervalError
from xdownscale.fields import intervals
from xdownscale.fields.times import HOUR, Seconds, time_axis

_SIDES = ("start", "end")
_STATISTIC = re.compile(r"\b(?:valid_|lead_)?time: ?(?:\w+: )*(point|sum|mean|minimum|maximum)")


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
            np.broadcast_to(offset, axis.shape) / HOUR,
            # "h" is valid CF, and unlike "hours" is not decoded to a timedelta on reading
            {"long_name": f"{side} of the interval of {name}, after the time stamp", "units": "h"},
        )
        for side, offset in zip(_SIDES, (start, end), strict=True)
    }


def stated_statistic(attrs: dict[Any, Any]) -> str | None:
    """``"point"``, ``"sum"``, ``"mean"``, ``"minimum"`` or ``"maximum"``, from ``cell_methods``."""
    found = _STATISTIC.search(str(attrs.get("cell_methods", "")))
    return found[1] if found else None


def statistic(variable: xr.DataArray) -> str:
    """What a standard-form variable holds over its interval; ``"point"`` for an instant."""
    return stated_statistic(variable.attrs) or "point"


def interval_known(variable: xr.DataArray) -> bool:
    """Whether every value of a standard-form variable has a known interval."""
    start = variable.coords.get(interval_names(variable.name)[0])
    return statistic(variable) == "point" if start is None else not np.isnan(start.values).any()


def offsets(variable: xr.DataArray) -> tuple[Seconds, Seconds]:
    """The start and end of each interval in seconds after its stamp, shaped like the time axis."""
    axis = time_axis(variable)
    if axis is None or not interval_known(variable):
        remedy = (
            "standardize(accumulation='1h'), with the time that each value was gathered over. "
            "ERA5 holds one hour's rain at any spacing; 'reset 24h' is for ERA5-Land, 'reset 6h' "
            "for GFS, and 'running' for totals since the start"
            if variable.name == "tp"
            else "time bounds"
        )
        raise IntervalError(
            f"The data does not say what interval each value of {variable.name!r} covers, and the "
            f"answer depends on it. Give it {'' if axis else 'a time coordinate and '}{remedy}."
        )
    zero = np.zeros(variable[axis].shape)
    start, end = (
        np.rint(zero + np.asarray(variable.coords.get(key, 0)) * HOUR).astype(np.int64)
        for key in interval_names(variable.name)
    )
    return start, end


def drop_unused_intervals(data: xr.Dataset) -> xr.Dataset:
    """Remove the interval coordinates of variables that are no longer there."""
    owners = {str(key).removesuffix("_start") for key in data.coords}
    pairs = [interval_names(name) for name in owners - set(data.data_vars)]
    return data.drop_vars([key for pair in pairs if set(pair) <= set(data.coords) for key in pair])


def intervals_held(data: xr.Dataset) -> list[str]:
    """The names of the interval coordinates."""
    return [key for name in data for key in intervals.interval_names(name) if key in data.coords]
