"""Station models side by side, on one split of one record."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import xarray as xr

from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.quantities import quantity_named
from xdownscale.ops.align import match_points
from xdownscale.regression.base import Regression
from xdownscale.regression.paired_data import PairedData
from xdownscale.regression.predict import predict
from xdownscale.regression.sdsm import SDSM
from xdownscale.regression.time_steps import MONTH, step_dates
from xdownscale.training.options import FitOptions, Options
from xdownscale.training.split import Validation
from xdownscale.verification.verify import verify

_SCREENINGS = {"": None, "-RF": "random_forest", "-MI": "mutual_information", "-CC": "correlation"}
_METRICS = ("rmse", "nse", "bias", "pearson", "std")
_COMPLETE = 0.8  # of a month's steps, for its mean to count


def nine_models(**predictors: Any) -> dict[str, Regression]:
    """A feed-forward and a convolutional network, alone and after each screening; and SDSM.

    The screened feed-forward networks are small, and trained by Levenberg-Marquardt.

    Parameters
    ----------
    **predictors
        ``points``, ``lags``, ``mapped`` and ``keep``, for all nine. By default four points.

    Returns
    -------
    dict
        The unfitted models, by the paper's names.

    References
    ----------
    Improving the statistical downscaling performance of climatic parameters with convolutional
    neural networks.

    Examples
    --------
    >>> import xdownscale as xd
    >>> list(xd.nine_models(mapped=True))[:5]
    ['FFNN', 'FFNN-RF', 'FFNN-MI', 'FFNN-CC', 'CNN']
    """
    from xdownscale.regression.station_networks import StationCNN, StationMLP

    shared: dict[str, Any] = {"points": 4, **predictors}
    small: dict[str, Any] = {"hidden": 8, "optimizer": "lm"}
    models: dict[str, Regression] = {}
    for label, method in _SCREENINGS.items():
        models[f"FFNN{label}"] = StationMLP(screening=method, **shared | (small if method else {}))
    for label, method in _SCREENINGS.items():
        models[f"CNN{label}"] = StationCNN(screening=method, **shared)
    return models | {"SDSM": SDSM(**shared)}


def compare_models(
    inputs: xr.Dataset | xr.DataArray,
    target: xr.Dataset | xr.DataArray,
    *,
    models: Mapping[str, Regression] | None = None,
    validation: Validation | None = None,
    **options: Unpack[FitOptions],
) -> xr.Dataset:
    """Fit several models on one split, and score each period at each station.

    Parameters
    ----------
    inputs, target, validation, **options
        As for ``fit``. Each model is given the options that it uses, and the whole of a budget.
    models
        Models by name. They are fitted in place, and from nothing so that none has seen the test
        period. By default `nine_models`, with the predictor of the target's own quantity
        quantile-mapped if there is one.

    Returns
    -------
    xarray.Dataset
        The result of `verify`, on ``forecast`` (the model), ``period``, ``scale`` (``"step"``,
        and ``"month"`` for monthly means) and the stations. The determination coefficient, DC, is
        ``<variable>_nse``.

    Examples
    --------
    >>> import xdownscale as xd
    >>> coarse = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> table = xd.compare_models(coarse, coarse.isel(y=4, x=2), models={"SDSM": xd.SDSM()})
    >>> bool(table["t2m_nse"].sel(period="test", scale="step") > 0.99)
    True
    """
    Options.of(options)
    pairs = PairedData.of(inputs, target, validation)
    name = str(pairs.target.name)
    if models is None:
        models = nine_models(mapped=bool({name, quantity_named(name).family} & {*pairs.inputs}))
    results = {}
    for label, model in models.items():
        used = {key: value for key, value in options.items() if key in model.fit_options}
        model.fit_pairs(pairs, Options.of(used), anew=True)
        results[label] = predict(pairs.inputs, model, device=options.get("device"))[name].compute()
    truth = _paired_truth(pairs, next(iter(results.values())))
    whole = np.all([side.notnull() for side in (truth, *results.values())], axis=0)
    tables = {}
    for period, rows in pairs.periods.items():
        if rows.size:
            sides = [side.where(whole).isel(time=rows) for side in (truth, *results.values())]
            scales = [sides, [_means_by_month(side, pairs.time_step.step) for side in sides]]
            scores = [
                verify(dict(zip(results, rest, strict=True)), first, metrics=_METRICS, by="space")
                for first, *rest in scales
            ]
            tables[period] = _concat_named({"step": scores[0], "month": scores[1]}, "scale")
    table = _concat_named(tables, "period")
    fits = ", ".join(f"{label}: {model.describe()}" for label, model in models.items())
    return add_cf_metadata(table, pairs.inputs.attrs, f"compare_models, {fits}")


def _paired_truth(pairs: PairedData, like: xr.DataArray) -> xr.DataArray:
    """The target as it was paired, labelled like a prediction."""
    values = np.full((len(pairs.values), like.size // len(pairs.values)), np.nan, np.float32)
    values[:, pairs.sites] = pairs.values
    return match_points(like, pairs.target).copy(data=values.reshape(like.shape))


def _means_by_month(series: xr.DataArray, step: int) -> xr.DataArray:
    """Monthly means of the steps, labelled as the first step of each month is."""
    dates = step_dates(series).dt
    month = (dates.year * 12 + dates.month).values
    _, first, days = np.unique(month, return_index=True, return_counts=True)
    total = np.add.reduceat(series.fillna(0).values.astype(np.float64), first)
    count = np.add.reduceat(series.notnull().values.astype(int), first)
    needed = _COMPLETE * min(MONTH / step, days.max())
    means = np.where(count >= needed, total / np.maximum(count, 1), np.nan)
    return series.isel(time=first).copy(data=means)


def _concat_named(parts: Mapping[str, xr.Dataset], dim: str) -> xr.Dataset:
    return xr.concat(list(parts.values()), dim, data_vars="all").assign_coords({dim: list(parts)})
