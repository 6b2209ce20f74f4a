"""The winds of a batch through the terrain network: speed, components and gusts together."""

import torch
from torch import Tensor

from xdownscale.downscaling.coarse import CoarseFields
from xdownscale.networks.stencils import blur, fill
from xdownscale.networks.terrain_features import COMPONENTS, SPEED, sun_features
from xdownscale.networks.terrain_maps import Maps
from xdownscale.networks.terrain_surface import WindNetwork
from xdownscale.networks.tile import Tile

_TRUST = 0.7  # of the terrain's effect on a real model's wind. Its gusts take all of it.
_SMOOTHING = 0.5  # of the way from a real model's cell to the mean of the cells round it


def _softened(tile: Tile, cells: Tensor) -> Tensor:
    """A real model's cells, drawn toward their neighbours and interpolated."""
    near = blur(cells.nan_to_num(), cells.isfinite().float(), 1)
    return tile.sample(fill(cells.lerp(near, _SMOOTHING)))


def wind_guesses(
    network: WindNetwork, tile: Tile, maps: Maps, coarse: CoarseFields
) -> dict[str, tuple[Tensor, Tensor]]:
    """The best guess of each wind in ``coarse``, and the network's features in each cell.

    A speed that comes with its components stays the length of their vector.
    """
    cells = {name: tile.tensor(values) for name, values in coarse.values.items()}
    share = _TRUST if tile.noisy else 1.0

    def sun(name: str) -> Tensor:
        return tile.tensor(sun_features(coarse.days[name], "mean", tile.centres))

    def speed(name: str, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gust = coarse.specs[name].quantity.at_least == SPEED
        smooth, factor, hidden = network.speed(tile, maps, values, sun(name), gust=gust)
        if tile.noisy:  # the spline would sharpen the cells' errors
            smooth = _softened(tile, values).relu()
        return smooth * (factor if gust else share * factor).exp(), factor, hidden

    guesses = {}
    if set(COMPONENTS) <= cells.keys():
        first, parts = COMPONENTS[0], torch.stack([cells.pop(name) for name in COMPONENTS])
        length = torch.hypot(*parts)
        given = cells.pop(SPEED, length)
        fine, factor, hidden = speed(first, torch.where(given.isnan(), length, given))
        direction, change = network.vector(tile, maps, parts, fine, factor, sun(first))
        if tile.noisy:  # between cells whose winds disagree, there is less of it
            kept = torch.hypot(*_softened(tile, parts)) / (_softened(tile, length) + 1e-6)
            fine = fine * kept.clamp(max=1)
        east, north = fine * (direction + share * change)
        winds = (east, north, (east * east + north * north + 1e-12).sqrt())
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
