"""Recognises the quantities in a data set, and gives them their standard names."""

import difflib
import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import InputError, MissingVariableError, choices
from xdownscale.fields import marks, times
from xdownscale.fields.conventions import LEVEL_ATTRS
from xdownscale.fields.coverage import coverage_name
from xdownscale.fields.intervals import interval_names, stated_statistic
from xdownscale.fields.quantities import (
    QUANTITIES,
    at_height,
    extremes_of,
    flat_name,
    identify,
    is_on_levels,
    quantity_of,
    split_level,
)
from xdownscale.providers import era5


def recognise(data: xr.Dataset, names: Mapping[str, str]) -> dict[Hashable, str]:
    """Map each variable that is a known quantity to its standard or flat (``t850``) name.

    Where several could be one quantity, ``names`` wins, then the standard name itself, then a
    known name, then the CF ``standard_name``; the others pass through.
    """
    return recognise_together([data], names)[0]


def recognise_together(
    parts: list[xr.Dataset], names: Mapping[str, str]
) -> list[dict[Hashable, str]]:
    """:func:`recognise` for the parts of one data set, so that each quantity is found once."""
    claims: dict[str, dict[Hashable, int]] = {}
    for data in parts:
        heights = [k for k in data.coords if identify(k) == "elevation"]
        for key in [*data.data_vars, *(key for key in heights if key not in data.dims)]:
            if claim := _claim(data, key, names):
                claims.setdefault(claim[1], {})[key] = claim[0]
    found = {}
    for quantity, ranks in claims.items():
        best = [key for key, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) > 1:
            raise InputError(
                f"Each of {best} could be {quantity!r}. Choose one with "
                f"names={{{best[0]!r}: {quantity!r}}}, to open_dataset or standardize."
            )
        found[best[0]] = quantity
    return [{key: new for key, new in found.items() if key in data.variables} for data in parts]


def _claim(data: xr.Dataset, key: Hashable, names: Mapping[str, str]) -> tuple[int, str] | None:
    name, variable = str(key), data.variables[key]
    if name in names:
        return 0, names[name]
    if name in QUANTITIES and marks.is_count(variable):
        raise InputError(
            f"{name!r} holds {variable.dtype} values under the labels of "
            f"{QUANTITIES[name].long_name}, as a comparison or a count does. Give it its own, with "
            ".drop_attrs(deep=False).rename('days'); or, if it is the quantity, use .astype(float)."
        )
    if variable.dtype.kind not in "iuf" or (name in names.values() and name not in QUANTITIES):
        return None
    if flat := split_level(name):
        return 2, flat_name(*flat)
    layered, on_pressure = any(_is_vertical(data, dim) for dim in variable.dims), False
    if "level" in data.coords and (level := data.variables["level"]).attrs.get("units") == "hPa":
        on_pressure = "level" in variable.dims or not (layered or level.ndim)
    height, labels = _height(data, variable), [(2, name)]
    # GRIB gives a standard name to the skin's temperature too, and xarray to whatever is derived.
    if "GRIB_typeOfLevel" not in variable.attrs and not marks.is_renamed(name, variable.attrs):
        labels.append((3, str(variable.attrs.get("standard_name", ""))))
    for rank, label in labels:
        surface, upper = None if layered else identify(label), identify(label, on_levels=True)
        if surface and (statistic := stated_statistic(variable.attrs)) in ("minimum", "maximum"):
            surface = extremes_of(surface).get(statistic, surface)
        if upper and on_pressure:
            return (1 if upper == name else rank), upper
        if upper and height is not None and not layered and upper != "z":
            found = at_height(upper, height)
            surface = surface if found == "t2m" and surface else found
        if surface:
            gives_way = name.lower() in QUANTITIES[surface].kept_names.split()
            return (1 if surface == name else rank + gives_way), surface
        if upper == "z" and not layered and _is_ground(data, variable):
            return rank + 2, "elevation"
        if upper:  # on a level that the file does not name, so not the 2 m quantity
            return None
    return None


def _is_vertical(data: xr.Dataset, dim: Hashable) -> bool:
    return dim in ("level", "lev") or (
        dim in data.coords and "positive" in data.variables[dim].attrs
    )


def _height(data: xr.Dataset, variable: xr.Variable) -> float | None:
    """The one height above the ground that a variable is at, if the file says."""
    if stated := re.fullmatch(r"([\d.]+) m", str(variable.attrs.get("level_desc"))):
        return float(stated[1])
    if variable.attrs.get("GRIB_typeOfLevel", "heightAboveGround") != "heightAboveGround":
        return None
    for key in ("height", "heightAboveGround"):
        if key in data.coords and not (at := data.variables[key]).ndim and "positive" in at.attrs:
            return float(at)
    return None


def _is_ground(data: xr.Dataset, variable: xr.Variable) -> bool:
    """Whether a geopotential with no level is the ground's, rather than one level's."""
    kind = variable.attrs.get("GRIB_typeOfLevel", variable.attrs.get("level_desc"))
    if kind is not None:
        return str(kind).lower() == "surface"
    return times.time_axis(data) is None or era5.is_ground(data, variable)


def check_names(parts: list[xr.Dataset], names: Mapping[str, str]) -> None:
    """Refuse a ``names`` option that points at nothing."""
    held = {str(key) for data in parts for key in (*data.variables, *data.dims)}
    for old, new in names.items():
        if old not in held:
            raise MissingVariableError(
                f"names= maps your name to ours, but the data has no {old!r}. {choices(old, held)}"
            )
        field = any(old in data.data_vars for data in parts)
        alike = [name for name in QUANTITIES if abs(len(name) - len(new)) < 2]
        mistyped = identify(new) or difflib.get_close_matches(new, alike, 1, 0.65)
        known = new in ("lat", "lon", "time") or quantity_of(new) in QUANTITIES
        if field and mistyped and not known:
            raise InputError(
                f"names= gives {new!r}, which is close to a quantity's name but is not it. "
                f"{choices(new, QUANTITIES)} For any other variable, give a name unlike these."
            )


def rename_variables(data: xr.Dataset, found: Mapping[Hashable, str]) -> xr.Dataset:
    """Rename recognised variables, with their interval coordinates and their coverage."""
    moves: dict[Hashable, str] = {old: new for old, new in found.items() if old != new}
    for old, new in list(moves.items()):
        if new in data.variables and new not in moves:
            moves[new] = f"{new}_original"
        for before, after in zip(_companions(old), _companions(new), strict=True):
            if before in data.coords and after not in data.coords:
                moves[before] = after
    return data.rename_vars(moves) if moves else data


def _companions(name: Hashable) -> list[str]:
    return [*interval_names(name), coverage_name(name)]


def stack_levels(data: xr.Dataset, flat: list[str]) -> xr.Dataset:
    """Gather flat names such as ``t850`` on ``level``; a level that a quantity lacks is missing."""
    layers: dict[Hashable, dict[Any, xr.Variable]] = {}
    held = data.variables["level"].values.ravel().tolist() if "level" in data.coords else []
    for key, variable in data.data_vars.variables.items():
        if "level" in variable.dims:
            layers[key] = {level: variable.isel(level=i) for i, level in enumerate(held)}
        elif held and "level" not in data.dims and is_on_levels(key):
            layers[key] = {held[0]: variable}
    rest = data.drop_vars([*layers, *flat, "level"], errors="ignore")
    for name in flat:
        quantity, level = split_level(name) or ("", 0)
        layers.setdefault(quantity, {})[level] = data.variables[name]
        for own, shared in zip(interval_names(name), interval_names(quantity), strict=True):
            if own in rest.coords:
                rest = rest.drop_vars([own]).assign_coords({shared: data.variables[own]})
    levels = sorted({level for found in layers.values() for level in found})
    stacks = {}
    for key, found in layers.items():
        sizes = {dim: size for layer in found.values() for dim, size in layer.sizes.items()}
        arrays = {level: layer.set_dims(sizes).data for level, layer in found.items()}
        first, nan = next(iter(arrays.values())), np.float32("nan")
        stack = np.stack([arrays[level] if level in arrays else first * nan for level in levels])
        stacks[key] = xr.Variable(("level", *sizes), stack, next(iter(found.values())).attrs)
    return rest.assign_coords(level=("level", levels, LEVEL_ATTRS)).assign(stacks)
