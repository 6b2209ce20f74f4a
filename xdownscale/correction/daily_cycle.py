"""The bias of a simulation's daily cycle, which a mapping of all hours together cannot remove."""

from dataclasses import replace

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.correction import curves
from xdownscale.correction.mapper import MONTH_OF_DAY, columns, map_series, reduce_series
from xdownscale.correction.time_order import blend_of_months
from xdownscale.fields import intervals
from xdownscale.fields.times import DAY, HOUR, Dates

CYCLE_DIMS = ("group", "hour")  # the groups are the twelve months


def interval_ends(variable: xr.DataArray, dates: Dates) -> Dates:
    """The dates with the hour at which each interval ends, however its record is stamped."""
    end = intervals.offsets(variable)[1].flat[0] if intervals.interval_known(variable) else 0
    return replace(dates, key=dates.key + end)


def hour_of(dates: Dates) -> Array:
    """The hour of the day, from 0 to 23."""
    return dates.key % DAY // HOUR


def daily_bias(
    simulated: xr.Variable, dates: Dates, observed: xr.Variable, observed_dates: Dates
) -> xr.Variable:
    """The observed daily cycle less the simulated one, for each month and each of the 24 hours.

    The two records have the same hours of the day. Those between them are interpolated.
    """
    shared = np.unique(hour_of(dates))
    bias = _means(observed, observed_dates, shared) - _means(simulated, dates, shared)
    bias = bias - bias.sum("hour") / bias.count("hour").clip(min=1)
    weights = [np.interp(np.arange(24), shared, row, period=24) for row in np.eye(shared.size)]
    values = bias.fillna(0).transpose(..., *CYCLE_DIMS)
    return xr.Variable(values.dims, np.einsum("...s,sh->...h", values.values, weights).astype("f4"))


def _means(data: xr.Variable, dates: Dates, hours: Array) -> xr.Variable:
    """The mean at these hours in each month, or NaN where there are too few values."""
    slot = MONTH_OF_DAY[dates.day] * 24 + hour_of(dates)
    slots = [np.flatnonzero(slot == 24 * month + hour) for month in range(12) for hour in hours]

    def average(series: Array) -> Array:
        means = [curves.mean(columns(series, index).astype(float)) for index in slots]
        return np.stack(means, axis=1).reshape(-1, 12, hours.size)

    return reduce_series(average, data, {"group": 12, "hour": hours.size}, float)


def without_daily_bias(data: xr.Variable, dates: Dates, bias: xr.Variable) -> xr.Variable:
    """The data plus its :func:`daily_bias`, blended between the two nearest months."""
    (earlier, share), hour = (x[dates.day] for x in blend_of_months(False)), hour_of(dates)

    def add(series: Array, result: Array, table: Array) -> None:
        first, second = table[:, earlier, hour], table[:, (earlier + 1) % 12, hour]
        result[:] = series + first + share.astype(table.dtype) * (second - first)

    return map_series(add, data, [bias], CYCLE_DIMS)
