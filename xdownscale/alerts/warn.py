"""The ``warn`` verb."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import require
from xdownscale.alerts import thresholds
from xdownscale.alerts.conditions import with_conditions
from xdownscale.alerts.definitions import definition_of
from xdownscale.alerts.exceedance import Figure, Judge
from xdownscale.alerts.levels import LEVELS, SEVERITIES, UNKNOWN
from xdownscale.alerts.rolling import roll, source_of
from xdownscale.alerts.rules import Rule
from xdownscale.alerts.standing import with_standing
from xdownscale.alerts.steps import dated_series, time_origin
from xdownscale.alerts.wording import ABOUT_RULE, chance_name, describe_rule, reaching
from xdownscale.errors import InputError, MissingVariableError, choices
from xdownscale.fields import times
from xdownscale.fields.containers import elementwise
from xdownscale.fields.conventions import add_cf_metadata, provenance
from xdownscale.fields.spec import CALIBRATED
from xdownscale.grids.regions import Region, named_regions
from xdownscale.grids.shares import Footprint, region_footprints
from xdownscale.ops.coordinates import with_valid_time
from xdownscale.ops.crop import as_slice
from xdownscale.ops.events import require_window_memory
from xdownscale.ops.pointwise import pointwise
from xdownscale.ops.space import Space, with_neighbours_adjacent, with_terrain
from xdownscale.ops.standardize import standard_dataset

#: One rule's variables, and the stamps of its steps.
_Part = tuple[dict[str, xr.Variable], times.Seconds]
_FLAGS = {
    "flag_values": np.arange(UNKNOWN, len(LEVELS) + UNKNOWN, dtype=np.int8),
    "flag_meanings": " ".join(LEVELS),
}
_OWN_UNITS = "The units are in the coordinate value_units."
_ATTRS: dict[str, dict[str, Any]] = {
    "level": {"long_name": "warning level in force", **_FLAGS},
    "possible_level": {"long_name": "highest level that the missing data allows", **_FLAGS},
    "probability": {"units": "1"},
    "value": {"long_name": "most extreme value of the rule's statistic", "comment": _OWN_UNITS},
    "value_mildest": {"long_name": "value of the mildest member", "comment": _OWN_UNITS},
    "value_worst": {"long_name": "value of the worst member", "comment": _OWN_UNITS},
    "threshold": {"long_name": "threshold of each level", "comment": _OWN_UNITS},
    "area": {"long_name": "share of the region that reaches the threshold", "units": "1"},
    "area_bottom": {"long_name": "lowest ground that reaches the threshold", "units": "m"},
    "area_top": {"long_name": "highest ground that reaches the threshold", "units": "m"},
    "peak_lat": {"long_name": "latitude of the most extreme value", "units": "degree"},
    "peak_lon": {"long_name": "longitude of the most extreme value", "units": "degree"},
    "coverage": {"long_name": "share of the region that has complete data", "units": "1"},
    "highest_level": {"long_name": "highest warning level of the whole period", **_FLAGS},
    "status": {"long_name": "name of the highest warning level of the whole period"},
    "peak": {"long_name": "most extreme value of the whole period", "comment": _OWN_UNITS},
    "peak_limit": {
        "long_name": "value that an unbounded peak is said to pass",
        "comment": _OWN_UNITS,
    },
    "onset": {"long_name": "time at which the level is first in force"},
    "end": {"long_name": "time at which the level is last in force"},
    "valid_from": {"long_name": "start of the step"},
    "valid_to": {"long_name": "end of the step"},
}


def warn(
    data: xr.Dataset | xr.DataArray,
    rules: Rule | Sequence[Rule],
    *,
    regions: Any = None,
    day_start: times.Duration | float | None = None,
    previous: xr.Dataset | None = None,
) -> xr.Dataset:
    """Turn a forecast into warning levels, for each cell or each region.

    A level is in force during every step of a window that reaches it. A level that the known data
    reaches is issued, whatever else is missing. Otherwise the level is none only if no value of
    the missing data could change that, and unknown if some could.

    Parameters
    ----------
    data
        A forecast or a series, on a grid or at stations, with or without members.
    rules
        One `Rule` or several.
    regions
        Shapes by name, as from `read_regions`. Without them each cell or station is judged.
        Series from `aggregate` are judged as they are, and take their outlines from these.
    day_start
        The hour, in UTC, at which days begin, where daily extremes are made from ``t2m``.
    previous
        The warnings of the last run. They stand wherever this run lacks the data to lower them:
        in its gaps, and while an event is under way whose window opened before the run began.
        The variable ``standing`` then marks those steps, which keep the last run's figures.

    Returns
    -------
    xarray.Dataset
        For each rule, place and step: ``level`` (-1 unknown, 0 none, 1 yellow, 2 orange, 3 red),
        ``possible_level``, ``value`` and ``probability``, which is missing for a single run, and
        only a share of members unless the rule's ``calibrated_by`` names a model.
        Regions also have ``area``, ``coverage``, and where the event is. For the whole period:
        ``highest_level``, its name in ``status`` (not for grids), ``peak``, and the ``onset`` and
        ``end`` of each severity. It is lazy if the data is.

    Examples
    --------
    >>> import xdownscale as xd
    >>> rain = xd.Rule("tp", above={"yellow": "30 mm", "red": "90 mm"}, window="6h", min_area=0.1)
    >>> regions = {"coast": (-78, 34, -76.5, 35), "elsewhere": (-100, 34, -99, 35)}
    >>> xd.warn(xd.load_sample("florence"), rain, regions=regions)["status"].values.tolist()
    [['red', 'unknown']]
    """
    listed: list[Any] = list(rules) if isinstance(rules, list | tuple) else [rules]
    if not listed or not all(isinstance(rule, Rule) for rule in listed):
        raise InputError(
            f"Expected one or more xd.Rule, but got {rules!r}. Make them with xd.Rule."
        )
    if isinstance(data, xr.DataArray) and data.name is None:
        data = data.rename(listed[0].quantity.name)
    for rule in listed:
        thresholds.require_clear_units(rule, data)
    dataset, axis = dated_series(standard_dataset(data))
    if (width := max(rule.neighbourhood for rule in listed)) > 1:
        Space.of(dataset).require_rows("A neighbourhood")
        require_window_memory(Space.of(dataset).shape, width)
        dataset = with_neighbours_adjacent(dataset)
    space = Space.of(dataset)
    areas = None if regions is None else named_regions(regions)
    footprints = None
    if areas is not None and "region" in dataset.indexes:
        areas = _regions_of(dataset, areas)
    elif areas is not None:
        footprints = region_footprints(space.require_positions("Warning by region"), areas)

    parts = [_one_rule(dataset, axis, rule, footprints, day_start) for rule in listed]
    result, stamps = _together(parts, axis)
    labels = {k: dataset.variables[k] for k in dataset.indexes if k in result.dims}
    labels |= _times(dataset, axis, stamps) | _places(dataset, space, areas)
    result = result.assign_coords(labels).assign_coords(
        rule=_labels(listed), severity=list(SEVERITIES)
    )
    if previous is not None:
        result = _summarised_again(with_standing(result, previous), listed, axis)
    if areas is not None or len(space.dims) < 2:
        highest = result["highest_level"].variable
        names = elementwise(lambda level: np.array(LEVELS)[level - UNKNOWN], highest, "U7")
        result["status"] = (highest.dims, names)
    for name in set(_ATTRS) & set(result.variables):
        result.variables[name].attrs = dict(_ATTRS[name])
        if result[name].dtype.kind == "M":  # dask cannot infer these, and NaT needs floats
            result.variables[name].encoding = {"units": "seconds since 1970-01-01", "dtype": "f8"}
    result["probability"].attrs["long_name"] = f"{reaching(chance_name(result))} the threshold"
    result = add_cf_metadata(result, provenance({"": dataset}), f"warn, {len(listed)} rule(s)")
    return result.transpose("rule", "severity", ..., axis, *(["region"] if areas else space.dims))


def _regions_of(series: xr.Dataset, regions: Mapping[Hashable, Region]) -> dict[Hashable, Region]:
    """The region of each series from `aggregate`, in their order."""
    names = series["region"].values.tolist()
    for name in names:
        if name not in regions:
            raise InputError(
                f"The data has a series for {name!r}, which regions= lacks. Pass the regions that "
                f"aggregate had. {choices(str(name), map(str, regions))}"
            )
    return {name: regions[name] for name in names}


def _one_rule(
    data: xr.Dataset,
    axis: str,
    rule: Rule,
    regions: Mapping[Hashable, Footprint] | None,
    day_start: Any,
) -> _Part:
    """One rule's result, and the stamps of its steps."""
    variable = thresholds.comparable(source_of(data, rule), rule)
    rolled = roll(data, variable, axis, rule, day_start, regional=regions is not None)
    if rule.conditions:
        rolled = with_conditions(data, rule, variable, rolled, day_start, regions)
    if rolled.calibrated and CALIBRATED in variable.attrs:
        rule = rule._for_calibrated()
    limits = thresholds.limits(rule, rolled, variable, regions)
    by_region = {level: limit.by_region for level, limit in limits.items()}
    ensemble = rolled.bounds.sizes.get("member", 1) > 1
    space = Space.of(variable)
    with_range = data.sizes.get("member", 1) > 1 and (regions is not None or len(space.dims) < 2)
    judge = Judge(rule, space, regions, by_region, ensemble, with_range)
    found = judge.assess(rolled, limits, _heights(data, judge))

    # A step that no window holds has no figures, and could be at any level.
    sure = pointwise(lambda x: np.fmax(x, 0), np.int8, found.pop("level"))
    highest = np.int8(rule.matrix[-1][0])
    possible = pointwise(lambda x: np.fmin(x, highest), np.int8, found.pop("possible_level"))
    level = _level(sure, possible)
    result = {"level": level, "possible_level": possible, **_by_severity(found)}
    if level.chunks or level.values.min(initial=0) == UNKNOWN:
        result["probability"] = result["probability"].where(level != UNKNOWN)

    origin = time_origin(data, axis).astype(float)
    start, end = (origin + xr.Variable(axis, x) for x in (rolled.steps.start, rolled.steps.end))
    result["value"] = result["value"].copy()  # a view would keep all the figures alive
    summary = _summary(result, rule.sign, axis, origin, rolled.steps.start, rolled.steps.end)
    coords = {"valid_from": _dates(start), "valid_to": _dates(end)}
    about = describe_rule(rule, rolled, variable.attrs, regional=regions is not None)
    about["definition"] = definition_of(rule, day_start)
    coords |= {name: xr.Variable((), value) for name, value in about.items()}
    coords["threshold"] = _thresholds(limits, judge)
    return result | summary | coords, rolled.steps.stamps


def _summary(
    steps: Mapping[Any, xr.Variable],
    sign: int,
    axis: str,
    origin: xr.Variable,
    start: times.Seconds,
    end: times.Seconds,
) -> dict[str, xr.Variable]:
    """One rule's variables for the whole period. ``start`` and ``end`` count from ``origin``."""
    level, value = steps["level"], steps["value"]
    danger = pointwise(lambda x: np.fmax(sign * x, -np.inf), value.dtype, value)
    peak = danger.max(axis, skipna=False)  # with skipna, numbagg would take seconds to compile it
    return {
        "highest_level": _level(level.max(axis).clip(min=0), steps["possible_level"].max(axis)),
        "peak": sign * peak.where(peak > -np.inf),
        "onset": _dates(origin + _last_in_force(level, axis, start, -1)),
        "end": _dates(origin + _last_in_force(level, axis, end, 1)),
    }


def _summarised_again(run: xr.Dataset, rules: list[Rule], axis: str) -> xr.Dataset:
    """One run's warnings, with the variables for the whole period as its steps now give them."""
    parts = []
    for number, rule in enumerate(rules):
        own = run.isel(rule=number)
        sides = (times.seconds(own[side]).ravel() for side in ("valid_from", "valid_to"))
        parts.append(_summary(own.variables, rule.sign, axis, xr.Variable((), 0), *sides))
    return run.assign({k: xr.Variable.concat([one[k] for one in parts], "rule") for k in parts[0]})


def _last_in_force(
    level: xr.Variable, axis: str, seconds: times.Seconds, direction: int
) -> xr.Variable:
    """For each severity, the ``seconds`` of its last step; of its first, if ``direction`` is -1."""
    numbers = np.arange(1, seconds.size + 1, dtype=np.min_scalar_type(seconds.size))
    numbered = xr.Variable(axis, numbers[::direction])
    lasts = [((level > below) * numbered).max(axis) for below in range(len(SEVERITIES))]
    last = xr.Variable.concat(lasts, "severity")
    table = np.append(np.nan, seconds[::direction])
    return last.copy(data=elementwise(table.take, last, float))


def _thresholds(limits: Mapping[str, thresholds.Limit], judge: Judge) -> xr.Variable:
    """The thresholds of each region or station; missing where a place has more than one."""
    stations = judge.regions is None and len(judge.space.dims) == 1
    sizes = judge.space.sizes if stations else {}
    sizes = sizes if judge.regions is None else {"region": len(judge.regions)}
    values = np.full((len(SEVERITIES), *sizes.values()), np.nan)
    for level, limit in limits.items():
        if set(limit.by_cell.dims) <= set(sizes):
            values[SEVERITIES.index(level)] = (limit.by_cell.values + limit.by_region).squeeze()
    return xr.Variable(("severity", *sizes), values)


def _heights(data: xr.Dataset, judge: Judge) -> xr.Variable:
    """The elevation of the points, where the rule or the regions have a use for it."""
    rule, heights = judge.rule, data.variables.get("elevation")
    if heights is not None and (rule.elevation is not None or judge.regions is not None):
        return heights.to_base_variable().astype(float)
    if rule.elevation is not None:
        raise MissingVariableError(
            f"The rule {rule.label!r} counts only some heights, but the data has no elevation. "
            "Add it, as in data.assign_coords(elevation=dem.ews.regrid(data))."
        )
    return xr.Variable((), np.nan)


def _level(sure: xr.Variable, possible: xr.Variable) -> xr.Variable:
    """The level that is certain; or unknown, where that is none and missing data could raise it."""
    return pointwise(
        lambda x, y: x + np.int8(UNKNOWN) * ((x == 0) & (y > 0)), np.int8, sure, possible
    )


def _by_severity(found: Mapping[Figure, xr.Variable]) -> dict[str, xr.Variable]:
    """The figures by name, with those of each threshold along ``severity``."""
    absent = xr.full_like(found["value"], np.nan)
    result = {name: values for name, values in found.items() if isinstance(name, str)}
    for name in dict.fromkeys(["probability", *(key[0] for key in found if key not in result)]):
        parts = [found.get((name, level), absent) for level in SEVERITIES]
        result[name] = xr.Variable.concat(parts, "severity")
    return result


def _together(parts: list[_Part], axis: str) -> tuple[xr.Dataset, times.Seconds]:
    """The rules along ``rule``. Where another rule has a gap, a rule's own step is repeated."""
    stamps = np.unique(np.concatenate([own for _, own in parts]))
    picks = [{axis: as_slice(np.searchsorted(own, stamps, "right") - 1)} for _, own in parts]
    joined = {}
    for name in parts[0][0]:
        each = [
            part[name] if own.size == stamps.size else part[name].isel(pick, missing_dims="ignore")
            for (part, own), pick in zip(parts, picks, strict=True)
        ]
        sizes = {dim: size for variable in each for dim, size in variable.sizes.items()}
        if len(each) > 1:
            each = [variable.set_dims({"rule": 1} | sizes) for variable in each]
            joined[name] = xr.Variable.concat(each, "rule")
        else:
            joined[name] = xr.Variable(("rule", *sizes), each[0].data[None])
    names = ("valid_from", "valid_to", "threshold", "definition", *ABOUT_RULE)
    coords = {name: joined.pop(name) for name in names}
    return xr.Dataset(joined, coords), stamps


def _times(data: xr.Dataset, axis: str, stamps: times.Seconds) -> dict[Hashable, xr.Variable]:
    """The data's time coordinates, with the steps that fill its gaps."""
    names = [name for name in ("init_time", axis, "valid_time") if name in data.variables]
    if stamps.size > data.sizes[axis]:
        own = data.variables[axis]
        data = xr.Dataset(coords={name: data.variables[name] for name in names}).drop_dims(axis)
        data[axis] = axis, times.dates(stamps, own), own.attrs
        data = with_valid_time(data) if axis == "lead_time" else data
    return {name: data.variables[name] for name in names if name in data.variables}


def _dates(seconds: xr.Variable) -> xr.Variable:
    def convert(values: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(values), values, np.nan).astype("M8[s]")

    return xr.Variable(seconds.dims, elementwise(convert, seconds, "M8[s]"))


def _labels(rules: list[Rule]) -> list[str]:
    """A label for each rule. Those that share one are told apart by variable, or else by number."""
    labels: list[str] = []
    for number, rule in enumerate(rules, 1):
        variables = {other.quantity.name for other in rules if other.label == rule.label}
        label = rule.label if len(variables) == 1 else f"{rule.label} ({rule.quantity.name})"
        labels.append(f"{label} (rule {number})" if label in labels else label)
    return labels


def _places(
    data: xr.Dataset, space: Space, regions: Mapping[Hashable, Region] | None
) -> dict[Hashable, Any]:
    """Where the warnings apply; a region carries its outline, so the exports need nothing else."""
    if regions is None:
        return space.coords(with_terrain(data))
    shapes = require("shapely", "geo").to_wkt([one.shape for one in regions.values()])
    attrs = {"long_name": "outline of the region in longitude and latitude, as well-known text"}
    return {"region": list(regions), "outline": ("region", shapes, attrs)}
