"""A rule's further conditions, as the highest level that they allow in each of its windows."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.alerts import thresholds
from xdownscale.alerts.levels import SEVERITIES
from xdownscale.alerts.rolling import Rolled, roll, source_of
from xdownscale.alerts.rules import Rule
from xdownscale.alerts.wording import describe_condition
from xdownscale.errors import InputError
from xdownscale.fields import intervals, times
from xdownscale.fields.spec import CALIBRATED
from xdownscale.fields.times import Seconds
from xdownscale.grids.shares import Footprint


def with_conditions(
    data: xr.Dataset,
    rule: Rule,
    source: xr.DataArray,
    rolled: Rolled,
    day_start: Any,
    regions: Mapping[Hashable, Footprint] | None,
) -> Rolled:
    """A rule's statistic, with what its conditions allow at each point, member and window."""
    axis, allowed, words, calibrated = rolled.steps.axis, [], [], True
    for condition in rule.conditions:
        variable = thresholds.comparable(source_of(data, condition), condition)
        own = roll(data, variable, axis, condition, day_start, regional=regions is not None)
        start, end = _periods(rule, source, rolled, own)
        length = int(np.median(end - start))
        if condition.window is None and np.median(own.closing.lengths) < length:
            condition = replace(condition, window=np.timedelta64(length, "s"))
            own = roll(data, variable, axis, condition, day_start, regional=regions is not None)
        levels = _allowed_levels(condition, own, variable, regions)
        match, found = _matching((start, end), _periods(condition, variable, own, rolled))
        unknown = xr.Variable("bound", np.array([0, len(SEVERITIES)], np.int8))
        allowed.append(levels.isel({axis: match}).where(xr.Variable(axis, found), unknown))
        words.append(describe_condition(condition, own))
        calibrated &= CALIBRATED in variable.attrs
    lowest: Any = reduce(np.minimum, allowed)
    members = {dim: size for dim, size in lowest.sizes.items() if dim not in rolled.bounds.dims}
    bounds = rolled.bounds.set_dims({**rolled.bounds.sizes, **members})
    return replace(rolled, bounds=bounds, allowed=lowest, also=tuple(words), calibrated=calibrated)


def _allowed_levels(
    condition: Rule,
    rolled: Rolled,
    variable: xr.DataArray,
    regions: Mapping[Hashable, Footprint] | None,
) -> xr.Variable:
    """Along ``bound``, the highest level that a condition does allow, and the highest it may."""
    sign, bounds = condition.sign, rolled.bounds
    values = sign * bounds.isel(bound=[0, -1][::sign])
    unknown = xr.Variable("bound", [False, True])
    allowed = xr.Variable((), np.int8(len(SEVERITIES)))
    for level, limit in reversed(thresholds.limits(condition, rolled, variable, regions).items()):
        if np.unique(limit.by_region).size > 1:
            raise InputError(
                f"The condition {condition.label!r} has thresholds by region. Give it one value, "
                "or a DataArray with a value for each cell."
            )
        edge = sign * (limit.by_cell + limit.by_region[0])
        reached = (values >= thresholds.eased(edge)) | (edge.isnull() & unknown)
        allowed = xr.where(reached, allowed, np.int8(SEVERITIES.index(level)))
    return allowed


def _periods(
    rule: Rule, variable: xr.DataArray, rolled: Rolled, other: Rolled
) -> tuple[Seconds, Seconds]:
    """The start and the end of each window. An instant goes with the total that has its stamp."""
    start, end = rolled.closing.start, rolled.closing.end
    instants = intervals.statistic(variable) == "point" and variable.name == rule.quantity.name
    if instants and np.array_equal(other.closing.stamps, other.closing.end):
        start, end = 2 * start - end, start
    return (start if rule.window is None else end - times.duration(rule.window)), end


def _matching(wanted: tuple[Seconds, Seconds], held: tuple[Seconds, Seconds]) -> Any:
    """For each window, the held one whose middle is nearest; and whether they mostly overlap."""
    middles = (held[0] + held[1]) / 2
    match = np.searchsorted((middles[1:] + middles[:-1]) / 2, (wanted[0] + wanted[1]) / 2)
    start, end = held[0][match], held[1][match]
    shared = np.minimum(end, wanted[1]) - np.maximum(start, wanted[0])
    return match, 2 * shared > np.minimum(end - start, wanted[1] - wanted[0])
