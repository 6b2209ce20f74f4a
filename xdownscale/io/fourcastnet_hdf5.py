"""Writes FourCastNet's consolidated HDF5: one array of unlabelled channels, or one of rain."""

from pathlib import Path

import numpy as np
import xarray as xr

from xdownscale._support import atomic_path, progress_bar
from xdownscale.errors import InputError, IntervalError, MissingVariableError, choices
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import is_lazy
from xdownscale.grids.grid import Grid
from xdownscale.io.paths import Source
from xdownscale.ops import channels
from xdownscale.ops.accumulate import accumulate
from xdownscale.ops.standardize import standard_dataset
from xdownscale.providers.fourcastnet_files import CONTENTS, FIELDS, RAIN, STEP, global_grid


def to_hdf5(data: xr.Dataset | xr.DataArray, path: Source, *, content: str = "fourcastnet") -> Path:
    """Write global data in the layout that NVIDIA's FourCastNet code reads, a step at a time.

    The file has physical units, latitude from 90 down and longitude from 0. It also holds its
    times, which that code ignores and :func:`open_dataset` reads.

    Parameters
    ----------
    data
        A series or one forecast, on a regular global grid.
    path
        The file to write. It appears only once it is whole.
    content
        ``"fourcastnet"`` or ``"fourcastnet-26"`` writes that model's channels to ``fields``, at
        00, 06, 12 and 18 UTC. ``"tp"`` writes the rain, in metres, of the six hours that follow.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> import tempfile, numpy as np, xarray as xr, xdownscale as xd
    >>> hours = xr.date_range("2023-05-16T01", periods=12, freq="h")
    >>> coords = {"time": hours, "lat": [90, 0, -90], "lon": [0, 90, 180, 270]}
    >>> rain = xr.DataArray(np.ones((12, 3, 4)), coords, name="tp", attrs={"units": "mm"})
    >>> file = xd.to_hdf5(rain, tempfile.mkdtemp() + "/tp.h5", content="tp")
    >>> xd.open_dataset(file).tp.values[:, 0, 0].round(3)
    array([6., 6.], dtype=float32)
    """
    import h5py

    if content not in CONTENTS:
        raise InputError(f"Unknown content {content!r}. {choices(content, CONTENTS)}")
    names, rain = CONTENTS[content], content == RAIN
    only, levels = channels.sources(names)
    dataset, axis, stamps = _six_hourly(standard_dataset(data, only=only), rain=rain)
    if "level" in dataset.dims and any(is_lazy(field.data) for field in dataset.values()):
        dataset = dataset.isel(level=np.isin(dataset["level"], list(levels or ())))
    source = Grid.of(dataset)
    columns = source.sorted_shape[-1]
    grid = global_grid(columns // 2 + (source.lat.min() < -90 + 1e-3), columns)
    shape, layers = (grid.sizes["lat"], columns), channels.Channels(names, "FourCastNet")
    with atomic_path(path) as scratch, h5py.File(scratch, "w") as file:
        key, depth = (RAIN, ()) if rain else (FIELDS, (len(names),))
        array = file.create_dataset(key, (len(stamps), *depth, *shape), np.float32)
        file.attrs["time_units"] = "seconds since 1970-01-01"
        file["time"] = list(stamps.values())
        with progress_bar(len(stamps), "Writing") as bar:
            for step, row in enumerate(stamps):
                state = layers.read(dataset.isel({axis: row}), grid, complete=not rain)
                array[step] = state[0] / 1000 if rain else state
                bar.update()
    return Path(path).expanduser()


def _six_hourly(data: xr.Dataset, *, rain: bool) -> tuple[xr.Dataset, str, dict[int, int]]:
    """The data, its time dimension, and the row and the stamp of each synoptic hour, in order."""
    axis, valid = times.time_axis(data), times.valid_times(data)
    if axis is None or valid is None or valid.ndim > 1 or valid.dtype.kind != "M":
        raise IntervalError("to_hdf5 needs one series or one forecast, in the standard calendar.")
    stamps = np.atleast_1d(times.seconds(valid))
    keep = stamps % STEP == 0
    if rain:
        if RAIN not in data:
            raise MissingVariableError("content='tp' needs precipitation, which the data lacks.")
        start, end = (stamps + side for side in intervals.offsets(data[RAIN]))
        data = accumulate(data, "6h")
        stamps = times.seconds(times.valid_times(data)) - STEP
        keep = (stamps >= start.min()) & (stamps + STEP <= end.max())
    elif axis not in data.dims:
        data = data.expand_dims(axis)
    if not keep.any():
        raise IntervalError("The data has no whole step at 00, 06, 12 or 18 UTC to write.")
    rows = np.flatnonzero(keep)[np.argsort(stamps[keep])]
    return data, axis, dict(zip(rows, stamps[rows], strict=True))
