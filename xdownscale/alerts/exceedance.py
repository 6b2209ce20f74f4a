"""The level of each place in each window: once with missing data as harmless, once as worst."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.alerts.cells import CellValues
from xdownscale.alerts.rolling import Rolled
from xdownscale.alerts.rules import ROUNDING, USUAL_COVERAGE, Rule
from xdownscale.alerts.thresholds import Limit
from xdownscale.fields.keeping import keeping_chunks
from xdownscale.fields.slabs import Slab, for_each_slab, in_slab
from xdownscale.grids.shares import Footprint
from xdownscale.grids.sphere import wrap
from xdownscale.ops.quantiles import in_rising_order
from xdownscale.ops.space import Space

#: The name of a result, or its name and the level whose threshold it is about.
Figure = str | tuple[str, str]
#: The members' least and most extreme ``value``.
RANGE = ("value_mildest", "value_worst")
_POSITION = ("peak_lat", "peak_lon")
_FRINGE = 0.25  # a patch with no more than this share inside a region only reaches into it
_SLAB_VALUES = 1 << 18


@dataclass(frozen=True)
class Judge:
    """Applies one rule to a forecast, for each cell or for each of the ``regions``.

    Its figures are stacked in one array, so that a lazy result takes one task for each chunk.
    There each has the sign that makes it largest where things are worst.
    """

    rule: Rule
    space: Space
    regions: Mapping[Hashable, Footprint] | None
    by_region: Mapping[str, Array]
    ensemble: bool
    with_range: bool = False

    @cached_property
    def figures(self) -> list[Figure]:
        """The results, in the order in which they are stacked."""
        names, by_level = ["level", "possible_level", "value"], []
        if self.ensemble or (self.rule.neighbourhood > 1 and self.regions is None):
            by_level.append("probability")
        if self.with_range:
            names += RANGE
        if self.regions is not None:
            names += ["coverage", *_POSITION]
            by_level += ["area", "area_bottom", "area_top"]
        return [*names, *((name, level) for name in by_level for level in self.rule.thresholds)]

    def assess(
        self, rolled: Rolled, limits: Mapping[str, Limit], heights: xr.Variable
    ) -> dict[Figure, xr.Variable]:
        """Each figure for each step: the worst of the windows that hold the step."""
        fields = [heights, rolled.cover, *(limit.by_cell for limit in limits.values())]
        by_window = self._in_windows(rolled.bounds, fields, rolled.allowed)
        stacked = rolled.worst_by_step(by_window, self._worse)
        stacked.data = keeping_chunks(stacked.data)  # every export reads them
        found = dict(zip(self.figures, stacked, strict=True))
        for figure, values in found.items():
            name = figure if isinstance(figure, str) else figure[0]
            turned = self.rule.sign < 0 and name in ("value", *RANGE)
            if turned or name in ("coverage", "area_bottom"):
                found[figure] = 0 - values
        return found

    def _in_windows(
        self, bounds: xr.Variable, fields: list[xr.Variable], allowed: xr.Variable | None
    ) -> xr.Variable:
        space = self.space
        if allowed is not None:  # as two more layers
            ends = [bounds.isel(bound=[0, -1]), allowed.astype(bounds.dtype)]
            bounds = xr.Variable.concat([x.set_dims(ends[0].sizes) for x in ends], "bound")
        if "member" not in bounds.dims:
            bounds = bounds.set_dims(("member", *bounds.dims))
        fields = [field.set_dims(dict(field.sizes) | space.sizes) for field in fields]
        core = ["bound", "member", *space.dims]
        if bounds.chunks or any(field.chunks for field in fields):
            bounds = bounds.chunk(dict.fromkeys(bounds.dims, "auto") | dict.fromkeys(core, -1))
            fields = [x.chunk({dim: bounds.chunksizes[dim] for dim in x.dims}) for x in fields]
        sizes = {"figure": len(self.figures)}
        sizes |= {} if self.regions is None else {"region": len(self.regions)}
        result = xr.apply_ufunc(
            self,
            bounds,
            *fields,
            input_core_dims=[core, *[space.dims] * len(fields)],
            output_core_dims=[[*sizes, *(space.dims if self.regions is None else ())]],
            dask="parallelized",
            output_dtypes=[bounds.dtype],
            dask_gufunc_kwargs={"output_sizes": sizes},
            keep_attrs=False,
        )
        return result.transpose("figure", ...)

    def _worse(self, one: Array, other: Array, out: Array) -> Array:
        """The worse of two windows' figures, which lie along the second axis."""
        if self.regions is None:
            return np.fmax(one, other, out=out)
        value, *position = map(self.figures.index, ("value", *_POSITION))
        better = (other[:, [value]] > one[:, [value]]) | np.isnan(one[:, position])
        where = np.where(better, other[:, position], one[:, position])
        np.fmax(one, other, out=out)[:, position] = where
        return out

    def __call__(self, bounds: Array, *fields: Array) -> Array:
        """The figures of ``bounds`` on ``(..., bound, member, *space)``."""
        space, sign = self.space, self.rule.sign

        def plane(array: Array) -> Array:
            return array.reshape(*array.shape[: array.ndim - len(space.dims)], *space.plane)

        bounds, allowed = plane(bounds), []
        if self.rule.conditions:
            bounds, allowed = bounds[..., :2, :, :, :], [bounds[..., i, :, :, :] for i in (2, 3)]
        bounds = bounds if sign > 0 else -bounds
        low, high = (bounds[..., end, :, :, :] for end in (0, -1)[::sign])
        if bounds.shape[-4] == 1 or np.array_equal(low, high):
            high = low
        heights, cover, *by_cell = (plane(field)[..., None, :, :] for field in fields)
        limits = {key: sign * x for key, x in zip(self.rule.thresholds, by_cell, strict=True)}
        if self.regions is not None:
            heights = heights.reshape(-1, *space.plane)[0]
        cells = CellValues(
            self.rule, low, high, limits, heights, cover, space.periodic, tuple(allowed)
        )
        outer = (*low.shape[:-3], len(self.figures))
        if self.regions is None:
            result = self._by_cell(cells.raised(self._own(0)))
            return np.moveaxis(result, 0, -3).reshape((*outer, *space.shape))
        result = np.empty((*outer, len(self.regions)), low.dtype)
        for number, part in enumerate(self.regions.values()):
            self._store(
                self._of_region(cells, number, part), np.moveaxis(result[..., number], -1, 0)
            )
        return result

    def _by_cell(self, cells: CellValues) -> Array:
        """The figures of every cell, on ``(figure, ..., row, column)``."""
        shape = cells.low.shape
        result = np.empty((len(self.figures), *shape[:-3], *shape[-2:]), cells.low.dtype)

        def fill(slab: Slab) -> None:
            part = cells.picked(lambda values: in_slab(values, slab))
            self._store(self._of_cells(part), result[:, *slab[:-3], *slab[-2:]])

        members = len(shape) - 3
        whole = range(members, len(shape) if self.rule.neighbourhood > 1 else members + 1)
        for_each_slab(fill, shape, _SLAB_VALUES, whole)
        return result

    def _own(self, region: int) -> dict[str, float]:
        return {level: self.rule.sign * one[region] for level, one in self.by_region.items()}

    def _store(self, found: Mapping[Figure, Any], out: Array) -> None:
        for number, figure in enumerate(self.figures):
            out[number] = found.get(figure, np.nan)
        level, possible, value = out[:3]
        value[(level == 0) & (possible > 0) | (value == -np.inf)] = np.nan
        for end in out[3 : 3 + len(RANGE) * self.with_range]:
            end[np.isnan(value) | (end == -np.inf)] = np.nan

    def _range(self, values: Array, axis: int) -> dict[Figure, Any]:
        ends = (values.min(axis), values.max(axis)) if self.with_range else ()
        return dict(zip(RANGE, ends, strict=False))

    def _of_cells(self, cells: CellValues) -> dict[Figure, Any]:
        found, rank = self._levels({key: cells.events(key) for key in cells.limits}, -3)
        value = _ranked(cells.low, rank, -3)
        found |= self._range(cells.low, -3)
        return found | {"value": np.where(cells.inside.squeeze(-3), value, np.nan)}

    def _of_region(self, everywhere: CellValues, number: int, part: Footprint) -> dict[Figure, Any]:
        if not part.cells.size:
            return {"level": 0, "possible_level": self._matrix[-1][0], "coverage": 0}
        cells, own = everywhere.around(part.cells)
        cells = cells.raised(self._own(number))
        by_default = self.rule.min_coverage is None and not cells.complete
        masked = by_default and len(self.space.dims) == 2 and _masked(everywhere, part)
        ground = _Ground(cells, own, part, masked)
        events = {key: [one[own] for one in cells.events(key)] for key in cells.limits}
        areas = {key: ground.shares(*both) for key, both in events.items()}
        enough = max(self.rule.min_area * (1 - ROUNDING), np.finfo(float).tiny)
        votes = {key: (sure >= enough, worst >= enough) for key, (sure, worst) in areas.items()}
        found, rank = self._levels(votes, -1)
        low, inside = cells.low[own], cells.inside[own]
        peaks = (low if inside.all() else np.where(inside, low, -np.inf)).max(-1)
        found |= {"value": _ranked(peaks, rank, -1), "coverage": -ground.coverage}
        found |= self._range(peaks, -1)
        heights = cells.heights[own]
        for key, (sure, _) in events.items():
            found["area", key] = _ranked(areas[key][0], rank, -1)
            if not np.isnan(heights).all() and areas[key][0].any():
                reached = np.where(sure.any(-2), heights, np.nan)
                found["area_bottom", key] = -np.fmin.reduce(reached, -1)
                found["area_top", key] = np.fmax.reduce(reached, -1)
        if np.any(found["level"]):
            member = np.take_along_axis(np.argsort(peaks), rank[..., None], -1)[..., None]
            mildest = next(iter(events.values()))[0]
            values, hits = (np.take_along_axis(x, member, -2)[..., 0, :] for x in (low, mildest))
            worst = part.cells[np.where(hits, values, -np.inf).argmax(-1)]
            for name, degrees in zip(_POSITION, self._positions, strict=True):
                found[name] = np.where(found["level"], degrees.flat[worst], np.nan)
        return found

    @cached_property
    def _positions(self) -> tuple[Array, ...]:
        grid = self.space.require_positions("Warning by region")
        return np.broadcast_arrays(grid.lat, wrap(grid.lon))

    @cached_property
    def _matrix(self) -> list[tuple[int, str, float]]:
        return self.rule.matrix

    def _levels(
        self, votes: Mapping[str, tuple[Array, Array]], axis: int
    ) -> tuple[dict[Figure, Any], Array]:
        """Weigh the members, along ``axis``, that do and that may reach each threshold.

        Also gives the rank, from the lowest member up, of the one that decides the level.
        """
        size = next(iter(votes.values()))[0].shape[axis]
        chances = {key: _share(sure, axis) for key, (sure, _) in votes.items()}
        entry = worst = self._entry(chances)
        if any(sure is not possible for sure, possible in votes.values()):
            worst = self._entry({key: _share(may, axis) for key, (_, may) in votes.items()})
        # Without a warning, the figures are those of the share that the mildest level asks for.
        mildest = [one for one in self._matrix if one[1] == next(iter(votes))][-1]
        levels = np.array([0, *(level for level, _, _ in self._matrix)], np.int8)
        needed = [math.ceil(share * size - ROUNDING) for *_, share in (mildest, *self._matrix)]
        found: dict[Figure, Any] = {("probability", key): x for key, x in chances.items()}
        found |= {
            "level": levels.take(entry),
            "possible_level": levels.take(np.maximum(entry, worst)),
        }
        return found, (size - np.maximum(needed, 1)).take(entry)

    def _entry(self, chances: Mapping[str, Array]) -> Array:
        """The last entry of the rule's matrix that holds, counted from 1; 0 if none does."""
        entry = np.zeros(next(iter(chances.values())).shape, np.int8)
        for number, (_, threshold, share) in enumerate(self._matrix, 1):
            holds = chances[threshold] >= max(share - ROUNDING, ROUNDING)
            entry = np.maximum(entry, holds * np.int8(number))
        return entry


def _share(votes: Array, axis: int) -> Array:
    """The mean over the members, which lie along ``axis``."""
    size = votes.shape[axis]
    if votes.dtype == bool:  # bytes are added far faster than they are made floats
        return votes.view(np.uint8).sum(axis, np.min_scalar_type(size)).astype(np.float32) / size
    return votes.sum(axis, np.float32) / size


def _ranked(values: Array, rank: Array, axis: int) -> Array:
    """The value of the given rank among the members, which lie along ``axis``."""
    if values.shape[axis] > 1:
        ordered = in_rising_order(np.moveaxis(values, axis, 0))
        return ordered.take(rank * rank.size + np.arange(rank.size).reshape(rank.shape))
    return values.squeeze(axis)


def _masked(cells: CellValues, part: Footprint) -> Array:
    """The cells of a region that never have data because they are sea, or lie beyond a mask.

    Either their height says so, or they belong to a patch without data that is mostly outside.
    """
    patches, sizes = cells.voids
    patches = patches.reshape(*patches.shape[:-2], -1).take(part.cells, -1)
    inside = np.bincount(patches.ravel(), np.broadcast_to(part.share, patches.shape).ravel())
    land = cells.heights.flat[part.cells] > 0
    return (patches > 0) & ((inside[patches] <= _FRINGE * sizes[patches]) | (~land & land.any()))


class _Ground:
    """The weight of each cell in a region, and the gaps in its data that can be left out.

    Some ground never has data: ``masked`` cells, cells with no threshold, and ground off the grid.
    That is left out, if it is no more than a tenth. Any other gap may hide the event, unless the
    rule's ``min_coverage`` accepts it.
    """

    def __init__(self, cells: CellValues, own: Any, part: Footprint, masked: Array | bool) -> None:
        area, wanted = part.area * cells.counted[own], cells.rule.min_coverage
        self.weight, self.off_grid = area / (area.sum() or 1) * part.covered, 1 - part.covered
        missing, cover = cells.missing[own], cells.cover[own]
        # A coarse cell may have data for less of its area than the region has in it.
        self.thin = ((1 - cover / part.share).clip(min=0) * ~missing) @ self.weight
        self.coverage = (part.covered - self.thin - missing @ self.weight).mean(-1).round(6)
        self.spare, self.complete = missing, cells.complete
        if wanted is None:
            self.spare = missing & (masked | cells.unlimited[own])
        rest = part.covered - self.thin - self.spare @ self.weight
        needed = USUAL_COVERAGE if wanted is None else wanted
        self.accepted = rest >= max(needed - ROUNDING, ROUNDING)
        self.refused = ~self.accepted & (wanted is not None)

    def shares(self, sure: Array, possible: Array) -> tuple[Array, Array]:
        """The share of the region that does reach a threshold, and the share that may."""
        reached = at_worst = sure @ self.weight
        whole = 1 - self.off_grid * self.accepted
        if not self.complete:
            spared = self.spare & self.accepted[..., None] & (sure == 0)
            at_worst, whole = (possible * ~spared) @ self.weight, whole - spared @ self.weight
        at_worst = (at_worst + (self.off_grid + self.thin) * ~self.accepted) / whole
        return reached / whole, np.where(self.refused, 1, at_worst)
