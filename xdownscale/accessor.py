"""The ``.ews`` accessor: delegation, nothing else."""

import xarray as xr

from xdownscale import (
    alerts,
    correction,
    cyclones,
    downscaling,
    extremes,
    forecasting,
    io,
    regression,
    standard,
    verification,
)
from xdownscale._support import delegated
from xdownscale.plotting import Plots


@xr.register_dataset_accessor("ews")
@xr.register_dataarray_accessor("ews")
class Accessor:
    """``data.ews.verb(...)`` is ``xd.verb(data, ...)``."""

    def __init__(self, data: xr.Dataset | xr.DataArray) -> None:
        self._data = data

    standardize = delegated(standard.standardize)
    convert = delegated(standard.convert)
    crop = delegated(standard.crop)
    regrid = delegated(standard.regrid)
    coarsen = delegated(standard.coarsen)
    accumulate = delegated(standard.accumulate)
    aggregate = delegated(standard.aggregate)
    forecast = delegated(forecasting.forecast)
    downscale = delegated(downscaling.downscale)
    correct = delegated(correction.correct)
    predict = delegated(regression.predict)
    return_levels = delegated(extremes.return_levels)
    return_period = delegated(extremes.return_period)
    track_cyclones = delegated(cyclones.track_cyclones)
    strike_probability = delegated(cyclones.strike_probability)
    verify_tracks = delegated(cyclones.verify_tracks)
    verify = delegated(verification.verify)
    scorecard = delegated(verification.scorecard)
    warn = delegated(alerts.warn)
    verify_warnings = delegated(alerts.verify_warnings)
    warning_table = delegated(alerts.warning_table)
    to_cap = delegated(alerts.to_cap)
    to_csv = delegated(alerts.to_csv)
    to_geojson = delegated(alerts.to_geojson)
    to_hdf5 = delegated(io.to_hdf5)

    @property
    def plot(self) -> Plots:
        """The figures."""
        return Plots(self._data)
