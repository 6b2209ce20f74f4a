"""Reads from a forecast what calibration uses: one variable, and whatever else may predict it."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.calibration.cases import ForecastSteps, Places
from xdownscale.calibration.error_model import ErrorModel, Prediction
from xdownscale.errors import IntervalError
from xdownscale.fields.intervals import interval_names
from xdownscale.fields.quantities import QUANTITIES
from xdownscale.fields.times import TIME_DIMS, time_axis
from xdownscale.ops.space import field_names


def require_lead_times(data: xr.Dataset) -> None:
    """Refuse standard-form data that is not a forecast."""
    if time_axis(data) != "lead_time":
        raise IntervalError(
            "A forecast's error depends on its lead, but the data has no lead_time. If it is a "
            "forecast, say when it started, as in standardize(init_time='2026-08-22T06')."
        )


def with_speeds(data: xr.Dataset) -> xr.Dataset:
    """``data`` with the speed of each wind that it gives only as components."""
    for name, quantity in QUANTITIES.items():
        parts = quantity.components
        if parts and name not in data and set(parts) <= set(data.data_vars):
            east, north = (data.variables[part] for part in parts)
            speed = (east**2 + north**2) ** 0.5
            speed.attrs = quantity.attrs | {"cell_methods": east.attrs.get("cell_methods", "")}
            sides = zip(interval_names(name), interval_names(parts[0]), strict=True)
            intervals = {ours: data.variables[key] for ours, key in sides if key in data.coords}
            data = data.assign({name: speed}).assign_coords(intervals)
    return data


@dataclass(frozen=True)
class Inputs:
    """One variable of a forecast with its companions, which may all be lazy.

    Attributes
    ----------
    companions
        The other variables on the same steps and points, each as the mean of its members.
    alike
        The companions in the variable's own units, such as a second model's run.
    deviation
        The companion that is the standard deviation of an ensemble given by its mean, if any.
    """

    forecast: xr.DataArray
    companions: Mapping[str, xr.Variable]
    alike: tuple[str, ...]
    deviation: str | None

    @classmethod
    def of(cls, data: xr.Dataset, name: str, wanted: Collection[str] | None = None) -> Self:
        """Read the variable ``name``, and the ``wanted`` companions or else all of them."""
        forecast = data[name]
        deviation = f"{name}_sd" if f"{name}_sd" in data and "member" not in forecast.dims else None
        companions, alike = {}, []
        for other in field_names(data):
            variable = data.variables[other]
            used = other == deviation or wanted is None or f"+{other}" in wanted
            if used and other != name and set(variable.dims) <= {*forecast.dims, "member"}:
                companions[other] = (
                    variable.mean("member", skipna=False) if "member" in variable.dims else variable
                )
                if other != deviation and variable.attrs.get("units") == forecast.attrs["units"]:
                    alike.append(other)
        return cls(forecast, companions, tuple(sorted(alike)), deviation)

    @property
    def step_sizes(self) -> dict[Hashable, int]:
        """The time dimensions, with their sizes."""
        return {dim: self.forecast.sizes[dim] for dim in TIME_DIMS if dim in self.forecast.dims}

    @property
    def steps(self) -> ForecastSteps:
        """All the steps."""
        sizes = self.step_sizes
        attributes = (one.set_dims(sizes).values for one in ForecastSteps.variables(self.forecast))
        return ForecastSteps.flattened(tuple(sizes.values()), *attributes)

    def flat(self, variable: xr.Variable, places: Places) -> Array:
        """Any variable on these steps and points, in memory: (step, member, point)."""
        members, grid = variable.sizes.get("member", 1), places.grid
        sizes = {
            **self.step_sizes,
            "member": members,
            **dict(zip(grid.dims, grid.shape, strict=True)),
        }
        return np.asarray(variable.set_dims(sizes).values, np.float32).reshape(
            -1, members, grid.size
        )

    def predictor(self, model: ErrorModel, places: Places) -> "Predictor":
        """The part of the work that needs only arrays."""
        return Predictor(model, places, tuple(self.companions), self.alike, self.deviation)

    def predict(self, model: ErrorModel, places: Places) -> Prediction:
        """The error model's prediction for every step, in memory."""
        others = [self.flat(one, places)[:, 0] for one in self.companions.values()]
        members = self.flat(self.forecast.variable, places)
        return self.predictor(model, places)(members, self.steps, others)


@dataclass(frozen=True)
class Predictor:
    """Applies an error model to a batch of `Inputs`, and adds their companions as predictors."""

    model: ErrorModel
    places: Places
    companions: tuple[str, ...]
    alike: tuple[str, ...]
    deviation: str | None

    def __call__(self, members: Array, steps: ForecastSteps, others: list[Array]) -> Prediction:
        given = dict(zip(self.companions, others, strict=True))
        summary = self.model.summarise(members, self.places, given.pop(self.deviation or "", None))
        prediction = self.model.predict(summary, steps, self.places)
        for name in self.alike:
            given[name] = self.model.transform(given[name]) - summary.mean
        predictors = {f"+{name}": values for name, values in given.items()}
        if self.alike:
            predictors["disagreement"] = np.abs(given[self.alike[0]]) / prediction.scale
        return prediction.knowing(**predictors)
