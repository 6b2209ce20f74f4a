"""Maps that a small network draws once from the fine terrain, for every field to weigh."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xdownscale.networks import stencils
from xdownscale.networks.kernels import dense
from xdownscale.networks.layers import head, scales
from xdownscale.networks.pieces import allocate
from xdownscale.networks.stencils import fill
from xdownscale.networks.terrain_features import gradients
from xdownscale.networks.tile import Tile

REACH = 16  # fine points that a map depends on, each way
LEARNED_MAPS, RAIN_MAPS = 8, 2
_FEATURES, _WIDTH, _SLOPES = 18, 40, 4

Reader = Literal["heat", "wind", "rain"]


@dataclass
class Maps:
    """What the fine terrain contributes, the same for every field.

    Attributes
    ----------
    weighed
        The rise, the coast, the learned maps, and four slopes along which wind shifts a pattern.
        Rain has only the last of the learned maps.
    spread
        The factor on members' noise, which rain does not have.
    smoothed
        Height and water at four smoothings, less the cells' own, which only wind has.
    steady_rain
        The terrain's factor on steady rain, once the rain network has worked it out.
    """

    weighed: Tensor
    spread: Tensor | None = None
    smoothed: Tensor | None = None
    steady_rain: Tensor | None = None

    @property
    def nbytes(self) -> int:
        """The memory that they take, with all that may yet be worked out from them."""
        further = 2 if self.smoothed is None else 25
        return self.weighed.nbytes + further * self.weighed.nbytes // len(self.weighed)

    @cached_property
    def slopes(self) -> Tensor:
        """The slopes (2, 8, H, W), north and east, of height and water at four smoothings."""
        assert self.smoothed is not None
        slopes = gradients(torch.stack([1.5 * self.smoothed[:, 0], 8 * self.smoothed[:, 1]], 1))
        return (slopes / (1 + slopes.abs()).sqrt()).flatten(1, 2)


def terrain_features(tile: Tile) -> tuple[Tensor, Tensor]:
    """What the maps are made from, in two parts.

    The first (18, H, W) says how high each point stands among the ground round it, and how near
    water it is, at several distances. The second (4, 2, H, W) is the height and the share of water
    at four smoothings, less the cells' own.
    """
    valid, height, water = tile.valid, tile.height.nan_to_num(), tile.water
    coast = water - tile.smooth(fill(tile.cell_water)).clamp(0, 1)
    sums = torch.stack([height, water, torch.ones_like(height)]) * valid
    signed = torch.stack([tile.height, -tile.height])
    extremes = signed.nan_to_num(-torch.inf)
    features, smoothed = (allocate((*n, *height.shape), height) for n in ((_FEATURES,), (4, 2)))
    rise, valid = tile.rise / 100, valid.float()

    def soft(hectometres: Tensor) -> Tensor:
        return hectometres.abs().add_(1).rsqrt_().mul_(hectometres)

    features[0], features[1], features[2] = soft(rise), coast, coast * water
    features[11] = features[0].abs()
    for level in range(4):
        sums = stencils.widen(sums, 2**level)
        means = sums[:2] / sums[2].clamp(min=1e-6)
        above, shore = (height - means[0]) / 100, water - means[1]
        features[3 + level], features[7 + level] = shore, soft(above)
        smoothed[level, 0], smoothed[level, 1] = rise - above, coast - shore
        if level < 3:
            extremes = stencils.widen_maximum(extremes, 2**level)
            ranges = (extremes - signed).nan_to_num_(0, 0, 0).div_(100)
            features[12 + 2 * level : 14 + 2 * level] = soft(ranges)
    return features.mul_(valid), smoothed.mul_(valid)


class TerrainMaps(nn.Module):
    """From the terrain round each point to its maps. It has no biases, so flat ground gives 0.

    It gives only the maps that are read by the part that it ``serves``, as they may be kept.
    """

    def __init__(self, serves: Reader) -> None:
        super().__init__()
        self.serves = serves
        self.first = nn.Linear(_FEATURES, _WIDTH, bias=False)
        self.second = nn.Linear(_WIDTH, _WIDTH, bias=False)
        self.last = nn.Linear(_WIDTH, LEARNED_MAPS + 1, bias=False)
        self.gate = head(2, _WIDTH)
        self.drift = head(2, 8)

    def forward(self, tile: Tile, features: Tensor, smoothed: Tensor) -> Maps:
        """The maps, from what :func:`terrain_features` gives."""
        sizes = features.new_tensor(scales(tile))
        gate = 1 + self.gate(sizes)
        blend = self.drift(sizes).float().view(4, 2)
        blend = blend + blend.new_tensor([0, 0.3, 0.4, 0.3])[:, None]
        blend = blend.view(4, 2, *[1] * tile.height.ndim)
        blended = blend[0] * smoothed[0]
        for share, level in zip(blend[1:], smoothed[1:], strict=True):
            blended.addcmul_(share, level)
        drift = gradients(min(tile.ratio, 8) * blended).flatten(0, 1)
        first = self.first.weight * gate[:, None]
        # Nothing finer than a kilometre was learned from, so the learned maps fade below it.
        last = self.last.weight * min(1.0, math.sqrt(tile.spacing))

        def maps(features: Tensor, rise: Tensor, water: Tensor, drift: Tensor) -> Tensor:
            values = features.flatten(1).contiguous()
            for weight in (first, self.second.weight):
                values = F.silu(dense(weight, values.T), inplace=True)
            learned = dense(last, values.T).float().unflatten(1, rise.shape)
            spread = (1.5 * learned[-1:].tanh() - 0.5 * water).exp()
            return torch.cat([rise[None] / 100, features[1:2], learned[:-1], drift, spread])

        made = tile.pointwise(maps, features, tile.rise, tile.water, drift, width=2)
        if self.serves == "rain":
            return Maps(made[:-1][-_SLOPES - RAIN_MAPS : -_SLOPES].clone())
        return Maps(made[:-1], made[-1], smoothed if self.serves == "wind" else None)
