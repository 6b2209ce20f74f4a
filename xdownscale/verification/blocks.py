"""A cache-sized piece of a forecast and its truth, and the two ways of adding it up.

Arrays are ``(case, row, column)``; a case is one field, such as one lead of one run. Whatever
several statistics need is worked out once per block, so they share one pass over the data.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from xdownscale._support import Array
from xdownscale.grids.shares import Footprint


@dataclass(frozen=True)
class Settings:
    """The options of one variable's statistics.

    ``axes`` holds the values along each extra axis of the scores, such as ``"threshold"``.
    ``trace`` is the least value that counts as any. ``spacing`` is the size of a cell in km along
    rows and columns; ``periodic`` says that the columns go right round the globe. ``levels``
    holds, by their number, the levels of the forecasts whose members are quantiles.
    """

    axes: Mapping[str, Array] = field(default_factory=dict)
    trace: float = 0.0
    spacing: tuple[float, float] = (1.0, 1.0)
    periodic: bool = False
    levels: Mapping[int, Array] = field(default_factory=dict)


class Reducer(Protocol):
    """Adds up a block, in float64."""

    def total(self, x: Array, y: Array | None = None) -> Array:
        """The weighted sum of ``x``, or of ``x * y``."""

    def count(self, x: Array) -> Array:
        """The number of true values."""

    def weight(self, x: Array) -> Array:
        """The weight of the true values, as exact as a total of float64 values."""

    def packed(self, x: Array) -> Array:
        """Truth values in the form that :meth:`total` adds fastest. Bitwise logic still holds."""
        return x


class OverCases(Reducer):
    """Adds over cases, and keeps each cell: the result is ``(1, row, column)``."""

    #: The most cases in a block, so that counts fit in a byte and float32 sums stay accurate.
    MAX_CASES = 255

    def total(self, x: Array, y: Array | None = None) -> Array:
        if y is not None:
            return np.einsum("cij,cij->ij", x, y)[None]
        return self.count(x) if x.dtype == bool else x.sum(axis=0, keepdims=True)

    def count(self, x: Array) -> Array:
        return x.view(np.uint8).sum(axis=0, keepdims=True, dtype=np.uint8)

    weight = count


class OverDomain(Reducer):
    """Adds over all cells with ``weights``, and keeps each case: the result is ``(case, 1, 1)``."""

    def __init__(self, weights: Array) -> None:
        self._double = np.ascontiguousarray(weights, np.float64)
        self._single = self._double.astype(np.float32)
        self._counted = None if self._double.all() else self._double > 0
        even = np.ptp(self._double, axis=1) <= 1e-9 * self._double[:, 0]
        self._by_row = self._double.mean(axis=1) if even.all() else None

    def total(self, x: Array, y: Array | None = None) -> Array:
        if y is not None:
            x = x * y
        x = self.packed(x) if x.dtype == bool else x
        if x.dtype == np.uint8 and self._by_row is not None:
            rows = np.bitwise_count(x.view(np.uint64)).sum(axis=-1, dtype=np.uint32)
            return np.vecdot(rows, self._by_row)[:, None, None]
        # Only one row at a time is added in the data's own precision.
        if x.dtype == np.float64:
            rows = np.vecdot(x, self._double)
        else:
            rows = np.vecdot(x.astype(np.float32, copy=False), self._single)
        return rows.sum(axis=1, dtype=np.float64)[:, None, None]

    def packed(self, x: Array) -> Array:
        if self._by_row is None:
            return x
        # On a regular grid a row's cells weigh the same, so counting bits is enough.
        bits = np.zeros((*x.shape[:-1], -(-x.shape[-1] // 64) * 8), np.uint8)
        bits[..., : -(-x.shape[-1] // 8)] = np.packbits(x, axis=-1)
        return bits

    def count(self, x: Array) -> Array:
        x = x if self._counted is None else x & self._counted
        # Along an axis count_nonzero is several times slower than on whole arrays.
        large = x[0].size > 4096
        counts = list(map(np.count_nonzero, x)) if large else np.count_nonzero(x, axis=(1, 2))
        return np.reshape(counts, (-1, 1, 1))

    def weight(self, x: Array) -> Array:
        return self.total(x.astype(np.float64))


class OverRegions(Reducer):
    """Adds with a sparse ``(region, cell)`` matrix: the result is ``(case, 1, region)``."""

    def __init__(self, weights: Any) -> None:
        self._weights = weights

    def total(self, x: Array, y: Array | None = None) -> Array:
        return self._apply(self._weights, x if y is None else x * y)

    def count(self, x: Array) -> Array:
        return self._apply(self._inside, x)

    weight = total

    @cached_property
    def _inside(self) -> Any:
        return (self._weights > 0).astype(np.float64)

    @staticmethod
    def _apply(matrix: Any, x: Array) -> Array:
        return (matrix @ x.reshape(len(x), -1).T).T[:, None, :]


class Mask:
    """The samples that are present in the truth and in every forecast."""

    def __init__(self, valid: Array) -> None:
        self.valid = valid
        self.complete = bool(valid.all())
        self._bits: dict[int, Array] = {}

    def __call__(self, x: Array) -> Array:
        """``x`` with zero, or False, in place of the other samples."""
        if self.complete:
            return x
        if x.dtype == bool:
            return x & self.valid
        # Clearing the bits takes no branch: on a ragged mask it is far quicker than np.where.
        if x.itemsize not in self._bits:
            self._bits[x.itemsize] = np.negative(self.valid.view(np.int8)).astype(f"i{x.itemsize}")
        bits = self._bits[x.itemsize]
        return (x.view(bits.dtype) & bits).view(x.dtype)


@dataclass
class Block:
    """One forecast beside the truth. ``members`` is ``(case, member, row, column)``.

    With ``levels``, the members are the quantiles at those levels.
    """

    members: Array
    truth: Array
    climatology: Array | None
    mask: Mask
    reducer: Reducer
    settings: Settings
    levels: Array | None = None

    @property
    def size(self) -> int:
        """The number of members."""
        return self.members.shape[1]

    def total(self, x: Array, y: Array | None = None) -> Array:
        """The weighted sum of ``x``, or of ``x * y``, which must already be masked."""
        return self.reducer.total(x, y)

    def along(self, axis: str) -> list[Any]:
        """Values of an axis as Python numbers, which compare in each array's own precision."""
        return self.settings.axes[axis].tolist()

    @cached_property
    def forecast(self) -> Array:
        """The only member, the ensemble mean, or the median of quantiles."""
        if self.size == 1:
            return self.members[:, 0]
        if self.levels is not None:
            return self.quantile(0.5)
        return self.members.mean(axis=1, dtype=np.float64).astype(self.members.dtype)

    @cached_property
    def error(self) -> Array:
        """Forecast minus truth, masked."""
        return self.mask(self.forecast - self.truth)

    @cached_property
    def ordered(self) -> Array:
        """The members in rising order, on the last axis."""
        ordered = np.moveaxis(self.members, 1, -1).copy()
        ordered.sort(axis=-1)
        return ordered

    def quantile(self, level: float) -> Array:
        """The forecast's quantile, linear between the members or the quantiles that it has."""
        if self.levels is None:
            position, values = level * (self.size - 1), self.ordered
        else:
            position = float(np.interp(level, self.levels, np.arange(self.size)))
            values = np.moveaxis(self.members, 1, -1)
        below, above = (values[..., min(int(position) + up, self.size - 1)] for up in (0, 1))
        return below + position % 1 * (above - below)

    def events(self, threshold: float) -> tuple[Array, Array]:
        """Where the forecast, and where the truth, reach ``threshold``, masked."""
        return self.mask(self.forecast >= threshold), self.mask(self.truth >= threshold)

    def votes(self, threshold: float) -> Array:
        """How many members reach ``threshold``."""
        return (self.members >= threshold).sum(axis=1, dtype=np.int32)


def sparse_shares(footprints: Collection[Footprint], weights: np.ndarray) -> Any:
    """A ``(region, cell)`` matrix of each cell's weight times its share inside the region."""
    from scipy import sparse

    cells = np.concatenate([part.cells for part in footprints])
    values = np.concatenate([part.share for part in footprints]) * weights.flat[cells]
    starts = np.cumsum([0, *(part.cells.size for part in footprints)])
    return sparse.csr_array((values, cells, starts), (len(footprints), weights.size)).tocsc()
