"""Whether two variables measure the same thing: units, statistic and length of interval."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import IntervalError
from xdownscale.fields import intervals, times


def coverage(variable: xr.DataArray) -> dict[str, Any]:
    """What each value is: its units, its statistic, and its interval's hours where known."""
    hours = None
    if times.time_axis(variable) and intervals.interval_known(variable):
        start, end = intervals.offsets(variable)
        hours = float(np.median(end - start)) / times.HOUR
    return {
        "units": variable.attrs.get("units"),
        "statistic": intervals.statistic(variable),
        "hours": hours,
    }


def require_alike(name: object, sides: Mapping[str, Mapping[str, Any]]) -> None:
    """Refuse to relate two results of :func:`coverage`, by label, that are different things."""
    one, other = sides.values()
    hours = one["hours"], other["hours"]
    # Months differ in length by a tenth. Two unknown intervals are taken as the same product.
    same = hours[0] == hours[1] or (None not in hours and max(hours) <= 1.12 * min(hours))
    if not same or (one["units"], one["statistic"]) != (other["units"], other["statistic"]):
        found = " and ".join(f"{_worded(side)} in {label}" for label, side in sides.items())
        raise IntervalError(
            f"{name!r} holds {found}; they must be alike. Bring both to one interval with "
            "accumulate, or say what a file leaves out with standardize or cell_methods."
        )


def _worded(side: Mapping[str, Any]) -> str:
    units = f" ({side['units']})" if side["units"] else ""
    if side["statistic"] == "point":
        return f"instants{units}"
    length = "an unknown interval" if side["hours"] is None else f"{side['hours']:g} h"
    return f"the {side['statistic']} over {length}{units}"
