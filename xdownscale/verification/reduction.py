"""The one way in to the fast sums: by threads for arrays in memory, by chunks for dask's.

Scores need to know only `add_up`. How blocks are cut and added is the business of `summation`.
"""

import math
import os
from functools import partial
from typing import Any

import numpy as np

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.fields.containers import is_lazy
from xdownscale.verification.summation import BLOCK, Fields, Plan, summarise


def add_up(fields: Fields, groups: Array, count: int, plan: Plan) -> Any:
    """The sums of each of ``count`` groups, as ``(plan.size, group, *fields.places)``.

    ``groups`` gives the group of each case, in flat order. The result is lazy if any array is.
    """
    if any(map(is_lazy, (*fields.forecasts, fields.truth, fields.climatology))):
        return _summarise_lazily(fields, groups, count, plan)
    size = 8 * plan.size * count * math.prod(fields.places)
    require_memory(size, "The sums behind the scores", "Ask for fewer, or keep less in by=.")
    threads = min(_default_threads(), max(1, fields.forecasts[0].size // (2 * BLOCK)))
    return summarise(fields, groups, count, plan, threads=threads)


def _default_threads() -> int:
    """The cores this process may use, up to four; OMP_NUM_THREADS lowers it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(asked) if asked.isdigit() else 4, 4))


def _summarise_lazily(fields: Fields, groups: Array, count: int, plan: Plan) -> Any:
    """As `summarise`, where some of the arrays are dask's: one task per chunk, then a sum."""
    import dask.array as da

    arrays, groups = _in_common_chunks(fields, groups, plan)
    cases, _, rows, columns = arrays[0].chunks
    present = [np.unique(part) for part in np.split(groups, np.cumsum(cases)[:-1])]
    chunks: dict[str, Any] = {"c": tuple(map(len, present))}
    if fields.weights is not None:
        chunks |= dict(zip("yx", fields.places, strict=True))
    # Only the shape of the grid and the weights travel with each task.
    outline = Fields([], np.empty((0, *fields.truth.shape[-2:])), None, fields.weights)
    sums = da.blockwise(
        partial(_summarise_chunk, outline, plan),
        "kcyx",
        *(da.from_array(groups, chunks=(cases,)), "c"),
        *(da.arange(sum(rows), chunks=(rows,)), "y"),
        *(da.arange(sum(columns), chunks=(columns,)), "x"),
        *(item for array in arrays for item in (array, "cmyx")),
        new_axes={"k": plan.size},
        adjust_chunks=chunks,
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0, 0, 0, 0)),
    )
    if fields.weights is not None:
        sums = sums.reshape(*sums.shape[:2], len(rows), len(columns), -1).sum(axis=(2, 3))
        sums = sums[:, :, None, :]
    return _add_by_label(sums, np.concatenate(present), count)


def _in_common_chunks(fields: Fields, groups: Array, plan: Plan) -> tuple[list[Any], Array]:
    """Every array as ``(case, member, row, column)``, in chunks that hold what the plan needs."""
    import dask.array as da

    others = [x[..., None, :, :] for x in (fields.truth, fields.climatology) if x is not None]
    arrays = [x.reshape(-1, *x.shape[-3:]) for x in (*fields.forecasts, *others)]
    lazy = max((x for x in arrays if isinstance(x, da.Array)), key=lambda x: x.size)
    wanted: dict[int, Any] = {1: -1}
    if lazy.numblocks[1] > 1:
        wanted[0] = "auto"
    if plan.needs("field"):
        wanted |= {0: "auto", 2: -1, 3: -1} if lazy.numblocks[2:] != (1, 1) else {}
    if plan.needs("sample"):
        order = np.argsort(groups, kind="stable")
        if (np.diff(groups) < 0).any():
            arrays, groups = [x[order] for x in arrays], groups[order]
        space = "auto" if fields.weights is None else -1
        wanted |= {0: tuple(np.unique(groups, return_counts=True)[1].tolist()), 2: space, 3: space}
    cases, _, rows, columns = lazy.rechunk(wanted).chunks
    chunks = (cases, -1, rows, columns)
    return [
        x.rechunk(chunks) if isinstance(x, da.Array) else da.from_array(x, chunks, name=False)
        for x in arrays
    ], groups


def _summarise_chunk(
    outline: Fields, plan: Plan, groups: Array, rows: Array, columns: Array, *arrays: Array
) -> Array:
    tile = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    truth, *rest = (array[:, 0] for array in arrays[plan.forecasts :])
    climatology = rest[0] if rest else None
    fields = Fields(arrays[: plan.forecasts], truth, climatology, outline.weights_in(tile))
    present, local = np.unique(groups, return_inverse=True)
    return summarise(fields, local, len(present), plan)


def _add_by_label(sums: Any, labels: Array, count: int) -> Any:
    """Add the entries of the second axis that share a label; a label without any gets zeros."""
    import dask.array as da

    if count == 1:
        return sums.sum(axis=1, keepdims=True)
    if np.array_equal(labels, np.arange(count)):
        return sums
    order = np.argsort(labels, kind="stable")
    turn = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    index = np.full((turn.max() + 1, count), len(labels))
    index[turn, labels[order]] = order
    padded = da.concatenate([sums, da.zeros_like(sums[:, :1])], axis=1)
    return da.stack([padded[:, row] for row in index]).sum(axis=0)
