"""NASA's IMERG and TRMM satellite rain."""

import re

import xarray as xr

from xdownscale.errors import IntervalError
from xdownscale.fields import times
from xdownscale.fields.intervals import interval_coords
from xdownscale.fields.quantities import identify
from xdownscale.fields.times import DAY

_SPAN_ATTRS = ("BeginDate", "BeginTime", "EndDate", "EndTime")
_COVERAGE_ATTRS = ("time_coverage_start", "time_coverage_end")


def layout(data: xr.Dataset) -> xr.Dataset:
    """Give the data ordinary dates. IMERG calls its own Julian, though they count days in UTC."""
    stored = data.variables["time"].encoding if "time" in data.coords else {}
    since_1980 = re.match("seconds since 19[78]0", stored.get("units", ""))
    if stored.get("calendar") != "julian" or not since_1980:
        return _dates_in_attributes(data)
    dated = {}
    for key in [key for key in ("time", "time_bnds") if key in data.variables]:
        held = data.variables[key]
        stamps = times.dates(times.seconds(held))
        dated[key] = held.dims, stamps, held.attrs, {"source": held.encoding.get("source", "")}
    return data.assign(dated)


def _dates_in_attributes(data: xr.Dataset) -> xr.Dataset:
    """Give a day's or an hour's rain the time that only the file's attributes state."""
    if {"time", "valid_time", "lead_time", "step"} & {*data.coords, *data.dims}:
        return data
    attrs = dict(data.attrs)
    if set(_SPAN_ATTRS) <= set(attrs):
        span = [f"{attrs.pop(f'{s}Date')}T{attrs.pop(f'{s}Time')}" for s in ("Begin", "End")]
    else:
        span = [attrs.pop(key, "") for key in _COVERAGE_ATTRS]
    rain = [key for key in data.data_vars if identify(key) == "tp"]
    try:
        start, end = (times.seconds(times.parse_date(text)) for text in span)
    except IntervalError:
        return data
    end = -(-end // 60) * 60  # ends are written as 23:59:59
    if not rain or not 0 < end - start <= DAY:
        return data
    stamp = start // DAY * DAY if end - start == DAY else end
    time = xr.Variable("time", times.dates([stamp]))
    fields = {key: data[key].expand_dims("time") for key in rain}
    coords = interval_coords(str(rain[0]), time, start - stamp, end - stamp)
    result = data.assign(fields).assign_coords({"time": time, **coords})
    result.attrs = attrs
    return result
