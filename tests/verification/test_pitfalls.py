"""Inputs on which other tools go wrong, with answers worked out by hand."""

import numpy as np
import pytest
import xarray as xr

import xdownscale as xd
from tests.verification.builders import ensemble, field, rain
from xdownscale.errors import GridError, IntervalError, TooLargeError, UnitsError
from xdownscale.fields import quantities

NAN = np.nan


def test_float32_labels_lose_no_point():
    lon = np.linspace(0, 1, 11)
    values = np.ones((1, 11))
    values[0, ::5] = 0
    forecast = field(np.zeros((1, 11)), lon=lon)
    result = xd.verify(forecast, field(values, lon=lon.astype(np.float32)))
    assert result["tp_rmse"] == pytest.approx(0.8528, abs=1e-4)
    assert result["tp_count"] == 11
    with pytest.raises(GridError, match="regrid"):
        xd.verify(forecast, field(values, lon=lon + 0.05))


def test_a_gap_in_the_truth_removes_the_forecast_too():
    forecast, truth = field([1, 2, 3, 100]), field([1, 2, 3, NAN])
    metrics = ["pearson", "spearman", "far"]
    result = xd.verify(forecast, truth, metrics=metrics, thresholds=[2, 50])
    assert (result["tp_pearson"], result["tp_spearman"]) == pytest.approx((1, 1))
    assert result["tp_count"] == 3
    np.testing.assert_array_equal(result["tp_far"], [0, NAN])  # a false alarm would give 1


def test_names_units_order_and_longitudes_may_differ():
    rng, lon = np.random.default_rng(0), np.arange(-2.0, 3)
    f, o = (field(rng.normal(290, 3, (4, 3, 5)), "t2m", lon=lon) for _ in range(2))
    messy = (o - 273.15).assign_attrs(units="degC").rename("tas").assign_coords(lon=lon % 360)
    messy = messy.sortby("lon").isel(lat=[2, 1, 0], time=[3, 1, 0, 2]).transpose("lon", ...)
    messy = messy.rename(lat="latitude", lon="longitude")
    xr.testing.assert_allclose(xd.verify(f, messy), xd.verify(f, o), atol=1e-4)


def test_a_sea_mask_on_the_truth_alone():
    forecast = field(rain((2, 12, 12), 0))
    truth = forecast.where(forecast["lon"] < 10.6)
    result = xd.verify(forecast, truth, metrics=["fss", "far"], neighbourhoods=[1, 5])
    assert (result["tp_fss"] == 1).all()
    assert result["tp_far"] == 0


def test_ties():
    members = ensemble([[0], [0], [4], [4]])
    result = xd.verify(members, field([0], dtype=float), metrics=["crps", "rank_histogram"])
    assert result["tp_crps"] == 1
    np.testing.assert_allclose(result["tp_rank_histogram"], [1 / 3, 1 / 3, 1 / 3, 0, 0])
    gappy = xd.verify(field([0, 0, 3, 1, 3]), field([0, -0.0, NAN, 1, 3]), metrics="spearman")
    assert gappy["tp_spearman"] == pytest.approx(1)


@pytest.mark.parametrize("by", [[], "space", "time"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_series_have_no_correlation(by, dtype):
    f, o = (field(np.full((999, 7, 9), value), "t2m", dtype=dtype) for value in (281.3, 300.1))
    result = xd.verify(f, o, by=by, metrics=["pearson", "spearman", "nse"])
    for name in ("t2m_pearson", "t2m_spearman", "t2m_nse"):
        assert result[name].isnull().all()
        assert "constant" in result[name].attrs["comment"]


def test_small_variations_of_a_large_float32_value_keep_their_correlation():
    wave = 0.01 * np.sin(np.arange(500))
    result = xd.verify(field(300 + wave, "t2m"), field(290 - wave, "t2m"), by="space")
    assert result["t2m_pearson"].item() == pytest.approx(-1, abs=1e-4)


def test_a_value_equal_to_the_threshold_is_an_event_in_either_precision():
    result = xd.verify(field([0.7, 0.1]), field([0.7, 0.1], dtype=float), thresholds=[0.1, 0.7])
    assert (result["tp_csi"] == 1).all()
    identical = ensemble([[0.7, 0.1]] * 7)
    assert (xd.verify(identical, field([0.7, 0.1]), thresholds=[0.1, 0.7])["tp_pod"] == 1).all()


def test_hourly_truth_is_summed_to_six_hours_and_a_gap_is_missing():
    forecast = field([20, 20], freq="6h", start="2023-05-16T06")
    result = xd.verify(forecast, field([1, 2, 3, 4, 5, 6, 1, 1, NAN, 1, 1, 1]), by="time")
    np.testing.assert_array_equal(result["tp_bias"], [-1, NAN])
    np.testing.assert_array_equal(result["tp_count"], [1, 0])


def test_an_instant_is_not_compared_with_a_daily_mean():
    daily = field([290, 291], "t2m", freq="D", start="2023-05-16")
    with pytest.raises(IntervalError, match="instants"):
        xd.verify(field(np.full(48, 290), "t2m"), daily)


def test_a_bare_celsius_threshold_is_refused():
    heat = field([300, 305], "t2m")
    with pytest.raises(UnitsError, match="degC"):
        xd.verify(heat, heat, thresholds={"t2m": [30]})
    assert xd.verify(heat, heat, thresholds={"t2m": "30 degC"})["t2m_threshold"] == 303.15


def test_neighbourhoods_cross_the_seam_of_a_global_grid():
    def storm(column):
        return field(np.eye(36)[[column]] * 5, lon=np.arange(0.0, 360, 10))

    at_seam, inland = (
        xd.verify(storm(a), storm(b), metrics="fss", neighbourhoods=3)["tp_fss"].item()
        for a, b in ((0, 35), (10, 9))
    )
    assert at_seam == pytest.approx(2 / 3) == inland


def test_neighbourhoods_follow_the_ground_and_not_the_storage_order():
    lon = np.arange(-4.0, 4)
    f, o = (field(rain((1, 5, 8), seed), lon=lon) for seed in (1, 2))
    split = f.assign_coords(lon=lon % 360).sortby("lon")
    np.testing.assert_allclose(*(xd.verify(x, o, metrics="fss")["tp_fss"] for x in (split, f)))


def other(values, name, units, **attrs):
    return field(values).rename(name).assign_attrs(units=units, **attrs)


def test_a_registered_quantity_gets_the_defaults_of_its_row(monkeypatch):
    monkeypatch.setattr(quantities, "_BY_NAME", dict(quantities._BY_NAME))
    monkeypatch.setitem(quantities.QUANTITIES, "pollen", None)
    quantities.register_quantity(quantities.Quantity("pollen", "m-3", "", "pollen", trace=5.0))
    forecast, truth = (other(x, "pollen", "m-3") for x in ([1, 6, 6, 0], [4, 4, 9, 0]))
    assert xd.verify(forecast, truth)["pollen_agreement"] == 0.75
    assert xd.verify(forecast, truth, metrics="csi")["pollen_csi"].sel(pollen_threshold=5) == 0.5


def test_another_spelling_of_a_unit_is_the_same_unit():
    forecast = other([1, 2], "discharge", "m3/s")
    assert xd.verify(forecast, other([1, 4], "discharge", "m3 s-1"))["discharge_mae"] == 1
    litres = other([1, 4], "discharge", "l s-1")
    with pytest.raises(UnitsError, match="a forecast"):
        xd.verify(forecast, litres)
    with pytest.raises(UnitsError, match="the climatology"):
        xd.verify(forecast, forecast, climatology=litres)


def test_a_maximum_is_not_compared_with_a_mean():
    peak, mean = (
        other([1, 2], "discharge", "m3 s-1", cell_methods=f"time: {how}")
        for how in ("maximum", "mean")
    )
    with pytest.raises(IntervalError, match=r"maximum.*mean"):
        xd.verify(peak, mean)


def test_the_threshold_of_a_difference_has_no_zero_point():
    change = other([1, 3], "warming", "K", value_type="difference")
    result = xd.verify(change, change, thresholds=["2 degC"])
    assert result["warming_pod"].sel(warming_threshold=2) == 1


def test_a_neighbourhood_too_wide_for_memory_is_refused_at_once():
    lazy = field(rain((2, 4, 4), 0)).chunk()
    with pytest.raises(TooLargeError, match="neighbourhood"):
        xd.verify(lazy, lazy, neighbourhoods=10**7)


def test_a_month_stamped_at_its_end_is_its_own_month():
    edges = xr.date_range("2001-01-01", periods=4, freq="MS")

    def months(values):
        data = field(values, "t2m", time=edges[1:]).assign_attrs(cell_methods="time: mean")
        data = data.to_dataset().assign(time_bnds=(("time", "nb"), np.c_[edges[:-1], edges[1:]]))
        data["time"].attrs["bounds"] = "time_bnds"
        return data

    forecast, truth = months([292, 285, 290]), months([280, 285, 290])
    bias = xd.verify(forecast, truth, by="month")["t2m_bias"]
    assert bias.to_series().to_dict() == {1: 12, 2: 0, 3: 0}
    normal = field([280, 285, 290], "t2m").rename(time="month").assign_coords(month=[1, 2, 3])
    scores = xd.verify(forecast, truth, climatology=normal)
    assert (scores["t2m_truth_activity"], scores["t2m_count"]) == (0, 3)


def test_directions_are_compared_the_shorter_way_round():
    def winds(degrees):
        return field(degrees).rename("wdir").assign_attrs(units="degree")

    truth = winds([5, 350, 90])
    members = xr.concat([winds([345, 350, 100]), winds([5, 30, 120])], "member")  # 355, 10, 110
    result = xd.verify(members, truth)
    assert set(result) == {"wdir_bias", "wdir_mae", "wdir_rmse", "wdir_count"}
    found = [result[f"wdir_{name}"] for name in ("bias", "mae", "rmse")]
    np.testing.assert_allclose(found, [10, 50 / 3, 300**0.5], rtol=1e-5)
    with pytest.raises(ValueError, match="Score the components"):
        xd.verify(members, truth, metrics="pearson")


@pytest.mark.parametrize("name", ["t2m", "tp"])
@pytest.mark.parametrize("by", [[], "space", {"all": (9, -1, 11, 1)}])
def test_long_float32_series_with_gaps_keep_their_moments(name, by):
    noise = np.random.default_rng(0).normal(0, 0.05, (2, 20_000, 1, 2))
    f, o = (np.float32(x + (280 if name == "t2m" else 50)) for x in (noise[0], noise.sum(0)))
    o[::7] = np.nan
    result = xd.verify(field(f, name), field(o, name), metrics=["pearson", "std"], by=by)
    kept = np.isfinite(o[:, 0, 0])
    x, y = (v[kept].reshape(-1, 2 if by == "space" else 1).astype(float) for v in (f, o))
    pearson = ((x - x.mean(0)) * (y - y.mean(0))).mean(0) / x.std(0) / y.std(0)
    np.testing.assert_allclose(np.ravel(result[f"{name}_pearson"]), pearson, rtol=1e-6)
    np.testing.assert_allclose(np.ravel(result[f"{name}_std"]), x.std(0), rtol=1e-6)


@pytest.mark.parametrize("columns", [2, 21, 64, 100])
def test_events_weigh_as_the_area_of_their_row(columns):
    lat = np.linspace(-10, 80, 19)
    f, o = (rain((2, lat.size, columns), seed, 0.1) for seed in (0, 1))
    result = xd.verify(field(f, lat=lat), field(o, lat=lat), metrics="pod", thresholds=2, by=[])
    seen = np.cos(np.radians(lat))[:, None] * (o >= 2) * np.isfinite(f)
    assert result["tp_pod"].item() == pytest.approx((seen * (f >= 2)).sum() / seen.sum(), rel=1e-12)
    assert result["tp_count"] == np.isfinite(f + o).sum()
