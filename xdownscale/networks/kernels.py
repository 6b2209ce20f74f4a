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


def working_type(x: Tensor) -> torch.dtype:
    """The type in which ``x`` would be multiplied: that of autocast, or else its own."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Tensor:
    """``x @ weight.T + bias``, and the exact GELU of that if ``gelu`` is set.

    Inference on an x86 CPU goes through oneDNN, which, unlike PyTorch's default library, uses the
    widest vector instructions on every maker's chips.
    """
    large = x.numel() * len(weight) > _WORTH_A_KERNEL
    if weight.is_mkldnn or (large and is_cpu_inference(x) and _has_onednn()):
        # oneDNN's own GELU saves a pass, but on AVX2 it is four times slower than PyTorch's.
        if gelu and torch.backends.cpu.get_cpu_capability() == "AVX512":
            return _onednn(x, weight, bias, "gelu")
        y = _onednn(x, weight, bias)
    else:
        y = functional.linear(x, weight, bias)
    return torch.ops.aten.gelu_(y) if gelu else y


def packed(weight: Tensor, rows: int) -> Tensor:
    """``weight`` as :func:`dense` reads it fastest, ``rows`` at a time and without gradients."""
    weight = weight.to(working_type(weight))
    native = weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and has_bfloat16())
    if weight.is_cpu and native and _has_onednn():
        return torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return weight


def has_bfloat16() -> bool:
    """Whether the CPU has instructions for bfloat16 products. PyTorch has no public way to ask."""
    try:
        return (
            torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
    except AttributeError:
        return False


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str = "none") -> Tensor:
    if not (weight.is_mkldnn or weight.T.is_contiguous()):
        weight = weight.contiguous()  # a slice would take a kernel that is twenty times slower
    x, bias = x.to(weight.dtype), None if bias is None else bias.to(weight.dtype)
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], "none")


def _has_onednn() -> bool:
    return bool(torch.backends.mkldnn.enabled) and _onednn_works()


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
