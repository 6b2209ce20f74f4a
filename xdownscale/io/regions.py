"""Reads catchments and districts from GeoJSON, shapefiles and GeoPackages."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from xdownscale._support import require
from xdownscale.errors import GridError, InputError, choices
from xdownscale.io.paths import Source, one_path

Feature = tuple[dict[str, Any], Any]  # its properties and its shapely geometry


def read_regions(
    path: Source, *, name: str | None = None, crs: Any = None, layer: str | None = None
) -> dict[Any, Any]:
    """Read polygons, as a mapping of name to shapely geometry in longitude and latitude.

    Parameters
    ----------
    path
        GeoJSON, a shapefile (or a zip of one) or a GeoPackage.
    name
        The property that names each region; shapes that share a name are joined. By default the
        property called ``name``, or the only text that tells the shapes apart.
    crs
        The coordinate system of the shapes, such as ``"EPSG:32632"``, if the file does not say.
    layer
        The layer to read from a file that has several.

    Examples
    --------
    >>> import pathlib, tempfile, xdownscale as xd
    >>> file = pathlib.Path(tempfile.mkdtemp(), "basins.geojson")
    >>> _ = file.write_text('''{"type": "Feature", "properties": {"name": "Reno"}, "geometry":
    ...     {"type": "Polygon", "coordinates": [[[11, 44], [12, 44], [12, 45], [11, 44]]]}}''')
    >>> xd.read_regions(file)["Reno"].bounds
    (11.0, 44.0, 12.0, 45.0)
    """
    shapely, file = require("shapely", "geo"), one_path(path)
    try:
        is_json = file.suffix.lower() in (".geojson", ".json")
        features, stated = _geojson(file) if is_json else _other_formats(file, layer)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"Cannot read shapes from {file} ({error}). Expected a whole GeoJSON file, shapefile "
            "or GeoPackage."
        ) from error
    features = [(properties, shape) for properties, shape in features if shape is not None]
    if not features or not all(shape.area for _, shape in features):
        raise InputError(f"{file} has no shapes, or some are points or lines. Expected polygons.")
    groups: dict[Any, list[Any]] = {}
    labels = _labels([properties for properties, _ in features], name, file)
    shapes = _in_degrees([shape for _, shape in features], crs or stated, file)
    for label, shape in zip(labels, shapely.make_valid(shapes), strict=True):
        groups.setdefault(label, []).append(shape)
    return {
        k: parts[0] if len(parts) == 1 else shapely.union_all(parts) for k, parts in groups.items()
    }


def _geojson(file: Path) -> tuple[list[Feature], Any]:
    shape = require("shapely.geometry", "geo").shape
    content = json.loads(file.read_bytes())
    features = [
        (item.get("properties") or {}, (outline := item.get("geometry", item)) and shape(outline))
        for item in content.get("features", [content])
    ]
    return features, (content.get("crs") or {}).get("properties", {}).get("name")


def _other_formats(file: Path, layer: str | None) -> tuple[list[Feature], Any]:
    pyogrio = require("pyogrio", "geo")
    layers = [row[0] for row in pyogrio.list_layers(file) if row[1]]
    if (layer is None and len(layers) > 1) or layer not in (None, *layers):
        raise InputError(
            f"Say which layer of {file} to read, with layer=. {choices(layer, layers)}"
        )
    meta, _, outlines, columns = pyogrio.raw.read(file, layer=layer, force_2d=True)
    table = dict(zip(meta["fields"], (column.tolist() for column in columns), strict=True))
    shapes = require("shapely", "geo").from_wkb(outlines)
    return [({k: v[i] for k, v in table.items()}, s) for i, s in enumerate(shapes)], meta["crs"]


def _labels(rows: list[dict[str, Any]], name: str | None, file: Path) -> list[Any]:
    keys = Counter(key for row in rows for key in row)
    if name is None:
        if not keys:
            return [file.stem] if len(rows) == 1 else list(range(len(rows)))
        distinct = [k for k in keys if len({str(row.get(k)) for row in rows}) == len(rows)]
        texts = [key for key in distinct if isinstance(rows[0].get(key), str)]
        candidates = [key for key in distinct if key.lower() == "name"] or texts or distinct
        if len(candidates) != 1:
            raise InputError(
                f"Say which property names the regions of {file}, with name=. "
                f"{choices('name', keys)}"
            )
        name = candidates[0]
    if name not in keys:
        raise InputError(f"The shapes of {file} have no property {name!r}. {choices(name, keys)}")
    labels = [row.get(name) for row in rows]
    if None in labels:
        raise InputError(
            f"Shape {labels.index(None) + 1} of {file} has no {name!r}. Name it, or choose another "
            "property with name=."
        )
    return labels


def _in_degrees(shapes: list[Any], crs: Any, file: Path) -> Any:
    shapely = require("shapely", "geo")
    if crs is not None:
        pyproj = require("pyproj", "geo")
        try:
            project = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform
        except pyproj.exceptions.ProjError as error:
            raise GridError(f"Unknown CRS {crs!r}. Write it like crs='EPSG:32632'.") from error
        west, south, east, north = shapely.total_bounds(shapes)
        if pyproj.CRS(crs).is_projected:  # straight sides bend in longitude and latitude
            shapes = shapely.segmentize(shapes, max(east - west, north - south) / 100)
        shapes = shapely.transform(shapes, lambda xy: np.column_stack(project(*xy.T)))
    west, south, east, north = shapely.total_bounds(shapes)
    if not (-90.001 <= south <= north <= 90.001 and -360 <= west <= east <= 360):
        raise GridError(
            f"The shapes of {file} span {west:g} to {east:g} and {south:g} to {north:g}, which are "
            "not degrees. Give their coordinate system, as in crs='EPSG:32632'."
        )
    return shapes
