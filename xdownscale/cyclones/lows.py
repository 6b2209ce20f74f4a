"""The closed lows of one pressure field, with their centres between the grid's points."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from xdownscale._support import Array
from xdownscale.grids import sphere
from xdownscale.grids.grid import Grid
from xdownscale.grids.sphere import around

WEAKEST = 50.0  # Pa: a shallower low is not followed
RADIUS = 500.0  # km within which the depth is measured, or three cells if that is more
CORE = 250.0  # km within which wind and vorticity are looked at, and no second centre counts
_BEARINGS = np.arange(16) * np.pi / 8
_STEPS = np.array([0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0])  # along a ray
_IN_CORE = slice(6)


class Lows(NamedTuple):
    """The lows of one time, deepest first. What the data does not tell is NaN.

    Attributes
    ----------
    where
        Unit vectors, (3, low).
    msl, depth
        The lowest pressure on the grid, and the least rise from there in any direction, in Pa.
    roughness
        How far the pressure on a ray is from that on the two beside it, as a share of the rise.
    wind
        The strongest 10 m wind in the core.
    spin
        The mean relative vorticity of the core, positive if cyclonic.
    ground
        The highest elevation near the centre.
    """

    where: Array
    msl: Array
    depth: Array
    roughness: Array
    wind: Array
    spin: Array
    ground: Array


class LowFinder:
    """Finds lows on one grid. Fields come as (row, column), in the grid's stored order."""

    def __init__(self, grid: Grid) -> None:
        grid.require_cells("Tracking")
        self.grid = grid
        self.radius = max(RADIUS, 3 * grid.spacing)
        self.core = self.radius * CORE / RADIUS
        self._rows: Array = grid.axes[0].order if grid.separable else np.arange(grid.shape[0])
        self._columns: Array = grid.axes[1].order if grid.separable else np.arange(grid.shape[1])

    def __call__(self, fields: Mapping[str, Array]) -> Lows:
        """``fields`` has ``msl``, and any of ``elevation``, ``vo850`` and pairs of winds."""
        rows, columns = self._minima(fields["msl"])
        msl = self._at(fields["msl"], rows, columns)
        where = self._centres(fields["msl"], rows, columns)
        rays = self._locate(around(where, _BEARINGS, self.radius * _STEPS))
        rise = self._sample(fields["msl"], *rays) - msl[:, None, None]
        depth = _depth(rise)
        kept = self._distinct(where, msl, depth)
        rise = rise[kept]
        ripple = np.abs(rise - (np.roll(rise, 1, 1) + np.roll(rise, -1, 1)) / 2)
        roughness = _weighted_mean(ripple, 1.0) / np.maximum(_weighted_mean(rise, 1.0), 1.0)
        core = [index[kept][..., _IN_CORE] for index in rays]
        near = {name: self._sample(field, *core) for name, field in fields.items() if name != "msl"}
        wind = spin = ground = np.full(kept.size, np.nan)
        if "u10" in near:
            wind = np.fmax.reduce(np.hypot(near["u10"], near["v10"]), (1, 2))
        if "vo850" in near:
            spin = _weighted_mean(near["vo850"], _STEPS[_IN_CORE] * np.gradient(_STEPS)[_IN_CORE])
        elif level := next((level for level in ("850", "10") if f"u{level}" in near), None):
            u, v = (near[part + level][..., -1:] for part in "uv")
            along = v * np.sin(_BEARINGS)[:, None] - u * np.cos(_BEARINGS)[:, None]
            spin = 2 * _weighted_mean(along, 1.0) / (1e3 * self.core)  # by Stokes's theorem
        if "elevation" in near:
            ground = np.fmax.reduce(near["elevation"][..., :1], (1, 2))
        spin = spin * np.sign(where[2, kept])
        return Lows(where[:, kept], msl[kept], depth[kept], roughness, wind, spin, ground)

    def covers(self, where: Array) -> Array:
        """Whether positions lie on the grid."""
        return self.grid.covers(*self._locate(where))

    def _at(self, field: Array, rows: Array, columns: Array) -> Array:
        """Values by position along the sorted axes; NaN beyond the edge."""
        height, width = self._rows.size, self._columns.size
        columns = columns % width if self.grid.periodic else columns
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        picked = field[self._rows.take(rows, mode="clip"), self._columns.take(columns, mode="clip")]
        return np.where(inside, picked, np.nan)

    def _minima(self, msl: Array) -> tuple[Array, Array]:
        """Points with all eight neighbours present and none lower, and none lower close by."""
        field = msl.take(self._rows, 0).take(self._columns, 1)
        wrap = int(self.grid.periodic)
        field = np.concatenate([field[:, -1:], field, field[:, :1]], 1) if wrap else field
        across = np.minimum(np.minimum(field[:, :-2], field[:, 2:]), field[:, 1:-1])
        lowest = np.minimum(np.minimum(across[:-2], across[2:]), across[1:-1])
        centre = field[1:-1, 1:-1]
        level = (centre == field[:-2, 1:-1]) & (centre == field[1:-1, :-2])
        rows, columns = np.nonzero((centre == lowest) & ~level)
        rows, columns = rows + 1, columns + 1 - wrap
        reach = 2
        while reach * self.grid.spacing < 0.4 * self.core:  # cheap, and leaves few for the rays
            down, right = reach * (np.mgrid[:3, :3].reshape(2, 9, 1) - 1)
            lower = self._at(msl, rows + down, columns + right) < self._at(msl, rows, columns)
            rows, columns = rows[~lower.any(0)], columns[~lower.any(0)]
            reach *= 2
        return rows, columns

    def _centres(self, msl: Array, rows: Array, columns: Array) -> Array:
        """The lowest point of a quadratic through the nine points around each minimum."""
        down, right = np.mgrid[-1:2, -1:2][..., None]
        p = self._at(msl, rows + down, columns + right).astype(float)
        gy, gx = (p[2, 1] - p[0, 1]) / 2, (p[1, 2] - p[1, 0]) / 2
        yy, xx = p[2, 1] + p[0, 1] - 2 * p[1, 1], p[1, 2] + p[1, 0] - 2 * p[1, 1]
        xy = (p[2, 2] + p[0, 0] - p[2, 0] - p[0, 2]) / 4
        xy = np.where(xx * yy > 2 * xy**2, xy, 0)  # a trough has no one lowest point
        yy, xx = np.maximum(yy, 1e-6), np.maximum(xx, 1e-6)
        dy, dx = np.clip([xy * gx - xx * gy, xy * gy - yy * gx] / (xx * yy - xy**2), -1, 1)

        def node(row: Array, column: Array) -> Array:
            degrees = (np.broadcast_to(x, self.grid.shape) for x in (self.grid.lat, self.grid.lon))
            return sphere.unit_vectors(*(self._at(x, row, column) for x in degrees))

        middle = node(rows, columns)
        where = middle + np.abs(dy) * (node(rows + np.sign(dy).astype(int), columns) - middle)
        where += np.abs(dx) * (node(rows, columns + np.sign(dx).astype(int)) - middle)
        return where / np.linalg.norm(where, axis=0)

    def _locate(self, where: Array) -> tuple[Array, Array]:
        lat, lon = (degrees.ravel() for degrees in sphere.to_degrees(where))
        rows, columns = self.grid.locate(Grid(lat, lon, ("point",)))
        return rows.reshape(where.shape[1:]), columns.reshape(where.shape[1:])

    def _sample(self, field: Array, rows: Array, columns: Array) -> Array:
        top, left = np.floor(rows).astype(np.intp), np.floor(columns).astype(np.intp)
        down, right = rows - top, columns - left
        upper, lower = (
            (1 - right) * self._at(field, row, left) + right * self._at(field, row, left + 1)
            for row in (top, top + 1)
        )
        return (1 - down) * upper + down * lower

    def _distinct(self, where: Array, msl: Array, depth: Array) -> Array:
        """The lows deep enough to follow, less those in the core of a lower one; deepest first."""
        found = np.flatnonzero(depth >= WEAKEST)
        found = found[np.argsort(msl[found], kind="stable")]
        close = where[:, found].T @ where[:, found] > np.cos(self.core / sphere.EARTH_RADIUS)
        found = found[~np.tril(close, -1).any(1)]
        return found[np.argsort(-depth[found], kind="stable")]


def _depth(rise: Array) -> Array:
    """The lowest barrier around each low, from the rise along its rays, (low, bearing, distance).

    A ray ends where the pressure falls below the centre's. One that leaves the data has shown
    only a part of its barrier, so it counts through the median.
    """
    fallen = np.logical_or.accumulate(rise < 0, axis=-1)
    barrier = np.where(fallen, 0, np.nan_to_num(rise)).max(-1)
    whole = fallen[..., -1] | np.isfinite(rise).all(-1)
    return np.minimum(np.where(whole, barrier, np.inf).min(-1), np.median(barrier, -1))


def _weighted_mean(values: Array, weights: Array | float) -> Array:
    total = (np.isfinite(values) * weights).sum((1, 2))
    return np.nansum(values * weights, (1, 2)) / np.where(total > 0, total, np.nan)
