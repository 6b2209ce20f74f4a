"""The conditional generative adversarial network."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xdownscale._support import Array
from xdownscale.errors import GridError, InputError, choices
from xdownscale.grids.grid import Grid
from xdownscale.networks.unet import Discriminator, GridNetwork
from xdownscale.regression.base import Output, PredictorBatch
from xdownscale.regression.grid_networks import GridModel
from xdownscale.regression.heads import Climate, censored, to_scores
from xdownscale.regression.network_base import TrainingBatch
from xdownscale.regression.paired_data import PairedData
from xdownscale.regression.predictors import LAGS
from xdownscale.regression.scatter import as_observed, learn_amounts
from xdownscale.training.loop import seeded
from xdownscale.training.losses import LOSSES, adversarial, fair_crps, masked_mean
from xdownscale.training.objectives import Objective

GENERATORS, CONTENT = ("unet", "vnet"), ("crps", *LOSSES)


class ConditionalGAN(GridModel):
    """A generator of fields that look real, given the predictors and noise.

    `predict` gives one realisation, or several with ``members=``.

    Parameters
    ----------
    generator
        ``"unet"`` or ``"vnet"``.
    loss
        What ties the members to the day's truth: ``"crps"``, which also rewards the right spread,
        or the ``"mae"`` or ``"mse"`` of their mean. It also chooses the weights that are kept.
    adversarial_weight
        The weight of the discriminator's verdict beside that loss.
    width, depth, dropout, lags
        As for `UNet`.

    References
    ----------
    Gómez Gonzalez, C. A., Donat, M. and Serradell Maronda, K. Learning to simulate precipitation
    with supervised and generative learning models.

    Examples
    --------
    >>> import xdownscale as xd
    >>> coarse = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> model = xd.ConditionalGAN(width=8).fit(coarse, coarse, max_steps=5)
    >>> xd.predict(coarse, model, members=3, seed=1).shape
    (3, 41, 9, 5)
    """

    makes_members = always_random = True
    batch_size = 16

    def __init__(
        self,
        generator: str = "unet",
        *,
        loss: str = "crps",
        adversarial_weight: float = 0.02,
        width: int = 32,
        depth: int = 2,
        dropout: float = 0.0,
        lags: Sequence[int] = LAGS,
    ) -> None:
        # The median's head is the one that reads an output as it is, and can give a dry day.
        super().__init__(width=width, depth=depth, dropout=dropout, lags=lags, head="mae")
        for value, known in ((generator, GENERATORS), (loss, CONTENT)):
            if value not in known:
                raise InputError(f"ConditionalGAN does not know {value!r}. {choices(value, known)}")
        if not adversarial_weight >= 0:
            raise InputError(f"adversarial_weight={adversarial_weight} must be 0 or more.")
        self.generator, self.content, self.adversarial_weight = generator, loss, adversarial_weight
        self.volume = generator == "vnet"

    def settings(self) -> dict[str, Any]:
        shared = {name: value for name, value in super().settings().items() if name != "head"}
        own = {"generator": self.generator, "loss": self.content}
        return {**own, "adversarial_weight": self.adversarial_weight, **shared}

    def prepare(self, pairs: PairedData, seed: int) -> Array:
        if Grid.of(pairs.target).is_points:
            raise GridError("The discriminator needs a grid. At stations, use SDSM or StationMLP.")
        return super().prepare(pairs, seed)

    def _members(self, network: nn.Module, batch: TrainingBatch) -> Tensor:
        count = 2 if network.training else 4
        raw = network(batch.x.repeat(count, 1, 1, 1, 1), batch.season.repeat(count, 1))
        return raw[:, 0].float().unflatten(0, (count, -1))

    def _content(self, members: Tensor, truth: Tensor, climate: Climate) -> Tensor:
        members, truth = censored(members, truth, climate), to_scores(truth, climate)
        if self.content == "crps":
            return masked_mean(fair_crps, members, truth)
        return masked_mean(LOSSES[self.content], members.mean(dim=0), truth)

    def loss(self, network: nn.Module, batch: TrainingBatch, climate: Climate) -> Tensor:
        return self._content(self._members(network, batch), batch.truth, climate)

    def objectives(
        self, network: nn.Module, climate: Climate, rate: float, seed: int
    ) -> tuple[nn.Module, list[Objective]]:
        assert isinstance(network, GridNetwork)
        channels = len(self.lags) * self.parts["layout"].sizes["channel"]
        sites, shape = torch.tensor(self.target["sites"].values), Grid.of(self.target).shape
        with seeded(seed):
            critic = Discriminator(channels, network.positions, sites, shape, 16)
        critic.to(network.positions.device)
        made: list[Tensor] = []  # the generator's fields, for the discriminator's turn

        def verdict(values: Tensor, batch: TrainingBatch) -> Tensor:
            scores = to_scores(values, climate).nan_to_num()
            return critic(scores, batch.truth.isfinite(), batch.x)

        def generator_loss(batch: TrainingBatch) -> Tensor:
            members = self._members(network, batch)
            fake = self.head.decode(members[0], climate)
            made.append(fake.detach())
            fooling = adversarial(verdict(fake, batch), real=True)
            return self._content(members, batch.truth, climate) + self.adversarial_weight * fooling

        def critic_loss(batch: TrainingBatch) -> Tensor:
            real, fake = verdict(batch.truth, batch), verdict(made.pop(0), batch)
            return adversarial(real, real=True) + adversarial(fake, real=False)

        return nn.ModuleList([network, critic]), [
            Objective("generator", generator_loss, self.parameter_groups(network, rate)),
            Objective(
                "discriminator", critic_loss, [{"params": critic.parameters(), "lr": rate / 3}]
            ),
        ]

    def learn_members(self, signal: Array, paired: Array, held: int, truth: Array) -> None:
        if self.trace:
            member = self.head.decode(torch.tensor(signal), self.climate(torch.device("cpu")))
            self.parts["amounts"] = learn_amounts(member.numpy(), truth, self.trace)

    def outputs(self) -> list[Output]:
        return [self.member_output()]

    def runner(self, device: Any) -> Callable[[PredictorBatch], Array]:
        run, tables, trace = super().runner(device), self.parts.get("amounts"), self.trace
        if tables is None or trace is None:
            return run
        least = tables["signal"].values[1, 0]  # less is as common as a dry day

        def mapped(batch: PredictorBatch) -> Array:
            values = run(batch)
            return np.where((values < least) | (values <= 0), 0, as_observed(values, tables, trace))

        return mapped

    def forward(
        self, network: nn.Module, x: Tensor, season: Tensor, batch: PredictorBatch
    ) -> Tensor:
        assert isinstance(network, GridNetwork)
        assert batch.rngs is not None
        noise = [
            np.stack([rng.standard_normal(shape, np.float32) for rng in batch.rngs])
            for shape in network.noise_shapes
        ]
        return network(x, season, [torch.as_tensor(part, device=x.device) for part in noise])
