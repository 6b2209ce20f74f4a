"""Levenberg-Marquardt, as one more objective of the training loop."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from xdownscale.errors import TooLargeError
from xdownscale.training.objectives import Objective
from xdownscale.training.processes import Processes

MAX_PARAMETERS = 2500  # of one network; the work grows with the square
_JACOBIAN_VALUES = 1 << 23  # held at a time
_TRIALS = 8


class LevenbergMarquardt(Objective):
    """Damped Gauss-Newton steps on squared errors, for small networks that run side by side.

    Each parameter of ``network`` has the networks along its first axis, and each network has its
    own damping. A step that does not lower a network's error is tried again with more damping.

    Parameters
    ----------
    unpack
        From a batch to the network's inputs, with samples first, and the truth, shaped
        (sample, network) and missing where there is none.
    link
        From the network's output to values like the truth.
    decay
        The penalty on the squares of the parameters called weights, beside the mean error.
    """

    def __init__(
        self,
        name: str,
        network: nn.Module,
        unpack: Callable[[Any], tuple[tuple[Tensor, ...], Tensor]],
        link: Callable[[Tensor], Tensor],
        decay: float = 1e-3,
    ) -> None:
        self.name, self.network, self.unpack, self.link = name, network, unpack, link
        self.named = dict(network.named_parameters())
        self.decay = _flat(
            [torch.full_like(p, decay * key.endswith("weight")) for key, p in self.named.items()]
        )
        count, size = self.decay.shape
        if size > MAX_PARAMETERS:
            raise TooLargeError(
                f"Levenberg-Marquardt takes up to {MAX_PARAMETERS} parameters in a network, and "
                f"this has {size}. Screen the predictors, use fewer neurons, or use Adam."
            )
        self.damping = self.decay.new_ones(count)

    def update(
        self, batches: Sequence[Any], *, rate: float, mixed: bool, processes: Processes
    ) -> float:
        """Take one step. The damping stands in for the learning rate; precision is always full."""
        unpacked = [self.unpack(batch) for batch in batches]
        inputs = [torch.cat(parts) for parts in zip(*(one[0] for one in unpacked), strict=True)]
        truth = torch.cat([one[1] for one in unpacked])
        weight = truth.isfinite() / truth.isfinite().sum(0).clamp(min=1).sqrt()
        truth = truth.nan_to_num()

        def errors(flat: Tensor) -> Tensor:
            return (self._values(flat, *inputs) - truth) * weight

        def cost(flat: Tensor) -> Tensor:
            return errors(flat).square().sum(0) + (self.decay * flat.square()).sum(1)

        with torch.no_grad():
            start = _flat(list(self.named.values()))
            residual = errors(start)
            curvature, slope = self._normal_equations(start, inputs, residual, weight)
            best, least, done = start, cost(start), torch.zeros_like(self.damping, dtype=torch.bool)
            for _ in range(_TRIALS):
                damped = curvature + torch.diag_embed(self.decay + self.damping[:, None])
                trial = start - torch.linalg.solve_ex(damped, slope + self.decay * start)[0]
                better = ~done & (cost(trial) < least)
                best = torch.where(better[:, None], trial, best)
                factor = torch.where(better, 1 / 3, torch.where(done, 1.0, 4.0))
                self.damping, done = (self.damping * factor).clamp(1e-6, 1e6), done | better
                if done.all():
                    break
            processes.share([best, self.damping])
            for name, value in self._parameters(best).items():
                self.named[name].copy_(value)
        return residual.square().sum(0).mean().item()

    def _parameters(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([p[0].numel() for p in self.named.values()], dim=1)
        pairs = zip(self.named.items(), parts, strict=True)
        return {name: part.reshape(like.shape) for (name, like), part in pairs}

    def _values(self, flat: Tensor, *inputs: Tensor) -> Tensor:
        return self.link(torch.func.functional_call(self.network, self._parameters(flat), inputs))

    def _normal_equations(
        self, flat: Tensor, inputs: Sequence[Tensor], residual: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        # The networks share nothing, so the gradient of their sum holds each one's own gradient.
        def total(flat: Tensor, *sample: Tensor) -> Tensor:
            return self._values(flat, *(part[None] for part in sample)).sum()

        gradients = torch.func.vmap(torch.func.grad(total), (None, *[0] * len(inputs)))
        curvature, slope = flat.new_zeros(*flat.shape, flat.shape[1]), torch.zeros_like(flat)
        for rows in torch.arange(len(weight)).split(max(1, _JACOBIAN_VALUES // flat.numel())):
            jacobian = gradients(flat, *(part[rows] for part in inputs)) * weight[rows, :, None]
            jacobian = jacobian.transpose(0, 1)
            curvature.baddbmm_(jacobian.mT, jacobian)
            slope += (residual[rows].T[:, None] @ jacobian)[:, 0]
        return curvature, slope

    def state(self) -> dict[str, Tensor]:
        return {"damping": self.damping}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.damping = state["damping"]


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten(1) for tensor in tensors], dim=1)
