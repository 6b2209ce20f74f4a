"""Latitude and longitude of grids that give only their own axes and a CRS."""

import json
import math
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array, require
from xdownscale.checks import require_memory
from xdownscale.errors import GridError, UnitsError
from xdownscale.fields import units
from xdownscale.grids import sphere

_BYTES_PER_POINT = 80  # the axes, the positions, and their copies
_AXES = {
    "y": ("projection_y_coordinate", "grid_latitude", "yc", "y", "rlat", "northing"),
    "x": ("projection_x_coordinate", "grid_longitude", "xc", "x", "rlon", "easting"),
}

Variables = Mapping[Any, xr.Variable]


def find_crs(variables: Variables) -> Hashable | None:
    """The name of the variable that describes the coordinate system, if there is one."""
    for name, variable in variables.items():
        if variable.ndim <= 1 and {"grid_mapping_name", "crs_wkt"} & set(variable.attrs):
            return name
    return None


def _axis(variables: Variables, which: str) -> Hashable | None:
    for label in _AXES[which]:
        for name, variable in variables.items():
            if label in (variable.attrs.get("standard_name"), str(name).lower()):
                return name
    return None


def geographic_axis(variables: Variables, which: str) -> Hashable | None:
    """The name of the ``"y"`` or ``"x"`` axis, if the CRS says that it is in plain degrees."""
    crs = find_crs(variables)
    attrs = {} if crs is None else variables[crs].attrs
    plain = (
        attrs.get("grid_mapping_name") == "latitude_longitude"
        and not attrs.get("longitude_of_prime_meridian")
        and '"grad"' not in attrs.get("crs_wkt", "")
    )
    return _axis(variables, which) if plain else None


def unproject(variables: Variables) -> tuple[xr.Variable, xr.Variable] | None:
    """The latitude and longitude of a rotated or projected grid; None if it is neither."""
    crs, y, x = find_crs(variables), _axis(variables, "y"), _axis(variables, "x")
    if crs is None or y is None or x is None:
        return None
    sizes = {**variables[y].sizes, **variables[x].sizes}
    points = math.prod(sizes.values())
    require_memory(
        points * _BYTES_PER_POINT,
        f"Working out the positions of the projected grid's {points:,} points",
        "Cut it or make it coarser first, with gdalwarp or xarray's isel and coarsen.",
    )
    attrs = {key: np.asarray(value).tolist() for key, value in variables[crs].attrs.items()}
    axes = [variables[name].set_dims(list(sizes)).values.astype(np.float64) for name in (y, x)]
    lat, lon = _unprojected(
        json.dumps(attrs, default=str),
        str(variables[x].attrs.get("units", "")),
        *((values.tobytes(), values.shape) for values in axes),
    )
    return xr.Variable(list(sizes), lat.copy()), xr.Variable(list(sizes), lon.copy())


@lru_cache(maxsize=2)
def _unprojected(
    description: str, stated: str, *axes: tuple[bytes, tuple[int, ...]]
) -> tuple[Array, Array]:
    attrs = json.loads(description)
    y, x = (np.frombuffer(raw).reshape(shape) for raw, shape in axes)
    if "grid_north_pole_latitude" in attrs:
        return _unrotate(y, x, attrs)
    pyproj = require("pyproj", "geo")
    try:
        crs = pyproj.CRS.from_cf(attrs)
        to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    except (pyproj.exceptions.ProjError, KeyError) as error:
        raise GridError(
            f"The grid's coordinate system cannot be read ({error}). Give the data 2-D 'lat' and "
            "'lon', or a CRS with data.rio.write_crs('EPSG:32632')."
        ) from error
    scale = 1.0
    if crs.is_projected and stated:
        try:
            scale = units.value_in(f"1 {stated}", "m") / crs.axis_info[0].unit_conversion_factor
        except UnitsError:  # the CRS's own unit, such as the US survey foot
            scale = 1.0
    lon, lat = to_degrees.transform(*np.broadcast_arrays(x * scale, y * scale))
    return np.where(np.isfinite(lat), lat, np.nan), np.where(np.isfinite(lon), lon, np.nan)


def _unrotate(lat: Array, lon: Array, attrs: dict[str, Any]) -> tuple[Array, Array]:
    pole = np.radians(float(attrs["grid_north_pole_latitude"]))
    x, y, z = sphere.unit_vectors(lat, lon - float(attrs.get("north_pole_grid_longitude", 0)))
    tilted = [x * np.sin(pole) - z * np.cos(pole), y, x * np.cos(pole) + z * np.sin(pole)]
    lat, lon = sphere.to_degrees(np.stack(tilted))
    return lat, (lon + float(attrs["grid_north_pole_longitude"])) % 360 - 180
