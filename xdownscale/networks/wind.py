"""The terrain network's part for wind and gusts."""

from functools import partial

import torch
from torch import Tensor, nn

from xdownscale.networks.layers import Keys, head, perceptron, with_scales
from xdownscale.networks.stencils import blur, fill, smooth_subcells
from xdownscale.networks.terrain import SurfaceNetwork
from xdownscale.networks.terrain_maps import Maps
from xdownscale.networks.tile import Sampler, Tile, lazily

_CALM = 1.5  # m/s, added before a logarithm
_LOG_SCALE = 6.0  # makes the logarithm of a speed vary about as much as a temperature does


class WindNetwork(SurfaceNetwork):
    """Wind: a factor on the smooth speed and, given a direction, how slopes and coasts turn it."""

    def __init__(self) -> None:
        super().__init__(0.0, serves="wind")
        self.turn = nn.Sequential(*perceptron(22, 32), head(32, 2))

    def speed(
        self, tile: Tile, maps: Maps, cells: Tensor, sun: Tensor, *, gust: bool | Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The smooth speed (B, H, W), the logarithm of its factor, and the features behind it."""
        level = (cells.clamp(min=0) + _CALM).log()
        filled = fill(level)
        around = blur(filled, torch.ones_like(filled[:1]), 2).clamp(max=3)
        context = torch.stack([sun[:, :2].mean(1), 2 * around - 3.2, 0 * around + gust], dim=1)
        best, hidden = self.field(tile, maps, _LOG_SCALE * level, context)
        factor = tile.pointwise(
            lambda x, plain: (x / _LOG_SCALE - plain).clamp(-1.5, 1.2),
            best,
            tile.sampler(smooth_subcells(filled)),
        )
        return tile.smooth(fill(cells)).relu_(), factor, hidden

    def vector(
        self, tile: Tile, maps: Maps, cells: Tensor, speed: Tensor, factor: Tensor, sun: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The smooth direction (2, B, H, W) of components ``cells``, and the change to it.

        Both are in units of the fine speed. The terrain is read along the wind and across it.
        """
        smooth, day = tile.sampler(smooth_subcells(fill(cells))), tile.sampler(sun[:, :2].mean(1))
        turned = partial(self._turned, tile)
        both = tile.pointwise(turned, smooth, speed, factor, day, maps.slopes, width=4)
        return both[:2], both[2:]

    def _turned(
        self, tile: Tile, smooth: Tensor, speed: Tensor, factor: Tensor, sun: Tensor, slopes: Tensor
    ) -> Tensor:
        east, north, speed, factor, sun = (x.contiguous() for x in (*smooth, speed, factor, sun))
        length = (east * east + north * north + 1e-6).sqrt()
        east, north = east / length, north / length
        up, right = slopes.view(2, 8, -1, *speed.shape[1:])
        state = [(speed + _CALM).log() - 1.6, (length / (speed + 0.1)).clamp(max=1.5) - 1]
        along, across = right * east + up * north, up * east - right * north
        inputs = with_scales([along, across, torch.stack([*state, 3 * factor, sun])], tile)
        change = self.turn(inputs.flatten(0, 2)).float().T.unflatten(1, speed.shape)
        faster, left = change.contiguous().tanh() * min(1.0, tile.spacing**0.5)
        return torch.stack(
            [east, north, faster * east - left * north, faster * north + left * east]
        )

    def gains(self, tile: Tile, maps: Maps, hidden: Tensor, keys: Keys) -> Sampler:
        """The factor (M, B, H, W) by which each member's speed differs from the best guess."""
        noise = self.field.members(tile, maps, torch.zeros_like(tile.water), hidden, keys)
        # 1 + tanh(x), in a form that a CPU computes several times as fast.
        return lazily(lambda x: 2 * x.mul_(2 / _LOG_SCALE).sigmoid_(), noise)
