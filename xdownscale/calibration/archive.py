"""What an archive of forecasts and observations adds to the shipped error model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from xdownscale._support import Array
from xdownscale.calibration import sensors
from xdownscale.calibration.cases import HOURS_OF_DAY, ForecastSteps, hour_of_day
from xdownscale.calibration.error_model import Prediction
from xdownscale.calibration.kriging import Kriging, Sites
from xdownscale.calibration.pooling import Cases, fit_pooled, likelihood_slopes
from xdownscale.calibration.recent import MEMORIES, RecentErrors
from xdownscale.calibration.terms import Design, Terms
from xdownscale.fields.times import DAY

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The weight of each running mean of errors, until an archive of a year or two says better.
_USUAL_RECENT = {False: (0.15, 0.1, 0.3), True: (0.0, 0.0, 0.2)}  # by whether it is censored
_RECENT_SPREADS = (0.15, 0.08, 0.04)
_SHORT_ARCHIVE = {False: 25, True: 50}  # days, at which each pair counts half
_RECENT_CASES = 500_000
_KEPT_TIMES = 64  # of the observations, so that a sensor that sticks later is noticed
_PLAIN_BIAS, _ODD_BIAS, _GREATEST_ERROR = 4.0, 4.0, 4.0  # scales
_STD = np.pi / 3**0.5  # of a logistic distribution whose scale is 1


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

        Short leads count most, since their errors hold least chance.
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

    def checked(self, earlier: tuple[Array, Array] | None) -> tuple["Pairs", "SensorCheck"]:
        """Without the faulty observations. ``earlier`` is the last check's ``history``."""
        times, series = self.by_time(self.prediction.location, self.prediction.scale)
        rows = np.searchsorted(times, self.prediction.steps.end)
        observed = np.full(series.shape[1:], np.nan, np.float32)
        steps, points = np.nonzero(self.known)
        observed[rows[steps], points] = self.truth[steps, points]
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
        check = SensorCheck(times[new], found, (times[kept], series[:, kept]))
        return replace(self, truth=truth), check


@dataclass(frozen=True)
class SensorCheck:
    """The faults found, by reason (time, point), and the last times with what was seen then."""

    times: Array
    faults: Mapping[str, Array]
    history: tuple[Array, Array]


@dataclass(frozen=True)
class LocalCorrection:
    """Additions to the shipped model's location and log-scale, at the points of an archive.

    Attributes
    ----------
    lasting, passing
        The coefficients of the `Design`'s terms, and of the recent errors' terms. Each has those
        of the location and of the log-scale, shaped (hour, point, term).
    usual_error
        The standard deviation of each point's errors.
    """

    sites: Sites
    design: Design
    lasting: tuple[Array, Array]
    passing: tuple[Array, Array]
    recent: RecentErrors
    usual_error: Array
    kriging: Kriging

    @classmethod
    def fit(cls, pairs: Pairs, sites: Sites) -> Self:
        """Learn from pairs that are free of faults."""
        shipped, known = pairs.prediction.knowing(prominence=sites.prominence(sites)), pairs.known
        design = Design.of(shipped.predictors, shipped.steps, known, pairs.censored)
        terms = design.terms(shipped.predictors, shipped.steps)
        unit = float(np.mean(shipped.scale, where=known))
        days = np.unique(shipped.steps.valid[known.any(1)] // DAY).size
        # Forecasts of one day err alike, and a few weeks may all have one kind of weather.
        worth = 0.6 * (days / known.any(1).sum()) ** 0.65
        worth *= days / (days + _SHORT_ARCHIVE[pairs.censored])
        if not pairs.censored:  # a bias that no weather gives, as in a deep valley, is believed
            bias = sensors.median(pairs.truth - shipped.location) / unit
            plain = float(np.mean(np.square(bias) * (np.abs(bias) > _PLAIN_BIAS)))
            one, (network, point, hour) = terms[0][0]
            terms[0][0] = one, (network, (point**2 + plain) ** 0.5, hour)
        lasting = _regression(pairs, terms, worth, unit)
        kriging = Kriging.fit(sites, lasting[0][..., :2].sum(-1).mean(0), _ODD_BIAS * unit)

        corrected = Prediction(shipped.steps, *_corrected(shipped, terms, lasting), {})
        errors = pairs.errors(corrected)
        # In a short archive, the errors that a fit leaves seem to undo each other.
        worth *= min(days / 730, 1) ** 4
        passing = _fit_recent(replace(pairs, prediction=corrected), errors, worth)
        recent = RecentErrors.empty(known.shape[1]).added(*errors)
        usual_error = _STD * np.mean(corrected.scale, axis=0, where=known)
        return cls(sites, design, lasting, passing, recent, usual_error, kriging)

    def updated(self, pairs: Pairs) -> "LocalCorrection":
        """With the errors of newer pairs, at the same points, in its running means."""
        shipped = pairs.prediction.knowing(prominence=self.sites.prominence(self.sites))
        terms = self.design.terms(shipped.predictors, shipped.steps)
        corrected = Prediction(shipped.steps, *_corrected(shipped, terms, self.lasting), {})
        return replace(self, recent=self.recent.added(*pairs.errors(corrected)))

    def recent_effect(self, steps: ForecastSteps) -> tuple[Array, Array]:
        """What the last errors add to the location and the log-scale, at the fitted points."""
        means = self.recent.means(steps)
        shift, widening = (
            _sum(terms, coefficients, steps)
            for terms, coefficients in zip(_recent_terms(means, steps), self.passing, strict=True)
        )
        # A week's mean error beyond a usual day's is no chance: the model or the site has changed.
        week = means[0, 1]
        changed = 1 - np.square(self.usual_error / np.maximum(np.abs(week), self.usual_error))
        return shift + changed * (week - shift), widening

    def at(self, targets: Sites, same: Array, cooling: Array) -> "SpreadCorrection":
        """The correction at any points. ``same`` is the fitted point that each is, or -1."""
        weights, variance = self.kriging.weights(self.sites, targets, same)
        location, scale = (np.stack([weights @ hour for hour in x]) for x in self.lasting)
        prominence = self.sites.prominence(targets)
        return SpreadCorrection(self, (location, scale), weights, variance, prominence, cooling)


@dataclass(frozen=True)
class SpreadCorrection:
    """A local correction, carried to the points of one forecast.

    ``cooling`` is taken from the forecast first, for the points' height above the model's ground.
    """

    source: LocalCorrection
    lasting: tuple[Array, Array]
    weights: "csr_array"
    variance: Array
    prominence: Array
    cooling: Array

    def __call__(self, shipped: Prediction) -> tuple[Array, Array]:
        """The corrected location and scale."""
        source, steps, moved = self.source, shipped.steps, shipped.location - self.cooling
        shipped = replace(shipped, location=moved)
        predictors = shipped.knowing(location=moved, prominence=self.prominence).predictors
        location, scale = _corrected(shipped, source.design.terms(predictors, steps), self.lasting)
        shift, widening = ((self.weights @ x.T).T for x in source.recent_effect(steps))
        scale = np.square(scale * np.exp(widening)) + self.variance / _STD**2
        return location + shift, np.sqrt(scale)


def _fit_recent(pairs: Pairs, errors: tuple[Array, Array], worth: float) -> tuple[Array, Array]:
    """The weights of the running means of ``errors``, as they stood at the start of each run."""
    known = pairs.prediction
    runs = np.unique(known.steps.init)[:: -(-pairs.truth.size // _RECENT_CASES)]
    rows = np.isin(known.steps.init, runs)
    steps = known.steps[rows]
    terms = _recent_terms(RecentErrors.replayed(*errors, steps), steps)
    usual = np.zeros(len(terms[0]), np.float32)
    usual[: MEMORIES.size] = _USUAL_RECENT[pairs.censored]
    shift = sum(weight * values for weight, (values, _) in zip(usual, terms[0], strict=True))
    usually = Prediction(steps, known.location[rows] + shift, known.scale[rows], {})
    location, scale = _regression(Pairs(usually, pairs.truth[rows], pairs.censored), terms, worth)
    return location + usual, scale


def _recent_terms(means: Array, steps: ForecastSteps) -> tuple[Terms, Terms]:
    errors, freshness = means
    lead = np.log1p(steps.lead_days[:, None] / 2).astype(np.float32) - 0.5
    location = [*errors, *(errors * lead)]
    return [(x, _RECENT_SPREADS) for x in location], [(freshness[1], _RECENT_SPREADS)]


def _sum(terms: Terms, coefficients: Array, steps: ForecastSteps) -> Array:
    hours = hour_of_day(steps.end)
    hours = hours[:1] if (hours == hours[0]).all() else hours
    total = np.zeros((steps.end.size, coefficients.shape[1]), np.float32)
    for column, (values, _) in enumerate(terms):
        total += values * coefficients[hours, :, column]
    return total


def _corrected(
    shipped: Prediction, terms: tuple[Terms, Terms], coefficients: tuple[Array, Array]
) -> tuple[Array, Array]:
    shift, widening = (_sum(*part, shipped.steps) for part in zip(terms, coefficients, strict=True))
    return shipped.location + shift, shipped.scale * np.exp(widening)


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
    columns = [np.where(known, x, 1) for x in (pairs.truth, shipped.location, shipped.scale)]
    cases = []
    for hour in seen:
        rows = slice(None) if seen.size == 1 else hours == hour
        truth, location, scale, weights = (x[rows].T.copy() for x in (*columns, weight))
        stacks = [np.empty((len(truth), len(part), truth.shape[1]), np.float32) for part in terms]
        for stack, part in zip(stacks, terms, strict=True):
            for column, (values, _) in enumerate(part):
                stack[:, column] = np.broadcast_to(values, known.shape)[rows].T
        cases.append(Cases(truth, location, scale, weights, (stacks[0], stacks[1])))
    spreads = [np.array([spread for _, spread in part]).T for part in terms]
    fitted = fit_pooled(cases, [spreads[0] * unit, spreads[1]], censored=pairs.censored)
    tables = [np.repeat(by_point[None], HOURS_OF_DAY, 0) for _, by_point in fitted]
    for table, (by_hour, _) in zip(tables, fitted, strict=True):
        table[seen] = by_hour
    return tables[0].astype(np.float32), tables[1].astype(np.float32)
