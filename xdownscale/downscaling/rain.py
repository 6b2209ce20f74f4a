"""Rain through the terrain network, or past it where its data had nothing to teach."""

import torch
from torch import Tensor

from xdownscale.networks.rain import RainNetwork
from xdownscale.networks.stencils import fill, rain_root
from xdownscale.networks.terrain_maps import Maps
from xdownscale.networks.tile import Tile

#: The spacing in km of the cells and of the points, beyond which what was learned fades. It is gone
#: at twice these. A fit to coarser data raises them.
USUAL_SCALES = (60.0, 5.0)
_STEEPEST = 400.0  # m: the terrain's effect fades likewise beyond this spread of heights in a cell
_FLATTEST = 60.0  # m: and, for a real model, under this one, as a plain lifts no air
_STEADY_BOOST = 0.3  # the most that the terrain adds to a real model's rain, or takes from it
_STEADY_RAIN = 10.0, 24.0  # mm and hours


def _interpolated(tile: Tile, cells: Tensor) -> Tensor:
    return tile.sample(rain_root(cells)).relu_().square_()


def rain_guess(
    network: RainNetwork,
    tile: Tile,
    maps: Maps,
    cells: Tensor,
    hours: Tensor,
    scales: tuple[float, float] | None,
    *,
    features: bool,
) -> tuple[Tensor, Tensor]:
    """The best guess (B, H, W) and, if they are wanted, the ``features`` of each field's cells.

    A real model's showers are seldom in the right place, so they are not sharpened. They are
    interpolated and given the terrain's effect on steady rain, which is the same for any interval.
    ``scales`` are the spacings that the network serves; None leaves all to it, for any input.
    """
    cells = fill(cells)
    if scales is None:
        smooth, boost, hidden = network(tile, maps, cells, hours)
        return smooth * (1 + boost), hidden
    spacings = tile.spacing * tile.ratio, tile.spacing
    share, fine = (min(max(2 - x / most, 0), 1) for x, most in zip(spacings, scales, strict=True))
    relief = tile.filled_relief
    effect = tile.sample((2 - relief / _STEEPEST).clamp(0, 1) * share * fine)
    if share and not tile.noisy:
        smooth, boost, hidden = network(tile, maps, cells, hours)
        if share < 1:
            smooth = smooth.lerp(_interpolated(tile, cells), 1 - share)
        return smooth * (1 + boost * effect), hidden
    amount, window = _STEADY_RAIN
    effect = effect * tile.sample((relief / _FLATTEST).clamp(0, 1))
    _, boost, hidden = network(
        tile, maps, torch.full_like(cells[:1], amount), 0 * hours[:1] + window
    )
    best = _interpolated(tile, cells) * (
        1 + effect * _STEADY_BOOST * (boost / _STEADY_BOOST).tanh()
    )
    return best, network.read(tile, cells, hours)[0] if features else hidden
