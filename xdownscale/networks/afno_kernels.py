"""The two operations that FourCastNet's time goes into: dense layers and Fourier transforms."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def is_cpu_inference(x: Tensor) -> bool:
    """Whether ``x`` may take the fast path: float32 on a CPU, with no gradients or autocast."""
    return (
        x.device.type == "cpu"
        and x.dtype == torch.float32
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
    )


def recomputed(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """``function(*inputs)`` with gradient checkpointing: only the inputs are kept."""
    return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False)


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ weight.T + bias``.

    Inference on an x86 CPU goes through oneDNN, which, unlike PyTorch's default library, uses the
    widest vector instructions on every maker's chips.
    """
    return (_onednn if _uses_onednn(x) else functional.linear)(x, weight, bias)


def packed(weight: Tensor, rows: int) -> Tensor:
    """``weight`` in the layout that :func:`dense` reads fastest, for ``rows`` rows at a time."""
    if _uses_onednn(weight):
        return torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return weight


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # No activation is fused: oneDNN's exact GELU is four times slower than PyTorch's on AVX2.
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _uses_onednn(x: Tensor) -> bool:
    return is_cpu_inference(x) and bool(torch.backends.mkldnn.enabled) and _onednn_works()


@functools.cache
def _onednn_works() -> bool:
    """Try the operators once: they are internal to PyTorch, and not in every build."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    x = torch.linspace(-1, 1, 12, dtype=torch.float32, device="cpu").view(3, 4)
    try:
        found = _onednn(x, torch.ops.mkldnn._reorder_linear_weight(x, 3), x[0, :3])
        transposed = _onednn(x, x.T.contiguous().T, None)
    except (AttributeError, RuntimeError):
        return False
    expected = x @ x.T + x[0, :3]
    return torch.allclose(found, expected, atol=1e-5) and torch.allclose(transposed, x @ x.T)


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
