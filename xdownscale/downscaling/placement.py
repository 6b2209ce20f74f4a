"""Lays the caller's terrain on the caller's coarse grid, whichever way up each is stored."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.downscaling.geometry import Box, Cells, Domain, span
from xdownscale.downscaling.surface import Surface, above_water, field_on
from xdownscale.errors import GridError
from xdownscale.grids.grid import SLACK, Grid, no_overlap
from xdownscale.grids.spacing import MARGIN
from xdownscale.grids.sphere import wrap
from xdownscale.ops.crop import as_slice

_POINTS_REACH = 32  # that any model is taken to have


@dataclass(frozen=True)
class View:
    """Rows and columns of stored arrays, taken after transposing them if ``swap``."""

    rows: Array
    columns: Array
    swap: bool = False

    @classmethod
    def upright(cls, grid: Grid) -> "View":
        """The view in which rows run north and columns east."""
        if grid.separable:
            return cls(grid.axes[0].order, grid.axes[1].order)
        i, j = (size // 2 - 1 for size in grid.shape)
        corner = grid[i : i + 2, j : j + 2]
        lat, lon = corner.lat - corner.lat[0, 0], wrap(corner.lon - corner.lon[0, 0])
        swap = bool(abs(lat[0, 1]) > abs(lat[1, 0]))
        lat, lon = (lat.T, lon.T) if swap else (lat, lon)
        rows, columns = (np.arange(size) for size in (grid.shape[::-1] if swap else grid.shape))
        return cls(
            rows[:: 1 if lat[1, 0] > 0 else -1], columns[:: 1 if lon[0, 1] > 0 else -1], swap
        )

    def take(self, values: Array) -> Array:
        """The last two axes as this view has them. An axis of one value is left to broadcast."""
        values = values.swapaxes(-1, -2) if self.swap else values
        if values.shape[-2] > 1:
            values = values[..., as_slice(self.rows), :]
        return values[..., as_slice(self.columns)] if values.shape[-1] > 1 else values

    def part(self, box: Box) -> "View":
        """The view of some of this view's rows and columns."""
        return View(self.rows[box[0]], self.columns[box[1]], self.swap)

    def grid(self, grid: Grid) -> Grid:
        """A grid as this view has it."""
        return Grid(self.take(grid.lat), self.take(grid.lon))

    def inverse(self, grid: Grid) -> "View":
        """The view that takes arrays back to the stored order of ``grid``, repeats included."""
        rows, columns = np.argsort(self.rows), np.argsort(self.columns)
        if grid.separable:
            rows, columns = (
                np.argsort(axis.rank(stored.ravel()[picked]))[axis.rank(stored.ravel())]
                for axis, stored, picked in zip(
                    grid.axes, (grid.lat, grid.lon), (self.rows, self.columns), strict=True
                )
            )
        return View(columns, rows, True) if self.swap else View(rows, columns)


@dataclass
class Placement:
    """A domain, with the ways to it from the caller's arrays and back.

    Attributes
    ----------
    source, target
        The grids of the caller's data and of the result, as they are stored.
    window, upright
        The views that lead to the domain from the coarse arrays, and from the terrain's.
    stored
        The view that leads from the domain to the result.
    own_height
        The coarse data's own heights on the domain's cells, if it has any.
    """

    domain: Domain
    source: Grid
    target: Grid
    window: View
    upright: View
    stored: View
    own_height: Array | None

    def domain_for(self, *, pointwise: bool) -> Domain:
        """The domain on which a model is to predict."""
        return self.domain

    def to_target(self, fields: Array, *, pointwise: bool, lapse_rate: float = 0.0) -> Array:
        """Fields on that domain's points, as the result has them."""
        taken = self.stored.take(fields).reshape(*fields.shape[:-2], *self.target.shape)
        return taken if taken.size == fields.size else taken.copy()

    def only(self, rows: Array, columns: Array, reach: int) -> "Placement":
        """The placement for some rows and columns of the target, which get the same values.

        Its domain keeps the cells that they depend on, and the ``reach`` of a model in points.
        """
        # A view's rows and columns are counted after its swap, and the domain's before it.
        kept = (self.stored.rows[rows], self.stored.columns[columns])
        picks = kept[::-1] if self.stored.swap else kept
        margin = max(reach, _POINTS_REACH) + MARGIN * self.domain.cell_width()
        box = span(picks[0], margin), span(picks[1], margin)
        domain, cells = self.domain.part(box)
        picks = picks[0] - box[0].start, picks[1] - box[1].start
        domain.wanted = np.zeros(domain.height.shape, bool)
        domain.wanted[np.ix_(*picks)] = True
        return replace(
            self,
            domain=domain,
            target=self.target[rows, columns],
            window=self.window.part(cells),
            upright=self.upright.part(box),
            stored=View(*(picks[::-1] if self.stored.swap else picks), swap=self.stored.swap),
            own_height=None if self.own_height is None else self.own_height[cells],
        )


def place_terrain(
    data: xr.Dataset, source: Grid, surface: Surface, *, measured: bool = True
) -> Placement:
    """Lay fine terrain on the grid ``source`` of standard-form data.

    Unless the cells are ``measured``, nothing is known of the ground in them.
    """
    target, whole = surface.grid, View.upright(source)
    coarse = source if source.separable else whole.grid(source)
    if target.is_points:  # as a grid of one column
        shape: tuple[int, ...] = (target.size, 1)
        upright = View(np.arange(target.size), np.arange(1))
        fine = Grid(target.lat.reshape(shape), target.lon.reshape(shape))
    else:
        shape, upright = target.shape, View.upright(target)
        fine = upright.grid(target)
    row, column = coarse.locate(fine)
    rows, columns = coarse.sorted_shape
    if coarse.periodic and target.periodic:  # start the map at a cell's edge
        column = (column + 0.5 + SLACK) % columns - 0.5 - SLACK
        order = np.argsort(column[0])
        upright = replace(upright, columns=upright.columns[order])
        column, fine = column[:, order], fine[:, order]
    inside = coarse.covers(row, column)
    if not inside.any() and min(rows, columns) < 2:
        raise GridError(
            f"The data ({source}) has a single row or column, so the extent of its cells is "
            "unknown. Pass at least two rows and two columns that cover the elevation."
        )
    if not inside.any():
        raise no_overlap(source, target, ("data", "elevation"))
    if coarse.periodic and not (target.periodic or target.is_points):  # keep the map in one piece
        middle = column[column.shape[0] // 2, column.shape[1] // 2]
        column = (column - middle + columns / 2) % columns + middle - columns / 2

    near_rows, row = _cells_around(row, inside, rows, wraps=False)
    near_columns, column = _cells_around(column, inside, columns, wraps=coarse.periodic)
    window = View(whole.rows[near_rows], whole.columns[near_columns], whole.swap)
    centres = window.grid(source)
    if centres.separable:
        centres = Grid(centres.lat, np.unwrap(centres.lon, period=360))
    height, water, area = (
        upright.take(values.reshape(shape))
        for values in (surface.height, surface.water, target.areas.astype(np.float32))
    )
    ground = (np.where(inside, height, np.nan), water, area)
    spacing = centres.spacing if target.is_points else target.spacing
    ratio = 1.0 if target.is_points else _ratio([row, column], inside.shape)
    if target.is_points or not measured:
        domain = Domain(
            centres, fine, Cells.unknown(centres.shape), row, column, *ground, spacing, ratio
        )
    else:
        domain = Domain.of(centres, fine, (row, column), ground, spacing, ratio)
        share = (domain.cells.area / centres.areas).clip(0, 0.99)
        domain.cells.cover = np.where(domain.cells.cover > 0, 1, share).astype(np.float32)
    own_height = None
    if "elevation" in data.variables:
        own_height = window.take(above_water(field_on(data["elevation"], source), source))
    stored = upright if target.is_points else upright.inverse(target)
    return Placement(domain, source, target, window, upright, stored, own_height)


def _cells_around(position: Array, inside: Array, size: int, *, wraps: bool) -> tuple[Array, Array]:
    """Along one axis, the cells that the points depend on, and their positions among those."""
    used = position if inside.all() else np.broadcast_to(position, inside.shape)[inside]
    first, last = round(used.min()) - MARGIN, round(used.max()) + MARGIN
    first, last = (first, last) if wraps else (max(first, 0), min(last, size - 1))
    # An edge belongs to the higher cell, whatever the coordinates' float width.
    position = np.nan_to_num(position, nan=-1e6) - first + 0.5 + SLACK
    return np.arange(first, last + 1) % size, position


def _ratio(positions: list[Array], shape: tuple[int, ...]) -> float:
    """The side of a coarse cell in fine points, from the steps between positions."""
    if min(shape) < 2:
        return 1.0
    stride = max(1, min(shape) // 16)
    row, column = (np.broadcast_to(position, shape) for position in positions)
    corner, down, across = (
        (slice(i, shape[0] - 1 + i, stride), slice(j, shape[1] - 1 + j, stride))
        for i, j in ((0, 0), (1, 0), (0, 1))
    )
    area = (row[down] - row[corner]) * (column[across] - column[corner]) - (
        row[across] - row[corner]
    ) * (column[down] - column[corner])
    area = np.abs(area[area != 0])
    return round(float(np.median(area)) ** -0.5, 2) if area.size else 1.0
