"""Independent peaks over a threshold, and the time in which they were observed."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xdownscale.errors import IntervalError
from xdownscale.fields import times
from xdownscale.grids.axis import Array

_MONTH_DAYS = np.array([31, 28.2425, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])


@dataclass(frozen=True)
class Timeline:
    """The times of a record, in ascending order.

    Attributes
    ----------
    worth
        Shaped (time, month): the share of its calendar month that each step is.
    """

    seconds: Array
    worth: Array

    @classmethod
    def of(cls, stamps: xr.DataArray) -> "Timeline":
        """Read a time coordinate, which may have gaps."""
        seconds = times.seconds(stamps)
        gaps = np.diff(seconds)
        if not gaps.size or not gaps.all():
            raise IntervalError(
                f"The record has {seconds.size} times, of which {np.unique(seconds).size} differ. "
                "Give years of data, and remove repeated times with drop_duplicates."
            )
        month, step = stamps.dt.month.values - 1, times.regular_step(seconds)
        if gaps.min() >= 28 * times.DAY:
            share = np.ones(month.size)
            if gaps.min() > 31 * times.DAY:
                raise IntervalError("The steps are longer than a month. Give the whole series.")
        elif step is None:
            raise IntervalError("The record has no regular step. Resample it to one.")
        else:
            share = step / times.DAY / stamps.dt.days_in_month.values
        return cls(seconds, (np.eye(12)[month] * share[:, None]).astype(np.float32))

    def years(self, valid: Array) -> Array:
        """The years that each row has observed.

        Months of the year that a row never has are outside its season, so twenty winters are
        twenty years; other gaps are time that was not observed.
        """
        months = (valid[:1] if valid.all() else valid).astype(np.float32) @ self.worth
        season = (months > 0.05 * months.max(axis=1, keepdims=True)) * _MONTH_DAYS
        years = (months * _MONTH_DAYS).sum(axis=1) / np.maximum(season.sum(axis=1), 1)
        return np.broadcast_to(years, len(valid))


def row_quantiles(values: Array, probability: float) -> Array:
    """Each row's quantile, over the values that it has."""
    missing = np.isnan(values)
    whole, some = ~missing.any(axis=1), ~missing.all(axis=1)
    found = np.full(len(values), np.nan, values.dtype)
    for rows, quantile in ((whole, np.quantile), (some & ~whole, np.nanquantile)):
        if rows.any():
            found[rows] = quantile(values[rows], probability, axis=1, overwrite_input=True)
    return found


def excesses(values: Array, threshold: Array, seconds: Array, separation: float) -> Array:
    """For each row, the largest excess of each event, padded with zeros.

    Values above the threshold belong to one event until they are more than ``separation`` apart.
    """
    row, column = np.divmod(np.flatnonzero(values > threshold[:, None]), values.shape[1])
    if not row.size:
        return np.zeros((len(values), 1))
    apart = (np.diff(row) > 0) | (np.diff(seconds[column]) > separation)
    starts = np.flatnonzero(np.append(True, apart))
    peaks, row = np.maximum.reduceat(values[row, column], starts), row[starts]
    place = np.arange(row.size) - np.searchsorted(row, row)
    padded = np.zeros((len(values), place.max() + 1))
    padded[row, place] = peaks.astype(np.float64) - threshold[row]
    return padded
