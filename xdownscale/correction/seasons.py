"""Which times are mapped together: by the time of year, and by a moving period of years."""

from collections.abc import Iterator

import numpy as np

from xdownscale.errors import InputError, IntervalError
from xdownscale.fields import times
from xdownscale.fields.dates import MONTH_STARTS
from xdownscale.grids.axis import Array

_MONTH_OF_DAY = np.repeat(np.arange(12), np.diff(MONTH_STARTS))
_NAMED = {"month": _MONTH_OF_DAY, "season": (_MONTH_OF_DAY + 1) % 12 // 3, "year": np.zeros(365)}
_PENTAD = 5  # days that share one moving window
_BLOCK = 5  # years that share one moving period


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
