"""Cutting a region out of a grid or a set of stations."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import GridError
from xdownscale.fields.containers import Data, as_dataset, like_input
from xdownscale.fields.conventions import without_packing
from xdownscale.grids.grid import Grid, find_coordinate, owner
from xdownscale.grids.regions import Region
from xdownscale.grids.shares import region_footprints


def crop(data: Data, region: Any) -> Data:
    """Keep the points inside a region, edges included. Names and units stay as they are.

    Longitudes come out continuous, in the region's own convention. A grid with 2-D coordinates
    keeps the rows and columns that reach into the region. Outside shapes, values are missing.

    Parameters
    ----------
    data
        A grid or stations.
    region
        A name such as ``"italy"``, ``(west, south, east, north)`` in degrees, another xarray
        object, or shapes (shapely geometries, GeoJSON, or the result of ``read_regions``).

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The selection, with the data's own attributes and history.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xdownscale as xd
    >>> world = xr.Dataset(coords={"lat": [50, 45, 40], "lon": np.arange(0, 360, 5)})
    >>> xd.crop(world, (-5, 38, 5, 47)).lon.values
    array([-5,  0,  5])
    """
    area = Region.of(region)
    result = without_packing(cut(as_dataset(data), area))
    return like_input(result if area.outline is None else _mask(result, area), data)


def cut(data: xr.Dataset, region: Region, *, margin: int = 0) -> xr.Dataset:
    """The rows and columns, or stations, in a region's box, and ``margin`` cells round them."""
    grid = Grid.of(data)
    result = data.isel(window(grid, region, margin=margin))
    name = find_coordinate(result, "longitude")
    if name is None:  # a projected grid
        return result
    lon = result.variables[name]
    moved = region.unwrap(lon.values.astype(np.float64)).astype(lon.dtype)
    if np.array_equal(moved, lon.values, equal_nan=True):
        return result
    stale = [lon.attrs["bounds"]] if lon.attrs.get("bounds") in result.variables else []
    attrs = {
        k: v
        for k, v in lon.attrs.items()
        if k != "bounds" and "_range" not in k and "valid_" not in k
    }
    return result.drop_vars(stale).assign_coords({name: (lon.dims, moved, attrs)})


def window(grid: Grid, region: Region, *, margin: int = 0) -> dict[Hashable, Any]:
    """The indexers that :func:`cut` applies."""
    if grid.is_points:
        picks = [np.flatnonzero(region.contains(grid))]
    else:
        in_lat, in_lon = region.spans(grid)
        if grid.separable:
            picks = _separable(grid, region, in_lat[:, 0], in_lon[0], margin)
        else:
            inside = in_lat & in_lon
            if margin:
                inside |= _holding_cell(grid, region)
            picks = [_with_margin(np.asarray(inside.any(axis)), margin) for axis in (1, 0)]
    if not all(pick.size for pick in picks):
        raise GridError(
            f"No point of the data ({grid}) lies in the region ({region.south:g} to "
            f"{region.north:g} N, {region.west:g} to {region.east:g} E). A box is (west, south, "
            "east, north); for one smaller than a cell, use regrid or downscale."
        )
    return {dim: as_slice(pick) for dim, pick in zip(grid.dims, picks, strict=False)}


def _holding_cell(grid: Grid, region: Region) -> Array:
    """The cell under a region's centre, so that a region smaller than a cell has a margin."""
    middle = np.array([[region.south + region.north], [region.west + region.east]]) / 2
    row, column = grid.locate(Grid(middle[0], middle[1], ("point",)))
    rows, columns = (np.arange(size) for size in grid.sorted_shape)
    return np.outer(rows == owner(row), columns == owner(column))


def _with_margin(inside: Array, margin: int) -> Array:
    hits = np.flatnonzero(inside)
    if not hits.size:
        return hits
    return np.arange(max(hits[0] - margin, 0), min(hits[-1] + margin + 1, inside.size))


def _separable(
    grid: Grid, region: Region, in_lat: Array, in_lon: Array, margin: int
) -> list[Array]:
    picks = []
    held = _holding_cell(grid, region) if margin else None
    for along, (axis, inside) in enumerate(zip(grid.axes, (in_lat, in_lon), strict=True)):
        inside = inside[axis.order]
        if held is not None:
            hits = np.flatnonzero(inside | held.any(1 - along))[:, None] + np.arange(
                -margin, margin + 1
            )
            inside[hits % axis.size if axis.periodic else hits.clip(0, axis.size - 1)] = True
        picks.append(axis.order[inside])
    columns = picks[1][np.argsort(region.unwrap(grid.lon[0, picks[1]]), kind="stable")]
    westward = (np.diff(grid.lon[0]) < 0).mean() > 0.5 if grid.shape[1] > 1 else False
    return [np.sort(picks[0]), columns[::-1] if westward else columns]


def as_slice(index: Array) -> slice | Array:
    """A slice where an index counts up or down by one, so that selecting it copies nothing."""
    for step in (1, -1):
        if index.size and (np.diff(index) == step).all():
            stop = int(index[-1]) + step
            return slice(int(index[0]), None if step < 0 and stop < 0 else stop, step)
    return index


def under(data: xr.Dataset, region: Region) -> xr.Dataset:
    """As :func:`crop`, but with every cell that a shape touches, as a mean over it needs."""
    if region.outline is None:
        return cut(data, region)
    if not Grid.of(data).has_cells:
        return _mask(cut(data, region), region)
    data = cut(data, region, margin=1)
    grid = Grid.of(data)
    touched = np.zeros(grid.shape, bool)
    touched.flat[region_footprints(grid, {"": region})[""].cells] = True
    runs = [_with_margin(np.asarray(touched.any(axis)), 0) for axis in (1, 0)]
    # A single row or column would not show how large its cells are.
    picks = {d: as_slice(run) for d, run in zip(grid.dims, runs, strict=True) if run.size > 1}
    return _only(data, xr.Variable(grid.dims, touched)).isel(picks)


def _mask(data: xr.Dataset, region: Region) -> xr.Dataset:
    """Make the values outside a region missing."""
    grid = Grid.of(data)
    return _only(data, xr.Variable(grid.dims, region.contains(grid)))


def _only(data: xr.Dataset, inside: xr.Variable) -> xr.Dataset:
    fields = {
        name: data.variables[name].where(inside)
        for name, array in data.data_vars.items()
        if set(inside.dims) <= set(array.dims) and array.dtype.kind in "iufb"
    }
    for name, field in fields.items():
        original = data.variables[name]
        field.attrs = dict(original.attrs)
        field.encoding = {k: v for k, v in original.encoding.items() if k == "grid_mapping"}
    return data.assign(fields)
