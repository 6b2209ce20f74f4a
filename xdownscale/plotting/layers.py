"""The fields that the report maps, reduced over the members but still lazy if the forecast is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.alerts import thresholds
from xdownscale.alerts.definitions import rule_of
from xdownscale.alerts.levels import SEVERITIES
from xdownscale.alerts.rolling import roll, source_of
from xdownscale.alerts.steps import dated_series, time_origin
from xdownscale.errors import InputError, IntervalError
from xdownscale.fields import intervals, times
from xdownscale.fields.spec import FieldSpec
from xdownscale.ops.instants import instant_lengths
from xdownscale.ops.series import with_time_axis
from xdownscale.ops.space import Space, field_names, with_neighbours_adjacent, with_terrain
from xdownscale.ops.standardize import standard_dataset
from xdownscale.plotting import selecting
from xdownscale.plotting.canvas import field_title
from xdownscale.plotting.clock import TimeSpans


@dataclass(frozen=True)
class Layer:
    """A field on ``(step, *space)``, with the time that each step speaks for.

    ``covers`` is the time that a value is about: an instant, or an interval that may be longer
    than its step. Of a rule, ``values`` has a first dimension ``figure``: its statistic, and then
    the chance of each of ``severities``.
    """

    values: xr.DataArray
    steps: TimeSpans
    covers: TimeSpans
    spec: FieldSpec
    what: str
    members: str
    severities: tuple[str, ...] = ()


def read_forecast(forecast: Any) -> xr.Dataset:
    """One forecast in the standard form, in order along a time dimension."""
    data = with_terrain(with_neighbours_adjacent(standard_dataset(forecast, differences="any")))
    if times.valid_times(data) is None:
        raise IntervalError("The report's maps need dates. Give the forecast a time coordinate.")
    data = with_time_axis(data)
    axis = times.time_axis(data)
    return data if data.indexes[axis].is_monotonic_increasing else data.sortby(axis)


def field_layers(data: xr.Dataset) -> Iterator[Layer]:
    """Each variable that has no levels; of an ensemble, the mean."""
    axis = times.time_axis(data)
    for name in field_names(data):
        if "level" in data[name].dims:
            continue
        dims = Space.of(data[name]).dims
        field, members = selecting.central(selecting.only(data[name], {*dims, "member", axis}))
        start = end = np.ravel(times.seconds(times.valid_times(field)))
        steps = TimeSpans(start, start + instant_lengths(start, axis))
        if intervals.statistic(field) != "point" and intervals.interval_known(field):
            start, end = (start + side for side in intervals.offsets(field))
            steps = TimeSpans(np.maximum(start, np.append(start[0], end[:-1])), end)
        field, what = field.transpose(axis, *dims), field_title(field)
        yield Layer(field, steps, TimeSpans(start, end), FieldSpec.of(field), what, members)


def rule_layers(data: xr.Dataset, warnings: xr.Dataset) -> Iterator[tuple[int, Layer | str]]:
    """Each rule's number, with its statistic and chances at each point or the reason for none."""
    if "definition" not in warnings.coords:  # as in warnings saved by version 0.1
        return
    for number in range(warnings["rule"].size):
        try:
            yield number, _rule_layer(data, warnings.isel(rule=number, missing_dims="ignore"))
        except InputError as error:
            yield number, str(error)


def _rule_layer(data: xr.Dataset, warnings: xr.Dataset) -> Layer:
    """As in the warnings, a step takes the worst of the windows that hold it."""
    about = (str(warnings[key].item()) for key in ("definition", "direction", "rule"))
    rule, day_start, compound = rule_of(*about)
    data, axis = dated_series(data)
    variable = thresholds.comparable(source_of(data, rule), rule)
    space = Space.of(variable)
    variable = selecting.only(variable, {*space.dims, "member", axis})
    rolled = roll(data, variable, axis, rule, day_start, regional=False)
    if (rolled.spec.units or "1") != warnings["value_units"].item():
        raise InputError("The forecast is not in the units that the warnings were made from.")
    values, worst = rolled.bounds[0], rolled.bounds[-1]
    values = rule.sign * (values if len(rolled.bounds) == 1 else values.where(values == worst))
    if np.isfinite(rule.band).any() and "elevation" in data.variables:
        height = data.variables["elevation"]
        values = values.where((height >= rule.band[0]) & (height <= rule.band[1]))

    count, chances = values.sizes.get("member", 1), {}
    middle = values.median("member", skipna=False) if "member" in values.dims else values
    for severity, limits in zip(SEVERITIES, warnings["threshold"].values, strict=True):
        uniform = np.ptp(limits) == 0  # the same everywhere, and not missing
        if count > 1 and uniform and not compound:
            reached = values >= thresholds.eased(rule.sign * np.ravel(limits)[0]).item()
            share = reached.sum("member", skipna=False) / count
            chances[severity] = share.astype(middle.dtype).where(middle.notnull())
    figures = xr.Variable.concat([middle, *chances.values()], "figure")
    signs = xr.Variable("figure", np.array([rule.sign] + [1] * len(chances), middle.dtype))
    figures = rolled.worst_by_step(figures, np.fmax) * signs

    origin = time_origin(data, axis).values.item()
    steps = TimeSpans(origin + rolled.steps.start, origin + rolled.steps.end)
    several = (rolled.windows.last > rolled.windows.first).any()
    instants = rolled.spec.statistic == "point" and not several
    return Layer(
        xr.DataArray(figures.transpose("figure", axis, *space.dims), space.coords(variable)),
        steps,
        TimeSpans(steps.start, steps.start) if instants else steps,
        replace(rolled.spec, difference=warnings["value_type"].item() == "difference"),
        rolled.what + ", in the worst such window that holds this time" * bool(several),
        f"median of {count} members" * (count > 1),
        tuple(chances),
    )
