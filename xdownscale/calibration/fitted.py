"""The points that a calibration was fitted to, and all that it stores for one variable."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale._support import Array
from xdownscale.calibration.archive import LocalCorrection, SensorCheck, SpreadCorrection
from xdownscale.calibration.cases import Places
from xdownscale.calibration.kriging import SAME_PLACE, Kriging, Sites
from xdownscale.calibration.recent import RecentErrors
from xdownscale.calibration.terms import Design
from xdownscale.fields.spec import HEIGHT_ADJUSTED, FieldSpec, require_compatible
from xdownscale.grids import sphere

_COLUMNS = ["variable", "point", "reason", "count", "first", "last"]


@dataclass(frozen=True)
class FittedPoints:
    """The fitted points.

    Attributes
    ----------
    names
        Each station's label, or else its position in words.
    cooling
        What was taken from an interpolated forecast, for each point's height above the model's.
    """

    sites: Sites
    names: Array
    cooling: Array
    is_stations: bool

    @classmethod
    def of(cls, data: xr.Dataset, cooling: Array) -> Self:
        """The points of standard-form data."""
        places = Places.of(data)
        sites = Sites(places.vectors, places.height)
        return cls(sites, cls.labels(data), cooling, places.grid.is_points)

    @staticmethod
    def labels(data: xr.Dataset | xr.DataArray) -> Array:
        """The label of each station; an empty text for a point that has none."""
        if "station" in data.coords:
            return data["station"].values.astype(str).ravel()
        return np.full(Places.of(data.coords.to_dataset()).grid.size, "")

    @property
    def size(self) -> int:
        """The number of points."""
        return self.names.size

    def __getitem__(self, index: Array) -> "FittedPoints":
        return FittedPoints(
            self.sites[index], self.names[index], self.cooling[index], self.is_stations
        )

    def find(self, places: Places, labels: Array) -> tuple[Array, Places]:
        """Which fitted point each of ``places`` is, or -1; and the places with the fit's heights.

        Names tell apart stations that coincide.
        """
        if places.grid.is_points != self.is_stations:
            return np.full(labels.size, -1), places
        km, index = self.sites.nearest(Sites(places.vectors, places.height), min(4, self.size))
        named = (self.names[index] == labels[:, None]) & (km <= SAME_PLACE)
        same = np.where(km[:, 0] <= SAME_PLACE, index[np.arange(len(index)), named.argmax(1)], -1)
        return same, replace(
            places, height=np.where(same < 0, places.height, self.sites.height[same])
        )

    def report(self, name: str, check: SensorCheck) -> pd.DataFrame:
        """A row for each point and kind of fault."""
        rows = []
        for reason, faulty in check.faults.items():
            for point in np.flatnonzero(faulty.any(0)):
                times = check.times[faulty[:, point]].astype("M8[s]")
                rows.append((name, self._described(point), reason, times.size, times[0], times[-1]))
        return pd.DataFrame(rows, columns=_COLUMNS, dtype=object)

    def report_odd(self, name: str, odd: Array) -> pd.DataFrame:
        """A row for each point whose bias is used there, but for no other point."""
        rows = [(name, self._described(i), "unlike its neighbours") for i in np.flatnonzero(odd)]
        return pd.DataFrame(rows, columns=_COLUMNS[:3], dtype=object)

    def _described(self, point: int | np.integer) -> str:
        lat, lon = sphere.to_degrees(self.sites.vectors[point])
        return str(self.names[point]) or f"{lat:.2f} N, {lon:.2f} E"


@dataclass(frozen=True)
class FittedVariable:
    """What an archive taught of one variable. ``history`` is that of the last `SensorCheck`."""

    spec: FieldSpec
    network: FittedPoints
    correction: LocalCorrection
    history: tuple[Array, Array]

    def require_like(self, forecast: xr.DataArray) -> None:
        """Refuse a forecast of other intervals than the archive's."""
        specs = {"the data": FieldSpec.of(forecast), "the archive": self.spec}
        require_compatible(forecast.name, specs)

    def at(self, forecast: xr.DataArray, places: Places) -> tuple[SpreadCorrection, Places]:
        """The correction of a forecast at its own points; and those, with the fitted heights."""
        self.require_like(forecast)
        same, places = self.network.find(places, FittedPoints.labels(forecast))
        unmoved = (same >= 0) & (HEIGHT_ADJUSTED not in forecast.attrs)
        cooling = np.where(unmoved, self.network.cooling[same], 0).astype(np.float32)
        return self.correction.at(Sites(places.vectors, places.height), same, cooling), places

    def to_dataset(self) -> xr.Dataset:
        """The arrays, for a model to store."""
        network, correction = self.network, self.correction
        arrays = {
            "vectors": network.sites.vectors,
            "height": network.sites.height,
            "names": network.names,
            "cooling": network.cooling,
            "ranges": np.reshape([*correction.design.ranges.values()], (-1, 4)),
            "seasons": correction.design.seasons,
            "location": correction.lasting[0],
            "scale": correction.lasting[1],
            "recent_location": correction.passing[0],
            "recent_scale": correction.passing[1],
            "sums": correction.recent.sums,
            "newest": correction.recent.newest,
            "usual_error": correction.usual_error,
            "variances": correction.kriging.variances,
            "trusted": correction.kriging.trusted,
            "last_times": self.history[0],
            "last_values": self.history[1],
        }
        attrs = {"spec": self.spec.record(), "predictors": list(correction.design.ranges)}
        flags = {"stations": network.is_stations, "flexible": correction.design.flexible}
        variables = {k: ([f"{k}_{i}" for i in range(v.ndim)], v) for k, v in arrays.items()}
        return xr.Dataset(variables, attrs=attrs | flags)

    @classmethod
    def from_dataset(cls, name: str, stored: xr.Dataset) -> Self:
        """Read what :meth:`to_dataset` gave."""
        held, attrs = {key: one.values for key, one in stored.items()}, stored.attrs
        sites = Sites(held["vectors"], held["height"])
        ranges = dict(zip(attrs["predictors"], held["ranges"], strict=True))
        correction = LocalCorrection(
            sites,
            Design(ranges, held["seasons"], attrs["flexible"]),
            (held["location"], held["scale"]),
            (held["recent_location"], held["recent_scale"]),
            RecentErrors(held["sums"], held["newest"]),
            held["usual_error"],
            Kriging(held["variances"], held["trusted"]),
        )
        network = FittedPoints(sites, held["names"], held["cooling"], attrs["stations"])
        spec = FieldSpec.from_record(name, attrs["spec"])
        return cls(spec, network, correction, (held["last_times"], held["last_values"]))
