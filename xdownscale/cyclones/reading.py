"""The tracker's input: which fields it has, and one series for each start and member."""

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import IntervalError, MissingVariableError, UnitsError
from xdownscale.fields import times
from xdownscale.fields.coverage import coverage_names
from xdownscale.fields.intervals import intervals_held
from xdownscale.fields.units import value_in
from xdownscale.grids.grid import Grid
from xdownscale.ops.coordinates import standard_coordinates
from xdownscale.ops.series import time_series
from xdownscale.ops.standardize import standard_dataset

_BLOCK_BYTES = 2**28
_VORTICITY = ("vo850", "vo", "vorticity")


class TrackedSeries(NamedTuple):
    """One series: its place along the other dimensions, its times, and any forecast start."""

    place: tuple[int, ...]
    clock: times.Seconds
    start: int | None
    fields: Iterator[dict[str, Array]]


class TrackerInput:
    """What the tracker reads. Lazy data is read a block of times at once.

    Attributes
    ----------
    sizes
        Of the dimensions that are not spatial; the last runs along time.
    """

    def __init__(self, data: xr.Dataset) -> None:
        given = standard_coordinates(data)
        if 850 in np.atleast_1d(given.coords.get("level", [])):
            given = given.sel(level=[850]) if "level" in given.dims else given
        axis = times.time_axis(given)
        if axis is None or not given[axis].size:
            raise IntervalError(
                "Tracking needs at least one time. Give the data a time coordinate."
            )
        fields = _tracked_fields(given)
        if axis not in fields.dims:
            along = fields[axis].dims
            fields = fields.swap_dims({along[0]: axis}) if along else fields.expand_dims(axis)
        fields = time_series(fields, axis=axis)
        self.fields, self.axis, self.grid = fields, axis, Grid.of(fields)
        others = [dim for dim in fields["msl"].dims if dim not in (axis, *self.grid.dims)]
        self.sizes: dict[Hashable, int] = {dim: fields.sizes[dim] for dim in (*others, axis)}
        self.size = math.prod(self.sizes.values())
        self.coords = {
            key: variable
            for key, variable in fields.coords.variables.items()
            if (variable.dims and set(variable.dims) <= set(self.sizes))
            or key in ("init_time", "member", "valid_time")
        }
        if axis == "lead_time":
            self.coords["valid_time"] = (fields["init_time"] + fields["lead_time"]).variable

    def cases(self) -> Iterator[TrackedSeries]:
        """Each series in turn."""
        *others, _ = self.sizes
        for index in np.ndindex(*(self.sizes[dim] for dim in others)):
            one = self.fields.isel(dict(zip(others, index, strict=True)))
            start = int(times.seconds(one["init_time"])) if self.axis == "lead_time" else None
            yield TrackedSeries(
                index, times.seconds(one[self.axis]) + (start or 0), start, self._read(one)
            )

    def _read(self, series: xr.Dataset) -> Iterator[dict[str, Array]]:
        size = max(1, _BLOCK_BYTES // (4 * len(series) * self.grid.size))
        for first in range(0, series.sizes[self.axis], size):
            block = series.isel({self.axis: slice(first, first + size)}).compute()
            sizes = {dim: block.sizes[dim] for dim in (self.axis, *self.grid.dims)}
            arrays = {str(key): block.variables[key].set_dims(sizes).values for key in block}
            for row in range(sizes[self.axis]):
                yield {name: values[row] for name, values in arrays.items()}


def _tracked_fields(given: xr.Dataset) -> xr.Dataset:
    data = standard_dataset(given, only=("msl", "u10", "v10", "u", "v", "elevation"))
    if "msl" not in data:
        raise MissingVariableError(
            f"Tracking needs sea-level pressure, and the data has {list(given.data_vars)}. Ask a "
            "forecast for variables=['msl', 'u10', 'v10'], or name it with standardize(names=...)."
        )
    found = {name: data.variables[name] for name in ("msl", "elevation") if name in data.variables}
    if "u10" in data and "v10" in data:
        found |= {name: data.variables[name] for name in ("u10", "v10")}
    if 850 in np.atleast_1d(data.coords.get("level", [])) and "u" in data and "v" in data:
        found |= {f"{name}850": _at_850(data[name]) for name in "uv"}
    for name in _VORTICITY:
        if name in given and (
            name == "vo850" or 850 in np.atleast_1d(given[name].coords.get("level", []))
        ):
            try:
                scale = value_in(f"1 {given[name].attrs.get('units', 's-1')}", "s-1")
            except UnitsError:
                raise UnitsError(
                    f"{name!r} is in {given[name].attrs['units']!r}; expected a vorticity in s-1. "
                    "Convert it, or drop it."
                ) from None
            found["vo850"] = _at_850(given[name]) if scale == 1 else _at_850(given[name]) * scale
    unused = ["elevation", "level", *intervals_held(data), *coverage_names(data)]
    return xr.Dataset(found, data["msl"].drop_vars(unused, errors="ignore").coords)


def _at_850(field: xr.DataArray) -> xr.Variable:
    return (field.sel(level=850) if "level" in field.dims else field).variable
