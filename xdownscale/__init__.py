"""From a global weather state to a verified, kilometre-scale early warning.

Importing the package adds the ``.ews`` accessor to xarray's Dataset and DataArray.
"""

import importlib
from typing import TYPE_CHECKING, Any

from xdownscale import accessor, errors
from xdownscale._version import __version__
from xdownscale.alerts import Rule, to_cap, to_csv, to_geojson, verify_warnings, warn, warning_table
from xdownscale.correction import QuantileMapping, correct
from xdownscale.cyclones import strike_probability, track_cyclones, verify_tracks
from xdownscale.downscaling import downscale
from xdownscale.extremes import (
    conditional_return_levels,
    exceedance_probability,
    return_levels,
    return_period,
    risk_ratio,
    threshold_diagnostics,
)
from xdownscale.forecasting import (
    Earth2StudioForecaster,
    FunctionForecaster,
    Persistence,
    TorchForecaster,
    check_forecaster,
    forecast,
)
from xdownscale.io import (
    load_sample,
    open_dataset,
    read_ibtracs,
    read_regions,
    read_stations,
    sources,
    to_hdf5,
)
from xdownscale.models import (
    Downscaler,
    Forecaster,
    Model,
    fetch_weights,
    list_models,
    load_model,
    register_model,
)
from xdownscale.plotting import report
from xdownscale.regression import (
    SDSM,
    compare_models,
    nine_models,
    predict,
    project,
    screen_predictors,
)
from xdownscale.standard import accumulate, aggregate, coarsen, convert, crop, regrid, standardize
from xdownscale.verification import Score, scorecard, verify

if TYPE_CHECKING:
    from xdownscale.downscaling import ETEPS, TerrainDownscaler, TorchDownscaler
    from xdownscale.forecasting import AFNOForecaster, FourCastNet
    from xdownscale.regression import (
        ConditionalGAN,
        Exceedance,
        Quantiles,
        StationCNN,
        StationMLP,
        Tail,
        UNet,
        VNet,
    )

__all__ = [
    "ETEPS",
    "SDSM",
    "AFNOForecaster",
    "ConditionalGAN",
    "Downscaler",
    "Earth2StudioForecaster",
    "Exceedance",
    "Forecaster",
    "FourCastNet",
    "FunctionForecaster",
    "Model",
    "Persistence",
    "QuantileMapping",
    "Quantiles",
    "Rule",
    "Score",
    "StationCNN",
    "StationMLP",
    "Tail",
    "TerrainDownscaler",
    "TorchDownscaler",
    "TorchForecaster",
    "UNet",
    "VNet",
    "__version__",
    "accessor",
    "accumulate",
    "aggregate",
    "check_forecaster",
    "coarsen",
    "compare_models",
    "conditional_return_levels",
    "convert",
    "correct",
    "crop",
    "downscale",
    "errors",
    "exceedance_probability",
    "fetch_weights",
    "forecast",
    "list_models",
    "load_model",
    "load_sample",
    "nine_models",
    "open_dataset",
    "predict",
    "project",
    "read_ibtracs",
    "read_regions",
    "read_stations",
    "register_model",
    "regrid",
    "report",
    "return_levels",
    "return_period",
    "risk_ratio",
    "scorecard",
    "screen_predictors",
    "sources",
    "standardize",
    "strike_probability",
    "threshold_diagnostics",
    "to_cap",
    "to_csv",
    "to_geojson",
    "to_hdf5",
    "track_cyclones",
    "verify",
    "verify_tracks",
    "verify_warnings",
    "warn",
    "warning_table",
]

# These import torch, so they are loaded when first asked for.
_ON_DEMAND = {
    "forecasting": ("AFNOForecaster", "FourCastNet"),
    "downscaling": ("ETEPS", "TerrainDownscaler", "TorchDownscaler"),
    "regression": (
        "ConditionalGAN",
        "Exceedance",
        "Quantiles",
        "StationCNN",
        "StationMLP",
        "Tail",
        "UNet",
        "VNet",
    ),
}


def __getattr__(name: str) -> Any:
    for package, names in _ON_DEMAND.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{package}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
