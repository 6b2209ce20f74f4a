"""Reads station tables, wide or long, into the standard form."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale.checks import require_memory
from xdownscale.errors import GridError, InputError, IntervalError, UnitsError, choices
from xdownscale.fields.quantities import (
    QUANTITIES,
    Quantity,
    identify,
    quantity_named,
    quantity_of,
    standard_spelling,
)
from xdownscale.fields.times import Duration
from xdownscale.fields.units import conversion, parse, value_in
from xdownscale.grids.grid import Grid
from xdownscale.io.date_columns import read_times, time_columns
from xdownscale.io.paths import Source, find_paths, one_path
from xdownscale.io.text_tables import (
    BLANKS,
    TextTable,
    from_frame,
    is_number,
    is_unit,
    key,
    read_table,
    split_units,
)
from xdownscale.ops.standardize import standardize
from xdownscale.providers import ghcn

_STATION = "stationid staid stationsid station stationcode site siteid id code stationname name stn"
_REMARKS = re.compile(
    r".*(remark|comment|flag|quality|status)s?|not[ae]s?|source|observer|observaci?o(n|nes|es)"
    r"|osservazioni|bemerkung(en)?|remarques?|commentaires?|(week)?day|dayofweek|month"
)
_ELEMENT = "element variable parameter param attr var"
_PLACE = {
    "lat": "lat latitude",
    "lon": "lon longitude long lng",
    "elevation": "elevation elev altitude alt height",
}


def read_stations(
    paths: Source | Iterable[Source] | pd.DataFrame,
    *,
    names: Mapping[str, str] | None = None,
    units: Mapping[str, str] | str | None = None,
    variable: str | None = None,
    positions: Any = None,
    time: str | Sequence[str] | None = None,
    station: str | None = None,
    pivot: tuple[str, str] | None = None,
    columns: Sequence[str] | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    missing: float | str | Sequence[float | str] = (),
    accumulation: Duration | None = None,
    day_start: Duration | float | None = None,
    encoding: str = "utf-8-sig",
    sep: str | None = None,
    decimal: str | None = None,
) -> xr.Dataset:
    """Read station records from text tables, on ``time`` and ``station``, in the standard form.

    A table has a column for each variable, a column for each station, or a row for each value.
    Title rows, the separator, the decimal mark, and units in headings are found. Where a table
    is ambiguous, the error names the option that settles it.

    Parameters
    ----------
    paths
        A path, a pattern, a list of these, or a DataFrame. A file that has no column of stations
        is one station, named after the file.
    names, units, accumulation, day_start
        As for :func:`standardize`. Tenths are written ``"0.1 mm"`` or ``"0.1 degC"``. A heading
        that only looks like a quantity's name takes any other: ``names={"SP": "sunshine"}``.
    variable
        The quantity in a table that has a column for each station, such as ``"tp"``.
    positions
        A table of stations with ``lat``, ``lon`` and ``elevation``; a mapping of station to
        those two or three numbers; or, for one station, the numbers alone.
    time
        The column of stamps; or those of the date and the time; or of year, month, day and so on.
    station
        The column that names the stations.
    pivot
        In a table with a row for each value, the columns of the variable's name and its value.
    columns
        Headings, for a file without any.
    date_format
        As for ``strptime``, such as ``"%d/%m/%Y"``.
    timezone
        The zone of clock times that state none, such as ``"Europe/Rome"``. By default UTC.
    missing
        Numbers or words that stand for no data, besides blanks and ``NA``.
    encoding, sep, decimal
        The text's encoding, its separator and its decimal mark.

    Returns
    -------
    xarray.Dataset
        Each variable on ``time`` and ``station``, with ``lat``, ``lon`` and ``elevation`` along
        ``station`` where they are known.

    Examples
    --------
    >>> import pathlib, tempfile, xdownscale as xd
    >>> file = pathlib.Path(tempfile.mkdtemp(), "gauges.csv")
    >>> _ = file.write_text("date;Cesena;Faenza\\n16/05/2023;91,4;102\\n17/05/2023;20;31,5\\n")
    >>> gauges = xd.read_stations(file, variable="tp", units="mm")
    >>> gauges.tp.sel(station="Cesena").values
    array([91.4, 20. ])
    """
    if isinstance(paths, pd.DataFrame):
        found = [("station", from_frame(paths))]
    else:
        read = partial(read_table, encoding=encoding, sep=sep, decimal=decimal, columns=columns)
        found = [(path.stem, read(path)) for path in find_paths(paths)]
    codes = [missing] if isinstance(missing, str | int | float) else list(missing)
    reader = _Reader(dict(names or {}), variable, station, pivot, codes)
    for name, table in found:
        table.cells = ghcn.labelled_cells(table.cells)
        used = time_columns(table, time)
        stamps = read_times(table, used, date_format, timezone)
        reader.add(table, stamps, used, name)
    data = reader.dataset()
    places = reader.places if positions is None else _given_places(positions, data, encoding, codes)
    data, names, units = _labelled(_placed(data, places), names or {}, units)
    try:
        return standardize(
            data, names=names, units=units, accumulation=accumulation, day_start=day_start
        )
    except UnitsError as error:
        raise UnitsError(
            f"{error} If the column holds something else, give it another name with names=."
        ) from None


def _labelled(
    data: xr.Dataset, names: Mapping[str, str], units: Mapping[str, str] | str | None
) -> tuple[xr.Dataset, dict[str, str], Mapping[str, str] | str | None]:
    """Match the options to the headings, and set aside those that only look like a quantity.

    Agencies' short headings collide with the aliases: KNMI's ``SP`` is sunshine, in per cent.
    """
    spelt = {key(name): name for name in map(str, data.data_vars)}
    names = {spelt.get(key(old), old): new for old, new in names.items()}
    stated = dict(units) if isinstance(units, Mapping) else {}
    stated = {spelt.get(key(name), name): unit for name, unit in stated.items()}
    for heading in spelt.values():
        quantity = quantity_named(standard_spelling(names.get(heading, heading)))
        if quantity.name in QUANTITIES:
            unit = stated.get(heading, data[heading].attrs.get("units"))
            if heading in names or not _rules_out(unit, quantity):
                continue
            new = f"{heading}_column"
        elif heading in names and quantity_of(standard_spelling(heading)) not in QUANTITIES:
            continue
        else:
            new = names.pop(heading, heading)
        if unit := stated.pop(heading, stated.pop(new, None)):
            data[heading].attrs["units"] = unit
        data = data.rename({heading: new})
    return data, names, stated if isinstance(units, Mapping) else units


def _rules_out(unit: str | None, quantity: Quantity) -> bool:
    """Whether a known unit measures something other than the quantity, or its rate."""
    if not unit or not is_unit(unit):
        return False
    found, wanted = parse(unit), parse(quantity.units)
    return not any(conversion(each, wanted) for each in (found, found.times_seconds()))


class _Reader:
    """Gathers the values of each variable, by time and station, over any number of tables."""

    def __init__(
        self,
        names: dict[str, str],
        variable: str | None,
        station: str | None,
        pivot: tuple[str, str] | None,
        missing: list[Any],
    ) -> None:
        self.named, self.variable = {key(name) for name in names}, variable
        self.station, self.pivot, self.missing = station, pivot, missing
        self.values: dict[str, list[pd.DataFrame]] = {}
        self.units: dict[str, str | None] = {}
        self.places: list[pd.DataFrame] = []

    def add(self, table: TextTable, stamps: pd.Series, used: list[str], default: str) -> None:
        """Take in one table, whose rows have the given ``stamps``."""
        cells = table.cells.loc[stamps.index]
        label = table.column(self.station, _STATION, "station")
        stations = pd.Series(default, cells.index) if label is None else cells[label]
        if (blank := stations == "").any():
            raise InputError(f"Line {blank.idxmax()} of {table.source} names no station.")
        place = _place_columns(table)
        if label is None and self.variable is not None:  # a gauge may be called "Alt" or "Long"
            place = {name: at for name, at in place.items() if cells[at].nunique() == 1}
        if place:
            self.places.append(_first_places(table, place, stations, self.missing))
        else:
            self.places.append(_noted_place(table, stations, self.missing))
        taken = {"", *used, label, *place.values()}
        rest = [name for name in cells.columns.tolist() if name not in taken]
        element, value = self.pivot or (None, None)
        element = table.column(element, _ELEMENT, "pivot")
        value = table.column(value, "value datavalue", "pivot")
        rows = pd.DataFrame({"time": stamps, "station": stations})
        if element is not None and value is not None:
            labels = [element, *filter(None, [table.column(None, "unit units", "units")])]
            for (name, *stated), part in cells.groupby(labels, sort=False):
                self._keep(table, str(name), "".join(stated) or None, part[[value]], rows)
        elif self.variable is None:
            for heading in rest:
                self._keep(table, *split_units(heading), cells[[heading]], rows)
        elif label is None:
            self._keep_stations(table, self.variable, cells[rest], rows)
        elif value is None and len(rest) != 1:
            raise InputError(
                f"variable= is for a table with one quantity, but {table.source} has stations "
                f"in {label!r} and values in {rest}. Say what each is with names=."
            )
        else:
            heading = value or rest[0]
            self._keep(table, self.variable, split_units(heading)[1], cells[[heading]], rows)

    def _keep_stations(
        self, table: TextTable, name: str, cells: pd.DataFrame, rows: pd.DataFrame
    ) -> None:
        """Take in a column for each station. Only a heading can say that one holds remarks."""
        by_unit: dict[str | None, dict[str, str]] = {}
        for heading in cells.columns.tolist():
            if _REMARKS.fullmatch(key(heading)) and not any(map(is_number, cells[heading])):
                continue
            station, unit = split_units(heading)
            station, unit = (station, unit) if is_unit(unit) else (heading, None)
            by_unit.setdefault(unit, {})[heading] = station
        for unit, stations in by_unit.items():
            self._keep(table, name, unit, cells[list(stations)], rows, list(stations.values()))

    def _keep(
        self,
        table: TextTable,
        name: str,
        unit: str | None,
        cells: pd.DataFrame,
        rows: pd.DataFrame,
        stations: list[str] | None = None,
    ) -> None:
        """Take in one column of values, or one for each of the ``stations``."""
        notes = "\n".join(" ".join(row) for row in table.notes)
        stated = re.findall(r"(?i)missing value(?: code)?\s*[=:]\s*(-?\d+)", notes)
        try:
            values = table.numbers(cells, [*self.missing, *map(float, stated)])
        except InputError as error:
            known = identify(name)
            if known or name == self.variable or key(name) in self.named:
                raise
            filled = [cell for cell in cells.iloc[:, 0] if cell.lower() not in BLANKS]
            if sum(map(is_number, filled)) > len(filled) / 2:  # not remarks or flags
                warnings.warn(f"The column {name!r} is left out. {error}", stacklevel=4)
            return
        noted = re.search(rf"(?m)\b{re.escape(name)}\s*:.* in (.+?)\s*$", notes)
        if unit is None and noted:
            unit = noted[1]
        if self.units.setdefault(name, unit) != unit:
            raise InputError(
                f"{name!r} is in {self.units[name]!r} in one place and {unit!r} in another "
                f"({table.source}). Read those apart."
            )
        rows = rows.loc[cells.index]
        if stations is not None:
            row, column = np.indices(cells.shape).reshape(2, -1)
            rows = rows.take(row).assign(station=pd.Index(stations)[column])
        rows = rows.assign(value=values.ravel(), source=table.source)
        self.values.setdefault(name, []).append(rows)

    def dataset(self) -> xr.Dataset:
        """Every variable, with times in order and stations as first met."""
        frames = {name: pd.concat(parts) for name, parts in self.values.items()}
        if not frames:
            raise InputError("The table has no column of numbers beside its dates.")
        labels = pd.concat([frame[["time", "station"]] for frame in frames.values()])
        times = pd.DatetimeIndex(labels["time"].unique()).sort_values()
        stations = pd.Index(labels["station"].unique())
        require_memory(
            8 * len(frames) * times.size * stations.size,
            f"A table of {times.size:,} different times at {stations.size:,} stations",
            "Read fewer stations at a time, or round the times so that stations share them.",
        )
        data = xr.Dataset(coords={"time": times.values, "station": stations.to_numpy(str)})
        for name, frame in frames.items():
            frame = frame[frame["value"].notna()]
            at = times.get_indexer(frame["time"]), stations.get_indexer(frame["station"])
            values, given = np.full((times.size, stations.size), np.nan), frame["value"].to_numpy()
            values[at] = given
            if (values[at] != given).any():
                frame = frame.drop_duplicates(["time", "station", "value"])
                twice = frame[frame.duplicated(["time", "station"])]
                row = twice.iloc[0]
                raise IntervalError(
                    f"Line {twice.index[0]} of {row['source']} gives a second, different {name!r} "
                    f"at {row['time']}. If the rows are different stations or variables, name "
                    "their column with station= or pivot=; if they are hours, with time=."
                )
            attrs = {"units": self.units[name]} if self.units[name] else {}
            data[name.replace("/", " per ")] = ("time", "station"), values, attrs
        return data


def _place_columns(table: TextTable) -> dict[str, str]:
    found = {name: table.column(None, usual, name) for name, usual in _PLACE.items()}
    return {name: column for name, column in found.items() if column is not None}


def _first_places(
    table: TextTable, place: dict[str, str], stations: pd.Series, missing: list[Any]
) -> pd.DataFrame:
    cells = table.cells.loc[stations.index, list(place.values())]
    frame = pd.DataFrame(table.numbers(cells, missing), columns=list(place))
    if "elevation" in place and is_unit(unit := split_units(place["elevation"])[1]):
        frame["elevation"] *= value_in(f"1 {unit}", "m")
    return frame.set_axis(stations.to_numpy())


def _noted_place(table: TextTable, stations: pd.Series, missing: list[Any]) -> pd.DataFrame:
    """The position of a file's one station, from title rows such as ``Latitude: 44.1``."""
    pairs = [
        re.split(r"\s*[:=][\s;,]*|\t", "\t".join(row).strip("#\t ").replace(":\t", ":"), maxsplit=1)
        for row in table.notes
    ]
    noted = {key(pair[0]): pair[1] for pair in pairs if len(pair) == 2 and is_number(pair[1])}
    place = {
        name: [float(noted[word].replace(",", "."))]
        for name, usual in _PLACE.items()
        for word in usual.split()
        if word in noted
    }
    frame = pd.DataFrame(place, stations.unique()) if stations.nunique() == 1 else pd.DataFrame()
    return frame.mask(frame.isin(missing))


def _given_places(
    positions: Any, data: xr.Dataset, encoding: str, missing: list[Any]
) -> list[pd.DataFrame]:
    stations = data["station"].values.tolist()
    if isinstance(positions, tuple | list) and len(stations) == 1:
        positions = {stations[0]: positions}
    if isinstance(positions, Mapping):
        rows = {str(name): dict(zip(_PLACE, at, strict=False)) for name, at in positions.items()}
        frame = pd.DataFrame.from_dict(rows, "index")
    else:
        if not isinstance(positions, pd.DataFrame):
            table = read_table(one_path(positions), encoding=encoding)
        elif pd.api.types.is_integer_dtype(positions.index):
            table = from_frame(positions)
        else:
            table = from_frame(positions.rename_axis(positions.index.name or "station"))
        label = max(table.cells, key=lambda name: table.cells[name].isin(stations).sum())
        frame = _first_places(table, _place_columns(table), table.cells[label], missing)
    if not {"lat", "lon"} <= set(frame):
        raise GridError(f"positions= needs 'lat' and 'lon', but gives {list(frame)}.")
    if absent := [name for name in stations if name not in frame.index]:
        raise GridError(
            f"positions= lacks {len(absent)} of the stations, such as {absent[0]!r}. "
            f"{choices(absent[0], map(str, frame.index[:30]))}"
        )
    return [frame.mask(frame.isin(missing))]


def _placed(data: xr.Dataset, places: list[pd.DataFrame]) -> xr.Dataset:
    by_station = pd.concat(places).astype(float).groupby(level=0)
    moved = (by_station.max() - by_station.min()).filter(["lat", "lon"]).max(axis=1) > 0.1
    if moved.any():
        raise GridError(
            f"Station {moved.idxmax()!r} is at more than one place. Name the column that tells "
            "stations apart with station=, or give positions=."
        )
    frame = by_station.last().reindex(data["station"].values)
    data = data.assign_coords({name: ("station", frame[name].to_numpy()) for name in frame})
    if {"lat", "lon"} <= set(frame):
        Grid.of(data)  # refuses what cannot be degrees
    return data
