"""The target of downscaling: points with heights, and which of them are water."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.errors import GridError, InputError, MissingVariableError
from xdownscale.fields.containers import as_dataset
from xdownscale.grids.grid import Grid
from xdownscale.grids.operator import operator
from xdownscale.grids.sphere import wrap
from xdownscale.ops.align import match_points
from xdownscale.ops.coordinates import standard_coordinates
from xdownscale.ops.regrid import regrid
from xdownscale.ops.standardize import standard_dataset
from xdownscale.ops.variables import recognise

_POINT_BYTES = 48  # of the heights, water, areas and masks that are held for each point
_DEEPEST_LAND, _DEEPEST_POLDER = -450.0, -15.0
# West, south, east, north and floor of the large basins below sea level that are not sea.
_BASINS = [
    (35.1, 30.3, 35.8, 33.0, -430),  # Dead Sea and Jordan valley
    (44.5, 36.3, 59.0, 50.5, -135),  # Caspian, Karagiye and Akjakaya
    (24.5, 28.5, 31.3, 30.5, -135),  # Qattara, Siwa and Faiyum
    (88.0, 42.3, 90.5, 43.2, -155),  # Turpan
    (39.9, 13.0, 41.1, 14.6, -125),  # Danakil
    (42.2, 11.59, 42.5, 11.8, -155),  # Lake Assal
    (-117.3, 35.8, -116.5, 36.8, -86),  # Death Valley
    (-116.4, 32.3, -115.0, 33.9, -85),  # Salton Trough
    (5.7, 33.6, 8.2, 34.7, -40),  # Chott Melrhir
    (-71.95, 18.3, -71.3, 18.6, -46),  # Lake Enriquillo
]


@dataclass
class Surface:
    """The caller's terrain or stations, in the order in which they are stored.

    Attributes
    ----------
    points, grid
        The coordinates that the result gets, and the grid that they make.
    height, water
        Each point's height in metres, and its share of water.
    """

    points: xr.Dataset
    grid: Grid
    height: Array
    water: Array


def read_surface(
    elevation: xr.Dataset | xr.DataArray, *, land: Any = None, resolution: float | str | None = None
) -> Surface:
    """Read the caller's terrain, with the sea floor raised to sea level."""
    points = _read_heights(elevation)
    if "elevation" not in points:
        raise MissingVariableError(
            f"Found no elevation among {list(as_dataset(elevation).data_vars)}. Pass the variable "
            "itself, as in dem['height'], or name it 'elevation'."
        )
    grid = Grid.of(points)
    height = field_on(points["elevation"], grid)
    if grid.is_points:  # a station's own height is never the sea floor
        return Surface(points, grid, height, np.zeros(grid.shape, bool))
    grid.require_cells("The elevation")
    if land is None:
        height = above_water(height, grid)
        water = _looks_like_sea(height)
    else:
        water = 1 - _land_share(land, points, grid)
        lifted = np.nan_to_num(above_water(height, grid))
        height = np.where(water > 0.5, lifted, height)
    if resolution is not None:
        both = points.assign(elevation=(grid.dims, height), water=(grid.dims, water.astype("f4")))
        points = regrid(both, resolution)
        grid = Grid.of(points)
        height, water = (
            field_on(points["elevation"], grid),
            np.nan_to_num(field_on(points["water"], grid)),
        )
    return Surface(points, grid, height, water)


def read_sites(at: xr.Dataset | xr.DataArray, terrain: Surface) -> Surface:
    """Read the stations of ``at=``, with their own heights or else the terrain's."""
    points = _read_heights(at, guess=False)
    grid = Grid.of(points)
    if not grid.is_points:
        raise GridError(
            f"at= takes stations, but got a grid ({grid}). Pass a grid as the elevation."
        )
    if terrain.grid.is_points:
        raise GridError("With at=, the elevation must be a grid of the terrain round the stations.")
    ground = operator(terrain.grid, grid, "bilinear")(terrain.height)
    height = field_on(points["elevation"], grid) if "elevation" in points else ground
    return Surface(points, grid, np.where(np.isnan(height), ground, height), np.zeros(grid.shape))


def _read_heights(data: xr.Dataset | xr.DataArray, *, guess: bool = True) -> xr.Dataset:
    """The standard form of an object's heights and positions.

    With ``guess``, a lone field of unknown name is taken for the heights.
    """
    dataset = standard_coordinates(as_dataset(data))
    size = Grid.of(dataset).size
    remedy = "Crop it, or average it first with elevation.ews.regrid('1 km')."
    require_memory(size * _POINT_BYTES, f"A terrain of {size:,} points", remedy)
    fields = [key for key, value in dataset.data_vars.items() if value.ndim]
    names = None
    if (
        guess
        and len(fields) == 1
        and not recognise(dataset, {})
        and dataset[fields[0]].size == size
    ):
        names = {str(fields[0]): "elevation"}
    heights = standard_dataset(dataset, only=("elevation",), names=names)
    return heights.reset_coords("elevation") if "elevation" in heights.coords else heights


def field_on(array: xr.DataArray, grid: Grid) -> Array:
    """One field's values in the grid's own order of dimensions."""
    others = [dim for dim in array.dims if dim not in grid.dims]
    if any(array.sizes[dim] > 1 for dim in others):
        raise GridError(
            f"{array.name!r} lies on {array.dims}; expected one field on {grid.dims}. Select one."
        )
    values = array.variable.squeeze(others).set_dims(dict(zip(grid.dims, grid.shape, strict=True)))
    return np.asarray(values.values, np.float32)


def above_water(height: Array, grid: Grid) -> Array:
    """Heights with the sea floor at zero. Dry land below sea level keeps its height.

    Ground below zero is sea if it joins ground lower than any land, or runs off the map deeper
    than any polder, unless it lies in one of the known dry basins.
    """
    if not np.fmin.reduce(height, axis=None) < _DEEPEST_POLDER:
        return height
    from scipy import ndimage

    height, below = height.copy(), height < 0
    lon = wrap(grid.lon)
    for west, south, east, north, floor in _BASINS:
        rows, columns = (grid.lat >= south) & (grid.lat <= north), (lon >= west) & (lon <= east)
        if rows.any() and columns.any():
            basin = rows & columns & below
            height[basin], below[basin] = np.maximum(height[basin], floor), False
    labels, count = ndimage.label(below)
    rim = ~ndimage.binary_erosion(np.isfinite(height))
    sea = np.zeros(count + 1, bool)
    sea[labels[(height < _DEEPEST_LAND) | (rim & (height < _DEEPEST_POLDER))]] = True
    sea[0] = False
    height[sea[labels]] = 0
    return height


def _looks_like_sea(height: Array) -> Array:
    """Points at sea level. Model terrain ripples by a few metres over open water."""
    low = np.pad(np.nan_to_num(height).clip(-8, 8), 1, mode="edge")
    rows = low[:-2] + low[1:-1] + low[2:]
    around = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9
    return (np.abs(height) <= 0.5) | ((np.abs(height) < 8) & (np.abs(around) <= 2))


def _land_share(land: Any, points: xr.Dataset, grid: Grid) -> Array:
    if isinstance(land, xr.Dataset) and len(land.data_vars) == 1:
        land = land[next(iter(land.data_vars))]
    if not isinstance(land, xr.DataArray):
        raise InputError(
            "land= must be a DataArray on the elevation's grid: 1 on land, 0 on water."
        )
    located = standard_coordinates(land.rename("land").to_dataset())
    share = field_on(match_points(located["land"], points), grid)
    if not ((share >= 0) & (share <= 1)).all():
        raise InputError(
            f"land= runs from {share.min():g} to {share.max():g}; expected 0 (water) to 1 (land) "
            "with nothing missing. Divide a percentage by 100, and fill any gaps."
        )
    return share
