"""Training patches: patches of fine truth with the coarse fields that go with them."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from xdownscale._support import Array
from xdownscale.downscaling.augmentation import as_another_model, as_instant, other_weather
from xdownscale.downscaling.base import CoarseFields, interval_days, lapse_rate, per_field
from xdownscale.downscaling.geometry import Box, Domain
from xdownscale.downscaling.heights import at_cell_heights, settle_heights
from xdownscale.downscaling.placement import View, place_terrain
from xdownscale.downscaling.surface import read_surface
from xdownscale.downscaling.tiling import make_tile
from xdownscale.errors import GridError, IntervalError, MissingVariableError
from xdownscale.fields import times
from xdownscale.fields.atmosphere import LAPSE_RATE
from xdownscale.fields.containers import as_dataset
from xdownscale.fields.coverage import coverage_names
from xdownscale.fields.spec import FieldSpec, is_difference
from xdownscale.grids.grid import Grid
from xdownscale.grids.sphere import KM_PER_DEGREE
from xdownscale.networks.terrain_features import COMPONENTS, network_kind
from xdownscale.networks.tile import Tile
from xdownscale.ops.align import match_points, match_times
from xdownscale.ops.standardize import standard_dataset

IN_MEMORY = 1e9  # bytes of data up to which it is loaded once; more is read batch by batch
_SEA_WEIGHT = 0.15


@dataclass
class Patch:
    """One training example.

    Attributes
    ----------
    tile, coarse
        The terrain, and the coarse fields on its cells.
    truth
        The fine fields, shaped (field, row, column); NaN where they do not count.
    weight
        Each point's weight in the loss, which is low on water.
    record
        Where it was drawn from.
    """

    tile: Tile
    coarse: CoarseFields
    truth: dict[str, Tensor]
    weight: Tensor
    record: "FineRecord"


def _read_learnable(data: Any, learnable: Sequence[str]) -> tuple[xr.Dataset, Grid, list[str]]:
    """The standard form of what a network can learn, its grid, and the names of its variables."""
    data = as_dataset(data)
    large = data.nbytes > IN_MEMORY
    if large and not data.chunks:
        data = data.chunk({dim: 1 for dim in data.dims if "time" in str(dim).lower()})
    dataset = standard_dataset(data, only=(*learnable, "elevation"))
    dataset = dataset.drop_vars(coverage_names(dataset))
    names = [n for n in learnable if n in dataset.data_vars and not is_difference(dataset[n].attrs)]
    if not set(COMPONENTS) <= set(names):
        names = [name for name in names if name not in COMPONENTS]
    if not names:
        raise MissingVariableError(
            f"Found nothing to learn among {list(data.data_vars)}; expected one of "
            f"{list(learnable)}. Say which is which with standardize(names={{'your_name': 't2m'}})."
        )
    grid = Grid.of(dataset)
    grid.require_cells("Training")
    for name in names:
        if not set(grid.dims) <= set(dataset[name].dims):
            raise GridError(f"{name!r} lies on {dataset[name].dims}, not on the grid {grid.dims}.")
    return (dataset if large else dataset.compute()), grid, names


class FineRecord:
    """Fine truth on its terrain, as a flat list of fields from which patches are drawn.

    Attributes
    ----------
    names
        The variables to learn.
    stamps, usable
        The valid time of each field, and the indices of the fields that have truth.
    domain
        The geometry of every patch, or None if each has its own.
    spacings
        The usual spacing of the coarse cells, and that of the points, in km.
    """

    domain: Domain | None = None
    spacings: tuple[float, float]

    def __init__(
        self, fine: Any, elevation: Any, land: Any, names: Sequence[str], device: torch.device
    ) -> None:
        self.device = device
        self.surface = read_surface(fine if elevation is None else elevation, land=land)
        self.surface.grid.require_cells("Training")
        truth, _, self.names = _read_learnable(fine, names)
        self.truth = match_points(truth, self.surface.points)
        self.upright = View.upright(self.surface.grid)

    def _index(self, template: xr.Dataset, held: Any = True) -> None:
        """Take the fields' dimensions and times from ``template``."""
        first = template[self.names[0]]
        self.sizes = {
            dim: first.sizes[dim] for dim in first.dims if dim not in Grid.of(template).dims
        }
        stamps = times.valid_times(template)
        if stamps is None or not self.sizes:
            raise IntervalError("Training needs data at several times, on a time coordinate.")
        self.stamps = per_field(stamps.variable, self.sizes)
        self.usable = np.flatnonzero(np.broadcast_to(held, self.stamps.shape))
        specs = {name: FieldSpec.of(template[name]) for name in self.names}
        days = {name: interval_days(template[name], self.sizes) for name in self.names}
        self._labels = CoarseFields({}, specs, days)
        height, water = (self.upright.take(x) for x in (self.surface.height, self.surface.water))
        stride = max(1, min(height.shape) // 128)
        odds = (np.isfinite(height) * (1 - 0.9 * water))[::stride, ::stride]
        self._centres = stride * np.argwhere(odds > 0), np.cumsum(odds[odds > 0])

    def _fields(self, array: xr.DataArray, grid: Grid, view: View, fields: Array) -> Array:
        """Read some fields, and only the part of them in ``view``."""
        picks = np.unravel_index(fields, tuple(self.sizes.values()))
        where: dict[Any, Any] = {
            dim: pick if len(picks) == 1 else xr.Variable("field", pick)
            for dim, pick in zip(self.sizes, picks, strict=True)
        }
        spans = [(int(index.min()), int(index.max()) + 1) for index in (view.rows, view.columns)]
        box = dict(
            zip(grid.dims[:: -1 if view.swap else 1], (slice(*s) for s in spans), strict=True)
        )
        values = (
            array.variable.set_dims([*self.sizes, *grid.dims])
            .isel(box)
            .isel({dim: pick if dim in array.dims else pick * 0 for dim, pick in where.items()})
        )
        part = View(view.rows - spans[0][0], view.columns - spans[1][0], view.swap)
        return part.take(np.asarray(values.transpose(..., *grid.dims).values, np.float32))

    def _truth(self, fields: Array, box: Box) -> dict[str, Array]:
        view = replace(
            self.upright, rows=self.upright.rows[box[0]], columns=self.upright.columns[box[1]]
        )
        return {
            name: self._fields(self.truth[name], self.surface.grid, view, fields)
            for name in self.names
        }

    def _box(self, rng: np.random.Generator, side: int) -> Box:
        """A patch round a random point, most often on land."""
        centres, odds = self._centres
        centre = centres[np.searchsorted(odds, rng.random() * odds[-1])] + rng.integers(-8, 9, 2)
        sizes = (self.upright.rows.size, self.upright.columns.size)
        first = [
            int(np.clip(c - side // 2, 0, max(n - side, 0)))
            for c, n in zip(centre, sizes, strict=True)
        ]
        rows, columns = (slice(i, min(i + side, n)) for i, n in zip(first, sizes, strict=True))
        return rows, columns

    def _patch(self, tile: Tile, coarse: CoarseFields, truth: dict[str, Array]) -> Patch:
        """A patch whose truth is missing wherever the terrain or the coarse value is."""
        coarse, known = coarse.within(tile.window), {}
        for name, values in truth.items():
            gaps = tile.spread(tile.tensor(0 * coarse.values[name]))
            known[name] = (tile.tensor(values) + gaps).masked_fill(~tile.valid, torch.nan)
        return Patch(tile, coarse, known, 1 - (1 - _SEA_WEIGHT) * tile.water, self)

    def describe(self, fields: Array) -> str:
        """What some of the fields are, for a model's provenance."""
        first, last = (str(pick(self.stamps[fields]))[:16] for pick in (np.min, np.max))
        return f"{'/'.join(self.names)} on {self.surface.grid}, {first} to {last}"

    def draw(self, rng: np.random.Generator, fields: Array, values: int) -> Patch:
        """A patch of about ``values`` fine values a variable, from among ``fields``."""
        raise NotImplementedError


def _choose(rng: np.random.Generator, fields: Array, count: int) -> Array:
    return np.sort(rng.choice(fields, min(max(count, 1), fields.size), replace=False))


class PairedRecord(FineRecord):
    """Coarse fields and fine truth, each on its own fixed grid."""

    domain: Domain

    def __init__(
        self,
        coarse: Any,
        fine: Any,
        elevation: Any,
        land: Any,
        names: Sequence[str],
        device: torch.device,
    ) -> None:
        super().__init__(fine, elevation, land, names, device)
        self.coarse, self.grid, offered = _read_learnable(coarse, names)
        if not set(offered) & set(self.names):
            raise MissingVariableError(
                f"The coarse data has {offered} and the fine data {self.names}; training needs a "
                "variable that both have. To get daily extremes from instants, use accumulate."
            )
        self.names = [name for name in self.names if name in offered]
        matched, held = {}, np.array(False)
        for name in self.names:
            truth, given = self.truth[name], self.coarse[name]
            matched[name] = match_times(truth, given)
            corner = truth.isel(dict.fromkeys(self.surface.grid.dims, 0))
            found = match_times(corner.copy(data=np.ones(corner.shape)), given).variable.notnull()
            sizes = {dim: size for dim, size in given.sizes.items() if dim not in self.grid.dims}
            held = held | per_field(found, sizes)
        self.truth = xr.Dataset(matched)
        placement = place_terrain(self.coarse, self.grid, self.surface)
        self.domain, self.upright, self.window = (
            placement.domain,
            placement.upright,
            placement.window,
        )
        self.spacings = self.domain.spacing * self.domain.ratio, self.domain.spacing
        self._index(self.coarse, held)
        if any(map(lapse_rate, self._labels.specs.values())):
            settle_heights(self.domain.cells, placement.own_height)

    def draw(self, rng: np.random.Generator, fields: Array, values: int) -> Patch:
        box = self._box(rng, max(64, min(round(10 * self.domain.ratio), 256)))
        tile = make_tile(self.domain, box, self.device)
        fields = _choose(rng, fields, values // tile.height.numel())
        coarse = self._labels[fields]
        for name, spec in coarse.specs.items():
            cells = self._fields(self.coarse[name], self.grid, self.window, fields)
            rate = lapse_rate(spec)
            coarse.values[name] = at_cell_heights(cells, self.domain.cells, rate) if rate else cells
        return self._patch(tile, coarse, self._truth(fields, box))


class CoarsenedRecord(FineRecord):
    """Fine truth coarsened afresh for each patch, by any ratio in a range, whole or not."""

    vary, inexact = False, 0.0

    def __init__(
        self,
        fine: Any,
        elevation: Any,
        land: Any,
        names: Sequence[str],
        device: torch.device,
        ratios: Any,
    ) -> None:
        super().__init__(fine, elevation, land, names, device)
        self.ratios = np.log(ratios)
        spacing = self.surface.grid.spacing
        self.spacings = spacing * math.exp(self.ratios.mean()), spacing
        self._index(self.truth)

    def varied(self, inexact: float) -> "CoarsenedRecord":
        """The same truth, for training.

        Patches are turned and mirrored. Temperatures get other lapse rates, inversions and land-sea
        contrasts, so that a network must read these from the coarse field; and a share ``inexact``
        of the coarse temperatures are as a real model would have them.
        """
        other = copy.copy(self)
        other.vary, other.inexact = True, inexact
        return other

    def draw(self, rng: np.random.Generator, fields: Array, values: int) -> Patch:
        ratio = math.exp(rng.triangular(self.ratios[0], self.ratios.mean(), self.ratios[1] + 1e-9))
        ratio = min(ratio, max(min(self.surface.grid.shape) / 4, 1))
        ratio = round(ratio) if rng.random() < 0.5 else ratio
        side = round(ratio * rng.uniform(7, 12 if ratio > 5 else 20))
        count = min(max(2, values // side**2), 12)
        box, picked, truth = self._worth_learning(rng, fields, side, count)
        height, water = (
            self.upright.take(x)[box] for x in (self.surface.height, self.surface.water)
        )
        if self.vary:
            height, water, truth = self._varied(rng, height, water, truth)
        domain = self._domain(rng, box, height, water, ratio)
        tile = make_tile(
            domain, (slice(0, height.shape[0]), slice(0, height.shape[1])), self.device
        )
        means = {name: domain.means(field) for name, field in truth.items()}
        temperatures = [name for name in truth if network_kind(name) == "temperature"]
        if self.inexact and temperatures == self.names:
            fine, cells = (tile.tensor(np.stack(list(x.values()))) for x in (truth, means))
            cells = as_another_model(rng, tile, fine, cells, LAPSE_RATE, self.inexact)
            means = dict(zip(means, cells.cpu().numpy(), strict=True))
        coarse = replace(self._labels[picked], values=means)
        if self.vary and rng.random() < 0.3:
            for name in temperatures:
                coarse = as_instant(rng, coarse, name, domain.coarse)
        return self._patch(tile, coarse, truth)

    def _varied(
        self, rng: np.random.Generator, height: Array, water: Array, truth: dict[str, Array]
    ) -> tuple[Array, Array, dict[str, Array]]:
        """A patch turned and mirrored at random, with other weather in its temperatures."""
        turns, mirror = int(rng.integers(4)), int(rng.choice([1, -1]))
        height, water, *turned = (
            np.rot90(x, turns, (-2, -1))[..., ::mirror].astype(np.float32, order="C")
            for x in (height, water, *truth.values())
        )
        truth = dict(zip(truth, turned, strict=True))
        if set(COMPONENTS) <= truth.keys():
            east, north = (truth[name] for name in COMPONENTS)
            for _ in range(turns):
                east, north = north, -east
            truth.update(zip(COMPONENTS, (mirror * east, north), strict=True))
        for name, spec in self._labels.specs.items():
            if rate := lapse_rate(spec):
                fields, *ground = (torch.from_numpy(x) for x in (truth[name], height, water))
                truth[name] = other_weather(rng, fields, ground[0], ground[1], rate).numpy()
        return height, water, truth

    def _worth_learning(
        self, rng: np.random.Generator, fields: Array, side: int, count: int
    ) -> tuple[Box, Array, dict[str, Array]]:
        """A box, ``count`` fields and their truth, with few gaps and, if that is wanted, rain."""
        rain = next((name for name in self.names if network_kind(name) == "rain"), None)
        for _ in range(12):
            box = self._box(rng, side)
            picked = _choose(rng, fields, count * (4 if rain else 1))
            truth = self._truth(picked, box)
            worth = np.nan_to_num(truth[rain]) ** 0.5 if rain else np.isfinite(truth[self.names[0]])
            worth = worth.mean(axis=(1, 2))
            if worth.max() > (0.1 if rain else 0.3):
                break
        best = np.argsort(-worth)[:count]
        return box, picked[best], {name: field[best] for name, field in truth.items()}

    def _domain(
        self, rng: np.random.Generator, box: Box, height: Array, water: Array, ratio: float
    ) -> Domain:
        stretch = math.exp(rng.normal(0, 0.15)) if ratio % 1 else 1
        row, column = (
            (np.arange(size) + 0.5) / max(cell, 1)
            for size, cell in zip(height.shape, (ratio * stretch, ratio / stretch), strict=True)
        )
        grid = self.surface.grid
        near = self.upright.grid(grid)[box]
        lat, lon = (float(x[x.shape[0] // 2, x.shape[1] // 2]) for x in (near.lat, near.lon))
        step = 0.1 * grid.spacing * ratio / KM_PER_DEGREE  # only the sun's height depends on it
        cells = Grid(
            lat + step * np.arange(int(row[-1]) + 1)[:, None],
            lon + step * np.arange(int(column[-1]) + 1)[None],
        )
        ground = (height, water, np.ones(height.shape, np.float32))
        return Domain.of(cells, None, (row[:, None], column[None]), ground, grid.spacing, ratio)
