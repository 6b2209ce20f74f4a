"""Ranks with ties, for Spearman's correlation."""

import numpy as np


def centred_ranks(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Twice the rank in each row, about the row's middle; ties share their mean rank.

    Only ``valid`` values are ranked; the others get 0. Both arrays are 2-D.
    """
    rows, length = values.shape
    complete = valid.all()
    ordered, order = _sort(values if complete else np.where(valid, values, np.inf))
    opens = np.ones(rows * length + 1, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=opens[:-1].reshape(rows, length)[:, 1:])
    edges = np.flatnonzero(opens)
    doubled = np.repeat(edges[1:] + edges[:-1], np.diff(edges))
    offsets = np.arange(rows)[:, None] * length
    ranks = np.empty((rows, length), np.float64)
    ranks.reshape(-1)[(order + offsets).reshape(-1)] = doubled
    ranks -= 2 * offsets + (length if complete else valid.sum(axis=1, keepdims=True))
    if not complete:
        ranks *= valid
    return ranks


def _sort(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted rows (or keys that are equal where they are), and where each value came from."""
    if values.dtype != np.float32:
        order = values.argsort(axis=1)
        return np.take_along_axis(values, order, axis=1), order
    # Sorting value and position as one integer is several times as quick as argsort on ties.
    bits = np.add(values, 0, order="C").view(np.int32)  # adding 0 turns -0.0 into 0.0
    bits ^= (bits >> 31) & 0x7FFFFFFF
    keys = bits.astype(np.int64)
    keys <<= 32
    keys |= np.arange(values.shape[1])
    keys.sort(axis=1)
    return keys >> 32, keys & 0xFFFFFFFF
