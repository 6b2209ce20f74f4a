"""The E-TEPS generator and discriminator, an SRGAN that works on the fine grid."""

from torch import Tensor, nn

from xdownscale.networks.pieces import in_strips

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
        features = deep = _by_strips(self.first, inputs, 4)
        for block in self.blocks:
            deep = _by_strips(block, deep, 2)
        merged = _by_strips(self.merge, deep, 1).add_(features)
        return 0.5 * _by_strips(self.last, merged, 5)


def _by_strips(layers: nn.Module, image: Tensor, reach: int) -> Tensor:
    """A few layers at a time, on strips that fit the cache and that overlap little."""
    return in_strips(layers, image, reach, max(_STRIP_POINTS // image[:, 0, 0].numel(), 24 * reach))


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
