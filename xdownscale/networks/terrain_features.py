"""What the terrain network reads from the coarse cells: the sun, and local regressions."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from xdownscale._support import Array
from xdownscale.fields.atmosphere import LAPSE_RATE, sun_height
from xdownscale.fields.quantities import quantity_named
from xdownscale.grids.grid import Grid
from xdownscale.networks.stencils import blur, departure, fill
from xdownscale.networks.tile import Points, Sampler, Tile, lazily

#: The quantities that the networks know, with their extremes, and what they call each kind.
KINDS = {"t2m": "temperature", "tp": "rain", "d2m": "dew"}
SPEED, COMPONENTS = "si10", ("u10", "v10")
KINDS |= dict.fromkeys((SPEED, *COMPONENTS, "gust"), "wind")
RADII = (1, 3, 6)  # of the windows in which slopes are fitted, in cells
_SUN_LAG = 3 / 24  # days by which the ground's warmth follows the sun
_USUAL_WINDOW = 3.0  # hours, for rain whose interval is unknown


class Damping(NamedTuple):
    """How a network's output is made fit for a real model's cells.

    A network that learned from exact cell means sharpens every contrast between cells, and in a
    real model many of those are errors.

    Attributes
    ----------
    share
        What is kept of the network's departure from plain interpolation.
    smoothing
        How far each cell is drawn toward the mean of the cells round it, from 0 to 1.
    """

    share: float
    smoothing: float = 0.5


def network_kind(name: str) -> str | None:
    """The part of a network that serves a variable, or None if none does."""
    return KINDS.get(quantity_named(name).family)


def interval_hours(days: Array) -> Array:
    """The length of each interval, from its start and end in days."""
    return np.nan_to_num((days[:, 1] - days[:, 0]) * 24, nan=_USUAL_WINDOW)


def sun_features(days: Array, statistic: str, cells: Grid) -> Array:
    """The sun's height, its height a little earlier, and whether these are over a long time.

    They are shaped (B, 3, h, w). A minimum goes with the lowest sun of its interval, a maximum with
    the highest and a mean with the mean. A field of unknown time is taken as a mean at equinox.
    """
    start, end = days.T
    unknown = np.isnan(start + end)
    middle = np.where(unknown, 79.5, (start + end) / 2)
    span = np.where(unknown, 1, np.minimum(end - start, 1))
    steps = (np.arange(8) - 3.5) / 8 if span.any() else np.zeros(1)
    moments = middle[:, None, None] + span[:, None, None] * steps - np.array([[0], [_SUN_LAG]])
    heights = sun_height(moments[..., None, None], cells.lat, cells.lon).clip(-0.2, 1)
    pick: Any = {"minimum": np.min, "maximum": np.max}.get(statistic, np.mean)
    long = np.broadcast_to(span[:, None, None, None], (len(span), 1, *cells.shape))
    return np.concatenate([2 * pick(heights, axis=2), long], axis=1, dtype=np.float32)


def gradients(fields: Tensor) -> Tensor:
    """Centred differences along rows and along columns, on a new first axis."""
    padded = F.pad(fields.flatten(0, -3), (1, 1, 1, 1), mode="replicate")
    padded = padded.unflatten(0, fields.shape[:-2])
    north = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return torch.stack([north, padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]]) / 2


def soften(features: Tensor) -> Tensor:
    """Their inverse hyperbolic sine, up to 8 either way. PyTorch's own is slow on a CPU."""
    values = features.clamp_(-8, 8)
    return (values * values).add_(1).sqrt_().add(values).log_()


def heat_features(
    tile: Tile, reduced: Tensor, offsets: bool = True
) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
    """Ridge regressions of temperature on height and water, in windows of three sizes.

    Returns the features (B or 1, h, w); the slopes; how the wind has shifted the pattern from the
    terrain; and the ways in which a cell's own value may be off.
    """
    known = reduced.isfinite()
    known = (known[:1] if (known == known[:1]).all() else known).float()
    relief = tile.filled_relief / 100
    # Heights that differ from the terrain's mark a real model, whose cells are not exact means.
    offset = offsets * tile.cell_offset / 100
    mismatch = blur(offset * offset, known, 3).sqrt()
    real = (mismatch / 0.03).tanh()
    inlet = real * tile.cell_inlet
    water = fill(tile.cell_water) + 0.6 * inlet
    t = departure(reduced.nan_to_num(), known)
    z, w, r = (departure(x, known) for x in (tile.cell_height.nan_to_num() / 100, water, relief))
    fixed = torch.stack([z * z, z * w, w * w, r * r, z * r, z * z.abs()])
    varying = torch.stack([t * z, t * w, t * t, t * r, t * z.abs()])
    features, slopes = [], []
    for radius in RADII:
        zz, zw, ww, rr, zr, za = blur(fixed, known, radius)
        tz, tw, tt, tr, ta = blur(varying, known, radius)
        # The ridge is what stops centimetres of relief from giving a wild lapse rate.
        a, b = zz + 0.15 / radius, ww + 0.004 / radius
        determinant = a * b - zw * zw
        lapse, contrast = (tz * b - tw * zw) / determinant, (tw * a - tz * zw) / determinant
        left = (tt - lapse * tz - contrast * tw).clamp(min=0)
        bend, rough = (ta - lapse * za) / a, (tr - lapse * zr) / (rr + 0.05)
        features += [(left + 1e-3).sqrt(), 2 * lapse, contrast / 2, 3 * bend, rough, zz / a, ww / b]
        slopes.append(torch.stack([lapse.clamp(-3, 4), contrast.clamp(-30, 30)], dim=1))
    features += [2 * t, z, 2 * w, r, relief, water, blur(water, known, 2), blur(relief, known, 3)]
    odd = t - slopes[1][:, 0] * z - slopes[1][:, 1] * w
    # What is left, against the slopes of height and water: warm lees, and cool onshore coasts.
    tilts = gradients(torch.stack([z, w], dim=1)).transpose(0, 1)
    ridge = tilts.new_tensor([0.02, 0.0006]).view(2, 1, 1)
    winds = torch.stack(
        [
            blur(odd[:, None, None] * tilts, known[:, None, None], radius)
            / (blur(tilts * tilts, known[:, None, None], radius) + ridge)
            for radius in (2, 5)
        ],
        dim=1,
    ).clamp(-8, 8)
    # Under an inversion the slope changes with height, which a parabola can follow.
    ground = tile.cell_height.nan_to_num() / 100
    above = (ground - blur(ground, known, 4)) * known
    curve = departure(above * above, known)
    bend = blur(odd * curve, known, 4) / (blur(curve * curve, known, 4) + 1)
    strength = winds[:, 1].square().sum(1).sqrt()
    features += [
        2 * odd,
        above / 2,
        10 * bend,
        5 * bend * above,
        offset.expand_as(mismatch),
        mismatch,
        real,
        *strength.unbind(1),
    ]
    features += [3 * departure(odd, known), 3 * inlet]
    errors = [
        torch.ones_like(t),
        real * odd,
        real * t,
        offset * slopes[1][:, 0],
        inlet * slopes[1][:, 1],
    ]
    return (
        features,
        torch.stack(slopes, dim=2),
        winds,
        torch.stack(torch.broadcast_tensors(*errors), dim=1),
    )


def fitted_lapse_rate(tile: Tile, cells: Tensor) -> Tensor:
    """The fall in K per m that the cells round each one show, held toward the standard rate."""
    slopes = heat_features(tile, cells + LAPSE_RATE * tile.cell_height)[1]
    return LAPSE_RATE - 0.8 * slopes[:, 0].mean(1).clamp(-0.8, 3) / 100


def damped(tile: Tile, cells: Tensor, best: Points, damping: Damping, rate: float) -> Sampler:
    """A network's temperatures ``best``, made fit for a real model's ``cells``.

    Plain interpolation here follows the fixed lapse ``rate``.
    """
    share, smoothing = damping
    reduced = cells + rate * tile.cell_height
    noise = departure(reduced.nan_to_num(), reduced.isfinite().float())
    fixed = tile.sampler((1 - share) * fill(reduced) - smoothing * noise)
    fall = (1 - share) * rate * tile.height.nan_to_num()
    return lazily(lambda x, y, z: x.add_(y, alpha=share).sub_(z), fixed, best, fall)
