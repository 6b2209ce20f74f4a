"""The base of the station models, and the screening of each station's predictors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale._support import Array, require
from xdownscale.checks import require_counts
from xdownscale.errors import InputError, choices
from xdownscale.grids.grid import Grid
from xdownscale.regression.base import Regression
from xdownscale.regression.paired_data import PairedData, as_points
from xdownscale.regression.predictors import LAGS, Predictors, distinct_lags
from xdownscale.training.split import Validation

METHODS = ("correlation", "mutual_information", "random_forest")
_MOST_SAMPLES = 4000  # that the two slow methods look at


@dataclass(frozen=True)
class StationFeatures:
    """The predictors of stations, whose flat features run over lag, channel, row and column."""

    values: Array
    lagged: Array
    pairs: PairedData

    def complete(
        self, site: int, period: str, used: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The features, target and times of one station where none of them is missing."""
        rows = self.pairs.periods[period]
        x = self.values[:, site][self.lagged[rows]].reshape(rows.size, -1)
        y = self.pairs.values[rows, site]
        x = x if used is None or used.all() else x[:, used]
        known = np.isfinite(y) & np.isfinite(x).all(axis=1)
        return x[known], y[known], rows[known]

    def importance(self, method: str, seed: int) -> Array:
        """How much each feature tells of the target, shaped (site, feature)."""
        sites = range(self.values.shape[1])
        return np.array(
            [_feature_scores(method, *self.complete(s, "train")[:2], seed) for s in sites]
        )


class StationModel(Regression):
    """A regression with its own predictors, and its own parameters, for each station."""

    def __init__(
        self, *, points: int, lags: Sequence[int], mapped: bool, screening: str | None, keep: int
    ) -> None:
        super().__init__(lags)
        require_counts(points=points, keep=keep)
        if screening is not None:
            _check_screening(screening)
        self.points, self.mapped, self.screening, self.keep = points, mapped, screening, keep

    def settings(self) -> dict[str, Any]:
        names = ("points", "lags", "mapped", "screening", "keep")
        return {name: getattr(self, name) for name in names}

    def learn_features(self, pairs: PairedData, seed: int) -> StationFeatures:
        """Learn the predictors, and which of them each station uses."""
        scores = self.learn_predictors(pairs, points=self.points, mapped=self.mapped)
        features = StationFeatures(scores, pairs.lagged(self.lags), pairs)
        used = np.ones((pairs.sites.size, len(self.lags) * features.values[0, 0].size), bool)
        if self.screening is not None:
            key = (self.screening, self.points, tuple(self.lags), self.mapped, seed)
            if key not in pairs.screened:
                pairs.screened[key] = features.importance(self.screening, seed)
            order = np.argsort(-pairs.screened[key], axis=1, kind="stable")
            np.put_along_axis(used, order[:, self.keep :], False, axis=1)
        self.parts["screened"] = xr.Dataset({"used": (("site", "feature"), used)})
        return features

    @property
    def used(self) -> Array:
        """Which features each station uses, shaped (site, feature)."""
        return self.parts["screened"]["used"].values

    def features(self, x: Array) -> tuple[Array, Array]:
        """A batch as (sample, site, feature), zero if unused or missing; and where it is whole."""
        flat = np.moveaxis(x, 1, 2).reshape(len(x), *self.used.shape)
        known = np.isfinite(flat)
        if known.all() and self.screening is None:
            return flat, known[..., 0]
        return np.where(known & self.used, flat, np.float32(0)), np.all(known | ~self.used, axis=2)


def _check_screening(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"Unknown screening {method!r}. {choices(method, METHODS)}")


def _feature_scores(method: str, x: Array, y: Array, seed: int) -> Array:
    if len(y) < 5:
        return np.zeros(x.shape[1])
    if method == "correlation":
        x, y = x - x.mean(axis=0), y - y.mean()
        return np.abs(y @ x) / np.maximum(np.linalg.norm(x, axis=0) * np.linalg.norm(y), 1e-30)
    rows = np.random.default_rng(seed).permutation(len(y))[:_MOST_SAMPLES]
    if method == "mutual_information":
        selection = require("sklearn.feature_selection", "screening")
        return selection.mutual_info_regression(x[rows], y[rows], random_state=seed)
    forest = require("sklearn.ensemble", "screening").RandomForestRegressor(
        50, max_features=0.2, min_samples_leaf=10, max_samples=0.5, random_state=seed
    )
    return forest.fit(x[rows], y[rows]).feature_importances_


def screen_predictors(
    inputs: xr.Dataset | xr.DataArray,
    target: xr.Dataset | xr.DataArray,
    *,
    methods: str | Sequence[str] = METHODS,
    points: int = 4,
    lags: Sequence[int] = LAGS,
    mapped: bool = False,
    validation: Validation | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Rank the predictors of each station, on the training period only.

    Parameters
    ----------
    inputs, target, validation
        As for a station model's ``fit``.
    methods
        ``"correlation"`` (absolute, Pearson's), ``"mutual_information"`` (nats) and
        ``"random_forest"`` (share of the fall in variance). The last two need scikit-learn.
    points, lags, mapped
        As for `SDSM`.
    seed
        Makes the last two methods repeatable.

    Returns
    -------
    pandas.DataFrame
        On ``method``, ``station`` and ``rank`` (1 is best): the ``predictor``, its ``lag``, the
        ``lat`` and ``lon`` of its grid point, and its ``score``.

    References
    ----------
    Improving the statistical downscaling performance of climatic parameters with convolutional
    neural networks.

    Examples
    --------
    >>> import xdownscale as xd
    >>> coarse = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> table = xd.screen_predictors(coarse, coarse.isel(y=4, x=2), methods="correlation")
    >>> table.iloc[0][["predictor", "lag"]].tolist()
    ['t2m', np.int64(0)]
    """
    methods, lags = [methods] if isinstance(methods, str) else methods, distinct_lags(lags)
    for method in methods:
        _check_screening(method)
    pairs = PairedData.of(inputs, target, validation)
    predictors, values = Predictors.learn(pairs, points=points, mapped=mapped)
    features = StationFeatures(values, pairs.lagged(lags), pairs)
    frames = [
        frame.assign(method=method)
        for method in methods
        for frame in _rankings(features.importance(method, seed), predictors, lags, pairs)
    ]
    return pd.concat(frames).set_index(["method", "station", "rank"]).sort_index()


def _rankings(
    scores: Array, predictors: Predictors, lags: Sequence[int], pairs: PairedData
) -> Iterator[pd.DataFrame]:
    points, cells = as_points(Grid.of(predictors.layout)), predictors.layout["cells"].values
    names = np.array(predictors.channels.names)
    named = "station" in pairs.target.indexes
    stations = pairs.target["station"].values[pairs.sites] if named else pairs.sites
    for station, score, own in zip(stations, scores, cells, strict=True):
        order = np.argsort(-score, kind="stable")
        lag, channel, point = np.unravel_index(order, (len(lags), names.size, own.size))
        yield pd.DataFrame(
            {
                "station": station,
                "rank": np.arange(order.size) + 1,
                "predictor": names[channel],
                "lag": np.array(lags)[lag],
                "lat": points.lat[own.ravel()[point]],
                "lon": points.lon[own.ravel()[point]],
                "score": score[order],
            }
        )
