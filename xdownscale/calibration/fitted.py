"""What a calibration has learned of one variable, at which points, and its stored form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.calibration.archive import Fault, History, LocalCorrection, Pairs
from xdownscale.calibration.error_model import Prediction
from xdownscale.calibration.inputs import Places
from xdownscale.calibration.kriging import SAME_PLACE, Kriging, Sites
from xdownscale.calibration.recent import RecentErrors
from xdownscale.calibration.terms import Design
from xdownscale.errors import IntervalError
from xdownscale.fields.spec import HEIGHT_ADJUSTED, FieldSpec, require_compatible
from xdownscale.grids import sphere

#: What is said of each observation that is left out. A `Rejection` has them in this order.
REJECTION_COLUMNS = ["variable", "point", "reason", "count", "first", "last"]
Rejection = tuple[Any, ...]


@dataclass(frozen=True)
class FittedVariable:
    """What an archive taught of one variable, at the points of ``correction.sites``.

    Attributes
    ----------
    labels
        Each station's name; an empty text for a point that has none.
    cooling
        What was taken from an interpolated forecast, for each point's height above the model's.
    history
        The last observations, so that a sensor that sticks later is noticed.
    """

    spec: FieldSpec
    labels: Array
    is_stations: bool
    cooling: Array
    correction: LocalCorrection
    history: History

    @classmethod
    def fit(
        cls, forecast: xr.DataArray, pairs: Pairs, places: Places, cooling: Array
    ) -> tuple[Self, list[Rejection]]:
        """Learn from the ``pairs`` of a forecast, at the points that have sound observations."""
        labels, sites = _labels(forecast, places), Sites(places.vectors, places.height)
        pairs, faults, (times, last) = pairs.checked(None)
        if not (used := np.asarray(pairs.known.any(0))).any():
            raise IntervalError(
                f"No sound observation of {forecast.name!r} falls on a forecast of it. Check the "
                "dates, and that the sensors are not stuck."
            )
        correction = LocalCorrection.fit(pairs.at(used), sites[used])
        odd = np.flatnonzero(used)[~correction.kriging.trusted]  # whose bias stays their own
        faults += [(point, "unlike its neighbours", np.empty(0, int)) for point in odd]
        spec, history = FieldSpec.of(forecast), (times, last[..., used])
        fitted = cls(spec, labels[used], places.grid.is_points, cooling[used], correction, history)
        return fitted, _rejections(forecast.name, faults, labels, sites)

    def updated(self, name: str, pairs: Pairs, same: Array) -> tuple[Self, list[Rejection]]:
        """With newer ``pairs``, whose points are the ``same`` that :meth:`find` gave."""
        pairs, faults, history = pairs.placed(same, self.labels.size).checked(self.history)
        fitted = replace(self, correction=self.correction.updated(pairs), history=history)
        return fitted, _rejections(name, faults, self.labels, self.correction.sites)

    def find(self, forecast: xr.DataArray, places: Places) -> tuple[Array, Places]:
        """Which fitted point each of ``places`` is, or -1; and the places with the fit's heights.

        Names tell apart stations that coincide. Other intervals than the archive's are refused.
        """
        specs = {"the data": FieldSpec.of(forecast), "the archive": self.spec}
        require_compatible(forecast.name, specs)
        if places.grid.is_points != self.is_stations:
            return np.full(places.grid.size, -1), places
        sites, labels = self.correction.sites, _labels(forecast, places)
        km, index = sites.nearest(Sites(places.vectors, places.height), min(4, self.labels.size))
        named = (self.labels[index] == labels[:, None]) & (km <= SAME_PLACE)
        same = np.where(km[:, 0] <= SAME_PLACE, index[np.arange(len(index)), named.argmax(1)], -1)
        return same, replace(places, height=np.where(same < 0, places.height, sites.height[same]))

    def at(
        self, forecast: xr.DataArray, places: Places
    ) -> tuple[Callable[[Prediction], Prediction], Places]:
        """The correction of a forecast at its own points; and those, with the fitted heights."""
        same, places = self.find(forecast, places)
        unmoved = (same >= 0) & (HEIGHT_ADJUSTED not in forecast.attrs)
        cooling = np.where(unmoved, self.cooling[same], 0).astype(np.float32)
        return self.correction.at(Sites(places.vectors, places.height), same, cooling), places

    def to_dataset(self) -> xr.Dataset:
        """The arrays, for a model to store."""
        correction = self.correction
        arrays = {
            "vectors": correction.sites.vectors,
            "height": correction.sites.height,
            "names": self.labels,
            "cooling": self.cooling,
            "ranges": np.reshape([*correction.design.ranges.values()], (-1, 4)),
            "seasons": correction.design.seasons,
            "location": correction.coefficients[0],
            "scale": correction.coefficients[1],
            "recent_location": correction.recent_weights[0],
            "recent_scale": correction.recent_weights[1],
            "sums": correction.recent.sums,
            "newest": correction.recent.newest,
            "usual_error": correction.usual_error,
            "variances": correction.kriging.variances,
            "trusted": correction.kriging.trusted,
            "last_times": self.history[0],
            "last_values": self.history[1],
        }
        attrs = {"spec": self.spec.record(), "predictors": list(correction.design.ranges)}
        flags = {"stations": self.is_stations, "flexible": correction.design.flexible}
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
        spec = FieldSpec.from_record(name, attrs["spec"])
        history = held["last_times"], held["last_values"]
        return cls(spec, held["names"], attrs["stations"], held["cooling"], correction, history)


def _labels(forecast: xr.DataArray, places: Places) -> Array:
    if "station" in forecast.coords:
        return forecast["station"].values.astype(str).ravel()
    return np.full(places.grid.size, "")


def _rejections(name: object, faults: list[Fault], labels: Array, sites: Sites) -> list[Rejection]:
    rows = []
    for point, reason, seconds in faults:
        lat, lon = sphere.to_degrees(sites.vectors[point])
        times = seconds.astype("M8[s]")
        when = (times.size, times[0], times[-1]) if times.size else (np.nan,) * 3
        rows.append((name, str(labels[point]) or f"{lat:.2f} N, {lon:.2f} E", reason, *when))
    return rows
