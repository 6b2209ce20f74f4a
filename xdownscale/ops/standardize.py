"""The boundary: every verb reads its input through :func:`standardize`."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import IntervalError, MissingVariableError, choices
from xdownscale.fields import marks, times
from xdownscale.fields.containers import Data, as_dataset, like_input, updated
from xdownscale.fields.conventions import add_cf_metadata, without_packing
from xdownscale.fields.coverage import coverage_name, with_coverage_as_coords
from xdownscale.fields.intervals import (
    drop_unused_intervals,
    interval_coords,
    interval_names,
    stated_statistic,
)
from xdownscale.fields.quantities import QUANTITIES, extremes_of, quantity_named, quantity_of
from xdownscale.fields.slabs import keep_freed_memory
from xdownscale.fields.spec import CALIBRATED
from xdownscale.fields.times import Duration
from xdownscale.fields.timing import Offsets, Timing, read_accumulation, time_bounds
from xdownscale.fields.units import exact
from xdownscale.ops import amounts, values, variables
from xdownscale.ops.coordinates import standard_coordinates, static_heights, with_dates
from xdownscale.ops.differences import Differences, is_inferred, may_be_difference, stated_attrs
from xdownscale.ops.meaning import IntervalReader

_MOMENTS = ("init_time", "member", "time", "lead_time")
_ORDER = (*_MOMENTS, "level", ..., "lat", "lon", "y", "x", "station")


def standardize(
    data: Data,
    *,
    names: Mapping[str, str] | None = None,
    units: Mapping[str, str] | str | None = None,
    accumulation: Duration | None = None,
    day_start: Duration | float | None = None,
    init_time: Any = None,
    dates: Any = None,
    missing: float | Sequence[float] | None = None,
) -> Data:
    """Put data in the standard form: known names, known units, and the interval of each value.

    Points keep their order and time stamps their values. Variables that are not known
    quantities pass through. The options say what the file does not.

    Parameters
    ----------
    data
        A Dataset or DataArray, in memory or lazy.
    names
        Your names mapped to ours, for variables or coordinates: ``{"RR": "tp"}``.
    units
        The units that variables are in, by either name: ``{"tp": "mm/day"}``. A plain string
        serves where there is one quantity.
    accumulation
        What each value of an amount, such as precipitation, covers: a duration such as ``"1h"``,
        which ends at the stamp (daily values start on the stamp's date); ``"last 24h"``, which
        always ends at it; ``"next 3h"``, which starts at it; ``"month"``; ``"running"`` for totals
        since the start; ``"reset 6h"`` for running totals that restart. It also holds for any
        other variable that has lost its intervals, as after ``resample``.
    day_start
        The hour, in UTC, at which daily values begin on their date. -12 is noon the day before.
    init_time
        The start of the run, which turns a series of valid times into a forecast.
    dates
        The stamps of data that has none, such as a raster's bands: one for each field, or the
        first and the step, ``("1983-01-01", "1D")``.
    missing
        Stored values that stand for no data, where the file does not declare them.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The data in the standard form, of the type that was given, and lazy if that was.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> tas = xr.DataArray([20.0], dims="time", name="tas", attrs={"units": "degC"})
    >>> result = xd.standardize(tas)
    >>> result.name, result.item()
    ('t2m', 293.15)
    """
    result = standard_dataset(
        data,
        differences="own",
        names=names,
        units=units,
        accumulation=accumulation,
        day_start=day_start,
        init_time=init_time,
        dates=dates,
        missing=missing,
    )
    own = like_input(result, data)
    return add_cf_metadata(own, result.attrs if isinstance(own, xr.Dataset) else {}, None)


def standard_dataset(
    data: xr.Dataset | xr.DataArray,
    *,
    only: tuple[str, ...] | None = None,
    differences: Differences = "stated",
    owed: values.OwedChecks | None = None,
    names: Mapping[str, str] | None = None,
    units: Mapping[str, str] | str | None = None,
    accumulation: Duration | None = None,
    day_start: Duration | float | None = None,
    init_time: Any = None,
    dates: Any = None,
    missing: float | Sequence[float] | None = None,
) -> xr.Dataset:
    """:func:`standardize`, always as a Dataset. Quantities not in ``only`` are never read.

    A verb that is right for ``future - past`` whatever its values, as a mean over an area is,
    passes ``differences="any"``. One that is to read large arrays only once passes an empty
    ``owed``, and must then make the checks of range that it finds there.
    """
    keep_freed_memory()
    dataset, names = as_dataset(data), names or {}
    if names:
        variables.check_names([dataset], names)
    dataset = arrange(dataset, names, init_time, dates)
    found = variables.recognise(dataset, names)
    return standard_values(
        dataset,
        found,
        stated_units(units, found, dataset.data_vars),
        only=only,
        differences=differences,
        owed=owed,
        accumulation=accumulation,
        day_start=day_start,
        missing=missing,
    )


def standard_values(
    dataset: xr.Dataset,
    found: Mapping[Hashable, str],
    stated: Mapping[str, str],
    *,
    only: tuple[str, ...] | None,
    accumulation: Duration | None,
    day_start: Duration | float | None,
    missing: float | Sequence[float] | None,
    differences: Differences = "own",
    owed: values.OwedChecks | None = None,
) -> xr.Dataset:
    """The second half of the standard form: the ``found`` quantities, with their intervals."""
    if accumulation is not None:
        read_accumulation(accumulation)
    dataset = with_coverage_as_coords(dataset)
    if only is not None:
        found = {old: new for old, new in found.items() if quantity_of(new) in only}
        wanted = {*found, time_bounds(dataset)}
        unwanted = [key for key in dataset.data_vars if key not in wanted]
        dataset = dataset.drop_vars([*unwanted, *map(coverage_name, unwanted)], errors="ignore")
    dataset = variables.rename_variables(dataset, found)
    originals = {new: str(old) for old, new in found.items()}

    reader, fields = None, dataset.data_vars.variables
    if times.time_axis(dataset) and set(fields) != {"elevation"}:
        timing = Timing(dataset, None if day_start is None else times.time_of_day(day_start))
        reader = IntervalReader(timing, accumulation)
    result = dataset.copy()  # the reader needs every variable's labels as they came
    converted: dict[Hashable, xr.Variable] = {}
    coords: dict[Hashable, xr.Variable] = {}
    for key in [key for key in dataset.variables if key in originals or key in fields]:
        name, variable = str(key), result.variables[key]
        if CALIBRATED in variable.attrs and variable.sizes.get("member", 1) == 1:
            del variable.attrs[CALIBRATED]  # one member, or the members' mean, is a single run
        if name in stated:
            _restate(variable, stated[name])
        if name in originals:
            variable = variable if missing is None else values.masked(variable, missing)
            if name == "elevation":
                variable = static_heights(variable, dataset)
            label = originals[name]
            variable, interval = _standard(
                name, label, variable, reader, accumulation, differences, owed
            )
            (converted if key in fields else coords)[key] = variable
        else:
            interval = _pass_through(name, variable, reader)
        if reader and interval is not None:
            axis = dataset.variables[reader.timing.axis]
            coords.update(interval_coords(name, axis, *interval).items())
    result = _without_bounds(without_packing(updated(result, converted, coords)))
    if flat := [name for name in originals if name not in QUANTITIES]:
        result = variables.stack_levels(result, flat)
    if "elevation" in converted and len(result.data_vars) == 1 and only is None:
        result = result.drop_dims(_MOMENTS, errors="ignore")
    return in_order(drop_unused_intervals(result))


def in_order(data: xr.Dataset) -> xr.Dataset:
    """The data with its dimensions in the standard order; itself, if they already are."""
    places = (
        [_ORDER.index(dim if dim in _ORDER else ...) for dim in variable.dims]
        for variable in data.variables.values()
    )
    if all(own == sorted(own) for own in places):
        return data
    return data.transpose(*_ORDER, missing_dims="ignore")


def arrange(data: xr.Dataset, names: Mapping[str, str], init_time: Any, dates: Any) -> xr.Dataset:
    """The first half of the standard form: the coordinates, with no value converted."""
    held = {*data.variables, *data.dims}
    places = {
        old: new for old, new in names.items() if old in held and quantity_of(new) not in QUANTITIES
    }
    data = data.rename(places) if places else data
    data = standard_coordinates(data if dates is None else with_dates(data, dates), init_time)
    if "band" in data.dims:
        name = next((key for key in data.data_vars if "band" in data[key].dims), "band_data")
        raise IntervalError(
            f"The raster has {data.sizes['band']} bands and no dates. Say what they are, as in "
            f"dates=('1983-01-01', '1D'), names={{{name!r}: 'tp'}}, units='mm/day'."
        )
    return data


def stated_units(
    units: Mapping[str, str] | str | None,
    found: Mapping[Hashable, str],
    others: Collection[Hashable] = (),
) -> dict[str, str]:
    """The ``units`` option, by standard name. It may also name any of the ``others``."""
    known = {
        **{str(name): str(name) for name in others},
        **{new: new for new in found.values()},
        **{str(old): new for old, new in found.items()},
    }
    if isinstance(units, str):
        fields = [name for name in found.values() if name != "elevation"] or list(found.values())
        if len(fields) != 1:
            raise MissingVariableError(
                f"units={units!r} needs exactly one known quantity, but found {fields}. Pass a "
                f"mapping such as units={{'tp': {units!r}}}, with names= for unknown names."
            )
        return {fields[0]: units}
    for name in units or {}:
        if name not in known:
            raise MissingVariableError(
                f"units= names {name!r}, which is no variable of the data. "
                f"{choices(name, known)} Or say what it is with names=."
            )
    return {known[name]: unit for name, unit in (units or {}).items()}


def _restate(variable: xr.Variable, units: str) -> None:
    """Give a variable the caller's units. They explain values that had looked like a difference."""
    if is_inferred(variable.attrs):
        del variable.attrs["value_type"]
        variable.attrs.pop("units_metadata", None)
    variable.attrs["units"] = units


def _standard(
    name: str,
    label: str,
    variable: xr.Variable,
    reader: IntervalReader | None,
    accumulation: Duration | None,
    differences: Differences,
    owed: values.OwedChecks | None,
) -> tuple[xr.Variable, Offsets | None]:
    """One quantity in its standard units, with its interval unless it needs none."""
    quantity, attrs = quantity_named(name), variable.attrs
    scale, offset, rate = values.read_units(label, attrs.get("units"), quantity)
    difference = stated_attrs(label, variable, differences)
    result = values.rescaled(variable, 1 if rate else scale, 0 if difference else offset)
    method, interval = quantity.statistic or stated_statistic(attrs) or "point", None
    if reader and quantity.is_amount:
        field = reader.field(label, variable, quantity, is_rate=rate)
        result, interval = reader.amount(name, field, result, scale * rate)
    elif rate:
        length = 0 if accumulation is None else read_accumulation(accumulation)[1]
        if not length:
            raise amounts.unknown_rate(label)
        result = result * float(exact(scale * length))
    elif reader and name != "elevation":
        method, interval = reader.state(name, reader.field(label, variable, quantity))
    seconds = np.nan if interval is None else np.max(interval[1] - interval[0], initial=0)
    result = values.checked(
        label,
        result,
        variable,
        quantity,
        seconds=seconds,
        difference=difference,
        may_differ=not offset and may_be_difference(variable, quantity, differences),
        owed=owed if name in QUANTITIES and name != "elevation" else None,
    )
    if method == "point" or name == "elevation":
        result.attrs.pop("cell_methods", None)
        # Only a quantity whose daily series are read as means need record being an instant.
        recorded = reader is not None and interval_names(name)[0] in reader.timing.data.coords
        return result, interval if recorded or extremes_of(name) else None
    if (stated := stated_statistic(attrs)) != method:
        result.attrs["cell_methods"] = f"time: {method}"
        if quantity.extreme_of and stated == "mean" and seconds > times.DAY:
            result.attrs["cell_methods"] += " within days time: mean over days"
    return result, interval


def _pass_through(
    name: str, variable: xr.Variable, reader: IntervalReader | None
) -> Offsets | None:
    """Relabel a variable outside the table in place, and give its interval unless it has none."""
    attrs, interval = variable.attrs, None
    if reader and stated_statistic(attrs) not in (None, "point"):
        interval = reader.state(name, reader.field(name, variable, quantity_named(name)))[1]
    if marks.is_renamed(name, attrs):  # what it has inherited describes another variable
        del attrs[marks.STANDARD]
        attrs.pop("standard_name", None)
        if any(attrs.get("long_name") == other.long_name for other in QUANTITIES.values()):
            attrs["long_name"] = name
    attrs.pop(marks.INTERVAL, None)
    return interval


def _without_bounds(data: xr.Dataset) -> xr.Dataset:
    """Drop CF time bounds, which cannot differ between variables. The stamps change in place."""
    if bounds := time_bounds(data):
        data = data.drop_vars([bounds])
    for key in {"time", "valid_time", "lead_time"} & set(data.coords):
        for labels in (data.variables[key].attrs, data.variables[key].encoding):
            labels.pop("bounds", None)
            labels.pop("climatology", None)
    return data
