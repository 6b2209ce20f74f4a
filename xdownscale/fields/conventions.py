"""The last step of every verb: a result's history, and what CF asks of it and of its file."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from xdownscale._version import __version__
from xdownscale.fields import marks
from xdownscale.fields.containers import Data, like_input
from xdownscale.fields.spec import is_difference

CONVENTIONS = "CF-1.11"
LAT_ATTRS = {"units": "degrees_north", "standard_name": "latitude"}
LON_ATTRS = {"units": "degrees_east", "standard_name": "longitude"}
LEVEL_ATTRS = {"units": "hPa", "standard_name": "air_pressure", "positive": "down"}
_DEGREES = "EPSG:4326"  # for rioxarray, which reads it where there is no grid mapping
_NUMBERS = {
    "lat": LAT_ATTRS,
    "latitude": LAT_ATTRS,
    "lon": LON_ATTRS,
    "longitude": LON_ATTRS,
    "member": {"standard_name": "realization", "units": "1"},
}
Result = TypeVar("Result", xr.Dataset, xr.DataArray)
_PACKING = ("dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_ZARR_CHUNKS = ("chunks", "shards")
_SIGNS = ("dtype", "scale_factor", "add_offset", *_ZARR_CHUNKS)


def verb_result(result: xr.Dataset, step: str | None, *, source: xr.Dataset, like: Data) -> Data:
    """The exit of a verb whose entry gave ``source`` for the caller's argument ``like``.

    The result keeps the source's attributes and history, with ``step`` added, and is a DataArray
    if the caller gave one and it has one variable.
    """
    return like_input(add_cf_metadata(result, source.attrs, step), like)


def add_cf_metadata(result: Result, attrs: Mapping[Any, Any], step: str | None) -> Result:
    """A copy with the global ``attrs``, and with ``step`` added to their ``history``.

    No clock time is recorded, so reruns are equal. Attributes that are there already stay.
    """
    result = result.copy(deep=False)
    lines = [str(attrs["history"])] if attrs.get("history") else []
    if step or (not lines and isinstance(result, xr.Dataset)):
        lines.append(f"xdownscale {__version__}: {step or 'standardize'}")
    history = {"history": "\n".join(lines)} if lines else {}
    fields: dict[Any, xr.Variable]
    if isinstance(result, xr.Dataset):
        title = {"title": "Made with xdownscale"}
        result.attrs = {**title, **attrs, "Conventions": CONVENTIONS, **history}
        fields = dict(result.data_vars.variables)
    else:
        result.attrs, fields = {**result.attrs, **history}, {result.name: result.variable}
    coords: dict[Any, xr.Variable] = dict(result.coords.variables)
    for name, coordinate in coords.items():
        _describe(str(name), coordinate)
    marks.mark(fields, coords)
    described = any(
        "grid_mapping_name" in x.attrs or "crs_wkt" in x.attrs
        for x in (*fields.values(), *coords.values())
    )
    for field in fields.values():
        if field.attrs.get("crs") == _DEGREES:
            del field.attrs["crs"]
        if not described and field.dims[-2:] in (("lat", "lon"), ("latitude", "longitude")):
            field.attrs.setdefault("crs", _DEGREES)
        if field.attrs.get("standard_name") == "air_temperature":
            kind = "difference" if is_difference(field.attrs) else "on_scale"
            field.attrs.setdefault("units_metadata", f"temperature: {kind}")
    return result


def _describe(name: str, coordinate: xr.Variable) -> None:
    kind, wanted = coordinate.dtype.kind, {}
    if name in ("time", "valid_time"):
        wanted = {"standard_name": "time"}
    elif kind in "iuf":
        wanted = dict(_NUMBERS.get(name, {}))
    if kind == "M":
        wanted["units_metadata"] = "leap_seconds: unknown"
    coordinate.attrs = {**wanted, **coordinate.attrs}
    if coordinate.dims == (name,):
        if not {"standard_name", "long_name"} & coordinate.attrs.keys():
            coordinate.attrs["long_name"] = name.replace("_", " ")
        # CF allows an axis no missing values, and labels only as an array of characters.
        if kind == "f":
            coordinate.encoding["_FillValue"] = None
        elif coordinate.size and isinstance(coordinate.values[0], str):
            coordinate.encoding = {"dtype": "S1"}


def provenance(inputs: Mapping[str, xr.Dataset]) -> dict[str, Any]:
    """What a result repeats of its inputs: their histories, members' meaning and coarsening."""
    lines, notes = [], []
    for label, data in inputs.items():
        # A DataArray's history is among its own attributes.
        found = (one.attrs["history"] for one in (data, *data.values()) if "history" in one.attrs)
        prefix = f"{label}: " if len(inputs) > 1 else ""
        lines += [prefix + line for line in str(next(found, "")).splitlines()]
        if "member" in data.coords and "comment" in data["member"].attrs:
            notes.append(str(data["member"].attrs["comment"]))
    comment = {"comment": " ".join(dict.fromkeys(notes))} if notes else {}
    parts = [part.attrs for data in inputs.values() for part in (data, *data.values())]
    factors = [attrs["coarsened_by"] for attrs in parts if "coarsened_by" in attrs]
    coarsened = {"coarsened_by": factors[0]} if factors else {}
    return {"history": "\n".join(lines), **comment, **coarsened}


def without_packing(data: xr.Dataset) -> xr.Dataset:
    """``data`` with no encoding that could change its values, or fail, when it is saved.

    Data joined from several files has the encoding of the first, whose integers may overflow.
    """
    if all(variable.encoding.keys().isdisjoint(_SIGNS) for variable in data.variables.values()):
        return data
    data = data.copy()
    for variable in data.variables.values():
        encoding = {k: v for k, v in variable.encoding.items() if k not in _ZARR_CHUNKS}
        stored = encoding.get("dtype", variable.dtype)
        scaled = "scale_factor" in encoding or "add_offset" in encoding
        if variable.dtype.kind in "iuf" and (scaled or stored != variable.dtype):
            for key in {"valid_range", "valid_min", "valid_max"} & variable.attrs.keys():
                limits = np.asarray(variable.attrs[key])
                if limits.dtype.kind in "iu":  # CF gives these in the packed units
                    limits = limits * encoding.get("scale_factor", 1)
                    limits = limits + encoding.get("add_offset", 0)
                    variable.attrs[key] = limits.astype(variable.dtype)
            encoding = {k: v for k, v in encoding.items() if k not in _PACKING}
        elif "dtype" in encoding and ("calendar" in encoding or variable.dtype.kind in "mM"):
            encoding["dtype"] = stored if stored == np.int64 else np.dtype(np.float64)
        variable.encoding = encoding
    return data
