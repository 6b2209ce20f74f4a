"""AFNO's Fourier transform, as matrix products over the modes that it keeps."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class FourierBasis(NamedTuple):
    """An orthonormal real 2-D Fourier transform and its inverse, over the kept modes only.

    Complex numbers are spelled out as a real and an imaginary *part*, so all are real matrices.
    """

    zonal: Tensor  # (wavenumber, part) from column
    meridional: Tensor  # (wavenumber, part) from (part, row); its transpose is its inverse
    zonal_inverse: Tensor  # column from (wavenumber, part)


@functools.lru_cache(maxsize=16)
def fourier_basis(
    rows: int, columns: int, kept_fraction: float, device: torch.device, dtype: torch.dtype
) -> FourierBasis:
    """The transform on a ``rows`` x ``columns`` grid, for the modes that AFNO keeps.

    As in the published network, the number of *zonal* modes comes from the number of rows, and
    the kept meridional modes are a band about the middle of the unshifted spectrum. With half
    the zonal modes dropped, small matrix products beat an FFT. They also give one answer on
    every device, where inverse real FFTs may differ on a spectrum that is not Hermitian.
    """
    middle = rows // 2 + 1
    kept = int(middle * kept_fraction)

    def waves(numbers: np.ndarray, points: int) -> np.ndarray:
        return np.exp(-2j * np.pi * np.outer(numbers, np.arange(points)) / points) / points**0.5

    numbers = np.arange(min(kept, columns // 2 + 1))
    east = waves(numbers, columns)
    zonal = np.stack([east.real, east.imag], axis=1).reshape(-1, columns)
    mirrored = np.where((numbers == 0) | (2 * numbers == columns), 1, 2).repeat(2)
    south = waves(np.arange(middle - kept, min(middle + kept, rows)), rows)
    meridional = np.stack(
        [np.hstack([south.real, -south.imag]), np.hstack([south.imag, south.real])], axis=1
    ).reshape(-1, 2 * rows)
    with torch.inference_mode(False):  # the cached matrices may later meet gradients
        return FourierBasis(
            *(
                torch.tensor(np.ascontiguousarray(matrix), dtype=dtype, device=device)
                for matrix in (zonal, meridional, zonal.T * mirrored)
            )
        )
