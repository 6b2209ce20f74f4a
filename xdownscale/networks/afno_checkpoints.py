"""Readers of FourCastNet's published files: ``.ckpt``, ``.mdlus`` and the precipitation zip.

Archives are read in memory, never unpacked, and pickles only with ``weights_only=True``.
"""

import io
import json
import math
import pickle
import re
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from xdownscale.errors import ModelError
from xdownscale.networks.afno import AFNO, AFNOConfig, PrecipitationAFNO

_STATISTICS = ("global_means.npy", "global_stds.npy")


class _Float(float):
    """Stands in for the YAML reader's float, which the optimiser's state holds."""


class _Anchor:
    """Stands in for the YAML anchor that such a float may carry."""


_STAND_INS: list[Any] = [
    (_Float, "ruamel.yaml.scalarfloat.ScalarFloat"),
    (_Anchor, "ruamel.yaml.anchor.Anchor"),
]


def read_backbone(path: Path) -> AFNO:
    """The backbone in a ``.ckpt`` or ``.mdlus`` file."""
    with _reading(path):
        state, arguments = _read(path)
        if "conv.weight" in state:
            raise ModelError("This is the precipitation network; pass it as precipitation=.")
        return AFNO(_config(state, "", arguments)).load(state)


def read_precipitation(path: Path) -> PrecipitationAFNO:
    """The precipitation network in a ``.ckpt`` or ``.mdlus`` file, or in NVIDIA's zip."""
    with _reading(path):
        state, _ = _read(path)  # the arguments stored with the published one are out of date
        if "pos_embed" in state:
            raise ModelError("This is a backbone; the precipitation network was expected.")
        return PrecipitationAFNO(_config(state, "backbone.", {})).load(state)


def read_statistics(path: Path) -> np.ndarray:
    """One value per channel, from a ``.npy`` file."""
    with _reading(path), path.open("rb") as stream:
        return _per_channel(stream)


def bundled_statistics(path: Path) -> tuple[np.ndarray, np.ndarray] | None:
    """The means and standard deviations in NVIDIA's zip; None for a file that has none."""
    with _reading(path), path.open("rb") as stream:
        found = _members(stream, _STATISTICS)
        if len(found) < len(_STATISTICS):
            return None
        means, stds = (_per_channel(io.BytesIO(found[name])) for name in _STATISTICS)
        return means, stds


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # tar, zip, pickle, NumPy and PyTorch each fail in their own way
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise ModelError(
            f"{path} is cut off, corrupt or not a FourCastNet file ({type(error).__name__}: "
            f"{reason}). Expected a .ckpt, .mdlus or precipitation zip for a network, and a .npy "
            "for statistics. Download it again."
        ) from error


def _per_channel(stream: IO[bytes]) -> np.ndarray:
    values = np.lib.format.read_array(stream, allow_pickle=False)
    if values.squeeze().ndim != 1:
        raise ModelError(
            f"Found an array of shape {values.shape}; expected one value per channel, as in "
            "global_means.npy and global_stds.npy."
        )
    return values.ravel().astype(np.float64)


def _members(stream: IO[bytes], endings: tuple[str, ...]) -> dict[str, bytes]:
    """The contents of a tar or zip archive's members, by how their names end."""

    def ending(name: str) -> str | None:
        base = PurePosixPath(name).name
        return None if base.startswith(".") else next(filter(base.endswith, endings), None)

    is_tar = stream.read(262)[257:] == b"ustar"  # ask first: a tar holding a zip passes for a zip
    stream.seek(0)
    if is_tar:
        with tarfile.open(fileobj=stream, mode="r:") as tar:
            files = ((ending(m.name), tar.extractfile(m)) for m in tar if m.isfile())
            return {key: file.read() for key, file in files if key and file}
    with zipfile.ZipFile(stream) as archive:
        return {key: archive.read(name) for name in archive.namelist() if (key := ending(name))}


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with path.open("rb") as stream:
        found = _members(stream, (".mdlus", "model.pt", "args.json"))
    if ".mdlus" in found:
        found = _members(io.BytesIO(found.pop(".mdlus")), ("model.pt", "args.json"))
    arguments = json.loads(found.get("args.json", "{}")).get("__args__", {})
    stored = _unpickle(io.BytesIO(found.pop("model.pt")) if "model.pt" in found else path)
    state = {}
    for key, value in stored.get("model_state", stored).items():
        name = key.removeprefix("module.")
        if not re.fullmatch(r"(backbone\.)?norm\.(weight|bias)|n_averaged|.*device_buffer", name):
            state[name] = value  # the others are stored but take no part in the forward pass
    return state, arguments


def _unpickle(source: Path | IO[bytes]) -> Any:
    try:
        with torch.serialization.safe_globals(_STAND_INS):
            # Mapped, so that the optimiser's two thirds of a .ckpt are never read.
            mapped = isinstance(source, Path)
            return torch.load(source, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        if named is None:
            raise
        raise ModelError(
            f"The checkpoint holds a Python object ({named[1]}), and only tensors are loaded. "
            "If you trust it, load it yourself and torch.save() its 'model_state' alone."
        ) from error


def _config(state: Mapping[str, Tensor], prefix: str, arguments: Mapping[str, Any]) -> AFNOConfig:
    """The sizes that the tensors' shapes imply, with the rest from a ``.mdlus`` file's record."""

    def shape(name: str) -> torch.Size:
        if prefix + name not in state:
            raise ModelError(
                f"{prefix + name} is missing. Use a complete FourCastNet (AFNO) checkpoint."
            )
        return state[prefix + name].shape

    width, in_channels, patch_rows, patch_columns = shape("patch_embed.proj.weight")
    points = shape("pos_embed")[1] * patch_rows * patch_columns
    rows = math.isqrt(points // 2)  # a global grid with square cells
    rows, columns = arguments.get("inp_shape", arguments.get("img_size", (rows, 2 * rows)))
    if rows * columns != points:
        raise ModelError(
            f"pos_embed covers {points} points; expected a global grid twice as wide as it is high."
        )
    blocks = (re.match(rf"{re.escape(prefix)}blocks\.(\d+)\.", name) for name in state)
    return AFNOConfig(
        in_channels=in_channels,
        out_channels=shape("head.weight")[0] // (patch_rows * patch_columns),
        rows=rows,
        columns=columns,
        patch_rows=patch_rows,
        patch_columns=patch_columns,
        width=width,
        hidden=shape("blocks.0.mlp.fc1.weight")[0],
        depth=max([arguments.get("depth", 0), *(int(match[1]) + 1 for match in blocks if match)]),
        groups=shape("blocks.0.filter.w1")[1],
        shrinkage=arguments.get("sparsity_threshold", AFNOConfig.shrinkage),
        kept_fraction=arguments.get("hard_thresholding_fraction", AFNOConfig.kept_fraction),
    )
