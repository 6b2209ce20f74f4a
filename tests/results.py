"""A result of every verb, from the bundled samples and the small models."""

from functools import cache

import numpy as np
import xarray as xr

import xdownscale as xd
from tests import every_model
from tests.grids_for_tests import mountains, stations

BOXES = {"north": (-116.8, 43, -116.2, 43.5), "south": (-116.8, 42.2, -116.4, 42.6)}
HEAT = xd.Rule("t2m", above={"yellow": "30 degC"})
SITES = stations([43.57, 43.07], [-116.24, -116.76], elevation=[874, 2100]).assign_coords(
    station=["Boise", "Silver City"]
)
fine, coarse = (cache(lambda n=n: xd.load_sample(n)) for n in ("idaho-heat", "idaho-heat-coarse"))


@cache
def forecast():
    return xd.forecast(coarse(), 4, model=xd.Persistence("1h"), init_time="2018-07-23T00")


@cache
def members():
    return xd.downscale(forecast(), fine().elevation, members=3, seed=0)


@cache
def record():
    coords = {"time": xr.date_range("1991", "2000-12-31"), "lat": [44.0, 45], "lon": [10.0, 11]}
    amounts = np.random.default_rng(0).gamma(0.5, 6, (3653, 2, 2))
    return xr.DataArray(amounts, coords, name="tp", attrs={"units": "mm"}).to_dataset()


@cache
def tracks():
    grid = xr.Dataset(coords={"lat": np.arange(5.0, 25), "lon": np.arange(80.0, 100)})
    low = 1008 - 30 * np.exp(-((grid.lat - 15) ** 2 + (grid.lon - 90) ** 2) / 8)
    msl = low.rename("msl").assign_attrs(units="hPa")
    series = msl.expand_dims(time=xr.date_range("2023-05-13", periods=5, freq="6h"))
    ahead = xd.forecast(series, 4, model="persistence", init_time="2023-05-13")
    return xd.track_cyclones(ahead), xd.track_cyclones(series), grid


def applied(name):
    return every_model.apply(every_model.fitted(name), every_model.inputs())


def on_terrain(**options):
    truth = mountains()
    return xd.downscale(xd.coarsen(truth, 8), truth.elevation, **options)


def projected():
    past = every_model.record("predictors")
    return xd.project(every_model.fitted("sdsm"), past, past, {"same": past})


def compared():
    data = every_model.record("predictors"), every_model.record("stations")["t2m"]
    return xd.compare_models(*data, models={"SDSM": xd.SDSM()})


ALL_SCORES = [
    "rmse",
    "mse",
    "std",
    "csi",
    "fss",
    "crps",
    "reliability",
    "rank_histogram",
    "pinball",
]
RESULTS = {
    "standardize": lambda: xd.standardize(mountains()),
    "sample": fine,
    "convert": lambda: xd.convert(xd.accumulate(fine(), "1D")),
    "crop": lambda: xd.crop(fine(), BOXES["north"]),
    "regrid": lambda: xd.regrid(fine(), "10 km"),
    "regrid to stations": lambda: xd.regrid(fine(), SITES),
    "coarsen": coarse,
    "accumulate": lambda: xd.accumulate(fine(), "1D"),
    "aggregate": lambda: xd.aggregate(fine(), BOXES),
    "forecast": forecast,
    "forecast on levels": lambda: xd.forecast(
        every_model.record("globe"), 1, model=every_model.fitted("fourcastnet"), variables="all"
    ),
    "forecast from two starts": lambda: xd.forecast(
        coarse(), 1, model="persistence", init_time=["2018-07-23T00", "2018-07-23T06"]
    ),
    "downscale": on_terrain,
    "downscale to a spacing": lambda: on_terrain(resolution="8 km"),
    "downscale to members": members,
    "downscale to stations": lambda: xd.downscale(forecast(), fine().elevation, at=SITES),
    "verify": lambda: xd.verify(
        members(), fine(), metrics=[*ALL_SCORES, "spectrum"], thresholds={"t2m": 300}
    ),
    "verify by cell": lambda: xd.verify({"a": members()}, fine(), by=["space", "season"]),
    "verify by region": lambda: xd.verify(members(), fine(), by=["time", BOXES], baseline=fine()),
    "warn by cell": lambda: xd.warn(members(), HEAT),
    "warn by region": lambda: xd.warn(members(), HEAT, regions=BOXES),
    "verify_warnings": lambda: xd.verify_warnings(
        *(xd.warn(data, HEAT, regions=BOXES) for data in (members(), fine()))
    ),
    **{name: lambda name=name: applied(name) for name in every_model.NAMES if name != "own-module"},
    "project": projected,
    "compare_models": compared,
    "return_levels": lambda: xd.return_levels(record(), [2, 10]),
    "return_period": lambda: xd.return_period(record(), xd.return_levels(record(), 10)),
    "threshold_diagnostics": lambda: xd.threshold_diagnostics(record()),
    "exceedance_probability": lambda: xd.exceedance_probability(applied("vnet-tail"), "20 mm"),
    "risk_ratio": lambda: xd.risk_ratio(applied("vnet-tail"), "20 mm"),
    "conditional_return_levels": lambda: xd.conditional_return_levels(applied("vnet-tail"), 10),
    "track_cyclones": lambda: tracks()[1],
    "verify_tracks": lambda: xd.verify_tracks(*tracks()[:2]),
    "strike_probability": lambda: xd.strike_probability(*tracks()[::2]),
}
