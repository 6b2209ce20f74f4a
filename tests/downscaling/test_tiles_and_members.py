import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose

import xdownscale as xd
from tests.grids_for_tests import block_means, field, hours, mountains, tilted
from xdownscale.downscaling import kept_maps
from xdownscale.networks.terrain_maps import TerrainMaps


def own_network():
    generator = torch.Generator().manual_seed(0)
    layers = [
        torch.nn.Conv2d(3, 4, 5, padding=2),
        torch.nn.Tanh(),
        torch.nn.Conv2d(4, 2, 5, padding=2),
    ]
    network = torch.nn.Sequential(*layers)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.1, generator=generator)
    return xd.TorchDownscaler(network, reach=4)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("terrain", {}),
        ("terrain", {"members": 2, "seed": 1}),
        ("eteps", {}),
        ("bicubic", {"conserve": True}),
        (own_network(), {}),
    ],
)
def test_tiled_equals_whole(model, options):
    fine = mountains(240, 80, times=1)
    coarse = xd.regrid(fine, 0.03125 * 4.3)
    coarse["t2m"][0, 20:23, 5] = np.nan
    dem = fine["elevation"].where(fine["elevation"] < 1500)
    whole, tiled = (xd.downscale(coarse, dem, model=model, tile=t, **options) for t in (999, 41))
    for name in ("t2m", "tp"):
        assert_allclose(tiled[name], whole[name], atol=1e-3)


def test_tiled_equals_whole_on_a_turned_grid_and_in_stages():
    coarse = xd.coarsen(mountains(128, 128, south=43, west=8, times=1), 8)
    heights = mountains(200, 160)["elevation"].values
    for step in (0.015, 0.004):
        dem = tilted(200, 160, step).assign(elevation=(("y", "x"), heights))
        whole, tiled = (xd.downscale(coarse, dem, tile=t, members=1, seed=0) for t in (999, 70))
        xr.testing.assert_allclose(tiled, whole, atol=1e-3)


@pytest.mark.parametrize("members", [None, 3])
def test_any_chunking_gives_the_values_of_memory(members, coarse, fine):
    options = {"members": members, "seed": 2}
    lazy = xd.downscale(coarse.chunk(time=2, lat=3), fine["elevation"], **options)
    assert lazy["tp"].chunks is not None
    xr.testing.assert_allclose(lazy, xd.downscale(coarse, fine["elevation"], **options), atol=1e-3)


@pytest.fixture
def readings(monkeypatch):
    """A list that grows whenever maps are drawn from the terrain. None is kept from other tests."""
    calls, forward = [], TerrainMaps.forward
    monkeypatch.setattr(TerrainMaps, "forward", lambda *x: calls.append(1) or forward(*x))
    monkeypatch.setattr(kept_maps, "_KEPT", {})
    return calls


def test_the_terrain_is_read_once_for_all_chunks(coarse, fine, readings, monkeypatch):
    monkeypatch.setattr(kept_maps, "_MOST_BYTES", 0)
    xd.downscale(coarse.chunk(time=1), fine["elevation"]).compute(scheduler="synchronous")
    assert len(readings) == 2  # once for temperature, and once for rain
    assert not kept_maps._KEPT


def test_the_terrain_is_read_once_for_all_calls(coarse, fine, readings):
    first, second = (xd.downscale(coarse, fine["elevation"].copy()) for _ in range(2))
    assert len(readings) == 2
    xr.testing.assert_identical(first, second)


@pytest.mark.parametrize("edited", ["height", "land", "temperature.maps", "maps", "rain"])
def test_kept_maps_do_not_outlive_an_edit_in_place(edited, readings):
    dem = mountains(48, 40)["elevation"]
    coarse = xd.regrid(mountains(48, 40, times=1), 0.03125 * 4.3)
    model, land = xd.load_model("terrain"), xr.ones_like(dem).drop_attrs(deep=False)
    before = xd.downscale(coarse, dem, model=model, land=land)
    if edited == "height":
        dem.values[20, 20] += 300
    elif edited == "land":
        land.values[20, 20] = 0.6
    else:
        for weights in model.network.get_submodule(edited).parameters():
            weights.data *= 0.5
    after = xd.downscale(coarse, dem, model=model, land=land)
    kept_maps._KEPT.clear()
    xr.testing.assert_identical(after, xd.downscale(coarse, dem, model=model, land=land))
    assert not after[["t2m", "tp"]].equals(before[["t2m", "tp"]])


def test_the_maps_used_longest_ago_make_room(coarse, fine, readings, monkeypatch):
    dem = fine["elevation"]
    monkeypatch.setattr(kept_maps, "_MOST_BYTES", 150 * dem.size)  # for two terrains
    counts = []
    for lift in (0, 1, 0, 2, 0, 1):
        xd.downscale(coarse["t2m"][:1], dem.copy(data=dem.values + lift))
        counts.append(len(readings))
    assert counts == [1, 2, 2, 3, 3, 4]


def test_members_are_keyed_on_seed_member_time_and_position():
    fine = mountains(256, 40)
    coarse, dem = xd.coarsen(fine, 8), fine["elevation"]
    state = torch.random.get_rng_state()
    full = xd.downscale(coarse, dem, members=3, seed=7)
    part = xd.downscale(coarse.isel(time=[2]), dem[16:240], members=2, seed=7)
    near = {"member": [0, 1], "lat": dem["lat"][120:136]}
    xr.testing.assert_allclose(part.sel(near), full.isel(time=[2]).sel(near), atol=1e-3)
    other = xd.downscale(coarse, dem, members=3, seed=8)
    assert abs(other["t2m"] - full["t2m"]).mean() > 0.05
    assert (torch.random.get_rng_state() == state).all()


def test_members_differ_are_coherent_and_keep_each_cell(coarse, fine):
    members = xd.downscale(coarse, fine["elevation"], members=4, seed=0)
    assert "sub-grid" in members["member"].attrs["comment"]
    assert members["tp"].min() >= 0
    for name in ("t2m", "tp"):
        means = block_means(members[name].astype(float), 8)
        assert_allclose(means, coarse[name].broadcast_like(means), atol=5e-4)
        noise = (members[name][0] - members[name][1]).values
        assert noise.std() > 0.05
        assert np.corrcoef(noise[..., 1:].ravel(), noise[..., :-1].ravel())[0, 1] > 0.25


def test_each_member_of_the_input_gets_its_own(coarse, fine):
    offset = xr.DataArray([0, 20], {"member": [5, 9]})
    result = xd.downscale(
        (coarse["t2m"] + offset).rename("t2m"), fine["elevation"], members=2, seed=0
    )
    assert result["source_member"].values.tolist() == [5, 5, 9, 9]
    means = result.astype(float).mean(["time", "lat", "lon"])
    assert_allclose(means - means[0], [0, 0, 20, 20], atol=0.01)
    assert (result[2] - result[0]).std() > 0.05


@pytest.mark.parametrize("factor", [8, 48], ids=["one stage", "two stages"])
def test_members_come_in_opposite_pairs(factor):
    fine = mountains(144, 144, step=0.02, times=2)
    coarse, dem = xd.coarsen(fine, factor)["t2m"], fine["elevation"]
    noise = xd.downscale(coarse, dem, members=4, seed=0) - xd.downscale(coarse, dem)
    assert (abs(noise[0] + noise[1]).mean(["lat", "lon"]) < 0.3 * abs(noise[0]).mean()).all()
    assert (abs(noise[0] + noise[2]).mean(["lat", "lon"]) > abs(noise[0]).mean()).all()


@pytest.mark.parametrize("ratio", [8, 20, 30])
@pytest.mark.parametrize(("amount", "most"), [(2, 110), (20, 400)])
def test_a_lone_showers_members_have_peaks_that_real_rain_has(amount, most, ratio):
    """Our fine data has peaks of up to 88 mm in cells of 1 to 3, and 164 in cells of 10 to 30."""
    cells, points = (45 + (np.arange(5 * n) + 0.5) / (4 * n) for n in (1, ratio))
    rain = field(amount * np.pad([[1]], 2), cells, cells, "tp", time=hours(1))
    rain = xd.standardize(rain, accumulation="1h")
    members = xd.downscale(rain, field(200, points, points, "elevation"), members=20, seed=1)
    assert 5 * amount < members.max() < most
    assert_allclose(block_means(members.astype(float), ratio)[..., 2, 2], amount, rtol=1e-4)


def test_a_forecasts_members_in_finer_steps_do_not_depend_on_chunks():
    forecast = xd.load_sample("north-italy-gfs")[["t2m", "elevation"]].isel(lead_time=slice(4))
    forecast["d2m"] = (forecast["t2m"].drop_attrs(deep=False) - 0.3).assign_attrs(units="K")
    dem = mountains(24, 24)["elevation"]
    options = {"members": 2, "seed": 0, "step": "1h"}
    eager = xd.downscale(forecast, dem, **options)
    assert (eager["d2m"] == eager["t2m"]).any()
    lazy = xd.downscale(forecast.chunk(lead_time=2), dem, **options)
    xr.testing.assert_allclose(lazy, eager, atol=1e-3)


@pytest.mark.parametrize("model", ["terrain", "eteps"])
def test_working_in_strips_changes_nothing(model, monkeypatch):
    fine = mountains(320, 24, times=3)
    coarse, dem = xd.coarsen(fine, 8), fine["elevation"].where(fine["elevation"] < 1500)
    coarse["tp"].values *= 40  # so that the members' peaks are cut
    options = {"model": model} | ({"members": 3, "seed": 0} if model == "terrain" else {})
    monkeypatch.setattr("xdownscale.networks.pieces._VALUES_A_THREAD", 1 << 30)
    whole = xd.downscale(coarse, dem, **options)
    monkeypatch.setattr("xdownscale.networks.pieces._VALUES_A_THREAD", 1 << 11)
    monkeypatch.setattr("xdownscale.downscaling.tiling._VALUES", 1)
    monkeypatch.setattr("xdownscale.downscaling.tiling._FIELDS", 1)
    monkeypatch.setattr("xdownscale.networks.eteps._STRIP_POINTS", 1)
    xr.testing.assert_allclose(xd.downscale(coarse, dem, **options), whole, atol=1e-3)


@pytest.mark.parametrize("turned", [False, True])
def test_refining_the_steps_in_bands_changes_nothing(turned, monkeypatch):
    forecast = xd.load_sample("north-italy-gfs")[["t2m", "tp", "elevation"]]
    forecast, dem = forecast.isel(lead_time=slice(4)), mountains(23, 17)["elevation"]
    if turned:
        dem = tilted(23, 17, 0.03, centre=(44.5, 9.3)).assign(elevation=(("y", "x"), dem.values))
    options = {"members": 2, "seed": 0, "step": "2h", "calibrate": False}
    whole = xd.downscale(forecast, dem, **options)
    assert np.isfinite(whole["t2m"]).all()
    monkeypatch.setattr("xdownscale.downscaling.steps._BAND_VALUES", 200)
    monkeypatch.setattr("xdownscale.downscaling.steps._BAND_ROWS", 1)
    xr.testing.assert_allclose(xd.downscale(forecast, dem, **options), whole, atol=1e-3)
