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
    ranks = np.empty((rows, length), np.float64)
    doubled = (edges[1:] + edges[:-1]).astype(np.float64)
    ranks.reshape(-1)[order.reshape(-1)] = np.repeat(doubled, np.diff(edges))
    counts = length if complete else valid.sum(axis=1, keepdims=True)
    ranks -= 2.0 * length * np.arange(rows)[:, None] + counts
    if not complete:
        ranks *= valid
    return ranks


def _sort(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted rows (or keys that are equal where they are), and each value's flat position."""
    if values.dtype != np.float32 or values.size >= 2**32:
        order = values.argsort(axis=1) + values.shape[1] * np.arange(len(values))[:, None]
        return values.take(order), order
    # Sorting value and position as one integer is several times as quick as argsort on ties.
    bits = np.add(values, 0, order="C").view(np.int32)  # adding 0 turns -0.0 into 0.0
    if bits.min() < 0:
        bits ^= (bits >> 31) & 0x7FFFFFFF
    keys = np.arange(values.size, dtype="<i8").reshape(values.shape)
    high = keys.view("<i4")[:, 1::2]
    high[...] = bits
    keys.sort(axis=1)
    bits[...] = high
    keys &= 0xFFFFFFFF
    return bits, keys
