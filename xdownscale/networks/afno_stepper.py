"""An AFNO that can be trained from scratch on a short record, on any grid."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from xdownscale.networks.afno import AFNO, AFNOConfig

_HALO = 2  # cells beyond a patch that its token sees


class Stepper(nn.Module):
    """Predicts the change over one step, with FourCastNet's blocks and a few local terms.

    AFNO's filter treats all Fourier modes alike, so it takes decades of data to learn that weather
    moves to the next patch. Here patches overlap, and a 3 x 3 stencil mixes each channel of the
    tokens before each block. The grid is padded to whole patches.

    Parameters
    ----------
    config
        Its ``in_channels`` count the ``moving`` ones, which come first, and the forcings.
    moving
        The number of channels that hold weather.
    periodic
        Whether the columns go round the globe.
    """

    def __init__(self, config: AFNOConfig, moving: int, periodic: bool) -> None:
        super().__init__()
        self.config, self.periodic = config, periodic
        self.afno = AFNO(config)
        window = (config.patch_rows + 2 * _HALO, config.patch_columns + 2 * _HALO)
        self.overlap = nn.Parameter(torch.zeros(config.width, moving, *window))
        self.stencils = nn.ParameterList(
            torch.zeros(config.width, 1, 3, 3) for _ in range(config.depth + 1)
        )

    def initialize(self, seed: int) -> Self:
        """Draw starting values with which the network predicts no change."""
        generator = torch.Generator().manual_seed(seed + 1)
        self.afno.initialize(seed)
        with torch.no_grad():
            for name, value in self.named_parameters():
                if name.endswith(("pos_embed", "head.weight")):
                    value.zero_()
                elif value.ndim > 1 and "filter" not in name:
                    gain = 0.3 if "stencils" in name else 0.7
                    value.normal_(std=gain / math.sqrt(value[0].numel()), generator=generator)
        return self

    def groups(self) -> list[dict[str, Any]]:
        """Parameter groups with relative rates. What each place learns alone decays the most."""
        matrices, others = [], []
        for name, value in self.named_parameters():
            if value.ndim == 1 or "filter" in name:
                others.append(value)
            elif value is not self.afno.pos_embed:
                matrices.append(value)
        return [
            {"params": matrices, "lr": 1.0, "weight_decay": 0.1, "rotate": True},
            {"params": [self.afno.pos_embed], "lr": 0.25, "weight_decay": 2.0},
            {"params": others, "lr": 1.0},
        ]

    def forward(self, x: Tensor) -> Tensor:
        """From (batch, in_channels, row, column) to (batch, out_channels, row, column)."""
        config, (rows, columns) = self.config, x.shape[2:]
        x = self._padded(x, 0, config.rows - rows, config.columns - columns)
        wide = self._padded(x[:, : self.overlap.shape[1]], _HALO, _HALO, _HALO)
        wide = wide.contiguous(memory_format=torch.channels_last)
        seen = functional.conv2d(
            wide, self.overlap, stride=(config.patch_rows, config.patch_columns)
        )
        tokens = self.afno.embed(x) + seen.permute(0, 2, 3, 1)
        for block, stencil in zip(self.afno.blocks, self.stencils, strict=False):
            tokens = block(self._mixed(tokens, stencil))
        return self.afno.unembed(self._mixed(tokens, self.stencils[-1]))[..., :rows, :columns]

    def _padded(self, x: Tensor, before: int, below: int, beyond: int) -> Tensor:
        mode = "circular" if self.periodic else "replicate"
        x = functional.pad(x, (before, beyond, 0, 0), mode=mode)
        return functional.pad(x, (0, 0, before, below), mode="replicate")

    def _mixed(self, tokens: Tensor, stencil: Tensor) -> Tensor:
        wrapped = tokens
        if self.periodic:
            wrapped = torch.cat([tokens[:, :, -1:], tokens, tokens[:, :, :1]], 2)
        near = functional.conv2d(
            wrapped.permute(0, 3, 1, 2),
            stencil,
            padding=(1, int(not self.periodic)),
            groups=len(stencil),
        )
        return tokens + near.permute(0, 2, 3, 1)
