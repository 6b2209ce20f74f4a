"""Which device a network runs on."""

from typing import TYPE_CHECKING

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
