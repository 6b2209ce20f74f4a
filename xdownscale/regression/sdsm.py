"""The statistical downscaling model: monthly regressions and a weather generator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.correction.mapper import MONTH_OF_DAY
from xdownscale.errors import InputError
from xdownscale.fields.times import Dates
from xdownscale.regression import linear
from xdownscale.regression.base import PredictorBatch
from xdownscale.regression.paired_data import PairedData
from xdownscale.regression.predictors import LAGS
from xdownscale.regression.scatter import as_observed, learn_amounts
from xdownscale.regression.station_models import StationFeatures, StationModel
from xdownscale.training.options import Options

_MIN_DAYS = 40  # a month with fewer uses the regression of the whole year
_BATCH_VALUES, _TRIAL_MEMBERS = 1 << 18, 8
_ODDS_INERTIA = 250  # some six years of validation days correct half of the error in wet days
Sample = tuple[Array, Array, Array]  # features, target and month


class SDSM(StationModel):
    """Linear regressions for each station and month, with random residuals.

    For precipitation, one regression gives the chance of a wet day and another the fourth root of
    its amount. `predict` gives the expected value, or with ``members=`` series that have the
    observed variance and wet-day frequency.

    Parameters
    ----------
    points
        How many grid points each station reads: for a square number, the block round it, and
        otherwise the nearest.
    lags
        The time steps that are read: 0 is the target's own, 1 the one before, -1 the one after.
    mapped
        Whether the predictor of the target's own quantity is first quantile-mapped to the station.
    screening
        Keep only the best predictors by ``"correlation"``, ``"mutual_information"`` or
        ``"random_forest"``.
    keep
        How many the screening keeps.
    inflation
        The variance of the members' noise, as a share of the residuals' variance. At 1, their rain
        is also quantile-mapped to the observed amounts.

    References
    ----------
    Wilby, R. L., Dawson, C. W. and Barrow, E. M. (2002). SDSM: a decision support tool for the
    assessment of regional climate change impacts. Environmental Modelling & Software, 17, 145-157.

    Examples
    --------
    >>> import xdownscale as xd
    >>> coarse = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> model = xd.SDSM().fit(coarse, coarse.isel(y=4, x=2))
    >>> xd.predict(coarse, model, members=20).shape
    (20, 41)
    """

    makes_members = True
    fit_options = ("seed", "max_steps", "max_time", "progress")  # it is done within any budget

    def __init__(
        self,
        *,
        points: int = 4,
        lags: Sequence[int] = LAGS,
        mapped: bool = False,
        screening: str | None = None,
        keep: int = 16,
        inflation: float = 1.0,
    ) -> None:
        super().__init__(points=points, lags=lags, mapped=mapped, screening=screening, keep=keep)
        if not inflation >= 0:
            raise InputError(f"inflation={inflation} is a variance, so it must be 0 or more.")
        self.inflation = inflation

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "inflation": self.inflation}

    def learn(self, pairs: PairedData, options: Options) -> xr.Dataset:
        self.start_anew(pairs)
        features, wet = self.learn_features(pairs, options.seed), self.trace
        month = MONTH_OF_DAY[Dates.of(pairs.dates).day]
        sites, terms = self.used.shape
        amount, chance = np.zeros((2, sites, 12, terms + 1))
        noise, factor = np.full((sites, 12), np.nan), np.ones((sites, 12))
        errors = np.full((sites, linear.PENALTIES.size), np.nan)
        for site, used in enumerate(self.used):
            train, held = (
                (x, y, month[rows])
                for x, y, rows in (
                    features.complete(site, p, used) for p in ("train", "validation")
                )
            )
            columns, (x, y, months) = np.append(used, True), train
            if np.sum(y >= wet if wet else np.isfinite(y)) < 3:
                continue  # its noise stays missing, and so will its results
            if wet:
                odds = _fit_months(_wet_days(train, wet), _wet_days(held, wet), linear.logistic)[0]
                train, held = _wet_amounts(train, wet), _wet_amounts(held, wet)
            slopes, noise[site], errors[site] = _fit_months(train, held, linear.ridge)
            amount[site][:, columns] = slopes
            if wet:  # the bias correction: each month keeps its observed total
                chance[site][:, columns] = odds
                root, log_odds = _linear(x, slopes[months]), _linear(x, odds[months])
                mean = _mean_rain(root, log_odds, noise[site, months])
                observed, modelled = (np.bincount(months, v, 12) + y.mean() for v in (y, mean))
                factor[site] = observed / modelled
        self.parts["regressions"] = xr.Dataset(
            {
                "amount": (("site", "month", "term"), amount),
                "chance": (("site", "month", "term"), chance),
                "noise": (("site", "month"), noise),
                "factor": (("site", "month"), factor),
            }
        )
        if wet and self.inflation == 1:
            self.parts["amounts"] = self._amounts(features, wet, options.seed)
        return xr.Dataset(
            {"validation": (("site", "penalty"), errors)}, {"penalty": linear.PENALTIES}
        )

    def _amounts(self, features: StationFeatures, wet: float, seed: int) -> xr.Dataset:
        """How the members' rain compares with the observed, before the test period."""
        pairs, rng = features.pairs, np.random.default_rng(seed)
        rows = np.concatenate([pairs.periods[period] for period in ("train", "validation")])
        day, pieces = Dates.of(pairs.dates).day, rows.size * self.used.size // _BATCH_VALUES + 1
        terms = [
            self._terms(PredictorBatch(features.values[features.lagged[part]], day[part]))
            for part in np.array_split(rows, min(pieces, rows.size))
        ]
        root, noise, odds, factor = np.concatenate(terms, axis=1)
        truth = np.where(np.isnan(noise), np.nan, pairs.values[rows])
        # Gauges change in how much drizzle they report, so the later years move the odds.
        held = slice(pairs.periods["train"].size, None)
        chance = np.where(np.isnan(truth[held]), np.nan, linear.probability(odds[held]))
        weight = np.nansum(chance * (1 - chance), axis=0) + _ODDS_INERTIA
        shift = np.nansum((truth[held] >= wet) - chance, axis=0) / weight
        shape = (_TRIAL_MEMBERS, *root.shape)
        amount = _amount(root + noise * rng.standard_normal(shape), factor, wet)
        members = amount * (rng.random(shape) < linear.probability(odds + shift))
        members = np.where(np.isnan(truth), np.nan, members).reshape(-1, truth.shape[1])
        return learn_amounts(members, truth, wet).assign(shift=("site", shift))

    def _terms(self, batch: PredictorBatch) -> tuple[Array, Array, Array, Array]:
        """The regression's value, its noise (missing without a result), wet log-odds and factor."""
        (x, whole), month = self.features(batch.x), MONTH_OF_DAY[batch.day]
        fitted = self.parts["regressions"].variables
        amount, noise, chance, factor = (
            fitted[name].values.swapaxes(0, 1) for name in ("amount", "noise", "chance", "factor")
        )
        value = _linear(x, amount[month])
        odds = _linear(x, chance[month]) if self.trace else value
        return value, np.where(whole, noise[month], np.nan), odds, factor[month]

    def runner(self, device: Any) -> Callable[[PredictorBatch], Array]:
        wet, tables = self.trace, self.parts.get("amounts")
        shift = 0 if tables is None else tables["shift"].values

        def run(batch: PredictorBatch) -> Array:
            value, noise, odds, factor = self._terms(batch)
            if batch.rngs is not None:
                draws = [(g.normal(size=len(noise.T)), g.random(len(noise.T))) for g in batch.rngs]
                residual, luck = np.swapaxes(draws, 0, 1)
                value = value + np.sqrt(self.inflation) * noise * residual
                if wet:
                    amount = as_observed(_amount(value, factor, wet), tables, wet)
                    value = amount * (luck < linear.probability(odds + shift))
            elif wet:
                value = _mean_rain(value, odds, noise) * factor
            return np.where(np.isfinite(noise), value, np.nan)[:, None]

        return run


def _amount(root: Array, factor: Array, wet: float) -> Array:
    return np.maximum(np.maximum(root, 0) ** 4 * factor, wet)


def _wet_days(sample: Sample, wet: float) -> Sample:
    x, y, months = sample
    return x, y >= wet, months


def _wet_amounts(sample: Sample, wet: float) -> Sample:
    x, y, months = sample
    return x[y >= wet], y[y >= wet] ** 0.25, months[y >= wet]


def _linear(x: Array, coefficients: Array) -> Array:
    return (x * coefficients[..., :-1]).sum(axis=-1) + coefficients[..., -1]


def _mean_rain(root: Array, log_odds: Array, noise: Array) -> Array:
    """The mean rain, from the fourth moment of a normal root."""
    root = np.maximum(root, 0)
    return linear.probability(log_odds) * (root**4 + 6 * root**2 * noise**2 + 3 * noise**4)


def _fit_months(
    train: Sample, held: Sample, solve: Callable[[Array, Array], Array]
) -> tuple[Array, Array, Array]:
    """Each month's coefficients and residual deviation, and the error of each penalty.

    One penalty serves all months: the best on the validation data.
    """
    x, y, months = train
    picks = [months == month for month in range(12)]
    yearly = solve(x, y) if min(map(np.sum, picks)) < _MIN_DAYS else None
    paths = np.array([solve(x[p], y[p]) if p.sum() >= _MIN_DAYS else yearly for p in picks])

    def squares(x: Array, y: Array, months: Array) -> Array:
        """The sum of squared errors for each month and penalty."""
        sums = []
        for month, path in enumerate(paths):
            values = linear.fitted(x[months == month], path)
            values = linear.probability(values) if y.dtype == bool else values
            sums.append(((values - y[months == month, None]) ** 2).sum(axis=0))
        return np.array(sums)

    inside, count = squares(*train), np.bincount(months, minlength=12)
    # With no validation data at this station, a middling penalty serves.
    errors = squares(*held).sum(axis=0) / held[1].size if held[1].size else None
    best = linear.PENALTIES.size // 2 if errors is None else errors.argmin()
    pooled = inside[:, best].sum() / y.size
    variance = np.where(count >= _MIN_DAYS, inside[:, best] / np.maximum(count, 1), pooled)
    if errors is None:
        return paths[:, best], np.sqrt(variance), np.full(linear.PENALTIES.size, np.nan)
    # Residuals on the training data are too small by what the regression has overfitted.
    return paths[:, best], np.sqrt(variance * max(1, errors[best] / max(pooled, 1e-30))), errors
