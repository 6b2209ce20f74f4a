"""Reads a text table as people and agencies save it: its header, its numbers and its dates."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xdownscale._support import Array
from xdownscale.errors import InputError, UnitsError, choices
from xdownscale.fields.units import is_usual, parse

BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "---", "\u2013", "\u2014"}
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
# A mark that has not three digits after it, or only a zero before it, cannot part thousands.
_SURELY_DECIMAL = {
    mark: f"[-+\u2212]?(?:[0-9.,\\s]*\\d)?[{mark}](?:\\d{{1,2}}|\\d{{4,}})|[-+]?0?[{mark}]\\d+"
    for mark in ",."
}
DATE = re.compile(
    r"\d{1,4}[-/. ]+(\d\d?|[A-Za-z]{3,9})[-/., ]+\d{1,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
)
DATE_NAMES = (
    "datetime timestamp date yyyymmdd validtime messdatum datum data fecha time valid day dia"
)


@dataclass
class TextTable:
    """Cells as text, indexed by their line in the file, and the rows above the header."""

    source: str
    cells: pd.DataFrame
    notes: list[list[str]]
    decimal: str | None
    separator: str = ","

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {key(name): name for name in reversed(self.cells.columns.tolist())}

    def column(self, given: str | None, usual: str, option: str) -> str | None:
        """The column that the caller names, or else the first with one of the ``usual`` names."""
        if given is None:
            return next(filter(None, map(self._by_key.get, usual.split())), None)
        for name in self.cells.columns:
            if given.strip() in (name, split_units(name)[0]) or key(given) == key(name) != "":
                return str(name)
        raise InputError(
            f"{option}= names {given!r}, which is no column of {self.source}. "
            f"{choices(given, self.cells.columns)}"
        )

    def numbers(self, cells: pd.DataFrame, missing: Sequence[Any] = ()) -> Array:
        """Cells as floats; a cell that is neither a number, blank nor ``missing`` is refused."""
        blanks = BLANKS | {code.lower() for code in missing if isinstance(code, str)}
        where, distinct = pd.factorize(cells.to_numpy().ravel())
        text = pd.Series(distinct, dtype=str).str.replace("\u2212", "-")
        text = text.mask(text.str.lower().isin(blanks))
        text = text.str.replace(r"(?<=\d)[\s'\u2019](?=\d{3})", "", regex=True)  # 1 234 and 1'234
        decimal, thousands = (",", r"\.") if self._decimal(text.dropna()) == "," else (r"\.", ",")
        grouped = rf"[-+]?[1-9]\d{{0,2}}({thousands}\d{{3}})+({decimal}\d*)?"
        ungrouped = text.str.replace(thousands, "", regex=True)
        plain = text.mask(text.str.fullmatch(grouped, na=False), ungrouped)
        plain = plain.str.translate(str.maketrans(",.", ".,")) if decimal == "," else plain
        values = pd.to_numeric(plain, errors="coerce").astype(float)
        if (bad := (~np.isfinite(values) & text.notna()).to_numpy()[where]).any():
            row, column = np.unravel_index(bad.argmax(), cells.shape)
            cell = cells.iloc[row, column]
            raise InputError(
                f"Line {cells.index[row]} of {self.source} has {cell!r} under "
                f"{cells.columns[column]!r}, which is not a number. Correct it; or if it stands "
                f"for no data, pass missing={cell!r}."
            )
        values = values.mask(values.isin([code for code in missing if not isinstance(code, str)]))
        return values.to_numpy()[where].reshape(cells.shape)

    def _decimal(self, text: pd.Series) -> str:
        """The decimal mark: the one that the table uses where it cannot mark thousands."""
        if self.decimal is None:
            every = pd.Series(pd.unique(self.cells.to_numpy().ravel()), dtype=str)
            every = every[~every.str.match(DATE)]
            marks = [
                mark for mark, sure in _SURELY_DECIMAL.items() if every.str.fullmatch(sure).any()
            ]
            self.decimal = marks[0] if len(marks) == 1 else "." if marks else ""
        if self.decimal:
            return self.decimal
        unclear = text[text.str.contains("[.,]" if self.separator == ";" else ",")]
        if unclear.size:
            raise InputError(
                f"{unclear.iloc[0]!r} in {self.source} could have a decimal mark or a thousands "
                "mark. Pass decimal=',' or decimal='.'."
            )
        return "."


def key(name: object) -> str:
    """A heading reduced to its letters and digits in lower case, without its units."""
    return re.sub(r"[\W_]", "", split_units(str(name))[0].lower())


def split_units(heading: str) -> tuple[str, str | None]:
    """``"Rain (mm)"`` as its name and its units."""
    plain = heading.strip().translate({0xFF08: "(", 0xFF09: ")"})
    parts = re.fullmatch(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]", plain)
    return (parts[1], parts[2]) if parts else (heading.strip(), None)


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def is_unit(text: str | None) -> bool:
    """Whether text is a unit that is known here."""
    return bool(text and not is_number(text) and is_usual(text))


def from_frame(frame: pd.DataFrame) -> TextTable:
    """A DataFrame as a table; a labelled index counts as columns."""
    labelled = frame.index.name or isinstance(frame.index, pd.DatetimeIndex | pd.MultiIndex)
    if labelled and not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(names=[name or "time" for name in frame.index.names])
    cells, kinds = np.empty(frame.shape, object), frame.dtypes.astype(str).to_numpy()
    for kind in set(kinds):  # all the columns of one type at once
        where, distinct = pd.factorize(frame.iloc[:, kinds == kind].to_numpy().ravel())
        text = np.append(pd.Series(distinct).astype(str).to_numpy(object), "")  # -1 is missing
        cells[:, kinds == kind] = text[where].reshape(len(frame), (kinds == kind).sum())
    lines, headings = range(1, len(frame) + 1), list(map(str, frame.columns))
    return TextTable("the table", pd.DataFrame(cells, lines, headings, object), [], ".")


def read_table(
    path: Path,
    *,
    encoding: str,
    sep: str | None = None,
    decimal: str | None = None,
    columns: Sequence[str] | None = None,
) -> TextTable:
    """Split a file into cells and find its header, under any title rows."""
    try:
        text = path.read_text(encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not text in {encoding} ({error}). Pass its encoding, such as "
            "encoding='cp1252' or 'utf-16'. For a workbook, pass pandas.read_excel(path)."
        ) from error
    lines = unicodedata.normalize("NFC", text).replace("\0", "").split("\n")
    sep = sep or _separator(lines)
    cells = _cells(lines, sep, path)
    rows = list(zip(cells.index, map(_trimmed, cells.head(500).to_numpy()), strict=False))
    first = 0 if columns is not None else _header(rows, cells, path) + 1
    header = list(columns or rows[first - 1][1])
    notes = [row for _, row in rows[: max(first - 1, 0)]]
    headings = np.array(header[: cells.shape[1]], object)
    repeated = cells[0].to_numpy() == headings[0]
    repeated[repeated] = (cells.to_numpy()[repeated, : len(header)] == headings).all(1)
    if first < len(rows) and _are_units(rows[first][1]):
        units, first = rows[first][1] + [""] * len(header), first + 1
        header = [_with_unit(*pair, path) for pair in zip(header, units, strict=False)]
    comments = cells[0].to_numpy().astype("U1") == "#"
    cells = cells[~(repeated | comments)].loc[rows[first - 1][0] + 1 if first else 0 :]
    if cells.empty:
        raise InputError(f"{path} has no rows under its header.")
    _require_whole_rows(cells, lines, len(header), sep, path)
    cells = cells.reindex(columns=range(len(header)), fill_value="").set_axis(header, axis=1)
    kept = np.array(header) != ""
    kept[~kept] = (cells.to_numpy()[:, ~kept] != "").any(0)
    cells = cells.loc[:, kept]
    if cells.columns.has_duplicates:
        twice = cells.columns[cells.columns.duplicated()][0]
        raise InputError(f"{path} has two columns headed {twice!r}. Rename one.")
    return TextTable(str(path), cells, notes, decimal, sep)


def _require_whole_rows(
    cells: pd.DataFrame, lines: list[str], width: int, sep: str, path: Path
) -> None:
    """Refuse a row with more cells than there are headings, and a last row that is cut off."""
    overfull = (cells.iloc[:, width:] != "").any(axis=1)
    last = cells.index[-1] == len(lines) and _is_value(cells.iloc[-1, 0]) and len(cells) > 1
    cut_off = last and sep != " " and lines[-1].count(sep) < min(lines[-2].count(sep), width - 1)
    if overfull.any() or cut_off:
        line = overfull.idxmax() if overfull.any() else len(lines)
        raise InputError(
            f"Line {line} of {path} has {len(_trimmed(cells.loc[line]))} cells under {width} "
            "headings. Check that the file is whole, and that no value holds the separator; or "
            "pass sep=."
        )


def _separator(lines: list[str]) -> str:
    """The mark that most of the last lines have; a comma last, as it may be a decimal mark."""
    last = [re.sub(r'"[^"]*"', "", line) for line in lines[-200:] if line.strip()][-50:]
    for mark in "\t;|,":
        if sum(mark in line for line in last) > len(last) / 2:
            return mark
    return " "


def _cells(lines: list[str], sep: str, path: Path) -> pd.DataFrame:
    """Every row that is not blank, as stripped text, padded to the longest.

    The cells are one block of objects, since pandas would read and work on each column apart.
    """
    if sep == " ":
        lines = [" ".join(line.split()) for line in lines]
    elif len(sep) > 1:
        lines, sep = [line.replace(sep, "\t") for line in lines], "\t"
    flat, lengths = [], []
    try:
        for row in csv.reader([*lines, ""], delimiter=sep, skipinitialspace=True):
            flat += row
            lengths.append(len(row))
        if lengths[-1]:
            raise csv.Error("a quotation runs on to the end")
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}). Check its quotation marks.") from error
    where, distinct = pd.factorize(np.array(["", *flat], object))
    texts = np.array([text.strip() for text in distinct], object)
    codes = np.zeros((len(lengths), max(*lengths, 1)), np.intp)
    codes[np.arange(codes.shape[1]) < np.array(lengths)[:, None]] = where[1:]
    filled = np.flatnonzero((texts != "")[codes].any(axis=1))
    return pd.DataFrame(texts[codes[filled]], filled + 1, dtype=object)


def _trimmed(row: Iterable[str]) -> list[str]:
    cells = list(row)
    while not cells[-1]:
        cells.pop()
    return cells


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(DATE.match(cell))


def _header(rows: list[tuple[int, list[str]]], table: pd.DataFrame, path: Path) -> int:
    """The first row that is as full as the data, begins with no value, and has values under it."""
    filled = (table.tail(200) != "").sum(axis=1).tolist()
    width = max(2, int(np.median(filled or [0])) - 1)
    for number, (_, row) in enumerate(rows):
        if sum(map(bool, row)) < width or any(DATE.match(cell) for cell in row):
            continue
        # Numbers in a header are stations' codes, beside a heading for the dates.
        dated = not row[0] or any(key(cell) in (*DATE_NAMES.split(), "year") for cell in row)
        if row[0].endswith(":") or (any(map(is_number, row)) and not dated):
            continue
        below = [cells for _, cells in rows[number + 1 : number + 3]]
        below = below[1:] if below and _are_units(below[0]) else below
        if below and any(map(_is_value, below[0])):
            return number
    raise InputError(
        f"Found no header row with values under it in {path}. If it has none, name its columns "
        "with columns=['station', 'date', ...]; if cells are split otherwise, pass sep=."
    )


def _are_units(row: list[str]) -> bool:
    cells = [cell.strip("()[]") for cell in row]
    blank = all(cell.lower() in BLANKS for cell in cells)
    return not any(map(_is_value, row)) and (blank or any(map(is_unit, cells)))


def _with_unit(heading: str, cell: str, path: Path) -> str:
    unit, own = cell.strip("()[]"), split_units(heading)[1] or ""
    if is_unit(unit) and is_unit(own) and parse(unit) != parse(own):
        raise UnitsError(f"{heading!r} in {path} has {unit!r} under it. Keep the right one.")
    return heading if is_unit(own) or unit.lower() in BLANKS else f"{heading} ({unit})"
