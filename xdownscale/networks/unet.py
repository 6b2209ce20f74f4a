"""Encoder-decoder networks from a grid of predictors to any points, and their discriminator."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NOISE = 4  # channels of noise, at each of two scales
_FINER = 3  # the finer noise has this many points for each of the predictors'
_PLACE = 4  # learned channels that say where a point is
_CACHED = 1 << 19  # values that a CPU reads out at a time, so that they stay in its cache


class _DoubleConvolution(nn.Module):
    """Two convolutions: plain in the U-Net, and residual in the V-Net."""

    def __init__(self, inputs: int, outputs: int, volume: bool) -> None:
        super().__init__()
        convolution = nn.Conv3d if volume else nn.Conv2d
        self.first = convolution(inputs, outputs, 3, padding=1)
        self.second = convolution(outputs, outputs, 3, padding=1)
        self.residual = volume

    def forward(self, x: Tensor) -> Tensor:
        x = F.gelu(self.first(x))
        return x + F.gelu(self.second(x)) if self.residual else F.gelu(self.second(x))


class EncoderDecoder(nn.Module):
    """A U-Net on (sample, channel, row, column), or a V-Net with levels before the rows.

    The U-Net descends by max-pooling and the V-Net by strided convolutions. Both rise by
    up-convolutions and join the encoder's features. The grid may have any size.
    """

    def __init__(self, width: int, depth: int, *, volume: bool) -> None:
        super().__init__()
        widths = [width * min(2**stage, 2) for stage in range(depth + 1)]
        up: Any = nn.ConvTranspose3d if volume else nn.ConvTranspose2d
        stride = (1, 2, 2) if volume else (2, 2)
        self.entry = _DoubleConvolution(width, width, volume)
        self.pools, self.downs, self.ups, self.joins = (nn.ModuleList() for _ in range(4))
        for upper, lower in pairwise(widths):
            pool = nn.Conv3d(upper, upper, (1, 2, 2), (1, 2, 2)) if volume else nn.MaxPool2d(2)
            self.pools.append(pool)
            self.downs.append(_DoubleConvolution(upper, lower, volume))
            self.ups.insert(0, up(lower, upper, stride, stride))
            self.joins.insert(0, _DoubleConvolution(2 * upper, upper, volume))

    def forward(self, x: Tensor) -> Tensor:
        skips, hidden = [], self.entry(x)
        for pool, down in zip(self.pools, self.downs, strict=True):
            skips.append(hidden)
            even = F.pad(hidden, (0, hidden.shape[-1] % 2, 0, hidden.shape[-2] % 2))
            hidden = down(pool(even))
        for up, join in zip(self.ups, self.joins, strict=True):
            skip = skips.pop()
            risen = up(hidden)[..., : skip.shape[-2], : skip.shape[-1]]
            hidden = join(torch.cat([risen, skip], dim=1))
        return x + hidden


def at_points(fields: Tensor, positions: Tensor, size: int | None = None) -> Iterator[Tensor]:
    """Bilinear values at (column, row) positions from -1 to 1, for ``size`` points at a time.

    They are shaped (point, sample, channel), so each point is a weighted sum of four rows of one
    table. That is faster than ``grid_sample``, and its gradient is repeatable on a GPU.
    """
    rows, columns = fields.shape[2:]
    last = positions.new_tensor([columns - 1, rows - 1])
    place = (positions.clamp(-1, 1) + 1) * last / 2
    steps = positions.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
    corners = place.floor().minimum(last - 1)[:, None] + steps
    weights = (1 - (corners - place[:, None]).abs()).prod(dim=2)
    index = corners[..., 1].long() * columns + corners[..., 0].long()
    table = fields.float().flatten(2).flatten(0, 1).T.contiguous()
    for cells, shares in zip(*(x.split(size or len(x)) for x in (index, weights)), strict=True):
        values = F.embedding_bag(cells, table, mode="sum", per_sample_weights=shares)
        yield values.unflatten(1, fields.shape[:2])


class GridNetwork(nn.Module):
    """An encoder-decoder on the predictors' grid, read out at each point of the target.

    Each point has weights of its own, which learn what its terrain does with the weather. So the
    target may be of any resolution, and its sea costs nothing.

    Parameters
    ----------
    shape
        Of one sample: lags, channels, rows and columns.
    positions
        Of the target's points, for :func:`at_points`.
    columns
        For a V-Net, the channel of each variable on each level, shaped (variable, level); -1
        where there is none.
    noisy
        Whether it takes noise, as a generator does.
    """

    positions: Tensor
    columns: Tensor | None

    def __init__(
        self,
        shape: tuple[int, ...],
        positions: Tensor,
        outputs: int,
        *,
        width: int,
        depth: int,
        dropout: float,
        columns: Tensor | None = None,
        noisy: bool = False,
    ) -> None:
        super().__init__()
        lags, channels, *grid = shape
        self.register_buffer("positions", positions, persistent=False)
        self.register_buffer("columns", columns, persistent=False)
        self.noise_shapes = [(NOISE, k * grid[0], k * grid[1]) for k in (1, _FINER)] * noisy
        levels, inner = (1, width) if columns is None else (columns.shape[1], max(1, width // 2))
        inputs = lags * (channels if columns is None else len(columns))
        self.place = nn.Parameter(0.1 * torch.randn(_PLACE, levels, *grid))
        self.entry = nn.Conv3d(inputs + 2 + _PLACE + NOISE * noisy, inner, 1)
        self.body = EncoderDecoder(inner, depth, volume=columns is not None)
        self.exit = nn.Conv2d(inner * levels, width, 3, padding=1, padding_mode="replicate")
        self.dropout = nn.Dropout(dropout)
        self.local_bias = nn.Parameter(torch.zeros(width, len(positions)))
        self.mix = nn.Conv1d(width + NOISE * noisy, width, 1)
        self.last = nn.Conv1d(width, outputs, 1)
        self.local_weight = nn.Parameter(torch.zeros(outputs, width, len(positions)))
        with torch.no_grad():
            self.last.weight.mul_(0.1)
            self.last.bias.zero_()  # type: ignore[union-attr]

    def forward(self, x: Tensor, season: Tensor, noise: list[Tensor] | None = None) -> Tensor:
        """From (sample, lag, channel, row, column) to (sample, output, point).

        A generator that is given no noise draws its own.
        """
        if noise is None:
            noise = [x.new_empty(len(x), *shape).normal_() for shape in self.noise_shapes]
        if self.columns is None:
            x = x[:, :, :, None]
        else:
            x = F.pad(x, (0, 0, 0, 0, 0, 1))[:, :, self.columns]
        extras = [season[:, :, None, None, None], self.place[None]]
        extras += [coarse[:, :, None] for coarse in noise[:1]]
        x = x.flatten(1, 2)
        x = self.entry(torch.cat([x, *(e.expand(len(x), -1, *x.shape[2:]) for e in extras)], dim=1))
        x = self.body(x[:, :, 0]) if self.columns is None else self.body(x).flatten(1, 2)
        return self._read_out(self.exit(self.dropout(x)), noise[1:])

    def _read_out(self, features: Tensor, noise: list[Tensor]) -> Tensor:
        """From features on the predictors' grid to the outputs of each point."""
        size = len(self.positions)
        if features.is_cpu:
            size = max(1, _CACHED // features.shape[:2].numel())
        biases = self.local_bias.T.contiguous().split(size)
        weights = (self.local_weight + self.last.weight).permute(2, 0, 1).contiguous().split(size)
        blocks = (at_points(fields, self.positions, size) for fields in (features, *noise))
        outputs = []
        for bias, weight, x, *drawn in zip(biases, weights, *blocks, strict=True):
            x = F.gelu(x + bias[:, None])
            x = torch.cat([x, *drawn], dim=2) if drawn else x
            x = F.gelu(F.linear(x, self.mix.weight[:, :, 0], self.mix.bias))
            outputs.append(torch.stack([(x * own[:, None]).sum(2) for own in weight.unbind(1)], 2))
        assert self.last.bias is not None
        return (torch.cat(outputs) + self.last.bias).permute(1, 2, 0).contiguous()


class Discriminator(nn.Module):
    """Says of each patch of a field whether it is real, given the predictors.

    Parameters
    ----------
    sites, shape
        The flat indices of the points that have values, on a grid of this shape.
    """

    positions: Tensor
    sites: Tensor

    def __init__(
        self, channels: int, positions: Tensor, sites: Tensor, shape: tuple[int, ...], width: int
    ) -> None:
        super().__init__()
        self.register_buffer("positions", positions, persistent=False)
        self.register_buffer("sites", sites, persistent=False)
        self.shape, self.condition = shape, nn.Conv2d(channels, 6, 1)
        self.layers = nn.Sequential(
            nn.Conv2d(8, width, 3, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 3, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 1, 3, padding=1),
        )

    def forward(self, field: Tensor, known: Tensor, x: Tensor) -> Tensor:
        """Log-odds for a (sample, point) field, of which only the ``known`` part is seen."""
        [weather] = at_points(self.condition(x.flatten(1, 2)), self.positions)
        own = torch.stack([field.asinh(), torch.ones_like(field)], dim=1)
        values = torch.cat([own, weather.permute(1, 2, 0)], dim=1)
        image = values.new_zeros(*values.shape[:2], self.shape[0] * self.shape[1])
        image[:, :, self.sites] = values * known[:, None]
        return self.layers(image.unflatten(2, self.shape))
