"""A folder of CAP messages, which takes all the messages of a run or none."""

import glob
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from xdownscale.alerts.cap_messages import CapMessage
from xdownscale.errors import InputError, MissingFileError

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]
_UNFINISHED, _FINISHED = ".unfinished", ".finished"


@contextmanager
def opened(folder: Path) -> Iterator[list[Path]]:
    """Wait for other writers, and give the messages that a killed run had still to move in."""
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        shutil.rmtree(folder / _UNFINISHED, ignore_errors=True)
        yield _move_in(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # network file systems cannot lock a folder
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def add_messages(folder: Path, messages: Sequence[CapMessage]) -> list[Path]:
    """Write messages into an `opened` folder.

    Several may replace one warning between them, so none appears until all are written.
    """
    if not messages:
        return []
    scratch = folder / _UNFINISHED
    scratch.mkdir()
    try:
        for message in messages:
            (scratch / message.identifier).write_bytes(message.to_xml())
        scratch.rename(folder / _FINISHED)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    _move_in(folder)
    return [folder / f"{message.identifier}.xml" for message in messages]


def _move_in(folder: Path) -> list[Path]:
    if not (finished := folder / _FINISHED).is_dir():
        return []
    moved = [file.replace(folder / f"{file.name}.xml") for file in sorted(finished.iterdir())]
    finished.rmdir()
    return moved


def message_files(previous: Paths | None, folder: Path) -> list[Path]:
    """The files that some paths, folders or patterns name. ``folder`` may as yet have none."""
    files: list[Path] = []
    if previous is None:
        return files
    one = isinstance(previous, str | Mapping) or not isinstance(previous, Iterable)
    sources: Any = [previous] if one else previous  # a Dataset must not pass for a list of names
    for source in sources:
        if not isinstance(source, str | PathLike):
            raise InputError(
                f"previous= holds {type(source).__name__}; expected a folder or files of messages."
            )
        path = Path(source).expanduser()
        found = [path] if path.exists() else sorted(map(Path, glob.iglob(str(path))))  # noqa: PTH207
        if not found and not ("*" in path.name and path.parent.resolve() == folder.resolve()):
            raise MissingFileError(
                f"previous={str(source)!r} does not exist (from {Path.cwd()}). For a first run, "
                "pass the folder that is written to."
            )
        for match in found:
            files += sorted(match.glob("*.xml")) if match.is_dir() else [match]
    return files


def read_messages(files: Iterable[Path], sender: str, status: str) -> dict[Path, CapMessage]:
    """Those of the files that are messages of one sender and status."""
    read = {file: CapMessage.read(file) for file in files}
    return {k: x for k, x in read.items() if x and (x.sender, x.status) == (sender, status)}
