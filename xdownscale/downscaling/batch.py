"""Coarse fields as a downscaler receives them: flat arrays, with when each one holds."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.fields import intervals, times
from xdownscale.fields.atmosphere import sun_height
from xdownscale.fields.times import DAY, HOUR
from xdownscale.grids.axis import Array
from xdownscale.grids.grid import Grid

_LAG = 3 / 24  # days by which the ground's warmth follows the sun
_USUAL_WINDOW = 3.0  # hours, for rain whose interval is unknown


@dataclass
class Series:
    """B fields of one variable.

    Attributes
    ----------
    values
        Shaped (B, h, w).
    statistic
        ``"point"``, ``"mean"``, ``"minimum"``, ``"maximum"`` or ``"sum"``.
    start, end
        Of each field's interval, in days after 1970 began; NaN if unknown.
    """

    values: Array
    statistic: str
    start: Array
    end: Array

    def __getitem__(self, index: Any) -> "Series":
        return replace(
            self, values=self.values[index], start=self.start[index], end=self.end[index]
        )

    @property
    def hours(self) -> Array:
        """The length of each interval."""
        return np.nan_to_num((self.end - self.start) * 24, nan=_USUAL_WINDOW).astype(np.float32)

    def sun(self, cells: Grid) -> Array:
        """The sun's height, its height a little earlier, and whether these are over a long time.

        Shaped (B, 3, h, w). A minimum goes with the lowest sun of its interval, a maximum with the
        highest and a mean with the mean. A field of unknown time is taken as a mean at equinox.
        """
        unknown = np.isnan(self.start + self.end)
        middle = np.where(unknown, 79.5, (self.start + self.end) / 2)
        span = np.where(unknown, 1, np.minimum(self.end - self.start, 1))
        steps = (np.arange(8) - 3.5) / 8 if span.any() else np.zeros(1)
        moments = middle[:, None, None] + span[:, None, None] * steps - np.array([[0], [_LAG]])
        heights = sun_height(moments[..., None, None], cells.lat, cells.lon).clip(-0.2, 1)
        pick: Any = {"minimum": np.min, "maximum": np.max}.get(self.statistic, np.mean)
        long = np.broadcast_to(span[:, None, None, None], (len(span), 1, *cells.shape))
        return np.concatenate([2 * pick(heights, axis=2), long], axis=1, dtype=np.float32)


@dataclass
class Batch:
    """The variables at B times. ``keys`` (M, B) seed the noise of M members, if any are wanted."""

    series: dict[str, Series]
    keys: Array | None = None

    @property
    def size(self) -> int:
        """B."""
        return len(next(iter(self.series.values())).start)

    @property
    def members(self) -> int:
        """M, or 1 for a best guess."""
        return 1 if self.keys is None else len(self.keys)

    def __getitem__(self, index: slice) -> "Batch":
        keys = None if self.keys is None else self.keys[:, index]
        return Batch({name: series[index] for name, series in self.series.items()}, keys)


def along(values: xr.Variable, dims: Sequence[Hashable], shape: Sequence[int]) -> Array:
    """A coordinate's values, broadcast to the given dimensions."""
    values = values.isel({dim: 0 for dim in values.dims if dim not in dims})
    return values.set_dims(dict(zip(dims, shape, strict=True))).values


def interval_days(variable: xr.DataArray) -> tuple[xr.Variable, xr.Variable]:
    """The start and end of each value's interval, in days after 1970 began; NaN if unknown."""
    stamps = times.valid_times(variable)
    if stamps is None:
        return xr.Variable((), np.nan), xr.Variable((), np.nan)
    days = times.seconds(stamps) / DAY
    if stamps.dtype.kind != "M":  # another calendar: the same time of day and of year
        year = {"360_day": 360, "noleap": 365, "all_leap": 366}.get(stamps.dt.calendar, 365.2422)
        days = np.floor(days % year * 365.2422 / year) + days % 1
    start, end = (
        variable.coords[key].variable * HOUR / DAY if key in variable.coords else 0
        for key in intervals.interval_names(variable.name)
    )
    stamp = xr.Variable(stamps.dims, days)
    return stamp + start, stamp + end
