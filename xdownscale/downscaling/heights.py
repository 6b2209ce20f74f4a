"""Makes coarse values ready for the terrain: at the cells' heights, and filled along coasts."""

import numpy as np

from xdownscale._support import Array
from xdownscale.downscaling.base import CoarseFields, is_hydrostatic, lapse_rate
from xdownscale.downscaling.geometry import Cells, Domain
from xdownscale.errors import MissingVariableError
from xdownscale.fields.atmosphere import LAPSE_RATE, SEA_LEVEL_TEMPERATURE, pressure_above

AIR = "t2m"  # what gives the air its weight
_DOUBT = 80.0  # m: the error in a cell's height that is as large as that of using its neighbours
_MOST_DOUBTFUL = 0.2  # of the terrain's area
_FINE = 8.0  # km: data on a grid this fine counts as truth for any terrain
_NEIGHBOURS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1))


def settle_heights(cells: Cells, own_height: Array | None) -> None:
    """Set the ``height``, ``offset`` and ``trust`` of the cells, given the coarse data's heights.

    The mean of the part of a cell that the terrain covers is not the cell's height. The coarse
    data's own height stands in for it; without one, the cell is trusted by how flat the land is.
    """
    partial = cells.cover < 1
    own = np.full_like(cells.height, np.nan) if own_height is None else own_height
    given = np.isfinite(own)
    trust = np.ones_like(cells.height)
    if (partial & ~given).any():
        doubt = (1 - cells.cover) * _relief_around(cells.height, cells.relief)
        trust = np.where(partial & ~given, np.nan_to_num(1 / (1 + (doubt / _DOUBT) ** 2)), 1)
        doubtful = cells.area[trust < 0.5].sum() / max(cells.area.sum(), 1e-30)
        if doubtful > _MOST_DOUBTFUL or not (np.isfinite(cells.height) | given).any():
            raise MissingVariableError(
                "The coarse data has no 'elevation', and the terrain covers too little of its "
                "cells to tell their heights. Add the coarse model's own elevation or surface "
                "geopotential to the data; or pass a larger DEM, with region= to mask the result; "
                "or, if its gaps are sea, say so with land=."
            )
    cells.height = np.where(partial & given, own, cells.height)
    cells.water = np.where(np.isnan(cells.water) & given, np.abs(own) < 5, cells.water)
    cells.offset = np.where(given, own - cells.height, 0).astype(np.float32)
    cells.trust = trust.astype(np.float32)


def at_cell_heights(values: Array, cells: Cells, rate: float) -> Array:
    """Move coarse values (field, row, column) from their own heights to ``cells.height``.

    Where a cell's height is in doubt, its neighbours say what its value is at sea level.
    """
    values = values + rate * cells.offset
    if (cells.trust == 1).all():
        return values
    from scipy.ndimage import correlate1d

    def around(field: Array) -> Array:
        for axis in (-1, -2):
            field = correlate1d(field, [0.03, 1, 6, 1, 0.03], axis, mode="constant")
        return field

    reduced = values + rate * cells.height
    weight = np.isfinite(reduced) * cells.trust**2
    nearby = around(np.nan_to_num(reduced) * weight) / around(weight).clip(1e-30)
    moved = values + (1 - cells.trust) * (nearby - reduced)
    return np.where(cells.trust > 0, moved, values).astype(np.float32)


def sea_level_temperature(coarse: CoarseFields, cells: Cells) -> Array | float:
    """The air's temperature below each cell: by the input's, or else the standard atmosphere's."""
    if AIR not in coarse.inputs:
        return SEA_LEVEL_TEMPERATURE
    reduced = coarse.inputs[AIR] + LAPSE_RATE * (cells.height + cells.offset)
    return np.nan_to_num(reduced, nan=SEA_LEVEL_TEMPERATURE)


def on_cell_ground(coarse: CoarseFields, name: str, cells: Cells) -> Array:
    """A variable moved from the input's own heights to ``cells.height``, as its quantity is."""
    values, spec = coarse.values[name], coarse.specs[name]
    if is_hydrostatic(spec):
        own = np.nan_to_num(cells.height + cells.offset)
        air = sea_level_temperature(coarse, cells) - LAPSE_RATE * own
        return pressure_above(values, air, -cells.offset)
    return at_cell_heights(values, cells, rate) if (rate := lapse_rate(spec)) else values


def with_coasts(values: Array, cells: Cells, rate: float) -> Array:
    """Give each missing cell that has both land and water the value of a cell that touches it.

    ``values`` lie on (field, row, column), at the heights of the cells. Other gaps stay, as do
    all those of a field that has values at sea: there a gap may hide a storm.
    """
    rows, columns = np.nonzero((cells.water > 0) & (cells.water < 1))
    gaps = np.isnan(values[:, rows, columns]).any(axis=0)
    if not gaps.any():
        return values
    rows, columns = rows[gaps], columns[gaps]
    found = values[:, rows, columns]
    for north, east in _NEIGHBOURS:
        row = (rows + north).clip(0, values.shape[1] - 1)
        column = (columns + east).clip(0, values.shape[2] - 1)
        descent = np.nan_to_num(cells.height[row, column] - cells.height[rows, columns])
        found = np.where(np.isnan(found), values[:, row, column] + rate * descent, found)
    at_sea = np.isnan(values[:, cells.water > 0.5])
    land_alone = 2 * at_sea.sum(axis=1, keepdims=True) > at_sea.shape[1]
    values = values.copy()
    values[:, rows, columns] = np.where(land_alone, found, values[:, rows, columns])
    return values


def _relief_around(height: Array, relief: Array) -> Array:
    """The standard deviation of the known ground in and next to each cell."""
    from scipy.ndimage import uniform_filter

    known, mean = np.isfinite(height), np.nan_to_num(height).astype(np.float64)
    count, first, second = (
        uniform_filter(values, 3, mode="constant")
        for values in (known * 1.0, mean, mean**2 + np.nan_to_num(relief) ** 2)
    )
    count = np.where(known, count, np.nan)
    return np.sqrt((second / count - (first / count) ** 2).clip(0))


def is_coarsened(domain: Domain, own_height: Array | None, factor: int | None) -> bool:
    """Whether the coarse data is coarsened truth, rather than a real model's output.

    ``factor`` is what ``coarsen`` marked it with, if anything. A real model that was coarsened
    further is still a real model. Without a mark, the cells must be whole blocks of the terrain's
    points, and any heights that the data has must be their means. A model's grid can fit a DEM by
    chance, so data that lacks heights must also end where the terrain does.
    """
    if factor:
        return domain.spacing * domain.ratio / factor <= max(2 * domain.spacing, _FINE)
    cells, shape = domain.cells, domain.height.shape
    rows = np.broadcast_to(domain.row, shape)[:, shape[1] // 2]
    columns = np.broadcast_to(domain.column, shape)[shape[0] // 2]
    ends_with_terrain = True
    for position, size in zip((rows, columns), domain.coarse.shape, strict=True):
        ends_with_terrain &= position[0] < 0.5 and position[-1] > size - 0.5
        position = position[(position > 0) & (position < size)]
        if position.size < 2:
            return False
        points_per_cell = np.rint((position.size - 1) / np.ptp(position))
        if np.median(np.abs(position * points_per_cell % 1 - 0.5)) > 0.1:
            return False
    if own_height is None:
        return bool(ends_with_terrain)
    ashore = (cells.cover == 1) & (cells.water < 0.5)
    unlike = np.abs(own_height - cells.height)[ashore] > 0.02 * cells.relief[ashore] + 0.5
    return bool(
        (ends_with_terrain or np.isfinite(own_height).all()) and unlike.sum() <= ashore.sum() / 4
    )
