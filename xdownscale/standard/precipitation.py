"""Turns rates, running totals and buckets into the amount that fell in each interval."""

import re
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import IntervalError
from xdownscale.fields import times
from xdownscale.fields.times import HOUR, Duration
from xdownscale.grids.grid import Grid
from xdownscale.standard.timing import UNKNOWN, Offsets, Timing, unknown_rate


def amounts(
    values: xr.Variable,
    attrs: dict[Any, Any],
    timing: Timing,
    *,
    rate: bool,
    accumulation: Duration | None,
) -> tuple[xr.Variable, Offsets]:
    """Amounts and their intervals, from ``values`` in mm, or in mm per second if a ``rate``."""
    interval = None
    if accumulation is None:
        interval = timing.recorded("tp") or timing.described(attrs)
    if accumulation is None and interval is None:
        if not rate and _from_ecmwf(attrs):
            accumulation = _ecmwf_accumulation(timing)
            interval = UNKNOWN
        else:
            interval = timing.from_spacing()
    if accumulation is not None:
        kind, length = _read_option(accumulation)
        if kind in ("running", "reset"):
            if rate:
                raise IntervalError(f"A rate cannot have accumulation={accumulation!r}. Omit it.")
            return _differences(values, timing, _origins(timing, length))
        interval = (0, length) if kind == "next" else timing.window(length)
    assert interval is not None
    start, end = (np.broadcast_to(side, timing.seconds.shape) for side in interval)
    if rate:
        if np.isnan(start).any():
            raise unknown_rate()
        return values * _along(values, timing, (end - start).astype(values.dtype)), interval
    origins = timing.seconds + start
    if np.unique(origins).size < np.unique(timing.seconds).size and np.all(end == 0):
        return _differences(values, timing, origins.astype(np.int64))  # bounds that share a start
    return values, interval


def _from_ecmwf(attrs: dict[Any, Any]) -> bool:
    """ECMWF's totals are in metres, and their spacing does not say what time they cover."""
    return attrs.get("units") == "m" or attrs.get("long_name") == "Total precipitation"


def _ecmwf_accumulation(timing: Timing) -> str | None:
    if timing.axis == "lead_time":
        return "running"
    if timing.step != HOUR:
        return None
    grid = Grid.of(timing.data) if "lat" in timing.data.coords else None
    era5_land = (
        grid is not None
        and grid.separable
        and np.allclose(np.diff(grid.axes[0].edges), 0.1, atol=1e-3)
    )
    return None if era5_land else "1h"


def _read_option(accumulation: Duration) -> tuple[str, int]:
    if accumulation == "running":
        return "running", 0
    parts = re.fullmatch(r"(reset|next) (.+)", str(accumulation))
    try:
        length = times.duration(parts[2] if parts else accumulation)
    except IntervalError:
        length = 0
    if length <= 0:
        raise IntervalError(
            f"Unknown accumulation {accumulation!r}. Use a duration such as '6h' for totals that "
            "end at their stamp, 'next 3h' for totals that start at it, 'running' for totals "
            "since the start, or 'reset 6h' for running totals that restart every six hours."
        )
    return (parts[1] if parts else "window"), length


def _origins(timing: Timing, period: int) -> times.Seconds:
    """When the running total at each stamp began."""
    if period:
        return (timing.seconds - 1) // period * period
    # A forecast's totals begin at lead 0; a series may have been cut from a longer run.
    return np.full_like(timing.seconds, 0 if timing.axis == "lead_time" else -(2**62))


def _differences(
    totals: xr.Variable, timing: Timing, origins: times.Seconds
) -> tuple[xr.Variable, Offsets]:
    """Subtract from each total the one before it that began at the same time."""
    stamps = timing.seconds
    order = np.argsort(stamps, kind="stable")
    previous = np.empty_like(order)
    previous[order] = np.concatenate([order[:1], order[:-1]])
    follows = (origins[previous] == origins) & (stamps[previous] < stamps)
    length = np.where(follows, stamps - stamps[previous], stamps - origins)
    unknown = (length <= 0) | (length > 2**61)
    if timing.axis == "time" and timing.step and not follows[order[0]]:
        unknown[order[0]] |= length[order[0]] != timing.step  # its start is not in the data
    if timing.axis in totals.dims:
        before = totals.isel({timing.axis: previous})
        totals = totals - before.where(_along(totals, timing, follows), 0)
    usual = length[~unknown].min() if not unknown.all() else np.nan
    return totals.where(_along(totals, timing, ~unknown)), (-np.where(unknown, usual, length), 0)


def _along(values: xr.Variable, timing: Timing, series: Any) -> xr.Variable:
    if timing.axis in values.dims:
        return xr.Variable(timing.axis, series)
    return xr.Variable((), series[0])
