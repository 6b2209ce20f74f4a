"""Spatially coherent noise that depends only on its keys, never on the tile or the batch."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from xdownscale.fields.noise import mix, uniform
from xdownscale.networks.kernels import dense
from xdownscale.networks.pieces import joined, pieces
from xdownscale.networks.tile import Sampler, Tile

OCTAVES = 5  # with 1, 2, 4, 8 and 16 values along each side of a cell
_TABLE = 1 << 20


@cache
def _normals(device: torch.device) -> Tensor:
    """A fixed table of standard normal values, from which each key picks a run."""
    shares = uniform(np.arange(_TABLE + 4**OCTAVES))
    with torch.inference_mode(False):
        return torch.special.ndtri(torch.tensor(shares)).float().to(device)


def octave_noise(tile: Tile, keys: NDArray[np.uint64], amplitudes: Tensor) -> Sampler:
    """Noise (M, B, H, W) that is a sum of octaves, as fine as the tile's points can show.

    ``keys`` is shaped (M, B, h, w), one for each member, field and cell, and ``amplitudes``
    (B, OCTAVES, h, w). Members whose keys differ only in their lowest bit get opposite noise.
    """
    one, device = np.uint64(1), amplitudes.device
    _, drawn, pair = np.unique(keys[:, 0, 0, 0] >> one, return_index=True, return_inverse=True)
    distinct = (keys[..., *tile.inner][drawn] >> one).transpose(2, 3, 1, 0)
    amplitudes = amplitudes[..., *tile.inner]
    count = sum(octave < 2 or 2**octave <= 1.45 * tile.ratio for octave in range(OCTAVES))
    hashed = mix(distinct[None], np.arange(count).reshape(-1, 1, 1, 1, 1)) & np.uint64(_TABLE - 1)
    starts = torch.from_numpy(hashed.astype(np.int32, order="C")).to(device)
    side, rows = 2 ** (count - 1), len(distinct)

    def band(own: slice) -> Tensor:
        near = slice(max(own.start - 1, 0), own.stop + 1)  # the octaves reach under one cell
        total = _sum_of_octaves(starts[:, near], amplitudes[:, :, near])
        return total[side * (own.start - near.start) : side * (own.stop - near.start)]

    # Bands are several times the usual piece, as their two outer rows of cells are wasted.
    bands = pieces(rows, distinct[0].size * side**2 // 4, amplitudes)
    total = joined(map(band, bands), 0, rows * side)
    sampler = tile.inner_sampler(total.flatten(2).permute(2, 0, 1))
    of_member = torch.eye(len(drawn))[pair.tolist()].to(device)
    sides = (keys[:, :, 0, 0] & one).T
    signs = tile.tensor(1 - 2.0 * sides)
    if is_folded := (sides == sides[0]).all():  # as they are, but between stages
        of_member = of_member * signs[0, :, None]

    def at(rows: slice) -> Tensor:
        noise = sampler(rows).permute(1, 2, 0).unflatten(2, total.shape[2:])
        with torch.autocast(device.type, enabled=False):  # as a product, the copy is faster
            noise = dense(noise, of_member)
        return (noise if is_folded else noise.mul_(signs)).permute(3, 2, 0, 1)

    return at


def _sum_of_octaves(starts: Tensor, amplitudes: Tensor) -> Tensor:
    """Noise (row, column, B, M) on parts of cells. ``starts`` are (octave, h, w, B, M)."""
    table, (rows, columns, fields, members) = _normals(starts.device), starts.shape[1:]
    total = amplitudes.new_zeros(1, rows, columns, fields * members).permute(0, 3, 1, 2)
    for octave, index in enumerate(starts):
        side = 2**octave
        if octave:
            total = F.interpolate(total, scale_factor=2, mode="bilinear")
        parts = (rows, side, columns, side, fields, -1)
        draws = table.unfold(0, side * side, 1).index_select(0, index.flatten())
        draws = draws.view(rows, columns, fields, members, side, side).permute(0, 4, 1, 5, 2, 3)
        strength = F.interpolate(amplitudes[None, :, octave], scale_factor=side, mode="bilinear")
        sums, strength = (x[0].permute(1, 2, 0).view(parts) for x in (total, strength))
        sums.addcmul_(draws, strength)
    return total[0].permute(1, 2, 0).unflatten(2, (fields, members))
