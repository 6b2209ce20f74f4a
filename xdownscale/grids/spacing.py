"""Regular grids made from a spacing, such as ``"3 km"`` or ``0.25`` degrees."""

import re

import numpy as np
import xarray as xr

from xdownscale.errors import GridError, TooLargeError
from xdownscale.fields.conventions import LAT_ATTRS, LON_ATTRS
from xdownscale.fields.units import value_in
from xdownscale.grids.grid import Grid
from xdownscale.grids.sphere import KM_PER_DEGREE

MAX_POINTS = 500_000_000
#: The coarse cells beyond a point that its downscaled value can depend on. Forecasts and downloads
#: keep as many round a region, so that it can be downscaled later.
MARGIN = 16
_ANGLES = {"deg": 1, "degree": 1, "degrees": 1, "°": 1, "arcmin": 60, "arcsec": 3600}


def degrees(spacing: float | str, latitude: float) -> tuple[float, float]:
    """The steps in latitude and longitude. A length gives cells that are square at ``latitude``."""
    angle = re.fullmatch(rf"\s*([-+.\de]+)\s*({'|'.join(_ANGLES)})?\s*", str(spacing))
    if angle:
        dy = dx = float(angle[1]) / _ANGLES[angle[2] or "deg"]
    else:
        dy = value_in(spacing, "km") / KM_PER_DEGREE
        dx = dy / np.cos(np.radians(latitude))
    if not dy > 0:
        raise GridError(f"The spacing {spacing!r} is not positive. Write it like '3 km' or 0.25.")
    return dy, dx


def regular_grid(source: Grid, spacing: float | str) -> xr.Dataset:
    """A latitude-longitude grid over the ground that ``source`` covers, running the same way."""
    source.require_cells("A spacing")
    west, south, east, north = source.bounds
    if source.separable:
        (south, north), (west, east) = (axis.edges[[0, -1]] for axis in source.axes)
    south, north = max(south, -90), min(north, 90)
    dy, dx = degrees(spacing, (south + north) / 2)
    rows, columns = round((north - south) / dy), round((east - west) / dx)
    if rows * columns > MAX_POINTS:
        raise TooLargeError(
            f"A spacing of {spacing!r} gives {rows} x {columns} points, and the limit is "
            f"{MAX_POINTS:,}. Crop the data first, or choose a wider spacing."
        )
    if not rows or not columns:
        raise GridError(
            f"A spacing of {spacing!r} is wider than the data ({source}). A bare number is in "
            "degrees; write a length like '3 km'."
        )
    lat = (south + north) / 2 + (np.arange(rows) - (rows - 1) / 2) * dy
    lon = (west + east) / 2 + (np.arange(columns) - (columns - 1) / 2) * dx
    if source.separable and source.lat[0, 0] > source.lat[-1, 0]:
        lat = lat[::-1]
    return xr.Dataset(coords={"lat": ("lat", lat, LAT_ATTRS), "lon": ("lon", lon, LON_ATTRS)})
