"""An order of a run's times in which each month, season and block of years is a few slices.

The smooth mapping works on these, because slices are far quicker than lists of indices.
"""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xdownscale._support import Array
from xdownscale.correction.mapper import BLOCK_YEARS, MONTH_OF_DAY, Period
from xdownscale.fields.times import MONTH_STARTS, Dates

_SEASON_OF_MONTH = (np.arange(12) + 1) % 12 // 3


@cache
def blend_of_months(monthly: bool) -> tuple[Array, Array]:
    """For each of the 365 days, the last month whose middle it has passed, and the next's share."""
    if monthly:
        return MONTH_OF_DAY, np.zeros(365)
    middles = (MONTH_STARTS[:-1] + MONTH_STARTS[1:] - 1) / 2
    around = [middles[-1] - 365, *middles, middles[0] + 365]
    place = np.interp(np.arange(365), around, np.arange(-1, 13))
    return np.floor(place).astype(np.intp) % 12, place % 1


class MonthSpan(NamedTuple):
    """Columns between the middles of the ``earlier`` month and the next, and the next's share.

    ``within`` gives the same columns, counted from the start of their block.
    """

    columns: slice
    within: slice
    earlier: int
    share: Array

    def between(self, monthly: Array) -> Array:
        """Interpolate from each row's twelve values to these days."""
        first, second = monthly[:, self.earlier, None], monthly[:, (self.earlier + 1) % 12, None]
        found = (second - first) * self.share
        found += first
        return found


class Season(NamedTuple):
    """A mask of three months, their columns in a block, and how many each month has."""

    months: Array
    columns: slice
    counts: Array


class YearBlock(NamedTuple):
    """Years whose seasonal means are kept together. Seasons too short to rank are left out."""

    columns: slice
    spans: list[MonthSpan]
    seasons: list[Season]


class TimeOrder:
    """The times in order of their block, and then of their half-month from 1 December.

    A block has five years. With ``split``, its first year stands alone, so that 1970-1999 and
    1971-2000 both consist of whole blocks.

    Attributes
    ----------
    order
        The index of the time in each column.
    periods
        For each moving period, the slices that each month is ranked among, and the blocks.
    """

    def __init__(self, dates: Dates, periods: list[Period], *, monthly: bool, split: bool) -> None:
        self._earlier, self._share = blend_of_months(monthly)
        number = np.empty_like(dates.year)
        for count, (corrected, _) in enumerate(periods):
            year = dates.year[corrected]
            if not split and np.ptp(year) >= BLOCK_YEARS:  # an odd year or two join the next block
                year = year.clip(year.min() + 2, year.max() - 2)
            block = 2 * (year // BLOCK_YEARS) + (split & (year % BLOCK_YEARS > 0))
            number[corrected] = block * len(periods) + count
        half = (2 * MONTH_OF_DAY + (self._earlier == MONTH_OF_DAY) + 2) % 24
        self.order = np.argsort(number * 24 + half[dates.day], kind="stable")
        place, day, number = np.argsort(self.order), dates.day[self.order], number[self.order]
        self.periods: list[tuple[list[list[slice]], list[YearBlock]]] = [
            ([[] if index is None else _slices(place[index]) for index in among], [])
            for _, among in periods
        ]
        for run in _runs(number):
            among, blocks = self.periods[number[run.start] % len(periods)]
            blocks.append(self._block(run, day, among))

    def _block(self, run: slice, day: Array, among: list[list[slice]]) -> YearBlock:
        day, spans = day[run], []
        for at in _runs(self._earlier[day]):
            whole = slice(run.start + at.start, run.start + at.stop)
            share = self._share[day[at]].astype(np.float32)
            spans.append(MonthSpan(whole, at, int(self._earlier[day[at.start]]), share))
        seasons = []
        for at in _runs(_SEASON_OF_MONTH[MONTH_OF_DAY[day]]):
            counts = np.bincount(MONTH_OF_DAY[day[at]], minlength=12)
            if all(among[month] for month in np.flatnonzero(counts)):
                months = _SEASON_OF_MONTH[counts.argmax()] == _SEASON_OF_MONTH
                seasons.append(Season(months, at, counts))
        return YearBlock(run, spans, seasons)


def _runs(labels: Array) -> list[slice]:
    """The stretches of equal labels."""
    edges = [0, *((labels[1:] != labels[:-1]).nonzero()[0] + 1).tolist(), labels.size]
    return [slice(first, last) for first, last in pairwise(edges)]


def _slices(index: Array) -> list[slice]:
    """The stretches of columns that an index holds."""
    index = np.sort(index)
    runs = _runs(index - np.arange(index.size))
    return [slice(index[at.start], index[at.stop - 1] + 1) for at in runs]
