"""Converts values to their standard units, and refuses the implausible ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import UnitsError
from xdownscale.fields import marks, units
from xdownscale.fields.containers import elementwise, float_type, is_lazy, thinned
from xdownscale.fields.quantities import Quantity
from xdownscale.fields.slabs import for_each_slab
from xdownscale.fields.spec import CALIBRATED, ESTIMATE, HEIGHT_ADJUSTED, INFERRED_DIFFERENCE_ATTRS
from xdownscale.fields.times import TIME_DIMS
from xdownscale.ops.differences import is_code, must_be_difference

_PACKING_NOISE = 0.5  # mm: less rain than zero by this much is rounding, more is a code
_HOURS_RAIN = 1000  # mm, growing as the root of the time: over twice each world record
_SAMPLE_POINTS, _SLAB_VALUES = 1 << 17, 1 << 19
_KEPT = ("grid_mapping", "cell_methods", "comment", "history", "coarsened_by", "coarsened_step")
_MARKS = (CALIBRATED, ESTIMATE, HEIGHT_ADJUSTED)


def read_units(name: str, stated: Any, quantity: Quantity) -> tuple[float, float, bool]:
    """The scale and offset to standard units, and whether the result is still per second."""
    if isinstance(stated, str) and stated == quantity.units:
        return 1.0, 0.0, False
    remedy = (
        f"Say what it is stored in, as in units={{{name!r}: {quantity.units!r}}}, to open_dataset, "
        "read_stations or standardize. Tenths are written '0.1 mm' or '0.1 degC'."
    )
    if not str(stated or "").strip():
        if quantity.name == "elevation":  # elevation rasters have no place for units
            return 1.0, 0.0, False
        raise UnitsError(f"{name!r} has no units. {remedy}")
    try:
        found, wanted = (
            units.parse(units.without_month(str(stated))[0]),
            units.parse(quantity.units),
        )
    except UnitsError:
        raise UnitsError(f"{name!r} has the unknown units {stated!r}. {remedy}") from None
    if factors := units.conversion(found, wanted):
        return *factors, False
    if quantity.is_amount and (factors := units.conversion(found.times_seconds(), wanted)):
        return *factors, True
    raise UnitsError(
        f"{name!r} is in {stated!r}, which cannot be {quantity.long_name} in {quantity.units}. "
        f"{remedy}"
    )


def masked(variable: xr.Variable, codes: Any) -> xr.Variable:
    """The variable with each no-data code made missing."""
    dtype = float_type(variable)

    def mask(values: Array) -> Array:
        found = np.isclose(values[..., None], np.atleast_1d(codes), rtol=1e-6, atol=0).any(-1)
        return np.where(found, np.nan, values).astype(dtype)

    return variable.to_base_variable().copy(data=elementwise(mask, variable, dtype))


def rescaled(variable: xr.Variable, scale: float, offset: float) -> xr.Variable:
    """``variable * scale + offset`` in floats, with no packing left to apply on saving."""
    data = variable.data.astype(float_type(variable), copy=False)
    if scale != 1 and (parts := float(units.exact(1 / scale))) > 1 and parts.is_integer():
        data = data / parts  # so that 3 tenths are 0.3, and meet a threshold of 0.3
    elif scale != 1:
        data = data * scale
    return xr.Variable(variable.dims, data + offset if offset else data)


@dataclass(frozen=True)
class RangeCheck:
    """Refuses values outside ``low`` to ``high``, and clears the rounding of amounts."""

    name: str
    stated: Any
    quantity: Quantity
    low: float
    high: float
    difference: bool

    def __call__(self, values: Array, extremes: tuple[float, float] | None = None) -> Array:
        """The values, or a copy if any had to be cleared."""
        (least, most), low, high = extremes or _extremes(values), self.low, self.high
        rounded = self.quantity.is_amount and low == 0
        no_data = self.quantity.name == "elevation" and least <= -999 and is_code(least)
        if self.difference:
            if max(-least, most) > high - low or least >= low > 0:
                raise UnitsError(
                    f"{self._found(least, most)}, which is too much for the difference that its "
                    "attributes say it is. If it is none, delete its value_type and "
                    "units_metadata attributes."
                )
            return values
        if least < low - rounded * _PACKING_NOISE or most > high or no_data:
            raise UnitsError(
                f"{self._found(least, most)}; expected {low:g} to {high:g}, and no no-data code. "
                f"If the units are wrong, pass units={{{self.name!r}: ...}} to open_dataset or "
                "standardize. If a code stands for missing values, pass it, as in "
                f"missing={least if is_code(least) else -9999:g}. If it is a difference of two "
                "fields, say so with assign_attrs(value_type='difference')."
            )
        return np.maximum(values, 0) if rounded and least < 0 else values

    def _found(self, least: float, most: float) -> str:
        units = self.quantity.units
        return f"{self.name!r} runs from {least:g} to {most:g} {units} when read as {self.stated!r}"


#: By quantity, the checks that a verb has undertaken to make as it reads the values.
OwedChecks = dict[str, RangeCheck]


def checked(
    name: str,
    values: xr.Variable,
    original: xr.Variable,
    quantity: Quantity,
    *,
    seconds: float,
    difference: dict[str, str],
    may_differ: bool,
    owed: OwedChecks | None,
) -> xr.Variable:
    """The values under the quantity's attributes, checked now or, with dask, at compute time.

    ``seconds`` is the longest interval, or NaN; it limits how much rain is plausible.
    ``difference`` has the attributes of a known difference. With ``may_differ``, values that are
    possible only as a difference are marked as one. With ``owed``, values in memory are not read,
    and their check is put there.
    """
    low, high = quantity.plausible
    if quantity.is_amount and quantity.units == "mm" and seconds > 0:
        high = min(round(_HOURS_RAIN * max(1, seconds / 3600) ** 0.5), high)
    data, extremes = values.data, None
    if may_differ and not difference:
        sample = marks.at_hand(original)
        unread = is_lazy(sample.data)
        sample = _first_fields(values) if unread else sample if is_lazy(data) else values
        ours = marks.has_standard_attrs(original.attrs, quantity.name)
        extremes = _extremes(sample.data)
        if must_be_difference(sample, quantity, extremes, ours=ours) or (unread and low == 0):
            difference = INFERRED_DIFFERENCE_ATTRS
    stated = original.attrs.get("units") or quantity.units
    check = RangeCheck(name, stated, quantity, low, high, bool(difference))
    kept = {key: original.attrs[key] for key in (*_KEPT, *_MARKS) if key in original.attrs}
    if is_lazy(data):
        data = _checked_later(values, check)
    elif owed is None:
        data = check(data, extremes)
    else:
        owed[quantity.name] = check
    return xr.Variable(values.dims, data, {**quantity.attrs, **kept, **difference})


def _checked_later(values: xr.Variable, check: RangeCheck) -> Any:
    """A dask array that checks each chunk; the same array, if that was its last step already."""
    from dask.base import tokenize

    step = f"{marks.ENTRY_LAYER}-{tokenize(repr(check))[:12]}"
    if values.data.name.startswith(step):
        return values.data
    return elementwise(check, values, values.dtype, step + tokenize(values.data.name)[:20])


def _first_fields(values: xr.Variable) -> xr.Variable:
    first = {dim: slice(2) for dim in values.dims if dim in (*TIME_DIMS, "member")}
    return thinned(values.isel(first), None, _SAMPLE_POINTS).compute()


def _extremes(values: Array) -> tuple[Any, Any]:
    """The least and the greatest value, found slab by slab so that memory is read once."""
    values = np.asarray(values)
    if not values.size:
        return np.nan, np.nan
    values = values.ravel("K") if values.flags.forc else values
    found = for_each_slab(lambda slab: span_of(values[slab]), values.shape, _SLAB_VALUES)
    least, most, _ = zip(*found, strict=True)
    return np.fmin.reduce(least), np.fmax.reduce(most)


def span_of(values: Array) -> tuple[Any, Any, bool]:
    """The least and the greatest of some values, and whether they are all finite."""
    if np.isnan(least := values.min()):  # fmin and fmax pass over gaps, but are the slower
        return np.fmin.reduce(values, None), np.fmax.reduce(values, None), False
    most = values.max()
    return least, most, -np.inf < least and most < np.inf
