"""Combines consecutive intervals into longer ones. Shared by ``accumulate`` and ``align``."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import IntervalError
from xdownscale.fields.times import Seconds
from xdownscale.grids.axis import Array
from xdownscale.standard.containers import is_lazy
from xdownscale.standard.crop import as_slice

Spans = tuple[Seconds, Seconds]  # starts and ends; equal for instants


class Windows:
    """Which of a series' spans fill each wanted window exactly, with no gap or overlap."""

    def __init__(self, held: Spans, wanted: Spans) -> None:
        order = np.lexsort(held[::-1])
        start, end = held[0][order], held[1][order]
        if ((np.diff(start) == 0) & (np.diff(end) == 0)).any():
            raise IntervalError(
                "Some times occur more than once. Keep one of each, with "
                "data.drop_duplicates('time'), or select one run."
            )
        first = np.searchsorted(start, wanted[0]).clip(max=start.size - 1)
        by_end = np.searchsorted(np.maximum.accumulate(end), wanted[1]).clip(max=start.size - 1)
        last = np.maximum(first, by_end)
        breaks = np.concatenate([[0], np.cumsum(start[1:] != end[:-1])])
        self.complete = (
            (start[first] == wanted[0]) & (end[last] == wanted[1]) & (breaks[first] == breaks[last])
        )
        first, last = first[self.complete, None], last[self.complete, None]
        members = first + np.arange((last - first).max(initial=0) + 1)
        self._real = members <= last
        members = np.minimum(members, last)
        self._index, self._lengths = order[members], (end - start)[members] * self._real

    def combine(self, variable: xr.Variable, dim: str, how: str) -> xr.Variable:
        """The ``"sum"``, ``"mean"``, ``"minimum"`` or ``"maximum"``; missing if incomplete."""
        axis, width = variable.get_axis_num(dim), self._index.shape[1]
        index = self._index.ravel() if self.complete.any() else np.zeros(1, np.intp)
        values = variable.isel({dim: as_slice(index)}).data
        if width > 1:
            weight = (
                self._lengths / self._lengths.sum(1, keepdims=True) if how == "mean" else self._real
            )
            reduce = partial(_reduce, weight, axis, how)
            if is_lazy(values):
                values = values.rechunk({axis: width * max(1, max(values.chunks[axis]) // width)})
                chunks = list(values.chunks)
                chunks[axis] = tuple(size // width for size in chunks[axis])
                values = values.map_blocks(reduce, chunks=chunks, meta=values._meta)
            else:
                values = reduce(values)
        result = xr.Variable(variable.dims, values)
        if not self.complete.all():
            spread = (np.cumsum(self.complete) - 1).clip(min=0)
            result = result.isel({dim: spread}).where(xr.Variable(dim, self.complete))
        result.attrs = dict(variable.attrs)
        return result


def _reduce(weight: Array, axis: int, how: str, values: Array, block_info: Any = None) -> Array:
    width = weight.shape[1]
    grouped = values.reshape(*values.shape[:axis], -1, width, *values.shape[axis + 1 :])
    if how in ("minimum", "maximum"):
        return getattr(np, how).reduce(grouped, axis=axis + 1)
    first = block_info[0]["array-location"][axis][0] // width if block_info else 0
    weight = weight[first : first + grouped.shape[axis]].astype(np.float64)
    weight = weight.reshape(weight.shape + (1,) * (values.ndim - axis - 1))
    if (weight == weight.flat[0]).all():
        total = grouped.sum(axis + 1, dtype=np.float64) * weight.flat[0]
    else:
        total = (grouped * weight).sum(axis + 1)
    return total.astype(np.result_type(values.dtype, np.float32))
