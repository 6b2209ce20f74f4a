"""Works out the intervals that a time axis allows: windows, months or running totals.

Reading data ends by storing one such answer for each variable, which ``intervals`` then reads.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import IntervalError
from xdownscale.fields import times
from xdownscale.fields.times import DAY, HOUR, Duration

Offsets = tuple[Any, Any]  # start and end in seconds after each stamp; NaN where unknown
UNKNOWN: Offsets = (np.nan, np.nan)
LONG_AGO = -(2**52)  # the origin of running totals whose start is not in the data
_BOUNDS = {
    "time": ("time_bnds", "time_bounds", "valid_time_bnds", "climatology_bounds"),
    "valid_time": ("time_bnds", "time_bounds", "valid_time_bnds"),
    "lead_time": ("lead_time_bnds", "forecast_period_bnds", "leadtime_bnds", "step_bnds"),
}


def time_bounds(data: xr.Dataset) -> str | None:
    """The name of the variable that holds CF time bounds or climatology bounds."""
    for key, usual in _BOUNDS.items():
        if (stamps := data.variables.get(key)) is not None:
            labels = {**stamps.encoding, **stamps.attrs}
            for name in (labels.get("bounds"), labels.get("climatology"), *usual):
                if name in data.variables and data.variables[name].size == 2 * stamps.size:
                    return str(name)
    return None


def read_accumulation(accumulation: Duration) -> tuple[str, int]:
    """The kind and the length in seconds of an ``accumulation`` option."""
    if isinstance(accumulation, str) and accumulation in ("running", "month"):
        return accumulation, 0
    parts = re.fullmatch(r"(reset|next|last) (.+)", str(accumulation))
    try:
        length = times.duration(parts[2] if parts else accumulation)
    except IntervalError:
        length = 0
    if length <= 0:
        raise IntervalError(
            f"Unknown accumulation {accumulation!r}. Use a duration such as '6h' or '1D', "
            "'last 24h' for totals that end at their stamp, 'next 3h' for totals that start at it, "
            "'month', 'running' for totals since the start, or 'reset 6h' for running totals that "
            "restart every 6 hours."
        )
    return (parts[1] if parts else "window"), length


@dataclass
class Timing:
    """The time axis of one data set, with the caller's ``day_start`` in seconds, if given."""

    data: xr.Dataset
    day_start: int | None = None

    def __post_init__(self) -> None:
        self.axis = str(times.time_axis(self.data))
        self.stamps = np.atleast_1d(self.data.variables[self.axis].values)
        if not self.stamps.size:
            raise IntervalError(f"The data is empty along {self.axis!r}. Check the selected times.")
        self.seconds = times.seconds(self.stamps)

    @cached_property
    def step(self) -> int | None:
        """The spacing of the stamps in seconds, or None if they have no clear one."""
        return times.regular_step(self.seconds)

    @cached_property
    def least_gap(self) -> float:
        """The seconds between the two closest stamps; infinite if there is only one."""
        return float(times.spacings(self.seconds).astype(float).min(initial=np.inf))

    @cached_property
    def monthly(self) -> bool:
        """Whether there is one stamp a month. A forecast's must fall on the first of each."""
        if not 28 * DAY <= self.least_gap <= 31 * DAY:
            return False
        if self.axis == "time":
            return True
        valid = self.data.variables["valid_time"].values.ravel()
        return bool((times.seconds(valid) == times.month_starts(valid)).all())

    def window(self, length: int) -> Offsets:
        """Windows of one length. They end at the stamp, but daily values start on its date."""
        if length < DAY or self.axis != "time" or self.least_gap < DAY / 2 + 1:
            return -length, 0
        start = (self.day_start or 0) - self.seconds % DAY
        return start, start + length

    def months(self) -> Offsets:
        """The calendar month of each date. A seasonal forecast's months end at their leads."""
        if self.axis == "time":
            start, end = (times.month_starts(self.stamps, later) for later in (0, 1))
            return start - self.seconds, end - self.seconds
        valid = self.data.variables["valid_time"]
        dates = valid.transpose(..., self.axis, missing_dims="ignore").values.ravel()
        seconds = times.seconds(dates)
        back = (seconds == times.month_starts(dates)).all() and self.seconds.min() > 0
        start, end = (
            (times.month_starts(dates, later - int(back)) - seconds).reshape(-1, self.seconds.size)
            for later in (0, 1)
        )
        if np.ptp(end - start, axis=0).any():
            raise IntervalError(
                "The months of these forecasts differ in length from one start to another. Select "
                "one start, or starts that share their months' lengths."
            )
        return start[0], end[0]

    def since(self, period: int = 0) -> Offsets:
        """The intervals of running totals that restart every ``period`` seconds, or never."""
        origins: Any
        if period:
            origins = (self.seconds - 1) // period * period
            origins = origins.clip(0) if self.axis == "lead_time" else origins
        else:  # a forecast's totals begin at lead 0; a series may have been cut from a longer run
            origins = 0 if self.axis == "lead_time" else LONG_AGO
        return origins - self.seconds, 0

    def from_spacing(self) -> Offsets:
        """Intervals that fill the time between the stamps."""
        if self.monthly:
            return self.months()
        if self.step is None:
            return UNKNOWN if self.day_start is None else self.window(DAY)
        centred = self.axis == "time" and np.all(self.seconds % self.step == self.step / 2)
        # A gauge's stamps at half past come from its time zone, as in India.
        if (
            centred
            and self.step < DAY
            and self.seconds[0] % HOUR
            and "station" not in self.data.dims
        ):
            return -self.step / 2, self.step / 2
        return self.window(self.step)

    def from_option(self, accumulation: Duration) -> Offsets:
        """The intervals that an ``accumulation`` option states."""
        kind, length = read_accumulation(accumulation)
        if kind == "month":
            return self.months()
        if kind in ("running", "reset"):
            return self.since(length)
        return {"next": (0, length), "last": (-length, 0)}.get(kind) or self.window(length)

    def from_coords(self, keys: list[str]) -> Offsets | None:
        """The intervals in a pair of interval coordinates, if the data has them.

        ``concat`` repeats them along a new dimension. Where the copies differ, it is unknown.
        """
        if len(keys) != 2 or not all(key in self.data.coords for key in keys):
            return None
        sides = []
        for key in keys:
            side = self.data.variables[key]
            others = tuple(i for i, dim in enumerate(side.dims) if dim != self.axis)
            hours = side.values.astype(np.float64)
            if others:
                low, high = np.fmin.reduce(hours, others), np.fmax.reduce(hours, others)
                hours = np.where(low == high, low, np.nan)
            sides.append(hours * HOUR)
        unknown = sides[0] * 0 + sides[1] * 0
        return self.with_day_start((sides[0] + unknown, sides[1] + unknown))

    def with_day_start(self, interval: Offsets) -> Offsets:
        """The intervals, moved to the caller's ``day_start`` if they are days."""
        if self.day_start is not None and np.all(interval[1] - interval[0] == DAY):
            return self.window(DAY)
        return interval
