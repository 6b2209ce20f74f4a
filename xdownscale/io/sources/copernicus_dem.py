"""Elevation for any box and spacing, from the Copernicus DEM's one-degree tiles."""

import math
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array, progress_bar, require
from xdownscale.checks import require_memory
from xdownscale.errors import GridError, TooLargeError
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.quantities import QUANTITIES
from xdownscale.grids.regions import Region
from xdownscale.grids.spacing import degrees
from xdownscale.io.sources import fetching
from xdownscale.models.downloads import cache_folder, download

BUCKETS = "https://copernicus-dem-{metres}m.s3.amazonaws.com"
MAX_POINTS = 100_000_000
MAX_TILES = 3000
_TILE_BYTES = {90: 5e6, 30: 45e6}
_CREDIT = (
    "Produced using Copernicus WorldDEM, © DLR e.V. 2010-2014 and © Airbus Defence and Space GmbH "
    "2014-2018, provided under COPERNICUS by the European Union and ESA; all rights reserved."
)


def elevation(region: Any, resolution: float | str = "1 km", *, source: str = "aws") -> xr.Dataset:
    """Fetch the mean height of each cell of a regular grid. The sea is at 0 m.

    Spacings under 90 m come from the 30 m model (GLO-30) where it is public, and all others from
    GLO-90. The tiles are cached, so another spacing needs no new download.

    Parameters
    ----------
    region
        Anything that :func:`crop` takes. The grid covers its box.
    resolution
        The spacing, in degrees or with units, from ``"30 m"`` up.
    source
        ``"aws"``, or the address or path of a copy, with ``{metres}`` standing for 30 or 90.

    Returns
    -------
    xarray.Dataset
        ``elevation`` in m, on ``lat`` and ``lon``, with its credit in the attribute ``source``.

    Raises
    ------
    TooLargeError
        At once, for over 100 million points; before any tile is fetched, for over 3000 tiles.

    Examples
    --------
    >>> import xdownscale as xd
    >>> dem = xd.sources.elevation("marche", "1 km")  # doctest: +SKIP
    """
    box = Region.of(region)
    dy, dx = degrees(resolution, (box.south + box.north) / 2)
    rows, columns = (
        max(1, math.ceil(round(span, 6)))
        for span in ((box.north - box.south) / dy, (box.east - box.west) / dx)
    )
    if rows * columns > MAX_POINTS:
        raise TooLargeError(
            f"That region at {resolution!r} is {rows:,} x {columns:,} points, or "
            f"{rows * columns * 4e-9:,.1f} GB; the limit is {MAX_POINTS:,} points. Choose a "
            "smaller region, or a spacing "
            f"{math.ceil(math.sqrt(rows * columns / MAX_POINTS))} times as wide."
        )
    if not 0.95 / 3600 <= dy <= 5:
        raise GridError(
            f"A spacing of {resolution!r} is outside 30 m to 5 degrees. A bare number is in "
            "degrees; write a length like '1 km'."
        )
    require_memory(4 * rows * columns, "That region's elevation", "Choose a wider spacing.")
    require("rasterio", "sources")
    y = (box.south + box.north) / 2 + (np.arange(rows + 1) - rows / 2) * dy
    x = (box.west + box.east) / 2 + (np.arange(columns + 1) - columns / 2) * dx
    models = (30, 90) if dy < 2.9 / 3600 else (90,)
    tiles = _tiles(BUCKETS if source == "aws" else source, y, x, models)
    heights = np.zeros((rows, columns), np.float32)
    files = fetching.fetch_all(_fetch_tile, tiles, "Elevation")
    with progress_bar(len(tiles), "Averaging") as bar:
        for (_, _, turn), file in zip(tiles, files, strict=True):
            _add_tile(heights, file, y, x - turn)
            bar.update()
    result = xr.Dataset(coords={"lat": (y[1:] + y[:-1]) / 2, "lon": (x[1:] + x[:-1]) / 2})
    result["elevation"] = ("lat", "lon"), heights, QUANTITIES["elevation"].attrs
    step = f"means of {len(tiles)} Copernicus DEM tiles"
    return add_cf_metadata(result, {"source": _CREDIT}, step)


def _tiles(source: str, y: Array, x: Array, models: tuple[int, ...]) -> list[tuple[str, str, int]]:
    """The address, cache name and turn of longitude of each land tile under the cell edges.

    Only the provider's list says what is sea, so a listed tile that fails is never taken for it.
    """
    roots = {metres: source.format(metres=metres).rstrip("/") for metres in models}
    folders = {
        metres: fetching.cache_name("copernicus", f"glo-{metres}", roots[metres], "")
        for metres in models
    }
    listed = {metres: _tile_names(roots[metres], folders[metres]) for metres in models}
    tiles, size = [], 0.0
    # A tile's pixels are centred on its north and west edges, so it reaches a little past them.
    for lat in range(math.floor(y[0] - 0.0005), math.ceil(y[-1])):
        for lon in range(math.floor(x[0]), math.ceil(x[-1] + 0.005)):
            west = (lon + 180) % 360 - 180
            corner = f"{'NS'[lat < 0]}{abs(lat):02}_00_{'EW'[west < 0]}{abs(west):03}_00"
            for metres in models:
                name = f"Copernicus_DSM_COG_{metres // 3}_{corner}_DEM"
                if name in listed[metres]:
                    cached = f"{folders[metres]}/{name}.tif"
                    tiles.append((f"{roots[metres]}/{name}/{name}.tif", cached, lon - west))
                    size += _TILE_BYTES[metres] * (not (cache_folder() / cached).exists())
                    break
    if len(tiles) > MAX_TILES:
        raise TooLargeError(
            f"That region has {len(tiles):,} tiles, about {size / 1e9:,.0f} GB to fetch; the limit "
            f"is {MAX_TILES:,}. Choose a smaller region, or open a global DEM with xd.open_dataset."
        )
    fetching.require_room(size, "That region's elevation")
    return tiles


def _tile_names(root: str, folder: str) -> set[str]:
    file = download(f"{root}/tileList.txt", f"{folder}/tileList.txt", check=_check_list)
    return set(file.read_text().split())


def _check_list(file: Path) -> None:
    names = file.read_text().split()
    if not names or not all(fnmatchcase(name, "Copernicus_DSM*_DEM") for name in names):
        raise ValueError("it is not a list of tiles")


def _fetch_tile(tile: tuple[str, str, int]) -> Path:
    return download(tile[0], tile[1], check=_read_tile, show=False)


def _read_tile(file: Path) -> tuple[Array, Any]:
    with require("rasterio", "sources").open(file, driver="GTiff") as raster:
        return raster.read(1, masked=True).filled(0), raster.bounds


def _add_tile(heights: Array, file: Path, y: Array, x: Array) -> None:
    """Add one tile's part of each cell's mean. The sea's part is zero, so needs no adding."""
    values, bounds = _read_tile(file)
    values, rows = _integrate(values[::-1], bounds.bottom, bounds.top, y)
    values, columns = _integrate(values.T, bounds.left, bounds.right, x)
    heights[rows, columns] += values.T


def _integrate(values: Array, low: float, high: float, edges: Array) -> tuple[Array, slice]:
    """The part of each cell's mean, along the first axis, that comes from between two bounds."""
    first = max(int(np.searchsorted(edges, low, "right")) - 1, 0)
    near = edges[first : np.searchsorted(edges, high) + 1]
    size, pixel = len(values), (high - low) / len(values)
    position = ((near - low) / pixel).clip(0, size)
    index = position.astype(np.intp).clip(max=size - 1)
    running = np.cumsum(values, axis=0, dtype=np.float64)
    below = running[index] - values[index] * (index + 1 - position)[:, None]
    cells = slice(first, first + max(near.size - 1, 0))
    return np.diff(below, axis=0) * (pixel / (edges[1] - edges[0])), cells
