"""Positions as unit vectors along the first axis, for which no meridian is special."""

import numpy as np

from xdownscale._support import Array
from xdownscale.grids.sphere import EARTH_RADIUS


def distance(a: Array, b: Array) -> Array:
    """The great-circle distance in km."""
    chord = np.sqrt(sum((p - q) ** 2 for p, q in zip(a, b, strict=True)))
    return 2 * EARTH_RADIUS * np.arcsin(np.minimum(chord / 2, 1))


def between(a: Array, b: Array, share: Array | float) -> Array:
    """The point a ``share`` of the way from ``a`` to ``b``; past ``b`` if that is over 1."""
    angle = np.maximum(distance(a, b) / EARTH_RADIUS, 1e-9)
    return (np.sin((1 - share) * angle) * a + np.sin(share * angle) * b) / np.sin(angle)


def around(centres: Array, bearings: Array, kilometres: Array) -> Array:
    """Points on rays from each centre, (3, centre, bearing, distance); bearings in radians."""
    x, y, z = centres
    lon, ring = np.arctan2(y, x), np.hypot(x, y)
    east = np.stack([-np.sin(lon), np.cos(lon), np.zeros_like(lon)])
    north = np.stack([-z * np.cos(lon), -z * np.sin(lon), ring])
    heading = east[..., None] * np.sin(bearings) + north[..., None] * np.cos(bearings)
    angle = kilometres / EARTH_RADIUS
    return centres[..., None, None] * np.cos(angle) + heading[..., None] * np.sin(angle)


def continuous(lon: Array, west: float) -> Array:
    """A track's longitudes without a jump, starting in the 360 degrees east of ``west``."""
    lon, known = lon.copy(), np.isfinite(lon)
    lon[known] = np.unwrap((lon[known] - west) % 360 + west, period=360)
    return lon
