"""The standard lapse rate, pressure by height, the height of the sun, and relative humidity."""

from typing import Any

import numpy as np

from xdownscale.fields import times
from xdownscale.fields.units import GRAVITY

LAPSE_RATE = 0.0065  # K per m
SEA_LEVEL_TEMPERATURE = 288.15  # K, in the standard atmosphere
GAS_CONSTANT = 287.06  # J kg-1 K-1, of dry air
_EXPONENT = GRAVITY / (GAS_CONSTANT * LAPSE_RATE)


def pressure_above(pressure: Any, temperature: Any, rise: Any) -> Any:
    """The pressure ``rise`` metres above air at ``temperature`` that cools at the standard rate."""
    return pressure * (1 - LAPSE_RATE * rise / temperature) ** _EXPONENT


SOLAR_CONSTANT = 1367.0  # W m-2, as in FAO-56
_YEAR = 365.2422  # days


def sun_height(days: Any, lat: Any, lon: Any) -> Any:
    """The sine of the sun's elevation, to about half a degree, ``days`` after 1970 began (UTC).

    The day's whole part may be that of the same date in any year.
    """
    declination, early = _orbit(days)
    clock = (2 * np.pi * (days % 1 - 0.5) + early).astype(np.float32)
    phi, lam = np.radians(lat).astype(np.float32), np.radians(lon).astype(np.float32)
    high, wide = (part(declination).astype(np.float32) for part in (np.sin, np.cos))
    return high * np.sin(phi) + wide * np.cos(phi) * np.cos(clock + lam)


def sunshine(start: Any, length: Any, lat: Any, lon: Any) -> Any:
    """What level ground above the atmosphere gets in ``length`` days, in days of overhead sun."""
    middle = start + length / 2
    declination, early = _orbit(middle)
    phi = np.radians(lat)
    high, wide = np.sin(declination) * np.sin(phi), np.cos(declination) * np.cos(phi)
    sunset = np.arccos(np.clip(-high / wide, -1, 1))
    whole = 2 * (high * sunset + wide * np.sin(sunset))

    def until(day: Any) -> Any:
        turns, part = np.divmod(day + early / (2 * np.pi) + lon / 360, 1)
        angle = np.clip(2 * np.pi * (part - 0.5), -sunset, sunset)
        return turns * whole + high * angle + wide * np.sin(angle)

    nearness = 1 + 0.033 * np.cos(2 * np.pi * middle / _YEAR)
    total = (until(start % 1 + length) - until(start % 1)) * nearness / (2 * np.pi)
    return np.where(total < 1e-9, 0, total).astype(np.float32)


def solar_days(stamps: Any) -> Any:
    """Stamps as days after 1970 began; those of a model's calendar keep their season and hour."""
    days, year = times.seconds(stamps) / times.DAY, times.year_days(stamps)
    return days if year == times.year_days() else days // 1 % year * _YEAR // year + days % 1


def _orbit(days: Any) -> tuple[Any, Any]:
    """The sun's declination and the equation of time, in radians."""
    season = 2 * np.pi * (days % _YEAR) / _YEAR
    longitude = season - 1.3912 + 0.0334 * np.sin(season - 0.0430)  # the sun's, on the ecliptic
    early = 0.0430 * np.sin(2 * longitude) - 0.0334 * np.sin(season - 0.0430)
    return np.arcsin(0.39778 * np.sin(longitude)), early


def relative_humidity(q: Any, t: Any, pressure: Any) -> Any:
    """Relative humidity in %, from ``q`` in kg/kg, ``t`` in K and ``pressure`` in Pa.

    Saturation is over water above 0 °C, over ice below -23 °C, and mixed in between.
    """
    vapour = pressure * q / (0.621981 + 0.378019 * q)
    over_water = 611.21 * np.exp(17.502 * (t - 273.16) / (t - 32.19))
    over_ice = 611.21 * np.exp(22.587 * (t - 273.16) / (t + 0.7))
    liquid = np.clip((t - 250.16) / 23, 0, 1) ** 2
    return 100 * vapour / (liquid * over_water + (1 - liquid) * over_ice)
