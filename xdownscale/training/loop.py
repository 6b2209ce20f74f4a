"""The training loop that every network uses."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from xdownscale._support import progress_bar
from xdownscale.errors import ModelError
from xdownscale.models.devices import repeatable
from xdownscale.models.storage import read_tensors, write_tensors
from xdownscale.training.objectives import Objective
from xdownscale.training.options import Options
from xdownscale.training.processes import Processes, training_device

_VALIDATIONS = 30  # spread evenly over the budget
_FEWEST_STEPS = 10  # between two of them
_CHECKPOINT_SECONDS = 60


@dataclass
class Task:
    """What to train.

    Attributes
    ----------
    network
        All that is learned, already on ``training_device(options.device)``.
    objectives
        Updated in turn at each step, on the same batches.
    sample
        Draws one batch, given a generator and the share of the budget that is spent. It must take
        all its randomness from the generator, so that a resumed run is the same run.
    validate
        The loss on held-out data. It is called without gradients, in evaluation mode.
    steps
        The budget when the caller gives none.
    identity
        Describes the data and the settings; a checkpoint of another identity is refused.
    migrate
        Brings the weights in a checkpoint of an older network to today's names and shapes.
    """

    network: nn.Module
    objectives: Sequence[Objective]
    sample: Callable[[np.random.Generator, float], Any]
    validate: Callable[[], float]
    steps: int = 2000
    identity: str = ""
    migrate: Callable[[Mapping[str, Tensor]], dict[str, Tensor]] = dict


@dataclass
class _Progress:
    step: int = 0
    seconds: float = 0.0
    finished: bool = False
    losses: list[list[float]] = field(default_factory=list)  # since the last validation
    rows: list[list[float]] = field(default_factory=list)  # step, seconds, validation, *losses

    @property
    def since_best(self) -> int:
        """The number of validations after the best one."""
        scores = np.nan_to_num([row[2] for row in self.rows], nan=np.inf)
        return len(scores) - 1 - int(scores.argmin())


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and leave its global random state as it was."""
    gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield


def train(task: Task, options: Options) -> xr.Dataset:
    """Train, leave the network with its best weights in evaluation mode, and return the history.

    What is validated and kept is a running mean of the weights. The starting weights compete
    too, so fine-tuning never ends worse on the validation data than it began.
    """
    run = _Trainer(task, options)
    with repeatable(run.processes.device):
        return run.run()


class _Trainer:
    def __init__(self, task: Task, options: Options) -> None:
        self.task, self.options = task, options
        self.processes = Processes(training_device(options.device))
        self.live: dict[str, Tensor] = task.network.state_dict()
        self.processes.share(self.live.values())
        self.mean, self.best = _copy(self.live), _copy(self.live)
        self.progress = _Progress()
        self.steps = options.max_steps
        if self.steps is None and options.max_time is None:
            self.steps = task.steps
        self.path = None if options.checkpoint is None else Path(options.checkpoint).expanduser()
        self.identity = f"{task.identity}, seed {options.seed}"
        if self.path is not None and self.path.exists():
            self._resume(self.path)
        self.origin = options.started - self.progress.seconds
        self.saved, self.reserve = time.monotonic(), 0.0

    def run(self) -> xr.Dataset:
        progress, patience = self.progress, self.options.patience
        show = self.options.progress and self.processes.rank == 0
        layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        with progress_bar(1, "training", show=show, bar_format=layout) as bar:
            if not progress.rows:
                self._validate()
            spent = self._spent()
            while spent < 1 and not progress.finished:
                self._step(spent)
                before, spent = spent, self._spent()
                last = progress.rows[-1][0]
                due = int(spent * _VALIDATIONS) > int(before * _VALIDATIONS)
                # More often at first, since on little data the best weights come early.
                due = due or progress.step >= max(2 * last, 4 * _FEWEST_STEPS)
                due = spent >= 1 or (due and progress.step - last >= _FEWEST_STEPS)
                if due:
                    self._validate()
                    bar.set_postfix(validation=f"{progress.rows[-1][2]:.4g}", refresh=False)
                    progress.finished = patience is not None and progress.since_best >= patience
                if due or time.monotonic() - self.saved > _CHECKPOINT_SECONDS:
                    self._save()
                bar.update(spent - bar.n)
        self.processes.share(self.best.values())
        self.task.network.load_state_dict(self.best)
        self.task.network.eval()
        return self._history()

    def _spent(self) -> float:
        """The share of the budget that is used, with time kept back for the last validation."""
        self.progress.seconds = time.monotonic() - self.origin
        by_time = (self.progress.seconds + self.reserve) / self.options.seconds
        by_steps = (
            0.0 if self.steps is None else (self.progress.step + 1e-9) / max(self.steps, 1e-9)
        )
        return self.processes.agree(min(1.0, max(by_time if self.progress.step else 0, by_steps)))

    def _step(self, spent: float) -> None:
        task, options, step = self.task, self.options, self.progress.step
        rng = np.random.default_rng([options.seed, step, self.processes.rank])
        rate = min(1.0, (step + 1) / 20) * (1 + math.cos(math.pi * spent)) / 2
        task.network.train()
        with seeded(int(rng.integers(2**63))):
            batches = [task.sample(rng, spent) for _ in range(options.accumulate)]
            losses = [
                goal.update(
                    batches, rate=rate, mixed=options.mixed_precision, processes=self.processes
                )
                for goal in task.objectives
            ]
        self.progress.losses.append(losses)
        self.progress.step += 1
        weight = max(0.005, 20 / (step + 20))
        for name, value in self.live.items():
            if value.is_floating_point():
                self.mean[name].lerp_(value, weight)
            else:
                self.mean[name].copy_(value)

    def _validate(self) -> None:
        began, progress, network = time.monotonic(), self.progress, self.task.network
        current = _copy(self.live)
        network.load_state_dict(self.mean)
        network.eval()
        with torch.no_grad(), seeded(self.options.seed):
            score = self.processes.agree(float(self.task.validate()))
        network.load_state_dict(current)
        losses = progress.losses or [[math.nan] * len(self.task.objectives)]
        progress.rows.append([progress.step, progress.seconds, score, *np.mean(losses, 0).tolist()])
        progress.losses = []
        if progress.since_best == 0:
            self.best = _copy(self.mean)
        self.reserve = max(self.reserve, 1.5 * (time.monotonic() - began))

    def _parts(self) -> dict[str, Mapping[str, Tensor]]:
        optimisers = {f"optimiser {goal.name}": goal.state() for goal in self.task.objectives}
        return {"live": self.live, "mean": self.mean, "best": self.best, **optimisers}

    def _save(self) -> None:
        self.saved = time.monotonic()
        if self.path is not None and self.processes.rank == 0:
            arrays = {
                f"{part}/{name}": value.detach().cpu().numpy()
                for part, tensors in self._parts().items()
                for name, value in tensors.items()
            }
            record = {"identity": self.identity, "progress": asdict(self.progress)}
            write_tensors(self.path, arrays, record)

    def _resume(self, path: Path) -> None:
        arrays, record = read_tensors(path)
        if record.get("identity") != self.identity:
            raise ModelError(
                f"{path} is not a checkpoint of this training: it has {record.get('identity')!r}, "
                f"and this is {self.identity!r}. Name another file, or delete it to start again."
            )
        parts: dict[str, dict[str, Tensor]] = {part: {} for part in self._parts()}
        for key, value in arrays.items():
            part, name = key.split("/", 1)
            parts[part][name] = torch.tensor(value, device=self.processes.device)
        same_layers = self.task.migrate(parts["live"]).keys() == parts["live"].keys()
        for part in ("live", "mean", "best"):  # the network may have gained parts since then
            parts[part] = _copy(self.live) | self.task.migrate(parts[part])
        self.task.network.load_state_dict(parts["live"])
        self.mean, self.best = parts["mean"], parts["best"]
        for goal in self.task.objectives if same_layers else ():  # or else they start afresh
            goal.restore(parts[f"optimiser {goal.name}"])
        self.progress = _Progress(**record["progress"])

    def _history(self) -> xr.Dataset:
        step, seconds, validation, *losses = np.array(self.progress.rows).T
        names = [goal.name for goal in self.task.objectives]
        curves = {"validation": validation, **dict(zip(names, losses, strict=True))}
        return xr.Dataset(
            {name: ("step", curve) for name, curve in curves.items()},
            {"step": step.astype(int), "seconds": ("step", seconds)},
            {"best_step": int(step[-1 - self.progress.since_best])},
        )


def _copy(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.detach().clone() for name, value in tensors.items()}
