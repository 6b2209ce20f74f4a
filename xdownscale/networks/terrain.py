"""The terrain network.

A small network reads the fine terrain once and gives a few maps. For each field, another reads
the coarse cells and gives the weight of each map. Inputs are local differences and ratios only, so
a warmer or wetter input gives a warmer or wetter output; and the maps vanish on flat ground.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from xdownscale.fields.atmosphere import LAPSE_RATE
from xdownscale.networks import stencils
from xdownscale.networks.noise import OCTAVES, octave_noise
from xdownscale.networks.stencils import SUBCELLS, blur, fill
from xdownscale.networks.tile import Tile

REACH = 16  # fine points that a map depends on, each way
HIDDEN = 64
_HEAT_MAPS, _RAIN_MAPS = 6, 2
_POOLS = 2  # maps that also act through a hinge, as the top of a pool of cold air does
_RADII = (1, 3, 6)  # of the windows in which slopes are fitted, in cells

Keys = NDArray[np.uint64]


def _perceptron(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())


def head(inputs: int, outputs: int) -> nn.Linear:
    """An output layer that starts at zero, so that an untrained network gives plain physics."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _scales(tile: Tile) -> list[float]:
    """The ratio and the spacing, held within the range that the shipped weights saw."""
    ratio, spacing = min(max(tile.ratio, 2), 24), min(max(tile.spacing, 1.5), 12)
    return [math.log(ratio / 8), math.log(spacing / 3)]


def _stack(features: list[Tensor], tile: Tile) -> Tensor:
    """Features that broadcast to (B, h, w), with the scales, along a last axis."""
    scales = [features[0].new_tensor(value) for value in _scales(tile)]
    return torch.stack(torch.broadcast_tensors(*features, *scales), dim=-1)


@dataclass
class Maps:
    """What the fine terrain contributes, the same for every field."""

    heat: Tensor
    drift: Tensor
    rain: Tensor
    spread: Tensor


class TerrainMaps(nn.Module):
    """From the terrain round each point to its maps. It has no biases, so flat ground gives 0."""

    def __init__(self, width: int = 40) -> None:
        super().__init__()
        self.first = nn.Linear(18, width, bias=False)
        self.second = nn.Linear(width, width, bias=False)
        self.last = nn.Linear(width, _HEAT_MAPS + _RAIN_MAPS + 1, bias=False)
        self.gate = head(2, width)
        self.drift = head(2, 8)

    def forward(self, tile: Tile) -> Maps:
        features, smoothed = _terrain_features(tile)
        scales = features.new_tensor(_scales(tile))
        gate = 1 + self.gate(scales)
        blend = self.drift(scales).float().view(4, 2, 1, 1)
        blend = blend + blend.new_tensor([0, 0.3, 0.4, 0.3]).view(4, 1, 1, 1)
        drift = _gradients((blend * smoothed).sum(0)).flatten(0, 1) * min(tile.ratio, 8)
        hidden = F.silu(features.flatten(1).T @ (self.first.weight.T * gate))
        learned = self.last(F.silu(self.second(hidden))).float().T.reshape(-1, *tile.height.shape)
        # Nothing finer than a kilometre was learned from, so the learned maps fade below it.
        learned = learned.contiguous() * min(1.0, math.sqrt(tile.spacing))
        heat, rain, spread = learned.split([_HEAT_MAPS, _RAIN_MAPS, 1])
        return Maps(torch.cat([tile.rise[None] / 100, features[1:2], heat]), drift, rain, spread[0])


def _gradients(fields: Tensor) -> Tensor:
    """Centred differences along rows and along columns, on a new first axis."""
    padded = F.pad(fields, (1, 1, 1, 1), mode="replicate")
    north = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return torch.stack([north, padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]]) / 2


def _terrain_features(tile: Tile) -> tuple[Tensor, Tensor]:
    """Features (18, H, W); and height and water at four smoothings, less the cells' own."""
    valid, height, water = tile.valid, tile.height.nan_to_num(), tile.water
    coast = water - tile.smooth(fill(tile.cell_water[None]))[0].clamp(0, 1)
    sums = torch.stack([height, water, torch.ones_like(height)]) * valid
    extremes = torch.where(valid, torch.stack([height, -height]), -torch.inf)
    rises, shores, ranges = [], [], []
    for level in range(4):
        sums = stencils.widen(sums, 2**level)
        means = sums[:2] / sums[2].clamp(min=1e-6)
        rises.append(height - means[0])
        shores.append(water - means[1])
        if level < 3:
            extremes = stencils.highest(extremes, 2**level)
            ranges += [extremes[0] - height, height + extremes[1]]
    lengths = torch.stack([*rises, tile.rise.abs(), *ranges]).nan_to_num(0, 0, 0)
    soft = lengths / 100
    soft = soft / (1 + soft.abs()).sqrt()
    rise = tile.rise / 100
    first = torch.stack([rise / (1 + rise.abs()).sqrt(), coast, coast * water, *shores])
    smoothed = torch.stack(
        [torch.stack([rise - a / 100, coast - b]) for a, b in zip(rises, shores, strict=True)]
    )
    return torch.cat([first, soft]) * valid, smoothed * valid


def _departure(cells: Tensor, weight: Tensor) -> Tensor:
    """What sets each cell apart from its neighbours."""
    return (cells - blur(cells, weight, 1)) * weight


class HeatNetwork(nn.Module):
    """Temperature: the mean-preserving spline, plus maps weighted by what the cells show."""

    biased: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("biased", torch.zeros(()))
        self.body = _perceptron(7 * len(_RADII) + 24, HIDDEN)
        self.weights = head(HIDDEN, _HEAT_MAPS + 2)
        self.pools = head(HIDDEN, 2 * _POOLS)
        self.cell = head(HIDDEN, 5)
        self.drift = head(HIDDEN, 4)
        self.trust = head(HIDDEN, 2 * len(_RADII))
        self.spread = nn.Sequential(nn.Linear(HIDDEN, 32), nn.SiLU(), head(32, OCTAVES))

    def forward(self, tile: Tile, maps: Maps, cells: Tensor, sun: Tensor) -> tuple[Tensor, Tensor]:
        """The best guess (B, H, W) from ``cells`` (B, h, w), and the features behind it."""
        level = fill(tile.cell_height[None])
        reduced = cells + LAPSE_RATE * tile.cell_height  # at sea level, where gaps can be filled
        features, slopes, winds, errors = _heat_features(tile, reduced)
        hidden = self.body(_stack([*features, *sun.unbind(1)], tile)).float()
        out = self.weights(hidden).float().movedim(-1, 1)
        trust = 0.3 + self.trust(hidden).float().movedim(-1, 1)
        fitted = (slopes * trust.unflatten(1, (2, -1))).sum(2)
        # In K per 100 m: from well past the dry adiabat to a very strong inversion.
        lapse = (0.3 * out[:, :1] + fitted[:, :1] - 100 * LAPSE_RATE).clamp(-1.4, 2.5)
        drift = (
            winds * self.drift(hidden).float().movedim(-1, 1).view(-1, 2, 1, 2, *cells.shape[1:])
        ).sum(1)
        weights = torch.cat(
            [lapse, out[:, 1:2] + fitted[:, 1:], out[:, 2:], drift.flatten(1, 2)], dim=1
        )
        correction = self.cell(hidden).float() * errors
        # A bias shows only in true pairs. Without them, that term would follow the noise.
        correction = correction[..., 0] * self.biased + correction[..., 1:].sum(-1)
        cells = fill(reduced) - LAPSE_RATE * level + correction
        best = tile.combine(tile.smooth(cells), weights, torch.cat([maps.heat, maps.drift]))
        pools = self.pools(hidden).float().movedim(-1, 1).unflatten(1, (_POOLS, 2))
        for index, ground in enumerate((maps.heat[0], maps.heat[0] + 2 * maps.heat[2])):
            top, depth = tile.sample(pools[:, index]).unbind(1)
            top = 3 * top
            best = torch.addcmul(best, depth, F.hardswish(top - ground) - F.hardswish(top))
        return best, hidden

    def members(self, tile: Tile, maps: Maps, best: Tensor, hidden: Tensor, keys: Keys) -> Tensor:
        """Members (M, B, H, W) round a best guess."""
        amplitudes = 0.3 * self.spread(hidden).float().movedim(-1, 1).clamp(max=3).exp()
        noise = tile.sample(octave_noise(keys, amplitudes, tile.ratio))
        return torch.addcmul(best, noise, (1.5 * maps.spread.tanh() - 0.5 * tile.water).exp())


def _heat_features(tile: Tile, reduced: Tensor) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
    """Ridge regressions of temperature on height and water, in windows of three sizes.

    Returns the features; the slopes; how the wind has shifted the pattern from the terrain; and
    the ways in which a cell's own value may be off.
    """
    known = reduced.isfinite()
    known = (known[:1] if (known == known[:1]).all() else known).float()
    relief = fill(tile.cell_relief[None]) / 100
    # Heights that differ from the terrain's mark a real model, whose cells are not exact means.
    offset = tile.cell_offset / 100
    mismatch = blur(offset * offset, known, 3).sqrt()
    real = (mismatch / 0.03).tanh()
    inlet = real * tile.cell_inlet
    water = fill(tile.cell_water[None]) + 0.6 * inlet
    t = _departure(reduced.nan_to_num(), known)
    z, w, r = (_departure(x, known) for x in (tile.cell_height.nan_to_num() / 100, water, relief))
    fixed = torch.stack([z * z, z * w, w * w, r * r, z * r, z * z.abs()])
    varying = torch.stack([t * z, t * w, t * t, t * r, t * z.abs()])
    features, slopes = [], []
    for radius in _RADII:
        zz, zw, ww, rr, zr, za = blur(fixed, known, radius)
        tz, tw, tt, tr, ta = blur(varying, known, radius)
        # The ridge is what stops centimetres of relief from giving a wild lapse rate.
        a, b = zz + 0.15 / radius, ww + 0.004 / radius
        determinant = a * b - zw * zw
        lapse, contrast = (tz * b - tw * zw) / determinant, (tw * a - tz * zw) / determinant
        left = (tt - lapse * tz - contrast * tw).clamp(min=0)
        bend, rough = (ta - lapse * za) / a, (tr - lapse * zr) / (rr + 0.05)
        features += [(left + 1e-3).sqrt(), 2 * lapse, contrast / 2, 3 * bend, rough, zz / a, ww / b]
        slopes.append(torch.stack([lapse.clamp(-3, 4), contrast.clamp(-30, 30)], dim=1))
    features += [2 * t, z, 2 * w, r, relief, water, blur(water, known, 2), blur(relief, known, 3)]
    odd = t - slopes[1][:, 0] * z - slopes[1][:, 1] * w
    # What is left, against the slopes of height and water: warm lees, and cool onshore coasts.
    tilts = _gradients(torch.cat([z, w]))
    ridge = tilts.new_tensor([0.02, 0.0006]).view(2, 1, 1)
    winds = torch.stack(
        [
            blur(odd[:, None, None] * tilts, known[:, None, None], radius)
            / (blur(tilts * tilts, known[:, None, None], radius) + ridge)
            for radius in (2, 5)
        ],
        dim=1,
    ).clamp(-8, 8)
    # Under an inversion the slope changes with height, which a parabola can follow.
    ground = tile.cell_height.nan_to_num() / 100
    above = (ground - blur(ground, known, 4)) * known
    curve = _departure(above * above, known)
    bend = blur(odd * curve, known, 4) / (blur(curve * curve, known, 4) + 1)
    strength = winds[:, 1].square().sum(1).sqrt()
    features += [
        2 * odd,
        above / 2,
        10 * bend,
        5 * bend * above,
        offset,
        mismatch,
        real,
        *strength.unbind(1),
    ]
    features += [3 * _departure(odd, known), 3 * inlet]
    errors = [
        torch.ones_like(t),
        real * odd,
        real * t,
        offset * slopes[1][:, 0],
        inlet * slopes[1][:, 1],
    ]
    return (
        [feature.clamp(-8, 8).asinh() for feature in features],
        torch.stack(slopes, dim=2),
        winds,
        torch.stack(torch.broadcast_tensors(*errors), dim=-1),
    )


class RainNetwork(nn.Module):
    """Rain: a pattern inside each wet cell from its 5 x 5 neighbours, scaled by terrain maps."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.body = nn.Sequential(*_perceptron(50 + 11, width), nn.Linear(width, HIDDEN), nn.SiLU())
        self.pattern = head(HIDDEN, SUBCELLS**2 + _RAIN_MAPS + 2)
        self.spread = nn.Sequential(nn.Linear(HIDDEN, 48), nn.SiLU(), head(48, OCTAVES + 5))

    def forward(
        self, tile: Tile, maps: Maps, cells: Tensor, hours: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The best guess (B, H, W) from ``cells`` (B, h, w), and the features behind it."""
        cells = fill(cells)
        around = stencils.neighbours(cells, 2)
        peak = around.amax(-1)
        wet = peak > 0
        relative = around[wet] / peak[wet][:, None]
        extra = _stack(_rain_features(tile, cells, peak, hours), tile)[wet]
        hidden = cells.new_zeros(*cells.shape, HIDDEN)
        hidden[wet] = self.body(
            torch.cat([2 * relative.sqrt() - 1, 2 * relative - 0.5, extra], 1)
        ).float()
        out = self.pattern(hidden).float().movedim(-1, 1)
        change, weights, gain, lift = out.split([SUBCELLS**2, _RAIN_MAPS, 1, 1], dim=1)

        spline = F.pixel_unshuffle(stencils.refine(cells)[:, None], SUBCELLS)
        cells, peak = cells[:, None], peak[:, None]
        parts = (spline + change * (cells * peak).sqrt()).relu() + 0.01 * cells
        # Learned only from true pairs: from coarsened truth, each cell's total is already right.
        total = (cells * (0.3 * gain).tanh().exp() + 0.1 * lift * peak).relu()
        parts = parts + 1e-6 * peak + 1e-9
        parts = parts * (total / parts.mean(1, keepdim=True))
        smooth = tile.sample(F.pixel_shuffle(parts, SUBCELLS)[:, 0])
        boost = tile.combine(smooth.new_zeros(()), weights, maps.rain)
        return smooth * (1 + boost.clamp(-0.9, 2)), hidden

    def members(self, tile: Tile, maps: Maps, best: Tensor, hidden: Tensor, keys: Keys) -> Tensor:
        """Members (M, B, H, W): noise on the square root, which gives dry gaps and a long tail."""
        out = self.spread(hidden).float().movedim(-1, 1)
        amplitudes = 0.25 * out[:, :OCTAVES].clamp(max=2.5).exp()
        noise = tile.sample(octave_noise(keys, amplitudes, tile.ratio))
        root = (best + 1e-12).sqrt()
        typical = (tile.mean(best) + 1e-12).sqrt()
        floor, edge, skew = out[:, -5:-2].sigmoid().unbind(1)
        weights = torch.stack(
            [typical * floor, typical * out[:, -2], 2 * edge, skew, out[:, -1].tanh()]
        )
        floor, shift, edge, skew, sharpen = tile.sample(weights)
        contrast = root - tile.sample(typical)
        scale = 0.3 * root + floor + edge * contrast.abs()
        noise = noise + 0.5 * skew * noise.relu().clamp(max=2).square()
        members = (
            torch.addcmul(root + sharpen * contrast + 0.3 * shift, noise, scale).relu().square()
        )
        # Scaled to the best guess's totals, so that spread adds no rain.
        return tile.keep_totals(members, tile.mean(best).expand(len(keys), -1, -1, -1)) * (best > 0)


def _rain_features(tile: Tile, cells: Tensor, peak: Tensor, hours: Tensor) -> list[Tensor]:
    everywhere = torch.ones_like(cells[:1])
    root = cells.sqrt()
    z = _departure(fill(tile.cell_height[None]) / 100, everywhere)
    slope = blur(_departure(root, everywhere) * z, everywhere, 3) / (
        blur(z * z, everywhere, 3) + 0.1
    )
    slope = slope / (blur(root, everywhere, 3) + 1e-3)
    relief = fill(tile.cell_relief[None]) / 100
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
    return [
        *texture,
        strength,
        wet_share,
        (5 * slope).tanh(),
        z.clamp(-8, 8).asinh() / 2,
        relief.clamp(max=6).asinh(),
        window,
    ]


class LocalTerms(nn.Module):
    """What one variable learns about one region's own points.

    Each point has a few maps of its own, and a linear filter over the 7 x 7 cells round it.
    """

    MAPS, RADIUS = 6, 3

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.maps = nn.Parameter(torch.zeros(self.MAPS + 1, *shape))
        self.filter = nn.Parameter(torch.zeros(*shape, (2 * self.RADIUS + 1) ** 2))
        self.weights = nn.Linear(HIDDEN, self.MAPS)

    def pattern(self, tile: Tile, place: tuple[Tensor, Tensor], hidden: Tensor) -> Tensor:
        """The points' own maps, under weights from the coarse features."""
        maps = self.maps[:, place[0], place[1]]
        return tile.combine(maps[0], self.weights(hidden).float().movedim(-1, 1), maps[1:])

    def filtered(self, tile: Tile, place: tuple[Tensor, Tensor], cells: Tensor) -> Tensor:
        """The points' own filters, on the differences between each one's cell and the others."""
        cells = fill(cells)
        around = (stencils.neighbours(cells, self.RADIUS) - cells[..., None]).flatten(1, 2)
        taps = self.filter[place[0], place[1]].flatten(0, 1)
        values = (around.transpose(0, 1)[tile.owner] * taps[:, None]).sum(-1)
        return values.T.reshape(-1, *tile.height.shape)


class TerrainNetwork(nn.Module):
    """The parts together. ``local`` is empty unless the model was fitted to one region."""

    def __init__(self) -> None:
        super().__init__()
        self.maps, self.temperature, self.rain = TerrainMaps(), HeatNetwork(), RainNetwork()
        self.local = nn.ModuleDict()
