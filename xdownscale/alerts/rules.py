"""Warning rules, and how they weigh chance."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from itertools import pairwise
from numbers import Real
from typing import Any

import xarray as xr

from xdownscale.alerts.levels import SEVERITIES
from xdownscale.errors import InputError, IntervalError, choices
from xdownscale.fields import times
from xdownscale.fields.quantities import Quantity, identify, quantity_named
from xdownscale.fields.units import split_value, value_in
from xdownscale.ops.events import neighbourhood_width, threshold_value

#: The word for each statistic of a window.
STATISTICS = {"sum": "total", "mean": "mean", "min": "lowest", "max": "highest"}
ROUNDING = 1e-6  # so that a share of exactly a tenth reaches 0.1
#: The share of a region that must have data, where a rule does not say.
USUAL_COVERAGE = 0.9
_LIKELY = 0.5
#: The calibrated probabilities that gave the best critical success index on real forecasts.
_BEST_CHANCES = {"yellow": 0.35, "orange": 0.25, "red": 0.35}
#: The chance of a threshold that gives the level one below its own, and two below.
_LESSER_CHANCES = (0.3, 0.1)

Threshold = float | str | Mapping[Any, float | str] | xr.DataArray


@dataclass(frozen=True, eq=False)
class Rule:
    """When to warn of one hazard.

    Parameters
    ----------
    variable
        ``"tp"``, ``"t2m"``, ``"t2m_max"``, ``"t2m_min"``, or any other field of the forecast. One
        that :func:`derive` can make, such as ``"heat_index"``, is made if the forecast lacks it.
    above, below
        Thresholds for any of ``"yellow"``, ``"orange"`` and ``"red"``; a value equal to one
        reaches it. Each is a value such as ``"30 mm"``, a mapping from region to value, or a
        DataArray with units, such as percentiles or return levels for each cell. Tables and
        messages use the units that the thresholds are written in.
    window
        The rolling window, such as ``"6h"`` or ``"3D"``. By default one step of the data.
    statistic
        ``"sum"``, ``"mean"``, ``"min"`` or ``"max"`` over the window. Rain is summed. For daily
        temperatures the default is that every day in the window must reach the threshold.
    also
        One or more rules that must hold too, at the same point and in the same member. Each gives
        a variable and thresholds, and may give a statistic, or a window other than this rule's.
        A level needs their thresholds for that level and for milder ones.
    min_area
        The share of a region that must reach a threshold; 0 means any of it.
    min_probability
        The share of the members, and of the neighbourhood, that must reach a threshold to give
        its level: one value, or a mapping with a value for each level. By default it is 50%; for
        calibrated members, 35% for yellow and red and 25% for orange. A smaller share gives a
        lower level: from 30% the next one down, and from 10% of red, yellow.
    neighbourhood
        The width, in cells, of the square around each cell that gives its probability.
    min_coverage
        Accept any gaps in a region, as long as this share of it has data. By default only the
        sea and ground beyond the data's edge may lack data, up to a tenth of the region.
        It never hides a level that the known data reaches.
    elevation
        The lowest and the highest ground that counts, such as ``(None, "500 m")``.
    hazard
        What messages call the hazard, such as ``"frost"``. By default the rule's name, or else
        the usual word for the variable.
    name
        The label on the ``rule`` dimension. By default the hazard and the window.

    Examples
    --------
    >>> Rule("tp", above={"yellow": "30 mm", "red": "90 mm"}, window="24h", min_area=0.1).label
    'rain 24h'
    >>> Rule("t2m", below={"yellow": "0 degC"}, elevation=(None, "500 m"), hazard="frost").label
    'frost'
    """

    variable: str
    _: KW_ONLY
    above: Mapping[str, Threshold] | None = None
    below: Mapping[str, Threshold] | None = None
    window: times.Duration | None = None
    statistic: str | None = None
    also: "Rule | Sequence[Rule]" = ()
    min_area: float = 0.0
    min_probability: float | Mapping[str, float] | None = None
    neighbourhood: int = 1
    min_coverage: float | None = None
    elevation: tuple[float | str | None, float | str | None] | None = None
    hazard: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        levels = self.below if self.above is None else self.above
        if (self.above is None) == (self.below is None) or not (
            isinstance(levels, Mapping) and levels
        ):
            raise InputError(
                "A rule needs thresholds by level in one of above= and below=, like "
                "above={'yellow': '30 mm', 'red': '90 mm'}."
            )
        for level in (*levels, *self._chances):
            if level not in SEVERITIES:
                raise InputError(f"Unknown level {level!r}. {choices(level, SEVERITIES)}")
        if self.statistic not in (None, *STATISTICS):
            raise InputError(
                f"Unknown statistic {self.statistic!r}. {choices(self.statistic, STATISTICS)}"
            )
        quantity = self.quantity
        if self.statistic == "sum" and quantity.units and not quantity.is_amount:
            raise InputError(f"{self.variable!r} cannot be summed. Use 'mean', 'min' or 'max'.")
        if self.window is not None and times.duration(self.window) <= 0:
            raise IntervalError(f"window={self.window!r} is empty. Write it like '6h' or '3D'.")
        _check_shares("min_area", [self.min_area])
        _check_shares("min_coverage", [self.min_coverage or 0])
        _check_shares("min_probability", self._chances.values())
        neighbourhood_width(self.neighbourhood)
        if self.band[0] > self.band[1]:
            raise InputError(f"elevation={self.elevation!r} is empty. Put the lower end first.")
        if quantity.units:
            self._check_numbers(quantity)
        for condition in self.conditions:
            _check_condition(condition)

    def _check_numbers(self, quantity: Quantity) -> None:
        """Refuse early what is wrong for any data. A value with units may be meant as a change."""
        numbers = {
            level: value_in(value, quantity.units)
            if isinstance(value, str)
            else threshold_value(value, quantity.name, quantity.units)
            for level, value in self.thresholds.items()
            if is_plain(value)
        }
        regional = [
            value_in(value, quantity.units)
            for threshold in self.thresholds.values()
            if isinstance(threshold, Mapping)
            for value in threshold.values()
        ]
        if self.sign > 0 and quantity.bounds[0] in (*numbers.values(), *regional):
            raise InputError(
                f"{quantity.bounds[0]:g} {quantity.units} of {quantity.long_name} is always "
                "reached. Give a higher threshold."
            )
        written = [x for x in self.thresholds.values() if isinstance(x, str)]
        if "snowfall" in quantity.standard_name and any(split_value(x)[1] == "cm" for x in written):
            raise InputError(
                f"{self.variable!r} is the depth of the melted water, not of the snow. Write the "
                "thresholds in mm: 1 cm of fresh snow is about 1 mm."
            )
        self.require_order(numbers)

    def require_order(self, numbers: Mapping[str, Any]) -> None:
        """Refuse thresholds, in one unit and by level, that ease as the level rises."""
        if any(self.sign * (mild - severe) > 0 for mild, severe in pairwise(numbers.values())):
            given = {level: self.thresholds[level] for level in numbers}
            raise InputError(
                f"The thresholds {given} must {'rise' if self.sign > 0 else 'fall'} from yellow to "
                "red. Swap them, or swap above= and below=."
            )

    @property
    def quantity(self) -> Quantity:
        """The quantity that the variable stands for."""
        name = identify(self.variable)
        return quantity_named(name) if name else Quantity(self.variable, "", "", self.variable)

    @property
    def conditions(self) -> list["Rule"]:
        """The rules in ``also``."""
        return list(self.also) if isinstance(self.also, list | tuple) else [self.also]  # type: ignore[list-item]

    @property
    def thresholds(self) -> dict[str, Threshold]:
        """The thresholds, from the mildest level up."""
        levels = self.above or self.below or {}
        return {level: levels[level] for level in SEVERITIES if level in levels}

    @property
    def sign(self) -> int:
        """1 if high values are dangerous, -1 if low ones are."""
        return 1 if self.below is None else -1

    @property
    def band(self) -> tuple[float, float]:
        """The lowest and the highest ground that counts, in metres."""
        ends = (None, None) if self.elevation is None else self.elevation
        if not isinstance(ends, tuple | list) or len(ends) != 2:
            raise InputError(f"elevation={ends!r}; expected two heights, like (None, '500 m').")
        low = -math.inf if ends[0] is None else value_in(ends[0], "m")
        high = math.inf if ends[1] is None else value_in(ends[1], "m")
        if math.isnan(low) or math.isnan(high):
            raise InputError(f"elevation={ends!r} holds NaN. Write None for an open end.")
        return low, high

    @property
    def hazard_name(self) -> str:
        """``hazard`` if it was given; or ``"rain"``, ``"heat"``, ``"cold"`` and so on."""
        words = self.quantity.hazards
        return str(self.hazard or (words[self.sign < 0] if words else self.quantity.name))

    @property
    def label(self) -> str:
        """The rule's name."""
        if self.name is not None:
            return str(self.name)
        if self.window is None or isinstance(self.window, str):
            return f"{self.hazard_name} {self.window or ''}".strip()
        return f"{self.hazard_name} {times.duration(self.window) / times.HOUR:g}h"

    @property
    def _chances(self) -> Mapping[str, float]:
        given = {} if self.min_probability is None else self.min_probability
        return given if isinstance(given, Mapping) else dict.fromkeys(self.thresholds, given)

    def _for_calibrated(self) -> "Rule":
        """The rule with the chances that suit calibrated members, where it gives none."""
        best = {level: _BEST_CHANCES[level] for level in self.thresholds}
        return replace(self, min_probability={**best, **self._chances})

    @property
    def matrix(self) -> list[tuple[int, str, float]]:
        """The likelihood-impact matrix: each level, with a threshold and a chance that give it.

        Of the entries that hold, the last decides. A rule with no orange gives yellow in its place.
        """
        entries = []
        for level, name in enumerate(SEVERITIES, 1):
            for threshold in reversed(self.thresholds):
                drop = SEVERITIES.index(threshold) + 1 - level
                if drop == 0:
                    entries.append((level, threshold, self._chances.get(name, _LIKELY)))
                elif drop > 0 and (level == 1 or name in {*self.thresholds, *self._chances}):
                    chance = min(_LESSER_CHANCES[drop - 1], self._chances.get(name, 1))
                    entries.append((level, threshold, chance))
        return entries


def _check_condition(condition: Any) -> None:
    if not isinstance(condition, Rule):
        raise InputError(f"also= holds {condition!r}; expected one or more xd.Rule.")
    own = ("variable", "above", "below", "window", "statistic", "hazard", "name")
    for option in fields(condition):
        if option.name not in own and getattr(condition, option.name) != option.default:
            raise InputError(
                f"The rule {condition.label!r} in also= sets {option.name}, which holds for all "
                "the conditions together. Set it on the outer rule."
            )


def _check_shares(option: str, shares: Iterable[Any]) -> None:
    for share in shares:
        if not isinstance(share, Real) or not 0 <= float(share) <= 1:
            raise InputError(f"{option}={share!r}; expected a share from 0 to 1, like 0.1.")


def is_plain(threshold: Threshold) -> bool:
    """Whether a threshold is one value for everywhere."""
    return not isinstance(threshold, Mapping | xr.DataArray)
