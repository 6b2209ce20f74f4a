"""Downscalers, from 0.25 degrees onto an area like Italy's at 3 km."""

from dataclasses import replace

import numpy as np

import xdownscale as xd
from benchmarks import weather
from benchmarks.cases.reshaping import by_xarray_regrid
from benchmarks.job import Job, case


def italy(setting, steps=16):
    sides = setting.wide(460, 24), setting.wide(370, 24)
    return weather.coarse_and_terrain(steps if setting.scale else 1, *sides)


def job(setting, data, dem, peers=None, **options):
    options["device"] = setting.device
    return Job(xd.downscale, data, (dem,), options, {"time": 8}, peers or {})


def by_gridpp(coarse, dem, local):
    import gridpp

    source, points = (
        gridpp.Grid(*np.meshgrid(z["lat"], z["lon"], indexing="ij"), z.values)
        for z in (coarse["elevation"], dem)
    )
    fields, heights = coarse["t2m"].values, coarse["elevation"].values
    if not local:
        return gridpp.simple_gradient(source, points, fields, -0.0065, gridpp.Bilinear)
    fit = (gridpp.LinearRegression, 2, 2, 30, -0.0065)
    slopes = np.array([gridpp.calc_gradient(heights, field, *fit) for field in fields])
    return gridpp.full_gradient(
        source, points, fields, slopes, np.zeros((0, 0, 0)), gridpp.Bilinear
    )


@case("downscale, bicubic", model="bicubic", theirs="cubic")
@case("downscale, bilinear", model="bilinear", theirs="linear")
def interpolation(setting, model, theirs):
    coarse, dem = italy(setting)
    peers = {"xarray-regrid": by_xarray_regrid(coarse[["t2m", "tp"]], dem, theirs)}
    return job(setting, coarse, dem, peers, model=model)


@case("downscale, terrain, temperature", model="terrain")
@case("downscale, lapse-rate, temperature", model="lapse-rate")
def temperature(setting, model):
    coarse, dem = italy(setting)
    peers = {"gridpp": lambda: by_gridpp(coarse, dem, local=model == "terrain")}
    return job(setting, coarse[["t2m", "elevation"]], dem, peers, model=model)


@case("downscale, terrain, temperature, on a new DEM each time")
def new_terrain(setting):
    """One height changes before each call, so nothing that was kept of the terrain serves."""
    usual = temperature(setting, "terrain")

    def on_new_ground(data, dem, **options):
        dem.values[0, 0] += 1
        return xd.downscale(data, dem, **options)

    return replace(usual, function=on_new_ground, chunks=None)


@case("downscale, terrain")
def terrain(setting):
    return job(setting, *italy(setting))


@case("downscale, terrain, wind and dew point")
def wind_and_dew_point(setting):
    coarse, dem = italy(setting)
    air = coarse["t2m"].drop_attrs(deep=False)
    wind = (air - air.mean()).assign_attrs(units="m s-1")
    added = {"u10": wind, "v10": wind, "gust": abs(wind).assign_attrs(units="m s-1")}
    added["d2m"] = air.assign_attrs(units="K")
    return job(setting, coarse[["elevation"]].assign(added), dem)


@case("downscale, terrain, 20 rain members")
def members(setting):
    coarse, dem = italy(setting, steps=4)
    rain = coarse["tp"]

    def by_rainfarm():
        from pysteps.downscaling import rainfarm

        inside = xd.crop(rain, dem).values
        return [rainfarm.downscale(field, 8) for field in inside for _ in range(20)]

    return job(setting, rain, dem, {"RainFARM": by_rainfarm}, members=20, seed=0)


@case("downscale, terrain, to hours")
def to_hours(setting):
    coarse, dem = italy(setting)
    return job(setting, xd.standardize(coarse, accumulation="6h"), dem, step="1h")


@case("downscale, terrain, at stations")
def at_stations(setting):
    coarse, dem = italy(setting)
    return job(setting, coarse, dem, at=weather.stations(dem, setting.fixed(500, 3)))


@case("downscale, E-TEPS")
def eteps(setting):
    coarse, dem = italy(setting, steps=4)

    def plainly():
        import torch

        from benchmarks import plain

        layout = plain.ETEPS().eval().to(setting.device)
        fine = xd.regrid(coarse, dem, method="bicubic").to_dataarray().transpose("time", ...)
        with torch.inference_mode():
            return [layout(x[None].to(setting.device)).cpu() for x in torch.tensor(fine.values)]

    made = job(setting, coarse, dem, {"plain PyTorch": plainly}, model="eteps")
    made.peers_up_to = 1 if setting.device == "cpu" else 10
    return made


def own_network():
    import torch

    return xd.TorchDownscaler(torch.nn.Conv2d(3, 2, 5, padding=2), reach=2)


@case("downscale, TorchDownscaler")
def own(setting):
    return job(setting, *italy(setting), model=own_network())


@case("fit, ETEPS", model="eteps")
@case("fit, TerrainDownscaler", model="terrain")
def fit(setting, model):
    fine = weather.fields(
        setting.long(48, 4), setting.fixed(150, 16), setting.fixed(130, 16), step=0.03
    )
    options = {"factor": 4, "max_steps": 20 if setting.scale else 1, "device": setting.device}
    return Job(lambda data: xd.load_model(model).fit(None, data, **options), fine)
