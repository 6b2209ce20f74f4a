"""Forecasters. FourCastNet has random weights, which take as long as the real ones."""

import dataclasses

import numpy as np
import xarray as xr

import xdownscale as xd
from benchmarks import weather
from benchmarks.job import Job, case
from xdownscale.fields.quantities import CHANNELS, QUANTITIES, split_level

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
    return xd.FourCastNet.from_stored(settings, arrays), state(config.rows, config.columns)


@case("forecast, FourCastNet with rain", rain=True)
@case("forecast, FourCastNet", rain=False)
def fourcastnet(setting, rain):
    model, start = random_fourcastnet(not setting.scale, rain)
    steps = max(1, round(setting.scale))

    def plainly():
        import torch

        from benchmarks.plain import fourcastnet_step

        values = start.to_dataarray().values[None, :, 0] - MEANS[:, None, None]
        x, kept = torch.tensor(values, dtype=torch.float32, device=setting.device), []
        with torch.no_grad():
            for _ in range(steps):
                x = fourcastnet_step(model.backbone.state_dict(), x)
                kept.append(x[0, 2].cpu())
        return kept

    options = {"model": model, "region": "italy", "device": setting.device}
    return Job(
        xd.forecast, start, (steps,), options, {}, {} if rain else {"plain PyTorch": plainly}
    )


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
