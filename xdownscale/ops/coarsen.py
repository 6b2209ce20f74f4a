"""Block means of a grid: the coarse input that a downscaler learns from and is tested on."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import GridError
from xdownscale.fields.containers import Data, float_type
from xdownscale.fields.conventions import LAT_ATTRS, LON_ATTRS, verb_result
from xdownscale.grids import sphere
from xdownscale.grids.gaps import Gaps, find_gaps
from xdownscale.grids.grid import Grid
from xdownscale.ops.remapping import (
    as_coverage,
    is_dated,
    known_share,
    map_with_coverage,
    names_on_grid,
    on_points,
)
from xdownscale.ops.space import Space, with_neighbours_adjacent
from xdownscale.ops.standardize import standard_dataset

_RUN = 1 << 18  # values at a time, to stay in the cache


def coarsen(data: Data, factor: int) -> Data:
    """Area means over blocks of ``factor`` by ``factor`` cells, labelled as coarsened.

    Rows and columns that do not fill a block are left off. A block's mean is over the cells that
    have values.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The means in the standard form, each variable with the attribute ``coarsened_by``. The
        coordinate ``<name>_coverage`` is the part of each block that had values.

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.coarsen(xd.load_sample("idaho-heat"), 8).t2m.shape
    (41, 9, 5)
    """
    dataset = standard_dataset(data, differences="any")
    stored = Grid.of(dataset)
    stored.require_cells("Coarsening")
    adjacent = with_neighbours_adjacent(dataset, stored)
    dataset, stored = adjacent, stored if adjacent is dataset else Grid.of(adjacent)
    gaps = find_gaps(stored)
    grid = stored if gaps is None else gaps.whole
    if factor != int(factor) or not 1 <= factor <= min(grid.shape):
        raise GridError(f"Cannot coarsen {grid} by {factor}. Use a whole number that fits in it.")
    means, coarse = _BlockMeans(grid, int(factor), gaps), _block_centres(grid, int(factor))
    sizes = dict(zip(grid.dims, coarse.shape, strict=True))
    mark = {"coarsened_by": int(factor), "coarsened_step": _step(coarse)}
    fields: dict[Hashable, xr.Variable] = {}
    for name in names_on_grid(dataset, grid):
        variable, covered = dataset.variables[name], is_dated(dataset, name)
        dtypes = [float_type(variable), np.float32] if covered else [float_type(variable)]
        function = partial(means.apply, covered)
        moved = map_with_coverage(function, dataset, name, grid, sizes, dtypes)
        moved[name].attrs |= mark
        fields |= {key: one.transpose(*variable.dims) for key, one in moved.items()}
    flat = coarse.separable and grid.dims == ("lat", "lon")
    lat, lon = np.broadcast_arrays(coarse.lat, coarse.lon)
    points = xr.Dataset(
        coords={
            "lat": ("lat", lat[:, 0], LAT_ATTRS) if flat else (grid.dims, lat, LAT_ATTRS),
            "lon": ("lon", lon[0], LON_ATTRS) if flat else (grid.dims, lon, LON_ATTRS),
        }
    )
    result = on_points(dataset, grid, fields, points, coarse)
    return verb_result(
        result, f"coarsened by {factor}, not a model's own output", source=dataset, like=data
    )


def coarsened_by(variable: xr.DataArray) -> int | None:
    """The factor by which :func:`coarsen` made a variable's cells, if they are still those cells.

    The attribute of that name outlives a change of grid, as a record of where the values came from.
    """
    step = variable.attrs.get("coarsened_step")
    grid = None if step is None else Space.of(variable).grid
    if step is None or grid is None or grid.is_points:
        return None
    same = abs(_step(grid) - step) <= 0.1 * step or min(grid.shape) == 1
    return variable.attrs.get("coarsened_by") if same else None


def _step(grid: Grid) -> float:
    """The degrees between the two middle rows, which neither cropping nor sorting changes much."""
    row = max(grid.shape[0] // 2, 1)
    lat, lon = (x[row - 1 : row + 1, 0] for x in np.broadcast_arrays(grid.lat, grid.lon))
    vectors = sphere.unit_vectors(lat, lon)
    return round(float(np.degrees(np.linalg.norm(vectors[:, -1] - vectors[:, 0]))), 6)


class _BlockMeans:
    """Area means of whole blocks, for a few fields at a time."""

    def __init__(self, grid: Grid, factor: int, gaps: Gaps | None) -> None:
        self.grid, self.gaps = grid, gaps
        self.shape = rows, columns = grid.shape[0] // factor, grid.shape[1] // factor
        area = grid.areas[: rows * factor, : columns * factor].reshape(
            rows, factor, columns, factor
        )
        self.weights = (area / area.sum((1, 3), keepdims=True)).reshape(rows, factor, -1)

    def apply(self, covered: bool, values: Array, share: Array | None = None) -> list[Array]:
        """The means and, if ``covered``, the part of each block that has values."""
        values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
        if self.gaps is not None:
            values, share = self.gaps.fill(values), None if share is None else self.gaps.fill(share)
        means, held = self._means(values)
        if share is not None:
            held = self._means(known_share(values, share))[0]
        if not covered:
            return [means]
        coverage = (
            np.broadcast_to(np.float32(1), means.shape) if held is None else as_coverage(held)
        )
        return [means, coverage]

    def _means(self, values: Array) -> tuple[Array, Array | None]:
        """The means, and the weight of the cells in each; None if no cell is missing."""
        fields, weights = values.reshape(-1, *self.grid.shape), self.weights.astype(values.dtype)
        rows, factor, width = weights.shape
        ones = np.ones(factor, values.dtype)

        def total(part: Array) -> Array:
            strips = np.einsum("nrfw,rfw->nrw", part.reshape(-1, *weights.shape), weights)
            return (strips.reshape(-1, factor) @ ones).reshape(-1, *self.shape)

        means, held = np.empty((len(fields), *self.shape), values.dtype), None
        step = max(1, _RUN // self.grid.size)
        for first in range(0, len(fields), step):
            run = slice(first, first + step)
            part = fields[run, : rows * factor, :width]
            means[run] = total(part)
            if np.isnan(means[run]).any():
                known, held = ~np.isnan(part), np.ones_like(means) if held is None else held
                held[run] = total(known.astype(part.dtype))
                with np.errstate(invalid="ignore"):
                    means[run] = total(np.where(known, part, 0)) / held[run]
        shape = (*values.shape[:-2], *self.shape)
        return means.reshape(shape), None if held is None else held.reshape(shape)


def _block_centres(grid: Grid, factor: int) -> Grid:
    """The grid of the centres of whole blocks, with continuous longitudes."""
    if not grid.separable:
        return Grid(*sphere.to_degrees(_block_mean(grid.vectors, factor, factor)), grid.dims)
    lon = _block_mean(np.unwrap(grid.lon, period=360), 1, factor)
    return Grid(_block_mean(grid.lat, factor, 1), lon - 360 * (lon.max() > 360), grid.dims)


def _block_mean(values: Array, rows: int, columns: int) -> Array:
    """Plain means over whole blocks of the last two axes."""
    height, width = values.shape[-2] // rows, values.shape[-1] // columns
    whole = values[..., : height * rows, : width * columns]
    return whole.reshape(*values.shape[:-2], height, rows, width, columns).mean(axis=(-3, -1))
