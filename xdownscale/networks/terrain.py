"""The terrain network.

A small network reads the fine terrain once and gives a few maps. For each field, another reads
the coarse cells and gives the weight of each map. Inputs are local differences and ratios only, so
a warmer or wetter input gives a warmer or wetter output; and the maps vanish on flat ground.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xdownscale.fields.atmosphere import LAPSE_RATE
from xdownscale.networks import stencils
from xdownscale.networks.layers import HIDDEN, Keys, head, outputs, perceptron, with_scales
from xdownscale.networks.noise import OCTAVES, octave_noise
from xdownscale.networks.pieces import in_pieces
from xdownscale.networks.rain import RainNetwork
from xdownscale.networks.stencils import SPLINE_REACH, fill, smooth_subcells
from xdownscale.networks.terrain_features import RADII, heat_features, soften
from xdownscale.networks.terrain_maps import LEARNED_MAPS, RAIN_MAPS, Maps, Reader, TerrainMaps
from xdownscale.networks.tile import Sampler, Tile, lazily

_REAL_SPREAD = 1.19  # less is known of the inside of a real model's cells than of exact means
_POOLS = 2  # maps that also act through a hinge, as the top of a pool of cold air does


class HeatNetwork(nn.Module):
    """Temperature: the mean-preserving spline, plus maps weighted by what the cells show.

    Untrained, it follows the lapse rate ``rate``. Only a network that ``reads_offsets`` is told how
    far the input's own heights lay from the terrain's.
    """

    biased: Tensor

    def __init__(self, rate: float, *, reads_offsets: bool) -> None:
        super().__init__()
        self.rate, self.reads_offsets = rate, reads_offsets
        self.register_buffer("biased", torch.zeros(()))
        self.body = perceptron(7 * len(RADII) + 24, HIDDEN)
        self.weights = head(HIDDEN, LEARNED_MAPS + 2)
        self.pools = head(HIDDEN, 2 * _POOLS)
        self.cell = head(HIDDEN, 5)
        self.drift = head(HIDDEN, 4)
        self.trust = head(HIDDEN, 2 * len(RADII))
        self.spread = nn.Sequential(nn.Linear(HIDDEN, 32), nn.SiLU(), head(32, OCTAVES))

    def forward(
        self, tile: Tile, maps: Maps, cells: Tensor, sun: Tensor, *, features: bool = True
    ) -> tuple[Sampler, Tensor]:
        """The best guess (B, H, W) from ``cells`` (B, h, w), and any ``features`` behind it."""
        cells, weights, pools, hidden = self._terms(tile, cells, sun, features)
        best = lazily(
            _with_pools,
            tile.sampler(smooth_subcells(cells)),
            tile.combiner(weights, maps.weighed),
            maps.weighed,
            *map(tile.sampler, (3 * pools[:, 0], pools[:, 1], 3 * pools[:, 2], pools[:, 3])),
        )
        return best, hidden

    def _terms(self, tile: Tile, cells: Tensor, sun: Tensor, wanted: bool) -> tuple[Tensor, ...]:
        """For each cell: its corrected value, its maps' weights, its pools, and any features."""
        reduced = cells + self.rate * tile.cell_height  # at sea level, where gaps can be filled
        features, slopes, winds, errors = heat_features(tile, reduced, self.reads_offsets)
        heads = self.weights, self.trust, self.drift, self.cell, self.pools
        out, trust, blown, doubt, pools, hidden = self._read(
            tile, features, sun, heads, wanted
        ).split([*(x.out_features for x in heads), wanted * HIDDEN], dim=1)
        fitted = (slopes * (0.3 + trust).unflatten(1, (2, -1))).sum(2)
        # In K per 100 m: from well past the dry adiabat to a very strong inversion.
        lapse = (0.3 * out[:, :1] + fitted[:, :1] - 100 * self.rate).clamp(-1.4, 2.5)
        drift = (winds * blown.unflatten(1, (2, 1, 2))).sum(1)
        weights = torch.cat(
            [lapse, out[:, 1:2] + fitted[:, 1:], out[:, 2:], drift.flatten(1, 2)], dim=1
        )
        correction = doubt * errors
        # A bias shows only in true pairs. Without them, that term would follow the noise.
        correction = correction[:, 0] * self.biased + correction[:, 1:].sum(1)
        cells = fill(reduced) - self.rate * tile.filled_height + correction
        return cells, weights, pools, hidden.movedim(1, -1)

    def _read(
        self,
        tile: Tile,
        features: list[Tensor],
        sun: Tensor,
        heads: Sequence[nn.Linear],
        hidden: bool,
    ) -> Tensor:
        """The heads' outputs (B, outputs, h, w), followed if wanted by the ``hidden`` features.

        They are 0 in the cells from which the spline reaches no point.
        """
        height, width = sun.shape[-2:]
        (top, bottom), (left, right) = (
            (max(span.start - SPLINE_REACH, 0), min(span.stop + SPLINE_REACH, size))
            for span, size in zip(tile.inner, (height, width), strict=True)
        )
        near = ..., slice(top, bottom), slice(left, right)

        def read(*groups: Tensor) -> Tensor:
            inputs = with_scales([x.transpose(0, 1) for x in groups], tile)
            found = self.body(inputs.flatten(0, 2)).unflatten(0, inputs.shape[:3])
            out = outputs(found, *heads)
            out = torch.cat([out, found.movedim(-1, 1)], dim=1) if hidden else out
            return F.pad(out, (left, width - right, top, height - bottom))

        # Those of the terrain alone are worked on once for all the fields.
        groups = [
            soften(torch.stack([x[near] for x in run], dim=1)).expand(len(sun), -1, -1, -1)
            for _, run in groupby(features, len)
        ]
        return in_pieces(read, *groups, sun[near], width=2 * HIDDEN * groups[0][0, 0].numel())

    def members(self, tile: Tile, maps: Maps, best: Tensor, hidden: Tensor, keys: Keys) -> Sampler:
        """Members (M, B, H, W) round a best guess."""
        assert maps.spread is not None
        size = 0.3 * (_REAL_SPREAD if tile.noisy else 1)
        amplitudes = size * self.spread(hidden).float().movedim(-1, 1).clamp(max=3).exp()
        noise = octave_noise(tile, keys, amplitudes)
        return lazily(lambda x, by, mean: x.mul_(by).add_(mean), noise, maps.spread, best)


def _with_pools(smooth: Tensor, detail: Tensor, maps: Tensor, *pools: Tensor) -> Tensor:
    """The sum of the terms at the points. ``pools`` are the top and the depth of each pool."""
    best = detail.add_(smooth)
    for ground, top, depth in zip(
        (maps[0], maps[0] + 2 * maps[2]), pools[::2], pools[1::2], strict=True
    ):
        filled = F.hardswish(top - ground, inplace=True)
        best.addcmul_(depth, filled.sub_(F.hardswish(top)))
    return best


class SurfaceNetwork(nn.Module):
    """A field near the ground with the lapse rate ``rate``: its own maps, and their weights."""

    def __init__(
        self, rate: float, *, reads_offsets: bool = False, serves: Reader = "heat"
    ) -> None:
        super().__init__()
        self.maps = TerrainMaps(serves)
        self.field = HeatNetwork(rate, reads_offsets=reads_offsets)


class LocalTerms(nn.Module):
    """What one variable learns about one region's own points.

    Each point has an offset, a few maps, and a linear filter over the 7 x 7 cells round it.
    """

    MAPS, RADIUS = 6, 3

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(shape))
        self.maps = nn.Parameter(torch.zeros(self.MAPS, *shape))
        self.filter = nn.Parameter(torch.zeros(*shape, (2 * self.RADIUS + 1) ** 2))
        self.weights = nn.Linear(HIDDEN, self.MAPS)

    def pattern(self, tile: Tile, place: tuple[Tensor, Tensor], hidden: Tensor) -> Tensor:
        """The points' own maps, under weights from the coarse features."""
        weights = self.weights(hidden).float().movedim(-1, 1)
        return tile.combine(weights, self.maps[:, place[0], place[1]]) + self.offset[place]

    def filtered(self, tile: Tile, place: tuple[Tensor, Tensor], cells: Tensor) -> Tensor:
        """The points' own filters, on the differences between each one's cell and the others."""
        cells = fill(cells)
        around = (stencils.neighbours(cells, self.RADIUS) - cells[..., None]).flatten(1, 2)
        taps = self.filter[place[0], place[1]].flatten(0, 1)
        values = (around.transpose(0, 1).contiguous()[tile.owner] @ taps[..., None])[..., 0]
        return values.T.reshape(-1, *tile.height.shape)


class TerrainNetwork(nn.Module):
    """The parts together. ``local`` is empty unless the model was fitted to one region.

    ``maps`` are those of ``rain``. The other parts have their own, so that training one leaves the
    others as they are. The parts ``dew`` and ``wind`` are added when they are first learned.
    """

    def __init__(self) -> None:
        super().__init__()
        self.temperature = SurfaceNetwork(LAPSE_RATE, reads_offsets=True)
        self.maps, self.rain = TerrainMaps("rain"), RainNetwork()
        self.local = nn.ModuleDict()


def migrated(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights of a :class:`TerrainNetwork` from a file of any age, with the same output.

    In older files, temperature shared its maps with rain, and only rain weighed the last of them.
    Temperature gets a copy of the maps, and those that a part did not use get no weight.
    """
    if "temperature.biased" not in weights:
        return dict(weights)
    found = {key.replace("temperature.", "temperature.field."): x for key, x in weights.items()}
    found |= {f"temperature.{k}": x.clone() for k, x in weights.items() if k.startswith("maps.")}
    for key in [key for key in found if ".field.weights." in key]:
        found[key] = torch.cat([found[key], torch.zeros_like(found[key][:RAIN_MAPS])])
    return found
