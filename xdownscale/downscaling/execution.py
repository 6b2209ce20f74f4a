"""Feeds labelled arrays, in memory or in dask chunks, to downscalers in flat batches of fields."""

import math
import pickle
import uuid
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise, product, starmap
from operator import itemgetter
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array, progress_bar
from xdownscale.checks import require_memory
from xdownscale.downscaling.base import CoarseFields, interval_days, per_field
from xdownscale.downscaling.placement import Placement
from xdownscale.errors import InputError
from xdownscale.fields import times
from xdownscale.fields.containers import is_lazy
from xdownscale.fields.keeping import is_one_forecast, keeping_chunks
from xdownscale.fields.noise import mix
from xdownscale.fields.spec import FieldSpec
from xdownscale.grids.mapping import from_each_chunk, whole_fields
from xdownscale.models.members import member_keys
from xdownscale.ops.crop import as_slice

_VALUES = 1 << 24  # fine values of one variable between two steps of the progress bar
_CHUNK = 1 << 23  # and in a dask chunk, of which each thread holds one

#: From a batch to one array for each of its variables, shaped (member, field, *target).
BatchFunction = Callable[[CoarseFields], list[Array]]


def map_batches(
    function: BatchFunction,
    data: xr.Dataset,
    specs: Mapping[str, FieldSpec],
    inputs: Mapping[str, xr.DataArray],
    placement: Placement,
    *,
    members: int | None,
    seed: int,
) -> dict[str, xr.Variable]:
    """Apply ``function`` to the variables of ``specs``, which lie on the same dimensions.

    The result is lazy if any of them, or of the further ``inputs``, is.
    """
    source, target = placement.source, placement.target
    variables = {name: data.variables[name] for name in specs}
    dims = [dim for dim in next(iter(variables.values())).dims if dim not in source.dims]
    if members and "member" in data.dims:
        dims = ["member", *(dim for dim in dims if dim != "member")]
    sizes = {dim: data.sizes[dim] for dim in dims}
    whole = sizes | dict(zip(source.dims, source.shape, strict=True))
    for name, field in inputs.items():
        if extra := set(field.dims) - set(whole):
            raise InputError(
                f"The model reads {name!r}, which varies along {sorted(map(str, extra))}, and "
                f"{list(specs)} do not. Select one value, or broadcast them against it."
            )
    fields = [*variables.values(), *(field.variable for field in inputs.values())]
    arrays = [field.set_dims(whole).data for field in fields]
    # The batch of all fields, as yet without its values.
    labels = CoarseFields(
        dict.fromkeys(specs, np.empty(0)),
        specs,
        {name: interval_days(data[name], sizes) for name in specs},
        dict.fromkeys(inputs, np.empty(0)),
        _noise_keys(data, sizes, members, seed) if members else None,
    )
    run: Callable[..., list[Any]] = _map_in_memory
    if any(map(is_lazy, arrays)):
        run = partial(_map_chunks, forecast=is_one_forecast(sizes))
    results = {}
    for name, values in zip(specs, run(function, arrays, labels, placement), strict=True):
        axes = ("draw", *dims, *target.dims) if members else (*dims, *target.dims)
        made = xr.Variable(axes, values, variables[name].attrs)
        results[name] = _draws_as_members(made) if members else made
    return results


def _noise_keys(data: xr.Dataset, sizes: Mapping[Hashable, int], members: int, seed: int) -> Array:
    """The key of each new member and each field, from the seed, the time and the input's member."""
    count = math.prod(sizes.values())
    require_memory(24 * members * count, f"The seeds of {members:,} members", "Ask for fewer.")
    stamps = times.valid_times(data)
    moment = np.arange(count)
    if stamps is not None:
        moment = per_field(xr.Variable(stamps.dims, times.seconds(stamps)), sizes)
    # In opposite pairs, which sample the distribution more evenly than independent draws.
    pair, side = np.divmod(np.arange(members, dtype=np.uint64)[:, None], np.uint64(2))
    return (
        mix(seed % 2**63, pair, moment, per_field(member_keys(data), sizes)) << np.uint64(1) | side
    )


def _draws_as_members(variable: xr.Variable) -> xr.Variable:
    """Turn the first dimension, ``draw``, into ``member``, or merge it with the input's members."""
    if "member" in variable.dims:
        values = variable.transpose("member", "draw", ...).data
        return xr.Variable(variable.dims[1:], values.reshape(-1, *values.shape[2:]), variable.attrs)
    variable = xr.Variable(("member", *variable.dims[1:]), variable.data, variable.attrs)
    return variable.transpose("init_time", "member", ..., missing_dims="ignore")


def _filled(
    labels: CoarseFields, arrays: list[Array], fields: Any, draws: Any = slice(None)
) -> CoarseFields:
    """The batch of some fields and members, whose variables and further inputs are ``arrays``."""
    flat = [np.asarray(array, np.float32).reshape(-1, *array.shape[-2:]) for array in arrays]
    for array in flat:  # they may be views of the caller's data
        array.flags.writeable = False
    count, keys = len(labels.values), None if labels.keys is None else labels.keys[:, fields][draws]
    return replace(
        labels,
        values=dict(zip(labels.values, flat[:count], strict=True)),
        inputs=dict(zip(labels.inputs, flat[count:], strict=True)),
        days={name: days[fields] for name, days in labels.days.items()},
        keys=keys,
        is_all=len(flat[0]) == labels.size and (keys is None or len(keys) == labels.members),
    )


def _map_in_memory(
    function: BatchFunction, arrays: list[Array], labels: CoarseFields, placement: Placement
) -> list[Array]:
    """A long series goes in several batches, to show progress and to bound a model's memory."""
    members, count, shape = labels.members, labels.size, placement.target.shape
    cells = placement.domain.coarse.shape
    flat = [placement.window.take(np.asarray(array)).reshape(count, *cells) for array in arrays]
    step = max(16, _VALUES // (members * placement.domain.height.size))
    if count <= 2 * step:
        results = function(_filled(labels, flat, slice(None)))
    else:
        results = [np.empty((members, count, *shape), np.float32) for _ in labels.values]
        with progress_bar(count, "downscaling", unit="field") as bar:
            for first in range(0, count, step):
                part = slice(first, first + step)
                batch = _filled(labels, [array[part] for array in flat], part)
                for result, values in zip(results, function(batch), strict=True):
                    result[:, part] = values
                bar.update(batch.size)
    draws = () if labels.keys is None else (members,)
    return [result.reshape((*draws, *arrays[0].shape[:-2], *shape)) for result in results]


def _map_chunks(
    function: BatchFunction,
    arrays: list[Any],
    labels: CoarseFields,
    placement: Placement,
    *,
    forecast: bool,
) -> list[Any]:
    """One task for each chunk of fields and of members, which makes all the variables."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    window, points = placement.window, placement.domain.height.size
    stack = da.stack([da.asarray(array).astype(np.float32) for array in arrays])
    stack = stack.swapaxes(-1, -2) if window.swap else stack
    stack = stack[..., as_slice(window.rows), :][..., as_slice(window.columns)]
    together = min(labels.members, max(1, _CHUNK // points))
    stack = whole_fields(stack, points * together, _CHUNK).rechunk({0: -1})
    (draws,) = da.core.normalize_chunks(together, (labels.members,))
    lead, space = (draws, *stack.chunks[1:-2]), [(size,) for size in placement.target.shape]

    token = uuid.uuid4().hex
    name, shared = f"downscale-{token}", f"downscaler-{token}"
    # As a key of its own, what the chunks share travels to each worker once.
    tasks: dict[Any, Any] = {shared: _ChunkTask(token, function, labels, stack.shape[1:-2])}
    spans = [list(starmap(range, pairwise([0, *accumulate(sizes)]))) for sizes in lead]
    for index, chunk in zip(np.ndindex(*map(len, lead)), product(*spans), strict=True):
        given = (stack.name, 0, *index[1:], 0, 0)
        tasks[name, 0, *index, *(0 for _ in space)] = (_ChunkTask.run, shared, given, *chunk)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[stack])
    chunks = ((len(labels.values),), *lead, *space)
    every = da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), np.float32))
    every = keeping_chunks(every, forecast=forecast)

    own = chunks[2:] if labels.keys is None else chunks[1:]  # a best guess has no axis of members
    return [from_each_chunk(itemgetter(k), [every], own, np.float32) for k in range(chunks[0][0])]


class _Variables(list[Array]):
    """A chunk of each variable. It stands for their stack, which would be one more copy."""

    def copy(self) -> "_Variables":
        return _Variables(values.copy() for values in self)


class _ChunkTask:
    """What every chunk needs, hidden from dask, which would otherwise search and hash it."""

    def __init__(
        self, token: str, function: BatchFunction, labels: CoarseFields, shape: tuple[int, ...]
    ) -> None:
        self.token, self.function, self.labels, self.shape = token, function, labels, shape

    def run(self, stack: Array, draws: range, *indices: range) -> _Variables:
        """Downscale a chunk, given its members and its indices along each other dimension."""
        fields = np.ravel_multi_index(np.ix_(*indices), self.shape).ravel() if indices else [0]
        made = self.function(_filled(self.labels, list(stack), fields, draws))
        lead = (*([] if self.labels.keys is None else [len(draws)]), *stack.shape[1:-2])
        return _Variables(values.reshape(lead + values.shape[2:]) for values in made)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _load_task, (self.token, cloudpickle.dumps((self.function, self.labels, self.shape)))


_LOADED: dict[str, _ChunkTask] = {}  # this process's last task: a worker may be sent it twice


def _load_task(token: str, payload: bytes) -> _ChunkTask:
    task = _LOADED.get(token) or _ChunkTask(token, *pickle.loads(payload))
    _LOADED.clear()
    _LOADED[token] = task
    return task
