import dask
import numpy as np
import pytest
import xarray as xr
from pyextremes import EVA
from scipy import optimize, stats

import xdownscale as xd
from xdownscale.errors import InputError, IntervalError, MissingVariableError
from xdownscale.extremes import pareto
from xdownscale.extremes.conditional import conditional_return_levels, exceedance_probability
from xdownscale.extremes.diagnostics import threshold_diagnostics
from xdownscale.extremes.levels import return_period


def series(values, name="tp", freq="D", calendar="standard"):
    coords = {"time": xr.date_range("1981", periods=len(values), freq=freq, calendar=calendar)}
    if np.ndim(values) == 3:
        coords |= {
            "lat": 40.0 + np.arange(values.shape[1]),
            "lon": np.arange(values.shape[2]) * 1.0,
        }
    return xr.DataArray(values, coords, name=name, attrs={"units": "mm" if name == "tp" else "K"})


def pareto_rain(shape, size, seed=0):
    return stats.genpareto(shape, scale=5).rvs(size, random_state=seed)


def ideal(shape, per_year, threshold):
    """400 years of evenly spaced events, whose sizes are the quantiles of a tail of scale 10."""
    count, values = 400 * per_year, np.zeros(400 * 12)
    sizes = stats.genpareto(shape, threshold, 10).ppf((np.arange(count) + 0.5) / count)
    values[:: 12 // per_year] = np.random.default_rng(0).permutation(sizes)
    return series(values, freq="MS", calendar="noleap")


@pytest.mark.parametrize(
    ("shape", "per_year", "threshold", "annual", "level"),
    [(0.2, 3, 30, False, 136.46), (0, 3, 30, False, 87.04), (0.2, 1, 50, True, 125.47)],
)
def test_a_positive_shape_is_a_heavy_tail(shape, per_year, threshold, annual, level):
    count = per_year * (-1 / np.log(0.99) if annual else 100)
    assert threshold + pareto.excess_once_in(count, 10, shape) == pytest.approx(level, abs=0.005)
    fit = xd.return_levels(
        ideal(shape, per_year, threshold), 100, threshold=threshold, annual=annual
    )
    assert fit["tp_rate"].item() == pytest.approx(per_year)
    assert fit["tp_shape"].item() == pytest.approx(shape, abs=0.006)
    assert fit["tp"].item() == pytest.approx(level, rel=0.006)


@pytest.mark.parametrize("shape", [-0.4, 0.0, 0.3, 0.9])
def test_the_fit_is_scipys(shape):
    excess = pareto_rain(shape, (3, 120))
    excess[1, 40:] = 0
    fit = pareto.Fit(excess)
    for row, sample in enumerate(excess):
        theirs, _, scale = stats.genpareto.fit(sample[sample > 0], floc=0)
        assert fit.shape[row] == pytest.approx(theirs, abs=5e-4)
        assert fit.scale[row] == pytest.approx(scale, rel=5e-4)


@pytest.mark.parametrize("shape", [-0.2, 0.2])
def test_the_bounds_lie_where_the_profile_likelihood_has_fallen_by_1_92(shape):
    sample = pareto_rain(shape, 80)
    fit = pareto.Fit(sample[None])
    best = stats.genpareto.nnlf((fit.shape[0], 0, fit.scale[0]), sample)
    for bound in fit.interval(np.array([[300.0]]), 0.95):

        def cost(xi, level=bound[0, 0]):
            return min(1e9, stats.genpareto.nnlf((xi, 0, level * xi / (300**xi - 1)), sample))

        found = optimize.minimize_scalar(cost, bounds=(-0.5, 1.2), method="bounded")
        assert found.fun - best == pytest.approx(stats.chi2(1).ppf(0.95) / 2, abs=0.02)


def test_peaks_and_levels_are_those_of_pyextremes():
    values = pareto_rain(0.15, 10957)
    rain = series(np.maximum(values, 0.8 * np.roll(values, 1)))  # storms that last two days
    ours = xd.return_levels(rain, [5, 100], threshold="3 cm")
    theirs = EVA(rain.to_series())
    theirs.get_extremes("POT", threshold=30, r="48h")
    theirs.fit_model(distribution="genpareto")
    assert ours["tp_peaks"] == len(theirs.extremes) < (rain > 30).sum()
    np.testing.assert_allclose(ours["tp"], theirs.get_return_value([5, 100])[0], rtol=1e-3)


@pytest.mark.parametrize(("shape", "years"), [(-0.15, 30), (0.1, 10), (0.2, 30)])
def test_intervals_cover_the_truth(shape, years):
    rain = series(pareto_rain(shape, (365 * years, 20, 20), seed=years))
    fit = xd.return_levels(rain, [2, 10, 100], separation="0h")
    truth = stats.genpareto(shape, scale=5).isf(1 / (365.2425 * fit["return_period"].values))
    inside = (fit["tp_low"] <= truth[:, None, None]) & (fit["tp_high"] >= truth[:, None, None])
    share = inside.mean(["lat", "lon"])
    assert ((share >= 0.9) & (share <= 0.98)).all(), share.values


def test_the_rate_comes_from_the_time_that_was_observed():
    rain = series(pareto_rain(0.1, 7305))
    gaps = rain.where(rain.time.dt.year % 2 == 0)
    winter = rain.time.dt.month.isin([12, 1, 2])
    for data, years in ((rain, 20), (gaps, 10), (gaps.dropna("time"), 10), (rain[winter], 20)):
        fit = xd.return_levels(data, 10, threshold=15)
        assert fit["tp_years"].item() == pytest.approx(years, rel=1e-3)
        assert fit["tp_rate"].item() == pytest.approx(fit["tp_peaks"].item() / years, rel=1e-3)


@pytest.mark.parametrize("absent", ["dropped", "missing"])
@pytest.mark.parametrize("changed", [1983, 1989])
def test_a_station_that_reports_more_often_has_observed_no_longer(changed, absent):
    days = np.random.default_rng(0).normal(280, 3, 3652)
    hourly = series(np.repeat(days, 24), "t2m", freq="h")
    reported = (hourly.time.dt.year >= changed) | (hourly.time.dt.hour % 6 == 0)
    reported &= hourly.time.dt.year != 1985  # an outage is not a slow step
    fit = xd.return_levels(hourly.where(reported, drop=absent == "dropped"), 10, threshold=285)
    assert fit["t2m_years"].item() == pytest.approx(9, abs=0.01)


def test_hours_that_are_missing_at_random_were_not_observed():
    rng = np.random.default_rng(0)
    hourly = series(rng.normal(280, 3, 87660), "t2m", freq="h")
    fit = xd.return_levels(hourly.where(rng.random(87660) < 0.7), 10)
    assert fit["t2m_years"].item() == pytest.approx(7, rel=0.01)


def test_a_value_beyond_a_bounded_tail_says_how_long_the_record_is():
    rain = series(pareto_rain(-0.3, (7305, 1, 3)))
    rain[:3000, 0, 1] = rain[400:, 0, 2] = np.nan  # 11.8 years, and too few to be fitted
    flood = rain[-2:].copy(data=np.full((2, 1, 3), 300.0))
    years = return_period(flood, xd.return_levels(rain, 10))["tp_return_period"]
    np.testing.assert_array_equal(years[0, 0], [np.inf, np.inf, np.nan])
    assert years.attrs["supported_max"] == 11


def test_a_return_period_keeps_the_coverage_of_its_region():
    rain, box = series(pareto_rain(0.1, (3650, 2, 2))), {"all": (-0.5, 39.5, 1.5, 41.5)}
    levels = xd.return_levels(xd.aggregate(rain, box), 10)
    half = xd.aggregate(rain[:3].where(rain.lon == 0), box)
    np.testing.assert_allclose(return_period(half, levels)["tp_return_period_coverage"], 0.5)


def test_a_data_array_keeps_its_history():
    rain = series(pareto_rain(0.1, 3650)).assign_attrs(history="gauge 7")
    levels = xd.return_levels(rain, 10)
    for result in (levels, return_period(rain, levels), threshold_diagnostics(rain)):
        assert result.attrs["history"].startswith("gauge 7\n")


def test_a_degenerate_cell_is_missing_with_a_reason():
    values = pareto_rain(0.1, (3650, 1, 5))
    values[:, 0, 1], values[400:, 0, 2], values[:, 0, 3] = np.nan, np.nan, 0
    values[:, 0, 4] = 7 * (np.arange(3650) % 200 == 0)
    with pytest.warns(UserWarning, match="missing at 3 of 5 points.*1 with under ten events"):
        fit = xd.return_levels(series(values), [0.01, 10])
    meanings = np.array(fit["tp_status"].attrs["flag_meanings"].split())
    assert meanings[fit["tp_status"][0]].tolist() == [
        "fitted",
        "no_data",
        "under_two_years",
        "under_ten_peaks",
        "no_likelihood_maximum",
    ]
    assert fit["tp"].notnull().values[:, 0].tolist() == [[False] * 5, [True] + [False] * 4]


def test_the_lower_tail_mirrors_the_upper():
    weather = np.random.default_rng(0).normal(0, 4, 7305)
    hot = xd.return_levels(series(280 + weather, "t2m"), 20)
    cold = xd.return_levels(series(280 - weather, "t2m"), 20, tail="lower")
    for one, other in (("t2m", "t2m"), ("t2m_low", "t2m_high"), ("t2m_threshold",) * 2):
        np.testing.assert_allclose(cold[one] - 280, 280 - hot[other], atol=1e-4)
    days = series([cold["t2m"].item(), 280, np.nan], "t2m")
    np.testing.assert_allclose(return_period(days, cold)["t2m_return_period"], [20, 0, np.nan])


@pytest.fixture(scope="module")
def grid():
    rain = series(pareto_rain(0.1, (3650, 3, 4)))
    return rain, xd.return_levels(rain, [2, 20])


def test_dask_gives_dask_and_the_same_values(grid, tmp_path):
    rain, levels = grid
    chunked = rain.chunk(time=1000, lon=3)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = chunked.ews.return_levels([2, 20])
        periods = return_period(chunked, levels)
    xr.testing.assert_allclose(lazy.compute(), levels, rtol=1e-6)
    levels.to_netcdf(tmp_path / "levels.nc")
    again = return_period(rain[:, ::-1], xr.load_dataset(tmp_path / "levels.nc"))
    xr.testing.assert_allclose(periods.compute(), again.sortby("lat"))


def test_a_field_of_thresholds_is_matched_and_converted(grid):
    rain, levels = grid
    field = (levels["tp_threshold"][::-1] / 10).assign_attrs(units="cm")
    np.testing.assert_allclose(
        xd.return_levels(rain, [2, 20], threshold=field)["tp"], levels["tp"], rtol=1e-5
    )


def test_levels_feed_warnings(grid):
    rain, levels = grid
    forecast = rain[:2].copy(data=np.zeros((2, 3, 4)))
    forecast[1, 0, :2] = 1.01 * levels["tp"].values[[0, 1], 0, [0, 1]]
    by_level = {
        "yellow": levels["tp"].sel(return_period=2),
        "red": levels["tp"].sel(return_period=20),
    }
    warned = xd.warn(forecast, [xd.Rule("tp", above=by_level, window="24h")])
    rule = xd.Rule("tp_return_period", above={"yellow": 2, "red": 20})
    again = xd.warn(return_period(forecast, levels), [rule])
    for result in (warned, again):
        assert result["highest_level"].values.reshape(3, 4)[0].tolist() == [1, 3, 0, 0]


def test_diagnostics_of_a_true_pareto_tail():
    found = threshold_diagnostics(series(pareto_rain(0.2, 60000)), separation="0h")
    expected = (5 + 0.2 * found["tp_threshold"]) / 0.8
    assert (abs(found["tp_mean_excess"] - expected) < 3 * found["tp_mean_excess_error"]).all()
    assert (abs(found["tp_shape"] - 0.2) < 3 * found["tp_shape_error"]).all()
    assert found["tp_modified_scale"][0].item() == pytest.approx(5, abs=0.7)


def test_a_conditional_tail_and_its_inverse():
    parts = {"threshold": 30.0, "probability": 0.1, "scale": 10.0, "shape": -0.2, "median": 10.0}
    tail = xr.Dataset(
        {f"tp_{k}": ((), x, {"units": "mm", "step_hours": 24}) for k, x in parts.items()}
    )
    chances = [exceedance_probability(tail, value).item() for value in (10, 30, 45, 81)]
    np.testing.assert_allclose(chances, [0.5, 0.1, 0.1 * stats.genpareto(-0.2, 30, 10).sf(45), 0])
    in_metres = exceedance_probability(tail, xr.DataArray(0.045, attrs={"units": "m"}))
    assert in_metres.item() == pytest.approx(0.1 * stats.genpareto(-0.2, 30, 10).sf(45))
    levels = conditional_return_levels(tail, [0.01, 5])
    np.testing.assert_allclose(
        exceedance_probability(tail, levels), 1 / (365.2425 * np.array([0.01, 5]))
    )


def test_what_cannot_be_right_is_refused(grid):
    rain, levels = grid
    with pytest.raises(IntervalError, match=r"6 h.*24 h"):
        return_period(series(rain.values[:8], freq="6h"), levels)
    with pytest.raises(MissingVariableError, match="t2m"):
        return_period(series([280.0, 281], "t2m"), levels)
    with pytest.raises(IntervalError, match="drop_duplicates"):
        xd.return_levels(xr.concat([rain, rain], "time"), 10)
    for periods, options in ((-1, {}), ("10y", {}), (1, {"annual": True}), (9, {"quantile": 99})):
        with pytest.raises(InputError):
            xd.return_levels(rain, periods, **options)


def test_a_long_tail_is_evaluated_in_blocks_to_the_same_chances():
    scale = xr.DataArray(np.random.default_rng(0).uniform(5, 15, (600, 500)), dims=("time", "x"))
    parts = {"threshold": scale[0], "probability": 0.1, "scale": scale, "shape": 0.2}
    tail = xr.Dataset({f"tp_{key}": value for key, value in parts.items()})
    expected = 0.1 * stats.genpareto(0.2, scale[0], scale).sf(40)
    np.testing.assert_allclose(exceedance_probability(tail, 40).transpose("time", "x"), expected)
