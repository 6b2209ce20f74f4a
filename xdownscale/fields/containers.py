"""Lets each verb be written for Datasets, and take DataArrays and dask arrays too."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar, cast

import numpy as np
import xarray as xr

from xdownscale.errors import InputError

Data = TypeVar("Data", xr.Dataset, xr.DataArray)
UNNAMED = "unnamed"


def as_dataset(data: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """A Dataset as it is, or a DataArray as a Dataset of one variable, which takes its history."""
    if isinstance(data, xr.DataArray):
        name = UNNAMED if data.name is None else data.name
        dataset = (data.drop_vars([name]) if name in data.coords else data).to_dataset(name=name)
        dataset = dataset.copy()
        if "history" in data.attrs:
            dataset.attrs["history"] = dataset.variables[name].attrs.pop("history")
        return dataset
    if not isinstance(data, xr.Dataset):
        raise InputError(
            f"Expected an xarray Dataset or DataArray, but got {type(data).__name__}. Open files "
            "with xd.open_dataset."
        )
    return data


def like_input(result: xr.Dataset, data: Data) -> Data:
    """A DataArray if the caller gave one and the result has one variable, else the Dataset."""
    names = list(result.data_vars)
    if isinstance(data, xr.DataArray) and len(names) == 1:
        array = result[names[0]]
        if "history" in result.attrs:
            array = array.assign_attrs(history=result.attrs["history"])
        return cast(Data, array.rename(None) if names[0] == UNNAMED else array)
    return cast(Data, result)


def updated(
    data: xr.Dataset, fields: Mapping[Any, xr.Variable], coords: Mapping[Any, xr.Variable]
) -> xr.Dataset:
    """``data.assign(fields).assign_coords(coords)``, without the time that aligning them takes."""
    changes, indexes = {**fields, **coords}, dict(data.xindexes)
    if all(
        key in data.variables
        and key not in indexes
        and (key in coords) == (key in data.coords)
        and (new.dims, new.shape) == (data.variables[key].dims, data.variables[key].shape)
        for key, new in changes.items()
    ):
        result = data.copy()
        for key, new in changes.items():
            held = result.variables[key]
            held.data, held.attrs, held.encoding = new.data, new.attrs, new.encoding
        return result
    if axes := {key: value for key, value in coords.items() if value.dims == (key,)}:
        indexes |= xr.Coordinates(axes).xindexes
    kept = {key: value for key, value in data.data_vars.variables.items() if key not in coords}
    labels = xr.Coordinates({**data.coords.variables, **coords}, indexes)
    result = xr.Dataset({**kept, **fields}, labels, data.attrs)
    result.encoding = dict(data.encoding)
    return result


def is_lazy(array: Any) -> bool:
    """Whether an array is a dask array."""
    return hasattr(array, "dask")


def elementwise(
    function: Callable[[Any], Any], variable: xr.Variable, dtype: Any, name: str | None = None
) -> Any:
    """Apply a NumPy function to the values now, or to each chunk at compute time.

    A unique ``name`` for the result spares dask the time that it takes to hash the function.
    """
    data = variable.data
    if is_lazy(data):
        meta = np.empty((0,) * data.ndim, dtype)
        return data.map_blocks(function, name=name, dtype=dtype, meta=meta)
    return function(np.asarray(data))


def thinned(variable: xr.Variable, keep: Hashable, points: int) -> xr.Variable:
    """About ``points`` evenly spread points of a variable, with the whole of one dimension."""
    sizes = {dim: size for dim, size in variable.sizes.items() if dim != keep}
    if math.prod(sizes.values()) <= points:
        return variable
    strides, room = {}, float(points)
    for left, dim in enumerate(sorted(sizes, key=sizes.__getitem__), -len(sizes)):
        stride = math.ceil(sizes[dim] / max(1, room ** (-1 / left)))
        strides[dim], room = slice(None, None, stride), room / math.ceil(sizes[dim] / stride)
    return variable.isel(strides)


def float_type(variable: xr.Variable | xr.DataArray) -> np.dtype[Any]:
    """The float type that holds a variable's values."""
    return np.result_type(variable.dtype, np.float32)


def along_too(array: xr.DataArray, dim: Hashable) -> xr.Variable:
    """The bare variable, with a first dimension ``dim`` of length one unless it has that one."""
    return array.variable if dim in array.dims else array.variable.set_dims([dim, *array.dims])
