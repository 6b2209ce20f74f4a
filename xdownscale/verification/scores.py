"""Every score, as a formula over the sums of `statistics`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xdownscale._support import Array
from xdownscale.errors import InputError, choices
from xdownscale.verification import statistics as st
from xdownscale.verification.blocks import Block
from xdownscale.verification.statistics import Statistic, Sums

# Sums of squares in float64 cannot tell a variance below this share of the mean square from zero.
_CONSTANT = 1e-13
#: The most by which sums in float32 miss a share or a correlation of exactly 1.
ROUNDING = 5e-7


@dataclass(frozen=True)
class Totals:
    """One forecast's sums, each with its parts first, then its axes; ``size`` counts members."""

    sums: Mapping[Statistic, Array]
    size: int
    axes: Mapping[str, Array]

    def mean(self, statistic: Statistic) -> Array:
        """The sums over the weight of the samples."""
        return self.sums[statistic] / self.sums[st.samples][0]


@dataclass(frozen=True)
class Definition:
    """How a score is made and described.

    In ``units``, ``{}`` stands for the quantity's own. A score without a ``perfect`` value has no
    skill score. ``undefined`` says when it is NaN although there are samples. ``along`` names
    its extra dimensions, where they are not those of its first statistic.
    """

    long_name: str
    statistics: tuple[Statistic, ...]
    formula: Callable[[Totals], Array]
    units: str = "1"
    perfect: float | None = None
    undefined: str = ""
    along: tuple[str, ...] = ()

    @property
    def axes(self) -> tuple[str, ...]:
        """The score's extra dimensions."""
        return self.along or self.statistics[0].axes

    @property
    def extent(self) -> st.Extent:
        """What the score must see at once."""
        return self.statistics[0].extent


@dataclass(frozen=True)
class Score:
    """A score of your own, to list in ``metrics``. It shares the pass of the built-in ones.

    Parameters
    ----------
    name : str
        The result is called ``<variable>_<name>``.
    pointwise : callable
        Takes NumPy arrays of the forecast (or ensemble mean) and the truth, in standard units,
        and returns an array of their shape, or a tuple of ``terms`` such arrays. What it gives
        for missing samples is ignored.
    finish : callable, optional
        Turns the weighted mean of each term into the score. Without it the score is the mean.
    terms : int
        How many arrays ``pointwise`` returns.
    units : str
        ``{}`` stands for the variable's own units.
    perfect : float or None
        The score of a perfect forecast, for skill against a baseline.

    Examples
    --------
    >>> cubic = Score("cubic", lambda f, o: abs(f - o) ** 3, finish=np.cbrt)
    """

    name: str
    pointwise: Callable[[Array, Array], Any]
    finish: Callable[..., Array] | None = None
    terms: int = 1
    units: str = "{}"
    perfect: float | None = 0.0

    def __post_init__(self) -> None:
        if not self.name.isidentifier() or self.name in (*SCORES, *_ALIASES, "count"):
            raise InputError(
                f"A score cannot be called {self.name!r}. Use letters, digits and underscores, "
                "and a name that no built-in score has."
            )
        if self.terms > 1 and self.finish is None:
            raise InputError(
                f"Score {self.name!r} has {self.terms} terms: combine them in finish=."
            )

    def _add(self, block: Block) -> Sums:
        # Copies, so that a function that works in place cannot change the caller's data.
        with np.errstate(all="ignore"):
            terms = self.pointwise(block.forecast.copy(), block.truth.copy())
        terms = terms if isinstance(terms, tuple) else (terms,)
        if [np.shape(term) for term in terms] != [block.truth.shape] * self.terms:
            raise InputError(
                f"Score {self.name!r} returned shapes {[np.shape(term) for term in terms]} for "
                f"input of shape {block.truth.shape}; expected {self.terms} of the same shape. "
                "Return one value per sample, leave averaging to verify, and set terms=."
            )
        for term in terms:
            yield block.total(block.mask(np.asarray(term, np.float64)))

    def define(self) -> Definition:
        """The form in which `verify` holds every score.

        Returns
        -------
        Definition
            The sums that the score needs, and the formula over them.
        """
        statistic = Statistic(f"own {self.name}", self._add, self.terms)
        finish = self.finish or np.asarray
        return Definition(
            self.name, (statistic,), lambda t: finish(*t.mean(statistic)), self.units, self.perfect
        )


def _quotient(top: Array, bottom: Array) -> Array:
    return np.where(bottom > 0, top / bottom, np.nan)


def _variance(mean: Array, square: Array) -> Array:
    return np.where(square - mean**2 <= _CONSTANT * square, 0.0, square - mean**2)


def _covariances(means: Array) -> tuple[Array, Array, Array]:
    """The variance of the forecast and of the truth, and their covariance."""
    x, y, xx, yy, xy = means
    return _variance(x, xx), _variance(y, yy), xy - x * y


def _correlation(long_name: str, statistic: Statistic) -> Definition:
    def formula(t: Totals) -> Array:
        first, second, both = _covariances(t.mean(statistic))
        return np.clip(_quotient(both, np.sqrt(first * second)), -1, 1)

    return Definition(long_name, (statistic,), formula, "1", 1, "either side is constant")


def _deviation(long_name: str, statistic: Statistic, side: int) -> Definition:
    return Definition(
        long_name, (statistic,), lambda t: np.sqrt(_covariances(t.mean(statistic))[side]), "{}"
    )


def _mean_score(
    long_name: str, statistic: Statistic, units: str = "{}", perfect: Any = 0
) -> Definition:
    return Definition(long_name, (statistic,), lambda t: t.mean(statistic)[0], units, perfect)


def _rmse(t: Totals) -> Array:
    return np.sqrt(t.mean(st.squared_error)[0])


def _nse(t: Totals) -> Array:
    return 1 - _quotient(t.mean(st.squared_error)[0], _variance(*t.mean(st.truth_moments)))


def _acc(t: Totals) -> Array:
    xx, yy, xy = t.sums[st.anomaly_moments][2:]
    return np.clip(_quotient(xy, np.sqrt(xx * yy)), -1, 1)


def _categorical(
    long_name: str, formula: Callable[..., Array], perfect: float, undefined: str
) -> Definition:
    """A score of the shares of hits, misses, false alarms and correct negatives."""

    def from_totals(t: Totals) -> Array:
        table = t.mean(st.contingency)
        rest = 1 - table.sum(axis=0)
        return formula(*table, np.where(rest < ROUNDING, 0.0, rest))

    return Definition(long_name, (st.contingency,), from_totals, "1", perfect, undefined)


def _ets(hits: Array, misses: Array, false: Array, rest: Array) -> Array:
    gain = hits * rest - misses * false
    return _quotient(gain, gain + misses + false)


def _sedi(hits: Array, misses: Array, false: Array, rest: Array) -> Array:
    logs = [np.log(x / (x + y)) for x, y in ((false, rest), (hits, misses))]
    others = [np.log(x / (x + y)) for x, y in ((rest, false), (misses, hits))]
    return (logs[0] - logs[1] - others[0] + others[1]) / (sum(logs) + sum(others))


def _tail(prefix: str, statistic: Statistic, where: str) -> dict[str, Definition]:
    def define(name: str, part: int, power: float) -> Definition:
        return Definition(
            f"{name} where the truth {where} the threshold",
            (statistic,),
            lambda t: _quotient(t.sums[statistic][part], t.sums[statistic][0]) ** power,
            "{}",
            0,
            f"the truth never {where} the threshold",
        )

    return {
        f"{prefix}_bias": define("bias", 1, 1),
        f"{prefix}_mae": define("mean absolute error", 3, 1),
        f"{prefix}_rmse": define("root-mean-square error", 2, 0.5),
    }


def _fss(t: Totals) -> Array:
    difference, product = t.sums[st.fractions]
    return _quotient(2 * product, difference + 2 * product)


def _crps(long_name: str, statistic: Statistic, *, fair: bool = False) -> Definition:
    def formula(t: Totals) -> Array:
        distance, apart = t.mean(statistic)
        return distance - (apart * t.size / (t.size - 1) if fair else apart)

    return Definition(long_name, (statistic,), formula, "{}", 0, _ONE_MEMBER if fair else "")


def _spread(t: Totals) -> Array:
    return np.sqrt(t.mean(st.member_variance)[0] / (t.size - 1))


def _rank_shares(t: Totals) -> Array:
    shares = t.mean(st.truth_ranks)[0]
    shares[t.size + 1 :] = np.nan
    return shares


def _value(long_name: str, *, best: bool) -> Definition:
    """Richardson's value of acting once the probability reaches the ratio, or the ``best`` one."""

    def formula(t: Totals) -> Array:
        at_least = np.flip(np.flip(t.sums[st.outcomes], 2).cumsum(axis=2), 2)
        warned, hits = at_least / at_least[0, :, :1]
        events, values = hits[:, 0], []
        for ratio in t.axes["cost_loss"]:
            expense, blind = ratio * warned + events[:, None] - hits, np.minimum(ratio, events)
            first = np.searchsorted(t.axes["probability"], ratio - 1e-9)
            spent = np.minimum(expense.min(axis=1), blind) if best else expense[:, first]
            values.append(_quotient(blind - spent, blind - ratio * events))
        return np.stack(values, axis=1)

    undefined = "the event was observed never, or always"
    return Definition(
        long_name, (st.outcomes,), formula, "1", 1, undefined, ("threshold", "cost_loss")
    )


def _spectrum(long_name: str, part: int) -> Definition:
    return Definition(
        long_name,
        (st.power,),
        lambda t: _quotient(t.sums[st.power][part], t.sums[st.power][0]),
        "{}2",
    )


_ONE_MEMBER = "there is only one member"
_NOT_SEEN = "the event was never observed"
_NO_EVENT = "the event was neither forecast nor observed"

SCORES: Mapping[str, Definition] = {
    "bias": _mean_score("bias (forecast minus truth)", st.error),
    "mae": _mean_score("mean absolute error", st.absolute_error),
    "mse": _mean_score("mean squared error", st.squared_error, "{}2"),
    "rmse": Definition("root-mean-square error", (st.squared_error,), _rmse, "{}", 0),
    "pearson": _correlation("Pearson correlation", st.moments),
    "spearman": _correlation("Spearman correlation", st.rank_moments),
    "nse": Definition(
        "determination coefficient (Nash-Sutcliffe)",
        (st.truth_moments, st.squared_error),
        _nse,
        perfect=1,
        undefined="the truth is constant",
    ),
    "std": _deviation("standard deviation of the forecast", st.moments, 0),
    "truth_std": _deviation("standard deviation of the truth", st.moments, 1),
    "acc": Definition(
        "anomaly correlation", (st.anomaly_moments,), _acc, "1", 1, "either side has no anomaly"
    ),
    "acc_centred": _correlation("centred anomaly correlation", st.anomaly_moments),
    "activity": _deviation("activity of the forecast", st.anomaly_moments, 0),
    "truth_activity": _deviation("activity of the truth", st.anomaly_moments, 1),
    "agreement": Definition(
        "wet/dry agreement", (st.agreeing,), lambda t: t.mean(st.agreeing)[0].clip(0, 1), perfect=1
    ),
    "pod": _categorical("probability of detection", lambda h, m, f, r: h / (h + m), 1, _NOT_SEEN),
    "far": _categorical(
        "false alarm ratio", lambda h, m, f, r: f / (h + f), 0, "the event was never forecast"
    ),
    "csi": _categorical("critical success index", lambda h, m, f, r: h / (h + m + f), 1, _NO_EVENT),
    "ets": _categorical(
        "equitable threat score", _ets, 1, "all samples are hits, or none an event"
    ),
    "frequency_bias": _categorical(
        "frequency bias", lambda h, m, f, r: _quotient(h + f, h + m), 1, _NOT_SEEN
    ),
    "sedi": _categorical(
        "symmetric extremal dependence index", _sedi, 1, "the contingency table holds a zero"
    ),
    "fss": Definition("fractions skill score", (st.fractions,), _fss, "1", 1, _NO_EVENT),
    **_tail("tail", st.upper_tail, "reaches"),
    **_tail("low_tail", st.lower_tail, "falls below"),
    "crps": _crps("continuous ranked probability score", st.distances),
    "crps_fair": _crps("fair continuous ranked probability score", st.distances, fair=True),
    "tail_crps": _crps("threshold-weighted CRPS", st.tail_distances),
    "brier": _mean_score("Brier score", st.probability_error, "1"),
    "spread": Definition(
        "ensemble spread", (st.member_variance,), _spread, "{}", None, _ONE_MEMBER
    ),
    "spread_error": Definition(
        "ratio of spread to error",
        (st.member_variance, st.squared_error),
        lambda t: _quotient(_spread(t) * np.sqrt(1 + 1 / t.size), _rmse(t)),
        perfect=1,
        undefined=f"{_ONE_MEMBER}, or no error",
    ),
    "rank_histogram": Definition(
        "share of samples at each rank",
        (st.truth_ranks,),
        _rank_shares,
        undefined="the ensemble has too few members for the rank",
    ),
    "reliability": Definition(
        "observed frequency",
        (st.outcomes,),
        lambda t: _quotient(t.sums[st.outcomes][1], t.sums[st.outcomes][0]),
        undefined="the probability was never given",
    ),
    "sharpness": _mean_score("share of samples at each probability", st.outcomes, "1", None),
    "economic_value": _value("relative economic value", best=False),
    "potential_value": _value("economic value at the best probability for acting", best=True),
    "pinball": _mean_score("pinball loss", st.pinball_loss),
    "quantile_coverage": _mean_score(
        "share of the truth at or below the quantile", st.covered, "1", None
    ),
    "spectrum": _spectrum("power spectrum of the forecast", 1),
    "truth_spectrum": _spectrum("power spectrum of the truth", 2),
}

#: Scores that are read beside another, and come with it.
COMPANIONS = {
    "std": "truth_std",
    "activity": "truth_activity",
    "spectrum": "truth_spectrum",
    "reliability": "sharpness",
}
_ALIASES = {"r2": "nse", "fair_crps": "crps_fair", "quantile_score": "pinball"}


def look_up(metric: str | Score) -> dict[str, Definition]:
    """The definition of a metric and of its companion, by name."""
    if isinstance(metric, Score):
        return {metric.name: metric.define()}
    name = _ALIASES.get(metric, metric) if isinstance(metric, str) else ""
    if name not in SCORES:
        raise InputError(
            f"Unknown metric {metric!r}. {choices(metric, SCORES)} For your own, pass an xd.Score."
        )
    found = {metric: SCORES[name]}
    if name in COMPANIONS:
        found[COMPANIONS[name]] = SCORES[COMPANIONS[name]]
    return found
