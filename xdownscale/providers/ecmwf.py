"""ECMWF's forecasts as plain cfgrib or the CDS gives them, and the local keys of its GRIB."""

import re

import numpy as np
import xarray as xr

from xdownscale.fields import times
from xdownscale.fields.intervals import interval_coords
from xdownscale.fields.quantities import identify, quantity_named
from xdownscale.fields.times import DAY, HOUR, month_starts
from xdownscale.fields.timing import UNKNOWN
from xdownscale.providers.readings import DeliveredField, Reading
from xdownscale.providers.wmo_grib import GribField, Header, date_seconds

_STARTS = ("indexing_time", "forecast_reference_time", "time")
_REANALYSES = {"e2", "e4", "ea", "ei", "ep", "l5", "rr", "ur"}
_ACCUMULATED = re.compile(
    "tp|cp|lsp|sf|csf|lsf|e|pev|es|smlt|s?s?ro|(ss|st|ts|tt)rc?|s[st]rdc?|tisr|fdir|cdir|s[sl]hf|sund"
)
_EXTREME = re.compile(r"m[xn]2t\d*")
_PRODUCTS = {  # by MARS type
    "es": "spread",
    "ses": "spread",
    "taes": "spread",
    "cs": "spread",
    "ep": "probability",
    "ea": "error",
    "ef": "error",
    "4i": "increment",
    "efi": "extreme_forecast_index",
    "efic": "extreme_forecast_index",
    "sot": "shift_of_tails",
    "pb": "quantile",
    "pd": "distribution",
    "cd": "climate_quantile",
    "fcmax": "monthly_maximum",
    "fcmin": "monthly_minimum",
    "fcstdev": "monthly_std",
}
_MONTHLY_STREAMS = {"moda", "edmo", "wamd", "ewmo"}
_BY_HOUR_STREAMS = {"mnth", "edmm", "wamo", "ewmm"}
# GRIB 1's time range indicators for means over the days of a month. 128 is by hour of the day.
_MONTHLY_RANGES = {113, 123, 124, 128, 130, 133}


def in_metres(field: DeliveredField) -> bool:
    """Whether a total is in metres of water, which only ECMWF's are."""
    return field.is_total and str(field.attrs.get("units")).partition(" of ")[0] == "m"


def in_joules(field: DeliveredField) -> bool:
    """Whether a total is of radiation, in the units as ECMWF spells them."""
    return field.is_total and field.attrs.get("units") == "J m**-2"


def layout(data: xr.Dataset) -> xr.Dataset:
    """Give a seasonal forecast's ``forecastMonth``, which counts from 1, lead times and bounds.

    Starts whose months differ in length share no lead times, and are left as they are.
    """
    start = next((key for key in _STARTS if key in data.coords), None)
    if "forecastMonth" not in data.coords or start is None or "step" in data.coords:
        return data
    months, starts = data.variables["forecastMonth"], data.variables[start].values.ravel()
    numbers = np.ravel(months.values).astype(int)
    begins, ends = (
        np.array([times.month_starts([day], numbers - back) - times.seconds(day) for day in starts])
        for back in (1, 0)
    )
    if np.ptp(begins, axis=0).any() or np.ptp(ends, axis=0).any():
        return data
    leads = months.dims, times.timedeltas(begins[0]).reshape(months.shape)
    data = data.drop_vars(["valid_time"], errors="ignore").assign_coords(forecastMonth=leads)
    data = data.rename({"forecastMonth": "lead_time", start: "init_time"}).copy()
    lengths = (ends - begins)[0].reshape(months.shape)
    coords: dict[str, xr.Variable] = {}
    for name, field in data.data_vars.variables.items():
        if set(data["lead_time"].dims) <= set(field.dims):
            quantity = quantity_named(identify(name))
            if quantity.extreme_of is None:
                field.attrs["cell_methods"] = "time: mean"
            coords |= interval_coords(str(name), data["lead_time"], 0, lengths)
    return data.assign_coords(coords)


def readings(field: DeliveredField) -> list[Reading]:
    """Totals run on from the start, and extremes have windows of their own."""
    timing, kind = field.timing, field.attrs.get("GRIB_stepType")
    named = field.is_total and kind and field.attrs.get("long_name") == "Total precipitation"
    if in_metres(field) or in_joules(field) or named:
        hourly = timing.window(HOUR) if timing.step == HOUR else UNKNOWN
        each_step = Reading(hourly if kind else timing.from_spacing(), fallback=True)
        return [Reading(timing.since(), running=True), each_step]
    if kind is None or field.quantity.is_amount or field.statistic in (None, "point"):
        return []
    stated = re.search(r"in the last (\d+) hours", str(field.attrs.get("long_name")))
    if timing.monthly or (not stated and (timing.step or 0) >= DAY):
        return []
    hours = int(stated[1]) if stated else int(timing.step == HOUR and timing.axis == "time")
    return [Reading((-hours * HOUR, 0) if hours else UNKNOWN)]


def amend_ecmwf_field(found: GribField, get: Header) -> None:
    """Correct a field by ECMWF's local keys, and by what its labels leave out."""
    origin, stream, kind = (get(key) for key in ("marsClass", "marsStream", "marsType"))
    code = get("timeRangeIndicator") if get("edition") == 1 else None
    if kind in _PRODUCTS and not found.products:
        quantile = str(get("quantile", "")).replace(":", "_of_")
        found.products.append(f"{_PRODUCTS[kind]}_{quantile}".rstrip("_"))
        found.units = "%" if kind == "ep" else found.units
    if kind in ("em", "taem"):
        found.member = None
    accumulated = bool(_ACCUMULATED.fullmatch(found.name))
    found.any_surface = code is not None and found.surface == "surface"  # 2 m and 10 m too
    found.analysis |= origin in _REANALYSES

    if stream in _BY_HOUR_STREAMS or (code == 128 and stream not in _MONTHLY_STREAMS):
        _mean_by_hour(found, get, accumulated=accumulated)
    elif stream in _MONTHLY_STREAMS or code in _MONTHLY_RANGES:
        # The first run of a month may start on the evening before. Totals are per day.
        found.cover_month(found.init + min(found.end, found.start + 2 * DAY))
        found.statistic, found.analysis = "mean", True
        found.within = ("sum", DAY) if accumulated else None
    elif stream in ("msmm", "mmsa", "smma") or (code is not None and get("verifyingMonth")):
        _seasonal_month(found, get)
    elif code in (2, 118, 119):
        least = code == 119 or found.name.startswith("mn")
        found.statistic = "sum" if accumulated else "minimum" if least else "maximum"
    elif accumulated and found.statistic == "point":  # GRIB 1 forecasts call their totals instants
        found.start, found.statistic = 0, "sum"
    if origin == "l5" and found.statistic == "sum":  # since 00 UTC, but labelled as the last hour's
        found.start = 0
    if _EXTREME.fullmatch(found.name) and get("bitsPerValue") == get("referenceValue") == 0:
        found.start, found.end, found.statistic = 0, 0, "maximum"  # step 0: zeros, labelled 0-3 h


def _mean_by_hour(found: GribField, get: Header, *, accumulated: bool) -> None:
    """A month's mean for one hour of the day stands for that hour, on the first of the month."""
    found.end = get("endStep:int", 0) * HOUR
    found.start = found.end - HOUR * accumulated
    found.statistic, found.within, found.analysis = "sum" if accumulated else "point", None, True


def _seasonal_month(found: GribField, get: Header) -> None:
    """A seasonal forecast's mean over a calendar month, whatever its step says."""
    if nominal := get("indexingDate"):  # lagged members start on the days before
        found.init = date_seconds(nominal, get("indexingTime", 0))
    if month := get("verifyingMonth"):
        found.cover_month(date_seconds(month * 100 + 1))
    else:
        later = get("forecastMonth", 1) - 1
        found.cover_month(int(month_starts(np.datetime64(found.init, "s"), later)))
    found.statistic, found.within, found.analysis = "mean", None, False
