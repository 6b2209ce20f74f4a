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


@networks
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_resumes_on_the_other_device(name, first, then, tmp_path, monkeypatch):
    every_model.interrupt(name, monkeypatch, device=first, checkpoint=tmp_path / "run")
    resumed = every_model.fit(name, device=then, checkpoint=tmp_path / "run").history
    whole = every_model.fit(name, device=first).history
    assert resumed["validation"][1] == whole["validation"][1]
    assert resumed["step"][2] == 20


def test_the_settings_of_pytorch_are_left_as_they_were():
    before = torch.backends.cudnn.allow_tf32, torch.are_deterministic_algorithms_enabled()
    every_model.apply(every_model.fit("eteps"), every_model.inputs())
    assert (torch.backends.cudnn.allow_tf32, torch.are_deterministic_algorithms_enabled()) == before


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
