"""Trains the terrain network's parts for temperature, dew point and wind, in large batches."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from patches import Pool, Source, Tiles
from torch import Tensor

from xdownscale.downscaling.augmentation import Dice, as_another_model, other_weather
from xdownscale.downscaling.fitting import ensemble_loss
from xdownscale.networks.stencils import fill
from xdownscale.networks.terrain import SurfaceNetwork
from xdownscale.networks.terrain_maps import terrain_features
from xdownscale.networks.wind import WindNetwork
from xdownscale.training.loop import Task, train
from xdownscale.training.objectives import Objective
from xdownscale.training.optimizers import SOAP
from xdownscale.training.options import Options
from xdownscale.training.processes import training_device

RATIOS = 2.5, 8, 24  # the least, the commonest and the greatest
BATCH_VALUES = {"cpu": 50_000, "cuda": 700_000}  # fine values in a batch, by the kind of device


@dataclass
class Batch:
    """Fine ``truth`` (part, B, H, W), its ``cells`` (part, B, h, w), and its ``labels`` (B, 4).

    ``keys`` are those of the members' noise, if the batch has members.
    """

    tiles: Tiles
    truth: Tensor
    cells: Tensor
    labels: Tensor
    keys: np.ndarray | None = None

    def total(self, values: Tensor | float) -> Tensor:
        """Each patch's sum, in which water counts for little."""
        return (values * self.weight).sum((-2, -1))

    @property
    def weight(self) -> Tensor:
        """The weight of each point."""
        return self.tiles.valid * (1 - 0.85 * self.tiles.water)


def draw(rng: np.random.Generator, pool: Pool, part: SurfaceNetwork, values: int) -> Batch:
    """Patches of varied weather, about so many ``values`` in all, coarsened by one ratio."""
    ratio = math.exp(rng.triangular(*np.log(RATIOS)))
    ratio = round(ratio) if rng.random() < 0.5 else ratio
    widest = min(math.sqrt(values / 3), 190)  # in points
    rows = round(math.exp(rng.uniform(math.log(5), math.log(np.clip(widest / ratio, 5, 22)))))
    columns = round(rows * math.exp(rng.normal(0, 0.15))) if ratio % 1 else rows
    side = int(rows * ratio)
    height, water, fields, labels = pool.draw(rng, min(max(values // side**2, 2), 192), side)
    dice = Dice(rng, height)
    if isinstance(part, WindNetwork):  # the data has no storms
        truth, labels = fields[0] * (dice.chance(0.5) * dice.normal(0.2, 0.4)).exp(), labels[0]
    else:
        # Between the weather of two times, or beyond that of the first, on higher or lower hills.
        share, rate = dice.chance(0.5) * dice.uniform(-0.4, 0.6), part.field.rate
        stretch = (dice.chance(0.5) * dice.normal(0, 0.35)).exp()
        pattern = fields[0].lerp(fields[1], share)[0] + rate * height
        height = height * stretch
        truth = (pattern - pattern.nanmean((1, 2), keepdim=True)) * stretch.sqrt() - rate * height
        truth = other_weather(rng, truth, height, water, rate).nan_to_num()[None]
        labels = labels[0].lerp(labels[1], share[:, 0].relu())
        labels[:, 2] *= dice.chance(0.7).flatten()  # a day's value may pass for an instant's
    # The sun's height says less of another season's weather than of the training data's.
    labels[:, :2] = torch.where(dice.chance(0.2)[:, 0], labels.roll(1, 0), labels)[:, :2]
    # The sources' own spacings would only tell the network which model it is looking at.
    tiles = Tiles(height, water, (rows, columns), spacing=math.exp(rng.uniform(0.4, 2.5)))
    cells = tiles.mean(truth) + tiles.gaps
    if part.field.reads_offsets:
        cells = as_another_model(rng, tiles, truth, cells, part.field.rate, 0.2)
    keys = _keys(rng, 2, tiles) if rng.random() < 0.2 else None
    return Batch(tiles, truth, cells, labels, keys)


def _keys(rng: np.random.Generator, members: int, tiles: Tiles) -> np.ndarray:
    return rng.integers(2**62, size=(members, *tiles.gaps.shape), dtype=np.uint64)


def guesses(part: SurfaceNetwork, batch: Batch, speed: Tensor | None = None) -> dict[str, Any]:
    """The best guess before and after conserving, its members, and plain interpolation."""
    tiles, cells = batch.tiles, batch.cells[0] if speed is None else speed
    maps = part.maps(tiles, *terrain_features(tiles))
    sun, gust = batch.labels[..., None, None].expand(-1, -1, *cells.shape[1:]).split([3, 1], 1)
    made: dict[str, Any] = {"plain": tiles.smooth(fill(cells)) - part.field.rate * tiles.rise}
    keep = tiles.keep_means
    if isinstance(part, WindNetwork):
        smooth, factor, hidden = part.speed(tiles, maps, cells, sun, gust=gust[:, 0])
        raw, keep = smooth * factor.exp(), tiles.keep_totals
        if speed is not None:
            made["vector"] = raw * sum(part.vector(tiles, maps, batch.cells[1:], raw, factor, sun))
        if batch.keys is not None:
            made["members"] = raw.detach() * tiles.whole(
                part.gains(tiles, maps, hidden, batch.keys)
            )
    else:
        guess, hidden = part.field(tiles, maps, cells, sun)
        raw = tiles.whole(guess)
        if batch.keys is not None:
            made["members"] = tiles.whole(
                part.field.members(tiles, maps, raw.detach(), hidden, batch.keys)
            )
    if batch.keys is not None:
        made["members"] = keep(made["members"], cells)
    return made | {"raw": raw, "best": keep(raw.clone(), cells)}


def loss(part: SurfaceNetwork, batch: Batch) -> Tensor:
    """Squared errors as shares of interpolation's, and the scores of any members."""
    tiles, truth, size = batch.tiles, batch.truth[0], batch.total(1)
    speed, counts = None, size.sqrt()
    if isinstance(part, WindNetwork):  # an input may have the components and lack the speed
        length = torch.hypot(*batch.cells[1:])
        directed = length.nan_to_num().sum((1, 2)) > 0
        lacking = (
            directed[:, None, None]
            & (torch.arange(len(length), device=length.device) % 2 > 0)[:, None, None]
        )
        speed = torch.where(lacking, length, batch.cells[0])
        counts = counts * ~lacking.flatten()
    made = guesses(part, batch, speed)

    def squared(values: Tensor, true: Tensor = truth) -> Tensor:
        return batch.total((values - true).square())

    def scale(plain: Tensor) -> Tensor:
        return 0.7 * plain + 0.3 * size * plain.sum() / size.sum() + 1e-3

    def mean(scores: Tensor, weights: Tensor = counts) -> Tensor:
        return (scores * weights).sum() / weights.sum().clamp(min=1e-6)

    usual, error = scale(squared(made["plain"])), squared(made["best"])
    total = mean((0.8 * error + 0.2 * squared(made["raw"])) / usual)
    if speed is not None:
        cells, true = batch.cells[1:], batch.truth[1:]
        vector = tiles.keep_means(made["vector"], cells)
        plain = scale(squared(tiles.smooth(fill(cells)), true).sum(0))
        errors = squared(vector, true).sum(0) + 3 * squared((vector.square().sum(0) + 1e-6).sqrt())
        total = total + 0.3 * mean(errors / plain, size.sqrt() * directed)
    if batch.keys is not None:
        typical = (usual / size.clamp(min=1)).sqrt()
        weight = batch.weight * (counts / size.clamp(min=1))[:, None, None]
        units = typical[:, None, None]
        score = ensemble_loss(made["members"] / units, truth / units, weight)
        # The CRPS alone leaves the spread too small where errors have long tails. This term is
        # least when each patch's spread matches its error.
        spread = (squared(made["members"], made["best"].detach()).mean(0) / usual + 1e-4).sqrt()
        total = total + 0.15 * score + 0.2 * mean(spread + (error / usual).detach() / spread)
    return total


def scores(part: SurfaceNetwork, batch: Batch) -> tuple[float, float]:
    """Over land: the RMSE as a share of interpolation's, and any members' spread over it."""
    made, land = guesses(part, batch), batch.tiles.height > 0

    def rms(values: Tensor) -> float:
        return float(values[..., land].square().mean().sqrt())

    error = rms(made["best"] - batch.truth[0])
    spread = rms(made.get("members", made["best"]) - made["best"])
    return error / rms(made["plain"] - batch.truth[0]), spread / error


def validation_batch(source: Source, device: torch.device, ratio: int = 8) -> Batch:
    """A validation set, coarsened."""
    tiles, truth, labels = source.whole(ratio, device)
    return Batch(tiles, truth, tiles.mean(truth) + tiles.gaps, labels)


def validation_score(part: SurfaceNetwork, batches: Sequence[Batch]) -> float:
    """The mean, over the validation sets, of the RMSE as a share of interpolation's."""
    with torch.no_grad():
        return float(np.mean([scores(part, batch)[0] for batch in batches]))


def average_with(start: dict[str, Tensor], part: SurfaceNetwork, batches: Sequence[Batch]) -> None:
    """Move the weights back toward those that training began with, as far as validation gains."""
    trained, results = copy.deepcopy(part.state_dict()), []
    for share in (0, 0.15, 0.33, 0.5):
        weights = {name: values.lerp(start[name], share) for name, values in trained.items()}
        part.load_state_dict(weights)
        results.append((validation_score(part, batches), share, weights))
    score, share, weights = min(results)
    print(f"With a share of {share} of the starting weights, validation gives {score:.4f}")
    part.load_state_dict(weights)


def scale_spread(part: SurfaceNetwork, batches: Sequence[Batch]) -> None:
    """Make the members' spread match their error, on average over some validation sets.

    The varied weather of training has larger errors than real weather, so it leaves them too wide.
    """
    rng = np.random.default_rng(0)
    with torch.no_grad():
        ratios = [scores(part, replace(x, keys=_keys(rng, 4, x.tiles)))[1] for x in batches]
        print("Spread over error, before scaling:", np.round(ratios, 2))
        part.field.get_parameter("spread.2.bias").sub_(np.log(ratios).mean())


def train_part(
    part: SurfaceNetwork, sets: Sequence[xr.Dataset], held: Sequence[xr.Dataset], options: Options
) -> xr.Dataset:
    """Train one part in place, and return the history of its losses.

    A data set that is listed twice in ``sets`` is drawn twice as often.
    """
    device = training_device(options.device)
    part.to(device)
    sources = {key: Source.of(data) for key, data in {id(data): data for data in sets}.items()}
    pool = Pool([sources[id(data)] for data in sets], device)
    batches = [validation_batch(Source.of(data), device) for data in held]
    matrices = [x for x in part.parameters() if x.ndim > 1 and min(x.shape) > 2]
    others = [x for x in part.parameters() if not any(x is y for y in matrices)]
    groups = [
        {"params": matrices, "lr": options.learning_rate, "weight_decay": 0.02, "rotate": True},
        {"params": others, "lr": options.learning_rate},
    ]
    task = Task(
        part,
        [Objective("training", lambda batch: loss(part, batch), groups, SOAP)],
        lambda rng, _: draw(rng, pool, part, BATCH_VALUES.get(device.type, BATCH_VALUES["cpu"])),
        lambda: validation_score(part, batches),
    )
    start = copy.deepcopy(part.state_dict())
    history = train(task, options)
    average_with(start, part, batches)
    scale_spread(part, batches[:2])  # AROME's: an analysis has too little or too much fine detail
    return history
