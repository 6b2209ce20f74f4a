"""Totals, or means, over a window that moves on with every step."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import IntervalError
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import float_type, is_lazy
from xdownscale.fields.coverage import coverage_attrs, coverage_name, coverage_of
from xdownscale.fields.spec import FieldSpec


@dataclass(frozen=True)
class RollingTotals:
    """The windows of ``length`` seconds that end with each step, and what they hold (``spec``).

    ``first`` is the first step of each, ``whole`` whether its steps fill it, and ``weights`` what
    each step counts for.
    """

    length: int
    spec: FieldSpec
    first: Array
    whole: Array
    weights: Array

    @classmethod
    def of(cls, variable: xr.DataArray, window: times.Duration) -> "RollingTotals":
        """For a variable in the standard form and in order. An instant stands for its step."""
        length, spec = times.duration(window), FieldSpec.of(variable)
        stamps = times.seconds(variable[times.time_axis(variable)])
        start, end = (np.atleast_1d(stamps + side) for side in intervals.offsets(variable))
        if spec.statistic == "point":
            start = end - (times.regular_step(end) or 0)
        steps, last = end - start, np.arange(end.size)
        first = np.minimum(np.searchsorted(start, end - length), last)
        breaks = np.append(0, np.cumsum(start[1:] != end[:-1]))
        whole = (start[first] == end - length) & (breaks[first] == breaks)
        if not steps.all() or (length % steps).any() or not whole.any():
            found = " and ".join(f"{step / times.HOUR:g}" for step in np.unique(steps)[:4])
            raise IntervalError(
                f"A window of {window} must be filled by whole, consecutive steps, and the "
                f"{end.size} values of {variable.name!r} cover {found} h each. Choose a multiple "
                "of the step, no longer than the data; or make regular steps with accumulate."
            )
        total = spec.statistic == "sum"
        if (steps < length).any():
            spec = replace(spec, statistic="sum" if total else "mean", hours=length / times.HOUR)
        return cls(length, spec, first, whole, np.ones(end.size) if total else steps / length)

    def __call__(self, values: Array) -> Array:
        """Roll along the last axis. A window that lacks any value is missing."""
        known = np.isfinite(values)
        total = self._sums(np.where(known, values, 0) * self.weights)
        whole = self.whole if known.all() else self.whole & (self._sums(~known) == 0)
        return np.where(whole, total, np.nan).astype(values.dtype)

    def _sums(self, values: Array) -> Array:
        running = np.insert(values.cumsum(axis=-1), 0, 0, axis=-1)
        return running[..., 1:] - running[..., self.first]


def rolled(variable: xr.DataArray, window: times.Duration) -> xr.DataArray:
    """The variable over the window that ends with each step, unless it covers as much already."""
    if (FieldSpec.of(variable).hours or 0) * times.HOUR >= times.duration(window):
        return variable
    axis, name = str(times.time_axis(variable)), str(variable.name)
    rolling = RollingTotals.of(variable, window)
    values = variable.variable.astype(float_type(variable), copy=False)
    if is_lazy(values.data):
        values = values.chunk({dim: -1 if dim == axis else "auto" for dim in values.dims})
    values = xr.apply_ufunc(
        rolling,
        values,
        input_core_dims=[[axis]],
        output_core_dims=[[axis]],
        dask="parallelized",
        output_dtypes=[values.dtype],
    )
    end = intervals.offsets(variable)[1]
    coords = intervals.interval_coords(name, variable[axis], end - rolling.length, end)
    result = variable.copy(data=values.transpose(*variable.dims).data).assign_coords(coords)
    if (coverage := coverage_of(variable, name)) is not None and axis in coverage.dims:
        least: Any = coverage
        for back in range(1, int((np.arange(end.size) - rolling.first).max()) + 1):
            earlier = np.maximum(np.arange(end.size) - back, rolling.first)
            least = np.minimum(least, coverage[{axis: earlier}])
        result.coords[coverage_name(name)] = least.dims, least.data, coverage_attrs(name)
    return result.assign_attrs(cell_methods=f"time: {rolling.spec.statistic}")
