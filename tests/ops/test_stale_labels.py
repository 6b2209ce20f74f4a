"""After ordinary xarray operations, a verb is right, or raises and names a remedy that works."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xdownscale as xd
from xdownscale.errors import GridError, InputError, IntervalError, MissingVariableError, UnitsError
from xdownscale.fields.spec import is_difference

HOUR = np.timedelta64(1, "h")
BOX = {"all": (10.9, 43.9, 11.6, 44.6)}


@pytest.fixture(autouse=True, scope="module")
def without_compiling():
    with xr.set_options(use_numbagg=False):
        yield


def weather(rain=None, seed=0, start="2023-05-16T01"):
    """Two days of hourly showers and temperatures, as a verb returns them."""
    rng = np.random.default_rng(seed)
    coords = {"time": xr.date_range(start, periods=48, freq="h")}
    coords |= {"lat": 44 + 0.1 * np.arange(5), "lon": 11 + 0.1 * np.arange(5)}
    dims, shape = tuple(coords), (48, 5, 5)
    fallen = rng.gamma(0.4, 5, shape) if rain is None else np.reshape(rain, (-1, 1, 1))
    fields = {
        "tp": (dims, fallen * np.ones(shape), {"units": "mm"}),
        "t2m": (dims, rng.normal(285, 3, shape), {"units": "K"}),
        "elevation": (dims[1:], rng.uniform(0, 900, shape[1:]), {"units": "m"}),
    }
    return xd.standardize(xr.Dataset(fields, coords))


@dataclass
class Case:
    """An operation's result, the hours around its stamps that each value covers, and the remedy.

    A case with no remedy must work as it is.
    """

    data: Any
    start: Any = -1
    end: Any = 0
    remedy: dict = field(default_factory=dict)


def stated(hours):
    return {"accumulation": f"last {hours}h"}


def right_closed(x, k):
    return x.resample(time=f"{k}h", closed="right", label="right")


def coarsened(x, k):
    blocks = x.coarsen(time=k).sum()
    return blocks.assign_coords(time=x.time.values[k - 1 :: k])


def running(x, _):
    totals = x.cumsum("time").assign_coords(time=x.time)  # older xarray drops the stamps
    return Case(totals, -np.arange(1, 49), remedy={"accumulation": "running"})


OPERATIONS = {
    "resample": lambda x, k: Case(right_closed(x, k).sum(), -k, remedy=stated(k)),
    "resample from the left": lambda x, k: Case(
        x.isel(time=slice(23, 47)).resample(time=f"{k}h").sum(), -1, k - 1, {"before": True}
    ),
    "resample to means": lambda x, k: Case(
        right_closed(x, k).mean(), -1, remedy={**stated(k), "units": {"tp": "mm/h"}}
    ),
    "rolling": lambda x, k: Case(x.rolling(time=k).sum(), -k, remedy=stated(k)),
    "rolling, trimmed": lambda x, k: Case(
        x.rolling(time=k).sum().isel(time=slice(k - 1, None)), -k, remedy=stated(k)
    ),
    "rolling, then a stride": lambda x, k: Case(
        x.rolling(time=k).sum().isel(time=slice(k - 1, None, k)), -k, remedy=stated(k)
    ),
    "rolling of a part": lambda x, k: Case(
        x.isel(lat=[1, 2]).rolling(time=k).sum(), -k, remedy=stated(k)
    ),
    "coarsen": lambda x, k: Case(
        x.coarsen(time=k).sum(), -(k + 1) / 2, (k - 1) / 2, {"before": True}
    ),
    "coarsen, stamped at the end": lambda x, k: Case(coarsened(x, k), -k, remedy=stated(k)),
    "cumsum": running,
    "groupby": lambda x, k: Case(
        x.groupby(x.time.dt.ceil(f"{k}h").rename("end")).sum().rename(end="time"),
        -k,
        remedy=stated(k),
    ),
    "shift": lambda x, k: Case(x.shift(time=k)),
    "stride": lambda x, k: Case(x.isel(time=slice(1, None, k))),
    "new stamps": lambda x, k: Case(x.assign_coords(time=x.time + k * HOUR)),
    "concat in time": lambda x, k: Case(
        xr.concat([x.isel(time=slice(k)), x.isel(time=slice(k, None))], "time")
    ),
    "concat of models": lambda x, k: Case(xr.concat([x, k * x], "model")),
    "masked, with new stamps": lambda x, k: Case(
        x.where(x.lat > 44.05).assign_coords(time=x.time + k * HOUR)
    ),
    "times, then a stride": lambda x, k: Case((x * k).isel(time=slice(0, None, 2))),
    "times": lambda x, k: Case(x * k),
    "plus": lambda x, k: Case(x + k),
    "where": lambda x, k: Case(x.where(x.lat > 44.05)),
    "mean in space": lambda x, k: Case(x.mean("lon")),
    "smoothing in space": lambda x, k: Case(x.coarsen(lat=2, boundary="trim").mean()),
}


def rate_and_ends(data):
    rate = xd.convert(data, units="mm/h")
    rate = rate if isinstance(rate, xr.DataArray) else rate["tp"]
    return rate.transpose("time", ...).values, rate["tp_end"].values


@pytest.mark.parametrize("name", OPERATIONS)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 99),
    k=st.sampled_from([2, 3, 6, 12]),
    rain=st.sampled_from([None, 0.5, np.repeat([0, 20, 0, 0, 0, 0, 3, 0], 6)]),
    form=st.sampled_from(["array", "dataset", "dask", "chunked afterwards"]),
)
def test_a_verb_is_right_or_names_a_remedy_that_works(name, seed, k, rain, form):
    whole = weather(rain, seed)[["tp"]]
    given_data = xd.standardize(whole.chunk(time=24)) if form == "dask" else whole
    case = OPERATIONS[name](given_data["tp"] if form == "array" else given_data, k)
    held = case.data if form == "array" else case.data["tp"]
    expected = (held.transpose("time", ...).values.T / (case.end - np.array(case.start))).T
    assert np.isfinite(expected).any()
    data, message = case.data.chunk() if form == "chunked afterwards" else case.data, ""
    try:
        rate, ends = rate_and_ends(data)
    except IntervalError as error:
        message = str(error)
    if message:
        assert case.remedy, f"nothing is stale after {name}"
        assert "with accumulate" in message
        assert "accumulation=" in message
        if "before" in case.remedy:
            rate, ends = rate_and_ends(xd.accumulate(given_data, f"{k}h"))
            expected = whole["tp"].values.reshape(-1, k, 5, 5).mean(1)
        else:
            rate, ends = rate_and_ends(xd.standardize(data, **case.remedy))
        if name == "cumsum":
            rate, expected = rate[1:], whole["tp"].values[1:]
        case.end = 0
    assert_allclose(rate, expected, atol=1e-9)
    assert_allclose(ends, case.end)


@pytest.mark.parametrize("step", ["crop", "regrid", "aggregate", "netcdf"])
def test_a_stale_interval_stays_unknown_through_other_steps(step, tmp_path):
    totals = weather()[["tp"]].rolling(time=6).sum()
    if step == "netcdf":
        xd.standardize(totals).to_netcdf(tmp_path / "totals.nc")
        result = xd.open_dataset(tmp_path / "totals.nc")
    else:
        result = getattr(xd, step)(totals, {"crop": BOX["all"], "regrid": 0.2}.get(step, BOX))
    with pytest.raises(IntervalError, match="rolling"):
        xd.accumulate(result, "1D")


@pytest.mark.parametrize("read", [xd.open_dataset, xr.open_dataset])
def test_sums_of_a_saved_result_are_noticed(read, tmp_path):
    weather().to_netcdf(tmp_path / "rain.nc")
    rain = read(tmp_path / "rain.nc")["tp"].load()
    for stale in (rain.cumsum("time"), rain.rolling(time=6).sum(), rain.coarsen(time=3).sum()):
        with pytest.raises(IntervalError, match="accumulation="):
            xd.convert(stale, units="mm/h")
    for sound in (2 * rain, rain.mean("lat"), rain.where(rain > 1)[5:], rain[::3]):
        assert_allclose(xd.convert(sound, units="mm/h"), sound)


def test_a_large_field_is_sampled():
    coords = {"time": xr.date_range("2023", periods=48, freq="h")}
    coords |= {"lat": np.linspace(40, 44, 90), "lon": np.linspace(10, 14, 90)}
    fallen = np.random.default_rng(0).gamma(0.4, 5, (48, 90, 90))
    rain = xd.standardize(xr.DataArray(fallen, coords, name="tp", attrs={"units": "mm"}))
    for part in (rain, rain[:, 7:30]):
        assert_allclose(xd.convert(3 * part, units="mm/h"), 3 * part)
        with pytest.raises(IntervalError):
            xd.convert(part.rolling(time=3).sum(), units="mm/h")


def test_light_rain_never_turns_red():
    light, rule = weather(0.5)[["tp"]], xd.Rule("tp", above={"red": "90 mm"}, window="24h")
    with pytest.raises(IntervalError, match="rule's window"):
        xd.warn(light.rolling(time=24).sum().isel(time=slice(23, None)), rule, regions=BOX)


def test_bounds_that_were_resampled_with_their_file_are_not_believed(tmp_path):
    xd.convert(weather(), units={"tp": "cm"}).drop_vars(["tp_start", "tp_end"]).to_netcdf(
        tmp_path / "rain.nc"
    )
    plain = xr.load_dataset(tmp_path / "rain.nc")[["tp", "time_bnds"]]
    plain["tp"].attrs = {"units": "cm"}
    assert xd.standardize(plain)["tp_start"].max() == -1
    with pytest.raises(IntervalError):
        xd.convert(plain.resample(time="1D").mean(), units="mm/h")


def test_rain_added_to_a_dry_spell_is_no_running_total():
    wetter = weather(0)["tp"] + xr.DataArray(np.arange(48), dims="time")
    assert_allclose(xd.convert(wetter.rename("tp"), units="mm/h"), wetter)


def test_monthly_means_of_daily_rain():
    days = {"time": xr.date_range("2023-01-01", "2023-02-28")}
    daily = xd.standardize(xr.DataArray(np.full(59, 2.0), days, name="tp", attrs={"units": "mm"}))
    means = daily.resample(time="MS").mean()
    with pytest.raises(IntervalError, match="units='mm/day'"):
        xd.convert(means, units="mm/day")
    assert_allclose(xd.standardize(means, units="mm/day", accumulation="month"), [62, 56])


def test_resampled_temperatures_are_no_longer_instants():
    hourly = weather(start="2023-05-16")["t2m"]
    highs = hourly.resample(time="1D").max().rename("t2m_max")
    for stale in (hourly.resample(time="6h").mean(), highs):
        with pytest.raises(IntervalError, match="accumulation="):
            xd.accumulate(stale, "2D")
    result = xd.accumulate(xd.standardize(highs, accumulation="1D"), "2D")
    assert_allclose(result[0], hourly.max("time"))
    assert xd.standardize(hourly.resample(time="3h").nearest())["t2m_start"].max() == 0


def test_other_instants_are_resampled_with_their_dataset():
    data = weather(start="2023-05-16")
    data = xd.standardize(
        data.assign(u10=data["tp"].drop_attrs(deep=False).assign_attrs(units="m/s"))
    )
    means = xd.standardize(data.resample(time="6h").mean())
    assert means["u10_start"].isnull().all()
    assert "u10_start" not in xd.standardize(data.where(data.lat > 44)).coords


def test_concat_of_different_intervals_is_unknown():
    hourly = weather()["tp"]
    both = [xd.accumulate(hourly, "6h"), hourly]
    joined = xr.concat(both, "model", join="inner", coords="different", compat="equals")
    with pytest.raises(IntervalError, match="concat"):
        xd.convert(joined, units="mm/h")


@pytest.mark.parametrize("lazy", [False, True])
def test_repeated_elevation_is_static_again(lazy):
    data = weather().chunk() if lazy else weather()
    for repeated in (
        xr.concat([data, data], "model", data_vars="all"),
        data.groupby("time.hour").mean(),
    ):
        assert repeated["elevation"].ndim == 3
        assert_allclose(xd.standardize(repeated)["elevation"], data["elevation"])


def test_different_elevations_are_never_merged():
    data = weather()
    both = xr.concat([data, data.assign(elevation=data.elevation + 50)], "model", data_vars="all")
    assert_allclose(xd.standardize(both)["elevation"], both["elevation"])
    with pytest.raises(GridError, match="differs along"):
        xd.standardize(both.chunk()).compute()


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("over_time", [False, True])
def test_a_difference_goes_through_the_verbs(lazy, over_time):
    future, past = (
        xd.standardize(weather(seed=n).chunk()) if lazy else weather(seed=n) for n in (1, 2)
    )
    change = future.mean("time") - past.mean("time") if over_time else future - past
    assert change["tp"].min() < 0
    expected = xd.aggregate(future, BOX) - xd.aggregate(past, BOX)
    found = xd.aggregate(change, BOX)
    for name in ("t2m", "tp"):
        assert is_difference(found[name].attrs)
        wanted = expected[name].mean("time") if over_time else expected[name]
        assert_allclose(found[name], wanted, atol=1e-9)
    regridded = xd.regrid(change, 0.2)
    converted = xd.convert(regridded, units={"t2m": "degF", "tp": "cm"})
    assert_allclose(converted["t2m"], 1.8 * regridded["t2m"])
    assert_allclose(converted["tp"], regridded["tp"] / 10)


def test_a_difference_may_be_chunked_afterwards():
    change = weather(seed=1) - weather(seed=2)
    xr.testing.assert_identical(
        xd.aggregate(change.chunk(), BOX).compute(), xd.aggregate(change, BOX)
    )


def test_celsius_labelled_as_kelvin_gives_no_warning():
    rule, celsius = xd.Rule("t2m", above={"red": "280 K"}), weather()["t2m"] - 273.15
    for data in (celsius, xd.standardize(celsius), xd.aggregate(celsius, BOX)):
        with pytest.raises(UnitsError, match="value_type='difference'"):
            xd.warn(data, rule)
    mended = xd.standardize(xd.standardize(celsius), units="degC")
    assert_allclose(mended, weather()["t2m"])
    assert not is_difference(mended.attrs)


def test_a_change_added_to_its_base_is_no_difference():
    past = weather(seed=2)["t2m"]
    again = past + xd.standardize(weather(seed=1)["t2m"] - past)
    assert_allclose(xd.convert(again, units="degC"), weather(seed=1)["t2m"] - 273.15)


@pytest.mark.parametrize(
    ("name", "values", "units", "taken"),
    [
        ("tas", [2, 3, -1], "K", True),
        ("tas", [18, 21, 25], "K", False),
        ("pr", [-2, -3, 1], "mm", True),
        ("pr", [-9, -9, 1], "mm", False),
        ("pr", [-999, -3, 1], "mm", False),
        ("psl", [1013, 1000, 990], "Pa", False),
    ],
)
def test_only_small_changes_of_other_data_are_believed(name, values, units, taken):
    data = xr.DataArray(np.array(values, float), dims="x", name=name, attrs={"units": units})
    if taken:
        assert_allclose(xd.convert(data, units=units), values)
    else:
        with pytest.raises(UnitsError):
            xd.convert(data, units=units)


def test_a_stated_difference_has_no_zero_point():
    anomaly = xr.DataArray([2.0], name="tas", attrs={"units": "degC", "value_type": "difference"})
    assert xd.standardize(anomaly).item() == 2


def test_a_derived_variable_keeps_its_name_and_its_interval():
    data = weather()
    index = xd.standardize((data["t2m"] + 2).rename("discomfort"))
    assert xd.standardize(index).name == "discomfort"
    assert "standard_name" not in index.attrs
    with pytest.raises((MissingVariableError, KeyError)):
        xd.verify(index, data["t2m"])
    day = xd.accumulate(data, "1D")
    assert xd.standardize((day["t2m_max"] - day["t2m_min"]).rename("range")).name == "range"
    runoff = xd.accumulate((0.5 * data["tp"][::2]).rename("runoff"), "1h")
    assert_allclose(runoff[::2], 0.5 * data["tp"][::2])
    renamed = xd.convert(data, names={"tp": "P"}, units={"P": "mm/day"})
    assert_allclose(xd.standardize(renamed)["tp"], data["tp"])


@pytest.fixture
def delivered(tmp_path):
    """A file of hourly showers that has never been through a verb."""
    rain = weather()["tp"].reset_coords(drop=True).drop_attrs().assign_attrs(units="mm")
    rain.drop_encoding().to_netcdf(tmp_path / "rain.nc")
    return xr.load_dataset(tmp_path / "rain.nc")["tp"]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("operation", "remedy", "hours"),
    [
        (lambda x: x.rolling(time=6).sum(), stated(6), 6),
        (lambda x: right_closed(x, 6).sum(), stated(6), 6),
        (lambda x: right_closed(x, 24).mean(), {**stated(24), "units": "mm/h"}, 1),
        (lambda x: right_closed(x.sel(lat=44, lon=11), 6).sum(), stated(6), 6),
    ],
)
def test_sums_and_means_of_a_providers_file_are_noticed(delivered, operation, remedy, hours, lazy):
    stale = operation(delivered.chunk(time=24) if lazy else delivered)
    with pytest.raises(IntervalError, match="accumulation="):
        xd.convert(stale, units="mm/h")
    assert_allclose(xd.convert(xd.standardize(stale, **remedy), units="mm/h"), stale / hours)


def test_a_providers_file_can_be_scaled_and_masked_but_its_running_sum_is_noticed(delivered):
    for sound in (2 * delivered, delivered.where(delivered > 1)[5:], delivered.shift(time=2)):
        assert_allclose(xd.convert(sound, units="mm/h"), sound)
    with pytest.raises(IntervalError, match="running"):
        xd.convert(delivered.cumsum("time").assign_coords(time=delivered.time), units="mm/h")


def test_a_rate_is_resampled_to_days_but_not_to_hours(delivered):
    rate = delivered.assign_attrs(units="mm/h")
    days = xd.standardize(rate.resample(time="1D").mean())
    assert_allclose(days[1], delivered.sel(time="2023-05-17").sum("time"))
    with pytest.raises(IntervalError, match="accumulation="):
        xd.standardize(rate.resample(time="6h").mean())


@pytest.mark.parametrize("form", ["array", "dataset", "dask"])
@pytest.mark.parametrize("k", [3, 24])
def test_coarsened_temperatures_are_no_longer_instants(form, k):
    data = weather()[["t2m"]]
    data = {"array": data["t2m"], "dataset": data, "dask": xd.standardize(data.chunk())}[form]
    with pytest.raises(IntervalError, match="coarsen"):
        xd.accumulate(data.coarsen(time=k).mean(), "2D")
    for sound in (data, 1.01 * data + 1):
        assert xd.standardize(sound.isel(time=slice(k // 2, None, k)))["t2m_start"].max() == 0


def test_every_sixth_total_of_a_large_field_is_still_an_hours():
    coords = {"time": xr.date_range("2023", periods=48, freq="h")}
    coords |= {"lat": np.linspace(40, 44, 90), "lon": np.linspace(10, 14, 90)}
    fallen = np.random.default_rng(0).gamma(0.1, 5, (48, 90, 90))
    rain = xd.standardize(xr.DataArray(fallen, coords, name="tp", attrs={"units": "mm"}))
    assert_allclose(xd.convert(rain[::6], units="mm/h"), fallen[::6])


def test_a_count_of_hot_hours_is_no_temperature():
    hot = weather()["t2m"] >= 285
    for stale in (hot, hot.sum("time")):
        if "standard_form" in stale.attrs:  # older xarray drops the labels itself
            with pytest.raises(InputError, match="drop_attrs"):
                xd.aggregate(stale, BOX)
    hours = hot.sum("time").drop_attrs(deep=False).rename("hours")
    assert_allclose(xd.aggregate(hours, BOX), hours.mean(), rtol=0.01)
