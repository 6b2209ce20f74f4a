"""The downscalers that learn nothing: interpolation, with or without a fixed lapse rate."""

from typing import ClassVar

from xdownscale._support import Array
from xdownscale.downscaling.base import (
    CoarseFields,
    Downscaler,
    DownscalingRun,
    is_hydrostatic,
    lapse_rate,
)
from xdownscale.downscaling.geometry import Domain
from xdownscale.downscaling.heights import sea_level_temperature
from xdownscale.fields.atmosphere import pressure_above
from xdownscale.fields.quantities import QUANTITIES


def _pressure_at_points(values: Array, coarse: CoarseFields, domain: Domain) -> Array:
    """Surface pressure, taken down to sea level, interpolated, and brought up to each point."""
    air, height = sea_level_temperature(coarse, domain.cells), domain.cells.height
    reduced = values / pressure_above(1, air, height)
    air = air if isinstance(air, float) else domain.interpolate(air)
    return pressure_above(domain.interpolate(reduced), air, domain.height)


class Bilinear(Downscaler):
    """Bilinear interpolation, which takes no account of height."""

    method: ClassVar[str] = "bilinear"
    uses_heights = False
    pointwise = True

    def predict(
        self, coarse: CoarseFields, domain: Domain, run: DownscalingRun
    ) -> dict[str, Array]:
        fields = {}
        for name, values in coarse.values.items():
            if self.uses_heights and (rate := lapse_rate(coarse.specs[name])):
                fields[name] = domain.interpolate(values + rate * domain.cells.height, self.method)
                fields[name] -= rate * domain.height
            elif self.uses_heights and is_hydrostatic(coarse.specs[name]):
                fields[name] = _pressure_at_points(values, coarse, domain)
            else:
                fields[name] = domain.interpolate(values, self.method)
        return fields


class Bicubic(Bilinear):
    """Bicubic (Catmull-Rom) interpolation."""

    method = "bicubic"


class NearestCell(Bilinear):
    """The value of the cell that holds each point, for classes and angles, which have no mean."""

    method = "nearest"


class LapseRate(Bilinear):
    """Bilinear interpolation along each quantity's fixed lapse rate: 6.5 K/km for temperature.

    The dew point falls by 4 K/km, and surface pressure by the weight of the air.
    """

    uses_heights = True

    def outputs(self) -> tuple[str, ...]:
        return tuple(QUANTITIES)
