"""Grouping, stations, several forecasts, skill, the result's form, and bad input."""

import tracemalloc

import cloudpickle
import dask
import numpy as np
import pytest
import xarray as xr
from scipy import signal

import xdownscale as xd
from tests.verification.builders import ensemble, field, rain, runs
from xdownscale import Score, errors, scorecard

NAN = np.nan


def plus(data, amount):
    return data.copy(data=(data + amount).transpose(*data.dims).data)


@pytest.fixture
def truth():
    return field(rain((12, 4, 6), 0))


@pytest.fixture
def drifting(truth):
    """Three runs, each wrong by its lead in hours."""
    perfect = runs(truth, [0, 1, 2], 4)
    return plus(perfect, xr.DataArray([1.0, 2, 3, 4], dims="lead_time"))


def test_lead_time_is_kept_by_default(drifting, truth):
    result = drifting.ews.verify(truth)
    np.testing.assert_allclose(result["tp_bias"], [1, 2, 3, 4], rtol=1e-6)
    assert result["tp_bias"].dims == ("lead_time",)
    assert (result["tp_count"] == 3 * 24).all()
    assert drifting.ews.verify(truth, by=[])["tp_bias"] == pytest.approx(2.5)


@pytest.mark.parametrize("chunks", [None, {"init_time": 1, "lead_time": 3}])
def test_valid_time_gathers_the_runs(drifting, truth, chunks):
    result = xd.verify(drifting.chunk(chunks) if chunks else drifting, truth, by="time")
    np.testing.assert_array_equal(result["time"], truth["time"][1:7])
    np.testing.assert_allclose(result["tp_bias"], [1, 1.5, 2, 3, 3.5, 4], rtol=1e-6)


def test_keys_combine(drifting, truth):
    result = xd.verify(drifting, truth, by=["init_time", "lead_time", "space"], metrics="mae")
    assert result["tp_mae"].dims == ("init_time", "lead_time", "lat", "lon")
    np.testing.assert_allclose(result["tp_mae"], abs(drifting - runs(truth, [0, 1, 2], 4)))
    assert result["valid_time"].shape == (3, 4)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_seasons(calendar):
    time = xr.date_range("2001-01-01", "2001-12-30", calendar=calendar)
    truth = field(np.zeros(len(time)), time=time)
    result = xd.verify(plus(truth, (truth["time"].dt.month == 7) * 3), truth, by="season")
    assert result["season"].values.tolist() == ["DJF", "MAM", "JJA", "SON"]
    np.testing.assert_allclose(result["tp_bias"], [0, 0, 1, 0], atol=0.02)


def test_regions_weigh_cells_by_their_share():
    regions = {"a": (10, -1, 10.15, 1), "away": (50, 0, 51, 1)}
    result = xd.verify(field([[[0, 9]] * 2]), field(np.zeros((1, 2, 2))), by=regions)
    np.testing.assert_allclose(result["tp_bias"], [3, NAN], rtol=1e-5)
    assert result["tp_count"].values.tolist() == [4, 0]


def test_weights():
    forecast, truth = (field([[[x, x], [0, 0]]], lat=[60.0, 0.0]) for x in (3, 0))
    assert xd.verify(forecast, truth)["tp_bias"] == pytest.approx(1)
    assert xd.verify(forecast, truth, weights=None)["tp_bias"] == 1.5
    north = (forecast.isel(time=0, drop=True) > 0).isel(lat=[1, 0])
    result = xd.verify(forecast, truth, weights=north)
    assert (result["tp_bias"], result["tp_count"]) == (3, 2)


def test_levels_are_matched_by_label_and_kept_apart():
    truth = field(np.full((2, 2, 2), 250), "t2m").rename("t").expand_dims(level=[500, 850, 1000])
    truth = plus(truth, truth["level"] / 100)
    forecast = plus(truth.sel(level=[850, 500]), xr.DataArray([1, 2], dims="level"))
    assert xd.verify(forecast, truth)["t_bias"].to_series().to_dict() == {850: 1, 500: 2}


def test_members_can_be_kept_apart():
    result = xd.verify(ensemble([[1, 1], [5, 5]]), field([1, 1]), by="member")
    assert result["tp_bias"].values.tolist() == [0, 4]


def test_a_grid_is_interpolated_to_stations():
    forecast = field(np.broadcast_to([0, 10], (2, 2, 2)))
    coords = {"time": forecast["time"], "station": ["in", "out"]}
    coords |= {"lat": ("station", [0, 40]), "lon": ("station", [10.125, 10])}
    gauges = xr.DataArray(np.ones((2, 2)), coords, ("time", "station"), "tp", {"units": "mm"})
    result = xd.verify(forecast, gauges, by="space")
    np.testing.assert_allclose(result["tp_bias"].sel(station=["in", "out"]), [6.5, NAN], rtol=1e-5)
    with pytest.raises(errors.GridError, match="needs a grid"):
        xd.verify(forecast, gauges, metrics="fss")


def test_several_forecasts_share_their_samples():
    forecasts = {
        "a": field([1, 1, 100]),
        "b": field([2, 2, NAN]),
        "c": ensemble([[0] * 3, [6] * 3]),
    }
    result = xd.verify(forecasts, field([0, 0, 0]), metrics=["mae", "rank_histogram"])
    assert result["tp_mae"].to_series().to_dict() == {"a": 1, "b": 2, "c": 3}
    assert result["tp_count"] == 2
    np.testing.assert_array_equal(result["tp_rank_histogram"][0], [1, 0, NAN])


def test_a_series_can_stand_beside_runs(drifting, truth):
    result = xd.verify({"analysis": plus(truth, 1), "runs": drifting}, truth, metrics="bias")
    np.testing.assert_allclose(result["tp_bias"], [[1] * 4, [1, 2, 3, 4]], rtol=1e-6)


def test_skill(truth):
    result = xd.verify(plus(truth, 1), truth, baseline=plus(truth, 4), metrics=["mae", "mse"])
    assert result["tp_mae_baseline"] == pytest.approx(4)
    assert result["tp_mse_skill"] == pytest.approx(15 / 16)
    for name in ("tp_mae_skill", "tp_mae_skill_low", "tp_mae_skill_high"):
        assert result[name] == pytest.approx(0.75)


def test_one_step_gives_no_interval(truth):
    result = xd.verify(plus(truth, 1), truth, baseline=plus(truth, 4), by="time")
    assert result["tp_mae_skill"].notnull().all()
    assert result["tp_mae_skill_low"].isnull().all()
    assert "blocks" in result["tp_mae_skill_low"].attrs["comment"]


def test_intervals_cover_the_true_skill_of_errors_that_persist():
    """Each cell is an experiment in which the true skill is 1 - 1/2."""
    noise = np.random.default_rng(0).normal(size=(2, 400, 1, 300))
    errors_ = signal.lfilter([0.6], [1, -0.8], noise, axis=1)
    f, b, truth = (field(290 + x, "t2m") for x in (errors_[0], 2 * errors_[1], 0 * errors_[0]))

    def coverage(**options):
        result = xd.verify(f, truth, baseline=b, metrics="rmse", by="space", **options)
        return ((result["t2m_rmse_skill_low"] < 0.5) & (result["t2m_rmse_skill_high"] > 0.5)).mean()

    assert 0.9 < coverage() < 0.99
    assert coverage(block="1h") < 0.8  # steps drawn one by one look more certain than they are


def test_intervals_follow_the_seed_and_not_the_chunks(truth):
    f, b = (field(rain(truth.shape, seed)) for seed in (1, 2))
    first, other = (xd.verify(f, truth, baseline=b, block=1, seed=seed) for seed in (0, 1))
    lazy = xd.verify(f.chunk(time=5, lon=4), truth, baseline=b, block=1)
    xr.testing.assert_allclose(lazy.compute(), first, atol=1e-6)
    assert first["tp_mae_skill_low"] != other["tp_mae_skill_low"]


def test_a_score_of_ones_own():
    def in_place(f, o):
        f -= o
        return np.abs(f) ** 3

    cubic = Score("cubic", in_place, finish=np.cbrt)
    ratio = Score("ratio", lambda f, o: (f, o), np.divide, terms=2, units="1", perfect=1)
    forecast = field([3, 1, 7])
    result = xd.verify(forecast, field([1, 1, NAN]), metrics=[cubic, ratio, "mae"])
    assert (result["tp_cubic"], result["tp_ratio"]) == pytest.approx((4 ** (1 / 3), 2))
    assert forecast.values.ravel().tolist() == [3, 1, 7]
    with pytest.raises(errors.InputError, match="one value per sample"):
        xd.verify(forecast, forecast, metrics=Score("mean", lambda f, o: f.mean()))
    with pytest.raises(errors.InputError, match="built-in"):
        Score("rmse", np.subtract)


def test_white_noise_has_a_flat_spectrum_at_its_variance_despite_gaps():
    noise = field(np.random.default_rng(0).normal(290, 2, (40, 32, 48)), "t2m")
    result = xd.verify(noise, noise.where(noise["lon"] < 13.5), metrics="spectrum")
    np.testing.assert_allclose(result["t2m_spectrum"][3:], 4, rtol=0.2)


def test_dask_computes_nothing_until_asked(truth):
    def refuse(*args, **options):
        raise AssertionError("computed")

    lazy = truth.chunk(time=5)
    with dask.config.set(scheduler=refuse):
        xd.verify(lazy, lazy, baseline=lazy, metrics=["rmse", "spearman", "fss"], by="space")


@pytest.mark.filterwarnings("ignore:.*Zarr")
@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf", "zarr"])
def test_results_survive_saving(drifting, truth, tmp_path, engine):
    result = xd.verify({"a": drifting}, truth, baseline=truth, thresholds=[1], neighbourhoods=3)
    assert (result["tp_rmse"].units, result["tp_csi"].units) == ("mm", "1")
    path = tmp_path / "scores"
    result.to_zarr(path) if engine == "zarr" else result.to_netcdf(path, engine=engine)
    xr.testing.assert_identical(xr.load_dataset(path, engine=engine), result)


def test_the_input_is_unchanged(truth):
    members = field(rain((3, *truth.shape), 1, 0.1))
    before = members.copy(deep=True), truth.copy(deep=True)
    xd.verify(members, truth, metrics=["crps", "pinball", "spearman", "fss", "spectrum"])
    xr.testing.assert_identical(members, before[0])
    xr.testing.assert_identical(truth, before[1])


def test_what_the_members_stand_for_is_repeated():
    members = ensemble([[1, 1], [5, 5]])
    members["member"] = ("member", [0, 1], {"comment": "Sub-grid uncertainty only."})
    assert xd.verify(members, field([1, 1])).attrs["comment"] == "Sub-grid uncertainty only."


@pytest.mark.parametrize("by", ["time", "space"])
def test_extra_memory_is_less_than_the_input(by):
    truth = field(np.ones((500, 100, 100), np.float32))
    tracemalloc.start()
    xd.verify(truth, truth, by=by, metrics=["rmse", "pearson", "csi", "spearman"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * truth.nbytes


def test_scorecard(truth):
    forecasts = {"near": plus(truth, 1), "far": plus(truth, 2)}
    result = xd.verify(forecasts, truth, baseline=plus(truth, 4), thresholds=[50])
    card = scorecard(result)
    row = card.loc["tp", "mae (mm)"]
    assert row[["near", "far", "baseline", "near skill", "far high"]].tolist() == [
        1,
        2,
        4,
        0.75,
        0.5,
    ]
    assert "csi at 50 mm" in repr(card)
    assert "..." not in repr(card)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["rsme"]}, "Did you mean 'rmse'"),
        ({"metrics": []}, "empty"),
        ({"metrics": "acc"}, "climatology="),
        ({"metrics": "spectrum", "by": "space"}, "whole field"),
        ({"by": "lead_time"}, "Cannot keep"),
        ({"by": "lat"}, "space"),
        ({"by": {"far": (50, 0, 51, 1)}}, "outside every region"),
        ({"thresholds": {"t2m": [300]}}, "not in both"),
        ({"thresholds": ["3 K"]}, "not a value in mm"),
        ({"thresholds": [NAN]}, "threshold"),
        ({"neighbourhoods": [0]}, "whole number"),
        ({"quantiles": [90]}, "between 0 and 1"),
        ({"weights": "cos"}, "weights="),
    ],
)
def test_bad_options(truth, options, message):
    with pytest.raises(errors.InputError, match=message):
        xd.verify(truth, truth, **options)


def test_bad_data(truth):
    with pytest.raises(errors.MissingVariableError, match="no variable in common"):
        xd.verify(truth, field([290, 290], "t2m"))
    with pytest.raises(errors.IntervalError, match="no time in common"):
        xd.verify(truth, field(truth.values, start="1999-01-01"))
    with pytest.raises(errors.InputError, match="member"):
        xd.verify(truth, truth.expand_dims(member=2))
    with pytest.raises(errors.UnitsError, match="Convert one"):
        xd.verify(truth.rename("flow"), truth.rename("flow").assign_attrs(units="m"))


def test_the_graph_can_travel_to_another_process(truth):
    cubic = Score("cubic", lambda f, o: abs(f - o) ** 3)
    options = {"baseline": plus(truth, 4), "metrics": ["rmse", "csi", "spearman", cubic]}
    lazy = xd.verify(plus(truth, 1).chunk(time=5), truth, **options)
    copy = cloudpickle.loads(cloudpickle.dumps(lazy))
    xr.testing.assert_allclose(copy.compute(), xd.verify(plus(truth, 1), truth, **options))
