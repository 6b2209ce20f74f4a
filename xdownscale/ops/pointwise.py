"""Applies a function of single values to large arrays, a little at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.fields.slabs import Slab, for_each_slab, in_slab

_SLAB_VALUES = 1 << 16


def pointwise(function: Callable[..., Array], dtype: Any, *fields: Any) -> Any:
    """A function of labelled arrays or numbers, broadcast together; lazy if any of them is."""
    apply = partial(_in_slabs, function, dtype)
    return xr.apply_ufunc(
        apply, *fields, dask="parallelized", output_dtypes=[dtype], keep_attrs=False
    )


def _in_slabs(function: Callable[..., Array], dtype: Any, *fields: Array) -> Array:
    result = np.empty(np.broadcast_shapes(*map(np.shape, fields)), dtype)

    def fill(slab: Slab) -> None:
        result[slab] = function(*(in_slab(field, slab) for field in fields))

    if result.size:
        for_each_slab(fill, result.shape, _SLAB_VALUES)
    return result
