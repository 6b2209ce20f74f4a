"""Gives the members of a downscaled forecast the forecast's own error.

The coarse forecast is calibrated, and the mean of its members is downscaled, so that a network runs
once and not for each member. Each member's departure from that mean is then interpolated, and added
to a member of the downscaler's: as a difference, or for rain as a ratio.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Self

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.calibration.calibrate import (
    SHIPPED_MODEL,
    calibrated,
    default_members,
    keep_in_order,
    refuse_calibrated,
)
from xdownscale.calibration.error_model import REACH
from xdownscale.calibration.inputs import require_lead_times
from xdownscale.calibration.model import Calibration
from xdownscale.downscaling.base import Downscaler
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.keeping import is_one_forecast, keeping_chunks
from xdownscale.fields.quantities import UNBOUNDED, Quantity, quantity_named
from xdownscale.fields.slabs import Slab, for_each_slab
from xdownscale.fields.spec import CALIBRATED, is_calibrated
from xdownscale.fields.times import time_axis
from xdownscale.grids.grid import Grid
from xdownscale.grids.operator import Operator, operator
from xdownscale.grids.regions import Region
from xdownscale.grids.spacing import MARGIN
from xdownscale.models.registry import resolve
from xdownscale.ops.crop import cut

_CELLS = ("cell_row", "cell_column")  # the coarse dimensions, which have the fine ones' names
_SLAB_VALUES = 1 << 20


def chosen_calibration(
    data: xr.Dataset, option: bool | str | PathLike[str] | Calibration | None, members: int | None
) -> Calibration | None:
    """The model that ``calibrate=`` stands for, or None if the data is to stay as it is."""
    if option is False or (option is None and members is None):
        return None
    if option is None or option is True:
        if time_axis(data) != "lead_time" or is_calibrated(data):
            return None
        model = resolve(SHIPPED_MODEL, Calibration)
        return model if model.knows(data) else None
    require_lead_times(data)
    if is_calibrated(data):
        refuse_calibrated()
    return resolve(option, Calibration)


@dataclass(frozen=True)
class ForecastErrors:
    """Calibrated members on the coarse grid, as a forecast to downscale and departures from it.

    Attributes
    ----------
    reference
        The cells round the terrain, with the mean of the members that stem from each raw one.
    members
        How many stem from each.
    """

    reference: xr.Dataset
    departures: Mapping[str, xr.Variable]
    members: int

    @classmethod
    def draw(
        cls,
        data: xr.Dataset,
        target: Grid,
        downscaler: Downscaler,
        calibration: Calibration,
        members: int | None,
        seed: int,
    ) -> Self:
        """Calibrate, leaving out the part of the error that the downscaler's members will add."""
        given = data.sizes.get("member", 1)
        members = members or -(-default_members(data) // given)
        near = cut(data, Region(*target.bounds), margin=MARGIN + REACH)
        sub_grid = (
            (downscaler.outputs() or list(map(str, data))) if downscaler.makes_members else ()
        )
        drawn, step = calibrated(near, calibration, members * given, seed, sub_grid)
        means, departures = {}, {}
        for name, field in drawn.data_vars.variables.items():
            if CALIBRATED in field.attrs:
                mean, departure = _split(field, members, str(name))
                departure.data = keeping_chunks(
                    departure.data, forecast=is_one_forecast(near.sizes)
                )
                departures[str(name)] = departure
                means[name] = mean if "member" in data.dims else mean.isel(member=0)
                means[name].attrs = field.attrs
        return cls(add_cf_metadata(near.assign(means), data.attrs, step), departures, members)

    def added_to(
        self, fields: Mapping[Hashable, xr.Variable], target: Grid
    ) -> dict[Hashable, xr.Variable]:
        """The downscaled reference, whose arrays this may overwrite, with each member's error."""
        source = Grid.of(self.reference)
        interpolate = operator(source, target, "bilinear")
        has_extremes = any(quantity_named(name).extreme_of for name in self.departures)
        changed = {}
        for name, departure in self.departures.items():
            add = partial(_add_error, interpolate, quantity_named(name))
            field, departure = fields[name], departure.transpose(..., *source.dims)
            lead = departure.dims[:-2]
            if field.chunks or departure.chunks or has_extremes or field.dims != lead + target.dims:
                cells = xr.Variable((*lead, *_CELLS), departure.data)
                if field.chunks or cells.chunks:
                    same = {dim: size for dim, size in field.chunksizes.items() if dim in lead}
                    cells = cells.chunk(same | dict.fromkeys(_CELLS, -1))
                field = xr.apply_ufunc(
                    add,
                    cells,
                    field,
                    input_core_dims=[_CELLS, target.dims],
                    output_core_dims=[target.dims],
                    dask="parallelized",
                    output_dtypes=[np.float32],
                )
            else:  # in place and a few fields at a time, as a second ensemble is slow to allocate
                _in_place(add, departure.data, field.data)
            changed[name] = field
        if has_extremes:  # which needs the values from before the errors
            keep_in_order(changed, fields)
        for name, result in changed.items():
            result.attrs = fields[name].attrs
        return {name: changed.get(str(name), field) for name, field in fields.items()}


def _in_place(add: Callable[..., Array], departure: Array, values: Array) -> None:
    lead = departure.ndim - 2

    def work(slab: Slab) -> None:
        add(departure[slab[:lead]], values[slab], out=values[slab])

    for_each_slab(work, values.shape, _SLAB_VALUES, whole=range(lead, values.ndim))


def _add_error(
    interpolate: Operator,
    quantity: Quantity,
    departure: Array,
    values: Array,
    out: Array | None = None,
) -> Array:
    """Fine values times a coarse ratio, or plus a coarse difference and within their bounds."""
    error = interpolate(departure.astype(np.float32, copy=False))
    out = error if out is None else out
    if quantity.multiplicative:
        return np.multiply(values, error, out=out)
    np.add(values, error, out=out)
    return out if quantity.bounds == UNBOUNDED else out.clip(*quantity.bounds, out=out)


def _split(field: xr.Variable, members: int, name: str) -> tuple[xr.Variable, xr.Variable]:
    """The mean of each run of ``members``, and every member's departure from its mean."""

    def mean(variable: xr.Variable) -> xr.Variable:
        return variable.coarsen({"member": members}, "mean", skipna=False)

    parents = np.arange(field.sizes["member"]) // members
    if not quantity_named(name).multiplicative:
        centre = mean(field)
        return centre, field - centre.isel(member=parents)
    # Weighted by the amount, so that the detail is that of the rain that falls, if any does.
    centre = mean(field**2) / mean(field).clip(min=1e-6)
    return centre, field / centre.isel(member=parents).clip(min=1e-6)
