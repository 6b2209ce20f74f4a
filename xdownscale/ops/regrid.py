"""Moving data to another grid, or to stations."""

import math
from collections.abc import Hashable
from functools import partial

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import GridError, InputError, choices
from xdownscale.fields.containers import Data, as_dataset
from xdownscale.fields.conventions import verb_result, without_packing
from xdownscale.fields.coverage import coverage_of, with_coverage_as_coords
from xdownscale.fields.quantities import UNBOUNDED, quantity_named
from xdownscale.fields.spec import is_difference
from xdownscale.fields.units import conversion_between
from xdownscale.grids.gaps import find_gaps
from xdownscale.grids.grid import Grid
from xdownscale.grids.mapping import require_result_memory
from xdownscale.grids.operator import METHODS, operator
from xdownscale.grids.spacing import regular_grid
from xdownscale.ops.coordinates import standard_coordinates
from xdownscale.ops.remapping import (
    as_coverage,
    fills_grid,
    is_dated,
    known_share,
    map_with_coverage,
    names_on_grid,
    on_points,
)
from xdownscale.ops.variables import recognise

_PACKING_NOISE = 1e-3  # of a field's greatest value: beyond a bound by less than this is rounding


def regrid(
    data: Data, target: xr.Dataset | xr.DataArray | float | str, *, method: str = "auto"
) -> Data:
    """Move data to other points. Variables keep their names and units.

    Points outside the data are missing, and a missing value does not spread to its neighbours.
    Values stay within what is possible, such as rain at or above zero, unless they are
    differences. After area means, ``<name>_coverage`` is the part of each cell that had values.

    Parameters
    ----------
    data
        A grid, with regular, uneven or 2-D coordinates.
    target
        An xarray object (a grid or stations), whose coordinates the result takes; or a spacing,
        in degrees or with units (``"3 km"``).
    method
        ``"nearest"``, ``"bilinear"``, ``"bicubic"`` or ``"conservative"`` (area means).
        ``"auto"`` is conservative to a coarser grid and bilinear otherwise.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The data on the target's points, lazy if the data is.

    References
    ----------
    Keys, R. G. (1981). Cubic convolution interpolation for digital image processing. IEEE
    Transactions on Acoustics, Speech, and Signal Processing, 29(6), 1153-1160.

    Jones, P. W. (1999). First- and second-order conservative remapping schemes for grids in
    spherical coordinates. Monthly Weather Review, 127(9), 2204-2210.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> ring = xr.DataArray([[0.0, 10, 20, 30]], coords={"lat": [0], "lon": [0, 90, 180, 270]})
    >>> site = xr.Dataset(coords={"lat": ("station", [0]), "lon": ("station", [-45])})
    >>> xd.regrid(ring, site).item()
    15.0
    """
    if method not in ("auto", *METHODS):
        raise InputError(f"Unknown method {method!r}. {choices(method, ('auto', *METHODS))}")
    dataset: xr.Dataset = without_packing(with_coverage_as_coords(as_dataset(data)))
    source: Grid = Grid.of(dataset)
    source.require_cells("Regridding")
    points = _target_points(source, target)
    grid = Grid.of(points)
    if method == "auto":
        coarser = grid.has_cells and grid.spacing > 1.01 * source.spacing
        method = "conservative" if coarser else "bilinear"

    heights: list[Hashable] = [
        key for key in dataset.coords if key == "elevation" and fills_grid(dataset, key, source)
    ]
    dtypes = {
        name: np.dtype("f4" if dataset.variables[name].dtype == "f4" else "f8")
        for name in [*names_on_grid(dataset, source), *heights]
    }
    eager = [name for name in dtypes if dataset.variables[name].chunks is None]
    nbytes = sum(dataset.variables[name].size * dtypes[name].itemsize for name in eager)
    require_result_memory(nbytes / source.size * grid.size)

    # Cells that we lay out ourselves stand for the data's ground, even where they reach past it.
    regridder = _Regridder(source, grid, method, overhang=not np.isscalar(target))
    bounds = _bounds_by_name(dataset) if method == "bicubic" else {}
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    fields: dict[Hashable, xr.Variable] = {}
    for name, dtype in dtypes.items():
        covered = coverage_of(dataset, name) is not None or (
            regridder.hides_gaps and is_dated(dataset, name)
        )
        function = partial(regridder.apply, bounds.get(name, UNBOUNDED), covered)
        types = [dtype, np.float32] if covered else [dtype]
        fields |= map_with_coverage(
            function, dataset, name, source, sizes, types, averages=method != "nearest"
        )
    result = on_points(dataset, source, fields, points, grid)
    result = result.set_coords(heights) if heights else result
    return verb_result(result, f"regrid, {method}", source=dataset, like=data)


def _target_points(source: Grid, target: xr.Dataset | xr.DataArray | float | str) -> xr.Dataset:
    if isinstance(target, xr.Dataset | xr.DataArray):
        return without_packing(as_dataset(target))
    points = regular_grid(source, target)
    names = dict(zip(("lat", "lon"), source.dims, strict=True))
    return points.rename(names) if source.separable else points


class _Regridder:
    """Maps fields, and their coverage. With ``overhang``, ground beyond the data is uncovered.

    Area means, and interpolation across dropped rows, give values where data is absent: only the
    coverage then shows the gaps.
    """

    def __init__(self, source: Grid, target: Grid, method: str, *, overhang: bool) -> None:
        self.gaps, self.means = find_gaps(source), method == "conservative"
        self.hides_gaps = self.means or self.gaps is not None
        whole = source if self.gaps is None else self.gaps.whole
        self.operator = operator(whole if self.means else source, target, method)
        self.whole, self.overhang = whole, overhang and self.means

    def apply(
        self, bounds: tuple[float, float], covered: bool, values: Array, share: Array | None = None
    ) -> list[Array]:
        filled = values if self.gaps is None else self.gaps.fill(values)
        mapped, complete = self.operator.map(filled if self.means else values)
        if bounds != UNBOUNDED:
            _hold_within(bounds, values, mapped)
        if not covered:
            return [mapped]
        sharing = self.operator
        if not self.means:
            sharing = operator(self.whole, sharing.target, "nearest")
        ground = sharing.overlap if self.overhang else sharing.inside
        if complete and share is None and self.gaps is None:
            return [mapped, np.broadcast_to(ground.astype(np.float32), mapped.shape)]
        known = known_share(values, share)
        known = known if self.gaps is None else np.nan_to_num(self.gaps.fill(known))
        return [mapped, as_coverage(np.nan_to_num(sharing(known)) * ground)]


def _bounds_by_name(data: xr.Dataset) -> dict[Hashable, tuple[float, float]]:
    """What is physically possible for each known quantity, in the units that it is in."""
    found = {}
    for key, name in recognise(standard_coordinates(data), {}).items():
        quantity = quantity_named(name)
        attrs = data.variables[key].attrs if key in data.variables else {}
        if quantity.bounds != UNBOUNDED and not is_difference(attrs):
            low, high = quantity.bounds
            if factors := conversion_between(quantity.units, str(attrs.get("units", ""))):
                found[key] = low * factors[0] + factors[1], high * factors[0] + factors[1]
            elif low == 0:  # a rate, or unknown units, in which only zero keeps its place
                found[key] = 0.0, math.inf
    return found


def _hold_within(bounds: tuple[float, float], values: Array, mapped: Array) -> None:
    """Cut off the spline's overshoot, but not in a field that was past the bound to begin with.

    Such a field is a difference, though arithmetic has left it the labels of its quantity.
    """
    least, most = (
        extreme.reduce(values, axis=(-2, -1)).reshape(
            values.shape[:-2] + (1,) * (mapped.ndim - values.ndim + 2)
        )
        for extreme in (np.fmin, np.fmax)
    )
    low, high = bounds
    noise = _PACKING_NOISE * np.maximum(most, -1.0 * least)
    if low > -math.inf:
        floor = np.where(least < low - noise, -np.inf, low)
        np.maximum(mapped, floor.astype(mapped.dtype), out=mapped)
    if high < math.inf:
        np.minimum(mapped, np.fmax(most, high).astype(mapped.dtype), out=mapped)


def at_stations(data: Data, other: xr.Dataset | xr.DataArray) -> Data:
    """A grid interpolated to ``other``, if that is stations; else ``data`` as it is."""
    try:
        wanted = Grid.of(other).is_points and not Grid.of(data).is_points
    except GridError:
        return data
    return regrid(data.drop_vars("elevation", errors="ignore"), other) if wanted else data
