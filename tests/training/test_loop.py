import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import xdownscale as xd
from tests import every_model
from tests.grids_for_tests import hours
from xdownscale.errors import ModelError
from xdownscale.training import loop
from xdownscale.training import options as training_options
from xdownscale.training.loop import Task, seeded, train
from xdownscale.training.losses import fair_crps, find_loss, masked_mean
from xdownscale.training.objectives import Objective
from xdownscale.training.split import split_times

Options = partial(training_options.Options, device="cpu")


def line(*, validation_slope=3.0, killed_at=None):
    """Learn y = 3 x, through dropout so that torch's own random state matters."""
    with seeded(0):
        network = torch.nn.Sequential(torch.nn.Dropout(0.01), torch.nn.Linear(1, 1, bias=False))
    draws = []

    def sample(rng, spent):
        draws.append(spent)
        if len(draws) == killed_at:
            raise KeyboardInterrupt
        return torch.tensor(rng.normal(size=(16, 1)), dtype=torch.float32)

    def validate():
        return (network(torch.ones(1)) - validation_slope).square().item()

    groups = [{"params": network.parameters(), "lr": 0.1}]
    goal = Objective("training", lambda x: (network(x) - 3 * x).square().mean(), groups)
    return Task(network, [goal], sample, validate)


def slope(task):
    return task.network[1].weight.item()


def test_training_converges_and_leaves_the_global_random_state_alone():
    task, state = line(), torch.random.get_rng_state()
    history = train(task, Options(max_steps=300))
    assert slope(task) == pytest.approx(3, abs=0.02)
    assert (torch.random.get_rng_state() == state).all()
    assert history["step"].values[-1] <= 300


def test_it_stops_early_and_keeps_the_best_weights():
    task = line(validation_slope=-5)
    start = slope(task)
    history = train(task, Options(max_steps=300, patience=3))
    assert (history["step"].values[-1], history.attrs["best_step"], slope(task)) == (30, 0, start)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    whole, resumed = line(), line()
    expected = train(whole, Options(max_steps=60))
    options = {"max_steps": 60, "checkpoint": tmp_path / "run.safetensors"}
    with pytest.raises(KeyboardInterrupt):
        train(line(killed_at=35), Options(**options))
    history = train(resumed, Options(**options))
    assert slope(resumed) == slope(whole)
    assert_allclose(history["training"], expected["training"])
    with pytest.raises(ModelError, match="not a checkpoint of this training"):
        train(line(), Options(**options, seed=1))


def test_gradients_that_are_not_finite_stop_the_run_with_an_error():
    task = line()
    task.objectives[0].loss = lambda x: (0 * task.network(x)).sqrt().mean()
    with pytest.raises(ModelError, match="not finite"):
        train(task, Options(max_steps=100, patience=None))


def test_the_time_budget_ends_the_run(monkeypatch):
    task, clock = line(), [0.0]
    draw = task.sample

    def slow(rng, spent):
        clock[0] += 7
        return draw(rng, spent)

    task.sample = slow
    options = Options(max_time="10min", patience=None)
    monkeypatch.setattr(loop.time, "monotonic", lambda: options.started + clock[0])
    assert train(task, options)["step"].values[-1] == 86  # the first past 600 s


def test_two_processes_under_torchrun_end_with_one_model(tmp_path):
    script = tmp_path / "fit.py"
    script.write_text(
        "import os, sys, xdownscale as xd\n"
        "fine = xd.load_sample('florence')\n"
        "model = xd.TerrainDownscaler().fit(None, fine, max_steps=10, device='cpu')\n"
        "model.save(f\"{sys.argv[1]}/{os.environ['RANK']}.safetensors\")\n"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, *local, script, tmp_path], check=True, timeout=300)
    first, second = (xd.load_model(tmp_path / f"{rank}.safetensors") for rank in (0, 1))
    alone = xd.TerrainDownscaler().fit(None, xd.load_sample("florence"), max_steps=10, device="cpu")
    assert first.fingerprint() == second.fingerprint() != alone.fingerprint()


@pytest.mark.parametrize(
    ("validation", "past", "held"),
    [
        (0.25, [0, 1, 2, 3], [4]),
        ("2023-05-18", [0, 1, 2], [3, 4]),
        (slice("2023-05-17", "2023-05-18"), [0], [1, 2, 3]),
    ],
)
def test_the_split_is_chronological_and_keeps_equal_times_together(validation, past, held):
    stamps = hours(4, 24, "2023-05-16").values[[0, 1, 1, 2, 3]]
    assert [part.tolist() for part in split_times(stamps, validation)] == [past, held]


def test_losses_by_hand():
    predicted = torch.tensor([1.0, 2, 3], requires_grad=True)
    loss = masked_mean(find_loss("mse"), predicted, torch.tensor([0.0, np.nan, 1]))
    loss.backward()
    assert (loss.item(), predicted.grad.tolist()) == (2.5, [1, 0, 2])
    # A mean error of 2, less half the mean gap of 16 / 6 between distinct members.
    assert fair_crps(torch.tensor([0.0, 0, 4, 4]), torch.tensor(0.0)).item() == pytest.approx(2 / 3)


@pytest.mark.parametrize("name", every_model.NETWORKS)
def test_every_network_resumes_to_the_weights_of_an_unbroken_run(name, tmp_path, monkeypatch):
    whole = every_model.fit(name)
    every_model.interrupt(name, monkeypatch, checkpoint=tmp_path / "run")
    resumed = every_model.fit(name, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(resumed.history["validation"], whole.history["validation"])
    assert resumed.fingerprint() == whole.fingerprint()
