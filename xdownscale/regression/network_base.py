"""What the station and grid networks share: heads, batches, training and storage."""

import dataclasses
import json
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from xdownscale._support import Array
from xdownscale.errors import InputError, choices
from xdownscale.fields.times import HOUR, Dates
from xdownscale.models.datasets import pack
from xdownscale.models.devices import arithmetic, pick_device
from xdownscale.models.network import NetworkModel
from xdownscale.models.storage import digest
from xdownscale.regression.base import Output, PredictorBatch, Regression
from xdownscale.regression.extreme_heads import Exceedance, Quantiles, Tail
from xdownscale.regression.heads import Climate, Head, Value
from xdownscale.regression.paired_data import PairedData
from xdownscale.regression.scatter import learn_scatter
from xdownscale.training.loop import Task, seeded, train
from xdownscale.training.objectives import Objective
from xdownscale.training.options import Options
from xdownscale.training.processes import training_device

_HEADS = {head.__name__: head for head in (Value, Quantiles, Exceedance, Tail)}
_ERRORS = ("mean", "mse", "mae")  # the names of the `Value` heads
_VALIDATION_VALUES = 1 << 20  # in and out of the network at a time


def find_head(head: str | Head | Mapping[str, Any]) -> Head:
    """A head from its name, from its stored settings, or as it is."""
    if isinstance(head, Head):
        return head
    if isinstance(head, Mapping) and head.get("kind") in _HEADS:
        return _HEADS[head["kind"]](**{k: v for k, v in head.items() if k != "kind"})
    if not isinstance(head, str) or head not in _ERRORS:
        raise InputError(
            f"Unknown head {head!r}. {choices(head, _ERRORS)} "
            "Or pass Quantiles(), Exceedance() or Tail()."
        )
    return Value(head)


@dataclasses.dataclass(frozen=True)
class TrainingBatch:
    """A batch on the device. ``earlier`` holds the outputs of the stages that are done."""

    x: Tensor
    season: Tensor
    truth: Tensor
    earlier: Tensor


class NetworkRegression(NetworkModel, Regression):
    """A regression by networks, one for each stage of its head.

    A network maps predictors and the season to outputs shaped (sample, output, site).
    """

    steps: ClassVar[int]
    batch_size: ClassVar[int]
    learning_rate: ClassVar[float]
    weight_decay: ClassVar[float]
    head: Head
    network: nn.ModuleList

    @property
    def makes_members(self) -> bool:  # type: ignore[override]
        """True, but for a model that was saved before networks learned their scatter."""
        return not self._parts or "scatter" in self._parts

    def prepare(self, pairs: PairedData, seed: int) -> Array:
        """Learn what the networks are built from, and give the predictors' standard scores."""
        raise NotImplementedError(f"{type(self).__name__} must define prepare(pairs, seed).")

    def build(self, follows: Sequence[float]) -> nn.Module:
        """A new network with one output for each of ``follows``; see :meth:`Head.stages`."""
        raise NotImplementedError(f"{type(self).__name__} must define build(follows).")

    def features(self, x: Array) -> tuple[Array, Array]:
        """A batch as the network takes it, and whether it is whole, for (sample, site)."""
        raise NotImplementedError(f"{type(self).__name__} must define features(x).")

    def outputs(self) -> list[Output]:
        attrs, hours = self.target.attrs, self.predictors.time_step.step / HOUR
        return self.head.outputs(attrs["name"], attrs["variable"], hours)

    def learn(self, pairs: PairedData, options: Options) -> xr.Dataset:
        continued = self._continuation(pairs) if self._parts else None
        if continued is None:
            self.start_anew(pairs)
            self.parts["climate"] = climate = self._climate_of(pairs)
            scores = self.prepare(pairs, options.seed)
            self._build_networks(options.seed)
        else:
            pairs, climate = continued, self._climate_of(continued)
            scores = self._resume_on(pairs, list(climate))
        device = training_device(options.device)
        self.network.to(device)
        data = _BatchMaker(self, pairs, scores, device)
        histories, steps = [], 0
        for stage, network in enumerate(self.network):
            task = self._task(network, data, options, self._identity(climate, stage))
            history = train(task, _stage_options(options, stage, len(self.network)))
            history = history.assign_coords(step=history["step"] + steps)
            histories.append(history.assign_coords(stage=("step", [stage] * history.sizes["step"])))
            steps += int(history["step"][-1]) + 1
            if self.head.refines and not stage:
                data.refine()
        # After a brief training, a pass over a long record would take longer than the training.
        past, held = (pairs.periods[period] for period in ("train", "validation"))
        count = min(math.ceil(steps * self.schedule()[0] / 8), past.size)
        some = past[np.linspace(0, past.size - 1, count).round().astype(int)]
        with seeded(options.seed):
            signal, paired = data.signals(np.append(some, held))
        self.learn_members(signal, paired, held.size, pairs.values[np.append(past, held)])
        self.network.cpu()
        return xr.concat(histories, "step")

    def _climate_of(self, pairs: PairedData) -> xr.Dataset:
        climate = self.head.climate(pairs.values[pairs.periods["train"]], self.spec)
        return xr.Dataset({name: ("site", values) for name, values in climate.items()})

    def _continuation(self, pairs: PairedData) -> PairedData | None:
        """The pairs as the trained weights need them; None, with a warning, if they differ."""
        ours = f"{self.target.attrs['name']!r} in {self.spec.units}"
        theirs = f"{pairs.target.name!r} in {pairs.target.attrs.get('units')}"
        reason = f"They give {ours}, and the target is {theirs}."
        try:
            self.predictors.require_no_more(pairs.inputs)
            if ours == theirs:
                return pairs.on_sites_of(self.target)
        except InputError as error:
            reason = str(error)
        warnings.warn(
            f"{self.name} is trained from nothing, since its weights do not suit this data. "
            f"{reason}",
            stacklevel=5,
        )
        return None

    def _resume_on(self, pairs: PairedData, statistics: list[Any]) -> Array:
        """Keep the parts that the weights depend on, and give the predictors' standard scores."""
        old, new = self.target.attrs, pairs.template().attrs
        new |= {"seasonal": old["seasonal"], "months": sorted({*old["months"], *new["months"]})}
        self._parts = {k: part for k, part in self.parts.items() if k not in ("scatter", "amounts")}
        self.parts["target"] = self.target.assign_attrs(new)
        self.parts["climate"] = self.parts["climate"][statistics]  # without what was refined
        predictors = self.predictors
        inputs = predictors.select(pairs.inputs)
        return predictors.scores(predictors.fields(inputs), Dates.of(predictors.dates(inputs)))

    def learn_members(self, signal: Array, paired: Array, held: int, truth: Array) -> None:
        """Learn what members need. The arguments are those of :func:`learn_scatter`."""
        self.parts["scatter"] = learn_scatter(signal, paired, held, truth, self.trace)

    def _identity(self, climate: xr.Dataset, stage: int) -> str:
        """What a checkpoint must match: the settings, the parts, and the data's own ``climate``."""
        parts = {name: part for name, part in self.parts.items() if name != "specs"}
        statistics = digest(pack(parts | {"climate": parts["climate"].assign(climate)}))
        return f"{self.name} {json.dumps(self.settings())} {statistics[:12]}, stage {stage}"

    def _build_networks(self, seed: int = 0) -> None:
        with seeded(seed):
            self.network = nn.ModuleList(self.build(follows) for follows in self.head.stages())

    def _task(
        self, network: nn.Module, data: "_BatchMaker", options: Options, identity: str
    ) -> Task:
        rows, held = (data.pairs.periods[period] for period in ("train", "validation"))
        batches = [data.examples(part) for part in data.split(held)]
        counts = [int(batch.truth.isfinite().sum()) for batch in batches]
        if not sum(counts):
            raise InputError("No validation time has both its predictors and a target value.")
        size, steps = self.schedule()

        def sample(rng: np.random.Generator, spent: float) -> TrainingBatch:
            return data.examples(rng.choice(rows, min(size, rows.size), replace=False))

        def validate() -> float:
            losses = [self.loss(network, batch, data.climate).item() for batch in batches]
            return float(np.average(losses, weights=counts))

        rate = options.learning_rate or self.learning_rate
        learned, objectives = self.objectives(network, data.climate, rate, options.seed)
        return Task(learned, objectives, sample, validate, steps, identity)

    def schedule(self) -> tuple[int, int]:
        """The size of a batch, and the number of steps when the caller gives no budget."""
        return self.batch_size, self.steps

    def loss(self, network: nn.Module, batch: TrainingBatch, climate: Climate) -> Tensor:
        """The head's loss on a batch."""
        raw = torch.cat([batch.earlier, network(batch.x, batch.season).float()], dim=1)
        return self.head.loss(raw, batch.truth, climate)

    def objectives(
        self, network: nn.Module, climate: Climate, rate: float, seed: int
    ) -> tuple[nn.Module, list[Objective]]:
        """The module that holds everything that is trained, and the losses that train it."""
        groups = self.parameter_groups(network, rate)
        return network, [Objective("loss", lambda b: self.loss(network, b, climate), groups)]

    def parameter_groups(self, network: nn.Module, rate: float) -> list[dict[str, Any]]:
        """AdamW's groups: weights decay, and the outputs' offsets learn at the head's pace."""
        groups = {
            "weights": {"lr": rate, "weight_decay": self.weight_decay},
            "outputs": {"lr": rate * self.head.pace},
            "rest": {"lr": rate},
        }
        members: dict[str, list[nn.Parameter]] = {group: [] for group in groups}
        for name, parameter in network.named_parameters():
            own = "outputs" if name in ("last.bias", "follows") else "rest"
            members["weights" if name.endswith("weight") else own].append(parameter)
        return [{**groups[group], "params": members[group]} for group in groups]

    def climate(self, device: torch.device) -> Climate:
        """The head's statistics as tensors."""
        return {
            str(name): torch.tensor(variable.values, dtype=torch.float32, device=device)
            for name, variable in self.parts["climate"].items()
        }

    def tensors(self, batch: PredictorBatch, device: torch.device) -> tuple[Tensor, Tensor, Array]:
        """The network's two inputs, and where the predictors are whole."""
        x, whole = self.features(batch.x)
        angle = 2 * np.pi * batch.day / 365
        season = np.stack([np.cos(angle), np.sin(angle)], 1) * self.target.attrs["seasonal"]
        return (
            torch.as_tensor(x, device=device),
            torch.as_tensor(season, dtype=torch.float32, device=device),
            whole,
        )

    def forward(
        self, network: nn.Module, x: Tensor, season: Tensor, batch: PredictorBatch
    ) -> Tensor:
        """One stage's outputs in a prediction."""
        return network(x, season)

    def runner(self, device: Any) -> Callable[[PredictorBatch], Array]:
        return self._runner(device, len(self.network), self.head.decode)

    def signal_runner(self, device: Any) -> Callable[[PredictorBatch], Array]:
        return self._runner(device, 1, lambda raw, _: self.head.signal(raw)[:, None])

    def _runner(
        self, device: Any, stages: int, decode: Callable[[Tensor, Climate], Tensor]
    ) -> Callable[[PredictorBatch], Array]:
        chosen = pick_device(device)
        networks, climate = self.network_copy(chosen)[:stages], self.climate(chosen)

        def run(batch: PredictorBatch) -> Array:
            x, season, whole = self.tensors(batch, chosen)
            with torch.inference_mode(), arithmetic(chosen):
                raw = torch.cat([self.forward(net, x, season, batch) for net in networks], dim=1)
                values = decode(raw, climate).cpu().numpy()
            return np.where(whole[:, None], values, np.nan)

        return run


class _BatchMaker:
    """Makes batches from the predictors' standard ``scores`` and the target."""

    def __init__(
        self, model: NetworkRegression, pairs: PairedData, scores: Array, device: torch.device
    ) -> None:
        self.model, self.pairs, self.scores = model, pairs, scores
        self.device, self.climate = device, model.climate(device)
        self.lagged, self.day = pairs.lagged(model.lags), Dates.of(pairs.dates).day
        self.earlier = torch.zeros(len(scores), 0, pairs.sites.size, device=device)

    def examples(self, rows: Array) -> TrainingBatch:
        batch = PredictorBatch(self.scores[self.lagged[rows]], self.day[rows])
        x, season, whole = self.model.tensors(batch, self.device)
        truth = torch.as_tensor(np.where(whole, self.pairs.values[rows], np.float32("nan")))
        return TrainingBatch(x, season, truth.to(self.device), self.earlier[rows])

    def split(self, rows: Array) -> list[Array]:
        size = self.scores[0].size * self.lagged.shape[1] + 32 * self.pairs.sites.size
        return np.array_split(rows, min(rows.size, rows.size * size // _VALIDATION_VALUES + 1))

    @torch.no_grad()
    def _first_stage(self, rows: Array) -> tuple[Tensor, Tensor]:
        """The first network's outputs at some times, and the truth there."""
        batches = map(self.examples, self.split(rows))
        found = [(self.model.network[0](batch.x, batch.season), batch.truth) for batch in batches]
        return torch.cat([raw for raw, _ in found]), torch.cat([truth for _, truth in found])

    def signals(self, rows: Array) -> tuple[Array, Array]:
        """The head's signal and the truth at some times, with the same gaps."""
        raw, truth = self._first_stage(rows)
        signal = self.model.head.signal(raw).where(truth.isfinite(), np.nan)
        return signal.cpu().numpy(), truth.cpu().numpy()

    def refine(self) -> None:
        """Keep the trained first stage's outputs, and let the head learn from them."""
        model, rows = self.model, self.pairs.periods["train"]
        self.earlier, truth = self._first_stage(np.arange(len(self.scores)))
        found = model.head.refine(self.earlier[rows], truth[rows], self.climate)
        sited = {name: ("site", values) for name, values in found.items()}
        model.parts["climate"] = model.parts["climate"].assign(sited)
        self.climate = model.climate(self.device)


def _stage_options(options: Options, stage: int, stages: int) -> Options:
    """One stage's options: its share of the time that is left, and a checkpoint of its own."""
    if stages == 1:
        return options
    shared = dataclasses.replace(options)  # whose clock starts now
    left = max(options.seconds - (shared.started - options.started), 1e-3)
    return dataclasses.replace(
        shared,
        max_time=None if options.max_time is None else left / (stages - stage),
        checkpoint=f"{options.checkpoint}.{stage}" if options.checkpoint else None,
    )
