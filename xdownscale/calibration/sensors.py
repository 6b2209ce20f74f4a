"""Finds observations that no weather explains: sensors that are stuck, and wild values."""

import numpy as np

from xdownscale._support import Array
from xdownscale.fields.times import DAY

STUCK, WILD = "stuck", "wild"
_REPEATS = 6  # equal values in a row, over a day or more
_DRY_WHEN_WET = 12  # zeros in a row for which the forecast gave a chance of 3 in 4 of more
_WILD_SCORE = 12.0  # logistic scales from the usual error: about 1 value in 80,000
_WILD_SCATTER, _WILD_OFFSET = 5.0, 16.0  # the same, for the medians of a whole record


def faults(
    times: Array, truth: Array, location: Array, scale: Array, *, censored: bool
) -> dict[str, Array]:
    """Which observations are stuck and which are wild.

    The arrays are shaped (time, point) and on the scale of the error model, and may have gaps.
    ``location`` and ``scale`` are what the forecasts expected.
    """
    scores = (truth - (np.maximum(location, 0) if censored else location)) / scale
    stuck = _stuck(times, truth, location > np.log(3) * scale if censored else None)
    scores = np.where(stuck, np.nan, scores)
    usual = median(scores)
    scores = np.abs(scores - usual)
    scatter = median(scores)
    wild = scores > _WILD_SCORE * np.maximum(scatter, 1)
    wild |= np.isfinite(scores) & ((scatter > _WILD_SCATTER) | (np.abs(usual) > _WILD_OFFSET))
    return {STUCK: stuck, WILD: wild}


def median(values: Array) -> Array:
    """The median of each column; 0 for one with fewer than five values, which can say nothing."""
    count = np.isfinite(values).sum(0)
    middle = np.take_along_axis(np.sort(values, 0), count[None] // 2, 0)[0]
    return np.where(count >= 5, middle, 0)


def _stuck(times: Array, truth: Array, wet_expected: Array | None) -> Array:
    """Runs of one value that last too long. Zeros count only where more was expected."""
    points, rows = np.nonzero(np.isfinite(truth).T)
    values = truth[rows, points]
    begins = np.r_[True, (values[1:] != values[:-1]) | (points[1:] != points[:-1])][: rows.size]
    run, first = np.cumsum(begins) - 1, np.flatnonzero(begins)
    length = np.bincount(run)
    faulty = length >= _REPEATS
    if wet_expected is not None:
        missed = np.bincount(run, wet_expected[rows, points])
        dry_when_wet = (missed >= _DRY_WHEN_WET) & (values[first] == 0)
        faulty = np.where(values[first] < 0.6, dry_when_wet, faulty)  # a gauge's first steps repeat
    faulty &= times[rows[first + length - 1]] - times[rows[first]] >= DAY
    stuck = np.zeros(truth.shape, bool)
    stuck[rows, points] = faulty[run]
    return stuck
