"""The E-TEPS generator and discriminator, an SRGAN that works on the fine grid."""

import torch
from torch import Tensor, nn

from xdownscale.networks.kernels import is_cpu_inference
from xdownscale.networks.pieces import InStrips

_STRIP_POINTS = 1 << 16


def _convolution(inputs: int, outputs: int, size: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions, added to their input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = _convolution(width, width, 3), _convolution(width, width, 3)
        self.layers = nn.Sequential(first, nn.LeakyReLU(0.2, inplace=True), second)

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.layers(features), alpha=0.5)


class Generator(nn.Module):
    """From temperature, rain and terrain to corrections of temperature and rain."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.first = nn.Sequential(_convolution(3, width, 9), nn.PReLU(width))
        self.blocks = nn.Sequential(*(ResidualBlock(width) for _ in range(blocks)))
        self.merge = _convolution(width, width, 3)
        last = _convolution(width, 2, 9)
        self.last = nn.Sequential(_convolution(width, width, 3), nn.PReLU(width), last)
        for parameter in last.parameters():  # untrained, it corrects nothing
            nn.init.zeros_(parameter)
        self.reach = 10 + 2 * blocks

    def forward(self, inputs: Tensor) -> Tensor:
        """A CPU takes each strip of rows through all the layers, so it holds no whole features."""
        size = inputs.shape[-2]
        rows = max(_STRIP_POINTS // inputs[:, 0, 0].numel(), 4 * self.reach)
        strips = inputs.tensor_split(max(size // rows, 1) if is_cpu_inference(inputs) else 1, -2)
        first, last = InStrips(self.first, 4), InStrips(self.last, 5)
        middle = [*(InStrips(block, 2) for block in self.blocks), InStrips(self.merge, 1)]
        made, waiting = [], None
        for number, strip in enumerate(strips, 1):
            is_last = number == len(strips)
            features = deep = first(strip, is_last=is_last)
            for layers in middle:
                deep = layers(deep, is_last=is_last)
            features = features if waiting is None else torch.cat([waiting, features], -2)
            features, waiting = features.tensor_split([deep.shape[-2]], -2)
            made.append(last(deep.add_(features), is_last=is_last))
        return 0.5 * torch.cat(made, -2)


class CorrectionDiscriminator(nn.Sequential):
    """For each patch, the logit that two corrections are the truth's, given the three inputs."""

    def __init__(self, width: int) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in ((5, width), (width, width), (width, 2 * width)):
            layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.LeakyReLU(0.2)]
        super().__init__(*layers, _convolution(2 * width, 1, 3))


class Adversaries(nn.Module):
    """The two networks, which are trained, stored and fine-tuned together."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.generator, self.discriminator = (
            Generator(width, blocks),
            CorrectionDiscriminator(width),
        )
