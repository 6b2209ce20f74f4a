"""Turns a path, several paths or a pattern into the files that they name."""

import glob
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import cast

from xdownscale.errors import InputError, MissingFileError

Source = str | PathLike[str]


def find_paths(sources: Source | Iterable[Source]) -> list[Path]:
    """Each file once, in the order given; a pattern's matches are sorted."""
    found: list[Path] = []
    several = isinstance(sources, Iterable) and not isinstance(sources, str)
    for source in cast(Iterable[object], sources if several else [sources]):
        if not isinstance(source, str | PathLike):
            raise InputError(
                f"Expected a path, but got {type(source).__name__}. For data that is already "
                "open, use xd.standardize."
            )
        path = Path(source).expanduser()
        pattern = glob.iglob(str(path), recursive=True)  # noqa: PTH207 (it may be absolute)
        matches = [path] if path.exists() else sorted(map(Path, pattern))
        if not matches and "://" in str(source):
            raise MissingFileError(
                f"{source!r} is an address; expected a path. Open remote data with xarray, then "
                "pass it to xd.standardize."
            )
        if not matches:
            raise MissingFileError(f"No file matches {str(source)!r} (from {Path.cwd()}).")
        found += matches
    if not found:
        raise MissingFileError("The list of files is empty.")
    return list(dict.fromkeys(path.absolute() for path in found))


def one_path(source: Source) -> Path:
    """The one file that ``source`` names."""
    paths = find_paths(source)
    if len(paths) > 1:
        raise InputError(f"{str(source)!r} matches {len(paths)} files; expected one.")
    return paths[0]
