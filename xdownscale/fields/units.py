"""Unit strings, as weather files spell them, and conversions between them.

The usual symbols are in a table here, since weather files mean their own things by ``mb``, ``C``
or ``kt``. Any other symbol is looked up in a private pint registry.
"""

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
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
    """A unit as ``SI value = value * scale + offset``.

    ``others`` holds the powers of any further base units, such as the mole and the radian.
    """

    scale: float
    powers: Powers
    offset: float = 0.0
    others: frozenset[tuple[str, int]] = frozenset()

    def times(self, other: "Unit", power: int = 1) -> "Unit":
        """The product with a power of another unit. A product has no zero point of its own."""
        others = Counter(dict(self.others))
        others.update({name: own * power for name, own in other.others})
        return Unit(
            self.scale * other.scale**power,
            tuple(a + b * power for a, b in zip(self.powers, other.powers, strict=True)),
            others=frozenset(item for item in others.items() if item[1]),
        )

    def times_seconds(self) -> "Unit":
        """The amount that this rate gives in one second."""
        return self.times(Unit(1, TIME))


_SYMBOLS = {
    spelling: Unit(scale, powers)
    for spellings, scale, powers in [
        ("kg", 1, MASS),
        ("g", 1e-3, MASS),
        ("j", 1, (1, 2, -2, 0)),
        ("w watt watts", 1, (1, 2, -3, 0)),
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
        ("d dy day days", 86400, TIME),
        ("week weeks", 604800, TIME),
        ("yr year years", 365.25 * 86400, TIME),
        ("kmh kph", 1 / 3.6, SPEED),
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
        ("c oc celsius celcius centigrade ℃", 1, 273.15),
        ("f fahrenheit", 5 / 9, 459.67 * 5 / 9),
    ]
    for spelling in spellings.split()
}
# What a depth of water weighs, and what a height is worth as geopotential.
_BRIDGES: dict[tuple[Powers, Powers], float] = {
    (LENGTH, MASS_PER_AREA): 1e3,
    (LENGTH, GEOPOTENTIAL): GRAVITY,
}

NUMERAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_DEGREES = r"(?:degrees?|deg\.?|[°º])[\s_]*"
_TEMPERATURE = re.compile(rf"(?i)({NUMERAL})?\s*(?:{_DEGREES})?(\D+)")
_TERM = re.compile(
    rf"(?i)\s*(/|per\s)?\s*({NUMERAL})?\s*(?:((?:[^\W\d]|[%℃])+)\^?([-+]?\d+)?)?[\s*.]*"
)
_SIGNS = str.maketrans("⁻¹²³·\u2212", "-123 -")
_NO_BRACKETS = str.maketrans("", "", "()[]{}")
_REMARK = re.compile(r"(?i) (of water.*|true|above (mean )?sea level|a\.?s\.?l\.?|a?msl)$")
_NAME_AND_SYMBOL = re.compile(r"([A-Za-z][A-Za-z _]*?)\s*[(\[]([^()\[\]]+)[)\]]")
_SCALING_WORD = re.compile(r"(?i)tenth|hundred|thousand|million|scaled|log")
_RUN_TOGETHER = re.compile(r"\b((?:kg|[kM]?[JW])(?=m\^?-\d)|[km]?m(?=[sh]\^?-1))")  # Wm-2, ms-1
# A month has no one length; nm may be nautical miles, and cms cubic metres a second.
_AMBIGUOUS = {"month", "months", "nm", "cms"}
_PINT_BASES = ("gram", "meter", "second", "kelvin")


def parse(text: str) -> Unit:
    """Read a unit such as ``"kg m-2 s-1"``, ``"mm/3hr"``, ``"°C"`` or ``"Hectopascal(hPa)"``."""
    if (unit := _read_unit(text, with_pint=False) or _read_unit(text, with_pint=True)) is None:
        raise UnitsError(f"Unknown units {text!r}.")
    return unit


def is_usual(text: str) -> bool:
    """Whether text is a unit made of the table's symbols. Pint takes too many words for units."""
    return _read_unit(text, with_pint=False) is not None


@lru_cache(maxsize=1024)
def _read_unit(text: str, *, with_pint: bool) -> Unit | None:
    text = text.strip().replace("(0 - 1)", "1").replace("**", "^").translate(_SIGNS)
    if both := _NAME_AND_SYMBOL.fullmatch(text):
        name, symbol = (_read_unit(part, with_pint=with_pint) for part in both.groups())
        unknown = with_pint and name is None and not _SCALING_WORD.search(both[1])
        if symbol and (unknown or (name and _equal(name, symbol))):
            return symbol
    if ratio := re.fullmatch(r"(.+)/\s*\(([^()]+)\)", text):
        above, below = (_read_unit(part, with_pint=with_pint) for part in ratio.groups())
        return above.times(below, -1) if above and below else None
    text = _REMARK.sub("", text.translate(_NO_BRACKETS))
    if (degrees := _TEMPERATURE.fullmatch(text)) and (
        unit := _TEMPERATURES.get(degrees[2].lower())
    ):
        return replace(unit, scale=unit.scale * float(degrees[1] or 1))
    text = re.sub(rf"(?i)(?<!delta_){_DEGREES}({'|'.join(_TEMPERATURES)})(?![a-z])", r"\1", text)
    return _multiply_terms(_RUN_TOGETHER.sub(r"\1 ", text), with_pint=with_pint)


def _multiply_terms(text: str, *, with_pint: bool) -> Unit | None:
    """Multiply out terms such as ``0.1 mm``, ``/day`` and ``m-2``."""
    product, position = Unit(1, NUMBER), 0
    while position < len(text) or not text:
        term = _TERM.match(text, position)
        if not term or not (term[2] or term[3]) or float(term[2] or 1) == 0:
            return None
        symbol = term[3] or "fraction"
        unit = _SYMBOLS.get(symbol.lower()) or _TEMPERATURES.get(symbol.lower())
        if (unit := unit or (_from_pint(symbol) if with_pint else None)) is None:
            return None
        sign, power = (-1 if term[1] else 1), int(term[4] or 1)
        count = float(term[2] or 1) ** (power if unit.powers == TIME else 1)  # "3h-1" is per 3 h
        product = product.times(Unit(count, NUMBER), sign).times(unit, sign * power)
        position = term.end()
    return product


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


def _from_pint(symbol: str) -> Unit | None:
    """One symbol as pint knows it, unless it is ambiguous, logarithmic or has a zero point."""
    if symbol.lower() in _AMBIGUOUS:
        return None
    for spelling in (symbol, symbol.lower())[: 1 + (len(symbol) > 4)]:  # whole words in any case
        with suppress(AttributeError, TypeError, ValueError):  # the bases of pint's errors
            zero, one = (_registry().Quantity(n, spelling).to_root_units() for n in (0.0, 1.0))
            bases = dict(one.unit_items())
            if zero.magnitude == 0 and all(power % 1 == 0 for power in bases.values()):
                powers = tuple(int(bases.pop(name, 0)) for name in _PINT_BASES)
                return Unit(one.magnitude * 1e-3 ** powers[0], powers, 0, frozenset(bases.items()))
    return None


def _equal(one: Unit, other: Unit) -> bool:
    return math.isclose(one.scale, other.scale) and one == replace(other, scale=one.scale)


def conversion(
    source: Unit, target: Unit, *, difference: bool = False
) -> tuple[float, float] | None:
    """The scale and offset from one unit to another, or None if they measure different things.

    A ``difference`` has no offset: a range of 15 °C is 15 K.
    """
    if source.others != target.others:
        return None
    if source.powers == target.powers:
        bridge = 1.0
    elif (source.powers, target.powers) in _BRIDGES:
        bridge = _BRIDGES[source.powers, target.powers]
    elif (target.powers, source.powers) in _BRIDGES:
        bridge = 1 / _BRIDGES[target.powers, source.powers]
    else:
        return None
    scale = float(exact(source.scale * bridge / target.scale))
    return scale, 0.0 if difference else (source.offset - target.offset) / target.scale


def conversion_between(
    source: str, target: str, *, difference: bool = False
) -> tuple[float, float] | None:
    """:func:`conversion` for units as text. One spelling is one unit, even if it is unknown."""
    if source.split() == target.split():
        return 1.0, 0.0
    return conversion(parse(source), parse(target), difference=difference)


def exact(factor: float | NDArray[Any]) -> NDArray[np.float64]:
    """Factors without the error of their arithmetic, so that 1 mm/day for a day is exactly 1."""
    short = np.round(factor, 9)
    return np.where(np.isclose(short, factor, rtol=1e-13, atol=0), short, factor)


def is_in(stated: object, units: str) -> bool:
    """Whether a ``units`` attribute is a spelling of ``units``."""
    if stated is None:
        return False
    try:
        return str(stated).split() == units.split() or _equal(parse(str(stated)), parse(units))
    except UnitsError:
        return False


def without_month(text: str) -> tuple[str, bool]:
    """Units with any "per month" taken off, as a month has no one length; and whether it was."""
    rest = re.sub(r"(?i)\s*(/\s*|per )(month|mon)$|\s(month|mon)\^?-1$", "", text.strip())
    return rest, rest != text.strip()


def split_value(value: float | str) -> tuple[float, str]:
    """The number and the unit text of ``"30 degC"``. The text is empty for a bare number."""
    if not isinstance(value, str):
        return float(value), ""
    if not (parts := re.fullmatch(rf"({NUMERAL})\s*(.*)", value.strip().replace("\u2212", "-"))):
        raise UnitsError(f"{value!r} does not begin with a number. Write it like '10 mm'.")
    return float(parts[1]), parts[2]


def value_in(value: float | str, units: str, *, difference: bool = False) -> float:
    """Express ``"30 degC"`` or ``"2 in"`` in ``units``. A bare number is in ``units`` already.

    With ``difference``, the value is a range or a change, so ``"15 degC"`` is 15 K.
    """
    if not isinstance(value, str):
        return float(value)
    advice = f"{value!r} is not a value in {units}. Write it like '10 {units}'."
    try:
        number, stated = split_value(value)
        if stated.upper() == "W" and parse(units).powers == TIME:  # pandas writes weeks so
            stated = "week"
        factors = conversion_between(stated or units, units, difference=difference)
    except UnitsError as error:
        raise UnitsError(advice) from error
    if factors is None:
        raise UnitsError(advice)
    return number * factors[0] + factors[1]
