"""Overlapping windows of steps, and reductions over them in memory or chunk by chunk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.fields.containers import is_lazy
from xdownscale.fields.slabs import Slab, for_each_slab
from xdownscale.ops.crop import as_slice

Kernel = Callable[[Array, "RollingWindows", slice, slice], Array]
_SLAB_VALUES, _RUN_STEPS = 1 << 17, 256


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

    def fold(self, values: Array, combine: Callable[..., Any]) -> Array:
        """Combine the steps of each window along the first axis, with a function like a ufunc.

        Each window is the union of its two halves, which it shares with other windows, so the work
        grows only with the logarithm of their width.
        """
        if self.single:
            return values[as_slice(self.first)]
        windows, early, late, wide = self._halves
        halves = windows.fold(values, combine)
        result = halves[early]
        if isinstance(early, slice):
            result = result.copy()
        part = result[wide]
        result[wide] = combine(part, halves[late], out=part)
        return result

    @cached_property
    def single(self) -> bool:
        """Whether each window is one step."""
        return np.array_equal(self.first, self.last)

    @cached_property
    def _halves(self) -> tuple["RollingWindows", Any, Any, Any]:
        """The distinct halves, the early and the late ones among them, and who has both."""
        widths, steps = self.last - self.first, self.last.max() + 1
        wide, middle = np.flatnonzero(widths), self.first + widths // 2
        first = np.append(self.first, middle[wide] + 1)
        keys = (np.append(middle, self.last[wide]) - first) * steps + first
        keys, index = np.unique(keys, return_inverse=True)
        width, first = np.divmod(keys, steps)
        early, late = np.split(index, [widths.size])
        halves = RollingWindows(self.axis, first, first + width)
        return halves, as_slice(early), as_slice(late), as_slice(wide)

    def map(self, kernel: Kernel, values: xr.Variable, layers: int) -> xr.Variable:
        """Make one value for each window; lazily, with one task for each chunk.

        ``kernel(block, windows, steps, outputs)`` gets values with time as their first axis, and
        the windows within them. The two slices say which steps and which windows those are. It
        gives ``layers`` layers along the first dimension of ``values``, or one that stands for all.
        """
        position, data = values.get_axis_num(self.axis), values.data
        width = (self.last - self.first).max() + 1

        def apply(block: Array, runs: Sequence[_WindowRun]) -> Array:
            block = np.moveaxis(block, position, 0)
            return np.moveaxis(_in_slabs(kernel, block, runs, layers), 0, position)

        if not is_lazy(data):
            length = data.shape[position] if self.single else max(_RUN_STEPS, 4 * width)
            runs = self._runs(length)
            block = data[(slice(None),) * position + (slice(runs[0].steps.start, None),)]
            return xr.Variable(values.dims, apply(block, runs))
        runs = self._runs(max(*data.chunks[position], width))

        def apply_to_chunk(block: Array, block_id: tuple[int, ...]) -> Array:
            result = apply(block, [runs[block_id[position]]])
            return np.broadcast_to(result, (layers, *result.shape[1:]))

        steps = [run.steps for run in runs]
        data = data[(slice(None),) * position + (as_slice(np.r_[tuple(steps)]),)]
        data = data.rechunk({0: -1, position: tuple(one.stop - one.start for one in steps)})
        chunks = [(layers,), *data.chunks[1:]]
        chunks[position] = tuple(run.windows.first.size for run in runs)
        meta = np.empty((0,) * data.ndim, data.dtype)
        return xr.Variable(values.dims, data.map_blocks(apply_to_chunk, chunks=chunks, meta=meta))

    def _runs(self, length: int) -> list["_WindowRun"]:
        """The windows, grouped by the stretch of so many steps in which they end."""
        groups, runs = np.maximum.accumulate(self.last) // length, []
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(groups)) + 1), groups.size]):
            first, last = self.first[start:stop], self.last[start:stop]
            steps = slice(int(first.min()), int(last.max()) + 1)
            own = RollingWindows(self.axis, first - steps.start, last - steps.start)
            runs.append(_WindowRun(own, steps, slice(start, stop)))
        return runs


class _WindowRun(NamedTuple):
    """Some ``windows`` counted from the first of the ``steps`` they hold, and which they are."""

    windows: RollingWindows
    steps: slice
    outputs: slice


def _in_slabs(kernel: Kernel, values: Array, runs: Sequence[_WindowRun], layers: int) -> Array:
    """Apply a kernel to a few points at a time. ``values`` begins where the first run does."""
    if len(runs) == 1 and runs[0].windows.single:  # the kernel may have nothing to copy
        return kernel(values[: runs[0].steps.stop - runs[0].steps.start], *runs[0])
    sizes = [run.windows.first.size for run in runs]
    # A layer that no slab needs is never written to, and so takes no memory.
    result = np.empty((layers, sum(sizes), *values.shape[2:]), values.dtype).swapaxes(0, 1)

    def fill(run: _WindowRun, block: Array, out: Array, slab: Slab) -> tuple[Array, int]:
        found = kernel(block[slab], *run)
        out[slab][:, : found.shape[1]] = found
        return out[slab], found.shape[1]

    filled, origin = [], runs[0].steps.start
    for run, out in zip(runs, np.split(result, np.cumsum(sizes[:-1], dtype=int)), strict=True):
        block = values[run.steps.start - origin : run.steps.stop - origin]
        filled += for_each_slab(partial(fill, run, block, out), block.shape, _SLAB_VALUES, (0, 1))
    if all(count == 1 for _, count in filled):
        return result[:, :1]
    for part, count in filled:
        part[:, count:] = part[:, :1]
    return result
