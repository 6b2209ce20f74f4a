"""The three ways of adding samples up: for each cell, over the domain, and over regions.

Arrays end in ``(case, row, column)``, where a case is one field, such as one lead of one run.
Any axes before those are kept, so that one call adds up many thresholds or ranks.
"""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from xdownscale._support import Array
from xdownscale.grids.shares import Footprint


class Reducer:
    """Adds up a block of samples."""

    def total(self, x: Array, y: Array | None = None) -> Array:
        """The weighted sum of ``x``, or of ``x * y``."""
        raise NotImplementedError

    def tally(self, valid: Array) -> tuple[Array, Array]:
        """The weight of the ``valid`` samples, which are `packed`, and their number."""
        raise NotImplementedError

    def packed(self, events: Iterable[Array]) -> Array:
        """Boolean arrays, stacked in the form that `total` adds fastest. Bitwise logic holds."""
        return np.array(list(events))


class OverCases(Reducer):
    """Adds over cases, and keeps each cell: the result ends in ``(1, row, column)``."""

    #: The most cases in a block, so that counts fit in a byte and float32 sums stay accurate.
    MAX_CASES = 255

    def total(self, x: Array, y: Array | None = None) -> Array:
        if y is not None:
            return np.einsum("...cij,...cij->...ij", x, y)[..., None, :, :]
        x = x.view(np.uint8) if x.dtype == bool else x
        return x.sum(axis=-3, keepdims=True, dtype=x.dtype)

    def tally(self, valid: Array) -> tuple[Array, Array]:
        count = self.total(valid)
        return count, count


class OverDomain(Reducer):
    """Adds over all cells, and keeps each case: the result ends in ``(case, 1, 1)``.

    Only one row at a time is added in the data's own precision; the rows are added in float64.
    """

    def __init__(self, weights: Array) -> None:
        self._weights = weights

    def total(self, x: Array, y: Array | None = None) -> Array:
        x = x if y is None else x * y
        double = x.dtype == np.float64
        rows = np.vecdot(x, self._weights if double else self._single)
        return rows.sum(axis=-1, dtype=np.float64)[..., None, None]

    def tally(self, valid: Array) -> tuple[Array, Array]:
        counts = [np.count_nonzero(case) for case in valid & (self._weights > 0)]
        return self.total(valid), np.reshape(counts, (-1, 1, 1))

    @cached_property
    def _single(self) -> Array:
        return self._weights.astype(np.float32)


class OverRows(Reducer):
    """As `OverDomain`, where the ``columns`` cells of each row have the same weight, above zero.

    Events are then packed 64 to a word, and counted a word at a time.
    """

    def __init__(self, weights: Array, columns: int) -> None:
        self._weights, cells = weights, weights.size * columns
        # A word weighs as the row that it starts in. Where the next row starts inside it, the bits
        # from there on get the difference too.
        self._word, bit = np.divmod(np.arange(columns, cells, columns), 64)
        self._tail = np.uint64(2**64 - 1) << bit.astype(np.uint64)
        self._steps = np.diff(weights) * (bit > 0)
        self._by_word = weights[np.arange(0, cells, 64) // columns]

    def total(self, x: Array, y: Array | None = None) -> Array:
        x = self.packed([x])[0] if x.dtype == bool else x
        if x.dtype == np.uint64:
            tails = np.bitwise_count(x[..., self._word] & self._tail)
            sums = np.vecdot(np.bitwise_count(x), self._by_word) + np.vecdot(tails, self._steps)
        else:
            rows = np.vecdot(x, np.ones(x.shape[-1], x.dtype) if y is None else y)
            sums = np.vecdot(rows, self._weights)
        return sums[..., None, None]

    def tally(self, valid: Array) -> tuple[Array, Array]:
        return self.total(valid), np.bitwise_count(valid).sum(axis=-1)[:, None, None]

    def packed(self, events: Iterable[Array]) -> Array:
        flat = (one.reshape(*one.shape[:-2], -1) for one in events)
        parts = [np.packbits(one, axis=-1, bitorder="little") for one in flat]
        *shape, width = parts[0].shape
        words = np.zeros((len(parts), *shape, self._by_word.size), "<u8")
        np.stack(parts, out=words.view(np.uint8)[..., :width])
        return words


class OverRegions(Reducer):
    """Adds with a sparse ``(region, cell)`` matrix: the result ends in ``(case, 1, region)``."""

    def __init__(self, weights: Any) -> None:
        self._weights = weights

    def total(self, x: Array, y: Array | None = None) -> Array:
        x = x if y is None else x * y
        sums = self._weights @ x.reshape(-1, self._weights.shape[1]).T
        return sums.T.reshape(*x.shape[:-2], 1, -1)

    def tally(self, valid: Array) -> tuple[Array, Array]:
        return self.total(valid), self._unweighted.total(valid)

    @cached_property
    def _unweighted(self) -> Reducer:
        return OverRegions((self._weights > 0).astype(np.float64))


def reducer_for(weights: Any, columns: int) -> Reducer:
    """The reducer for weights in any of the forms that `Fields` describes."""
    if weights is None:
        return OverCases()
    if not isinstance(weights, np.ndarray):
        return OverRegions(weights)
    return OverRows(weights[:, 0], columns) if weights.shape[1] < columns else OverDomain(weights)


def sparse_shares(footprints: Collection[Footprint], weights: Array) -> Any:
    """A ``(region, cell)`` matrix of each cell's weight times its share inside the region."""
    from scipy import sparse

    cells = np.concatenate([part.cells for part in footprints])
    values = np.concatenate([part.share for part in footprints]) * weights.flat[cells]
    starts = np.cumsum([0, *(part.cells.size for part in footprints)])
    return sparse.csr_array((values, cells, starts), (len(footprints), weights.size)).tocsc()
