"""Made-up weather and terrain in float32. Its values do not change the timings much."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

SPACE = ("lat", "lon")


def noise(*shape, seed=0, width=2):
    """Unit variance, smooth over the last two axes. Long series repeat 64 fields."""
    count = int(np.prod(shape[:-2]))
    white = np.random.default_rng(seed).standard_normal((min(count, 64), *shape[-2:]), np.float32)
    smooth = gaussian_filter(white, width, axes=(1, 2))
    return (smooth / smooth.std())[np.arange(count) % 64].reshape(shape)


def fields(steps, rows, columns, *, step=0.25, freq="6h", corner=(35, 6), seed=0):
    """Temperature, rain that wets half of the ground, and heights."""
    coords = {
        "time": xr.date_range("2023-05-16", periods=steps, freq=freq),
        "lat": corner[0] + step * np.arange(rows),
        "lon": corner[1] + step * np.arange(columns),
    }
    dims, shape = tuple(coords), (steps, rows, columns)
    variables = {
        "t2m": (dims, 285 + 3 * noise(*shape, seed=seed), {"units": "K"}),
        "tp": (dims, 4 * noise(*shape, seed=seed + 1).clip(0) ** 2, {"units": "mm"}),
        "elevation": (SPACE, (500 + 400 * noise(rows, columns, seed=2)).clip(0), {"units": "m"}),
    }
    return xr.Dataset(variables, coords)


def coarse_and_terrain(steps, rows, columns):
    """Fields at 0.25 degrees, and terrain inside them that is 7.7 times as fine."""
    south = min(35, -rows * 0.0325 / 2 + 42)
    dem = fields(1, rows, columns, step=0.0325, corner=(south, 6))["elevation"]
    cells = (round(size * 0.13) + 9 for size in (rows, columns))
    return fields(steps, *cells, corner=(south - 1, 5)), dem


def daily(name, days, rows, columns, *, start="1981", shift=0.0, seed=0):
    """A record of ``tas`` or ``pr`` as climate models give them, independent from day to day."""
    values = np.random.default_rng(seed).standard_normal((days, rows, columns), np.float32)
    values = values * 4 + (283 + shift) if name == "tas" else (values + shift / 10).clip(0) ** 2 * 6
    coords = {"time": xr.date_range(start, periods=days)}
    coords |= {"lat": 40 + np.arange(rows) / 4, "lon": np.arange(columns) / 4}
    units = "K" if name == "tas" else "mm/day"
    return xr.DataArray(values, coords, name=name, attrs={"units": units})


def stations(grid, count):
    """Stations with heights, inside a grid."""
    rng = np.random.default_rng(0)
    places = {k: ("station", rng.uniform(grid[k].min(), grid[k].max(), count)) for k in SPACE}
    heights = ("station", rng.uniform(0, 1500, count), {"units": "m"})
    return xr.Dataset({"elevation": heights}, places)


def regions(grid, side):
    """``side`` by ``side`` round catchments of 400 vertices that nearly fill a grid."""
    import shapely

    lat, lon = (np.linspace(*grid[k].values[[0, -1]], 2 * side + 1) for k in SPACE)
    radius = min(lat[1] - lat[0], lon[1] - lon[0])
    return {
        f"basin {i} {j}": shapely.Point(x, y).buffer(radius, quad_segs=100)
        for i, y in enumerate(lat[1::2])
        for j, x in enumerate(lon[1::2])
    }
