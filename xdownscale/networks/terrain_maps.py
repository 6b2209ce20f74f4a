"""Maps that a small network draws once from the fine terrain, for every field to weigh."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xdownscale.networks.kernels import dense
from xdownscale.networks.layers import (
    head,
    scales,
)
from xdownscale.networks.terrain_features import (
    gradients,
    terrain_features,
)
from xdownscale.networks.tile import Tile

REACH = 16  # fine points that a map depends on, each way
HEAT_MAPS, RAIN_MAPS = 6, 2


@dataclass
class Maps:
    """What the fine terrain contributes, the same for every field.

    Attributes
    ----------
    heat
        The rise, the coast, the learned maps, and four slopes along which wind shifts a pattern.
    rain, spread
        The learned maps for rain, and the factor on members' noise.
    smoothed
        Height and water at four smoothings, less the cells' own.
    steady_rain
        The terrain's factor on steady rain, once the rain network has worked it out.
    """

    heat: Tensor
    rain: Tensor
    spread: Tensor
    smoothed: Tensor
    steady_rain: Tensor | None = None

    @cached_property
    def slopes(self) -> Tensor:
        """The slopes (2, 8, H, W), north and east, of height and water at four smoothings."""
        slopes = gradients(self.smoothed * self.smoothed.new_tensor([1.5, 8]).view(2, 1, 1))
        return (slopes / (1 + slopes.abs()).sqrt()).flatten(1, 2)


class TerrainMaps(nn.Module):
    """From the terrain round each point to its maps. It has no biases, so flat ground gives 0."""

    def __init__(self, width: int = 40) -> None:
        super().__init__()
        self.first = nn.Linear(18, width, bias=False)
        self.second = nn.Linear(width, width, bias=False)
        self.last = nn.Linear(width, HEAT_MAPS + RAIN_MAPS + 1, bias=False)
        self.gate = head(2, width)
        self.drift = head(2, 8)

    def forward(self, tile: Tile) -> Maps:
        features, smoothed = terrain_features(tile)
        sizes = features.new_tensor(scales(tile))
        gate = 1 + self.gate(sizes)
        blend = self.drift(sizes).float().view(4, 2, 1, 1)
        blend = blend + blend.new_tensor([0, 0.3, 0.4, 0.3]).view(4, 1, 1, 1)
        blended = sum(share * level for share, level in zip(blend, smoothed, strict=True))
        drift = gradients(min(tile.ratio, 8) * blended).flatten(0, 1)
        first = self.first.weight * gate[:, None]
        # Nothing finer than a kilometre was learned from, so the learned maps fade below it.
        last = self.last.weight * min(1.0, math.sqrt(tile.spacing))

        def maps(features: Tensor, rise: Tensor, water: Tensor, drift: Tensor) -> Tensor:
            values = features.flatten(1).contiguous()
            for weight in (first, self.second.weight):
                values = F.silu(dense(weight, values.T), inplace=True)
            learned = dense(last, values.T).float().unflatten(1, rise.shape)
            heat, rain, spread = learned.split([HEAT_MAPS, RAIN_MAPS, 1])
            spread = (1.5 * spread.tanh() - 0.5 * water).exp()
            return torch.cat([rise[None] / 100, features[1:2], heat, drift, rain, spread])

        made = tile.pointwise(maps, features, tile.rise, tile.water, drift, width=2)
        return Maps(made[: -RAIN_MAPS - 1], made[-RAIN_MAPS - 1 : -1], made[-1], smoothed)
