"""Values for the coastal cells that data for land alone leaves out."""

import numpy as np

from xdownscale._support import Array
from xdownscale.downscaling.geometry import Cells

_NEIGHBOURS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1))


def with_coasts(values: Array, cells: Cells, lapse_rate: float) -> Array:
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
        found = np.where(np.isnan(found), values[:, row, column] + lapse_rate * descent, found)
    at_sea = np.isnan(values[:, cells.water > 0.5])
    land_alone = 2 * at_sea.sum(axis=1, keepdims=True) > at_sea.shape[1]
    values = values.copy()
    values[:, rows, columns] = np.where(land_alone, found, values[:, rows, columns])
    return values
