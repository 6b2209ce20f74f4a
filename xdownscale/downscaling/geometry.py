"""How fine points lie among coarse cells, and what the terrain says about each cell."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from xdownscale._support import Array
from xdownscale.grids import sphere
from xdownscale.grids.grid import Grid
from xdownscale.grids.operator import operator
from xdownscale.grids.spacing import MARGIN

_BLOCK = 1 << 16  # points summed at a time
Box = tuple[slice, slice]


@dataclass
class Cells:
    """The ground in each coarse cell, as arrays shaped (row, column); NaN where it is unknown.

    Attributes
    ----------
    height, relief
        The mean and the standard deviation of the terrain's height, in metres.
    water, middle_water
        The share of water in the whole cell, and near its centre, where a sampled model stood.
    area, cover
        The area that has terrain, and its share of the cell. That is 1 only if all of it has.
    offset
        How far above ``height`` the coarse data's own ground lay.
    trust
        From 0 to 1, how well ``height`` is known. It is lower where the terrain ends.
    """

    height: Array
    relief: Array
    water: Array
    middle_water: Array
    area: Array
    cover: Array
    offset: Array
    trust: Array

    @classmethod
    def unknown(cls, shape: tuple[int, ...]) -> "Cells":
        """Cells of which the terrain says nothing."""
        values = (np.nan, np.nan, np.nan, 0, 0, 0, 0, 1)
        return cls(*(np.full(shape, value, np.float32) for value in values))


@dataclass(eq=False)
class Domain:
    """The fine points to fill, and the coarse cells round them.

    On both grids rows run north and columns east, however the caller's arrays are stored.

    Attributes
    ----------
    coarse, fine
        The ``lat`` and ``lon`` of the cells' centres and of the points. Stations are a grid of
        one column. ``fine`` is None only between the stages of a built-in network.
    cells
        The ground in each cell, such as its mean ``height``.
    row, column
        Each point's position, in cells from the corner of ``coarse``. They broadcast to its shape.
    height, water, area
        Each point's height in metres, share of water, and area. The height is NaN where it is
        unknown or outside the coarse data.
    spacing, ratio
        The fine spacing in km, and the coarse spacing as a multiple of it.
    wanted
        If given, only these points need values.
    noisy
        Whether a model that learned from exact cell means is being given a real model's values.
    """

    coarse: Grid
    fine: Grid | None
    cells: Cells
    row: Array
    column: Array
    height: Array
    water: Array
    area: Array
    spacing: float
    ratio: float
    wanted: Array | None = None
    noisy: bool = False
    _stages: dict[int, tuple["Domain", "Domain"]] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        coarse: Grid,
        fine: Grid | None,
        position: tuple[Array, Array],
        ground: tuple[Array, Array, Array],
        spacing: float,
        ratio: float,
    ) -> "Domain":
        """A domain whose cells are summed from ``ground``: the height, water and area of points."""
        cells = _sum_cells(coarse.shape, position, ground)
        return cls(coarse, fine, cells, *position, *ground, spacing, ratio)

    def interpolate(self, values: Array, method: str = "bilinear") -> Array:
        """Bring the last two axes from the cells to the points.

        ``method`` is ``"bilinear"``, ``"bicubic"`` or ``"nearest"``. Only the points in a missing
        cell come out missing.
        """
        assert self.fine is not None
        return operator(self.coarse, self.fine, method)(values)

    def owner(self, rows: slice = slice(None), columns: slice = slice(None)) -> tuple[Array, Array]:
        """The row and column of the cell that holds each point in a part of the domain."""
        row, column = (in_box(position, (rows, columns)) for position in (self.row, self.column))
        return _owning_cell(self.coarse.shape, row, column)

    def means(self, fields: Array) -> Array:
        """Each cell's area mean of fine fields (field, row, column), over the known points."""
        weights = np.isfinite(fields + self.height) * self.area
        total, area = (
            cell_sums(values, self.owner(), self.coarse.shape)
            for values in (np.nan_to_num(fields) * weights, weights)
        )
        return (total / np.where(area > 0, area, np.nan)).astype(np.float32)

    def cell_width(self) -> int:
        """The most fine points, along a row or a column, that one coarse cell holds."""
        widest = 1.0
        for axis in (0, 1):
            steps = [
                np.abs(np.diff(p, axis=axis)) for p in (self.row, self.column) if p.shape[axis] > 1
            ]
            if steps:
                step = steps[0] if len(steps) == 1 else np.maximum(*steps)
                widest = max(widest, 1 / step[step > 0].min(initial=1))
        rotated = min(self.row.shape) > 1
        return math.ceil(widest * (1.5 if rotated else 1) - 0.01)

    def part(self, box: Box) -> tuple["Domain", Box]:
        """The domain of some of the points, and which of the cells it has kept for them."""
        row, column = self.owner(*box)
        window = span(row, MARGIN), span(column, MARGIN)
        return replace(
            self,
            coarse=self.coarse[window],
            fine=None if self.fine is None else self.fine[box],
            cells=Cells(*(values[window] for values in vars(self.cells).values())),
            row=in_box(self.row, box) - window[0].start,
            column=in_box(self.column, box) - window[1].start,
            height=self.height[box],
            water=self.water[box],
            area=self.area[box],
        ), window

    def split(self, parts: int) -> tuple["Domain", "Domain"]:
        """Two stages that meet on a grid of ``parts`` by ``parts`` equal pieces of each cell."""
        if parts in self._stages:
            return self._stages[parts]
        spans = []
        for position, size in zip((self.row, self.column), self.coarse.shape, strict=True):
            ends = np.clip([position.min(), position.max()], 0, size - 1e-9)
            start, stop = np.floor(ends * parts).astype(int)
            spans.append(np.arange(start, stop + 1))
        row, column = (spans[0][:, None] + 0.5) / parts, (spans[1][None] + 0.5) / parts
        second = Domain.of(
            _positions_to_grid(self.coarse, row, column),
            self.fine,
            (self.row * parts - spans[0][0], self.column * parts - spans[1][0]),
            (self.height, self.water, self.area),
            self.spacing,
            self.ratio / parts,
        )
        pieces = second.cells
        first = replace(
            self,
            fine=None,
            row=row,
            column=column,
            height=pieces.height,
            water=np.nan_to_num(pieces.water),
            area=pieces.area,
            spacing=self.spacing * self.ratio / parts,
            ratio=float(parts),
            wanted=None,
        )
        return self._stages.setdefault(parts, (first, replace(second, wanted=self.wanted)))


def span(index: Array, margin: int = 0, size: int = sys.maxsize) -> slice:
    """From the least of some indices to the greatest, and ``margin`` more each way."""
    return slice(max(int(index.min()) - margin, 0), min(int(index.max()) + margin + 1, size))


def in_box(values: Array, box: Box) -> Array:
    """Part of an array whose axes of one value are left to broadcast."""
    return values[
        box[0] if values.shape[0] > 1 else slice(None),
        box[1] if values.shape[1] > 1 else slice(None),
    ]


def cell_sums(fields: Iterable[Array], owner: tuple[Array, Array], shape: tuple[int, ...]) -> Array:
    """Each fine field's sums over the cells, given the row and column of each point's cell."""
    row, column = owner
    index = (row * shape[1] + column).ravel()
    sums = [np.bincount(index, values.ravel(), shape[0] * shape[1]) for values in fields]
    return np.reshape(sums, (-1, *shape))


def _owning_cell(shape: tuple[int, ...], row: Array, column: Array) -> tuple[Array, Array]:
    return row.clip(0, shape[0] - 1).astype(np.intp), column.clip(0, shape[1] - 1).astype(np.intp)


def _sum_cells(
    shape: tuple[int, ...], position: tuple[Array, Array], ground: tuple[Array, Array, Array]
) -> Cells:
    height, water, area = ground
    sums = np.zeros((7, *shape))
    step = max(1, _BLOCK // height.shape[1])
    for first in range(0, len(height), step):
        part = (slice(first, first + step), slice(None))
        row, column = (in_box(axis, part) for axis in position)
        inside = (abs(row - shape[0] / 2) < shape[0] / 2 + 0.01) & (
            abs(column - shape[1] / 2) < shape[1] / 2 + 0.01
        )
        central = np.sin(np.pi * row) ** 4 * np.sin(np.pi * column) ** 4 + 1e-6
        valid = np.isfinite(height[part])
        z, weight = np.where(valid, height[part], np.float64(0)), area[part] * valid
        moment, wet = weight * z, weight * water[part]
        terms = (weight, moment, moment * z, wet, ~valid & inside, weight * central, wet * central)
        sums += cell_sums(terms, _owning_cell(shape, row, column), shape)
    covered, first_moment, second_moment, wet, gaps, core, wet_core = sums
    mean, square, share = (
        total / np.where(covered > 0, covered, np.nan)
        for total in (first_moment, second_moment, wet)
    )
    # A cell is whole unless a gap, or the first ring of points beyond the map, falls in it.
    row, column = (_ring_beyond(np.broadcast_to(axis, height.shape)) for axis in position)
    beyond = (row >= 0) & (row < shape[0]) & (column >= 0) & (column < shape[1])
    gaps[_owning_cell(shape, row[beyond], column[beyond])] += 1
    whole = (gaps == 0) & (covered > 0)
    relief = np.sqrt((square - mean**2).clip(0))
    middle_share, offset, trust = wet_core / core.clip(1e-30), np.zeros(shape), np.ones(shape)
    found = (mean, relief, share, middle_share, covered, whole, offset, trust)
    return Cells(*(values.astype(np.float32) for values in found))


def _ring_beyond(position: Array) -> Array:
    """The positions of the points that would lie just outside the four sides of a map."""
    if min(position.shape) < 2:
        return position.ravel()
    sides = (position, position[::-1], position.T, position.T[::-1])
    return np.concatenate([2 * side[0] - side[1] for side in sides])


def _positions_to_grid(coarse: Grid, row: Array, column: Array) -> Grid:
    """The coordinates at positions in a grid, linear between its centres and beyond them."""
    vectors = coarse.vectors
    for axis, position in ((1, row[:, 0]), (2, column[0])):
        low = np.floor(position - 0.5).clip(0, max(vectors.shape[axis] - 2, 0)).astype(np.intp)
        t = np.expand_dims(position - 0.5 - low, [k for k in range(3) if k != axis])
        vectors = (1 - t) * vectors.take(low, axis) + t * vectors.take(low + 1, axis, mode="clip")
    return Grid(*sphere.to_degrees(vectors))
