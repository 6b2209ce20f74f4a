"""One file format for models and training checkpoints: safetensors with JSON metadata."""

import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from xdownscale._support import atomic_path
from xdownscale._version import __version__
from xdownscale.errors import MissingFileError, ModelError

FORMAT_VERSION = 2
_HEADER = "xdownscale"


def digest(arrays: Mapping[str, np.ndarray]) -> str:
    """The SHA-256 of named arrays: their names, types, shapes and values, in any order."""
    hasher = hashlib.sha256()
    for name in sorted(arrays):
        array = np.asarray(arrays[name], order="C")
        hasher.update(f"{name} {array.dtype.str} {array.shape}".encode())
        hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()


def write_tensors(
    path: str | PathLike[str], arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]
) -> None:
    """Write arrays and metadata to one file, which appears whole or not at all.

    Parameters
    ----------
    path
        The file; its folder is made if need be.
    arrays
        Numeric arrays by name.
    metadata
        Anything that JSON can hold. NumPy scalars and arrays become numbers and lists.
    """
    from safetensors.numpy import save_file

    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "digest": digest(arrays),
        "metadata": dict(metadata),
    }
    text = json.dumps(header, default=_plain)
    with atomic_path(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode  # safetensors would leave the file private to its owner
        save_file(arrays, scratch, metadata={_HEADER: text})
        scratch.chmod(mode)


def read_tensors(path: str | PathLike[str]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Read the arrays and metadata that :func:`write_tensors` wrote.

    Raises
    ------
    ModelError
        If the file is cut off, damaged, not this library's, or in a newer format.
    """
    from safetensors import SafetensorError, safe_open

    file = existing_file(path)
    try:
        with safe_open(file, framework="numpy") as stored:
            header = _read_header(file, stored.metadata() or {})
            arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ModelError(
            f"{file} is cut off, or is not a safetensors file ({error}). Expected a file written "
            "by model.save(); copy it again. Published FourCastNet checkpoints are read by "
            "xd.FourCastNet.from_files()."
        ) from error
    if digest(arrays) != header["digest"]:
        raise ModelError(
            f"{file} is damaged: its arrays do not have the checksum stored with them. "
            "Copy it or save it again."
        )
    return arrays, header["metadata"]


def existing_file(path: str | PathLike[str]) -> Path:
    """``path`` with ``~`` expanded, checked to be a file."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise MissingFileError(f"There is no file at {file}. Check the path.")
    return file


def _read_header(file: Path, entries: Mapping[str, str]) -> dict[str, Any]:
    try:
        header = json.loads(entries[_HEADER])
        newer = header["format_version"] > FORMAT_VERSION
        if not newer:
            return {"digest": header["digest"], "metadata": dict(header["metadata"])}
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{file} is a safetensors file without xdownscale's metadata. Expected a file written "
            "by model.save(); load other weights into their own network first."
        ) from error
    raise ModelError(
        f"{file} has format version {header['format_version']} (from xdownscale "
        f"{header.get('written_by')}), and this release reads up to {FORMAT_VERSION}. "
        "Upgrade xdownscale."
    )


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return value.tolist()
    raise ModelError(
        f"Cannot store {value!r}: settings and provenance are kept as JSON. "
        "Use numbers, strings, lists and dictionaries."
    )
