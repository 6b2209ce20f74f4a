"""Tells ``future - past`` from values of the quantity itself, which xarray labels alike."""

from typing import Any, Literal

import numpy as np
import xarray as xr

from xdownscale.errors import UnitsError
from xdownscale.fields import marks
from xdownscale.fields.containers import is_lazy, thinned
from xdownscale.fields.quantities import Quantity
from xdownscale.fields.spec import DIFFERENCE_ATTRS, INFERRED_DIFFERENCE_ATTRS, is_difference

#: Which differences a verb takes: those whose attributes say so; also those of our own results;
#: or those of any data.
Differences = Literal["stated", "own", "any"]
_ROUNDING = 0.01


def is_inferred(attrs: dict[Any, Any]) -> bool:
    """Whether only its values showed an earlier verb that a variable is a difference."""
    return INFERRED_DIFFERENCE_ATTRS.items() <= attrs.items()


def stated_attrs(label: str, variable: xr.Variable, allowed: Differences) -> dict[str, str]:
    """The attributes that mark a variable as a difference, if its labels say so; else none."""
    if not is_inferred(variable.attrs):
        return DIFFERENCE_ATTRS if is_difference(variable.attrs) else {}
    if marks.is_recomputed(variable):  # it may have been added to its base again
        return {}
    if allowed == "stated":
        raise UnitsError(
            f"{label!r} was taken for a difference, because its values are impossible in "
            f"{variable.attrs.get('units')!r}, and this step must be sure. If it is one, say so "
            "with assign_attrs(value_type='difference'). If its units are wrong, pass "
            f"units={{{label!r}: ...}} to standardize."
        )
    return INFERRED_DIFFERENCE_ATTRS


def may_be_difference(variable: xr.Variable, quantity: Quantity, allowed: Differences) -> bool:
    """Whether a variable may be taken for a difference, if its values are otherwise impossible."""
    ours = marks.has_standard_attrs(variable.attrs, quantity.name)
    if allowed == "stated" or not (ours or (allowed == "any" and not variable.encoding)):
        return False
    if is_lazy(variable.data):  # only then is a sample of it worth reading
        if ours and marks.is_recomputed(variable) and marks.is_only_chunked(variable):
            return True
        steps = marks.dask_steps(variable)
        floored = any(name in ("clip", "maximum", "absolute") for name, _ in steps)
        return is_inferred(variable.attrs) or (("sub", 2) in steps and not floored)
    return "scale_factor" not in variable.encoding


def must_be_difference(
    values: xr.Variable, quantity: Quantity, extremes: tuple[float, float], *, ours: bool
) -> bool:
    """Whether values are impossible for a quantity, and are not wrong units or no-data codes.

    Data that is ``ours`` was plausible once. Of other data, only small changes are believed.
    """
    (least, most), (low, high) = extremes, quantity.plausible
    if not -(high - low) <= least < low - _ROUNDING or most > high - low or is_code(least):
        return False
    if quantity.units == "Pa" and low <= 100 * least:  # hectopascals
        return False
    if ours:
        return True
    sample = thinned(values, None, 1 << 16).values
    if low == 0:  # one negative number among amounts is a code, and small ones are rounding
        return least < -0.5 and (most < 0 or np.unique(sample[sample < 0]).size > 1)
    return low > 0 and bool(np.nanmedian(np.abs(sample)) <= (high - low) / 25)


def is_code(value: float) -> bool:
    """Whether a number is written as no-data codes are, like -99 or -999.9."""
    return value <= -99 and set(f"{-value:.6g}") <= {"9", "."}
