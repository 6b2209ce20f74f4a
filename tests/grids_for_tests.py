"""Small made-up grids and fields that the geometry and downscaling tests share."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

UNITS = {"t2m": "K", "t2m_min": "K", "t2m_max": "K", "tp": "mm", "elevation": "m"}


def field(values, lat, lon, name="t2m", **leading):
    """A variable on a latitude-longitude grid, after any leading coordinates."""
    coords = {**leading, "lat": np.asarray(lat), "lon": np.asarray(lon)}
    shape = [len(labels) for labels in coords.values()]
    data = np.broadcast_to(np.asarray(values, float), shape).copy()
    return xr.DataArray(data, coords, list(coords), name, {"units": UNITS[name]})


def stations(lat, lon, **variables):
    fields = {
        k: ("station", np.asarray(v, float), {"units": UNITS[k]}) for k, v in variables.items()
    }
    return xr.Dataset(fields, {"lat": ("station", lat), "lon": ("station", lon)})


def hours(count, step=1, start="2023-05-16T01"):
    return xr.date_range(start, periods=count, freq=f"{step}h")


def tilted(rows, columns, step, degrees=25, centre=(45, 10)):
    """A grid with 2-D coordinates, turned from north."""
    y, x = np.meshgrid(
        *((np.arange(n) - (n - 1) / 2) * step for n in (rows, columns)), indexing="ij"
    )
    turn = np.radians(degrees)
    lat = centre[0] + y * np.cos(turn) + x * np.sin(turn)
    lon = centre[1] + (x * np.cos(turn) - y * np.sin(turn)) / np.cos(np.radians(lat))
    return xr.Dataset(coords={"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)})


def rough(shape, width, seed):
    """Noise of unit variance, smoothed over ``width`` points in space."""
    noise = np.random.default_rng(seed).normal(size=shape)
    smooth = gaussian_filter(noise, width, axes=(-2, -1))
    return smooth / smooth.std()


def mountains(rows=64, columns=56, step=0.03125, south=44.0, west=9.0, times=3):
    """Fine terrain with a coast, and temperature and showers on it."""
    lat, lon = south + step * (np.arange(rows) + 0.5), west + step * (np.arange(columns) + 0.5)
    height = (600 + 450 * rough((rows, columns), 6, 0) + 150 * rough((rows, columns), 1, 1)).clip(0)
    shape, time = (times, rows, columns), hours(times, 6, "2023-05-16T06")
    return xr.merge(
        [
            field(290 - 0.006 * height + rough(shape, 8, 2), lat, lon, time=time),
            field(3 * rough(shape, 4, 3).clip(0) ** 2, lat, lon, "tp", time=time),
            field(height, lat, lon, "elevation"),
        ],
        combine_attrs="drop_conflicts",
    ).drop_attrs(deep=False)


def block_means(fine, factor):
    """Area means by xarray alone."""
    weight = np.cos(np.radians(fine["lat"])) * xr.ones_like(fine["lon"])
    blocks = {"lat": factor, "lon": factor}
    return (fine * weight).coarsen(blocks).sum() / weight.coarsen(blocks).sum()
