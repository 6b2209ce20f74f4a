"""A synthetic series whose future is known: random waves that move east by a cell each step."""

import numpy as np
import xarray as xr


def waves(count=60, freq="6h", seed=0, **dates):
    """The waves are drawn anew every ten steps, and a gap in time follows each such run."""
    rng, lon = np.random.default_rng(seed), np.arange(12) * 30.0
    steps, numbers = np.arange(count), np.arange(1, 4)[:, None, None, None]
    phases = rng.uniform(0, 2 * np.pi, (3, count // 10 + 1, 5, 1))[:, steps // 10]
    angles = numbers * np.radians(lon - 30 * steps[:, None, None]) + phases
    stamps = xr.date_range("2020-01-01", periods=2 * count, freq=freq, **dates)
    coords = {"time": stamps[steps + steps // 10], "lat": np.linspace(60, -60, 5), "lon": lon}
    msl = xr.DataArray(101000 + 500 * np.sin(angles).sum(0), coords, attrs={"units": "Pa"})
    return msl.astype(np.float32).to_dataset(name="msl")
