"""The forecast that nothing changes: the reference for skill, and a model that needs no weights."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import IntervalError
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import updated
from xdownscale.fields.quantities import quantity_named
from xdownscale.fields.times import DAY, HOUR, Duration
from xdownscale.forecasting.starts import date_label, positive_step, rows_at
from xdownscale.models.base import Forecaster, Run
from xdownscale.ops.windows import Windows


class Persistence(Forecaster):
    """Temperature as at the same hour of the last day, and rain as in the last step's window.

    Every quantity with a daily cycle is treated as temperature, and every amount is summed over
    the step as rain is. Any other keeps its last value. It works on any grid, and on stations.

    Parameters
    ----------
    step
        The time between two states. By default six hours, or the data's own spacing where that
        does not divide six hours, as with daily data.

    Examples
    --------
    >>> import xdownscale as xd
    >>> data = xd.load_sample("idaho-heat-coarse")
    >>> forecast = data.ews.forecast(24, model=xd.Persistence("1h"))
    >>> bool((forecast["t2m"][-1] == data["t2m"][-1]).all())
    True
    """

    uses_past = True

    def __init__(self, step: Duration | None = None) -> None:
        self._seconds = None if step is None else times.duration(step)
        if step is not None:
            self.step = positive_step(step)

    def settings(self) -> dict[str, Any]:
        return {} if self._seconds is None else {"step": f"{self._seconds} s"}

    def inputs(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        return variables

    def rollout(self, start: xr.Dataset, run: Run) -> Iterator[xr.Dataset]:
        stamps = times.seconds(start["time"])
        step = self._step(start, stamps)
        varying = [str(name) for name, field in start.data_vars.items() if "time" in field.dims]
        cycling = [name for name in varying if quantity_named(name).diurnal]
        last = _state_before(start.drop_vars(cycling), stamps, 0, step)
        hours: dict[int, xr.Dataset] = {}
        for lead in itertools.count(step, step):
            state, back = last, -lead % DAY
            if cycling:
                if back not in hours:
                    hours[back] = _state_before(start[cycling], stamps, back, step)
                then = hours[back]
                spans = {key: then.variables[key] for key in intervals.intervals_held(then)}
                state = updated(last, {name: then.variables[name] for name in cycling}, spans)
            yield state.assign_coords(lead_time=np.timedelta64(lead, "s"))

    def _step(self, past: xr.Dataset, stamps: times.Seconds) -> int:
        if self._seconds is not None:
            return self._seconds
        lengths = [
            int(np.diff(intervals.offsets(field), axis=0).flat[-1])
            for field in past.data_vars.values()
            if intervals.statistic(field) != "point" and intervals.interval_known(field)
        ]
        spacing = max([times.regular_step(stamps) or 0, *lengths])
        if spacing >= 28 * DAY:
            raise IntervalError(
                "The data is monthly or coarser, and months differ in length, so persistence has "
                "no step. Use daily or finer data."
            )
        usual = times.duration(self.step)
        return spacing if spacing and usual % spacing else usual


def _state_before(fields: xr.Dataset, stamps: times.Seconds, back: int, step: int) -> xr.Dataset:
    """The fields ``back`` seconds before the start, with amounts over the step that ends then."""
    remedy = (
        "Persistence repeats the last day, so give it a whole day before the start, choose a "
        "later init_time, or leave what has a daily cycle out of variables=."
    )
    (row,) = rows_at(fields, stamps[-1] - back, "Persistence", remedy)
    state, past = fields.isel(time=row), slice(row + 1)
    for name, field in fields.data_vars.variables.items():
        if "time" in field.dims and quantity_named(name).is_amount:
            total = _last_window(fields[name].isel(time=past), stamps[past], step)
            state = state.assign({name: total.variables[name]}).assign_coords(total.coords)
    return state.compute()


def _last_window(amount: xr.DataArray, stamps: times.Seconds, step: int) -> xr.Dataset:
    """The total over the last ``step`` seconds, with its interval."""
    name, (begins, ends) = str(amount.name), intervals.offsets(amount)
    length = ends[-1] - begins[-1]
    # A day keeps its own hours; shorter values are summed up to the start, or the next boundary.
    end = ends[-1] if length >= DAY else ends[-1] % max(length, 1)
    close = stamps[-1:] + end
    window = Windows((stamps + begins, stamps + ends), (close - step, close))
    if not window.complete.all():
        raise IntervalError(
            f"Persistence repeats the total of the last {step / HOUR:g} h, and the values of "
            f"{name!r} ({length / HOUR:g} h each) do not fill that window before "
            f"{date_label(amount['time'].values[-1])}. Give every value in it, choose a later "
            f"init_time, or leave {name!r} out of variables=."
        )
    total = window.combine(amount.variable, "time", "sum").isel(time=0)
    return xr.Dataset(
        {name: total}, intervals.interval_coords(name, xr.Variable((), 0), end - step, end)
    )
