"""The layers that the networks of temperature, wind and rain have in common."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from xdownscale.networks.kernels import dense, is_cpu_inference
from xdownscale.networks.tile import Tile

HIDDEN = 64  # features of a cell

Keys = NDArray[np.uint64]


class Linear(nn.Linear):
    """A dense layer that takes the device's fastest route."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim == 2 and input.T.is_contiguous() and is_cpu_inference(input):
            return dense(self.weight, input).add_(self.bias[:, None]).T  # stays feature by feature
        return dense(input, self.weight, self.bias)


def perceptron(inputs: int, width: int) -> nn.Sequential:
    """Two hidden layers."""
    return nn.Sequential(
        Linear(inputs, width), nn.SiLU(inplace=True), Linear(width, width), nn.SiLU(inplace=True)
    )


def outputs(hidden: Tensor, *layers: nn.Linear) -> Tensor:
    """The layers' outputs together (B, outputs, h, w), from ``hidden`` (B, h, w, features)."""
    weight, bias = (torch.cat([getattr(x, part) for x in layers]) for part in ("weight", "bias"))
    out = dense(weight, hidden.flatten(0, 2)).float().add_(bias[:, None])
    return out.unflatten(1, hidden.shape[:3]).transpose(0, 1)


def head(inputs: int, width: int) -> nn.Linear:
    """An output layer that starts at zero, so that an untrained network gives plain physics."""
    layer = Linear(inputs, width)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def scales(tile: Tile) -> list[float]:
    """The ratio and the spacing, held within the range that the shipped weights saw."""
    ratio, spacing = min(max(tile.ratio, 2), 24), min(max(tile.spacing, 1.5), 12)
    return [math.log(ratio / 8), math.log(spacing / 3)]


def with_scales(features: list[Tensor], tile: Tile) -> Tensor:
    """Groups of features that broadcast to (n, B, h, w), and the scales, along a last axis."""
    groups = [*features, features[0].new_tensor(scales(tile)).view(2, 1, 1, 1)]
    return torch.cat([x.expand(-1, *features[0].shape[1:]) for x in groups]).movedim(0, -1)
