"""Heads: what a network's outputs mean, and the loss that trains them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from xdownscale._support import Array
from xdownscale.fields.spec import ESTIMATE, FieldSpec
from xdownscale.regression.base import EXPECTED, Output
from xdownscale.regression.predictors import trace_of
from xdownscale.training.losses import LOSSES, deviance, masked_mean

Climate = Mapping[str, Tensor]  # statistics of the training period, one value for each site
_SHARPNESS = 4.0  # of the bend that keeps rain above zero


@dataclass(frozen=True)
class Head:
    """Base of the heads. Raw outputs are shaped (sample, output, site), and truth (sample, site).

    A head with several stages has one network for each, trained in turn; ``raw`` then holds the
    outputs of all the stages so far. ``pace`` multiplies the learning rate of the outputs' offsets
    and gains, which must settle before the rest of the network starts to overfit.
    """

    pace: ClassVar[float] = 15.0

    def stages(self) -> list[list[float]]:
        """For each stage and output, how closely it starts by following a first guess."""
        return [[1.0]]

    def climate(self, values: Array, spec: FieldSpec) -> dict[str, Array]:
        """What the head keeps of the training ``values``. ``rain`` marks a target with a trace."""
        return {
            "centre": np.nanmean(values, axis=0, dtype=np.float64),
            "spread": np.nanstd(values, axis=0, dtype=np.float64),
            "rain": np.full(values.shape[1], trace_of(spec) is not None),
        }

    @property
    def refines(self) -> bool:
        """Whether :meth:`refine` follows the first stage, as it must if there is a second."""
        return False

    def refine(self, raw: Tensor, truth: Tensor, climate: Climate) -> dict[str, Array]:
        """What to add to ``climate``, given the first stage's outputs in the training period."""
        raise NotImplementedError(f"{type(self).__name__} must define refine.")

    def loss(self, raw: Tensor, truth: Tensor, climate: Climate) -> Tensor:
        """The mean loss of the last stage in ``raw``, over the truth that is not missing."""
        raise NotImplementedError(f"{type(self).__name__} must define loss.")

    def decode(self, raw: Tensor, climate: Climate) -> Tensor:
        """The results in their own units, shaped (sample, output, site)."""
        raise NotImplementedError(f"{type(self).__name__} must define decode.")

    def outputs(self, name: str, attrs: Mapping[str, Any], hours: float) -> list[Output]:
        """The variables that :meth:`decode` gives, for a target with a step of ``hours``."""
        raise NotImplementedError(f"{type(self).__name__} must define outputs.")

    def signal(self, raw: Tensor) -> Tensor:
        """From the first stage's outputs, one number that rises with the target, for members."""
        return raw[:, 0]

    def settings(self) -> dict[str, Any]:
        """The head in values that JSON can hold."""
        return {"kind": type(self).__name__, **asdict(self)}


@dataclass(frozen=True)
class Value(Head):
    """One best guess, by the loss that ``error`` names.

    ``"mse"`` gives the mean and ``"mae"`` the median. ``"mean"`` is ``"mse"``, but for
    precipitation the Poisson deviance, which also gives the mean and is led less by a few storms.
    """

    pace: ClassVar[float] = 1.0  # it starts close to its best
    error: str = "mean"

    def loss(self, raw: Tensor, truth: Tensor, climate: Climate) -> Tensor:
        if self.error == "mean" and climate["rain"][0]:
            pair = (self.decode(raw, climate)[:, 0], truth)
            return masked_mean(deviance, *(side / climate["spread"] + 0.1 for side in pair))
        loss = LOSSES["mse" if self.error == "mean" else self.error]
        guess = censored(self.scores(raw, climate)[:, 0], truth, climate)
        return masked_mean(loss, guess, to_scores(truth, climate))

    def scores(self, raw: Tensor, climate: Climate) -> Tensor:
        """The guess as a standard score. The mean of rain is above zero; its median may be zero."""
        if not climate["rain"][0] or self.error == "mae":
            return raw
        zero = to_scores(torch.zeros(()), climate)
        return zero + F.softplus(raw - zero, _SHARPNESS)

    def decode(self, raw: Tensor, climate: Climate) -> Tensor:
        return from_scores(self.scores(raw, climate), climate)

    def outputs(self, name: str, attrs: Mapping[str, Any], hours: float) -> list[Output]:
        estimate = "median" if self.error == "mae" else EXPECTED
        return [Output(name, {**attrs, ESTIMATE: estimate}, bounded=True)]


def to_scores(values: Tensor, climate: Climate) -> Tensor:
    """Values as standard scores."""
    return (values - climate["centre"]) / climate["spread"]


def from_scores(scores: Tensor, climate: Climate) -> Tensor:
    """Standard scores as values; rain stops at zero."""
    values = scores * climate["spread"] + climate["centre"]
    return values.clamp(min=0) if climate["rain"][0] else values


def censored(scores: Tensor, truth: Tensor, climate: Climate) -> Tensor:
    """Scores in which rain below zero counts as zero.

    On wet days such a score keeps a small gradient, so that training can raise it again.
    """
    if not climate["rain"][0]:
        return scores
    under = (scores - to_scores(torch.zeros(()), climate)).clamp(max=0)
    return scores - under + 0.1 * (under - under.detach()) * (truth > 0)
