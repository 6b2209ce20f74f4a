"""What the report says of warnings: the worst first, then each place by day, and what changed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale.alerts import wording
from xdownscale.alerts.exceedance import RANGE
from xdownscale.alerts.levels import (
    LEVELS,
    SEVERITIES,
    UNKNOWN,
    deciding_severity,
    level_name,
    worst_level,
)
from xdownscale.alerts.table import Spell, place_dim, spells
from xdownscale.fields import times
from xdownscale.ops.space import Space
from xdownscale.plotting.clock import TimeSpans

#: The most places that a hazard's grid and its list give. The others can be chosen by name.
MAX_PLACES = 50
#: The value that stands for one beyond any bound, which JSON cannot hold.
UNBOUNDED = 1e30
WHOLE_AREA = "Forecast area"
_NIGHT = 6 * times.HOUR
_FEW_PLACES = 8  # so few are all in the grid, warned of or not


def by_place(warnings: xr.Dataset) -> xr.Dataset:
    """Warnings along named places. Those of a grid's cells become those of one region."""
    if place_dim(warnings) is not None:
        return warnings
    space, axis = Space.of(warnings), times.time_axis(warnings)
    level, dims = warnings["level"], list(space.dims)
    sign = xr.DataArray([rule.sign for rule in wording.RuleWords.of(warnings)], dims="rule")
    known = level != UNKNOWN
    # A cell that is never known hides nothing only if its height shows it to be sea, or masked.
    land = warnings.variables["elevation"] > 0 if "elevation" in warnings.coords else True
    ground = known.any(axis) | land
    top, cells = level.max(dims), ground.sum(dims).clip(min=1)
    reached = level >= xr.DataArray([1, 2, 3], dims="severity")
    whole = {
        "level": top.where((top > 0) | (known == ground).all(dims), UNKNOWN),
        "value": sign * (sign * warnings["value"]).reduce(np.fmax.reduce, dims),
        "probability": warnings["probability"].reduce(np.fmax.reduce, dims),
        "area": reached.sum(dims) / cells,
        "coverage": known.sum(dims) / cells,
    }
    if "standing" in warnings:
        whole["standing"] = (warnings["standing"] & (level == top)).any(dims)
    return xr.Dataset(whole).expand_dims(region=[WHOLE_AREA])


@dataclass(frozen=True)
class Change:
    """A time during which a place's level is not what the last run gave.

    ``before`` is None where the last run did not reach, and ``after`` where this one does not.
    """

    rule: str
    place: str
    before: int | None
    after: int | None
    start: int
    end: int

    @property
    def kind(self) -> str:
        """One word for the change."""
        before, after = self.before or 0, self.after
        if after is None or after == UNKNOWN:
            return "no longer known"
        if after > before:
            return "raised" if before > 0 else "new"
        return "lowered" if after else "withdrawn"


class Hazard:
    """One rule's warnings, with arrays on ``(place, [severity,] step)``."""

    def __init__(self, warnings: xr.Dataset, number: int) -> None:
        self.data, self.number = warnings.isel(rule=[number]), number
        self.name = str(warnings["rule"].values[number])
        self.words = wording.RuleWords.of(self.data)[0]
        self.place, self.axis = str(place_dim(warnings)), times.time_axis(warnings)
        self.places = [str(name) for name in warnings[self.place].values]
        sides = (self.data[side].values.ravel() for side in ("valid_from", "valid_to"))
        self.steps = TimeSpans(*map(times.seconds, sides))
        self.level = self.array("level")

    def array(self, name: str, *dims: Any) -> np.ndarray:
        """A variable by place and along ``dims``, by default the steps; NaN if there is none."""
        sizes = {dim: self.data.sizes[dim] for dim in ("rule", self.place, *(dims or [self.axis]))}
        return self.data.variables.get(name, xr.Variable((), np.nan)).set_dims(sizes).values[0]

    def _deciding(self, name: str) -> np.ndarray:
        """The figure that stands behind each level."""
        figures = self.array(name, self.axis, "severity")
        severity = deciding_severity(figures, self.level)
        return np.take_along_axis(figures, severity[..., None], -1)[..., 0]

    @cached_property
    def chance(self) -> np.ndarray:
        """The chance that stands behind each level."""
        return self._deciding("probability")

    @cached_property
    def top(self) -> np.ndarray:
        """The worst level of each place."""
        return worst_level(self.level, 1)

    @cached_property
    def seriousness(self) -> np.ndarray:
        """A number for each place that grows with its level, then its chance, then its area."""
        chance, area = (np.nan_to_num(one, nan=1) for one in (self.chance, self._deciding("area")))
        return np.where(self.level > 0, self.level * 1e3 + chance * 1e2 + area, 0).max(1)

    @cached_property
    def listed(self) -> list[int]:
        """The places that the grid and the list give, the most serious first."""
        order = np.argsort(-self.seriousness, kind="stable")
        few = len(self.places) <= _FEW_PLACES
        return order[(self.top[order] > 0) | few][:MAX_PLACES].tolist()

    @property
    def others(self) -> dict[str, list[str]]:
        """The names of the places that are not listed, by their worst level."""
        top = self.top.astype(float)
        top[self.listed] = np.nan
        found = {level: np.flatnonzero(top == level) for level in (3, 2, 1, UNKNOWN, 0)}
        return {level_name(k): [self.places[i] for i in at] for k, at in found.items() if at.size}

    @cached_property
    def spells(self) -> list[tuple[int, Spell]]:
        """The warnings and unknown times of the listed places, each with its place; worst first."""
        found = spells(self.data.isel({self.place: self.listed}))
        kept = [(self.listed[s.at[self.place]], s) for s in found if s.row["level"] != "none"]
        return sorted(kept, key=lambda item: -LEVELS.index(item[1].row["level"]))

    def limit(self, place: int, severity: str) -> str:
        """Words for a place's threshold."""
        value = self.array("threshold", "severity")[place, SEVERITIES.index(severity)]
        if np.isnan(value):
            return f"the {severity} threshold"
        shown = float(f"{self.words.shown(value):.4g}")
        return f"{wording.in_words(shown, self.words.units)} ({severity})"

    def cells(self, place: int, days: TimeSpans) -> Iterator[dict[str, Any] | None]:
        """For each day, a place's worst level, its chance, and the time at which they are met."""
        for start, end in zip(days.start, days.end, strict=True):
            steps = np.flatnonzero((self.steps.start < end) & (self.steps.end > start))
            if not steps.size:
                yield None
                continue
            level = worst_level(self.level[place, steps], 0)
            steps = steps[self.level[place, steps] == level]
            step = steps[np.nan_to_num(self.chance[place, steps]).argmax()]
            chance = self.chance[place, step] if level > 0 else np.nan
            time = max(start, self.steps.start[step])
            # A warning that only spills over from the day before says when it ends.
            until = self.steps.end[steps[-1]]
            spills = level > 0 and self.steps.start[steps[0]] < start and until - start <= _NIGHT
            cell = {"level": level_name(level), "chance": chance, "time": time}
            yield cell | {"until": until if spills else None}

    def series(self) -> dict[str, Any]:
        """All that the page's script needs to draw any place."""
        words = self.words
        beyond = words.limit if words.return_period else np.nan
        values = {}
        for name in ("value", *RANGE):
            held = self.array(name).astype(float)
            far = np.isinf(held) | (held > beyond)
            values[name] = _rows(np.where(far, np.sign(held) * UNBOUNDED, words.shown(held)))
        shares = {
            name: [
                _rows(_percents(self.array(name, "severity", self.axis)[:, n])) for n in range(3)
            ]
            for name in ("probability", "area")
        }
        return {
            **values,
            **shares,
            "level": _rows(self.level),
            "threshold": _rows(words.shown(self.array("threshold", "severity"))),
            "units": words.units,
            "unbounded": words.peak(np.array([words.sign * np.inf]))[1],
            "logarithmic": words.return_period,
            "reaching": wording.reaching(words.chance),
        }


def _percents(shares: np.ndarray) -> np.ndarray:
    """Whole percents, in which a part is never rounded to nothing or to the whole."""
    low, high = (shares > 0) & (shares < 0.01), (shares > 0.99) & (shares < 1)
    return np.select([low, high], [0.5, 99.5], np.rint(100 * shares))


def _rows(values: np.ndarray) -> list[Any]:
    """Rows of numbers, made short for JSON: a row that never changes is one number."""
    values = values.astype(float)
    usual = np.abs(values[(values != 0) & (np.abs(values) < UNBOUNDED)])
    decimals = max(1, 1 - int(np.floor(np.log10(np.median(usual))))) if usual.size else 0
    rounded = values.round(decimals)
    whole = (rounded == np.rint(rounded)) & (np.abs(rounded) < UNBOUNDED)
    short = rounded.astype(object)
    short[np.isnan(values)] = None
    short[whole] = rounded[whole].astype(np.int64).tolist()
    return [row[0] if row.count(row[0]) == len(row) else row for row in short.tolist()]


def changes(now: list[Hazard], before: list[Hazard]) -> list[Change]:
    """Where and when a warning differs from the last run's, from this run's start on.

    Rules and places are matched by name. The most serious changes come first.
    """
    runs = [{hazard.name: hazard for hazard in run} for run in (before, now)]
    opening, found = min(hazard.steps.start[0] for hazard in now), []
    for name in dict.fromkeys([*runs[1], *runs[0]]):
        pair = [run.get(name) for run in runs]
        moments = TimeSpans.shared(one.steps for one in pair if one)
        places = pd.Index([place for one in pair if one for place in one.places]).unique()
        absent = UNKNOWN - 1
        levels = np.full((2, len(places), moments.start.size), absent, np.int8)
        for level, one in zip(levels, pair, strict=True):
            if one:
                step = one.steps.during(moments)
                level[places.get_indexer(one.places)] = np.where(
                    step < 0, absent, one.level[:, step]
                )
        past = moments.end <= (pair[1].steps.start[0] if pair[1] else opening)
        levels[:, (levels[0] == levels[1]) | (levels.max(0) < 1) | past] = 0
        for place in np.flatnonzero(levels.any((0, 2))):
            own = levels[:, place]
            for first, stop in pairwise(
                [0, *np.flatnonzero(np.diff(own).any(0)) + 1, own.shape[1]]
            ):
                old, new = (None if x == absent else x for x in own[:, first].tolist())
                if old != new:
                    span = moments.start[first], moments.end[stop - 1]
                    found.append(Change(name, places[place], old, new, *span))
    return sorted(found, key=lambda c: (-max(c.before or 0, c.after or 0), -(c.after or 0)))
