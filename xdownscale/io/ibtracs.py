"""Best tracks of tropical cyclones, from the CSV and NetCDF files of NOAA's IBTrACS."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale.cyclones.tracks import ATTRS
from xdownscale.errors import InputError, choices
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.units import parse
from xdownscale.grids.sphere import continuous
from xdownscale.io.paths import Source, find_paths

_KNOT = parse("kt").scale  # m/s
_NEEDED = ("sid", "name", "iso_time", "nature", "track_type", "lat", "lon")


def read_ibtracs(
    source: Source | Iterable[Source],
    *,
    storms: str | Iterable[str] | None = None,
    agency: str | None = None,
) -> xr.Dataset:
    """Read best tracks as NOAA delivers them (IBTrACS version 4).

    Parameters
    ----------
    source
        A ``.csv`` or ``.nc`` file, several, or a pattern. A storm in more than one file is taken
        from the last. Spurs, which repeat a part of another track, are left out.
    storms
        Names or identifiers, such as ``"Mocha"`` or ``"2023129N08091"``; by default all.
    agency
        Whose pressure and wind to take, by the prefix of its columns: ``"wmo"``, ``"usa"``,
        ``"tokyo"``... By default each storm's WMO agency, or the US ones for a storm without a
        WMO pressure, such as a recent one. Positions are always IBTrACS's merged ones.

    Returns
    -------
    xarray.Dataset
        ``lat``, ``lon``, ``msl`` (Pa), ``wind`` (m/s, over the agency's own averaging time) and
        ``nature``, on ``storm`` and ``fix``, with ``time``, ``name`` and ``agency``.

    Examples
    --------
    >>> import xdownscale as xd
    >>> best = xd.read_ibtracs("IBTrACS.ALL.v04r01.nc", storms="Mocha")  # doctest: +SKIP
    """
    agencies = ["wmo", "usa"] if agency is None else [agency.lower()]
    numbers = [f"{one}_{what}" for one in agencies for what in ("pres", "wind")]
    paths = find_paths(source)
    table = pd.concat([_read_fixes(path, numbers).assign(file=k) for k, path in enumerate(paths)])
    table = table[table["file"] == table.groupby("sid")["file"].transform("max")]
    table = table[~table["track_type"].str.contains("spur", case=False)]
    table = _chosen_storms(table, storms).sort_values(["sid", "iso_time"])
    table = table.drop_duplicates(["sid", "iso_time"])
    labels, first, storm = np.unique(
        table["sid"].to_numpy(str), return_index=True, return_inverse=True
    )
    fix = np.arange(len(table)) - first[storm]

    def spread(values: np.ndarray, blank: object) -> np.ndarray:
        array = np.full((labels.size, fix.max(initial=-1) + 1), blank, values.dtype)
        array[storm, fix] = values
        return array

    read = {name: spread(table[name].to_numpy(float), np.nan) for name in ("lat", "lon", *numbers)}
    own = np.isfinite(read[numbers[0]]).any(1) | ~np.isfinite(read[numbers[-2]]).any(1)
    for track in read["lon"]:
        track[:] = continuous(track, -180)
    read["msl"] = 100 * np.where(own[:, None], read[numbers[0]], read[numbers[-2]])
    read["wind"] = _KNOT * np.where(own[:, None], read[numbers[1]], read[numbers[-1]])
    dims = ("storm", "fix")
    fields = {name: (dims, read[name], attrs) for name, attrs in ATTRS.items() if name in read}
    fields["nature"] = dims, spread(table["nature"].to_numpy(str), ""), {"long_name": "storm type"}
    coords = {
        "storm": labels,
        "name": ("storm", table["name"].to_numpy(str)[first]),
        "agency": ("storm", np.where(own, agencies[0], agencies[-1])),
        "time": (dims, spread(table["iso_time"].to_numpy("M8[ns]"), "NaT")),
    }
    credit = {"source": "IBTrACS, NOAA NCEI (Knapp et al., 2010)"}
    return add_cf_metadata(xr.Dataset(fields, coords), credit, "read_ibtracs")


def _read_fixes(path: Path, numbers: list[str]) -> pd.DataFrame:
    """One row for each fix."""
    wanted = [*_NEEDED, *numbers]
    try:
        with path.open("rb") as stream:
            binary = stream.read(4).startswith((b"\x89HDF", b"CDF"))
        held, table = (_netcdf if binary else _csv)(path, wanted)
        if set(_NEEDED) <= set(table):
            table = table[(table["sid"] != "") & (table["iso_time"] != "")]  # units, and padding
            table["iso_time"] = pd.to_datetime(table["iso_time"], format="ISO8601")
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{path} cannot be read as IBTrACS ({reason}). Expected NOAA's CSV or NetCDF file "
            "unchanged; download it again."
        ) from error
    if lacking := [name for name in _NEEDED if name not in table]:
        raise InputError(
            f"{path} lacks {', '.join(lacking)}. Expected a CSV or NetCDF file of IBTrACS version "
            "4, as NOAA delivers it."
        )
    known = [name.removesuffix("_pres") for name in held if name.endswith("_pres")]
    if (agency := numbers[0].removesuffix("_pres")) not in known:
        raise InputError(f"{path} has no pressures from {agency!r}. {choices(agency, known)}")
    table = table.reindex(columns=wanted)
    for name in ("lat", "lon", *numbers):
        values = pd.to_numeric(table[name], errors="coerce")
        table[name] = values.where(values > 0) if name in numbers else values
    return table


def _csv(path: Path, wanted: list[str]) -> tuple[list[str], pd.DataFrame]:
    held = [name.lower() for name in pd.read_csv(path, nrows=0)]
    table = pd.read_csv(
        path, usecols=lambda name: name.lower() in wanted, dtype=str, na_filter=False
    )
    return held, pd.DataFrame({name.lower(): table[name].str.strip() for name in table})


def _netcdf(path: Path, wanted: list[str]) -> tuple[list[str], pd.DataFrame]:
    with xr.open_dataset(path, decode_times=False, decode_timedelta=False) as data:
        held, columns = list(map(str, data.variables)), {}
        if {"lat", "sid"} <= set(held):
            present = np.isfinite(data["lat"].values)
            for name in set(wanted) & set(held):
                values = data.variables[name].load().set_dims(data["lat"].sizes).values[present]
                text = values.dtype.kind in "OSU"
                columns[name] = np.char.strip(values.astype(str)) if text else values
    return held, pd.DataFrame(columns)


def _chosen_storms(table: pd.DataFrame, storms: str | Iterable[str] | None) -> pd.DataFrame:
    if storms is None:
        return table
    sids: dict[str, list[str]] = {}
    for sid, names in table[["sid", "name"]].drop_duplicates().itertuples(index=False):
        for key in (sid, names, *names.split(":")):
            sids.setdefault(key.upper(), []).append(sid)
    kept = []
    for wanted in [storms] if isinstance(storms, str) else storms:
        if wanted.upper() not in sids:
            hint = choices(wanted.upper(), sids).partition("Choose")[0]
            raise InputError(
                f"No storm is called {wanted!r}. {hint}Give a name or an identifier, or read a "
                "file that covers its year."
            )
        kept += sids[wanted.upper()]
    return table[table["sid"].isin(kept)]
