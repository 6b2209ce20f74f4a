"""Opens files in the standard form."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import GridError, InputError, IntervalError, MissingVariableError, choices
from xdownscale.fields import times
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.quantities import is_on_levels, quantity_of, standard_spelling
from xdownscale.fields.times import Duration
from xdownscale.io import combining, formats
from xdownscale.io.grib import open_grib
from xdownscale.io.paths import Source, find_paths
from xdownscale.ops.coordinates import standard_times
from xdownscale.ops.standardize import arrange, in_order, standard_values, stated_units
from xdownscale.ops.variables import check_names, recognise, recognise_together
from xdownscale.providers.fourcastnet_files import label_channels


def open_dataset(
    paths: Source | Iterable[Source],
    *,
    variables: str | Sequence[str] | None = None,
    time: Any = None,
    group: str | None = None,
    names: Mapping[str, str] | None = None,
    units: Mapping[str, str] | str | None = None,
    accumulation: Duration | None = None,
    day_start: Duration | float | None = None,
    init_time: Any = None,
    dates: Any = None,
    missing: float | Sequence[float] | None = None,
) -> xr.Dataset:
    """Open one file or many, lazily, in the standard form.

    The format is told from the contents: NetCDF, HDF5, GRIB, GeoTIFF, Zarr, FourCastNet's
    consolidated HDF5, or a zip, gzip or bzip2 of them. Files are joined along time, run, member
    and level, and their variables merged; a time that two files hold is refused. Nothing is
    written beside them.

    Parameters
    ----------
    paths
        A path, a pattern such as ``"era5_*.nc"``, a folder, or a list of these.
    variables
        The quantities to keep, by standard name; by default everything.
    time
        Keep one valid time. A moving nest needs this, and its rain is then the total so far.
    group
        The group to read from a file that has several.
    names, units, accumulation, day_start, init_time, dates, missing
        What the files do not say, as for :func:`standardize`. Of several runs in GRIB files,
        ``init_time`` chooses one.

    Returns
    -------
    xarray.Dataset
        Every variable of the files, in dask arrays. Known quantities have their standard names,
        units and intervals, and the others pass through.

    Examples
    --------
    >>> import tempfile, xdownscale as xd
    >>> path = tempfile.mkdtemp() + "/tas.nc"
    >>> xd.convert(xd.load_sample("idaho-heat-coarse"), names="cmip").to_netcdf(path)
    >>> sorted(xd.open_dataset(path))
    ['elevation', 't2m', 'tp']
    """
    names = dict(names or {})
    asked = [variables] if isinstance(variables, str) else variables
    only = None if asked is None else tuple(quantity_of(standard_spelling(name)) for name in asked)
    parts = _open_parts(paths, group, only, names, init_time, dated=dates is not None)
    if dates is not None:
        parts = [arrange(_undated_series(parts), names, None, dates)]
    try:
        records = _records(parts, names, init_time)
    except GridError:
        if time is None:
            raise
        records = _records(_at_time(map(standard_times, parts), time), names, init_time)
    found = recognise_together(records, names)
    every = {old: new for part in found for old, new in part.items()}
    stated = stated_units(units, every, [name for record in records for name in record.data_vars])
    taken = {new for part in found for new in part.values()}
    groups = []
    for record, held in zip(records, found, strict=True):
        outranked = {key: f"{key}_original" for key in taken & set(record.data_vars) - set(held)}
        groups.append(
            standard_values(
                record.rename_vars(outranked),
                held,
                stated,
                only=only,
                accumulation=accumulation,
                day_start=day_start,
                missing=missing,
            )
        )
    result = in_order(combining.merge([part for part in groups if part.data_vars] or groups[:1]))
    if absent := [name for name in only or () if name not in result.variables]:
        raise MissingVariableError(
            f"variables= asks for {absent[0]!r}, which is no known quantity of the files. "
            f"{choices(absent[0], taken)} Say what other variables are with names=."
        )
    result = result if time is None else _at_time([result], time)[0]
    return add_cf_metadata(result, result.attrs, None)


def _open_parts(
    paths: Source | Iterable[Source],
    group: str | None,
    only: tuple[str, ...] | None,
    names: Mapping[str, str],
    init_time: Any,
    *,
    dated: bool,
) -> list[xr.Dataset]:
    files = list(formats.data_files(find_paths(paths)))
    parts = []
    for path, kind in files:
        if kind != "grib":
            data = label_channels(formats.open_file(path, kind, group), path, dated=dated)
            parts.append(formats.lazily(data, path, group))
    if grib := [path for path, kind in files if kind == "grib"]:
        parts += open_grib(grib, partial(_may_be_wanted, only, names), init_time)
    if not parts:
        raise InputError(f"There is no data in {paths}. Expected NetCDF, GRIB, GeoTIFF or Zarr.")
    check_names(parts, names)
    return parts


def _may_be_wanted(only: tuple[str, ...] | None, names: Mapping[str, str], name: str) -> bool:
    """Whether to lay out a GRIB variable. What is not wanted need not fit with the rest."""
    return only is None or name in names or quantity_of(standard_spelling(name)) in only


def _undated_series(parts: list[xr.Dataset]) -> xr.Dataset:
    """Files without dates, one after the other in the order given."""
    if len(parts) == 1:
        return parts[0]
    dim = "band" if "band" in parts[0].dims else "time"
    try:
        return xr.concat(
            parts, dim, data_vars="all", coords="minimal", compat="override", join="exact"
        )
    except ValueError as error:
        raise GridError(f"dates= needs files on one grid, but they differ ({error}).") from error


def _records(parts: list[xr.Dataset], names: Mapping[str, str], init_time: Any) -> list[xr.Dataset]:
    parts = [arrange(part, names, init_time, None) for part in parts]
    # ERA5 calls the ground `z` too, and NCEP calls the 2 m temperature `air` too.
    upper = {key for part in parts for key in part if "level" in part.variables[key].dims}
    for number, part in enumerate(parts):
        if shared := [key for key in upper & set(part.data_vars) if "level" not in part[key].dims]:
            found = recognise(part, {})
            moves = {key: found.get(key, f"{key}_surface") for key in shared}
            moves = {key: new for key, new in moves.items() if not is_on_levels(new)}
            parts[number] = part.rename_vars(moves)
    return combining.records(parts)


def _at_time(parts: Iterable[xr.Dataset], time: Any) -> list[xr.Dataset]:
    """The parts that hold one valid time, cut down to it."""
    kept, seen = [], []
    for part in parts:
        stamps = times.valid_times(part)
        if stamps is None or stamps.ndim > 1:
            raise IntervalError("time= needs one series or one forecast. Select with .sel instead.")
        seen += [stamps.values.min(), stamps.values.max()]
        wanted = times.seconds(times.parse_date(time, stamps))
        if (rows := np.flatnonzero(times.seconds(stamps) == wanted)).size:
            kept.append(part.isel(dict.fromkeys(stamps.dims, rows)))
    if not kept:
        raise IntervalError(
            f"The files have nothing at {time!r}; they run from {str(min(seen))[:16]} to "
            f"{str(max(seen))[:16]}."
        )
    return kept
