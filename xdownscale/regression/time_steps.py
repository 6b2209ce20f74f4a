"""The time step of a predictors-to-target model: pairing, lags and the intervals of its output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import IntervalError
from xdownscale.fields import intervals, times
from xdownscale.fields.times import DAY, HOUR, Dates
from xdownscale.fields.timing import Timing

MONTH = 30 * DAY  # stands for a calendar month


def step_of(data: xr.Dataset) -> int | None:
    """The step in seconds, or None if the data has no clear one."""
    timing = Timing(data, None)
    return MONTH if timing.monthly else timing.step


def step_dates(data: xr.Dataset | xr.DataArray) -> xr.DataArray:
    """The valid times, but with a day or a month that is stamped at its end counted from its start.

    In a Dataset, the first variable that covers an interval decides.
    """
    fields = [data] if isinstance(data, xr.DataArray) else [data[k] for k in sorted(map(str, data))]
    first = next((field for field in fields if intervals.statistic(field) != "point"), fields[0])
    dates = intervals.calendar_dates(first)
    assert dates is not None
    return dates


@dataclass(frozen=True)
class TimeStep:
    """Counts in steps. From a day upwards only the date matters, not the hour of the stamp."""

    step: int

    def require(self, data: xr.Dataset, label: str) -> None:
        """Refuse data at another step."""
        found = step_of(data)
        if found not in (None, self.step):
            raise IntervalError(
                f"The step of {label} is {_worded(found)}, and that of the model's predictors "
                f"{_worded(self.step)}. Bring them to one step, with accumulate or resample."
            )

    def keys(self, stamps: Any) -> Array:
        """Numbers that are equal for the same step, in any two calendars."""
        key = Dates.of(stamps).key
        if self.step == MONTH:
            return (key // DAY - 1) // 31
        return key // DAY if self.step >= DAY else key

    def ticks(self, stamps: Any) -> Array:
        """Numbers that rise by one with each step."""
        return self.keys(stamps) if self.step == MONTH else self._origin(stamps) // self.step

    def lagged(self, stamps: Any, lags: Sequence[int], runs: int = 1) -> Array:
        """For each stamp and lag, the index of that earlier step in the same run.

        Where the data lacks it, as at the edge of a season, the stamp's own index stands in.
        """
        ticks, stride = (
            (self.keys(stamps), 1) if self.step == MONTH else (self._origin(stamps), self.step)
        )
        ticks = ticks + (np.arange(ticks.size) // (ticks.size // runs) << 40)
        order = ticks.argsort(kind="stable")
        wanted = ticks[:, None] - stride * np.array(lags)
        found = order[np.searchsorted(ticks[order], wanted).clip(max=ticks.size - 1)]
        return np.where(ticks[found] == wanted, found, np.arange(ticks.size)[:, None])

    def interval(self, target: xr.DataArray) -> list[float] | None:
        """The target's interval in seconds after its stamp, or from a day upwards its date."""
        names = intervals.interval_names(target.name)
        if names[0] not in target.coords:
            return None
        shift = (times.seconds(target["time"]) - self._origin(step_dates(target).values))[0]
        return [float(target[name].values.flat[0] * HOUR + shift) for name in names]

    def interval_coords(
        self, name: str, interval: Sequence[float] | None, data: xr.Dataset, dates: xr.DataArray
    ) -> dict[str, xr.Variable]:
        """What :meth:`interval` gave, as the coordinates of a result on the times of ``data``."""
        if interval is None:
            return {}
        axis, valid = str(times.time_axis(data)), times.valid_times(data)
        assert valid is not None
        one_run = {dim: 0 for dim in valid.dims if dim != axis}
        stamps, days = times.seconds(valid.isel(one_run)), dates.isel(one_run).values
        sides: list[Any] = [self._origin(days) + side for side in interval]
        if self.step == MONTH and interval[1] - interval[0] >= 28 * DAY:
            sides = [times.month_starts(np.atleast_1d(days), k).reshape(days.shape) for k in (0, 1)]
        return intervals.interval_coords(name, data[axis], *(side - stamps for side in sides))

    def _origin(self, dates: Array) -> Array:
        """The second that an interval is counted from: from a day upwards, the date's first."""
        seconds = times.seconds(dates)
        return seconds // DAY * DAY if self.step >= DAY else seconds


def _worded(step: int) -> str:
    return "a month" if step == MONTH else f"{step / HOUR:g} h"
