"""What the downscalers with a network share: fitting, storage, stages and tiles."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import ClassVar, Self, Unpack

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from xdownscale._support import Array
from xdownscale.downscaling.base import CoarseFields, Downscaler, DownscalingRun
from xdownscale.downscaling.fitting import DataSplit, RelativeLoss, read_splits, validation_patches
from xdownscale.downscaling.geometry import Domain
from xdownscale.downscaling.tiling import TileFunction, run_tiles
from xdownscale.downscaling.training_data import FineRecord, Patch
from xdownscale.errors import GridError, InputError, ModelError
from xdownscale.fields.quantities import QUANTITIES
from xdownscale.models.network import NetworkModel
from xdownscale.networks.terrain_features import network_kind
from xdownscale.networks.tile import Tile
from xdownscale.training.loop import Task, train
from xdownscale.training.losses import Loss, find_loss
from xdownscale.training.objectives import Objective, frozen
from xdownscale.training.options import FitOptions, Options
from xdownscale.training.processes import training_device
from xdownscale.training.split import Validation


def _names_of(kinds: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in QUANTITIES if network_kind(name) in kinds)


class Learned(NetworkModel, Downscaler):
    """A downscaler whose network runs on one tile at a time.

    A subclass supplies ``network``, ``_prepare`` and ``_halo``.

    Attributes
    ----------
    kinds, learned
        The kinds of variable that it can learn, and those that it has been trained on.
    max_ratio
        The largest ratio that it takes in one stage.
    """

    network: nn.Module
    kinds: ClassVar[tuple[str, ...]] = ("temperature", "rain")
    learned: frozenset[str] = frozenset()
    max_ratio: float = 12.0
    conserves = True
    tiled = True
    learning_rate: ClassVar[float] = 1e-3
    batch_values: ClassVar[int] = 40_000  # fine values of one variable in a training batch
    inexact_share: ClassVar[float] = 0.0  # of patches whose coarse fields mimic a real model's

    def _prepare(self, tile: Tile) -> TileFunction:
        """Do what depends on the terrain alone, and return the function for each batch."""
        raise NotImplementedError

    def _halo(self, coarse: CoarseFields, domain: Domain) -> int:
        """The fine points, each way, that the network's output depends on."""
        raise NotImplementedError

    @property
    def trained(self) -> bool:
        """Whether it has learned anything."""
        return bool(self.learned)

    def outputs(self) -> tuple[str, ...]:
        # Temperature or rain that it never learned is an error; anything else is interpolated.
        return _names_of({*Learned.kinds, *self.learned})

    def check(self, domain: Domain, variables: Sequence[str]) -> None:
        self._require_trained()
        if strange := [name for name in variables if network_kind(name) not in self.learned]:
            raise ModelError(
                f"This model was never trained on {strange}. Leave that out of the data, or fit "
                "the model to it too."
            )
        if domain.ratio < 0.9:
            raise GridError(
                f"The elevation's cells are {1 / domain.ratio:.1f} times as wide as the data's, so "
                "there is nothing to downscale. Pass a finer DEM, or use regrid."
            )

    def predict(
        self, coarse: CoarseFields, domain: Domain, run: DownscalingRun
    ) -> dict[str, Array]:
        if domain.ratio > self.max_ratio:
            return self._in_stages(coarse, domain, run)
        self.move_to(run.device)
        return run_tiles(self._prepare, coarse, domain, run, halo=self._halo(coarse, domain))

    def _in_stages(
        self, coarse: CoarseFields, domain: Domain, run: DownscalingRun
    ) -> dict[str, Array]:
        """Reach a ratio beyond those learned by way of equal parts of the coarse cells."""
        stages = math.ceil(math.log(domain.ratio) / math.log(self.max_ratio))
        parts = max(2, min(round(domain.ratio ** (1 / stages)), int(self.max_ratio)))
        first, second = domain.split(parts)
        # Each member of each field goes on as a field of its own.
        halfway = replace(
            coarse[np.tile(np.arange(coarse.size), coarse.members)],
            values={
                k: v.reshape(-1, *v.shape[2:]) for k, v in self.predict(coarse, first, run).items()
            },
            keys=None if coarse.keys is None else coarse.keys.reshape(1, -1),
        )
        # The first stage has dealt with any bias, so the later ones add detail only.
        fields = self.predict(halfway, second, replace(run, conserve=frozenset(coarse.values)))
        return {k: v.reshape(coarse.members, coarse.size, *v.shape[2:]) for k, v in fields.items()}

    def fit(
        self,
        coarse: xr.Dataset | xr.DataArray | None,
        fine: xr.Dataset | xr.DataArray | Sequence[xr.Dataset],
        elevation: xr.Dataset | xr.DataArray | None = None,
        *,
        factor: int | tuple[float, float] = 8,
        land: xr.DataArray | None = None,
        validation: Validation | list[xr.Dataset] = 0.2,
        local: bool | None = None,
        freeze: Sequence[str] | None = None,
        loss: str | Loss = "mse",
        min_agreement: float = 0.0,
        **options: Unpack[FitOptions],
    ) -> Self:
        """Train the model, or fine-tune it if it is trained already.

        Parameters
        ----------
        coarse
            The input of true pairs, or None to coarsen ``fine``. A model fitted to true pairs
            learns the input's bias too, so by default it does not conserve.
        fine
            The truth, in memory or lazy. Its temperatures and precipitation are learned, and by
            :class:`TerrainDownscaler` its wind, gusts and dew point. Missing values are left out.
            Several Datasets, each with its own ``elevation``, give a model for any terrain.
        elevation
            The terrain on the truth's points; by default the truth's own.
        factor
            What to coarsen by. A range such as ``(3, 20)`` draws a ratio for each patch, and gives
            a model for any terrain.
        land
            As for ``downscale``.
        validation
            The share of the times, at the end, that decides when to stop; or its first date; or a
            ``slice`` of dates, after which nothing is used; or a list of Datasets of other ground.
        local
            Whether to learn the region's own points, after which the model refuses other terrain.
            By default :class:`TerrainDownscaler` does so when it is given one region.
        freeze
            Names of parts of ``model.network`` to leave as they are.
        loss
            ``"mse"``, ``"mae"``, or a pointwise function of prediction and truth.
        min_agreement
            Learn no rain from fields in which the coarse data and the truth share less than this
            part of their rain (0 to 1), such as a storm that only one of them has.
        **options
            ``max_time``, ``seed`` and the other :class:`FitOptions`.

        Returns
        -------
        Downscaler
            The model itself. If the fit fails, the model is left as it was.
        """
        budget = Options.of(options)
        if not 0 <= min_agreement < 1:
            raise InputError(f"min_agreement={min_agreement}; expected a share from 0 up to 1.")
        device, paired = training_device(budget.device), coarse is not None
        training, held = read_splits(
            coarse,
            fine,
            elevation,
            land=land,
            factor=factor,
            validation=validation,
            names=_names_of(self.kinds),
            inexact=self.inexact_share,
            device=device,
        )
        records = [record for record, _ in training]
        scorer = RelativeLoss(
            find_loss(loss), [*training, *held], conserve=not paired, agreement=min_agreement
        )
        origin = "true pairs" if paired else f"truth coarsened by {factor}"
        data = [record.describe(fields) for record, fields in training]
        identity = f"{type(self).__name__}{self.settings()} from {origin}: {data}"
        with self._fitting():
            self._begin(records, budget, local)
            parts = self._parts_to_freeze(freeze, paired=paired)
            self.network.to(device)
            with frozen(self.network, parts):
                self.history = self._train(training, held, scorer, budget, identity)
            steps = self.history.attrs["best_step"]
            fit = {"from": origin, "data": sorted(set(data)), "steps": steps, "seed": budget.seed}
            if self.trained:
                fit["started_from"] = self.name
            self.provenance = {**self.provenance, "fits": [*self.provenance.get("fits", []), fit]}
            domain = records[0].domain
            seen = 1.5 * domain.ratio if domain is not None else 1.2 * float(np.max(factor))
            self.max_ratio = max(seen, self.max_ratio if self.trained else 4.0)
            self.learned |= {str(network_kind(name)) for record in records for name in record.names}
            self.conserves = not paired
        return self

    def _train(
        self,
        training: Sequence[DataSplit],
        held: Sequence[DataSplit],
        scorer: RelativeLoss,
        budget: Options,
        identity: str,
    ) -> xr.Dataset:
        patches = validation_patches(held, 40 * self.batch_values)

        def sample(rng: np.random.Generator, _: float) -> Patch:
            record, fields = training[int(rng.integers(len(training)))]
            return record.draw(rng, fields, self.batch_values)

        def validate() -> float:
            losses = [scorer.content(p, self._guesses(p)) for p in patches]
            return float(torch.stack(losses).mean())

        goals = self._objectives(scorer, budget.learning_rate or self.learning_rate)
        task = Task(
            self.network, goals, sample, validate, identity=identity, migrate=self._migrated
        )
        return train(task, budget)

    def _guesses(self, patch: Patch) -> dict[str, Tensor]:
        """Each variable's best guess on a patch, as one member."""
        made = self._prepare(patch.tile)(patch.coarse)
        return {name: patch.tile.whole(values)[None] for name, _, values in made}

    def _begin(self, records: Sequence[FineRecord], options: Options, local: bool | None) -> None:
        """Get the network ready to learn from ``records``."""
        if local:
            raise ModelError(f"{type(self).__name__} has no terms for a region's own points.")

    def _parts_to_freeze(self, freeze: Sequence[str] | None, *, paired: bool) -> Sequence[str]:
        return [freeze] if isinstance(freeze, str) else freeze or ()

    def _objectives(self, scorer: RelativeLoss, rate: float) -> list[Objective]:
        """What a training step updates."""

        def loss(patch: Patch) -> Tensor:
            return scorer.content(patch, self._guesses(patch), raw=0.3)

        return [Objective("training", loss, [{"params": self.network.parameters(), "lr": rate}])]

    def state(self) -> dict[str, np.ndarray]:
        self._require_trained()
        return super().state() | {
            "conserves": np.array(self.conserves),
            "max_ratio": np.array(self.max_ratio),
            "learned": np.array([kind in self.learned for kind in self.kinds]),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        state = dict(state)
        try:
            conserves, max_ratio, learned = map(state.pop, ("conserves", "max_ratio", "learned"))
        except KeyError as error:
            raise ModelError(f"The stored model lacks {error}. Save it again.") from None
        super().restore(state)
        self.conserves, self.max_ratio = bool(conserves), float(max_ratio)
        self.learned = frozenset(compress(self.kinds, learned))

    def _migrated(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Stored weights of any age, as today's network has them."""
        return dict(weights)

    def _load_weights(self, network: nn.Module, weights: Mapping[str, Tensor]) -> None:
        super()._load_weights(network, self._migrated(weights))

    def _require_trained(self) -> None:
        if not self.trained:
            raise ModelError(
                f"This {type(self).__name__} is untrained. Call fit, or use the shipped weights: "
                "xd.load_model('terrain') or xd.load_model('eteps')."
            )
