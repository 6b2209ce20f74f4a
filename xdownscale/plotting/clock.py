"""The report's times: in local words, and as moments that all its maps share.

Times are seconds since 1970, in the data's own calendar.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any

import numpy as np

from xdownscale.alerts.wording import local_time
from xdownscale.fields import times
from xdownscale.fields.times import Seconds

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_QUARTER_HOUR = 900  # every zone's midnight falls on one


@dataclass(frozen=True)
class TimeSpans:
    """Stretches of time that are in order and do not overlap, though one may be repeated."""

    start: Seconds
    end: Seconds

    @classmethod
    def shared(cls, series: Iterable["TimeSpans"]) -> "TimeSpans":
        """The moments during which none of the series changes its step, and one has a step."""
        series = list(series)
        edges = np.unique([t for one in series for side in (one.start, one.end) for t in side])
        moments = cls(edges[:-1].astype(np.int64), edges[1:].astype(np.int64))
        held = np.flatnonzero(np.any([one.during(moments) >= 0 for one in series], axis=0))
        return cls(moments.start[held], moments.end[held])

    def during(self, moments: "TimeSpans") -> np.ndarray:
        """The step in which each moment starts, or -1."""
        step = np.searchsorted(self.start, moments.start, "right") - 1
        return np.where(moments.start < self.end[step], step, -1)


@dataclass(frozen=True)
class Clock:
    """Words for times in one zone. Dates in a model's calendar, as ``like`` has, stay in UTC."""

    zone: tzinfo
    like: Any = None

    def _local(self, seconds: float) -> Any:
        if self.like is not None:
            return times.dates([seconds], self.like)[0]
        return local_time(int(seconds), self.zone)

    def day(self, seconds: float) -> str:
        """Such as "Tue 16 May", in English whatever the locale."""
        time = self._local(seconds)
        weekday = _WEEKDAYS[time.weekday()] if isinstance(time, datetime) else ""
        return f"{weekday} {time.day} {_MONTHS[time.month - 1]}".strip()

    def hour(self, seconds: float) -> str:
        """Such as "14:00"."""
        return f"{self._local(seconds):%H:%M}"

    def _zone(self, seconds: float) -> str:
        return "UTC" if self.like is not None else self._local(seconds).tzname()

    def date(self, seconds: float) -> str:
        """Such as "Tue 16 May 2023, 14:00 CEST"."""
        year = self._local(seconds).year
        return f"{self.day(seconds)} {year}, {self.hour(seconds)} {self._zone(seconds)}"

    def span(self, start: float, end: float) -> str:
        """Such as "Tue 16 May 08:00 to 14:00 CEST"; one time if the two are equal."""
        first, last = ([self.day(t), self.hour(t), self._zone(t)] for t in (start, end))
        if start == end:
            return " ".join(first)
        if end - start > 300 * times.DAY:
            return f"{self.date(start)} to {self.date(end)}"
        opening, closing = first[: 2 + (first[2] != last[2])], last[first[0] == last[0] :]
        return " ".join([*opening, "to", *closing])

    def days(self, moments: TimeSpans) -> TimeSpans:
        """The local days that hold some of the moments, cut at the first and at the last."""
        days, start = [], int(moments.start[0])
        while start < moments.end[-1]:
            time = self._local(start)
            passed = time.hour * times.HOUR + time.minute * 60 + time.second
            end = start - passed + times.DAY - 3 * times.HOUR  # clocks may change in between
            while end <= start or self._local(end).day == time.day:
                end += _QUARTER_HOUR
            days.append((start, min(end, moments.end[-1])))
            following = np.searchsorted(moments.end, end, "right")
            start = max(end, int(moments.start[min(following, moments.start.size - 1)]))
        return TimeSpans(*np.array(days).T)
