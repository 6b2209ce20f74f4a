"""Quantities that follow from others: wind, humidity, heat stress, snow and evaporation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import InputError, IntervalError, MissingVariableError, choices
from xdownscale.fields import intervals, times
from xdownscale.fields.atmosphere import SOLAR_CONSTANT, solar_days, sunshine
from xdownscale.fields.containers import as_dataset, float_type
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.coverage import coverage_attrs, coverage_name, coverage_of
from xdownscale.fields.intervals import recorded_offsets
from xdownscale.fields.quantities import Quantity, extremes_of, quantity_named, standard_spelling
from xdownscale.fields.spec import CALIBRATED, FieldSpec, is_difference
from xdownscale.fields.times import DAY, HOUR
from xdownscale.ops import formulae
from xdownscale.ops.instants import instant_lengths
from xdownscale.ops.pointwise import pointwise
from xdownscale.ops.standardize import in_order, standard_dataset


@dataclass(frozen=True)
class _Derivation:
    """One way to a quantity. The formula takes the ``needs``, then the ``setting``.

    The first need gives the result its intervals. The setting is what the place and the time
    say: ``pressure``, ``height``, ``seconds``, and ``top``, the sunshine above the atmosphere.
    """

    needs: str
    formula: Callable[..., Array]
    setting: str = ""
    method: str = ""


_FAO = "pressure height top seconds", "FAO-56 Penman-Monteith"
#: The first recipe that the data allows is used.
_RECIPES = {
    "si10": [_Derivation("u10 v10", formulae.speed)],
    "wdir10": [_Derivation("u10 v10", formulae.wind_direction)],
    "u10": [_Derivation("si10 wdir10", partial(formulae.wind_component, 0))],
    "v10": [_Derivation("si10 wdir10", partial(formulae.wind_component, 1))],
    "r2m": [_Derivation("t2m d2m", formulae.humidity_from_dew_point)],
    "d2m": [
        _Derivation("t2m r2m", formulae.dew_point),
        _Derivation("q2m", formulae.dew_point_from_mass, "pressure"),
    ],
    "wet_bulb": [_Derivation("t2m d2m", formulae.wet_bulb, "pressure")],
    "heat_index": [_Derivation("t2m d2m", formulae.heat_index)],
    "wind_chill": [_Derivation("t2m si10", formulae.wind_chill)],
    "snowfall": [
        _Derivation("tp wet_bulb", formulae.snowfall, method="the wet-bulb temperature"),
        _Derivation("tp t2m", formulae.snowfall, method="the air temperature"),
    ],
    "pet": [
        _Derivation("ssrd t2m_min t2m_max d2m si10", formulae.penman_monteith_daily, *_FAO),
        _Derivation("ssrd t2m d2m si10", formulae.penman_monteith, *_FAO),
        _Derivation("t2m_min t2m_max", formulae.hargreaves, "top", "Hargreaves"),
        _Derivation("t2m", formulae.oudin, "top", "Oudin"),
    ],
}
_LONGEST_BETWEEN_INSTANTS = 12 * HOUR


def derive(data: xr.Dataset | xr.DataArray, names: str | Iterable[str]) -> xr.Dataset:
    """Add quantities that follow from those that the data has, for each point, member and time.

    Derive after downscaling, and before :func:`accumulate` or :func:`aggregate`: the formulae are
    not linear, so the heat index of a mean is not the mean heat index.

    Parameters
    ----------
    data
        A grid or stations. Variables under CMIP's names, such as ``hurs``, are read too.
    names
        One or several of ``"si10"`` and ``"wdir10"`` (the wind's speed and direction), ``"u10"``,
        ``"v10"``, ``"r2m"`` (relative humidity), ``"d2m"`` (dew point), ``"wet_bulb"``,
        ``"heat_index"``, ``"wind_chill"``, ``"snowfall"`` (as water) and ``"pet"`` (potential
        evaporation). One that the data has already is left as it is.

    Returns
    -------
    xarray.Dataset
        The data in the standard form, with the quantities added; lazy if the data is. The
        ``comment`` of each says what it was made from.

    References
    ----------
    Allen, R. G., Pereira, L. S., Raes, D. and Smith, M. (1998). Crop evapotranspiration. FAO
    Irrigation and Drainage Paper 56.

    Oudin, L. et al. (2005). Which potential evapotranspiration input for a lumped rainfall-runoff
    model? Part 2. Journal of Hydrology, 303, 290-306.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> wind = xr.Dataset({"u10": ((), 3.0, {"units": "m/s"}), "v10": ((), 4.0, {"units": "m/s"})})
    >>> xd.derive(wind, "si10").si10.item()
    5.0
    """
    wanted = [
        standard_spelling(str(name)) for name in ([names] if isinstance(names, str) else names)
    ]
    dataset = standard_dataset(data)
    for name, variable in as_dataset(data).data_vars.variables.items():
        stated = intervals.stated_statistic(variable.attrs) == "point"
        if stated and name in dataset and times.time_axis(dataset):
            dataset.variables[name].attrs["cell_methods"] = variable.attrs["cell_methods"]
    result = dataset
    for name in wanted:
        result = with_derived(result, name)
    return add_cf_metadata(in_order(result), dataset.attrs, f"derive {', '.join(wanted)}")


def can_derive(data: xr.Dataset, name: str, making: tuple[str, ...] = ()) -> bool:
    """Whether standard-form data has a quantity, or all that it follows from."""
    return name in data.data_vars or bool(_kept_name(data, name) or _recipe(data, name, making))


def ingredients(name: str) -> str:
    """A sentence on what a quantity can be derived from; empty if there is nothing."""
    ways = [" and ".join(recipe.needs.split()) for recipe in _RECIPES.get(name, [])]
    return f"It can be derived from {', or from '.join(ways)}. " if ways else ""


def with_derived(data: xr.Dataset, name: str, making: tuple[str, ...] = ()) -> xr.Dataset:
    """Standard-form data with one quantity added, if it lacks it."""
    if name in data.data_vars:
        return data
    if key := _kept_name(data, name):
        found = standard_dataset(data[[key]], names={key: name})
        companions = {*intervals.interval_names(name), coverage_name(name)} & set(found.coords)
        data = data.assign_coords({key: found.variables[key] for key in companions})
        return data.assign({name: found.variables[name]})
    if recipe := _recipe(data, name, making):
        full = data
        for need in recipe.needs.split():
            full = with_derived(full, need, (*making, name))
        field, coords = _follow(recipe, quantity_named(name), full)
        return data.assign_coords(coords).assign({name: field})
    if name not in _RECIPES:
        raise InputError(f"There is no formula for {name!r}. {choices(name, _RECIPES)}")
    raise MissingVariableError(
        f"The data has {list(data.data_vars)}, which do not give {name!r}. {ingredients(name)}"
        "Say what a variable is with standardize(names=...)."
    )


def _kept_name(data: xr.Dataset, name: str) -> str | None:
    """The variable that holds a quantity under a name of its own, such as ``hurs``."""
    kept = quantity_named(name).kept_names.split()
    found = (str(key) for key in data.data_vars if str(key).lower() in kept)
    return next((key for key in found if "level" not in data[key].dims), None)


def _recipe(data: xr.Dataset, name: str, making: tuple[str, ...]) -> _Derivation | None:
    for recipe in [] if name in making else _RECIPES.get(name, []):
        needs = recipe.needs.split()
        extremes = [data[key] for key in needs if key in data and quantity_named(key).extreme_of]
        daily = all((FieldSpec.of(one).hours or 0) >= 23 for one in extremes)
        if daily and all(can_derive(data, need, (*making, name)) for need in needs):
            return recipe
    return None


def _follow(
    recipe: _Derivation, quantity: Quantity, data: xr.Dataset
) -> tuple[xr.Variable, dict[str, xr.Variable]]:
    """The quantity by a recipe, and the coordinates that go with it."""
    name, needs = quantity.name, [data[need] for need in recipe.needs.split()]
    for need in needs:
        if is_difference(need.attrs):
            raise InputError(
                f"{need.name!r} holds differences, which do not give {name!r}. Derive it from "
                "each of the two fields, and subtract afterwards."
            )
    if quantity.is_amount:
        span, statistic = _span(data, needs[0]), "sum"
        fields = [_during(need, span, needs[0], name) for need in needs]
    else:
        span, statistic = _shared_span(needs, name)
        fields = [need.variable for need in needs]
    fields += [_setting(data, key, span, name) for key in recipe.setting.split()]
    dtype = np.result_type(*map(float_type, needs))
    field = pointwise(partial(_evaluate, recipe.formula, quantity.bounds), dtype, *fields)
    method = f", by {recipe.method}" if recipe.method else ""
    field.attrs = quantity.attrs | {"comment": f"from {', '.join(recipe.needs.split())}{method}"}
    if statistic != "point":
        field.attrs["cell_methods"] = f"time: {statistic}"
    if all(CALIBRATED in need.attrs for need in needs):
        field.attrs[CALIBRATED] = needs[0].attrs[CALIBRATED]
    for held, own in ((needs[0].attrs, field.attrs), (needs[0].encoding, field.encoding)):
        own |= {key: held[key] for key in ("grid_mapping", "coarsened_by") if key in held}
    coords = {}
    if span is not None:
        coords = intervals.interval_coords(name, data[times.time_axis(data)], *span)
    if shares := [x for need in needs if (x := coverage_of(data, need.name)) is not None]:
        bare: list[Any] = [share.to_base_variable() for share in shares]
        least = reduce(np.minimum, bare)
        coords[coverage_name(name)] = xr.Variable(least.dims, least.data, coverage_attrs(name))
    return field, coords


def _evaluate(formula: Callable[..., Array], bounds: tuple[float, float], *fields: Array) -> Array:
    """A formula on flat arrays in double precision, held within the quantity's bounds."""
    arrays = np.broadcast_arrays(*fields)
    with np.errstate(all="ignore"):
        values = formula(*(array.astype(np.float64, "C").ravel() for array in arrays))
    return np.clip(values, *bounds).reshape(arrays[0].shape)


def _shared_span(needs: list[xr.DataArray], name: str) -> tuple[Any, str]:
    """The intervals and the statistic that the inputs of a state must share."""
    spans = [need for need in needs if intervals.statistic(need) != "point"]
    if not spans:
        return None, "point"
    spec, sides = FieldSpec.of(spans[0]), recorded_offsets(spans[0])
    for need in needs:
        # Daily series with no labels are means by custom, though only temperature is read so.
        unlabelled = "cell_methods" not in need.attrs and recorded_offsets(need) is None
        if unlabelled and (spec.hours or 0) >= 24:
            continue
        alike = np.array_equal(recorded_offsets(need) or 0, sides or 0, equal_nan=True)
        if not alike or intervals.statistic(need) != spec.statistic:
            raise IntervalError(
                f"{name!r} needs values of the same times, but {spans[0].name!r} holds {spec} and "
                f"{need.name!r} holds {FieldSpec.of(need)}. Derive it from instants, or bring "
                "both to the same intervals with accumulate."
            )
    return sides, spec.statistic


def _span(data: xr.Dataset, leading: xr.DataArray) -> Any:
    """The intervals of an amount: its leading input's, or else the steps between the instants."""
    axis = times.time_axis(data)
    if quantity_named(leading.name).multiplicative:  # a share of rain needs no known interval
        return recorded_offsets(leading)
    if intervals.statistic(leading) != "point" or axis is None:
        return intervals.offsets(leading)
    stamps = times.seconds(data[axis])
    if stamps.size < 2:
        raise IntervalError(
            f"An amount needs an interval, but {leading.name!r} is one instant. Derive it before "
            "you select a time."
        )
    order = np.argsort(stamps)
    lengths = instant_lengths(stamps[order], axis)  # each until the next instant
    start = -np.append(lengths[0], lengths[:-1])[np.argsort(order)]
    return start, 0 * start


def _during(variable: xr.DataArray, span: Any, leading: xr.DataArray, name: str) -> xr.Variable:
    """A variable over each interval. Of instants, that is the mean of those at its two ends."""
    axis, own = times.time_axis(variable), recorded_offsets(variable)
    if span is None or np.isnan(span[0]).any():
        return variable.variable
    start, end = span
    if intervals.statistic(variable) != "point":
        if own is not None:
            shared = np.minimum(end, own[1]) - np.maximum(start, own[0])
            if (2 * shared <= np.maximum(end - start, own[1] - own[0])).any():
                raise IntervalError(
                    f"{name!r} needs {variable.name!r} and {leading.name!r} over the same "
                    "intervals, but theirs differ. Bring both to one with accumulate."
                )
        return variable.variable
    if np.max(end - start) > _LONGEST_BETWEEN_INSTANTS:
        if extremes_of(str(variable.name)) or own is not None:
            raise IntervalError(
                f"{name!r} covers {np.max(end - start) / HOUR:g} h, but {variable.name!r} holds "
                "instants, which miss the daily cycle. Derive it from shorter steps and "
                "accumulate; or, if the values are means, set cell_methods='time: mean'."
            )
        return variable.variable
    if axis not in variable.dims or not variable.indexes[axis].is_unique:
        return variable.variable
    stamps = times.seconds(variable[axis])
    other = pd.Index(stamps).get_indexer(np.rint(stamps + np.where(end > 0, end, start)))
    values = variable.variable.to_base_variable()
    there = values.isel({axis: np.where(other < 0, np.arange(stamps.size), other)})
    there = there.chunk(values.chunksizes) if values.chunks else there
    return pointwise(_mean_of_known, float_type(values), values, there)


def _mean_of_known(here: Array, there: Array) -> Array:
    return np.where(np.isnan(there), here, (here + there) / 2)


def _setting(data: xr.Dataset, key: str, span: Any, name: str) -> xr.Variable:
    """What a recipe takes from the place and the time."""
    height = data.variables.get("elevation", xr.Variable((), 0.0)).to_base_variable()
    if key == "height":
        return height
    if key == "pressure":
        standard = xr.apply_ufunc(formulae.standard_pressure, height, dask="parallelized")
        return data.variables["sp"].fillna(standard) if "sp" in data else standard
    stamps, along = times.valid_times(data), data[times.time_axis(data)].dims
    start, end = (xr.Variable(along, side) for side in span)
    if key == "seconds":
        return end - start
    if stamps is None or "lat" not in data.coords or "lon" not in data.coords:
        raise MissingVariableError(
            f"{name!r} needs the height of the sun, but the data lacks dates, lat or lon. Derive "
            "it before aggregate, or assign those coordinates."
        )
    first = xr.Variable(stamps.dims, solar_days(stamps)) + start / DAY
    chunks = {dim: sizes for x in data.variables.values() for dim, sizes in x.chunksizes.items()}
    parts = [first, (end - start) / DAY, *(data.variables[key] for key in ("lat", "lon"))]
    parts = [x.to_base_variable() for x in parts]
    if chunks:
        parts = [x.chunk({dim: chunks.get(dim, -1) for dim in x.dims}) for x in parts]
    return pointwise(_joules_above_atmosphere, np.float32, *parts)


def _joules_above_atmosphere(start: Array, length: Array, lat: Array, lon: Array) -> Array:
    return sunshine(start, length, lat, lon) * np.float32(SOLAR_CONSTANT * DAY)
