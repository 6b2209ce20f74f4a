"""Synthetic storms with known centres, and the haversine formula to measure with."""

import numpy as np
import xarray as xr


def kilometres(lat1, lon1, lat2, lon2):
    a, b, turn = np.radians(lat1), np.radians(lat2), np.radians(lon2 - lon1)
    h = np.sin((b - a) / 2) ** 2 + np.cos(a) * np.cos(b) * np.sin(turn / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(h))


def box(west=120, east=150, south=5, north=30, step=0.5):
    lat, lon = np.arange(south, north + 0.01, step), np.arange(west, east + 0.01, step)
    return xr.Dataset(coords={"lat": lat, "lon": lon})


def weather(grid, *storms, start="2024-09-01", freq="6h"):
    """Each storm is (lats, lons, depths in Pa), with one of each for every time, or one for all."""
    msl = 101000.0
    for storm in storms:
        lat, lon, depth = (xr.DataArray(x, dims="time") for x in np.broadcast_arrays(*storm))
        msl = msl - depth * np.exp(-((kilometres(lat, lon, grid.lat, grid.lon) / 200) ** 2))
    stamps = xr.date_range(start, periods=msl.sizes["time"], freq=freq)
    return msl.assign_coords(time=stamps).assign_attrs(units="Pa").to_dataset(name="msl")


def as_forecast(series):
    """The series without its first time, as a forecast from that."""
    start, later = series["time"].values[0], series.isel(time=slice(1, None))
    later = later.assign_coords(time=later["time"] - start).rename(time="lead_time")
    return later.assign_coords(init_time=start)


def best_tracks(start="2024-09-01", freq="6h", **storms):
    """Each storm is (lats, lons, pressures in Pa)."""
    values = np.array([np.broadcast_arrays(*storm) for storm in storms.values()], float)
    stamps = xr.date_range(start, periods=values.shape[-1], freq=freq)
    fields = {n: (("storm", "time"), values[:, k]) for k, n in enumerate(("lat", "lon", "msl"))}
    tracks = xr.Dataset(fields, {"storm": list(storms), "time": stamps})
    tracks["msl"].attrs["units"] = "Pa"
    return tracks
