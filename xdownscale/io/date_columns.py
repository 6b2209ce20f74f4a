"""Reads the dates and clock times of a text table."""

from collections.abc import Sequence

import pandas as pd

from xdownscale.errors import IntervalError, choices
from xdownscale.io.text_tables import DATE, DATE_NAMES, TextTable

_CLOCK_NAMES = "time timeutc hour hourutc hora horautc ora uhrzeit heure hhmm"
_PARTS = (
    "year yyyy yr ano anno jahr",
    "month mm mo mes mese monat",
    "day dd dy dia giorno tag",
    "hour hh hr",
    "minute mi",
)


def time_columns(table: TextTable, given: str | Sequence[str] | None) -> list[str]:
    """The columns that hold the stamps: those ``given``, or else those that look so."""
    if given is not None:
        names = [given] if isinstance(given, str) else given
        return [str(table.column(name, "", "time")) for name in names]
    date = table.column(None, DATE_NAMES.removesuffix(" day dia"), "time")
    parts = [table.column(None, names, "time") for names in _PARTS]
    if date is None and parts[0] and parts[1]:
        return [str(name) for name in parts[: [*parts, None].index(None)]]
    heads = zip(table.cells, table.cells.head(20).to_numpy().T, strict=True)
    dated = (name for name, cells in heads if any(map(DATE.match, cells)))
    date = date or next(dated, table.column(None, DATE_NAMES, "time"))
    if date is None:
        raise IntervalError(
            f"Found no column of dates in {table.source}. Name it with time=. "
            f"{choices('date', table.cells.columns)}"
        )
    clock = table.column(None, _CLOCK_NAMES, "time")
    whole = clock in (None, date) or table.cells[date].head(50).str.contains(":").any()
    return [date] if whole else [date, str(clock)]


def read_times(
    table: TextTable, names: list[str], date_format: str | None, zone: str | None
) -> pd.Series:
    """Stamps in UTC, from one column, a date and a clock time, or a year, month, day and so on."""
    parts = [table.cells[name].astype(str) for name in names]
    if len(parts) > 2 or (len(parts) == 2 and parts[0].str.len().max() == 4):
        text = parts[0]
        for mark, part in zip("-- ::", parts[1:], strict=False):
            text = text + mark + part.str.zfill(2)
        text = text + {2: "-01", 4: ":00"}.get(len(parts), "")  # the day, or the minutes
    elif len(parts) == 2:
        text = (parts[0] + " " + _clock(parts[1])).str.strip()
    else:
        text = parts[0]
    where, distinct = pd.factorize(text)
    stamps = _parse(pd.Series(distinct, dtype=str), date_format, zone, table.source)
    stamps = pd.Series(stamps.to_numpy()[where], text.index)
    # Totals and credits under the last dated row are no part of the record.
    worded = ~distinct.str.match(r"\d")
    footer = (stamps.isna() & worded[where])[::-1].cummin()[::-1] & stamps.notna().any()
    if (bad := stamps.isna() & ~footer).any():
        raise IntervalError(
            f"Line {bad.idxmax()} of {table.source} has {text[bad].iloc[0]!r} under "
            f"{' and '.join(map(repr, names))}, which is not a date. Correct it, or pass the right "
            "time= or date_format=, such as '%d/%m/%Y %H:%M'."
        )
    if zone and len(names) in (1, 3) and all(map(_is_date_alone, distinct)):
        raise IntervalError(
            "timezone= is for clock times, and this table has only dates. Say at what hour in UTC "
            "its days begin with day_start=."
        )
    return stamps[~footer]


def _is_date_alone(stamp: str) -> bool:
    return len(stamp) < 10 or (len(stamp) == 10 and not stamp.isdigit())


def _clock(cells: pd.Series) -> pd.Series:
    """``"6"``, ``"600"`` and ``"0600 UTC"`` as clock times."""
    digits = cells.str.extract(r"^(\d{1,4})\s*(UTC|Z|GMT)?$")
    longest = digits[0].str.len().max()
    padded = digits[0].str.zfill(4) if longest > 2 else digits[0].str.zfill(2) + "00"
    clock = padded.str[:2] + ":" + padded.str[2:] + digits[1].notna().map({True: "Z", False: ""})
    return clock.fillna(cells)


def _parse(text: pd.Series, date_format: str | None, zone: str | None, source: str) -> pd.Series:
    text = text.str.replace(r"\s*\b(UTC|GMT)$", "Z", regex=True)
    midnight = text.str.contains(r"[ T]24:00")
    text = text.str.replace(r"([ T])24:00", r"\g<1>00:00", regex=True)
    if date_format is None:
        text = text.str.replace(r"^(\d{8})(\d\d)$", r"\1T\2", regex=True)
        text = text.str.replace(r"^(\d{8})(\d{4}|\d{6})$", r"\1T\2", regex=True)
        text = text.str.replace(r"^(\d{4})(\d\d)$", r"\1-\2", regex=True)
        text = text.where(text.str.contains(r"\d{4}") | text.str.match(DATE), "")
        counts = text.str.fullmatch(r"\d{5}(\.\d*)?|\d{9,}")  # days or seconds since when?
        text = text.mask(counts, "")
        text = _year_first(text, source)
        iso = pd.to_datetime(text[text != ""], format="ISO8601", errors="coerce", utc=True)
        date_format = "ISO8601" if iso.notna().all() else "mixed"
    stamps = pd.to_datetime(text, format=date_format, errors="coerce", utc=True).dt.tz_localize(
        None
    )
    stamps += pd.to_timedelta(midnight.astype(int), "D")
    local = ~text.str.contains(r"\d:\d\d(?::[\d.]+)?\s*(?:Z|[-+]\d\d(?::?\d\d)?)$")
    if zone is not None and local.any():
        stamps = stamps.mask(local, _to_utc(stamps.where(local), zone))
    return stamps.astype("M8[ns]")


def _year_first(text: pd.Series, source: str) -> pd.Series:
    """Rewrite 16/05/2023 and 5/16/2023, where some day above 12 shows which the table uses."""
    parts = text.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b(.*)$").dropna()
    short = text.str.fullmatch(r"\d\d?[-/. ]\w{1,9}[-/. ]\d\d\b.*")
    if parts.empty and not short.any():
        return text
    day_first, month_first = (parts[side].astype(int).max() > 12 for side in (0, 1))
    day_first |= text.str.match(r"\d\d?\.\d\d?\.").all()  # nobody puts the month first with dots
    if short.any() or day_first == month_first:
        example = (text[short] if short.any() else text[parts.index]).iloc[0]
        raise IntervalError(
            f"Dates such as {example!r} in {source} "
            "do not show the order of day, month and year, or the century. Pass it, as in "
            "date_format='%d/%m/%Y'."
        )
    day, month = (parts[0], parts[1]) if day_first else (parts[1], parts[0])
    rewritten = parts[2] + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[3]
    return rewritten.reindex(text.index).fillna(text)


def _to_utc(stamps: pd.Series, zone: str) -> pd.Series:
    try:
        return stamps.dt.tz_localize(zone).dt.tz_convert(None)
    except (ValueError, KeyError) as error:
        raise IntervalError(
            f"Cannot read the times in the zone {zone!r} ({error}). Name it like 'Europe/Rome'; "
            "for a logger that keeps standard time all year, give the offset, like '+01:00'."
        ) from error
