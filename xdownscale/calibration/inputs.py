"""What calibration reads from a forecast: its steps, its points, and each variable's predictors."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import IntervalError
from xdownscale.fields import intervals
from xdownscale.fields.quantities import QUANTITIES, quantity_named
from xdownscale.fields.times import DAY, TIME_DIMS, seconds, time_axis
from xdownscale.grids.grid import Grid
from xdownscale.ops.space import field_names

#: The companion that is the standard deviation of an ensemble which is given by its mean.
DEVIATION = "deviation"
#: The day is split into so many parts, each with biases of its own.
HOURS_OF_DAY = 8


def hour_of_day(times: Any) -> Any:
    """Which of the `HOURS_OF_DAY` is nearest to times in seconds."""
    return (times * HOURS_OF_DAY + DAY // 2) // DAY % HOURS_OF_DAY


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
            sides = zip(*map(intervals.interval_names, (name, parts[0])), strict=True)
            coords = {ours: data.variables[key] for ours, key in sides if key in data.coords}
            data = data.assign({name: speed}).assign_coords(coords)
    return data


@dataclass(frozen=True)
class ForecastSteps:
    """The times of a batch of forecast steps, in seconds, each shaped (step,)."""

    init: Array
    lead: Array  # of the middle of the interval
    window: Array  # the length of the interval; 0 for an instant

    @staticmethod
    def variables(forecast: xr.DataArray) -> list[xr.Variable]:
        """``init``, ``lead`` and ``window`` of a standard-form variable, on its time dimensions."""
        leads = forecast["lead_time"].variable
        start = end = np.zeros(leads.shape, np.int64)
        if quantity_named(forecast.name).is_amount or intervals.interval_known(forecast):
            start, end = intervals.offsets(forecast)
        init = xr.Variable((), 0)
        if "init_time" in forecast.coords:
            init = xr.Variable(forecast["init_time"].dims, seconds(forecast["init_time"]))
        middle = seconds(leads) + (start + end) // 2
        return [init, xr.Variable(leads.dims, middle), xr.Variable(leads.dims, end - start)]

    @classmethod
    def flattened(cls, shape: tuple[int, ...], *attributes: Array) -> Self:
        """The steps of an array whose leading dimensions have this ``shape``."""
        return cls(*(np.broadcast_to(values, shape).ravel() for values in attributes))

    @property
    def valid(self) -> Array:
        """The middle of each interval, in seconds since 1970."""
        return self.init + self.lead

    @property
    def end(self) -> Array:
        """The end of each interval, when its truth is known."""
        return self.valid + self.window // 2

    @property
    def lead_days(self) -> Array:
        """The lead of the middle of each interval."""
        return np.maximum(self.lead, 0) / DAY

    def __getitem__(self, index: Array | slice) -> "ForecastSteps":
        return ForecastSteps(self.init[index], self.lead[index], self.window[index])


@dataclass(frozen=True)
class Places:
    """The points of a forecast, flattened. ``height`` is in m, and NaN where it is unknown."""

    grid: Grid
    height: Array

    @classmethod
    def of(cls, data: xr.Dataset) -> Self:
        """The points of standard-form data, with its ``elevation`` if it has one."""
        grid = Grid.of(data)
        height = np.full(grid.size, np.nan)
        if "elevation" in data.variables and set(data["elevation"].dims) <= set(grid.dims):
            sizes = dict(zip(grid.dims, grid.shape, strict=True))
            height = data["elevation"].variable.set_dims(sizes).values.astype(float).ravel()
        return cls(grid, height)

    @property
    def lat(self) -> Array:
        """The latitude of each point."""
        return np.broadcast_to(self.grid.lat, self.grid.shape).ravel()

    @property
    def vectors(self) -> Array:
        """The points on the unit sphere, shaped (point, 3)."""
        return np.nan_to_num(self.grid.vectors.reshape(3, -1).T)


@dataclass(frozen=True)
class Inputs:
    """One variable of a forecast with its companions, which may all be lazy.

    Attributes
    ----------
    companions
        The other variables on the same steps and points, each as the mean of its members. They are
        keyed as predictors: ``"+<name>"``, or `DEVIATION`.
    alike
        The companions in the variable's own units, such as a second model's run.
    """

    forecast: xr.DataArray
    companions: Mapping[str, xr.Variable]
    alike: tuple[str, ...]

    @classmethod
    def of(cls, data: xr.Dataset, name: str, wanted: Collection[str] | None = None) -> Self:
        """Read the variable ``name``, and the ``wanted`` companions or else all of them."""
        forecast, companions, alike = data[name], {}, []
        for other in field_names(data):
            field, key = data.variables[other], f"+{other}"
            if other == f"{name}_sd" and "member" not in forecast.dims:
                key = DEVIATION
            used = key == DEVIATION or wanted is None or key in wanted
            if used and other != name and set(field.dims) <= {*forecast.dims, "member"}:
                ensemble = "member" in field.dims
                companions[key] = field.mean("member", skipna=False) if ensemble else field
                if key != DEVIATION and field.attrs.get("units") == forecast.attrs["units"]:
                    alike.append(key)
        return cls(forecast, companions, tuple(sorted(alike)))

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
        points = dict(zip(grid.dims, grid.shape, strict=True))
        values = variable.set_dims({**self.step_sizes, "member": members, **points}).values
        return np.asarray(values, np.float32).reshape(-1, members, grid.size)
