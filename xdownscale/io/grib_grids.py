"""Puts the values of a GRIB field on rows and columns, at the positions that ecCodes gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from xdownscale._support import Array, require
from xdownscale.checks import require_memory
from xdownscale.io.grib_messages import GribKeys

_IN_RINGS = ("reduced_gg", "reduced_ll", "healpix")
_WITHOUT_POSITIONS = ("sh", "unstructured_grid")
# On these, ecCodes goes along x and then y from the first point, whatever the scanning order.
_ALWAYS_FORWARDS = ("lambert", "polar_stereographic", "mercator")


@dataclass(frozen=True, eq=False)
class GribGrid:
    """The grid that fields are given on, and where each of its cells is stored.

    Attributes
    ----------
    sizes, coords
        The dimensions, and the latitude and longitude if the file has them.
    nearest
        The number of each cell's value in the order of storage; None if the orders are the same.
    neighbour, weight
        For a reduced grid, the next nearest value in the row, and its share of the cell's value.
    """

    sizes: dict[str, int]
    coords: dict[str, xr.Variable]
    nearest: Array | None = None
    neighbour: Array | None = None
    weight: Array | None = None

    @cached_property
    def corners(self) -> tuple[float, ...]:
        """What two grids share if they are one, though the editions round positions differently."""
        ends = [side.values.flat[end] for side in self.coords.values() for end in (0, -1)]
        return *self.sizes.values(), *(round(float(end), 2) % 360 for end in ends)

    def place(self, values: Array, *, smooth: bool) -> Array:
        """A field's stored values on the grid. Only ``smooth`` fields are interpolated."""
        if self.nearest is None:
            return values.reshape(tuple(self.sizes.values()))
        placed = values[self.nearest]
        if smooth and self.neighbour is not None:
            placed += np.nan_to_num(values[self.neighbour] - placed) * self.weight
        return placed


def read_grid(keys: GribKeys) -> GribGrid:
    """The grid of one field."""
    kind, points = keys("gridType"), keys("numberOfPoints") or keys("numberOfValues")
    if kind in _WITHOUT_POSITIONS:
        return GribGrid({"values": points}, {})
    require_memory(points * 64, "The positions of the GRIB grid", "Cut it with wgrib2 or CDO.")
    lat, lon = keys.array("latitudes"), keys.array("longitudes")
    if kind in _IN_RINGS:
        return _regular_from_rings(lat, lon)
    rows, columns = keys("Nj") or keys("Ny"), keys("Ni") or keys("Nx")
    if not (rows and columns):
        return GribGrid({"values": points}, _point_coords(("values",), lat, lon))

    by_column = keys("jPointsAreConsecutive")
    order = np.arange(points).reshape((columns, rows) if by_column else (rows, columns))
    if kind in _ALWAYS_FORWARDS:
        lat, lon = _as_scanned(keys, lat.reshape(rows, columns), lon.reshape(rows, columns))
    else:
        lat, lon = (side[order.T if by_column else order] for side in (lat, lon))
    if alternating := keys("alternativeRowScanning"):
        order[1::2] = order[1::2, ::-1]
    nearest = order.T if by_column else order if alternating else None
    if kind.startswith("regular_"):
        return _on_axes(lat[:, 0].copy(), np.unwrap(lon[0], period=360), nearest)
    return GribGrid({"y": rows, "x": columns}, _point_coords(("y", "x"), lat, lon), nearest)


def _point_coords(dims: tuple[str, ...], lat: Array, lon: Array) -> dict[str, xr.Variable]:
    return {"latitude": xr.Variable(dims, lat), "longitude": xr.Variable(dims, lon)}


def _on_axes(lat: Array, lon: Array, *lookup: Array | None) -> GribGrid:
    coords = {"latitude": xr.Variable("latitude", lat), "longitude": xr.Variable("longitude", lon)}
    return GribGrid({"latitude": lat.size, "longitude": lon.size}, coords, *lookup)


def _as_scanned(keys: GribKeys, lat: Array, lon: Array) -> tuple[Array, Array]:
    """A projected grid's positions, running from the first point in the directions it states."""
    east, north = not keys("iScansNegatively"), keys("jScansPositively")
    if east and north:
        return lat, lon
    project = require("pyproj", "geo").Proj(keys("projString"))
    x, y = project(lon, lat)
    x = x[0, 0] + np.abs(x - x[0, 0]) * (1 if east else -1)
    y = y[0, 0] + np.abs(y - y[0, 0]) * (1 if north else -1)
    lon, lat = project(x, y, inverse=True)
    return lat, lon % 360


def _regular_from_rings(lat: Array, lon: Array) -> GribGrid:
    """A grid with a reduced grid's own latitudes, and the longitudes of its fullest row."""
    order = np.lexsort((lon, -lat.round(6)))
    rings = np.split(order, np.flatnonzero(np.diff(lat[order].round(6))) + 1)
    columns = _eastwards(lon[max(rings, key=len)])
    shape = len(rings), columns.size
    nearest, neighbour = np.empty((2, *shape), np.int32)
    weight = np.empty(shape, np.float32)
    for row, ring in enumerate(rings):
        east = (lon[ring] - columns[0]) % 360
        ring, east = ring[np.argsort(east)], np.sort(east)
        ring, east = np.r_[ring[-1], ring, ring[0]], np.r_[east[-1] - 360, east, east[0] + 360]
        position = np.interp(columns - columns[0], east, np.arange(ring.size))
        own = np.rint(position).astype(int)
        other = own + np.sign(position - own).astype(int)
        beyond_edge = np.abs(east[other] - east[own]) > 1.5 * np.diff(east).min()
        nearest[row], neighbour[row] = ring[own], ring[other]
        weight[row] = np.where(beyond_edge, 0, np.abs(position - own))
    return _on_axes(lat[[ring[0] for ring in rings]], columns, nearest, neighbour, weight)


def _eastwards(lon: Array) -> Array:
    """Sorted longitudes from the western edge of their area, which may lie across 0 degrees."""
    steps = np.diff(lon, prepend=lon[-1] - 360)
    first = steps.argmax() if steps.max() > 1.5 * steps.min() else 0
    return np.r_[lon[first:] - 360 * (first > 0), lon[:first]]
