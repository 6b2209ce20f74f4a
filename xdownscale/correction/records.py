"""What a fitted model remembers of its data: the points, the intervals, and labelled arrays."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import GridError, IntervalError, ModelError
from xdownscale.fields import intervals, times
from xdownscale.grids.grid import Grid
from xdownscale.standard.regrid import regrid

_LAYOUT = "layout"


def pack(datasets: Mapping[str, xr.Dataset]) -> dict[str, np.ndarray]:
    """Named Datasets as the numeric arrays that a model stores; the rest goes in as JSON bytes."""
    arrays: dict[str, np.ndarray] = {}
    layout = {}
    for title, dataset in datasets.items():
        described: dict[str, Any] = {"attrs": dataset.attrs, "coords": {}, "data_vars": {}}
        for name, variable in dataset.variables.items():
            entry = {"dims": variable.dims, "attrs": variable.attrs}
            if variable.dtype.kind in "biuf":
                arrays[f"{title}/{name}"] = variable.values
            else:
                entry["data"] = variable.values.astype(str).tolist()
            described["coords" if name in dataset.coords else "data_vars"][name] = entry
        layout[title] = described
    text = json.dumps(layout, default=_plain, sort_keys=True)
    return {**arrays, _LAYOUT: np.frombuffer(text.encode(), np.uint8)}


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def unpack(state: Mapping[str, np.ndarray]) -> dict[str, xr.Dataset]:
    """The inverse of :func:`pack`. A missing or extra array is an error that names it."""
    arrays = dict(state)
    try:
        layout = json.loads(arrays.pop(_LAYOUT).tobytes())
        for title, described in layout.items():
            for name, entry in {**described["coords"], **described["data_vars"]}.items():
                if "data" not in entry:
                    entry["data"] = arrays.pop(f"{title}/{name}")
    except KeyError as error:
        raise ModelError(f"The stored model lacks the array {error}. Save it again.") from None
    if arrays:
        raise ModelError(f"The stored model has the unknown arrays {sorted(arrays)}.")
    return {title: xr.Dataset.from_dict(described) for title, described in layout.items()}


def global_attrs(data: xr.DataArray | xr.Dataset) -> dict[Any, Any]:
    """A Dataset's attributes, or the history of a DataArray."""
    whole = isinstance(data, xr.Dataset)
    return {key: value for key, value in data.attrs.items() if whole or key == "history"}


def timeless(data: xr.DataArray | xr.Dataset, dims: Any) -> dict[Any, xr.Variable]:
    """The coordinates that say where the points along ``dims`` are, and nothing about time."""
    return {
        name: coordinate.compute()
        for name, coordinate in data.coords.variables.items()
        if set(coordinate.dims) <= set(dims)
        and (coordinate.ndim or name in ("lat", "lon", "elevation", "station") or _crs(coordinate))
    }


def _crs(variable: xr.Variable) -> bool:
    return bool({"grid_mapping_name", "crs_wkt"} & set(variable.attrs))


def at_stations(data: xr.Dataset, other: xr.Dataset) -> xr.Dataset:
    """A grid interpolated to ``other``, if that is stations; else ``data`` as it is."""
    try:
        wanted = not Grid.of(data).is_points and Grid.of(other).is_points
    except GridError:
        return data
    return regrid(data.drop_vars("elevation", errors="ignore"), other) if wanted else data


def coverage(variable: xr.DataArray) -> dict[str, Any]:
    """What each value is: its units, its statistic, and its interval's hours where known."""
    hours = None
    if times.time_axis(variable) and intervals.interval_known(variable):
        start, end = intervals.offsets(variable)
        hours = float(np.median(end - start)) / times.HOUR
    return {
        "units": variable.attrs.get("units"),
        "statistic": intervals.statistic(variable),
        "hours": hours,
    }


def require_alike(name: object, sides: Mapping[str, Mapping[str, Any]]) -> None:
    """Refuse to relate two results of :func:`coverage`, by label, that are different things."""
    one, other = sides.values()
    hours = one["hours"], other["hours"]
    # Months differ in length by a tenth. Two unknown intervals are taken as the same product.
    same = hours[0] == hours[1] or (None not in hours and max(hours) <= 1.12 * min(hours))
    if not same or (one["units"], one["statistic"]) != (other["units"], other["statistic"]):
        found = " and ".join(f"{_worded(side)} in {label}" for label, side in sides.items())
        raise IntervalError(
            f"{name!r} holds {found}; they must be alike. Bring both to one interval with "
            "accumulate, or say what a file leaves out with standardize or cell_methods."
        )


def _worded(side: Mapping[str, Any]) -> str:
    units = f" ({side['units']})" if side["units"] else ""
    if side["statistic"] == "point":
        return f"instants{units}"
    length = "an unknown interval" if side["hours"] is None else f"{side['hours']:g} h"
    return f"the {side['statistic']} over {length}{units}"
