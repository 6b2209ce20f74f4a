"""The ``predict`` verb."""

import copy
import warnings
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.errors import IntervalError
from xdownscale.fields import times
from xdownscale.fields.containers import Data, is_lazy
from xdownscale.fields.conventions import verb_result
from xdownscale.fields.times import TIME_DIMS, Dates
from xdownscale.grids.grid import Grid
from xdownscale.models.members import draw_keys, ensemble_seed, ensemble_words, member_coords
from xdownscale.models.registry import resolve
from xdownscale.ops.series import SAMPLE, time_series, unsampled
from xdownscale.ops.standardize import standard_dataset
from xdownscale.regression.base import Output, PredictorBatch, Regression
from xdownscale.regression.scatter import Scatter

_LOCAL_ONLY = "The members drawn from one set of predictors hold local uncertainty only."
_BATCH_VALUES = 1 << 18  # in and out of one call of a model
_CHUNK_VALUES = 1 << 24  # in and out of one chunk


def predict(
    data: Data,
    model: Regression | str | PathLike[str],
    *,
    members: int | None = None,
    seed: int | None = None,
    device: Any = None,
) -> Data:
    """Apply a fitted predictors-to-target model.

    Parameters
    ----------
    data
        The model's predictors, on the grid, at the time step and over the intervals of the fit.
        Members and forecast runs are kept. Where a lag reaches a time that the data lacks, the
        time itself stands in.
    model
        A fitted model, or the path of a saved one.
    members
        The number of members to make from each of the data's. They vary as the target does, so use
        them for indices and return levels. With any head, they are of the target itself.
    seed
        Makes the members repeatable. If omitted, one is drawn and recorded in ``history``.
    device
        Where a network runs; by default the best one present.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The target on its own points, in the standard form; lazy if ``data`` is. A time at which
        a needed predictor is missing is missing. Without ``members``, a result that is no weather
        says so in its attribute ``estimate``, such as ``"expected value"``.

    Examples
    --------
    >>> import xdownscale as xd
    >>> coarse = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> model = xd.SDSM().fit(coarse, coarse.isel(y=4, x=2))
    >>> xd.predict(coarse, model, members=20).dims
    ('member', 'time')
    """
    fitted = copy.copy(resolve(model, Regression))  # a later fit must not reach a lazy result
    seed = ensemble_seed(fitted, members, seed, "It was saved without its scatter: fit it again.")
    dataset = standard_dataset(data)
    if times.valid_times(dataset) is None:
        raise IntervalError("The predictors have no dates. Give them a time coordinate.")
    if (axis := times.time_axis(dataset)) in dataset.dims:
        dataset = time_series(dataset, "the predictors", str(axis))
    dataset = fitted.predictors.select(dataset)
    days = fitted.predictors.dates(dataset)
    outputs = fitted.outputs() if members is None else [fitted.member_output()]
    count = sum(output.size for output in outputs)
    values = _run_model(fitted, dataset, days, count, members, seed, device)
    result = _as_variables(values, fitted, outputs, dataset, days, members)
    step = f"predict with {fitted.describe()}{ensemble_words(members, seed)}"
    step += f", seed {seed}" if fitted.always_random and not members else ""
    return verb_result(result, step, source=dataset, like=data)


def _run_model(
    model: Regression,
    data: xr.Dataset,
    days: xr.DataArray,
    count: int,
    members: int | None,
    seed: int,
    device: Any,
) -> xr.Variable:
    """The model's ``count`` outputs on (time, ..., output, *points)."""
    predictors, grid, sites = model.predictors, Grid.of(model.target), model.target["sites"].values
    first = data[predictors.names[0]]
    in_order = {dim: size for dim, size in first.sizes.items() if dim in TIME_DIMS}
    stamps = days.variable.set_dims(in_order).values.ravel()
    dates = Dates.of(stamps)
    if unseen := set(dates.month.tolist()) - set(model.target.attrs["months"]):
        warnings.warn(f"{model.name} was not trained on the months {sorted(unseen)}.", stacklevel=3)
    # A network runs once for all the members that scatter round its signal.
    scattered = members is not None and "scatter" in model.parts
    run = (model.signal_runner if scattered else model.runner)(device)
    lagged = predictors.time_step.lagged(stamps, model.lags, first.sizes.get("init_time", 1))
    source = predictors.read(data, dates)
    own = predictors.layout["centre"]
    size = own.size * len(model.lags) + count * grid.size
    random = (members is not None or model.always_random) and not scattered
    width = source.size // (own.size * stamps.size) * (members or 1)  # results for each time
    held = 1 if is_lazy(source.data) else stamps.size
    remedy = "Ask for fewer members, or chunk the predictors along time."
    require_memory(4 * held * width * count * grid.size, "The prediction", remedy)

    def kernel(x: Array, *labels: Array) -> Array:
        shape = np.broadcast_shapes(x.shape[: -own.ndim - 1], *(part.shape for part in labels))
        x = np.broadcast_to(x, shape + x.shape[-own.ndim - 1 :])
        day, key, member = (np.broadcast_to(part, shape).ravel() for part in labels)
        result = np.full((day.size, count, grid.size), np.nan, np.float32)
        for rows in np.array_split(
            np.arange(day.size), min(day.size, day.size * size // _BATCH_VALUES + 1)
        ):
            keys = zip(member[rows].tolist(), key[rows].tolist(), strict=True)
            rngs = [np.random.default_rng([seed, *pair]) for pair in keys] if random else None
            scores = predictors.scaled(x[np.unravel_index(rows, shape)])
            result[rows[0] : rows[-1] + 1, :, sites] = run(PredictorBatch(scores, day[rows], rngs))
        return result.reshape(*shape, count, *grid.shape)

    keys, draws = predictors.time_step.keys(stamps), draw_keys(data, members)
    step, pieces = max(1, _CHUNK_VALUES // (size * width)), []
    for start in range(0, stamps.size, step):
        rows = slice(start, start + step)
        x = xr.Variable.concat([source[{SAMPLE: index}] for index in lagged[rows].T], "lag")
        if is_lazy(x.data):
            x = x.chunk(dict.fromkeys((SAMPLE, "lag", *own.dims), -1))
        sizes = {"output": count} | dict(zip(grid.dims, grid.shape, strict=True))
        apply = partial(
            xr.apply_ufunc,
            output_core_dims=[list(sizes)],
            dask="parallelized",
            output_dtypes=[np.float32],
            dask_gufunc_kwargs={"output_sizes": sizes, "allow_rechunk": True},
            keep_attrs=False,
        )
        labels = [xr.Variable(SAMPLE, part[rows]) for part in (dates.day, keys)]
        labels.append(xr.Variable((), 0) if scattered else draws)
        piece = apply(kernel, x, *labels, input_core_dims=[["lag", *own.dims], [], [], []])
        if scattered:
            ticks = xr.Variable(SAMPLE, predictors.time_step.ticks(stamps[rows]))
            draw = partial(
                _draw, Scatter(model.parts["scatter"], model.trace, seed), sites, grid.shape
            )
            piece = apply(draw, piece, ticks, draws, input_core_dims=[list(sizes), [], []])
        pieces.append(piece)
    return unsampled(xr.Variable.concat(pieces, SAMPLE), first)


def _draw(
    scatter: Scatter, sites: Array, shape: tuple[int, ...], signal: Array, *labels: Array
) -> Array:
    """Members on (..., 1, *shape), from a signal that is shaped likewise."""
    flat = signal.reshape(*signal.shape[: -len(shape) - 1], -1)
    values = scatter(flat[..., sites], *labels)
    result = np.full((*values.shape[:-1], flat.shape[-1]), np.nan, np.float32)
    result[..., sites] = values
    return result.reshape(*values.shape[:-1], 1, *shape)


def _as_variables(
    values: xr.Variable,
    model: Regression,
    outputs: list[Output],
    data: xr.Dataset,
    days: xr.DataArray,
    members: int | None,
) -> xr.Dataset:
    target, grid, spec = model.target, Grid.of(model.target), model.spec
    space = grid.dims
    kept = {*TIME_DIMS, "valid_time", *values.dims} - {*space}
    coords: dict[Any, xr.Variable] = {
        name: found for name, found in data.coords.variables.items() if name in kept
    }
    if members is not None:
        given = data["member"].values if "member" in values.dims else None
        coords |= member_coords(given, members, _LOCAL_ONLY)
        values = values.stack(stacked=[dim for dim in ("member", "draw") if dim in values.dims])
        values = xr.Variable([*values.dims[:-1], "member"], values.data)
    coords |= target.coords.variables
    fields, used = {}, 0
    for output in outputs:
        if output.constant:
            flat = np.full(grid.size, np.nan, np.float32)
            flat[target["sites"].values] = model.parts["climate"][output.constant].values
            field = xr.Variable(space, flat.reshape(grid.shape))
        elif output.labels is None:
            field = values[{"output": used}]
        else:
            field = values[{"output": slice(used, used + output.size)}]
            dims = [output.labels.dims[0] if dim == "output" else dim for dim in field.dims]
            field = xr.Variable(dims, field.data)
            coords[output.labels.dims[0]] = output.labels
        used += output.size
        if output.bounded and model.trace is None and np.isfinite(spec.bounds).any():
            field = field.clip(*spec.bounds)
        order = ("init_time", "member", "time", "lead_time", ..., *space)
        field = field.transpose(*order, missing_dims="ignore")
        fields[output.name] = xr.Variable(field.dims, field.data, dict(output.attrs))
        if "cell_methods" in output.attrs or output.name == target.attrs["name"]:
            interval = target.attrs["interval"]
            coords |= model.predictors.time_step.interval_coords(output.name, interval, data, days)
    return xr.Dataset(fields, {name: found.copy() for name, found in coords.items()})
