"""What the verbs that move data to other points share: its variables, coverage and coordinates."""

import re
import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.fields.coverage import coverage_attrs, coverage_name, coverage_of
from xdownscale.fields.directions import components, direction, is_direction
from xdownscale.grids.grid import Grid, find_coordinate
from xdownscale.grids.mapping import map_fields
from xdownscale.grids.projections import find_crs
from xdownscale.ops.space import place_variables, spatial_coords


def known_share(values: Array, share: Array | None) -> Array:
    """The part of each cell that has a value, given the ``share`` that earlier verbs left."""
    known = np.isfinite(values).astype(np.float32)
    return known if share is None else known * np.nan_to_num(share).astype(np.float32)


def as_coverage(share: Array) -> Array:
    """Shares without the error of their sums, so that a full cell has exactly 1."""
    return np.where(share > 1 - 1e-5, 1, share).astype(np.float32)


def map_with_coverage(
    function: Callable[..., Any],
    data: xr.Dataset,
    name: Hashable,
    source: Grid,
    sizes: Mapping[Hashable, int],
    dtypes: list[Any],
    *,
    averages: bool = True,
) -> dict[Hashable, xr.Variable]:
    """One variable on other points and, if there is a second of ``dtypes``, its coverage.

    ``function`` takes the values, and their coverage if they have one. If it ``averages`` them,
    directions go through it as vectors.
    """
    variable, share = data.variables[name], coverage_of(data, name)
    if averages and is_direction(name, variable.attrs):
        function = partial(_by_components, function)
    inputs = (
        [variable, share] if share is not None and {*share.dims} <= {*variable.dims} else [variable]
    )
    values, *coverage = map_fields(function, inputs, source.dims, sizes, dtypes)
    values.attrs = {k: v for k, v in variable.attrs.items() if k != "coarsened_step"}
    fields = {name: values}
    for one in coverage:
        one.attrs = coverage_attrs(name)
        fields[coverage_name(name)] = one
    return fields


def _by_components(function: Callable[..., Any], degrees: Array, *share: Array) -> list[Array]:
    (east, *coverage), (north, *_) = (function(part, *share) for part in components(degrees))
    return [direction(east, north), *coverage]


def is_dated(data: xr.Dataset, name: Hashable) -> bool:
    """Whether a variable belongs to a time, as weather does and terrain does not."""
    dims = set(data.variables[name].dims)
    return name != "elevation" and any(
        label.dtype.kind in "mMO" and set(label.dims) <= dims
        for label in data.coords.variables.values()
    )


def names_on_grid(data: xr.Dataset, grid: Grid) -> list[Hashable]:
    """The variables that have a number at each point. Warns of others that must be left out."""
    places = find_coordinate(data, "latitude"), find_coordinate(data, "longitude")
    others = [name for name in data.data_vars if name not in places]
    names = [name for name in others if fills_grid(data, name, grid)]
    lost = [
        name
        for name in others
        if name not in names
        and set(data.variables[name].dims) & set(grid.dims)
        and not re.search("bnds|bounds|vertices", str(name))
    ]
    if lost:
        warnings.warn(
            f"The result leaves out {lost}, as only numbers on all of {grid.dims} can be moved to "
            "other points. Drop them first to silence this.",
            stacklevel=3,
        )
    return names


def fills_grid(data: xr.Dataset, name: Hashable, grid: Grid) -> bool:
    """Whether a variable has a number at each point."""
    variable = data.variables[name]
    return set(grid.dims) <= set(variable.dims) and variable.dtype.kind in "iufb"


def on_points(
    data: xr.Dataset,
    source: Grid,
    fields: Mapping[Hashable, xr.Variable],
    points: xr.Dataset,
    grid: Grid,
) -> xr.Dataset:
    """``data`` with all that lay on its own grid replaced by ``fields`` on ``points``.

    A field that is the coverage of another becomes a coordinate.
    """
    places = {k: v for k, v in spatial_coords(points, grid).items() if k not in fields}
    stale, dims = {*place_variables(data, source.dims), *places, *fields}, set(source.dims)
    kept = {k: v for k, v in data.variables.items() if k not in stale and dims.isdisjoint(v.dims)}
    shares = {key: fields[key] for key in map(coverage_name, fields) if key in fields}
    coords = {key: kept[key] for key in data.coords if key in kept} | places | shares
    indexes = {key: index for key, index in data.xindexes.items() if key in kept}
    indexes |= {key: index for key, index in points.xindexes.items() if key in places}
    variables = {key: one for key, one in {**kept, **fields}.items() if key not in coords}
    result = xr.Dataset(variables, xr.Coordinates(coords, indexes), data.attrs)
    result.encoding = dict(data.encoding)
    crs = find_crs(points.variables)
    for name in fields.keys() - shares.keys():
        result.variables[name].attrs.pop("grid_mapping", None)
        if crs is not None:
            result.variables[name].encoding["grid_mapping"] = crs
    return result
