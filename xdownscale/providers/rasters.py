"""GeoTIFF and other rasters, whose bands have no names."""

from typing import Any

import xarray as xr

from xdownscale.fields import times
from xdownscale.fields.quantities import identify
from xdownscale.fields.units import is_in

_RASTER_NAMES = {"band_data", "band1", "unnamed"}


def layout(data: xr.Dataset) -> xr.Dataset:
    """Name a raster of one band by its description; without one, it holds elevation."""
    if ("band" in data.coords or "Band1" in data) and data.sizes.get("band", 1) == 1:
        data = data.isel(band=0, missing_dims="ignore").drop_vars("band", errors="ignore")
        for key in [key for key in data.data_vars if str(key).lower() in _RASTER_NAMES]:
            attrs = data[key].attrs
            if "standard_name" not in attrs and times.time_axis(data) is None:
                data = data.assign({key: data[key].assign_attrs(standard_name=_content(attrs))})
    return data


def _content(attrs: dict[Any, Any]) -> str:
    described = identify(attrs.get("long_name"))
    height = not attrs.get("units") or any(is_in(attrs["units"], unit) for unit in ("m", "ft"))
    return described or ("surface_altitude" if height else "unknown")
