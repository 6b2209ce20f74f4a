"""Where each named model's weights are, and fetching them."""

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
    TransferError,
    cache_folder,
    download,
    is_sound,
    is_url,
)

MIRROR_VARIABLE = "XDOWNSCALE_MIRROR"
SHIPPED_FOLDER = Path(__file__).with_name("shipped")
SHIPPED = {"terrain": "terrain.safetensors", "eteps": "eteps.safetensors"}


class Remote(NamedTuple):
    """A published file: its path in the cache and on a mirror, its address, and its hash."""

    name: str
    url: str
    sha256: str | None = None


#: Files, by their role, that one publisher offers and that belong together.
Source = dict[str, Remote]

_NERSC = "https://portal.nersc.gov/project/m4134/FCN_weights_v0"
_ECMWF = "https://get.ecmwf.int/repository/test-data/ai-models/fourcastnet/0.0"
_NGC = "https://api.ngc.nvidia.com/v2/models/nvidia/modulus/modulus_diagnostics/versions/v0.1/files"
_HUB = "https://huggingface.co/nvidia/fourcastnet1/resolve/c67a63995f6c8e0e557eb3d791f32f437e9b02d5"


def _remote(folder: str, base: str, file: str, sha256: str | None = None) -> Remote:
    return Remote(f"{folder}/{file}", f"{base}/{file}", sha256)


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
# The statistics that come with the precipitation network are the 20-channel backbone's too.
_PRECIPITATION: list[Source] = [
    {"precipitation": _remote("fourcastnet/nvidia", _NGC, "precipitation_afno.zip")},
    {
        "precipitation": _remote("fourcastnet/ecmwf", _ECMWF, "precip.ckpt"),
        "precipitation_means": _remote("fourcastnet/ecmwf", _ECMWF, "global_means.npy"),
        "precipitation_stds": _remote("fourcastnet/ecmwf", _ECMWF, "global_stds.npy"),
    },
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

#: The parts of each published model; for each part, its sources in order of preference.
PUBLISHED = {
    "fourcastnet": [_BACKBONE_20, _PRECIPITATION],
    "fourcastnet-26": [_BACKBONE_26, _PRECIPITATION],
}


def has_weights(name: str) -> bool:
    """Whether a built-in model has weights, shipped or published."""
    return name in SHIPPED or name in PUBLISHED


def fetch_weights(name: str) -> dict[str, Path]:
    """Make sure that a named model's weights are on this machine, whole, without loading them.

    Downloads go to the folder ``XDOWNSCALE_CACHE`` (by default the user's cache folder). If
    ``XDOWNSCALE_MIRROR`` gives the URL or path of a copy of such a folder, they come from there
    and from nowhere else. Files already cached need no network.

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
    if name in SHIPPED:
        return {"model": _shipped(SHIPPED[name])}
    files: dict[str, Path] = {}
    for sources in PUBLISHED.get(name, []):
        files |= _cached(sources) or _download(name, sources)
    return files


def _shipped(file: str) -> Path:
    import pooch

    def refuse(*_: object) -> None:
        raise ValueError("it is absent")

    store = pooch.Pooch(SHIPPED_FOLDER, "", allow_updates=False)
    try:
        store.load_registry(SHIPPED_FOLDER / "registry.txt")
        return Path(store.fetch(file, downloader=refuse))
    except (OSError, ValueError) as error:
        raise ModelError(
            f"{SHIPPED_FOLDER / file}, which ships with xdownscale, is missing or does not have "
            "the hash listed in registry.txt beside it. Reinstall xdownscale."
        ) from error


def _cached(sources: list[Source]) -> dict[str, Path] | None:
    folder = cache_folder()
    for source in sources:
        if all(is_sound(folder / f.name, sha256=f.sha256, check=_check) for f in source.values()):
            return {role: folder / remote.name for role, remote in source.items()}
    return None


def _download(name: str, sources: list[Source]) -> dict[str, Path]:
    failures: list[str] = []
    for source in sources:
        try:
            files = {
                role: download(_address(remote), remote.name, sha256=remote.sha256, check=_check)
                for role, remote in source.items()
            }
        except TransferError as error:
            failures.append(str(error))
            if error.wrong_hash:  # never answer a failed check with a copy that cannot be checked
                break
        else:
            if failures:
                warnings.warn(
                    f"{failures[0]} Took {', '.join(map(_address, source.values()))} instead, "
                    "for which no hash is published.",
                    stacklevel=3,
                )
            return files
    raise DownloadError(
        f"Could not get the weights of {name!r}:\n"
        + "".join(f"- {failure}\n" for failure in failures)
        + f"To work offline, run xd.fetch_weights({name!r}) on a connected machine and copy its "
        f"cache folder to {cache_folder()}, or point {CACHE_VARIABLE} or {MIRROR_VARIABLE} at the "
        "copy. Files that you already have are read by xd.FourCastNet.from_files(). "
        "model='persistence' needs no weights."
    )


def _address(remote: Remote) -> str:
    mirror = os.environ.get(MIRROR_VARIABLE)
    if not mirror:
        return remote.url
    if is_url(mirror):
        return f"{mirror.rstrip('/')}/{remote.name}"
    return str(Path(mirror.removeprefix("file://")).expanduser() / remote.name)


def _check(file: Path) -> None:
    """Raise unless ``file`` is a whole NumPy array, zip archive (as a .ckpt is) or tar archive."""
    with file.open("rb") as stream:
        head = stream.read(512)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        np.load(file, allow_pickle=False)
    elif head[257:262] != b"ustar":  # the only tar file has a published hash
        with zipfile.ZipFile(file) as archive:
            if member := archive.testzip():
                raise ValueError(f"{member} fails its checksum")
