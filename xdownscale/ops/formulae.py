"""The formulae of derived quantities, on flat arrays in standard units.

They come from earthkit-meteo and thermofeel, which are imported on use. Evaporation follows the
equations of FAO-56 (Allen et al., 1998), by their numbers.
"""

from importlib import import_module
from typing import Any

import numpy as np

from xdownscale._support import Array
from xdownscale.fields.atmosphere import pressure_above
from xdownscale.fields.times import DAY

_MELTING = 273.15  # K
_LATENT_HEAT = 2.45e6  # J to evaporate 1 mm from a square metre
_STEFAN_BOLTZMANN = 5.675e-8  # W m-2 K-4
_LEAST_HUMIDITY = 0.01  # %; perfectly dry air has no dew point
_LOW_SUN = 100  # W m-2 above the atmosphere: under this, sunshine says little about cloud


def _earthkit(part: str) -> Any:
    return import_module(f"earthkit.meteo.{part}.array")


def speed(u: Array, v: Array) -> Array:
    """The wind's speed."""
    return _earthkit("wind").speed(u, v)


def wind_direction(u: Array, v: Array) -> Array:
    """Where the wind comes from, clockwise from north. A calm has 0."""
    return np.where((u == 0) & (v == 0), 0, _earthkit("wind").direction(u, v).round(4) % 360)


def wind_component(which: int, wind: Array, degrees: Array) -> Array:
    """The eastward (0) or the northward (1) wind. A calm needs no direction."""
    return np.where(wind == 0, 0, _earthkit("wind").polar_to_xy(wind, degrees)[which])


def humidity_from_dew_point(t: Array, dew: Array) -> Array:
    """Relative humidity over water."""
    return _earthkit("thermo").relative_humidity_from_dewpoint(t, dew)


def dew_point(t: Array, humidity: Array) -> Array:
    """The dew point, from relative humidity over water."""
    humidity = humidity.clip(_LEAST_HUMIDITY, 100)
    return np.minimum(_earthkit("thermo").dewpoint_from_relative_humidity(t, humidity), t)


def dew_point_from_mass(q: Array, pressure: Array) -> Array:
    """The dew point, from specific humidity."""
    return _earthkit("thermo").dewpoint_from_specific_humidity(q.clip(min=1e-8), pressure)


def wet_bulb(t: Array, dew: Array, pressure: Array) -> Array:
    """The wet-bulb temperature by Davies-Jones (2008)."""
    dew = np.minimum(dew, t)
    found = _earthkit("thermo").wet_bulb_temperature_from_dewpoint(
        t, dew, pressure, ept_method="bolton39", t_method="newton"
    )
    return found.clip(dew, t)


def heat_index(t: Array, dew: Array) -> Array:
    """The heat index of the US National Weather Service."""
    import thermofeel

    return thermofeel.calculate_heat_index_adjusted(t, np.minimum(dew, t))


def wind_chill(t: Array, wind: Array) -> Array:
    """The North American index of 2001; the temperature itself above 10 °C or under 4.8 km/h."""
    import thermofeel

    undefined = (t > _MELTING + 10.001) | (wind < 4.8 / 3.6)
    return np.where(undefined, t, np.minimum(thermofeel.calculate_wind_chill(t, wind), t))


def snowfall(precipitation: Array, t: Array) -> Array:
    """All of the precipitation at 0 °C, half at 1 °C and none at 2 °C."""
    return np.where(precipitation == 0, 0, precipitation * ((_MELTING + 2 - t) / 2).clip(0, 1))


def standard_pressure(height: Array) -> Array:
    """The pressure at a height (equation 7). An unknown height is the sea's."""
    return pressure_above(101325, 293, np.nan_to_num(height).clip(min=-430))


def oudin(t: Array, top: Array) -> Array:
    """Potential evaporation from temperature and ``top``, the sunshine above the atmosphere."""
    return top / _LATENT_HEAT * (t - _MELTING + 5) / 100


def hargreaves(low: Array, high: Array, top: Array) -> Array:
    """Reference evaporation from the day's extremes (equation 52)."""
    mean = (low + high) / 2 - _MELTING
    return 0.0023 * (mean + 17.8) * np.sqrt((high - low).clip(min=0)) * top / _LATENT_HEAT


def penman_monteith(sunshine: Array, t: Array, *others: Array) -> Array:
    """Reference evaporation from the mean temperature of each interval."""
    return penman_monteith_daily(sunshine, t, t, *others)


def penman_monteith_daily(
    sunshine: Array,
    low: Array,
    high: Array,
    dew: Array,
    wind: Array,
    pressure: Array,
    height: Array,
    top: Array,
    seconds: Array,
) -> Array:
    """The evaporation of well-watered grass (equations 6 and 53)."""
    thermo, t = _earthkit("thermo"), (low + high) / 2
    cold, warm, vapour = (
        thermo.saturation_vapour_pressure(x, phase="water") / 1000 for x in (low, high, dew)
    )
    slope = thermo.saturation_vapour_pressure_slope(t, phase="water") / 1000
    psychrometric, wind = 0.665e-6 * pressure, 0.748 * wind  # equations 8 and 47
    clear = (0.75 + 2e-5 * np.nan_to_num(height)) * top
    sunny = top > np.where(seconds < DAY, _LOW_SUN * seconds, 0)
    clearness = np.where(sunny, sunshine / clear, 0.7).clip(0.3, 1)
    emitted = _STEFAN_BOLTZMANN * seconds * (low**4 + high**4) / 2
    net = 0.77 * sunshine - emitted * (0.34 - 0.14 * np.sqrt(vapour)) * (1.35 * clearness - 0.35)
    net *= np.where(seconds < DAY, np.where(net > 0, 0.9, 0.5), 1)  # the rest goes into the soil
    deficit = ((cold + warm) / 2 - vapour).clip(min=0)
    drying = psychrometric * 900 * seconds / DAY / t * wind * deficit
    return (slope * net / _LATENT_HEAT + drying) / (slope + psychrometric * (1 + 0.34 * wind))
