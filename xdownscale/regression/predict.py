"""The ``predict`` verb."""

import copy
import math
import warnings
from collections.abc import Callable
from functools import partial
from itertools import chain
from os import PathLike
from typing import Any
from uuid import uuid4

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
from xdownscale.ops.standardize import in_order, standard_dataset
from xdownscale.regression.base import Output, PredictorBatch, Regression
from xdownscale.regression.scatter import Scatter

_LOCAL_ONLY = "The members drawn from one set of predictors hold local uncertainty only."
_BATCH_VALUES = 1 << 18  # in and out of one call of a model
_CHUNK_VALUES = 1 << 22  # in and out of one block of times, which is one chunk of a lazy result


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
    """The model's ``count`` outputs on (*times, ..., output, *points), a block of times at once."""
    predictors, grid = model.predictors, Grid.of(model.target)
    first, fields = data[predictors.names[0]], predictors.fields(data)
    time_sizes = {dim: size for dim, size in first.sizes.items() if dim in TIME_DIMS}
    stamps = days.variable.set_dims(time_sizes).values.ravel()
    dates = Dates.of(stamps)
    if unseen := set(dates.month.tolist()) - set(model.target.attrs["months"]):
        warnings.warn(f"{model.name} was not trained on the months {sorted(unseen)}.", stacklevel=3)
    lagged = predictors.time_step.lagged(stamps, model.lags, first.sizes.get("init_time", 1))

    others = predictors.other_sizes(fields)
    sizes = others | ({"member": others.get("member", 1) * members} if members else {})
    sizes |= {"output": count, **dict(zip(grid.dims, grid.shape, strict=True))}
    shape, lazy = tuple(sizes.values()), any(is_lazy(field.data) for field in fields.values())
    remedy = "Ask for fewer members, or chunk the predictors along time."
    require_memory(4 * (1 if lazy else stamps.size) * math.prod(shape), "The prediction", remedy)
    keys = draw_keys(data, members).set_dims({**others, "draw": members or 1}).values
    runner = _BlockRunner(model, count, members, seed, keys.reshape(-1, members or 1), device)

    read = sum(field.size for field in fields.values()) // stamps.size
    gathered = predictors.layout["centre"].size * len(runner.keys)
    step = max(1, _CHUNK_VALUES // (max(read, gathered) + math.prod(shape)))
    values: Any = [] if lazy else np.empty((stamps.size, *shape), np.float32)
    for rows in (slice(start, start + step) for start in range(0, stamps.size, step)):
        needed = slice(min(lagged[rows].min(), rows.start), max(lagged[rows].max() + 1, rows.stop))
        block, index = fields[{SAMPLE: needed}], lagged[rows] - needed.start
        task = partial(runner, (len(index), *shape), stamps[rows], dates[needed], index)
        if lazy:
            values.append(_lazily(task, block, (len(index), *shape)))
        else:
            values[rows] = task(block)
    values = np.concatenate(values) if lazy else values
    return unsampled(xr.Variable((SAMPLE, *sizes), values), first)


class _BlockRunner:
    """Runs a model on some times, in memory.

    ``keys`` are those of the noise: a row for each series of the predictors, such as their members,
    and a column for each member that is drawn from it.
    """

    def __init__(
        self,
        model: Regression,
        count: int,
        members: int | None,
        seed: int,
        keys: Array,
        device: Any,
    ) -> None:
        self.predictors, self.count, self.seed, self.keys = model.predictors, count, seed, keys
        self.sites, self.points = model.target["sites"].values, Grid.of(model.target).size
        self.scatter, self.random = None, members is not None or model.always_random
        if members is not None and "scatter" in model.parts:
            # A network runs once for all the members that scatter round its signal.
            self.scatter, self.random = Scatter(model.parts["scatter"], model.trace, seed), False
        self.run = (model.signal_runner if self.scatter else model.runner)(device)

    def __call__(
        self, shape: tuple[int, ...], stamps: Array, dates: Dates, lagged: Array, fields: xr.Dataset
    ) -> Array:
        """The results at ``stamps``, whose lags are the rows ``lagged`` of fields on ``dates``."""
        time_step, own = self.predictors.time_step, self.predictors.layout["centre"].shape
        scores = self.predictors.scores(fields, dates).reshape(-1, len(self.keys), *own)
        days, time_keys = Dates.of(stamps).day, time_step.keys(stamps)
        runs = (stamps.size, len(self.keys), 1 if self.scatter else self.keys.shape[1])
        values = np.empty((math.prod(runs), self.count, self.sites.size), np.float32)
        size = math.prod(own) * lagged.shape[1] + self.count * self.points
        batches = min(len(values), len(values) * size // _BATCH_VALUES + 1)
        for batch in np.array_split(np.arange(len(values)), batches):
            time, series, draw = np.unravel_index(batch, runs)
            pairs = zip(self.keys[series, draw].tolist(), time_keys[time].tolist(), strict=True)
            rngs = [np.random.default_rng([self.seed, *x]) for x in pairs] if self.random else None
            x = scores[lagged[time], series[:, None]]
            values[batch] = self.run(PredictorBatch(x, days[time], rngs))
        if self.scatter:
            ticks = time_step.ticks(stamps)[:, None, None]
            values = self.scatter(values.reshape(*runs, -1), ticks, self.keys)
        if self.sites.size == self.points:
            return values.reshape(shape)
        result = np.full((*values.shape[:-1], self.points), np.nan, np.float32)
        result[..., self.sites] = values
        return result.reshape(shape)


def _lazily(task: Callable[[xr.Dataset], Array], fields: xr.Dataset, shape: tuple[int, ...]) -> Any:
    """``task(fields)`` as one dask chunk of this shape, which a single task makes."""
    import dask.array as da

    dims, coords = {name: x.dims for name, x in fields.items()}, dict(fields.coords.variables)

    def run(*arrays: Array) -> Array:
        pairs = zip(dims, arrays, strict=True)
        return task(xr.Dataset({name: (dims[name], array) for name, array in pairs}, coords))

    # Each field has axes of its own, which the result lacks, so dask joins its chunks along them.
    axes = {f"result {axis}": size for axis, size in enumerate(shape)}
    pairs = [(da.asarray(x.data), [f"{name} {d}" for d in x.dims]) for name, x in fields.items()]
    return da.blockwise(
        run,
        tuple(axes),
        *chain.from_iterable(pairs),
        new_axes=axes,
        concatenate=True,
        align_arrays=False,
        name=f"predict-{uuid4().hex}",
        meta=np.empty((0,) * len(shape), np.float32),
    )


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
        given = data["member"].values if "member" in data.dims else None
        coords |= member_coords(given, members, _LOCAL_ONLY)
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
        fields[output.name] = xr.Variable(field.dims, field.data, dict(output.attrs))
        if "cell_methods" in output.attrs or output.name == target.attrs["name"]:
            interval = target.attrs["interval"]
            coords |= model.predictors.time_step.interval_coords(output.name, interval, data, days)
    return in_order(xr.Dataset(fields, {name: found.copy() for name, found in coords.items()}))
