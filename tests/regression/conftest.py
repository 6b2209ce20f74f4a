from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr


def make_world(days, seed=0):
    """Random predictors on 4 x 5 points, and targets that follow from them by known rules."""
    rng = np.random.default_rng(seed)
    time = xr.date_range("2001-01-01", periods=days)
    coords = {"time": time, "lat": 40.0 + np.arange(4), "lon": np.arange(5) - 2.0}
    a, b = rng.standard_normal((2, days, 4, 5))
    dims = ("time", "lat", "lon")
    inputs = xr.Dataset(
        {"t2m": (dims, 283 + 4 * a, {"units": "K"}), "msl": (dims, 1e5 + 500 * b, {"units": "Pa"})},
        coords,
    )
    places = {
        "time": time,
        "station": ["a", "b"],
        "lat": ("station", [40.4, 42.6]),
        "lon": ("station", [-1.4, 0.3]),
        "elevation": ("station", [10.0, 900.0], {"units": "m"}),
    }

    def at_stations(name, values):
        attrs = {"units": "mm" if name == "tp" else "K"}
        return xr.DataArray(values, places, ("time", "station"), name, attrs)

    near_a, near_b = (np.stack([f[:, 0, 1], f[:, 3, 2]], axis=1) for f in (a, b))
    noise = rng.standard_normal((days, 2))
    chance, size = 1 / (1 + np.exp(2 * near_b)), 5 * np.exp(0.3 * near_a)
    rain = (rng.random((days, 2)) < chance) * (0.1 + rng.gamma(2, size / 2))
    return SimpleNamespace(
        inputs=inputs,
        at_stations=at_stations,
        near=near_a,
        linear=at_stations("t2m", 280 + 4 * near_a + np.roll(near_b, 1, axis=0) + 0.5 * noise),
        bent=at_stations("t2m", 280 + 4 * near_a + 3 * np.abs(near_b) + 0.3 * noise),
        rain=at_stations("tp", rain),
        mean_rain=chance * (0.1 + size),
    )


@pytest.fixture(scope="session")
def world():
    return make_world(3000)


@pytest.fixture(scope="session")
def long_world():
    return make_world(20000, seed=1)


@pytest.fixture(scope="session")
def region():
    """Humidity on two levels over 3 x 5 points, and rain on 7 x 9 cells, some of them sea."""
    rng = np.random.default_rng(0)
    coords = {"time": xr.date_range("2001", periods=500), "level": [500, 850]}
    coords |= {"lat": [44.0, 42, 40], "lon": [356.0, 358, 0, 2, 4]}
    dims = tuple(coords)
    inputs = xr.Dataset(
        {
            "r": (dims, rng.uniform(0, 100, (500, 2, 3, 5)), {"units": "%"}),
            "msl": (dims[:1] + dims[2:], rng.normal(1e5, 500, (500, 3, 5)), {"units": "Pa"}),
        },
        coords,
    )
    fine = {"lat": np.linspace(40, 44, 7), "lon": np.linspace(-4, 4, 9)}
    low = inputs["r"].sel(level=850, drop=True).assign_coords(lon=[-4, -2, 0, 2, 4]).interp(fine)
    land = (low.lat > 41) | (low.lon > -2)
    mean = (np.maximum(low - 40, 0) / 5 * (1 + (low.lon == 1))).where(land)  # one wet ridge
    rain = (mean * rng.lognormal(-0.08, 0.4, (500, 1, 1))).rename("tp").assign_attrs(units="mm")
    return SimpleNamespace(inputs=inputs, rain=rain, mean=mean, land=land)
