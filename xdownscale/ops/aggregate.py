"""One series for each catchment or district."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import InputError, choices
from xdownscale.fields.containers import Data, float_type
from xdownscale.fields.conventions import verb_result
from xdownscale.grids.grid import Grid
from xdownscale.grids.shares import Footprint, region_footprints
from xdownscale.ops.remapping import map_with_coverage, names_on_grid, on_points
from xdownscale.ops.standardize import standard_dataset

_HOW = {"mean": "mean", "min": "minimum", "max": "maximum"}


def aggregate(data: Data, regions: Any, *, how: str = "mean") -> Data:
    """Reduce a grid to one series for each region, on the dimension ``region``.

    Each cell counts by its area inside the region, so a catchment smaller than a cell takes that
    cell's value. Missing cells are left out.

    Parameters
    ----------
    data
        A grid, or stations, which count equally.
    regions
        Shapes by name, as from :func:`read_regions`; or one or several of anything that
        :func:`crop` takes.
    how
        ``"mean"``; or ``"min"`` or ``"max"``, over the cells that the region touches.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The series in the standard form. The coordinate ``coverage`` is the part of each region
        that lies on the grid, and ``<name>_coverage`` the part that has values at each time.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> grid = {"lat": [-0.5, 0.5], "lon": [0.5, 1.5]}
    >>> rain = xr.DataArray([[0.0, 9], [0, 9]], grid, name="tp", attrs={"units": "mm"})
    >>> round(xd.aggregate(rain, {"basin": (0, -1, 1.5, 1)}).item(), 6)
    3.0
    """
    if how not in _HOW:
        raise InputError(f"Unknown how={how!r}. {choices(how, _HOW)}")
    dataset = standard_dataset(data, differences="any")
    grid = Grid.of(dataset)
    found = region_footprints(grid, regions)
    reducer = _RegionCells(grid, list(found.values()), how)
    fields: dict[Hashable, xr.Variable] = {}
    for name in names_on_grid(dataset, grid):
        dtypes = [float_type(dataset.variables[name])] * 2
        fields |= map_with_coverage(
            reducer, dataset, name, grid, {"region": len(found)}, dtypes, averages=how == "mean"
        )
        attrs = fields[name].attrs
        attrs["cell_methods"] = f"{attrs.get('cell_methods', '')} area: {_HOW[how]}".strip()
    on_grid = {"long_name": "part of the region that lies on the grid", "units": "1"}
    labels = xr.Dataset(
        coords={"region": list(found), "coverage": ("region", reducer.covered, on_grid)}
    )
    result = on_points(dataset, grid, fields, labels, Grid(np.zeros(1), np.zeros(1), ("region",)))
    return verb_result(
        result, f"aggregate, {how} over {len(found)} regions", source=dataset, like=data
    )


class _RegionCells:
    """Reads the cells of every region in one gather, and reduces each region's run of them."""

    def __init__(self, grid: Grid, parts: list[Footprint], how: str) -> None:
        self.grid, self.how = grid, how
        sizes = np.array([part.cells.size for part in parts])
        self.touched = sizes > 0
        self.starts = (np.cumsum(sizes) - sizes)[self.touched]
        self.cells = np.concatenate([part.cells for part in parts])
        self.weight = np.concatenate([part.area / (part.area.sum() or 1) for part in parts])
        self.covered = np.array([part.covered for part in parts]) * self.touched

    def __call__(self, values: Array, share: Array | None = None) -> list[Array]:
        """The statistic and the coverage. ``share`` is the coverage of the cells themselves."""
        dtype, lead = np.result_type(values.dtype, np.float32), values.ndim - len(self.grid.dims)
        fields = values.astype(dtype, copy=False).reshape(-1, self.grid.size)
        shares = None if share is None else share.reshape(fields.shape)
        out = np.zeros((2, len(fields), self.covered.size), dtype)
        out[0] = np.nan
        step = max(1, (1 << 18) // max(self.cells.size, 1))
        for first in range(0, len(fields), step):
            rows = slice(first, first + step)
            results = self._batch(fields[rows], None if shares is None else shares[rows])
            out[0][rows, self.touched], out[1][rows, self.touched] = results
        return list(out.reshape(2, *values.shape[:lead], self.covered.size))

    def _batch(self, fields: Array, shares: Array | None) -> tuple[Array, Array]:
        picked = fields.take(self.cells, axis=1)
        if shares is not None:
            shares = np.nan_to_num(shares[:, self.cells])
            picked[shares == 0] = np.nan
        missing = np.isnan(picked)
        held = known = np.ones((len(fields), self.starts.size))
        if missing.any():
            held = known = np.add.reduceat(~missing * self.weight, self.starts, axis=1)
        if shares is not None:
            known = np.add.reduceat(~missing * shares * self.weight, self.starts, axis=1)
        coverage = np.round(known * self.covered[self.touched], 9)
        if self.how != "mean":
            extreme = np.fmin if self.how == "min" else np.fmax
            return extreme.reduceat(picked, self.starts, axis=1), coverage
        np.copyto(picked, 0, where=missing)
        total = np.add.reduceat(picked * self.weight, self.starts, axis=1)
        return total / np.where(held > 0, held, np.nan), coverage
