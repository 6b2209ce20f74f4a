"""From sums to scores, with skill against a baseline and its block-bootstrap interval."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from xdownscale.verification import statistics as st
from xdownscale.verification.blocks import Array, Settings
from xdownscale.verification.chunked import summarise_lazily
from xdownscale.verification.scores import Definition, Totals
from xdownscale.verification.summation import BLOCK, Fields, Plan, default_threads, summarise

CONFIDENCE = 0.95
MIN_BLOCKS = 3
_RESAMPLES = 1000

#: A score's name, and which result: "", "baseline", "skill", "skill_low" or "skill_high".
Key = tuple[str, str]
COUNT: Key = ("count", "")


@dataclass(frozen=True)
class Evaluation:
    """The scores of one variable.

    ``sizes`` counts the members of each forecast. With ``baseline``, the last one is the baseline,
    and intervals come from resampling ``blocks`` blocks of time, unless that is 0.
    """

    scores: Mapping[str, Definition]
    settings: Settings
    sizes: tuple[int, ...]
    baseline: bool
    blocks: int
    seed: int

    @cached_property
    def plan(self) -> Plan:
        """The sums that the scores need, each once."""
        needed = (statistic for score in self.scores.values() for statistic in score.statistics)
        statistics = tuple(dict.fromkeys([st.weight, st.count, *needed]))
        return Plan(statistics, self.settings, len(self.sizes))

    @cached_property
    def shapes(self) -> dict[Key, tuple[int, ...]]:
        """The leading axes of each result: the forecast where it has one, then the score's own."""
        shapes: dict[Key, tuple[int, ...]] = {}
        for name, score in self.scores.items():
            axes = self.plan.shape(score.statistics[0])[:-1]
            shapes[name, ""] = (len(self.sizes) - self.baseline, *axes)
            if self.baseline and not name.startswith("truth_"):
                shapes[name, "baseline"] = axes
            if self.baseline and score.perfect is not None:
                kinds = ("skill", "skill_low", "skill_high") if self.blocks else ("skill",)
                shapes |= {(name, kind): shapes[name, ""] for kind in kinds}
        return shapes | {COUNT: ()}

    def run(self, fields: Fields, groups: Array, count: int, block_of: Array) -> dict[Key, Any]:
        """Each result, as ``(*shapes[key], group, *fields.places)``; lazy if any array is."""
        blocks = max(self.blocks, 1)
        labels = groups * blocks + block_of if self.blocks else groups
        shape = (self.plan.size, count, blocks, *fields.places)
        arrays = (*fields.forecasts, fields.truth, fields.climatology)
        if not any(hasattr(array, "dask") for array in arrays):
            threads = min(default_threads(), max(1, fields.forecasts[0].size // (2 * BLOCK)))
            sums = summarise(fields, labels, count * blocks, self.plan, threads=threads)
            return self._unpack(self._finish(sums.reshape(shape)))
        lazy = summarise_lazily(fields, labels, count * blocks, self.plan)
        lazy = lazy.reshape(shape).rechunk({0: -1, 1: "auto", 2: -1})
        chunks = (sum(map(math.prod, self.shapes.values())), lazy.chunks[1], *lazy.chunks[3:])
        meta = np.empty((0, 0, 0, 0))
        return self._unpack(lazy.map_blocks(self._finish, drop_axis=2, chunks=chunks, meta=meta))

    def _unpack(self, packed: Any) -> dict[Key, Any]:
        results, start = {}, 0
        for key, shape in self.shapes.items():
            stop = start + math.prod(shape)
            results[key] = packed[start:stop].reshape(*shape, *packed.shape[1:])
            start = stop
        return results

    def _finish(self, sums: Array) -> Array:
        """All results in one array, from sums of shape ``(row, group, block, *places)``."""
        flat = np.moveaxis(sums, 2, 1).reshape(sums.shape[0], sums.shape[2], -1)
        packed = np.empty((sum(map(math.prod, self.shapes.values())), flat.shape[-1]))
        results = self._unpack(packed)
        step = max(1, BLOCK // (len(sums) * (_RESAMPLES if self.blocks >= MIN_BLOCKS else 2)))
        with np.errstate(all="ignore"):
            for start in range(0, flat.shape[-1], step):
                for key, values in self._results(flat[..., start : start + step]):
                    results[key][..., start : start + step] = values
        return packed.reshape(-1, sums.shape[1], *sums.shape[3:])

    def _results(self, by_block: Array) -> Iterator[tuple[Key, Array]]:
        sums = by_block[:, 0] if by_block.shape[1] == 1 else by_block.sum(axis=1)
        counts = self.plan.rows[0, st.count].start
        yield COUNT, sums[counts]
        filled = (by_block[counts] > 0).sum(axis=0) if self.blocks else np.zeros(1)
        resampled = self._draws @ by_block if (filled >= MIN_BLOCKS).any() else None
        for name, score in self.scores.items():
            values = self._values(score, sums)
            yield (name, ""), values[: len(values) - self.baseline]
            if (name, "baseline") in self.shapes:
                yield (name, "baseline"), values[-1]
            if (name, "skill") in self.shapes:
                skill = _skill(values, score)
                yield (name, "skill"), skill
            if (name, "skill_low") in self.shapes:
                low = high = np.full_like(skill, np.nan)
                if resampled is not None:
                    replicates = _skill(self._values(score, resampled), score)
                    low, high = _interval(skill, replicates, filled)
                yield from (((name, "skill_low"), low), ((name, "skill_high"), high))

    @cached_property
    def _draws(self) -> Array:
        """How often each block is drawn in each resample: the same for every forecast and cell."""
        chances = np.full(self.blocks, 1 / self.blocks)
        draws = np.random.default_rng(self.seed).multinomial(self.blocks, chances, _RESAMPLES)
        return draws.astype(np.float64)

    def _values(self, score: Definition, sums: Array) -> Array:
        """One score for every forecast."""
        parts: list[dict[st.Statistic, Array]] = [{} for _ in self.sizes]
        for number, statistic in product(range(len(self.sizes)), (st.weight, *score.statistics)):
            rows = self.plan.rows[number, statistic]
            own = sums[rows.start : rows.stop].reshape(*self.plan.shape(statistic), *sums.shape[1:])
            parts[number][statistic] = np.moveaxis(own, len(statistic.axes), 0)
        return np.stack(
            [score.formula(Totals(*one)) for one in zip(parts, self.sizes, strict=True)]
        )


def _skill(values: Array, score: Definition) -> Array:
    """The share of the baseline's distance from a perfect score that each forecast removes."""
    distance = np.abs(values - score.perfect)
    return np.where(distance[-1] > 0, 1 - distance[:-1] / distance[-1], np.nan)


def _interval(skill: Array, replicates: Array, blocks: Array) -> tuple[Array, Array]:
    """Percentiles of the replicates, widened as Student's t widens an interval from few samples."""
    from scipy.special import ndtri, stdtrit

    level = (1 + CONFIDENCE) / 2
    widening = np.sqrt(blocks / (blocks - 1)) * stdtrit(blocks - 1, level) / ndtri(level)
    widening[blocks < MIN_BLOCKS] = np.nan
    ordered = np.sort(replicates, axis=-2)
    last = np.maximum(np.isfinite(ordered).sum(axis=-2, keepdims=True) - 1, 0)
    low, high = (
        np.take_along_axis(ordered, np.rint(share * last).astype(int), axis=-2)[..., 0, :]
        for share in (1 - level, level)
    )
    return (
        skill - np.maximum(skill - low, 0) * widening,
        np.minimum(skill + np.maximum(high - skill, 0) * widening, 1),
    )
