"""The points that data lies on: a latitude-longitude grid, a 2-D grid, or stations."""

import hashlib
import math
from collections.abc import Hashable
from functools import cached_property

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.errors import GridError
from xdownscale.grids import projections, sphere
from xdownscale.grids.axis import TOLERANCE, Axis

_NAMES = {
    "latitude": ("lat", "latitude", "xlat", "nav_lat", "lats"),
    "longitude": ("lon", "longitude", "xlong", "nav_lon", "lons", "long"),
}
_UNITS = {
    "latitude": ("degrees_north", "degree_north", "degrees_n", "degree_n"),
    "longitude": ("degrees_east", "degree_east", "degrees_e", "degree_e"),
}
SLACK = 1e-3  # of a cell: positions closer than this are the same, whatever their float width


def find_coordinate(data: xr.Dataset | xr.DataArray, which: str) -> Hashable | None:
    """The name under which ``data`` holds its ``"latitude"`` or ``"longitude"``."""
    held = variables_of(data)
    rotated = f"grid_{which}"
    for name in _NAMES[which]:
        for key in held:
            if str(key).lower() == name and held[key].attrs.get("standard_name") != rotated:
                return key
    described = [
        key
        for key, variable in held.items()
        if (stated := variable.attrs.get("standard_name")) == which
        or (stated != rotated and str(variable.attrs.get("units")).lower() in _UNITS[which])
    ]
    found = sorted(described, key=lambda key: held[key].ndim)
    return found[0] if found else projections.geographic_axis(held, "yx"[which == "longitude"])


def variables_of(data: xr.Dataset | xr.DataArray) -> projections.Variables:
    """The variables of a Dataset, or the coordinates of a DataArray."""
    return data.variables if isinstance(data, xr.Dataset) else data.coords.variables


def positions(data: xr.Dataset | xr.DataArray) -> tuple[xr.Variable, xr.Variable] | None:
    """The latitude and longitude of ``data``: its own, or worked out from its axes and CRS."""
    names = [find_coordinate(data, which) for which in _NAMES]
    if None in names:
        return projections.unproject(variables_of(data))
    lat, lon = (variables_of(data)[name] for name in names)
    if lat.ndim == lon.ndim == 3:  # repeated at each time, as WRF writes them
        dim = lat.dims[0]
        for ends in (
            coordinate.isel({dim: [0, lat.shape[0] // 2, -1]}).values for coordinate in (lat, lon)
        ):
            if np.ptp(ends, axis=0).max() > TOLERANCE:
                raise GridError(
                    f"The grid moves along {dim!r}, as a moving nest does, so one cell is not one "
                    "place and running totals cannot be differenced. Take one time: "
                    "open_dataset(path, time='2023-05-15T18'), or select it with isel."
                )
        return lat.isel({dim: 0}), lon.isel({dim: 0})
    return lat, lon


class Grid:
    """Latitudes and longitudes, in degrees, that broadcast to ``shape``.

    A *separable* grid has ``lat`` shaped (rows, 1) and ``lon`` (1, columns), and two ``axes``.
    Other grids have both in full. Stations have one dimension, and a single point none.
    A grid ``has_cells`` if it extends in both directions.
    """

    def __init__(self, lat: Array, lon: Array, dims: tuple[Hashable, ...] = ("y", "x")) -> None:
        self.lat, self.lon = np.asarray(lat, np.float64), np.asarray(lon, np.float64)
        self.dims = dims
        self.shape = np.broadcast_shapes(self.lat.shape, self.lon.shape)
        self.is_points = len(dims) != 2
        self.has_cells = not self.is_points and min(self.shape) > 1
        self.separable = not self.is_points and self.lat.shape[1] == self.lon.shape[0] == 1

    @classmethod
    def of(cls, data: xr.Dataset | xr.DataArray) -> "Grid":
        """The grid of an xarray object, under whatever names it has."""
        if (found := positions(data)) is None:
            raise GridError(
                f"Found no latitude and longitude among the coordinates {list(data.coords)}. "
                "Name them 'lat' and 'lon', or give them their CF standard names. A rotated or "
                "projected grid needs its CRS: pass the whole Dataset, or use data.rio.write_crs."
            )
        lat, lon = found
        if lat.ndim == lon.ndim == 1 and lat.dims != lon.dims:
            grid = cls(lat.values[:, None], lon.values[None], lat.dims + lon.dims)
        elif lat.ndim == 2 and set(lat.dims) == set(lon.dims):
            grid = cls._two_dimensional(lat.values, lon.transpose(*lat.dims).values, lat.dims)
        elif lat.ndim + lon.ndim <= 2 and lat.ndim < 2 > lon.ndim:
            y, x = np.broadcast_arrays(lat.values, lon.values)
            grid = cls(y, x, lat.dims or lon.dims)
        else:
            raise GridError(
                f"Latitude lies on {lat.dims} and longitude on {lon.dims}; expected a fixed grid "
                "or stations. If the grid moves, select one time."
            )
        if (np.abs(grid.lat) > 90.001).any() or (np.abs(grid.lon) > 720).any():
            raise GridError(
                f"Latitude reaches {np.nanmax(np.abs(grid.lat)):g} and longitude "
                f"{np.nanmax(np.abs(grid.lon)):g}; expected degrees. Check that they are not "
                "swapped, projected or filled with a no-data value."
            )
        return grid

    @classmethod
    def _two_dimensional(cls, lat: Array, lon: Array, dims: tuple[Hashable, ...]) -> "Grid":
        for y, x, order in ((lat, lon, dims), (lat.T, lon.T, dims[::-1])):
            if (y == y[:, :1]).all() and (x == x[:1]).all():
                return cls(y[:, :1], x[:1], order)
        return cls(lat, lon, dims)

    @cached_property
    def key(self) -> str:
        """A digest of the coordinates, for caches."""
        digest = hashlib.sha1(repr((self.lat.shape, self.lon.shape)).encode())
        digest.update(self.lat.tobytes())
        digest.update(self.lon.tobytes())
        return digest.hexdigest()

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self.key == other.key

    def __str__(self) -> str:
        west, south, east, north = self.bounds
        size = " x ".join(map(str, self.shape)) or "1"
        return f"{size} points over {south:g} to {north:g} N, {west:g} to {east:g} E"

    def __getitem__(self, index: tuple[slice | Array, slice | Array]) -> "Grid":
        rows, columns = index
        if self.separable:
            return Grid(self.lat[rows], self.lon[:, columns], self.dims)
        return Grid(self.lat[rows][:, columns], self.lon[rows][:, columns], self.dims)

    @property
    def size(self) -> int:
        """The number of points."""
        return math.prod(self.shape)

    @cached_property
    def axes(self) -> tuple[Axis, Axis]:
        """The sorted latitude and longitude axes of a separable grid."""
        return Axis(self.lat[:, 0], longitude=False), Axis(self.lon[0], longitude=True)

    @property
    def vectors(self) -> Array:
        """The points on the unit sphere, shaped (3, *shape)."""
        self.require_room(24)
        return sphere.unit_vectors(self.lat, self.lon)

    @cached_property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north of the points; east may pass 180."""
        lon = self.lon[np.isfinite(self.lon)]
        if self.separable:
            lon = self.axes[1].values
        else:
            lon = Axis(np.unique(np.rint(lon)), longitude=True).near(lon)
        south, north = float(np.nanmin(self.lat)), float(np.nanmax(self.lat))
        turn = 360 * np.floor((lon.min() + 180) / 360)
        return float(lon.min() - turn), south, float(lon.max() - turn), north

    def require_cells(self, purpose: str) -> None:
        """Refuse stations, and 2-D coordinates too thin or too patchy to have cells."""
        thin = not (self.separable or self.has_cells)
        if thin or np.isnan(self.lat).any() or np.isnan(self.lon).any():
            raise GridError(
                f"{purpose} needs a grid with complete coordinates, but found {self} on "
                f"{self.dims}. Pass gridded data."
            )

    def require_room(self, bytes_per_point: int) -> None:
        """Refuse a grid too large to hold so much for each point, as a lazy raster can be."""
        require_memory(bytes_per_point * self.size, "The grid's geometry", "Crop the data first.")

    @cached_property
    def areas(self) -> Array:
        """The area of each cell in km2; 1 for each station."""
        self.require_room(8)
        if self.separable:
            height, width = (
                np.diff(axis.measure(axis.edges))[axis.rank(stored.ravel())]
                for axis, stored in zip(self.axes, (self.lat, self.lon), strict=True)
            )
            return np.outer(height * sphere.EARTH_RADIUS**2, width)
        if not self.has_cells:
            return np.ones(self.shape)
        down, across = np.gradient(self.vectors, axis=(1, 2))
        return np.linalg.norm(np.cross(down, across, axis=0), axis=0) * sphere.EARTH_RADIUS**2

    @cached_property
    def spacing(self) -> float:
        """The side in km of a square with the typical cell's area."""
        if self.separable:
            y, x = self.axes
            dy, dx = np.median(np.diff(y.edges)), np.median(np.diff(x.edges))
            shrink = np.cos(np.radians(np.median(np.abs(y.values))))
            return float(np.sqrt(dy * dx * shrink) * sphere.KM_PER_DEGREE)
        stride = max(1, min(self.shape) // 32)
        return float(np.sqrt(np.nanmedian(self[::stride, ::stride].areas))) / stride

    @property
    def sorted_shape(self) -> tuple[int, ...]:
        """The shape that positions refer to: a separable grid without its repeated values."""
        return tuple(axis.size for axis in self.axes) if self.separable else self.shape

    @property
    def periodic(self) -> bool:
        """Whether the columns go round the globe."""
        return self.separable and self.axes[1].periodic

    def locate(self, points: "Grid") -> tuple[Array, Array]:
        """The fractional row and column of other points, extrapolated beyond the edge.

        On a separable grid they count along the sorted ``axes``. The two arrays broadcast to
        ``points.shape``.
        """
        if self.separable:
            return self.axes[0].position(points.lat), self.axes[1].position(points.lon)
        return sphere.invert(self.vectors, points.vectors)

    def covers(self, row: Array, column: Array) -> Array:
        """Whether positions from :meth:`locate` lie in one of the cells."""
        rows, columns = self.sorted_shape
        return (np.abs(row - (rows - 1) / 2) <= rows / 2 + SLACK) & (
            np.abs(column - (columns - 1) / 2) <= columns / 2 + SLACK
        )


def owner(position: Array) -> Array:
    """The index of the cell that holds each position. An edge belongs to the higher cell."""
    return np.floor(np.nan_to_num(position, nan=-1e6) + (0.5 + SLACK)).astype(np.intp)


def no_overlap(source: Grid, target: Grid, names: tuple[str, str]) -> GridError:
    """The error for two sets of points that have no ground in common."""
    return GridError(
        f"The {names[1]} ({target}) lies wholly outside the {names[0]} ({source}). Check that "
        "both are for the same region, and that latitude and longitude are not swapped."
    )
