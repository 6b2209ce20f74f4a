"""ERA5 and ERA5-Land from the Climate Data Store (CDS): hourly, daily and monthly."""

import re
from pathlib import PurePath

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale.errors import GridError, IntervalError
from xdownscale.fields import times
from xdownscale.fields.intervals import interval_coords
from xdownscale.fields.quantities import identify, quantity_named
from xdownscale.fields.times import DAY, HOUR
from xdownscale.fields.timing import UNKNOWN
from xdownscale.fields.units import GRAVITY
from xdownscale.grids.grid import Grid
from xdownscale.providers.ecmwf import in_joules, in_metres
from xdownscale.providers.readings import DeliveredField, Reading

_SPACING, _LAND_SPACING = 0.25, 0.1  # degrees
_DAILY_FILE = re.compile(r"daily[-_](mean|min|max|sum)")
_STATISTICS = {"mean": "mean", "min": "minimum", "max": "maximum", "sum": "sum"}


def layout(data: xr.Dataset) -> xr.Dataset:
    """Make one series of what the CDS delivers."""
    return _daily_statistics(_reanalysis_steps(_experiments(data)))


def _experiments(data: xr.Dataset) -> xr.Dataset:
    """Join ERA5's final (1) and preliminary (5) values, which the old CDS keeps apart."""
    if "expver" not in data.dims:
        return data
    joined = {}
    for name, array in data.sortby("expver").data_vars.items():
        if "expver" in array.dims:
            first, *rest = (array.variable.isel(expver=i) for i in range(data.sizes["expver"]))
            for later in rest:
                first = first.fillna(later)
            first.attrs, first.encoding = array.attrs, array.encoding
            joined[name] = first
    return data.drop_dims("expver").assign(joined)


def _reanalysis_steps(data: xr.Dataset) -> xr.Dataset:
    """Make a series of analyses, and of the short forecasts that ERA5's GRIB is stored as."""
    if not {"time", "step", "valid_time"} <= set(data.coords):
        return data
    data = data.assign_coords(step=(data["step"].dims, times.lead_times(data.variables["step"])))
    if data["step"].values.any() and not _tiles_time(data):
        return data
    dims = data["valid_time"].dims
    data = data.drop_vars(["time", "step"])
    if len(dims) == 2:
        data = data.stack({"stamp": dims}, create_index=False).transpose("stamp", ...)
    stamps = data["valid_time"]
    data = data.drop_vars("valid_time").rename_dims({d: "time" for d in stamps.dims if d != "time"})
    return data.assign_coords(time=(("time",) * stamps.ndim, stamps.values, {}, stamps.encoding))


def _tiles_time(data: xr.Dataset) -> bool:
    """Whether these are ERA5's 12 h runs from 06 and 18 UTC, or ERA5-Land's 24 h runs from 00."""
    kinds = {array.attrs.get("GRIB_stepType") for array in data.data_vars.values()}
    if data.attrs.get("GRIB_centre", "ecmf") != "ecmf" or data.attrs.get("GRIB_edition", 1) != 1:
        return False
    starts, steps = (np.atleast_1d(times.seconds(data[key])) for key in ("time", "step"))
    if any(_is_monthly_mean(kind) for kind in kinds):
        return True
    # In GRIB 1 only the reanalyses mark totals as such; forecasts call them instants.
    metres = any(array.attrs.get("units") == "m" for array in data.data_vars.values())
    marked = "accum" in kinds and metres and "GRIB_edition" in data.attrs
    hourly = starts.size > 1 and times.regular_step(steps) == HOUR and kinds != {None}
    longest = {0: DAY, 6 * HOUR: DAY // 2, 18 * HOUR: DAY // 2}
    fits = all(steps.max() <= longest.get(hour, -1) for hour in starts % DAY)
    distinct = np.unique(data["valid_time"]).size == data["valid_time"].size
    return fits and distinct and (marked or hourly)


def _daily_statistics(data: xr.Dataset) -> xr.Dataset:
    """State the intervals of the CDS's daily statistics, which keep the labels of hourly data.

    Their stamps are local dates, with the time zone in ``time_shift``. Only the file's name says
    which statistic it holds; without it, a state is the mean and a total is of unknown length.
    """
    axis = next((key for key in ("valid_time", "time") if key in data.coords), None)
    if axis is None or "time_shift" not in (stamps := data.variables[axis]).attrs:
        return data
    gaps = times.spacings(times.seconds(stamps))
    start = -pd.Timedelta(stamps.attrs["time_shift"]).total_seconds()
    data = data.copy()
    coords: dict[str, xr.Variable] = {}
    del data.variables[axis].attrs["time_shift"]
    for name, field in data.data_vars.variables.items():
        if not set(stamps.dims) <= set(field.dims) or "cell_methods" in field.attrs:
            continue
        quantity = quantity_named(identify(name))
        named = _DAILY_FILE.search(PurePath(field.encoding.get("source", "")).name)
        total = quantity.is_amount or field.attrs.get("GRIB_stepType") == "accum"
        statistic = _STATISTICS[named[1]] if named else "sum" if total else "mean"
        known = not gaps.size or gaps.min() == DAY or bool(field.encoding)  # not resampled
        if total and statistic == "mean":  # of the day's hourly totals
            field.attrs["units"] = f"{str(field.attrs.get('units')).partition(' of ')[0]} h-1"
        elif total:
            known = known and named is not None and statistic == "sum"
        field.attrs["cell_methods"] = f"time: {quantity.statistic or statistic}"
        interval = (start, start + DAY) if known else UNKNOWN
        coords |= interval_coords(str(name), stamps, *interval)
    return data.assign_coords(coords)


def _is_monthly_mean(step_type: object) -> bool:
    """Whether a GRIB ``stepType`` is one of ECMWF's means over the days of a month."""
    return isinstance(step_type, str) and step_type.startswith("avg") and step_type != "avg"


def readings(field: DeliveredField) -> list[Reading]:
    """What the variables of a series from ECMWF cover."""
    timing, kind = field.timing, field.attrs.get("GRIB_stepType")
    if timing.axis != "time" or field.is_rate:
        return []
    if field.is_total:
        from_ecmwf = timing.data.attrs.get("GRIB_centre") == "ecmf" and kind is not None
        named = field.attrs.get("long_name") == "Total precipitation" or in_joules(field)
        if not (named or from_ecmwf or in_metres(field)):
            return []
        return _monthly_totals(field) or _hourly_totals(field, labelled=named or kind is not None)
    if _is_monthly_mean(kind) and (timing.step or DAY) >= DAY:
        return [Reading(timing.months(), field.statistic or "mean")]
    at_midnight = not (timing.seconds % DAY).any()
    if field.statistic is None and kind == "instant":
        resampled = at_midnight and timing.least_gap >= DAY and not field.variable.encoding
        if not (resampled and (timing.monthly or field.is_recomputed)):
            return [Reading((0, 0), "point")]
    old_cds = field.is_packed and field.attrs.get("long_name") == "2 metre temperature"
    if field.statistic is None and old_cds and not (timing.monthly and at_midnight):
        return [Reading((0, 0), "point")]
    return []


def _monthly_totals(field: DeliveredField) -> list[Reading]:
    """Monthly means say metres, but are metres per day."""
    timing, kind = field.timing, field.attrs.get("GRIB_stepType")
    at_midnight = not (timing.seconds % DAY).any()
    means = [Reading(timing.months(), per_day=True)]
    if _is_monthly_mean(kind):  # means by hour of the day keep the hourly convention
        return means if kind == "avgad" or at_midnight else []
    firsts = (timing.seconds - times.month_starts(timing.stamps) < DAY).all()
    if not (timing.monthly or (firsts and DAY < timing.least_gap < np.inf)):
        return []
    if kind is None and field.is_packed and firsts and at_midnight:
        return means
    if field.variable.encoding and not at_midnight:  # one hour of each month, as it was delivered
        return []
    units = field.attrs.get("units")
    raise IntervalError(
        f"{field.label!r} has one value a month, in {units!r}. ECMWF's monthly means are per day "
        "though they do not say so, and its hourly data is not. Pass "
        f"units={{{field.label!r}: '{units}/day'}} for monthly means, accumulation='month' for "
        "monthly sums, or accumulation='1h' for one hour of each month."
    )


def _hourly_totals(field: DeliveredField, *, labelled: bool) -> list[Reading]:
    """ERA5 holds the last hour's rain, and ERA5-Land the total since 00 UTC, under one label.

    The grid tells them apart. The CDS can put either on the other's grid, so even on ERA5's a
    series that rises for over a day, and never falls, is not taken for single hours.
    """
    timing = field.timing
    hourly = timing.window(HOUR) if timing.step == HOUR else UNKNOWN
    days = (timing.seconds - 1) // DAY
    if np.unique(days).size == days.size:
        return [Reading(hourly)]
    spacing = _spacing(field) if labelled else _SPACING
    if spacing == _LAND_SPACING:
        return [Reading(timing.since(DAY), running=True), Reading(hourly, fallback=True)]
    rise = 25 if spacing == _SPACING else 1
    return [
        Reading(hourly, option="1h"),
        Reading(timing.since(DAY), option="reset 24h", running=True, least_rise=rise),
        Reading(timing.since(), option="running", running=True, least_rise=25),
    ]


def _spacing(field: DeliveredField) -> float | None:
    """The spacing in degrees of the grid that the data was delivered on, if it can be told."""
    if stated := field.attrs.get("GRIB_iDirectionIncrementInDegrees"):
        return round(float(stated), 3)
    held = field.timing.data.variables
    axes = [held[key] for key in ("lon", "lat") if key in held]
    for axis in axes:
        if axis.size > 1 and axis.dims in (("lon",), ("lat",)):
            return round(float(np.median(np.abs(np.diff(axis.values)))), 3)
    places = np.concatenate([[0], *(axis.values.ravel() for axis in axes)])
    fits = [
        spacing
        for spacing in (_SPACING, _LAND_SPACING)
        if np.allclose(places, np.round(places / spacing) * spacing, rtol=0, atol=1e-4)
    ]
    return fits[0] if len(fits) == 1 else None


def is_ground(data: xr.Dataset, variable: xr.Variable) -> bool:
    """Whether a geopotential that names no level is the ground's, and not one pressure level's.

    The old CDS labels the two alike. The ground stays the same over time, and is steep or rough
    where a pressure level is smooth.
    """
    others = {dim: 0 for dim in variable.dims if dim in ("member", "init_time")}
    variable = variable.isel(others)
    axis = next((dim for dim in ("time", "lead_time") if variable.sizes.get(dim, 0) > 1), None)
    if axis is not None:
        first, last = variable.isel({axis: [0, -1]}).transpose(axis, ...).values
        return not (np.abs(first - last) > 2).any()
    field = variable.squeeze()
    try:
        grid = Grid.of(data)
    except GridError:
        return True
    if field.ndim != 2 or min(field.shape) < 3:
        return True
    height = field.values / (1 if variable.attrs.get("units") in ("m", "gpm") else GRAVITY)
    slope, bend = (
        np.nan_to_num(np.abs(np.concatenate([np.diff(height, n, a).ravel() for a in (0, 1)])))
        for n in (1, 2)
    )
    return bool(slope.max() > 8 * grid.spacing or bend.mean() >= 0.8 * slope.mean())
