"""The way out of the standard form: the names and units that another program wants."""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from xdownscale.errors import InputError, MissingVariableError, UnitsError, choices
from xdownscale.fields import intervals, marks, times
from xdownscale.fields import units as unit_table
from xdownscale.fields.containers import Data, updated
from xdownscale.fields.conventions import verb_result
from xdownscale.fields.quantities import QUANTITIES, identify, quantity_named, standard_spelling
from xdownscale.fields.spec import is_difference
from xdownscale.ops.standardize import standard_dataset
from xdownscale.ops.values import rescaled
from xdownscale.ops.variables import rename_variables

_CMIP_NAMES = {
    "t2m": "tas", "t2m_min": "tasmin", "t2m_max": "tasmax", "tp": "pr", "elevation": "orog",
    "msl": "psl", "sp": "ps", "u10": "uas", "v10": "vas", "tcwv": "prw",
    "t": "ta", "u": "ua", "v": "va", "z": "zg", "q": "hus", "r": "hur",
}  # fmt: skip
_CMIP_UNITS = {"tp": "kg m-2 s-1", "z": "m", "q": "1"}
# CF names a quantity after its dimensions too.
_STANDARD_NAMES: dict[tuple[str, unit_table.Powers], str] = {
    ("tp", unit_table.MASS_PER_AREA): "precipitation_amount",
    ("tp", unit_table.SPEED): "lwe_precipitation_rate",
    ("tp", (1, -2, -1, 0)): "precipitation_flux",
    ("snowfall", unit_table.MASS_PER_AREA): "snowfall_amount",
    ("snowfall", (1, -2, -1, 0)): "snowfall_flux",
    ("ssrd", (1, 0, -3, 0)): "surface_downwelling_shortwave_flux_in_air",
    ("strd", (1, 0, -3, 0)): "surface_downwelling_longwave_flux_in_air",
    ("z", unit_table.LENGTH): "geopotential_height",
    ("elevation", unit_table.GEOPOTENTIAL): "surface_geopotential",
}


def convert(
    data: Data,
    *,
    names: Mapping[str, str] | str | None = None,
    units: Mapping[str, str] | str | None = None,
) -> Data:
    """Give data the names and units that an impact model wants. With no options, CMIP's.

    An amount becomes a rate where the units are one, over each value's own interval. A
    Dataset whose variables share their intervals also gets CF time bounds.

    Parameters
    ----------
    data
        Anything that :func:`standardize` reads.
    names
        Our names mapped to yours, for variables or coordinates: ``{"tp": "P"}``. ``"cmip"`` gives
        ``tas``, ``pr`` and so on, in CMIP's units unless ``units`` says otherwise.
    units
        The units to convert to, by either name: ``{"t2m": "degC", "tp": "mm/day"}``; or
        ``"cmip"``. A plain unit serves where there is one variable.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The same values under the new names and units, of the type that was given.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> days = xr.date_range("2023-05-16", periods=2)
    >>> rain = xr.DataArray([86.4, 0], {"time": days}, name="tp", attrs={"units": "mm"})
    >>> flux = xd.convert(rain, names="cmip")
    >>> flux.name, flux.units, flux.values.round(6)
    ('pr', 'kg m-2 s-1', array([0.001, 0.   ]))
    """
    dataset = standard_dataset(data, differences="any")
    if names is None and units is None:
        names = "cmip"
    moves = _names(dataset, names)
    wanted = _units(dataset, units, moves)
    if "cmip" in (names, units):
        wanted = {key: unit for key, unit in _CMIP_UNITS.items() if key in dataset} | wanted
    converted = {name: _in_units(dataset[name], unit) for name, unit in wanted.items()}
    coords = {name: converted.pop(name) for name in wanted if name in dataset.coords}
    result = updated(dataset, converted, coords)
    if isinstance(data, xr.Dataset):
        result = _with_bounds(result)
    fields: dict[Hashable, str] = {
        old: new for old, new in moves.items() if old in result.data_vars
    }
    result = rename_variables(result, fields)
    if others := {old: new for old, new in moves.items() if old not in fields}:
        result = result.rename(others)
    for old, new in fields.items():  # so that the next verb does not take it for a derived one
        if marks.has_standard_attrs(dataset.variables[old].attrs, old):
            known = identify(new, on_levels=quantity_named(old).on_levels)
            result.variables[new].attrs[marks.STANDARD] = "yes" if known else new
    return verb_result(result, "convert", source=dataset, like=data)


def _names(data: xr.Dataset, names: Mapping[str, str] | str | None) -> dict[str, str]:
    if names == "cmip":
        return {old: new for old, new in _CMIP_NAMES.items() if old in data.variables}
    if isinstance(names, str):
        raise InputError(f"Unknown names={names!r}. Pass 'cmip', or a mapping like {{'tp': 'P'}}.")
    moves, held = dict(names or {}), {*map(str, data.variables), *map(str, data.dims)}
    for old in moves:
        if old not in held:
            raise MissingVariableError(
                f"names= maps our name to yours, but the data has no {old!r}. {choices(old, held)}"
            )
    after = [moves.get(name, name) for name in held]
    if twice := [name for name in after if after.count(name) > 1]:
        raise InputError(f"names= would leave two things called {twice[0]!r}. Choose another name.")
    return {old: new for old, new in moves.items() if old != new}


def _units(
    data: xr.Dataset, units: Mapping[str, str] | str | None, moves: Mapping[str, str]
) -> dict[str, str]:
    if units is None or units == "cmip":
        return {}
    if isinstance(units, str):
        fields = [str(name) for name in data.data_vars]
        if len(fields) != 1:
            raise InputError(
                f"units={units!r} does not say which of {fields} it is for. Pass a mapping such "
                f"as {{{(fields or ['tp'])[0]!r}: {units!r}}}."
            )
        return {fields[0]: units}
    known = {str(key): str(key) for key in data.variables if key not in data.dims}
    known |= {new: old for old, new in moves.items() if old in known}
    for name in units:
        if name not in known:
            raise MissingVariableError(
                f"units= names {name!r}, which the data lacks. {choices(name, known)}"
            )
    return {known[name]: unit for name, unit in units.items()}


def _in_units(array: xr.DataArray, stated: str) -> xr.Variable:
    name, own = str(array.name), str(array.attrs.get("units", ""))
    attrs = {**array.attrs, "units": stated}
    if own.split() == stated.split():
        return array.variable
    ours, theirs = unit_table.parse(own), unit_table.parse(stated)
    factors = unit_table.conversion(ours, theirs, difference=is_difference(attrs))
    summed = quantity_named(name).is_amount or intervals.statistic(array) == "sum"
    if factors is not None:
        result = rescaled(array.variable, *factors)
    elif summed and (factors := unit_table.conversion(ours, theirs.times_seconds())):
        start, end = intervals.offsets(array)
        result = rescaled(array.variable, 1, 0)
        scale = unit_table.exact(factors[0] / (end - start)).astype(result.dtype)
        result = result * xr.Variable(array[times.time_axis(array)].dims, scale)
        attrs["cell_methods"] = attrs["cell_methods"].replace("time: sum", "time: mean")
    else:
        raise UnitsError(f"{name!r} is in {own!r}, which cannot be converted to {stated!r}.")
    if renamed := _STANDARD_NAMES.get((name, theirs.powers)):
        attrs["standard_name"] = renamed
    elif ours.powers != theirs.powers and summed:
        attrs.pop("standard_name", None)
    if marks.has_standard_attrs(array.attrs, name):
        attrs[marks.STANDARD] = "yes"
    return xr.Variable(result.dims, result.data, attrs)


def as_fitted(data: xr.Dataset, units: Mapping[str, str | None]) -> xr.Dataset:
    """Standard-form data with some variables under the names and ``units`` that a model stored.

    A model may have been fitted before its quantity had a standard form: to ``fg10`` in km/h, say.
    """
    for name, stored in units.items():
        ours = name if name in data else standard_spelling(name)
        if ours not in data.data_vars or ours not in QUANTITIES:
            continue
        if stored and stored != data.variables[ours].attrs.get("units"):
            data = data.assign({ours: _in_units(data[ours], stored)})
        data = rename_variables(data, {ours: name})
    return data


def _with_bounds(data: xr.Dataset) -> xr.Dataset:
    """Add CF time bounds, where one set holds for every variable that is not an instant."""
    fields = data.data_vars.variables
    spans = [
        k for k in fields if intervals.stated_statistic(fields[k].attrs) not in (None, "point")
    ]
    keys = [intervals.interval_names(name) for name in spans]
    if "time" not in data.dims or not spans or any(start not in data.coords for start, _ in keys):
        return data
    hours = np.array([[data.variables[key].values for key in pair] for pair in keys])
    if (hours != hours[0]).any():  # as the NaN of an unknown interval is, too
        return data
    edges = times.seconds(data["time"]) + np.stack(intervals.offsets(data[spans[0]]))
    data = data.assign(time_bnds=(("time", "bnds"), times.dates(edges.T, data["time"]))).copy()
    for name in fields.keys() - spans:  # else a reader would give instants the bounds too
        if "time" in fields[name].dims:
            data.variables[name].attrs.setdefault("cell_methods", "time: point")
    stamps = data.variables["time"]
    stamps.attrs["bounds"] = "time_bnds"
    stamps.encoding = {"units": "seconds since 1970-01-01", "dtype": "int64"}
    return data
