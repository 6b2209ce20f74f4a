"""Losses. Each is pointwise, and :func:`masked_mean` leaves out missing truth."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from xdownscale.errors import InputError, choices

Loss = Callable[[Tensor, Tensor], Tensor]
LOSSES: dict[str, Loss] = {
    "mse": lambda predicted, truth: (predicted - truth).square(),
    "mae": lambda predicted, truth: (predicted - truth).abs(),
}


def find_loss(loss: str | Loss) -> Loss:
    """A loss by name, or the caller's own function of prediction and truth."""
    if callable(loss):
        return loss
    if loss not in LOSSES:
        raise InputError(f"Unknown loss {loss!r}. {choices(loss, LOSSES)} Or pass a function.")
    return LOSSES[loss]


def masked_mean(
    loss: Loss, predicted: Tensor, truth: Tensor, weight: Tensor | float = 1.0
) -> Tensor:
    """The weighted mean of a pointwise loss over the points that have truth; 0 if none has."""
    weight = truth.isfinite() * weight
    return (loss(predicted, truth.nan_to_num()) * weight).sum() / weight.sum().clamp(min=1e-12)


def fair_crps(members: Tensor, truth: Tensor) -> Tensor:
    """The CRPS that an endless ensemble would have, from two or more members on the first axis."""
    count = len(members)
    gaps = sum((members[shift:] - members[:-shift]).abs().sum(0) for shift in range(1, count))
    return (members - truth).abs().mean(0) - gaps / (count * (count - 1))


def adversarial(logits: Tensor, *, real: bool) -> Tensor:
    """The cross-entropy of a discriminator's verdicts against one label."""
    return F.softplus(-logits.float() if real else logits.float()).mean()
