"""Data from its providers: ERA5, the IFS's open forecasts, and Copernicus elevation."""

from xdownscale.io.sources.copernicus import elevation
from xdownscale.io.sources.open_data import ifs
from xdownscale.io.sources.reanalysis import era5

__all__ = ["elevation", "era5", "ifs"]
