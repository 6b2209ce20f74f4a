"""From sums to labelled scores, with skill against a baseline and its block-bootstrap interval."""

import math
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.fields.containers import is_lazy
from xdownscale.verification import statistics as st
from xdownscale.verification.blocks import Settings
from xdownscale.verification.reduction import add_up
from xdownscale.verification.scores import Definition, Totals
from xdownscale.verification.summation import BLOCK, Fields, Plan

CONFIDENCE = 0.95
MIN_BLOCKS = 3
_RESAMPLES = 1000

#: A score's name, and which result: "", "baseline", "skill", "skill_low" or "skill_high".
Key = tuple[str, str]
COUNT: Key = ("count", "")
_AXES = {
    "neighbourhood": {"long_name": "width of the neighbourhood in cells", "units": "1"},
    "quantile": {"long_name": "quantile level", "units": "1"},
    "cost_loss": {"long_name": "cost of acting over the loss that it averts", "units": "1"},
    "rank": {"long_name": "rank of the truth among the members", "units": "1"},
    "probability": {"long_name": "forecast probability", "units": "1"},
    "wavelength": {"long_name": "wavelength", "units": "km"},
}
_KINDS = {
    "": "{}",
    "baseline": "{}, of the baseline",
    "skill": "skill in {}",
    "skill_low": f"skill in {{}}, lower end of the {CONFIDENCE:.0%} interval",
    "skill_high": f"skill in {{}}, upper end of the {CONFIDENCE:.0%} interval",
}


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
            axes = tuple(len(self.settings.axes[axis]) for axis in score.axes)
            shapes[name, ""] = (len(self.sizes) - self.baseline, *axes)
            if self.baseline and not name.startswith("truth_"):
                shapes[name, "baseline"] = axes
            if self.baseline and score.perfect is not None:
                kinds = ("skill", "skill_low", "skill_high") if self.blocks else ("skill",)
                shapes |= {(name, kind): shapes[name, ""] for kind in kinds}
        return shapes | {COUNT: ()}

    def run(self, fields: Fields, groups: Array, count: int, block_of: Array) -> Any:
        """All results, as ``(row, group, *fields.places)``; lazy if any array is."""
        blocks = max(self.blocks, 1)
        labels = groups * blocks + block_of if self.blocks else groups
        sums = add_up(fields, labels, count * blocks, self.plan)
        sums = sums.reshape(self.plan.size, count, blocks, *fields.places)
        if not is_lazy(sums):
            return self._finish(sums)
        lazy = sums.rechunk({0: -1, 1: "auto", 2: -1})
        chunks = (sum(map(math.prod, self.shapes.values())), lazy.chunks[1], *lazy.chunks[3:])
        meta = np.empty((0, 0, 0, 0))
        return lazy.map_blocks(self._finish, drop_axis=2, chunks=chunks, meta=meta)

    def unpack(self, packed: Any) -> dict[Key, Any]:
        """Each result from its rows of ``packed``, with the leading axes of `shapes`."""
        results, start = {}, 0
        for key, shape in self.shapes.items():
            stop = start + math.prod(shape)
            results[key] = packed[start:stop].reshape((*shape, *packed.shape[1:]))
            start = stop
        return results

    def _finish(self, sums: Array) -> Array:
        """All results in one array, from sums of shape ``(row, group, block, *places)``."""
        flat = np.moveaxis(sums, 2, 1).reshape(sums.shape[0], sums.shape[2], -1)
        packed = np.empty((sum(map(math.prod, self.shapes.values())), flat.shape[-1]))
        results = self.unpack(packed)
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
                    low, high = _skill_interval(skill, replicates, filled)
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
        totals = (Totals(*one, self.settings.axes) for one in zip(parts, self.sizes, strict=True))
        return np.stack([score.formula(one) for one in totals])


def _skill(values: Array, score: Definition) -> Array:
    """The share of the baseline's distance from a perfect score that each forecast removes."""
    distance = np.abs(values - score.perfect)
    return np.where(distance[-1] > 0, 1 - distance[:-1] / distance[-1], np.nan)


def _skill_interval(skill: Array, replicates: Array, blocks: Array) -> tuple[Array, Array]:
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


@dataclass(frozen=True)
class Labeller:
    """``kept`` gives the sizes of the groups and places; ``several`` keeps the forecast axis."""

    name: str
    units: str
    kept: Mapping[Hashable, int]
    several: bool

    def label(self, evaluation: Evaluation, packed: Any) -> xr.Dataset:
        """One variable per result, called ``<quantity>_<score>[_<kind>]``."""
        variables: dict[str, Any] = {}
        coords = {}
        results = evaluation.unpack(packed.reshape(len(packed), *self.kept.values()))
        for key, values in results.items():
            if key == COUNT:
                attrs = {"long_name": f"samples of {self.name}", "units": "1"}
                attrs |= {"quantity": self.name, "score": "count"}
                variables[f"{self.name}_count"] = (list(self.kept), values.astype(np.int64), attrs)
                continue
            metric, kind = key
            score = evaluation.scores[metric]
            dims = []
            for axis in score.axes:
                dims.append(f"{self.name}_threshold" if axis == "threshold" else axis)
                attrs = _AXES.get(axis, {"long_name": "threshold", "units": self.units})
                coords[dims[-1]] = (dims[-1], evaluation.settings.axes[axis], attrs)
            if kind != "baseline":
                dims, values = (["forecast", *dims], values) if self.several else (dims, values[0])
            name = "_".join(filter(None, (self.name, metric, kind)))
            variables[name] = ([*dims, *self.kept], values, self._attrs(metric, kind, score))
        return xr.Dataset(variables, coords)

    def _attrs(self, metric: str, kind: str, score: Definition) -> dict[str, str]:
        reasons = ["there are no samples", score.undefined]
        units = _score_units(score.units, self.units)
        if kind.startswith("skill"):
            reasons.append("the baseline is perfect")
            units = "1"
        if kind.startswith("skill_"):
            reasons.append(f"the samples span fewer than {MIN_BLOCKS} blocks of time (try by=[])")
        attrs = {
            "long_name": f"{self.name}: {_KINDS[kind].format(score.long_name)}",
            "units": units,
            "comment": f"NaN where {', or '.join(filter(None, reasons))}.",
            "quantity": self.name,
            "score": metric,
        }
        if re.fullmatch(r"K\d?", units):
            attrs["units_metadata"] = "temperature: difference"
        return attrs | ({"kind": kind} if kind else {})


def _score_units(template: str, units: str) -> str:
    if template == "{}2" and not units.isalpha():
        return "1" if units == "1" else f"({units})^2"
    return template.replace("{}", units)
