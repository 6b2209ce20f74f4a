"""A rule's statistic in each window, as the least and the greatest that missing data allows."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.alerts.rules import ROUNDING, STATISTICS, USUAL_COVERAGE, Rule
from xdownscale.alerts.steps import Steps
from xdownscale.alerts.windows import RollingWindows
from xdownscale.errors import InputError, IntervalError, MissingVariableError, choices
from xdownscale.fields import intervals, times
from xdownscale.fields.coverage import coverage_of
from xdownscale.fields.spec import FieldSpec
from xdownscale.fields.times import DAY, HOUR, Seconds
from xdownscale.ops.derive import can_derive, ingredients, with_derived
from xdownscale.ops.space import field_names
from xdownscale.ops.windows import first_origin

#: The widest spacing of values that still catches the day's extremes.
MAX_SPACING = 3 * HOUR
_COMBINE = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}


@dataclass(frozen=True)
class Rolled:
    """A rule's statistic in each of its windows.

    Attributes
    ----------
    bounds
        The least and the greatest possible value, along a first dimension ``bound``. Where nothing
        is missing it may have one layer, which is both.
    cover
        The share of each point that has data at one end of the period or the other. The sea
        has none, and a coarse cell on the coast has some.
    steps, windows
        The forecast's steps, and those that each window holds.
    closing
        The step, or the day, with which each window ends.
    spec, what
        The meaning of the values, and words for it.
    allowed, also, calibrated
        Of the rule's further conditions: the highest level that they do and that they may allow,
        along ``bound``; words for them; and whether all their variables are calibrated.
    """

    bounds: xr.Variable
    cover: xr.Variable
    steps: Steps
    windows: RollingWindows
    closing: Steps
    spec: FieldSpec
    what: str
    allowed: xr.Variable | None = None
    also: tuple[str, ...] = ()
    calibrated: bool = True

    def worst_by_step(self, figures: xr.Variable, worse: Callable[..., Array]) -> xr.Variable:
        """Turn figures by window into figures by step: the ``worse`` of the windows that hold it.

        The figures lie along a first dimension. A step that no window holds has none.
        """
        windows, held = self.windows.holding(self.steps.stamps.size)
        worst = windows.map(lambda block, own, *_: own.fold(block, worse), figures, len(figures))
        return worst if held.all() else worst.where(xr.Variable(windows.axis, held))


def source_of(data: xr.Dataset, rule: Rule) -> xr.DataArray:
    """The rule's variable, derived if need be; or the instants that give its daily extremes."""
    name, family = rule.quantity.name, rule.quantity.family
    data = with_derived(data, name) if can_derive(data, name) else data
    held = field_names(data)
    if name not in held and not (family in held and intervals.statistic(data[family]) == "point"):
        raise MissingVariableError(
            f"The rule {rule.label!r} needs {name!r}, which the forecast lacks. "
            f"{ingredients(name)}{choices(name, held)}"
        )
    variable = data[name if name in held else family]
    if "level" in variable.dims:
        raise InputError(
            f"{rule.variable!r} is on several levels. Select one, with sel(level=...)."
        )
    return variable


def roll(
    data: xr.Dataset,
    variable: xr.DataArray,
    axis: str,
    rule: Rule,
    day_start: Any,
    *,
    regional: bool,
) -> Rolled:
    """Work out a rule's statistic from the ``variable`` of ``data`` that `source_of` gave."""
    spec, steps = FieldSpec.of(variable), Steps.of(variable, axis)
    coverage = coverage_of(variable, variable.name)
    values, cover = _trusted(variable.variable, coverage, axis, rule, regional=regional)
    values, parts = steps.filled(values), steps
    held = RollingWindows(axis, *[np.arange(steps.stamps.size)] * 2)
    least, most = spec.bounds
    if rule.sign > 0 and "sum" in (spec.statistic, rule.statistic) and not spec.difference:
        least = max(least, 0)  # a missing step takes nothing from a total
    if variable.name != rule.quantity.name:
        _require_peaks(steps.spacing, rule)
        parts, held, absent = _days(
            steps, first_origin(data, axis) % DAY, times.time_of_day(day_start)
        )
        spec = FieldSpec(
            rule.quantity, spec.units, str(rule.quantity.statistic), 24, spec.difference
        )
        extreme = _WindowStatistic(spec.statistic[:3], least, most, steps.lengths, absent)
        values = held.map(extreme, values, 2)
    elif spec.quantity.extreme_of:
        made_from = re.search(r"interval: ([\d.]+) h", variable.attrs.get("cell_methods", ""))
        _require_peaks(round(float(made_from[1]) * HOUR) if made_from else 0, rule)

    windows, absent = _windows(parts, spec, rule)
    several = bool((windows.last > windows.first).any())
    statistic = rule.statistic or (_default_statistic(spec, parts, rule) if several else None)
    coarse = spec.statistic == "mean" or (spec.statistic == "point" and several)
    if coarse and statistic == ("max" if rule.sign > 0 else "min"):
        _require_peaks(parts.spacing, rule)
    how = statistic or ("sum" if spec.statistic == "sum" else "mean")
    bounds = windows.map(_WindowStatistic(how, least, most, parts.lengths, absent), values, 2)

    hours = float(np.median(parts.end[windows.last] - parts.start[windows.first] + absent)) / HOUR
    what = _in_words(variable, spec, how if several else None, hours, parts.spacing)
    if several and how in ("sum", "mean"):
        spec = replace(spec, statistic=how, hours=hours)
    in_steps = RollingWindows(axis, held.first[windows.first], held.last[windows.last])
    return Rolled(bounds, cover, steps, in_steps, parts.take(windows.last), spec, what)


def _trusted(
    values: xr.Variable, coverage: xr.Variable | None, axis: str, rule: Rule, *, regional: bool
) -> tuple[xr.Variable, xr.Variable]:
    """The values along ``bound``, and the share of each point that has data at either end.

    A value that rests on too little of its area can reach a level, but proves no safety. Too little
    is less than the point has at the ends or than the rule asks, which a region judges as a whole.
    """
    ends = {axis: [0, -1]}
    cover = values.isel(ends).notnull()
    if coverage is not None:
        cover = cover * coverage.isel(ends, missing_dims="ignore").fillna(0)
    cover = cover.max({axis, "member"} & set(cover.dims), skipna=False)
    values = values.set_dims(("bound", *values.dims))
    if coverage is None:
        return values, cover
    if rule.min_coverage is None:
        needed = cover if regional else cover.clip(min=USUAL_COVERAGE)
    else:
        needed = cover.clip(max=rule.min_coverage) if regional else rule.min_coverage
    layers = [values, values.where(coverage >= needed - ROUNDING)]
    return xr.Variable.concat(layers[:: rule.sign], "bound"), cover


@dataclass(frozen=True)
class _WindowStatistic:
    """Reduces values on ``(step, bound, ...)``, with missing ones as ``least`` and as ``most``.

    ``lengths`` is the length of each step, and ``absent`` the time in each window that has none.
    """

    how: str
    least: float
    most: float
    lengths: Seconds
    absent: Seconds

    def __call__(
        self, values: Array, windows: RollingWindows, steps: slice, outputs: slice
    ) -> Array:
        dtype, absent = values.dtype, self.absent[outputs]
        column = (-1, *(1,) * (values.ndim - 1))
        fill = np.array([self.least, self.most], dtype).reshape(2, *(1,) * (values.ndim - 2))
        if absent.any() or np.isnan(values.min(initial=0)):
            values = np.where(np.isnan(values), fill, values)
        if not absent.any() and windows.single:
            return windows.fold(values, np.add)
        combine, short = _COMBINE[self.how], absent > 0
        with np.errstate(invalid="ignore"):
            if self.how == "mean":
                weights = self.lengths[steps].astype(float)
                values, fill = (
                    values * weights.reshape(column),
                    fill * absent[short].reshape(column),
                )
            values = values.astype(np.float64 if combine is np.add else dtype, order="C")
            result = windows.fold(values, combine)
            if short.any():
                result[short] = combine(result[short], fill)
            if self.how == "mean":
                result = result / (windows.fold(weights, np.add) + absent).reshape(column)
        return result.astype(dtype, copy=False)


def _windows(steps: Steps, spec: FieldSpec, rule: Rule) -> tuple[RollingWindows, Seconds]:
    """The windows that end with a step and lie within the data, and the time that each lacks.

    A window lacks time where it opens in the middle of a longer step.
    """
    last = np.arange(steps.end.size)
    if rule.window is None:
        return RollingWindows(steps.axis, last, last), np.zeros_like(last)
    opening = steps.end - times.duration(rule.window)
    first = np.searchsorted(steps.start, opening)
    absent = steps.start[np.minimum(first, last)] - opening
    if steps.sampled and (first < last).any():
        raise IntervalError(
            f"Each value of {spec.quantity.name!r} covers {steps.spacing / HOUR:g} h and is "
            f"followed by a gap, so no window of {rule.window} is whole. Use data with every step."
        )
    if absent.all():
        raise IntervalError(
            f"No window of {rule.window} fits in {spec.quantity.name!r}, which spans "
            f"{steps.lengths.sum() / HOUR:g} h in steps of {steps.lengths[0] / HOUR:g} h. "
            "Choose a window of whole steps, no longer than the data."
        )
    if spec.statistic == "point":  # the instants in a window are all that it can have
        absent = np.minimum(absent, 0)
    kept = (opening >= steps.start[0]) & (absent >= 0)
    return RollingWindows(steps.axis, first[kept], last[kept]), absent[kept]


def _days(steps: Steps, origin: int, shift: int) -> tuple[Steps, RollingWindows, Seconds]:
    """The days that instants fall in, the instants of each, and the time that each day lacks."""
    number, first = np.unique((steps.stamps + origin - shift) // DAY, return_index=True)
    last = np.append(first[1:], steps.stamps.size) - 1
    dates = number * DAY - origin
    days = Steps(steps.axis, dates, dates + shift, dates + shift + DAY, np.arange(dates.size))
    absent = np.zeros_like(dates)
    absent[0] = (steps.start[0] - days.start[0]) // steps.lengths[0] * steps.lengths[0]
    absent[-1] += max(days.end[-1] - steps.end[-1], 0)
    return days, RollingWindows(steps.axis, first, last), absent


def _require_peaks(spacing: int, rule: Rule) -> None:
    if spacing > MAX_SPACING:
        raise IntervalError(
            f"The rule {rule.label!r} needs extremes, but the data comes from instants or means "
            f"{spacing / HOUR:g} h apart, which miss the afternoon's peak and the dawn's low. Use "
            f"steps of {MAX_SPACING // HOUR} h or less, as from downscale(step='1h'), or the "
            "model's own extremes; or judge the values as they are, with a rule on "
            f"{rule.quantity.family!r} that has no window and no statistic."
        )


def _default_statistic(spec: FieldSpec, steps: Steps, rule: Rule) -> str:
    if spec.statistic == "sum":
        return "sum"
    if spec.statistic != "point" and steps.lengths.min() >= DAY:
        return "min" if rule.sign > 0 else "max"
    raise InputError(
        f"The rule {rule.label!r} does not say what to take of {spec.quantity.name!r} over "
        f"{rule.window}. Pass statistic='mean', 'min' or 'max'; or, for a run of hot or cold "
        "days, use daily 't2m_max' or 't2m_min'."
    )


def _in_words(
    variable: xr.DataArray, spec: FieldSpec, statistic: str | None, hours: float, spacing: int
) -> str:
    """What is compared with the thresholds, such as "total precipitation in 24 h"."""
    quantity = spec.quantity
    what = quantity.long_name if quantity.units else variable.attrs.get("long_name", quantity.name)
    what = f"change in {what}" if spec.difference and quantity.units else str(what)
    if spec.statistic == "mean" and statistic != "mean":
        what = f"mean {what}"
    if statistic:
        what = f"{STATISTICS[statistic]} {what}"
    if statistic or spec.statistic != "point":
        what += f" in {hours / 24:g} days" if hours > 24 and hours % 24 == 0 else f" in {hours:g} h"
    if spec.statistic == "point" and spacing > MAX_SPACING:
        what += f" (at instants {spacing / HOUR:g} h apart, which miss the extremes)"
    return what
