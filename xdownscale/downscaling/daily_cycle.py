"""The weights that give temperature between instants, following the sun.

Temperature is taken as a Gaussian process: weather that drifts, plus the ground's responses to
sunshine, each with a size that is unknown and changes slowly. The best estimate is then a weighted
sum of the instants nearby (kriging). It passes through them, and finds no daily cycle where they
show none, as at sea. ``scripts/hourly.py`` fits and tests the constants.
"""

from typing import NamedTuple

import numpy as np

from xdownscale._support import Array
from xdownscale.fields.atmosphere import sun_height

#: The instants that are used on each side.
REACH = 4
_LAGS = np.arange(24)  # hours of past sunshine
_KNOTS = (0, 1, 2, 3, 5, 8, 12, 23)  # the lags at which a memory is given
_TWILIGHT, _DUSK = 0.02, 0.05  # how gently heating and daylight end, in the sun's height
_STORES = np.array([2, 13])  # hours for which the air and the ground hold heat
#: The best estimate is too smooth, so its peaks are low. This widens its bends, at little cost.
STRETCH = 1.1


class Cycle(NamedTuple):
    """The fitted constants. Times are in hours, and sizes are beside that of the smooth weather.

    The usual response is the sum of two memories, of past heating and of past daylight. The
    heat in the air and in the ground lets a place differ from that.
    """

    weather_time: float
    rough: float
    power: float
    season: float
    changing: float
    change_time: float
    air: float
    ground: float
    heating: tuple[float, ...]
    daylight: tuple[float, ...]


FITTED = Cycle(
    weather_time=11.919,
    rough=0.605,
    power=0.472,
    season=0.281,
    changing=0.212,
    change_time=43.858,
    air=0.215,
    ground=0.027,
    heating=(0.811, 1.284, 0.576, 0.154, 0.128, 0.16, -0.05, -0.049),
    daylight=(-0.263, -0.371, -0.114, -0.002, -0.113, -0.146, -0.048, -0.085),
)


def past_sun(days: Array, hours: Array, lat: Array, lon: Array) -> Array:
    """The sun's height on (place, hour, lag), at ``hours`` after each place's ``days``."""
    days, lat, lon = (x[:, None, None] for x in (days, lat, lon))
    days = days[:1] if (days == days[0]).all() else days  # the orbit is then worked out once
    unique, index = np.unique(hours[:, None] - _LAGS, return_inverse=True)
    return sun_height(days + unique / 24, lat, lon)[:, 0, index.reshape(hours.size, -1)]


def weights(sun: Array, hours: Array, known: int) -> Array:
    """The weights on (place, wanted, known); the first ``known`` of the ``hours`` have values."""
    straight = np.stack([np.interp(hours[known:], hours[:known], row) for row in np.eye(known)], 1)
    return straight + STRETCH * (kriging(sun, hours, known, FITTED) - straight)


def kriging(sun: Array, hours: Array, known: int, c: Cycle) -> Array:
    """As :func:`weights`, for the estimate with the least squared error."""
    heating = ((sun + np.sqrt(sun**2 + _TWILIGHT**2)) / 2) ** c.power
    daylight = 1 / (1 + np.exp(-sun / _DUSK))
    scale = (heating[:, 0].max(-1, keepdims=True) + 0.05) ** -c.season
    usual = heating @ np.interp(_LAGS, _KNOTS, c.heating)
    usual += daylight @ np.interp(_LAGS, _KNOTS, c.daylight)
    air, ground = (heating @ np.exp(-_LAGS / store) for store in _STORES)

    def product(response: Array) -> Array:
        response = response * scale
        return response[:, :, None] * response[:, None, :known]

    apart = np.abs(hours[:, None] - hours[:known])
    x = apart / c.weather_time
    covariance = (1 + x + c.rough**2) * np.exp(-x)
    covariance = covariance + (1 + c.changing**2 * np.exp(-apart / c.change_time)) * product(usual)
    covariance += product(c.air * air) + product(c.ground * ground)
    system = np.pad(covariance, ((0, 0), (0, 0), (0, 1)), constant_values=1)  # they add up to one
    last = np.broadcast_to(np.append(np.ones(known), 0), (len(sun), 1, known + 1))
    matrix = np.concatenate([system[:, :known], last], 1)
    return np.linalg.solve(matrix, system[:, known:].swapaxes(1, 2))[:, :known].swapaxes(1, 2)
