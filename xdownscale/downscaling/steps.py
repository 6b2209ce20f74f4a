"""Finer steps in time: ``downscale(step=...)``.

Each variable is a run of periods: the time between two instants, or the interval of one value. A
kernel makes the new steps of one period from the values near it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.downscaling import daily_cycle, within
from xdownscale.downscaling.within import PeriodBlock, Periods, Refiner
from xdownscale.errors import IntervalError
from xdownscale.fields import intervals, times
from xdownscale.fields.atmosphere import solar_days
from xdownscale.fields.containers import float_type
from xdownscale.fields.coverage import coverage_name, coverage_of
from xdownscale.fields.directions import is_direction
from xdownscale.fields.noise import label_keys, mix
from xdownscale.fields.quantities import (
    Quantity,
    extremes_of,
    quantity_named,
    quantity_under_own_name,
)
from xdownscale.fields.slabs import Slab, for_each_slab, in_slab
from xdownscale.fields.spec import is_difference
from xdownscale.fields.times import HOUR, Duration, Seconds
from xdownscale.ops.coordinates import with_valid_time
from xdownscale.ops.instants import instant_lengths
from xdownscale.ops.series import time_series

_LONGEST_WAIT = 12 * HOUR  # instants further apart say nothing of the daily cycle
_LONGEST_MEAN = 3 * HOUR  # nor do longer means
_BAND_VALUES = 1 << 17  # of one step that are refined at a time, to stay in the cache
_BAND_ROWS = 32  # the fewest, as each band works out the sun for itself


def in_steps(data: xr.Dataset, step: Duration, seed: int) -> xr.Dataset:
    """Standard-form data at finer steps. Intervals are stamped at their end."""
    axis, length = times.time_axis(data), times.duration(step)
    if axis is None or axis not in data.dims:
        raise IntervalError(f"step={step!r} needs several times, but the data has no time axis.")
    data = time_series(data, axis=axis)
    names = [name for name in data.data_vars if axis in data[name].dims]
    spans = {name: _spans(data[name], axis, step) for name in names}
    stamps = _new_stamps(list(spans.values()), length, axis)
    eager = (data.variables[name] for name in names if not data.variables[name].chunks)
    nbytes = sum(x.nbytes / x.sizes[axis] for x in eager) * stamps.size
    require_memory(nbytes, f"The result at steps of {step}", "Chunk the data, or use less of it.")

    new = xr.Variable(axis, times.dates(stamps, data[axis]), data[axis].attrs)
    result = data.drop_dims(axis).assign_coords({axis: new})
    setting = _setting(data, axis)
    for name in names:
        variable, periods = data[name], Periods(*spans[name], stamps, length)
        instant = intervals.statistic(variable) == "point"
        kernel, reach = _kernel(variable, seed if "member" in variable.coords else None)
        result[name] = _refined(variable.variable, axis, periods, kernel, reach, setting)
        if not instant or intervals.interval_names(name)[0] in data.coords:
            result.coords.update(
                intervals.interval_coords(str(name), new, length * (instant - 1), 0)
            )
        if (share := coverage_of(data, name)) is not None and axis in share.dims:
            least = _refined(
                share, axis, periods, within.lesser if instant else within.repeated, 1, setting
            )
            result.coords[coverage_name(name)] = least
    return with_valid_time(result) if axis == "lead_time" else result


def _spans(variable: xr.DataArray, axis: str, step: Duration) -> tuple[Seconds, Seconds, Array]:
    """The start and end of a variable's values, and which of them go on to the next."""
    name, length, stamps = variable.name, times.duration(step), times.seconds(variable[axis])
    start, end = (stamps + side for side in intervals.offsets(variable))
    statistic, quantity = intervals.statistic(variable), _quantity(variable)
    joined, lengths = start[1:] == end[:-1], end - start
    if statistic == "point":
        waits = np.diff(stamps)
        joined = waits == instant_lengths(stamps, axis)[:-1]
        lengths = waits[joined]
    if length <= 0 or (lengths % length).any() or ((end - end[0]) % length).any():
        raise IntervalError(
            f"step={step!r} does not divide the steps of {name!r}, which are "
            f"{np.unique(lengths / HOUR).tolist()} h. Choose one that does; for longer steps, use "
            "accumulate."
        )
    if (start[1:] < end[:-1]).any():
        raise IntervalError(f"The intervals of {name!r} overlap. Keep one value for each time.")
    limit = {"point": _LONGEST_WAIT, "mean": _LONGEST_MEAN}.get(statistic, np.inf)
    if extremes_of(quantity.name) and lengths.max(initial=0) > max(limit, length):
        raise IntervalError(
            f"{name!r} has one {'instant' if statistic == 'point' else 'mean'} in "
            f"{lengths.max() / HOUR:g} h, which does not show the daily cycle. Use instants at "
            f"most {_LONGEST_WAIT // HOUR} h apart, or drop the variable."
        )
    return start, end, joined


def _new_stamps(spans: list[tuple[Seconds, Seconds, Array]], step: int, axis: str) -> Seconds:
    """Every step that any variable covers. A forecast has none before its start."""
    found = []
    for start, end, joined in spans:
        counts = np.maximum(
            (end - np.where(np.append(False, joined), np.roll(end, 1), start)), step
        )
        counts //= step
        require_memory(40.0 * counts.sum(), "The new time axis", "Choose a longer step.")
        back = np.repeat(np.cumsum(counts), counts) - 1 - np.arange(counts.sum())
        found.append(np.repeat(end, counts) - step * back)
    stamps = np.unique(np.concatenate(found))
    if ((stamps - stamps[0]) % step).any():
        raise IntervalError("The variables' steps do not line up. Choose a shorter step.")
    return stamps[stamps >= 0] if axis == "lead_time" else stamps


def _quantity(variable: xr.DataArray) -> Quantity:
    own = quantity_named(variable.name)
    row = None if own.units else quantity_under_own_name(variable.name, variable.attrs)
    if row is None:
        return own
    return row if variable.attrs.get("units") == row.units else replace(row, bounds=(0, np.inf))


def _kernel(variable: xr.DataArray, seed: int | None) -> tuple[Refiner, int]:
    """How a variable is refined, and how many values on each side that takes."""
    quantity, statistic = _quantity(variable), intervals.statistic(variable)
    change = is_difference(variable.attrs)
    if statistic == "point":
        if variable.dtype.kind != "f" or "flag_meanings" in variable.attrs:
            return within.nearer, 1
        if is_direction(variable.name, variable.attrs):
            return within.turning, 1
        if quantity.diurnal:
            return partial(
                within.by_sun, (-np.inf, np.inf) if change else quantity.bounds
            ), daily_cycle.REACH
        return within.straight, 1
    if statistic not in ("sum", "mean"):
        return within.repeated, 1
    shape: Refiner = within.even
    if quantity.is_amount and quantity.diurnal:
        shape = within.sunny
    elif quantity.trace is not None and not change:
        shape = partial(within.showery, seed)
    return partial(within.shared_out, shape, statistic == "mean"), 2


def _setting(data: xr.Dataset, axis: str) -> list[xr.Variable]:
    """The ``days``, ``lat``, ``lon`` and ``keys`` of a block."""
    days = xr.Variable((), 0.0)
    if axis == "lead_time":
        days = xr.Variable(data["init_time"].dims, solar_days(data["init_time"]))
    keys = xr.Variable((), 0)
    if "member" in data.coords:  # by the input's label and the draw, as in space
        parents = data.coords.get("source_member", data["member"])
        labels = np.ravel(label_keys(parents.values))
        draws = np.tril(labels[:, None] == labels).sum(1)
        keys = xr.Variable(parents.dims, mix(labels, draws).reshape(parents.shape))
    return [
        days,
        *(data[key].variable.to_base_variable().compute() for key in ("lat", "lon")),
        keys,
    ]


def _refined(
    variable: xr.Variable,
    axis: str,
    periods: Periods,
    kernel: Refiner,
    reach: int,
    setting: list[xr.Variable],
) -> xr.Variable:
    """One variable at the new stamps; chunk by chunk along time, if it is lazy."""
    setting = [x if {*x.dims} <= {*variable.dims} else xr.Variable((), 0) for x in setting]
    edges = np.cumsum([0, *variable.chunksizes.get(axis, [variable.sizes[axis]])])
    cuts = [0, *np.searchsorted(periods.stamps, periods.end[edges[1:-1] - 1], "right"), None]
    dtype, parts = float_type(variable), []
    for number in range(edges.size - 1):
        low, high = max(edges[number] - 2 * reach, 0), edges[number + 1] + 2 * reach
        own = replace(
            periods,
            start=periods.start[low:high],
            end=periods.end[low:high],
            joined=periods.joined[low : high - 1],
            stamps=periods.stamps[cuts[number] : cuts[number + 1]],
        )
        values = variable.isel({axis: slice(low, high)})
        parts.append(
            xr.apply_ufunc(
                partial(_refine_block, kernel, own, dtype),
                values.chunk({axis: -1}) if values.chunks else values,
                *setting,
                input_core_dims=[[axis], *[[]] * len(setting)],
                output_core_dims=[[axis]],
                exclude_dims={axis},
                dask="parallelized",
                output_dtypes=[dtype],
                dask_gufunc_kwargs={"output_sizes": {axis: own.stamps.size}},
            ).transpose(*variable.dims)
        )
    whole = parts[0] if len(parts) == 1 else xr.Variable.concat(parts, axis)
    encoding = {key: x for key, x in variable.encoding.items() if key == "grid_mapping"}
    return xr.Variable(whole.dims, whole.data, variable.attrs, encoding)


def _refine_block(
    kernel: Refiner, periods: Periods, dtype: Any, values: Array, *setting: Array
) -> Array:
    values = np.moveaxis(values, -1, 0).astype(dtype, copy=False)
    setting = tuple(np.array(x, ndmin=values.ndim - 1) for x in setting)
    source = periods.source
    result = np.empty((source.size, *values.shape[1:]), dtype)
    result[source < 0] = np.nan

    def refine(slab: Slab) -> None:
        block = PeriodBlock(values[slab], periods, *(in_slab(x, slab) for x in setting))
        out = result[slab]
        for index in np.unique(source[source >= 0]):
            rows = np.flatnonzero(source == index)
            if periods.start[index] == periods.end[index]:  # an instant is kept exactly
                out[rows[-1]], rows = block.values[index], rows[:-1]
            if rows.size:
                out[rows[0] : rows[-1] + 1] = kernel(block, index, periods.stamps[rows])

    _for_each_band(refine, result.shape, setting[1].shape)
    return np.moveaxis(result, 0, -1)


def _for_each_band(
    work: Callable[[Slab], None], shape: tuple[int, ...], latitudes: tuple[int, ...]
) -> None:
    """Work on bands of latitude, in which all the steps and members share their sun."""
    size = math.prod(shape)
    cut = [axis for axis, length in enumerate(latitudes, 1) if length > 1][:1]
    if cut and size > shape[0] * _BAND_VALUES:
        count = 2 * math.ceil(
            size / shape[0] / _BAND_VALUES / 2
        )  # even, so that threads share them
        size = size // shape[cut[0]] * max(math.ceil(shape[cut[0]] / count), _BAND_ROWS)
    for_each_slab(work, shape, size, whole=[axis for axis in range(len(shape)) if axis not in cut])
