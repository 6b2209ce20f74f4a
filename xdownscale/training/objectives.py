"""A loss with its optimiser, and frozen layers. A GAN has two objectives, which take turns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from xdownscale.errors import ModelError, choices
from xdownscale.models.devices import precisions
from xdownscale.training.processes import Processes


class Objective:
    """A loss, and the parameters that an optimiser moves to lower it.

    A method that needs more than gradients is a subclass with its own :meth:`update`,
    :meth:`state` and :meth:`restore`.

    Parameters
    ----------
    name
        Its name in the history.
    loss
        From a batch to a scalar.
    groups
        The parameter groups: ``params``, ``lr`` and, if wanted, ``weight_decay``.
    optimizer
        AdamW, or a class that takes the same arguments.
    """

    def __init__(
        self,
        name: str,
        loss: Callable[[Any], Tensor],
        groups: Sequence[Mapping[str, Any]],
        optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW,
    ) -> None:
        self.name, self.loss = name, loss
        free = [
            {**group, "params": [p for p in group["params"] if p.requires_grad]} for group in groups
        ]
        self.optimizer = optimizer(free, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
        self.rates = [group["lr"] for group in free]
        self.parameters: list[nn.Parameter] = [p for group in free for p in group["params"]]
        self.steps = self.skipped = 0
        self.scaler: torch.amp.GradScaler | None = None

    def update(
        self, batches: Sequence[Any], *, rate: float, mixed: bool, processes: Processes
    ) -> float:
        """Take one step on the mean loss of ``batches``, at ``rate`` times the learning rates."""
        device = processes.device.type
        # bfloat16 needs no scaling of the loss, so float16 is only for GPUs that have no other.
        older_gpu = device == "cuda" and "bfloat16" not in precisions(processes.device)
        half = torch.float16 if older_gpu else torch.bfloat16
        if self.scaler is None:
            self.scaler = torch.amp.GradScaler(device, enabled=mixed and older_gpu)
        self.optimizer.zero_grad()
        total = 0.0
        for batch in batches:
            with torch.autocast(device, dtype=half, enabled=mixed):
                loss = self.loss(batch) / len(batches)
            if loss.requires_grad:
                self.scaler.scale(loss).backward(inputs=self.parameters)
            total += loss.item()
        processes.average_gradients(self.parameters)
        if all(parameter.grad is None for parameter in self.parameters):
            return total
        for group, base in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = base * rate
        self.scaler.unscale_(self.optimizer)
        if nn.utils.clip_grad_norm_(self.parameters, 1.0).isfinite():
            self.scaler.step(self.optimizer)
        else:
            self.skipped += 1
        self.steps += 1
        if self.skipped > 20 + self.steps // 10:
            raise ModelError(
                f"The gradient of the {self.name} loss was not finite in {self.skipped} of "
                f"{self.steps} steps. Lower the learning rate, or check your own loss or module "
                "for a division by zero, or a root or logarithm of zero."
            )
        self.scaler.update()
        return total

    def state(self) -> dict[str, Tensor]:
        """The optimiser's state, such as Adam's moments, for a checkpoint."""
        held = self.optimizer.state_dict()["state"]
        return {f"{index}.{key}": value for index in held for key, value in held[index].items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Take back what :meth:`state` gave."""
        held: dict[int, dict[str, Tensor]] = {}
        for name, value in state.items():
            index, key = name.split(".")
            # The fused step pairs values by their place in memory, which a file does not keep.
            if value.shape == (parameter := self.parameters[int(index)]).shape:
                value = torch.empty_like(parameter, requires_grad=False).copy_(value)
            held.setdefault(int(index), {})[key] = value
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": held})


@contextmanager
def frozen(network: nn.Module, parts: Iterable[str]) -> Iterator[None]:
    """Inside the block, the named submodules learn nothing, batch statistics included."""
    modules = {name: module for name, module in network.named_modules() if name}
    for name in set(parts) - modules.keys():
        shallow = [key for key in modules if key.count(".") < 2]
        raise ModelError(f"The network has no part {name!r} to freeze. {choices(name, shallow)}")
    chosen = [modules[name] for name in parts]
    held = [p for module in chosen for p in module.parameters() if p.requires_grad]
    layers = {layer for module in chosen for layer in module.modules()}
    hooks = [layer.register_forward_pre_hook(_evaluate) for layer in layers]
    for parameter in held:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        for parameter in held:
            parameter.requires_grad_(True)


def _evaluate(module: nn.Module, _: object) -> None:
    module.training = False
