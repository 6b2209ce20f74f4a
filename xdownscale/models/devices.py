"""Which device a network runs on, and how it computes there."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal, cast, get_args

import numpy as np

from xdownscale.errors import InputError, ModelError, choices

if TYPE_CHECKING:
    import torch

Precision = Literal["float32", "tf32", "bfloat16", "float16", "fastest"]


def pick_device(device: "str | torch.device | None" = None) -> "torch.device":
    """The device asked for, checked to exist; by default a CUDA GPU if present, else the CPU.

    Other accelerators, such as ``"mps"``, are used only when named.
    """
    import torch

    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(
            f"PyTorch cannot use device={device!r} here ({reason}). Pass device='cpu', "
            "or leave it out to get the best device present."
        ) from error


def pick_precision(precision: Precision, device: "torch.device") -> Precision:
    """The arithmetic asked for, checked to be one that the device has; never ``"fastest"``."""
    if precision not in get_args(Precision):
        raise InputError(
            f"Unknown precision {precision!r}. {choices(str(precision), get_args(Precision))}"
        )
    offered = precisions(device)
    if precision == "fastest":
        return offered[-1]
    if precision not in offered:
        raise InputError(
            f"The device {str(device)!r} has no {precision} arithmetic; it has "
            f"{', '.join(offered)}. Pass precision='fastest' for the fastest of those."
        )
    return precision


def precisions(device: "torch.device") -> list[Precision]:
    """What the device has instructions for, with the best last.

    On a GPU the two 16-bit types are equally fast, and float16 keeps three more bits.
    """
    import torch

    from xdownscale.networks.kernels import has_bfloat16

    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        if generation >= 8:
            return ["float32", "tf32", "bfloat16", "float16"]
        return ["float32", "float16"] if generation == 7 else ["float32"]
    return ["float32", "bfloat16"] if device.type == "cpu" and has_bfloat16() else ["float32"]


_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def arithmetic(device: "torch.device", precision: Precision = "float32") -> Iterator[None]:
    """Inside the block, matrix products and convolutions are made in ``precision``.

    Float32 has to be asked for too: by default PyTorch's convolutions on a GPU keep 10 of its 23
    bits, and a result would then depend on its batch. That setting is global, so threads take
    turns. A user who has allowed TF32 in PyTorch's matrix products keeps it.
    """
    import torch

    half = {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(precision)
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(_ONE_AT_A_TIME)
            cudnn, tf32 = torch.backends.cudnn, precision == "tf32"
            name, value = "allow_tf32", cast(Any, tf32)
            if hasattr(cudnn, "conv"):  # since PyTorch 2.9
                name, value = "fp32_precision", "tf32" if tf32 else "ieee"
            convolutions, products = getattr(cudnn, "conv", cudnn), torch.backends.cuda.matmul
            for owner in (convolutions, products) if tf32 else (convolutions,):
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
        with torch.autocast(device.type, half, enabled=half is not None, cache_enabled=False):
            yield


def to_numpy(values: "torch.Tensor", precision: Precision) -> np.ndarray:
    """A network's output in main memory, refused if it has overflowed float16."""
    if precision == "float16" and not values.isfinite().all():
        raise ModelError(
            "The network's output is not finite. float16 ends at 65,504, which some networks "
            "exceed. Pass precision='bfloat16' or 'float32', which have the full range."
        )
    return values.cpu().numpy()


@contextmanager
def repeatable(device: "torch.device") -> Iterator[None]:
    """Inside the block a GPU adds up gradients in a fixed order, so that a seed fixes a fit."""
    import torch

    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():  # cuBLAS is repeatable on one stream, which is all we use
            warnings.filterwarnings("ignore", ".*CUBLAS_WORKSPACE_CONFIG", UserWarning)
            yield
    finally:
        torch.use_deterministic_algorithms(False)
