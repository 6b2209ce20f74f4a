"""What the unlabelled arrays in the HDF5 files of NVIDIA's FourCastNet code hold."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import InputError, IntervalError
from xdownscale.fields.intervals import interval_coords
from xdownscale.fields.quantities import quantity_named
from xdownscale.fields.times import HOUR, dates

#: FourCastNet's channels in its own order. The paper's backbone and the rain network take 20.
CHANNELS = (
    *("u10", "v10", "t2m", "sp", "msl", "t850", "u1000", "v1000", "z1000", "u850"),
    *("v850", "z850", "u500", "v500", "z500", "t500", "z50", "r500", "r850", "tcwv"),
    *("u100", "v100", "u250", "v250", "z250", "t250"),
)
STEP = 6 * HOUR
#: The array of channels, and the array of rain in metres over the step that follows each stamp.
FIELDS, RAIN = "fields", "tp"
CONTENTS = {"fourcastnet": CHANNELS[:20], "fourcastnet-26": CHANNELS, RAIN: (RAIN,)}
_LAYOUTS = {20: CHANNELS[:20], 21: (*CHANNELS[:20], "sst"), 26: CHANNELS}


def global_grid(rows: int, columns: int) -> xr.Dataset:
    """The files' grid, with latitude from 90 down and longitude from 0."""
    step = 360 / columns
    return xr.Dataset(coords={"lat": 90 - np.arange(rows) * step, "lon": np.arange(columns) * step})


def label_channels(data: xr.Dataset, path: Path, *, dated: bool) -> xr.Dataset:
    """Such a file with names, units and coordinates; any other file as it is.

    ``dated`` says that the caller will give the dates.
    """
    held = [key for key, ndim in ((FIELDS, 4), (RAIN, 3)) if key in data and data[key].ndim == ndim]
    if not held or data.coords or not str(data[held[0]].dims[-1]).startswith("phony_dim"):
        return data
    key, array = held[0], data.variables[held[0]]
    rows, columns = array.shape[-2:]
    if rows - columns / 2 not in (0, 1) or (key == FIELDS and array.shape[1] not in _LAYOUTS):
        raise InputError(
            f"{key!r} of {path} has the shape {array.shape} and no coordinates. FourCastNet's "
            "layout is (time, 20, 21 or 26 channels, 721 or 720, 1440). Label it with xarray."
        )
    dims: Any = ("time", "lat", "lon")
    result = global_grid(rows, columns)
    for number, name in enumerate(_LAYOUTS[array.shape[1]] if key == FIELDS else [RAIN]):
        field = array[:, number] if key == FIELDS else array.copy(deep=False)
        field.dims, field.encoding = dims, {}
        field.attrs = {"units": quantity_named(name).units or "K"}
        result[name] = field
    if key == RAIN:
        result[RAIN].attrs = {"units": "m", "cell_methods": "time: sum"}
        result = result.assign_coords(interval_coords(RAIN, result["time"], 0, STEP))
    if "time" in data and "time_units" in data.attrs:
        return result.assign_coords(time=dates(data["time"].values))
    return result if dated else result.assign_coords(time=_whole_year(path, array.shape[0]))


def _whole_year(path: Path, count: int) -> Any:
    """The stamps of a file that is named after its year."""
    stamps: Any = []
    if re.fullmatch(r"(19|20)\d\d", path.stem):
        stamps = xr.date_range(path.stem, f"{path.stem}-12-31T18", freq="6h")
    if len(stamps) != count:
        raise IntervalError(
            f"{path} has {count} times and no dates, and is not a whole year in a file named "
            "after it. Give the first date and the step, as in dates=('2018-10-07', '6h')."
        )
    return np.asarray(stamps, "M8[ns]")
