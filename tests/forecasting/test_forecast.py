"""The verb itself, with forecasters written as a plug-in's author would."""

import weakref

import numpy as np
import pytest
import torch
import xarray as xr

import xdownscale as xd
from xdownscale.errors import (
    GridError,
    InputError,
    IntervalError,
    MissingVariableError,
    ModelError,
    TooLargeError,
)


class Warming(xd.Forecaster):
    step = np.timedelta64(3, "h")

    def rollout(self, start, run):
        t2m = start["t2m"]
        while True:
            t2m = t2m + 1
            yield xr.Dataset({"t2m": t2m, "tp": xr.full_like(t2m, 2.0).drop_attrs(deep=False)})


def test_a_short_plug_in_gets_a_labelled_forecast(state):
    result = xd.forecast(state, 2, model=Warming())
    assert result.t2m.dims == ("lead_time", "lat", "lon")
    np.testing.assert_allclose(result.t2m[1], state.t2m[-1] + 2)
    assert result.init_time == np.datetime64("2023-05-15T18")
    np.testing.assert_array_equal(
        result.valid_time, np.array(["2023-05-15T21", "2023-05-16"], "M8")
    )
    np.testing.assert_array_equal([result.tp_start, result.tp_end], [[-3, -3], [0, 0]])
    assert (result.t2m.units, result.tp.units, result.tp.cell_methods) == ("K", "mm", "time: sum")
    assert result.history.endswith("forecast with Warming")
    assert (result.ews.accumulate("6h").tp == 4).all()


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_a_forecast_is_in_the_standard_form_and_survives_netcdf(model, state, tmp_path, engine):
    wanted = ["t2m", "tp", "elevation", "z500", "t"]
    result = state.ews.forecast(
        2, model=model, init_time=state.time, members=2, seed=0, variables=wanted
    )
    assert result.z.dims == ("init_time", "member", "lead_time", "level", "lat", "lon")
    xr.testing.assert_identical(result.ews.standardize(), result)
    result.to_netcdf(tmp_path / "forecast.nc", engine=engine)
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "forecast.nc", engine=engine), result)


def test_each_start_is_its_own_forecast(model, state):
    starts = ["2023-05-15T18", "2023-05-15T12"]
    both = state.ews.forecast(2, model=model, init_time=starts, members=3, seed=4)
    alone = state.ews.forecast(2, model=model, init_time=starts[1], members=2, seed=4)
    xr.testing.assert_equal(both.t2m.isel(init_time=1, member=[0, 1]), alone.t2m)
    assert state.ews.forecast(1, model=model, init_time=starts[:1]).sizes["init_time"] == 1


def test_an_unseeded_ensemble_records_its_seed_and_leaves_global_state_alone(model, state):
    before = torch.get_rng_state(), torch.get_num_threads()
    first, second = (state.ews.forecast(1, model=model, members=2) for _ in range(2))
    assert not first.t2m.equals(second.t2m)
    seed = int(first.history.rpartition("seed ")[2])
    xr.testing.assert_identical(state.ews.forecast(1, model=model, members=2, seed=seed), first)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]
    assert torch.is_grad_enabled()


def test_the_inputs_own_members_are_kept(model, state):
    other = state.assign(t2m=state.t2m.copy(data=state.t2m + 1))
    pair = xr.concat([state, other], xr.DataArray([5, 9], dims="number"))
    result = pair.ews.forecast(1, model=model)
    xr.testing.assert_equal(result.sel(member=9, drop=True), other.ews.forecast(1, model=model))
    assert pair.ews.forecast(1, model=model, members=3).sizes["member"] == 6


def test_a_region_is_the_global_forecast_with_a_margin(model, state):
    result = state.ews.forecast(2, model=model, region=(-7.5, 75, 7.5, 82.5))
    np.testing.assert_array_equal(result.lon, np.arange(-17, 18) * 7.5)
    np.testing.assert_array_equal(result.lat, np.arange(12, -7, -1) * 7.5)
    whole = state.ews.forecast(2, model=model).sel(lat=result.lat, lon=result.lon % 360)
    for name in ("t2m", "tp", "elevation"):
        np.testing.assert_array_equal(result[name], whole[name])


def test_whole_fields_are_not_kept_from_step_to_step(state):
    alive, made = [], []

    class Counted(xd.Forecaster):
        def rollout(self, start, run):
            while True:
                alive.append(sum(field() is not None for field in made))
                values = start["t2m"].values + 1
                made.append(weakref.ref(values))
                yield start["t2m"].copy(data=values).to_dataset()

    state.ews.forecast(12, model=Counted(), region=(100, 0, 110, 10))
    assert len(alive) == 12
    assert max(alive) <= 2


def test_only_the_start_is_read_and_lazy_data_stays_lazy(model, state):
    def guarded(block, block_info):
        assert block_info[0]["chunk-location"][0] == 1, "another time was read"
        return block

    lazy = state.chunk(time=1)
    lazy["t2m"].data = lazy.t2m.data.map_blocks(guarded, meta=lazy.t2m.data._meta)
    result = lazy.ews.forecast(2, model=model)
    assert result.t2m.chunks is not None
    xr.testing.assert_identical(result.compute(), state.ews.forecast(2, model=model))


def test_a_state_without_a_time_needs_one(state):
    timeless = state.isel(time=0, drop=True)
    with pytest.raises(IntervalError, match="init_time="):
        timeless.ews.forecast(1, model=Warming())
    result = timeless.ews.forecast(1, model=Warming(), init_time="2001-02-03")
    assert result.valid_time == np.datetime64("2001-02-03T03")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"steps": 0}, InputError, "steps=0"),
        ({"steps": 2.5}, InputError, "whole number"),
        ({"members": 0}, InputError, "members=0"),
        ({"members": 2, "seed": -1}, InputError, "seed=-1"),
        ({"init_time": "2023-05-15T17"}, IntervalError, "nearest time is 2023-05-15T18"),
        ({"init_time": "teatime"}, IntervalError, "not a date"),
        ({"init_time": 0}, IntervalError, "not a date"),
        ({"init_time": []}, IntervalError, "at least one"),
        ({"init_time": ["2023-05-15T12"] * 2}, IntervalError, "twice"),
        ({"variables": "z700"}, MissingVariableError, "does not give 'z700'"),
        ({"variables": []}, InputError, "Name the variables"),
        ({"region": "itly"}, GridError, "Did you mean 'italy'"),
        ({"device": "abacus"}, InputError, "device="),
        ({"steps": 10**6, "members": 10**5}, TooLargeError, "region="),
        ({"model": Warming(), "members": 2}, ModelError, "makes no members"),
        ({"model": Warming(), "variables": ["t2m", "msl"]}, MissingVariableError, "forecast msl"),
    ],
)
def test_bad_options_are_explained(model, state, options, error, message):
    with pytest.raises(error, match=message):
        state.ews.forecast(**{"steps": 1, "model": model, **options})


def test_repeated_times_are_refused(state):
    with pytest.raises(IntervalError, match="drop_duplicates"):
        state.isel(time=[1, 1]).ews.forecast(1, model=Warming())


def test_a_plug_in_that_breaks_the_contract_is_named(state):
    class Erratic(xd.Forecaster):
        def rollout(self, start, run):
            yield start[["t2m"]]

    with pytest.raises(ModelError, match="Erratic gave nothing at step 2"):
        state.ews.forecast(2, model=Erratic())

    class Shrinking(xd.Forecaster):
        def rollout(self, start, run):
            return (start[["t2m"]].isel(lat=slice(rows)) for rows in (3, 1))

    with pytest.raises(ModelError, match="same variables and grid"):
        state.ews.forecast(2, model=Shrinking())


def test_a_selected_member_keeps_its_label_and_its_noise(model, state):
    pair = state.expand_dims(member=["a", "b"])
    whole = pair.ews.forecast(1, model=model, members=2, seed=0)
    alone = pair.sel(member="b").ews.forecast(1, model=model, members=2, seed=0)
    np.testing.assert_array_equal(alone.t2m, whole.t2m[2:])
    assert not np.allclose(whole.t2m[:2], whole.t2m[2:])
    assert pair.sel(member="b").ews.forecast(1, model=model).member == "b"
