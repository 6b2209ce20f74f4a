"""The words and the numbers that people read of a warning."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import xarray as xr

from xdownscale.alerts import thresholds
from xdownscale.alerts.rolling import Rolled
from xdownscale.alerts.rules import Rule, is_plain
from xdownscale.errors import InputError
from xdownscale.fields.spec import CALIBRATED
from xdownscale.fields.units import conversion_between, is_in
from xdownscale.grids.sphere import wrap

#: What texts call the share of the members that reach a threshold: calibrated ones, and others.
PROBABILITY, SHARE = "probability", "share of members"
#: An event on less than this share of a region is local.
LOCAL = 0.1
#: The coordinates along ``rule`` that `describe_rule` makes.
ABOUT_RULE = (
    *("hazard", "usual_hazard", "subject", "direction", "criteria"),
    *("value_units", "value_type", "rule_units", "peak_limit", CALIBRATED),
)
_SPELLINGS = {"degC": "°C", "degF": "°F", "year": "years", "1": ""}


def describe_condition(rule: Rule, rolled: Rolled) -> str:
    """What must be reached, such as "total precipitation in 24 h of at least 30 mm (yellow)"."""
    spec = rolled.spec
    units = spec.units or "1"
    shown = thresholds.own_units(rule, spec.quantity.display_units or units)
    factors = conversion_between(units, shown, difference=spec.difference) or (1, 0)

    def limit(value: Any) -> str:
        if not is_plain(value):
            return "the local limit"
        return in_words(thresholds.number_of(value, spec) * factors[0] + factors[1], shown)

    levels = ", ".join(f"{limit(value)} ({level})" for level, value in rule.thresholds.items())
    return f"{rolled.what} of at {'least' if rule.sign > 0 else 'most'} {levels}"


def describe_rule(
    rule: Rule, rolled: Rolled, attrs: Mapping[Any, Any], *, regional: bool
) -> dict[str, Any]:
    """All that tables and messages need of a rule; ``attrs`` are those of its variable."""
    spec = rolled.spec
    units = spec.units or "1"
    shown = thresholds.own_units(rule, spec.quantity.display_units or units)
    criteria = ", with ".join([describe_condition(rule, rolled), *rolled.also])
    if regional:
        criteria += f", over {100 * rule.min_area:g}% of" if rule.min_area else ", anywhere in"
        criteria += " the region"
    if np.isfinite(rule.band).any():
        criteria += f", {_heights_in_words(*rule.band)}"
    if rule.neighbourhood > 1:
        criteria += f", in neighbourhoods of {rule.neighbourhood} x {rule.neighbourhood} cells"
    return {
        "hazard": rule.hazard_name,
        "usual_hazard": (rule.quantity.hazards or ("", ""))[rule.sign < 0],
        "subject": str(rule.hazard or rule.name or rule.hazard_name),
        "direction": "above" if rule.sign > 0 else "below",
        "criteria": criteria,
        "value_units": units,
        "value_type": "difference" if spec.difference else "value",
        "rule_units": shown,
        "peak_limit": np.fmax(
            thresholds.highest_threshold(rule, spec), attrs.get("supported_max", np.nan)
        ),
        CALIBRATED: str(attrs.get(CALIBRATED, "")) if rolled.calibrated else "",
    }


def reaching(chance: str) -> str:
    """`PROBABILITY` or `SHARE` as the words that go before "the threshold"."""
    return f"{chance} of reaching" if chance == PROBABILITY else f"{chance} that reach"


def chance_name(warnings: xr.Dataset) -> str:
    """The one word for the chances of all the rules, as a heading or a legend needs it."""
    calibrated = all(rule.chance == PROBABILITY for rule in RuleWords.of(warnings))
    return PROBABILITY if calibrated else SHARE


@dataclass(frozen=True)
class RuleWords:
    """How to speak of one rule of a result.

    ``factors`` turn a value into ``units``, which are spelled for people, and ``table_factors``
    into ``table_units``. A peak that is infinite, or a return period that no record supports, is
    only known to pass ``limit``. ``chance`` is `PROBABILITY` or `SHARE`.
    """

    hazard: str
    usual_hazard: str  # the variable's own word for it, if it has one
    subject: str
    criteria: str
    sign: int
    units: str
    factors: tuple[float, float]
    table_units: str
    table_factors: tuple[float, float]
    limit: float
    return_period: bool
    chance: str

    @classmethod
    def of(cls, warnings: xr.Dataset) -> list["RuleWords"]:
        """The words for each rule of a result of `warn`, which need not have every coordinate."""
        held = {
            k: warnings.variables[k].values.tolist() for k in ABOUT_RULE if k in warnings.coords
        }
        rules = (
            dict(zip(held, values, strict=True)) for values in zip(*held.values(), strict=True)
        )
        return [cls._read(about) for about in rules]

    @classmethod
    def _read(cls, about: Mapping[str, Any]) -> "RuleWords":
        stored, difference = about["value_units"], about.get("value_type") == "difference"
        listed = spoken = about.get("rule_units", stored)
        if "rule_units" not in about and about["hazard"] in ("heat", "cold"):
            spoken = "degC"  # a result of version 0.1, whose table is in K
        return cls(
            about["hazard"],
            about.get("usual_hazard", ""),
            about.get("subject", about["hazard"]),
            about["criteria"],
            1 if about["direction"] == "above" else -1,
            _spelling(spoken),
            conversion_between(stored, spoken, difference=difference) or (1, 0),
            listed,
            conversion_between(stored, listed, difference=difference) or (1, 0),
            about.get("peak_limit", math.nan),
            about["direction"] == "above" and is_return_period(stored),
            PROBABILITY if about.get(CALIBRATED) else SHARE,
        )

    def shown(self, values: Any) -> Any:
        """Values in the units that people read."""
        return values * self.factors[0] + self.factors[1]

    def peak(self, values: np.ndarray) -> tuple[float, str, bool]:
        """The most extreme value as the table has it, words for it, and whether it is a bound."""
        peak = float((np.fmax if self.sign > 0 else np.fmin).reduce(values))
        bounded = math.isinf(peak) or (self.return_period and peak > self.limit)
        peak = self.limit if bounded else peak
        if math.isnan(peak):
            return peak, "beyond every threshold" * bounded, bounded
        scale, offset = self.table_factors
        listed = round(peak * scale + offset, 3) + 0.0 if offset else rounded(peak * scale)
        spoken = round(self.shown(peak), 3) if self.factors[1] else self.shown(peak)
        words = in_words(round(spoken, 1) if abs(spoken) >= 1 else rounded(spoken), self.units)
        return listed, ("over " if self.sign > 0 else "under ") * bounded + words, bounded


def is_return_period(units: object) -> bool:
    """Whether values in these units are return periods."""
    return units in ("year", "years")


def rounded(value: float) -> float:
    """A value to three decimals, or to two significant digits if that would lose it."""
    return float(f"{value:.2g}") + 0.0 if abs(value) < 0.01 else round(value, 3)


def in_words(value: float, units: str) -> str:
    """One value with its units."""
    spelling = _spelling(units)
    number = round(value, 6) + 0.0 if spelling.startswith("°") else value
    return f"{number:.7g} {spelling}".strip()


@cache
def _spelling(units: str) -> str:
    return next((words for key, words in _SPELLINGS.items() if is_in(units, key)), units)


def percent(share: float) -> str:
    """A share in words, which never round a part to nothing or to the whole."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def local_event(
    bottom: float = math.nan, top: float = math.nan, lat: float = math.nan, lon: float = math.nan
) -> str:
    """Words for an event on a small part of a region, with as much as is known of where it is."""
    words = ["local"]
    if not math.isnan(bottom):
        words.append(_heights_in_words(bottom, top))
    if not math.isnan(lat):
        words.append(f"worst near {position_in_words(lat, lon)}")
    return ", ".join(words)


def position_in_words(lat: float, lon: float) -> str:
    """A position such as 45.93°N 7.87°E."""
    lon = float(wrap(lon))
    return f"{abs(lat):.2f}°{'NS'[lat < 0]} {abs(lon):.2f}°{'EW'[lon < 0]}"


def _heights_in_words(low: float, high: float) -> str:
    if math.isinf(low) or math.isinf(high):
        return f"up to {high:.0f} m" if math.isinf(low) else f"from {low:.0f} m up"
    return f"at {low:.0f} m" if round(low) == round(high) else f"at {low:.0f} to {high:.0f} m"


def time_zone(zone: str | tzinfo) -> tzinfo:
    """A time zone, from its name if need be. UTC needs no database of zones."""
    if isinstance(zone, tzinfo):
        return zone
    try:
        return UTC if zone == "UTC" else ZoneInfo(zone)
    except (KeyError, ValueError, TypeError, OSError):
        raise InputError(
            f"Unknown timezone {zone!r}. Give a name such as 'Europe/Rome' or 'UTC'."
        ) from None


def local_time(time: Any, zone: tzinfo) -> datetime:
    """A time in UTC, as the clocks of a zone show it."""
    return np.datetime64(time, "s").item().replace(tzinfo=UTC).astimezone(zone)
