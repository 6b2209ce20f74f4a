"""The quantiles of many series at once, and the order of an ensemble's members."""

from functools import cache

import numpy as np

from xdownscale._support import Array

_FEW_MEMBERS = 32  # up to which sorting whole fields is quicker than np.sort


def row_quantiles(
    values: Array, probabilities: Array | float, *, least: int = 1, overwrite: bool = False
) -> Array:
    """Each row's quantiles, shaped (row, probability), or NaN if it has under ``least`` values.

    They are those of ``numpy.nanquantile``, which is far slower than one sort. With ``overwrite``,
    ``values`` is sorted in place.
    """
    if values.shape[1] < least:
        return np.full((len(values), np.size(probabilities)), np.nan, values.dtype)
    values = values if overwrite else values.copy()
    values.sort(axis=1)
    count, complete = np.array([[values.shape[1]]]), not np.isnan(values[:, -1]).any()
    if not complete:
        count = count - np.isnan(values).sum(axis=1, keepdims=True)
    position = np.round(probabilities * np.maximum(count - 1, 0), 6)
    below = position.astype(np.intp)
    share = (position - below).astype(values.dtype)
    if complete:  # the same ranks in every row, which is quicker
        low, high = (values.take(rank[0], axis=1) for rank in (below, below + (share > 0)))
        return low + share * (high - low)
    starts = np.arange(len(values))[:, None] * values.shape[1]
    low, high = values.take(starts + below), values.take(starts + below + (share > 0))
    return np.where(count >= least, low + share * (high - low), np.nan)


def in_rising_order(members: Array) -> Array:
    """The members, which lie along the first axis, sorted at each point. A NaN spoils its point."""
    if len(members) > _FEW_MEMBERS or members[0].size < 4 * _FEW_MEMBERS:
        ordered = np.moveaxis(members, 0, -1).copy()
        ordered.sort(axis=-1)
        return np.moveaxis(ordered, -1, 0)
    fields, spare = list(members.copy()), np.empty(members.shape[1:], members.dtype)
    for low, high in _sorting_network(range(len(members))):
        np.minimum(fields[low], fields[high], out=spare)
        np.maximum(fields[low], fields[high], out=fields[high])
        fields[low], spare = spare, fields[low]
    return np.array(fields)


@cache
def _sorting_network(places: range) -> list[tuple[int, int]]:
    """The pairs that Batcher's odd-even merge sort puts in order, one after another."""
    if len(places) == 1:
        return []
    first, second = places[: len(places) // 2], places[len(places) // 2 :]
    return _sorting_network(first) + _sorting_network(second) + _merging(first, second)


def _merging(first: range, second: range) -> list[tuple[int, int]]:
    """The pairs that merge two sorted runs of places."""
    if len(first) * len(second) <= 1:
        return list(zip(first, second, strict=False))
    both = [*first, *second]
    alternate = _merging(first[::2], second[::2]) + _merging(first[1::2], second[1::2])
    return alternate + list(zip(both[1::2], both[2::2], strict=False))
