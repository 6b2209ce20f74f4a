"""Applies a function of single values to large arrays, a little at a time."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array

_SLAB_VALUES = 1 << 15


def pointwise(function: Callable[..., Array], dtype: Any, *fields: Any) -> Any:
    """A function of labelled arrays or numbers, broadcast together; lazy if any of them is."""
    apply = partial(_in_slabs, function, dtype)
    return xr.apply_ufunc(
        apply, *fields, dask="parallelized", output_dtypes=[dtype], keep_attrs=False
    )


def _in_slabs(function: Callable[..., Array], dtype: Any, *fields: Array) -> Array:
    """Apply a function to one slab at a time, so that its temporary arrays stay in the cache."""
    result = np.empty(np.broadcast_shapes(*map(np.shape, fields)), dtype)
    if not result.size:
        return result
    slabs, size = [], result.size
    for length in result.shape:
        size //= length
        step = max(1, _SLAB_VALUES // size)
        slabs.append([slice(first, first + step) for first in range(0, length, step)])
    for slab in product(*slabs):
        result[slab] = function(*(_part(field, slab) for field in fields))
    return result


def _part(field: Any, slab: tuple[slice, ...]) -> Any:
    """A field's values in a slab. Numbers, and axes of length 1, are left to broadcast."""
    if not np.ndim(field):
        return field
    cuts = zip(field.shape, slab[-field.ndim :], strict=True)
    return field[*(cut if length > 1 else slice(None) for length, cut in cuts)]
