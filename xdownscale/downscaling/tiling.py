"""Runs a function over a domain tile by tile, with enough overlap that no seam shows."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from xdownscale._support import Array
from xdownscale.downscaling.base import DownscalingRun
from xdownscale.downscaling.coarse import CoarseFields, conserves_total
from xdownscale.downscaling.geometry import Box, Domain, in_box
from xdownscale.errors import ModelError
from xdownscale.grids.spacing import MARGIN
from xdownscale.models.devices import full_precision, pick_device
from xdownscale.networks.terrain_features import network_kind
from xdownscale.networks.tile import CONSERVING_REACH, Tile

_SIDE, _CELLS = 768, 128  # the most fine points, and coarse cells, along a tile's side
_VALUES = 1 << 22  # fine values worked on at a time

#: From fields on a tile's cells to tensors on its points, shaped (member, field, row, column).
TileFunction = Callable[[CoarseFields], Mapping[str, Tensor]]


def make_tile(domain: Domain, points: Box, device: torch.device) -> Tile:
    """Some of a domain's points, with the cells that they depend on, as tensors."""
    height = domain.height[points]
    valid = np.isfinite(height)
    patchy = valid.any() and not valid.all()
    owners, spans = domain.owner(*points), []
    for owner, size in zip(owners, domain.coarse.shape, strict=True):
        used = np.broadcast_to(owner, valid.shape)[valid] if patchy else owner
        spans.append(slice(max(used.min() - MARGIN, 0), min(used.max() + MARGIN + 1, size)))
    cells, window = domain.cells, (spans[0], spans[1])
    shape = cells.height[window].shape
    row, column = (
        (owner - span.start).clip(0, size - 1)
        for owner, span, size in zip(owners, window, shape, strict=True)
    )
    owner = np.broadcast_to(row * shape[1] + column, height.shape).ravel()
    area = domain.area[points] * valid
    held = np.bincount(owner, area.ravel(), shape[0] * shape[1])
    covered = cells.cover[window] == 1

    def tensor(values: Array, dtype: type = np.float32) -> Tensor:
        return torch.from_numpy(np.array(values, dtype, order="C")).to(device)

    return Tile(
        height=tensor(height),
        water=tensor(domain.water[points]),
        row=tensor(in_box(domain.row, points) - window[0].start),
        column=tensor(in_box(domain.column, points) - window[1].start),
        owner=tensor(owner, np.int64),
        share=tensor(area / held.clip(1e-30)[owner].reshape(area.shape)),
        cell_height=tensor(cells.height[window]),
        cell_water=tensor(cells.water[window]),
        cell_relief=tensor(cells.relief[window]),
        cell_offset=tensor(cells.offset[window]),
        cell_inlet=tensor(np.where(covered, cells.middle_water[window] - cells.water[window], 0)),
        complete=tensor(covered & (held.reshape(shape) > 0.9999 * cells.area[window]), np.bool_),
        spacing=domain.spacing,
        ratio=domain.ratio,
        noisy=domain.noisy,
        points=points,
        window=window,
        centres=domain.coarse[window],
        fine=domain.fine,
    )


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
    ``halo`` is the number of points, each way, that a value depends on.
    """
    if run.conserve & coarse.values.keys():
        halo += CONSERVING_REACH * domain.cell_width() + 1
    shape, device = (coarse.members, coarse.size, *domain.height.shape), pick_device(run.device)
    out = {name: np.empty(shape, np.float32) for name in coarse.values}
    with torch.inference_mode(), full_precision(device):
        for core, points in _boxes(domain, halo, run.tile):
            if domain.wanted is not None and not domain.wanted[core].any():
                continue
            if not np.isfinite(domain.height[core]).any():
                for array in out.values():
                    array[..., *core] = np.nan
                continue
            tile = make_tile(domain, points, device)
            predict, local = prepare(tile), coarse.within(tile.window)
            rows, columns = [
                slice(a.start - b.start, a.stop - b.start)
                for a, b in zip(core, points, strict=True)
            ]
            step = max(1, _VALUES // (coarse.members * tile.height.numel()))
            for first in range(0, coarse.size, step):
                part = local[first : first + step]
                for name, values in predict(part).items():
                    if name in run.conserve:
                        values = conserved(values, tile, part, name)
                    values = _with_gaps(values, tile, part.values[name])
                    target = out[name][:, first : first + step, *core]
                    torch.from_numpy(target).copy_(values[..., rows, columns])
    return out


def conserved(values: Tensor, tile: Tile, coarse: CoarseFields, name: str) -> Tensor:
    """A variable's fine values, changed so that each complete cell has its coarse mean."""
    spec, cells = coarse.specs[name], tile.tensor(coarse.values[name])
    never_negative = conserves_total(spec) or (network_kind(name) and spec.bounds[0] >= 0)
    return (tile.keep_totals if never_negative else tile.keep_means)(values, cells)


def conserve_fields(
    fields: Mapping[str, Array], coarse: CoarseFields, domain: Domain, run: DownscalingRun
) -> dict[str, Array]:
    """Conserve the variables of ``coarse``, whose fine ``fields`` were made without tiles."""

    def prepare(tile: Tile) -> TileFunction:
        done = 0

        def next_fields(part: CoarseFields) -> dict[str, Tensor]:
            nonlocal done
            now, done = slice(done, done + part.size), done + part.size
            return {
                k: tile.tensor(fields[k][:, now, *tile.points]).nan_to_num() for k in part.values
            }

        return next_fields

    made = run_tiles(prepare, replace(coarse, inputs={}), domain, run, halo=0)
    for name, values in made.items():  # a cell with a hole in it has no mean to keep
        holes = np.isnan(fields[name]) & ~np.isnan(values)
        if holes.any():
            raise ModelError(
                f"The model left {name!r} missing at {holes.sum():,} points where the terrain and "
                "the coarse data are known, so it cannot be conserved. Fill them in predict, or "
                "pass conserve=False."
            )
    return made


def _with_gaps(values: Tensor, tile: Tile, cells: Array) -> Tensor:
    """Missing wherever the point has no height, or its own cell no value."""
    if (gaps := np.isnan(cells)).any():
        values = values + tile.spread(tile.tensor(np.where(gaps, np.nan, 0)))
    return values if tile.valid.all() else values.masked_fill(~tile.valid, torch.nan)


def _boxes(domain: Domain, halo: int, side: int | None) -> Iterator[tuple[Box, Box]]:
    """Each tile's own points, and those with its halo."""
    spare = 0 if side else 2 * halo  # the tiles at the two ends need no halo there
    side = side or max(min(_SIDE, round(_CELLS * domain.ratio)), 3 * halo)
    spans = []
    for size in domain.height.shape:
        count = max(1, math.ceil((size - spare) / side))
        edges = np.linspace(0, size, count + 1).round().astype(int).tolist()
        spans.append(
            [
                (slice(a, b), slice(max(a - halo, 0), min(b + halo, size)))
                for a, b in pairwise(edges)
            ]
        )
    for rows, wide_rows in spans[0]:
        for columns, wide_columns in spans[1]:
            yield (rows, columns), (wide_rows, wide_columns)
