"""The sums from which scores are made.

Sums of different blocks, chunks or periods can be added, so no score depends on how the data
were split, and a bootstrap only has to weigh them anew.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from xdownscale._support import Array
from xdownscale.ops.events import window_counts
from xdownscale.verification import spectra
from xdownscale.verification.blocks import Block

Sums = Iterator[Array]
Extent = Literal["point", "field", "sample"]


@dataclass(frozen=True)
class Statistic:
    """A function that yields ``parts`` sums of a block for each position along ``axes``.

    ``extent`` is what it must see at once: single points, whole fields, or the whole sample.
    Statistics are told apart by name, which survives the journey to a dask worker.
    """

    name: str
    add: Callable[[Block], Sums] = field(compare=False)
    parts: int = 1
    axes: tuple[str, ...] = ()
    extent: Extent = "point"


def _as_statistic(
    parts: int = 1, *axes: str, extent: Extent = "point"
) -> Callable[[Callable[[Block], Sums]], Statistic]:
    return lambda add: Statistic(add.__name__, add, parts, axes, extent)


@_as_statistic()
def weight(block: Block) -> Sums:
    yield block.total(block.mask.valid)


@_as_statistic()
def count(block: Block) -> Sums:
    yield block.reducer.count(block.mask.valid)


@_as_statistic()
def error(block: Block) -> Sums:
    yield block.total(block.error)


@_as_statistic()
def absolute_error(block: Block) -> Sums:
    yield block.total(np.abs(block.error))


@_as_statistic()
def squared_error(block: Block) -> Sums:
    yield block.total(block.error, block.error)


def _moments(block: Block, forecast: Array, truth: Array) -> Sums:
    # In float32, the square of 280 K would swallow the variance.
    x, y = (block.mask(one).astype(np.float64, copy=False) for one in (forecast, truth))
    yield block.reducer.weight(block.mask.valid)
    yield from (block.total(x), block.total(y))
    yield from (block.total(x, x), block.total(y, y), block.total(x, y))


@_as_statistic(6)
def moments(block: Block) -> Sums:
    """Sums of 1, x, y, xx, yy and xy, for forecast x and truth y."""
    return _moments(block, block.forecast, block.truth)


@_as_statistic(6)
def anomaly_moments(block: Block) -> Sums:
    return _moments(block, block.forecast - block.climatology, block.truth - block.climatology)


@_as_statistic(6, extent="sample")
def rank_moments(block: Block) -> Sums:
    """As `moments`, for a block that holds ranks in place of values."""
    return _moments(block, block.forecast, block.truth)


@_as_statistic()
def agreeing(block: Block) -> Sums:
    trace = block.settings.trace
    yield block.total(block.mask((block.forecast >= trace) == (block.truth >= trace)))


@_as_statistic(3, "threshold")
def contingency(block: Block) -> Sums:
    """Hits, misses and false alarms."""
    pack = block.reducer.packed
    valid = pack(block.mask.valid)
    for threshold in block.along("threshold"):
        forecast, observed = (pack(x >= threshold) & valid for x in (block.forecast, block.truth))
        hits = forecast & observed
        yield from (block.total(hits), block.total(observed ^ hits), block.total(forecast ^ hits))


def _tail_sums(block: Block, side: Callable[[Array, float], Array]) -> Sums:
    for threshold in block.along("threshold"):
        chosen = block.mask(side(block.truth, threshold))
        miss = block.error * chosen
        yield from (block.total(chosen), block.total(miss))
        yield from (block.total(np.abs(miss)), block.total(miss, miss))


@_as_statistic(4, "threshold")
def upper_tail(block: Block) -> Sums:
    """Weight, error, absolute error and squared error where the truth reaches the threshold."""
    return _tail_sums(block, np.greater_equal)


@_as_statistic(4, "threshold")
def lower_tail(block: Block) -> Sums:
    return _tail_sums(block, np.less)


@_as_statistic(2, "threshold", "neighbourhood", extent="field")
def fractions(block: Block) -> Sums:
    """The squared difference of the window counts, and their product."""
    widths, periodic = block.along("neighbourhood"), block.settings.periodic
    for threshold in block.along("threshold"):
        windows = (window_counts(e, widths, periodic=periodic) for e in block.events(threshold))
        for counts in zip(*windows, strict=True):
            x, y = (block.mask(one).astype(np.float32) for one in counts)
            difference = x - y
            yield from (block.total(difference, difference), block.total(x, y))


def _distance_sums(block: Block, departures: Array) -> Sums:
    """The mean of |member - truth|, and half the mean of |member - member|, in O(M log M)."""
    size = block.size
    flat = departures.reshape(-1, size)
    steps = ((2 * np.arange(size) - size + 1) / size**2).astype(flat.dtype)
    apart = flat @ steps
    distance = np.abs(flat, out=flat) @ np.full(size, 1 / size, flat.dtype)
    for values in (distance, apart):
        yield block.total(block.mask(values.reshape(block.truth.shape)))


def _departures(members: Array, truth: Array) -> Array:
    departures = np.moveaxis(members - truth[:, None], 1, -1).copy()
    departures.sort(axis=-1)
    return departures


def _quantile_crps(block: Block, levels: Array, departures: Array) -> Sums:
    """Twice the pinball loss over all levels, of quantiles that are joined by straight lines.

    Beyond the outermost they are level. No distance between members is left to take off.
    """
    edges, total = [0.0, *levels.tolist(), 1.0], np.zeros(block.truth.shape)
    for step, (low, high) in enumerate(pairwise(edges)):
        left, right = departures[..., max(step - 1, 0)], departures[..., min(step, levels.size - 1)]
        over, span = np.maximum(left, 0) + np.maximum(right, 0), np.abs(left) + np.abs(right)
        moment = ((2 * low + high) * left + (low + 2 * high) * right) / 3
        total += (high - low) * (over**2 / np.where(span > 0, span, 1) - moment)
    yield from (block.total(block.mask(total)), block.total(np.zeros_like(total)))


@_as_statistic(2)
def distances(block: Block) -> Sums:
    departures = _departures(block.members, block.truth)
    if block.levels is None:
        return _distance_sums(block, departures)
    return _quantile_crps(block, block.levels, departures)


@_as_statistic(2, "threshold")
def tail_distances(block: Block) -> Sums:
    for threshold in block.along("threshold"):
        raised = np.maximum(block.members, threshold), np.maximum(block.truth, threshold)
        yield from _distance_sums(block, _departures(*raised))


@_as_statistic()
def member_variance(block: Block) -> Sums:
    squares = np.square(block.members - block.forecast[:, None]).sum(axis=1)
    yield block.total(block.mask(squares))


@_as_statistic(1, "threshold")
def probability_error(block: Block) -> Sums:
    for threshold in block.along("threshold"):
        miss = block.mask(block.votes(threshold) / block.size - (block.truth >= threshold))
        yield block.total(miss, miss)


@_as_statistic(2, "threshold", "probability")
def outcomes(block: Block) -> Sums:
    """How often each probability was given, and how often the event then happened."""
    for threshold in block.along("threshold"):
        votes, happened = block.votes(threshold), block.truth >= threshold
        for probability in block.along("probability"):
            # The axis also holds the probabilities of other ensembles, which this one never gives.
            wanted = probability * block.size
            given = block.mask(votes == (round(wanted) if _is_whole(wanted) else -1))
            yield from (block.total(given), block.total(given & happened))


def _is_whole(number: float) -> bool:
    return abs(number - round(number)) < 1e-9


@_as_statistic(1, "rank")
def truth_ranks(block: Block) -> Sums:
    """The truth's place among the members; a tie is shared evenly among the places it spans."""
    lowest = (block.members < block.truth[:, None]).sum(axis=1, dtype=np.int32)
    highest = (block.members <= block.truth[:, None]).sum(axis=1, dtype=np.int32)
    share = block.mask(1 / (highest - lowest + 1))
    for rank in block.along("rank"):
        yield block.total(share * ((lowest < rank) & (rank <= highest + 1)))


@_as_statistic(1, "quantile")
def pinball_loss(block: Block) -> Sums:
    for level in block.along("quantile"):
        short = block.mask(block.truth - block.quantile(level))
        yield block.total(np.maximum(level * short, (level - 1) * short))


@_as_statistic(1, "quantile")
def covered(block: Block) -> Sums:
    for level in block.along("quantile"):
        yield block.total(block.mask(block.truth <= block.quantile(level)))


@_as_statistic(3, "wavelength", extent="field")
def power(block: Block) -> Sums:
    """The taper's energy, and the power of the members and of the truth."""
    window, spacing = spectra.taper(block.mask.valid), block.settings.spacing
    members = np.moveaxis(block.members, 1, 0)
    forecast = sum(spectra.radial_power(block.mask(one), window, spacing) for one in members)
    truth = spectra.radial_power(block.mask(block.truth), window, spacing)
    energy = np.square(window).sum(axis=(1, 2))
    for ring in zip(np.divide(forecast, block.size), truth, strict=True):
        yield from (one[:, None, None] for one in (energy, *ring))
