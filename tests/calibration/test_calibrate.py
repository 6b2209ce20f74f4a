"""The shipped model: what its members are like, whatever the forecast."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xdownscale as xd
from tests.calibration.runs import archive, on_grid, sites
from xdownscale.calibration.copula import Waves, gaussian_field, logistic_scores
from xdownscale.errors import InputError, IntervalError, MissingVariableError
from xdownscale.grids.sphere import unit_vectors

RNG = np.random.default_rng(0)
SHOWERS = RNG.gamma(0.5, 12, (3, 24, 24))


def test_the_field_has_the_correlations_that_it_is_given():
    shares = np.zeros((2, 3, 3))
    shares[:, 1, 1] = 1  # 100 km and 36 h
    points = unit_vectors(np.array([45, 45.9]), np.zeros(2)).T  # 100 km apart
    draws = []
    for waves in map(Waves.of, range(60)):
        amplitudes = waves.amplitudes("tp", np.arange(100))
        in_time = waves.in_time(np.array([0, 36 * 3600]), shares)
        draws.append(gaussian_field(amplitudes, in_time, waves.in_space(points)))
    field = np.concatenate(draws, axis=-1)
    assert field.std() == pytest.approx(1, abs=0.03)
    for other in (field[0, 1], field[1, 0]):
        assert np.corrcoef(field[0, 0], other)[0, 1] == pytest.approx(1 / np.e, abs=0.05)


def test_members_take_one_value_from_each_slice_and_are_logistic():
    scores = logistic_scores(RNG.standard_normal((4000, 10)), None)
    slices = np.sort(stats.logistic.cdf(scores)) * 10
    assert np.abs(slices - (np.arange(10) + 0.5)).max() < 0.501
    assert stats.kstest(scores[:, 0], "logistic").pvalue > 0.01
    assert scores.max() > stats.logistic.ppf(0.999)


def test_temperature_keeps_its_mean_and_its_spread_grows_with_the_lead():
    members = xd.calibrate(on_grid(leads=(1, 5, 10, 16), t2m=290.0), seed=0)["t2m"]
    assert members.sizes["member"] == 20
    spread = members.std("member").mean(["lat", "lon"]).values
    assert (abs(members.mean(["member", "lat", "lon"]) - 290) < 0.15 * spread).all()
    assert 1.2 < spread[0] < 2.5  # as the errors of day 1 are at stations
    assert (np.diff(spread) > 0).all()
    assert spread[-1] > 2 * spread[0]


def test_rain_can_fall_where_the_run_is_dry_and_has_no_cap():
    dry = xd.calibrate(on_grid(tp=0.0), members=50, seed=0)["tp"]
    assert 0.005 < (dry > 0.1).mean() < 0.25
    assert dry.min() == 0
    flood = xd.calibrate(on_grid(leads=(1,), tp=400.0), seed=0)["tp"]
    assert 250 < np.median(flood) < 500
    assert flood.max() > 600


@pytest.mark.parametrize("latitude", [10, 50])
@pytest.mark.parametrize("lead", [1, 5, 15])
def test_more_rain_in_the_run_is_never_less_in_the_members(latitude, lead):
    runs = [on_grid(2, (lead,), tp=amount) for amount in (0.0, 1.0, 10.0, 50.0, 100.0, 300.0)]
    runs = [run.assign_coords(lat=run["lat"] - 44 + latitude) for run in runs]
    means = [float(xd.calibrate(run, members=100, seed=0)["tp"].mean()) for run in runs]
    assert (np.diff(means) > 0).all()


def test_a_member_is_smooth_in_space_and_time():
    members = xd.calibrate(on_grid(leads=(6, 7), t2m=290.0), seed=0)["t2m"] - 290
    assert xr.corr(members, members.shift(lon=1)) > 0.6
    assert xr.corr(members, members.shift(lon=1)) > xr.corr(members, members.shift(lon=16)) + 0.1
    assert xr.corr(members, members.shift(lead_time=1)) > 0.25


def test_an_ensemble_keeps_its_labels_and_its_order_and_widens_the_members():
    labels = [f"r{number}" for number in range(25)]
    noise = RNG.standard_normal((25, 3, 4, 4))
    narrow, wide = (on_grid(4, members=labels, t2m=290 + size * noise) for size in (0.1, 5))
    result = xd.calibrate(wide, seed=0)["t2m"]
    assert result["member"].values.tolist() == labels
    np.testing.assert_array_equal(result.values.argsort(0), noise.argsort(0))
    assert result.std("member").mean() > 2 * xd.calibrate(narrow)["t2m"].std("member").mean()
    shuffled = xd.calibrate(wide.isel(member=RNG.permutation(25)), seed=0)["t2m"]
    xr.testing.assert_allclose(shuffled.sel(member=labels), result)


def test_a_small_ensemble_is_filled_up_and_other_variables_follow_their_members():
    raw = on_grid(4, members=["a", "b", "c"], t2m=290.0)
    raw["pollen"] = (
        xr.DataArray([1.0, 2, 3], {"member": ["a", "b", "c"]}) + 0 * raw["t2m"].drop_attrs()
    )
    result = xd.calibrate(raw)
    assert result.sizes["member"] == 20
    np.testing.assert_array_equal(
        result["pollen"], raw["pollen"].sel(member=result["source_member"].values)
    )
    assert "pollen left as given" in result.attrs["history"]
    assert "calibrated_by" not in result["pollen"].attrs


def test_a_mean_with_its_deviation_is_an_ensemble():
    raw = on_grid(2, (8,), t2m=290.0)
    spreads = []
    for deviation in (1.0, 5.0):
        raw["t2m_sd"] = (raw["t2m"].dims, np.full(raw["t2m"].shape, deviation), {"units": "K"})
        spreads.append(float(xd.calibrate(raw, seed=0)["t2m"].std("member").mean()))
    assert spreads[0] < 3
    assert 4.5 < spreads[1] < 7


def test_missing_stays_missing_and_does_not_bias_the_other_members():
    values = 290 + RNG.standard_normal((20, 3, 6, 6))
    values[:8, 0], values[..., 0, 0] = np.nan, np.nan
    result = xd.calibrate(on_grid(6, members=np.arange(20), t2m=values), seed=0)["t2m"]
    np.testing.assert_array_equal(np.isnan(result), np.isnan(values))
    assert float(result.isel(lead_time=0).mean()) == pytest.approx(290, abs=0.25)


def test_the_same_seed_gives_the_same_values_in_any_crop_or_chunk():
    raw = on_grid(t2m=290.0, tp=SHOWERS)
    whole = xd.calibrate(raw, seed=4)
    part = xd.calibrate(raw.isel(lat=slice(3, None), lead_time=[2, 1]), seed=4)
    xr.testing.assert_equal(part["t2m"], whole["t2m"].sel(part["t2m"].indexes))
    inner = part["tp"].isel(lat=slice(8, None))  # beyond the reach of the edge
    xr.testing.assert_allclose(inner, whole["tp"].sel(inner.indexes))
    lazy = xd.calibrate(raw.chunk(lead_time=1, lat=7), seed=4)
    assert lazy["tp"].chunks
    xr.testing.assert_identical(lazy.compute(), whole)
    assert not xd.calibrate(raw, seed=5)["t2m"].equals(whole["t2m"])


def test_rain_near_heavy_rain_has_a_greater_chance():
    values = np.zeros((24, 24))
    values[4:8, 4:8] = 60
    chance = (xd.calibrate(on_grid(leads=(1,), tp=values), members=100, seed=0)["tp"] > 1).mean(
        "member"
    )
    assert chance[0, 6, 8] > chance[0, 20, 20] + 0.2


def test_physics_holds_between_variables():
    raw = on_grid(8, (1, 10), t2m=290.0, d2m=289.5, u10=3.0, v10=-4.0, gust=5.5)
    result = xd.calibrate(raw, seed=0)
    speed = np.hypot(result["u10"], result["v10"])
    assert (result["d2m"] <= result["t2m"]).all()
    assert (result["gust"] >= speed - 1e-4).all()
    assert speed.std("member").min() > 0.5
    np.testing.assert_allclose(4 * result["u10"], -3 * result["v10"], atol=1e-4)
    assert set(result.data_vars) == set(raw.data_vars)


def test_daily_extremes_stay_in_order():
    hours = np.arange(1, 49).astype("m8[h]").astype("m8[ns]")
    raw = (
        on_grid(4, t2m=290.0)
        .isel(lead_time=0, drop=True)["t2m"]
        .drop_vars(["t2m_start", "t2m_end"], errors="ignore")
    )
    raw = raw.drop_attrs().assign_attrs(units="K").expand_dims(lead_time=hours).copy()
    raw.values += RNG.normal(0, 0.2, raw.shape)
    result = xd.calibrate(xd.accumulate(raw.to_dataset(), "1D").dropna("lead_time"), seed=0)
    assert (result["t2m_min"] <= result["t2m"]).all()
    assert (result["t2m"] <= result["t2m_max"]).all()
    assert result["t2m_max"].std("member").min() > 1


def test_stations_with_many_runs_are_calibrated_run_by_run():
    runs, _ = archive(6, sites(3), leads=(1, 2))
    whole = xd.calibrate(runs, seed=1)["t2m"]
    one = xd.calibrate(runs.isel(init_time=4, station=[2]), seed=1)["t2m"]
    np.testing.assert_allclose(one, whole.isel(init_time=4, station=[2]), atol=1e-3)


def test_calibrated_data_says_so_and_is_not_calibrated_twice(tmp_path):
    once = xd.calibrate(on_grid(4, t2m=290.0, tp=3.0))
    once.to_netcdf(tmp_path / "members.nc")
    saved = xd.open_dataset(tmp_path / "members.nc")
    assert saved["tp"].attrs["calibrated_by"].startswith("forecast-error")
    np.testing.assert_array_equal(xd.calibrate(saved)["tp"], once["tp"])
    with pytest.raises(InputError, match="calibrated already"):
        xd.calibrate(once, members=40)


def test_what_is_no_forecast_or_has_no_model_is_refused():
    with pytest.raises(IntervalError, match="no lead_time"):
        xd.calibrate(xd.load_sample("idaho-heat-coarse"))
    with pytest.raises(MissingVariableError, match="nothing to calibrate"):
        xd.calibrate(on_grid(2, u100=3.0))
    with pytest.raises(xd.errors.TooLargeError):
        xd.calibrate(on_grid(t2m=290.0), members=10**9)


@pytest.mark.parametrize("latitude", [10, 50])
@pytest.mark.parametrize("lead", [1, 15])
def test_more_rain_in_one_cell_is_never_less_in_its_members(latitude, lead):
    means = []
    for amount in (20.0, 100.0):
        values = np.full((17, 17), 20.0)
        values[8, 8] = amount
        run = on_grid(17, (lead,), tp=values)
        members = xd.calibrate(run.assign_coords(lat=run["lat"] - 44 + latitude), seed=0)["tp"]
        means.append(float(members.isel(lat=8, lon=8).mean()))
    assert means[1] > means[0]
