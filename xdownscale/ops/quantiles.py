"""The quantiles of many series at once, which may have gaps."""

import numpy as np

from xdownscale._support import Array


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
