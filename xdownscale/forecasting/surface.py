"""The height of a forecast model's ground, from its own pressures and geopotentials."""

from collections.abc import Mapping

import numpy as np

from xdownscale.fields.atmosphere import GAS_CONSTANT
from xdownscale.fields.units import GRAVITY


def surface_height(fields: Mapping[str, np.ndarray]) -> np.ndarray:
    """The height in m at which the pressure is ``sp``.

    ``fields`` holds ``sp``, ``msl``, ``z850``, ``z500``, ``t850`` and ``t500`` in standard units.
    Geopotential is interpolated in the logarithm of pressure, between sea level, 850 and 500 hPa,
    with the slope that the hydrostatic equation gives on the two levels.
    """
    z850, z500 = fields["z850"], fields["z500"]
    slope850, slope500 = GAS_CONSTANT * fields["t850"], GAS_CONSTANT * fields["t500"]
    x = np.log(85000 / fields["sp"])  # upwards from 850 hPa

    sea = np.log(85000 / np.maximum(fields["msl"], 86000))
    below = z850 + slope850 * x - (z850 + slope850 * sea) * (x / sea) ** 2

    top = float(np.log(850 / 500))
    mean_slope, s = (z500 - z850) / top, x / top
    bend = (1 - s) * ((1 - s) * (slope850 - mean_slope) - s * (slope500 - mean_slope))
    above = z850 + x * (mean_slope + bend)
    return np.where(x > 0, above, below) / GRAVITY
