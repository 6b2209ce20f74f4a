"""Warnings as CSV and GeoJSON."""

import csv
import json
import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale._support import atomic_path, require
from xdownscale.alerts.levels import LEVELS
from xdownscale.alerts.table import outlines_of, read_warnings, spells
from xdownscale.fields.tables import escape_formula
from xdownscale.grids.sphere import wrap
from xdownscale.ops.space import Space

# Any warning comes before unknown, and unknown before none.
URGENCY = ("none", "unknown", *LEVELS[2:])
# Attributes that are left out of GeoJSON, which gives most of these names its own meaning.
_RESERVED = {"Conventions", "type", "features", "bbox", "crs", "id"}
_RESERVED |= {"geometry", "geometries", "coordinates", "properties"}


def to_csv(warnings: xr.Dataset, path: str | PathLike[str]) -> Path:
    """Write `warning_table` as UTF-8 CSV.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> import xdownscale as xd
    >>> rule = xd.Rule("tp", above={"red": "90 mm"}, window="6h")
    >>> warnings = xd.load_sample("florence").ews.warn(rule, regions={"coast": (-78, 34, -77, 35)})
    >>> path = xd.to_csv(warnings, "warnings.csv")
    """
    rows = [spell.row for spell in spells(read_warnings(warnings))]
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        # All text is quoted, so a name stays one cell where the separator is a semicolon too.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(escape_formula, rows[0]))
        writer.writerows(
            [escape_formula(json_value(value)) for value in row.values()] for row in rows
        )
    return Path(path).expanduser()


def to_geojson(warnings: xr.Dataset, path: str | PathLike[str]) -> Path:
    """Write a feature for each place and rule.

    Its properties are those of its most serious spell in `warning_table`, with the rule's
    ``criteria``, and every spell under ``spells``.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> import xdownscale as xd
    >>> rule = xd.Rule("tp", above={"red": "90 mm"}, window="6h")
    >>> warnings = xd.load_sample("florence").ews.warn(rule, regions={"coast": (-78, 34, -77, 35)})
    >>> path = xd.to_geojson(warnings, "warnings.geojson")
    """
    warnings = read_warnings(warnings)
    grouped: dict[Any, list[dict[str, Any]]] = {}
    for spell in spells(warnings):
        row = {key: json_value(value) for key, value in spell.row.items()}
        grouped.setdefault(tuple(spell.at.items()), []).append(row)
    features, places = [], place_geometries(warnings)
    for key, rows in grouped.items():
        at = dict(key)
        worst = max(rows, key=lambda row: URGENCY.index(row["level"]))
        criteria = str(warnings["criteria"].values[at["rule"]])
        properties = worst | {"criteria": criteria, "spells": rows}
        features.append(
            {"type": "Feature", "properties": properties, "geometry": places[key[0][1]]}
        )
    notes = {str(key): str(value) for key, value in warnings.attrs.items() if key not in _RESERVED}
    text = json.dumps({"type": "FeatureCollection", **notes, "features": features}, allow_nan=False)
    with atomic_path(path) as scratch:
        # Still the same JSON, but safe to place inside a page's script element.
        scratch.write_text(text.replace("<", "\\u003c"), encoding="utf-8")
    return Path(path).expanduser()


def json_value(value: Any) -> Any:
    """A value as JSON holds it. Times are UTC, with a numeric offset."""
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return pd.Timestamp(value).strftime("%Y-%m-%dT%H:%M:%S+00:00")
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float) else str(value)


def place_geometries(warnings: xr.Dataset) -> list[dict[str, Any]]:
    """Each place as GeoJSON: within 180 degrees of Greenwich, with outlines anticlockwise."""
    if "region" not in warnings.dims:
        grid = Space.of(warnings).require_positions("Exporting stations")
        points = zip(wrap(grid.lon), grid.lat, strict=True)
        return [{"type": "Point", "coordinates": np.round(xy, 5).tolist()} for xy in points]
    shapely, result = require("shapely", "geo"), []
    for shape in shapely.make_valid(outlines_of(warnings)):
        polygons = cut_at_180(shape, 6)
        whole = polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons)
        result.append(shapely.geometry.mapping(whole))
    return result


def cut_at_180(shape: Any, decimals: int) -> list[Any]:
    """A valid shape as rounded, anticlockwise polygons within 180 degrees of Greenwich."""
    shapely, polygons = require("shapely", "geo"), []
    west, south, east, north = shape.bounds
    for turn in (turn for turn in (-360, 0, 360) if west < turn + 180 and east > turn - 180):
        whole = turn - 180 <= west and east <= turn + 180 and -90 <= south <= north <= 90
        part = shape if whole else shape & shapely.box(turn - 180, -90, turn + 180, 90)
        part = shapely.transform(part, lambda xy, turn=turn: np.round(xy - (turn, 0), decimals))
        pieces = shapely.get_parts(shapely.get_parts(part))
        polygons += [shapely.geometry.polygon.orient(one) for one in pieces if one.area > 0]
    return polygons
