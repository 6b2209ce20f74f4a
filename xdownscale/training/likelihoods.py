"""Pointwise losses for skewed values and for extremes, to use with ``masked_mean``."""

import torch
import torch.nn.functional as F
from torch import Tensor


def deviance(predicted: Tensor, truth: Tensor) -> Tensor:
    """Half the Poisson deviance. The mean minimises it, whatever the distribution."""
    return predicted - truth + torch.xlogy(truth, truth) - truth * predicted.log()


def pinball(predicted: Tensor, truth: Tensor, level: Tensor) -> Tensor:
    """The loss that the quantile at ``level`` minimises."""
    miss = truth - predicted
    return torch.maximum(level * miss, (level - 1) * miss)


def cross_entropy(log_odds: Tensor, event: Tensor, weight: Tensor | float = 1.0) -> Tensor:
    """Binary cross-entropy, in which an event counts ``weight`` times.

    Weighting multiplies the best odds by the weight. That is put in here, so that the
    ``log_odds`` which minimise the loss stay the true ones.
    """
    weighted = log_odds + torch.as_tensor(weight).log()
    return weight * event * F.softplus(-weighted) + (1 - event) * F.softplus(weighted)


def pareto_loss(excess: Tensor, scale: Tensor, shape: Tensor) -> Tensor:
    """The negative log-likelihood of the generalised Pareto distribution.

    Towards the end of a bounded tail it goes on as a straight line, where it would be infinite.
    """
    shape = shape + 2e-4 * (shape.abs() < 1e-4)
    growth = shape * excess / scale
    inside = growth.clamp(min=-0.99)
    return scale.log() + (1 + 1 / shape) * (torch.log1p(inside) + (growth - inside) * 100)
