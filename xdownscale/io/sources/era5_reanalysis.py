"""ERA5, from Google's analysis-ready copy (ARCO) or from the Climate Data Store."""

import warnings
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from time import time as clock
from typing import Any

import numpy as np
import requests
import xarray as xr

from xdownscale._support import progress_bar, require
from xdownscale.errors import DownloadError, InputError, IntervalError, MissingExtraError
from xdownscale.fields import times
from xdownscale.fields.atmosphere import relative_humidity
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.quantities import QUANTITIES, quantity_named, quantity_of, split_level
from xdownscale.fields.times import DAY, HOUR, Duration, Seconds
from xdownscale.grids.regions import Region
from xdownscale.io import combining
from xdownscale.io.opening import open_dataset
from xdownscale.io.sources import fetching
from xdownscale.models import transfers
from xdownscale.models.downloads import cache_folder, cached, is_sound, is_url
from xdownscale.ops.crop import as_slice, cut
from xdownscale.ops.standardize import standard_dataset

ARCO = (
    "https://storage.googleapis.com/gcp-public-data-arco-era5/ar/full_37-1h-0p25deg-chunk-1.zarr-v3"
)
_CREDIT = "ERA5. Contains modified Copernicus Climate Change Service information."
_NAMES = {
    "t2m": "2m_temperature",
    "tp": "total_precipitation",
    "elevation": "geopotential_at_surface",
    "msl": "mean_sea_level_pressure",
    "sp": "surface_pressure",
    "tcwv": "total_column_water_vapour",
    **{f"{c}{h}": f"{h}m_{c}_component_of_wind" for c in "uv" for h in (10, 100)},
}
_UPPER_NAMES = {
    "t": "temperature",
    "z": "geopotential",
    "q": "specific_humidity",
    "r": "relative_humidity",
    **{c: f"{c}_component_of_wind" for c in "uv"},
}
_FILE_VALUES = 1 << 25  # at most this many values are held at once, and cached as one file
_PRELIMINARY = 125 * DAY  # final values replace a month's two to three months after its end
_CDS_FIELDS = 8000  # in one request; the store refuses about 10,000 as too costly in NetCDF


def era5(
    time: Any,
    *,
    region: Any = None,
    variables: str | Sequence[str] | None = None,
    step: Duration = "1h",
    source: str = "arco",
) -> xr.Dataset:
    """Fetch ERA5 at 0.25 degrees, through the cache, in the standard form.

    Parameters
    ----------
    time
        One time in UTC, a list of times, or ``slice(first, last)``; a ``last`` that is a bare
        date includes that whole day.
    region
        Anything that :func:`crop` takes; its box comes with a margin for downscaling. By default
        the globe.
    variables
        Standard or flat names, such as ``["t2m", "z500", "u_100hPa"]``. By default ``t2m``, ``tp``
        and ``elevation`` for a region, and for the globe all that FourCastNet starts from.
    step
        The spacing of a slice, and the time that each ``tp`` covers: whole hours under a day.
    source
        ``"arco"``, which needs no login; ``"cds"``, with your key in ``~/.cdsapirc``; or the
        address or path of a copy of the ARCO store.

    Returns
    -------
    xarray.Dataset
        The fields on ``time``, read lazily from the cache, with their credit in the attribute
        ``source``.

    Examples
    --------
    >>> import xdownscale as xd
    >>> start = xd.sources.era5("2023-05-16T00")  # doctest: +SKIP
    >>> morning = slice("2023-05-16T06", "2023-05-16T11")
    >>> truth = xd.sources.era5(morning, region="marche")  # doctest: +SKIP
    """
    usual = fetching.STATE if region is None else fetching.WEATHER
    names = fetching.wanted_names(variables or usual, _is_offered, _NAMES)
    length, box = times.duration(step), fetching.box_to_fetch(region)
    if length <= 0 or length % HOUR or length >= DAY:
        raise IntervalError(
            f"step={step!r} is not whole hours under a day. For days, use accumulate('1D') on "
            "the result."
        )
    stamps = _wanted_times(time, length)
    hours = np.unique(stamps[:, None] - np.arange(0, length, HOUR))
    amounts = [name for name in names if quantity_named(name).is_amount]  # only rain is offered
    fixed = [name for name in names if name == "elevation"]
    wanted = [
        ([name for name in names if name in _NAMES and name not in amounts + fixed], stamps),
        ([name for name in names if name not in _NAMES], stamps),
        (amounts, hours),
        (fixed, stamps[:1]),
    ]
    store = _Cds(box) if source == "cds" else _Arco(ARCO if source == "arco" else source, box)
    size = sum(4 * _value_count(group, box) * held.size for group, held in wanted)
    batches = [(own, part) for own, held in wanted if own for part in store.batches(own, held)]
    absent = sum(not (cache_folder() / store.name(*batch)).exists() for batch in batches)
    fetching.require_room(size * absent / len(batches), "This much of ERA5")
    files: dict[tuple[str, ...], list[Path]] = {}
    with progress_bar(len(batches), "ERA5") as bar:
        for group, part in batches:
            files.setdefault(tuple(group), []).append(store.file(group, part))
            bar.update()
    parts = []
    for held, paths in files.items():
        data = open_dataset(paths, accumulation="1h")
        if list(held) == amounts:
            data = fetching.in_steps(data, amounts[0], stamps, length)
        elif list(held) != fixed:
            data = data.isel(time=as_slice(np.searchsorted(times.seconds(data["time"]), stamps)))
        parts.append(data if box is None else cut(data, box))
    result = combining.merge(parts)
    return add_cf_metadata(result, {"source": _CREDIT}, f"fetched from {store.provider}")


def _is_offered(name: str) -> bool:
    return name in _NAMES or (split_level(name) is not None and quantity_of(name) in _UPPER_NAMES)


def _wanted_times(time: Any, step: int) -> Seconds:
    if isinstance(time, slice):
        first, last = (int(times.seconds(times.parse_date(end))) for end in (time.start, time.stop))
        if isinstance(time.stop, str) and len(time.stop) <= 10:
            last = int(times.seconds(np.datetime64(time.stop) + 1)) - 1
        stamps = np.arange(first, last + 1, step)
    else:
        stamps = np.unique([times.seconds(times.parse_date(one)) for one in np.atleast_1d(time)])
    if not stamps.size or (stamps % HOUR).any():
        raise IntervalError(f"ERA5 is on whole hours, and time={time!r} names none or others.")
    return stamps


def _levels(names: Sequence[str]) -> list[int]:
    return sorted({flat[1] for name in names if (flat := split_level(name))})


def _field_count(names: Sequence[str]) -> int:
    """How many fields one time has: every quantity comes on every level that is named."""
    return len(set(map(quantity_of, names))) * max(1, len(_levels(names)))


def _value_count(names: Sequence[str], box: Region | None) -> int:
    """How many values one time has."""
    return fetching.cell_count(box) * _field_count(names)


def _check_batch(names: Sequence[str], stamps: Seconds, file: Path) -> None:
    """Raise unless the file has every field at every time. ARCO reads an absent chunk as NaN."""
    whole = xr.load_dataset(file, decode_timedelta=False)  # Windows cannot move an open file
    data = standard_dataset(whole, accumulation="1h")
    for quantity in set(map(quantity_of, names)):
        if quantity not in data:
            raise ValueError(f"the reply lacks {quantity}")
        field = data[quantity]
        if "time" in field.dims:
            field = field.reindex(time=times.dates(stamps))
        gaps = field.isnull().any([dim for dim in field.dims if dim != "time"])
        if gaps.any():
            when = stamps[np.argmax(gaps.values)].astype("M8[s]")
            raise ValueError(f"it has no {quantity} for {when}")


class _Store:
    """A way to ERA5. Requests are cut into batches, and each batch is cached as one file."""

    provider: str
    period: str  # no batch crosses the end of one of these
    most_fields = _FILE_VALUES  # in one batch

    def __init__(self, box: Region | None) -> None:
        self.box = box

    def batches(self, names: Sequence[str], stamps: Seconds) -> list[Seconds]:
        periods = stamps.astype("M8[s]").astype(f"M8[{self.period}]")
        fitting = _FILE_VALUES // _value_count(names, self.box)
        most = max(1, min(fitting, self.most_fields // _field_count(names)))
        runs = np.split(stamps, np.flatnonzero(periods[1:] != periods[:-1]) + 1)
        return [run[first : first + most] for run in runs for first in range(0, run.size, most)]

    def name(self, names: Sequence[str], stamps: Seconds, *, preliminary: bool = False) -> str:
        label = str(stamps[0].astype("M8[s]").astype("M8[h]"))
        if preliminary or stamps[-1] > clock() - _PRELIMINARY:
            label += "-preliminary"
        request = (self.provider, sorted(names), stamps.tolist(), self.box)
        return fetching.cache_name("era5", label, request, ".nc")

    def file(self, names: Sequence[str], stamps: Seconds) -> Path:
        """One batch in the cache, which it enters only once it has been read back whole.

        Preliminary values are fetched again when they are final, but serve until that succeeds.
        """

        def write_and_check(file: Path) -> None:
            try:
                self.write(names, stamps, file)
                _check_batch(names, stamps, file)
            except (MissingExtraError, MemoryError):
                raise
            except Exception as error:  # each client, and each library under it, has its own
                said = error if isinstance(error, DownloadError) else f"{error!r}."
                raise DownloadError(
                    f"Could not get the data from {self.provider}: {said} What did arrive whole is "
                    "in the cache, and is not fetched again."
                ) from error

        check = partial(_check_batch, names, stamps)
        try:
            return cached(self.name(names, stamps), write_and_check, check=check)
        except DownloadError as error:
            earlier = cache_folder() / self.name(names, stamps, preliminary=True)
            if not is_sound(earlier, check=check):
                raise
            warnings.warn(f"Using the preliminary ERA5 in {earlier}. {error}", stacklevel=3)
            return earlier

    def write(self, names: Sequence[str], stamps: Seconds, file: Path) -> None:
        raise NotImplementedError


class _Arco(_Store):
    period = "D"

    def __init__(self, address: str, box: Region | None) -> None:
        super().__init__(box)
        if not is_url(address) and not Path(address).is_dir():
            raise InputError(f"Unknown source {address!r}. Use 'arco', 'cds', or a copy's address.")
        self.provider = str(address)

    @cached_property
    def _store(self) -> xr.Dataset:
        require("zarr", "sources")
        from xdownscale.io.sources.remote_zarr import RemoteZarr

        store = RemoteZarr(self.provider) if is_url(self.provider) else self.provider
        return xr.open_zarr(
            store, chunks=None, consolidated=True, zarr_format=2, decode_timedelta=False
        )

    def write(self, names: Sequence[str], stamps: Seconds, file: Path) -> None:
        store, dates = self._store, times.dates(stamps)
        first = store.attrs["valid_time_start"]
        last = store.attrs.get("valid_time_stop_era5t", store.attrs["valid_time_stop"])
        if dates[0] < np.datetime64(first) or dates[-1] >= np.datetime64(last, "D") + 1:
            raise DownloadError(
                f"ARCO's ERA5 runs from {first} to {last}, so it lacks {str(dates[-1])[:13]}. For "
                "the last few days, use xd.sources.ifs."
            )
        quantities = set(map(quantity_of, names))
        read = quantities - {"r"} | ({"q", "t"} if "r" in quantities else set())
        theirs = {(_NAMES | _UPPER_NAMES)[quantity]: quantity for quantity in sorted(read)}
        data = store[list(theirs)]
        if levels := _levels(names):
            data = data.sel(level=levels).assign_coords(level=("level", levels, {"units": "hPa"}))
        data = data if self.box is None else cut(data, self.box)
        # A chunk is one hour of the globe on every level, so few are decoded at once.
        most = 1 if levels else 8
        if "time" in data.dims:
            runs = np.split(dates, range(most, dates.size, most))
            data = xr.concat([data.sel(time=run).load() for run in runs], "time")
        result = standard_dataset(data.load().drop_encoding(), names=theirs, accumulation="1h")
        if "r" in quantities:
            humidity = relative_humidity(result["q"], result["t"], 100.0 * result["level"])
            result["r"] = humidity.dims, humidity.data.astype(np.float32), QUANTITIES["r"].attrs
        result.drop_vars(read - quantities).to_netcdf(file, engine="netcdf4")


class _PatientSession(requests.Session):
    """Gives the Climate Data Store's client the tries and waits of every other download."""

    was_working = False

    def request(self, method: Any, url: Any, **options: Any) -> Any:  # type: ignore[override]
        send = partial(transfers.send, super().request, method, url, **options)
        reply = transfers.persist(send, was_working=self.was_working)
        self.was_working = True
        return reply


class _Cds(_Store):
    provider, period, most_fields = "the Climate Data Store", "M", _CDS_FIELDS

    @cached_property
    def _client(self) -> Any:
        cdsapi = require("cdsapi", "sources")
        try:  # its own tries, 500 of them and two minutes apart, give way to the session's
            return cdsapi.Client(quiet=True, retry_max=1, sleep_max=10, session=_PatientSession())
        except Exception as error:  # it raises a bare Exception
            raise DownloadError(
                f"The Climate Data Store needs your key ({error}). Put it in ~/.cdsapirc and "
                "accept ERA5's licence on the store's site, or use source='arco', which needs no "
                "login."
            ) from error

    def batches(self, names: Sequence[str], stamps: Seconds) -> list[Seconds]:
        """The store gives every listed hour of every listed day, so batches are such products."""
        batches = []
        for month in super().batches(names, stamps):
            by_hours: dict[tuple[int, ...], list[Seconds]] = {}
            for day in np.split(month, np.flatnonzero(np.diff(month // DAY)) + 1):
                by_hours.setdefault(tuple(day % DAY), []).append(day)
            batches += [np.concatenate(days) for days in by_hours.values()]
        return batches

    def write(self, names: Sequence[str], stamps: Seconds, file: Path) -> None:
        texts, levels = stamps.astype("M8[s]").astype(str), _levels(names)
        offered = _NAMES | _UPPER_NAMES | {"elevation": "geopotential"}
        spans = {"year": slice(4), "month": slice(5, 7), "day": slice(8, 10), "time": slice(11, 16)}
        request: dict[str, Any] = {
            "product_type": ["reanalysis"],
            "variable": sorted({offered[quantity_of(name)] for name in names}),
            **{key: sorted({text[span] for text in texts}) for key, span in spans.items()},
            "data_format": "netcdf",
            "download_format": "unarchived",
        }
        if levels:
            request["pressure_level"] = list(map(str, levels))
        if box := self.box:
            turn = 360 * (box.east > 360)  # the store takes longitudes from -360 to 360
            request["area"] = [box.north, box.west - turn, box.south, box.east - turn]
        dataset = f"reanalysis-era5-{'pressure' if levels else 'single'}-levels"
        location = self._client.retrieve(dataset, request).location
        with file.open("wb") as output:
            transfers.Mirrors(location).fetch("", output, lambda: None)
