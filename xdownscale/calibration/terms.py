"""The predictors of a local correction: season, lead, the forecast itself, and the user's own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from xdownscale._support import Array
from xdownscale.calibration.inputs import ForecastSteps
from xdownscale.fields.times import DAY

_YEAR, _SEASON_BINS = 365.2425 * DAY, 73
_SEASON_WIDTH, _ENOUGH_DAYS = 25.0, 8.0  # days
_SAMPLE = 200_000
#: How far coefficients are expected to lie from zero in the network, at a point and at an hour.
#: Those of the location are in units of the errors' scale.
_BIAS, _SEASONAL = (0.2, 0.25, 0.15), (0.5, 0.3, 0.3)
_CYCLE, _MINOR = (0.22, 0.18, 0.18), (0.15, 0.06, 0.06)
_HEIGHT = (1.0, 0.01, 0.01)
_WIDTH, _WIDTH_MINOR = (0.15, 0.1, 0.06), (0.06, 0.03, 0.03)
ONE = np.ones((1, 1), np.float32)


class Term(NamedTuple):
    """A predictor of the regression: a ``factor`` (step, 1) times a ``score`` (step, point).

    Both may be broadcast. They are kept apart because many terms share a few scores, and the
    products of a long archive would fill the memory. ``sizes`` says how far the term's coefficient
    is expected to lie from zero in the network, at a point and at an hour.
    """

    factor: Array
    score: Array
    sizes: tuple[float, float, float]


Terms = list[Term]


@dataclass(frozen=True)
class Design:
    """What the archive held: the range of each predictor, and the seasons.

    Attributes
    ----------
    ranges
        By predictor: its least and greatest value, its mean and its standard deviation. Values
        beyond the range count as its end, and missing ones as the mean.
    seasons
        For each five days of the year, from 0 to 1: how well the archive knows that season. Terms
        that may belong to a season fade outside it.
    flexible
        Whether slopes may bend and change with the season. That takes a whole year of pairs, and
        does not help with rain or wind.
    """

    ranges: Mapping[str, Array]
    seasons: Array
    flexible: bool

    @classmethod
    def of(
        cls, predictors: Mapping[str, Array], steps: ForecastSteps, paired: Array, censored: bool
    ) -> Self:
        """Describe the cases that are ``paired``. A predictor that never varies is left out."""
        cases = np.flatnonzero(paired)
        if cases.size > _SAMPLE:
            cases = np.random.default_rng(0).choice(cases, _SAMPLE)
        index, ranges = np.unravel_index(cases, paired.shape), {}
        for name, values in predictors.items():
            known = np.broadcast_to(values, paired.shape)[index].astype(float)
            known = known[np.isfinite(known)]
            if known.size and known.std() > 1e-4 * (1 + abs(known.mean())):
                ranges[name] = np.array([known.min(), known.max(), known.mean(), known.std()])
        days = np.unique(steps.valid[paired.any(1)] // DAY) * DAY / _YEAR
        apart = (days[:, None] - (np.arange(_SEASON_BINS) + 0.5) / _SEASON_BINS + 0.5) % 1 - 0.5
        nearby = np.exp(-0.5 * np.square(apart * 365 / _SEASON_WIDTH)).sum(0)
        seasons = 1 - np.exp(-nearby / _ENOUGH_DAYS)
        return cls(ranges, seasons, bool(seasons.min() > 0.9) and not censored)

    def scores(self, predictors: Mapping[str, Array]) -> dict[str, Array]:
        """The predictors as standard scores. One that is absent is 0."""
        scores = {}
        for name, limits in self.ranges.items():
            least, most, mean, deviation = limits.tolist()
            values = np.asarray(predictors.get(name, [[mean]]), np.float32)
            scores[name] = np.nan_to_num((values.clip(least, most) - mean) / deviation, copy=False)
        return scores

    def terms(self, predictors: Mapping[str, Array], steps: ForecastSteps) -> tuple[Terms, Terms]:
        """The terms of the location, and of the logarithm of the scale.

        The first two are the bias that lasts, and the bias of the seasons that the archive knows.
        """
        scores, year = self.scores(predictors), (steps.valid / _YEAR % 1)[:, None]
        known = self.seasons[(year * _SEASON_BINS).astype(int)].astype(np.float32)
        angle = (2 * np.pi * year).astype(np.float32)
        annual = [known * np.sin(angle), known * np.cos(angle)]
        half_yearly = [known * np.sin(2 * angle), known * np.cos(2 * angle)]

        def taken(name: str) -> list[Array]:
            return [scores.pop(name)] if name in scores else []

        lead, width, slope, height = map(taken, ("lead", "scale", "location", "prominence"))
        others = list(scores.values())
        spreads = [scores[name] for name in ("spread", "disagreement") if name in scores]

        location = [Term(ONE, ONE, _BIAS), Term(known, ONE, _SEASONAL)]
        location += _products(annual, [ONE], _CYCLE) + _products([known], slope, _CYCLE)
        location += _products(half_yearly, [ONE], _MINOR) + _products([known], others, _MINOR)
        location += _products([ONE], height, _HEIGHT)
        if self.flexible:
            location += _products([known * wave for wave in annual], [*slope, *others], _MINOR)
            location += _products([known**2], [score**2 for score in slope], _MINOR)
        scale = _products([ONE, known], [ONE], _WIDTH) + _products(annual, [ONE], _WIDTH_MINOR)
        scale += _products([known], [*slope, *width, *spreads], _WIDTH_MINOR)
        for grown in lead:
            location += _products([grown * known], [ONE, *slope], _CYCLE)
            location += _products([grown * wave for wave in annual], [ONE], _CYCLE)
            location += [Term(grown**2 * known, ONE, _MINOR)]
            location += _products([grown * known], others, _MINOR)
            scale += [Term(grown * known, ONE, _WIDTH_MINOR)]
        return location, scale


def _products(
    factors: list[Array], scores: list[Array], sizes: tuple[float, float, float]
) -> Terms:
    return [Term(factor, score, sizes) for score in scores for factor in factors]
