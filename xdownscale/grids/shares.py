"""The share of each cell that lies inside a region, from exact areas."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xdownscale._support import Array, require
from xdownscale.errors import GridError
from xdownscale.grids.axis import TOLERANCE, Axis
from xdownscale.grids.gaps import Gaps, find_gaps
from xdownscale.grids.grid import Grid
from xdownscale.grids.regions import Region, named_regions
from xdownscale.grids.sphere import KM_PER_DEGREE

_SLIVER = 1e-4  # of the largest share: less comes of rounded coordinates, not of overlap


@dataclass(frozen=True)
class Footprint:
    """The cells that a region touches.

    Attributes
    ----------
    cells
        Flat indices into an array shaped like the grid.
    share
        The part of each of those cells that is inside the region; 1 for a station.
    area
        That part in km2; 1 for a station.
    covered
        The part of the region that is inside the grid.
    """

    cells: Array
    share: Array
    area: Array
    covered: float


def region_footprints(grid: Grid, regions: Any) -> dict[Hashable, Footprint]:
    """The cells under each region, by name, at a cost linear in their number.

    Some regions may lie outside the grid, but not all.
    """
    named = named_regions(regions)
    if grid.is_points:
        found = on_whole = {name: _stations_in(grid, region) for name, region in named.items()}
    else:
        grid.require_cells("A region's share of each cell")
        gaps = find_gaps(grid)
        whole = grid if gaps is None else gaps.whole
        found = on_whole = {name: _cells_under(whole, region) for name, region in named.items()}
        if gaps is not None:
            found = {name: _beside_gaps(part, gaps, grid) for name, part in found.items()}
    if not any(part.cells.size for part in on_whole.values()):
        raise GridError(
            f"The data ({grid}) lies outside every region. Check that the shapes are for this "
            "area, and in longitude and latitude."
        )
    return found


def _stations_in(grid: Grid, region: Region) -> Footprint:
    cells = np.flatnonzero(region.contains(grid))
    return Footprint(cells, np.ones(cells.size), np.ones(cells.size), float(cells.size > 0))


def _cells_under(grid: Grid, region: Region) -> Footprint:
    pieces, whole = _pieces(grid, region)
    if not pieces:
        return Footprint(np.zeros(0, np.intp), np.zeros(0), np.zeros(0), 0.0)
    touched, shares, entered, on_grid = zip(*(_rasterise(grid, x) for x in pieces), strict=True)
    cells, where = np.unique(np.concatenate(touched), return_inverse=True)
    share = np.bincount(where, np.concatenate(shares)).clip(max=1)
    real = share > _SLIVER * share.max(initial=0)
    real[where[np.concatenate(entered)]] = True
    covered = (
        sum(part * _ring_area(rings) for part, rings in zip(on_grid, pieces, strict=True)) / whole
    )
    cells, share = cells[real], np.round(share[real], 12)
    return Footprint(cells, share, share * grid.areas.flat[cells], min(1.0, round(covered, 6)))


def _beside_gaps(part: Footprint, gaps: Gaps, grid: Grid) -> Footprint:
    """A footprint on the whole grid, as one on the cells that the data has."""
    row, column = np.divmod(part.cells, gaps.whole.shape[1])
    row, column = gaps.rows[row], gaps.columns[column]
    held = (row >= 0) & (column >= 0)
    covered = part.covered * part.area[held].sum() / (part.area.sum() or 1)
    cells = (row * grid.shape[1] + column)[held]
    return Footprint(cells, part.share[held], part.area[held], round(float(covered), 6))


def _pieces(grid: Grid, region: Region) -> tuple[list[list[Array]], float]:
    """The rings of the region's parts near the grid, in its longitudes; and the region's area."""
    outline = _rings(region.shape)
    if not outline or not (whole := _ring_area(outline)):
        raise GridError(
            f"The region at {region.south:g} N, {region.west:g} E has no area. Pass polygons; for "
            "points use regrid."
        )
    west, south, east, north = (region.west, region.south, region.east, region.north)
    if grid.separable:
        (low, high), (left, right) = (axis.edges[[0, -1]] for axis in grid.axes)
        longest = 0.25
    else:
        left, low, right, high = grid.bounds
        longest = grid.spacing / KM_PER_DEGREE
        wide = 2 * longest / np.cos(np.radians(min(max(-low, high), 85)))
        left, right = left - wide, min(right + wide, left - wide + 360)
        low, high = low - 2 * longest, high + 2 * longest
    shapely, pieces = require("shapely", "geo"), []
    for turn in (-720, -360, 0, 360, 720):
        if west < right + turn and east > left + turn and south < high and north > low:
            within = left + turn <= west and east <= right + turn and low <= south and north <= high
            frame = shapely.box(left + turn, low, right + turn, high)
            part = region.shape if within else shapely.intersection(region.shape, frame)
            if rings := _rings(part, longest):
                pieces.append([ring - (turn, 0) for ring in rings])
    return pieces, whole


def _rings(shape: Any, longest: float = 0.25) -> list[Array]:
    """Closed rings of (lon, lat) with short sides; holes run against their outlines."""
    shapely = require("shapely", "geo")
    parts = shapely.get_parts(shapely.get_parts(shape))
    polygons = shapely.normalize(shapely.segmentize(parts[shapely.area(parts) > 0], longest))
    return [shapely.get_coordinates(ring) for ring in shapely.get_rings(polygons)]


def _ring_area(rings: list[Array]) -> float:
    return abs(sum(float(np.trapezoid(np.sin(np.radians(r[:, 1])), r[:, 0])) for r in rings))


def _in_cells(axis: Axis, values: Array) -> Array:
    return np.interp(axis.measure(values), axis.measure(axis.edges), np.arange(axis.size + 1.0))


def _rasterise(grid: Grid, rings: list[Array]) -> tuple[Array, Array, Array, float]:
    """The cells under closed rings.

    With them come their shares, whether a vertex lies well inside each (as an islet's does, however
    small its share), and the part of the rings' area that falls on the grid.
    """
    lon, lat = np.concatenate(rings).T
    if grid.separable:
        y, x = _in_cells(grid.axes[0], lat), _in_cells(grid.axes[1], lon)
    else:
        y, x = (
            (position + 0.5).clip(-size, 2 * size)
            for position, size in zip(grid.locate(Grid(lat, lon, ("p",))), grid.shape, strict=True)
        )
    top, left = int(np.floor(y.min())), int(np.floor(x.min()))
    share = _scan_convert(y - top, x - left, np.cumsum([len(ring) for ring in rings]) - 1)
    margin = min(max(_SLIVER, TOLERANCE * KM_PER_DEGREE / grid.spacing), 0.25)
    deep = (np.abs(y % 1 - 0.5) < 0.5 - margin) & (np.abs(x % 1 - 0.5) < 0.5 - margin)
    entered = np.zeros(share.shape, bool)
    entered[(y[deep] - top).astype(np.intp), (x[deep] - left).astype(np.intp)] = True
    row, column = np.nonzero(share > 1e-12)
    share, entered, row, column = share[row, column], entered[row, column], row + top, column + left
    rows, columns = grid.sorted_shape
    on = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    row, column = row[on], column[on]
    if grid.separable:
        row, column = grid.axes[0].order[row], grid.axes[1].order[column]
    return (
        row * grid.shape[1] + column,
        share[on],
        entered[on],
        share[on].sum() / (share.sum() or 1),
    )


def _scan_convert(y: Array, x: Array, ring_ends: Array) -> Array:
    """The area of each unit square inside the rings.

    The outline is cut where it crosses a grid line. Each piece adds its signed height to all
    that lies to its right, so a running sum along the rows leaves the area inside.
    """
    vertex = np.arange(float(y.size))
    drawn = np.ones(y.size, bool)
    drawn[ring_ends] = False  # the jump from one ring to the next
    cuts = [vertex]
    for values in (y, x):
        start, stop = values[:-1], values[1:]
        first = np.floor(np.minimum(start, stop)) + 1
        count = ((np.ceil(np.maximum(start, stop)) - first).clip(0) * drawn[:-1]).astype(np.intp)
        side = np.repeat(np.arange(count.size), count)
        line = first[side] + np.arange(side.size) - (np.cumsum(count) - count)[side]
        cuts.append(side + (line - start[side]) / (stop - start)[side])
    along = np.sort(np.concatenate(cuts))
    middle = (along[1:] + along[:-1]) / 2
    height = np.diff(np.interp(along, vertex, y)) * drawn[middle.astype(np.intp)]
    row, across = np.interp(middle, vertex, y).astype(np.intp), np.interp(middle, vertex, x)
    column = across.astype(np.intp)
    steps = np.zeros((int(y.max()) + 1, int(x.max()) + 2))
    np.add.at(steps, (row, column), height * (1 - across + column))
    np.add.at(steps, (row, column + 1), height * (across - column))
    return np.abs(np.cumsum(steps, axis=1))
