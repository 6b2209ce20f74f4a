"""Overlapping windows of steps, and reductions over them in memory or chunk by chunk."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.fields.containers import is_lazy
from xdownscale.ops.crop import as_slice


@dataclass(frozen=True)
class RollingWindows:
    """The ``first`` and the ``last`` step of each window, in order along the dimension ``axis``."""

    axis: str
    first: Array
    last: Array

    def holding(self, steps: int) -> tuple["RollingWindows", Array]:
        """For each step, the run of windows that hold it; and whether there is any."""
        first = np.searchsorted(self.last, np.arange(steps))
        last = np.searchsorted(self.first, np.arange(steps), "right") - 1
        held, first = first <= last, first.clip(max=self.first.size - 1)
        return RollingWindows(self.axis, first, np.where(held, last, first)), held

    def fold(self, values: Array, combine: Callable[..., Any], dtype: Any = None) -> Array:
        """Combine the steps of each window along the first axis, with a function like a ufunc.

        Each window is the union of its two halves, which it shares with other windows, so the work
        grows only with the logarithm of their width.
        """
        widths = self.last - self.first
        if not widths.any():
            return values[as_slice(self.first)]
        wide, middle = np.flatnonzero(widths), self.first + widths // 2
        first = np.append(self.first, middle[wide] + 1)
        keys = (np.append(middle, self.last[wide]) - first) * len(values) + first
        keys, index = np.unique(keys, return_inverse=True)
        width, first = np.divmod(keys, len(values))
        halves = RollingWindows(self.axis, first, first + width).fold(values, combine, dtype)
        result = halves.take(index[: widths.size], 0).astype(dtype or halves.dtype, copy=False)
        part = result[as_slice(wide)]
        result[as_slice(wide)] = combine(part, halves[as_slice(index[widths.size :])], out=part)
        return result

    def map(self, kernel: Callable[..., Array], values: xr.Variable, layers: int) -> xr.Variable:
        """Make one value for each window; lazily, with one task for each chunk.

        ``kernel(block, windows, steps, outputs)`` gets values with time as their first axis, and
        the windows within them. The two slices say which steps and which windows those are. It
        gives ``layers`` layers along the first dimension of ``values``, or one that stands for all.
        """
        position, data = values.get_axis_num(self.axis), values.data

        def apply(block: Array, steps: slice, outputs: slice) -> Array:
            first, last = (side[outputs] - steps.start for side in (self.first, self.last))
            own = RollingWindows(self.axis, first, last)
            result = kernel(np.moveaxis(block, position, 0), own, steps, outputs)
            return np.moveaxis(result, 0, position)

        if not is_lazy(data):
            return xr.Variable(values.dims, apply(data, slice(0, None), slice(None)))
        size = max(*data.chunks[position], (self.last - self.first).max() + 1)
        groups = np.maximum.accumulate(self.last) // size
        edges = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), groups.size]
        outputs = list(map(slice, edges[:-1], edges[1:]))
        steps = [slice(int(self.first[o].min()), int(self.last[o].max()) + 1) for o in outputs]

        def apply_to_chunk(block: Array, block_id: tuple[int, ...]) -> Array:
            result = apply(block, steps[block_id[position]], outputs[block_id[position]])
            return np.broadcast_to(result, (layers, *result.shape[1:]))

        data = data[(slice(None),) * position + (as_slice(np.r_[tuple(steps)]),)]
        data = data.rechunk({0: -1, position: tuple(one.stop - one.start for one in steps)})
        chunks = [(layers,), *data.chunks[1:]]
        chunks[position] = tuple(np.diff(edges).tolist())
        meta = np.empty((0,) * data.ndim, data.dtype)
        return xr.Variable(values.dims, data.map_blocks(apply_to_chunk, chunks=chunks, meta=meta))
