"""The ``correct`` verb."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike

import numpy as np
import xarray as xr

from xdownscale.correction.base import Corrector
from xdownscale.errors import IntervalError, MissingVariableError, ModelError
from xdownscale.fields import intervals
from xdownscale.fields.containers import Data
from xdownscale.fields.conventions import verb_result
from xdownscale.fields.quantities import extremes_of, quantity_named
from xdownscale.fields.spec import FieldSpec, require_compatible
from xdownscale.models.registry import resolve
from xdownscale.ops.align import match_points
from xdownscale.ops.convert import as_fitted
from xdownscale.ops.regrid import at_stations
from xdownscale.ops.series import select_levels, time_varying_names
from xdownscale.ops.standardize import standard_dataset


def correct(data: Data, model: Corrector | str | PathLike[str]) -> Data:
    """Apply a fitted bias correction.

    Parameters
    ----------
    data
        A climate run or a forecast, on the fitted points or some of them. A grid is interpolated
        if the model was fitted at stations.
    model
        A fitted `QuantileMapping` or other `Corrector`, or the path of a saved one.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The data in the standard form, with the observations' ``elevation``; lazy if ``data`` is.
        Variables that were not fitted pass through, and ``history`` names those that were.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xdownscale as xd
    >>> days = {"time": xr.date_range("2001-01-01", periods=10)}
    >>> simulated = xr.DataArray(np.arange(10.0), days, name="tp", attrs={"units": "mm"})
    >>> model = xd.QuantileMapping("eqm").fit(simulated, simulated.copy(data=2 * simulated.values))
    >>> xd.correct(simulated, model).values.round(3)[-3:]
    array([14., 16., 18.])
    """
    corrector, dataset = resolve(model, Corrector), standard_dataset(data)
    records = {name: fitted.attrs["coverage"] for name, fitted in corrector.learned.items()}
    dataset = as_fitted(dataset, {name: record.get("units") for name, record in records.items()})
    names = [name for name in time_varying_names(dataset) if name in corrector.learned]
    if not names:
        raise MissingVariableError(
            f"The model corrects {list(corrector.learned)}, but the data has "
            f"{time_varying_names(dataset)} along time. "
            "Say what a variable is with standardize(names=...)."
        )
    fitted = corrector.learned[names[0]]
    if corrector._from_first_release:
        dataset = intervals.drop_unused_intervals(dataset[names])
    dataset = dataset.drop_vars("elevation", errors="ignore")
    dataset = at_stations(dataset, fitted.coords.to_dataset())
    result = dataset.copy()
    for name in names:
        variable, spec = dataset[name], FieldSpec.of(dataset[name])
        learned = _learned_for(variable, spec, corrector.learned[name])
        values = _values_like(corrector.apply(variable, learned), variable, corrector)
        bounds = learned.attrs.get("bounds", spec.bounds)
        if np.isfinite(bounds).any():
            values = values.clip(*(bound if np.isfinite(bound) else None for bound in bounds))
        result[name] = variable.variable.copy(data=values.data)
        if "elevation" in learned.coords:
            result = result.assign_coords(elevation=learned.variables["elevation"])
    for lower, upper in _ordered_pairs(result, names, means=not corrector._from_first_release):
        low, high = result.variables[lower], result.variables[upper]
        crossed = low > high  # corrected apart, they can cross
        result[lower] = low.copy(data=low.where(~crossed, high).data)
        result[upper] = high.copy(data=high.where(~crossed, low).data)
    step = f"correct {', '.join(names)} with {corrector.describe()}"
    return verb_result(result, step, source=dataset, like=data)


def _learned_for(variable: xr.DataArray, spec: FieldSpec, fitted: xr.Dataset) -> xr.Dataset:
    """The fitted parameters at the points, levels and lead times of a variable."""
    learned = FieldSpec.from_record(variable.name, fitted.attrs["coverage"])
    if spec.quantity.is_amount and learned.statistic == "point":  # fitted before it was an amount
        learned = replace(learned, statistic=spec.statistic, hours=spec.hours)
    require_compatible(variable.name, {"the data": spec, "the fit": learned})
    if "level" in fitted.dims and "level" in variable.coords:
        chosen = select_levels(fitted["level"], variable["level"].values, "fitted parameters")
        fitted = fitted.sel(level=chosen.values)
    if "lead_time" in fitted.indexes:
        leads = variable.coords.get("lead_time")
        if leads is None or not np.isin(leads, fitted["lead_time"]).all():
            raise IntervalError(
                f"The model was fitted at the lead times {[*map(str, fitted.indexes['lead_time'])]}"
                ", and the data has others or none. Select those, or fit it on the data's."
            )
        fitted = fitted.sel(lead_time=leads.values)
    return match_points(fitted, variable)


def _values_like(found: object, variable: xr.DataArray, model: Corrector) -> xr.Variable:
    if not isinstance(found, xr.DataArray) or found.sizes != variable.sizes:
        what = dict(found.sizes) if isinstance(found, xr.DataArray) else type(found).__name__
        raise ModelError(
            f"{model.name}.apply gave {what} for {variable.name!r}; expected a DataArray with the "
            f"sizes of the data, {dict(variable.sizes)}. Check that the data has the dimensions "
            "of the fit, and that learn reduces over time and members."
        )
    # Arithmetic may have put the labels in another order.
    order = {d: i for d, i in variable.indexes.items() if not i.equals(found.indexes.get(d, i))}
    return found.sel(order).variable.transpose(*variable.dims)


def _ordered_pairs(data: xr.Dataset, names: list[str], means: bool) -> Iterator[tuple[str, str]]:
    """Pairs of which the first cannot pass the second. Swapping each in turn sorts them all."""
    for mean in {quantity_named(name).family for name in names}:
        low, high = (extremes_of(mean).get(statistic, "") for statistic in ("minimum", "maximum"))
        if low in names and high in names:
            yield low, high
        if means and mean in names:
            if low in names and _lies_within(data[mean], data[low]):
                yield low, mean
            if high in names and _lies_within(data[mean], data[high]):
                yield mean, high


def _lies_within(inner: xr.DataArray, outer: xr.DataArray) -> bool:
    """Whether each interval of one variable is known to lie within that of another."""
    if not (intervals.interval_known(inner) and intervals.interval_known(outer)):
        return False
    (start, end), (first, last) = intervals.offsets(inner), intervals.offsets(outer)
    return bool(((first <= start) & (end <= last)).all())
