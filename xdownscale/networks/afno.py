"""FourCastNet's networks: the adaptive Fourier neural operator (AFNO), and rain on top of it.

Parameters have the names and shapes of the published checkpoints (Pathak et al., 2022).
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from xdownscale.errors import ModelError
from xdownscale.networks.fourier import FourierBasis, fourier_basis
from xdownscale.networks.kernels import dense, packed, recomputed, working_type

NORM_EPSILON = 1e-6
_CHUNK = 1080  # tokens at a time on a CPU, so that the MLP's hidden layer stays in the cache


@dataclass(frozen=True)
class AFNOConfig:
    """The sizes of an AFNO. The defaults are those of the published 20-channel backbone."""

    in_channels: int = 20
    out_channels: int = 20
    rows: int = 720
    columns: int = 1440
    patch_rows: int = 8
    patch_columns: int = 8
    width: int = 768
    hidden: int = 3072
    depth: int = 12
    groups: int = 8
    shrinkage: float = 0.01
    kept_fraction: float = 1.0

    def __post_init__(self) -> None:
        if self.rows % self.patch_rows or self.columns % self.patch_columns:
            raise ModelError(
                f"A grid of {self.rows} x {self.columns} is not a whole number of patches of "
                f"{self.patch_rows} x {self.patch_columns}. Change one or the other."
            )
        if self.width % self.groups:
            raise ModelError(f"width={self.width} must be a multiple of groups={self.groups}.")
        if not 1 / (self.patches[0] // 2 + 1) <= self.kept_fraction <= 1:
            raise ModelError(
                f"kept_fraction={self.kept_fraction} must keep at least one mode, and be at most 1."
            )

    @property
    def patches(self) -> tuple[int, int]:
        """The rows and columns of the grid of patches."""
        return self.rows // self.patch_rows, self.columns // self.patch_columns


def _blank(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, dtype=torch.float32, device="meta"))


class _Affine(nn.Module):
    """A weight and a bias. PyTorch's own layers would draw on the global random state."""

    def __init__(self, *shape: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = _blank(*shape)
        self.bias = _blank(shape[0]) if bias else None


class _Norm(_Affine):
    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, NORM_EPSILON)


class _MLP(nn.Module):
    def __init__(self, config: AFNOConfig) -> None:
        super().__init__()
        self.fc1 = _Affine(config.hidden, config.width)
        self.fc2 = _Affine(config.width, config.hidden)

    def forward(self, x: Tensor, weights: list[Tensor] | None = None) -> Tensor:
        first, second = weights or (self.fc1.weight, self.fc2.weight)
        return dense(dense(x, first, self.fc1.bias, gelu=True), second, self.fc2.bias)


class _Filter(nn.Module):
    """Mixes tokens over the globe: one small complex MLP, applied to every kept Fourier mode.

    Its three stages are apart, as the first and last can be done on a few rows at a time. Tokens
    are (column, row, channel), and a zonal spectrum is (group, wavenumber and part, row, channel).
    """

    def __init__(self, config: AFNOConfig) -> None:
        super().__init__()
        self.config = config
        size = config.width // config.groups
        self.w1 = _blank(2, config.groups, size, size)
        self.b1 = _blank(2, config.groups, size)
        self.w2 = _blank(2, config.groups, size, size)
        self.b2 = _blank(2, config.groups, size)

    def forward(self, x: Tensor) -> Tensor:
        """Filter whole samples, (batch, row, column, channel)."""
        spectra = self.zonal(x.permute(2, 0, 1, 3).flatten(1, 2)).unflatten(2, x.shape[:2])
        spectra = self.mix(spectra.transpose(1, 2)).transpose(1, 2)
        return self.zonal_inverse(spectra.flatten(2, 3)).unflatten(1, x.shape[:2]).movedim(0, 2)

    def zonal(self, tokens: Tensor) -> Tensor:
        """The zonal spectrum of some rows of tokens."""
        spectrum = dense(self._basis.zonal, tokens.flatten(1).T)
        return spectrum.view(len(spectrum), tokens.shape[1], self.config.groups, -1).movedim(2, 0)

    def mix(self, spectrum: Tensor, groups: slice = slice(None)) -> Tensor:
        """Filter the zonal spectrum of all rows, for some groups of channels."""
        meridional, size = self._basis.meridional, spectrum.shape[-1]
        waves = spectrum.reshape(-1, meridional.shape[1], size)
        z = (meridional.expand(len(waves), -1, -1) @ waves).view(len(spectrum), -1, 2 * size)
        z = _complex_layer(z, self.w1[:, groups], self.b1[:, groups]).relu_()
        z = _complex_layer(z, self.w2[:, groups], self.b2[:, groups])
        z = functional.softshrink(z, self.config.shrinkage).view(len(waves), -1, size)
        return (meridional.T.expand(len(waves), -1, -1) @ z).view(spectrum.shape)

    def zonal_inverse(self, spectrum: Tensor) -> Tensor:
        """The rows of tokens that have this zonal spectrum."""
        tokens = dense(self._basis.zonal_inverse, spectrum.movedim(0, 2).flatten(1).T)
        return tokens.view(len(tokens), -1, self.config.width)

    @property
    def _basis(self) -> FourierBasis:
        config, like = self.config, self.w1
        return fourier_basis(*config.patches, config.kept_fraction, like.device, like.dtype)


def _complex_layer(z: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Each group's (part, group, in, out) weights, on its vectors of [real, imaginary]."""
    real, imaginary = weight.mT
    matrix = torch.cat([torch.cat([real, -imaginary], 2), torch.cat([imaginary, real], 2)], 1)
    shift = torch.cat(bias.unbind(), 1)
    if len(z) == 1:
        return dense(z[0], matrix[0], shift[0])[None]
    return torch.baddbmm(shift[:, None], z, matrix.mT)


class _FourierBlock(nn.Module):
    def __init__(self, config: AFNOConfig) -> None:
        super().__init__()
        self.norm1 = _Norm(config.width)
        self.filter = _Filter(config)
        self.norm2 = _Norm(config.width)
        self.mlp = _MLP(config)

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm1(tokens)
        tokens = tokens + normed + self.filter(normed)  # the published network has both skips
        return tokens + self.mlp(self.norm2(tokens))

    def update(self, bands: Iterable[Tensor], spectrum: Tensor) -> Iterator[Tensor]:
        """:meth:`forward` in place, on the bands of rows that make one sample.

        Each band is yielded as soon as it is done, so that the next block finds it in the cache.
        The blocks can share ``spectrum``: a band's rows of it are read before it is yielded.
        """
        held, first = [], 0
        for band in bands:
            normed, rows = self.norm1(band), spectrum[:, :, first : first + band.shape[1]]
            held.append((band.add_(normed), rows.copy_(self.filter.zonal(normed))))
            first += band.shape[1]
        if len(held) == 1:
            held = [(band, self.filter.mix(spectrum))]
        else:
            for group, part in enumerate(spectrum.split(1)):
                part.copy_(self.filter.mix(part, slice(group, group + 1)))
        count = held[0][0].shape[:2].numel()
        weights = [packed(layer.weight, count) for layer in (self.mlp.fc1, self.mlp.fc2)]
        for band, rows in held:
            band += self.filter.zonal_inverse(rows)
            yield band.add_(self.mlp(self.norm2(band), weights))


class _Network(nn.Module):
    """A network that has no values until it is given :meth:`load` or :meth:`initialize`."""

    config: AFNOConfig

    def load(self, state: Mapping[str, Tensor]) -> Self:
        """Take a float32 copy of ``state``, which must have exactly this network's parameters."""
        shapes = {name: tuple(value.shape) for name, value in self.named_parameters()}
        faults = [f"{name} is missing" for name in shapes if name not in state]
        for name, value in state.items():
            if name not in shapes:
                faults.append(f"{name} is not expected")
            elif tuple(value.shape) != shapes[name]:
                faults.append(f"{name} has shape {tuple(value.shape)}, not {shapes[name]}")
            elif not value.sum(dtype=torch.float32).isfinite():
                faults.append(f"{name} is not finite")
        if faults:
            more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
            raise ModelError(
                f"The weights do not fit the network: {'; '.join(faults[:5])}{more}. "
                "Use a complete FourCastNet (AFNO) checkpoint."
            )
        copies = {
            name: value.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
            for name, value in state.items()
        }
        self.load_state_dict(copies, assign=True)
        return self

    def initialize(self, seed: int) -> Self:
        """Draw random starting values, for training or timing. They have no forecast skill."""
        generator = torch.Generator().manual_seed(seed)
        state = {}
        for name, blank in self.named_parameters():
            value = state[name] = torch.zeros(blank.shape, dtype=torch.float32)
            if name.endswith(("norm1.weight", "norm2.weight")):
                value.fill_(1)
            elif not name.endswith("bias"):
                value.normal_(std=0.02, generator=generator)
        self.load_state_dict(state, assign=True)
        return self


class AFNO(_Network):
    """Maps normalised global fields, (batch, channel, row, column), to others on the same grid.

    Make one with ``AFNO(config).load(state)`` or ``AFNO(config).initialize(seed)``. Under
    ``torch.no_grad()`` it works in place; otherwise it is differentiable, and with ``recompute``
    set it keeps only each block's input for the backward pass.
    """

    recompute = False

    def __init__(self, config: AFNOConfig) -> None:
        super().__init__()
        self.config = config
        patch = (config.patch_rows, config.patch_columns)
        self.pos_embed = _blank(1, config.patches[0] * config.patches[1], config.width)
        self.patch_embed = nn.ModuleDict(
            {"proj": _Affine(config.width, config.in_channels, *patch)}
        )
        self.blocks = nn.ModuleList(_FourierBlock(config) for _ in range(config.depth))
        self.head = _Affine(patch[0] * patch[1] * config.out_channels, config.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """One pass; ``x`` is left as it is."""
        if self.pos_embed.is_meta:
            raise ModelError("This network has no weights yet. Call load() or initialize().")
        if not torch.is_grad_enabled():
            return self._infer(x)
        tokens = self.embed(x)
        for block in self.blocks:
            tokens = recomputed(block, tokens) if self.recompute else block(tokens)
        return self.unembed(tokens)

    def embed(self, x: Tensor, rows: slice = slice(None)) -> Tensor:
        """From fields to the tokens of some rows of patches, (batch, row, column, width)."""
        config, layer = self.config, self.patch_embed["proj"]
        assert isinstance(layer, _Affine)
        patches = x.unflatten(3, (-1, config.patch_columns)).unflatten(2, (-1, config.patch_rows))
        patches = patches[:, :, rows].permute(0, 2, 4, 1, 3, 5).flatten(3)
        position = self.pos_embed.view(*config.patches, -1)[rows]
        return dense(patches, layer.weight.flatten(1), layer.bias) + position

    def unembed(self, tokens: Tensor) -> Tensor:
        """From rows of tokens back to fields. There is no final norm."""
        config = self.config
        patches = dense(tokens, self.head.weight).to(tokens.dtype)
        patches = patches.unflatten(3, (config.patch_rows, config.patch_columns, -1))
        return patches.permute(0, 5, 1, 3, 2, 4).flatten(4).flatten(2, 3)

    def _infer(self, x: Tensor) -> Tensor:
        """:meth:`forward` without gradients: in place, and on a CPU in bands that fit the cache.

        Under autocast, the fields are still read and written in float32.
        """
        config, (rows, columns), device = self.config, self.config.patches, x.device.type
        height = max(1, _CHUNK // columns) if device == "cpu" else rows
        cuts = [slice(first, first + height) for first in range(0, rows, height)]
        y = x.new_empty(len(x), config.out_channels, *x.shape[2:])
        waves = len(fourier_basis(rows, columns, config.kept_fraction, x.device, x.dtype).zonal)
        shape = (config.groups, waves, rows, config.width // config.groups)
        spectrum = x.new_empty(shape, dtype=working_type(x))
        for sample, result in zip(x.split(1), y.split(1), strict=True):
            with torch.autocast(device, enabled=False):
                bands: Iterable[Tensor] = [
                    self.embed(sample, cut)[0].transpose(0, 1).contiguous() for cut in cuts
                ]
            for block in self.blocks:
                assert isinstance(block, _FourierBlock)
                bands = block.update(bands, spectrum)
            for band, part in zip(bands, result.split(height * config.patch_rows, 2), strict=True):
                with torch.autocast(device, enabled=False):
                    part.copy_(self.unembed(band.transpose(0, 1)[None]))
        return y


class PrecipitationAFNO(_Network):
    """An :class:`AFNO` with one output, smoothed and clipped: ``log(1 + rain / 0.01 mm)``."""

    def __init__(self, config: AFNOConfig) -> None:
        super().__init__()
        if config.out_channels != 1:
            raise ModelError(
                f"A precipitation network has one output channel; found {config.out_channels}."
            )
        self.config = config
        self.backbone = AFNO(config)
        self.conv = _Affine(1, 1, 3, 3)

    def forward(self, x: Tensor) -> Tensor:
        """One pass, giving (batch, 1, row, column)."""
        y = functional.pad(self.backbone(x), (1, 1, 0, 0), mode="circular")
        y = functional.pad(y, (0, 0, 1, 1))
        rows, columns = x.shape[2:]
        # Nine shifted copies: a GPU would run a convolution in reduced precision by default.
        terms = (
            self.conv.weight[0, 0, i, j] * y[..., i : i + rows, j : j + columns]
            for i in range(3)
            for j in range(3)
        )
        assert self.conv.bias is not None
        return functional.relu(sum(terms, start=self.conv.bias))
