"""Data of no known provider: what its description says, or else the spacing of its stamps."""

import re

import numpy as np

from xdownscale.fields import units
from xdownscale.fields.quantities import extremes_of
from xdownscale.fields.times import DAY, HOUR
from xdownscale.fields.timing import UNKNOWN, Offsets
from xdownscale.providers.readings import DeliveredField, Reading

_WINDOW = re.compile(r"(\d+) ?h(?:ours?)? (ending|from) (?:at )?(?:(\d\d) ?UTC|time)")
_PERIOD = r"(?:hourly|daily|weekly|monthly|annual|yearly|time|\d+[- ]?(?:h|hr|hour|day)s?)"
_MEAN_IN_TIME = re.compile(
    rf"(?i)\b{_PERIOD}[- ](mean|averaged?)\b(?! sea[- ]level)"
    rf"|\b(mean|average) (of |over )?(the )?{_PERIOD}\b"
)
_PLAIN_MEAN = re.compile(r"(?i)(mean|average) ((air|surface|2 ?m) )*temperature")
_DAILY = re.compile(r"(?i)\bdaily\b|\b24[- ]?h")


def statistic(field: DeliveredField, *, bounded: bool = False) -> str:
    """What a variable is over its interval. If no label says, it is an instant.

    The exception is a quantity with daily extremes, such as temperature, whose daily and monthly
    series are means by custom.
    """
    timing, text = field.timing, str(field.attrs.get("long_name"))
    if field.statistic or _MEAN_IN_TIME.search(text):
        return field.statistic or "mean"
    if not extremes_of(field.quantity.name):
        return "point"
    if timing.monthly:
        return "mean"
    if timing.least_gap >= DAY and _PLAIN_MEAN.fullmatch(text):
        return "mean"
    if timing.axis != "time":
        return "point"
    if timing.step is None:
        return "point" if timing.day_start is None else "mean"
    dated = bounded or timing.day_start is not None or not (timing.seconds % (DAY // 2)).any()
    return "mean" if timing.step >= DAY and dated else "point"


def described(field: DeliveredField) -> list[Reading]:
    """The interval in units such as "mm/month", or a long name such as "24 h from 09 UTC"."""
    timing = field.timing
    if timing.axis == "time" and units.without_month(str(field.attrs.get("units")))[1]:
        return [Reading(timing.months())]
    found = _WINDOW.search(str(field.attrs.get("long_name", "")))
    if not found or timing.day_start is not None:
        return []
    length = int(found[1]) * HOUR
    if field.is_recomputed and length < timing.least_gap < np.inf:  # resampled
        return [Reading(UNKNOWN)]
    edge = int(found[3]) * HOUR - timing.seconds % DAY if found[3] else 0
    return [Reading((edge - length, edge) if found[2] == "ending" else (edge, edge + length))]


def readings(field: DeliveredField) -> list[Reading]:
    """Values fill the time between their stamps. "Accumulated" ones may be running totals too."""
    timing, interval = field.timing, _interval(field)
    text = f"{field.attrs.get('long_name')} {field.attrs.get('description')}"
    each_step = f"{(timing.step or HOUR) / HOUR:g}h"
    if field.is_total and not re.search(rf"(?i)\b{_PERIOD}\b", text):
        if re.search(r"(?i)\brunning (total|sum)|\bcumulative|since (the )?start", text):
            return [Reading(timing.since(), running=True), Reading(interval, fallback=True)]
        if re.search(r"(?i)accumulated|running", text):
            total = Reading(timing.since(), option="running", running=True, least_rise=0)
            return [Reading(interval, option=each_step), total]
    return [Reading(interval)]


def _interval(field: DeliveredField) -> Offsets:
    timing, text = field.timing, str(field.attrs.get("long_name"))
    if timing.monthly:
        averaged = field.is_total and _DAILY.search(text) and field.is_recomputed
        return UNKNOWN if averaged else timing.months()
    if timing.least_gap > DAY and _DAILY.search(text):
        summed = field.is_total and field.is_recomputed and timing.step
        return UNKNOWN if summed else timing.window(DAY)
    if (timing.step or 0) > (DAY if field.statistic in ("minimum", "maximum") else 31 * DAY):
        return UNKNOWN  # a single day's extreme, or one month of each year, is as usual
    if timing.step is None and timing.axis == "time":
        per_day = field.is_rate and re.search(r"\b(day|d)\b", str(field.attrs.get("units")))
        if per_day or (field.statistic != "sum" and not (timing.seconds % DAY).any()):
            return timing.window(DAY)
    return timing.from_spacing()
