"""Running means of the last errors, for each point and hour of the day."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xdownscale._support import Array
from xdownscale.calibration.inputs import HOURS_OF_DAY, ForecastSteps, hour_of_day
from xdownscale.fields.times import DAY, HOUR

#: An error's weight in each mean falls by a factor e over so many days.
MEMORIES = np.array([1.5, 7.0, 40.0])
_DOUBT = (0.3 + 0.15 * MEMORIES).reshape(-1, 1, 1)  # errors of zero that each mean starts with
_LATENESS = 12 * HOUR  # a run may be calibrated with what was observed until it was published
_NEVER = -(2**40)


@dataclass(frozen=True)
class RecentErrors:
    """Weighted sums of errors, which can be added to and never need the errors again.

    Attributes
    ----------
    sums
        The errors and their weights, as of ``newest``: (2, memory, hour, point).
    newest
        The time of the last error taken in, in seconds: (hour, point).
    """

    sums: Array
    newest: Array

    @classmethod
    def empty(cls, points: int) -> Self:
        """No errors yet."""
        sums = np.zeros((2, MEMORIES.size, HOURS_OF_DAY, points), np.float32)
        return cls(sums, np.full((HOURS_OF_DAY, points), _NEVER))

    def added(self, times: Array, errors: Array) -> "RecentErrors":
        """With further ``errors`` (time, point). Those no newer than the last are passed over."""
        result = RecentErrors(self.sums.copy(), self.newest.copy())
        for time, values in zip(times, errors, strict=True):
            result._add(time, values)
        return result

    def _add(self, time: int, errors: Array) -> None:
        hour = hour_of_day(time)
        new = np.isfinite(errors) & (time > self.newest[hour])
        self.sums[:, :, hour] *= _fading(np.where(new, time - self.newest[hour], 0)[None])[:, 0]
        self.sums[:, :, hour] += np.stack([np.where(new, errors, 0), new])[:, None]
        self.newest[hour, new] = time

    def means(self, steps: ForecastSteps) -> Array:
        """Each mean at the start of each step's run, and how fresh it is: (2, memory, step, point).

        Means fade to zero with their age. Errors that came after a run say nothing about it.
        """
        hours = hour_of_day(steps.end)
        age = steps.init[:, None] - self.newest[hours]
        usable = (age >= -_LATENESS) & (steps.end[:, None] > self.newest[hours])
        sums = self.sums[:, :, hours] * _fading(np.maximum(age, 0)) * usable
        return sums / (sums[1] + _DOUBT.astype(np.float32))

    @classmethod
    def replayed(cls, times: Array, errors: Array, steps: ForecastSteps) -> Array:
        """The :meth:`means` that each of the past ``steps`` would have had on its day."""
        state, taken = cls.empty(errors.shape[1]), 0
        means = np.empty((2, MEMORIES.size, steps.init.size, errors.shape[1]), np.float32)
        order = np.argsort(steps.init, kind="stable")
        runs, firsts = np.unique(steps.init[order], return_index=True)
        for run, rows in zip(runs, np.split(order, firsts[1:]), strict=True):
            while taken < times.size and times[taken] <= run:
                state._add(times[taken], errors[taken])
                taken += 1
            means[:, :, rows] = state.means(steps[rows])
        return means


def _fading(seconds: Array) -> Array:
    return np.exp((-seconds / (DAY * MEMORIES[:, None, None])).astype(np.float32))
