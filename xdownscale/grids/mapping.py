"""The one way to apply a spatial operator to each field of a variable, in memory or with dask."""

import math
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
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
        The spatial dimensions before, and with their sizes after.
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
    import dask.array as da

    points = max(math.prod(arrays[0].shape[lead:]), math.prod(shape))
    first = whole_fields(da.asarray(arrays[0]), points, axes=arrays[0].ndim - lead)
    others = [da.asarray(array).rechunk(first.chunks) for array in arrays[1:]]
    chunks = (*first.chunks[:lead], *((size,) for size in shape))
    together = from_each_chunk(function, [first, *others], chunks, dtypes[0])  # holds every result
    return [from_each_chunk(itemgetter(k), [together], chunks, x) for k, x in enumerate(dtypes)]


def from_each_chunk(
    function: Callable[..., Any], sources: Sequence[Any], chunks: Any, dtype: Any
) -> Any:
    """A dask array of what a function makes of each chunk of the ``sources``, in the same order.

    It may differ from them in axes of one chunk, and is far quicker to set up than ``map_blocks``.
    """
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    name = f"part-{uuid.uuid4().hex}"
    places = zip(np.ndindex(*map(len, chunks)), np.ndindex(sources[0].numblocks), strict=True)
    tasks: dict[Any, Any] = {
        (name, *new): (function, *((source.name, *old) for source in sources))
        for new, old in places
    }
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=sources)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def whole_fields(values: Any, points: int, limit: int = 1 << 24, *, axes: int = 2) -> Any:
    """Rechunk to whole fields on the last ``axes``, at most ``limit`` values at ``points`` each."""
    room = max(1, limit // points)
    chunks: dict[int, Any] = dict.fromkeys(range(values.ndim - axes, values.ndim), -1)
    for axis in reversed(range(values.ndim - axes)):
        largest = max(values.chunks[axis], default=1) or 1
        if largest > room:  # split in place: a chunk that straddles two makes dask read far ahead
            sizes = values.chunks[axis]
            chunks[axis] = tuple(min(room, n - i) for n in sizes for i in range(0, n, room))
        room = max(1, room // largest)
    return values.rechunk(chunks)
