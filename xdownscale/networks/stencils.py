"""Fixed filters over the last two axes. Each has a short reach, which is what lets tiles agree."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from xdownscale.networks.kernels import dense

SUBCELLS = 4  # per side of a cell, in a smooth field
FILL_REACH = 4


def _banded(size: int, taps: np.ndarray, *, clamp: bool) -> Tensor:
    """Rows of ``taps`` centred on each cell; past the ends, the end value or zero."""
    phases, width = taps.shape
    matrix = np.zeros((size, phases, size + width - 1), np.float32)
    for cell in range(size):
        matrix[cell, :, cell : cell + width] = taps
    radius = width // 2
    inner = matrix[..., radius : radius + size].copy()
    if clamp:
        inner[..., 0] += matrix[..., :radius].sum(-1)
        inner[..., -1] += matrix[..., radius + size :].sum(-1)
    with torch.inference_mode(False):
        return torch.tensor(inner.reshape(-1, size))


@lru_cache(maxsize=256)
def _spline(size: int) -> Tensor:
    """The quadratic spline with given cell means, cut to three cells each way and made exact."""
    n, radius = 21, 3
    offsets = (np.arange(SUBCELLS) + 0.5) / SUBCELLS - 0.5
    distance = np.abs((np.arange(n)[:, None] + offsets)[..., None] - np.arange(n))
    basis = np.where(distance < 0.5, 0.75 - distance**2, 0.5 * (1.5 - distance).clip(0) ** 2)
    taps = (basis @ np.linalg.inv(basis.mean(1)))[n // 2, :, n // 2 - radius : n // 2 + radius + 1]
    taps[:, radius] += 1 - taps.sum(1)
    taps[:, [0, -1]] += np.outer(offsets - taps @ np.arange(-radius, radius + 1), [-1, 1]) / (
        2 * radius
    )
    return _banded(size, taps, clamp=True)


@lru_cache(maxsize=256)
def _bell(size: int, radius: int) -> Tensor:
    taps = np.cos(np.pi / 2 * np.arange(-radius, radius + 1) / (radius + 1)) ** 2
    return _banded(size, taps[None] / taps.sum(), clamp=False)


def _both_axes(values: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    with torch.autocast(values.device.type, enabled=False):
        return rows.to(values.device) @ dense(
            values.float().contiguous(), columns.to(values.device)
        )


def smooth_subcells(cells: Tensor) -> Tensor:
    """A smooth field on ``SUBCELLS`` points a side that keeps every cell's mean."""
    return _both_axes(cells, _spline(cells.shape[-2]), _spline(cells.shape[-1]))


def rain_root(cells: Tensor) -> Tensor:
    """A smooth field on the subcells, whose positive part, squared, has nearly the means ``cells``.

    It falls below zero in dry cells, so rain thins out to a rounded edge inside the wet ones.
    """
    wanted = signed = cells.clamp(min=0).sqrt()
    for _ in range(3):
        rows = smooth_subcells(signed).relu_().square_().unflatten(-2, (-1, SUBCELLS)).sum(-2)
        found = sum(rows[..., i::SUBCELLS] for i in range(SUBCELLS)) ** 0.5 / SUBCELLS
        # Rain that spills over a cell's edge answers weakly to that cell, so it is pushed harder.
        spill = (1 - wanted / (found + 1e-9)).relu()
        signed = signed + (wanted - found) * (1 + 4 * spill)
    return smooth_subcells(signed)


def blur(cells: Tensor, weight: Tensor, radius: int) -> Tensor:
    """The weighted mean over a bell of ``radius`` cells; 0 where there is no weight."""
    rows, columns = _bell(cells.shape[-2], radius), _bell(cells.shape[-1], radius)
    return _both_axes(cells * weight, rows, columns) / _both_axes(weight, rows, columns).clamp(
        min=1e-9
    )


def departure(cells: Tensor, weight: Tensor) -> Tensor:
    """What sets each cell apart from its neighbours."""
    return (cells - blur(cells, weight, 1)) * weight


def fill(cells: Tensor) -> Tensor:
    """Fill gaps from their neighbours, ``FILL_REACH`` cells deep; beyond that with zero."""
    for _ in range(FILL_REACH):
        known = cells.isfinite()
        if known.all():
            return cells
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
