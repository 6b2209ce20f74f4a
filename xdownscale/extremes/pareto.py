"""Peaks over a threshold and their generalised Pareto distribution, for many samples at once.

A positive shape is a heavy tail. For a fixed ratio of shape to scale the likelihood has its
maximum in closed form (Grimshaw's reduction), so both the fit and its intervals are searches along
one line, which all rows make in step.
"""

from statistics import NormalDist

import numpy as np

from xdownscale._support import Array

MIN_PEAKS = 10
_TRIED = np.arange(-12.1, 15, 0.6)  # positions on the line: log(1 + shape * largest / scale)
_GOLDEN = (np.sqrt(5) - 1) / 2


def excesses(values: Array, threshold: Array, seconds: Array, separation: float) -> Array:
    """For each row, the largest excess of each event, padded with zeros.

    Values above the threshold belong to one event until they are more than ``separation`` apart.
    """
    row, column = np.divmod(np.flatnonzero(values > threshold[:, None]), values.shape[1])
    if not row.size:
        return np.zeros((len(values), 1))
    apart = (np.diff(row) > 0) | (np.diff(seconds[column]) > separation)
    starts = np.flatnonzero(np.append(True, apart))
    peaks, row = np.maximum.reduceat(values[row, column], starts), row[starts]
    place = np.arange(row.size) - np.searchsorted(row, row)
    padded = np.zeros((len(values), place.max() + 1))
    padded[row, place] = peaks.astype(np.float64) - threshold[row]
    return padded


def _nonzero(shape: Array) -> Array:
    return np.where(np.abs(shape) < 1e-9, 1e-9, shape)


def survival(excess: Array, scale: Array, shape: Array) -> Array:
    """The chance of a larger excess; zero beyond the end of a bounded tail."""
    shape = _nonzero(np.asarray(shape, np.float64))
    with np.errstate(divide="ignore", over="ignore"):
        return np.exp(-np.log1p(np.maximum(shape * excess / scale, -1)) / shape)


def excess_once_in(count: Array, scale: Array, shape: Array) -> Array:
    """The excess that one in ``count`` exceedances passes: the inverse of :func:`survival`."""
    shape = _nonzero(np.asarray(shape, np.float64))
    return scale * np.expm1(shape * np.log(count)) / shape


class Fit:
    """Maximum likelihood for each row of ``excess``, in which zeros are padding.

    Attributes
    ----------
    count, scale, shape
        For each row. The last two are NaN where there are too few values, or where the likelihood
        has no maximum with a shape above -1.
    """

    def __init__(self, excess: Array) -> None:
        self.count = (excess > 0).sum(axis=1)
        self._size = np.maximum(self.count, 1)
        self._unit = np.where(self.count > 0, excess.max(axis=1, initial=0), 1).astype(np.float64)
        self._excess = excess / self._unit[:, None]
        tried = np.array([self._profile(np.full(len(excess), at)) for at in _TRIED])
        inner = tried[1:-1]
        peaks = np.where((inner > tried[:-2]) & (inner >= tried[2:]), inner, -np.inf)
        best = peaks.argmax(axis=0)
        self._at = self._climb(_TRIED[best], _TRIED[best + 2])
        ratio, shape = self._parameters(self._at)
        found = np.isfinite(peaks.max(axis=0)) & (shape > -1) & (self.count >= MIN_PEAKS)
        self.shape = np.where(found, shape, np.nan)
        self.scale = self.shape / ratio * self._unit

    def _parameters(self, at: Array) -> tuple[Array, Array]:
        """The ratio of shape to scale at a position on the line, and the best shape for it."""
        ratio = _nonzero(np.expm1(at))
        shape = np.log1p(ratio[:, None] * self._excess).sum(axis=1) / self._size
        return ratio, np.where(self.count > 0, shape, ratio)

    def _profile(self, at: Array) -> Array:
        """The greatest log-likelihood at a position, with the shape held at -1 or above."""
        ratio, free = self._parameters(at)
        shape = np.maximum(free, -1)
        return -self._size * (np.log(shape / ratio) + free + free / shape)

    def _climb(self, low: Array, high: Array) -> Array:
        """Golden-section search."""
        best = low + _GOLDEN * (high - low)
        height = self._profile(best)
        for _ in range(30):
            other = low + high - best
            theirs = self._profile(other)
            worse = np.where(theirs > height, best, other)
            best, height = np.where(theirs > height, other, best), np.maximum(theirs, height)
            low, high = np.where(worse < best, worse, low), np.where(worse < best, high, worse)
        return best

    def interval(self, counts: Array, confidence: float) -> tuple[Array, Array]:
        """The profile-likelihood interval of :func:`excess_once_in`, for (row, level) counts."""
        floor = self._profile(self._at) - normal_width(confidence) ** 2 / 2
        left, right = (self._crossing(floor, end) for end in (-25.0, 25.0))
        low, high = np.full(counts.shape, np.inf), np.full(counts.shape, -np.inf)
        # The extremes of a level lie on the contour of the likelihood, so walk round that.
        for share in (1 - np.cos(np.linspace(0, np.pi, 33))) / 2:
            ratio, shape = self._parameters(left + share * (right - left))
            spare = np.maximum(-np.log(shape / ratio) - shape - 1 - floor / self._size, 1e-12)
            for sign in (-1, 1):
                moved = np.maximum(shape * np.exp(-_root(spare, sign)), -1)[:, None]
                level = excess_once_in(counts, moved / ratio[:, None], moved)
                low, high = np.minimum(low, level), np.maximum(high, level)
        unit = np.where(np.isnan(self.shape), np.nan, self._unit)[:, None]
        return low * unit, high * unit

    def _crossing(self, floor: Array, end: float) -> Array:
        inside, outside = self._at, np.full_like(self._at, end)
        for _ in range(16):
            middle = (inside + outside) / 2
            above = self._profile(middle) >= floor
            inside, outside = np.where(above, middle, inside), np.where(above, outside, middle)
        return inside


def _root(value: Array, sign: int) -> Array:
    """The solution of exp(w) - w - 1 = value that has this sign, by Newton's method."""
    root = sign * np.sqrt(2 * value)
    for _ in range(4):
        root -= (np.expm1(root) - root - value) / np.expm1(root)
    return root


def normal_width(confidence: float) -> float:
    """Half the width of a normal interval, in standard deviations."""
    return NormalDist().inv_cdf((1 + confidence) / 2)
