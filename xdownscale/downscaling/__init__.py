"""Coarse temperature and precipitation onto fine terrain."""

from xdownscale.downscaling.downscale import downscale

__all__ = ["downscale"]
