"""Coarse temperature and precipitation onto fine terrain."""

from typing import TYPE_CHECKING, Any

from xdownscale.downscaling.downscale import downscale
from xdownscale.models.catalogue import find_class

if TYPE_CHECKING:
    from xdownscale.downscaling.custom import TorchDownscaler
    from xdownscale.downscaling.eteps import ETEPS
    from xdownscale.downscaling.terrain import TerrainDownscaler

__all__ = ["ETEPS", "TerrainDownscaler", "TorchDownscaler", "downscale"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # the classes import torch
        return find_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
