"""Finds the rows and columns that were taken out of a regular grid, as ``dropna`` does.

Cells reach half-way to their neighbours, so those beside a gap would otherwise seem to cover it.
"""

import math
from dataclasses import dataclass

import numpy as np

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.grids import sphere
from xdownscale.grids.grid import Grid

_EVEN = 0.15  # steps within this share of each other are the same step


@dataclass(frozen=True)
class Gaps:
    """The ``whole`` grid, and the stored index of each of its rows and columns; -1 if dropped."""

    whole: Grid
    rows: Array
    columns: Array

    @property
    def stored(self) -> Array:
        """Whether the data has each cell of the whole grid."""
        return np.outer(self.rows >= 0, self.columns >= 0)

    def fill(self, values: Array) -> Array:
        """Fields on the whole grid, missing in the gaps."""
        return np.where(self.stored, values[..., self.rows[:, None], self.columns], np.nan)


def find_gaps(grid: Grid) -> Gaps | None:
    """The gaps in a grid that is otherwise evenly spaced; None if it has none."""
    if grid.is_points:
        return None
    if grid.separable:
        if _is_even(np.diff(grid.lat[:, 0])) and _is_even(np.diff(grid.lon[0])):
            return None  # the usual case, for which the axes need not be sorted
        steps = [np.diff(axis.values) for axis in grid.axes]
    else:
        row, column = (size // 2 for size in grid.shape)
        lines = (sphere.unit_vectors(grid.lat[x], grid.lon[x]) for x in ((..., column), row))
        steps = [np.linalg.norm(np.diff(line), axis=0) for line in lines]
    counts = [_cells_per_step(one) for one in steps]
    if all(count is None for count in counts):
        return None
    slots = [
        np.arange(one.size + 1) if count is None else np.append(0, np.cumsum(count))
        for one, count in zip(steps, counts, strict=True)
    ]
    size = math.prod(int(one[-1]) + 1 for one in slots)
    require_memory(64 * size, "The grid with its gaps", "Crop it to one side of the gaps.")
    y, x = (np.interp(np.arange(one[-1] + 1), one, np.arange(one.size)) for one in slots)
    if grid.separable:
        return _separable_gaps(grid, y, x)
    vectors = _between(_between(grid.vectors, y, 1), x, 2)
    rows, columns = (np.where(one % 1, -1, one).astype(np.intp) for one in (y, x))
    return Gaps(Grid(*sphere.to_degrees(vectors), grid.dims), rows, columns)


def _separable_gaps(grid: Grid, y: Array, x: Array) -> Gaps:
    """``y`` and ``x`` are fractional indices into the sorted axes. Each keeps its direction."""
    labels, picks = [], []
    for axis, position in zip(grid.axes, (y, x), strict=True):
        position = position[::-1] if np.sign(np.diff(axis.order)).sum() < 0 else position
        labels.append(_between(axis.values, position, 0))
        picks.append(np.where(position % 1, -1, axis.order[position.astype(np.intp)]))
    return Gaps(Grid(labels[0][:, None], labels[1][None], grid.dims), *picks)


def _between(values: Array, position: Array, axis: int) -> Array:
    """Linear interpolation along one axis."""
    low, high = (values.take(side(position).astype(np.intp), axis) for side in (np.floor, np.ceil))
    return low + (high - low) * (position % 1).reshape(-1, *(1,) * (values.ndim - 1 - axis))


def _is_even(steps: Array) -> bool:
    return steps.size < 3 or np.abs(steps).max() < 1.6 * np.abs(steps).min()


def _cells_per_step(steps: Array) -> Array | None:
    """How many cells each step spans; None for an even axis, or one that is uneven by design."""
    if _is_even(steps) or not steps.min() > 0:
        return None
    usual = steps <= (1 + _EVEN) * steps.min()
    ratio = steps / np.median(steps[usual])
    counts = np.rint(ratio).astype(np.intp)
    # A short axis can have a step twice as long by chance, but hardly one five times as long.
    needed = max(2, steps.size / 2) if counts.max() >= 5 else math.inf
    if usual.sum() < min(needed, max(4, steps.size / 3)):
        return None
    if (np.abs(ratio - counts) > _EVEN * ratio).any():
        return None
    repeated = counts[1:] == counts[:-1]  # a run of longer steps is a coarser part of the grid
    counts[np.append(repeated, False) | np.append(False, repeated)] = 1
    return counts if counts.max() > 1 else None
