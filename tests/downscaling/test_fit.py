from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import xdownscale as xd
from tests.grids_for_tests import mountains, rough
from xdownscale import errors
from xdownscale.downscaling import training_data
from xdownscale.models.storage import read_tensors, write_tensors

RELEASED = Path(__file__).parents[1] / "stored" / "format-1" / "terrain.safetensors"


@pytest.fixture(scope="module")
def region():
    """A made-up record in which some points are always warmer, for no reason in the terrain."""
    record = mountains(32, 32, times=30)
    return record.assign(t2m=record["t2m"] + rough((32, 32), 1, 9))


@pytest.fixture(scope="module")
def fitted(region):
    return xd.load_model("terrain").fit(None, region.isel(time=slice(24)), factor=4, max_steps=100)


def error(model, coarse, truth, name="t2m"):
    result = xd.downscale(coarse, truth["elevation"], model=model)
    return float(np.sqrt(((result[name] - truth[name]) ** 2).mean()))


@pytest.mark.parametrize("factor", [4, 8])
def test_a_fit_learns_the_regions_own_points_for_any_coarse_grid(factor, fitted, region):
    later = region.isel(time=slice(24, None))
    coarse = xd.coarsen(later, factor)
    assert error(fitted, coarse, later) < 0.8 * error("terrain", coarse, later)
    assert fitted.history["validation"][-1] < fitted.history["validation"][0]


def test_a_fitted_model_serves_part_of_its_region_and_refuses_another(fitted, region):
    coarse, dem = xd.coarsen(region, 4), region["elevation"]
    whole, part = (xd.downscale(coarse, x, model=fitted)["t2m"] for x in (dem, dem[8:, 4:][::-1]))
    assert abs(part - whole).mean() < 0.1
    with pytest.raises(errors.GridError, match="learned the points of one region"):
        xd.downscale(coarse, dem.assign_coords(lon=dem["lon"] + 0.01), model=fitted)


def test_saved_models_give_identical_output(fitted, region, tmp_path):
    fitted.save(tmp_path / "region.safetensors")
    coarse, dem = xd.coarsen(region, 4), region["elevation"]
    first, second = (
        xd.downscale(coarse, dem, model=m) for m in (fitted, tmp_path / "region.safetensors")
    )
    xr.testing.assert_identical(first, second)


def test_true_pairs_teach_the_inputs_bias_and_turn_conserving_off(region):
    biased = xd.coarsen(region, 4)
    biased["t2m"] = biased["t2m"] + 1.5
    early, late = {"time": slice(24)}, {"time": slice(24, None)}
    model = xd.load_model("terrain").fit(biased.isel(early), region, max_steps=60)
    assert not model.conserves
    assert error(model, biased.isel(late), region.isel(late)) < 0.6 * error(
        "terrain", biased.isel(late), region.isel(late)
    )


def test_eteps_fine_tuning_freezes_the_first_layers_and_trains_both_networks(region):
    model = xd.ETEPS(width=8, blocks=1).fit(None, region, factor=4, max_steps=12)
    before = {name: value.copy() for name, value in model.state().items()}
    biased = xd.coarsen(region, 4)
    biased["t2m"] = biased["t2m"] + 1.5
    model.fit(biased, region, max_steps=12, accumulate=2, mixed_precision=True)
    moved = {
        ".".join(k.split(".")[1:3]) for k, v in model.state().items() if (v != before[k]).any()
    }
    assert {"generator.merge", "generator.last", "discriminator.0"} <= moved
    assert not {"generator.first", "generator.blocks"} & moved


def test_times_of_disagreement_about_rain_teach_nothing(region):
    rain = region[["tp", "elevation"]]
    unrelated = xd.coarsen(rain.assign(tp=rain["tp"] * 0), 4)
    for least, moves in ((0.0, True), (0.5, False)):
        layer = torch.nn.Conv2d(3, 2, 1)
        torch.nn.init.constant_(layer.bias, 0.01)
        torch.nn.init.zeros_(layer.weight)
        xd.TorchDownscaler(layer, reach=0).fit(unrelated, rain, max_steps=10, min_agreement=least)
        assert (layer.bias[1].item() != pytest.approx(0.01)) is moves


def test_a_users_module_trains_and_loads_with_its_code(region, tmp_path):
    def module():
        layer = torch.nn.Conv2d(3, 2, 3, padding=1)
        torch.nn.init.constant_(layer.weight, 0.5)
        return layer

    region = region[["t2m", "elevation"]]
    coarse = xd.coarsen(region, 4)
    model = xd.TorchDownscaler(module(), reach=1)
    untrained = error(model, coarse, region)
    model.fit(None, region, factor=4, max_steps=40, learning_rate=0.03, loss="mae")
    assert error(model, coarse, region) < 0.8 * untrained
    model.save(tmp_path / "own.safetensors")
    with pytest.raises(errors.ModelError, match="module="):
        xd.load_model(tmp_path / "own.safetensors")
    loaded = xd.load_model(tmp_path / "own.safetensors", module=module())
    assert error(loaded, coarse, region) == error(model, coarse, region)
    with pytest.raises(errors.ModelError, match="Pad its convolutions"):
        error(xd.TorchDownscaler(torch.nn.Conv2d(3, 2, 3), reach=1), coarse, region)


@pytest.mark.parametrize("factor", [4, (3, 6)])
def test_lazy_data_with_gaps_trains_to_the_same_weights(factor, region, monkeypatch):
    gappy = region.assign(t2m=region["t2m"].where(rough((30, 32, 32), 2, 5) < 1))
    options = {"factor": factor, "max_steps": 3, "seed": 3}
    in_memory = xd.TerrainDownscaler().fit(None, gappy, **options)
    assert np.isfinite(in_memory.history["training"][-1])
    monkeypatch.setattr(training_data, "IN_MEMORY", 0)
    lazy = xd.TerrainDownscaler().fit(None, gappy.chunk(time=10), **options)
    np.testing.assert_allclose(lazy.history["training"], in_memory.history["training"], rtol=1e-4)


def test_times_after_the_validation_period_are_never_read(region):
    spoiled = region.copy(deep=True)
    spoiled["t2m"][24:] = 250 + 20 * rough((6, 32, 32), 1, 3).clip(-2, 2)
    period = slice(str(region["time"].values[18]), str(region["time"].values[23]))
    options = {"factor": 4, "max_steps": 3, "validation": period}
    first, second = (xd.TerrainDownscaler().fit(None, x, **options) for x in (region, spoiled))
    assert first.fingerprint() == second.fingerprint()
    xr.testing.assert_equal(first.history.drop_vars("seconds"), second.history.drop_vars("seconds"))


def test_a_model_refuses_what_it_never_learned(region):
    model = xd.TerrainDownscaler().fit(None, region[["t2m", "elevation"]], max_steps=1)
    with pytest.raises(errors.ModelError, match=r"never trained on \['tp'\]"):
        xd.downscale(xd.coarsen(region, 8), region["elevation"], model=model)


def test_bad_requests_are_explained(region):
    cases = [
        ({"epochs": 3}, errors.InputError, "no option 'epochs'"),
        ({"freeze": ["rian"]}, errors.ModelError, "Did you mean 'rain'"),
        ({"loss": "rmse"}, errors.InputError, "Unknown loss"),
        ({"validation": "2030"}, errors.IntervalError, "choose other dates"),
    ]
    for options, kind, message in cases:
        with pytest.raises(kind, match=message):
            xd.TerrainDownscaler().fit(None, region, **options)


def test_learning_temperature_leaves_the_rain_as_it_was(region):
    model = xd.load_model("terrain")
    model.fit(None, region[["t2m", "elevation"]], factor=4, max_steps=10, local=False)
    before, after = (
        xd.coarsen(region, 4).ews.downscale(region, model=m) for m in ("terrain", model)
    )
    assert abs(after["t2m"] - before["t2m"]).max() > 0.01
    assert before["tp"].max() > 0
    np.testing.assert_array_equal(after["tp"], before["tp"])


def test_freezing_the_maps_holds_those_of_every_part(region):
    model = xd.load_model("terrain")
    before = {name: value.copy() for name, value in model.state().items()}
    model.fit(None, region, factor=4, max_steps=10, local=False, freeze="maps")
    moved = [name for name, value in model.state().items() if (value != before[name]).any()]
    assert "network.temperature.field.weights.weight" in moved
    assert not [name for name in moved if ".maps." in name]


def test_a_checkpoint_of_the_released_network_resumes(region, tmp_path):
    path = tmp_path / "fit.checkpoint"
    options = {"factor": 4, "local": False, "checkpoint": path, "max_steps": 1}
    xd.TerrainDownscaler().fit(None, region, **options)
    released = {
        f"{part}/{name.removeprefix('network.')}": value
        for name, value in read_tensors(RELEASED)[0].items()
        for part in ("live", "mean", "best")
        if name.startswith("network.") and ".local." not in name
    }
    write_tensors(path, released, read_tensors(path)[1])
    resumed, expected = (
        x.state()
        for x in (xd.TerrainDownscaler().fit(None, region, **options), xd.load_model(RELEASED))
    )
    for name in (name for name in resumed if name.startswith("network.")):
        np.testing.assert_array_equal(resumed[name], expected[name])
    further = xd.TerrainDownscaler().fit(None, region, **options | {"max_steps": 2})
    assert np.isfinite(further.history["training"][-1])
