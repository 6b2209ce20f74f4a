"""The one way to split by time: the past trains and what follows it validates."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from xdownscale.errors import IntervalError
from xdownscale.fields import times

Validation = float | str | slice | tuple[Any, Any]


def split_times(stamps: Any, validation: Validation) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Indices into ``stamps`` for training and for validation. Equal stamps stay together.

    ``validation`` is the share of the times, at the end; or the first date of validation; or a
    ``slice`` or pair of dates, both included, in which case later times are used for neither.
    """
    stamps = np.asarray(stamps).ravel()
    clock = times.seconds(stamps)
    distinct, first = np.unique(clock, return_index=True)
    if isinstance(validation, int | float):
        if not 0 < validation < 1:
            raise IntervalError(f"validation={validation} is not a share between 0 and 1.")
        held = distinct[-max(1, round(validation * distinct.size)) :]
    else:
        if not isinstance(validation, slice):
            pair = isinstance(validation, tuple | list)
            validation = slice(*validation) if pair else slice(validation, None)
        held = xr.DataArray(distinct, {"time": stamps[first]}).sel(time=validation).values
    if not held.size or held[0] == distinct[0]:
        raise IntervalError(
            f"validation={validation!r} leaves {held.size} of {distinct.size} times, from "
            f"{stamps.min()} to {stamps.max()}, to validate on. Training needs times before "
            "them, and validation at least one: choose other dates, or give more times."
        )
    return np.flatnonzero(clock < held[0]), np.flatnonzero(np.isin(clock, held))
