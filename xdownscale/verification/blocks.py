"""A piece of a forecast and its truth that is small enough to stay in the processor's cache.

Whatever several statistics need is worked out once per block, so they share one pass over the data.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xdownscale._support import Array
from xdownscale.fields.directions import components, direction
from xdownscale.ops.quantiles import in_rising_order
from xdownscale.verification.reducers import OverRegions, Reducer


@dataclass(frozen=True)
class Settings:
    """The options of one variable's statistics.

    ``axes`` holds the values along each extra axis of the scores, such as ``"threshold"``.
    ``trace`` is the least value that counts as any. ``spacing`` is the size of a cell in km along
    rows and columns; ``periodic`` says that the columns go right round the globe. ``levels``
    holds, by their number, the levels of the forecasts whose members are quantiles. ``circular``
    says that the values are directions in degrees.
    """

    axes: Mapping[str, Array] = field(default_factory=dict)
    trace: float = 0.0
    spacing: tuple[float, float] = (1.0, 1.0)
    periodic: bool = False
    levels: Mapping[int, Array] = field(default_factory=dict)
    circular: bool = False


class Mask:
    """The samples that are present in the truth and in every forecast, and their sums."""

    def __init__(self, valid: Array, reducer: Reducer) -> None:
        self.valid, self.reducer = valid, reducer
        self.complete = bool(valid.all())
        self.packed = reducer.packed([valid])
        self.weight, self.count = reducer.tally(self.packed[0])

    def __call__(self, x: Array) -> Array:
        """``x`` with zero, or False, in place of the other samples."""
        if self.complete:
            return x
        if x.dtype == bool:
            return x & self.valid
        # Clearing the bits takes no branch: on a ragged mask it is far quicker than np.where.
        ones = np.negative(self.valid.view(np.int8))
        return (x.view(f"i{x.itemsize}") & ones).view(x.dtype)


class _once:
    """A ``cached_property`` without the lock that makes threads take turns in Python 3.11."""

    def __init__(self, method: Callable[[Any], Array]) -> None:
        self.method, self.__doc__ = method, method.__doc__

    def __get__(self, block: Any, _: type) -> Any:
        if block is None:
            return self
        value = vars(block)[self.method.__name__] = self.method(block)
        return value


@dataclass
class Block:
    """One forecast beside the truth, which is ``(case, row, column)``.

    ``members`` has one more axis in front. With ``levels``, they are the quantiles at those levels.
    """

    members: Array
    truth: Array
    climatology: Array | None
    mask: Mask
    settings: Settings
    levels: Array | None = None

    def __post_init__(self) -> None:
        self.size = len(self.members)
        self.total, self.packed = self.mask.reducer.total, self.mask.reducer.packed

    def along(self, axis: str) -> list[Any]:
        """Values of an axis as Python numbers, which compare in each array's own precision."""
        return self.settings.axes[axis].tolist()

    @_once
    def forecast(self) -> Array:
        """The only member, the ensemble mean, or the median of quantiles."""
        if self.size == 1:
            return self.members[0]
        if self.levels is not None:
            return self.quantile(0.5)
        if self.settings.circular:
            return direction(*(part.sum(axis=0) for part in components(self.members)))
        return self.members.mean(axis=0, dtype=np.float64).astype(self.members.dtype)

    @_once
    def error(self) -> Array:
        """Forecast minus truth, masked. Between directions it is the shorter turn."""
        error = self.forecast - self.truth
        return self.mask(error - 360 * np.rint(error / 360) if self.settings.circular else error)

    @_once
    def ordered(self) -> Array:
        """The members in rising order at each point."""
        return in_rising_order(self.members)

    def quantile(self, level: float) -> Array:
        """The forecast's quantile, linear between the members or the quantiles that it has."""
        if self.levels is None:
            position, values = level * (self.size - 1), self.ordered
        else:
            position = float(np.interp(level, self.levels, np.arange(self.size)))
            values = self.members
        below, share = values[int(position)], position % 1
        return below + share * (values[int(position) + 1] - below) if share else below

    def votes(self, ayes: Array) -> Array:
        """For how many members a condition holds."""
        return ayes.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(self.size + 1))

    def centred(self, values: Array) -> tuple[Array, Array | float]:
        """Masked departures from an origin, and that origin.

        In float32 the square of 280 K would swallow the variance, so the origin is the block's
        own mean. Regions may overlap, and so have no mean for each cell: they use float64.
        """
        if isinstance(self.mask.reducer, OverRegions):
            return self.mask(values).astype(np.float64), 0.0
        weight = self.mask.weight
        mean = (self.total(self.mask(values)) / np.where(weight, weight, 1)).astype(values.dtype)
        return self.mask(values - mean), mean.astype(np.float64)
