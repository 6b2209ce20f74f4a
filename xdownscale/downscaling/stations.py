"""From a downscaled grid to stations, which stand higher or lower than the terrain round them."""

import numpy as np

from xdownscale.downscaling.scene import Scene
from xdownscale.downscaling.surface import Surface
from xdownscale.fields.atmosphere import LAPSE_RATE
from xdownscale.grids.axis import Array
from xdownscale.grids.operator import operator

_RIDGE = 100.0  # m: terrain that varies by less than this leaves the standard lapse rate in charge
_WATER = 0.05  # the weight of a point on water, for a station, which is on land


def from_grid(fields: dict[str, Array], scene: Scene, stations: Surface) -> dict[str, Array]:
    """Interpolate to stations; temperature follows the lapse rate of the points next to each."""
    assert scene.fine is not None
    interpolate = operator(scene.fine, stations.grid, "bilinear")
    result = {}
    for name, values in fields.items():
        if name == "tp":
            result[name] = interpolate(values)
            continue
        known = np.isfinite(values)
        known = known[:1, :1] if (known == known[:1, :1]).all() else known
        weight = np.where(known, 1 - (1 - _WATER) * scene.water, np.nan)
        z = scene.height.astype(np.float64)
        reduced = values + LAPSE_RATE * z
        total = interpolate(weight)
        mean_z, mean_zz, mean_t, mean_zt = (
            interpolate(weight * term) / total for term in (z, z * z, reduced, z * reduced)
        )
        slope = (mean_zt - mean_z * mean_t) / (mean_zz - mean_z**2 + _RIDGE**2)
        at_height = mean_t + slope * (stations.height - mean_z) - LAPSE_RATE * stations.height
        result[name] = at_height.astype(np.float32)
    return result
