"""How every forecaster is trained: on rollouts of one step or more, with an area-weighted loss."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from xdownscale.errors import InputError
from xdownscale.forecasting.series import StateSeries
from xdownscale.forecasting.starts import date_label
from xdownscale.grids.grid import Grid
from xdownscale.models.scaler import Scaler
from xdownscale.networks.kernels import recomputed
from xdownscale.training.loop import Task, train
from xdownscale.training.losses import Loss, masked_mean
from xdownscale.training.objectives import Objective
from xdownscale.training.optimizers import SOAP
from xdownscale.training.options import Options
from xdownscale.training.processes import training_device

_VALIDATION_CELLS = 1_200_000  # cells times steps in one validation: it runs thirty times
_FEWEST_STARTS = 8

Rollout = int | tuple[int, int]


class Dynamics(NamedTuple):
    """A forecaster as training sees it.

    Attributes
    ----------
    advance
        From normalised states, (batch, past, channel, row, column), and the time of the last in
        seconds, to the next state.
    groups
        The optimiser's parameter groups, each with its ``lr`` as a share of the recipe's.
    scaler
        What normalises a state, (channel, row, column).
    scales
        Each channel's unit of error, in normalised units.
    """

    network: nn.Module
    advance: Callable[[Tensor, Tensor], Tensor]
    groups: Sequence[dict[str, Any]]
    past: int
    step: int
    scaler: Scaler
    scales: np.ndarray


@dataclass(frozen=True)
class Recipe:
    """The choices that the ``fit`` of every forecaster offers."""

    rollout: Rollout
    loss: Loss
    batch_size: int
    learning_rate: float
    gradient_checkpointing: bool

    def __post_init__(self) -> None:
        counts = (*self.horizons, self.batch_size)
        whole = all(isinstance(count, Integral) and count >= 1 for count in counts)
        if len(counts) != 3 or not whole or counts[0] > counts[1]:
            raise InputError(
                f"Found rollout={self.rollout!r} and batch_size={self.batch_size!r}. Both must be "
                "positive; rollout is a whole number of steps, or the first and the last as in "
                "(2, 12)."
            )

    @property
    def horizons(self) -> tuple[int, ...]:
        """The first and the last number of steps."""
        if isinstance(self.rollout, tuple | list):
            return tuple(self.rollout)
        return 1 if self.rollout == 1 else 2, self.rollout

    def horizon(self, spent: float) -> int:
        """The number of steps once this share of the budget is spent.

        The longest is reached half-way, while the learning rate is still of use.
        """
        first, last = self.horizons
        return min(last, first + int(2 * spent * (last - first)))


def rollout_loss(
    dynamics: Dynamics, recipe: Recipe, states: Tensor, clock: Tensor, areas: Tensor
) -> Tensor:
    """The loss of forecasts from the first states of each window, averaged over the other ones.

    A point counts where both the start and the truth have a value.
    """
    past = states[:, : dynamics.past]
    weight = areas * past.isfinite().all(1)
    scales = torch.as_tensor(dynamics.scales).to(states)[:, None, None]
    past, truths = past.nan_to_num(), states[:, dynamics.past :].unbind(1)
    saving = recipe.gradient_checkpointing and torch.is_grad_enabled() and len(truths) > 1
    total = states.new_zeros(())
    for number, truth in enumerate(truths):
        inputs = past, clock + number * dynamics.step
        state = recomputed(dynamics.advance, *inputs) if saving else dynamics.advance(*inputs)
        total = total + masked_mean(recipe.loss, state / scales, truth / scales, weight)
        past = torch.cat([past[:, 1:], (state * (weight > 0))[:, None]], 1)
    return total / len(truths)


def fit_dynamics(
    dynamics: Dynamics,
    series: StateSeries,
    split: tuple[np.ndarray, np.ndarray],
    recipe: Recipe,
    options: Options,
    identity: str,
) -> tuple[xr.Dataset, dict[str, Any]]:
    """Train in place; return the history, and a record for the model's provenance.

    No window holds both training and validation times, and validation always runs to the longest
    horizon.
    """
    device = training_device(options.device)
    dynamics.network.to(device)
    first, last = recipe.horizons
    past, step, grid = dynamics.past, dynamics.step, Grid.of(series.grid)
    windows = {
        count: series.windows(split[0], past + count, step, "training")
        for count in range(last, first - 1, -1)
    }
    held = series.windows(split[1], past + last, step, "validation")
    count = min(len(held), max(_FEWEST_STARTS, _VALIDATION_CELLS // (grid.size * last)))
    held = held[np.linspace(0, len(held) - 1, count).round().astype(int)]
    areas = torch.tensor(grid.areas / grid.areas.mean(), dtype=torch.float32, device=device)

    def loss(rows: np.ndarray) -> Tensor:
        states = dynamics.scaler.scale(torch.from_numpy(series.read(rows)).to(device))
        clock = torch.from_numpy(series.clock[rows[:, past - 1]])
        return rollout_loss(dynamics, recipe, states, clock, areas)

    def sample(rng: np.random.Generator, spent: float) -> np.ndarray:
        return rng.choice(windows[recipe.horizon(spent)], recipe.batch_size)

    def validate() -> float:
        parts = np.array_split(held, -(-len(held) // recipe.batch_size))
        return sum(float(loss(part)) * len(part) for part in parts) / len(held)

    identity += f", {_checkpoint_identity(series, split, recipe, areas)}"
    groups = [{**group, "lr": group["lr"] * recipe.learning_rate} for group in dynamics.groups]
    goal = Objective("loss", loss, groups, SOAP)
    history = train(Task(dynamics.network, [goal], sample, validate, identity=identity), options)
    dynamics.network.zero_grad()
    stamps = series.data["time"].values
    record = {
        "training": [date_label(stamps[row]) for row in split[0][[0, -1]]],
        "validation": [date_label(stamps[row]) for row in split[1][[0, -1]]],
        "rollout": [int(first), int(last)],
        "steps": int(history["step"][-1]),
        "seed": options.seed,
    }
    return history, record


def _checkpoint_identity(
    series: StateSeries, split: Sequence[np.ndarray], recipe: Recipe, areas: Tensor
) -> str:
    """The data and settings that a checkpoint must have been made with.

    The loss is identified by its value on fixed numbers, as two functions can have one name.
    """
    seen = hashlib.sha256(series.read(np.array([split[0][0], split[1][-1]])).tobytes())
    seen.update(b"".join(series.clock[rows].tobytes() for rows in split))
    probe = torch.ones_like(areas).expand(1, len(series.channels.names), -1, -1)
    return (
        f"data {seen.hexdigest()[:12]}, rollout {recipe.horizons}, batch {recipe.batch_size}, "
        f"loss {float(recipe.loss(probe, 3.5 * probe).mean()):.4g}, rate {recipe.learning_rate:g}"
    )
