"""A fitted model applied to a climate model's scenarios."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.correction.base import Corrector
from xdownscale.correction.correct import correct
from xdownscale.correction.quantile_mapping import QuantileMapping
from xdownscale.errors import GridError, InputError, IntervalError, ModelError
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.quantities import quantity_named
from xdownscale.fields.times import SEASONS, TIME_DIMS
from xdownscale.grids.grid import Grid
from xdownscale.models.registry import resolve
from xdownscale.ops.align import match_points
from xdownscale.ops.regrid import regrid
from xdownscale.ops.standardize import standard_dataset
from xdownscale.regression.base import Regression
from xdownscale.regression.paired_data import as_points
from xdownscale.regression.predict import predict
from xdownscale.regression.predictors import surrounding
from xdownscale.regression.time_steps import step_dates


def project(
    model: Regression | str | PathLike[str],
    reanalysis: xr.Dataset | xr.DataArray,
    historical: xr.Dataset | xr.DataArray,
    scenarios: Mapping[str, xr.Dataset | xr.DataArray],
    *,
    baseline: slice | None = None,
    future: slice | None = None,
    correction: Corrector | None = None,
    device: Any = None,
) -> xr.Dataset:
    """Downscale a climate model's scenarios, and give their change against its own past.

    The climate model's predictors are put on the grid of the fit and bias-corrected against the
    reanalysis first.

    Parameters
    ----------
    model
        A fitted model that gives one value, or the path of a saved one.
    reanalysis
        The predictors that it was fitted on.
    historical
        The climate model's past.
    scenarios
        Its futures, by name.
    baseline, future
        The dates to compare, as slices; by default all that each run has.
    correction
        A `Corrector`, which is fitted in place. By default ``QuantileMapping()``.
    device
        Where a network runs.

    Returns
    -------
    xarray.Dataset
        ``<variable>_change`` on ``source``, ``scenario``, ``period`` and the target's points, in
        its units or for precipitation in %; and ``<variable>_baseline``, the mean that it is a
        change from. The periods are the months, the seasons, and ``"all"``. The sources are
        ``"downscaled"`` and, if the climate model has the quantity, ``"raw"``.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xdownscale as xd
    >>> coords = {"time": xr.date_range("2001", periods=999), "lat": [40, 42], "lon": [0, 2]}
    >>> weather = np.random.default_rng(0).normal(283, 4, (999, 2, 2))
    >>> past = xr.DataArray(weather, coords, name="t2m", attrs={"units": "K"})
    >>> model = xd.SDSM().fit(past, past.sel(lat=42, lon=0))
    >>> result = xd.project(model, past, past, {"warm": past.copy(data=weather + 3)})
    >>> result["t2m_change"].sel(scenario="warm", period="JJA").values.round(1)
    array([3., 3.])
    """
    fitted = resolve(model, Regression)
    name = fitted.target.attrs["name"]
    if [(output.name, output.labels) for output in fitted.outputs()] != [(name, None)]:
        raise ModelError("project needs a model of one value. Fit one with head='mean'.")
    if not isinstance(scenarios, Mapping) or isinstance(scenarios, xr.Dataset) or not scenarios:
        raise InputError("Give the scenarios by name, as in {'ssp585': dataset}.")
    runs = [standard_dataset(run) for run in (historical, *scenarios.values())]
    inputs = [_on_fitted_grid(run, fitted) for run in runs]
    mapping = QuantileMapping() if correction is None else correction
    mapping.fit(inputs[0], _on_fitted_grid(standard_dataset(reanalysis), fitted))
    series = {
        "downscaled": [predict(correct(x, mapping), fitted, device=device)[name] for x in inputs]
    }
    alike = [name, quantity_named(name).family]
    raw = next((key for key in alike if all(key in run for run in runs)), None)
    if raw is not None:
        series["raw"] = [_raw_at_target(run[raw], fitted.target) for run in runs]
    dates = [baseline, *[future] * len(scenarios)]
    means = [
        [_monthly_means(run, span) for run, span in zip(source, dates, strict=True)]
        for source in series.values()
    ]
    table = xr.Variable.concat([xr.Variable.concat(row, "scenario") for row in means], "source")
    result = _changes_by_period(xr.DataArray(table), name, fitted.target.attrs["variable"])
    result = result.assign_coords(source=list(series), scenario=list(scenarios))
    step = f"project, {fitted.describe()}, predictors corrected by {mapping.describe()}"
    step += f"; raw values of {raw}" if raw else ""
    return add_cf_metadata(result, runs[0].attrs, step).assign_coords(
        fitted.target.coords.variables
    )


def _on_fitted_grid(run: xr.Dataset, model: Regression) -> xr.Dataset:
    layout = model.predictors.layout
    data = model.predictors.select(run).drop_vars("elevation", errors="ignore")
    try:
        return match_points(data, layout)
    except GridError:
        source, wanted = Grid.of(data), Grid.of(layout)
        source.require_cells("Moving predictors to the grid of the fit")
    inside = np.broadcast_to(source.covers(*source.locate(wanted)), wanted.shape).ravel()
    if not inside[layout["cells"].values if "cells" in layout else ...].all():
        raise GridError(
            f"The model reads points of the grid with {wanted}, and a run has only {source}. "
            "Fit on the reanalysis cropped to the climate model, or regridded to it."
        )
    return regrid(data, layout.coords.to_dataset())


def _raw_at_target(field: xr.DataArray, target: xr.Dataset) -> xr.DataArray:
    """The raw model at the target: interpolated, or from the nearest point if it has no cells."""
    source, points = Grid.of(field), Grid.of(target)
    if source.has_cells:
        return regrid(field, target.coords.to_dataset(), method="bilinear")
    nearest = surrounding(source, as_points(points), 1).reshape(points.shape)
    index = np.unravel_index(nearest, source.shape) if source.dims else ()
    picks = {dim: xr.Variable(points.dims, i) for dim, i in zip(source.dims, index, strict=True)}
    along_time = {key: x for key, x in field.coords.variables.items() if x.dims == ("time",)}
    return xr.DataArray(field.variable.isel(picks), along_time, name=field.name)


def _monthly_means(series: xr.DataArray, dates: slice | None) -> xr.Variable:
    """The mean of each calendar month, over the members too."""
    chosen = series if dates is None else series.sel(time=dates)
    if not chosen.sizes["time"]:
        first, last = (str(stamp)[:10] for stamp in series["time"].values[[0, -1]])
        raise IntervalError(f"A run goes from {first} to {last}, and has no time in {dates}.")
    month, over = step_dates(chosen).dt.month.values, {"member", *TIME_DIMS} & set(chosen.dims)
    values = chosen.variable.astype(np.float64).compute()
    blank = xr.full_like(values.isel(dict.fromkeys(over, 0)), np.nan)
    means = [
        values[{"time": month == m}].mean(over) if (month == m).any() else blank
        for m in range(1, 13)
    ]
    return xr.Variable.concat(means, "period")


def _changes_by_period(monthly: xr.DataArray, name: str, attrs: Mapping[str, Any]) -> xr.Dataset:
    """From monthly means, with the baseline as the first scenario."""
    labels = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
    spans = {label: [month] for month, label in enumerate(labels)}
    spans |= {label: [3 * k - 1, 3 * k, 3 * k + 1] for k, label in enumerate(SEASONS)}
    shared = (
        monthly.notnull().all("scenario").any(set(monthly.dims) - {"scenario", "period"}).values
    )
    if not shared.any():
        raise IntervalError("The baseline and the scenarios have no month of the year in common.")
    spans = {label: span for label, span in spans.items() if shared[span].all()}
    spans["all"] = np.flatnonzero(shared).tolist()
    means = xr.concat(
        [monthly.isel(period=span).mean("period", skipna=False) for span in spans.values()],
        "period",
    ).transpose("source", "scenario", "period", ...)
    before, after = means.isel(scenario=0), means.isel(scenario=slice(1, None))
    change, units = after - before, attrs.get("units", "1")
    if relative := quantity_named(name).multiplicative:
        change = 100 * change / before.where(before > 0)
    words = attrs.get("long_name", name)
    change.attrs = {"long_name": f"change in {words}", "units": "%" if relative else units}
    before.attrs = {"long_name": f"mean {words} of the baseline", "units": units}
    return xr.Dataset(
        {f"{name}_change": change, f"{name}_baseline": before}, {"period": list(spans)}
    )
