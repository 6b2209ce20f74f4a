"""Cached downloads through Pooch. The cache holds whole, checked files and nothing else."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from xdownscale._support import atomic_path, progress_bar
from xdownscale.errors import DownloadError, InputError

CACHE_VARIABLE = "XDOWNSCALE_CACHE"

Check = Callable[[Path], object]


class TransferError(DownloadError):
    """One download failed.

    Attributes
    ----------
    status
        The HTTP status, if the server refused.
    wrong_hash
        Whether the file arrived whole but differs from its published hash.
    """

    def __init__(self, message: str, status: int | None = None, wrong_hash: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.wrong_hash = wrong_hash


def cache_folder() -> Path:
    """Where downloads are kept: ``XDOWNSCALE_CACHE``, or else the user's cache folder."""
    if folder := os.environ.get(CACHE_VARIABLE):
        return Path(folder).expanduser().absolute()
    import pooch

    return Path(pooch.os_cache("xdownscale"))


def is_url(source: object) -> bool:
    """Whether ``source`` is an HTTP or HTTPS address."""
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def is_sound(file: Path, *, sha256: str | None = None, check: Check | None = None) -> bool:
    """Whether a cached file is there and whole.

    A file without a published hash is held to the hash recorded when it arrived, or to ``check``
    if it was put in the cache by other means.
    """
    import pooch

    if not file.is_file():
        return False
    if sha256 is None and _record(file).is_file():
        sha256 = _record(file).read_text().strip()
    if sha256 is not None:
        return pooch.file_hash(str(file)) == sha256.lower()
    return _fault(file, check) is None


def download(
    url: str,
    name: str,
    *,
    sha256: str | None = None,
    check: Check | None = None,
    headers: Mapping[str, str] | None = None,
    show: bool = True,
) -> Path:
    """Return a file from the cache, fetching it first if it is absent or damaged.

    Parameters
    ----------
    url
        An HTTP(S) address, or the path of a file to copy.
    name
        The file's path inside the cache folder.
    sha256
        The published hash, if there is one.
    check
        Opens a new file and raises if it is unsound. Give one where there is no hash.
    headers
        Sent with the request.
    show
        Whether a long download shows a progress bar.

    Raises
    ------
    TransferError
        If the server cannot be reached or refuses, or the file is empty, cut off or corrupt.
        Nothing is then added to the cache.
    """
    import pooch

    folder = cache_folder()
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"{name!r} lies outside the cache folder; expected a relative path.")
    file = folder / name
    damaged = ""
    if file.exists():  # asked once: another process may complete the same file at any moment
        if is_sound(file, sha256=sha256, check=check):
            return file
        damaged = f" The cached copy, {file}, is damaged."

    def receive(url: str, scratch: str, _: object) -> None:
        target = Path(scratch)
        target.unlink()  # Pooch made it private to this user, and a cache may be shared
        with target.open("xb") as output:
            _transfer(url, output, Path(name).name, headers, show)
        found = _verify(url, target, sha256, check)
        if sha256 is None:
            with atomic_path(_record(file)) as record:
                record.write_text(found)

    try:
        if damaged:
            with suppress(FileNotFoundError):
                file.unlink()
        # `receive` has checked the hash, with a fuller message than Pooch's.
        registry: dict[str, Any] = {name: None}
        pooch.Pooch(folder, "", registry, {name: url}).fetch(name, downloader=receive)
    except TransferError as error:
        raise TransferError(f"{error}{damaged}", error.status, error.wrong_hash) from error
    except OSError as error:
        raise DownloadError(
            f"Cannot write {file} ({error}).{damaged} Set {CACHE_VARIABLE} to a folder that is "
            "writable and has room."
        ) from error
    return file


def _record(file: Path) -> Path:
    return file.with_name(f"{file.name}.sha256")


def _transfer(
    url: str, output: BinaryIO, label: str, headers: Mapping[str, str] | None, show: bool
) -> None:
    import pooch
    import requests

    if not is_url(url):
        if not Path(url).is_file():
            raise TransferError(f"There is no file at {url}. Check the path.", status=404)
        with Path(url).open("rb") as source:
            shutil.copyfileobj(source, output)
        return

    replies: list[requests.Response] = []
    with progress_bar(1, label, show=show, unit="B", unit_scale=True) as bar:
        get = pooch.HTTPDownloader(
            progressbar=bar,
            chunk_size=2**18,
            headers={"Accept-Encoding": "identity", **(headers or {})},
            hooks={"response": lambda reply, **_: replies.append(reply)},
        )
        failure = None
        try:
            get(url, output, None)
        except requests.RequestException as error:
            failure = type(error).__name__  # not chained: a dask worker could not send it back
    if not replies or replies[-1].is_redirect:
        raise TransferError(
            f"Could not reach {url} ({failure}). Check the network connection and any proxy."
        )
    reply = replies[-1]
    if not reply.ok:
        raise TransferError(
            f"{url} answered HTTP {reply.status_code} {reply.reason}. Check the address, or try "
            "again later.",
            status=reply.status_code,
        )
    promised = int(reply.headers.get("Content-Length", 0))
    if failure or output.tell() < promised:
        whole = f" its {promised:,} bytes had arrived" if promised else " its end"
        raise TransferError(f"The download of {url} was cut off before{whole}. Try again.")


def _verify(url: str, file: Path, sha256: str | None, check: Check | None) -> str:
    import pooch

    found = pooch.file_hash(str(file))
    if sha256 is not None and found != sha256.lower() and file.stat().st_size:
        raise TransferError(
            f"The download of {url} is corrupt, or the file has been replaced: its SHA-256 is "
            f"{found}, and {sha256} was expected. It was discarded. Try again.",
            wrong_hash=True,
        )
    if fault := _fault(file, check):
        raise TransferError(
            f"The download of {url} is {fault}. It was discarded. Try again, and check that no "
            "proxy or login page answers in the server's place."
        )
    return found


def _fault(file: Path, check: Check | None) -> str | None:
    if not file.stat().st_size:
        return "empty"
    try:
        if check is not None:
            check(file)
    except Exception as error:  # each format's reader has its own errors
        return f"corrupt or cut off ({error})"
    return None
