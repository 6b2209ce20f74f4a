"""The ``.ews`` accessor: delegation, nothing else."""

import functools
import importlib
from typing import Any

import xarray as xr


@xr.register_dataset_accessor("ews")
@xr.register_dataarray_accessor("ews")
class Accessor:
    def __init__(self, data: Any) -> None:
        self._data = data

    def __getattr__(self, name: str) -> Any:
        if name == "plot":
            return importlib.import_module("xdownscale.plotting").Plots(self._data)
        return functools.partial(getattr(importlib.import_module("xdownscale"), name), self._data)
