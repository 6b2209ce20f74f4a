"""A rule's thresholds in the units of the data, and the data made fit to compare with them."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.alerts.rolling import Rolled
from xdownscale.alerts.rules import Rule, Threshold, is_plain
from xdownscale.errors import InputError, UnitsError, choices
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import as_dataset, elementwise, float_type
from xdownscale.fields.quantities import UNBOUNDED
from xdownscale.fields.spec import DIFFERENCE_ATTRS, FieldSpec, is_difference, require_compatible
from xdownscale.fields.units import conversion_between, is_in, split_value
from xdownscale.grids.shares import Footprint
from xdownscale.ops.coordinates import with_valid_time
from xdownscale.ops.events import threshold_value
from xdownscale.ops.references import on_calendar
from xdownscale.ops.standardize import standard_dataset

#: What files put for no data. A variable in the table of quantities is refused if it has one.
_NO_DATA = np.array([-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -32767, -32768, -99999])
_HUGE = 1e20  # CMIP's code, and less than NetCDF's
#: In a variable outside the table, a lower value in K is a range or a change.
COLDEST = 100
_PRECISION = 5e-7  # a few roundings in float32


@dataclass(frozen=True)
class Limit:
    """One threshold, as the sum of a part for each cell and a part for each region."""

    by_cell: xr.Variable
    by_region: Array


def eased(limit: Any) -> Any:
    """A threshold, lowered so that rounding cannot keep an equal value from reaching it."""
    return limit * (1 - np.sign(limit) * _PRECISION)


def comparable(variable: xr.DataArray, rule: Rule) -> xr.DataArray:
    """A variable as floats with no no-data codes, and marked if the rule takes it for a range."""
    values, attrs = variable.variable.astype(float_type(variable), copy=False), variable.attrs
    if rule.quantity.plausible != UNBOUNDED:
        return variable if values.dtype == variable.dtype else variable.copy(data=values.data)
    written = [split_value(value) for value in _values(rule) if isinstance(value, str)]
    if any(is_in(units, "K") and number < COLDEST for number, units in written):
        attrs = attrs | DIFFERENCE_ATTRS
    on_scale = is_in(attrs.get("units"), "K") and not is_difference(attrs)
    on_scale = on_scale and not is_in(own_units(rule, "K"), "K")
    screen = partial(_screened, variable.name if on_scale else None)
    return variable.copy(deep=False, data=elementwise(screen, values, values.dtype)).assign_attrs(
        attrs
    )


def _screened(temperature: Hashable | None, values: Array) -> Array:
    """Values with no-data codes as missing. Those of a named ``temperature`` must be possible."""
    if (suspect := (values <= _NO_DATA.max()) | (values >= _HUGE * 0.999)).any():
        found = values[suspect][:, None]
        code = np.isclose(found, _NO_DATA, rtol=1e-6).any(-1)
        code |= np.isclose(np.abs(found), [_HUGE, 9.96921e36], rtol=1e-5).any(-1)
        values = values.copy()
        values[suspect] = np.where(code, np.nan, found[:, 0])
    if temperature and (values < COLDEST).any():
        raise UnitsError(
            f"{temperature!r} goes down to {np.nanmin(values):g} K, so it is a range or a change, "
            "but the rule's thresholds read as temperatures. Write them in K, like '15 K', or give "
            "the variable the attribute units_metadata='temperature: difference'."
        )
    return values


def _values(rule: Rule) -> Iterator[Any]:
    for threshold in rule.thresholds.values():
        yield from threshold.values() if isinstance(threshold, Mapping) else [threshold]


def require_clear_units(rule: Rule, data: xr.Dataset | xr.DataArray) -> None:
    """Refuse a bare number for a speed that the caller has in other units: 90 may be km/h."""
    for one in (rule, *rule.conditions):
        ours = one.quantity.units
        held = as_dataset(data).variables.get(one.variable) if ours == "m s-1" else None
        if held is None or is_in(stated := held.attrs.get("units", ours), ours):
            continue
        for value in _values(one):
            if not isinstance(value, str | xr.DataArray):
                raise UnitsError(
                    f"{one.variable!r} is in {stated}, but a bare threshold would be in {ours}. "
                    f"Write it with its units, like '{value} {stated}'."
                )


def own_units(rule: Rule, default: str) -> str:
    """The units that the thresholds were written in, if they were written with any."""
    for value in _values(rule):
        if isinstance(value, xr.DataArray):
            stated = str(value.attrs.get("units", ""))
            if stated and stated != rule.quantity.units:
                return stated
        elif stated := split_value(value)[1]:
            return stated
    return default


def number_of(value: Any, spec: FieldSpec) -> float:
    """One threshold in the units of the data."""
    return threshold_value(value, spec.quantity.name, spec.units or "1", difference=spec.difference)


def highest_threshold(rule: Rule, spec: FieldSpec) -> float:
    """A value that every place's most severe threshold reaches; NaN if that is a field."""
    *_, top = rule.thresholds.values()
    if isinstance(top, xr.DataArray):
        return np.nan
    values = top.values() if isinstance(top, Mapping) else [top]
    return rule.sign * min(rule.sign * number_of(value, spec) for value in values)


def limits(
    rule: Rule, rolled: Rolled, variable: xr.DataArray, regions: Mapping[Hashable, Footprint] | None
) -> dict[str, Limit]:
    """Each level's threshold, for the windows of ``rolled`` and the points of ``variable``."""
    plain = {level: value for level, value in rule.thresholds.items() if is_plain(value)}
    rule.require_order({level: number_of(value, rolled.spec) for level, value in plain.items()})
    return {
        level: _limit(threshold, rule, rolled, variable, regions)
        for level, threshold in rule.thresholds.items()
    }


def _limit(
    threshold: Threshold,
    rule: Rule,
    rolled: Rolled,
    variable: xr.DataArray,
    regions: Mapping[Hashable, Footprint] | None,
) -> Limit:
    spec, zeros = rolled.spec, np.zeros(len(regions or [None]))
    if isinstance(threshold, xr.DataArray):
        field = _field(threshold, rule, spec)
        if field.dims != ("region",) or regions is None:
            if field.ndim:
                field = on_calendar(field, _template(rolled, variable), "The threshold")
            return Limit(field.variable.to_base_variable(), zeros)
        by_region = dict(zip(field["region"].values.tolist(), field.values, strict=True))
    elif isinstance(threshold, Mapping):
        by_region = {name: number_of(value, spec) for name, value in threshold.items()}
    else:
        return Limit(xr.Variable((), 0.0), zeros + number_of(threshold, spec))
    if regions is None and "region" not in variable.indexes:
        raise InputError(f"The rule {rule.label!r} has thresholds by region. Pass regions= too.")
    names = list(regions or variable["region"].values.tolist())
    for name in names:
        if name not in by_region and (regions is None or regions[name].cells.size):
            raise InputError(
                f"The rule {rule.label!r} has no threshold for the region {name!r}. Add one, or "
                f"leave the region out. {choices(name, map(str, by_region))}"
            )
    numbers = np.array([by_region.get(name, np.nan) for name in names])
    if regions is None:
        return Limit(xr.Variable("region", numbers), zeros)
    return Limit(xr.Variable((), 0.0), numbers)


def _field(threshold: xr.DataArray, rule: Rule, spec: FieldSpec) -> xr.DataArray:
    """A field of thresholds in the units of the data, and missing where it has no usable value."""
    name, units = spec.quantity.name, spec.units or "1"
    field = threshold.rename(name).assign_attrs(DIFFERENCE_ATTRS if spec.difference else {})
    field = standard_dataset(field)[name]
    hours = threshold.attrs.get("hours") or FieldSpec.of(field).hours
    if hours and spec.statistic in ("sum", "mean"):
        own = replace(spec, hours=float(hours))
        require_compatible(name, {"the rule's window": spec, "the threshold": own})
    stated = str(field.attrs.get("units", units))
    factors = conversion_between(stated, units, difference=spec.difference)
    if factors is None:
        raise UnitsError(
            f"A threshold of {rule.label!r} is in {stated!r}, and {name!r} in {units!r}. Give "
            "both the same kind of units."
        )
    values = field.variable.to_base_variable().astype(np.float64)
    values = values.copy(data=elementwise(partial(_screened, None), values, np.float64))
    values = values * factors[0] + factors[1]
    if rule.sign > 0:  # a dry cell's percentile is 0, which every forecast would reach
        values = values.where(values > spec.bounds[0])
    return field.copy(data=values.data)


def _template(rolled: Rolled, variable: xr.DataArray) -> xr.DataArray:
    """An array with the coordinates of each window's last step, to match a threshold to."""
    closing, name = rolled.closing, rolled.spec.quantity.name
    coords = variable.coords.to_dataset().drop_dims(closing.axis)
    coords[closing.axis] = times.dates(closing.stamps, variable[closing.axis])
    statistic = rolled.spec.statistic if name != variable.name else intervals.statistic(variable)
    if statistic != "point":
        sides = closing.start - closing.stamps, closing.end - closing.stamps
        coords = coords.assign_coords(intervals.interval_coords(name, coords[closing.axis], *sides))
    coords = with_valid_time(coords) if closing.axis == "lead_time" else coords
    empty = np.broadcast_to(np.nan, rolled.bounds.shape[1:])
    attrs = {"cell_methods": f"time: {statistic}"}
    return xr.DataArray(empty, coords.coords, variable.dims, name, attrs)
