"""Unit strings, as weather files spell them, and conversions between them."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xdownscale.errors import UnitsError

GRAVITY = 9.80665

Powers = tuple[int, ...]  # of kilogram, metre, second and kelvin
NUMBER, MASS, LENGTH, TIME = (0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0)
SPEED, PRESSURE, TEMPERATURE = (0, 1, -1, 0), (1, -1, -2, 0), (0, 0, 0, 1)
GEOPOTENTIAL, MASS_PER_AREA = (0, 2, -2, 0), (1, -2, 0, 0)


@dataclass(frozen=True)
class Unit:
    """A unit as ``SI value = value * scale + offset``."""

    scale: float
    powers: Powers
    offset: float = 0.0

    def times_seconds(self) -> "Unit":
        """The amount that this rate gives in one second."""
        return Unit(self.scale, tuple(a + b for a, b in zip(self.powers, TIME, strict=True)))


_SYMBOLS = {
    spelling: Unit(scale, powers)
    for spellings, scale, powers in [
        ("kg", 1, MASS),
        ("g", 1e-3, MASS),
        ("j", 1, (1, 2, -2, 0)),
        ("m metre metres meter meters gpm masl", 1, LENGTH),
        ("km kilometre kilometres kilometer kilometers", 1e3, LENGTH),
        ("dam", 10, LENGTH),
        ("cm", 1e-2, LENGTH),
        ("mm millimetre millimetres millimeter millimeters", 1e-3, LENGTH),
        ("in inch inches", 0.0254, LENGTH),
        ("ft foot feet", 0.3048, LENGTH),
        ("s sec second seconds", 1, TIME),
        ("min minute minutes", 60, TIME),
        ("h hr hrs hour hours", 3600, TIME),
        ("d day days", 86400, TIME),
        ("w week weeks", 604800, TIME),
        ("kt kts knot knots", 1852 / 3600, SPEED),
        ("mph", 0.44704, SPEED),
        ("pa pascal pascals", 1, PRESSURE),
        ("hpa hectopascal hectopascals mb mbar millibar millibars", 100, PRESSURE),
        ("kpa", 1e3, PRESSURE),
        ("% percent", 1e-2, NUMBER),
        ("fraction", 1, NUMBER),
    ]
    for spelling in spellings.split()
}
_TEMPERATURES = {
    spelling: Unit(scale, TEMPERATURE, offset)
    for spellings, scale, offset in [
        ("k kelvin kelvins", 1, 0),
        ("c celsius celcius centigrade ℃", 1, 273.15),
        ("f fahrenheit", 5 / 9, 459.67 * 5 / 9),
    ]
    for spelling in spellings.split()
}
# What a depth of water weighs, and what a height is worth as geopotential.
_BRIDGES: dict[tuple[Powers, Powers], float] = {
    (LENGTH, MASS_PER_AREA): 1e3,
    (LENGTH, GEOPOTENTIAL): GRAVITY,
}

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_TERM = re.compile(rf"\s*(/|per\s)?\s*({_NUMBER})?\s*(?:([a-z%]+)\^?([-+]?\d+)?)?[\s*.]*")
_SPELLING = str.maketrans("⁻¹²³·\u2212", "-123 -", "()[]{}")


@lru_cache(maxsize=256)
def parse(text: str) -> Unit:
    """Read a unit such as ``"kg m-2 s-1"``, ``"mm/3hr"`` or ``"°C"``."""
    plain = text.strip().lower().replace("(0 - 1)", "1").replace("**", "^").translate(_SPELLING)
    plain = re.sub(r" (of water.*|above (mean )?sea level|a\.?s\.?l\.?|a?msl)$", "", plain)
    degrees = re.fullmatch(rf"({_NUMBER})?\s*(?:degrees?|deg\.?|[°º])?[\s_]*(\D+)", plain)
    if degrees and (unit := _TEMPERATURES.get(degrees[2])):
        return Unit(unit.scale * float(degrees[1] or 1), TEMPERATURE, unit.offset)
    powers: Powers = NUMBER
    scale, position = 1.0, 0
    while position < len(plain) or not plain:
        term = _TERM.match(plain, position)
        if not term or not (term[2] or term[3]) or (term[3] and term[3] not in _SYMBOLS):
            raise UnitsError(f"Unknown units {text!r}.")
        unit = _SYMBOLS[term[3]] if term[3] else Unit(1, NUMBER)
        sign, power = (-1 if term[1] else 1), int(term[4] or 1)
        count = float(term[2] or 1) ** (power if unit.powers == TIME else 1)  # "3h-1" is per 3 h
        scale *= (count * unit.scale**power) ** sign
        powers = tuple(a + b * sign * power for a, b in zip(powers, unit.powers, strict=True))
        position = term.end()
    return Unit(scale, powers)


def conversion(source: Unit, target: Unit) -> tuple[float, float] | None:
    """The scale and offset from one unit to another, or None if they measure different things."""
    if source.powers == target.powers:
        bridge = 1.0
    elif (source.powers, target.powers) in _BRIDGES:
        bridge = _BRIDGES[source.powers, target.powers]
    elif (target.powers, source.powers) in _BRIDGES:
        bridge = 1 / _BRIDGES[target.powers, source.powers]
    else:
        return None
    scale = float(exact(source.scale * bridge / target.scale))
    return scale, (source.offset - target.offset) / target.scale


def exact(factor: float | NDArray[Any]) -> NDArray[np.float64]:
    """Factors without the error of their arithmetic, so that 1 mm/day for a day is exactly 1."""
    short = np.round(factor, 9)
    return np.where(np.isclose(short, factor, rtol=1e-13, atol=0), short, factor)


def is_in(stated: object, units: str) -> bool:
    """Whether a ``units`` attribute is a spelling of ``units``."""
    try:
        return parse(str(stated)) == parse(units)
    except UnitsError:
        return False


def without_month(text: str) -> tuple[str, bool]:
    """Units with any "per month" taken off, as a month has no one length; and whether it was."""
    rest = re.sub(r"(?i)\s*(/\s*|per )(month|mon)$|\s(month|mon)\^?-1$", "", text.strip())
    return rest, rest != text.strip()


def value_in(value: float | str, units: str) -> float:
    """Express ``"30 degC"`` or ``"2 in"`` in ``units``. A bare number is in ``units`` already."""
    if not isinstance(value, str):
        return float(value)
    parts = re.fullmatch(rf"\s*({_NUMBER})\s*(.*)", value)
    factors = conversion(parse(parts[2] or units), parse(units)) if parts else None
    if parts is None or factors is None:
        raise UnitsError(f"{value!r} is not a value in {units}. Write it like '10 {units}'.")
    return float(parts[1]) * factors[0] + factors[1]
