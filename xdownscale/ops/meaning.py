"""Reads what one variable means, from options, our own labels or its provider's, in that order."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xdownscale.fields import marks
from xdownscale.fields.intervals import interval_names, stated_statistic
from xdownscale.fields.quantities import Quantity, extremes_of
from xdownscale.fields.times import DAY, Duration
from xdownscale.fields.timing import UNKNOWN, Offsets, Timing, read_accumulation
from xdownscale.ops import amounts
from xdownscale.ops.accumulation_detection import remaining_reading
from xdownscale.ops.stale_intervals import combined_over_time, summed_since_reading
from xdownscale.providers import generic
from xdownscale.providers.dispatch import readings_of
from xdownscale.providers.readings import DeliveredField


@dataclass(frozen=True)
class IntervalReader:
    """Finds the statistic and the intervals of the variables along one time axis."""

    timing: Timing
    accumulation: Duration | None

    def amount(
        self, name: str, field: DeliveredField, values: xr.Variable, per_second: float
    ) -> tuple[xr.Variable, Offsets]:
        """An amount in each of its intervals.

        ``values`` are in standard units; or, for a rate, as stored, and then ``per_second`` turns
        them into standard units per second.
        """
        timing, fall = self.timing, "raise"
        if self.accumulation is not None:
            interval = timing.from_option(self.accumulation)
        elif (own := self._recorded(name, field)) is not None:
            interval, fall = own, "warn"
            # Our own amounts are never running totals, even where two intervals begin together.
            if _is_ours(field):
                fall = ""
        elif marks.INTERVAL in field.attrs:
            interval = UNKNOWN
        else:
            readings = readings_of(field)
            reading = remaining_reading(field.label, values, timing, readings)
            interval, fall = reading.interval, "raise" if reading.running else "warn"
            per_second = per_second or reading.per_day / DAY
            if not reading.running and self._was_changed_in_time(field, interval):
                interval = UNKNOWN
        if per_second:
            values = amounts.from_rate(field.label, values, per_second, timing, interval)
        if not fall:
            return values, interval
        signed = field.quantity.bounds[0] < 0 and field.quantity.plausible[0] < 0
        return amounts.each_steps_own(
            field.label,
            values,
            timing,
            interval,
            fall=None if signed else fall,
            quantity=field.quantity,
        )

    def state(self, name: str, field: DeliveredField) -> tuple[str, Offsets]:
        """The statistic and the intervals of a variable that is not an amount."""
        statistic, interval = field.statistic, self._recorded(name, field)
        stale = self._was_resampled(field) if interval is None else interval is UNKNOWN
        if statistic is None and stale:
            statistic, interval = "mean", UNKNOWN
        elif interval is None and marks.INTERVAL in field.attrs:
            interval = UNKNOWN
        if statistic == "point" or (statistic is None and interval is not None):
            return "point", (0, 0)
        if interval is None:
            if statistic is None and marks.STANDARD in field.attrs and not extremes_of(name):
                return "point", (0, 0)
            reading = readings_of(field)[0]
            statistic = reading.statistic or generic.statistic(field)
            return statistic, (0, 0) if statistic == "point" else reading.interval
        if self.accumulation is not None and np.isnan(interval[0]).all():
            runs_on = read_accumulation(self.accumulation)[0] in ("running", "reset")
            interval = interval if runs_on else self.timing.from_option(self.accumulation)
        return str(statistic), interval

    def _was_changed_in_time(self, field: DeliveredField, interval: Offsets) -> bool:
        """Whether xarray has summed or averaged a provider's amounts since it read their file."""
        timing = self.timing
        if not field.is_recomputed:
            return False
        if timing.axis == "time" and not timing.data.variables["time"].encoding:  # new stamps
            # Totals may be sums or means. A rate is a mean, but of the hours before or after?
            return field.is_total or timing.least_gap < DAY
        return field.is_total and summed_since_reading(field.variable, timing, interval)

    def _was_resampled(self, field: DeliveredField) -> bool:
        """Whether a verb's instants were resampled, as shown by other variables' lost intervals."""
        changed = marks.STANDARD in field.attrs and marks.is_recomputed(field.variable)
        return changed and marks.has_lost_intervals(self.timing.data)

    def _recorded(self, name: str, field: DeliveredField) -> Offsets | None:
        """The intervals in the variable's coordinates, or in those of the one that it was made of.

        They are unknown if it has been summed or averaged over time since they were written.
        """
        timing, keys = self.timing, interval_names(name)
        interval = timing.from_coords(keys)
        if interval is None:
            keys = str(field.attrs.get(marks.INTERVAL, "")).split()
            interval = timing.from_coords(keys)
            if interval is not None and field.statistic and not np.any(np.subtract(*interval)):
                return readings_of(field)[0].interval  # an extreme that was made of instants
        if interval is None:
            return None
        start = timing.data.variables[keys[0]]
        stale = combined_over_time(field.variable, start, timing, interval)
        return UNKNOWN if stale else interval

    def field(
        self, label: str, variable: xr.Variable, quantity: Quantity, *, is_rate: bool = False
    ) -> DeliveredField:
        """A variable as the providers see it."""
        statistic = quantity.statistic or stated_statistic(variable.attrs)
        return DeliveredField(label, variable, quantity, self.timing, statistic, is_rate)


def _is_ours(field: DeliveredField) -> bool:
    attrs = field.attrs
    return marks.INTERVAL in attrs or attrs.get("long_name") == field.quantity.long_name
