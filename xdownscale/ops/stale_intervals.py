"""Tells whether xarray has summed or averaged values along time, which makes their interval wrong.

The evidence is what ``fields.marks`` left: a fingerprint of the values, or the dask graph. It is
circumstantial, so the only consequence is that the interval becomes unknown, and a verb asks.
"""

import math
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from xdownscale.fields import times
from xdownscale.fields.containers import is_lazy
from xdownscale.fields.intervals import stated_statistic
from xdownscale.fields.marks import FINGERPRINT, Fingerprint, at_hand, dask_steps, is_recomputed
from xdownscale.fields.timing import Offsets, Timing

_MANY_POINTS = 16  # among which real rain always has an isolated peak
_OVERSHOOT = 1.2  # what an interpolation in space may add to a peak
_RUNNING_LAYERS = ("cumsum", "nancumsum", "sliding_window_view", "move_")


def combined_over_time(
    field: xr.Variable, start: xr.Variable, timing: Timing, interval: Offsets
) -> bool:
    """Whether xarray may have made each value out of several times, since a verb gave it.

    ``coarsen``, ``rolling`` and ``cumsum`` keep the interval coordinates, of which ``start`` is the
    first, but make them wrong. For anything but an amount, ``rolling`` counts as smoothing.
    """
    stamps, before = timing.seconds, start.encoding.get(FINGERPRINT)
    is_sum = stated_statistic(field.attrs) == "sum"
    if before is None and is_sum and "original_shape" in start.encoding and is_recomputed(field):
        # A saved result has no fingerprint, but its coordinate shows whether stamps are gone.
        gone = [stamps.min() - 1] * (math.prod(start.encoding["original_shape"]) > stamps.size)
        before = Fingerprint(np.array([*gone, *stamps]))
    if before is None or not field.size:
        return False
    step, spaced = np.max(interval[1] - interval[0]), False
    if stamps.size < before.seconds.size:  # coarsened values look like every second or third one
        step = step if is_sum else max(step, times.spacings(before.seconds).min(initial=2**62))
        spaced = timing.least_gap > 1.5 * step
    inside = spaced and before.seconds.min() < stamps.min() < before.seconds.max()
    if inside and not np.isin(stamps, before.seconds).any():
        # The mean of an even number of stamps lies halfway between two.
        return is_sum or bool(np.isin(stamps - step // 2, before.seconds).all())
    if is_sum:
        changed = spaced or is_recomputed(field)
        return changed and _was_summed(at_hand(field), before, timing, step, spaced=spaced)
    return inside and _is_centred(before, timing, step) and _was_averaged(field, before, timing)


def summed_since_reading(field: xr.Variable, timing: Timing, interval: Offsets) -> bool:
    """Whether a provider's amounts, which xarray has recomputed, may be sums along time."""
    step, before = np.max(interval[1] - interval[0]), Fingerprint(timing.seconds)
    return bool(field.size) and _was_summed(field, before, timing, step, spaced=False)


def _is_centred(before: Fingerprint, timing: Timing, step: float) -> bool:
    """Whether the stamps lie in the middle of blocks of the old ones, as ``coarsen`` puts them."""
    return bool(2 * (timing.seconds.min() - before.seconds.min()) + step == timing.least_gap)


def _was_averaged(field: xr.Variable, before: Fingerprint, timing: Timing) -> bool:
    """Whether values at fewer stamps are new ones, and not a selection of the old."""
    if is_lazy((field := at_hand(field)).data):
        return any(name.startswith("reshape") for name, _ in dask_steps(field, before.layer))
    if not before.has_peaks_of(field, timing.axis):
        return is_recomputed(field)
    peaks = np.fmax.reduce(before.sample(field, timing.axis), axis=1)
    now, then = _peaks_now_and_then(peaks, timing.seconds, before)
    return not (np.array_equal(now, then) or (now.size > 2 and _is_in_line(now, then)))


def _was_summed(
    field: xr.Variable, before: Fingerprint, timing: Timing, step: float, *, spaced: bool
) -> bool:
    """Whether amounts over ``step`` seconds may have become sums over several stamps.

    ``spaced`` says that there are fewer stamps than before, and that they lie further apart.
    """
    if is_lazy(field.data):
        suspects = (*_RUNNING_LAYERS, "reshape") if spaced else _RUNNING_LAYERS
        return any(name.startswith(suspects) for name, _ in dask_steps(field, before.layer))
    order = np.argsort(timing.seconds)
    field = field.set_dims({timing.axis: order.size, **field.sizes})
    series, stamps = before.sample(field, timing.axis)[order], timing.seconds[order]
    if not spaced and _has_isolated_peak(series, np.diff(stamps) <= 1.5 * step):
        return False
    # A rolling sum has nothing for the first stamp.
    trimmed = stamps[0] > before.seconds.min() or np.isnan(series[0]).all()
    if before.has_peaks_of(field, timing.axis):
        peaks = np.fmax.reduce(series, axis=1)
        return _has_grown(peaks, stamps, before, trimmed=trimmed, spaced=spaced)
    if spaced:
        return stamps.size > 1 and (_is_centred(before, timing, step) or is_recomputed(field))
    change = np.diff(series, axis=0)
    if (change > 0).any(axis=1).sum() < 4:  # too little rain to tell
        return False
    never_falls = not (change < -1e-3).any()
    return never_falls or bool(trimmed and series.shape[1] >= _MANY_POINTS)


def _has_isolated_peak(series: NDArray[Any], adjacent: NDArray[np.bool_]) -> bool:
    """Whether a value exceeds the sum of its neighbours, as no sum over overlapping times can."""
    peaks = series[1:-1] > 1.001 * (series[:-2] + series[2:]) + 0.01
    return bool(peaks[adjacent[:-1] & adjacent[1:]].any())


def _has_grown(
    peaks: NDArray[Any], stamps: times.Seconds, before: Fingerprint, *, trimmed: bool, spaced: bool
) -> bool:
    """Whether the peaks exceed those of before, and were not merely moved, scaled or added to."""
    assert before.peaks is not None

    def exceeds(now: NDArray[Any], then: NDArray[Any]) -> bool:
        return bool((now > _OVERSHOOT * then + 1e-3).any())

    if np.fmax.reduce(peaks) > _OVERSHOOT * np.nansum(before.peaks):  # more than any sum of them
        return False
    ranked = [np.sort(np.nan_to_num(side)) for side in (peaks, before.peaks)]
    if peaks.size == before.peaks.size and not exceeds(*ranked):
        return False
    now, then = _peaks_now_and_then(peaks, stamps, before)
    if not exceeds(now, then):
        return False
    # Steady rain, or a few steps of it, is in line with its rolling sums too.
    unclear = spaced or np.ptp(then) == 0 or now.size < 4
    return not _is_in_line(now, then) or bool(trimmed and unclear)


def _peaks_now_and_then(
    peaks: NDArray[Any], stamps: times.Seconds, before: Fingerprint
) -> NDArray[np.float64]:
    """The new peaks and the old, at the stamps that have both."""
    assert before.peaks is not None
    _, ours, theirs = np.intersect1d(stamps, before.seconds, return_indices=True)
    pairs = np.array([peaks[ours], before.peaks[theirs]], float)
    return pairs[:, np.isfinite(pairs).all(axis=0)]


def _is_in_line(now: NDArray[Any], then: NDArray[Any]) -> bool:
    """Whether values are the old ones, scaled or added to."""
    slope = np.ptp(now) / (np.ptp(then) or math.inf)
    return np.allclose(now - now.min(), slope * (then - then.min()), rtol=1e-4, atol=1e-3)
