"""Rain: its network, where interpolation takes over, and the limit on its members' peaks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xdownscale.networks import stencils
from xdownscale.networks.layers import HIDDEN, Keys, Linear, head, outputs, perceptron, with_scales
from xdownscale.networks.noise import OCTAVES, octave_noise
from xdownscale.networks.pieces import in_pieces
from xdownscale.networks.stencils import SUBCELLS, blur, departure, fill, smooth_subcells
from xdownscale.networks.terrain_maps import RAIN_MAPS, Maps
from xdownscale.networks.tile import Sampler, Tile

#: The spacing in km of the cells and of the points, beyond which what was learned fades. It is gone
#: at twice these. A fit to coarser data raises them.
USUAL_SCALES = (60.0, 5.0)
_STEEPEST = 400.0  # m: the terrain's effect fades likewise beyond this spread of heights in a cell
_FLATTEST = 60.0  # m: and, for a real model, under this one, as a plain lifts no air
_STEADY_BOOST = 0.3  # the most that the terrain adds to a real model's rain, or takes from it
_STEADY_RAIN = 10.0, 24.0  # mm and hours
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
        peak = stencils.widen_maximum(stencils.widen_maximum(cells, 1), 1)
        extra = with_scales([rain_features(tile, cells, peak, hours)], tile)
        width = 2 * HIDDEN * cells[0].numel()
        return in_pieces(self._read_wet, cells, peak, extra, width=width), peak

    def _read_wet(self, cells: Tensor, peak: Tensor, extra: Tensor) -> Tensor:
        """The hidden features of the cells that have rain near them, and zero for the others."""
        wet = (peak.flatten() > 0).nonzero()[:, 0]
        around, most, extra = (
            x.flatten(0, 2).index_select(0, wet)
            for x in (stencils.neighbours(cells, 2), peak[..., None], extra)
        )
        relative = around / most
        found = self.body(torch.cat([2 * relative.sqrt() - 1, 2 * relative - 0.5, extra], 1))
        hidden = cells.new_zeros(cells.numel(), HIDDEN).index_copy_(0, wet, found.float())
        return hidden.unflatten(0, cells.shape)

    def forward(
        self, tile: Tile, maps: Maps, cells: Tensor, hours: Tensor
    ) -> tuple[Sampler, Sampler, Tensor]:
        """From ``cells``: the rain (B, H, W), the share that terrain adds, and the features."""
        hidden, peak = self.read(tile, cells, hours)
        out = outputs(hidden, self.pattern)
        change, weights, gain, lift = out.split([SUBCELLS**2, RAIN_MAPS, 1, 1], dim=1)
        width = SUBCELLS**2 * cells[0].numel()
        parts = in_pieces(_pattern, cells[:, None], peak[:, None], change, gain, lift, width=width)
        boost = tile.combiner(weights, maps.weighed)
        return tile.sampler(parts), lambda rows: boost(rows).clamp(-0.9, 2), hidden

    def members(
        self, tile: Tile, best: Tensor, hidden: Tensor, keys: Keys, *, tapered: bool
    ) -> Tensor:
        """Members (M, B, H, W): noise on the square root, which gives dry gaps and a long tail.

        If ``tapered``, they thin out where the best guess does, so that no cell's edge cuts them.
        """
        out = self.spread(hidden).float().movedim(-1, 1)
        amplitudes = 0.25 * out[:, :OCTAVES].clamp(max=2.5).exp()
        totals = tile.mean(best)
        typical = (totals + 1e-12).sqrt()
        floor, edge, skew = out[:, -5:-2].sigmoid().unbind(1)
        terms = (typical, typical * floor, typical * out[:, -2], 2 * edge, skew, out[:, -1].tanh())

        def perturbed(noise: Tensor, best: Tensor, terms: Tensor) -> Tensor:
            usual, floor, shift, edge, skew, sharpen = terms.contiguous()
            root = (best.contiguous() + 1e-12).sqrt()
            contrast = root - usual
            scale = 0.3 * root + floor + edge * contrast.abs()
            noise = torch.addcmul(noise, noise.clamp(0, 2).square_(), 0.5 * skew)
            centre = root + sharpen * contrast + 0.3 * shift
            if tapered:
                taper = (root / usual).clamp(max=1)
                scale, centre = scale * taper, centre * taper
            return noise.mul_(scale).add_(centre).clamp_(min=0).square_()

        noise = octave_noise(tile, keys, amplitudes)
        members = tile.pointwise(perturbed, noise, best, tile.sampler(torch.stack(terms)))
        # Scaled to the best guess's totals, so that spread adds no rain.
        return tile.keep_totals(members, totals).mul_((best > 0).float())


def _pattern(cells: Tensor, peak: Tensor, change: Tensor, gain: Tensor, lift: Tensor) -> Tensor:
    """Rain on the subcells: the spline through ``cells``, with the network's changes."""
    spline = F.pixel_unshuffle(smooth_subcells(cells), SUBCELLS)
    parts = (spline + change * (cells * peak).sqrt()).relu() + 0.01 * cells
    # Learned only from true pairs: from coarsened truth, each cell's total is already right.
    total = (cells * (0.3 * gain).tanh().exp() + 0.1 * lift * peak).relu()
    parts = parts + 1e-6 * peak + 1e-9
    return F.pixel_shuffle(parts * (total / parts.mean(1, keepdim=True)), SUBCELLS)[:, 0]


def rain_guess(
    network: RainNetwork,
    tile: Tile,
    maps: Maps,
    cells: Tensor,
    hours: Tensor,
    scales: tuple[float, float] | None,
    *,
    features: bool,
) -> tuple[Tensor, Tensor]:
    """The best guess (B, H, W) and, if they are wanted, the ``features`` of each field's cells.

    A real model's showers are seldom in the right place, so they are not sharpened. They are
    interpolated and given the terrain's effect on steady rain, which is the same for any interval.
    ``scales`` are the spacings that the network serves; None leaves all to it, for any input.
    """
    cells, share, effect = fill(cells), 1.0, torch.ones_like(tile.filled_relief)
    if scales is not None:
        spacings = zip((tile.spacing * tile.ratio, tile.spacing), scales, strict=True)
        share, fine = (min(max(2 - spacing / most, 0), 1) for spacing, most in spacings)
        effect = (2 - tile.filled_relief / _STEEPEST).clamp(0, 1) * share * fine
    if scales is None or (share and not tile.noisy):
        smooth, boost, hidden = network(tile, maps, cells, hours)
        if share < 1:
            smooth = tile.pointwise(
                lambda x, y: y.lerp(x, share), smooth, _interpolated(tile, cells)
            )
        return tile.pointwise(_boosted, smooth, boost, tile.sampler(effect)), hidden
    if maps.steady_rain is None:
        amount, window = _STEADY_RAIN
        boost = network(tile, maps, torch.full_like(cells[:1], amount), 0 * hours[:1] + window)[1]
        effect = tile.sample(effect) * tile.sample((tile.filled_relief / _FLATTEST).clamp(0, 1))
        maps.steady_rain = 1 + effect * _STEADY_BOOST * tile.pointwise(_saturated, boost)
    best = tile.pointwise(torch.mul, _interpolated(tile, cells), maps.steady_rain)
    return best, network.read(tile, cells, hours)[0] if features else cells[:0]


def _interpolated(tile: Tile, cells: Tensor) -> Sampler:
    """Rain that is smooth, nearly keeps each cell's total, and thins out to a rounded edge."""
    root = tile.sampler(in_pieces(_smooth_root, cells, width=SUBCELLS**2 * cells[0].numel()))
    return lambda rows: root(rows).relu_().square_()


def _smooth_root(cells: Tensor) -> Tensor:
    """A smooth field on the subcells, whose positive part, squared, has nearly the means ``cells``.

    It falls below zero in dry cells, which puts the edge of the rain inside the wet ones.
    """
    wanted = signed = cells.clamp(min=0).sqrt()
    for _ in range(3):
        rows = smooth_subcells(signed).relu_().square_().unflatten(-2, (-1, SUBCELLS)).sum(-2)
        found = sum(rows[..., i::SUBCELLS] for i in range(SUBCELLS)) ** 0.5 / SUBCELLS
        # Rain that spills over a cell's edge answers weakly to that cell, so it is pushed harder.
        spill = (1 - wanted / (found + 1e-9)).relu()
        signed = signed + (wanted - found) * (1 + 4 * spill)
    return smooth_subcells(signed)


def _boosted(smooth: Tensor, boost: Tensor, effect: Tensor) -> Tensor:
    return smooth * (1 + boost * effect)


def _saturated(boost: Tensor) -> Tensor:
    return (boost / _STEADY_BOOST).tanh()


def limit_peaks(tile: Tile, members: Tensor, best: Tensor, hours: Tensor) -> Tensor:
    """Cut rain members' peaks in place to what real rain has, and keep each cell's total.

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

    def refill(values: Tensor, top: Tensor, level: Tensor, share: Tensor) -> Tensor:
        room = (level - values).relu_()
        return values.clamp_(max=top).addcmul_(room, share)

    def cap(values: Tensor, level: Tensor) -> Tensor:
        """Cut values to the ceiling, and let what was cut fill the points below ``level``."""
        excess = tile.mean(tile.pointwise(lambda x, top: (x - top).relu_(), values, ceiling))
        room = tile.mean(tile.pointwise(lambda x, top: (top - x).relu_(), values, level))
        share = tile.spreader((excess / room.clamp(min=1e-12)).clamp(max=1))
        return tile.update(values, refill, ceiling, level, share)

    return cap(members, cap(best.clone(), ceiling))
