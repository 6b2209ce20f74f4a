"""Fixed filters over the last two axes. Each has a short reach, which is what lets tiles agree."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from xdownscale.networks.kernels import dense, is_cpu_inference
from xdownscale.networks.pieces import weighted_rows

SUBCELLS = 4  # per side of a cell, in a smooth field
SPLINE_REACH, FILL_REACH = 3, 4  # cells each way
_WORTH_SPARSE = 1 << 15  # values, from which a CPU filters faster by taps than by a matrix


class _Stencil:
    """Rows of ``taps`` centred on each cell of an axis; past the ends, the end value or zero."""

    def __init__(self, size: int, taps: np.ndarray, device: torch.device, *, clamp: bool) -> None:
        phases, width = taps.shape
        cells = np.arange(size).repeat(phases)[:, None] + np.arange(width) - width // 2
        index = cells.clip(0, size - 1)
        weight = np.tile(taps, (size, 1)) * (clamp | (index == cells))
        with torch.inference_mode(False):
            self.index = torch.tensor(index, device=device)
            self.weight = torch.tensor(weight, dtype=torch.float32, device=device)
            self.matrix = self.weight.new_zeros(len(index), size)
            self.matrix.scatter_add_(1, self.index, self.weight)

    def along_rows(self, values: Tensor) -> Tensor:
        return dense(values.float().contiguous(), self.matrix)

    def along_columns(self, values: Tensor) -> Tensor:
        if values.numel() < _WORTH_SPARSE or not is_cpu_inference(values):
            return self.matrix @ values
        rows, columns = values.shape[-2:]
        index = self.index + torch.arange(0, values.numel() // columns, rows).view(-1, 1, 1)
        sums = weighted_rows(values.reshape(-1, columns), index, self.weight.expand_as(index))
        return sums.view(*values.shape[:-2], -1, columns)


@lru_cache(maxsize=256)
def _spline(size: int, device: torch.device) -> _Stencil:
    """The quadratic spline with given cell means, cut to three cells each way and made exact."""
    n, radius = 21, SPLINE_REACH
    offsets = (np.arange(SUBCELLS) + 0.5) / SUBCELLS - 0.5
    distance = np.abs((np.arange(n)[:, None] + offsets)[..., None] - np.arange(n))
    basis = np.where(distance < 0.5, 0.75 - distance**2, 0.5 * (1.5 - distance).clip(0) ** 2)
    taps = (basis @ np.linalg.inv(basis.mean(1)))[n // 2, :, n // 2 - radius : n // 2 + radius + 1]
    taps[:, radius] += 1 - taps.sum(1)
    taps[:, [0, -1]] += np.outer(offsets - taps @ np.arange(-radius, radius + 1), [-1, 1]) / (
        2 * radius
    )
    return _Stencil(size, taps, device, clamp=True)


@lru_cache(maxsize=256)
def _bell(size: int, device: torch.device, radius: int) -> _Stencil:
    taps = np.cos(np.pi / 2 * np.arange(-radius, radius + 1) / (radius + 1)) ** 2
    return _Stencil(size, taps[None] / taps.sum(), device, clamp=False)


def _both_axes(values: Tensor, make: Callable[..., _Stencil], *options: int) -> Tensor:
    if torch.is_autocast_enabled(values.device.type):
        with torch.autocast(values.device.type, enabled=False):
            return _both_axes(values, make, *options)
    rows, columns = (make(size, values.device, *options) for size in values.shape[-2:])
    return rows.along_columns(columns.along_rows(values))


def smooth_subcells(cells: Tensor) -> Tensor:
    """A smooth field on ``SUBCELLS`` points a side that keeps every cell's mean."""
    return _both_axes(cells, _spline)


def blur(cells: Tensor, weight: Tensor, radius: int) -> Tensor:
    """The weighted mean over a bell of ``radius`` cells; 0 where there is no weight."""
    total = _both_axes(weight, _bell, radius).clamp(min=1e-9)
    return _both_axes(cells * weight, _bell, radius).div_(total)


def departure(cells: Tensor, weight: Tensor) -> Tensor:
    """What sets each cell apart from its neighbours."""
    return (cells - blur(cells, weight, 1)) * weight


def fill(cells: Tensor) -> Tensor:
    """Fill gaps from their neighbours, ``FILL_REACH`` cells deep; beyond that with zero."""
    for _ in range(FILL_REACH):
        if cells.sum().isfinite():
            return cells
        known = cells.isfinite()
        near = blur(torch.stack([cells.nan_to_num(), torch.ones_like(cells)]), known.float(), 1)
        cells = torch.where(known | (near[1] < 0.5), cells, near[0])
    return cells.nan_to_num()


def neighbours(cells: Tensor, radius: int) -> Tensor:
    """Each cell's square neighbourhood along a new last axis; edges repeat."""
    width = 2 * radius + 1
    padded = F.pad(cells[:, None], (radius,) * 4, mode="replicate")[:, 0]
    return padded.unfold(1, width, 1).unfold(2, width, 1).flatten(3)


def widen(values: Tensor, step: int) -> Tensor:
    """One level of smoothing with holes: weights 1, 2, 1 at ``step`` apart, zero outside."""
    padded = F.pad(values, (step,) * 4)
    rows = (padded[..., : -2 * step, :] + padded[..., 2 * step :, :]).add_(
        padded[..., step:-step, :], alpha=2
    )
    return (rows[..., : -2 * step] + rows[..., 2 * step :]).add_(rows[..., step:-step], alpha=2)


def widen_maximum(values: Tensor, step: int) -> Tensor:
    """The maximum over the same nine points as :func:`widen`."""
    padded = F.pad(values, (step,) * 4, value=-torch.inf)
    rows = (
        padded[..., : -2 * step, :]
        .maximum(padded[..., 2 * step :, :])
        .maximum(padded[..., step:-step, :])
    )
    return rows[..., : -2 * step].maximum(rows[..., 2 * step :]).maximum(rows[..., step:-step])
