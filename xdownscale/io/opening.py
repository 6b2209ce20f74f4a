"""Opens files in the standard form."""

from collections.abc import Iterable
from typing import Any

import xarray as xr

from xdownscale.io.paths import Source, find_paths
from xdownscale.standard import standardize


def open_dataset(paths: Source | Iterable[Source], **options: Any) -> xr.Dataset:
    """Open a file, several files or a pattern, lazily, in the standard form."""
    parts = [xr.open_dataset(path, chunks={}, decode_timedelta=True) for path in find_paths(paths)]
    whole = (
        parts[0]
        if len(parts) == 1
        else xr.combine_by_coords(parts, data_vars="minimal", combine_attrs="override")
    )
    return standardize(xr.Dataset(whole) if not isinstance(whole, xr.Dataset) else whole, **options)
