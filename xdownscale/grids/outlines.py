"""Shapes in longitude and latitude that cross 180 degrees, or go round a pole."""

from typing import Any

import numpy as np

from xdownscale._support import Array, require
from xdownscale.errors import GridError
from xdownscale.grids.axis import TOLERANCE

_NEAR_SEAM, _FAR_FROM_SEAM = 20.0, 90.0  # degrees between two vertices, across the seam


def valid_outline(shape: Any) -> Any:
    """A valid shapely geometry for a shape in degrees, cut at 180 degrees if it crosses there.

    A side that jumps from one end of the longitudes to the other is taken the short way, and a
    ring that so goes right round the globe encloses the nearer pole.
    """
    shapely = require("shapely", "geo")
    if not np.isfinite(shapely.get_coordinates(shape)).all():
        raise GridError("A shape has a vertex that is not a number. Mend or remove that vertex.")
    west, south, east, north = shape.bounds
    if not (180 < east - west <= 360 + TOLERANCE and south >= -90.001 and north <= 90.001):
        return shapely.make_valid(shape)
    parts = []
    for part in shapely.get_parts(shapely.get_parts(shape)):
        rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(part)]
        turns = [_turns(ring) for ring in rings]
        if rings and not _is_wide(part, rings[0], turns[0]) and any(map(np.any, turns)):
            outer, *holes = map(_enclosed, rings, turns)
            part = shapely.difference(outer, shapely.union_all(holes)) if holes else outer
        parts.append(shapely.make_valid(part))
    # With no long side left, the result cannot be taken for a crossing when it is read again.
    return shapely.segmentize(shapely.union_all(parts), _FAR_FROM_SEAM)


def in_one_piece(shape: Any) -> Any:
    """A shape that is cut at the seam of its longitudes, with the two sides brought together."""
    west, _, east, _ = shape.bounds
    if not east - west > 360 - _NEAR_SEAM:
        return shape
    shapely = require("shapely", "geo")
    parts = shapely.get_parts(shapely.get_parts(shape))
    parts = parts[np.argsort(shapely.bounds(parts)[:, 0])]
    starts, _, ends, _ = shapely.bounds(parts).T
    gaps = starts[1:] - np.maximum.accumulate(ends)[:-1]
    if gaps.max(initial=0) <= max(360 - (east - west), 0):
        return shape
    first = int(gaps.argmax()) + 1
    turn = -360 if starts[first] > 180 else 0
    moved = _moved(parts[:first], turn + 360), _moved(parts[first:], turn)
    return shapely.union_all(shapely.make_valid(np.concatenate(moved)))


def _turns(ring: Array) -> Array:
    """For each side of a ring, the whole turns that take it the short way round."""
    lon, lat = ring.T
    steps = np.diff(lon)
    meridian = np.abs(steps) < TOLERANCE
    # A belt that is already cut has a side all the way round, between two along the cut.
    belt = (np.abs(steps) > 360 - TOLERANCE) & np.roll(meridian, 1) & np.roll(meridian, -1)
    pole = np.abs(lat) > 90 - TOLERANCE
    return np.where(belt | (pole[1:] & pole[:-1]), 0, -np.sign(steps) * (np.abs(steps) > 180))


def _is_wide(polygon: Any, ring: Array, turns: Array) -> bool:
    """Whether a ring's long sides are meant as drawn, as those of a box over the tropics are.

    Well away from the seam they are. Nearer to it, GeoJSON's rule decides: an outline runs
    anticlockwise.
    """
    if not turns.any() or turns.sum() or not polygon.is_valid:
        return False
    across = 360 - np.abs(np.diff(ring[:, 0])).max()
    return bool(across > _FAR_FROM_SEAM or (across >= _NEAR_SEAM and polygon.exterior.is_ccw))


def _enclosed(ring: Array, turns: Array) -> Any:
    """The ground inside a ring, between 180 W and 180 E."""
    shapely = require("shapely", "geo")
    lon, lat = ring[:, 0] + 360 * np.append(0, np.cumsum(turns)), ring[:, 1]
    if turns.sum():
        pole = np.copysign(90, np.trapezoid(lat, lon) / (lon[-1] - lon[0]))
        lon, lat = np.append(lon, lon[[-1, 0]]), np.append(lat, [pole, pole])
    whole = shapely.make_valid(shapely.Polygon(np.column_stack([lon, lat])))
    pieces = [
        _moved(shapely.intersection(whole, shapely.box(turn - 180, -91, turn + 180, 91)), -turn)
        for turn in (-720, -360, 0, 360, 720)
    ]
    parts = shapely.get_parts(shapely.get_parts(pieces))
    return shapely.union_all(shapely.make_valid(parts[shapely.area(parts) > 0]))


def _moved(shapes: Any, degrees: float) -> Any:
    shift = np.array([degrees, 0])
    return require("shapely", "geo").transform(shapes, lambda points: points + shift)
