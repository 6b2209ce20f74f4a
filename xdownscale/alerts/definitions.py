"""What a result keeps of each rule, so that its statistic can be worked out again for a map."""

import json
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.alerts.rules import Rule
from xdownscale.fields import times


def definition_of(rule: Rule, day_start: Any) -> str:
    """All of a rule that decides its statistic, as JSON. Durations are in seconds."""
    windows = (one.window for one in (rule, *rule.conditions) if one.window is not None)
    return json.dumps(
        {
            "variable": rule.variable,
            "window": None if rule.window is None else times.duration(rule.window),
            "statistic": rule.statistic,
            "elevation": [height if np.isfinite(height) else None for height in rule.band],
            "day_start": times.time_of_day(day_start),
            "compound": bool(rule.conditions),
            "longest_window": max(map(times.duration, windows), default=0),
        }
    )


def rule_of(definition: str, direction: str, name: str) -> tuple[Rule, np.timedelta64, bool]:
    """A rule that has the statistic of a `definition_of`, but no thresholds or conditions.

    Also gives the start of its day, and whether it had conditions.
    """
    options = json.loads(definition)
    options.pop("longest_window", None)
    day_start, window, compound = map(options.pop, ("day_start", "window", "compound"))
    options |= {direction: {"red": xr.DataArray(np.nan)}, "name": name}
    rule = Rule(**options, window=None if window is None else np.timedelta64(window, "s"))
    return rule, np.timedelta64(day_start, "s"), compound


def longest_window(definition: str) -> int:
    """The seconds in the longest window of a rule and its conditions; 0 if none has a window."""
    options = json.loads(definition)
    return options.get("longest_window", options["window"] or 0)
