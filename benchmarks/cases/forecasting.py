"""Forecasters. FourCastNet has random weights, which take as long as the real ones."""

import dataclasses

import numpy as np
import xarray as xr

import xdownscale as xd
from benchmarks import weather
from benchmarks.job import Job, case
from xdownscale.fields.quantities import QUANTITIES, split_level
from xdownscale.models.devices import pick_device, pick_precision
from xdownscale.providers.fourcastnet_files import CHANNELS

KINDS = {name: QUANTITIES[(split_level(name) or [name])[0]] for name in CHANNELS[:20]}
MEANS = np.array([np.mean(quantity.plausible) for quantity in KINDS.values()], np.float32)


def state(rows, columns):
    """A global state, in the middle of each quantity's plausible range."""
    coords = {"time": [np.datetime64("2023-05-15T18", "ns")]}
    coords |= {"lat": 90 - np.arange(rows) * 180 / rows, "lon": np.arange(columns) * 360 / columns}
    values = weather.noise(20, 1, rows, columns) + MEANS[:, None, None, None]
    fields = {
        name: (tuple(coords), field, {"units": quantity.units})
        for (name, quantity), field in zip(KINDS.items(), values, strict=True)
    }
    return xr.Dataset(fields, coords)


def random_fourcastnet(tiny, rain):
    from xdownscale.networks.afno import AFNO, AFNOConfig, PrecipitationAFNO

    config = AFNOConfig(rows=24, columns=48, width=16, hidden=32, depth=2) if tiny else AFNOConfig()
    networks = {"backbone": AFNO(config)}
    if rain:
        networks["precipitation"] = PrecipitationAFNO(dataclasses.replace(config, out_channels=1))
    arrays, settings = {}, {}
    for part, network in networks.items():
        prefix = "" if part == "backbone" else f"{part}_"
        arrays |= {f"{part}.{k}": v.numpy() for k, v in network.initialize(0).state_dict().items()}
        arrays |= {f"{prefix}means": MEANS, f"{prefix}stds": np.ones(20)}
        settings[f"{prefix}sizes"] = dataclasses.asdict(network.config)
    if rain:
        arrays["precipitation.conv.bias"] += 5  # about 1.5 mm
    return xd.FourCastNet.from_stored(settings, arrays), state(config.rows, config.columns)


def forecast_job(setting, rain=False, precision="float32"):
    model, start = random_fourcastnet(not setting.scale, rain)
    options = {"model": model, "region": "italy", "device": setting.device, "precision": precision}
    return Job(xd.forecast, start, (max(1, round(setting.scale)),), options, {})


@case("forecast, FourCastNet with rain")
def with_rain(setting):
    return forecast_job(setting, rain=True)


@case("forecast, FourCastNet, in the fastest precision", precision="fastest")
@case("forecast, FourCastNet", precision="float32")
def fourcastnet(setting, precision):
    job = forecast_job(setting, precision=precision)

    def plainly():
        import torch

        from benchmarks.plain import fourcastnet_step

        device, weights = pick_device(setting.device), job.options["model"].backbone.state_dict()
        dtype = getattr(torch, pick_precision(precision, device))
        values = job.data.to_dataarray().values[None, :, 0] - MEANS[:, None, None]
        x, kept = torch.tensor(values, dtype=torch.float32, device=device), []
        with torch.no_grad(), torch.autocast(device.type, dtype, dtype != torch.float32):
            for _ in range(*job.arguments):
                x = fourcastnet_step(weights, x)
                kept.append(x[0, 2].cpu())
        return kept

    def agrees(ours, theirs):
        rows, columns = (np.rint(4 * x.values).astype(int) for x in (90 - ours.lat, ours.lon))
        expected = theirs[0].float().numpy()[np.ix_(rows, columns)]
        exact = (precision, setting.device) == ("float32", "cpu")  # a GPU's peer convolves in TF32
        slack = (1e-4 if exact else 0.1) * expected.std()
        np.testing.assert_allclose(ours["t2m"][0] - MEANS[2], expected, atol=slack)

    return dataclasses.replace(job, peers={"plain PyTorch": plainly}, agrees=agrees)


@case("forecast, FourCastNet, as a share of the chip's rate")
def share_of_rate(setting):
    """The peers make as many operations as the network, in large matrix products and nothing else.

    So the ratio is the share of the chip's own float32 rate that the whole forecast reaches.
    """
    job = forecast_job(setting)

    def by(library):
        from benchmarks.plain import fourcastnet_operations, matrix_products

        operations = fourcastnet_operations() * job.arguments[0]
        return lambda: matrix_products(operations, setting.device, library)

    libraries = ["BLAS", "oneDNN"] if setting.device == "cpu" else ["BLAS"]
    peers = {f"matrix products alone, by {library}": by(library) for library in libraries}
    return dataclasses.replace(job, chunks=None, peers=peers)


@case("the 96 h chain over Italy, in the fastest precision")
def chain(setting, precision="fastest"):
    """Sixteen steps with rain, downscaled to 3 km. The scale enlarges nothing."""
    job = forecast_job(setting, rain=True, precision=precision)
    sides, step = ((393, 403), 0.03) if setting.scale else ((12, 12), 1.0)
    dem = weather.fields(1, *sides, step=step, corner=(35.4, 6.5))["elevation"]
    ground = (500 + 400 * weather.noise(*job.data["t2m"].shape[1:], seed=2)).clip(0)
    start = job.data.assign(elevation=(weather.SPACE, ground, {"units": "m"}))

    def forecast_and_downscale(start):
        forecast = start.ews.forecast(16 if setting.scale else 2, **job.options)
        return forecast.ews.downscale(dem, device=setting.device)

    return Job(forecast_and_downscale, start)


def series(setting):
    return weather.fields(40, setting.wide(70, 12), setting.wide(140, 12), step=0.1)


@case("forecast, persistence")
def persistence(setting):
    steps = setting.fixed(16, 2)
    return Job(xd.forecast, series(setting), (steps,), {"model": "persistence"}, {"time": 8})


@case("forecast, AFNOForecaster")
def afno(setting):
    data = series(setting)
    model = xd.AFNOForecaster().fit(data, max_steps=1, device=setting.device)
    options = {"model": model, "device": setting.device}
    return Job(xd.forecast, data, (setting.fixed(16, 1),), options, {"time": 8})


@case("fit, AFNOForecaster")
def fit_afno(setting):
    options = {"max_steps": 20 if setting.scale else 1, "device": setting.device}
    return Job(lambda data: xd.AFNOForecaster().fit(data, **options), series(setting))
