"""Levels, windows, regions and probabilities, on inputs small enough to judge by eye."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xdownscale as xd
from tests.verification.builders import ensemble, field, rain, runs
from xdownscale import Rule, errors

NAN = np.nan
LIMITS = {"yellow": "30 mm", "red": "90 mm"}
DAILY = {"freq": "D", "start": "2023-05-16"}
SIX_HOURLY = {"freq": "6h", "start": "2023-05-16T06"}
WHOLE = {"all": (10, -0.1, 11, 0.1)}


def levels(data, rule, **options):
    return xd.warn(data, rule, **options)["level"].values.squeeze().tolist()


def daily(data):
    """One step alone does not show how long it is."""
    return data.ews.standardize(accumulation="1D")


def strip(*steps):
    """Daily rain on ten columns that fill the region `WHOLE`."""
    return daily(field([[step, step] for step in steps], **DAILY))


def celsius(values, name="t2m", **options):
    return field(values, name, **options).assign_attrs(units="degC")


def test_a_threshold_is_reached_by_an_equal_value():
    rule = Rule("tp", above={"yellow": "3 cm", "orange": 60, "red": "90 mm"})
    assert levels(field([0, 29.9, 30, 60, 90, NAN], **DAILY), rule) == [0, 0, 1, 2, 3, -1]


def test_windows_roll_across_midnight_and_are_in_force_throughout():
    data = field([0, 0, 25, 25, 25, 25, 0, 0, 0, 0, 0], **SIX_HOURLY)
    rules = [Rule("tp", above={"red": 90}, window="24h"), Rule("tp", above=LIMITS, window="6h")]
    result = xd.warn(data, rules).squeeze(["lat", "lon"])
    assert result["level"].values.tolist() == [[0, 0, 3, 3, 3, 3, 0, 0, 0, 0, 0], [0] * 11]
    red = result.sel(rule="rain 24h", severity="red")
    assert red["onset"] == np.datetime64("2023-05-16T12")
    assert red["end"] == np.datetime64("2023-05-17T12")
    assert red["peak"] == 100
    assert result["onset"].sel(rule="rain 6h").isnull().all()


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from(["sum", "mean", "min", "max"]))
def test_values_are_pandas_rolling_windows(seed, steps, statistic):
    values = rain(12, seed, 0.1)
    rule = Rule("tp", above={"red": 500}, window=f"{steps}h", statistic=statistic)
    series = pd.Series(values)
    ending = series.rolling(steps).agg(statistic)
    if statistic == "min":  # a dry hour settles the lowest value, and any hour proves safety
        ending = series.fillna(0).rolling(steps).min().where(series.rolling(steps).count() > 0)
    holding = ending[::-1].rolling(steps, min_periods=1).max()[::-1]
    np.testing.assert_allclose(xd.warn(field(values), rule)["value"].squeeze(), holding, atol=1e-5)


def test_three_hot_days_must_all_be_hot():
    days = celsius([36, 36, 20, 35, 40, 36, 34], "t2m_max", **DAILY)
    rule = Rule("t2m_max", above={"orange": "35 degC"}, window="3D")
    assert levels(days, rule) == [0, 0, 0, 2, 2, 2, 0]


def test_cold():
    rule = Rule("tasmin", below={"yellow": "0 degC", "red": "14 degF"})
    result = xd.warn(celsius([5, -1, -12], "t2m_min", **DAILY), rule).squeeze()
    assert result["level"].values.tolist() == [0, 1, 3]
    assert (result["hazard"], result["peak"]) == ("cold", pytest.approx(261.15))


def test_daily_maxima_come_from_hourly_instants():
    hours = np.full(54, 20.0)
    hours[15] = 36
    data = celsius(hours, start="2023-07-01")
    found = levels(data, Rule("t2m_max", above={"red": "35 degC"}))
    assert found == [3] * 24 + [0] * 24 + [-1] * 6
    assert levels(data, Rule("t2m_max", above={"red": "35 degC"}), day_start=6)[5:7] == [-1, 3]


def test_six_hourly_instants_are_not_daily_maxima():
    data, hot = celsius([20, 25, 29, 22] * 3, freq="6h", start="2023-07-01"), {"red": "30 degC"}
    for source, rule in (
        (data, Rule("t2m_max", above=hot)),
        (data.to_dataset().ews.accumulate("1D"), Rule("t2m_max", above=hot)),
        (data, Rule("t2m", above=hot, window="24h", statistic="max")),
    ):
        with pytest.raises(errors.IntervalError, match="afternoon"):
            xd.warn(source, rule)
    assert "instants 6 h apart" in xd.warn(data, Rule("t2m", above=hot))["criteria"].item()


def test_missing_and_absent_steps_are_unknown():
    rule = Rule("tp", above=LIMITS, window="2h")
    data = field([0, 0, 0, NAN, 0, 0, 0]).ews.standardize()
    for gappy in (data, data.dropna("time"), data.dropna("time")[::-1]):
        result = xd.warn(gappy, rule).squeeze()
        assert result["level"].values.tolist() == [0, 0, -1, -1, -1, 0, 0]
        assert result["highest_level"] == -1
    assert xd.warn(field([50, 0, 0, NAN]), rule)["highest_level"].item() == 1


def test_steps_may_lengthen_during_a_forecast():
    hours = np.array([3, 6, 9, 12, 18, 24])
    time = np.datetime64("2023-05-16T00", "ns") + hours * np.timedelta64(1, "h")
    data = field([0, 0, 10, 10, 10, 0], time=time).ews.standardize(accumulation="3h")
    data = data.assign_coords(tp_start=("time", -np.diff(hours, prepend=0.0)))
    assert levels(data, Rule("tp", above=LIMITS, window="12h")) == [0, 0, 1, 1, 1, 0]


def test_sampled_hours_are_not_summed():
    data = field(np.ones(8), **SIX_HOURLY).ews.standardize(accumulation="1h")
    with pytest.raises(errors.IntervalError, match="every step"):
        xd.warn(data, Rule("tp", above=LIMITS, window="24h"))


def test_a_region_needs_its_share_of_area():
    data = strip([100] + [0] * 9, [100, 100] + [0] * 8, [100, 40] + [0] * 8)
    result = xd.warn(data, Rule("tp", above=LIMITS, min_area=0.2), regions=WHOLE).squeeze()
    assert result["level"].values.tolist() == [0, 3, 1]
    np.testing.assert_allclose(result["area"].sel(severity="red"), [0.1, 0.2, 0.1], rtol=1e-5)
    assert result["status"] == "red"
    assert levels(data, Rule("tp", above=LIMITS), regions=WHOLE) == [3, 3, 3]


def test_too_little_coverage_is_unknown():
    regions = WHOLE | {"half": (10.5, -0.1, 11.5, 0.1), "away": (50, 0, 51, 1)}
    data = strip([0] * 10, [NAN] * 3 + [0] * 7, [NAN] * 10)
    result = xd.warn(data, Rule("tp", above=LIMITS), regions=regions).squeeze()
    assert result["level"].values.tolist() == [[0, -1, -1], [-1] * 3, [-1] * 3]
    np.testing.assert_allclose(result["coverage"], [[1, 0.5, 0], [0.7, 0.5, 0], [0] * 3], atol=1e-5)
    lenient = Rule("tp", above=LIMITS, min_coverage=0)
    assert levels(data, lenient, regions=regions) == [[0, 0, -1], [0, 0, -1], [-1] * 3]


def test_a_catchment_mean_that_rests_on_a_few_cells_is_unknown():
    means = strip([40] * 10, [0] + [NAN] * 9).ews.aggregate(WHOLE)
    assert levels(means, Rule("tp", above=LIMITS)) == [1, -1]


def test_tenths_that_add_up_to_the_threshold_reach_it():
    data = field([0.1, 0.7], dtype=float)
    assert levels(data, Rule("tp", above={"red": 0.8}, window="2h")) == [3, 3]


def test_probability_from_members():
    members = daily(ensemble([[100], [40], [0], [0]], **DAILY))
    result = xd.warn(members, Rule("tp", above=LIMITS)).squeeze()
    np.testing.assert_array_equal(result["probability"], [0.5, NAN, 0.25])
    assert (result["level"], result["value"]) == (1, 40)
    assert levels(members, Rule("tp", above=LIMITS, min_probability=0.25)) == 3


def test_members_that_put_the_storm_in_different_places_all_warn_the_region():
    members = xr.concat([strip(100 * np.eye(10)[column]) for column in (0, 4, 8)], "member")
    result = xd.warn(members, Rule("tp", above=LIMITS, min_area=0.1), regions=WHOLE)
    assert result["probability"].sel(severity="red").item() == 1


def test_probability_from_neighbourhoods():
    data = strip([0, 0, 100, 100, NAN, 0, 0, 0, 0, 0])
    result = xd.warn(data, Rule("tp", above=LIMITS, neighbourhood=3)).squeeze().isel(lat=0)
    expected = [0, 1 / 3, 2 / 3, 1, NAN, 0]
    np.testing.assert_allclose(result["probability"].sel(severity="red")[:6], expected, rtol=1e-6)
    beside = {"west": (10, -0.1, 10.2, 0.1)}
    assert levels(data, Rule("tp", above=LIMITS, neighbourhood=3), regions=beside) == 3
    assert levels(data, Rule("tp", above=LIMITS), regions=beside) == 0


def test_thresholds_by_region():
    regions = {"west": (10, -0.1, 10.55, 0.1), "east": (10.55, -0.1, 11, 0.1)}
    labelled = xr.DataArray([0.06, 0.04], {"region": ["east", "west"]}, attrs={"units": "m"})
    for limits in ({"west": "40 mm", "east": "60 mm"}, labelled):
        assert levels(strip([50] * 10), Rule("tp", above={"red": limits}), regions=regions) == [
            3,
            0,
        ]
    with pytest.raises(errors.InputError, match="no threshold for the region 'east'"):
        xd.warn(strip([50] * 10), Rule("tp", above={"red": {"west": 40}}), regions=regions)


def test_percentiles_as_thresholds():
    record = field(np.outer(np.arange(101), [1, 2, 0, NAN]), **DAILY)
    limit = record.quantile(0.9, "time", skipna=False, keep_attrs=True).isel(lon=[3, 2, 1, 0])
    today = daily(field([[100, 100, 100, 100]], **DAILY))
    assert levels(today, Rule("tp", above={"red": limit})) == [3, 0, -1, -1]


def test_thresholds_by_month():
    days = celsius([30, 30], "t2m_max", freq="D", start="2023-05-31")
    limit = celsius([28, 33], "t2m_max").rename(time="month").assign_coords(month=[5, 6])
    assert levels(days, Rule("t2m_max", above={"red": limit})) == [3, 0]


def test_runs_have_their_own_onsets():
    forecasts = runs(field([0, 0, 0, 50, 0, 0]), [0, 3], 2)
    forecasts = xr.concat([runs(field([0, 0, 50, 0]), [0], 2), forecasts[1:]], "init_time")
    onset = xd.warn(forecasts, Rule("tp", above=LIMITS))["onset"].sel(severity="yellow").squeeze()
    np.testing.assert_array_equal(onset, np.array(["2023-05-16T02", "NaT"], "M8[s]"))


@pytest.mark.filterwarnings("ignore:.*Zarr")
@pytest.mark.parametrize("regions", [None, WHOLE | {"away": (50, 0, 51, 1)}])
@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf", "zarr"])
def test_dask_gives_the_same_and_the_result_can_be_saved(regions, engine, tmp_path):
    data = field(rain((3, 8, 2, 10), 0, 0.002)).ews.standardize(init_time="2023-05-16")
    before = data.copy(deep=True)
    rules = [
        Rule("tp", above={"yellow": 5, "red": 12}, window="3h", min_area=0.3, neighbourhood=3),
        Rule("tp", above={"orange": xr.full_like(data[0, 0], 4).reset_coords(drop=True)}),
    ]
    eager = xd.warn(data, rules, regions=regions)
    xr.testing.assert_identical(data, before)
    lazy = xd.warn(data.chunk(member=1, lead_time=3, lon=4), rules, regions=regions)
    assert all(variable.chunks for variable in lazy.values())
    path = tmp_path / "warnings"
    lazy.to_zarr(path) if engine == "zarr" else lazy.to_netcdf(path, engine=engine)
    xr.testing.assert_allclose(xr.load_dataset(path, engine=engine), eager)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "above= and below="),
        ({"above": LIMITS, "below": LIMITS}, "above= and below="),
        ({"above": "30 mm"}, "by level"),
        ({"above": {"amber": 1}}, "orange"),
        ({"above": {"yellow": 90, "red": 30}}, "must rise"),
        ({"above": {"red": "30 degC"}}, "not a value in mm"),
        ({"above": {"red": 0}}, "always reached"),
        ({"above": LIMITS, "window": "soon"}, "not a duration"),
        ({"above": LIMITS, "min_area": 10}, "share from 0 to 1"),
        ({"above": LIMITS, "statistic": "total"}, "sum"),
        ({"above": {"red": {"a": "0 mm"}}}, "always reached"),
        ({"above": LIMITS, "min_probability": {"amber": 0.1}}, "orange"),
        ({"above": LIMITS, "min_probability": {"red": 10}}, "share from 0 to 1"),
        ({"above": LIMITS, "elevation": 500}, "two heights"),
        ({"above": LIMITS, "elevation": ("1 km", 500)}, "lower end first"),
        ({"above": LIMITS, "elevation": (None, "5 K")}, "not a value in m"),
        ({"above": LIMITS, "neighbourhood": 0}, "whole number"),
    ],
)
def test_bad_rules(options, message):
    with pytest.raises(errors.InputError, match=message):
        Rule("tp", **options)


def test_rules_that_do_not_fit_the_data():
    data = field([1, 2, 3], **DAILY)
    with pytest.raises(errors.UnitsError, match="degC"):
        Rule("t2m", above={"red": 35})
    with pytest.raises(errors.MissingVariableError, match="t2m_max"):
        xd.warn(data, Rule("t2m_max", above={"red": 310}))
    for window in ("6h", "5D"):
        with pytest.raises(errors.IntervalError, match="No window"):
            xd.warn(data, Rule("tp", above=LIMITS, window=window))
    with pytest.raises(errors.InputError, match="statistic="):
        xd.warn(celsius([1, 2, 3]), Rule("t2m", above={"red": 310}, window="2h"))
    with pytest.raises(errors.IntervalError, match="convert_calendar"):
        xd.warn(data.convert_calendar("noleap"), Rule("tp", above=LIMITS))


def test_the_flood_of_may_2023(data_dir):
    days = xd.open_dataset(data_dir / "fine/eraclito_emiliaromagna_daily.nc").sel(time="2023-05")
    regions = xd.read_regions(data_dir / "terrain/italy_regions.geojson", name="reg_name")
    rule = Rule("tp", above=LIMITS, window="24h", min_area=0.1)
    result = xd.warn(days.sel(time="2023-05-16"), rule, regions=regions)
    assert result["status"].sel(region=["Emilia-Romagna", "Piemonte"]).values.tolist() == [
        ["red", "unknown"]
    ]


def test_a_long_record_on_many_cells_with_one_gap_agrees_with_rolling_sums():
    """It is worked on in several slabs and runs of steps, of which only one has the gap."""
    values = np.random.default_rng(0).integers(0, 4, (3, 600, 12, 40)).astype(np.float32)
    values[:, 300, 11, 39] = NAN
    data = xr.concat([field(one, freq="h") for one in values], "member")
    result = xd.warn(data, Rule("tp", above={"yellow": 44}, window="24h", min_probability=0.5))
    result = result.squeeze("rule")

    def in_force(filled):
        totals = np.lib.stride_tricks.sliding_window_view(filled, 24, axis=1).sum(-1)
        reached = np.pad(np.median(totals, axis=0) >= 44, ((23, 23), (0, 0), (0, 0)))
        return np.lib.stride_tricks.sliding_window_view(reached, 24, axis=0).any(-1)

    sure, possible = (in_force(np.nan_to_num(values, nan=x)) for x in (0, 1000))
    np.testing.assert_array_equal(result["level"], np.where(sure, 1, -1 * possible))
    assert {-1, 0, 1} == set(np.unique(result["level"]))
    onset = result["onset"].sel(severity="yellow").values[sure.any(0)]
    np.testing.assert_array_equal(onset, result["valid_from"].values[sure.argmax(0)][sure.any(0)])
