"""Variations on training temperatures, so that a network meets more weather than its data has.

Fields are shaped (..., row, column). They may share one terrain, or each have its own.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from xdownscale.downscaling.base import CoarseFields
from xdownscale.grids.grid import Grid
from xdownscale.networks.tile import Tile


class Dice:
    """Random numbers on a device, one for each field of ``fields``, that ``rng`` decides."""

    def __init__(self, rng: np.random.Generator, fields: Tensor) -> None:
        self.shape, self.device = (*fields.shape[:-2], 1, 1), fields.device
        self.generator = torch.Generator(fields.device).manual_seed(int(rng.integers(2**63)))

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        """Spread evenly between two values."""
        empty = torch.empty(self.shape, device=self.device)
        return empty.uniform_(low, high, generator=self.generator)

    def normal(self, mean: float, deviation: float) -> Tensor:
        """Normally distributed."""
        return mean + deviation * self.noise(self.shape)

    def positive(self, mean: float) -> Tensor:
        """Exponentially distributed."""
        return -mean * (1 - self.uniform()).log()

    def chance(self, share: float) -> Tensor:
        """True for about this share of the fields."""
        return self.uniform() < share

    def noise(self, shape: tuple[int, ...]) -> Tensor:
        """Standard normal values of any shape."""
        return torch.randn(shape, device=self.device, generator=self.generator)


def other_weather(
    rng: np.random.Generator, fields: Tensor, height: Tensor, water: Tensor, rate: float
) -> Tensor:
    """Temperatures, whose usual lapse rate is ``rate``, as another day could have them."""
    dice, known, height = Dice(rng, fields), height.isfinite(), height.nan_to_num()

    def around(values: Tensor, width: float) -> Tensor:
        return _blurred(values * known, width) / _blurred(known.float(), width).clamp(min=1e-6)

    above = height - _mean(height, known)
    relief = _mean(above**2, known).sqrt()
    level = relief * dice.uniform(-1.2, 0.8)
    reduced = fields + rate * above
    pattern = reduced - _mean(reduced.nan_to_num(), known & reduced.isfinite())
    valleys = (height - around(height, rng.uniform(2.5, 16))).clamp(-600, 0)
    shore = water.lerp(around(water, rng.uniform(0.7, 3)), dice.uniform(0, 0.6))
    white = dice.noise(fields.shape)
    cover = sum(2 * _blurred(white, size) * size ** rng.uniform(0.8, 1.3) for size in (0.7, 2, 6))
    changes = [  # how often, how strong, and where
        (0.5, dice.normal(0.1, 0.35).expm1(), pattern),  # the same pattern, weaker or stronger
        (0.25, dice.normal(0, 0.0015), above),  # another lapse rate
        (0.1, dice.positive(0.007), (above - level).clamp(-800, 0)),  # cold air under a level top
        (0.1, dice.positive(0.008), valleys),  # cold air in each valley
        (0.1, dice.normal(-0.002, 0.004), (above - level - relief).clamp(0, 800)),  # a snow line
        (0.6, dice.normal(0, 3), shore),  # a warmer or colder sea
        (0.2, dice.positive(0.5), cover * (1 - water)),  # land cover, which no height shows
    ]
    return fields + sum(dice.chance(share) * size * where for share, size, where in changes)


def as_another_model(
    rng: np.random.Generator, tile: Tile, truth: Tensor, means: Tensor, rate: float, share: float
) -> Tensor:
    """Coarse temperatures as a real model has them: not cell means, noisy, on its own heights.

    That is done to a ``share`` of the tile's terrains, and the others keep their ``means``. The
    cells of those terrains are given the offset of the model's heights, and are not conserved.
    """
    dice, width = Dice(rng, tile.height), rng.uniform(0.08, 0.55)
    chosen = dice.chance(share)
    rows, columns = (
        _bell(position.flatten(), size, width)
        for position, size in zip((tile.row, tile.column), means.shape[-2:], strict=True)
    )

    def seen(fields: Tensor) -> Tensor:
        known = tile.valid & fields.isfinite()
        total, weight = (rows @ x @ columns.T for x in (fields.where(known, 0), known.float()))
        return total / weight

    doubt = 5 + dice.uniform(0, 0.6) * tile.cell_relief
    own = seen(tile.height) + doubt * dice.noise(doubt.shape)
    tile.cell_offset = chosen * (own - tile.cell_height).nan_to_num()
    tile.complete = tile.complete & ~chosen
    noise = dice.uniform(0.1, 0.8) * (1 - 0.7 * tile.cell_water) * dice.noise(means.shape)
    return torch.where(
        chosen & means.isfinite(), seen(truth) + noise + rate * tile.cell_offset, means
    )


def as_instant(
    rng: np.random.Generator, coarse: CoarseFields, name: str, cells: Grid
) -> CoarseFields:
    """Pass a daily value off as an instant at the hour that it resembles."""
    spec = coarse.specs[name]
    if spec.statistic == "point":
        return coarse
    hour = {"minimum": 4, "maximum": 14}.get(spec.statistic, rng.uniform(0, 24))
    moment = np.floor(coarse.days[name][:, [0, 0]]) + hour / 24 - cells.lon[0, 0] / 360
    specs = {**coarse.specs, name: replace(spec, statistic="point", hours=0)}
    return replace(coarse, specs=specs, days={**coarse.days, name: moment})


def _mean(values: Tensor, known: Tensor) -> Tensor:
    count = known.sum((-2, -1), keepdim=True).clamp(min=1)
    return (values * known).sum((-2, -1), keepdim=True) / count


def _bell(positions: Tensor, size: int, width: float) -> Tensor:
    """Gaussian weights of ``positions`` round the middle of each of ``size`` unit steps."""
    middles = torch.arange(size, device=positions.device)[:, None] + 0.5
    return (-(((middles - positions) / width) ** 2) / 2).clamp(min=-20).exp()


def _blurred(values: Tensor, width: float) -> Tensor:
    rows, columns = (
        _bell(torch.arange(size, device=values.device) + 0.5, size, width)
        for size in values.shape[-2:]
    )
    return (rows / rows.sum(1, keepdim=True)) @ values @ (columns / columns.sum(0))
