"""Which device a network runs on, and how it computes there."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from xdownscale.errors import InputError

if TYPE_CHECKING:
    import torch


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


_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def full_precision(device: "torch.device") -> Iterator[None]:
    """Inside the block a GPU convolves in float32, so that no result depends on its batch.

    PyTorch's default there keeps 10 bits. The setting is global, so threads take turns.
    """
    import torch

    if device.type != "cuda":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    owner, name, exact = (
        (cudnn.conv, "fp32_precision", "ieee")
        if hasattr(cudnn, "conv")
        else (cudnn, "allow_tf32", False)
    )
    with _ONE_AT_A_TIME:
        before = getattr(owner, name)
        setattr(owner, name, exact)
        try:
            yield
        finally:
            setattr(owner, name, before)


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
