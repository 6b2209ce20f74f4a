"""Where each named model's weights are, and fetching them."""

import json
import os
import warnings
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xdownscale.errors import DownloadError, ModelError, choices
from xdownscale.models import catalogue
from xdownscale.models.downloads import (
    CACHE_VARIABLE,
    cache_folder,
    download,
    file_hash,
    is_sound,
    is_url,
)
from xdownscale.models.transfers import Failure, Mirrors, TransferError

MIRROR_VARIABLE = "XDOWNSCALE_MIRROR"
SHIPPED_FOLDER = Path(__file__).with_name("shipped")
SHIPPED = {name: f"{name}.safetensors" for name in ("terrain", "eteps", "forecast-error")}


class Remote(NamedTuple):
    """A published file.

    Attributes
    ----------
    name
        Its path in the cache and on a mirror.
    urls
        The addresses at which its publisher offers it.
    sha256
        Its hash, if that is known.
    listed
        Whether the address answers with JSON, whose ``urls`` lead to the file.
    """

    name: str
    urls: tuple[str, ...]
    sha256: str | None = None
    listed: bool = False


#: Files, by their role, that belong together.
Source = dict[str, Remote]

_NERSC = ("https://portal.nersc.gov/project/m4134/FCN_weights_v0",)
_ECMWF = (
    "https://sites.ecmwf.int/repository/ai-models/test-data/fourcastnet/0.0",
    "https://get.ecmwf.int/repository/test-data/ai-models/fourcastnet/0.0",
)
_NGC = "https://api.ngc.nvidia.com/v2/models"
_HUB = (
    "https://huggingface.co/nvidia/fourcastnet1/resolve/c67a63995f6c8e0e557eb3d791f32f437e9b02d5",
)


def _remote(folder: str, roots: tuple[str, ...], file: str, sha256: str | None = None) -> Remote:
    return Remote(f"{folder}/{file}", tuple(f"{root}/{file}" for root in roots), sha256)


_ZIP = "precipitation_afno.zip"
_NGC_FOLDER = f"{_NGC}/nvidia/modulus/modulus_diagnostics/versions/v0.1/files"
_NGC_LISTING = f"{_NGC}/org/nvidia/team/modulus/modulus_diagnostics/v0.1/files?path={_ZIP}"
# NVIDIA's zip holds the precipitation network, and the statistics that it was trained with.
_ZIPS: list[Source] = [
    {"precipitation": _remote("fourcastnet/nvidia", (_NGC_FOLDER,), _ZIP)},
    {"precipitation": Remote(f"fourcastnet/nvidia/{_ZIP}", (_NGC_LISTING,), listed=True)},
]
_MEANS = _remote("fourcastnet/ecmwf", _ECMWF, "global_means.npy")
_STDS = _remote("fourcastnet/ecmwf", _ECMWF, "global_stds.npy")
_BACKBONE_20: list[Source] = [
    {
        "backbone": _remote(
            "fourcastnet/nersc",
            _NERSC,
            "backbone.ckpt",
            "8a86a8c487a42283f97b9f119abcba11bc66b0103fc97854d881a0d6ace52827",
        )
    },
    {"backbone": _remote("fourcastnet/ecmwf", _ECMWF, "backbone.ckpt")},
]
_STATISTICS_20: list[Source] = [{"means": _MEANS, "stds": _STDS}, *_ZIPS]
_PRECIPITATION: list[Source] = _ZIPS + [
    {
        "precipitation_means": _MEANS,
        "precipitation_stds": _STDS,
        "precipitation": _remote(folder, roots, "precip.ckpt"),
    }
    for folder, roots in (("fourcastnet/ecmwf", _ECMWF), ("fourcastnet/nersc", _NERSC))
]
# No second source: the 26-channel files of NERSC and ECMWF may be a different training run.
_BACKBONE_26: list[Source] = [
    {
        "backbone": _remote(
            "fourcastnet-26/nvidia",
            _HUB,
            "fcn.mdlus",
            "995cdfdc3b64330caade5518aff09e0ce8f941b4262f3f8eb792b6fea8b6423a",
        ),
        "means": _remote(
            "fourcastnet-26/nvidia",
            _HUB,
            "global_means.npy",
            "dd207b78084ad28387c1dc1110ac6db3bc85b25182433ce854ddb8968f219921",
        ),
        "stds": _remote(
            "fourcastnet-26/nvidia",
            _HUB,
            "global_stds.npy",
            "d2adff90952d7980e1951e3b7688451dbb11b63eb04c1b43991e30b2d65e3dcb",
        ),
    }
]

#: For each part of a published model, its sources in order of preference.
PARTS = {
    "backbone": _BACKBONE_20,
    "statistics": _STATISTICS_20,
    "26-channel backbone": _BACKBONE_26,
    "precipitation network": _PRECIPITATION,
}
#: The parts that each model needs in order to load. The precipitation network can come later.
PUBLISHED = {"fourcastnet": ("backbone", "statistics"), "fourcastnet-26": ("26-channel backbone",)}
_OTHER_MODEL = "model='fourcastnet-26' comes from another host, and needs six more channels."
_WAYS_ROUND = {
    "backbone": _OTHER_MODEL,
    "statistics": _OTHER_MODEL,
    "26-channel backbone": "model='fourcastnet' comes from other hosts.",
    "precipitation network": "A forecast with variables=['t2m', 'elevation'] runs without it.",
}


def fetch_weights(name: str) -> dict[str, Path]:
    """Make sure that a named model's weights are on this machine, whole, without loading them.

    Downloads go to the folder ``XDOWNSCALE_CACHE`` (by default the user's cache folder). If
    ``XDOWNSCALE_MIRROR`` gives the URL or path of a copy of such a folder, they come from there
    and from nowhere else. Files already cached need no network. FourCastNet's precipitation
    network is included, which :func:`load_model` leaves until rain is wanted.

    Parameters
    ----------
    name
        A built-in name from :func:`list_models`.

    Returns
    -------
    dict
        The path of each file, by its role; empty for a model without weights.

    Raises
    ------
    DownloadError
        If no source gives a sound copy.

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.fetch_weights("terrain")["model"].suffix
    '.safetensors'
    """
    if name not in catalogue.NAMES:
        raise ModelError(f"No built-in model is named {name!r}. {choices(name, catalogue.NAMES)}")
    files = weights_to_load(name)
    return files | precipitation_weights(name) if name in PUBLISHED else files


def weights_to_load(name: str) -> dict[str, Path]:
    """The files, by their role, without which a named model cannot be loaded."""
    if name in SHIPPED:
        return {"model": _shipped(SHIPPED[name])}
    parts = (_part(part, name) for part in PUBLISHED.get(name, ()))
    return {role: file for files in parts for role, file in files.items()}


def precipitation_weights(name: str) -> dict[str, Path]:
    """The files of a published model's precipitation network, by their role."""
    return _part("precipitation network", name)


def _shipped(name: str) -> Path:
    file, registry = SHIPPED_FOLDER / name, SHIPPED_FOLDER / "registry.txt"
    present = file.is_file() and registry.is_file()
    if not present or f"{name} sha256:{file_hash(file)}" not in registry.read_text().splitlines():
        raise ModelError(
            f"{file}, which ships with xdownscale, is missing or does not have the hash listed in "
            "registry.txt beside it. Reinstall xdownscale."
        )
    return file


def _part(part: str, name: str) -> dict[str, Path]:
    """A part's files by their role: from a source that is cached, or the first that works."""
    folder = cache_folder()
    for source in PARTS[part]:
        if all(
            is_sound(folder / f.name, sha256=f.sha256, check=_check_archive)
            for f in source.values()
        ):
            return {role: folder / remote.name for role, remote in source.items()}
    failures: list[str] = []
    for source in PARTS[part]:
        try:
            files = {role: _fetch_remote(remote) for role, remote in source.items()}
        except TransferError as error:
            failures.append(str(error))
            if error.failure == Failure.WRONG_HASH:  # not to be answered with an unchecked copy
                break
        else:
            taken = [remote.name for remote in source.values()]
            if failures and any(file.endswith(".ckpt") for file in taken):
                warnings.warn(
                    f"{failures[0]} Took {', '.join(taken)} instead, for which no hash is "
                    "published.",
                    stacklevel=4,
                )
            return files
    raise DownloadError(
        f"Could not get the {part} of {name!r}:\n"
        + "".join(f"- {failure}\n" for failure in dict.fromkeys(failures))
        + f"{_WAYS_ROUND[part]} To work offline, run xd.fetch_weights({name!r}) on a connected "
        f"machine and copy its cache folder to {cache_folder()}, or point {CACHE_VARIABLE} or "
        f"{MIRROR_VARIABLE} at the copy. Files that you already have are read by "
        "xd.FourCastNet.from_files(). model='persistence' needs no weights."
    )


def _fetch_remote(remote: Remote) -> Path:
    urls = remote.urls
    if mirror := os.environ.get(MIRROR_VARIABLE):
        urls = (_on_mirror(mirror, remote.name),)
    elif remote.listed:
        urls = (Mirrors(*urls).read("", _listed_url),)
    return download(urls, remote.name, sha256=remote.sha256, check=_check_archive)


def _listed_url(reply: bytes) -> str:
    url = json.loads(reply)["urls"][0]
    if not is_url(url):
        raise ValueError("it lists no web address")
    return url


def _on_mirror(mirror: str, name: str) -> str:
    if is_url(mirror):
        return f"{mirror.rstrip('/')}/{name}"
    if mirror.startswith("file://"):
        from urllib.request import url2pathname

        mirror = url2pathname(mirror.removeprefix("file://"))
    return str(Path(mirror).expanduser() / name)


def _check_archive(file: Path) -> None:
    """Raise unless ``file`` is a whole NumPy array, zip archive (as a .ckpt is) or tar archive."""
    with file.open("rb") as stream:
        head = stream.read(512)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        np.load(file, allow_pickle=False)
    elif head[257:262] != b"ustar":  # the only tar file has a published hash
        with zipfile.ZipFile(file) as archive:
            if member := archive.testzip():
                raise ValueError(f"{member} fails its checksum")
