"""The winds of a batch through the terrain network: speed, components and gusts together."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from xdownscale.downscaling.base import CoarseFields
from xdownscale.networks.stencils import blur, fill
from xdownscale.networks.terrain_features import COMPONENTS, SPEED, Damping, sun_features
from xdownscale.networks.terrain_maps import Maps
from xdownscale.networks.tile import Sampler, Tile
from xdownscale.networks.wind import WindNetwork


def _softened(tile: Tile, cells: Tensor, damping: Damping) -> Sampler:
    """A real model's cells, drawn toward their neighbours and interpolated."""
    near = blur(cells.nan_to_num(), cells.isfinite().float(), 1)
    return tile.sampler(fill(cells.lerp(near, damping.smoothing)))


def _lessened(speed: Tensor, components: Tensor, length: Tensor) -> Tensor:
    return speed * (torch.hypot(*components) / (length + 1e-6)).clamp(max=1)


def _vector(share: float, direction: Tensor, change: Tensor, speed: Tensor) -> Tensor:
    """The two components, and the length of their vector."""
    east, north = (direction + share * change) * speed
    return torch.stack([east, north, (east * east + north * north + 1e-12).sqrt()])


def wind_guesses(
    network: WindNetwork,
    tile: Tile,
    maps: Maps,
    coarse: CoarseFields,
    damping: Mapping[str, Damping],
) -> dict[str, tuple[Tensor, Tensor]]:
    """The best guess of each wind in ``coarse``, and the network's features in each cell.

    A speed that comes with its components stays the length of their vector. A real model's winds
    get the ``damping`` of ``"wind"`` or of ``"gust"``.
    """
    cells = {name: tile.tensor(values) for name, values in coarse.values.items()}

    def sun(name: str) -> Tensor:
        return tile.tensor(sun_features(coarse.days[name], "mean", tile.centres))

    def speed(name: str, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gust = coarse.specs[name].quantity.at_least == SPEED
        smooth, factor, hidden = network.speed(tile, maps, values, sun(name), gust=gust)
        own, power = damping["gust" if gust else "wind"], 1.0
        if tile.noisy:  # the spline would sharpen the cells' errors
            smooth, power = tile.pointwise(torch.relu, _softened(tile, values, own)), own.share
        return tile.pointwise(lambda x, y: x * (power * y).exp(), smooth, factor), factor, hidden

    guesses = {}
    if set(COMPONENTS) <= cells.keys():
        first, parts = COMPONENTS[0], torch.stack([cells.pop(name) for name in COMPONENTS])
        length = torch.hypot(*parts)
        given = cells.pop(SPEED, length)
        fine, factor, hidden = speed(first, torch.where(given.isnan(), length, given))
        direction, change = network.vector(tile, maps, parts, fine, factor, sun(first))
        if tile.noisy:  # between cells whose winds disagree, there is less of it
            softened = (_softened(tile, x, damping["wind"]) for x in (parts, length))
            fine = tile.pointwise(_lessened, fine, *softened)
        share = damping["wind"].share if tile.noisy else 1.0
        winds = tile.pointwise(partial(_vector, share), direction, change, fine)
        guesses = {name: (x, hidden) for name, x in zip((*COMPONENTS, SPEED), winds, strict=True)}
        if SPEED in coarse.values and (lost := length.isnan() & given.isfinite()).any():
            guesses[SPEED] = torch.where(tile.spread(lost.float()) > 0, fine, winds[2]), hidden
    for name, values in cells.items():
        if name in COMPONENTS:  # without the other, the terrain's effect is unknown
            hidden = speed(name, values.abs())[2]
            guesses[name] = tile.sample(fill(values)), hidden
        else:
            guesses[name] = speed(name, values)[::2]
    return {name: guesses[name] for name in coarse.values}
