"""The base of the models that hold PyTorch networks."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from xdownscale.errors import ModelError
from xdownscale.models.base import Model
from xdownscale.models.devices import pick_device


class NetworkModel(Model):
    """A model with networks, whose weights it stores, loads and moves between devices.

    List it before the base of the model's kind, as in ``class Mine(NetworkModel, Forecaster)``.
    Arrays that are not weights are left to the :meth:`state` and :meth:`restore` of the other
    classes.

    Attributes
    ----------
    network_names
        The attributes that hold networks. Each is also the prefix of its weights in a stored
        file. An attribute that is unset or None is passed over.
    history
        After ``fit``, the losses at each validation, along ``step``. It is not saved.
    """

    network_names: ClassVar[tuple[str, ...]] = ("network",)
    history: xr.Dataset | None = None

    def named_networks(self) -> dict[str, nn.Module]:
        """The networks that the model has now.

        Returns
        -------
        dict
            Each network, by the name of its attribute.
        """
        found = {name: vars(self).get(name) for name in self.network_names}
        return {name: network for name, network in found.items() if network is not None}

    def move_to(self, device: Any) -> torch.device:
        """Put the networks on a verb's ``device``, in evaluation mode.

        Returns
        -------
        torch.device
            The device that was chosen.
        """
        chosen, known = pick_device(device), {} if self._known is None else self._known
        for name, network in self.named_networks().items():
            if known.get(f"device of {name}") != chosen:
                known.pop(f"device of {name}", None)  # a move can fail half-way
                network.to(chosen).eval()
                known[f"device of {name}"] = chosen
        return chosen

    def network_copy(self, device: torch.device, name: str = "network") -> Any:
        """Copy a network for a lazy result, which a later ``fit`` must not change.

        Returns
        -------
        torch.nn.Module
            The copy, on ``device`` and in evaluation mode.
        """
        return copy.deepcopy(self.named_networks()[name]).to(device).eval()

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {
            f"{name}.{key}": value.detach().cpu().numpy()
            for name, network in self.named_networks().items()
            for key, value in network.state_dict().items()
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        weights: dict[str, dict[str, Tensor]] = {name: {} for name in self.network_names}
        rest = {}
        for key, value in state.items():
            name, _, own = key.partition(".")
            if own and name in weights:
                weights[name][own] = torch.from_numpy(np.require(value, requirements=["C", "W"]))
            else:
                rest[key] = value
        super().restore(rest)
        self._build_networks()
        for name, network in self.named_networks().items():
            self._load_weights(network, weights.pop(name))
        if strange := [name for name, tensors in weights.items() if tensors]:
            raise ModelError(
                f"The stored model has weights for {strange}, and {self.name} has no such "
                "network. Load it with the settings that it was saved with."
            )

    def _build_networks(self) -> None:
        """Make the networks whose sizes depend on the other arrays, once those are restored."""

    def _load_weights(self, network: Any, weights: Mapping[str, Tensor]) -> None:
        """Copy ``weights`` in. A missing, extra or misshapen one is an error that names it."""
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise ModelError(
                f"The stored weights do not fit the network. {error} Load them with the settings "
                "or the module that they were saved from."
            ) from error

    @contextmanager
    def _fitting(self, shared: Iterable[object] = ()) -> Iterator[None]:
        # Networks are put back in place: a user may hold one, and not every one can be copied.
        networks = list(self.named_networks().values())
        weights = [copy.deepcopy(network.state_dict()) for network in networks]
        layers = {layer: _attributes(layer) for network in networks for layer in network.modules()}
        try:
            with super()._fitting([*shared, *networks]):
                yield
        except BaseException:
            for layer, attributes in layers.items():
                layer.__dict__ = attributes
            for network, values in zip(networks, weights, strict=True):
                network.load_state_dict(values)
            raise


def _attributes(layer: nn.Module) -> dict[str, Any]:
    """A layer's attributes, with copies of its tables of parameters, buffers and other layers."""
    return {
        key: copy.copy(value) if isinstance(value, dict) else value
        for key, value in vars(layer).items()
    }
