"""The steps of a forecast, with its gaps made into steps that have no data.

Times are seconds along the time axis: since 1970 for a series, since the start for a forecast.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xdownscale.checks import require_memory
from xdownscale.errors import IntervalError
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import is_lazy
from xdownscale.fields.times import HOUR, Seconds
from xdownscale.ops.instants import instant_lengths
from xdownscale.ops.series import time_series, with_time_axis


def dated_series(data: xr.Dataset) -> tuple[xr.Dataset, str]:
    """The data in order along a time dimension, and the name of that dimension."""
    axis, stamps = times.time_axis(data), times.valid_times(data)
    if axis is None or stamps is None or not stamps.size:
        raise IntervalError("Warnings need dates, but the data has none. Add a time coordinate.")
    if stamps.dtype.kind != "M":
        raise IntervalError(
            "Warnings need real dates, but the data has a model's calendar. Convert it first, with "
            "convert_calendar('standard', align_on='date', use_cftime=False)."
        )
    return time_series(with_time_axis(data), axis=axis), axis


def time_origin(data: xr.Dataset, axis: str) -> xr.Variable:
    """The zero of the time axis in seconds since 1970, which for a forecast is each run's start."""
    if axis != "lead_time":
        return xr.Variable((), 0)
    return xr.Variable(data["init_time"].dims, times.seconds(data["init_time"]))


@dataclass(frozen=True)
class Steps:
    """Steps that follow one another with no gap. An instant stands for the time until the next.

    ``source`` is each step's position in the data, and -1 for a step that the data lacks.
    """

    axis: str
    stamps: Seconds
    start: Seconds
    end: Seconds
    source: Seconds

    @classmethod
    def of(cls, variable: xr.DataArray, axis: str) -> "Steps":
        """The steps from a variable's first to its last."""
        stamps = times.seconds(variable[axis])
        start, end = _spans(variable, stamps, axis)
        gaps, lengths = start[1:] - end[:-1], end - start
        if (gaps < 0).any():
            first = np.argmax(gaps < 0)
            raise IntervalError(
                f"A value of {variable.name!r} covers {lengths[first] / HOUR:g} h, but the next "
                f"starts {np.diff(start)[first] / HOUR:g} h after it. Use data with every step "
                "once; if steps overlap, accumulate them first."
            )
        if not gaps.any():
            return cls(axis, stamps, start, end, np.arange(stamps.size))
        filler = np.minimum(np.maximum(lengths[:-1], lengths[1:]), gaps).clip(min=1)
        counts = np.append(gaps // filler, 0) + 1  # each step, and those that fill the gap after it
        per_step = 0 if is_lazy(variable.data) else variable.nbytes / stamps.size
        remedy = "Check the dates, or warn of each period apart."
        require_memory(float(counts.sum()) * (per_step + 32), "The data with its gaps", remedy)
        before = np.repeat(np.arange(stamps.size), counts)
        place = np.arange(before.size) - (np.cumsum(counts) - counts)[before]
        length = np.append(filler, 0)[before]
        starts = np.where(place, end[before] + (place - 1) * length, start[before])
        ends = np.append(starts[1:], end[-1])
        return cls(axis, stamps[before] + place * length, starts, ends, np.where(place, -1, before))

    @property
    def lengths(self) -> Seconds:
        """The length of each step."""
        return self.end - self.start

    @property
    def spacing(self) -> int:
        """The length of the longest step that the data has."""
        return int(self.lengths[self.source >= 0].max())

    @property
    def sampled(self) -> bool:
        """Whether every step is followed by the same gap, as when each sixth hour was kept."""
        apart = np.diff(np.flatnonzero(self.source >= 0))
        return apart.size > 2 and bool(apart.min() == apart.max() > 1)

    def take(self, index: Seconds) -> "Steps":
        """Some of the steps."""
        arrays = (self.stamps, self.start, self.end, self.source)
        return Steps(self.axis, *(array[index] for array in arrays))

    def filled(self, values: xr.Variable) -> xr.Variable:
        """The data's values on these steps, and missing on those that it lacks."""
        held = self.source >= 0
        if held.all():
            return values
        nearest = np.maximum.accumulate(self.source)
        return values.isel({self.axis: nearest}).where(xr.Variable(self.axis, held))


def _spans(variable: xr.DataArray, stamps: Seconds, axis: str) -> tuple[Seconds, Seconds]:
    """The start and the end of the time that each value speaks for."""
    if intervals.statistic(variable) != "point":
        start, end = intervals.offsets(variable)
        return stamps + start, stamps + end
    return stamps, stamps + instant_lengths(stamps, axis)
