"""Rules out running totals where a provider's labels allow several readings.

Lazy data is read here before it is asked for. Each sample is chosen by position, so the answer
does not depend on the chunks.
"""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import tee

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import IntervalError
from xdownscale.fields.containers import thinned
from xdownscale.fields.times import HOUR
from xdownscale.fields.timing import Timing
from xdownscale.providers.readings import Reading

_STEPS, _BLOCKS, _POINTS = 49, 12, 48**2  # a sample: times in a block, blocks, points
_BLOCK_VALUES = 1 << 24
_Blocks = Iterator[tuple[Array, Array]]  # the indices of some times, and their (time, point) values


@dataclass
class RunningTotalCheck:
    """How values move between stamps that would belong to one running total.

    Attributes
    ----------
    falls
        Somewhere they fall, so they are not a running total.
    carries
        Somewhere a total would carry rain on to the next stamp, so the reading matters.
    restarts
        Somewhere they fall just where a new total would begin.
    rising_steps, rising_hours
        How often, and for how long, they rise at one point or more.
    """

    falls: bool = False
    carries: bool = False
    restarts: bool = False
    rising_steps: int = 0
    rising_hours: float = 0

    @classmethod
    def of(cls, blocks: _Blocks, timing: Timing, reading: Reading) -> "RunningTotalCheck":
        """Test the values in ``blocks`` against a reading."""
        found, origins = cls(), timing.seconds + reading.interval[0]
        for rows, sample in blocks:
            # Each field of a GRIB file is rounded on its own, to as few as eight bits.
            noise = max(0.005, 0.02 * np.fmax.reduce(sample, axis=None, initial=0))
            same = np.diff(origins[rows]) == 0
            change = np.diff(sample, axis=0)
            falling, rising = (change < -noise).any(axis=1), (change > 0.005).any(axis=1) & same
            if (falling & same).any():
                return cls(falls=True)
            found.carries |= bool((sample[:-1][same] > 0.005).any())
            found.restarts |= bool(falling.any())
            found.rising_steps += int(rising.sum())
            found.rising_hours += np.diff(timing.seconds[rows])[rising].sum() / HOUR
            if reading.least_rise is None and found.rising_hours:
                break
        return found

    def allows(self, reading: Reading) -> bool:
        """Whether the reading remains."""
        if self.falls or reading.least_rise is None:
            return not self.falls
        return self.carries and self.rising_hours >= reading.least_rise

    @property
    def excludes_single_steps(self) -> bool:
        """Whether they rise for over a day and fall only at restarts, as no weather does."""
        return self.restarts and self.rising_steps >= 12 and self.rising_hours > 24


def _blocks(totals: xr.Variable, timing: Timing, *, whole: bool) -> _Blocks:
    """Runs of times from the ``whole`` of the values or from a sample, each read when it is due."""
    axis = timing.axis
    if axis not in totals.dims:
        return
    totals = (totals if whole else thinned(totals, axis, _POINTS)).transpose(axis, ...)
    steps = min(_STEPS, 2 + _BLOCK_VALUES // max(1, math.prod(totals.shape[1:])))
    order = np.argsort(timing.seconds, kind="stable")
    firsts = np.arange(0, order.size - 1, steps - 1)
    for first in firsts if whole else firsts[:: -(-firsts.size // _BLOCKS) or 1]:
        rows = order[first : first + steps]
        yield rows, totals.isel({axis: rows}).values.reshape(rows.size, -1)


def remaining_reading(
    label: str, values: xr.Variable, timing: Timing, readings: list[Reading]
) -> Reading:
    """The one reading that the values do not rule out; an error that asks if there are several."""
    sample = tee(_blocks(values, timing, whole=False), 1)[0]  # read once for all the readings

    def check(reading: Reading, *, whole: bool = False) -> RunningTotalCheck:
        blocks = _blocks(values, timing, whole=True) if whole else copy(sample)
        found = RunningTotalCheck.of(blocks, timing, reading)
        # A sample can rule a reading out, but the only rain may lie between its points.
        if whole or found.falls or found.carries or reading.least_rise not in (0, 1):
            return found
        return check(reading, whole=True)

    left = [reading for reading in readings if not reading.fallback]
    for whole in (False, True):
        checks = {reading: check(reading, whole=whole) for reading in left if reading.running}
        left = [r for r in left if not r.running or checks[r].allows(r)]
        if any(found.excludes_single_steps for found in checks.values()):
            left = [reading for reading in left if reading.running]
        if len(left) < 2:
            break
    if not left:
        return next(r for r in readings if r.fallback and (not r.running or check(r).allows(r)))
    if all(np.array_equal(other.interval[0], left[0].interval[0]) for other in left[1:]):
        return left[0]
    options = " or ".join(f"accumulation={reading.option!r}" for reading in left)
    raise IntervalError(
        f"{label!r} never falls, so it may hold running totals, and its labels do not say how it "
        f"was gathered. Pass {options} to open_dataset or standardize. A duration is for each "
        "step's own amount, 'running' for totals since the start, and 'reset' for totals that "
        "restart, as ERA5-Land's do every 24 h and the GFS's every 6 h."
    )
