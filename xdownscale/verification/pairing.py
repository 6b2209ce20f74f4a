"""Puts forecasts, truth and climatology on the same points and intervals."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import InputError, MissingVariableError
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import float_type, is_lazy
from xdownscale.fields.coverage import coverage_names
from xdownscale.fields.spec import DIFFERENCE_ATTRS, FieldSpec, require_compatible
from xdownscale.ops.align import align
from xdownscale.ops.references import match_other_dims, on_calendar, one_value_each
from xdownscale.ops.regrid import at_stations
from xdownscale.ops.space import Space, field_names, with_neighbours_adjacent
from xdownscale.ops.standardize import standard_dataset
from xdownscale.ops.values import OwedChecks, RangeCheck
from xdownscale.verification.summation import Fields

Input = xr.Dataset | xr.DataArray
#: Variables that agree in these attributes mean the same, and need no closer look.
_MEANING = ("units", "cell_methods", "standard_name", "units_metadata", *DIFFERENCE_ATTRS)


def by_name(given: Any, label: str) -> tuple[dict[str, Any], list[str] | None]:
    """One forecast or a mapping of several, by what errors call each; and the names, if several."""
    if isinstance(given, xr.Dataset) or not isinstance(given, Mapping):
        return {label: given}, None
    if not given:
        raise InputError("There is no forecast to verify. Pass one, or several by name.")
    return {f"{label} {name}": one for name, one in given.items()}, list(map(str, given))


def read_inputs(
    inputs: Mapping[str, Input], owed: Mapping[str, OwedChecks] | None = None
) -> tuple[dict[str, xr.Dataset], list[str]]:
    """Each input in the standard form, and the fields that all of them hold.

    The inputs that have an entry in ``owed`` leave the checks of their range there.
    """
    arrays = [data for data in inputs.values() if isinstance(data, xr.DataArray)]
    name = next((array.name for array in arrays if array.name is not None), None)
    standard = {
        label: standard_dataset(
            data.rename(name) if isinstance(data, xr.DataArray) and data.name is None else data,
            owed=(owed or {}).get(label),
        )
        for label, data in inputs.items()
    }
    standard = {label: _without_coverage(data) for label, data in standard.items()}
    held = {label: field_names(data) for label, data in standard.items()}
    first, *others = held.values()
    common = [name for name in first if all(name in names for names in others)]
    if not common:
        found = "; ".join(f"{label} has {names}" for label, names in held.items())
        raise MissingVariableError(
            f"There is no variable in common: {found}. Say what each one is with "
            "standardize(names=...), or make daily extremes with accumulate('1D')."
        )
    return standard, common


def _without_coverage(data: xr.Dataset) -> xr.Dataset:
    names = coverage_names(data)
    return data.drop_vars(names) if names else data


@dataclass(frozen=True)
class Pairing:
    """One variable of each forecast and of the truth, with the coordinates of ``reference``.

    ``checks`` has, for each forecast and then the truth, any check that its values still need.
    """

    reference: xr.DataArray
    forecasts: Sequence[xr.DataArray]
    truth: xr.DataArray
    climatology: xr.DataArray | None
    space: Space
    checks: Sequence[RangeCheck | None] = ()

    def cases(self, *, members_apart: bool) -> dict[Hashable, int]:
        """The sizes of the dimensions that tell one field from another."""
        sizes = {dim: size for one in self.forecasts for dim, size in one.sizes.items()}
        inner = {*self.space.dims, *(() if members_apart else ("member",))}
        return {dim: size for dim, size in sizes.items() if dim not in inner}

    def fields(self, cases: Mapping[Hashable, int], weights: Any) -> Fields:
        """The bare arrays, broadcast over ``cases`` and not copied."""

        def bare(array: xr.DataArray) -> Any:
            sizes = dict(cases) | self.space.sizes
            ensemble = "member" in array.dims and "member" not in cases
            sizes |= {"member": array.sizes["member"]} if ensemble else {}
            variable = array.variable.astype(float_type(array), copy=False).set_dims(sizes)
            data = variable.transpose(*cases, ..., *self.space.dims).data
            leading = tuple(cases.values()) or (1,)
            return data.reshape(*leading, sizes["member"] if ensemble else 1, *self.space.plane)

        climatology = None if self.climatology is None else bare(self.climatology)[..., 0, :, :]
        forecasts = [bare(one) for one in self.forecasts]
        return Fields(forecasts, bare(self.truth)[..., 0, :, :], climatology, weights, self.checks)


def pair(
    forecasts: Sequence[xr.DataArray], truth: xr.DataArray, climatology: xr.DataArray | None
) -> Pairing:
    """Align one variable. A gridded forecast is interpolated to the stations of the truth."""
    for array in (*forecasts, truth):
        if not array.size:
            raise InputError(
                f"{array.name!r} is empty: its sizes are {dict(array.sizes)}. Check the selection."
            )
    for one in forecasts:
        _require_alike(one, "a forecast", truth, timed=times.time_axis(truth) is not None)
    if climatology is not None:
        _require_alike(climatology, "the climatology", truth, timed=False)
    forecasts = [at_stations(one, truth) for one in forecasts]
    lead = max(range(len(forecasts)), key=lambda number: _precedence(forecasts[number]))
    reference = with_neighbours_adjacent(forecasts[lead])
    aligned = [
        reference if number == lead else match_other_dims(align(one, reference), reference)
        for number, one in enumerate(forecasts)
    ]
    truth = one_value_each(align(truth, reference), reference, "The truth")
    if climatology is not None:
        climatology = on_calendar(at_stations(climatology, truth), reference, "The climatology")
    return Pairing(reference, aligned, truth, climatology, Space.of(reference))


def pair_unchecked(
    arrays: Sequence[xr.DataArray],
    checks: Sequence[RangeCheck | None],
    climatology: xr.DataArray | None,
) -> Pairing:
    """`pair` forecasts and, last, the truth, whose values still need their ``checks``.

    Values that pairing only selects are checked as they are scored, which saves reading them
    twice. The others are checked now, since a mean or an interpolation could hide a no-data code.
    """
    pairing, arrays, left = pair(arrays[:-1], arrays[-1], climatology), list(arrays), list(checks)
    paired, cleared = [*pairing.forecasts, pairing.truth], False
    lazy = any(is_lazy(x.data) for x in (*paired, climatology) if x is not None)
    for number, (array, check) in enumerate(zip(arrays, checks, strict=True)):
        if check and (lazy or not np.may_share_memory(array.data, paired[number].data)):
            values, left[number] = check(array.data), None
            if values is not array.data:
                arrays[number], cleared = array.copy(deep=False, data=values), True
    return replace(pair(arrays[:-1], arrays[-1], climatology) if cleared else pairing, checks=left)


def _require_alike(data: xr.DataArray, label: str, truth: xr.DataArray, *, timed: bool) -> None:
    """Refuse data that does not mean what the truth means.

    The intervals may differ in length, because `align` gathers the shorter ones. Unless the data
    is ``timed``, the statistics may differ too.
    """
    if all(str(data.attrs.get(key)) == str(truth.attrs.get(key)) for key in _MEANING):
        return
    spec, observed = FieldSpec.of(data), FieldSpec.of(truth)
    if not timed or spec.statistic == observed.statistic:
        spec = replace(spec, statistic=observed.statistic, hours=observed.hours)
    require_compatible(data.name, {label: spec, "the truth": observed})


def _precedence(forecast: xr.DataArray) -> tuple[bool, bool, int]:
    """The forecast that ranks highest sets the times: the others can be matched to it."""
    length = 0
    if times.time_axis(forecast) and intervals.interval_known(forecast):
        start, end = intervals.offsets(forecast)
        length = int((end - start).max())
    return "init_time" in forecast.dims, "lead_time" in forecast.dims, length
