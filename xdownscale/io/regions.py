"""Reads catchments and districts from GeoJSON, shapefiles and GeoPackages."""

import json
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from xdownscale._support import require
from xdownscale.errors import GridError, InputError, choices
from xdownscale.grids.outlines import valid_outline
from xdownscale.io.formats import contents, unzip
from xdownscale.io.paths import Source, one_path

Feature = tuple[dict[str, Any], Any]  # its properties and its shapely geometry
_SUFFIXES = (".shp", ".gpkg", ".geojson", ".json", ".kml", ".gml", ".fgb", ".gdb")
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RuntimeError)


def read_regions(
    path: Source, *, name: str | None = None, crs: Any = None, layer: str | None = None
) -> dict[Any, Any]:
    """Read polygons, as a mapping of name to shapely geometry in longitude and latitude.

    Parameters
    ----------
    path
        GeoJSON, a shapefile or a GeoPackage; or a zip or a folder that holds one.
    name
        The property that names each region; shapes that share a name are joined. By default the
        property called ``name``, or the only text that tells the shapes apart.
    crs
        The coordinate system of the shapes, such as ``"EPSG:32632"``, if the file does not say.
    layer
        The layer to read from a file that has several, or the file from a zip that has several.

    Returns
    -------
    dict
        Valid polygons by name. One that crosses 180 degrees is cut there.

    Examples
    --------
    >>> import pathlib, tempfile, xdownscale as xd
    >>> file = pathlib.Path(tempfile.mkdtemp(), "basins.geojson")
    >>> _ = file.write_text('''{"type": "Feature", "properties": {"name": "Reno"}, "geometry":
    ...     {"type": "Polygon", "coordinates": [[[11, 44], [12, 44], [12, 45], [11, 44]]]}}''')
    >>> xd.read_regions(file)["Reno"].bounds
    (11.0, 44.0, 12.0, 45.0)
    """
    shapely, source = require("shapely", "geo"), one_path(path)
    file, layer = _shape_file(source, layer)
    try:
        is_json = file.suffix.lower() in (".geojson", ".json")
        with np.errstate(invalid="ignore"):  # a vertex that is no number is named below
            features, stated = _geojson(file) if is_json else _other_formats(file, layer)
    except InputError:
        raise
    except (*_UNREADABLE, shapely.errors.ShapelyError) as error:
        raise InputError(
            f"Cannot read shapes from {source} ({error}). Expected a whole GeoJSON file, shapefile "
            "or GeoPackage, with a number for every vertex."
        ) from error
    blank = [number for number, (_, shape) in enumerate(features, 1) if shape is None]
    features = [(properties, shape) for properties, shape in features if shape is not None]
    if blank and features:
        warnings.warn(
            f"The features {blank} of {source} have no shape, and are left out.", stacklevel=2
        )
    no_polygons = InputError(
        f"{source} has no shapes, or some are points or lines. Expected polygons."
    )
    if not features or any(shapely.get_dimensions(shape) < 2 for _, shape in features):
        raise no_polygons
    labels = _region_names([properties for properties, _ in features], name, file)
    for label, (_, shape) in zip(labels, features, strict=True):
        if not np.isfinite(shapely.get_coordinates(shape)).all():
            raise GridError(f"{label!r} in {source} has a vertex that is not a number. Correct it.")
    groups: dict[Any, list[Any]] = {}
    shapes = _in_degrees([shape for _, shape in features], crs or stated, source)
    for label, shape in zip(labels, map(valid_outline, shapes), strict=True):
        if not shape.area:
            raise no_polygons
        groups.setdefault(label, []).append(shape)
    return {
        k: parts[0] if len(parts) == 1 else shapely.union_all(parts) for k, parts in groups.items()
    }


def _shape_file(source: Path, layer: str | None) -> tuple[Path, str | None]:
    """The file of shapes that a path is or holds, and the layer still to be chosen in it."""
    files = list(_shape_files(source)) if _is_container(source) else [source]
    files = [file for file in files if file.suffix.lower() != ".json"] or files  # often metadata
    if not files:
        raise InputError(f"{source} holds no shapes. Expected one of {', '.join(_SUFFIXES)} in it.")
    if files != [source] and len(named := [file for file in files if file.stem == layer]) == 1:
        return named[0], None
    if len(files) > 1:
        raise InputError(
            f"Say which file of {source} to read, with layer=, or unpack it. "
            f"{choices(layer, [file.stem for file in files])}"
        )
    return files[0], layer


def _is_container(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".zip" or (path.is_dir() and suffix != ".gdb")


def _shape_files(container: Path) -> Iterator[Path]:
    for path in contents(container if container.is_dir() else unzip(container)):
        if _is_container(path):
            yield from _shape_files(path)
        elif path.suffix.lower() in _SUFFIXES:
            yield path


def _geojson(file: Path) -> tuple[list[Feature], Any]:
    """Not through GDAL, which changes properties: 7 beside a null becomes 7.0, and text a date."""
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


def _region_names(rows: list[dict[str, Any]], name: str | None, file: Path) -> list[Any]:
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
