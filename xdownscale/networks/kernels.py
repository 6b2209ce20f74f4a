"""Dense layers by the fastest route that the device has, and gradient checkpointing."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

_WORTH_A_KERNEL = 1 << 22  # products; oneDNN takes a millisecond to set up each new shape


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
    large = weight.is_mkldnn or x.numel() * len(weight) > _WORTH_A_KERNEL
    return (_onednn if large and _uses_onednn(x) else functional.linear)(x, weight, bias)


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
