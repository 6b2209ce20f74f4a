"""Tells a file's format from its first bytes, and opens it lazily through xarray's back ends."""

import atexit
import bz2
import gzip
import math
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array, require
from xdownscale.checks import require_memory
from xdownscale.errors import InputError, TooLargeError, XDownscaleError, choices

CHUNK_VALUES = 1 << 22
_TASK_BYTES = 2000  # what dask holds for each chunk of a variable on its way to the standard form
_SIGNATURES = {
    b"CDF": "netcdf3",
    b"\x89HDF": "hdf5",
    b"II*\0": "raster",
    b"MM\0*": "raster",
    b"II+\0": "raster",
    b"MM\0+": "raster",
    b"<VRTDataset": "raster",
    b"PK\3\4": "zip",
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
}
_DECOMPRESSORS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open}
_RASTER_SUFFIXES = (".asc", ".hgt", ".bil", ".img")
_COMPANIONS = re.compile(
    r"(?i)\.(idx|index|xml|txt|md|json|png|pdf|prj|tfw|hdr|ovr|md5|sha256)$|^thumbs.db$|^desktop.ini$"
)


def kind_of(path: Path) -> str:
    """One of netcdf3, hdf5, grib, raster, zarr, zip, gzip, bzip2 and folder."""
    if path.is_dir():
        is_zarr = any((path / name).exists() for name in ("zarr.json", ".zgroup"))
        return "zarr" if is_zarr else "folder"
    with path.open("rb") as file:
        head = file.read(4096)
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    if path.suffix.lower() in _RASTER_SUFFIXES:
        return "raster"
    if re.search(rb"(?s)GRIB.{3}[\x01\x02]", head):  # a bulletin's heading may come first
        return "grib"
    raise InputError(
        f"{path} {f'begins with {head[:40]!r}' if head else 'is empty'}; expected NetCDF, HDF5, "
        "GRIB, GeoTIFF or Zarr, or a zip, gzip or bzip2 of them. If it is a failed download, fetch "
        "it again; unpack other archives first; read tables with xd.read_stations."
    )


def data_files(paths: list[Path]) -> Iterator[tuple[Path, str]]:
    """Each file with its kind; archives and folders give their contents."""
    for path in paths:
        if len(paths) > 1 and _COMPANIONS.search(path.name):
            continue  # a pattern also matches the indexes and notes that lie beside data
        kind = kind_of(path)
        if kind == "zip":
            yield from data_files([unzip(path)])
        elif kind in _DECOMPRESSORS:
            yield from data_files([_decompress(path, kind)])
        elif kind == "folder":
            yield from data_files(contents(path))
        else:
            yield path, kind


def contents(folder: Path) -> list[Path]:
    """What a folder holds, without hidden files and those that macOS adds to an archive."""
    return [
        path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "__MACOSX"))
    ]


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Word any back end's failure to read ``path`` as our error."""
    try:
        yield
    except (XDownscaleError, MemoryError):
        raise
    except Exception as error:  # each format's reader has its own errors
        raise InputError(
            f"Cannot read {path} ({type(error).__name__}: {error}). It may be cut off or damaged: "
            "fetch or copy it again."
        ) from error


def unzip(path: Path) -> Path:
    """Unpack an archive to a temporary folder."""
    with naming_damage(path), zipfile.ZipFile(path) as archive:
        _require_room(sum(member.file_size for member in archive.infolist()), path)
        folder = _scratch_folder()
        for member in archive.infolist():  # GDAL finds a file's companions only in one case
            stem, dot, suffix = member.filename.rpartition(".")
            if suffix.isalnum() and dot:
                member.filename = f"{stem}.{suffix.lower()}"
            archive.extract(member, folder)
    return folder


def _decompress(path: Path, kind: str) -> Path:
    """A plain copy of a compressed file, as DWD's, MRMS's and CHIRPS's are."""
    plain = _scratch_folder() / path.stem
    with naming_damage(path), _DECOMPRESSORS[kind](path) as source, plain.open("wb") as copy:
        while block := source.read(1 << 24):
            _require_room(len(block), path)
            copy.write(block)
    return plain


def _require_room(size: int, path: Path) -> None:
    if size > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        raise TooLargeError(
            f"{path} unpacks to more than the {free / 1e9:.1f} GB that are free in "
            f"{tempfile.gettempdir()}. Unpack it elsewhere, or set TMPDIR."
        )


def _scratch_folder() -> Path:
    """A temporary folder that lasts as long as the process, since its files are read lazily."""
    folder = tempfile.mkdtemp(prefix="xdownscale-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def open_file(path: Path, kind: str, group: str | None) -> xr.Dataset:
    """One file as its back end gives it."""
    with naming_damage(path):
        if kind == "raster":
            require("rioxarray", "geo")
            data = xr.open_dataset(path, engine="rasterio", cache=False)
            _require_whole_raster(data)
        elif kind == "zarr":
            require("zarr", "zarr")
            data = _decoded(path, engine="zarr", consolidated=False, group=group)
        else:
            if kind == "netcdf3":
                _require_whole_classic(path)
            data = _decoded(path, engine="netcdf4", group=group)
            if not data.variables and group is None:
                data = _decoded(path, engine="netcdf4", group=_only_group(path))
    return data


def _decoded(path: Path, **options: Any) -> xr.Dataset:
    with warnings.catch_warnings():  # both only say that decoding did what is wanted here
        warnings.filterwarnings("ignore", ".*(multiple fill values|Unable to decode time axis)")
        read = partial(xr.open_dataset, path, cache=False, decode_timedelta=False, **options)
        try:
            return read()
        except ValueError as error:
            if not re.search("(month|year)s? since", str(error)):
                raise
            return read(decode_times=False)  # providers.cf reads these


def _only_group(path: Path) -> str:
    import netCDF4

    with netCDF4.Dataset(path) as root:
        groups = [name for name, group in root.groups.items() if group.variables]
    if len(groups) != 1:
        remedy = f" Name a group with group=. {choices('', groups)}" if groups else ""
        raise InputError(f"{path} has no variables at its top level.{remedy}")
    return str(groups[0])


def _require_whole_classic(path: Path) -> None:
    """netCDF4 reads zeros past the end of a classic file, and they unpack to plausible values."""
    import netCDF4
    from scipy.io import netcdf_file

    with netCDF4.Dataset(path) as file:
        least = sum(v.size * v.dtype.itemsize for v in file.variables.values())
        if path.stat().st_size < least:
            raise EOFError(f"it has {path.stat().st_size:,} bytes of over {least:,}")
        if file.data_model != "NETCDF3_64BIT_DATA":  # SciPy's reader checks to the last byte
            with path.open("rb") as stream:
                netcdf_file(stream, mmap=True).close()


def _require_whole_raster(data: xr.Dataset) -> None:
    for array in data.data_vars.values():
        array.isel(dict.fromkeys(array.dims, -1)).load()


def lazily(data: xr.Dataset, path: Path, group: str | None) -> xr.Dataset:
    """Put the arrays in dask, as whole fields where that does not split the file's own chunks."""
    import dask.array
    from dask.base import tokenize

    large = [
        key
        for key, array in data.data_vars.items()
        if array.ndim and array.dtype.kind in "iufb" and not str(key).endswith(("_bnds", "_bounds"))
    ]
    chunks: dict[Hashable, int] = {}
    for key in sorted(large, key=lambda key: -data.variables[key].size):
        variable = data.variables[key]
        stored = variable.encoding.get("preferred_chunks", {})
        sizes = {dim: chunks.get(dim, stored.get(dim, 1)) for dim in variable.dims}
        for dim in reversed([dim for dim in variable.dims if dim not in chunks]):
            sizes[dim] *= max(1, CHUNK_VALUES // math.prod(sizes.values()))
            chunks[dim] = sizes[dim] = max(1, min(sizes[dim], variable.sizes[dim]))
    status = path.stat()
    token = tokenize(str(path), status.st_mtime_ns, status.st_size, group, chunks)
    rest, arrays = data.drop_vars(large), {}
    blocks = sum(data.variables[key].size for key in large) / CHUNK_VALUES
    require_memory(
        rest.nbytes + _TASK_BYTES * blocks,
        f"The coordinates and the index of {path}",
        "Open it with xarray, and select a part for xd.standardize.",
    )
    for key in large:
        variable = data.variables[key]
        values = dask.array.from_array(
            _StoredArray(variable, path),
            tuple(chunks[dim] for dim in variable.dims),
            name=f"open-{key}-{token}",
            meta=np.empty((0,) * variable.ndim, variable.dtype),
        )
        arrays[key] = variable.copy(deep=False, data=values)
    with naming_damage(path):
        return rest.compute().assign(arrays)


class _StoredArray:
    """A variable in a file, for dask. Damage that shows only when it is read names the file."""

    def __init__(self, variable: xr.Variable, path: Path) -> None:
        self.variable, self.path = variable, path
        self.shape, self.ndim, self.dtype = variable.shape, variable.ndim, variable.dtype

    def __getitem__(self, index: Any) -> Array:
        with naming_damage(self.path):
            return self.variable[index].values
