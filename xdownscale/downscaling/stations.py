"""From a downscaled grid to stations, which stand higher or lower than the terrain round them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xdownscale._support import Array
from xdownscale.downscaling.geometry import Domain
from xdownscale.downscaling.placement import Placement
from xdownscale.downscaling.surface import Surface
from xdownscale.grids import weights
from xdownscale.grids.grid import SLACK, Grid
from xdownscale.grids.operator import stored_taps

_RIDGE = 100.0  # m: terrain that varies by less than this leaves the standard lapse rate in charge
_WATER = 0.05  # the weight of a point on water, for a station, which is on land


@dataclass
class AtStations(Placement):
    """A placement whose target is stations inside the terrain, which stand at ``height``."""

    height: Array

    @classmethod
    def of(cls, terrain: Placement, sites: Surface) -> "AtStations":
        """Send the result on from the terrain's points to the stations."""
        return cls(**vars(replace(terrain, target=sites.grid)), height=sites.height.ravel())

    def domain_for(self, *, pointwise: bool) -> Domain:
        return self._as_points if pointwise else self._surroundings

    def to_target(self, fields: Array, *, pointwise: bool, lapse_rate: float = 0.0) -> Array:
        values = fields if pointwise else self._read_off(fields, lapse_rate)
        return values.reshape(*fields.shape[:-2], *self.target.shape)

    @cached_property
    def _as_points(self) -> Domain:
        """The domain with the stations as its points, for a pointwise model."""
        fine = Grid(self.target.lat.reshape(-1, 1), self.target.lon.reshape(-1, 1))
        row, column = (position + 0.5 + SLACK for position in self.domain.coarse.locate(fine))
        height = self.height[:, None]
        return replace(
            self.domain,
            fine=fine,
            row=row,
            column=column,
            height=height,
            water=np.zeros_like(height),
            area=np.ones_like(height),
        )

    @cached_property
    def _surroundings(self) -> Domain:
        """The domain with only the points round the stations wanted, for any other model."""
        wanted = np.zeros(self.domain.height.shape, bool)
        wanted[self._corners[0]] = True
        return replace(self.domain, wanted=wanted)

    @cached_property
    def _corners(self) -> tuple[tuple[Array, Array], Array]:
        """The rows and columns of the four points round each station, and their weights."""
        grid = self.domain.fine
        assert grid is not None
        position = [axis.ravel() for axis in grid.locate(self.target)]
        axes = grid.axes if grid.separable else (None, None)
        y, x = stored_taps(
            grid,
            *(
                weights.interpolation(along, size, "bilinear", axis)
                for along, size, axis in zip(position, grid.sorted_shape, axes, strict=True)
            ),
        )
        weight = np.repeat(y[1], 2, axis=1) * np.tile(x[1], 2) * grid.covers(*position)[:, None]
        return (np.repeat(y[0], 2, axis=1), np.tile(x[0], 2)), weight

    def _read_off(self, fields: Array, lapse_rate: float) -> Array:
        """The values at the stations, of fields on the domain's points.

        A variable with a lapse rate is taken from land where it can be, and moved to the station's
        height at the rate that the four points show, held toward ``lapse_rate``.
        """
        corners, weight = self._corners
        values = fields[..., *corners].astype(np.float64)
        weight = weight * np.isfinite(values)
        if lapse_rate:
            weight = weight * (1 - (1 - _WATER) * self.domain.water[corners])
        total = weight.sum(-1)

        def mean(term: Array) -> Array:
            return (weight * np.nan_to_num(term)).sum(-1) / np.where(total > 0, total, np.nan)

        if not lapse_rate:
            return mean(values).astype(np.float32)
        heights = self.domain.height[corners]
        reduced, ground = values + lapse_rate * heights, mean(heights)
        rise = heights - ground[..., None]
        slope = mean(rise * reduced) / (mean(rise**2) + _RIDGE**2)
        at_height = mean(reduced) + slope * (self.height - ground) - lapse_rate * self.height
        return at_height.astype(np.float32)
