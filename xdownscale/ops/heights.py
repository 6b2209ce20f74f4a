"""Keeps the elevation static, whatever has repeated it along other dimensions."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import GridError
from xdownscale.fields.containers import is_lazy
from xdownscale.fields.times import TIME_DIMS


def static_heights(heights: xr.Variable, data: xr.Dataset) -> xr.Variable:
    """Heights without the dimensions along which GRIB, ``concat`` or ``groupby`` repeat them."""
    # GRIB pads a series at its ends, and a forecast after its start.
    moments = {dim: size // 2 * (dim == "time") for dim, size in heights.sizes.items()}
    heights = heights.isel({dim: moments[dim] for dim in moments if dim in (*TIME_DIMS, "member")})
    places = {dim for key in ("lat", "lon") if key in data.coords for dim in data[key].dims}
    extra = [dim for dim in heights.dims if dim not in {*places, "station", "region", "y", "x"}]
    if not places or not extra:
        return heights
    heights = heights.transpose(*extra, ...)
    merge, axes = partial(_one_copy, extra), list(range(len(extra)))
    if is_lazy(heights.data):
        copies = heights.data.rechunk(dict.fromkeys(axes, -1))
        merged = copies.map_blocks(merge, drop_axis=axes, dtype=heights.dtype)
        return xr.Variable(heights.dims[len(extra) :], merged, heights.attrs)
    try:
        return xr.Variable(heights.dims[len(extra) :], merge(heights.values), heights.attrs)
    except GridError:  # each has ground of its own, which some verbs can carry along
        return heights


def _one_copy(dims: list[Hashable], copies: Array) -> Array:
    axes = tuple(range(len(dims)))
    lowest, highest = np.fmin.reduce(copies, axes), np.fmax.reduce(copies, axes)
    if (highest - lowest > 0.01).any():
        raise GridError(f"The elevation differs along {dims}. Select one, or drop 'elevation'.")
    return highest
