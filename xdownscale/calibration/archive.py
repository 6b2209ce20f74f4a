"""What an archive of forecasts and observations adds to the shipped error model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xdownscale._support import Array
from xdownscale.calibration import sensors
from xdownscale.calibration.error_model import Prediction
from xdownscale.calibration.inputs import HOURS_OF_DAY, ForecastSteps, hour_of_day
from xdownscale.calibration.kriging import Kriging, Sites
from xdownscale.calibration.pooling import PairsOfHour, fit_pooled, likelihood_slopes
from xdownscale.calibration.recent import MEMORIES, RecentErrors
from xdownscale.calibration.terms import ONE, Design, Term, Terms
from xdownscale.fields.times import DAY

#: The weight of each running mean of errors, until an archive of a year or two says better.
_USUAL_RECENT = {False: (0.15, 0.1, 0.3), True: (0.0, 0.0, 0.2)}  # by whether it is censored
_RECENT_SIZES = (0.15, 0.08, 0.04)
_SHORT_ARCHIVE = {False: 25, True: 50}  # days, at which each pair counts half
_RECENT_CASES = 500_000
_KEPT_TIMES = 64  # in a `History`
_PLAIN_BIAS, _ODD_BIAS, _GREATEST_ERROR = 4.0, 4.0, 4.0  # scales
_STD = np.pi / 3**0.5  # of a logistic distribution whose scale is 1

#: The last times observed, and the truth, location and scale then: (3, time, point).
History = tuple[Array, Array]
#: A point's index, what is wrong there, and the times at which it is.
Fault = tuple[int, str, Array]


@dataclass(frozen=True)
class Pairs:
    """The shipped model's predictions of past steps with the truth, on that model's scale."""

    prediction: Prediction
    truth: Array  # (step, point)
    censored: bool

    @property
    def known(self) -> Array:
        """Where there is both a forecast and an observation."""
        return np.isfinite(self.truth + self.prediction.location)

    def at(self, points: Array) -> "Pairs":
        """The pairs of the points that a mask picks."""
        return self if points.all() else self._mapped(lambda values: values[:, points])

    def placed(self, index: Array, size: int) -> "Pairs":
        """The pairs among ``size`` points, each at its ``index``. Those at -1 are left out."""

        def place(values: Array) -> Array:
            result = np.full((len(values), size + 1), np.nan, np.float32)
            result[:, index] = values
            return result[:, :size]

        return self._mapped(place)

    def _mapped(self, function: Callable[[Array], Array]) -> "Pairs":
        old = self.prediction
        predictors = {k: v if k == "lead" else function(v) for k, v in old.predictors.items()}
        prediction = Prediction(old.steps, function(old.location), function(old.scale), predictors)
        return Pairs(prediction, function(self.truth), self.censored)

    def by_time(self, *values: Array) -> tuple[Array, Array]:
        """The times observed, and means of (step, point) arrays for each: (array, time, point).

        Short leads count most, since their errors are the least random.
        """
        from scipy.sparse import csr_array

        times, rows = np.unique(self.prediction.steps.end, return_inverse=True)
        gather = csr_array((np.ones(rows.size, np.float32), (rows, np.arange(rows.size))))
        known = self.known
        weight = np.where(known, 1 / np.square(np.square(self.prediction.scale)), 0)
        with np.errstate(invalid="ignore"):
            sums = [gather @ np.where(known, weight * x, 0) for x in values]
            return times, np.stack(sums) / (gather @ weight)

    def errors(self, corrected: Prediction) -> tuple[Array, Array]:
        """The times observed, and a corrected prediction's errors there: (time, point).

        No error counts for more than a few of the shipped model's scales.
        """
        errors, limit = self.truth - corrected.location, _GREATEST_ERROR * self.prediction.scale
        if self.censored:  # a dry value says only that the truth was at most that
            slopes = likelihood_slopes(errors / corrected.scale, self.truth <= 0)
            errors = 3 * corrected.scale * slopes[0][0]
        times, errors = self.by_time(errors.clip(-limit, limit))
        return times, errors[0]

    def checked(self, earlier: History | None) -> tuple["Pairs", list[Fault], History]:
        """The pairs without faulty observations, the faults, and the history for the next check."""
        times, series = self.by_time(self.prediction.location, self.prediction.scale)
        rows = np.searchsorted(times, self.prediction.steps.end)
        observed = np.full(series.shape[1:], np.nan, np.float32)
        for row, truth, known in zip(rows, self.truth, self.known, strict=True):
            np.copyto(observed[row], truth, where=known)
        series = np.concatenate([observed[None], series])
        new = slice(-times.size, None)
        if earlier is not None:
            before = earlier[0] < times[0]
            times = np.concatenate([earlier[0][before], times])
            series = np.concatenate([earlier[1][:, before], series], axis=1)
        found = sensors.faults(times, *series, censored=self.censored)
        found = {reason: faulty[new] for reason, faulty in found.items()}
        truth = np.where(np.any([*found.values()], axis=0)[rows], np.nan, self.truth)
        kept = np.flatnonzero(np.isfinite(series[0]).any(1))[-_KEPT_TIMES:]
        faults = [
            (point, reason, times[new][faulty[:, point]])
            for reason, faulty in found.items()
            for point in np.flatnonzero(faulty.any(0)).tolist()
        ]
        return replace(self, truth=truth), faults, (times[kept], series[:, kept])


@dataclass(frozen=True)
class LocalCorrection:
    """Additions to the shipped model's location and log-scale, at the points of an archive.

    Attributes
    ----------
    coefficients, recent_weights
        Of the `Design`'s terms, and of the recent errors' terms. Each has those of the location
        and of the log-scale, shaped (hour, point, term).
    usual_error
        The standard deviation of each point's errors.
    """

    sites: Sites
    design: Design
    coefficients: tuple[Array, Array]
    recent_weights: tuple[Array, Array]
    recent: RecentErrors
    usual_error: Array
    kriging: Kriging

    @classmethod
    def fit(cls, pairs: Pairs, sites: Sites) -> Self:
        """Learn from pairs that are free of faults."""
        shipped, known = pairs.prediction, pairs.known
        predictors = {**shipped.predictors, "prominence": sites.prominence(sites)}
        design = Design.of(predictors, shipped.steps, known, pairs.censored)
        terms = design.terms(predictors, shipped.steps)
        unit = float(np.mean(shipped.scale, where=known))
        days = np.unique(shipped.steps.valid[known.any(1)] // DAY).size
        # Forecasts of one day err alike, and a few weeks may all have one kind of weather.
        worth = 0.6 * (days / known.any(1).sum()) ** 0.65
        worth *= days / (days + _SHORT_ARCHIVE[pairs.censored])
        if not pairs.censored:  # a bias that no weather gives, as in a deep valley, is believed
            bias = sensors.median(pairs.truth - shipped.location) / unit
            plain = float(np.mean(np.square(bias) * (np.abs(bias) > _PLAIN_BIAS)))
            network, point, hour = terms[0][0].sizes
            terms[0][0] = Term(ONE, ONE, (network, (point**2 + plain) ** 0.5, hour))
        found = _regression(pairs, terms, worth, unit)
        kriging = Kriging.fit(sites, found[0][..., :2].sum(-1).mean(0), _ODD_BIAS * unit)

        corrected = _corrected(shipped, terms, found)
        del terms  # whose scores are as large as the archive
        errors = pairs.errors(corrected)
        # In a short archive, the errors that a fit leaves seem to undo each other.
        worth *= min(days / 730, 1) ** 4
        recent_weights = _fit_recent(replace(pairs, prediction=corrected), errors, worth)
        recent = RecentErrors.empty(known.shape[1]).added(*errors)
        usual_error = _STD * np.mean(corrected.scale, axis=0, where=known)
        return cls(sites, design, found, recent_weights, recent, usual_error, kriging)

    def updated(self, pairs: Pairs) -> "LocalCorrection":
        """With the errors of newer pairs, at the same points, in its running means."""
        shipped = pairs.prediction
        predictors = {**shipped.predictors, "prominence": self.sites.prominence(self.sites)}
        terms = self.design.terms(predictors, shipped.steps)
        corrected = _corrected(shipped, terms, self.coefficients)
        return replace(self, recent=self.recent.added(*pairs.errors(corrected)))

    def _recent_effect(self, steps: ForecastSteps) -> tuple[Array, Array]:
        """What the last errors add to the location and the log-scale, at the fitted points."""
        means = self.recent.means(steps)
        shift, widening = (
            _sum(terms, weights, steps)
            for terms, weights in zip(_recent_terms(means, steps), self.recent_weights, strict=True)
        )
        # If a week's mean error exceeds a usual day's, the model or the site has changed.
        week = means[0, 1]
        changed = 1 - np.square(self.usual_error / np.maximum(np.abs(week), self.usual_error))
        return shift + changed * (week - shift), widening

    def at(self, targets: Sites, same: Array, cooling: Array) -> Callable[[Prediction], Prediction]:
        """The function that corrects the shipped model's prediction at any points.

        ``same`` is the fitted point that each is, or -1. ``cooling`` is taken from the forecast
        first, for the points' height above the model's ground.
        """
        weights, variance = self.kriging.weights(self.sites, targets, same)
        location, scale = (np.stack([weights @ hour for hour in x]) for x in self.coefficients)
        prominence = self.sites.prominence(targets)

        def correct(shipped: Prediction) -> Prediction:
            steps, moved = shipped.steps, shipped.location - cooling
            predictors = {**shipped.predictors, "location": moved, "prominence": prominence}
            terms = self.design.terms(predictors, steps)
            local = _corrected(replace(shipped, location=moved), terms, (location, scale))
            shift, widening = ((weights @ x.T).T for x in self._recent_effect(steps))
            squared = np.square(local.scale * np.exp(widening)) + variance / _STD**2
            return Prediction(steps, local.location + shift, np.sqrt(squared), {})

        return correct


def _fit_recent(pairs: Pairs, errors: tuple[Array, Array], worth: float) -> tuple[Array, Array]:
    """The weights of the running means of ``errors``, as they stood at the start of each run."""
    known = pairs.prediction
    runs = np.unique(known.steps.init)[:: -(-pairs.truth.size // _RECENT_CASES)]
    rows = np.isin(known.steps.init, runs)
    steps = known.steps[rows]
    terms = _recent_terms(RecentErrors.replayed(*errors, steps), steps)
    usual = np.zeros(len(terms[0]), np.float32)
    usual[: MEMORIES.size] = _USUAL_RECENT[pairs.censored]
    shift = sum(weight * term.score for weight, term in zip(usual, terms[0], strict=True) if weight)
    usually = Prediction(steps, known.location[rows] + shift, known.scale[rows], {})
    location, scale = _regression(Pairs(usually, pairs.truth[rows], pairs.censored), terms, worth)
    return location + usual, scale


def _recent_terms(means: Array, steps: ForecastSteps) -> tuple[Terms, Terms]:
    errors, freshness = means
    lead = np.log1p(steps.lead_days[:, None] / 2).astype(np.float32) - 0.5
    location = [Term(factor, mean, _RECENT_SIZES) for factor in (ONE, lead) for mean in errors]
    return location, [Term(ONE, freshness[1], _RECENT_SIZES)]


def _sum(terms: Terms, coefficients: Array, steps: ForecastSteps) -> Array:
    hours = hour_of_day(steps.end)
    hours = hours[:1] if (hours == hours[0]).all() else hours
    total = np.zeros((steps.end.size, coefficients.shape[1]), np.float32)
    product = np.empty_like(total)
    for column, (factor, score, _) in enumerate(terms):
        np.multiply(factor, coefficients[hours, :, column], out=product)
        total += product if score is ONE else np.multiply(product, score, out=product)
    return total


def _corrected(
    shipped: Prediction, terms: tuple[Terms, Terms], coefficients: tuple[Array, Array]
) -> Prediction:
    shift, widening = (_sum(*part, shipped.steps) for part in zip(terms, coefficients, strict=True))
    return Prediction(shipped.steps, shipped.location + shift, shipped.scale * np.exp(widening), {})


def _regression(
    pairs: Pairs, terms: tuple[Terms, Terms], worth: float, unit: float = 1.0
) -> tuple[Array, Array]:
    """The coefficients for every hour. An hour that was not observed takes its point's."""
    shipped, known = pairs.prediction, pairs.known
    hours = hour_of_day(shipped.steps.end)
    seen = np.unique(hours)
    weight = known * np.float32(worth)
    if pairs.censored:  # on the root's scale, an error matters in proportion to the amount
        amount = np.where(known, np.maximum(shipped.location, 0) + shipped.scale, 0)
        weight *= amount / np.mean(amount, where=known)
    by_hour = []
    for hour in seen:
        rows = slice(None) if seen.size == 1 else hours == hour
        sides = (pairs.truth, shipped.location, shipped.scale)
        truth, location, scale = (np.where(known[rows], x[rows], 1).T.copy() for x in sides)
        turned = _turned(terms, rows)
        by_hour.append(PairsOfHour(truth, location, scale, weight[rows].T.copy(), turned))
    sizes = [np.array([term.sizes for term in part]).T for part in terms]
    fitted = fit_pooled(by_hour, [sizes[0] * unit, sizes[1]], censored=pairs.censored)
    tables = [np.repeat(by_point[None], HOURS_OF_DAY, 0) for _, by_point in fitted]
    for table, (hourly, _) in zip(tables, fitted, strict=True):
        table[seen] = hourly
    return tables[0].astype(np.float32), tables[1].astype(np.float32)


def _turned(terms: tuple[Terms, Terms], rows: Array | slice) -> list[Terms]:
    """The terms at some steps, as (point, step). Those that shared a score still do."""
    arrays = {id(x): np.atleast_2d(x) for part in terms for term in part for x in term[:2]}
    turned = {key: (x[rows] if len(x) > 1 else x).T.copy() for key, x in arrays.items()}
    return [[Term(turned[id(a)], turned[id(b)], sizes) for a, b, sizes in part] for part in terms]
