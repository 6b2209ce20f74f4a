"""Downscalers whose network maps images to images: E-TEPS, and a user's own module."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from xdownscale.downscaling.base import CoarseFields, lapse_rate
from xdownscale.downscaling.geometry import Domain
from xdownscale.downscaling.learned import Learned
from xdownscale.downscaling.tiling import EVERYTHING, Part, TileFunction
from xdownscale.errors import ModelError
from xdownscale.networks.pieces import joined
from xdownscale.networks.stencils import blur, fill, smooth_subcells
from xdownscale.networks.terrain_features import Damping, damped, fitted_lapse_rate, network_kind
from xdownscale.networks.tile import Points, Tile, lazily

_PIXELS = {"cpu": 1 << 17, "cuda": 1 << 22}  # given to the module at a time, outside training


def add_corrections(guesses: Mapping[str, Tensor], output: Tensor) -> dict[str, Tensor]:
    """First guesses with a module's output added: kelvins, and a change of ``log(1 + mm)``."""
    return {name: _corrected(name, guess, output) for name, guess in guesses.items()}


def _corrected(name: str, guess: Tensor, output: Tensor) -> Tensor:
    warming, wetting = output.float().unbind(1)
    if network_kind(name) == "rain":
        return (guess.log1p() + wetting.clamp(max=5)).expm1().relu()
    return guess + warming


def corrections_between(guesses: Mapping[str, Tensor], fields: Mapping[str, Tensor]) -> Tensor:
    """The output that would turn first guesses into ``fields``; 0 for a variable that is absent."""
    warming = wetting = torch.zeros_like(next(iter(guesses.values())))
    for name, guess in guesses.items():
        if network_kind(name) == "rain":
            wetting = fields[name].log1p() - guess.log1p()
        else:
            warming = fields[name] - guess
    return torch.stack([warming, wetting], dim=1)


def _channels(contrast: Tensor, rain: Tensor, rise: Tensor, valid: Tensor) -> Tensor:
    return torch.stack([contrast / 2, rain.log1p(), rise / 200], dim=1).mul_(valid)


class ImageDownscaler(Learned):
    """Corrects a smooth first guess with a module that sees three fine-grid channels.

    Attributes
    ----------
    reach
        How many points away an input can affect an output.
    elevation
        Whether the module is shown the fine terrain.
    damping
        How temperatures from a real model are damped. None leaves them as the module made them.
    """

    reach: int
    elevation: bool = True
    damping: Damping | None = None

    @property
    def module(self) -> nn.Module:
        """The part of the network that makes the corrections."""
        return self.network

    def _halo(self, coarse: CoarseFields, domain: Domain) -> int:
        return self.reach

    def _prepare(self, tile: Tile) -> TileFunction:
        def predict(coarse: CoarseFields) -> Iterator[tuple[str, Part, Points]]:
            for inputs, guesses in self._first_guesses(tile, coarse):
                output = self._run_module(inputs)
                for name, guess in guesses.items():
                    values = lazily(partial(_corrected, name), guess, output)
                    if tile.noisy and self.damping and network_kind(name) == "temperature":
                        cells = tile.tensor(coarse.values[name])
                        rate = lapse_rate(coarse.specs[name])
                        values = damped(tile, cells, values, self.damping, rate)
                    yield name, EVERYTHING, values

        return predict

    def _first_guesses(
        self, tile: Tile, coarse: CoarseFields
    ) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
        """The module's input, and the first guesses that it corrects, for each call of it.

        There is one call for each temperature variable, and rain is corrected in the first.
        """
        given = {name: tile.tensor(values) for name, values in coarse.values.items()}
        rise = (tile.rise * self.elevation).expand(coarse.size, -1, -1)
        nothing = rise.new_zeros(()).expand_as(rise)
        guesses = {
            k: tile.smooth(fill(v)).relu_() for k, v in given.items() if network_kind(k) == "rain"
        }
        rain = next(iter(guesses.values()), nothing)

        def channels(contrast: Points) -> Tensor:
            return tile.pointwise(_channels, contrast, rain, rise, tile.valid.float())

        temperatures = [name for name in given if network_kind(name) == "temperature"]
        if not temperatures:
            yield channels(nothing), guesses
        for name in temperatures:
            cells = fill(given[name])
            contrast = smooth_subcells(cells - blur(cells, torch.ones_like(cells[:1]), 2))
            slope = tile.sampler(-fitted_lapse_rate(tile, given[name]))
            guess = tile.update(tile.smooth(cells), Tensor.addcmul_, slope, rise)
            yield channels(tile.sampler(contrast)), {**guesses, name: guess}
            guesses = {}

    def _run_module(self, inputs: Tensor) -> Tensor:
        """The module's output. Outside training, it is given a few fields at a time."""
        step = _PIXELS.get(inputs.device.type, _PIXELS["cpu"]) // inputs[0, 0].numel()
        parts = inputs.split(len(inputs) if torch.is_grad_enabled() else max(1, step))
        return joined(map(self._checked_output, parts), 0, len(inputs))

    def _checked_output(self, inputs: Tensor) -> Tensor:
        output = self.module(inputs)
        if output.shape != (len(inputs), 2, *inputs.shape[2:]):
            raise ModelError(
                f"The module turned {tuple(inputs.shape)} into {tuple(output.shape)}; expected "
                "(batch, 3, height, width) to give (batch, 2, height, width). Pad its convolutions."
            )
        return output


class TorchDownscaler(ImageDownscaler):
    """Your own module as a downscaler: it trains, saves, tiles and compares like the others.

    The module takes float32 ``(batch, 3, height, width)`` on the fine grid, with rows running
    north and columns east, of any size. The channels are:

    0. the interpolated temperature, less its mean over the 5 x 5 coarse cells around, over 2 K;
    1. ``log(1 + mm)`` of the interpolated rain;
    2. the height above the coarse cells' smooth surface, over 200 m.

    A variable that is absent, and a point with no height, are 0. It returns
    ``(batch, 2, height, width)``: kelvins to add to the first guess (interpolation, with the lapse
    rate that the coarse cells show), and an amount to add to channel 1.

    Parameters
    ----------
    module
        The network, trained or not; ``fit`` trains it in place. A saved file holds its weights but
        not its code, so load with ``xd.load_model(path, module=...)``.
    reach
        How many points away an input can affect an output: 1 for each 3 x 3 convolution. Tiles
        overlap by this much. They agree exactly if the module has no strides or global statistics.

    Examples
    --------
    >>> import torch, xdownscale as xd
    >>> model = xd.TorchDownscaler(torch.nn.Conv2d(3, 2, 3, padding=1), reach=1)
    >>> model.fit(None, xd.load_sample("idaho-heat"), max_steps=5).history.step.values[-1].item()
    5
    """

    learned = frozenset(Learned.kinds)  # the module may have been trained elsewhere, on either

    def __init__(self, module: nn.Module, *, reach: int) -> None:
        if not isinstance(module, nn.Module) or reach < 0:
            raise ModelError("TorchDownscaler takes a torch.nn.Module, and a reach of 0 or more.")
        self.network, self.reach = module, int(reach)

    def settings(self) -> dict[str, Any]:
        return {"reach": self.reach}

    @classmethod
    def from_stored(
        cls, settings: Mapping[str, Any], state: Mapping[str, np.ndarray], **options: Any
    ) -> Self:
        if "module" not in options:
            raise ModelError(
                "This file holds the weights of a user's own network, but not its code. Load it "
                "with xd.load_model(path, module=YourNetwork())."
            )
        return super().from_stored(settings, state, **options)
