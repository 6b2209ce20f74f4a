"""The network for rain, and the limit on its members' peaks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xdownscale.networks import stencils
from xdownscale.networks.layers import HIDDEN, Keys, Linear, head, outputs, perceptron, with_scales
from xdownscale.networks.noise import OCTAVES, octave_noise
from xdownscale.networks.stencils import SUBCELLS, blur, departure
from xdownscale.networks.terrain_maps import RAIN_MAPS, Maps
from xdownscale.networks.tile import Tile

_ORDINARY_PEAK = 100.0  # mm: a member may have this much at a point, whatever its cell has


def rain_features(tile: Tile, cells: Tensor, peak: Tensor, hours: Tensor) -> Tensor:
    """How heavy, widespread and rough the rain is, and how it goes with the terrain."""
    everywhere = torch.ones_like(cells[:1])
    root = cells.sqrt()
    z = departure(tile.filled_height / 100, everywhere)
    slope = blur(departure(root, everywhere) * z, everywhere, 3) / (
        blur(z * z, everywhere, 3) + 0.1
    )
    slope = slope / (blur(root, everywhere, 3) + 1e-3)
    relief = tile.filled_relief / 100
    strength = (peak.clamp(0.01, 30).log()) / 2
    wet_share = blur((cells > 0.1 * peak).float(), everywhere, 4)
    # How rough the field is from cell to cell says how rough it is inside the cells.
    power = [(root - blur(root, everywhere, radius)).square() for radius in (1, 3)]
    fine, wide, level = (blur(x, everywhere, 6) + 1e-4 for x in (*power, cells))
    texture = [
        (fine / wide).log() + 1.2,
        (fine / level).log() / 2 + 1.5,
        level.clamp(0.01, 30).log() / 2,
    ]
    window = (hours.clamp(1, 24) / 5).log()[:, None, None]
    features = [
        *texture,
        strength,
        wet_share,
        (5 * slope).tanh(),
        z.clamp(-8, 8).asinh() / 2,
        relief.clamp(max=6).asinh(),
        window,
    ]
    return torch.stack(torch.broadcast_tensors(*features))


class RainNetwork(nn.Module):
    """Rain: a pattern inside each wet cell from its 5 x 5 neighbours, scaled by terrain maps."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.body = nn.Sequential(*perceptron(50 + 11, width), Linear(width, HIDDEN), nn.SiLU())
        self.pattern = head(HIDDEN, SUBCELLS**2 + RAIN_MAPS + 2)
        self.spread = nn.Sequential(nn.Linear(HIDDEN, 48), nn.SiLU(), head(48, OCTAVES + 5))

    def read(self, tile: Tile, cells: Tensor, hours: Tensor) -> tuple[Tensor, Tensor]:
        """The features of ``cells`` (B, h, w), which have no gaps, and the most rain near each."""
        around = stencils.neighbours(cells, 2)
        peak = around.amax(-1)
        wet = peak > 0
        relative = around[wet] / peak[wet][:, None]
        extra = with_scales([rain_features(tile, cells, peak, hours)], tile)[wet]
        hidden = cells.new_zeros(*cells.shape, HIDDEN)
        hidden[wet] = self.body(
            torch.cat([2 * relative.sqrt() - 1, 2 * relative - 0.5, extra], 1)
        ).float()
        return hidden, peak

    def forward(
        self, tile: Tile, maps: Maps, cells: Tensor, hours: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """From ``cells``: the rain (B, H, W), the share that terrain adds, and the features."""
        hidden, peak = self.read(tile, cells, hours)
        (out,) = outputs(hidden, self.pattern)
        change, weights, gain, lift = out.split([SUBCELLS**2, RAIN_MAPS, 1, 1], dim=1)

        spline = F.pixel_unshuffle(stencils.smooth_subcells(cells)[:, None], SUBCELLS)
        cells, peak = cells[:, None], peak[:, None]
        parts = (spline + change * (cells * peak).sqrt()).relu() + 0.01 * cells
        # Learned only from true pairs: from coarsened truth, each cell's total is already right.
        total = (cells * (0.3 * gain).tanh().exp() + 0.1 * lift * peak).relu()
        parts = parts + 1e-6 * peak + 1e-9
        parts = parts * (total / parts.mean(1, keepdim=True))
        smooth = tile.sample(F.pixel_shuffle(parts, SUBCELLS)[:, 0])
        return smooth, tile.combine(weights, maps.rain).clamp(-0.9, 2), hidden

    def members(
        self, tile: Tile, best: Tensor, hidden: Tensor, keys: Keys, *, tapered: bool
    ) -> Tensor:
        """Members (M, B, H, W): noise on the square root, which gives dry gaps and a long tail.

        If ``tapered``, they thin out where the best guess does, so that no cell's edge cuts them.
        """
        out = self.spread(hidden).float().movedim(-1, 1)
        amplitudes = 0.25 * out[:, :OCTAVES].clamp(max=2.5).exp()
        noise = octave_noise(tile, keys, amplitudes)
        root = (best + 1e-12).sqrt()
        totals = tile.mean(best)
        typical = (totals + 1e-12).sqrt()
        floor, edge, skew = out[:, -5:-2].sigmoid().unbind(1)
        weights = (typical * floor, typical * out[:, -2], 2 * edge, skew, out[:, -1].tanh())
        floor, shift, edge, skew, sharpen = map(tile.sample, weights)
        usual = tile.sample(typical)
        contrast = root - usual
        scale = 0.3 * root + floor + edge * contrast.abs()
        noise = torch.addcmul(noise, noise.clamp(0, 2).square_(), 0.5 * skew)
        centre = root + sharpen * contrast + 0.3 * shift
        if tapered:
            taper = (root / usual).clamp(max=1)
            scale, centre = scale * taper, centre * taper
        members = noise.mul_(scale).add_(centre).clamp_(min=0).square_()
        # Scaled to the best guess's totals, so that spread adds no rain.
        return tile.keep_totals(members, totals).mul_((best > 0).float())


def limit_peaks(tile: Tile, members: Tensor, best: Tensor, hours: Tensor) -> Tensor:
    """Cut rain members' peaks to what real rain has, and keep each cell's total.

    Where noise dries most of an isolated cell, its whole total would fall on a few points. The
    ceiling follows the highest peaks, for a cell's mean, in seven sets of radar and model rain.
    What is cut goes to the cell's points that are drier than the best guess.
    """
    if members.amax() <= _ORDINARY_PEAK:
        return members
    mean = tile.mean(best)
    for_duration = (160 * hours[:, None, None] ** 0.4).maximum(1.25 * mean)
    ceiling = (mean + 45 * mean**0.4).minimum(for_duration).clamp(min=_ORDINARY_PEAK)
    ceiling = tile.spread(ceiling)

    def capped(values: Tensor, level: Tensor) -> Tensor:
        """Values under the ceiling, with what was cut filling the points below ``level``."""
        cut = values.minimum(ceiling)
        room = (level - cut).relu_()
        share = tile.mean(values - cut) / tile.mean(room).clamp(min=1e-12)
        return cut.addcmul_(room, tile.spread(share.clamp(max=1)))

    return capped(members, capped(best, ceiling))
