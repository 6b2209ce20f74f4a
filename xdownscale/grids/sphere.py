"""Geometry on the sphere.

Positions are unit vectors along the first axis of an array, so no meridian is special.
"""

from typing import Any

import numpy as np

from xdownscale._support import Array

EARTH_RADIUS = 6371.0  # km
KM_PER_DEGREE = EARTH_RADIUS * np.pi / 180
_BLOCK = 16384  # points solved at a time, to stay in cache


def unit_vectors(lat: Array, lon: Array) -> Array:
    """Cartesian positions on the unit sphere, along a new first axis."""
    phi, lam = np.radians(lat), np.radians(lon)
    ring = np.cos(phi)
    return np.stack(np.broadcast_arrays(ring * np.cos(lam), ring * np.sin(lam), np.sin(phi)))


def to_degrees(vectors: Array) -> tuple[Array, Array]:
    """Latitude and longitude of vectors of any length."""
    x, y, z = vectors
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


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


def wrap(lon: Any, middle: float = 0.0) -> Any:
    """Longitudes moved by whole turns to lie within 180 degrees of ``middle``."""
    return lon - 360 * np.floor((lon - middle + 180) / 360)


def continuous(lon: Array, west: float) -> Array:
    """A track's longitudes without a jump, starting in the 360 degrees east of ``west``."""
    lon, known = lon.copy(), np.isfinite(lon)
    lon[known] = np.unwrap((lon[known] - west) % 360 + west, period=360)
    return lon


def nearest(nodes: Array, points: Array, within: float = np.inf) -> tuple[Array, Array]:
    """The distance in degrees to, and the flat index of, the node nearest each point.

    The distance is infinite where no node is ``within`` so many degrees.
    """
    from scipy.spatial import cKDTree

    tree = cKDTree(np.nan_to_num(nodes.reshape(3, -1).T, nan=9), balanced_tree=False)
    wanted = np.nan_to_num(points.reshape(3, -1).T, nan=-9)
    chord, index = tree.query(wanted, distance_upper_bound=np.radians(within))
    return np.degrees(chord).reshape(points.shape[1:]), index.reshape(points.shape[1:])


def invert(nodes: Array, points: Array) -> tuple[Array, Array]:
    """Fractional row and column of points in a grid of nodes, extrapolated beyond its edge."""
    stride = max(1, min(nodes.shape[1:]) // 16)  # Newton's method needs only a rough start
    sparse = nodes[:, ::stride, ::stride]
    flat = points.reshape(3, -1)
    row, column = (
        index * float(stride) for index in np.divmod(nearest(sparse, flat)[1], sparse.shape[2])
    )
    for first in range(0, row.size, _BLOCK):
        part = slice(first, first + _BLOCK)
        _refine(nodes, flat[:, part], row[part], column[part])
    return row.reshape(points.shape[1:]), column.reshape(points.shape[1:])


def _refine(nodes: Array, points: Array, row: Array, column: Array) -> None:
    """Newton's method on the bilinear patch that each point lies in, in place."""
    _, rows, columns = nodes.shape
    flat = nodes.reshape(3, -1)
    todo = np.arange(row.size)
    for _ in range(8):
        i = np.nan_to_num(row[todo]).clip(0, rows - 2).astype(np.intp)
        j = np.nan_to_num(column[todo]).clip(0, columns - 2).astype(np.intp)
        u, v = row[todo] - i, column[todo] - j
        a, b, c, d = (flat.take(i * columns + j + k, axis=1) for k in (0, 1, columns, columns + 1))
        twist = a - b - c + d
        down, across = c - a + v.clip(0, 1) * twist, b - a + u.clip(0, 1) * twist
        here = a + u * (c - a) + v * (b - a) + u.clip(0, 1) * v.clip(0, 1) * twist
        target = points[:, todo]
        with np.errstate(all="ignore"):
            # Project from the Earth's centre, so that the far side of the globe is never near.
            miss = target / np.maximum(_dot(target, a), 1e-3) * _dot(here, a) - here
            uu, uv, vv = _dot(down, down), _dot(down, across), _dot(across, across)
            mu, mv, determinant = _dot(miss, down), _dot(miss, across), uu * vv - uv * uv
            du, dv = (mu * vv - mv * uv) / determinant, (mv * uu - mu * uv) / determinant
        far = (_dot(target, a) < 0.2) | ~np.isfinite(du + dv)
        row[todo] = np.where(far, -1e6, row[todo] + du)
        column[todo] = np.where(far, -1e6, column[todo] + dv)
        todo = todo[~far & (np.abs(du) + np.abs(dv) > 1e-3)]
        if not todo.size:
            break


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)
