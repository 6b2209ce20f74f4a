"""The scale of warning levels."""

from typing import Any

import numpy as np

from xdownscale._support import Array

SEVERITIES = ("yellow", "orange", "red")
UNKNOWN = -1
#: The name of each value of ``level``, from `UNKNOWN` up.
LEVELS = ("unknown", "none", *SEVERITIES)


def level_name(level: Any) -> str:
    """The name of a value of ``level``."""
    return LEVELS[int(level) - UNKNOWN]


def worst_level(level: Array, axis: Any) -> Array:
    """The highest level along an axis; without any warning, unknown if some of it is."""
    top = level.max(axis)
    return np.where(top > 0, top, level.min(axis))


def deciding_severity(figures: Array, level: Any) -> Any:
    """The severity whose figure stands behind a level: the rule's first at or above that level.

    ``figures`` has the severities along its last axis, and is missing where the rule has none.
    """
    above = np.arange(1, len(SEVERITIES) + 1) >= np.asarray(level)[..., None]
    return (above & ~np.isnan(figures)).argmax(-1)
