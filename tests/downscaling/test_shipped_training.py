"""The script that trains the shipped weights sees what ``downscale`` does."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch

import xdownscale as xd

CPU = torch.device("cpu")
PARTS = [("temperature", "t2m"), ("dew", "d2m"), ("wind", "si10")]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("train_surface")


@pytest.fixture(scope="module")
def sample():
    return xd.load_sample("north-italy-arome").isel(time=[0, 2], lat=slice(48), lon=slice(96))


@pytest.mark.parametrize(("kind", "name"), PARTS)
def test_a_batch_gives_the_error_of_downscale(kind, name, script, sample):
    fine, part = sample[[name, "elevation"]], getattr(xd.load_model("terrain").network, kind)
    batch = script.validation_batch(script.Source.of(fine), CPU)
    with torch.no_grad():
        found = script.guesses(part, batch)["best"] - batch.truth[0]
    expected = xd.downscale(xd.coarsen(fine, 8), fine["elevation"])[name] - fine[name]
    assert float(found.std()) == pytest.approx(float(expected.std()), rel=0.02)


@pytest.mark.parametrize(("kind", "name"), PARTS)
def test_drawn_batches_have_finite_gradients(kind, name, script, sample):
    part = getattr(xd.load_model("terrain").network, kind)
    pool = script.Pool([script.Source.of(sample[[name, "elevation"]])], CPU)
    rng = np.random.default_rng(0)
    sum(script.loss(part, script.draw(rng, pool, part, 3000)) for _ in range(3)).backward()
    assert 0 < part.maps.first.weight.grad.abs().sum() < np.inf
