"""The default mapping: no steps in the year, and the simulation's change in seasonal means."""

import numpy as np
import pytest
import xarray as xr

import xdownscale as xd

UNITS = {"t2m": "K", "tp": "mm", "rsds": "W m-2", "prsn": "kg m-2 s-1"}


@pytest.fixture(autouse=True)
def without_compiling():
    with xr.set_options(use_numbagg=False, use_flox=False):
        yield


def days(first, years, calendar="noleap"):
    """The stamps, and a yearly wave from -1 in January to 1 in July."""
    end = str(first + years)
    time = xr.date_range(str(first), end, calendar=calendar, inclusive="left")
    return time, -np.cos(2 * np.pi * (xr.DataArray(time).dt.dayofyear.values - 15) / 365)


def at_sites(name, time, values):
    coords = {"time": time, "station": np.arange(len(values))}
    return xr.DataArray(values.T, coords, name=name, attrs={"units": UNITS[name]})


def showers(rng, wet, mean, shape=0.8):
    size = (8, np.size(wet + mean))
    return rng.gamma(shape, mean / shape, size) * (rng.random(size) < wet)


def seasonal(data, first, last):
    return data.sel(time=slice(str(first), str(last))).groupby("time.season").mean()


@pytest.mark.parametrize("method", ["qdm", "eqm"])
@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_the_cycle_of_the_mean_and_of_the_spread_is_the_observed_one(method, calendar):
    rng, (time, wave) = np.random.default_rng(0), days(1981, 30, "standard")
    spread = 2 - wave
    observed = at_sites("t2m", time, 270 + 20 * wave + spread * rng.normal(size=(8, wave.size)))
    time, wave = days(1981, 30, calendar)
    run = at_sites("t2m", time, 275 + rng.normal(size=(8, wave.size)))
    result = xd.correct(run, xd.QuantileMapping(method).fit(run, observed))
    found, right = (x.groupby("time.month").mean().mean("station") for x in (result, observed))
    np.testing.assert_allclose(found, right, atol=0.3)
    daily = result.groupby("time.dayofyear")
    # The cycle itself rises by up to 0.35 K a day. By month, the steps would be 10 K.
    assert abs(daily.mean().mean("station").diff("dayofyear")).max() < 1.3
    np.testing.assert_allclose(daily.std().mean("station"), 2 - wave[: len(daily)], rtol=0.2)


@pytest.mark.parametrize("name", ["t2m", "tp", "rsds"])
def test_one_value_is_mapped_alike_on_neighbouring_days(name):
    rng, (time, wave) = np.random.default_rng(0), days(1981, 20)
    base, weather = 150 * (name == "t2m"), showers(rng, 1, 10 + 0 * wave, 3)
    run, observed = (at_sites(name, time, base + weather * x) for x in (1, 2 + wave))
    steady = at_sites(name, time[:730], np.full((8, 730), base + 15.0))
    result = xd.correct(steady, xd.QuantileMapping().fit(run, observed))
    assert abs(result.diff("time")).max() < 0.4  # the truth has 0.26, and months would have 7.5
    np.testing.assert_allclose(result[:, 0], base + 15 * (2 + wave[:730]), atol=1.2)


@pytest.fixture(scope="module")
def climate():
    """A run that is too even, with long spells, in which summers dry out and warm the most."""
    rng, (time, wave) = np.random.default_rng(0), days(1961, 140)
    late = np.linspace(0, 1, time.size) ** 2
    spells = rng.normal(size=(8, time.size // 20)).repeat(20, axis=1)
    heat = 280 + 3 * wave + late * (5 + wave) + spells + 0.3 * rng.normal(size=spells.shape)
    rain = showers(rng, 0.8 - 0.15 * late * (1 + wave), 3 + late * (1 - wave) / 2)
    run = xr.Dataset({"t2m": at_sites("t2m", time, heat), "tp": at_sites("tp", time, rain)})
    time, wave = days(1971, 40)
    heat = 275 + 12 * wave + 3 * rng.normal(size=(8, wave.size))
    rain = showers(rng, 0.4 - 0.2 * wave, 8, 0.6).round(1)
    observed = xr.Dataset({"t2m": at_sites("t2m", time, heat), "tp": at_sites("tp", time, rain)})
    model = xd.QuantileMapping().fit(run, observed)
    return run, observed, model, xd.correct(run, model)


@pytest.mark.parametrize("periods", [(1971, 2000, 2071, 2100), (1995, 2014, 2040, 2069)])
def test_the_change_in_seasonal_means_is_the_simulated_one(climate, periods):
    run, *_, corrected = climate
    past, future, before, after = (
        seasonal(data, *span) for data in (run, corrected) for span in (periods[:2], periods[2:])
    )
    np.testing.assert_allclose((after - before)["t2m"], (future - past)["t2m"], atol=0.01)
    np.testing.assert_allclose((after / before)["tp"], (future / past)["tp"], atol=0.03)


def test_the_fitted_years_have_the_observed_rain(climate):
    found, right = climate[3]["tp"].sel(time=slice("1971", "2010")), climate[1]["tp"]
    np.testing.assert_allclose(*(seasonal(x, 1971, 2010) for x in (found, right)), rtol=0.03)
    np.testing.assert_allclose(*((x >= 0.1).mean("time") for x in (found, right)), atol=0.01)
    np.testing.assert_allclose(*(x.quantile([0.99, 0.999]) for x in (found, right)), rtol=0.05)


def test_new_year_is_no_step(climate):
    steps = abs(climate[3]["t2m"].diff("time"))
    steady = np.arange(1, steps.sizes["time"] + 1) % 20 > 0  # within one of the run's spells
    by_day = steps[steady].groupby("time.dayofyear").mean().mean("station")
    assert by_day[0] < 1.15 * by_day.median()


def test_a_point_and_a_slice_give_the_same_bits(climate):
    run, _, model, corrected = climate
    part = xd.correct(run.sel(time=slice("2070", "2100"), station=[3]), model)
    xr.testing.assert_equal(part.sel(time="2080"), corrected.sel(time="2080", station=[3]))


@pytest.mark.parametrize("fit_all_year", [True, False])
def test_winters_alone_keep_their_change(climate, fit_all_year):
    run, observed = (data.sel(time=data.time.dt.season == "DJF") for data in climate[:2])
    model = climate[2] if fit_all_year else xd.QuantileMapping().fit(run, observed)
    raw = [run.sel(time=slice(f"{year}-12", f"{year + 20}-02")) for year in (1980, 2079)]
    past, future = (part.mean("time") for part in raw)
    before, after = (xd.correct(part, model).mean("time", skipna=False) for part in raw)
    np.testing.assert_allclose((after - before)["t2m"], (future - past)["t2m"], atol=0.05)
    np.testing.assert_allclose((after / before)["tp"], (future / past)["tp"], atol=0.01)


def test_a_month_that_a_gauge_lacks_is_all_that_is_missing(climate):
    run, observed = (data.sel(time=slice("1971", "1990")).copy(deep=True) for data in climate[:2])
    july = (run.time.dt.month == 7).values
    for name in observed:
        observed[name].values[july, 0] = np.nan
    with pytest.warns(UserWarning, match="under 10 values"):
        result = xd.correct(run, xd.QuantileMapping().fit(run, observed))
    xr.testing.assert_equal(result.isnull(), observed.isnull().assign_coords(result.coords))
    np.testing.assert_allclose(result["tp"].mean("time"), observed["tp"].mean("time"), rtol=0.02)


def test_days_without_snow_stay_without():
    rng, (time, wave) = np.random.default_rng(0), days(1981, 10)
    snow = showers(rng, 0.3 - 0.3 * wave, 1e-4)
    run, observed = at_sites("prsn", time, snow), at_sites("prsn", time, 2 * snow)
    result = xd.correct(run, xd.QuantileMapping().fit(run, observed))
    assert (result.values[run.values == 0] < 1e-6).mean() > 0.95


def hourly(time, amplitude, seed):
    """Temperatures at two sites, and their daily cycle. It is twice as strong in July."""
    strength = amplitude * (1 - np.cos(2 * np.pi * (time.day_of_year.values - 15) / 365) / 3)
    cycle = np.array([[1], [0.5]]) * strength * np.cos((time.hour.values - 15) * np.pi / 12)
    noise = np.random.default_rng(seed).normal(0, 1, cycle.shape)
    return at_sites("t2m", time, 283 + cycle + noise), 283 + cycle.T


@pytest.mark.parametrize("chunks", [None, {"time": 3000, "station": 1}])
def test_a_daily_cycle_that_is_too_weak_is_corrected_in_each_season(chunks, tmp_path):
    time, finer = (xr.date_range("2001", "2006-12-31T23", freq=step) for step in ("6h", "3h"))
    run, observed, expected = hourly(time, 2, 0)[0], hourly(finer, 5, 1)[0], hourly(time, 5, 0)[1]
    run = run.chunk(chunks) if chunks else run
    xd.QuantileMapping().fit(run, observed).save(tmp_path / "model")
    corrected = xd.correct(run, tmp_path / "model")
    assert bool(corrected.chunks) == bool(chunks)
    errors = corrected.values - expected
    assert errors.std() < 1.1  # that of the weather is 1
    for month in (1, 7):
        for hour in (0, 6, 12, 18):
            assert np.abs(errors[(time.month == month) & (time.hour == hour)].mean(0)).max() < 0.3


def warming(first, years):
    time = days(first, years)[0]
    weather = np.random.default_rng(first).normal(0, 1, (1, time.size))
    return at_sites("t2m", time, 283 + 0.05 * (time.year - 2000) + weather)


@pytest.mark.parametrize(("observed_years", "error"), [(64, 0.15), (56, 0.6)])
def test_a_scenarios_warming_is_not_taken_for_a_bias(observed_years, error):
    """The run has no bias. With few years in common, or none, each gives its nearest ten."""
    run = warming(2006, 95)
    model = xd.QuantileMapping().fit(run, warming(1950, observed_years))
    assert model.provenance["years"] == {"t2m": [2006, 2015]}
    assert abs((xd.correct(run, model).values - run.values).mean()) < error


def test_records_that_lie_far_apart_are_fitted_with_a_warning():
    with pytest.warns(UserWarning, match="2071 to 2075.*1990 to 1994.*historical run") as caught:
        xd.QuantileMapping().fit(warming(2071, 5), warming(1990, 5))
    assert caught[0].filename == __file__
