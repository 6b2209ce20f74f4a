"""From sums to labelled scores, with skill against a baseline and its block-bootstrap interval."""

import math
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise, product, starmap
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.fields.containers import is_lazy
from xdownscale.grids.mapping import from_each_chunk
from xdownscale.verification import statistics as st
from xdownscale.verification.blocks import Settings
from xdownscale.verification.chunks import summarise_chunks
from xdownscale.verification.scores import ROUNDING, Definition, Totals
from xdownscale.verification.summation import BLOCK, Fields, Plan, summarise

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
        statistics = tuple(dict.fromkeys([st.samples, *needed]))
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
        blocks, plan = max(self.blocks, 1), self.plan
        given = (
            fields,
            groups * blocks + block_of if self.blocks else groups,
            count * blocks,
            plan,
        )
        if any(map(is_lazy, (*fields.forecasts, fields.truth, fields.climatology))):
            return summarise_chunks(*given, together=blocks, finish=self._finish, rows=self._size)
        size = 8 * plan.size * count * blocks * math.prod(fields.places)
        require_memory(size, "The sums behind the scores", "Ask for fewer, or keep less in by=.")
        return self._finish(summarise(*given))

    @cached_property
    def rows(self) -> dict[Key, slice]:
        """The rows that hold each result."""
        edges = accumulate(map(math.prod, self.shapes.values()), initial=0)
        return dict(zip(self.shapes, starmap(slice, pairwise(edges)), strict=True))

    @property
    def _size(self) -> int:
        return self.rows[COUNT].stop

    def _finish(self, sums: Array) -> Array:
        """All results in one array, from sums of shape ``(row, group and block, *places)``."""
        blocks, places = max(self.blocks, 1), sums.shape[2:]
        flat = sums.reshape(len(sums), -1, blocks, *places).swapaxes(1, 2)
        flat = flat.reshape(len(sums), blocks, -1)
        packed = np.empty((self._size, flat.shape[-1]))
        step = max(1, BLOCK // (len(sums) * (_RESAMPLES if self.blocks >= MIN_BLOCKS else 2)))
        with np.errstate(all="ignore"):
            for start in range(0, flat.shape[-1], step):
                for key, values in self._results(flat[..., start : start + step]):
                    packed[self.rows[key], start : start + step] = values.reshape(
                        -1, values.shape[-1]
                    )
        return packed.reshape(self._size, -1, *places)

    def _results(self, by_block: Array) -> Iterator[tuple[Key, Array]]:
        sums = by_block[:, 0] if by_block.shape[1] == 1 else by_block.sum(axis=1)
        counts = self.plan.rows[0, st.samples][1]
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
        for number, statistic in product(range(len(self.sizes)), (st.samples, *score.statistics)):
            rows = self.plan.rows[number, statistic]
            own = sums[rows.start : rows.stop].reshape(*self.plan.shape(statistic), *sums.shape[1:])
            parts[number][statistic] = np.moveaxis(own, len(statistic.axes), 0)
        totals = (Totals(*one, self.settings.axes) for one in zip(parts, self.sizes, strict=True))
        return np.stack([score.formula(one) for one in totals])


def _skill(values: Array, score: Definition) -> Array:
    """The share of the baseline's distance from a perfect score that each forecast removes."""
    distance = np.abs(values - score.perfect)
    imperfect = distance[-1] > ROUNDING * abs(score.perfect or 0)
    return np.where(imperfect, 1 - distance[:-1] / distance[-1], np.nan)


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
    """Names and describes the results of one variable.

    ``kept`` and ``coords`` are the sizes and coordinates of the groups and places, and ``several``
    keeps the axis of the forecasts.
    """

    name: str
    units: str
    kept: Mapping[Hashable, int]
    coords: Mapping[Hashable, Any]
    several: bool

    def label(self, evaluation: Evaluation, packed: Any) -> xr.Dataset:
        """One variable per result, called ``<quantity>_<score>[_<kind>]``."""
        variables: dict[str, Any] = {}
        coords = dict(self.coords)
        packed = packed.reshape(len(packed), *self.kept.values())
        for (metric, kind), rows in evaluation.rows.items():
            shape, dims = evaluation.shapes[metric, kind], []
            if (metric, kind) == COUNT:
                attrs = {"long_name": f"samples of {self.name}", "units": "1"}
                attrs |= {"quantity": self.name, "score": "count"}
            else:
                score = evaluation.scores[metric]
                attrs = self._attrs(metric, kind, score)
                for axis in score.axes:
                    dims.append(f"{self.name}_threshold" if axis == "threshold" else axis)
                    about = _AXES.get(axis, {"long_name": "threshold", "units": self.units})
                    coords[dims[-1]] = (dims[-1], evaluation.settings.axes[axis], about)
                if kind != "baseline":
                    dims, shape = (
                        (["forecast", *dims], shape) if self.several else (dims, shape[1:])
                    )
            dtype = np.int64 if (metric, kind) == COUNT else np.float64
            pick = partial(_unpack, rows, shape, dtype)
            if is_lazy(packed):
                chunks = (*((size,) for size in shape), *packed.chunks[1:])
                values = from_each_chunk(pick, [packed], chunks, dtype)
            else:
                values = pick(packed)
            name = "_".join(filter(None, (self.name, metric, kind)))
            variables[name] = ([*dims, *self.kept], values, attrs)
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


def _unpack(rows: slice, shape: tuple[int, ...], dtype: Any, packed: Array) -> Array:
    return packed[rows].reshape((*shape, *packed.shape[1:])).astype(dtype, copy=False)


def _score_units(template: str, units: str) -> str:
    if template == "{}2" and not units.isalpha():
        return "1" if units == "1" else f"({units})^2"
    return template.replace("{}", units)
