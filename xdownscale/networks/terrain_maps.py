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
    in_runs,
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
    """What the fine terrain contributes, the same for every field."""

    heat: Tensor
    drift: Tensor
    rain: Tensor
    spread: Tensor
    smoothed: Tensor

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
        drift = gradients((blend * smoothed).sum(0)).flatten(0, 1) * min(tile.ratio, 8)
        first = self.first.weight * gate[:, None]

        def layers(values: Tensor) -> Tensor:
            for weight in (first, self.second.weight):
                values = F.silu(dense(weight, values.contiguous().T))
            return dense(self.last.weight, values.T)

        learned = in_runs(layers, features.flatten(1), 1).view(-1, *tile.height.shape)
        # Nothing finer than a kilometre was learned from, so the learned maps fade below it.
        learned = learned * min(1.0, math.sqrt(tile.spacing))
        heat, rain, spread = learned.split([HEAT_MAPS, RAIN_MAPS, 1])
        heat = torch.cat([tile.rise[None] / 100, features[1:2], heat])
        return Maps(heat, drift, rain, spread[0], smoothed)
