"""What the sources share: the cache, the wording of failures, and their options."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xdownscale.errors import (
    DownloadError,
    MissingExtraError,
    MissingVariableError,
    TooLargeError,
    choices,
)
from xdownscale.fields.quantities import CHANNELS, standard_name
from xdownscale.forecasting.forecast import MARGIN
from xdownscale.grids.regions import Region
from xdownscale.models.downloads import CACHE_VARIABLE, cache_folder, download, is_sound

SPACING = 0.25  # degrees, of ERA5 and of the open IFS
RETRY_WAIT = 10  # seconds between a client's tries
STATE = (*CHANNELS, "elevation")
WEATHER = ("t2m", "tp", "elevation")


def cache_name(folder: str, label: str, request: object, suffix: str) -> str:
    """A path in the cache that only this request has."""
    return f"{folder}/{label}-{hashlib.sha256(repr(request).encode()).hexdigest()[:12]}{suffix}"


def cached(
    name: str, provider: str, write: Callable[[Path], object], check: Callable[[Path], object]
) -> Path:
    """A file from the cache; if it is absent, ``write`` has a provider's client make it first.

    The file enters the cache only once ``check`` has read it.
    """
    file = cache_folder() / name
    if is_sound(file, check=check):
        return file
    with tempfile.TemporaryDirectory(prefix="xdownscale-") as folder, asking(provider):
        scratch = Path(folder, file.name)
        write(scratch)
        if not scratch.is_file() or not scratch.stat().st_size:
            raise EOFError("its reply was empty")
        check(scratch)
        return download(str(scratch), name)


@contextmanager
def asking(provider: str) -> Iterator[None]:
    """Word a client's failure, whatever its type, as a :class:`DownloadError`."""
    try:
        yield
    except (DownloadError, MissingExtraError, MemoryError):
        raise
    except Exception as error:  # each client, and each library under it, has its own errors
        raise DownloadError(
            f"Could not get the data from {provider} ({type(error).__name__}: {error}). Check the "
            "network and the request, then try again: the cache keeps only whole files, and those "
            "are not fetched twice."
        ) from error


def require_room(size: float, what: str) -> None:
    """Refuse, before fetching anything, what the cache's disk cannot hold."""
    folder = next(path for path in (cache_folder(), *cache_folder().parents) if path.exists())
    if size > (free := shutil.disk_usage(folder).free):
        raise TooLargeError(
            f"{what} takes about {size / 1e9:,.0f} GB, and {free / 1e9:,.0f} GB are free in "
            f"{cache_folder()}. Ask for less, or point {CACHE_VARIABLE} at a larger disk."
        )


def fields(
    variables: str | Sequence[str], is_offered: Callable[[str], bool], usual: Iterable[str]
) -> list[str]:
    """The standard or flat names of the ``variables`` option."""
    asked = [variables] if isinstance(variables, str) else variables
    names = list(dict.fromkeys(map(standard_name, asked)))
    for name in names or [""]:
        if not is_offered(name):
            raise MissingVariableError(
                f"This source does not offer {name!r}. {choices(name, usual)} Name pressure levels "
                "like 't850'."
            )
    return names


def with_margin(region: Any) -> Region | None:
    """A region's box on the 0.25 degree grid, with the cells round it that downscaling looks at."""
    if region is None:
        return None
    box = Region.of(region)
    west, south = ((side // SPACING - MARGIN) * SPACING for side in (box.west, box.south))
    east, north = ((MARGIN - -side // SPACING) * SPACING for side in (box.east, box.north))
    return Region(west, max(south, -90), min(east, west + 360 - SPACING), min(north, 90))
