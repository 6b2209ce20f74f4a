"""The points of a variable as rows and columns, whether they are a grid or stations."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import GridError
from xdownscale.fields.containers import Data
from xdownscale.fields.coverage import coverage_names
from xdownscale.fields.times import TIME_DIMS
from xdownscale.grids import sphere
from xdownscale.grids.grid import Grid, find_coordinate, variables_of
from xdownscale.grids.projections import find_crs


@dataclass(frozen=True)
class Space:
    """The spatial dimensions of standard-form data; ``grid`` is None where it has no positions."""

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    grid: Grid | None

    @classmethod
    def of(cls, data: xr.Dataset | xr.DataArray) -> "Space":
        """The space of a variable, or of the variables of a Dataset."""
        if "lat" in data.coords and "lon" in data.coords:
            grid = Grid.of(data)
            return cls(grid.dims, grid.shape, grid)
        dims = tuple(dim for dim in ("lat", "lon", "y", "x", "station") if dim in data.dims)
        return cls(dims, tuple(data.sizes[dim] for dim in dims), None)

    @property
    def sizes(self) -> dict[Hashable, int]:
        """The size of each dimension."""
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def plane(self) -> tuple[int, int]:
        """Rows and columns; stations are one row."""
        return math.prod(self.shape[:-1]), math.prod(self.shape[-1:])

    @property
    def periodic(self) -> bool:
        """Whether the columns go round the globe."""
        return self.grid is not None and self.grid.periodic

    def require_rows(self, purpose: str) -> None:
        """Refuse stations, which have no neighbours."""
        if len(self.dims) != 2:
            raise GridError(
                f"{purpose} needs a grid, but the points lie along {self.dims}. Pass gridded data, "
                "or leave it out."
            )

    def require_positions(self, purpose: str) -> Grid:
        """The grid, for a job that needs latitudes and longitudes."""
        if self.grid is None:
            raise GridError(f"{purpose} needs latitude and longitude. Add them as 'lat' and 'lon'.")
        return self.grid

    def spacing(self) -> tuple[float, float]:
        """The typical distance in km to the next row, and to the next column."""
        vectors = self.require_positions("A length in km").vectors
        down = sphere.distance(vectors[:, 1:], vectors[:, :-1])
        across = sphere.distance(vectors[..., 1:], vectors[..., :-1])
        return float(np.nanmedian(down)), float(np.nanmedian(across))

    def coords(self, data: xr.Dataset | xr.DataArray) -> dict[Hashable, Any]:
        """The coordinates of ``data`` that lie along these dimensions."""
        return {k: v for k, v in place_variables(data, self.dims).items() if k in data.coords}


def with_neighbours_adjacent(data: Data, grid: Grid | None = None) -> Data:
    """``data`` sorted where its storage order would put distant cells side by side."""
    grid = grid or Space.of(data).grid
    if grid is None or not grid.separable:
        return data
    for dim, axis in zip(grid.dims, grid.axes, strict=True):
        steps = np.abs(np.diff(axis.order))
        if not ((steps == 1) | (axis.periodic & (steps == axis.size - 1))).all():
            data = data.isel({dim: axis.order})
    return data


def place_variables(data: xr.Dataset | xr.DataArray, dims: Any) -> dict[Any, xr.Variable]:
    """The variables that say where the points along ``dims`` are, with the CRS."""
    held, dims = variables_of(data), set(dims)
    lat, lon = (find_coordinate(data, which) for which in ("latitude", "longitude"))
    labels = set(data.coords) - set(coverage_names(data))
    scalars = () if lat is not None and held[lat].ndim else ("station", "elevation")  # of one point
    always = {lat, lon, find_crs(held)}
    return {
        name: variable
        for name, variable in held.items()
        if name in always
        or (
            name in labels and dims.issuperset(variable.dims) and (variable.dims or name in scalars)
        )
    }


def spatial_coords(data: xr.Dataset | xr.DataArray, grid: Grid) -> dict[Hashable, xr.Variable]:
    """The `place_variables` of a grid, to label other data with; bounds do not come along."""
    coords = {name: x.copy(deep=False) for name, x in place_variables(data, grid.dims).items()}
    for variable in coords.values():
        variable.attrs.pop("bounds", None)
    return coords


def static_coords(data: xr.DataArray | xr.Dataset, dims: Any) -> dict[Any, xr.Variable]:
    """The coordinates among the `place_variables`, read into memory."""
    return {k: v.compute() for k, v in place_variables(data, dims).items() if k in data.coords}


def field_names(data: xr.Dataset) -> list[str]:
    """The variables that vary in space and time: not terrain, masks or metadata."""
    space = set(Space.of(data).dims)
    time_dims, shares = set(TIME_DIMS) & set(data.dims), coverage_names(data)
    return [
        str(name)
        for name, variable in data.data_vars.variables.items()
        if variable.dtype.kind in "iuf"
        and name != "elevation"
        and name not in shares
        and variable.ndim + len(space) > 0
        and space <= set(variable.dims)
        and (not time_dims or time_dims & set(variable.dims))
    ]


def with_terrain(data: xr.Dataset) -> xr.Dataset:
    """``data`` with any elevation as a coordinate, so that it follows each variable to a map."""
    return data.set_coords("elevation") if "elevation" in data.data_vars else data
