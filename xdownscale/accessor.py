"""The ``.ews`` accessor: delegation, nothing else."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import xarray as xr

from xdownscale import (
    alerts,
    correction,
    downscaling,
    extremes,
    forecasting,
    regression,
    standard,
    verification,
)
from xdownscale.plotting import Plots

_Options = ParamSpec("_Options")
_Result = TypeVar("_Result")


def _method(
    verb: Callable[Concatenate[Any, _Options], _Result],
) -> Callable[Concatenate["Accessor", _Options], _Result]:
    @wraps(verb)
    def method(self: "Accessor", /, *args: _Options.args, **options: _Options.kwargs) -> _Result:
        return verb(self._data, *args, **options)

    return method


@xr.register_dataset_accessor("ews")
@xr.register_dataarray_accessor("ews")
class Accessor:
    """``data.ews.verb(...)`` is ``xd.verb(data, ...)``."""

    def __init__(self, data: xr.Dataset | xr.DataArray) -> None:
        self._data = data

    standardize = _method(standard.standardize)
    convert = _method(standard.convert)
    crop = _method(standard.crop)
    regrid = _method(standard.regrid)
    coarsen = _method(standard.coarsen)
    accumulate = _method(standard.accumulate)
    aggregate = _method(standard.aggregate)
    forecast = _method(forecasting.forecast)
    downscale = _method(downscaling.downscale)
    correct = _method(correction.correct)
    predict = _method(regression.predict)
    return_levels = _method(extremes.return_levels)
    return_period = _method(extremes.return_period)
    verify = _method(verification.verify)
    scorecard = _method(verification.scorecard)
    warn = _method(alerts.warn)
    verify_warnings = _method(alerts.verify_warnings)
    warning_table = _method(alerts.warning_table)
    to_cap = _method(alerts.to_cap)
    to_csv = _method(alerts.to_csv)
    to_geojson = _method(alerts.to_geojson)

    @property
    def plot(self) -> Plots:
        """The figures."""
        return Plots(self._data)
