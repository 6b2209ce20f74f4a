"""Which times are mapped together: by the time of year, and by a moving period of years."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import InputError, IntervalError
from xdownscale.fields import times
from xdownscale.grids.axis import Array

_MONTH_STARTS = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_MONTH_OF_DAY = np.repeat(np.arange(12), np.diff(_MONTH_STARTS))
_NAMED = {"month": _MONTH_OF_DAY, "season": (_MONTH_OF_DAY + 1) % 12 // 3, "year": np.zeros(365)}
_PENTAD = 5  # days that share one moving window
_BLOCK = 5  # years that share one moving period


@dataclass(frozen=True)
class Dates:
    """Time stamps in terms that every calendar shares.

    Attributes
    ----------
    day
        The day of a 365-day year, from 0. A date has the same one in every year and calendar;
        29 and 30 February count as the 28th.
    key
        A whole number that tells the stamps apart, and is the same in every calendar.
    """

    year: Array
    day: Array
    key: Array

    @classmethod
    def of(cls, stamps: Any) -> "Dates":
        """Read dates of any type."""
        stamps = np.asarray(stamps).ravel()
        clock = times.seconds(stamps) % times.DAY
        fields = xr.DataArray(stamps).dt
        year, month, day = (
            part.values.astype(np.int64) for part in (fields.year, fields.month, fields.day)
        )
        of_year = np.minimum(_MONTH_STARTS[month - 1] + day, _MONTH_STARTS[month]) - 1
        return cls(year, of_year, ((year * 12 + month) * 31 + day) * times.DAY + clock)

    def __getitem__(self, index: Any) -> "Dates":
        return Dates(self.year[index], self.day[index], self.key[index])

    def noise(self, seed: int) -> Array:
        """One number between -0.5 and 0.5 for each stamp, fixed by its date and the seed."""
        salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        mixed = self.key.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + salt
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return (mixed >> np.uint64(11)) / 2.0**53 - 0.5


class Seasons:
    """The groups of the year: each corrects some days, and learns from those or from more.

    Attributes
    ----------
    owner
        The group that corrects each of the 365 days.
    reach
        For each group, the days that it learns from.
    """

    def __init__(self, group: str) -> None:
        days = np.arange(365)
        if group in _NAMED:
            self.owner = _NAMED[group].astype(np.intp)
            self.reach = self.owner == np.unique(self.owner)[:, None]
            return
        try:
            width = times.duration(group) / times.DAY
        except IntervalError:
            width = 0
        if not _PENTAD <= width <= 365:
            raise InputError(
                f"group={group!r} is not known. Use 'month', 'season', 'year', or a moving "
                f"window of {_PENTAD} to 365 days, such as '31D'."
            )
        self.owner = days // _PENTAD
        apart = np.abs(days - days[_PENTAD // 2 :: _PENTAD, None])
        self.reach = np.minimum(apart, 365 - apart) <= width / 2

    def __len__(self) -> int:
        return len(self.reach)


def periods(year: Array, length: int | None) -> Iterator[tuple[Array, Array]]:
    """Masks of the years that are corrected together, and of those that they are ranked among.

    Blocks of five years are fixed in the calendar, so that they do not move with the slice. A
    period is centred on its block, or lies against the end of the record where it cannot be.
    """
    if length is None:
        yield np.ones(year.size, bool), np.ones(year.size, bool)
        return
    first = np.empty_like(year)
    held = np.unique(year)
    for run in np.split(held, np.flatnonzero(np.diff(held) > length // 2) + 1):
        inside = np.isin(year, run)
        centred = year[inside] // _BLOCK * _BLOCK - (length - _BLOCK) // 2
        first[inside] = np.maximum(np.minimum(centred, run[-1] - length + 1), run[0])
    for start in np.unique(first):
        yield first == start, (year >= start) & (year < start + length)
