"""NCEP's GFS, GEFS, HRRR and reanalyses: as plain cfgrib opens them, and their own GRIB codes."""

from xdownscale.fields.times import DAY, HOUR
from xdownscale.fields.timing import UNKNOWN
from xdownscale.providers.readings import DeliveredField, Reading
from xdownscale.providers.wmo_grib import GribField, Header, unit_seconds

_BUCKET = 6 * HOUR
# By the code in GRIB 1's table 5 and in code table 4.10: what each run gives, and the hours
# between runs. 0 means that each run's period follows on from the last.
_MEANS_OF_RUNS = {
    code: meaning
    for codes, meaning in [
        ((193, 194), (None, 0)),
        ((128, 195), ("sum", 24)),
        ((129, 196), ("sum", 0)),
        ((130, 197), ("mean", 24)),
        ((131, 198), ("mean", 0)),
        ((137, 204), ("sum", 6)),
        ((138, 205), ("mean", 6)),
        ((139, 206), ("sum", 12)),
        ((140, 207), ("mean", 12)),
    ]
    for code in codes
}


def readings(field: DeliveredField) -> list[Reading]:
    """What rain covers where cfgrib has dropped the start of each total.

    NCEP gives it since the start, in buckets and by the hour, all under one label. Other centres'
    GRIB is read likewise, but there running totals come first.
    """
    timing, kind = field.timing, field.attrs.get("GRIB_stepType")
    if field.is_rate and kind == "avg" and timing.step != _BUCKET:
        return [Reading(UNKNOWN)]  # means since the bucket began
    if field.is_rate and (timing.step or DAY) < DAY and "NCEP" in str(field.attrs.get("dataset")):
        return [Reading((0, timing.step))]  # the reanalysis stamps its means at their start
    if not field.is_total or kind is None:
        return []
    centre = timing.data.attrs.get("GRIB_centre", "kwbc")
    buckets = Reading(
        timing.since(_BUCKET),
        option="reset 6h",
        running=True,
        least_rise=None if "GRIB_centre" in timing.data.attrs and centre == "kwbc" else 0,
        fallback=centre != "kwbc",
    )
    return [
        Reading(timing.since(), option="running", running=True, least_rise=0),
        buckets,
        Reading(timing.window(HOUR) if timing.step == HOUR else UNKNOWN, fallback=True),
    ]


def amend_ncep_field(found: GribField, get: Header) -> None:
    """Give a mean over runs, such as a month of CFSR, NARR or JRA-55, its period."""
    code = get("typeOfStatisticalProcessing:list", [None])[0]
    if get("edition") == 1:
        code = get("timeRangeIndicator")
    if code not in _MEANS_OF_RUNS:
        return
    inner, hours = _MEANS_OF_RUNS[code]
    if get("edition") == 1:
        runs, each = get("numberIncludedInAverage", 0), found.end - found.start
    else:  # the first range holds the count and the step, and the second one run's period
        runs, *length = get("lengthOfTimeRange:list")
        count = length[0] if inner and length else get("timeIncrement:list")[0]
        each = unit_seconds(get, count, get("indicatorOfUnitForTimeRange:list")[0], found.init)
    found.statistic, found.within = "mean", (inner, each)
    found.cover_runs(runs * (hours * HOUR or each))
