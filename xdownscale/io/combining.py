"""Joins the parts of a record that is spread over files.

Each variable's parts are joined before it is put in the standard form, because running totals
and the spacing of stamps carry on from one file to the next.
"""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import GridError, IntervalError, UnitsError
from xdownscale.fields import intervals, times, units
from xdownscale.fields.containers import along_too
from xdownscale.fields.intervals import intervals_held
from xdownscale.fields.quantities import QUANTITIES, identify, quantity_named, standard_spelling
from xdownscale.fields.spec import is_difference
from xdownscale.fields.times import DAY, HOUR
from xdownscale.fields.timing import time_bounds
from xdownscale.grids.grid import Grid
from xdownscale.ops.align import match_points
from xdownscale.ops.coordinates import standard_coordinates, with_valid_time

_ALONG = ("init_time", "member", "level", "lead_time", "time")
_LOOSE: dict[str, Any] = {"compat": "override", "join": "outer", "combine_attrs": "override"}


def records(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    """One Dataset for each set of variables that lie in the same files, on one grid.

    An amount and its rate stay apart, since only the standard form relates them.
    """
    if len(parts) == 1:
        return parts
    parts = _on_one_axis(_on_one_grid(parts))
    holders: dict[tuple[Hashable, bool], list[int]] = defaultdict(list)
    for number, part in enumerate(parts):
        for name in part.data_vars:
            if name != time_bounds(part):
                holders[name, _is_rate(name, part)].append(number)
    groups: dict[tuple[int, ...], list[Hashable]] = defaultdict(list)
    for (name, _), numbers in holders.items():
        groups[tuple(numbers)].append(name)
    return [
        _join([_subset(parts[number], names, parts[numbers[0]]) for number in numbers])
        for numbers, names in groups.items()
    ]


def _is_rate(name: Hashable, part: xr.Dataset) -> bool:
    quantity = quantity_named(standard_spelling(str(name)))
    if quantity.is_amount and (stated := part.variables[name].attrs.get("units")):
        with suppress(UnitsError):
            return not units.conversion_between(str(stated), quantity.units)
    return False


def _on_one_grid(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    if not all("lat" in part.coords for part in parts):
        return parts
    grids = [Grid.of(part) for part in parts]
    moved = []
    for part, grid in zip(parts, grids, strict=True):
        try:
            if grid.size != grids[0].size:
                raise GridError("the sizes differ")
            moved.append(part if grid == grids[0] else match_points(part, parts[0]))
        except GridError:
            raise GridError(
                f"The files lie on different grids: {grids[0]}, and {grid}. Open them apart and "
                "regrid one, or choose with variables=. Join tiles first, with gdalbuildvrt; "
                "of a moving nest, take one time with time=."
            ) from None
    return moved


def _on_one_axis(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    """Beside forecasts, a single analysis is lead 0."""
    stamps = [times.valid_times(part) for part in parts]
    if len({getattr(s.values.flat[0], "calendar", "") for s in stamps if s is not None}) > 1:
        raise IntervalError(
            "The files have different calendars, or dates beyond 2262. Open them with "
            "xarray.open_mfdataset and a cftime decoder, or apart, and use convert_calendar."
        )
    if not any("lead_time" in part.coords for part in parts):
        return parts
    series = [times.time_axis(part) == "time" for part in parts]
    if any(dated and part["time"].size > 1 for part, dated in zip(parts, series, strict=True)):
        raise IntervalError("Some of the files hold forecasts and some a series. Open them apart.")
    return [
        standard_coordinates(part, part["time"].values.flat[0]) if dated else part
        for part, dated in zip(parts, series, strict=True)
    ]


def _subset(part: xr.Dataset, names: list[Hashable], first: xr.Dataset) -> xr.Dataset:
    """Some variables of a file, in the units that the first file gives them."""
    others = [key for key in part.data_vars if key not in names and key != time_bounds(part)]
    part = intervals.drop_unused_intervals(part.drop_vars(others))
    for name in names:
        ours, theirs = (data.variables[name].attrs for data in (part, first))
        if len({intervals.stated_statistic(attrs) for attrs in (ours, theirs)} - {None}) > 1:
            raise IntervalError(
                f"{name!r} holds {theirs['cell_methods']!r} in one file and "
                f"{ours['cell_methods']!r} in another. Open them apart."
            )
        if ours.get("units") != theirs.get("units"):
            scale, offset = unit_factors(
                name, ours.get("units"), theirs.get("units"), difference=is_difference(ours)
            )
            scaled = part.variables[name] * scale + offset
            part = part.assign({name: (scaled.dims, scaled.data, theirs)})
    return part


def unit_factors(
    name: Hashable, own: str | None, wanted: str | None, *, difference: bool = False
) -> tuple[float, float]:
    """The scale and offset that bring a variable from one file's units to another's."""
    with suppress(UnitsError):
        found = (
            units.conversion_between(own, wanted, difference=difference) if own and wanted else None
        )
        if found:
            return found
    raise UnitsError(
        f"{name!r} is in {wanted!r} in one file and {own!r} in another. Open them apart, then "
        "join them with xarray.concat."
    )


def _is_static(data: xr.Dataset, name: Hashable) -> bool:
    ground = identify(name) == "elevation"
    bounds = str(name).endswith(("_bnds", "_bounds")) and name != time_bounds(data)
    time_dims = set(data.dims) & {"time", "lead_time"}
    return ground or bounds or bool(time_dims and not time_dims & set(data.variables[name].dims))


def _join(parts: list[xr.Dataset]) -> xr.Dataset:
    """Concatenate along whichever of run, member, level and time the parts differ in."""
    if len(parts) == 1 or all(_is_static(parts[0], name) for name in parts[0].data_vars):
        return parts[0]
    numbers = [part["number"].values for part in parts if "number" in part.coords]
    if len({number.item() for number in numbers if number.size == 1}) > 1:
        parts = [part.rename(number="member") for part in parts]
    for dim in _ALONG:
        if not all(dim in part.coords for part in parts):
            continue
        groups: dict[tuple[Any, ...], list[xr.Dataset]] = defaultdict(list)
        for part in parts:
            groups[tuple(np.ravel(part[dim].values).tolist())].append(part)
        if len(groups) > 1:
            return _concat([_with_dimension(_join(group), dim) for group in groups.values()], dim)
    raise _overlap_error(parts[0], times.time_axis(parts[0]), 0)


def _with_dimension(part: xr.Dataset, dim: str) -> xr.Dataset:
    part = part.drop_vars("valid_time", errors="ignore") if "lead_time" in part.coords else part
    if dim in part.dims:
        return part
    grown = {name: along_too(part[name], dim) for name in part if not _is_static(part, name)}
    along = [dim, *(intervals_held(part) if dim in ("time", "lead_time") else ())]
    coords = {key: (dim, part[key].values[None], part[key].attrs) for key in along}
    return part.drop_vars([*grown, *along]).assign_coords(coords).assign(grown)


def _concat(parts: list[xr.Dataset], dim: str) -> xr.Dataset:
    shared = set.intersection(*(set(part.variables) for part in parts))
    if lost := {key for part in parts for key in intervals_held(part)} - shared:
        raise IntervalError(
            f"Only some of the files record {min(lost)!r}, so they were made in different ways. "
            "Open each kind apart, then join them with xarray.concat."
        )
    parts = [part.drop_vars(set(part.variables) - shared) for part in parts]
    parts.sort(key=lambda part: part[dim].values[0])
    whole = xr.concat(parts, dim, data_vars="minimal", coords="minimal", **_LOOSE)
    if (twice := whole.indexes[dim].duplicated()).any():
        raise _overlap_error(whole, dim, int(twice.argmax()))
    if not whole.indexes[dim].is_monotonic_increasing:
        whole = whole.sortby(dim)
    if dim not in ("time", "lead_time") and (keys := intervals_held(whole)):
        tables = [part[keys].reset_coords()[keys] for part in parts]
        try:
            table = xr.merge(tables, compat="no_conflicts", join="outer")
        except xr.MergeError:
            raise IntervalError(
                f"The values cover different intervals from one {dim} to another. Open them apart."
            ) from None
        whole = whole.assign_coords({key: table.variables[key] for key in keys})
    return with_valid_time(whole) if "lead_time" in whole.coords else whole


def _overlap_error(data: xr.Dataset, dim: str | None, position: int) -> IntervalError:
    names = [str(name) for name in data.data_vars if name != time_bounds(data)][:3]
    where = f" at {dim} {str(np.ravel(data[dim].values)[position])[:19]}" if dim else ""
    remedy = "If they are runs, members or scenarios, open each apart" if dim else "Give dates="
    return IntervalError(
        f"More than one file holds {', '.join(names)}{where}. {remedy}; otherwise leave the "
        "overlapping file out."
    )


def merge(groups: list[xr.Dataset]) -> xr.Dataset:
    """Standard-form variables on one time axis; each is missing at the stamps that it lacks."""
    names = [name for group in groups for name in group.data_vars]
    if len(set(names)) < len(names):  # an amount in some files, and its rate in others
        groups = records(groups)
    if len(groups) == 1:
        return groups[0]
    groups = _share_stamps([_without_stray_time(group, groups) for group in groups])
    for dim in _ALONG:  # a scalar label would be lost beside a dimension, or beside another
        held = [group[dim].values for group in groups if dim in group.coords]
        if any(values.ndim or values != held[0] for values in held):
            groups = [
                _with_dimension(group, dim)
                if dim in group.coords and (dim != "level" or _has_layers(group))
                else group.drop_vars(dim, errors="ignore")
                for group in groups
            ]
    scalars = {k for group in groups for k, v in group.coords.items() if not v.ndim}
    clashing = [
        key
        for key in scalars - set(_ALONG)
        if len({str(group[key].values) for group in groups if key in group.coords}) > 1
    ]
    groups = [group.drop_vars(["valid_time", *clashing], errors="ignore") for group in groups]
    whole = xr.merge(groups, **_LOOSE)
    axis = times.time_axis(whole)
    for group in groups:
        if axis in group.dims and group.sizes[axis] < whole.sizes[axis]:
            whole = whole.assign_coords(_padded_intervals(group, whole[axis]))
    return with_valid_time(whole) if axis == "lead_time" else whole


def _has_layers(data: xr.Dataset) -> bool:
    """Whether ``level`` belongs to a group's variables, and is not left over from a selection."""
    known = [QUANTITIES[str(name)] for name in data.data_vars if name in QUANTITIES]
    return "level" in data.dims or not known or any(quantity.on_levels for quantity in known)


def _without_stray_time(group: xr.Dataset, groups: list[xr.Dataset]) -> xr.Dataset:
    """Invariants such as the land mask come stamped with a date that means nothing."""
    axis = times.time_axis(group)
    if axis is None or (set(group.data_vars) - {"elevation"}) & set(QUANTITIES):
        return group
    stamps = times.valid_times(group)
    others = [times.valid_times(other) for other in groups if other is not group]
    longer = any(other is not None and other.size > 1 for other in others)
    only_ground = set(group.data_vars) == {"elevation"}
    if stamps is None or not (only_ground or (stamps.size == 1 and longer)):
        return group
    stale = [axis, "init_time", "valid_time", *intervals_held(group)]
    group = group.isel({axis: 0, "init_time": 0}, missing_dims="ignore")
    return group.drop_vars(stale, errors="ignore")


def _share_stamps(groups: list[xr.Dataset]) -> list[xr.Dataset]:
    """Stamp days and months by their first date, where variables stamp them at different hours."""
    dated = [group for group in groups if "time" in group.dims]
    hours = {int(times.seconds(group["time"])[0] % DAY) for group in dated}
    if len(hours) < 2:
        return groups
    moved = []
    for group in groups:
        keys = intervals_held(group) if "time" in group.dims else []
        if keys and (group[keys[1]] - group[keys[0]] >= 24).all():
            stamps = times.seconds(group["time"])
            first = (stamps + np.rint(group[keys[0]].values * HOUR).astype(np.int64)) // DAY * DAY
            shifted = {
                key: group.variables[key].copy(data=group[key].values + (stamps - first) / HOUR)
                for key in keys
            }
            group = group.assign_coords(shifted)
            group = group.assign_coords(time=times.dates(first, group["time"]))
        moved.append(group)
    return moved


def _padded_intervals(group: xr.Dataset, axis: xr.DataArray) -> dict[str, xr.Variable]:
    """Intervals for the missing values too, which never reach back past the stamp before."""
    own, stamps = times.seconds(group[axis.name]), times.seconds(axis)
    order = np.argsort(own)
    source = order[np.searchsorted(own, stamps, sorter=order).clip(max=own.size - 1)]
    room = np.where(np.isin(stamps, own), np.inf, np.diff(stamps, prepend=-np.inf))
    coords: dict[str, xr.Variable] = {}
    for name in group.data_vars:
        keys = intervals.interval_names(name)
        if keys[0] in group.coords:
            start, end = (group[key].values[source] * HOUR for key in keys)
            ahead = own[source] + start - stamps  # where the next value's own interval begins
            reach = np.minimum(room, np.where((ahead < 0) & (own[source] > stamps), -ahead, np.inf))
            start = np.where(end == 0, np.maximum(start, -reach), start)
            coords |= intervals.interval_coords(str(name), axis, start, end)
    return coords
