"""Lays the fields of GRIB files out as arrays, one Dataset for each variable.

What a field means is in ``providers``. cfgrib's layout is not used, because it needs one kind of
level in a file, and forgets when a total began and whether a field is a probability.
"""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.errors import IntervalError
from xdownscale.fields import times
from xdownscale.fields.intervals import interval_coords
from xdownscale.fields.quantities import QUANTITIES, standard_spelling
from xdownscale.io.combining import unit_factors
from xdownscale.io.formats import CHUNK_VALUES
from xdownscale.io.grib_grids import GribGrid, read_grid
from xdownscale.io.grib_messages import Place, grib_field, grib_fields, require_whole_grib
from xdownscale.providers.grib import cell_methods, describe_field, tell_apart
from xdownscale.providers.wmo_grib import GribField

_STEP_TYPES = {"sum": "accum", "mean": "avg", "minimum": "min", "maximum": "max"}
_KEPT_KEYS = ("paramId", "shortName", "typeOfLevel", "gridType", "iDirectionIncrementInDegrees")
_NOT_SMOOTH = re.compile(r"(?i)table|degree|^~$|numeric|dimensionless")  # units of classes, angles


@dataclass(frozen=True, slots=True)
class _Message:
    """One field: what it is, where it is stored, and a digest of its grid."""

    field: GribField
    path: Path
    place: Place
    grid: str


def open_grib(paths: list[Path], wanted: Callable[[str], bool], init_time: Any) -> list[xr.Dataset]:
    """One Dataset for each variable whose name is ``wanted``, or for the first if none is.

    They are series if every field is an analysis, and otherwise forecasts. Of several runs,
    ``init_time`` chooses one.
    """
    seen: dict[Any, Any] = {}
    messages = [message for path in paths for message in _scan(path, seen)]
    tell_apart([message.field for message in messages])
    series = all(m.field.analysis or not m.field.end for m in messages)
    if init_time is not None and not series:
        run = times.seconds(times.parse_date(init_time))
        messages = [message for message in messages if message.field.init == run] or messages
    variables = defaultdict(list)
    for message in messages:
        variables[message.field.name].append(message)
    grids: dict[str, GribGrid] = {}
    parts = []
    for name in [name for name in variables if wanted(name)] or list(variables)[:1]:
        on_grid = defaultdict(list)
        for message in _one_span(variables[name]):
            if message.grid not in grids:
                with grib_field(message.path, message.place) as keys:
                    grids[message.grid] = read_grid(keys)
            on_grid[grids[message.grid].corners].append(message)
        parts += [_variable(group, grids, series=series) for group in on_grid.values()]
    return parts


def _scan(path: Path, seen: dict[Any, Any]) -> list[_Message]:
    messages = []
    with grib_fields(path) as fields:
        for place, keys in fields:
            keys.share(seen)
            if field := describe_field(keys):
                messages.append(_Message(field, path, place, keys("md5GridSection")))
    require_whole_grib(path)
    return messages


def _one_span(messages: list[_Message]) -> list[_Message]:
    """One period for each step, where a file has several, as the GFS has for rain.

    The shortest are kept, unless they leave gaps between the steps; then the longest are.
    """
    starts: dict[tuple[int, int], set[int]] = defaultdict(set)
    for message in messages:
        starts[message.field.init, message.field.end].add(message.field.start)
    ends = sorted({end for _, end in starts})
    before = dict(zip(ends[1:], ends, strict=False))
    gaps = any(max(held) > before.get(end, end) for (_, end), held in starts.items())
    choose = min if gaps else max
    return [m for m in messages if m.field.start == choose(starts[m.field.init, m.field.end])]


def _variable(messages: list[_Message], grids: dict[str, GribGrid], *, series: bool) -> xr.Dataset:
    fields, grid = [message.field for message in messages], grids[messages[0].grid]
    first, along = fields[0], "time" if series else "lead_time"
    init, start, end = np.array([(field.init, field.start, field.end) for field in fields]).T
    # A value is stamped at the end of its period, but a month on its first day.
    lead = start if all(field.is_months for field in fields) and not _run_on(fields) else end
    labels = {
        "init_time": times.dates(0 * init if series else init),
        "member": np.array([field.member or 0 for field in fields]),
        along: times.dates(init + lead) if series else times.timedeltas(lead),
        first.surface: np.array([field.level for field in fields]),
    }
    coords, places = dict(grid.coords), {}
    for dim, held in labels.items():
        axis, places[dim] = np.unique(held, return_inverse=True)
        coords[dim] = xr.Variable(dim, axis)
    pressure = first.surface == "level"
    coords[first.surface].attrs = {"units": "hPa"} if pressure else {"positive": "up"}

    attrs, global_attrs = _attrs(messages[0])
    if (end > start).any():
        period = _step_periods(first.name, places[along], start - lead, end - lead)
        coords |= interval_coords(first.name, coords[along], *period)
    if coords[first.surface].size == 1 and not pressure:
        attrs["GRIB_level"] = first.level
    table = _message_table(messages, list(places.values()), [coords[dim].size for dim in labels])
    values = _lazy_fields(table, messages, grids)
    data = xr.Dataset({first.name: ((*labels, *grid.sizes), values, attrs)}, coords, global_attrs)
    single = [dim for dim in labels if data.sizes[dim] == 1 and dim not in (along, "level")]
    return data.squeeze(single).drop_vars([dim for dim in single if dim != "init_time" or series])


def _attrs(message: _Message) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes of a field's variable, and of its Dataset."""
    field = message.field
    with grib_field(message.path, message.place) as keys:
        attrs = {
            "long_name": ", ".join([keys("name", field.name), *field.products]).replace("_", " "),
            "standard_name": None if field.products else keys("cfName"),
            "units": field.units,
            "cell_methods": cell_methods(field),
            "GRIB_stepType": _STEP_TYPES.get(str(field.statistic), "instant"),
            **{f"GRIB_{key}": keys(key) for key in _KEPT_KEYS},
        }
        origin = {f"GRIB_{key}": keys(key) for key in ("edition", "centre")}
        origin["institution"] = keys("centreDescription", "unknown")
    stated = {key: value for key, value in attrs.items() if value not in (None, "unknown")}
    return {"GRIB_typeOfLevel": field.surface} | stated, origin


def _step_periods(name: str, steps: Array, start: Array, end: Array) -> Array:
    """The start and the end of each step's period, which every run and member must share."""
    by_step = np.zeros((2, steps.max() + 1))
    by_step[:, steps] = start, end
    if (by_step[:, steps] != [start, end]).any():
        raise IntervalError(
            f"{name!r} covers different intervals in different runs or members, as months of "
            "different lengths do. Open them apart, or choose a run with init_time=."
        )
    return by_step


def _run_on(fields: list[GribField]) -> bool:
    """Whether some of a run's periods begin together, so that one includes another."""
    periods = {(field.init, field.start, field.end) for field in fields}
    return len({period[:2] for period in periods}) < len(periods)


def _message_table(messages: list[_Message], places: list[Array], shape: list[int]) -> Array:
    """The message of each run, member, step and level; None where there is none."""
    require_memory(
        8 * math.prod(shape),
        f"The index of {messages[0].field.name!r} over all its runs, members, steps and levels",
        "Open fewer files at a time.",
    )
    table = np.full(shape, None, object)
    for message, place in zip(messages, zip(*places, strict=True), strict=True):
        if table[place] is None:
            table[place] = message
        else:
            _require_same(table[place], message)
    return table


def _stored_values(message: _Message) -> Array:
    with grib_field(message.path, message.place) as keys:
        return keys.array("values")


def _require_same(one: _Message, other: _Message) -> None:
    """Providers repeat some fields. Two that differ cannot both be kept."""
    if np.array_equal(_stored_values(one), _stored_values(other), equal_nan=True):
        return
    field = one.field
    problem = (
        f"{field.name!r} occurs twice for {np.datetime64(field.init + field.end, 's')}, with "
        f"different values, in {one.path} and {other.path}."
    )
    if standard_spelling(field.name) in QUANTITIES or one.path != other.path:
        raise IntervalError(f"{problem} Open only one of the two.")
    warnings.warn(f"{problem} The first is kept.", stacklevel=2)


def _lazy_fields(table: Array, messages: list[_Message], grids: dict[str, GribGrid]) -> Any:
    """A dask array of the ``messages`` as ``table`` lays them out, in the units of the first."""
    import dask.array

    first, shape = messages[0].field, tuple(grids[messages[0].grid].sizes.values())
    stated = {message.field.units for message in messages}
    factors = {units: unit_factors(first.name, units, first.units) for units in stated}
    smooth = first.statistic != "sum" and not _NOT_SMOOTH.search(first.units)
    rows = max(1, CHUNK_VALUES // math.prod(shape))
    chunks = (1, 1, rows, max(1, rows // table.shape[2]))
    lookup = dask.array.from_array(table, chunks=chunks, name=False)
    return lookup.map_blocks(
        partial(_decode_block, grids, factors, shape, smooth),
        name=f"grib-{lookup.name}",
        new_axis=list(range(table.ndim, table.ndim + len(shape))),
        chunks=(*lookup.chunks, *((size,) for size in shape)),
        meta=np.empty((0,) * (table.ndim + len(shape)), np.float32),
    )


def _decode_block(
    grids: dict[str, GribGrid],
    factors: dict[str, tuple[float, float]],
    shape: tuple[int, ...],
    smooth: bool,
    table: Array,
) -> Array:
    values = np.full((*table.shape, *shape), np.nan, np.float32)
    for index, message in np.ndenumerate(table):
        if message is not None:
            scale, offset = factors[message.field.units]
            placed = grids[message.grid].place(_stored_values(message), smooth=smooth)
            values[index] = placed if (scale, offset) == (1, 0) else placed * scale + offset
    return values
