"""One axis of a latitude-longitude grid, in any order, spacing and longitude convention."""

import numpy as np

from xdownscale._support import Array
from xdownscale.errors import GridError
from xdownscale.grids.sphere import wrap

TOLERANCE = 1e-4  # degrees: above float32 rounding at 360, and about 11 m


class Axis:
    """The distinct values of an axis in ascending order; longitudes are made continuous.

    Attributes
    ----------
    order
        Index into the stored axis of each of ``values``.
    edges
        Cell boundaries, half-way between the values.
    periodic
        Whether the axis goes round the globe.
    """

    def __init__(self, stored: Array, *, longitude: bool) -> None:
        if not stored.size or not np.isfinite(stored).all():
            raise GridError("A latitude or longitude axis is empty or has missing values.")
        self.longitude, self.periodic = longitude, False
        values, self.order = np.unique(stored, return_index=True)
        if longitude and values.size > 1:
            keep = values < values[0] + 360 - TOLERANCE  # a repeated meridian counts once
            values, self.order = values[keep], self.order[keep]
            gaps = np.diff(values, append=values[0] + 360)
            self.periodic = values.size > 2 and gaps.max() < 1.5 * np.sort(gaps)[-2]
            first = 0 if self.periodic else (int(gaps.argmax()) + 1) % values.size
            values = np.concatenate([values[first:], values[:first] + 360])
            self.order = np.roll(self.order, -first)
        self.values = values
        if self.periodic:
            before, after = values[-1] - 360, values[0] + 360
        elif values.size > 1:
            before, after = 2 * values[0] - values[1], 2 * values[-1] - values[-2]
        else:
            before, after = values[0] - 2 * TOLERANCE, values[0] + 2 * TOLERANCE
        self.padded = np.concatenate([[before], values, [after]])
        self.edges = (self.padded[1:] + self.padded[:-1]) / 2

    @property
    def size(self) -> int:
        """The number of distinct values."""
        return self.values.size

    def near(self, values: Array) -> Array:
        """Longitudes moved by whole turns to lie nearest this axis; latitudes as they are."""
        return wrap(values, (self.edges[0] + self.edges[-1]) / 2) if self.longitude else values

    def position(self, values: Array) -> Array:
        """Fractional index into ``values``, extrapolated beyond the ends."""
        x, nodes = self.near(values), self.padded
        inner = np.interp(x, nodes, np.arange(-1.0, self.size + 1))
        below = np.minimum(x - nodes[0], 0) / (nodes[1] - nodes[0])
        return inner + below + np.maximum(x - nodes[-1], 0) / (nodes[-1] - nodes[-2])

    def measure(self, edges: Array) -> Array:
        """Edges on a scale in which distance is proportional to area on the sphere."""
        return np.radians(edges) if self.longitude else np.sin(np.radians(edges.clip(-90, 90)))

    def rank(self, stored: Array) -> Array:
        """Index into ``values`` of each stored value."""
        return np.rint(self.position(stored)).astype(np.intp) % self.size
