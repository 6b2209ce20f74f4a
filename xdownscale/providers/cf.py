"""The parts of the CF conventions that xarray leaves to its user: ranges, methods and bounds."""

import re
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale.errors import InputError
from xdownscale.fields import marks, times, units
from xdownscale.fields.containers import elementwise, float_type
from xdownscale.fields.intervals import time_methods
from xdownscale.fields.quantities import Quantity, identify, quantity_named, split_level
from xdownscale.fields.spec import DIFFERENCE_ATTRS
from xdownscale.fields.times import DAY, HOUR
from xdownscale.fields.timing import UNKNOWN, Offsets, Timing, time_bounds
from xdownscale.providers.readings import DeliveredField, recomputed_since_reading

_UNDECODED = {"_FillValue", "missing_value", "scale_factor", "add_offset"}
_RANGES = {"valid_range", "valid_min", "valid_max"}
_SPREAD = re.compile(r": ?(standard_deviation|standard_error|variance|range)\b")
_OF_MEMBERS = re.compile(r"\b(?:realization|member|number): ?(minimum|maximum)")
_ANOMALY = re.compile(r"(?i)\banomal(y|ies)\b(?![- ](correct|adjust))")
_SPELLINGS = {"max": "maximum", "min": "minimum", "average": "mean", "std": "standard_deviation"}
_OUTLINES = re.compile(r".*(_bnds|_bounds|_vertices)|vertices_.*")


def decoded(data: xr.Dataset) -> xr.Dataset:
    """Apply any packing and no-data codes that are left, and mask values outside a valid range."""
    fields = data.data_vars.variables
    if raw := [key for key, field in fields.items() if _UNDECODED & field.attrs.keys()]:
        data = data.assign(xr.decode_cf(data[raw].copy(), decode_times=False).data_vars.variables)
        fields = data.data_vars.variables
    limited = {
        key: _within_range(str(key), field, data)
        for key, field in fields.items()
        if _RANGES & field.attrs.keys() and field.dtype.kind in "iuf"
    }
    return data.assign(limited) if limited else data


def _valid_range(field: xr.Variable) -> tuple[float, float]:
    """The valid range in the units of the decoded values."""
    stored, attrs = field.encoding, {key: field.attrs[key] for key in _RANGES & {*field.attrs}}
    for key, text in attrs.items():
        if isinstance(text, str):  # CF does not allow it, but it is common
            numbers = re.findall(units.NUMERAL, text) or ["nan"]
            attrs[key] = np.array(numbers, int if "".join(numbers).isdigit() else float)
    stated = np.ravel(attrs.get("valid_range", []))
    if stated.size != 2:
        stated = np.array([None, None])
    limits = []
    for key, limit, unlimited in zip(("min", "max"), stated, (-np.inf, np.inf), strict=True):
        limit = np.ravel(attrs.get(f"valid_{key}", unlimited) if limit is None else limit)[0]
        if limit.dtype.kind not in "iuf" or np.isnan(limit):
            limit = np.float64(unlimited)
        if limit.dtype.kind == "i" and str(stored.get("_Unsigned")).lower() == "true":
            limit = limit.astype(f"u{limit.itemsize}")
        limits.append(limit)
    scale, offset = (float(stored.get(*key)) for key in (("scale_factor", 1), ("add_offset", 0)))
    integers = np.dtype(stored.get("dtype", float)).kind in "iu"
    # CF gives the range in the stored type. NCEP's is in floats, and then means unpacked values.
    if integers and any(limit.dtype.kind == "f" and np.isfinite(limit) for limit in limits):
        low, high = map(float, limits)
    else:
        low, high = sorted(float(limit) * scale + offset for limit in limits)
    slack = abs(scale) / 2 if integers and (scale, offset) != (1, 0) else 0
    return low - slack - 1e-7 * abs(low), high + slack + 1e-7 * abs(high)


def _within_range(name: str, field: xr.Variable, data: xr.Dataset) -> xr.Variable:
    low, high = _valid_range(field)
    if recomputed_since_reading(field, data):
        packed = any(np.asarray(field.attrs[key]).itemsize < 4 for key in _RANGES & {*field.attrs})
        apply = np.asarray if packed else partial(_require_within, name, low, high)
    else:
        apply = partial(_masked, low, high, float_type(field))
    dtype = field.dtype if apply is np.asarray else float_type(field)
    result = field.to_base_variable().copy(data=elementwise(apply, field, dtype))
    result.attrs = {key: value for key, value in field.attrs.items() if key not in _RANGES}
    if result.dtype != field.dtype:  # the stored type has no code for missing values
        result.encoding.pop("dtype", None)
    return result


def _masked(low: float, high: float, dtype: Any, values: Any) -> Any:
    return np.where((values < low) | (values > high), np.nan, values).astype(dtype, copy=False)


def _require_within(name: str, low: float, high: float, values: Any) -> Any:
    if ((values < low) | (values > high)).any():
        raise InputError(
            f"{name!r} has values outside its valid range, {low:g} to {high:g}, and was changed "
            "after it was read, so they may be no-data codes or true results. Call standardize "
            "before changing it, or delete its valid_range, valid_min and valid_max attributes."
        )
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)


def layout(data: xr.Dataset) -> xr.Dataset:
    """Read what xarray leaves as text or numbers, and drop the dimensions that mean nothing."""
    return _without_idle_dimensions(_by_cell_methods(_with_dates(data)))


def _with_dates(data: xr.Dataset) -> xr.Dataset:
    """Decode the time axes that xarray leaves as numbers."""
    for key in data.xindexes:
        axis = data.variables[key]
        if axis.dtype.kind in "iuf" and axis.size and (seconds := _seconds(key, axis)) is not None:
            dates = key, times.dates(seconds), {"standard_name": "time"}, {"calendar": "standard"}
            data = data.drop_vars([axis.attrs.get("bounds")], errors="ignore")
            data = data.assign_coords({key: dates})
    return data


def _seconds(name: Hashable, axis: xr.Variable) -> times.Seconds | None:
    """The dates of an axis that counts months or years, or holds numbers such as 20230516.5."""
    stated, numbers = str(axis.attrs.get("units")), axis.values
    if since := re.match(r"(month|year)s? since (\d{4})-(0?[1-9]|1[0-2])\b", stated):
        numbers = numbers * (12 if since[1] == "year" else 1)
        origin, months = np.datetime64(f"{since[2]}-{since[3]:0>2}"), np.floor(numbers).astype(int)
        start, end = (times.month_starts(origin, months + later) for later in (0, 1))
    elif stated.startswith("day as %Y%m%d") or (name == "date" and 1e7 < numbers.min() < 1e8):
        days = pd.to_datetime(numbers.astype(int).astype(str), format="%Y%m%d", errors="coerce")
        start, end = times.seconds(days), times.seconds(days) + DAY
    else:
        return None
    stamps = start + np.rint(numbers % 1 * (end - start) / 60).astype(np.int64) * 60
    return stamps if np.abs(stamps).max() < 2**63 / 1e9 else None  # nanoseconds reach 2262


def _by_cell_methods(data: xr.Dataset) -> xr.Dataset:
    """Spell ``cell_methods`` as CF does, and name apart what is only a statistic of a quantity.

    The standard deviation of temperature keeps the ``standard_name`` of temperature, and the
    greatest hourly rate of a day keeps that of rain.
    """
    clocks = "|".join(["time", *(re.escape(str(key).lower()) for key in dated_dimensions(data))])
    labels = (field.attrs.keys() for field in data.data_vars.variables.values())
    if all(keys.isdisjoint(("cell_methods", "long_name")) for keys in labels):
        return data
    data = data.copy()
    names: dict[Hashable, str] = {}
    for name, field in data.data_vars.variables.items():
        attrs = field.attrs
        if marks.STANDARD in attrs or marks.INTERVAL in attrs:
            continue
        known = identify(name) or identify(name, on_levels=True) or split_level(str(name))
        if not (known or "standard_name" in attrs):
            continue
        if _ANOMALY.search(str(attrs.get("long_name"))) and "value_type" not in attrs:
            attrs |= DIFFERENCE_ATTRS
        if "cell_methods" not in attrs:
            continue
        methods = re.sub(rf"(?i)\b(?:{clocks}): ?(\w+)", _as_cf_spells, str(attrs["cell_methods"]))
        attrs["cell_methods"] = methods
        quantity = quantity_named(identify(name) or identify(attrs.get("standard_name")))
        if product := _statistic_of(quantity, attrs):
            attrs.pop("standard_name", None)
            names |= {name: f"{name}_{product}"} if known else {}
    return data.rename_vars(names) if names else data


def _as_cf_spells(method: re.Match[str]) -> str:
    word = method[1].lower()
    return f"time: {_SPELLINGS.get(word, word)}"


def _statistic_of(quantity: Quantity, attrs: dict[Any, Any]) -> str | None:
    """What ``cell_methods`` has taken of a quantity, if that makes it something else."""
    if found := _SPREAD.search(attrs["cell_methods"]) or _OF_MEMBERS.search(attrs["cell_methods"]):
        return found[1]
    methods = [method for method in time_methods(attrs) if method != "point"]
    if not methods or methods[-1] not in ("minimum", "maximum"):
        return None
    if quantity.is_amount:
        return methods[-1]
    own = methods[-1] in (methods[0], quantity.statistic)
    return None if own else f"{methods[-1]}_of_{methods[0]}"


def dated_dimensions(data: xr.Dataset) -> list[Hashable]:
    """The dimensions that CF's labels make a time axis, whatever they are called."""
    axes = {key: data.variables[key] for key in data.xindexes if key in data.dims}
    return [
        key
        for key, axis in axes.items()
        if axis.dtype.kind in "MO" and axis.attrs.get("standard_name", "time") == "time"
        if "standard_name" in axis.attrs or " since " in str(axis.encoding.get("units"))
    ]


def _without_idle_dimensions(data: xr.Dataset) -> xr.Dataset:
    """Take time off the cells' outlines, where ``open_mfdataset`` puts it, and drop one height."""
    outlines = {
        key: variable.isel(time=0)
        for key, variable in data.data_vars.variables.items()
        if _OUTLINES.fullmatch(str(key)) and variable.sizes.get("time")
        if not str(key).startswith("time") and key != time_bounds(data)
    }
    data = data.assign(outlines) if outlines else data
    heights = [
        dim
        for dim, size in data.sizes.items()
        if size == 1 and str(dim).lower().startswith(("height", "lev", "alt"))
        if units.is_in(data[dim].attrs.get("units"), "m")
    ]
    return data.squeeze(heights) if heights else data


def bounded(field: DeliveredField) -> Offsets | None:
    """The intervals that time bounds or climatology bounds give, if there are any."""
    timing, methods = field.timing, str(field.attrs.get("cell_methods", ""))
    if (name := time_bounds(timing.data)) is None:
        return None
    bounds, valid = timing.data.variables[name], times.valid_times(timing.data)
    assert valid is not None
    if field.is_recomputed and not bounds.encoding:  # resample has averaged or summed them too
        return UNKNOWN if field.is_total else None
    dated = bounds.dtype.kind in "MO" or timing.axis == "time"
    dated = dated or " since " in str(bounds.attrs.get("units"))
    stamps = valid.variable if dated else timing.data.variables["lead_time"]
    edges = _decoded_bounds(bounds, stamps).transpose(*stamps.dims, ...).values
    relative = times.seconds(edges) - times.seconds(stamps)[..., None]
    relative += relative % 60 == 59  # an end written as 23:59:59
    relative = relative.reshape(-1, timing.seconds.size, 2)
    start, end = relative[0].min(1), relative[0].max(1)
    if (start == end).all():  # the bounds of instants, which say nothing of a total
        return None
    if np.ptp(relative, axis=0).any():
        return UNKNOWN
    if timing.axis == "time":
        start, end = _with_last_step(timing, start, end)
    many_years = (end - start).min() > 366 * DAY
    if timing.axis == "time" and many_years and ("over years" in methods or timing.monthly):
        start, end = _within_year(timing, start, end)
    if "over days" in methods and timing.least_gap < DAY:  # a mean day, hour by hour
        start = -(-start % DAY)
        end = start + (end - start - 1) % DAY + 1
    elif field.is_total and _is_mean_of_totals(field.attrs) and (end - start).max() > DAY:
        return UNKNOWN
    return timing.with_day_start((start, end))


def _with_last_step(timing: Timing, start: Any, end: Any) -> Offsets:
    """Whole days or months, where the bounds are the first and the last stamp that went into each.

    CDO writes 00:00 to 23:00 for a day of hours, and the 1st to the 31st for a month of days.
    """
    by_cdo = "CDO" in timing.data.attrs
    for step in (HOUR // 2, HOUR, 3 * HOUR, 6 * HOUR, DAY):
        first = (timing.seconds + start) // step * step
        last = first + (end - start) + step
        whole = (last - first == DAY).all() and (step <= HOUR or by_cdo)
        if not whole and (end - start).min() >= 27 * DAY:
            edges = np.concatenate([first, last])
            whole = (times.month_starts(times.dates(edges, timing.stamps)) == edges).all()
        if whole:
            return first - timing.seconds, last - timing.seconds
    return start, end


def _is_mean_of_totals(attrs: dict[Any, Any]) -> bool:
    """Whether amounts were averaged, so that each is for a shorter time than its bounds."""
    methods = str(attrs.get("cell_methods", ""))
    if units.without_month(str(attrs.get("units")))[1] or "sum within years" in methods:
        return False
    return "time: mean" in methods


def _decoded_bounds(bounds: xr.Variable, stamps: xr.Variable) -> xr.Variable:
    """Bounds that xarray left as numbers are in the units of their stamps."""
    labels = {**stamps.encoding, **bounds.attrs}
    if bounds.dtype.kind not in "iuf" or "units" not in labels:
        return bounds
    attrs = {key: labels[key] for key in ("units", "calendar") if key in labels}
    bounds = xr.Variable(bounds.dims, bounds.values, attrs)
    if stamps.dtype.kind == "m":
        return bounds.copy(data=times.lead_times(bounds))
    return xr.coders.CFDatetimeCoder().decode(bounds)


def _within_year(timing: Timing, start: Any, end: Any) -> Offsets:
    """Climatology bounds span many years. A value stands for their part of its stamp's year."""
    stamps = timing.stamps
    month = xr.DataArray(stamps).dt.month.values

    def in_year(offset: Any, later: Any) -> Any:
        dates = times.dates(timing.seconds + offset, stamps)
        into_month = timing.seconds + offset - times.month_starts(dates)
        months_on = xr.DataArray(dates).dt.month.values - month + 12 * later
        return times.month_starts(stamps, months_on) + into_month - timing.seconds

    years = -(in_year(start, 0) > 0).astype(int)
    first = in_year(start, years)
    return first, in_year(end, years + (in_year(end, years) <= first))
