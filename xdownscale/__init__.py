"""From a global weather state to a verified, kilometre-scale early warning."""

import importlib
from typing import Any

from xdownscale._version import __version__ as __version__
from xdownscale import accessor as accessor

_EXPORTS = {
    "standard": "standardize convert crop regrid accumulate aggregate coarsen",
    "models": "load_model list_models fetch_weights Forecaster Downscaler",
    "forecasting": "forecast FourCastNet Persistence",
    "downscaling": "downscale TerrainDownscaler ETEPS TorchDownscaler",
    "correction": "correct QuantileMapping",
    "regression": "predict StationMLP StationCNN SDSM UNet VNet ConditionalGAN",
    "extremes": "return_levels",
    "cyclones": "track_cyclones",
    "verification": "verify",
    "io": "open_dataset load_sample read_stations read_regions",
    "alerts": "warn Rule to_cap",
    "plotting": "report",
}


def __getattr__(name: str) -> Any:
    if name == "sources":
        return importlib.import_module("xdownscale.io.sources")
    for package in _EXPORTS:
        if name in _EXPORTS[package].split():
            return getattr(importlib.import_module(f"xdownscale.{package}"), name)
    raise AttributeError(name)
