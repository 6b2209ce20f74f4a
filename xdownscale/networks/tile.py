"""A piece of fine terrain with the coarse cells round it, and the maps between the two."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from xdownscale.networks.stencils import fill, refine

CONSERVING_REACH = 5  # cells, each way, that a conserved value depends on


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

    @cached_property
    def valid(self) -> Tensor:
        """Whether each point has a height."""
        return self.height.isfinite()

    @cached_property
    def rise(self) -> Tensor:
        """Metres above the smooth surface through the cells' mean heights."""
        return (self.height - self.smooth(fill(self.cell_height[None]))[0]).nan_to_num()

    @cached_property
    def _grid(self) -> Tensor:
        rows, columns = self.complete.shape
        y, x = torch.broadcast_tensors(self.row * (2 / rows) - 1, self.column * (2 / columns) - 1)
        return torch.stack([x, y], dim=-1)[None]

    def sample(self, cells: Tensor) -> Tensor:
        """Bilinear values at the points, of fields on the cells or on equal parts of them."""
        flat = cells.float().reshape(-1, *cells.shape[-2:])
        groups = 2 - len(flat) % 2  # the kernel shares out its first axis among threads
        flat = flat.reshape(groups, -1, *flat.shape[1:])
        grid = self._grid.expand(groups, -1, -1, -1)
        points = F.grid_sample(flat, grid, padding_mode="border", align_corners=False)
        return points.reshape(*cells.shape[:-2], *self.height.shape)

    def smooth(self, cells: Tensor) -> Tensor:
        """Values at the points of the smooth field that keeps each cell's mean."""
        return self.sample(refine(cells))

    def combine(self, start: Tensor, weights: Tensor, maps: Tensor) -> Tensor:
        """Add fine ``maps`` (K, H, W) to ``start``, under coarse ``weights`` (B, K, h, w)."""
        for index, pattern in enumerate(maps):
            start = _add_product(start, self.sample(weights[:, index]), pattern)
        return start

    def mean(self, points: Tensor) -> Tensor:
        """Each cell's area mean."""
        flat = (points * self.share).reshape(-1, self.owner.numel())
        sums = flat.new_zeros(len(flat), self.complete.numel())
        sums = sums.scatter_add_(1, self.owner.expand(len(flat), -1), flat)
        return sums.reshape(*points.shape[:-2], *self.complete.shape)

    def spread(self, cells: Tensor) -> Tensor:
        """Each cell's value at all of its points."""
        flat = cells.reshape(-1, self.complete.numel())
        points = flat.gather(1, self.owner.expand(len(flat), -1))
        return points.reshape(*cells.shape[:-2], *self.height.shape)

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
        points = points * self.sample(factor.clamp(0.5, 2))
        found = self.mean(points)
        empty = held & (found <= 1e-6 * cells + 1e-12)  # nothing to scale: the rain falls evenly
        scaled = held & ~empty
        factor = torch.where(held, scaled * cells / torch.where(scaled, found, 1), 1)
        points = points * self.spread(factor)
        even = empty * cells
        return points + self.spread(even) if even.any() else points


def _add_product(total: Tensor, fresh: Tensor, pattern: Tensor) -> Tensor:
    if torch.is_grad_enabled():
        return torch.addcmul(total, fresh, pattern)
    return torch.addcmul(total, fresh, pattern, out=fresh)
