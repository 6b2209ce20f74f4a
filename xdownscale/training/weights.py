"""A network's weights as the named arrays that models store, and parts of it frozen by name."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from xdownscale.errors import ModelError, choices


def arrays_of(network: nn.Module) -> dict[str, np.ndarray]:
    """The network's parameters and buffers."""
    return {name: value.detach().cpu().numpy() for name, value in network.state_dict().items()}


def load_arrays(network: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """Load strictly: a missing, extra or misshapen array is an error that names it."""
    try:
        network.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})
    except RuntimeError as error:
        raise ModelError(
            f"The stored weights do not fit the network. {error} Load them with the settings "
            "or the module that they were saved from."
        ) from error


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
