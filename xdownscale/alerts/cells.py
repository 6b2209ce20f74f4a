"""Which cells reach a threshold for certain, and which might, given the data that is missing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from xdownscale._support import Array
from xdownscale.alerts.levels import SEVERITIES
from xdownscale.alerts.rules import Rule
from xdownscale.alerts.thresholds import eased
from xdownscale.ops.events import window_counts


@dataclass(frozen=True)
class CellValues:
    """Values on ``(..., member, row, column)``, with signs turned so that high is dangerous.

    Attributes
    ----------
    low, high
        The values with missing data as harmless and as worst; one array if nothing is missing.
    limits
        The threshold of each level.
    heights
        The elevation of each cell, or NaN.
    cover
        The share of each cell that has data at one end of the period or the other.
    periodic
        Whether the columns go round the globe.
    allowed
        The highest level that the rule's further conditions do allow, and the highest that they
        may; empty if it has none.
    """

    rule: Rule
    low: Array
    high: Array
    limits: Mapping[str, Array]
    heights: Array
    cover: Array
    periodic: bool
    allowed: tuple[Array, ...] = ()

    def around(self, cells: Array) -> tuple["CellValues", Any]:
        """What is needed to judge some cells, given as flat indices; and their index in it."""
        if self.rule.neighbourhood == 1:
            part = self.picked(partial(_as_row, cells))
            return part, (..., 0, slice(None))
        rows, columns = np.unravel_index(cells, self.heights.shape)
        reach = self.rule.neighbourhood // 2
        top, left = max(0, rows.min() - reach), max(0, columns.min() - reach)
        down, across = slice(top, rows.max() + reach + 1), slice(left, columns.max() + reach + 1)
        if self.periodic:
            left, across = 0, slice(None)
        return self.picked(lambda x: x[..., down, across]), (..., rows - top, columns - left)

    def picked(self, pick: Callable[[Array], Array]) -> "CellValues":
        """The same with a function applied to each array."""
        low = pick(self.low)
        return replace(
            self,
            low=low,
            high=low if self.high is self.low else pick(self.high),
            limits={level: pick(limit) for level, limit in self.limits.items()},
            heights=pick(self.heights),
            cover=pick(self.cover),
            allowed=tuple(map(pick, self.allowed)),
        )

    def raised(self, amounts: Mapping[str, float]) -> "CellValues":
        """The same values, with an amount added to each level's threshold."""
        return replace(self, limits={key: x + amounts[key] for key, x in self.limits.items()})

    @cached_property
    def inside(self) -> Array:
        """The cells that are known to lie in the rule's band of heights."""
        low, high = self.rule.band
        return (self.heights >= low) & (self.heights <= high) | (self.rule.elevation is None)

    @cached_property
    def counted(self) -> Array:
        """The cells that may lie in the band."""
        return self.inside | np.isnan(self.heights)

    @cached_property
    def unlimited(self) -> Array:
        """The cells that lack a threshold."""
        return np.isnan(sum(self.limits.values()))

    @cached_property
    def missing(self) -> Array:
        """The cells that lack a threshold, or some of a window's data."""
        missing = self.unlimited | np.not_equal(*self.allowed) if self.allowed else self.unlimited
        return missing if self.high is self.low else missing | (self.low != self.high)

    @cached_property
    def complete(self) -> bool:
        """Whether nothing at all is missing."""
        known = self.high is self.low and not self.missing.any()
        return known and np.array_equal(self.inside, self.counted)

    @cached_property
    def voids(self) -> tuple[Array, Array]:
        """A number for each patch of cells that never have data (0 elsewhere), and their sizes."""
        from scipy import ndimage

        touching = np.zeros((3,) * self.cover.ndim, bool)
        touching[(1,) * (self.cover.ndim - 2)] = True
        patches = ndimage.label(self.cover == 0, touching)[0]
        return patches, np.bincount(patches.ravel())

    def events(self, level: str) -> tuple[Array, Array]:
        """Whether each cell does reach a level's threshold, and whether it may.

        With a neighbourhood, these are shares of the cells around it. Cells that never have data
        are left out of those, like cells beyond the edge of the grid.
        """
        limit = eased(self.limits[level]).astype(self.low.dtype)
        sure = possible = self.low >= np.where(self.inside, limit, np.nan)
        if not self.complete:
            possible = self.high >= np.where(self.counted, np.fmax(limit, -np.inf), np.nan)
        if self.allowed:
            does, may = (highest > SEVERITIES.index(level) for highest in self.allowed)
            sure, possible = sure & does, possible & may
        if self.rule.neighbourhood == 1:
            return sure, possible
        ground = self.counted
        if not self.complete:
            ground = ground & ~(self.missing & ((self.cover == 0) | self.unlimited)) | sure
        size = np.maximum(self._count(ground), 1).astype(np.float32)
        share = self._count(sure) * ground / size
        if self.complete:
            return share, share
        return share, np.where(ground, self._count(possible & ground) / size, possible)

    def _count(self, events: Array) -> Array:
        return next(window_counts(events, [self.rule.neighbourhood], periodic=self.periodic))


def _as_row(cells: Array, fields: Array) -> Array:
    """Some cells of each field, by their flat indices, as one row."""
    flat = fields.reshape(*fields.shape[:-2], 1, -1)
    # take is the quicker, but would first copy all of an array that is not contiguous.
    return (
        flat.take(cells, -1) if flat.flags.c_contiguous else np.ascontiguousarray(flat[..., cells])
    )
