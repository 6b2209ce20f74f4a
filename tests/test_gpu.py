"""Every network gives on a CUDA GPU what it gives on the CPU, and trains there."""

import numpy as np
import pytest
import torch
import xarray as xr

import xdownscale as xd
from tests import every_model
from tests.grids_for_tests import mountains

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
networks = pytest.mark.parametrize("name", every_model.NETWORKS)


def assert_same(found, expected):
    for name in expected.data_vars:
        np.testing.assert_allclose(found[name], expected[name], rtol=2e-6, atol=5e-4, err_msg=name)


@networks
def test_a_model_from_the_cpu_runs_on_the_gpu(name):
    model, data = every_model.fit(name, device="cpu"), every_model.inputs()
    on_cpu = every_model.apply(model, data, device="cpu")
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    assert_same(every_model.apply(model, data), on_cpu)
    assert torch.cuda.max_memory_allocated() > held


@networks
@pytest.mark.parametrize("mixed", [False, True])
def test_a_model_from_the_gpu_opens_and_runs_on_the_cpu(name, mixed, tmp_path):
    state = torch.cuda.get_rng_state()
    model, data = every_model.fit(name, mixed_precision=mixed), every_model.inputs()
    assert (torch.cuda.get_rng_state() == state).all()
    assert np.isfinite(model.history["validation"]).all()
    assert model.history["validation"][-1] != model.history["validation"][0]
    model.save(path := tmp_path / f"{name}.safetensors")
    on_cpu = every_model.apply(every_model.load(path), data, device="cpu")
    assert_same(every_model.apply(model, data), on_cpu)


def test_mixed_precision_trains_on_a_gpu_without_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))
    losses = every_model.fit("afno", mixed_precision=True).history["validation"]
    expected = every_model.fit("afno").history["validation"]
    assert expected[-1] < expected[0]
    assert abs(losses[-1] - expected[-1]) < 0.5 * (expected[0] - expected[-1])


@networks
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_resumes_on_the_other_device(name, first, then, tmp_path, monkeypatch):
    every_model.interrupt(name, monkeypatch, device=first, checkpoint=tmp_path / "run")
    resumed = every_model.fit(name, device=then, checkpoint=tmp_path / "run").history
    whole = every_model.fit(name, device=first).history
    assert resumed["validation"][1] == whole["validation"][1]
    assert resumed["step"][2] == 20


def test_the_settings_of_pytorch_are_left_as_they_were():
    def settings():
        flags = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
        return *flags, torch.are_deterministic_algorithms_enabled()

    before = settings()
    every_model.apply(every_model.fit("eteps"), every_model.inputs())
    every_model.apply(every_model.fitted("fourcastnet"), every_model.inputs(), precision="tf32")
    assert settings() == before


@pytest.mark.parametrize("name", ["fourcastnet", "afno"])
@pytest.mark.parametrize(("precision", "bits"), [("tf32", 10), ("bfloat16", 7), ("float16", 10)])
def test_each_precision_is_off_by_its_own_rounding(name, precision, bits):
    if precision != "float16" and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("the GPU is older than this arithmetic")
    model, data = every_model.fitted(name), every_model.inputs()
    exact, found = (every_model.apply(model, data, precision=p) for p in ("float32", precision))
    assert f"in {precision}" in found.attrs["history"]
    error = abs(found["t2m"] - exact["t2m"]).values.max() / exact["t2m"].values.std()
    assert error < 8 * 2.0**-bits


@pytest.mark.parametrize(
    "options", [{}, {"members": 3, "seed": 0}, {"model": "eteps"}], ids=["best", "members", "eteps"]
)
def test_shipped_weights_in_tiles_and_chunks(options):
    fine = mountains(240, 200, times=4)
    coarse, dem = xd.regrid(fine, 0.23), fine["elevation"]
    on_cpu = xd.downscale(coarse, dem, device="cpu", **options)
    whole = xd.downscale(coarse, dem, **options)
    assert_same(whole, on_cpu)
    assert_same(xd.downscale(coarse.chunk(time=1), dem, tile=90, **options).compute(), on_cpu)
    xr.testing.assert_equal(xd.downscale(coarse, dem, **options), whole)


def storm():
    """A coarse forecast of every quantity that has a network, and its fine terrain."""
    fine = mountains(96, 80, times=8)
    air = fine["t2m"].drop_attrs(deep=False)
    wind = (air - air.mean()).assign_attrs(units="m s-1")
    fine = fine.assign(u10=wind, v10=wind, d2m=(air - 4).assign_attrs(units="K"))
    fine["gust"] = (3 + 2 * abs(wind)).assign_attrs(units="m s-1")
    names = [name for name in fine.data_vars if name != "gust"]
    forecast = xd.forecast(xd.regrid(fine, 0.25), 6, model="persistence", variables=names)
    gust = xd.regrid(fine["gust"], 0.25).values[:6]
    return forecast.assign(gust=(forecast["u10"].dims, gust, wind.attrs)), fine["elevation"]


@pytest.mark.parametrize(
    "options",
    [{}, {"step": "1h"}, {"members": 3, "seed": 0}, {"members": 2, "seed": 0, "step": "2h"}],
    ids=["best", "hourly", "calibrated", "calibrated in steps"],
)
def test_every_quantity_of_a_forecast(options):
    coarse, dem = storm()
    on_cpu = xd.downscale(coarse, dem, device="cpu", **options)
    assert {"t2m", "tp", "u10", "v10", "gust", "d2m"} <= set(on_cpu)
    assert np.isfinite(on_cpu["d2m"]).all()
    assert_same(xd.downscale(coarse, dem, **options), on_cpu)
    assert_same(xd.downscale(coarse.chunk(lead_time=2), dem, tile=50, **options).compute(), on_cpu)
