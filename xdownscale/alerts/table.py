"""Warnings as rows: one for each spell during which a place stays at one level."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale._support import require
from xdownscale.alerts import wording
from xdownscale.alerts.levels import SEVERITIES, UNKNOWN, deciding_severity, level_name
from xdownscale.alerts.rules import USUAL_COVERAGE
from xdownscale.errors import InputError
from xdownscale.fields import times
from xdownscale.fields.containers import along_too, is_lazy
from xdownscale.fields.tables import ResultTable
from xdownscale.ops.space import Space

_LOCATION = ("area_bottom", "area_top", "peak_lat", "peak_lon")
_STEP_FIGURES = ("level", "possible_level", "standing", "value", "probability", "area", "coverage")
_STANDS = "stands from an earlier run, as this one lacks the data to lower it"


def read_warnings(warnings: Any) -> xr.Dataset:
    """The result of `warn` in memory, with the dimensions that selecting one label took away."""
    if not isinstance(warnings, xr.Dataset) or not {"level", "valid_from"} <= {*warnings.variables}:
        raise InputError("Found no warnings. Pass the Dataset that warn returned.")
    if any(is_lazy(variable.data) for variable in warnings.variables.values()):
        warnings = warnings.compute()
    axis = times.time_axis(warnings)
    along = {
        "rule": ("valid_from", "valid_to", *wording.ABOUT_RULE),
        "region": ("outline",),
        "station": ("lat", "lon"),
        axis: ("valid_from", "valid_to"),
    }
    for dim, names in along.items():
        if dim in warnings.coords and dim not in warnings.dims:
            moved = {name: along_too(warnings[name], dim) for name in names if name in warnings}
            warnings = warnings.expand_dims(dim).assign_coords(moved)
    return warnings


def one_run(warnings: xr.Dataset) -> xr.Dataset:
    """The warnings of a single forecast, as a message or a report needs them."""
    extra = set(warnings["level"].dims) - {"rule", "region", times.time_axis(warnings)}
    extra -= set(Space.of(warnings).dims)
    for dim in extra:
        if warnings.sizes[dim] > 1:
            raise InputError(
                f"These are the warnings of {warnings.sizes[dim]} forecasts along {dim!r}; "
                f"expected one. Select it, with isel({dim}=-1)."
            )
    return warnings.squeeze(list(extra))


def init_time_of(warnings: xr.Dataset) -> pd.Timestamp | None:
    """The start of the run, if the warnings say."""
    if "init_time" not in warnings.coords:
        return None
    return pd.Timestamp(int(times.seconds(warnings["init_time"]).max()), unit="s")


def place_dim(warnings: xr.Dataset) -> str | None:
    """``"region"`` or ``"station"``; None for warnings on a grid."""
    return next((dim for dim in ("region", "station") if dim in warnings.dims), None)


def outlines_of(warnings: xr.Dataset | xr.DataArray) -> list[Any]:
    """The shapely outline of each region."""
    if "outline" not in warnings.coords:
        raise InputError(
            "These warnings were made from aggregated series, so their regions have no outlines. "
            "Give warn the same regions= as aggregate."
        )
    return list(require("shapely", "geo").from_wkt(warnings["outline"].values))


def warning_table(warnings: xr.Dataset) -> pd.DataFrame:
    """List warnings by region or station, with a row for each spell at one level.

    Parameters
    ----------
    warnings
        The result of `warn`, or a selection from it.

    Returns
    -------
    pandas.DataFrame
        The place, ``rule``, ``hazard``, ``level``, ``onset`` and ``end`` (UTC), ``peak`` in the
        rule's own ``units``, ``probability`` (missing for a single run), for regions ``area`` and
        ``coverage``, and a ``remark``: where a local event is, that the peak is only a bound, that
        the level stands from an earlier run, or that missing data may hide a higher one.
        ``chance_kind`` says what the number under ``probability`` is: a ``"probability"`` from
        calibrated members, or a ``"share of members"``.
        Spells of ``"none"`` and ``"unknown"`` are listed too.

    Examples
    --------
    >>> import xdownscale as xd
    >>> rain = xd.Rule("tp", above={"red": "90 mm"}, window="6h")
    >>> coast = {"coast": (-78, 34, -76.5, 35)}
    >>> warnings = xd.warn(xd.load_sample("florence"), rain, regions=coast)
    >>> "red" in xd.warning_table(warnings)["level"].tolist()
    True
    """
    return ResultTable([spell.row for spell in spells(read_warnings(warnings))])


@dataclass(frozen=True)
class Spell:
    """A time during which one place stays at one level.

    Attributes
    ----------
    at
        Its position along the dimensions other than time.
    row
        Its row in `warning_table`.
    rule
        The words for its rule.
    peak, local, doubt
        Words for its peak, for where it is if it is local, and for what the run lacks the data
        to tell. Each may be empty.
    chances
        The chance of reaching each threshold; empty for a single run.
    steps
        The result's variables over its steps.
    """

    at: dict[Any, int]
    row: dict[str, Any]
    rule: wording.RuleWords
    peak: str
    local: str
    doubt: str
    chances: dict[str, float]
    steps: dict[str, np.ndarray]


def spells(warnings: xr.Dataset) -> Iterator[Spell]:
    """The spells of each place and rule, in order of time."""
    place, axis = place_dim(warnings), times.time_axis(warnings)
    if place is None:
        raise InputError(
            "These warnings are for the cells of a grid, but a list needs named places. Pass "
            "regions= to warn; or save the cells with to_netcdf, or draw them with plot.warnings."
        )
    if warnings.sizes.get("severity") != len(SEVERITIES):
        raise InputError("Some severities were dropped from the warnings. Pass all three.")
    outer = [place, *(dim for dim in warnings["level"].dims if dim not in (place, axis))]
    sizes = {dim: warnings.sizes[dim] for dim in (*outer, axis)}
    arrays = {
        name: _laid_out(warnings.variables[name], sizes)
        for name in (*_STEP_FIGURES, *_LOCATION, "valid_from", "valid_to")
        if name in warnings.variables
    }
    labels = {dim: warnings[dim].values for dim in outer}
    rules = wording.RuleWords.of(warnings)
    for position in np.ndindex(arrays["level"].shape[:-1]):
        at = dict(zip(outer, position, strict=True))
        rule, level = rules[at["rule"]], arrays["level"][position]
        head = {str(dim): labels[dim][at[dim]] for dim in outer} | {"hazard": rule.hazard}
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(level)) + 1, len(level)]):
            steps = (*position, slice(start, stop))
            yield _spell(at, head, rule, {name: values[steps] for name, values in arrays.items()})


def _laid_out(variable: xr.Variable, sizes: Mapping[Any, int]) -> np.ndarray:
    """Values on the dimensions of ``sizes``, and then on ``severity`` if they have it."""
    if not sizes.keys() <= set(variable.dims):
        variable = variable.set_dims(dict(variable.sizes) | dict(sizes))
    return variable.values.transpose(variable.get_axis_num(dict(sizes) | dict(variable.sizes)))


def _spell(
    at: dict[Any, int], head: dict[str, Any], rule: wording.RuleWords, steps: dict[str, np.ndarray]
) -> Spell:
    level = int(steps["level"][0])
    peak, words, bounded = rule.peak(steps["value"])
    chances = np.fmax.reduce(steps["probability"])
    row: dict[str, Any] = head | {
        "level": level_name(level),
        "onset": pd.Timestamp(steps["valid_from"][0]),
        "end": pd.Timestamp(steps["valid_to"][-1]),
        "peak": peak,
        "units": rule.table_units,
        "probability": wording.rounded(float(chances[deciding_severity(chances, level)])),
    }
    row["chance_kind"] = "" if math.isnan(row["probability"]) else rule.chance
    local = ""
    if "area" in steps:
        areas = np.fmax.reduce(steps["area"])
        severity = deciding_severity(areas, level)
        row["area"] = np.nan if level == UNKNOWN else wording.rounded(float(areas[severity]))
        row["coverage"] = wording.rounded(float(np.fmin.reduce(steps["coverage"])))
        if level > 0 and row["area"] < wording.LOCAL:
            local = _where(steps, severity, rule.sign)
    doubts = [_STANDS] if any(steps.get("standing", ())) else []
    if level > 0 and (possible := max(steps.get("possible_level", [0]))) > level:
        doubts.append(f"could be {level_name(possible)}, as some data is missing")
    doubt = ", and ".join(doubts)
    row["remark"] = "; ".join(filter(None, (local, f"peak {words}" * bounded, doubt)))
    if level == UNKNOWN and row.get("coverage", 0) >= USUAL_COVERAGE:
        row["remark"] = "a small gap could hide the event; the rule's min_coverage can accept it"
    held = {k: float(x) for k, x in zip(SEVERITIES, chances, strict=True) if not math.isnan(x)}
    return Spell(at, row, rule, words, local, doubt, held, steps)


def _where(steps: dict[str, np.ndarray], severity: int, sign: int) -> str:
    if not steps.keys() >= set(_LOCATION):
        return wording.local_event()
    worst = np.nan_to_num(sign * steps["value"], nan=-np.inf).argmax()
    return wording.local_event(
        float(np.fmin.reduce(steps["area_bottom"][:, severity])),
        float(np.fmax.reduce(steps["area_top"][:, severity])),
        *(float(steps[name][worst]) for name in ("peak_lat", "peak_lon")),
    )
