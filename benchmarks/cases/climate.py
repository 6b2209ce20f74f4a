"""Bias correction, regressions on predictors, and extremes, on years of days."""

from dataclasses import replace

import numpy as np
import xarray as xr

import xdownscale as xd
from benchmarks import weather
from benchmarks.job import Job, case

PERIODS = [2, 10, 100]
BY_ROWS = {"lat": 8}
ON_GRIDS = ("UNet", "VNet", "ConditionalGAN")


def record(setting, name, **options):
    sides = setting.wide(24, 2), setting.wide(30, 2)
    return weather.daily(name, setting.fixed(10957, 1096), *sides, **options)


def months(*sides):
    for month in range(1, 13):
        yield [side[side.time.dt.month == month] for side in sides]


@case("fit and correct, QuantileMapping, rain", name="pr")
@case("fit and correct, QuantileMapping, temperature", name="tas")
def fit_and_correct(setting, name):
    observed, past = record(setting, name), record(setting, name, shift=-2, seed=1)
    future = record(setting, name, start="2071", shift=1, seed=2)

    def by_ibicus():
        from ibicus.debias import QuantileMapping

        tool = QuantileMapping(
            mapping_type="nonparametric",
            detrending="no_detrending",
            running_window_mode=False,
            running_window_mode_over_years_of_cm_future=False,
        )
        parts = months(observed, past, future)
        return [tool.apply(*(x.values for x in part), progressbar=False) for part in parts]

    def by_cmethods():
        from cmethods import adjust

        options = {"n_quantiles": 100, "kind": "+" if name == "tas" else "*"}
        options["input_core_dims"] = {"obs": "time", "simh": "time", "simp": "later"}
        return [
            adjust("quantile_delta_mapping", obs, simh, simp.rename(time="later"), **options)
            for obs, simh, simp in months(observed, past, future)
        ]

    def both(run):
        return xd.correct(run, xd.QuantileMapping().fit(past, observed))

    peers = {"ibicus": by_ibicus, "python-cmethods": by_cmethods}
    return Job(both, future, chunks=BY_ROWS, peers=peers, peers_up_to=1)


@case("fit and correct, beside moving windows, rain", name="pr")
@case("fit and correct, beside moving windows, temperature", name="tas")
def beside_moving_windows(setting, name):
    """The default, against the peers' ways to avoid steps. They are slow, so the grid is small."""
    sides = setting.fixed(10957, 1096), setting.wide(4, 1), setting.wide(5, 1)
    observed, past = weather.daily(name, *sides), weather.daily(name, *sides, shift=-2, seed=1)
    future = weather.daily(name, *sides, start="2071", shift=1, seed=2)
    no_leap_days = [run.convert_calendar("noleap") for run in (observed, past, future)]

    def by_ibicus():
        from ibicus.debias import QuantileMapping

        tool = QuantileMapping(
            mapping_type="nonparametric",
            detrending="no_detrending",
            running_window_mode=True,
            running_window_length=31,
            running_window_step_length=5,
            running_window_mode_over_years_of_cm_future=False,
        )
        runs = {"time_obs": observed, "time_cm_hist": past, "time_cm_future": future}
        stamps = {key: run.indexes["time"].to_pydatetime() for key, run in runs.items()}
        return tool.apply(*(run.values for run in runs.values()), progressbar=False, **stamps)

    def by_xsdba():
        import xsdba

        options = {"nquantiles": 50, "kind": "+" if name == "tas" else "*"}
        options["group"] = xsdba.Grouper("time.dayofyear", window=31)
        fitted = xsdba.QuantileDeltaMapping.train(*no_leap_days[:2], **options)
        return fitted.adjust(no_leap_days[2]).load()

    def both(run):
        return xd.correct(run, xd.QuantileMapping().fit(past, observed))

    return Job(both, future, peers={"ibicus": by_ibicus, "xsdba": by_xsdba}, peers_up_to=1)


@case("correct")
def correct(setting):
    model = xd.QuantileMapping().fit(
        record(setting, "tas", shift=-2), record(setting, "tas", seed=1)
    )
    return Job(xd.correct, record(setting, "tas", seed=2), (model,), chunks=BY_ROWS)


def predictors_and_target(setting, kind, days):
    """Two variables on three levels over 9 x 12 points; rain at 20 stations or on 33 x 45 cells."""
    layers = [weather.daily("tas", days, 9, 12, seed=seed) for seed in range(3)]
    t = xr.concat(layers, xr.Variable("level", [500, 700, 850], {"units": "hPa"})).rename("t")
    inputs = xr.Dataset({"t": t, "r": (t - 230).assign_attrs(units="%")}).transpose("time", ...)
    rain = (layers[0] - 283).clip(0).rename("tp").assign_attrs(units="mm")
    if kind in ON_GRIDS:
        return inputs, xd.regrid(rain, 0.068 if setting.scale else 0.5)
    return inputs, xd.regrid(rain, weather.stations(rain, setting.fixed(20, 2)))


def predict(setting, kind):
    inputs, target = predictors_and_target(setting, kind, 800)
    device = "cpu" if kind == "SDSM" else setting.device
    model = getattr(xd, kind)().fit(inputs, target, max_steps=1, device=device)
    days = setting.long(500 if kind in ON_GRIDS else 1500, 4)
    data = predictors_and_target(setting, "SDSM", days)[0]
    return Job(xd.predict, data, (model,), {"device": setting.device}, {"time": 365})


def fit(setting, kind):
    inputs, target = predictors_and_target(setting, kind, setting.long(1500, 400))
    device = "cpu" if kind == "SDSM" else setting.device
    options = {"max_steps": 20 if setting.scale else 1, "device": device}
    return Job(lambda data: getattr(xd, kind)().fit(data, target, **options), inputs)


for _build in (predict, fit):
    for _kind in ("SDSM", "StationMLP", "StationCNN", *ON_GRIDS):
        case(f"{_build.__name__}, {_kind}", kind=_kind)(_build)


@case("predict, StationMLP, 20 members", kind="StationMLP")
@case("predict, UNet, 20 members", kind="UNet")
def predict_members(setting, kind):
    job = predict(setting, kind)
    return replace(job, options=job.options | {"members": 20, "seed": 1})


@case("return_levels")
def return_levels(setting):
    """Ours gives intervals too. xclim fits annual maxima, and SciPy each cell's highest days."""
    rain = record(setting, "pr")

    def by_xclim():
        from xclim.compute import stats

        fitted = stats.fit(rain.resample(time="YS").max(keep_attrs=True), "genextreme")
        return stats.parametric_quantile(fitted, 1 - 1 / np.array(PERIODS)).load()

    def by_scipy():
        from scipy.stats import genpareto

        excess = (rain.values - np.quantile(rain.values, 0.99, axis=0)).reshape(len(rain), -1)
        return [genpareto.fit(row[row > 0], floc=0) for row in excess.T]

    peers = {"xclim": by_xclim, "SciPy": by_scipy}
    return Job(xd.return_levels, rain, (PERIODS,), chunks=BY_ROWS, peers=peers, peers_up_to=1)


@case("return_levels, rolling totals", window="3D")
@case("return_levels, under a trend", at=1990)
def return_levels_with(setting, **options):
    days = setting.fixed(10957, 4018)
    rain = weather.daily("pr", days, setting.wide(24, 2), setting.wide(30, 2), start="1981")
    return Job(xd.return_levels, rain, (PERIODS,), options, BY_ROWS)


@case("return_period")
def return_period(setting):
    rain = record(setting, "pr")
    return Job(xd.return_period, rain, (xd.return_levels(rain, PERIODS),), chunks={"time": 3650})


@case("conditional_return_levels", function=xd.conditional_return_levels, argument=PERIODS)
@case("risk_ratio", function=xd.risk_ratio, argument="20 mm")
@case("exceedance_probability", function=xd.exceedance_probability, argument="20 mm")
def of_a_tail(setting, function, argument):
    inputs, target = predictors_and_target(setting, "UNet", 800)
    model = xd.UNet(width=4, head=xd.Tail()).fit(inputs, target, max_steps=1)
    tail = xd.predict(predictors_and_target(setting, "SDSM", setting.long(365, 4))[0], model)
    return Job(function, tail, (argument,), chunks={"time": 365})


@case("threshold_diagnostics")
def threshold_diagnostics(setting):
    return Job(xd.threshold_diagnostics, record(setting, "pr"), chunks=BY_ROWS)
