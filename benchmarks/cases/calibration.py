"""Calibration: of a forecast for Italy, and from an archive at stations."""

import numpy as np
import xarray as xr

import xdownscale as xd
from benchmarks import weather
from benchmarks.cases.downscaling import italy
from benchmarks.job import Job, case


def forecast(setting, steps=16):
    coarse, dem = italy(setting, steps)
    return xd.standardize(coarse, init_time="2023-05-15T18", accumulation="6h"), dem


@case("calibrate, 20 members")
def calibrate(setting):
    options = {"model": "forecast-error", "seed": 0}
    return Job(xd.calibrate, forecast(setting)[0], (), options, {"lead_time": 8})


@case("downscale, terrain, 20 members, calibrated", calibrated=True)
@case("downscale, terrain, 20 members, not calibrated", calibrated=False)
def downscale(setting, calibrated):
    coarse, dem = forecast(setting, 4)
    options = {"members": 20, "seed": 0, "calibrate": calibrated, "device": setting.device}
    return Job(xd.downscale, coarse, (dem,), options, {"lead_time": 8})


@case("fit, Calibration")
def fit(setting):
    """Two years of runs with ten leads and five members, at 200 stations. Size 5 has 1,000."""
    rng = np.random.default_rng(0)
    runs, count, leads = setting.fixed(730, 30), setting.long(200, 3), np.arange(1, 11)
    sites = weather.stations(weather.fields(1, 40, 40), count).set_coords("elevation").coords
    times = xr.date_range("2021", periods=runs + 10)
    truth = 283 + 5 * rng.standard_normal((times.size, count), np.float32)
    later = truth[np.arange(runs)[:, None] + leads]
    values = later[:, :, None] + rng.standard_normal((runs, 10, 5, count), np.float32)
    values += 2 * rng.standard_normal((runs, 10, 1, count), np.float32) + rng.random(count, "f4")
    attrs = {"units": "K", "cell_methods": "time: point"}
    steps = {"init_time": times[:runs], "lead_time": leads.astype("m8[D]").astype("m8[ns]")}
    forecasts = xr.Dataset(
        {"t2m": ((*steps, "member", "station"), values, attrs)}, {**steps, **sites}
    )
    observed = xr.Dataset({"t2m": (("time", "station"), truth, attrs)}, {"time": times, **sites})

    def by_scipy():
        from scripts import emos

        days, options = times.dayofyear.values[:runs], {"censored": False}
        return [
            emos.fit(
                emos.design(values[:, lead, :, site].astype(float), days, seasons=True, **options),
                later[:, lead, site].astype(float),
                **options,
            )
            for site in range(count)
            for lead in range(10)
        ]

    peers = {"EMOS by SciPy": by_scipy}
    return Job(xd.Calibration().fit, forecasts, (observed,), peers=peers, peers_up_to=1)
