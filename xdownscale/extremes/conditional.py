"""What a tail that changes with the weather says: chances, levels, and the risk ratio."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import MissingVariableError
from xdownscale.extremes import pareto
from xdownscale.extremes.levels import field_in, period_coordinate
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.intervals import stated_statistic
from xdownscale.fields.quantities import quantity_named
from xdownscale.fields.units import value_in
from xdownscale.ops.align import match_points
from xdownscale.ops.pointwise import pointwise

_PARTS = ("threshold", "probability", "scale", "shape")
_HOURS_IN_YEAR = 365.2425 * 24


def exceedance_probability(tail: xr.Dataset, value: float | str | xr.DataArray) -> xr.DataArray:
    """The chance of passing a value, at each time and point.

    Parameters
    ----------
    tail
        What `predict` gives for a model with a `Tail` head.
    value
        A number or a field, such as a return level; in standard units or with its own.
        Under a conditional threshold the chance is only a rough one, drawn through the median.
        Under a classifier's threshold it is missing.

    Returns
    -------
    xarray.DataArray
        ``<variable>_probability``; lazy if ``tail`` is.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> parts = {"threshold": 30.0, "probability": 0.1, "scale": 10.0, "shape": 0.5}
    >>> tail = xr.Dataset({f"tp_{key}": ((), x, {"units": "mm"}) for key, x in parts.items()})
    >>> round(xd.exceedance_probability(tail, "5 cm").item(), 3)
    0.025
    """
    name = _tail_name(tail)
    chance = _of_tail(_chance_above, _value_in_tail(value, tail, name), tail, name)
    attrs = {"long_name": f"probability that {name} passes the value", "units": "1"}
    chance = chance.rename(f"{name}_probability")
    return _with_metadata(chance, attrs, tail, "exceedance_probability")


def risk_ratio(tail: xr.Dataset, value: float | str | xr.DataArray) -> xr.DataArray:
    """How many times likelier it is to pass a value than in the training period as a whole.

    Parameters
    ----------
    tail, value
        As for `exceedance_probability`.

    Returns
    -------
    xarray.DataArray
        ``<variable>_risk_ratio``; missing where the training period gives the value no chance.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> parts = {"threshold": 30.0, "probability": 0.1, "scale": 10.0, "shape": 0.5}
    >>> tail = xr.Dataset({f"tp_{key}": x for key, x in parts.items()})
    >>> usual = {f"tp_climate_{key}": x for key, x in (parts | {"probability": 0.01}).items()}
    >>> round(xd.risk_ratio(tail.assign(usual), 50).item(), 3)
    10.0
    """
    name = _tail_name(tail)
    level = _value_in_tail(value, tail, name)
    now, usual = (_of_tail(_chance_above, level, tail, key) for key in (name, f"{name}_climate"))
    ratio = (now / usual.where(usual > 0)).rename(f"{name}_risk_ratio")
    attrs = {"long_name": f"risk ratio of {name} against climatology", "units": "1"}
    return _with_metadata(ratio, attrs, tail, "risk_ratio")


def conditional_return_levels(tail: xr.Dataset, periods: float | Sequence[float]) -> xr.DataArray:
    """The levels that would be passed once in some years, if every step were like this one.

    Parameters
    ----------
    tail
        What `predict` gives for a model with a `Tail` head.
    periods
        In years. A level under a classifier's threshold is missing.

    Returns
    -------
    xarray.DataArray
        The variable in its standard units, on ``return_period`` and the dimensions of ``tail``.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> parts = {"threshold": 30.0, "probability": 3 / 365.2425, "scale": 10.0, "shape": 0.2}
    >>> tail = xr.Dataset({f"tp_{key}": ((), x, {"step_hours": 24}) for key, x in parts.items()})
    >>> round(xd.conditional_return_levels(tail, 100).item(), 2)
    136.46
    """
    name, years = _tail_name(tail), period_coordinate(periods)
    described = tail[f"{name}_threshold"].attrs
    chance = described["step_hours"] / _HOURS_IN_YEAR / years.values
    chances = xr.DataArray(chance, {"return_period": years})
    levels = _of_tail(_level_with_chance, chances, tail, name).clip(*quantity_named(name).bounds)
    attrs = {
        "long_name": f"conditional return level of {name}",
        "units": described.get("units", "1"),
    }
    if statistic := stated_statistic(described):
        attrs |= {"statistic": statistic, "hours": described["step_hours"]}
    levels = levels.transpose("return_period", ...).rename(name).assign_coords(return_period=years)
    return _with_metadata(levels, attrs, tail, "conditional_return_levels")


def _with_metadata(
    result: xr.DataArray, attrs: dict[str, str], tail: xr.Dataset, step: str
) -> xr.DataArray:
    result = result.assign_coords({k: v for k, v in tail.coords.items() if k in result.coords})
    return add_cf_metadata(result.drop_attrs(deep=False).assign_attrs(attrs), tail.attrs, step)


def _tail_name(tail: xr.Dataset) -> str:
    held = [str(key) for key in getattr(tail, "data_vars", ())]
    names = [key.removesuffix("_shape") for key in held if key.endswith("_shape")]
    names = [name for name in names if f"{name}_probability" in held]
    if not names:
        raise MissingVariableError(
            f"Expected a tail's {', '.join(_PARTS)}, but found {held}. Pass what predict gives "
            "for a model with head=Tail()."
        )
    return min(names, key=len)


def _value_in_tail(value: float | str | xr.DataArray, tail: xr.Dataset, name: str) -> Any:
    units = tail[f"{name}_threshold"].attrs.get("units", "1")
    if isinstance(value, xr.DataArray):
        return match_points(field_in(value, units), tail).reset_coords(drop=True)
    return value_in(value, units)


def _of_tail(
    function: Callable[..., Array], argument: Any, tail: xr.Dataset, name: str
) -> xr.DataArray:
    parts = [tail[f"{name}_{part}"] for part in _PARTS] + [tail.get(f"{name}_median", np.nan)]
    return pointwise(function, np.float64, *parts, argument)


def _body_scale(threshold: Array, probability: Array, median: Array) -> Array:
    """The scale of the exponential that joins the median to the threshold."""
    return np.maximum(threshold - median, 1e-6) / np.log(np.maximum(0.5 / probability, 1.1))


def _chance_above(
    threshold: Array, probability: Array, scale: Array, shape: Array, median: Array, value: Array
) -> Array:
    excess = value - threshold
    rise = np.minimum(-excess / _body_scale(threshold, probability, median), 50)
    below = np.minimum(probability * np.exp(rise), 1)
    above = probability * pareto.survival(np.maximum(excess, 0), scale, shape)
    return np.where(excess >= 0, above, below)


def _level_with_chance(
    threshold: Array, probability: Array, scale: Array, shape: Array, median: Array, chance: Array
) -> Array:
    count = probability / chance
    below = _body_scale(threshold, probability, median) * np.log(count)
    return threshold + np.where(count >= 1, pareto.excess_once_in(count, scale, shape), below)
