"""A calibration that learns from an archive whose errors are known."""

import numpy as np
import pytest
import xarray as xr

import xdownscale as xd
from tests.calibration.runs import archive, days, errors, forecast, on_grid, sites
from xdownscale.calibration.kriging import Kriging, Sites
from xdownscale.errors import GridError, IntervalError, ModelError

THREE, MANY = sites(3), sites(80)


def mean_error(model, runs, observed, *over):
    found = errors(xd.calibrate(runs, model, seed=0), observed)
    return found.mean(["member", *(over or ["init_time"])]).squeeze()


def test_biases_by_place_lead_and_season_and_the_spread_are_learned():
    season = np.cos(2 * np.pi * np.arange(1095) / 365.25)[:, None, None]
    bias = np.array([2.0, -1, 0]) + np.array([[0.0], [1.5]]) + 1.5 * season
    runs, observed = archive(1095, THREE, bias=bias, noise=0.7, leads=(1, 4))
    model = xd.Calibration().fit(runs.isel(init_time=slice(730)), observed)
    found = errors(xd.calibrate(runs.isel(init_time=slice(730, None)), model, seed=0), observed)
    by_season = found.mean("member").values[:364].reshape(4, 91, 2, 3).mean(1)
    assert np.abs(by_season).max() < 0.4
    assert float(found.std("member", ddof=1).mean()) == pytest.approx(0.7, rel=0.12)


def test_each_hour_of_the_day_has_its_own_bias():
    runs, observed = archive(300, THREE, noise=0.5)
    noon = np.timedelta64(12, "h")
    later = runs.drop_vars("valid_time").assign_coords(lead_time=runs["lead_time"] + noon)
    later["t2m"] = later["t2m"].copy(data=later["t2m"].values + 3)
    runs = xd.standardize(xr.concat([runs.drop_vars("valid_time"), later], "lead_time"))
    both = xr.concat([observed, observed.assign_coords(time=observed["time"] + noon)], "time")
    model = xd.Calibration().fit(runs, both.sortby("time"))
    assert abs(mean_error(model, runs, both)).max() < 0.3


def test_a_further_predictor_is_used_and_may_be_absent_later():
    runs, observed = archive(500, THREE, noise=2.0)
    truth = observed["t2m"].sel(time=runs["valid_time"]).values
    runs["second_run"] = (
        runs["t2m"].dims,
        truth + np.random.default_rng(1).normal(0, 0.5, truth.shape),
        {"units": "K"},
    )
    model = xd.Calibration().fit(runs.isel(init_time=slice(400)), observed)
    later = runs.isel(init_time=slice(400, None))
    assert mean_error(model, later, observed, "lead_time").std() < 0.8
    alone = errors(xd.calibrate(later[["t2m"]], model, seed=0), observed)
    assert abs(alone.mean()) < 0.3


def test_ten_days_remove_a_plain_bias_and_leave_a_good_forecast_alone():
    runs, observed = archive(400, THREE, bias=np.array([8.0, 0, 0]), noise=1.5)
    model = xd.Calibration().fit(runs.isel(init_time=slice(10)), observed)
    left = mean_error(model, runs.isel(init_time=slice(10, None)), observed)
    assert abs(left[0]) < 2
    assert abs(left[1:]).max() < 0.7


def test_update_follows_a_change_fades_and_is_safe_to_repeat():
    bias = np.where(np.arange(600) >= 400, 2.0, 0)[:, None, None]
    runs, observed = archive(600, THREE, bias=bias, noise=0.3)
    model = xd.Calibration().fit(runs.isel(init_time=slice(400)), observed)
    today = runs.isel(init_time=[430])
    before = mean_error(model, today, observed).mean()
    recent = runs.isel(init_time=slice(395, 431)), observed.isel(time=slice(431))
    assert model.update(*recent) is model
    assert before > 1.6
    assert mean_error(model, today, observed).mean() < 0.6
    once = model.fingerprint()
    assert model.update(*recent).fingerprint() == once
    assert mean_error(model, runs.isel(init_time=slice(590, None)), observed).mean() > 1.6


def test_later_errors_never_inform_an_earlier_run():
    runs, observed = archive(120, THREE, bias=np.linspace(0, 3, 120)[:, None, None])
    model = xd.Calibration().fit(runs.isel(init_time=slice(60)), observed)
    early = runs.isel(init_time=[20])
    before = xd.calibrate(early, model, seed=0)["t2m"].values
    model.update(runs.isel(init_time=slice(60, None)), observed)
    np.testing.assert_array_equal(xd.calibrate(early, model, seed=0)["t2m"], before)


def test_stations_improve_the_ground_between_them_and_none_far_away():
    bias = 1.5 * (MANY["lon"][1] - 3) + (MANY["elevation"][1] - 750) / 500
    runs, observed = archive(200, MANY, bias=bias)
    model = xd.Calibration().fit(runs.isel(station=slice(65)), observed)
    left = mean_error(model, runs, observed)[65:]
    assert left.std() < 0.4 * bias[65:].std()
    grid = on_grid(leads=(1,), t2m=283.0).assign_coords(init_time=runs["init_time"][100].values)
    near = xd.calibrate(grid.drop_vars("valid_time"), model, seed=0)["t2m"].mean("member")[0]
    assert float(near.sel(lat=46.5, lon=2) - near.sel(lat=46.5, lon=4)) == pytest.approx(3, abs=1)
    far = grid.drop_vars("valid_time").assign_coords(lon=grid["lon"] + 150)
    shipped = xd.calibrate(far, seed=0)["t2m"]
    np.testing.assert_allclose(xd.calibrate(far, model, seed=0)["t2m"], shipped, atol=0.1)


def test_a_stations_height_above_a_gridded_forecast_is_not_taken_for_bias():
    _, observed = archive(100, THREE)
    weather = observed["t2m"].values[:, :1]
    observed["t2m"].values = weather - 0.0065 * THREE["elevation"][1]
    coords = {"init_time": observed["time"].values[:-1], "lead_time": days(1)}
    coords |= {"lat": np.arange(44.0, 50), "lon": np.arange(7.0)}
    runs = forecast({"t2m": weather[1:, :, None, None]}, coords)
    runs["elevation"] = (("lat", "lon"), np.zeros((6, 7)), {"units": "m"})
    model = xd.Calibration().fit(runs, observed)
    on_ground = xd.calibrate(runs, model, seed=0)["t2m"] - runs["t2m"]
    assert abs(on_ground.mean(["init_time", "member"])).max() < 0.2
    moved = xd.downscale(runs, observed["elevation"], model="lapse-rate")
    for at_stations in (moved, xd.regrid(runs, observed)):
        assert abs(mean_error(model, at_stations, observed)).max() < 0.2


FAULTS = {
    "stuck": lambda values: np.r_[values[:60], np.full(141, 271.3)],
    "wild": lambda values: values + 40 * (np.arange(201) % 9 == 0),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_faulty_sensor_does_not_move_the_model_and_is_reported(reason):
    runs, observed = archive(200, THREE)
    faulty = observed.copy(deep=True)
    faulty["t2m"].values[:, 1] = FAULTS[reason](observed["t2m"].values[:, 1])
    with pytest.warns(UserWarning, match=f"t2m at S1 is {reason}"):
        model = xd.Calibration().fit(runs, faulty)
    assert model.rejected[["point", "reason"]].values.tolist() == [["S1", reason]]
    assert "fitted to t2m at 3 stations until 2021-07-20T00:00" in repr(model)
    found = errors(xd.calibrate(runs, model, seed=0), observed).isel(station=1)
    assert abs(found.mean()) < 0.3
    assert found.std("member").mean() < 1.6


def test_a_sensor_that_sticks_between_updates_is_noticed():
    runs, observed = archive(70, THREE)
    observed["t2m"].values[61:, 2] = 283.0
    model = xd.Calibration().fit(runs.isel(init_time=slice(60)), observed)
    for day in range(60, 65):
        assert model.update(runs.isel(init_time=[day]), observed).rejected.empty
    with pytest.warns(UserWarning, match="S2 is stuck"):
        model.update(runs.isel(init_time=[65]), observed)


def rain(blocked=False):
    rng = np.random.default_rng(0)
    runs, observed = archive(600, THREE)
    amount = rng.gamma(0.7, 8, runs["t2m"].shape)
    runs = forecast(
        {"tp": amount}, {"init_time": runs["init_time"].values, "lead_time": days(1), **THREE}
    )
    root = np.sqrt(amount[:, 0]) * [1.5, 0.7, 1] - 0.5 + rng.logistic(0, 0.4, (600, 3))
    fell = root.clip(0) ** 2 * [1, 1, not blocked]
    coords = {"time": observed["time"].values[1:], **THREE}
    observed = xr.Dataset({"tp": (("time", "station"), fell, {"units": "mm"})}, coords)
    return runs, xd.standardize(observed, accumulation="24h")


def test_rain_has_each_gauges_wet_days_and_amounts():
    runs, observed = rain()
    members = xd.calibrate(runs, xd.Calibration().fit(runs, observed), seed=0)["tp"]
    over = ["init_time", "member", "lead_time"]
    np.testing.assert_allclose(members.mean(over), observed["tp"].mean("time"), rtol=0.12)
    wet = (observed["tp"] > 1).mean("time")
    np.testing.assert_allclose((members > 1).mean(over), wet, atol=0.05)


def test_a_blocked_gauge_is_left_out():
    runs, observed = rain(blocked=True)
    with pytest.warns(UserWarning, match="tp at S2 is stuck"):
        model = xd.Calibration().fit(runs, observed)
    assert xd.calibrate(runs, model, seed=0)["tp"].isel(station=2).mean() > 3


def test_a_saved_model_gives_the_same_members_and_goes_on_learning(tmp_path):
    runs, observed = archive(60, MANY, bias=1.0)
    model = xd.Calibration().fit(runs.isel(init_time=slice(50)), observed)
    model.save(tmp_path / "calibration.safetensors")
    loaded = xd.load_model(tmp_path / "calibration.safetensors")
    for one in (model, loaded):
        one.update(runs.isel(init_time=slice(50, 58), station=[7, 3]), observed)
    today = runs.isel(init_time=58)
    xr.testing.assert_identical(*(xd.calibrate(today, one, seed=0) for one in (model, loaded)))


def test_what_cannot_be_learned_from_is_refused():
    runs, observed = rain()
    model = xd.Calibration().fit(runs, observed)
    two_days = runs.assign_coords(tp_start=runs["tp_start"] * 2)
    with pytest.raises(IntervalError, match="48 h"):
        xd.calibrate(two_days, model)
    with pytest.raises(ModelError, match="raw"):
        xd.Calibration().fit(xd.calibrate(runs.isel(init_time=[0])), observed)
    with pytest.raises(GridError, match="call fit"):
        model.update(*(x.assign_coords(lat=x["lat"] + 5) for x in (runs, observed)))


@pytest.mark.parametrize("own", [0.1, 1.0])
def test_the_variance_of_a_sites_own_bias_is_found_whatever_the_rounding(own):
    rng = np.random.default_rng(0)
    east, north = rng.uniform(0, 0.03, (2, 300))  # radians: some 200 km each way
    where = Sites(np.column_stack([np.ones(300), east, north]), np.zeros(300))
    bias = 30 * east + own * rng.standard_normal(300)
    found = [Kriging.fit(where, bias * (1 + 1e-6 * k), 9).variances[-1] for k in range(4)]
    assert found == pytest.approx([found[0]] * 4, rel=0.01)
    assert own**2 / 20 < found[0] < 1.5 * own**2
