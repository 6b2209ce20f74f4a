"""The terrain network's parts for wind and dew point.

Each has terrain maps of its own, so that it is trained without moving temperature or rain.
"""

import torch
from torch import Tensor, nn

from xdownscale.networks.layers import (
    Keys,
    head,
    in_runs,
    perceptron,
    with_scales,
)
from xdownscale.networks.stencils import blur, fill
from xdownscale.networks.terrain import HeatNetwork
from xdownscale.networks.terrain_maps import Maps, TerrainMaps
from xdownscale.networks.tile import Tile

_CALM = 1.5  # m/s, added before a logarithm
_LOG_SCALE = 6.0  # makes the logarithm of a speed vary about as much as a temperature does


class SurfaceNetwork(nn.Module):
    """Temperature's design, for another field near the ground with the lapse rate ``rate``."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.maps, self.field = TerrainMaps(), HeatNetwork(rate, reads_offsets=False)


class WindNetwork(SurfaceNetwork):
    """Wind: a factor on the smooth speed and, given a direction, how slopes and coasts turn it."""

    def __init__(self) -> None:
        super().__init__(0.0)
        self.turn = nn.Sequential(*perceptron(22, 32), head(32, 2))

    def speed(
        self, tile: Tile, maps: Maps, cells: Tensor, sun: Tensor, *, gust: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The smooth speed (B, H, W), the logarithm of its factor, and the features behind it."""
        level = (cells.clamp(min=0) + _CALM).log()
        filled = fill(level)
        around = blur(filled, torch.ones_like(filled[:1]), 2).clamp(max=3)
        context = torch.stack([sun[:, :2].mean(1), 2 * around - 3.2, 0 * around + gust], dim=1)
        best, hidden = self.field(tile, maps, _LOG_SCALE * level, context)
        factor = (best / _LOG_SCALE - tile.smooth(filled)).clamp(-1.5, 1.2)
        return tile.smooth(fill(cells)).relu(), factor, hidden

    def vector(
        self, tile: Tile, maps: Maps, cells: Tensor, speed: Tensor, factor: Tensor, sun: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The smooth direction (2, B, H, W) of components ``cells``, and the change to it.

        Both are in units of the fine speed. The terrain is read along the wind and across it.
        """
        east, north = tile.smooth(fill(cells))
        length = (east * east + north * north + 1e-6).sqrt()
        east, north = east / length, north / length
        up, right = maps.slopes[:, :, None]
        state = [
            (speed + _CALM).log() - 1.6,
            (length / (speed + 0.1)).clamp(max=1.5) - 1,
            3 * factor,
            tile.sample(sun[:, :2].mean(1)),
        ]
        along, across = right * east + up * north, up * east - right * north
        inputs = with_scales([along, across, torch.stack(state)], tile)
        change = in_runs(self.turn, inputs.flatten(0, 2), 0).T.unflatten(1, speed.shape)
        faster, left = change.tanh() * min(1.0, tile.spacing**0.5)
        turned = [faster * east - left * north, faster * north + left * east]
        return torch.stack([east, north]), torch.stack(turned)

    def gains(self, tile: Tile, maps: Maps, hidden: Tensor, keys: Keys) -> Tensor:
        """The factor (M, B, H, W) by which each member's speed differs from the best guess."""
        noise = self.field.members(tile, maps, hidden.new_zeros(()).float(), hidden, keys)
        return 1 + (noise / _LOG_SCALE).tanh()
