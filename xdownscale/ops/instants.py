"""Where a series of instants has gaps, and where it has only slowed down."""

import numpy as np

from xdownscale.fields.times import HOUR, Seconds

#: The steps to which forecasts slow down at longer leads.
_FORECAST_STEPS = HOUR * np.array([1, 3, 6, 12])
#: A wait for the next instant that is longer than this many usual steps is a gap.
_GAP = 1.5


def instant_lengths(stamps: Seconds, axis: str | None) -> Seconds:
    """The time that each instant speaks for: until the next, or a usual step if a gap follows."""
    waits = np.diff(stamps)
    if not waits.size:
        return np.full_like(stamps, HOUR)
    usual = _usual_waits(waits, forecast=axis == "lead_time")
    return np.append(np.where(waits > _GAP * usual, usual, waits), usual[-1])


def _usual_waits(waits: Seconds, *, forecast: bool) -> Seconds:
    """The time from each instant to the next that is usual at that point of the data.

    A forecast's usual wait is its shortest. Observations have extra readings, so theirs is a short
    one that is common. Either may slow down for good, as forecasts do at longer leads.
    """
    ordered = np.sort(waits)
    decile, quartile, median = (ordered[(waits.size - 1) // part] for part in (10, 4, 2))
    common = max(quartile if (waits % decile).any() else decile, min(median, HOUR))
    usual = np.full_like(waits, ordered[0] if forecast else common)
    shortest_to_come = np.minimum.accumulate(waits[::-1])[::-1]
    for step in _FORECAST_STEPS[usual[0] < _FORECAST_STEPS]:
        slower = shortest_to_come == step
        if (waits[slower] == step).sum() >= (2 if forecast else 4):
            usual[slower] = step
    return usual
