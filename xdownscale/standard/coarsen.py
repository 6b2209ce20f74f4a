"""Block means of a grid: the coarse input that a downscaler learns from and is tested on."""

import numpy as np
import xarray as xr

from xdownscale.errors import GridError
from xdownscale.fields.history import with_history
from xdownscale.grids import sphere
from xdownscale.grids.axis import Array
from xdownscale.grids.grid import Grid
from xdownscale.grids.spacing import LAT_ATTRS, LON_ATTRS
from xdownscale.standard.containers import Data, float_type, like_input
from xdownscale.standard.regrid import on_points
from xdownscale.standard.standardize import standard_dataset


def coarsen(data: Data, factor: int) -> Data:
    """Area means over blocks of ``factor`` by ``factor`` cells, labelled as coarsened.

    Rows and columns that do not fill a block are left off. A block's mean is over the cells that
    have values.

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.coarsen(xd.load_sample("idaho-heat"), 8).t2m.shape
    (41, 9, 5)
    """
    dataset = standard_dataset(data)
    grid = Grid.of(dataset)
    grid.require_cells("Coarsening")
    if factor != int(factor) or not 1 <= factor <= min(grid.shape):
        raise GridError(f"Cannot coarsen {grid} by {factor}. Use a whole number that fits in it.")
    blocks = dict.fromkeys(grid.dims, int(factor))
    area = xr.Variable(grid.dims, grid.areas)

    def total(values: xr.Variable) -> xr.Variable:
        return values.coarsen(blocks, np.sum, boundary="trim")

    fields = {}
    for name, array in dataset.data_vars.items():
        if set(grid.dims) <= set(array.dims) and array.dtype.kind in "iufb":
            values = array.variable
            weight = total(values.notnull() * area)
            mean = total(values.fillna(0) * area) / weight.where(weight > 0)
            fields[name] = mean.transpose(*values.dims).astype(float_type(values))
            fields[name].attrs = dict(array.attrs)
    coarse = block_centres(grid, int(factor), int(factor))
    flat = coarse.separable and grid.dims == ("lat", "lon")
    lat, lon = np.broadcast_arrays(coarse.lat, coarse.lon)
    points = xr.Dataset(
        coords={
            "lat": ("lat", lat[:, 0], LAT_ATTRS) if flat else (grid.dims, lat, LAT_ATTRS),
            "lon": ("lon", lon[0], LON_ATTRS) if flat else (grid.dims, lon, LON_ATTRS),
        }
    )
    result = on_points(dataset, grid, fields, points, coarse)
    result.attrs = with_history(dataset.attrs, f"coarsened by {factor}, not a model's own output")
    return like_input(result, data)


def block_centres(grid: Grid, rows: int, columns: int) -> Grid:
    """The grid of the centres of whole blocks."""
    if grid.separable:
        lon = np.unwrap(grid.lon, period=360)
        return Grid(block_mean(grid.lat, rows, 1), block_mean(lon, 1, columns), grid.dims)
    return Grid(*sphere.to_degrees(block_mean(grid.vectors, rows, columns)), grid.dims)


def block_mean(values: Array, rows: int, columns: int) -> Array:
    """Plain means over whole blocks of the last two axes."""
    height, width = values.shape[-2] // rows, values.shape[-1] // columns
    whole = values[..., : height * rows, : width * columns]
    return whole.reshape(*values.shape[:-2], height, rows, width, columns).mean(axis=(-3, -1))
