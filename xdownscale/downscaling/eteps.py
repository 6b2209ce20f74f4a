"""E-TEPS: temperature and rain from a super-resolution GAN that is given the elevation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from xdownscale.downscaling.custom import ImageDownscaler, add_corrections, corrections_between
from xdownscale.downscaling.fitting import RelativeLoss
from xdownscale.downscaling.training_data import FineRecord, Patch
from xdownscale.networks.eteps import Adversaries
from xdownscale.networks.terrain_features import Damping
from xdownscale.training.loop import seeded
from xdownscale.training.losses import adversarial
from xdownscale.training.objectives import Objective
from xdownscale.training.options import Options


class ETEPS(ImageDownscaler):
    """The model behind ``model="eteps"``, an independent implementation of the paper's SRGAN.

    ``fit(None, fine)`` is the paper's pretraining on truth coarsened by 8. Fitting a trained model
    to true pairs is its fine-tuning: unless ``freeze`` says otherwise, the first convolution and
    the residual blocks (``"generator.first"``, ``"generator.blocks"``) stay as they are.

    Parameters
    ----------
    width, blocks
        The generator's channels and residual blocks. The authors' has 64 and 8.
    adversarial_weight
        Of the adversarial loss beside the content loss, which is 1 for plain interpolation.
    discriminator_rate
        The discriminator's learning rate, as a share of the generator's.
    elevation
        False withholds the fine terrain, to show what it adds.

    References
    ----------
    High-Resolution Early Warning Systems Using DL: Part II - Combining FourCastNet and E-TEPS for
    High-Resolution Climate Forecasting.

    Examples
    --------
    >>> import xdownscale as xd
    >>> model = xd.ETEPS(width=8, blocks=1).fit(None, xd.load_sample("florence"), max_steps=5)
    >>> list(model.history)
    ['validation', 'generator', 'discriminator']
    """

    network: Adversaries
    batch_values = 12_000
    damping = Damping(0.2)

    def __init__(
        self,
        *,
        width: int = 32,
        blocks: int = 8,
        adversarial_weight: float = 0.005,
        discriminator_rate: float = 0.25,
        elevation: bool = True,
    ) -> None:
        self.width, self.blocks, self.elevation = width, blocks, elevation
        self.adversarial_weight, self.discriminator_rate = adversarial_weight, discriminator_rate
        self._build(0)

    def _build(self, seed: int) -> None:
        with seeded(seed):
            self.network = Adversaries(self.width, self.blocks)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.reach = self.network.generator.reach

    def settings(self) -> dict[str, Any]:
        names = ("width", "blocks", "adversarial_weight", "discriminator_rate", "elevation")
        return {name: getattr(self, name) for name in names}

    @property
    def module(self) -> nn.Module:
        return self.network.generator

    def _begin(self, records: Sequence[FineRecord], options: Options, local: bool | None) -> None:
        super()._begin(records, options, local)
        if not self.trained:
            self._build(options.seed)

    def _parts_to_freeze(self, freeze: Sequence[str] | None, *, paired: bool) -> Sequence[str]:
        if freeze is None and paired and self.trained:
            return ("generator.first", "generator.blocks")
        return super()._parts_to_freeze(freeze, paired=paired)

    def _objectives(self, scorer: RelativeLoss, rate: float) -> list[Objective]:
        judge = self.network.discriminator
        shown: list[tuple[Tensor, Tensor]] = []  # made and true, for the discriminator's turn

        def generator_loss(patch: Patch) -> Tensor:
            fields, made, true = {}, [], []
            for inputs, guesses in self._first_guesses(patch.tile, patch.coarse):
                corrected = add_corrections(guesses, self._run_module(inputs))
                fields.update({name: values[None] for name, values in corrected.items()})
                wanted = corrections_between(guesses, patch.truth)
                gaps = wanted.isnan()
                made.append(
                    torch.cat([inputs, corrections_between(guesses, corrected) * ~gaps], dim=1)
                )
                true.append(torch.cat([inputs, wanted.nan_to_num()], dim=1))
            shown.append((torch.cat(made).detach(), torch.cat(true)))
            fooling = adversarial(judge(torch.cat(made)), real=True)
            return scorer.content(patch, fields, raw=0.3) + self.adversarial_weight * fooling

        def discriminator_loss(_: Patch) -> Tensor:
            made, true = shown.pop(0)
            return adversarial(judge(made), real=False) + adversarial(judge(true), real=True)

        slower = rate * self.discriminator_rate
        return [
            Objective(
                "generator", generator_loss, [{"params": self.module.parameters(), "lr": rate}]
            ),
            Objective(
                "discriminator", discriminator_loss, [{"params": judge.parameters(), "lr": slower}]
            ),
        ]
