import dask
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xdownscale as xd
from xdownscale.correction.mapper import Seasons
from xdownscale.errors import (
    GridError,
    InputError,
    IntervalError,
    MissingVariableError,
    ModelError,
)
from xdownscale.fields.times import Dates


def series(values, name="t2m", start="1981-01-01", calendar="standard", freq="D"):
    values = np.asarray(values, float)
    coords = {"time": xr.date_range(start, periods=len(values), calendar=calendar, freq=freq)}
    if values.ndim == 3:
        coords |= {
            "lat": 40.0 + np.arange(values.shape[1]),
            "lon": np.arange(values.shape[2]) - 1.0,
        }
    return xr.DataArray(values, coords, name=name, attrs={"units": "mm" if name == "tp" else "K"})


def normal(seed, mean, deviation, shape=3650):
    return np.random.default_rng(seed).normal(mean, deviation, shape)


def rain(seed, wet, scale, shape=3650):
    rng = np.random.default_rng(seed)
    return rng.gamma(0.8, scale, shape) * (rng.random(shape) < wet)


def scaled(data, factor=1.0, shift=0.0):
    return data.copy(data=data.values * factor + shift)


def test_empirical_mapping_is_the_analytic_curve():
    grid = (np.arange(3650) + 0.5) / 3650
    simulated, observed = series(stats.norm(280, 2).ppf(grid)), series(stats.norm(285, 5).ppf(grid))
    model = xd.QuantileMapping("eqm", group="year").fit(simulated, observed)
    result = xd.correct(series([276, 280, 283]), model)
    np.testing.assert_allclose(result, [275, 285, 292.5], atol=0.01)


@pytest.mark.parametrize(("days", "error"), [(120, 1e-3), (3650, 0.02)])  # every rank, or a table
def test_delta_mapping_is_cannons_formula(days, error):
    past, observed, future = (
        normal(*case, days) for case in [(0, 280, 1), (1, 285, 5), (2, 284, 3)]
    )
    model = xd.QuantileMapping(group="year").fit(series(past), series(observed))
    rank = (stats.rankdata(future) - 1) / (future.size - 1)
    expected = future + np.quantile(observed, rank) - np.quantile(past, rank)
    miss = np.abs(xd.correct(series(future, start="2071"), model) - expected)
    assert miss.mean() < error


def test_the_default_keeps_the_change_and_empirical_mapping_does_not():
    past, observed = series(normal(0, 280, 2)), series(normal(1, 285, 4))
    changes = {}
    for method in ("qdm", "eqm"):
        model = xd.QuantileMapping(method).fit(past, observed)
        changes[method] = xd.correct(scaled(past, shift=1), model) - xd.correct(past, model)
    np.testing.assert_allclose(changes["qdm"], 1, atol=1e-3)
    assert changes["eqm"].mean() > 1.8


def test_rain_keeps_its_relative_change():
    past, observed = series(rain(0, 0.7, 3), "tp"), series(rain(1, 0.4, 8), "tp")
    model = xd.QuantileMapping().fit(past, observed)
    before, after = xd.correct(past, model), xd.correct(scaled(past, 1.2), model)
    assert after.sum() / before.sum() == pytest.approx(1.2, abs=0.005)
    assert before.values.mean() == pytest.approx(observed.values.mean(), rel=0.01)


@pytest.mark.parametrize("decimals", [1, 6])
@pytest.mark.parametrize("simulated_wet", [0.2, 0.95])
@pytest.mark.parametrize(("group", "error"), [("month", 0.005), ("smooth", 0.01)])
def test_wet_day_frequency_is_the_observed_one(simulated_wet, decimals, group, error):
    """A blend maps each day by a month that did not learn from it, which adds sampling noise."""
    past = series(rain(0, simulated_wet, 3), "tp")
    observed = series(rain(1, 0.5, 2).round(decimals), "tp")
    result = xd.correct(past, xd.QuantileMapping(group=group).fit(past, observed))
    assert abs((result >= 0.1).mean() - (observed >= 0.1).mean()) < error


@pytest.mark.filterwarnings("ignore:The simulation runs from")
def test_2080_does_not_depend_on_the_slice():
    days = 365 * 95
    run = series(normal(0, 280, 2, days) + np.linspace(0, 6, days), start="2006", calendar="noleap")
    model = xd.QuantileMapping().fit(run[:7300], series(normal(1, 285, 4)))
    whole = xd.correct(run, model).sel(time="2080")
    for first, last in (("2070", "2100"), ("2065", "2095"), ("2041", "2099")):
        part = xd.correct(run.sel(time=slice(first, last)), model)
        xr.testing.assert_equal(part.sel(time="2080"), whole)
    with pytest.warns(UserWarning, match="too short to rank"):
        xd.correct(run.sel(time="2080"), model)


def test_a_run_that_goes_on_into_the_future_is_fitted_on_the_common_years():
    weather = normal(0, 280, 2, 365 * 60)
    run = series(weather + 5 * (np.arange(weather.size) >= 7300), calendar="noleap")
    observed = series(weather[:7300] + 1, calendar="noleap")
    result = xd.correct(run, xd.QuantileMapping().fit(run, observed))
    np.testing.assert_allclose(result - run, 1, atol=1e-3)


@pytest.mark.parametrize("method", ["qdm", "eqm"])
@pytest.mark.parametrize("seed", range(4))
def test_ties_are_broken(method, seed):
    simulated = series([0] * 6 + [1, 2, 3, 4], "tp")
    observed = series([0] * 4 + [1, 2, 3, 4, 5, 6], "tp")
    result = xd.correct(simulated, xd.QuantileMapping(method, seed=seed).fit(simulated, observed))
    assert (result >= 0.1).mean() == 0.6
    np.testing.assert_allclose(np.sort(result), observed, atol=1e-5)


@pytest.mark.parametrize("method", ["qdm", "eqm"])
def test_a_factor_from_drizzle_is_not_applied_to_rain(method):
    simulated = series(np.random.default_rng(0).uniform(0, 0.05, 730), "tp")
    observed = series(np.random.default_rng(1).uniform(0, 21, 730), "tp")
    with pytest.warns(UserWarning, match="always dry"):
        model = xd.QuantileMapping(method).fit(simulated, observed)
    new = simulated.copy()
    new[5] = 20
    assert 20 <= xd.correct(new, model).max() <= 41


def test_dates_fall_in_the_same_group_in_every_year_and_calendar():
    standard = Dates.of(np.array(["2019-03-01", "2020-03-01"], "M8[ns]"))
    other = Dates.of(xr.date_range("2020-03-01", periods=1, calendar="360_day"))
    assert {*standard.day, *other.day} == {59}
    window = Seasons("31D")
    assert window.reach[window.owner[0]].sum() == 31
    assert window.reach[window.owner[0], 360]


@pytest.mark.parametrize("group", ["smooth", "month", "season", "31D"])
@pytest.mark.filterwarnings("ignore:The simulation runs from")
def test_a_dry_360_day_model_fits_standard_observations_of_another_length(group):
    values = rain(0, 0.2, 2, (360 * 6, 2, 2))
    values[:, 0, 0] = 0
    simulated = series(values, "tp", calendar="360_day")
    observed = series(rain(1, 0.5, 6, (3000, 2, 2)), "tp", start="2001")
    with pytest.warns(UserWarning, match="always dry"):
        model = xd.QuantileMapping(group=group).fit(simulated, observed)
    result = xd.correct(simulated, model)
    assert np.isfinite(result.sel(time="1981-02-30")).all()
    assert (result >= 0).all()
    np.testing.assert_allclose(result.mean("time"), observed.mean("time"), rtol=0.1)


def test_a_bias_of_each_month_is_removed_by_month():
    observed = series(normal(0, 285, 3))
    simulated = observed.copy(data=observed.values + observed.time.dt.month.values)
    result = xd.correct(simulated, xd.QuantileMapping(group="month").fit(simulated, observed))
    np.testing.assert_allclose(result, observed, atol=1e-3)


@pytest.fixture(scope="module")
def grids():
    observed = series(normal(0, 285, 3, (1500, 3, 4)))
    bias = np.arange(12.0).reshape(3, 4)
    simulated = observed.copy(data=observed.values - bias)
    observed = observed.assign_coords(elevation=(("lat", "lon"), 100 * bias, {"units": "m"}))
    return simulated, observed, xd.QuantileMapping().fit(simulated, observed)


def test_points_are_matched_by_position_and_units_are_converted(grids):
    simulated, observed, _ = grids
    other = (observed[:, ::-1] - 273.15).rename("tas").assign_attrs(units="degC")
    model = xd.QuantileMapping().fit(simulated, other.assign_coords(lon=other.lon % 360))
    part = simulated.isel(lat=[2, 1], lon=slice(1, 3)).transpose("lon", "time", "lat")
    result = xd.correct(part, model)
    expected = observed.isel(lat=[2, 1], lon=slice(1, 3))
    np.testing.assert_allclose(result, expected, atol=1e-3)
    np.testing.assert_array_equal(result["elevation"], expected["elevation"])
    with pytest.raises(GridError, match="regrid"):
        xd.correct(simulated.assign_coords(lon=simulated.lon + 0.5), model)


def test_a_grid_is_corrected_to_stations(grids):
    simulated, observed, _ = grids
    sites = {"lat": xr.Variable("station", [41.0, 42]), "lon": xr.Variable("station", [0.0, 2])}
    stations = observed.sel(sites).assign_coords(station=["a", "b"])
    result = xd.correct(simulated, xd.QuantileMapping().fit(simulated, stations))
    np.testing.assert_allclose(result, stations, atol=1e-3)
    assert result["elevation"].values.tolist() == [500, 1100]


def test_a_short_ensemble_forecast_is_not_forced_to_the_climate(grids):
    simulated, _, model = grids
    members = xr.concat([simulated[:3], scaled(simulated[:3], shift=20)], "member")
    forecast = xd.standardize(xd.standardize(members), init_time="1980-12-31")
    result = xd.correct(forecast, model)
    assert result.dims == forecast.dims
    np.testing.assert_allclose((result - forecast)[..., 2, 3], 11, atol=1e-3)


def test_dask_gives_dask_and_the_same_values(grids):
    simulated, observed, model = grids
    chunks = {"time": 400, "lat": 2, "lon": 3}
    members = xr.concat([simulated, scaled(simulated, shift=2)], "member")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = xd.correct(members.chunk(chunks), model)
    assert lazy.chunks
    xr.testing.assert_identical(lazy.compute(), xd.correct(members, model))
    again = xd.QuantileMapping().fit(simulated.chunk(chunks), observed.chunk(time=100))
    assert again.fingerprint() == model.fingerprint()


def test_a_saved_model_gives_identical_output(grids, tmp_path):
    simulated, _, model = grids
    before = simulated.copy(deep=True)
    model.save(tmp_path / "qm.safetensors")
    result = xd.correct(simulated, model)
    xr.testing.assert_identical(simulated.ews.correct(tmp_path / "qm.safetensors"), result)
    xr.testing.assert_identical(simulated, before)
    result.to_netcdf(tmp_path / "result.nc")
    with pytest.raises(ModelError, match="t2m/observed"):
        xd.QuantileMapping().restore({k: v for k, v in model.state().items() if "obs" not in k})


def test_missing_stays_missing_and_a_short_cell_has_a_reason(grids):
    simulated, observed = (side.copy(deep=True) for side in grids[:2])
    observed[:, 0, 0] = observed[5:, 0, 1] = simulated[7, 1, 1] = np.nan
    observed[:31, 0, 1] = 280.0
    with pytest.warns(UserWarning, match="under 10 values"):
        model = xd.QuantileMapping().fit(simulated, observed)
    missing = xd.correct(simulated, model).isnull().sum("time").values
    assert missing[0, 0] == 1500
    assert missing[1].tolist() == [0, 1, 0, 0]
    assert model.status["t2m"].isel(group=5, lat=0).values.tolist() == [1, 2, 0, 0]


def test_minimum_stays_under_maximum():
    low = series(normal(0, 280, 3))
    simulated = xr.Dataset({"t2m_min": low, "t2m_max": scaled(low, shift=1)})
    observed = xr.Dataset({"t2m_min": low, "t2m_max": series(normal(1, 281, 6))})
    result = xd.correct(simulated, xd.QuantileMapping().fit(simulated, observed))
    assert (result["t2m_min"] <= result["t2m_max"]).all()


def test_the_mean_stays_between_its_extremes_if_they_cover_the_same_day():
    def days(seed, spreads):
        shifts = {"t2m_min": -1, "t2m": 0, "t2m_max": 1}
        weather = normal(seed, 0, 1)
        fields = zip(shifts.items(), spreads, strict=True)
        return xr.Dataset({k: series(280 + shift + s * weather) for (k, shift), s in fields})

    simulated, observed = days(0, (3, 3, 3)), days(1, (2, 5, 3))
    model = xd.QuantileMapping().fit(simulated, observed)
    apart = np.stack([xd.correct(simulated[name], model) for name in simulated])
    assert (np.diff(apart, axis=0) < 0).any(axis=0).mean() > 0.3
    together = xd.correct(simulated, model)
    np.testing.assert_array_equal([together[name] for name in simulated], np.sort(apart, axis=0))
    later = xd.standardize(simulated)
    later = later.assign_coords({key: later[key] + 9 for key in ("t2m_start", "t2m_end")})
    np.testing.assert_array_equal(xd.correct(later, model)["t2m"], apart[1])


def test_a_month_that_is_stamped_at_its_end_is_mapped_as_that_month():
    observed = series(
        280 + 10 * np.sin(np.arange(240) * np.pi / 6) + normal(0, 0, 1, 240), freq="MS"
    )
    observed.attrs["cell_methods"], edges = "time: mean", xr.date_range("1981", "2001", freq="MS")
    run = observed.to_dataset().assign_coords(time=("time", edges[1:], {"bounds": "time_bnds"}))
    run["time_bnds"] = (("time", "nb"), np.c_[edges[:-1], edges[1:]])
    result = xd.correct(run, xd.QuantileMapping().fit(run, observed))
    np.testing.assert_allclose(result["t2m"], observed, atol=1e-3)
    np.testing.assert_array_equal(result["time"], edges[1:])


def test_what_cannot_be_right_is_refused():
    daily = series(rain(0, 0.5, 3), "tp")
    hourly = series(rain(0, 0.5, 3), "tp", freq="6h")
    with pytest.raises(IntervalError, match=r"6 h.*24 h"):
        xd.QuantileMapping().fit(hourly, daily)
    winter = xd.QuantileMapping().fit(daily[:59], daily[:59])
    with pytest.raises(IntervalError, match="6 h"):
        xd.correct(hourly, winter)
    with pytest.raises(IntervalError, match="1981-03-01"):
        xd.correct(daily, winter)
    with pytest.raises(MissingVariableError, match="t2m"):
        xd.correct(series([280.0] * 3), winter)
    with pytest.raises(IntervalError, match="longer record"):
        xd.QuantileMapping().fit(daily[:5], daily[:5])
    with pytest.raises(ModelError, match="not fitted"):
        xd.correct(daily, xd.QuantileMapping())
    for settings in ({"method": "qm"}, {"group": "2D"}, {"kind": "additive"}, {"years": 1}):
        with pytest.raises(InputError):
            xd.QuantileMapping(**settings)
