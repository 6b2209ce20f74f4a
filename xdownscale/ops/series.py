"""Data along time: as a series in order, or as samples along one dimension of valid times."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import IntervalError, MissingVariableError
from xdownscale.fields import times
from xdownscale.fields.containers import along_too, float_type, is_lazy
from xdownscale.fields.intervals import intervals_held
from xdownscale.fields.times import TIME_DIMS
from xdownscale.ops.space import field_names

SAMPLE = "time"


def time_series(data: xr.Dataset, label: str = "the data", axis: str = "time") -> xr.Dataset:
    """Standard-form data sorted along ``axis``; ``label`` names it in errors.

    Raises
    ------
    IntervalError
        If the data has no such axis, or has a time twice.
    """
    if axis not in data.indexes:
        raise IntervalError(
            f"Expected {label} as a series on a {axis} coordinate, but found the dimensions "
            f"{dict(data.sizes)}. Pass values at several times."
        )
    index = data.indexes[axis]
    if not index.is_unique:
        raise IntervalError(
            f"Found {index[index.duplicated()][0]} twice in {label}; expected each time once. "
            f"Keep one, with drop_duplicates({axis!r})."
        )
    return data if index.is_monotonic_increasing else data.sortby(axis)


def time_varying_names(data: xr.Dataset) -> list[str]:
    """The numeric variables that have dates."""
    if times.valid_times(data) is None:
        return []
    static = set(TIME_DIMS) & set(data.dims)
    return [
        str(name)
        for name, variable in data.items()
        if variable.dtype.kind in "iuf" and name != "elevation" and static <= set(variable.dims)
    ]


def select_levels(data: xr.DataArray, wanted: Any, label: str) -> xr.DataArray:
    """``data`` on the ``wanted`` levels, all of which it must have."""
    held = data["level"].values
    if not np.isin(wanted, held).all():
        raise MissingVariableError(
            f"The levels {np.asarray(wanted).tolist()} are needed, but the {label} have "
            f"{held.tolist()}. Select the levels that both have."
        )
    return data.sel(level=wanted)


def samples(data: xr.DataArray, pooled: tuple[Hashable, ...] = TIME_DIMS) -> xr.DataArray:
    """``data`` with the ``pooled`` dimensions as one, ``time``, that holds the valid times."""
    stamps = times.valid_times(data)
    assert stamps is not None
    dims = [dim for dim in data.dims if dim in pooled]
    if dims == [SAMPLE]:
        return xr.DataArray(data.variable, {SAMPLE: stamps.variable})
    dates = stamps.variable.set_dims({dim: data.sizes[dim] for dim in dims}).values.ravel()
    values = data.variable.transpose(*dims, ...)
    rest = values.dims[len(dims) :]
    flat = values.data.reshape(dates.size, *values.shape[len(dims) :])
    return xr.DataArray(flat, {SAMPLE: dates}, (SAMPLE, *rest))


def unsampled(flat: xr.Variable, like: xr.DataArray) -> xr.Variable:
    """The inverse of :func:`samples`: ``flat`` on the time dimensions of ``like``."""
    flat = flat.transpose(SAMPLE, ...)
    dims = [dim for dim in like.dims if dim in TIME_DIMS]
    values = flat.data.reshape((*(like.sizes[dim] for dim in dims), *flat.shape[1:]))
    return xr.Variable((*dims, *flat.dims[1:]), values)


def whole_series(data: xr.Variable) -> xr.Variable:
    """The data as floats, with all its times in each chunk."""
    data = data.astype(float_type(data), copy=False)
    if is_lazy(data.data) and len(data.chunksizes[SAMPLE]) > 1:
        return data.chunk({dim: -1 if dim == SAMPLE else "auto" for dim in data.dims})
    return data


def with_time_axis(data: xr.Dataset) -> xr.Dataset:
    """Dated data with a time dimension, even where a single step was selected."""
    axis = str(times.time_axis(data))
    if axis in data.dims:
        return data
    fields = {name: along_too(data[name], axis) for name in field_names(data) or data.data_vars}
    along = [axis, *intervals_held(data), *{"valid_time"} & set(data.coords)]
    coords = {key: along_too(data[key], axis) for key in along}
    return data.assign_coords(coords).assign(fields)
