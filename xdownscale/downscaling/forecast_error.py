"""Gives the members of a downscaled forecast the forecast's own error.

The coarse forecast is calibrated, and the mean of its members is downscaled, so that a network runs
once and not for each member. Each member's departure from that mean is then interpolated, and added
to a member of the downscaler's: as a difference, or for rain as a ratio.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Self

import numpy as np
import xarray as xr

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
from xdownscale.downscaling.surface import Surface
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.keeping import is_one_forecast, keeping_chunks
from xdownscale.fields.quantities import UNBOUNDED, quantity_named
from xdownscale.fields.spec import CALIBRATED, is_calibrated
from xdownscale.fields.times import time_axis
from xdownscale.grids.grid import Grid
from xdownscale.grids.mapping import map_fields
from xdownscale.grids.operator import operator
from xdownscale.grids.regions import Region
from xdownscale.grids.spacing import MARGIN
from xdownscale.models.registry import resolve
from xdownscale.ops.crop import cut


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
        surface: Surface,
        downscaler: Downscaler,
        calibration: Calibration,
        members: int | None,
        seed: int,
    ) -> Self:
        """Calibrate, leaving out the part of the error that the downscaler's members will add."""
        given = data.sizes.get("member", 1)
        members = members or -(-default_members(data) // given)
        near = cut(data, Region(*surface.grid.bounds), margin=MARGIN + REACH)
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
        source, sizes = Grid.of(self.reference), dict(zip(target.dims, target.shape, strict=True))
        interpolate = operator(source, target, "bilinear")

        def on_target(variable: xr.Variable) -> xr.Variable:
            return map_fields(lambda x: [interpolate(x)], [variable], source.dims, sizes, ["f4"])[0]

        changed = {}
        has_extremes = any(quantity_named(name).extreme_of for name in self.departures)
        for name, departure in self.departures.items():
            quantity, result = quantity_named(name), fields[name]
            operation = np.multiply if quantity.multiplicative else np.add
            departure = departure.transpose(..., *source.dims)
            alike = result.dims == (*departure.dims[:-2], *sizes)
            if result.chunks or departure.chunks or has_extremes or not alike:
                result = on_target(departure)
                fine = fields[name].set_dims(dict(result.sizes)).data
                result = result.copy(deep=False, data=operation(result.data, fine))
            else:  # in place and a few fields at a time, as a second ensemble is slow to allocate
                for index in np.ndindex(departure.shape[:-3]):
                    part = result.data[index]
                    operation(part, interpolate(departure.data[index]), out=part)
            if quantity.bounds != UNBOUNDED and not quantity.multiplicative:
                result = result.clip(*quantity.bounds)
            changed[name] = result
        keep_in_order(changed, fields)
        for name, result in changed.items():
            result.attrs = fields[name].attrs
        return {name: changed.get(str(name), field) for name, field in fields.items()}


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
