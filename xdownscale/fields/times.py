"""Time stamps and durations as whole seconds, in any calendar."""

import datetime
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from xdownscale.errors import IntervalError, UnitsError
from xdownscale.fields.noise import GOLDEN, splitmix
from xdownscale.fields.units import value_in

HOUR, DAY = 3600, 86400
TIME_DIMS = ("init_time", "time", "lead_time")
SEASONS = ("DJF", "MAM", "JJA", "SON")
_EPOCH = "seconds since 1970-01-01"
_YEAR_DAYS = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}

Duration = str | datetime.timedelta | np.timedelta64
Seconds = NDArray[np.int64]
MONTH_STARTS = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])


def duration(value: Duration) -> int:
    """Seconds in ``"6h"``, ``"1D"``, ``"10 min"`` or a timedelta."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return round(np.timedelta64(value) / np.timedelta64(1, "s"))
    problem = IntervalError(f"{value!r} is not a duration. Write it like '30min', '6h' or '1D'.")
    if not isinstance(value, str) or not re.search("[a-zA-Z]", value):
        raise problem
    try:
        return round(value_in(f"1{value}" if value.isalpha() else value, "s"))
    except UnitsError:
        raise problem from None


def time_of_day(value: Duration | float | None) -> int:
    """Seconds after 00 UTC, from an hour (9), a clock time (``"09:00"``) or a duration."""
    if value is None:
        return 0
    clock = re.fullmatch(r"(\d\d?)(?::(\d\d))?(?::00)? ?(?:UTC|Z)?", str(value))
    if clock:
        offset = int(clock[1]) * HOUR + int(clock[2] or 0) * 60
    elif isinstance(value, str | datetime.timedelta | np.timedelta64):
        offset = duration(value)
    else:
        offset = round(value * HOUR)
    if abs(offset) >= DAY:
        raise IntervalError(f"day_start={value!r} is a day or more. Give an hour in UTC, like 9.")
    return offset


def seconds(stamps: Any) -> Seconds:
    """Dates as seconds since 1970 in their own calendar, or durations as seconds."""
    values = np.asarray(stamps)
    if values.dtype.kind in "mM":
        return (values.astype(f"{values.dtype.char}8[ms]").astype(np.int64) + 500) // 1000
    if values.size and hasattr(values.flat[0], "calendar"):
        import cftime

        return np.rint(cftime.date2num(values, _EPOCH, values.flat[0].calendar)).astype(np.int64)
    raise IntervalError(
        f"The time coordinate holds {values.dtype} values, not dates. Give it CF units such as "
        "'hours since 2000-01-01' and decode it with xarray.decode_cf, or assign dates to it."
    )


def dates(values: Any, like: Any = None) -> NDArray[Any]:
    """The inverse of :func:`seconds`, in the type and calendar of the stamps ``like``, if given."""
    like = np.empty(0, "M8[ns]") if like is None else np.asarray(like)
    if like.dtype.kind in "mM":
        return np.asarray(values).astype(f"{like.dtype.char}8[s]").astype(like.dtype)
    import cftime

    return np.asarray(cftime.num2date(values, _EPOCH, like.flat[0].calendar))


def timedeltas(values: Any) -> NDArray[Any]:
    """Whole seconds as timedeltas."""
    return np.asarray(values).astype("m8[s]").astype("m8[ns]")


def lead_times(leads: xr.Variable) -> NDArray[Any]:
    """Lead times as timedeltas, from timedeltas or from numbers with units."""
    if leads.dtype.kind == "m":
        return leads.values
    if "units" not in leads.attrs:
        raise IntervalError("The lead times have no units. Give them units, such as 'hours'.")
    stated = str(leads.attrs["units"])
    step = {"nanoseconds": 1e-9, "microseconds": 1e-6, "milliseconds": 1e-3}.get(stated)
    return timedeltas(np.rint(leads.values * (step or float(duration(f"1 {stated}")))))


def parse_date(value: Any, like: Any = None) -> Any:
    """One date in UTC, from ISO text or any date object, in the calendar of the stamps ``like``."""
    first = None if like is None else np.asarray(like).flat[0]
    value = np.asarray(value)[()] if isinstance(value, xr.DataArray | np.ndarray) else value
    if hasattr(value, "calendar"):
        return value
    try:
        if isinstance(value, int | float | np.number):
            raise TypeError("a number is not a date")
        if hasattr(first, "calendar"):
            text = str(value)[:19].replace(" ", "T")
            return xr.date_range(text, periods=1, calendar=first.calendar, use_cftime=True)[0]  # type: ignore[union-attr]
        text = str(value) if isinstance(value, str) else value
        if isinstance(text, str) and not re.match(r"\d{4}", text):
            raise ValueError("the year must come first")
        stamp = pd.Timestamp(text)
        return (stamp.tz_convert(None) if stamp.tz else stamp).as_unit("ns").to_datetime64()
    except (ValueError, TypeError, AttributeError) as error:
        raise IntervalError(f"{value!r} is not a date. Write it like '2023-05-15T18'.") from error


def month_starts(stamps: Any, later: Any = 0) -> Seconds:
    """The first second of each stamp's month, or of the month ``later`` months on."""
    values = np.asarray(stamps)
    if values.dtype.kind == "M":
        return seconds(values.astype("M8[M]") + np.asarray(later, "m8[M]"))
    months = np.array([12 * t.year + t.month - 1 for t in values.flat]) + later
    first = values.flat[0].replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return seconds([first.replace(year=m // 12, month=m % 12 + 1) for m in months])


def year_days(stamps: Any = None) -> float:
    """The mean number of days in a year of the stamps' calendar, or of the standard one."""
    calendar = getattr(next(iter(np.ravel(stamps)), None), "calendar", "")
    return _YEAR_DAYS.get(calendar, 365.2425)


def time_axis(data: xr.Dataset | xr.DataArray) -> str | None:
    """``"lead_time"`` for a forecast, ``"time"`` for a series, None for neither; may be scalar."""
    if "time" in data.dims and "time" in data.coords:
        return "time"
    return next((name for name in ("lead_time", "time") if name in data.coords), None)


def valid_times(data: xr.Dataset | xr.DataArray) -> xr.DataArray | None:
    """The dates that standard-form data is stamped with, whatever its layout."""
    name = "valid_time" if time_axis(data) == "lead_time" else "time"
    return data.coords.get(name)


def spacings(stamps: Seconds) -> Seconds:
    """The time from each distinct stamp to the next, in order of time."""
    steps = np.diff(np.sort(stamps, axis=None)).astype(np.int64)  # np.unique takes far longer
    return steps[steps > 0]


def regular_step(stamps: Seconds) -> int | None:
    """The step of a series that may have gaps, or None if it has no clear one."""
    steps, counts = np.unique(spacings(stamps), return_counts=True)
    if not steps.size or (steps % steps[0]).any() or counts[0] < counts.max():
        return None
    return int(steps[0])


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

    year: NDArray[np.int64]
    day: NDArray[np.int64]
    key: NDArray[np.int64]

    @classmethod
    def of(cls, stamps: Any) -> "Dates":
        """Read dates of any type."""
        stamps = np.asarray(stamps).ravel()
        clock = seconds(stamps) % DAY
        fields = pd.DatetimeIndex(stamps) if stamps.dtype.kind == "M" else xr.DataArray(stamps).dt
        year, month, day = (
            part.values.astype(np.int64) for part in (fields.year, fields.month, fields.day)
        )
        of_year = np.minimum(MONTH_STARTS[month - 1] + day, MONTH_STARTS[month]) - 1
        return cls(year, of_year, ((year * 12 + month) * 31 + day) * DAY + clock)

    @property
    def month(self) -> NDArray[np.int64]:
        """The month, from 1."""
        return np.searchsorted(MONTH_STARTS, self.day, "right")

    def __getitem__(self, index: Any) -> "Dates":
        return Dates(self.year[index], self.day[index], self.key[index])

    def noise(self, seed: int) -> NDArray[np.float64]:
        """One number between -0.5 and 0.5 for each stamp, fixed by its date and the seed."""
        salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        mixed = splitmix(self.key.astype(np.uint64) * GOLDEN + salt)
        return (mixed >> np.uint64(11)) / 2.0**53 - 0.5
