"""Pointwise losses for skewed values and for extremes, to use with ``masked_mean``."""

import torch
from torch import Tensor


def deviance(predicted: Tensor, truth: Tensor) -> Tensor:
    """Half the Poisson deviance. The mean minimises it, whatever the distribution."""
    return predicted - truth + torch.xlogy(truth, truth) - truth * predicted.log()
