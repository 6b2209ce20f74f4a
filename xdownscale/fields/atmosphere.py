"""The standard lapse rate, and the height of the sun."""

from typing import Any

import numpy as np

LAPSE_RATE = 0.0065  # K per m


def sun_height(days: Any, lat: Any, lon: Any) -> Any:
    """The sine of the sun's elevation, to about half a degree, ``days`` after 1970 began (UTC).

    The day's whole part may be that of the same date in any year.
    """
    season = 2 * np.pi * (days % 365.2422) / 365.2422
    longitude = season - 1.3912 + 0.0334 * np.sin(season - 0.0430)  # the sun's, on the ecliptic
    declination = np.arcsin(0.39778 * np.sin(longitude))
    early = 0.0430 * np.sin(2 * longitude) - 0.0334 * np.sin(season - 0.0430)  # equation of time
    clock = (2 * np.pi * (days % 1 - 0.5) + early).astype(np.float32)
    phi, lam = np.radians(lat).astype(np.float32), np.radians(lon).astype(np.float32)
    high, wide = (part(declination).astype(np.float32) for part in (np.sin, np.cos))
    return high * np.sin(phi) + wide * np.cos(phi) * np.cos(clock + lam)
