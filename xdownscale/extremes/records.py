"""Long records: reading them, the time that they observed, and functions over all their points."""

from collections.abc import Callable, Mapping

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import InputError, IntervalError, MissingVariableError, choices
from xdownscale.fields import intervals, times
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.spec import ESTIMATE
from xdownscale.ops.series import time_series, time_varying_names, whole_series
from xdownscale.ops.space import static_coords
from xdownscale.ops.standardize import standard_dataset

SIGNS = {"upper": 1, "lower": -1}
_BLOCK = 1 << 21  # values handled at a time
_MONTH_DAYS = np.array([31, 28.2425, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_NEIGHBOURS = 25  # reports that show how often a station reported at the time


def read_record(data: xr.Dataset | xr.DataArray, tail: str) -> xr.Dataset:
    """The variables along time, in the standard form and in order."""
    if tail not in SIGNS:
        raise InputError(f"Unknown tail {tail!r}. {choices(tail, SIGNS)}")
    record = time_series(standard_dataset(data), "the record")
    if not (names := time_varying_names(record)):
        raise MissingVariableError(f"None of {[*record.data_vars]} has numbers along time.")
    for name in names:
        if estimate := record.variables[name].attrs.get(ESTIMATE):
            raise InputError(
                f"{name!r} holds each time's {estimate}, as its attribute {ESTIMATE!r} says. That "
                "does not have the extremes of weather. Pass members, from predict(members=20)."
            )
    return record.set_coords({"elevation"} & set(record.data_vars))[names]


def record_result(fields: Mapping[str, xr.Variable], record: xr.Dataset, step: str) -> xr.Dataset:
    """``fields`` on the points of ``record``, with ``step`` added to its history."""
    result = xr.Dataset(fields, static_coords(record, set(record.dims) - {"time"}))
    return add_cf_metadata(result, record.attrs, step)


class Timeline:
    """The times of one variable, which may have gaps, and how much time each of its values saw."""

    def __init__(self, variable: xr.DataArray) -> None:
        stamps = intervals.calendar_dates(variable)
        assert stamps is not None
        self.seconds, self.year = times.seconds(stamps), stamps.dt.year.values
        shortest = np.diff(self.seconds).min(initial=2**62)
        if shortest > 31 * times.DAY:
            raise IntervalError(
                f"The record has {stamps.size} times, and no two within a month of each other. "
                "Give the whole series, with a value for each month or more often."
            )
        # Stations change how often they report, so instants within a day need no regular step.
        self._reports = shortest < times.DAY and intervals.statistic(variable) == "point"
        share = np.ones(stamps.size)  # of its calendar month, for each value or second of reports
        if shortest < 28 * times.DAY:
            step = 1 if self._reports else _one_step(variable, self.seconds)
            share = step / times.DAY / stamps.dt.days_in_month.values
        self._shares = (np.eye(12)[stamps.dt.month.values - 1] * share[:, None]).astype(np.float32)

    def years(self, valid: Array) -> Array:
        """The years that each row has observed.

        Months of the year that a row never has are outside its season, so twenty winters are
        twenty years; other gaps are time that was not observed.
        """
        rows = valid[:1] if valid.all() else valid
        seen = [self._seconds_seen(row) for row in rows] if self._reports else rows
        months = np.asarray(seen, np.float32) @ self._shares
        season = (months > 0.05 * months.max(axis=1, keepdims=True)) * _MONTH_DAYS
        years = (months * _MONTH_DAYS).sum(axis=1) / np.maximum(season.sum(axis=1), 1)
        return np.broadcast_to(years, len(valid))

    def _seconds_seen(self, valid: Array) -> Array:
        """Each report stands for the usual time between the reports round it, up to a day."""
        from scipy.ndimage import percentile_filter

        seen, gaps = np.zeros(valid.size), np.diff(self.seconds[valid])
        if gaps.size >= _NEIGHBOURS:
            usual = percentile_filter(np.append(gaps, gaps[-1]), 25, _NEIGHBOURS)
            seen[valid] = np.minimum(usual, times.DAY)
        return seen


def _one_step(variable: xr.DataArray, seconds: Array) -> int:
    step = times.regular_step(seconds)
    if step is None:
        raise IntervalError("The record has no regular step. Bring it to one with accumulate.")
    if intervals.interval_known(variable):
        start, end = intervals.offsets(variable)
        shortest, longest = (end - start).min() / times.HOUR, (end - start).max() / times.HOUR
        if longest > 1.1 * shortest:
            raise IntervalError(
                f"The values of {variable.name!r} cover from {shortest:g} to {longest:g} h, and "
                f"levels need one interval. Bring them to one with accumulate('{longest:g}h')."
            )
    return step


def by_rows(
    function: Callable[[Array, Array], Array],
    data: xr.DataArray,
    limit: xr.Variable,
    sign: int,
    columns: int,
    check: Callable[[Array], None] | None = None,
) -> xr.Variable:
    """Apply a function of (point, time) values and each point's limit; it gives ``column``.

    The values are multiplied by ``sign`` first, so the function knows upper tails only. ``check``
    sees the results of all the points, or of each chunk's.
    """

    def run(values: Array, limits: Array) -> Array:
        shape = np.broadcast_shapes(values.shape[:-1], np.shape(limits))
        series = np.broadcast_to(values, (*shape, values.shape[-1])).reshape(-1, values.shape[-1])
        limits = np.broadcast_to(limits, shape).ravel().astype(values.dtype)
        step = max(1, _BLOCK // series.shape[1])
        parts = [
            function(np.multiply(series[i : i + step], sign, order="C"), limits[i : i + step])
            for i in range(0, len(series), step)
        ]
        table = np.concatenate(parts)
        if check:
            check(table)
        return table.reshape(*shape, columns)

    return xr.apply_ufunc(
        run,
        whole_series(data.variable),
        limit,
        input_core_dims=[["time"], []],
        output_core_dims=[["column"]],
        dask="parallelized",
        output_dtypes=[np.float64],
        dask_gufunc_kwargs={"output_sizes": {"column": columns}, "allow_rechunk": True},
        keep_attrs=False,
    )
