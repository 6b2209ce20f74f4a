"""Batches of training patches in which every field has a terrain of its own.

``fit`` draws one patch of ground for each step, which suits a CPU. A GPU can take a hundred in the
same time, if they are cut, turned and coarsened together on the device.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import xarray as xr
from scipy.ndimage import uniform_filter
from torch import Tensor

from xdownscale._support import Array
from xdownscale.downscaling.base import interval_days
from xdownscale.downscaling.placement import View
from xdownscale.downscaling.surface import read_surface
from xdownscale.fields.spec import FieldSpec
from xdownscale.networks.stencils import fill
from xdownscale.networks.terrain_features import COMPONENTS, SPEED, sun_features
from xdownscale.networks.tile import Sampler, Tile

_LATTICE = 16  # points between those at which the sun's height is known


class Tiles(Tile):
    """Terrains shaped (B, H, W), one for each field, that are all cut into the same cells."""

    def __init__(
        self, height: Tensor, water: Tensor, cells: tuple[int, int], spacing: float
    ) -> None:
        self.height, self.water, self.spacing, self.noisy = height, water, spacing, False
        self.ratio = math.sqrt(height[0].numel() / math.prod(cells))
        self.inner = slice(0, cells[0]), slice(0, cells[1])
        self._shares = [(_steps(size, height) + 0.5) / size for size in height.shape[1:]]
        self.row, self.column = (x * count for x, count in zip(self._shares, cells, strict=True))
        self._own = [
            (position.floor() == _steps(count, height)[:, None]).float()
            for position, count in zip((self.row, self.column), cells, strict=True)
        ]
        self._bilinear: dict[tuple[int, ...], list[Tensor]] = {}
        self._count = _sums(self.valid.float(), self._own)
        self.complete = self._count > _sums(torch.ones_like(height[0]), self._own) - 0.5
        #: Zero in the cells that have terrain, and NaN in the others.
        self.gaps = torch.where(self._count > 0, 0, torch.nan)
        ground = height.nan_to_num()
        means = self.mean(ground)
        self.cell_height, self.cell_water = means + self.gaps, self.mean(water) + self.gaps
        self.cell_relief = self.mean((ground - self.spread(means)).square()).sqrt() + self.gaps
        central = ((math.pi * self.row[:, None]).sin() * (math.pi * self.column).sin()) ** 4 + 1e-6
        middle = self.mean(water * central) / self.mean(central)
        self.cell_inlet = torch.where(self.complete, middle - self.cell_water, 0)
        self.cell_offset = torch.zeros_like(means)

    @cached_property
    def filled_height(self) -> Tensor:
        return fill(self.cell_height)

    @cached_property
    def filled_relief(self) -> Tensor:
        return fill(self.cell_relief)

    @cached_property
    def rise(self) -> Tensor:
        return (self.height - self.smooth(self.filled_height)).nan_to_num()

    def pointwise(
        self, formula: Callable[..., Tensor], *arguments: Tensor | Sampler, width: int = 1
    ) -> Tensor:
        return formula(*(x(slice(None)) if callable(x) else x for x in arguments))

    def update(
        self, points: Tensor, change: Callable[..., Tensor], *arguments: Tensor | Sampler
    ) -> Tensor:
        return self.pointwise(change, points, *arguments)

    def inner_sampler(self, cells: Tensor) -> Sampler:
        if (shape := cells.shape[-2:]) not in self._bilinear:
            self._bilinear[shape] = [
                (1 - ((x[:, None] * n - 0.5).clamp(0, n - 1) - _steps(n, x)).abs()).relu()
                for x, n in zip(self._shares, shape, strict=True)
            ]
        return lambda _: _sums(cells, self._bilinear[shape])

    def combiner(self, weights: Tensor, maps: Tensor) -> Sampler:
        return lambda _: (self.sample(weights.transpose(0, 1)) * maps).sum(0)

    def spreader(self, cells: Tensor) -> Sampler:
        return lambda _: _sums(cells, [own.T for own in self._own])

    def mean(self, points: Tensor) -> Tensor:
        return _sums(points * self.valid, self._own) / self._count.clamp(min=1)


def _steps(size: int, like: Tensor) -> Tensor:
    return torch.arange(size, device=like.device)


def _sums(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """A matrix applied along each of the last two axes."""
    return matrices[0] @ values @ matrices[1].T


@dataclass
class Source:
    """One data set as arrays, with rows running north and columns east.

    Attributes
    ----------
    ground
        The height and the share of water, shaped (2, H, W).
    fields
        Shaped (field, part, H, W). A wind's parts are its speed and its two components, which are
        zero if they are unknown. Other variables have one part.
    labels
        For each field, on a lattice: the three features of the sun, and whether it is a gust.
    """

    ground: Array
    fields: Array
    labels: Array

    @classmethod
    def of(cls, data: xr.Dataset) -> "Source":
        """Every variable at every time as a field of its own."""
        surface = read_surface(data)
        view = View.upright(surface.grid)
        lattice = view.grid(surface.grid)[::_LATTICE, ::_LATTICE]
        fields, labels = [], []
        for name in [name for name in data if name not in ("elevation", *COMPONENTS)]:
            parts = [data[name]]
            if SPEED in data:
                parts += [
                    data[k] if k in data and name == SPEED else 0 * parts[0] for k in COMPONENTS
                ]
            values = np.stack([x.transpose("time", *surface.grid.dims) for x in parts], axis=1)
            days = interval_days(data[name], {"time": len(values)})
            statistic = "mean" if SPEED in data else FieldSpec.of(data[name]).statistic
            sun = sun_features(days, statistic, lattice)
            held = np.isfinite(values).any((1, 2, 3))
            fields.append(view.take(values[held]))
            labels.append(np.concatenate([sun, 0 * sun[:, :1] + (name == "gust")], axis=1)[held])
        ground = view.take(np.stack([surface.height, surface.water]))
        return cls(*(np.concatenate(x, dtype="f4") for x in ([ground], fields, labels)))

    @cached_property
    def odds(self) -> Array:
        """Running sums of each point's chance to be drawn, which is best in hills and on coasts."""
        height, water = np.nan_to_num(self.ground)
        known = np.isfinite(self.ground[0] + self.fields[0, 0])
        rough = uniform_filter(abs(height - uniform_filter(height, 7)) * known, 9)
        wet = uniform_filter(water, 9)
        interest = 0.3 + (rough / 40).clip(0, 2) + 4 * wet * (1 - wet)
        return np.cumsum(known * (1 - 0.97 * water) * interest, dtype=np.float64)

    def whole(self, ratio: int, device: torch.device) -> tuple[Tiles, Tensor, Tensor]:
        """Up to sixteen of the fields (part, B, H, W) on all of the ground, and their labels."""
        rows, columns = (size // ratio for size in self.ground.shape[1:])
        some = np.unique(np.linspace(0, len(self.fields) - 1, 16).astype(int))
        (height, water), fields = (
            torch.tensor(x[..., : rows * ratio, : columns * ratio].copy(), device=device)
            for x in (self.ground, self.fields[some].swapaxes(0, 1))
        )
        height = height + 0 * fields[0]
        tiles = Tiles(height, water * height.isfinite(), (rows, columns), 3.0)
        labels = torch.tensor(self.labels[some].mean((2, 3)), device=device)
        return tiles, fields.nan_to_num(), labels


class Pool:
    """Data sets side by side on a device. One that is listed twice is drawn twice as often."""

    def __init__(self, sources: Sequence[Source], device: torch.device) -> None:
        self.sources = list({id(source): source for source in sources}.values())
        self.chances = [np.mean([x is one for x in sources]) for one in self.sources]
        self.shapes = np.array([one.fields.shape for one in self.sources])[:, [0, 2, 3]]
        grounds = [one.ground.reshape(2, -1) for one in self.sources]
        fields = [x.fields.swapaxes(0, 1).reshape(x.fields.shape[1], -1) for x in self.sources]
        self.starts = np.array(
            [np.cumsum([0, *(x.shape[1] for x in y)]) for y in (grounds, fields)]
        )
        self.ground, self.fields = (
            torch.cat([torch.tensor(x, device=device) for x in y], dim=1) for y in (grounds, fields)
        )

    def draw(
        self, rng: np.random.Generator, count: int, side: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Square patches, turned and mirrored at random, each at two times.

        Returns their height and water (B, H, W), fields (2, part, B, H, W) and labels (2, B, 4).
        """
        which = rng.choice(len(self.sources), count, p=self.chances)
        picked, (sizes, rows, columns) = [self.sources[i] for i in which], self.shapes[which].T
        times = rng.integers(sizes, size=(2, count))
        near = (times[0] + rng.integers(-3, 4, count)).clip(0, sizes - 1)
        times[1] = np.where(rng.random(count) < 0.5, near, times[1])
        centres = np.divmod(
            [x.odds.searchsorted(rng.random() * x.odds[-1]) for x in picked], columns
        )
        labels = [
            one.labels[pair, :, row // _LATTICE, column // _LATTICE]
            for one, pair, row, column in zip(picked, times.T, *centres, strict=True)
        ]
        spare = np.array([rows, columns]) - side
        corner = np.array(centres) - side // 2 + rng.integers(-side // 4, side // 4 + 1, (2, count))
        corner = corner.clip(np.minimum(spare, 0), np.maximum(spare, 0))
        starts = [self.starts[0, which], *(self.starts[1, which] + times * rows * columns)]
        plan = np.stack([*corner, rows, columns, *rng.integers(2, size=(3, count)), *starts])
        y, x, rows, columns, flip_y, flip_x, swap, *starts = torch.tensor(
            plan[..., None, None], device=self.fields.device
        )
        step = _steps(side, y)
        down, across = (
            torch.where(flip > 0, side - 1 - i, i)
            for flip, i in ((flip_y, step[:, None]), (flip_x, step))
        )
        y, x = y + torch.where(swap > 0, across, down), x + torch.where(swap > 0, down, across)
        inside = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
        place = (y * columns + x) * inside
        height, water = self.ground[:, starts[0] + place]
        fields = torch.stack([self.fields[:, start + place] for start in starts[1:]])
        if fields.shape[1] > 1:  # the wind turns with the ground
            east, north = torch.where(swap > 0, fields[:, 1:].flip(1), fields[:, 1:]).unbind(1)
            fields[:, 1], fields[:, 2] = east * (1 - 2 * flip_x), north * (1 - 2 * flip_y)
        height = torch.where(inside & fields.sum((0, 1)).isfinite(), height, torch.nan)
        labels = torch.tensor(np.stack(labels, axis=1), device=height.device)
        return height, water * height.isfinite(), fields.nan_to_num(), labels
