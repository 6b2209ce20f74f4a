"""Relative humidity as the IFS, and so ERA5, defines it."""

from typing import Any

import numpy as np


def relative_humidity(q: Any, t: Any, pressure: Any) -> Any:
    """Relative humidity in %, from ``q`` in kg/kg, ``t`` in K and ``pressure`` in Pa.

    Saturation is over water above 0 °C, over ice below -23 °C, and mixed in between.
    """
    vapour = pressure * q / (0.621981 + 0.378019 * q)
    over_water = 611.21 * np.exp(17.502 * (t - 273.16) / (t - 32.19))
    over_ice = 611.21 * np.exp(22.587 * (t - 273.16) / (t + 0.7))
    liquid = np.clip((t - 250.16) / 23, 0, 1) ** 2
    return 100 * vapour / (liquid * over_water + (1 - liquid) * over_ice)
