"""Runs a function over a domain tile by tile, with enough overlap that no seam shows."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise, product
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from xdownscale._support import Array
from xdownscale.downscaling.base import CoarseFields, DownscalingRun, conserves_total
from xdownscale.downscaling.geometry import Box, Domain, cell_sums, in_box, span
from xdownscale.errors import ModelError
from xdownscale.grids.spacing import MARGIN
from xdownscale.models.devices import arithmetic, pick_device
from xdownscale.networks.pieces import pieces
from xdownscale.networks.terrain_features import network_kind
from xdownscale.networks.tile import MEANS_REACH, TOTALS_REACH, Points, Tile, lazily

_SIDES = 640, 1536  # fine points along a tile's side: the usual number, and the most
_MEMBERS_SIDE = 1024  # the most for an ensemble, which holds many values for each point
_CELLS = 256  # the most coarse cells along it
_VALUES, _CELL_VALUES = 1 << 22, 1 << 18  # of one variable that a CPU works on at a time
_FIELDS = 24  # that it may take at once on a tile of any size, to fill its vector registers
_GPU_VALUES, _GPU_CELL_VALUES = 1 << 27, 1 << 20
_KEPT_POINTS = 1 << 21  # of the tiles that are kept from one batch to the next

#: Some of a batch's members, and some of its fields.
Part = tuple[slice, slice]
EVERYTHING: Part = slice(None), slice(None)

#: From fields on a tile's cells to values on its points, one variable and one part at a time. They
#: are shaped (member, field, row, column), or without the members if they are a best guess.
TileFunction = Callable[[CoarseFields], Iterator[tuple[str, Part, Points]]]

#: For each domain in use, its tiles and what has been prepared on them.
_KEPT: WeakKeyDictionary[Domain, dict[Hashable, tuple[Tile, TileFunction]]] = WeakKeyDictionary()


def run_tiles(
    prepare: Callable[[Tile], TileFunction],
    coarse: CoarseFields,
    domain: Domain,
    run: DownscalingRun,
    *,
    halo: int,
) -> dict[str, Array]:
    """Fill an array (member, field, row, column) for each variable, conserving where asked.

    ``prepare`` is called once for each tile, and what it returns is called on the fields in order.
    Both are kept for the call's other batches, if it has any. ``halo`` is the number of points,
    each way, that a value depends on.
    """
    if names := run.conserve & coarse.values.keys():
        reach = TOTALS_REACH if all(_is_scaled(coarse, name) for name in names) else MEANS_REACH
        halo += reach * domain.cell_width() + 1
    shape, device = (coarse.members, coarse.size, *domain.height.shape), pick_device(run.device)
    out = {name: np.empty(shape, np.float32) for name in coarse.values}
    for array in out.values():
        torch.from_numpy(array).fill_(torch.nan)  # on every core, as fresh memory is slow to touch
    with torch.inference_mode(), arithmetic(device):
        for core, points in _boxes(domain, halo, run.tile, coarse.members):
            tile, predict = _prepared(prepare, domain, points, device, keep=not coarse.is_all)
            for fields in _batches(coarse, tile):
                batch = coarse[fields].within(tile.window)
                for name, part, values in predict(batch):
                    own = batch[part[1]]
                    if name in run.conserve:
                        values = _conserve(tile.whole(values), tile, own, name)
                    _store(values, tile, own.values[name], out[name][:, fields][part], core)
                    del values  # so that the next part can have its memory
    return out


def _boxes(domain: Domain, halo: int, side: int | None, members: int) -> Iterator[tuple[Box, Box]]:
    """Each tile's own points, and those with its halo. Tiles with nothing to fill are left out."""
    spare = 0 if side else 2 * halo  # the tiles at the two ends need no halo there
    wide = int(np.clip(32 * halo, *_SIDES))  # so that the halos add about an eighth
    wide = wide if members == 1 else min(wide, _MEMBERS_SIDE)
    side = side or max(min(wide, round(_CELLS * domain.ratio)), 3 * halo)
    spans = []
    for axis, size in enumerate(domain.height.shape):
        needed = slice(0, size)
        if domain.wanted is not None:
            needed = span(np.flatnonzero(domain.wanted.any(1 - axis)))
        count = max(1, math.ceil((needed.stop - needed.start - spare) / side))
        edges = np.linspace(needed.start, needed.stop, count + 1).round().astype(int).tolist()
        spans.append(list(pairwise(edges)))
    for (top, bottom), (left, right) in product(*spans):
        core = slice(top, bottom), slice(left, right)
        wanted = True if domain.wanted is None else domain.wanted[core]
        if (wanted & np.isfinite(domain.height[core])).any():
            rows, columns = (slice(max(x.start - halo, 0), x.stop + halo) for x in core)
            yield core, (rows, columns)


def _prepared(
    prepare: Callable[[Tile], TileFunction],
    domain: Domain,
    points: Box,
    device: torch.device,
    *,
    keep: bool,
) -> tuple[Tile, TileFunction]:
    """A tile and its function. If they are kept, they last as long as the domain."""
    kept = _KEPT.setdefault(domain, {})
    key = (prepare, device, *((axis.start, axis.stop) for axis in points))
    if key in kept:
        return kept[key]
    tile = make_tile(domain, points, device)
    made = tile, prepare(tile)
    if keep and sum(x.height.numel() for x, _ in [made, *kept.values()]) <= _KEPT_POINTS:
        return kept.setdefault(key, made)
    return made


def make_tile(domain: Domain, points: Box, device: torch.device) -> Tile:
    """Some of a domain's points, with the cells that they depend on, as tensors."""
    height = domain.height[points]
    valid = np.isfinite(height)
    patchy = valid.any() and not valid.all()
    owners = domain.owner(*points)
    used = [np.broadcast_to(index, valid.shape)[valid] for index in owners] if patchy else owners
    cells, window = domain.cells, (span(used[0], MARGIN), span(used[1], MARGIN))
    shape = cells.height[window].shape
    row, column = ((owners[i] - window[i].start).clip(0, shape[i] - 1) for i in (0, 1))
    owner = row * shape[1] + column
    area = domain.area[points] * valid
    (held,) = cell_sums([area], (row, column), shape)
    covered = cells.cover[window] == 1

    def tensor(values: Array, dtype: type = np.float32) -> Tensor:
        return torch.from_numpy(np.array(values, dtype, order="C")).to(device)

    return Tile(
        height=tensor(height),
        water=tensor(domain.water[points]),
        row=tensor(in_box(domain.row, points) - window[0].start),
        column=tensor(in_box(domain.column, points) - window[1].start),
        owner=tensor(owner.ravel(), np.int64),
        share=tensor(area / held.clip(1e-30).astype(np.float32).take(owner)),
        cell_height=tensor(cells.height[window]),
        cell_water=tensor(cells.water[window]),
        cell_relief=tensor(cells.relief[window]),
        cell_offset=tensor(cells.offset[window]),
        cell_inlet=tensor(np.where(covered, cells.middle_water[window] - cells.water[window], 0)),
        complete=tensor(covered & (held > 0.9999 * cells.area[window]), np.bool_),
        spacing=domain.spacing,
        ratio=domain.ratio,
        noisy=domain.noisy,
        points=points,
        window=window,
        inner=(span(row, 1, shape[0]), span(column, 1, shape[1])),
        centres=domain.coarse[window],
        fine=domain.fine,
    )


def _even_runs(size: int, most: int, unit: int = 1) -> list[slice]:
    """Runs of about equal length, each of whole ``unit``s and not much longer than ``most``."""
    step = unit * math.ceil(size / math.ceil(size / max(most, 1)) / unit)
    return [slice(first, first + step) for first in range(0, size, step)]


def _fields_at_once(tile: Tile) -> int:
    points = max(tile.height.numel(), tile.complete.numel())
    return max(_VALUES // points, _FIELDS) if tile.height.is_cpu else _GPU_VALUES // points


def _batches(coarse: CoarseFields, tile: Tile) -> list[slice]:
    """Runs of the fields, each as long as memory allows."""
    cells = _CELL_VALUES if tile.height.is_cpu else _GPU_CELL_VALUES
    return _even_runs(coarse.size, min(_fields_at_once(tile), cells // tile.complete.numel()))


def parts(coarse: CoarseFields, tile: Tile) -> Iterator[Part]:
    """A batch of members in parts small enough to be made in the same memory, one after another.

    Opposite members stay together, as they share their noise.
    """
    most = _fields_at_once(tile)
    members = _even_runs(coarse.members, 2 * most, unit=2)
    return product(members, _even_runs(coarse.size, most // coarse.members))


def _store(values: Points, tile: Tile, cells: Array, out: Array, core: Box) -> None:
    """Copy the ``core`` of a tile into ``out``, missing where a point or its cell has no value."""
    if (gaps := np.isnan(cells)).any():
        values = lazily(torch.add, values, tile.spreader(tile.tensor(np.where(gaps, np.nan, 0))))
    if not tile.valid.all():
        values = lazily(torch.add, values, 0 * tile.height)
    top, left = (own.start - wide.start for own, wide in zip(core, tile.points, strict=True))
    target = torch.from_numpy(out[..., *core])
    own = lazily(lambda x: x.narrow(-1, left, target.shape[-1]), values)
    # The pieces are short, as a sampler holds several values for each that it gives.
    for rows in pieces(target.shape[-2], 2 * target[..., 0, :].numel(), tile.height):
        target[..., rows, :] = own(slice(top + rows.start, top + rows.stop))


def conserved(values: Tensor, tile: Tile, coarse: CoarseFields, name: str) -> Tensor:
    """A variable's fine values, changed so that each complete cell has its coarse mean."""
    return _conserve(values.float().clone(), tile, coarse, name)


def _conserve(values: Tensor, tile: Tile, coarse: CoarseFields, name: str) -> Tensor:
    keep = tile.keep_totals if _is_scaled(coarse, name) else tile.keep_means
    return keep(values, tile.tensor(coarse.values[name]))


def _is_scaled(coarse: CoarseFields, name: str) -> bool:
    """Whether a variable is conserved by a factor, as one that is never negative must be."""
    spec = coarse.specs[name]
    return conserves_total(spec) or (network_kind(name) is not None and spec.bounds[0] >= 0)


def conserve_fields(
    fields: Mapping[str, Array], coarse: CoarseFields, domain: Domain, run: DownscalingRun
) -> dict[str, Array]:
    """Conserve the variables of ``coarse``, whose fine ``fields`` were made without tiles."""

    def prepare(tile: Tile) -> TileFunction:
        done = 0

        def next_fields(batch: CoarseFields) -> Iterator[tuple[str, Part, Points]]:
            nonlocal done
            now, done = slice(done, done + batch.size), done + batch.size
            for name, part in product(batch.values, parts(batch, tile)):
                given = fields[name][:, now, *tile.points][part]
                yield name, part, tile.tensor(given).nan_to_num_()

        return next_fields

    made = run_tiles(prepare, replace(coarse, inputs={}, is_all=True), domain, run, halo=0)
    for name, values in made.items():  # a cell with a hole in it has no mean to keep
        holes = np.isnan(fields[name]) & ~np.isnan(values)
        if holes.any():
            raise ModelError(
                f"The model left {name!r} missing at {holes.sum():,} points where the terrain and "
                "the coarse data are known, so it cannot be conserved. Fill them in predict, or "
                "pass conserve=False."
            )
    return made
