"""Small inputs for the tests of scores, warnings and figures."""

import numpy as np
import xarray as xr

UNITS = {"tp": "mm", "t2m": "K", "t2m_max": "K", "t2m_min": "K"}


def field(values, name="tp", *, freq="h", start="2023-05-16T01", dtype=np.float32, **coords):
    """``values`` as (time), (time, lon), (time, lat, lon) or (member, time, lat, lon).

    Cells are 0.1 degrees wide. The grid starts at 10 E, and lies across the equator.
    """
    values = np.asarray(values, dtype)
    if values.ndim < 3:
        values = values.reshape(len(values), 1, -1)
    steps, rows, columns = values.shape[-3:]
    coords = {
        "time": xr.date_range(start, periods=steps, freq=freq),
        "lat": 0.1 * (np.arange(rows) - (rows - 1) / 2),
        "lon": 10.05 + 0.1 * np.arange(columns),
    } | coords
    dims = ("member", "time", "lat", "lon")[-values.ndim :]
    return xr.DataArray(values, coords, dims, name, {"units": UNITS[name]})


def ensemble(members, name="tp", **options):
    """An ensemble whose members are each what `field` takes."""
    return xr.concat([field(one, name, **options) for one in members], "member")


def rain(shape, seed, missing=0.0):
    """Rain with many ties, about half of it dry."""
    rng = np.random.default_rng(seed)
    values = np.round(np.maximum(rng.normal(0, 5, shape), 0), 1)
    return np.where(rng.random(shape) < missing, np.nan, values)


def runs(series, starts, leads):
    """Perfect forecasts of ``series``, from the positions ``starts``, stacked on ``init_time``."""
    series = series.ews.standardize()
    return xr.concat(
        [
            series.isel(time=slice(start + 1, start + 1 + leads)).ews.standardize(
                init_time=series["time"].values[start]
            )
            for start in starts
        ],
        "init_time",
        coords="different",
        compat="equals",
    )
