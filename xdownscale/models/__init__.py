"""What all models share: base classes, the registry, storage and weights."""

from xdownscale.models.base import Downscaler, Forecaster, Model, Run
from xdownscale.models.devices import pick_device
from xdownscale.models.downloads import TransferError, cache_folder, download
from xdownscale.models.registry import list_models, load_model, register_model, resolve
from xdownscale.models.storage import read_tensors, write_tensors
from xdownscale.models.weights import fetch_weights

__all__ = [
    "Downscaler",
    "Forecaster",
    "Model",
    "Run",
    "TransferError",
    "cache_folder",
    "download",
    "fetch_weights",
    "list_models",
    "load_model",
    "pick_device",
    "read_tensors",
    "register_model",
    "resolve",
    "write_tensors",
]
