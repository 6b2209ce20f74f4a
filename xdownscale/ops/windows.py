"""Combines consecutive intervals into longer ones. Shared by ``accumulate`` and ``align``."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.errors import IntervalError
from xdownscale.fields.containers import float_type, is_lazy
from xdownscale.fields.directions import components, direction, is_direction
from xdownscale.fields.times import DAY, Seconds, seconds
from xdownscale.ops.crop import as_slice

Spans = tuple[Seconds, Seconds]  # starts and ends; equal for instants


def first_origin(data: xr.Dataset, axis: str) -> int:
    """The zero of a time axis in seconds since 1970: for a forecast, the first run's start.

    Days and other windows follow the clock, so all runs must start at the same hour.
    """
    starts = np.atleast_1d(seconds(data["init_time"]) if axis == "lead_time" else 0)
    if np.unique(starts % DAY).size > 1:
        raise IntervalError(
            "The forecasts start at different hours, so their windows fall at different lead "
            "times. Take each hour's runs apart: data.groupby('init_time.hour')."
        )
    return int(starts.flat[0])


class Windows:
    """Which of a series' spans fill each wanted window exactly, with no gap or overlap."""

    def __init__(self, held: Spans, wanted: Spans) -> None:
        order = np.lexsort((-held[0], held[1]))  # by end; of those that end together, longest last
        start, end = held[0][order], held[1][order]
        if ((np.diff(start) == 0) & (np.diff(end) == 0)).any():
            raise IntervalError(
                "Some times occur more than once. Keep one of each, with "
                "data.drop_duplicates('time'), or select one run."
            )
        # A span that equals the window fills it. Otherwise only spans that lie within no other are
        # added up, because some models, such as the GFS, give 0-3 h as well as 0-6 h.
        exact = pd.MultiIndex.from_arrays([start, end]).get_indexer(
            pd.MultiIndex.from_arrays(wanted)
        )
        lowest_later = np.minimum.accumulate(start[::-1])[::-1]
        outer = np.append(start[:-1] < lowest_later[1:], True)
        chain = np.flatnonzero(outer)
        begins, ends = start[chain], end[chain]
        first = np.searchsorted(begins, wanted[0]).clip(max=chain.size - 1)
        last = np.maximum(first, np.searchsorted(ends, wanted[1]).clip(max=chain.size - 1))
        breaks = np.concatenate([[0], np.cumsum(begins[1:] != ends[:-1])])
        filled = (
            (begins[first] == wanted[0])
            & (ends[last] == wanted[1])
            & (breaks[first] == breaks[last])
        )
        self.complete = filled | (exact >= 0)
        first, last = (np.where(exact >= 0, chain.size + exact, side) for side in (first, last))
        chain = np.concatenate([chain, np.arange(start.size)])
        first, last = first[self.complete, None], last[self.complete, None]
        width = int((last - first).max(initial=0)) + 1
        require_memory(40 * width * first.size, "The table of the steps in each window")
        members = first + np.arange(width)
        self._real = members <= last
        members = chain[np.minimum(members, last)]
        self._index, self._lengths = order[members], (end - start)[members] * self._real

    def combine(self, variable: xr.Variable, dim: str, how: str, name: Any = None) -> xr.Variable:
        """The ``"sum"``, ``"mean"``, ``"minimum"`` or ``"maximum"``; missing if incomplete."""
        axis, width = variable.get_axis_num(dim), self._index.shape[1]
        index = self._index.ravel() if self.complete.any() else np.zeros(1, np.intp)
        values = variable.isel({dim: as_slice(index)}).data
        if width > 1:
            weight = (
                self._lengths / self._lengths.sum(1, keepdims=True) if how == "mean" else self._real
            )
            reduce = partial(_reduce, weight, axis, how)
            if how == "mean" and is_direction(name, variable.attrs):
                reduce = partial(_mean_direction, weight, axis)
            if is_lazy(values):
                values = values.rechunk({axis: width * max(1, max(values.chunks[axis]) // width)})
                chunks = list(values.chunks)
                chunks[axis] = tuple(size // width for size in chunks[axis])
                dtype = values.dtype if how in ("minimum", "maximum") else float_type(variable)
                values = values.map_blocks(
                    reduce, chunks=chunks, meta=np.empty((0,) * values.ndim, dtype)
                )
            else:
                values = reduce(values)
        result = xr.Variable(variable.dims, values)
        if not self.complete.all():
            spread = (np.cumsum(self.complete) - 1).clip(min=0)
            result = result.isel({dim: spread}).where(xr.Variable(dim, self.complete))
        result.attrs = dict(variable.attrs)
        return result


def _mean_direction(weight: Array, axis: int, degrees: Array, block_info: Any = None) -> Array:
    return direction(*(_reduce(weight, axis, "mean", x, block_info) for x in components(degrees)))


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
