"""Turns rates, running totals and buckets into the amount that was gathered in each interval."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import IntervalError
from xdownscale.fields import times, units
from xdownscale.fields.containers import elementwise
from xdownscale.fields.quantities import Quantity
from xdownscale.fields.timing import LONG_AGO, Offsets, Timing

# How far a running total may fall, in mm. GRIB rounds each step on its own, and the GFS's totals
# fall by several mm at single points.
_ROUNDING, _MODEL_ERROR = 2.0, 20.0


def unknown_rate(label: str) -> IntervalError:
    """The error for a rate that cannot be turned into an amount."""
    return IntervalError(
        f"{label!r} is a rate, and the data does not say over what time each value holds. Pass "
        "accumulation='6h' to open_dataset or standardize, with the length of one step, or "
        "accumulation='month'."
    )


def from_rate(
    label: str, values: xr.Variable, per_second: float, timing: Timing, interval: Offsets
) -> xr.Variable:
    """The amounts of mean rates, which ``per_second`` turns into standard units per second."""
    start, end = (np.broadcast_to(side, timing.seconds.shape) for side in interval)
    if np.isnan(start).any() or (start < LONG_AGO / 2).any():
        raise unknown_rate(label)
    factors = units.exact(per_second * (end - start)).astype(values.dtype)
    return values if (factors == 1).all() else values * _along(values, timing, factors)


def each_steps_own(
    label: str,
    totals: xr.Variable,
    timing: Timing,
    interval: Offsets,
    *,
    fall: str | None,
    quantity: Quantity,
) -> tuple[xr.Variable, Offsets]:
    """Subtract from each total the one before it that began at the same time, if there is one.

    ``fall`` says what becomes of a total that falls by more than rounding: ``"warn"`` where the
    file itself states the intervals, ``"raise"``, or None for a sum that may be negative.
    """
    stamps = timing.seconds
    start, end = (np.broadcast_to(side, stamps.shape) for side in interval)
    if np.isnan(start).any() or end.any():
        return totals, interval
    endless = start < LONG_AGO / 2
    origins = np.where(endless, LONG_AGO, stamps + np.rint(start).astype(np.int64))
    shared = times.spacings(origins).size < times.spacings(stamps).size
    if not (shared or endless.any() or (start == 0).any()):
        return totals, interval
    order = np.argsort(stamps, kind="stable")
    previous = np.empty_like(order)
    previous[order] = np.concatenate([order[:1], order[:-1]])
    follows = (origins[previous] == origins) & (stamps[previous] < stamps)
    length = np.where(follows, stamps - stamps[previous], stamps - origins)
    unknown = (length <= 0) | (~follows & endless)
    if timing.axis == "time" and timing.step and not follows[order[0]]:
        unknown[order[0]] |= length[order[0]] != timing.step  # its start is not in the data
    if timing.axis in totals.dims:
        before = totals.isel({timing.axis: previous})
        totals = totals - before.where(_along(totals, timing, follows), 0)
        if fall:
            clip = partial(
                _without_falls, label, quantity, _MODEL_ERROR if fall == "warn" else _ROUNDING
            )
            totals = totals.copy(data=elementwise(clip, totals, totals.dtype))
    usual = length[~unknown].min() if not unknown.all() else np.nan
    return totals.where(_along(totals, timing, ~unknown)), (-np.where(unknown, usual, length), 0)


def _without_falls(label: str, quantity: Quantity, limit: float, change: Array) -> Array:
    fall = -np.fmin.reduce(change, axis=None, initial=0)
    rounding, size = _ROUNDING * quantity.coarseness, f"{fall:.3g} {quantity.units}"
    if fall > limit * quantity.coarseness:
        raise IntervalError(
            f"{label!r} was read as a running total, but it falls by {size}. If it restarts, "
            "pass accumulation='reset 6h' or the like; if each value is one step's own, "
            "accumulation='1h'. If a code stands for no data, pass it as missing=."
        )
    if fall > rounding:
        warnings.warn(
            f"The running total {label!r} falls by up to {size} at "
            f"{(change < -rounding).sum()} point(s). Those steps are taken as 0.",
            stacklevel=2,
        )
    return np.maximum(change, 0)


def _along(values: xr.Variable, timing: Timing, series: Any) -> xr.Variable:
    if timing.axis in values.dims:
        return xr.Variable(timing.axis, series)
    return xr.Variable((), series[0])
