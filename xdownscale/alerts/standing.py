"""The warnings of an earlier run that stand, because a new run lacks the data to lower them."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale._support import Array
from xdownscale.alerts.definitions import longest_window, rule_of
from xdownscale.alerts.levels import UNKNOWN
from xdownscale.alerts.table import init_time_of, one_run, place_dim, read_warnings
from xdownscale.errors import GridError
from xdownscale.fields import times
from xdownscale.fields.spec import CALIBRATED
from xdownscale.fields.times import Seconds
from xdownscale.ops.align import match_points

#: In place of a position among the earlier steps, where there is none.
NOWHERE = -1
_DRY = 0.1  # of the mildest threshold
_EARLIER = "earlier step"


def standing_steps(earlier: Array, level: Array, possible: Array, blind: Array) -> Array:
    """For each step, the position in ``earlier`` of the level that stands; or `NOWHERE`.

    Time is the last axis. ``earlier`` has the level in force just before the run began, and then
    that of each step; the rest is `what_a_run_knows`. A level stands where the run's gaps could
    hide it. At blind steps, the highest level stands that has been in force all along, as only
    that can rest on an older window.
    """
    steps, known = np.arange(earlier.shape[-1]), np.maximum(level, 0)
    all_along = np.minimum.accumulate(earlier, -1)
    last_at_it = np.maximum.accumulate(np.where(earlier == all_along, steps, 0), -1)
    hidden = (earlier[..., 1:] > known) & ((level == UNKNOWN) | (possible >= earlier[..., 1:]))
    under_way = blind & (all_along[..., 1:] > known)
    return np.where(hidden, steps[1:], np.where(under_way, last_at_it[..., 1:], NOWHERE))


def what_a_run_knows(own: xr.Dataset) -> list[xr.Variable]:
    """Of one rule: the level, the highest level that gaps allow, and which steps are blind."""
    level = own.variables["level"]
    return [level, own.variables.get("possible_level", level), _blind_steps(own)]


def _blind_steps(own: xr.Dataset) -> xr.Variable:
    """The steps at which an event may rest on a window that opened before the run.

    That is so when two thirds of a day's rain have fallen. It is not for a window's worst value,
    nor once the rain has stopped.
    """
    axis = times.time_axis(own)
    start, end = _sides(own)
    if "definition" not in own.coords:
        return xr.Variable(axis, np.zeros(start.size, bool))
    definition = own["definition"].item()
    rule, _, compound = rule_of(definition, own["direction"].item(), "")
    worst_value = rule.statistic == ("max" if rule.sign > 0 else "min") and not compound
    window = 0 if worst_value else longest_window(definition)
    blind = xr.Variable(axis, start < start[0] + window - (end[0] - start[0]))
    total = rule.statistic == "sum" or (rule.statistic is None and rule.quantity.is_amount)
    if not total or rule.sign < 0:
        return blind
    mildest = own.variables["threshold"].reduce(np.fmin.reduce, "severity").fillna(0).clip(min=0)
    return blind & ~(own.variables["value"].isel({axis: 0}) <= _DRY * mildest)


def with_standing(warnings: xr.Dataset, previous: xr.Dataset) -> xr.Dataset:
    """One run's steps, with the levels and the figures of the last run wherever those stand.

    The variable ``standing`` says where that is. Rules and named places are matched by name.
    """
    run, axis = one_run(warnings), times.time_axis(warnings)
    last = _at_places(one_run(read_warnings(previous)), run)
    run = run.assign(standing=xr.zeros_like(run["level"], bool))
    names = [name for name, values in run.data_vars.items() if axis in values.dims]
    rules = []
    for number, rule in enumerate(run["rule"].values):
        own = run.isel(rule=number)
        rules.append(dict(own.variables))
        if last is not None and rule in last.indexes["rule"]:
            earlier = last.sel(rule=rule).rename({times.time_axis(last): _EARLIER})
            rules[-1] |= _merged(own, earlier, names)
    result = warnings.copy()
    for name in names:
        like = warnings.variables.get(name, warnings.variables["level"])
        joined = xr.Variable.concat([one[name] for one in rules], "rule").set_dims(like.sizes)
        result[name] = like.dims, joined.data, like.attrs
    result["standing"].attrs = {"long_name": "whether the level stands from an earlier run"}
    if last is not None and (start := init_time_of(last)) is not None:
        result["standing"].attrs["previous_init_time"] = start.isoformat()
    return result


def has_weighed(warnings: xr.Dataset, init_time: pd.Timestamp | None) -> bool:
    """Whether warnings already hold whatever stands of the run that started at some time."""
    last = warnings.get("standing", xr.DataArray()).attrs.get("previous_init_time")
    return last is not None and init_time is not None and init_time <= pd.Timestamp(last)


def _at_places(last: xr.Dataset, run: xr.Dataset) -> xr.Dataset | None:
    """The last run's warnings at this run's places; None if they are of another kind or grid."""
    place = place_dim(run)
    if place != place_dim(last):
        return None
    last = last.drop_duplicates("rule")
    if place in run.indexes and place in last.indexes:
        return last.drop_duplicates(place).reindex({place: run[place].values})
    try:
        return match_points(last, run)
    except GridError:
        return None


def _merged(own: xr.Dataset, last: xr.Dataset, names: list[Any]) -> dict[Any, xr.Variable]:
    """Some variables of one rule, each step from the run that decides it."""
    axis, source = times.time_axis(own), _sources(own, last)
    stands, old = source != NOWHERE, dict(last.data_vars.variables)
    old["possible_level"] = old["level"]
    if own.coords.get(CALIBRATED, "") and not last.coords.get(CALIBRATED, ""):
        del old["probability"]  # a share of members must not be called a probability
    found = {}
    for name in names:
        new = own.variables[name]
        held: Any = np.nan
        if name in old:
            held = _along(_take, [old[name]], [source], axis, old[name].dtype)
        if name == "possible_level":
            held = np.fmax(held, new)
        merged = stands if name == "standing" else new.where(~stands, held).astype(new.dtype)
        found[name] = merged.transpose(*new.dims)
    return found


def _sources(own: xr.Dataset, last: xr.Dataset) -> xr.Variable:
    """For each step of one rule, the step of the last run whose level stands; or `NOWHERE`."""
    levels = last.variables["level"].fillna(UNKNOWN).transpose(..., _EARLIER)
    picks = _worst_steps(levels.values, _sides(last), _sides(own))
    if "standing" in last and _sides(last)[0][0] == _sides(own)[0][0]:  # the same run, once more
        stood = last.variables["standing"].transpose(*levels.dims).values[..., 0] == 1
        picks[..., 0] = np.where(stood, 0, NOWHERE)
    earlier = np.where(picks == NOWHERE, UNKNOWN, _take(levels.values, picks))

    def standing(earlier: Array, picks: Array, *steps: Array) -> Array:
        found = standing_steps(earlier, *steps)
        return np.where(found == NOWHERE, NOWHERE, _take(picks, found))

    old = [xr.Variable(levels.dims, one) for one in (earlier, picks)]
    return _along(standing, old, what_a_run_knows(own), times.time_axis(own), picks.dtype)


def _sides(own: xr.Dataset) -> tuple[Seconds, Seconds]:
    return times.seconds(own["valid_from"]), times.seconds(own["valid_to"])


def _worst_steps(level: Array, old: tuple[Seconds, Seconds], new: tuple[Seconds, Seconds]) -> Array:
    """The old step of the highest level during each new step, and first that just before them."""
    start, end = np.append(new[0][0] - 1, new[0]), np.append(new[0][0], new[1])
    first, stop = np.searchsorted(old[1], start, "right"), np.searchsorted(old[0], end)
    picks = np.tile(np.where(first < stop, first, NOWHERE), (*level.shape[:-1], 1))
    for further in range(1, (stop - first).max()):
        step = np.minimum(first + further, stop - 1)
        picks = np.where((first < stop) & (level[..., step] > _take(level, picks)), step, picks)
    return picks


def _take(values: Array, steps: Array) -> Array:
    """``np.take_along_axis`` on the last axis, for arrays that differ in their number of axes."""
    axes = max(values.ndim, steps.ndim)
    values, steps = (x[(None,) * (axes - x.ndim)] for x in (values, steps))
    return np.take_along_axis(values, steps, -1)


def _along(
    function: Any, old: list[xr.Variable], new: list[xr.Variable], axis: Any, dtype: Any
) -> xr.Variable:
    """Apply a function to whole series of the earlier and of the new steps; lazily if they are."""
    return xr.apply_ufunc(
        function,
        *old,
        *(one.chunk({axis: -1}) if one.chunks else one for one in new),
        input_core_dims=[[_EARLIER]] * len(old) + [[axis]] * len(new),
        output_core_dims=[[axis]],
        dask="parallelized",
        output_dtypes=[dtype],
    )
