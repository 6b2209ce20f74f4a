"""The IFS, the AIFS and their ensembles, from ECMWF's open data."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import xarray as xr

from xdownscale._support import require
from xdownscale.errors import InputError, choices
from xdownscale.fields.quantities import flat_name
from xdownscale.fields.times import Duration
from xdownscale.io.sources import fetching
from xdownscale.io.sources.model_runs import fetch_run
from xdownscale.io.sources.products import IndexEntries, Product, is_ensemble
from xdownscale.models.transfers import Mirrors

#: The standard name of each parameter of the indexes that is not on pressure levels.
_NAMES = {
    "2t": "t2m",
    "2d": "d2m",
    "z": "elevation",
    **{name: name for name in ("tp", "msl", "sp", "tcwv")},
    **{f"{h}{c}": f"{c}{h}" for c in "uv" for h in (10, 100)},
    **dict.fromkeys(("10fg", "10fg3", "10fg6", "max_i10fg"), "gust"),
}
#: The servers that each ``source`` stands for, by their names in ECMWF's table of addresses.
_SERVERS = {"ecmwf": ("ecmwf", "google", "aws")} | {x: (x,) for x in ("google", "aws", "azure")}
AZURE_TOKEN = "https://planetarycomputer.microsoft.com/api/sas/v1/token/ai4edataeuwest/ecmwf"
_ONE_STREAM = datetime(2026, 5, 12)  # until then the runs of 06 and 18 UTC were in "scda"


def ifs(
    steps: int = 16,
    *,
    model: str = "ifs",
    members: bool | int | Sequence[int] | None = None,
    init_time: Any = None,
    region: Any = None,
    variables: str | Sequence[str] | None = None,
    step: Duration = "6h",
    source: str = "ecmwf",
) -> xr.Dataset:
    """Fetch one of ECMWF's forecasts or analyses at 0.25 degrees, through the cache.

    Parameters
    ----------
    steps
        How many steps to fetch. 0 gives the analysis, on ``time``.
    model
        ``"ifs"``, the physical model, or ``"aifs"``, the machine-learned one.
    members
        Asks for the model's ensemble: ``True`` for all 51 members, a count for the first so many,
        or a list of their numbers. Member 0 is the control. By default the single run.
    init_time
        The start of the run, at 00, 06, 12 or 18 UTC. By default the newest that has every step.
    region
        Anything that :func:`crop` takes; its box comes with a margin for downscaling.
    variables
        Standard or flat names. By default a forecast has ``t2m`` and ``tp``, and those of ``d2m``,
        ``u10``, ``v10``, ``gust`` and ``elevation`` that the run has. The analysis has what it
        can of the fields that FourCastNet starts from.
    step
        The spacing of the steps: a multiple of 6 h, or for the IFS up to 144 h, of 3 h.
    source
        ``"ecmwf"``, with Google's and Amazon's mirrors for what its server does not give. Or one
        server alone: ``"google"``, ``"aws"``, ``"azure"``, or a copy's address.

    Returns
    -------
    xarray.Dataset
        The forecast on ``lead_time``, or the analysis, in the standard form, with its credit in the
        attribute ``source``. ``tp`` is each step's total, and ``gust`` the greatest that ECMWF
        gives within the step.

    Raises
    ------
    DownloadError
        If a field cannot be had, or the server will not say whether a newer run exists.
    TooLargeError
        If the download cannot fit on the cache's disk, or the region's forecast in memory.

    Examples
    --------
    >>> import xdownscale as xd
    >>> today = xd.sources.ifs(region="marche")  # doctest: +SKIP
    >>> ensemble = xd.sources.ifs(2, model="aifs", members=3, region="marche")  # doctest: +SKIP
    >>> analysis = xd.sources.ifs(0, variables=["msl", "z500"])  # doctest: +SKIP
    """
    if model not in _PRODUCTS:
        raise InputError(f"Unknown model {model!r}. {choices(model, _PRODUCTS)}")
    return fetch_run(
        _PRODUCTS[model][is_ensemble(members)],
        partial(_mirrors, source),
        steps=steps,
        step=step,
        init_time=init_time,
        region=region,
        variables=variables,
        members=members,
        source=source,
    )


def _mirrors(source: str) -> Mirrors:
    roots = fetching.server_roots(source, _SERVERS, require("ecmwf.opendata.urls", "sources").URLS)
    if source == "azure":
        token = Mirrors(AZURE_TOKEN).read("", lambda reply: json.loads(reply)["token"])
        return Mirrors(f"{roots[0]}?{token}")
    return Mirrors(*roots)


def _file(start: datetime, hour: int, model: str, stream: str, kind: str) -> tuple[str, str]:
    stem = f"/{start:%Y%m%d/%H}z/{model}/0p25/{stream}/{start:%Y%m%d%H}0000-{hour}h-{stream}-{kind}"
    return f"{stem}.index", f"{stem}.grib2"


def _ifs_files(start: datetime, hour: int, member: int) -> list[tuple[str, str]]:
    stream = "scda" if start.hour % 12 and start < _ONE_STREAM else "oper"
    return [_file(start, hour, "ifs", stream, "fc")]


def _ifs_ensemble_files(start: datetime, hour: int, member: int) -> list[tuple[str, str]]:
    """Since May 2026 the control is the single run, and is not in the file of the others."""
    single = [] if member else _ifs_files(start, hour, member)
    return [_file(start, hour, "ifs", "enfo", "ef"), *single]


def _aifs_files(start: datetime, hour: int, member: int) -> list[tuple[str, str]]:
    return [_file(start, hour, "aifs-single", "oper", "fc")]


def _aifs_ensemble_files(start: datetime, hour: int, member: int) -> list[tuple[str, str]]:
    return [_file(start, hour, "aifs-ens", "enfo", "pf" if member else "cf")]


def _read_json_index(geopotential: str, text: str, hour: int, member: int) -> IndexEntries:
    """One line for each field. On levels, ``geopotential`` is the parameter to take for ``z``."""
    aloft = {geopotential: "z"} | {name: name for name in "tuvqr"}
    for field in map(json.loads, text.strip().splitlines()):
        kind, parameter, first, name = field["levtype"], field["param"], field["_offset"], ""
        if kind == "pl" and parameter in aloft:
            name = flat_name(aloft[parameter], float(field["levelist"]))
        elif kind == "sfc":
            name = _NAMES.get(parameter, "")
        if not hour and name in _IFS.maxima:  # zeros stand in for it at the start
            name = ""
        yield name, int(field.get("number", 0)), range(first, first + field["_length"])


_CREDIT = (
    "ECMWF {} open data, CC BY 4.0. Copyright European Centre for Medium-Range Weather Forecasts."
)
_IFS = Product(
    name="IFS",
    credit=_CREDIT.format("IFS"),
    first_run=datetime(2024, 2, 29),  # earlier runs have another grid and other paths
    archive="The mirrors keep the runs since 2024-02-29, and those of 06 and 18 UTC end sooner "
    "than the others.",
    spacing=((3, 144), (6, 360)),
    names=tuple(dict.fromkeys(_NAMES.values())),
    files=_ifs_files,
    read_index=partial(_read_json_index, "gh"),
    maxima=("gust",),
)
_AIFS = replace(
    _IFS,
    name="AIFS",
    credit=_CREDIT.format("AIFS"),
    first_run=datetime(2025, 2, 25, 6),
    archive="A run arrives about six hours after its start.",
    spacing=((6, 360),),
    files=_aifs_files,
    read_index=partial(_read_json_index, "z"),
)
_IFS_ENS = replace(_IFS, name="IFS ENS", size=51, files=_ifs_ensemble_files)
_AIFS_ENS = replace(
    _AIFS, name="AIFS ENS", size=51, files=_aifs_ensemble_files, first_run=datetime(2025, 7, 2)
)
#: Each model's single run, and its ensemble.
_PRODUCTS = {"ifs": (_IFS, _IFS_ENS), "aifs": (_AIFS, _AIFS_ENS)}
