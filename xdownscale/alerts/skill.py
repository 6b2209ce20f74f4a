"""Verifies warnings against those that the truth would have given."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from xdownscale.alerts.levels import SEVERITIES, UNKNOWN
from xdownscale.alerts.table import read_warnings
from xdownscale.errors import GridError, InputError, IntervalError
from xdownscale.fields import times
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.ops.align import match_points
from xdownscale.ops.windows import Windows

_LONG_NAMES = {
    "hits": "steps at which the level was both warned of and observed",
    "misses": "steps at which the level was observed but not warned of",
    "false_alarms": "steps at which the level was warned of but not observed",
    "correct_negatives": "steps at which the level was neither warned of nor observed",
    "unknown": "steps at which either level is unknown",
    "events": "observed spells at the level that the forecasts could have warned of",
    "events_warned": "those spells of which some step was warned of",
    "pod": "probability of detection",
    "far": "false alarm ratio",
    "csi": "critical success index",
    "lead_hours": "mean time from the first forecast that warned of a spell to its onset",
}


def verify_warnings(warnings: xr.Dataset, observed: xr.Dataset) -> xr.Dataset:
    """Count hits, misses and false alarms, and measure the lead time.

    Each severity counts together with those above it. The work is done at once, not lazily.

    Parameters
    ----------
    warnings
        The result of `warn` on a series, a forecast, or forecasts stacked on ``init_time``.
    observed
        The result of `warn` on the truth, with the same rules, places and length of step.

    Returns
    -------
    xarray.Dataset
        For each rule, severity and place: the number of steps that are ``hits``, ``misses``,
        ``false_alarms``, ``correct_negatives`` or ``unknown``; ``pod``, ``far`` and ``csi``; the
        number of observed spells, ``events``, and of ``events_warned``; and, for forecasts,
        ``lead_hours``, which is negative if the spell had begun.

    Examples
    --------
    >>> import xdownscale as xd
    >>> rain = xd.Rule("tp", above={"red": "90 mm"}, window="6h")
    >>> seen = xd.warn(xd.load_sample("florence"), rain, regions={"coast": (-78, 34, -76.5, 35)})
    >>> xd.verify_warnings(seen, seen)["csi"].sel(severity="red").item()
    1.0
    """
    warnings, observed = (read_warnings(one)[["level"]] for one in (warnings, observed))
    observed = _same_places(observed, warnings)
    parts = [
        _one_rule(warnings.isel(rule=number), observed.isel(rule=number))
        for number in range(warnings.sizes["rule"])
    ]
    result = xr.concat(parts, "rule").assign_coords(severity=list(SEVERITIES))
    hits, misses, false = result["hits"], result["misses"], result["false_alarms"]
    ratios = {"pod": (hits, misses), "far": (false, hits), "csi": (hits, misses + false)}
    for name, (part, rest) in ratios.items():
        result[name] = part / (part + rest).where(part + rest > 0)
    for key, variable in result.data_vars.variables.items():
        units = "h" if key == "lead_hours" else "1"
        variable.attrs = {"long_name": _LONG_NAMES[str(key)], "units": units}
    kept = {k: v for k, v in warnings.coords.variables.items() if set(v.dims) <= set(result.dims)}
    kept.pop("outline", None)
    result = result.assign_coords(kept).transpose("rule", "severity", ...)
    return add_cf_metadata(result, warnings.attrs, "verify_warnings")


def _same_places(observed: xr.Dataset, warnings: xr.Dataset) -> xr.Dataset:
    if "init_time" in observed.dims:
        raise InputError("The observed warnings come from several runs. Make them from a series.")
    if ("region" in observed.dims) != ("region" in warnings.dims):
        raise GridError("Only one set of warnings is by region. Pass the same regions= for both.")
    for dim in {"rule", "region"} & set(warnings.dims):
        absent = set(warnings[dim].values.tolist()) - set(observed[dim].values.tolist())
        if absent:
            raise InputError(
                f"The observed warnings have no {dim} {sorted(absent)}. Make both sets with the "
                "same rules and regions."
            )
        observed = observed.sel({dim: warnings[dim].values})
    return observed if "region" in warnings.dims else match_points(observed, warnings)


def _one_rule(warnings: xr.Dataset, observed: xr.Dataset) -> xr.Dataset:
    axis = str(times.time_axis(observed))
    steps = warnings["valid_from"].dims
    held, wanted = (
        (times.seconds(one["valid_from"]).ravel(), times.seconds(one["valid_to"]).ravel())
        for one in (observed, warnings)
    )
    windows = Windows(held, wanted)
    if not windows.complete.any():
        raise IntervalError(
            "The two sets of warnings have no step in common. Check the dates, and accumulate the "
            "truth to the forecast's steps before warn."
        )
    level = observed["level"].variable.to_base_variable()
    place = [dim for dim in level.dims if dim != axis]
    level = level.transpose(axis, *place)
    numbers = xr.Variable(axis, np.arange(level.sizes[axis], dtype=float))
    first, last = (windows.combine(numbers, axis, how).values for how in ("minimum", "maximum"))
    if (last > first).any():
        raise IntervalError(
            "The observed warnings have shorter steps than the forecast's, so windows differ. "
            "Accumulate the truth to the forecast's steps before warn."
        )
    index = np.nan_to_num(first).astype(int)
    if set(warnings["level"].dims) != {*steps, *place}:
        raise InputError(
            f"The warnings run along {warnings['level'].dims}, the observed ones along "
            f"{level.dims}. Select one label of each further dimension."
        )
    said = warnings["level"].variable.transpose(*steps, *place).values.reshape(len(index), -1)
    series = level.values.reshape(level.sizes[axis], -1)
    seen = np.where(windows.complete[:, None], series[index], UNKNOWN)
    known = (said != UNKNOWN) & (seen != UNKNOWN)
    issued = np.full(len(index), np.nan)
    if "init_time" in warnings.coords:
        starts = warnings["init_time"].variable.set_dims(dict(warnings["valid_from"].sizes))
        issued = times.seconds(starts.values).ravel().astype(float)
    counts: list[dict[str, np.ndarray]] = []
    for severity in range(1, len(SEVERITIES) + 1):
        warned, happened = (said >= severity) & known, (seen >= severity) & known
        table = {
            "hits": warned & happened,
            "misses": happened & ~warned,
            "false_alarms": warned & ~happened,
            "correct_negatives": known & ~warned & ~happened,
            "unknown": ~known,
        }
        events = _events(series >= severity, held[0], index, happened, table["hits"], issued)
        counts.append({name: cases.sum(axis=0) for name, cases in table.items()} | events)
    dims: list[Hashable] = ["severity", *place]
    shape = (len(counts), *level.shape[1:])
    return xr.Dataset({k: (dims, np.reshape([c[k] for c in counts], shape)) for k in counts[0]})


def _events(
    series: np.ndarray,
    starts: np.ndarray,
    index: np.ndarray,
    happened: np.ndarray,
    hits: np.ndarray,
    issued: np.ndarray,
) -> dict[str, np.ndarray]:
    """Spells of ``series`` (time, place), which the forecasts' steps meet at ``index``."""
    opens = series.copy()
    opens[1:] &= ~series[:-1]
    place, onset = np.nonzero(opens.T)
    spell = (np.cumsum(opens.T) - 1).reshape(opens.T.shape).T[index]
    met, warned = np.unique(spell[happened]), np.unique(spell[hits])
    first = np.full(len(onset), np.nan)
    np.fmin.at(first, spell[hits], issued[np.nonzero(hits)[0]])
    lead = (starts[onset] - first)[warned] / times.HOUR
    size = series.shape[1]
    count = np.bincount(place[warned], minlength=size)
    return {
        "events": np.bincount(place[met], minlength=size),
        "events_warned": count,
        "lead_hours": np.bincount(place[warned], lead, size) / np.where(count, count, np.nan),
    }
