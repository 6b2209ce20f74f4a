"""What the sources share: names in the cache, fetching several files at once, options and steps."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from xdownscale._support import progress_bar
from xdownscale.errors import InputError, MissingVariableError, TooLargeError, choices
from xdownscale.fields import intervals, times
from xdownscale.fields.quantities import standard_spelling
from xdownscale.fields.times import Seconds
from xdownscale.grids.regions import Region
from xdownscale.grids.spacing import MARGIN
from xdownscale.models.downloads import CACHE_VARIABLE, cache_folder, is_url
from xdownscale.ops.crop import as_slice
from xdownscale.ops.windows import Windows
from xdownscale.providers.fourcastnet_files import CHANNELS

SPACING = 0.25  # degrees, of ERA5 and of the open forecasts
CONNECTIONS = 8
STATE = (*CHANNELS, "elevation")
WEATHER = ("t2m", "tp", "elevation")

Fetched = TypeVar("Fetched")


def cache_name(folder: str, label: str, request: object, suffix: str) -> str:
    """A path in the cache that only this request has."""
    return f"{folder}/{label}-{hashlib.sha256(repr(request).encode()).hexdigest()[:12]}{suffix}"


def fetch_all(
    fetch: Callable[[Any], Fetched], requests: Sequence[Any], label: str
) -> list[Fetched]:
    """What each request gives, fetched a few at a time. A failure cancels those not begun."""
    pool, files = ThreadPoolExecutor(CONNECTIONS), []
    try:
        with progress_bar(len(requests), label) as bar:
            for file in pool.map(fetch, requests):
                files.append(file)
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
    return files


def require_room(size: float, what: str) -> None:
    """Refuse, before fetching anything, what the cache's disk cannot hold."""
    folder = next(path for path in (cache_folder(), *cache_folder().parents) if path.exists())
    if size > (free := shutil.disk_usage(folder).free):
        raise TooLargeError(
            f"{what} takes about {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free in "
            f"{cache_folder()}. Ask for less, or point {CACHE_VARIABLE} at a larger disk."
        )


def server_roots(
    source: str, servers: Mapping[str, Sequence[str]], addresses: Mapping[str, str]
) -> list[str]:
    """The addresses that the ``source`` option stands for: a URL, or a key of ``servers``."""
    if not is_url(source) and source not in servers:
        raise InputError(f"Unknown source {source!r}. {choices(source, servers)} Or give a URL.")
    return [addresses.get(name, name).rstrip("/") for name in servers.get(source, [source])]


def wanted_names(
    variables: str | Sequence[str], is_offered: Callable[[str], bool], usual: Iterable[str]
) -> list[str]:
    """The standard or flat names of the ``variables`` option."""
    asked = [variables] if isinstance(variables, str) else variables
    names = list(dict.fromkeys(map(standard_spelling, asked)))
    for name in names or [""]:
        if not is_offered(name):
            raise MissingVariableError(
                f"This source does not offer {name!r}. {choices(name, usual)} Name pressure levels "
                "like 't850' or 'u_100hPa'."
            )
    return names


def box_to_fetch(region: Any) -> Region | None:
    """A region's box on the 0.25 degree grid, with the cells round it that downscaling looks at."""
    if region is None:
        return None
    box = Region.of(region)
    west, south = ((side // SPACING - MARGIN) * SPACING for side in (box.west, box.south))
    east, north = ((MARGIN - -side // SPACING) * SPACING for side in (box.east, box.north))
    return Region(west, max(south, -90), min(east, west + 360 - SPACING), min(north, 90))


def cell_count(box: Region | None) -> int:
    """The number of cells of the 0.25 degree grid in a box, or on the globe."""
    box = box or Region(0, -90, 360 - SPACING, 90)
    return int(((box.east - box.west) / SPACING + 1) * ((box.north - box.south) / SPACING + 1))


def in_steps(data: xr.Dataset, name: str, ends: Seconds, lengths: Any) -> xr.Dataset:
    """A total or a maximum over the steps that were asked for, from those that were published.

    ``ends`` are stamps of the data, and ``lengths`` the seconds that each step covers.
    """
    axis = str(times.time_axis(data))
    stamps, (start, end) = times.seconds(data[axis]), intervals.offsets(data[name])
    windows = Windows((stamps + start, stamps + end), (ends - lengths, ends))
    result = data.isel({axis: as_slice(np.searchsorted(stamps, ends))})
    result[name] = windows.combine(data.variables[name], axis, intervals.statistic(data[name]))
    return result.assign_coords(intervals.interval_coords(name, result[axis], -lengths, 0))
