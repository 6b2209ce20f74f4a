"""Walks over NumPy arrays block by block, and adds up the statistics of each group of cases."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce
from itertools import product, zip_longest
from typing import Any

import numpy as np

from xdownscale._support import Array
from xdownscale.fields.slabs import keep_freed_memory
from xdownscale.fields.threads import in_threads
from xdownscale.ops.values import RangeCheck, span_of
from xdownscale.verification.blocks import Block, Mask, Settings
from xdownscale.verification.reducers import OverCases, Reducer, reducer_for
from xdownscale.verification.statistics import Extent, Statistic

#: The samples in a block: few enough for the cache, yet enough for threads to gain. An ensemble's
#: block holds twice as many values.
BLOCK = 2**19
_MAX_COLUMNS = 2048  # the longest run that is added in float32
_SERIES_CASES = 32  # the fewest cases in a block when cells are kept

Area = tuple[slice, slice]
_ALL: Area = (slice(None), slice(None))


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
        keys = product(range(self.forecasts), self.statistics)
        for key in sorted(keys, key=lambda key: key[1].extent):
            rows[key] = range(start, start + math.prod(self.shape(key[1])))
            start = rows[key].stop
        return rows

    @cached_property
    def extents(self) -> dict[Extent, slice]:
        """The extents that the statistics have, each with its run of rows."""
        runs: dict[Extent, slice] = {}
        for (_, statistic), rows in self.rows.items():
            runs[statistic.extent] = slice(runs.get(statistic.extent, rows).start, rows.stop)
        return runs

    @property
    def size(self) -> int:
        """The number of rows."""
        return sum(map(len, self.rows.values()))


@dataclass(frozen=True)
class Fields:
    """Aligned arrays, NumPy or dask, that share their leading axes of cases.

    ``forecasts`` end in ``(member, row, column)``, the others in ``(row, column)``. ``weights``
    is None to keep each cell, ``(row, column)`` or ``(row, 1)`` to add over all of them, or a
    sparse ``(region, cell)`` matrix. ``checks`` are those that the forecasts, and then the truth,
    still need.
    """

    forecasts: Sequence[Any]
    truth: Any
    climatology: Any
    weights: Any
    checks: Sequence[RangeCheck | None] = ()

    @property
    def places(self) -> tuple[int, int]:
        """The last two axes of the sums."""
        if self.weights is None:
            return self.truth.shape[-2:]
        return (1, 1) if isinstance(self.weights, np.ndarray) else (1, self.weights.shape[0])

    def weights_in(self, tile: Area) -> Any:
        """The weights of a part of the grid."""
        if self.weights is None:
            return None
        if isinstance(self.weights, np.ndarray):
            return self.weights[tile if self.weights.shape[1] > 1 else tile[0]]
        height, width = self.truth.shape[-2:]
        cells = np.arange(height)[tile[0], None] * width + np.arange(width)[tile[1]]
        return self.weights[:, cells.ravel()]

    def take(self, cases: Array, tile: Area) -> "Fields":
        """Some cases, by flat position, in one tile."""
        index: tuple[Any, ...] = np.unravel_index(cases, self.truth.shape[:-2])
        first, last = [axis[0] for axis in index], [axis[-1] for axis in index]
        if first[:-1] == last[:-1] and (np.diff(cases) == 1).all():
            index = (*first[:-1], slice(first[-1], last[-1] + 1))  # a view, not a copy
        return self.map(lambda values: values[*index, ..., *tile])

    def map(self, function: Callable[[Any], Any]) -> "Fields":
        """The same with a function applied to each array of values."""
        climatology = None if self.climatology is None else function(self.climatology)
        forecasts = list(map(function, self.forecasts))
        return Fields(forecasts, function(self.truth), climatology, self.weights, self.checks)

    def screened(self) -> tuple["Fields", Array | None]:
        """The fields after their checks; and where all have values, or None if everywhere."""
        given, arrays, masks = (*self.forecasts, self.truth, self.climatology), [], []
        for values, check in zip_longest(given, self.checks):
            if values is not None:
                values, finite = _screened(values, check)
                masks += [] if finite is None else [finite]
            arrays.append(values)
        *forecasts, truth, climatology = arrays
        valid = reduce(np.logical_and, masks) if masks else None
        return Fields(forecasts, truth, climatology, self.weights), valid


def _screened(values: Array, check: RangeCheck | None) -> tuple[Array, Array | None]:
    """Some cases after their check; and, unless all are finite, where every member is."""
    if check is None:  # a gap spoils the sum of squares, which is quicker than isfinite
        complete = np.isfinite(np.vecdot(values, values).sum())
    else:
        least, most, complete = span_of(values)
        values = check(values, (least, most))
    if complete:
        return values, None
    finite: Any = np.isfinite(values).reshape(len(values), -1, *values.shape[-2:])
    return values, finite[:, 0] if finite.shape[1] == 1 else finite.all(axis=1)


def summarise(fields: Fields, groups: Array, count: int, plan: Plan) -> Array:
    """The sums of each of ``count`` groups, as ``(plan.size, group, *fields.places)``.

    ``groups`` gives the group of each case, in flat order. The blocks are added in a fixed order,
    so the sums do not depend on the number of threads.
    """
    keep_freed_memory()  # a dask worker has not been through a verb's entry
    result = np.zeros((plan.size, count, *fields.places))
    tasks, values = _Walk(fields, groups, plan).tasks(), fields.forecasts[0].size
    for extent, cases, place, sums in in_threads(_run, tasks, values):
        target = result[plan.extents[extent], :, *place]
        if fields.weights is None:
            target[:, groups[cases[0]]] += sums[:, 0]
        else:
            np.add.at(target.swapaxes(0, 1), groups[cases], sums.swapaxes(0, 1))
    return result


#: The extent of some sums, their cases, their place in the result, and the sums themselves.
PartialSums = tuple[Extent, Array, Area, Array]
Summation = Callable[[], PartialSums]


def _run(task: Summation) -> PartialSums:
    with np.errstate(invalid="ignore", over="ignore"):
        return task()


class _Walk:
    """Cuts the data into blocks of the shape that each statistic needs."""

    def __init__(self, fields: Fields, groups: Array, plan: Plan) -> None:
        self.fields, self.plan, self.by_cell = fields, plan, fields.weights is None
        self.cases = np.arange(len(groups))
        # A block may mix groups, unless its cases are added together or ranked.
        self.grouped = [self.cases]
        if self.by_cell or "sample" in plan.extents:
            order = np.argsort(groups, kind="stable")
            self.grouped = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        self.samples = 2 * BLOCK // max(2, *(members.shape[-3] for members in fields.forecasts))
        self._complete = lru_cache(4)(lambda shape, reducer: Mask(np.ones(shape, bool), reducer))

    def tasks(self) -> Iterator[Summation]:
        for extent in self.plan.extents:
            yield from self._rank_tasks() if extent == "sample" else self._additive_tasks(extent)

    def _tiles(self, cells: int) -> Iterator[Area]:
        height, width = self.fields.truth.shape[-2:]
        columns = _even_step(width, cells if self.by_cell else min(cells, _MAX_COLUMNS))
        rows = _even_step(height, cells // columns)
        for top, left in product(range(0, height, rows), range(0, width, columns)):
            yield slice(top, top + rows), slice(left, left + columns)

    def _additive_tasks(self, extent: Extent) -> Iterator[Summation]:
        depth = min(max(map(len, self.grouped)), _SERIES_CASES) if self.by_cell else 1
        samples = self.samples // (4 if extent == "field" else 1)  # windows need more room
        for tile in [_ALL] if extent == "field" else self._tiles(samples // depth):
            rows, columns = self.fields.truth[..., *tile].shape[-2:]
            reducer = reducer_for(self.fields.weights_in(tile), columns)
            step = math.ceil(samples / (rows * columns))
            step = min(step, OverCases.MAX_CASES) if self.by_cell else step
            for cases in self.grouped if self.by_cell else [self.cases]:
                for start in range(0, len(cases), step):
                    yield partial(self._add, cases[start : start + step], tile, reducer, extent)

    def _add(self, cases: Array, tile: Area, reducer: Reducer, extent: Extent) -> PartialSums:
        sums = self._sums(self._blocks(self.fields.take(cases, tile), reducer), extent)
        return extent, cases, tile if self.by_cell else _ALL, sums

    def _blocks(self, part: Fields, reducer: Reducer) -> Iterator[Block]:
        (part, valid), settings = part.screened(), self.plan.settings
        mask = self._complete(part.truth.shape, reducer) if valid is None else Mask(valid, reducer)
        for number, members in enumerate(part.forecasts):
            levels = settings.levels.get(number)
            yield Block(
                members.swapaxes(0, 1), part.truth, part.climatology, mask, settings, levels
            )

    def _sums(self, blocks: Iterable[Block], extent: Extent) -> Array:
        statistics = [one for one in self.plan.statistics if one.extent == extent]
        sums = [x for block in blocks for statistic in statistics for x in statistic.add(block)]
        return np.concatenate([x.reshape(-1, *x.shape[-3:]) for x in sums])

    def _rank_tasks(self) -> Iterator[Summation]:
        for cases in self.grouped:
            if self.by_cell:
                for tile in self._tiles(self.samples // len(cases) // 3):
                    yield partial(self._rank_cells, cases, tile)
            else:
                for region in range(self.fields.places[1]):
                    yield partial(self._rank_region, cases, region)

    def _rank_cells(self, cases: Array, tile: Area) -> PartialSums:
        part = self.fields.take(cases, tile).map(_series_together)
        blocks = (_as_ranks(block, len(cases)) for block in self._blocks(part, OverCases()))
        return "sample", cases, tile, self._sums(blocks, "sample")

    def _rank_region(self, cases: Array, region: int) -> PartialSums:
        part, weights = self.fields.take(cases, _ALL), self.fields.weights
        plane = part.truth.shape[-2:]
        if not isinstance(weights, np.ndarray):
            weights = weights[[region]].toarray().reshape(plane)
        inside = np.broadcast_to(weights > 0, plane)
        if inside.any() and not inside.all():
            part = part.map(lambda values: values[..., None, inside])
            weights = np.broadcast_to(weights, plane)[None, inside]
        blocks = self._blocks(part, reducer_for(weights, part.truth.shape[-1]))
        sums = self._sums((_as_ranks(block, part.truth.size) for block in blocks), "sample")
        return "sample", cases, (slice(None), slice(region, region + 1)), sums


def _even_step(length: int, limit: int) -> int:
    """The step that cuts ``length`` into the fewest near-equal pieces of at most ``limit``."""
    return math.ceil(length / math.ceil(length / max(1, limit)))


def _series_together(values: Array) -> Array:
    """A copy in which each cell's cases lie side by side in memory."""
    return np.moveaxis(np.moveaxis(values, 0, -1).copy(), -1, 0)


def _as_ranks(block: Block, length: int) -> Block:
    """The block with ranks for values: within each cell's series, or over all ``length`` values."""
    valid = block.mask.valid.reshape(length, -1).T
    forecast, truth = (
        centred_ranks(values.reshape(length, -1).T, valid).T.reshape(values.shape)
        for values in (block.forecast, block.truth)
    )
    return replace(block, members=forecast[None], truth=truth)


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
