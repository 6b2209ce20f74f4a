"""Scores of dask arrays: each chunk is summarised, and the sums are added up in a tree.

The graph is written out by hand, because dask's array operations take longer to lay it out than
the sums take to compute.
"""

import math
import uuid
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from xdownscale._support import Array
from xdownscale.fields.containers import is_lazy
from xdownscale.ops.crop import as_slice
from xdownscale.verification.summation import Fields, Plan, summarise

_BRANCHES = 8  # the sums that one task adds together
_CHUNK = 2**23  # the most sums behind one chunk of the result, unless one group has more

#: Some groups in rising order, and their sums.
GroupSums = tuple[Array, Array]


def summarise_chunks(
    fields: Fields,
    groups: Array,
    count: int,
    plan: Plan,
    *,
    together: int,
    finish: Callable[[Array], Array],
    rows: int,
) -> Any:
    """``finish(summarise(fields, groups, count, plan))`` as a dask array.

    ``finish`` turns the sums of each run of ``together`` groups into ``rows`` results.
    """
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    arrays, groups, (cases, heights, widths) = _in_common_chunks(fields, groups, plan)
    name, by_cell = f"verify-{uuid.uuid4().hex}", fields.weights is None
    tasks: dict[Any, Any] = {}

    def task(function: Callable[..., Any], *inputs: Any) -> tuple[str, int]:
        key = (f"sums-{name}", len(tasks))
        tasks[key] = (function, *inputs)
        return key

    places = (heights, widths) if by_cell else tuple((size,) for size in fields.places)
    step = max(1, _CHUNK // (plan.size * together * math.prod(map(max, places))))
    edges = [*range(0, count, step * together), count]
    sources: dict[tuple[int, ...], list[Any]] = {
        index: [] for index in np.ndindex(len(edges) - 1, *map(len, places))
    }
    # Only the shape of the grid travels with the weights.
    outline = Fields([], np.empty((0, *fields.truth.shape[-2:])), None, fields.weights)
    for (y, down), (x, across) in product(enumerate(_slices(heights)), enumerate(_slices(widths))):
        weights = task(partial(outline.weights_in, (down, across)))
        for c, run in enumerate(_slices(cases)):
            pieces = [
                (a.name, c, 0, y, x) if is_lazy(a) else a[run, :, down, across] for a in arrays
            ]
            sums = task(partial(_summarise_chunk, plan, groups[run]), weights, *pieces)
            for column in np.unique(groups[run] // (step * together)).tolist():
                sources[column, y * by_cell, x * by_cell].append(sums)
    for (column, y, x), keys in sources.items():
        wanted = np.arange(*edges[column : column + 2])
        while len(keys) > _BRANCHES:
            branches = (keys[at : at + _BRANCHES] for at in range(0, len(keys), _BRANCHES))
            keys = [task(partial(_add, wanted), *branch) for branch in branches]
        shape = (plan.size, wanted.size, places[0][y], places[1][x])
        tasks[name, 0, column, y, x] = (partial(_finished, finish, wanted, shape), *keys)
    graph = HighLevelGraph.from_collections(name, tasks, list(filter(is_lazy, arrays)))
    chunks = ((rows,), tuple((np.diff(edges) // together).tolist()), *places)
    return da.Array(graph, name, chunks, meta=np.empty((0, 0, 0, 0)))


def _in_common_chunks(fields: Fields, groups: Array, plan: Plan) -> tuple[list[Any], Array, Any]:
    """Every array as ``(case, member, row, column)``, in chunks that hold what the plan needs.

    With them come the groups in their new order, and the chunks of the cases, rows and columns.
    """
    others = [x[..., None, :, :] for x in (fields.truth, fields.climatology) if x is not None]
    arrays = [x.reshape(-1, *x.shape[-3:]) for x in (*fields.forecasts, *others)]
    lazy = max(filter(is_lazy, arrays), key=lambda x: x.size)
    wanted: dict[int, Any] = {}
    if lazy.numblocks[1] > 1:
        wanted = {0: "auto", 1: -1}
    if "field" in plan.extents and lazy.numblocks[2:] != (1, 1):
        wanted |= {0: "auto", 2: -1, 3: -1}
    if "sample" in plan.extents:
        order = np.argsort(groups, kind="stable")
        if (np.diff(groups) < 0).any():
            arrays, groups = [x[order] for x in arrays], groups[order]
        space = "auto" if fields.weights is None else -1
        wanted |= {0: tuple(np.unique(groups, return_counts=True)[1].tolist()), 2: space, 3: space}
    chunks = lazy.rechunk(wanted).chunks
    cases, rows, columns = (tuple(filter(None, chunks[axis])) for axis in (0, 2, 3))  # none empty
    arrays = [x.rechunk((cases, -1, rows, columns)) if is_lazy(x) else x for x in arrays]
    return arrays, groups, (cases, rows, columns)


def _slices(sizes: tuple[int, ...]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]


def _summarise_chunk(plan: Plan, groups: Array, weights: Any, *arrays: Array) -> GroupSums:
    truth, *climatology = (array[:, 0] for array in arrays[plan.forecasts :])
    fields = Fields(arrays[: plan.forecasts], truth, next(iter(climatology), None), weights)
    present, local = np.unique(groups, return_inverse=True)
    return present, summarise(fields, local, len(present), plan)


def _add(wanted: Array, *parts: GroupSums) -> GroupSums:
    """The sums of those ``wanted`` groups that any part has."""
    present = np.intersect1d(wanted, np.concatenate([groups for groups, _ in parts]))
    rows, _, *places = parts[0][1].shape
    return present, _added_to(np.zeros((rows, present.size, *places)), present, parts)


def _finished(
    finish: Callable[[Array], Array], wanted: Array, shape: tuple[int, ...], *parts: GroupSums
) -> Array:
    return finish(_added_to(np.zeros(shape), wanted, parts))


def _added_to(total: Array, held: Array, parts: tuple[GroupSums, ...]) -> Array:
    for groups, sums in parts:
        own = slice(np.searchsorted(groups, held[0]), np.searchsorted(groups, held[-1], "right"))
        total[:, as_slice(np.searchsorted(held, groups[own]))] += sums[:, own]
    return total
