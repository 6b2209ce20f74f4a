"""Turns the arguments of ``fit`` into patches, and scores predictions against them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import xarray as xr
from torch import Tensor

from xdownscale._support import Array
from xdownscale.downscaling.base import lapse_rate
from xdownscale.downscaling.tiling import conserved
from xdownscale.downscaling.training_data import CoarsenedRecord, FineRecord, PairedRecord, Patch
from xdownscale.errors import InputError
from xdownscale.networks.stencils import fill
from xdownscale.networks.terrain_features import COMPONENTS
from xdownscale.ops.coarsen import coarsen
from xdownscale.training.losses import LOSSES, Loss, fair_crps, masked_mean
from xdownscale.training.split import split_times

DataSplit = tuple[FineRecord, Array]  # a record, and which of its fields may be drawn
_SHIFTS = [(0, 0.5), (0.5, 0), (0.25, 0.75), (0.75, 0.25), (0.625, 0.625), (0.125, 0.375)]  # cells


def read_splits(
    coarse: Any,
    fine: Any,
    elevation: Any,
    *,
    land: Any,
    factor: int | tuple[float, float],
    validation: Any,
    names: Sequence[str],
    inexact: float,
    device: torch.device,
) -> tuple[list[DataSplit], list[DataSplit]]:
    """What to train on, and what to validate on, of the variables ``names``."""
    several = isinstance(fine, list | tuple)
    if several and (coarse is not None or elevation is not None or land is not None):
        raise InputError(
            "Several fine data sets are each coarsened, and carry their own 'elevation'. Leave "
            "coarse, elevation and land as None."
        )
    elsewhere = isinstance(validation, list) and isinstance(validation[0], xr.Dataset)
    ranged = isinstance(factor, tuple | list)
    ratios = factor if ranged else (factor, factor)
    anywhere = coarse is None and (several or ranged)
    train: list[DataSplit] = []
    held: list[DataSplit] = []
    made: dict[int, list[FineRecord]] = {}
    for truth in fine if several else [fine]:
        if id(truth) not in made:  # the first of each list is the one that validates
            if anywhere:
                plain = CoarsenedRecord(truth, elevation, land, names, device, ratios)
                made[id(truth)] = [plain, plain.varied(inexact)]
            elif coarse is None:
                made[id(truth)] = _block_means(truth, elevation, land, factor, names, device)
            else:
                made[id(truth)] = [PairedRecord(coarse, truth, elevation, land, names, device)] * 2
        first, *others = made[id(truth)]
        past = first.usable
        if not elsewhere:
            past, later = (past[part] for part in split_times(first.stamps[past], validation))
            held.append((first, later))
        train += [(record, past) for record in others]
    if elsewhere:
        records = [
            CoarsenedRecord(truth, None, None, names, device, ratios) for truth in validation
        ]
        held = [(record, record.usable) for record in records]
    return train, held


def _block_means(
    fine: Any, elevation: Any, land: Any, factor: Any, names: Sequence[str], device: torch.device
) -> list[FineRecord]:
    """The truth paired with its block means, and less often with those of blocks set off from them.

    The other blocks stop a network from learning a short record by heart, and keep it sound on
    coarse grids that lie differently.
    """
    record = FineRecord(fine, elevation, land, names, device)
    grid, height = record.surface.grid, record.surface.height
    truth = record.truth[record.names].assign(elevation=(grid.dims, height, {"units": "m"}))

    def paired(rows: int, columns: int) -> PairedRecord:
        part = truth.isel(
            dict(zip(grid.dims, (slice(rows, None), slice(columns, None)), strict=True))
        )
        means = coarsen(part.where(part["elevation"].notnull()), factor)
        terrain = fine if elevation is None else elevation
        return PairedRecord(means, truth, terrain, land, names, device)

    main: FineRecord = paired(0, 0)
    shifts = {(round(y * factor) % factor, round(x * factor) % factor) for y, x in _SHIFTS} - {
        (0, 0)
    }
    others: list[FineRecord] = [
        paired(*shift) for shift in sorted(shifts) if min(grid.shape) >= 3 * factor
    ]
    return [main] * int(np.clip(main.usable.size // 100, 4, 30)) + others


def validation_patches(splits: Sequence[DataSplit], values: int) -> list[Patch]:
    """A fixed set of patches with about ``values`` values a variable, however large the data."""
    rng, patches = np.random.default_rng(0), []
    for record, fields in splits:
        whole = record.surface.grid.size * fields.size
        draws = int(np.clip(min(values // len(splits), 2 * whole) // 30_000, 2, 40))
        if record.domain is not None and record.surface.grid.size <= 64**2:  # a patch holds it all
            parts = np.array_split(fields, min(draws, fields.size))
            patches += [record.draw(rng, part, 2 * values // draws) for part in parts]
        else:
            patches += [record.draw(rng, fields, 30_000) for _ in range(draws)]
    return patches


class RelativeLoss:
    """Losses as shares of what interpolation would have, so that variables and regions add up.

    With ``conserve``, values are scored as conserved. Rain counts only in fields where the coarse
    data and the truth share at least ``agreement`` of it.
    """

    def __init__(
        self, loss: Loss, splits: Sequence[DataSplit], *, conserve: bool, agreement: float
    ):
        self.loss, self.conserve, self.agreement = loss, conserve, agreement
        self._usual: dict[tuple[int, str], float] = {}
        rng = np.random.default_rng(0)
        for record, fields in splits:
            if (id(record), record.names[0]) not in self._usual:
                patches = [record.draw(rng, fields, 100_000) for _ in range(6)]
                for name in record.names:
                    plain = [float(self._plain(patch, name)) for patch in patches]
                    self._usual[id(record), name] = max(float(np.mean(plain)), 1e-3)

    def _plain(self, patch: Patch, name: str) -> Tensor:
        """The loss of smooth interpolation with a fixed lapse rate."""
        tile = patch.tile
        smooth = tile.smooth(fill(patch.tile.tensor(patch.coarse.values[name])))
        spec = patch.coarse.specs[name]
        plain = (smooth - lapse_rate(spec) * tile.rise).clamp(*spec.bounds)
        return masked_mean(self.loss, plain, patch.truth[name], patch.weight)

    def scale(self, patch: Patch, name: str) -> Tensor | float:
        """The loss to measure against. Patches from all over each count about the same."""
        usual = self._usual[id(patch.record), name]
        return (
            usual
            if patch.record.domain is not None
            else 0.3 * usual + 0.7 * self._plain(patch, name)
        )

    def weight(self, patch: Patch, name: str) -> Tensor:
        """The weight of each value: none for rain at times when the two data sets disagree."""
        if not (self.agreement and patch.coarse.specs[name].quantity.is_amount):
            return patch.weight
        return patch.weight * (_agreement(patch, name) >= self.agreement)[:, None, None]

    def _as_given(self, patch: Patch, name: str, values: Tensor) -> Tensor:
        """Values (M, B, H, W) as ``downscale`` would give them."""
        return conserved(values, patch.tile, patch.coarse, name) if self.conserve else values

    def content(self, patch: Patch, predicted: Mapping[str, Tensor], *, raw: float = 0.0) -> Tensor:
        """The mean loss of best guesses.

        A share ``raw`` of it is taken before conserving, which keeps the network right where cells
        cannot be conserved, and the steps at cell edges small.
        """
        losses = []
        for name, values in predicted.items():
            truth, weight = patch.truth[name], self.weight(patch, name)
            loss = masked_mean(self.loss, self._as_given(patch, name, values)[0], truth, weight)
            if raw and self.conserve:
                loss = (1 - raw) * loss + raw * masked_mean(self.loss, values[0], truth, weight)
            losses.append(loss / self.scale(patch, name))
        if set(COMPONENTS) <= predicted.keys():
            losses += [self._speed(patch, predicted)] * 3
        return torch.stack(losses).mean()

    def _speed(self, patch: Patch, predicted: Mapping[str, Tensor]) -> Tensor:
        """The loss of the components' speed, which their own losses would make too low."""
        parts = torch.stack([self._as_given(patch, k, predicted[k])[0] for k in COMPONENTS])
        truth = torch.hypot(*(patch.truth[name] for name in COMPONENTS))
        loss = masked_mean(self.loss, (parts.square().sum(0) + 1e-6).sqrt(), truth, patch.weight)
        return 2 * loss / sum(self.scale(patch, name) for name in COMPONENTS)


def _agreement(patch: Patch, name: str) -> Tensor:
    """For each field, the rain that the coarse data and the truth share, over what either has."""
    tile, truth = patch.tile, patch.truth[name]
    present = tile.mean(truth.isfinite().float())
    fine = tile.mean(truth.nan_to_num()) / present.clamp(min=1e-6)
    coarse = patch.tile.tensor(patch.coarse.values[name]).nan_to_num()
    shared, either = (
        (pick(fine, coarse) * present).sum((1, 2)) for pick in (torch.minimum, torch.maximum)
    )
    drizzle = 0.01 * present.sum((1, 2)) + 1e-9  # so that two all but dry fields agree
    return (shared + drizzle) / (either + drizzle)


def ensemble_loss(members: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    """The CRPS of values, and of differences between neighbours and block means, for texture."""

    def crps(*fields: Tensor) -> Tensor:
        return masked_mean(fair_crps, *fields)

    total = crps(members, truth, weight)
    total = total + 0.3 * crps(
        *(F.avg_pool2d(x, 3, ceil_mode=True) for x in (members, truth, weight))
    )
    for dim, lag in ((-1, 1), (-2, 2)):
        if (size := truth.shape[dim] - lag) > 0:
            steps = [x.narrow(dim, lag, size) - x.narrow(dim, 0, size) for x in (members, truth)]
            total = total + 0.2 * crps(*steps, weight.narrow(dim, 0, size))
    return total


def miscalibration(members: Tensor, best: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    """How far the spread is from the error. The CRPS alone lets rare outliers inflate it."""
    spread = masked_mean(lambda x, _: (x - best).square().mean(0), members, truth, weight)
    error = masked_mean(LOSSES["mse"], best, truth, weight)
    return 0.12 * ((spread + 1e-9).sqrt() - error.sqrt()).abs()
