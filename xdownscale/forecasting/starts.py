"""The input of a forecast: which times it starts from, and the data at each."""

from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import IntervalError
from xdownscale.fields import times
from xdownscale.models.base import Forecaster
from xdownscale.ops.channels import sources, standard_part
from xdownscale.ops.coordinates import standard_coordinates
from xdownscale.ops.crop import as_slice


class Starts:
    """The starts that ``init_time`` names. Only what the model uses is ever read.

    Attributes
    ----------
    stamps
        The starts, as the data's own dates.
    several
        Whether they were given as a list, and so make a dimension.
    members
        The input's ``member`` coordinate. Without one it is a bare 0, which stands for the state.
    """

    def __init__(
        self, data: xr.Dataset, init_time: Any, model: Forecaster, variables: tuple[str, ...]
    ) -> None:
        self._uses_past, self._only = model.uses_past, None
        data = standard_coordinates(data)
        if (needed := model.inputs(variables)) is not None:
            self._only, levels = sources(needed)
            layered = any(n in data.data_vars and "level" in data[n].dims for n in needed)
            if levels is not None and "level" in data.dims and not layered:
                data = data.isel(level=np.isin(data["level"], list(levels)))
        if model.uses_past:  # intervals are read from the whole series, not a part of it
            data = standard_part(data, self._only)
        self._data = _on_time_axis(data, init_time)
        self._seconds = times.seconds(self._data["time"])
        self.several = np.ndim(init_time) > 0
        wanted = (
            self._seconds.max()
            if init_time is None
            else _parse_starts(init_time, self._data["time"])
        )
        self._rows = rows_at(self._data, wanted, model.name)
        self.stamps = self._data["time"].values[self._rows]
        labelled = "member" in data.coords or "member" in data.dims
        self.members = data["member"] if labelled else xr.DataArray(0)

    def read(self, start: int, member: int) -> xr.Dataset:
        """The standard-form input of one start and one of the input's members, by position."""
        data = self._data.isel(member=member, drop=True) if self.members.ndim else self._data
        row = self._rows[start]
        if not self._uses_past:
            return standard_part(data.isel(time=row), self._only)
        order = np.argsort(self._seconds, kind="stable")
        return data.isel(time=as_slice(order[self._seconds[order] <= self._seconds[row]]))


def rows_at(
    data: xr.Dataset, wanted: Any, model: str, remedy: str = "Add it, or choose another init_time."
) -> list[int]:
    """Where a series has each of the ``wanted`` times, in seconds. It must have each once."""
    held, clock, rows = data["time"].values, times.seconds(data["time"]), []
    for moment in np.atleast_1d(wanted):
        found = np.flatnonzero(clock == moment)
        if found.size != 1:
            date, nearest = times.dates(moment, held), held[np.abs(clock - moment).argmin()]
            raise IntervalError(
                f"{model} needs one state at {date_label(date)}, and the data has {found.size}. It "
                f"runs from {date_label(held.min())} to {date_label(held.max())}, and its nearest "
                f"time is {date_label(nearest)}. "
                + ("Keep one, with data.drop_duplicates('time')." if found.size else remedy)
            )
        rows.append(int(found[0]))
    return rows


def last_states(data: xr.Dataset, count: int, step: np.timedelta64, model: str) -> xr.Dataset:
    """The last ``count`` states of a series in order of time, ``step`` apart."""
    back = times.duration(step) * np.arange(count)[::-1]
    return data.isel(time=rows_at(data, times.seconds(data["time"])[-1] - back, model))


def positive_step(step: times.Duration) -> np.timedelta64:
    """A forecaster's ``step=``, checked."""
    if times.duration(step) <= 0:
        raise IntervalError(f"step={step!r}; expected a positive duration, such as '6h'.")
    return np.timedelta64(times.duration(step), "s")


def date_label(stamp: Any) -> str:
    """A date to the minute, for messages."""
    return str(stamp)[:16]


def _parse_starts(init_time: Any, like: xr.DataArray) -> list[int]:
    """The starts in seconds, in the calendar of ``like``."""
    starts = [int(times.seconds(times.parse_date(one, like))) for one in np.atleast_1d(init_time)]
    if not starts or len(set(starts)) < len(starts):
        raise IntervalError("init_time= must list at least one time, and none of them twice.")
    return starts


def _on_time_axis(data: xr.Dataset, init_time: Any) -> xr.Dataset:
    """The data along ``time``: a forecast by its valid times, one state as a series of one."""
    if times.time_axis(data) == "lead_time":
        if data["valid_time"].ndim > 1:
            data = data.squeeze([d for d in data["valid_time"].dims if data.sizes[d] == 1][:1])
        if data["valid_time"].ndim > 1:
            raise IntervalError(
                "The data holds several forecasts, so more than one state has the same valid "
                "time. Select one init_time or one lead_time."
            )
        data = data.drop_vars(["init_time", "lead_time"]).rename(valid_time="time")
    if "time" not in data.coords:
        if init_time is None or np.ndim(init_time) or "time" in data.dims:
            raise IntervalError(
                "The data has no time coordinate. Give it one, or for a single state say when it "
                "is valid, as in init_time='2023-05-15T18'."
            )
        data = data.assign_coords(time=times.parse_date(init_time))
    if not data["time"].size:
        raise IntervalError("The data has no times left. Check the selection made along time.")
    if data["time"].ndim:
        return data if "time" in data.dims else data.swap_dims({data["time"].dims[0]: "time"})
    static = [key for key in data.data_vars if key == "elevation"]
    return (
        data.drop_vars(static)
        .expand_dims("time")
        .assign({key: data.variables[key] for key in static})
    )
