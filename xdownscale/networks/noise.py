"""Spatially coherent noise that depends only on its keys, never on the tile or the batch."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

OCTAVES = 5  # with 1, 2, 4, 8 and 16 values along each side of a cell
_TABLE = 1 << 20


def mix(*parts: ArrayLike) -> NDArray[np.uint64]:
    """Hash whole numbers, which broadcast together, to 64 bits (the SplitMix64 finaliser)."""
    key = np.zeros(1, np.uint64)
    for part in parts:
        key = key + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        key = key ^ (key >> np.uint64(31))
    return key


@cache
def _normals() -> Tensor:
    """A fixed table of standard normal values, from which each key picks a run."""
    uniform = ((mix(np.arange(_TABLE + 4**OCTAVES)) >> np.uint64(12)) + 0.5) / 2.0**52
    with torch.inference_mode(False):
        return torch.special.ndtri(torch.tensor(uniform)).float()


def octave_noise(keys: NDArray[np.uint64], amplitudes: Tensor, ratio: float) -> Tensor:
    """A sum of octaves, on as many equal parts of each cell as ``ratio`` can show.

    ``keys`` is shaped (M, B, h, w), one for each member, field and cell, and ``amplitudes``
    (B, OCTAVES, h, w). Keys that differ only in their lowest bit give opposite noise.
    """
    members, fields, rows, columns = keys.shape
    table = _normals().to(amplitudes.device)
    total = amplitudes.new_zeros(())
    for octave in range(OCTAVES):
        side = 2**octave
        if side > 1.45 * ratio and octave > 1:
            break
        starts = (mix(keys >> np.uint64(1), octave) % np.uint64(_TABLE)).astype(np.int64)
        draws = table.unfold(0, side * side, 1)[torch.from_numpy(starts).to(table.device)]
        draws = draws.view(members, fields, rows, columns, side, side).transpose(3, 4)
        draws = draws.reshape(members, fields, rows * side, columns * side)
        strength = F.interpolate(amplitudes[None, :, octave], scale_factor=side, mode="bilinear")
        if octave:
            total = F.interpolate(total, scale_factor=2, mode="bilinear")
        total = torch.addcmul(total, draws, strength)
    odd = torch.from_numpy((keys[..., :1, :1] & np.uint64(1)).astype(np.float32))
    return total * (1 - 2 * odd.to(total.device))
