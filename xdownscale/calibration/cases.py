"""What is known about each forecast value: its time, its place, and the values around it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.fields import intervals
from xdownscale.fields.quantities import quantity_named
from xdownscale.fields.times import DAY, seconds
from xdownscale.grids.grid import Grid
from xdownscale.grids.sphere import KM_PER_DEGREE

#: The half-widths, in degrees, of the boxes over which rain is averaged.
NEIGHBOURHOODS = (0.5, 2.0)
#: No box reaches further, so a crop changes no value that is more cells than this from its edge.
REACH = 8
#: The day is split into so many parts, each with biases of its own.
HOURS_OF_DAY = 8


def hour_of_day(times: Any) -> Any:
    """Which of the `HOURS_OF_DAY` is nearest to times in seconds."""
    return (times * HOURS_OF_DAY + DAY // 2) // DAY % HOURS_OF_DAY


@dataclass(frozen=True)
class ForecastSteps:
    """The times of a batch of forecast steps, in seconds, each shaped (step,)."""

    init: Array
    lead: Array
    window: Array  # the length of the interval; 0 for an instant

    @staticmethod
    def variables(forecast: xr.DataArray) -> list[xr.Variable]:
        """The three attributes for a standard-form variable, on its own time dimensions."""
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
class Summary:
    """A single run or an ensemble in a few numbers, each shaped (step, point).

    Attributes
    ----------
    mean, spread
        The mean and standard deviation of the members, on the scale of the error model.
    size
        The number of members.
    surroundings
        For each of the neighbourhoods, how far its mean lies above the point's own. It is empty
        at stations, and for quantities that do not use it.
    """

    mean: Array
    spread: Array
    size: int
    surroundings: tuple[Array, ...] = ()

    @classmethod
    def of(cls, members: Array, grid: Grid | None = None) -> Self:
        """Summarise values shaped (step, member, point), and their surroundings on ``grid``."""
        if members.shape[1] == 1:
            mean, spread = members[:, 0], np.zeros_like(members[:, 0])
        else:
            known = np.isfinite(members)
            count = known.sum(axis=1, dtype=members.dtype)
            with np.errstate(invalid="ignore"):
                mean = np.sum(members, axis=1, where=known) / count
            squares = np.sum(np.square(members - mean[:, None]), axis=1, where=known)
            spread = np.sqrt(squares / np.maximum(count - 1, 1))
        boxes = () if grid is None or grid.is_points else NEIGHBOURHOODS
        around = tuple(_box_mean(mean, grid, degrees) - mean for degrees in boxes if grid)
        return cls(mean, spread, members.shape[1], around)


def _box_mean(values: Array, grid: Grid, degrees: float) -> Array:
    """The mean of the known values in a box round each point."""
    from scipy.ndimage import correlate1d

    fields = values.reshape(-1, *grid.shape)
    known = np.isfinite(fields)
    sums = np.stack([np.where(known, fields, 0), known.astype(fields.dtype)])
    for axis, step in zip((-2, -1), _steps(grid), strict=True):
        half = min(degrees / step, REACH)
        offsets = np.arange(-np.ceil(half), np.ceil(half) + 1)
        weights = np.clip(half + 1 - np.abs(offsets), 0, 1)  # the last cell counts in part
        mode = "wrap" if axis == -1 and grid.periodic else "constant"
        sums = correlate1d(sums, weights, axis, mode=mode)
    with np.errstate(invalid="ignore"):
        return (sums[0] / sums[1]).reshape(values.shape)


def _steps(grid: Grid) -> list[float]:
    """The spacing of rows and of columns in degrees, rounded so that a crop has the same."""
    steps = [grid.spacing / KM_PER_DEGREE] * 2
    if grid.separable:
        steps = [float(np.median(np.diff(axis.edges))) for axis in grid.axes]
    return [float(f"{step:.2g}") for step in steps]
