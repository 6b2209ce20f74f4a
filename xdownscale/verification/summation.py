"""Walks over NumPy arrays block by block, and adds up the statistics of each group of cases."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product
from typing import Any

import numpy as np

from xdownscale._support import Array
from xdownscale.verification.blocks import (
    Block,
    Mask,
    OverCases,
    OverDomain,
    OverRegions,
    Reducer,
    Settings,
)
from xdownscale.verification.statistics import Extent, Statistic

BLOCK = 2**19  # values of one array in a block: in cache, yet long enough for threads to gain
_MAX_COLUMNS = 2048  # the longest run that is added in float32
_SERIES_CASES = 64  # cases in a block when cells are kept, where no statistic wants them all

Tile = tuple[slice, slice]


@dataclass(frozen=True)
class Plan:
    """What to add up, for how many forecasts, and which row of the result each sum takes."""

    statistics: tuple[Statistic, ...]
    settings: Settings
    forecasts: int

    def shape(self, statistic: Statistic) -> tuple[int, ...]:
        """The axes of one statistic, and its parts last."""
        return (*(len(self.settings.axes[axis]) for axis in statistic.axes), statistic.parts)

    @cached_property
    def rows(self) -> dict[tuple[int, Statistic], range]:
        """The rows of the result that hold each forecast's statistic."""
        rows, start = {}, 0
        for key in product(range(self.forecasts), self.statistics):
            rows[key] = range(start, start + math.prod(self.shape(key[1])))
            start = rows[key].stop
        return rows

    @property
    def size(self) -> int:
        """The number of rows."""
        return sum(map(len, self.rows.values()))

    def needs(self, extent: Extent) -> bool:
        """Whether some statistic has this extent."""
        return any(statistic.extent == extent for statistic in self.statistics)


@dataclass(frozen=True)
class Fields:
    """Aligned arrays, NumPy or dask, that share their leading axes of cases.

    ``forecasts`` end in ``(member, row, column)``, the others in ``(row, column)``. ``weights``
    is None to keep each cell, ``(row, column)`` to add over all of them, or a sparse
    ``(region, cell)`` matrix.
    """

    forecasts: Sequence[Any]
    truth: Any
    climatology: Any
    weights: Any

    @property
    def places(self) -> tuple[int, int]:
        """The last two axes of the sums."""
        if self.weights is None:
            return self.truth.shape[-2:]
        return (1, 1) if isinstance(self.weights, np.ndarray) else (1, self.weights.shape[0])

    def weights_in(self, tile: Tile) -> Any:
        """The weights of a part of the grid."""
        if self.weights is None:
            return None
        if isinstance(self.weights, np.ndarray):
            return self.weights[tile]
        height, width = self.truth.shape[-2:]
        cells = np.arange(height)[tile[0], None] * width + np.arange(width)[tile[1]]
        return self.weights[:, cells.ravel()]

    def take(self, cases: Array, tile: Tile) -> "Fields":
        """Some cases, by flat position, in one tile, without weights."""
        index: tuple[Any, ...] = np.unravel_index(cases, self.truth.shape[:-2])
        first, last = [axis[0] for axis in index], [axis[-1] for axis in index]
        if first[:-1] == last[:-1] and (np.diff(cases) == 1).all():
            index = (*first[:-1], slice(first[-1], last[-1] + 1))  # a view, not a copy
        key = (*index, ..., *tile)
        climatology = None if self.climatology is None else self.climatology[key]
        return Fields([one[key] for one in self.forecasts], self.truth[key], climatology, None)

    def valid(self) -> Array:
        """Where every array, and every member, has a value."""
        valid = np.isfinite(self.truth)
        for members in self.forecasts:
            finite = np.isfinite(members)
            valid &= finite[:, 0] if members.shape[1] == 1 else finite.all(axis=1)
        if self.climatology is not None:
            valid &= np.isfinite(self.climatology)
        return valid


def summarise(fields: Fields, groups: Array, count: int, plan: Plan, *, threads: int = 1) -> Array:
    """The sums of each of ``count`` groups, as ``(plan.size, group, *fields.places)``.

    ``groups`` gives the group of each case, in flat order.
    """
    # glibc keeps freed memory up to twice the largest array freed so far. Without this one, which
    # is never touched, it can hand each block's arrays back and take twice the time in page faults.
    np.empty(min(24 * BLOCK, fields.forecasts[0].nbytes), np.uint8)
    result = np.zeros((plan.size, count, *fields.places))
    order = np.argsort(groups, kind="stable")
    grouped = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    walk = _Walk(fields, groups, grouped, plan)
    for rows, cases, place, sums in _run_tasks(walk.tasks(), threads):
        if fields.weights is None:
            for row, values in zip(rows, sums, strict=True):
                result[row, groups[cases[0]], *place] += values[0]
        else:
            index: Any = (np.array(rows)[:, None], groups[cases], *place)
            np.add.at(result, index, np.array(sums))
    return result


#: The rows, the cases and the place in the result; and the sums that are added there.
PartialSums = tuple[list[int], Array, Tile, list[Array]]
Task = tuple[Callable[..., PartialSums], *tuple[Any, ...]]


def _run_tasks(tasks: Iterator[Task], threads: int) -> Iterator[PartialSums]:
    """The tasks' results in order, so that the sums do not depend on the number of threads."""

    def work(task: Task) -> PartialSums:
        with np.errstate(invalid="ignore", over="ignore"):
            return task[0](*task[1:])

    if threads == 1:
        yield from map(work, tasks)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting = [pool.submit(work, task) for task in islice(tasks, 2 * threads)]
        while waiting:
            waiting += [pool.submit(work, task) for task in islice(tasks, 1)]
            yield waiting.pop(0).result()


@dataclass(frozen=True)
class _Walk:
    """Cuts the data into blocks of the shape that each statistic needs."""

    fields: Fields
    groups: Array
    grouped: list[Array]
    plan: Plan

    def tasks(self) -> Iterator[Task]:
        for extent in ("point", "field"):
            if self.plan.needs(extent):
                yield from self._additive_tasks(extent)
        if self.plan.needs("sample"):
            yield from self._rank_tasks()

    def _tiles(self, cells: int) -> Iterator[Tile]:
        height, width = self.fields.truth.shape[-2:]
        columns = _even_step(width, min(cells, _MAX_COLUMNS))
        rows = _even_step(height, cells // columns)
        for top, left in product(range(0, height, rows), range(0, width, columns)):
            yield slice(top, top + rows), slice(left, left + columns)

    @property
    def _budget(self) -> int:
        return BLOCK // max(members.shape[-3] for members in self.fields.forecasts)

    def _additive_tasks(self, extent: Extent) -> Iterator[Task]:
        by_cell = self.fields.weights is None
        depth = min(max(map(len, self.grouped)), _SERIES_CASES) if by_cell else 1
        tiles = [_ALL] if extent == "field" else self._tiles(self._budget // depth)
        for tile in tiles:
            reducer = _reducer(self.fields.weights_in(tile))
            budget = self._budget // (4 if extent == "field" else 1)  # windows need more room
            step = max(1, budget // math.prod(self.fields.truth[..., *tile].shape[-2:]))
            step = min(step, OverCases.MAX_CASES) if by_cell else step
            for cases in self.grouped if by_cell else [np.arange(len(self.groups))]:
                for start in range(0, len(cases), step):
                    yield self._add, cases[start : start + step], tile, reducer, extent

    def _add(self, cases: Array, tile: Tile, reducer: Reducer, extent: Extent) -> PartialSums:
        rows, sums = self._sums(self._blocks(self.fields.take(cases, tile), reducer), extent)
        return rows, cases, tile if self.fields.weights is None else _ALL, sums

    def _blocks(self, part: Fields, reducer: Reducer) -> Iterator[Block]:
        mask, settings = Mask(part.valid()), self.plan.settings
        for number, members in enumerate(part.forecasts):
            levels = settings.levels.get(number)
            yield Block(members, part.truth, part.climatology, mask, reducer, settings, levels)

    def _sums(self, blocks: Iterable[Block], extent: Extent) -> tuple[list[int], list[Array]]:
        rows: list[int] = []
        sums: list[Array] = []
        for number, block in enumerate(blocks):
            for statistic in self.plan.statistics:
                if statistic.extent == extent:
                    rows += self.plan.rows[number, statistic]
                    sums += statistic.add(block)
        return rows, sums

    def _rank_tasks(self) -> Iterator[Task]:
        for cases in self.grouped:
            if self.fields.weights is None:
                for tile in self._tiles(self._budget // len(cases) // 3):
                    yield self._rank_cells, cases, tile
            else:
                for region in range(self.fields.places[1]):
                    yield self._rank_region, cases, region

    def _rank_cells(self, cases: Array, tile: Tile) -> PartialSums:
        blocks = self._blocks(self.fields.take(cases, tile), OverCases())
        rows, sums = self._sums((_as_ranks(block, len(cases)) for block in blocks), "sample")
        return rows, cases, tile, sums

    def _rank_region(self, cases: Array, region: int) -> PartialSums:
        part, weights = self.fields.take(cases, _ALL), self.fields.weights
        if not isinstance(weights, np.ndarray):
            weights = weights[[region]].toarray().reshape(part.truth.shape[-2:])
        inside = weights > 0
        if inside.any() and not inside.all():
            forecasts = [members[..., None, inside] for members in part.forecasts]
            climatology = None if part.climatology is None else part.climatology[..., None, inside]
            part = Fields(forecasts, part.truth[..., None, inside], climatology, None)
            weights = weights[None, inside]
        blocks = self._blocks(part, OverDomain(weights))
        rows, sums = self._sums((_as_ranks(block, part.truth.size) for block in blocks), "sample")
        return rows, cases, (slice(None), slice(region, region + 1)), sums


_ALL: Tile = (slice(None), slice(None))


def _even_step(length: int, limit: int) -> int:
    """The step that cuts ``length`` into the fewest near-equal pieces of at most ``limit``."""
    return math.ceil(length / math.ceil(length / max(1, limit)))


def _reducer(weights: Any) -> Reducer:
    if weights is None:
        return OverCases()
    return OverDomain(weights) if isinstance(weights, np.ndarray) else OverRegions(weights)


def _as_ranks(block: Block, length: int) -> Block:
    """The block with ranks for values: within each cell's series, or over all ``length`` values."""
    valid = block.mask.valid.reshape(length, -1).T
    forecast, truth = (
        centred_ranks(values.reshape(length, -1).T, valid).T.reshape(values.shape)
        for values in (block.forecast, block.truth)
    )
    return replace(block, members=forecast[:, None], truth=truth)


def centred_ranks(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Twice the rank in each row, about the row's middle; ties share their mean rank.

    Only ``valid`` values are ranked; the others get 0. Both arrays are 2-D.
    """
    rows, length = values.shape
    complete = valid.all()
    ordered, order = _sort_rows(values if complete else np.where(valid, values, np.inf))
    opens = np.ones(rows * length + 1, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=opens[:-1].reshape(rows, length)[:, 1:])
    edges = np.flatnonzero(opens)
    ranks = np.empty((rows, length), np.float64)
    doubled = (edges[1:] + edges[:-1]).astype(np.float64)
    ranks.reshape(-1)[order.reshape(-1)] = np.repeat(doubled, np.diff(edges))
    counts = length if complete else valid.sum(axis=1, keepdims=True)
    ranks -= 2.0 * length * np.arange(rows)[:, None] + counts
    if not complete:
        ranks *= valid
    return ranks


def _sort_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted rows (or keys that are equal where they are), and each value's flat position."""
    if values.dtype != np.float32 or values.size >= 2**32:
        order = values.argsort(axis=1) + values.shape[1] * np.arange(len(values))[:, None]
        return values.take(order), order
    # Sorting value and position as one integer is several times as quick as argsort on ties.
    bits = np.add(values, 0, order="C").view(np.int32)  # adding 0 turns -0.0 into 0.0
    if bits.min() < 0:
        bits ^= (bits >> 31) & 0x7FFFFFFF
    keys = np.arange(values.size, dtype="<i8").reshape(values.shape)
    high = keys.view("<i4")[:, 1::2]
    high[...] = bits
    keys.sort(axis=1)
    bits[...] = high
    keys &= 0xFFFFFFFF
    return bits, keys
