"""A piece of fine terrain with the coarse cells round it, and the maps between the two.

Each map is a sparse matrix, which ``embedding_bag`` applies to all fields in one pass. Results
therefore lie in memory point by point, with the fields of a point side by side. Its backward
pass is slow, so what needs a gradient goes through PyTorch's dense operations.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from xdownscale._support import Array
from xdownscale.grids.grid import Grid
from xdownscale.networks.stencils import fill, smooth_subcells

CONSERVING_REACH = 5  # cells, each way, that a conserved value depends on
_RUN = 1 << 19  # values held at a time while maps are combined, to stay in the cache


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
    centres: Grid
    fine: Grid | None
    _taps: dict[tuple[int, ...], tuple[Tensor, Tensor]] = field(default_factory=dict)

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

    @cached_property
    def _grid(self) -> Tensor:
        rows, columns = self.complete.shape
        y, x = torch.broadcast_tensors(self.row * (2 / rows) - 1, self.column * (2 / columns) - 1)
        return torch.stack([x, y], dim=-1)[None]

    def _corners(self, rows: int, columns: int) -> tuple[Tensor, Tensor]:
        """The index and weight of each point's four neighbours, on a window of so many parts."""
        if (rows, columns) not in self._taps:
            sides = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1]], dtype=torch.int32)
            down, across = sides.to(self.row.device)
            y, near_y = _side_taps(self.row * (rows / self.complete.shape[0]), rows, down)
            x, near_x = _side_taps(
                self.column * (columns / self.complete.shape[1]), columns, across
            )
            self._taps[rows, columns] = (y * columns + x).view(-1, 4), (near_y * near_x).view(-1, 4)
        return self._taps[rows, columns]

    @cached_property
    def _points_by_cell(self) -> tuple[Tensor, Tensor, Tensor]:
        """The points cell by cell, their shares, and where each cell's points begin."""
        owners, points = self.owner.sort(stable=True)
        cells = torch.arange(self.complete.numel(), device=owners.device)
        return points, self.share.flatten()[points], torch.searchsorted(owners, cells)

    def sample(self, cells: Tensor) -> Tensor:
        """Bilinear values at the points, of fields on the cells or on equal parts of them."""
        if cells.requires_grad and cells.is_cpu:  # a GPU would add its gradients in any order
            flat = cells.float().reshape(1, -1, *cells.shape[-2:])
            points = F.grid_sample(flat, self._grid, padding_mode="border", align_corners=False)
            return points.view(*cells.shape[:-2], *self.height.shape)
        index, weight = self._corners(*cells.shape[-2:])
        return _over_points(
            cells, lambda table: _weighted_rows(table, index, weight), self.height.shape
        )

    def smooth(self, cells: Tensor) -> Tensor:
        """Values at the points of the smooth field that keeps each cell's mean."""
        return self.sample(smooth_subcells(cells))

    def combine(self, weights: Tensor, maps: Tensor) -> Tensor:
        """The sum of fine ``maps`` (K, H, W) under coarse ``weights`` (B, K, h, w), interpolated.

        The maps are summed for each of a point's four cells, and only those sums are interpolated.
        """
        if weights.requires_grad:
            return (self.sample(weights) * maps).sum(1)
        fields, count, rows, columns = weights.shape
        index, weight = self._corners(rows, columns)
        turned = weights.float().permute(2, 3, 1, 0).contiguous()
        turned = torch.cat([turned, turned[-1:]])
        turned = torch.cat([turned, turned[:, -1:]], dim=1)
        corners = [turned[i : i + rows, j : j + columns] for i in (0, 1) for j in (0, 1)]
        table = torch.cat(corners, dim=-1).view(-1, 4 * fields)
        step = max(1, _RUN // fields) if table.is_cpu else len(index)
        ranks = torch.arange(max(4 * min(step, len(index)), count), device=index.device).int()
        sums = []
        for first, near, values in zip(
            index[:, :1].split(step), weight.split(step), maps.flatten(1).T.split(step), strict=True
        ):
            four = _weighted_rows(table, first * count + ranks[:count], values.contiguous())
            sums.append(
                _weighted_rows(four.view(-1, fields), ranks[: near.numel()].view(-1, 4), near)
            )
        return torch.cat(sums).view(*self.height.shape, fields).permute(2, 0, 1)

    def mean(self, points: Tensor) -> Tensor:
        """Each cell's area mean."""
        if points.requires_grad:
            flat = (points * self.share).flatten(-2)
            sums = flat.new_zeros(*flat.shape[:-1], self.complete.numel())
            return sums.scatter_add_(-1, self.owner.expand_as(flat), flat).unflatten(
                -1, self.complete.shape
            )
        means = _over_points(
            points, lambda table: _weighted_rows(table, *self._points_by_cell), self.complete.shape
        )
        return means.contiguous()

    def spread(self, cells: Tensor) -> Tensor:
        """Each cell's value at all of its points."""
        if cells.requires_grad:
            owner = self.owner.expand(*cells.shape[:-2], -1)
            return cells.flatten(-2).gather(-1, owner).unflatten(-1, self.height.shape)
        return _over_points(
            cells, lambda table: table.index_select(0, self.owner), self.height.shape
        )

    def keep_means(self, points: Tensor, cells: Tensor) -> Tensor:
        """Shift ``points`` to the means ``cells``: first smoothly, then by what little is left."""
        held = self.complete & cells.isfinite()
        for lift in (self.smooth, self.spread):
            points = points + lift(torch.where(held, cells.nan_to_num() - self.mean(points), 0))
        return points

    def keep_totals(self, points: Tensor, cells: Tensor) -> Tensor:
        """Scale ``points``, which are not negative, to the means ``cells``."""
        held, cells = self.complete & cells.isfinite(), cells.nan_to_num()
        found, slack = self.mean(points), 0.05 * cells + 1e-9
        factor = torch.where(held & (cells > 0), (cells + slack) / (found + slack), 1)
        points = self.sample(factor.clamp(0.5, 2)).mul_(points)
        found = self.mean(points)
        empty = held & (found <= 1e-6 * cells + 1e-12)  # nothing to scale: the rain falls evenly
        scaled = held & ~empty
        factor = torch.where(held, scaled * cells / torch.where(scaled, found, 1), 1)
        points = self.spread(factor).mul_(points)
        even = empty * cells
        return points + self.spread(even) if even.any() else points


def _side_taps(position: Tensor, size: int, side: Tensor) -> tuple[Tensor, Tensor]:
    """Along one axis, the part before each position (``side`` 0) or after it, and its weight."""
    centred = (position[..., None] - 0.5).clamp(0, size - 1)
    before = centred.floor()
    return (before.int() + side).clamp(max=size - 1), (centred - before + side - 1).abs()


def _weighted_rows(
    table: Tensor, index: Tensor, weight: Tensor, starts: Tensor | None = None
) -> Tensor:
    """Weighted sums of rows of ``table``: one for each row of ``index``, or for each run of it."""
    return F.embedding_bag(index, table, starts, mode="sum", per_sample_weights=weight)


def _over_points(fields: Tensor, matrix: Callable[[Tensor], Tensor], shape: torch.Size) -> Tensor:
    """Apply ``matrix`` to the last two axes. The longest other axis runs fastest in memory."""
    others = sorted(range(fields.ndim - 2), key=fields.size)
    order = [fields.ndim - 2, fields.ndim - 1, *others]
    turned = fields.float().permute(order).contiguous()
    rows = matrix(turned.view(turned.shape[0] * turned.shape[1], -1))
    return rows.view(*shape, *turned.shape[2:]).movedim(list(range(fields.ndim)), order)
