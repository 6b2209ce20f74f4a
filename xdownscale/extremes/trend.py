"""The trend in a record's yearly extremes, and the record in the climate of one year."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from xdownscale._support import Array
from xdownscale.errors import InputError

MIN_YEARS = 10
_WHOLE = 0.8  # of a usual year's values, for a year's extreme to count
_CLEAR = 0.01  # the share of steady records in which a trend is found
_CLEAR_BEND, _CLEAR_STRETCH = 2.8, 2.0  # in standard errors


class _TrendValues(NamedTuple):
    """The trend in some years."""

    value: Array
    error: Array  # the standard error of its distance from the record's mean
    ignored: Array  # what a bend that is not clear would have added
    residuals: Array  # of the record's own yearly maxima


class Trend:
    """Least squares on each row's yearly maxima; on their logarithms, for a row that ``scales``.

    The trend is a line, or a parabola where it clearly bends. Where the scatter of the maxima round
    it clearly grows or shrinks, the tail is stretched too. Each row's figures are shaped (row, 1).

    Attributes
    ----------
    known
        Whether each row has enough whole years. The others have no trend.
    """

    def __init__(self, values: Array, valid: Array, year: Array, scales: bool) -> None:
        self._years, starts, self._index = np.unique(year, return_index=True, return_inverse=True)
        complete = valid.all()
        top = (np.maximum if complete else np.fmax).reduceat(values, starts, axis=1)
        held = np.add.reduceat(valid[:1] if complete else valid, starts, axis=1, dtype=np.int32)
        middle = held.shape[1] - 1 - (held > 0).sum(axis=1, keepdims=True) // 2
        usual = np.take_along_axis(np.sort(held), middle.clip(0), axis=1)
        used = (held >= _WHOLE * usual) & np.isfinite(top)
        self.known = used.sum(axis=1) >= MIN_YEARS
        self._used = used & self.known[:, None]
        self._count = np.maximum(self._sum(1), MIN_YEARS)
        self._logs = scales & self.known[:, None] & (self._sum(top <= 0) == 0)
        top = self._to_scale(np.where(self._used, top, 1).astype(np.float64))
        self._mean, self._centre = (self._sum(x) / self._count for x in (top, self._years))
        self._time = self._years - self._centre
        self._spread = np.maximum(self._sum(self._time**2), 1)
        self._slope = self._sum(top * self._time) / self._spread
        self._errors = top - self._mean - self._slope * self._time

    def _sum(self, values: Array | int) -> Array:
        return (values * self._used).sum(axis=1, keepdims=True)

    def _to_scale(self, values: Array) -> Array:
        if not self._logs.any():
            return values
        return np.where(self._logs, np.log(np.maximum(values, 1e-30)), values)

    def _from_scale(self, values: Array) -> Array:
        return np.exp(values, out=values.copy(), where=self._logs)

    def _variance(self, errors: Array) -> Array:
        """Never so small that rounding would pass for a trend."""
        return self._sum(errors**2) / (self._count - 2) + (1e-6 * self._mean) ** 2 + 1e-30

    def figures(self) -> tuple[Array, Array]:
        """The line's change in a year, and its p-value by Wallace's form of Student's t."""
        freedom = self._count - 2
        squared = self._slope**2 * self._spread / self._variance(self._errors)
        score = np.sqrt(freedom * np.log1p(squared / freedom))
        score *= (8 * freedom + 1) / (8 * freedom + 3)
        p = np.array([math.erfc(z / math.sqrt(2)) for z in score.flat])
        change = self._slope * np.where(self._logs, self._from_scale(self._mean), 1)
        return np.where(self.known, change[:, 0], np.nan), np.where(self.known, p, np.nan)

    def _curve(self, years: Array | float) -> _TrendValues:
        skew = self._sum(self._time**3) / self._spread

        def bend(time: Array) -> Array:
            return time**2 - skew * time - self._spread / self._count

        time, bent = years - self._centre, bend(self._time)
        size = np.maximum(self._sum(bent**2), 1)
        weight = self._sum(self._errors * bent) / size
        clear = weight**2 * size > _CLEAR_BEND**2 * self._variance(self._errors - weight * bent)
        errors, departure = self._errors - clear * weight * bent, weight * bend(time)
        leverage = time**2 / self._spread + clear * bend(time) ** 2 / size
        value = self._mean + self._slope * time + clear * departure
        error = np.sqrt(self._variance(errors) * leverage)
        return _TrendValues(value, error, ~clear * departure, errors)

    def _stretch(self, errors: Array) -> tuple[Array, Array, Array]:
        """The yearly growth of the errors' size: as it is applied, as found, and its error."""
        size = np.abs(errors)
        size = size / np.maximum(self._sum(size) / self._count, 1e-30) - 1
        found = self._sum(size * self._time) / self._spread
        variance = self._variance(size - found * self._time) / self._spread
        kept = 1 - _CLEAR_STRETCH**2 * variance / np.maximum(found**2, 1e-30)
        return found * kept.clip(0), found, np.sqrt(variance)

    def moved(self, values: Array, year: float) -> Array:
        """Each value as it would have been in the climate of ``year``."""
        then = self._curve(self._years)
        stretch = np.exp(self._stretch(then.residuals)[0] * (year - self._years))
        shift = self._curve(year).value - stretch * then.value
        result = self._from_scale(
            self._to_scale(values) * stretch[:, self._index] + shift[:, self._index]
        )
        return np.where(self._logs & (values <= 0), values, result).astype(values.dtype)

    def widened(self, levels: Array, reaches: Array, year: float, confidence: float) -> Array:
        """How far intervals reach below and above the ``levels``, with the trend's error added."""
        from scipy.special import stdtrit

        width, scores = stdtrit(self._count - 3, (1 + confidence) / 2), self._to_scale(levels)
        curve = self._curve(year)
        applied, found, unsure = self._stretch(curve.residuals)
        lever, sides = (scores - curve.value) * (year - self._centre), []
        for side, own in zip((-1, 1), reaches, strict=True):
            by_stretch = side * (found - applied) * lever + width * unsure * np.abs(lever)
            reach = np.hypot(width * curve.error, by_stretch.clip(0))
            by_chance, by_bend = (
                np.abs(self._from_scale(scores + side * part) - levels)
                for part in (reach, (side * curve.ignored).clip(0))
            )
            sides.append(np.hypot(own, by_chance) + by_bend)
        return np.array(sides)


def require_within_reach(years: Array, record: Array) -> None:
    """Refuse years further outside the record than it is long, and warn of those well outside."""
    first, last = int(record[0]), int(record[-1])
    beyond = np.maximum(first - years, years - last).max() / (last - first + 1)
    found = f"at={years.tolist()} lies outside the record, which runs from {first} to {last}"
    if beyond > 1:
        raise InputError(f"{found}. Choose a year in or near it, or use a climate model's run.")
    if beyond > 0.1:
        warnings.warn(f"{found}. The levels assume that its trend goes on.", stacklevel=3)


def warn_of_trend(name: object, trends: Array, p: Array, points: int, units: str) -> None:
    """Warn if any of these trends is clear, with false discoveries among ``points`` held down."""
    order = np.argsort(p)
    clear = np.flatnonzero(p[order] <= _CLEAR * np.arange(1, p.size + 1) / points)
    if clear.size:
        where = f" at {clear[-1] + 1} of {p.size} points, the clearest" if points > 1 else ""
        warnings.warn(
            f"The yearly extremes of {name!r} have a clear trend{where} of "
            f"{10 * trends[order[0]]:+.2g} {units} in ten years. These levels and their intervals "
            "are for a steady climate, which the record is not. Pass at= for those of one year's "
            "climate, or select a shorter period.",
            stacklevel=2,
        )
