"""A piece of fine terrain with the coarse cells round it, and the maps between the two.

Each map is a sparse matrix, which ``embedding_bag`` applies to all fields in one pass. Results
therefore lie in memory point by point, with the fields of a point side by side. Its backward
pass is slow, so what needs a gradient goes through PyTorch's dense operations.

On a CPU, a formula over whole fine fields spends most of its time in getting memory for its
intermediate results. :meth:`Tile.pointwise` therefore works through a few rows at a time, and
samplers bring coarse fields to those rows only when they are reached. A chain of formulae that
are applied :func:`lazily` needs no whole field at all before the one that is finally stored.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from xdownscale._support import Array
from xdownscale.grids.grid import Grid
from xdownscale.networks.pieces import in_pieces, joined, pieces, weighted_rows
from xdownscale.networks.stencils import fill, smooth_subcells

#: The cells, each way, that a value depends on after ``keep_means`` and after ``keep_totals``.
MEANS_REACH, TOTALS_REACH = 5, 2

#: Gives the values (..., rows, W) of some fields at the points of the rows that it is asked for.
Sampler = Callable[[slice], Tensor]
#: Fine fields (..., H, W), or a sampler of them.
Points = Tensor | Sampler


@dataclass
class Tile:
    """Fine points shaped (H, W) among coarse cells shaped (h, w).

    Attributes
    ----------
    height, water
        Metres, NaN where unknown; and the share of water.
    row, column
        Positions in cells from the window's corner, which broadcast to (H, W).
    owner
        The flat index of the cell that holds each point.
    share
        Each point's share of its cell's area.
    cell_height, cell_water, cell_relief
        Means, and the standard deviation of height; NaN where unknown.
    cell_offset
        How far above ``cell_height`` the coarse data's own ground lay.
    cell_inlet
        How much more of a cell's middle is water than of the whole cell.
    complete
        Whether all of a cell is in the terrain, so that it can be conserved.
    spacing, ratio
        The fine spacing in km, and the coarse spacing as a multiple of it.
    noisy
        Whether the cells hold a real model's values, rather than exact means of the fine field.
    points, window
        The rows and columns that it has of its domain's points, and of its cells.
    inner
        The rows and columns of its cells that hold points, and one more each way.
    centres, fine
        The coordinates of its own cells, and of all its domain's points if they have any.
    """

    height: Tensor
    water: Tensor
    row: Tensor
    column: Tensor
    owner: Tensor
    share: Tensor
    cell_height: Tensor
    cell_water: Tensor
    cell_relief: Tensor
    cell_offset: Tensor
    cell_inlet: Tensor
    complete: Tensor
    spacing: float
    ratio: float
    noisy: bool
    points: tuple[slice, slice]
    window: tuple[slice, slice]
    inner: tuple[slice, slice]
    centres: Grid
    fine: Grid | None
    _taps: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def tensor(self, values: Array) -> Tensor:
        """A copy of an array, as float32 on the tile's device."""
        return torch.tensor(np.ascontiguousarray(values, np.float32), device=self.height.device)

    @cached_property
    def valid(self) -> Tensor:
        """Whether each point has a height."""
        return self.height.isfinite()

    @cached_property
    def rise(self) -> Tensor:
        """Metres above the smooth surface through the cells' mean heights."""
        return (self.height - self.smooth(self.filled_height)[0]).nan_to_num()

    @cached_property
    def filled_height(self) -> Tensor:
        """``cell_height`` with its gaps filled, as one field (1, h, w)."""
        return fill(self.cell_height[None])

    @cached_property
    def filled_relief(self) -> Tensor:
        """``cell_relief`` with its gaps filled, as one field (1, h, w)."""
        return fill(self.cell_relief[None])

    def pointwise(
        self, formula: Callable[..., Tensor], *arguments: Points, width: int = 1
    ) -> Tensor:
        """``formula(*arguments)``, where each point's result depends on that point alone.

        The formula may overwrite what a sampler gives. ``width`` is how many values it holds at
        once for each that it returns.
        """
        on, (rows, columns) = lazily(formula, *arguments), self.height.shape
        # The first rows show how many fields there are, and so how many rows fit in the cache.
        start = next(pieces(rows, 256 * columns, self.height))
        first = on(start)
        if start.stop >= rows:
            return first
        rest = pieces(rows, width * first.numel() // start.stop, self.height, start=start.stop)
        return joined(chain([first], map(on, rest)), -2, rows)

    def whole(self, points: Points) -> Tensor:
        """The fields themselves, or all that a sampler gives."""
        return self.pointwise(_same, points) if callable(points) else points

    def update(self, points: Tensor, change: Callable[..., Tensor], *arguments: Points) -> Tensor:
        """As :meth:`pointwise`, for a ``change(points, *arguments)`` that works in place."""
        for rows in pieces(len(self.height), points[..., 0, :].numel(), self.height):
            lazily(change, points, *arguments)(rows)
        return points

    def sample(self, cells: Tensor) -> Tensor:
        """Bilinear values at the points, of fields on the cells or on equal parts of them."""
        return self.whole(self.sampler(cells))

    def smooth(self, cells: Tensor) -> Tensor:
        """Values at the points of the smooth field that keeps each cell's mean."""
        return self.sample(smooth_subcells(cells))

    def combine(self, weights: Tensor, maps: Tensor) -> Tensor:
        """The sum of fine ``maps`` (K, H, W) under interpolated ``weights`` (B, K, h, w)."""
        return self.whole(self.combiner(weights, maps))

    def spread(self, cells: Tensor) -> Tensor:
        """Each cell's value at all of its points."""
        return self.whole(self.spreader(cells))

    def sampler(self, cells: Tensor) -> Sampler:
        """What :meth:`sample` gives, on demand."""
        parts = cells.shape[-1] // self.complete.shape[-1]
        rows, columns = (slice(parts * span.start, parts * span.stop) for span in self.inner)
        return self.inner_sampler(cells[..., rows, columns])

    def inner_sampler(self, cells: Tensor) -> Sampler:
        """A sampler of fields that cover only the ``inner`` cells."""
        if cells.requires_grad and cells.is_cpu:  # a GPU would add its gradients in any order
            flat = cells.float().reshape(1, -1, *cells.shape[-2:])
            points = F.grid_sample(flat, self._grid, padding_mode="border", align_corners=False)
            return lambda rows: points.view(*cells.shape[:-2], *self.height.shape)[..., rows, :]
        index, weight = self._corners(cells.shape[-1] // _length(self.inner[1]))
        table, as_fields = _table(cells)
        return lambda rows: as_fields(weighted_rows(table, index[rows], weight[rows]))

    def combiner(self, weights: Tensor, maps: Tensor) -> Sampler:
        """What :meth:`combine` gives, on demand.

        The maps are summed for each of a point's four cells, and only those sums are interpolated.
        """
        if weights.requires_grad:
            return lambda rows: (self.sampler(weights)(rows) * maps[:, rows]).sum(1)
        index, weight = self._corners(1)
        padded = F.pad(weights[..., *self.inner].float(), (0, 1, 0, 1), mode="replicate")
        turned = padded.permute(2, 3, 1, 0).contiguous()
        corners = turned.unfold(0, 2, 1).unfold(1, 2, 1).movedim(3, -1)
        height, width, count, *_, fields = corners.shape
        # Where rows of points run along rows of cells, a few of the former need few of the latter.
        in_bands = self.row.shape[1] == 1 and weights.is_cpu

        @lru_cache(maxsize=1)
        def table(first: int, last: int) -> Tensor:
            return corners[first : last + 1].contiguous().view(-1, 4 * fields)

        def at(rows: slice) -> Tensor:
            near, cell = weight[rows], index[rows, :, 0]
            first, last = map(int, (cell[:, 0] // width).aminmax()) if in_bands else (0, height)
            own = table(first, last)
            of_cell = _ranks((len(own) // count, count), own)
            of_point = of_cell.index_select(0, cell.flatten() - first * width)
            four = weighted_rows(own, of_point, maps[:, rows].flatten(1).T)
            sums = weighted_rows(four.view(-1, fields), _ranks(near.shape, own), near)
            return sums.permute(2, 0, 1)

        return at

    def spreader(self, cells: Tensor) -> Sampler:
        """What :meth:`spread` gives, on demand."""
        owner = self.owner.view(self.height.shape)
        if cells.requires_grad:
            points = cells.flatten(-2).gather(-1, self.owner.expand(*cells.shape[:-2], -1))
            return lambda rows: points.unflatten(-1, owner.shape)[..., rows, :]
        table, as_fields = _table(cells)
        return lambda rows: as_fields(F.embedding(owner[rows], table))

    def mean(self, points: Tensor) -> Tensor:
        """Each cell's area mean."""
        if points.requires_grad:
            flat = (points * self.share).flatten(-2)
            sums = flat.new_zeros(*flat.shape[:-1], self.complete.numel())
            sums.scatter_add_(-1, self.owner.expand_as(flat), flat)
            return sums.unflatten(-1, self.complete.shape)
        table, as_fields = _table(points)
        order, shares, starts = self._points_by_cell
        means = F.embedding_bag(order, table, starts, mode="sum", per_sample_weights=shares)
        return as_fields(means.view(*self.complete.shape, -1)).contiguous()

    def keep_means(self, points: Tensor, cells: Tensor) -> Tensor:
        """Shift ``points`` in place to the means ``cells``: smoothly, then by what is left."""
        held, cells = self.complete & cells.isfinite(), cells.nan_to_num()

        def lacking() -> Tensor:
            return torch.where(held, cells - self.mean(points), 0)

        self.update(points, Tensor.add_, self.sampler(smooth_subcells(lacking())))
        return self.update(points, Tensor.add_, self.spreader(lacking()))

    def keep_totals(self, points: Tensor, cells: Tensor) -> Tensor:
        """Scale ``points``, which are not negative, in place to the means ``cells``."""
        held, cells = self.complete & cells.isfinite(), cells.nan_to_num()
        found, slack = self.mean(points), 0.05 * cells + 1e-9
        factor = torch.where(held & (cells > 0), (cells + slack) / (found + slack), 1)
        self.update(points, Tensor.mul_, self.sampler(factor.clamp(0.5, 2)))
        found = self.mean(points)
        empty = held & (found <= 1e-6 * cells + 1e-12)  # nothing to scale: the rain falls evenly
        scaled = held & ~empty
        factor = torch.where(held, scaled * cells / torch.where(scaled, found, 1), 1)
        terms = self.spreader(factor), self.spreader(empty * cells)
        return self.update(points, lambda x, by, even: x.mul_(by).add_(even), *terms)

    @cached_property
    def _grid(self) -> Tensor:
        """The points' positions in the ``inner`` cells, as ``grid_sample`` takes them."""
        y, x = (
            (position - span.start) * (2 / _length(span)) - 1
            for position, span in zip((self.row, self.column), self.inner, strict=True)
        )
        return torch.stack(torch.broadcast_tensors(x, y), dim=-1)[None]

    def _corners(self, parts: int) -> tuple[Tensor, Tensor]:
        """The index and weight (H, W, 4) of each point's neighbours among parts of inner cells."""
        if parts not in self._taps:
            rows, columns = self.inner
            corner = _ranks((4,), self.row)
            y, near_y = _side_taps(self.row, rows, parts, corner // 2)
            x, near_x = _side_taps(self.column, columns, parts, corner % 2)
            self._taps[parts] = y * (parts * _length(columns)) + x, near_y * near_x
        return self._taps[parts]

    @cached_property
    def _points_by_cell(self) -> tuple[Tensor, Tensor, Tensor]:
        """The points cell by cell, their shares, and where each cell's points begin."""
        owners, points = self.owner.sort(stable=True)
        cells = torch.arange(self.complete.numel(), device=owners.device)
        return points, self.share.flatten()[points], torch.searchsorted(owners, cells)


def lazily(formula: Callable[..., Tensor], *arguments: Points) -> Sampler:
    """What :meth:`Tile.pointwise` gives, on demand."""
    return lambda rows: formula(*(x(rows) if callable(x) else x[..., rows, :] for x in arguments))


def _same(values: Tensor) -> Tensor:
    return values


def _length(span: slice) -> int:
    return span.stop - span.start


def _ranks(shape: tuple[int, ...], like: Tensor) -> Tensor:
    return torch.arange(math.prod(shape), dtype=torch.int32, device=like.device).view(shape)


def _side_taps(position: Tensor, span: slice, parts: int, side: Tensor) -> tuple[Tensor, Tensor]:
    """Along one axis, the part before each position (``side`` 0) or after it, and its weight."""
    last = parts * _length(span) - 1
    centred = ((position[..., None] - span.start) * parts - 0.5).clamp(0, last)
    before = centred.floor()
    return (before.int() + side).clamp(max=last), (centred - before + side - 1).abs()


def _table(fields: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Fields as a table with a row for each place, and the way back from (rows, columns, field).

    The longest of their other axes runs fastest in memory.
    """
    others = sorted(range(fields.ndim - 2), key=fields.size)
    order = [fields.ndim - 2, fields.ndim - 1, *others]
    turned = fields.float().permute(order)
    sizes = turned.shape[2:]

    def as_fields(values: Tensor) -> Tensor:
        return values.view(*values.shape[:2], *sizes).movedim(list(range(len(order))), order)

    if not turned.is_contiguous():
        turned = in_pieces(Tensor.contiguous, turned, width=turned[0].numel())
    return turned.view(turned.shape[0] * turned.shape[1], -1), as_fields
