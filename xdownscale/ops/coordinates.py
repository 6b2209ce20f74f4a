"""Gives dimensions and coordinates their standard names. No point or stamp moves."""

import re
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import GridError, IntervalError, UnitsError
from xdownscale.fields import marks, times, units
from xdownscale.fields.containers import is_lazy, updated
from xdownscale.fields.conventions import LAT_ATTRS, LEVEL_ATTRS, LON_ATTRS
from xdownscale.fields.times import TIME_DIMS
from xdownscale.fields.timing import time_bounds
from xdownscale.grids.grid import find_coordinate, positions
from xdownscale.grids.projections import find_crs
from xdownscale.providers import cf
from xdownscale.providers.dispatch import cf_layout

_LEVELS = ("level", "pressure_level", "isobaricinhpa", "isobaricinpa", "isobaric", "plev", "lev")
_MEMBERS = ("member", "number", "realization", "ensemble", "ens", "ensemble_member", "member_id")
_LEADS = ("lead_time", "step", "prediction_timedelta", "forecast_period", "leadtime")
_STARTS = ("init_time", "forecast_reference_time", "reftime", "time")
_TIMES = ("time", "valid_time", "xtime", "date", "datetime", "t")


def standard_coordinates(data: xr.Dataset, init_time: Any = None) -> xr.Dataset:
    """Rename the coordinates of space, level, member and time."""
    data = _time(_level(_space(_tidy(data))), init_time)
    member = _find(data, _MEMBERS, among=data.dims)
    return _rename(data, {member: "member"})


def standard_times(data: xr.Dataset) -> xr.Dataset:
    """Rename the coordinates of time alone, which works even where the grid moves."""
    return _time(_tidy(data), None)


def _tidy(data: xr.Dataset) -> xr.Dataset:
    data = cf.decoded(data)
    return data if marks.is_standard(data) else cf_layout(data)


def with_dates(data: xr.Dataset, dates: Any) -> xr.Dataset:
    """Give dates to the bands of a raster, to a bare time dimension, or to a single field."""
    dim = _find(data, ("band", *_TIMES), among=data.dims)
    size = 1 if dim is None else data.sizes[dim]
    is_pair = isinstance(dates, tuple) and len(dates) == 2
    if is_pair and re.fullmatch(r"\d*\s*[a-zA-Z]+", str(dates[1])):
        first, steps = np.array([times.parse_date(dates[0])]), np.arange(size)
        if dates[1] in ("month", "MS"):
            stamps = times.dates(times.month_starts(first, steps), first)
        else:
            stamps = times.dates(times.seconds(first) + steps * times.duration(dates[1]), first)
    else:
        stamps = np.array([times.parse_date(date) for date in np.atleast_1d(dates)])
    if stamps.size != size:
        raise IntervalError(
            f"dates= gives {stamps.size} dates for {size} fields. Give one for each, or the first "
            "and the step, as in dates=('1983-01-01', '1D')."
        )
    if dim is None:
        return data.drop_vars("band", errors="ignore").assign_coords(time=stamps[0])
    calendar = getattr(stamps[0], "calendar", "proleptic_gregorian")
    axis = xr.Variable("time", stamps, encoding={"calendar": calendar})  # unlike resample's stamps
    return _rename(data.drop_vars([dim], errors="ignore"), {dim: "time"}).assign_coords(time=axis)


def _find(data: xr.Dataset, names: tuple[str, ...], among: Any = None) -> Hashable | None:
    held = {str(key).lower(): key for key in (data.coords if among is None else among)}
    return next((held[name] for name in names if name in held), None)


def _rename(data: xr.Dataset, names: dict[Any, str]) -> xr.Dataset:
    names = {old: new for old, new in names.items() if old is not None and old != new}
    return data.rename(names) if names else data


def _space(data: xr.Dataset) -> xr.Dataset:
    if (crs := find_crs(data.variables)) is not None:
        held = data.variables[crs]
        if held.ndim or held.dtype.kind not in "iu":  # a character does not survive every format
            data = data.drop_vars([crs]).assign({crs: ((), np.int32(0), held.attrs)})
        data = data.set_coords(crs)
    if (found := positions(data)) is None:
        return data
    names = find_coordinate(data, "latitude"), find_coordinate(data, "longitude")
    if None not in names:
        data = data if all(name in data.coords for name in names) else data.set_coords(names)
        data = _rename(data, dict(zip(names, ("lat", "lon"), strict=True)))
    for name, position in zip(("lat", "lon"), found, strict=True):
        if position.ndim > 1 or name not in data.coords or is_lazy(position.data):
            data = data.assign_coords({name: (position.dims, position.values, position.attrs)})
    y, x = data.variables["lat"].dims, data.variables["lon"].dims
    if len(y) == len(x) == 1 and y != x:
        swaps = {old: new for old, new in ((y[0], "lat"), (x[0], "lon")) if old != new}
        data = data.swap_dims(swaps).drop_vars(swaps, errors="ignore") if swaps else data
    elif len(y) == 1 and y == x and y[0] not in ("lat", "lon", "time"):
        data = _rename(data, {y[0]: "station"})
    elif len(y) == 2 and set(y) == set(x) != {"y", "x"}:
        data = _rename(data, {y[0]: "y", y[1]: "x"})
    for name, attrs in (("lat", LAT_ATTRS), ("lon", LON_ATTRS)):
        if any(data.variables[name].attrs.get(key) != attrs[key] for key in attrs):
            data = data.copy()
            data.variables[name].attrs.update(attrs)
    return data


def _level(data: xr.Dataset) -> xr.Dataset:
    name = _find(data, _LEVELS)
    if name is None or (level := data.variables[name]).dtype.kind not in "iuf":
        return data
    described = f"{level.attrs.get('long_name')} {level.attrs.get('standard_name')}"
    if re.search("(?i)model|hybrid|sigma", described):
        return data
    in_pascals = level.values.max(initial=0) > 1100  # no level in hPa is
    stated = level.attrs.get("units") or ("Pa" if in_pascals else "hPa")
    try:
        factors = units.conversion(units.parse(str(stated)), units.parse("hPa"))
    except UnitsError:
        factors = None
    if factors is None:  # model levels or heights, which pass through
        return data
    values = level.values if factors[0] == 1 else np.round(level.values * factors[0], 4)
    levels = ("level",) * level.ndim, values, LEVEL_ATTRS
    return _rename(data, {name: "level"}).assign_coords(level=levels)


def _time(data: xr.Dataset, init_time: Any) -> xr.Dataset:
    lead = _find(data, _LEADS)
    if lead is not None and not ("time" in data.dims and data[lead].dims == ("time",)):
        return _forecast(_rename(data, {lead: "lead_time"}), init_time)
    name = _find(data, _TIMES, among=data.xindexes) or _find(data, _TIMES)
    if name is None and len(dated := set(cf.dated_dimensions(data)) - set(_STARTS)) == 1:
        name = dated.pop()
    if name not in (None, "time") and "time" in data.coords:  # such as the start of a run
        data = data.drop_vars("time")
    data = _rename(data, {name: "time"})
    along, places = (
        data.variables[key].dims if key in data.coords else () for key in ("time", "lat")
    )
    if len(along) == 1 and along[0] not in (*data.xindexes, *places):
        data = data.swap_dims({along[0]: "time"})
    if init_time is None:
        return data
    if "time" not in data.coords:
        raise IntervalError("init_time= needs valid times or lead times, but the data has neither.")
    start = times.parse_date(init_time, data["time"])
    leads = times.timedeltas(times.seconds(data["time"]) - times.seconds(start))
    data = data.assign_coords(lead_time=(data["time"].dims, leads))
    if "time" in data.dims:
        data = data.swap_dims(time="lead_time")
    return _forecast(data.rename(time="valid_time"), start)


def _forecast(data: xr.Dataset, init_time: Any) -> xr.Dataset:
    lead = data.variables["lead_time"]
    if lead.dtype.kind != "m":
        data = data.assign_coords(lead_time=(lead.dims, times.lead_times(lead)))
    data = _rename(data, {_find(data, _STARTS): "init_time"})
    if init_time is not None:
        if data.sizes.get("init_time", 1) > 1:
            raise IntervalError("init_time= says when one run began, but the data has several.")
        data = data.isel(init_time=0, missing_dims="ignore").assign_coords(
            init_time=times.parse_date(init_time, data.coords.get("valid_time"))
        )
    if "init_time" not in data.coords:
        if "valid_time" not in data.coords:
            raise IntervalError(
                "The data has lead times but no start. Pass standardize(init_time='2023-05-15T18')."
            )
        first = times.seconds(data["valid_time"]).flat[0] - times.seconds(data["lead_time"]).flat[0]
        data = data.assign_coords(init_time=times.dates(first, data["valid_time"]))
    return with_valid_time(data)


def with_valid_time(data: xr.Dataset) -> xr.Dataset:
    """Set a forecast's ``valid_time`` from its ``init_time`` and ``lead_time``."""
    start, lead = data.variables["init_time"], data.variables["lead_time"]
    first, later = (xr.Variable(axis.dims, times.seconds(axis)) for axis in (start, lead))
    valid, bounds = first + later, time_bounds(data)
    valid = xr.Variable(valid.dims, times.dates(valid.values, start), {"standard_name": "time"})
    data = updated(data, {}, {"valid_time": valid})
    data.variables["init_time"].attrs = {"standard_name": "forecast_reference_time"}
    data.variables["lead_time"].attrs = {"standard_name": "forecast_period"}
    if bounds:
        dated = data.variables[bounds].size == 2 * valid.size
        data.variables["valid_time" if dated else "lead_time"].attrs["bounds"] = bounds
    return data


def static_heights(heights: xr.Variable, data: xr.Dataset) -> xr.Variable:
    """Heights without the dimensions along which GRIB, ``concat`` or ``groupby`` repeat them."""
    # GRIB pads a series at its ends, and a forecast after its start.
    moments = {dim: size // 2 * (dim == "time") for dim, size in heights.sizes.items()}
    if one := {dim: moments[dim] for dim in moments if dim in (*TIME_DIMS, "member")}:
        heights = heights.isel(one)
    places = {
        dim for key in ("lat", "lon") if key in data.coords for dim in data.variables[key].dims
    }
    extra = [dim for dim in heights.dims if dim not in {*places, "station", "region", "y", "x"}]
    if not places or not extra:
        return heights
    heights = heights.transpose(*extra, ...)
    merge, axes = partial(_one_copy, extra), list(range(len(extra)))
    if is_lazy(heights.data):
        copies = heights.data.rechunk(dict.fromkeys(axes, -1))
        merged = copies.map_blocks(merge, drop_axis=axes, dtype=heights.dtype)
        return xr.Variable(heights.dims[len(extra) :], merged, heights.attrs)
    try:
        return xr.Variable(heights.dims[len(extra) :], merge(heights.values), heights.attrs)
    except GridError:  # each has ground of its own, which some verbs can carry along
        return heights


def _one_copy(dims: list[Hashable], copies: Array) -> Array:
    axes = tuple(range(len(dims)))
    lowest, highest = np.fmin.reduce(copies, axes), np.fmax.reduce(copies, axes)
    if (highest - lowest > 0.01).any():
        raise GridError(f"The elevation differs along {dims}. Select one, or drop 'elevation'.")
    return highest
