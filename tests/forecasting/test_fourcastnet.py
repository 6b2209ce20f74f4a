import re

import numpy as np
import pytest
import torch
import xarray as xr

import xdownscale as xd
from tests.forecasting import reference
from xdownscale.errors import GridError, InputError, MissingVariableError, ModelError, UnitsError


def channel(result, name):
    """A channel of a forecast, by its published name."""
    if re.fullmatch(r"[uv]\d+m", name):
        return result[name[:-1]]
    return result[name] if name in result else result[name[0]].sel(level=int(name[1:]))


def column(values):
    return np.reshape(values, (-1, 1, 1))


@pytest.mark.parametrize(
    ("count", "files", "options"),
    [
        (20, "backbone.ckpt means.npy stds.npy precip.ckpt", {}),
        (20, "backbone.ckpt means.npy stds.npy rain.zip", {}),
        (26, "fcn.mdlus means26.npy stds26.npy rain.zip", {}),
        (
            26,
            "fcn.mdlus means26.npy stds26.npy precip.ckpt",
            {"precipitation_means": "means.npy", "precipitation_stds": "stds.npy"},
        ),
    ],
)
def test_three_steps_match_the_numpy_reference(tiny, state, count, files, options):
    model = xd.FourCastNet.from_files(
        *(tiny.folder / name for name in files.split()),
        **{key: tiny.folder / name for key, name in options.items()},
    )
    result = state.ews.forecast(3, model=model, variables="all")
    means, stds = column(tiny.means[count]), column(tiny.stds[count])
    fields = state[tiny.names[:count]].to_dataarray().values[:, -1, :24]
    for step in range(3):
        for_rain = (fields[:20] - column(tiny.means[20])) / column(tiny.stds[20])
        found = np.log1p(result.tp[step] / 0.01)
        np.testing.assert_allclose(found, reference.log_rain(tiny.rain, for_rain), atol=1e-4)
        expected = reference.backbone(tiny.weights[count], (fields - means) / stds)
        found = np.array([channel(result, name)[step] for name in tiny.names[:count]])
        np.testing.assert_allclose((found - means) / stds, expected, atol=1e-4)
        fields = expected * stds + means


@pytest.mark.parametrize(
    ("folder", "backbone", "rain"),
    [
        ("fcn20", "backbone.ckpt", "fcn20/precip.ckpt"),
        ("fcn20", "backbone.ckpt", "precipitation_afno.zip"),
        ("fcn26", "fcn.mdlus", "precipitation_afno.zip"),
        ("fcn26", "fcn_zip_format.mdlus", "precipitation_afno.zip"),
    ],
)
def test_four_steps_match_nvidias_code(data_dir, folder, backbone, rain):
    root = data_dir / "fourcastnet"
    files = [root / folder / name for name in (backbone, "global_means.npy", "global_stds.npy")]
    model = xd.FourCastNet.from_files(*files, root / rain)
    start = xr.load_dataset(root / "input.nc")
    result = start.ews.forecast(5, model=model, init_time="2018-10-07", variables="all")
    expected = xr.load_dataset(root / folder / "expected.nc")
    np.testing.assert_array_equal(result.lat, expected.lat)
    names = [name for name in start if name in expected]
    assert len(names) == int(folder[-2:])
    for name, std in zip(names, np.load(files[2]).ravel(), strict=False):
        assert np.abs(channel(result, name)[:4].values - expected[name].values).max() < 1e-4 * std
    metres = np.concatenate([[expected.tp_initial], expected.tp])
    assert np.abs(np.log1p(result.tp.values / 0.01) - np.log1p(metres / 1e-5)).max() < 1e-4


def test_rain_falls_in_the_six_hours_after_its_state(model, state, monkeypatch):
    """The backbone is a clock in the first channel; the rain head gives 1 + lead / 6 mm."""
    state["u10m"][:] = 0.5  # the channel's mean
    monkeypatch.setattr(model.backbone, "forward", lambda x: x + 1)
    monkeypatch.setattr(model.precipitation, "forward", lambda x: torch.log1p(100 + 100 * x[:, :1]))
    rain = state.ews.forecast(2, model=model).tp.isel(lat=3, lon=4)
    np.testing.assert_allclose(rain, [1, 2], rtol=1e-6)
    np.testing.assert_array_equal(rain.lead_time / np.timedelta64(1, "h"), [6, 12])
    np.testing.assert_array_equal([rain.tp_start, rain.tp_end], [[-6, -6], [0, 0]])


def test_shuffled_variables_come_back_by_name_in_their_units(model, state, tiny, monkeypatch):
    monkeypatch.setattr(model.backbone, "forward", lambda x: x)
    state["t2m"][:] = 290
    result = state[sorted(tiny.names)].ews.forecast(1, model=model, variables="all")
    np.testing.assert_allclose(result.t2m, 290, rtol=1e-7)
    for name in tiny.names[:20]:
        found = channel(result, name)
        np.testing.assert_allclose(found[0], state[name][-1, :24], rtol=1e-6, atol=1e-3)
        assert found.units == state[name].units


def on_levels(state):
    """As the Climate Data Store delivers it, with a level and a variable that are not needed."""
    levels = [1000.0, 850, 700, 500, 50]
    data = state[["t2m", "sp", "msl", "tcwv", "u10m", "v10m"]].rename(u10m="u10", v10m="v10")
    for name in "tuvzr":
        layers = [state.get(f"{name}{level:g}", state[f"{name}500"]) for level in levels]
        data[name] = xr.concat(layers, xr.DataArray(levels, dims="pressure_level"))
    data["tp"] = state.t2m.assign_attrs(units="furlongs")
    return data.rename(time="valid_time", lat="latitude", lon="longitude")


def other_units(state):
    return state.assign(
        t2m=(state.t2m.astype(float) - 273.15).assign_attrs(units="degC"),
        msl=(state.msl.astype(float) / 100).assign_attrs(units="hPa"),
        z500=(state.z500.astype(float) / 9.80665).assign_attrs(units="gpm"),
    )


FORMS = {
    "levels": on_levels,
    "lazy levels": lambda s: on_levels(s).chunk(latitude=7),
    "no south pole": lambda s: s.isel(lat=slice(-1)),
    "south first": lambda s: s.sortby("lat"),
    "from 180 W": lambda s: s.assign_coords(lon=(s.lon + 180) % 360 - 180).sortby("lon"),
    "transposed": lambda s: s.transpose("lon", "time", "lat"),
    "float32 labels": lambda s: s.assign_coords(lat=s.lat.astype("f4") + 1e-5),
    "other units": other_units,
    "latest first": lambda s: s.isel(time=[1, 0]),
    "one state": lambda s: s.isel(time=-1),
    "as from GRIB": lambda s: s.assign_coords(step=np.timedelta64(0, "ns"), number=0),
    "dates beside their dimension": lambda s: s.swap_dims(time="record"),
    "spare dimension": lambda s: s.expand_dims("experiment"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_input_does_not_matter(model, state, form):
    data = FORMS[form](state)
    before = data.copy(deep=True)
    found = data.ews.forecast(2, model=model)
    xr.testing.assert_allclose(found, state.ews.forecast(2, model=model), rtol=1e-5, atol=2e-3)
    xr.testing.assert_identical(data, before)


@pytest.mark.parametrize("arrange", [on_levels, None])
def test_specific_humidity_stands_in_for_relative(model, state, monkeypatch, arrange):
    monkeypatch.setattr(model.backbone, "forward", lambda x: x)
    state["t850"][:], state["t500"][:] = 285, 240
    state["r850"][:], state["r500"][:] = 0.007, 0.0002
    state.r850.attrs["units"] = state.r500.attrs["units"] = "kg kg-1"
    data = arrange(state).rename(r="q") if arrange else state.rename(r850="q850", r500="q500")
    humidity = data.ews.forecast(1, model=model, variables="r").r.isel(lat=0, lon=0, lead_time=0)
    np.testing.assert_allclose(humidity.sel(level=[850, 500]), [68.663, 59.071], atol=2e-3)


def test_the_surface_height_is_the_inputs_or_else_derived(model, state):
    state["sp"][:] = 85000
    derived = state.ews.forecast(1, model=model).elevation
    assert derived.dims == ("lat", "lon")
    np.testing.assert_allclose(derived, state.z850[-1, :24] / 9.80665, rtol=1e-6)
    ground = xr.full_like(state.t2m, 9806.65).assign_attrs(units="m2 s-2").where(state.lon > 0)
    stated = state.assign(geopotential_at_surface=ground).ews.forecast(1, model=model).elevation
    np.testing.assert_allclose(stated[:, 1:], 1000, rtol=1e-6)
    np.testing.assert_array_equal(stated[:, 0], derived[:, 0])


def test_the_rain_network_runs_only_for_rain(model, state):
    calls = []
    model.precipitation.register_forward_hook(lambda *_: calls.append(1))
    assert list(state.ews.forecast(2, model=model, variables="t2m")) == ["t2m"]
    assert not calls
    assert list(state.ews.forecast(2, model=model)) == ["t2m", "tp", "elevation"]
    assert len(calls) == 2


def test_a_model_without_a_rain_network(tiny, state):
    files = (tiny.folder / name for name in ("backbone.ckpt", "means.npy", "stds.npy"))
    model = xd.FourCastNet.from_files(*files)
    assert list(state.ews.forecast(1, model=model)) == ["t2m", "elevation"]
    with pytest.raises(MissingVariableError, match="precipitation network"):
        state.ews.forecast(1, model=model, variables="tp")


def test_members_get_the_papers_noise_once(model, state, monkeypatch):
    single = state.ews.forecast(1, model=model)
    monkeypatch.setattr(model.backbone, "forward", lambda x: x)
    result = state.ews.forecast(2, model=model, members=8, seed=1)
    noise = (result.t2m - state.t2m[-1]) / 10
    assert noise.std() == pytest.approx(0.3, rel=0.03)
    assert abs(np.corrcoef(noise[0].values.ravel(), noise[1].values.ravel())[0, 1]) < 0.1
    np.testing.assert_array_equal(noise[:, 0], noise[:, 1])
    np.testing.assert_array_equal(result.tp[3, 0], single.tp[0])
    assert (result.tp[3, 1] != result.tp[4, 1]).any()
    np.testing.assert_array_equal(result.elevation, single.elevation)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda s: s.drop_vars(["z50", "tcwv"]), MissingVariableError, "needs z50, tcwv, which"),
        (lambda s: s.drop_vars("r500"), MissingVariableError, r"needs r500 \(or q and t"),
        (lambda s: on_levels(s).drop_sel(pressure_level=50), MissingVariableError, "needs z50,"),
        (lambda s: s.t2m, MissingVariableError, "persistence"),
        (lambda s: s.isel(lon=slice(20)), GridError, r"24 x 48.*25 x 20.*persistence"),
        (lambda s: s.isel(lat=slice(1, None)), GridError, "whole globe"),
        (lambda s: s.assign_coords(lon=s.lon + 3.75), GridError, r"regrid\(model.grid\)"),
        (lambda s: s.assign(sp=s.sp.assign_attrs(units="bananas")), UnitsError, "'sp'.*bananas"),
        (lambda s: s.assign(sp=s.sp.copy(data=s.sp / 100)), UnitsError, "'sp' runs from"),
        (lambda s: s.assign(sp=s.sp.where(s.lon != 0)), InputError, "'sp' is missing at 24 of"),
        (lambda s: s.expand_dims(experiment=2), InputError, "Select one"),
    ],
)
def test_unusable_input_is_explained(model, state, change, error, message):
    with pytest.raises(error, match=message):
        change(state).ews.forecast(1, model=model)


def test_the_remedy_for_a_wrong_grid_works(model, state):
    shifted = state.assign_coords(lon=state.lon + 3.75)
    assert np.isfinite(shifted.ews.regrid(model.grid).ews.forecast(1, model=model).t2m).all()


def test_a_start_from_means_warns(model, state):
    state.t2m.attrs["cell_methods"] = "time: mean"
    with pytest.warns(UserWarning, match="starts from an instant"):
        state.ews.forecast(1, model=model)


@pytest.mark.parametrize(
    ("files", "error", "message"),
    [
        ("backbone.ckpt stds.npy means.npy", ModelError, "global_means.npy first"),
        ("fcn.mdlus means.npy stds.npy", ModelError, "21 values.*26 channels"),
        ("fcn.mdlus means26.npy stds26.npy precip.ckpt", ModelError, "precipitation_means="),
        ("absent.ckpt means.npy stds.npy", FileNotFoundError, "absent.ckpt"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(tiny, files, error, message):
    with pytest.raises(error, match=message):
        xd.FourCastNet.from_files(*(tiny.folder / name for name in files.split()))


def test_a_model_without_weights_neither_runs_nor_saves(state, tmp_path):
    with pytest.raises(ModelError, match="no weights"):
        state.ews.forecast(1, model=xd.FourCastNet())
    with pytest.raises(ModelError, match="no weights"):
        xd.FourCastNet().save(tmp_path / "model")


def test_a_saved_model_gives_the_same_forecast(model, state, tmp_path):
    model.save(tmp_path / "model.safetensors")
    found = state.ews.forecast(2, model=tmp_path / "model.safetensors")
    xr.testing.assert_identical(found, state.ews.forecast(2, model=model))
    assert re.search(r"forecast with FourCastNet \(weights [0-9a-f]{12}\)", found.history)
    loaded = xd.load_model(tmp_path / "model.safetensors", perturbation=0.1)
    assert loaded.perturbation == 0.1
    assert loaded.provenance["files"]["backbone"] == "backbone.ckpt"
    with pytest.raises(ModelError, match="stray"):
        loaded.restore(model.state() | {"stray": np.zeros(1)})


def test_working_a_step_ahead_as_on_a_gpu_changes_nothing(model, state, monkeypatch):
    expected, passes = state.ews.forecast(3, model=model, members=2, seed=0), []
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    with model.backbone.register_forward_hook(lambda *_: passes.append(None)):
        xr.testing.assert_equal(state.ews.forecast(3, model=model, members=2, seed=0), expected)
    assert len(passes) == 2 * 3
