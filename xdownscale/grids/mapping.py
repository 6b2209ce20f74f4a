"""The one way to apply a spatial operator to each field of a variable, in memory or with dask."""

import math
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.fields.containers import is_lazy


def map_fields(
    function: Callable[..., Sequence[Array]],
    variables: Sequence[xr.Variable],
    source: Sequence[Hashable],
    target: Mapping[Hashable, int],
    dtypes: Sequence[Any],
) -> list[xr.Variable]:
    """Apply a function to whole fields: now, or chunk by chunk if any variable is dask's.

    Parameters
    ----------
    function
        Takes an array for each variable, shaped ``(..., *source)``, and returns one for each
        dtype, shaped ``(..., *target)``.
    variables
        The first has every dimension, and the others are broadcast against it.
    source, target
        The spatial dimensions before, and with their sizes after; at most two of each.
    dtypes
        The type of each result.

    Returns
    -------
    list of xarray.Variable
        The results, without attributes, with the ``target`` dimensions last.
    """
    first = variables[0].transpose(..., *source)
    arrays = [first.data, *(one.set_dims(dict(first.sizes)).data for one in variables[1:])]
    lead = first.ndim - len(source)
    points = math.prod(target.values())
    if any(map(is_lazy, arrays)):
        largest = max(points, math.prod(first.shape[lead:]))
        require_memory(largest * np.dtype(dtypes[0]).itemsize, "One field", "Use fewer points.")
        results = _map_lazily(function, arrays, lead, tuple(target.values()), dtypes)
    else:
        require_result_memory(math.prod(first.shape[:lead]) * points * np.dtype(dtypes[0]).itemsize)
        results = function(*map(np.asarray, arrays))
    return [xr.Variable((*first.dims[:lead], *target), values) for values in results]


def require_result_memory(nbytes: float) -> None:
    """Refuse a result that cannot be held in memory, and point to dask."""
    remedy = "Use fewer points, or pass dask chunks, as in data.chunk(time=1), and save to a file."
    require_memory(nbytes, "The result", remedy)


def _map_lazily(
    function: Callable[..., Sequence[Array]],
    arrays: list[Any],
    lead: int,
    shape: tuple[int, ...],
    dtypes: Sequence[Any],
) -> Sequence[Any]:
    """Chunks keep two spatial axes throughout, as dask copies a chunk whose axes change."""
    import dask.array as da

    spatial, plane = arrays[0].ndim - lead, (*shape, 1, 1)[:2]
    points = max(math.prod(arrays[0].shape[lead:]), math.prod(shape))
    if spatial < 2:
        arrays = [array[(..., *(None,) * (2 - spatial))] for array in arrays]
    first = whole_fields(da.asarray(arrays[0]), points)
    others = [da.asarray(array).rechunk(first.chunks) for array in arrays[1:]]
    alone = len(dtypes) == 1 and len(shape) == 2
    together = da.map_blocks(
        partial(_map_chunk, function, spatial, alone),
        first,
        *others,
        chunks=(*first.chunks[:lead], *plane),
        meta=np.empty((0,) * (lead + 2), dtypes[0]),
    )
    if alone:
        return [together]
    chunks = (*first.chunks[:lead], *((size,) for size in shape))
    return [from_each_chunk(together, itemgetter(k), chunks, x) for k, x in enumerate(dtypes)]


def _map_chunk(
    function: Callable[..., Sequence[Array]], spatial: int, alone: bool, *chunks: Array
) -> Array | Sequence[Array]:
    results = function(*(one.reshape(one.shape[: one.ndim - 2 + spatial]) for one in chunks))
    return results[0] if alone else results


def from_each_chunk(source: Any, function: Callable[[Any], Array], chunks: Any, dtype: Any) -> Any:
    """A dask array of what a function makes of each chunk of ``source``, in the same order.

    The two may differ in axes of one chunk. It is far quicker to set up than ``map_blocks``.
    """
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    name = f"part-{uuid.uuid4().hex}"
    places = zip(np.ndindex(*map(len, chunks)), np.ndindex(source.numblocks), strict=True)
    tasks: dict[Any, Any] = {(name, *new): (function, (source.name, *old)) for new, old in places}
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[source])
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def whole_fields(values: Any, points: int, limit: int = 1 << 24) -> Any:
    """Rechunk a dask array to whole fields, and to at most ``limit`` values at ``points`` each."""
    room = max(1, limit // points)
    chunks: dict[int, Any] = {values.ndim - 2: -1, values.ndim - 1: -1}
    for axis in reversed(range(values.ndim - 2)):
        largest = max(values.chunks[axis], default=1) or 1
        if largest > room:  # split in place: a chunk that straddles two makes dask read far ahead
            sizes = values.chunks[axis]
            chunks[axis] = tuple(min(room, n - i) for n in sizes for i in range(0, n, room))
        room = max(1, room // largest)
    return values.rechunk(chunks)
