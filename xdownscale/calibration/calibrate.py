"""The ``calibrate`` verb: chooses the members, has each variable drawn, and labels the result."""

from collections.abc import Collection, Hashable, Mapping
from os import PathLike
from typing import NoReturn

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.calibration.copula import Waves
from xdownscale.calibration.drawing import Drawing
from xdownscale.calibration.inputs import Inputs, Places, require_lead_times, with_speeds
from xdownscale.calibration.model import Calibration
from xdownscale.errors import InputError, MissingVariableError
from xdownscale.fields.containers import Data
from xdownscale.fields.conventions import verb_result
from xdownscale.fields.coverage import with_coverage_as_coords
from xdownscale.fields.intervals import drop_unused_intervals
from xdownscale.fields.quantities import QUANTITIES, Quantity, extremes_of, quantity_named
from xdownscale.fields.spec import CALIBRATED, is_calibrated
from xdownscale.grids.mapping import require_result_memory
from xdownscale.models.members import draw_keys, ensemble_seed, ensemble_words
from xdownscale.models.registry import resolve
from xdownscale.ops.standardize import standard_dataset

SHIPPED_MODEL = "forecast-error"
_LEAST_MEMBERS = 20


def calibrate(
    data: Data,
    model: str | PathLike[str] | Calibration = SHIPPED_MODEL,
    *,
    members: int | None = None,
    seed: int | None = None,
) -> Data:
    """Make members that hold the forecast's own error, so that their probabilities come true.

    Temperature and its extremes, dew point, wind, gust and rain are calibrated. Each member of a
    raw ensemble keeps its rank; a single run's members differ smoothly in space and time.

    Parameters
    ----------
    data
        A single run or a raw ensemble, on a grid or at stations, with ``lead_time``. An ensemble
        may also come as its mean, with its standard deviation in ``<name>_sd``. Data that is
        calibrated already comes back as it is.
    model
        ``"forecast-error"``, which needs no archive; a fitted :class:`Calibration`; or its path.
    members
        How many to make in all. By default as many as the data has, and at least 20.
    seed
        Makes the members repeatable. If omitted, one is drawn and recorded in ``history``.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The members in the standard form; lazy if the data is. Each calibrated variable names the
        model in its attribute ``calibrated_by``. Other variables keep their values.

    References
    ----------
    Messner, J. W., Mayr, G. J., Wilks, D. S. and Zeileis, A. (2014). Extending extended logistic
    regression: extended versus separate versus ordered versus censored. Monthly Weather Review,
    142, 3003-3014.

    Schefzik, R., Thorarinsdottir, T. L. and Gneiting, T. (2013). Uncertainty quantification in
    complex simulation models using ensemble copula coupling. Statistical Science, 28, 616-640.

    Examples
    --------
    >>> import xdownscale as xd
    >>> members = xd.calibrate(xd.load_sample("north-italy-gfs"), seed=0)
    >>> chance_of_rain = (members["tp"] >= 1).mean("member")
    >>> members.sizes["member"], chance_of_rain.dims
    (20, ('lead_time', 'lat', 'lon'))
    """
    calibration = resolve(model, Calibration)
    dataset = with_coverage_as_coords(standard_dataset(data))
    require_lead_times(dataset)
    if is_calibrated(dataset):
        if calibration.fitted or members not in (None, dataset.sizes.get("member")):
            refuse_calibrated()
        return verb_result(dataset, None, source=dataset, like=data)
    if not calibration.knows(dataset):
        raise MissingVariableError(
            f"Found nothing to calibrate among {list(dataset.data_vars)}; expected one of "
            f"{', '.join(calibration.error_models)}, or both components of the wind. Say which is "
            "which with standardize(names=...)."
        )
    members = default_members(dataset) if members is None else members
    seed = ensemble_seed(calibration, members, seed, "")
    result, step = calibrated(dataset, calibration, members, seed)
    return verb_result(result, step, source=dataset, like=data)


def refuse_calibrated() -> NoReturn:
    """Raise the error for a second calibration."""
    raise InputError(
        "The data is calibrated already, and a second pass would count its error twice. For other "
        "members or another model, start again from the raw forecast."
    )


def default_members(data: xr.Dataset) -> int:
    """How many members calibration makes unless it is told."""
    return max(data.sizes.get("member", 1), _LEAST_MEMBERS)


def calibrated(
    data: xr.Dataset, model: Calibration, members: int, seed: int, sub_grid: Collection[str] = ()
) -> tuple[xr.Dataset, str]:
    """The members of standard-form data, and the words for ``history``.

    ``sub_grid`` names the variables whose variation inside each cell a downscaler will add.
    """
    source, places = with_speeds(data), Places.of(data)
    names = model.knows(source)
    sizes = [source[name].size // source[name].sizes.get("member", 1) for name in names]
    if not any(source[name].chunks for name in names):
        require_result_memory(4 * sum(sizes) * members)
    parents, keys = _lineage(data, members)
    raw = _by_parent(source, parents)
    waves, fields = Waves.of(seed), {}
    for name in names:
        quantity, correction, points = quantity_named(name), None, places
        wanted: Collection[str] = ()
        if fitted := model.fitted.get(name):
            correction, points = fitted.at(source[name], places)
            wanted = fitted.correction.design.ranges
        error_model, inputs = model.error_models[quantity.family], Inputs.of(source, name, wanted)
        amplitudes = _amplitudes(waves, quantity, error_model.coupling, keys)
        averaged = name in sub_grid
        drawing = Drawing(error_model, points, correction, waves, amplitudes, parents, averaged)
        fields[name] = drawing.members(inputs)
    keep_in_order(fields, raw.variables)
    _turn_into_components(fields, raw)
    fields = {name: field for name, field in fields.items() if name in data}
    for name, field in fields.items():
        field.attrs = {**data.variables[name].attrs, CALIBRATED: model.describe()}
    result = raw.drop_vars(set(source.data_vars) - set(data.data_vars)).assign(fields)
    others = [str(k) for k, v in data.items() if k not in fields and "lead_time" in v.dims]
    step = f"calibrate {', '.join(fields)} with {model.describe()}{ensemble_words(members, seed)}"
    step += f"; {', '.join(others)} left as given" if others else ""
    return drop_unused_intervals(result) if source is not data else result, step


def _lineage(data: xr.Dataset, members: int) -> tuple[Array, Array]:
    """The raw member that each new one stems from, and the key of its noise.

    Where the numbers do not divide, the labels decide who gets one more, not their order.
    """
    given = data.sizes.get("member", 1)
    keys = draw_keys(data, -(-members // given)).values.reshape(given, -1)
    turn = np.argsort(np.argsort(keys[:, 0], kind="stable"))
    parents, draws = np.nonzero(turn[:, None] + given * np.arange(keys.shape[1]) < members)
    return parents, keys[parents, draws]


def _by_parent(data: xr.Dataset, parents: Array) -> xr.Dataset:
    """The data on the new members. They keep their labels unless there are more than before."""
    labels = {"member": ("member", np.arange(parents.size), {"standard_name": "realization"})}
    if "member" not in data.dims:
        return data.drop_vars("member", errors="ignore").assign_coords(labels)
    if parents.size == data.sizes["member"]:
        return data
    result = data.isel(member=parents)
    if parents.size < data.sizes["member"]:
        return result
    sources = ("member", data["member"].values[parents], {"long_name": "member of the input"})
    return result.assign_coords(labels).assign_coords(source_member=sources)


def _amplitudes(waves: Waves, quantity: Quantity, coupling: float, keys: Array) -> Array:
    """The amplitudes of a quantity's noise, correlated with that of a quantity that bounds it."""
    own, partner = waves.amplitudes(quantity.family, keys), quantity.at_most or quantity.at_least
    if partner is None:
        return own
    return coupling * waves.amplitudes(partner, keys) + np.sqrt(1 - coupling**2) * own


def keep_in_order(fields: dict[str, xr.Variable], raw: Mapping[Hashable, xr.Variable]) -> None:
    """Where one raw variable lay below another that bounds it, keep its members there too."""
    for name in sorted(fields, key=lambda name: quantity_named(name).statistic != "maximum"):
        quantity = quantity_named(name)
        ceilings, floors = [quantity.at_most], [quantity.at_least]
        if quantity.statistic == "minimum":
            ceilings = [quantity.extreme_of, extremes_of(quantity.family).get("maximum")]
        elif quantity.statistic == "maximum":
            floors = [quantity.extreme_of]
        for sign, others in ((1, ceilings), (-1, floors)):
            for other in (other for other in others if other in fields):
                ordered = sign * (raw[other] - raw[name]) >= 0
                crossed = (sign * (fields[name] - fields[other]) > 0) & ordered
                fields[name] = fields[name].where(~crossed, fields[other])


def _turn_into_components(fields: dict[str, xr.Variable], raw: xr.Dataset) -> None:
    """Give each wind's components its calibrated speed. They keep their direction."""
    for name in list(fields):
        parts: tuple[Hashable, ...] = QUANTITIES[name].components or ()
        if parts and set(parts) <= set(raw.data_vars):
            east, north = (raw.variables[part].astype(np.float32) for part in parts)
            east = east.where((east != 0) | (north != 0), 1)  # a calm has no direction
            length = (east**2 + north**2) ** 0.5
            for part, values in zip(parts, (east, north), strict=True):
                fields[str(part)] = fields[name] * (values / length)
