"""Puts what a forecast is judged by (truth, climatology, thresholds) on its coordinates."""

import numpy as np
import xarray as xr

from xdownscale.errors import GridError, InputError
from xdownscale.fields import intervals, times
from xdownscale.fields.times import TIME_DIMS
from xdownscale.ops.align import align, match_points
from xdownscale.ops.space import Space

CYCLES = ("season", "month", "dayofyear", "hour")


def dates_for(part: str, variable: xr.DataArray) -> xr.DataArray | None:
    """The dates that put values in a ``part`` of the calendar, such as ``"month"``.

    A month that is stamped at its end belongs to itself, not to the next. Times and hours are
    those of the stamps.
    """
    by_stamp = part in ("time", "hour")
    return times.valid_times(variable) if by_stamp else intervals.calendar_dates(variable)


def on_calendar(normal: xr.DataArray, reference: xr.DataArray, label: str) -> xr.DataArray:
    """A field that is fixed, cyclic (on one or more of `CYCLES`) or a series, on ``reference``."""
    if set(TIME_DIMS) & set(normal.dims):
        return one_value_each(align(normal, reference), reference, label)
    normal = match_points(normal, reference)
    for cycle in CYCLES:
        if cycle in normal.indexes and (stamps := dates_for(cycle, reference)) is not None:
            wanted = getattr(stamps.dt, cycle).variable
            normal = normal.reindex({cycle: np.unique(wanted)}).sel({cycle: wanted})
    return one_value_each(normal, reference, label)


def match_other_dims(data: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """Match by label the dimensions that are neither space, time nor members, such as levels."""
    known = {*Space.of(reference).dims, *TIME_DIMS, "member"}
    for dim in set(data.dims) & set(reference.coords) - known:
        if dim in data.indexes:
            wanted = reference[dim].variable
            if not np.isin(wanted, data[dim]).all():
                raise GridError(
                    f"Along {dim!r} one data set has {wanted.values}, the other "
                    f"{data[dim].values}. Select the same labels in both."
                )
            data = data.sel({dim: wanted.values})
    return data


def one_value_each(data: xr.DataArray, reference: xr.DataArray, label: str) -> xr.DataArray:
    """``data`` with one value for each point and time; ``label`` names it in the error."""
    data = match_other_dims(data, reference)
    extra = [dim for dim in data.dims if dim == "member" or dim not in reference.dims]
    if any(data.sizes[dim] > 1 for dim in extra):
        raise InputError(
            f"{label} for {reference.name!r} also runs along {extra}; expected one value for each "
            f"point and time. Select one, with isel({extra[0]}=0)."
        )
    return data.squeeze(extra, drop=True) if extra else data
