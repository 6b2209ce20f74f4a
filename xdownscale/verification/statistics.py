"""The sums from which scores are made.

Sums of different blocks, chunks or periods can be added, so no score depends on how the data
were split, and a bootstrap only has to weigh them anew.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from xdownscale._support import Array
from xdownscale.ops.events import window_counts
from xdownscale.verification import spectra
from xdownscale.verification.blocks import Block

Sums = Iterable[Array]
Extent = Literal["point", "field", "sample"]


@dataclass(frozen=True)
class Statistic:
    """A function that yields ``parts`` sums of a block for each position along ``axes``.

    It may yield several at once, as the leading axes of one array.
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


@_as_statistic(2)
def samples(block: Block) -> Sums:
    """The weight of the samples, and their number."""
    yield from (block.mask.weight, block.mask.count)


@_as_statistic()
def error(block: Block) -> Sums:
    yield block.total(block.error)


@_as_statistic()
def absolute_error(block: Block) -> Sums:
    yield block.total(np.abs(block.error))


@_as_statistic()
def squared_error(block: Block) -> Sums:
    yield block.total(block.error, block.error)


def _products(block: Block, x: Array, y: Array) -> list[Array]:
    return [block.total(*factors) for factors in ([x], [y], [x, x], [y, y], [x, y])]


def _moments(block: Block, forecast: Array, truth: Array) -> Sums:
    weight = block.mask.weight
    if block.settings.trace:  # what is often zero has a small mean, and seldom needs centring
        sums = _products(block, block.mask(forecast), block.mask(truth))
        if all((sums[k] ** 2 <= np.float32(0.9) * weight * sums[k + 2]).all() for k in (0, 1)):
            return sums
    (x, a), (y, b) = block.centred(forecast), block.centred(truth)
    dx, dy, xx, yy, xy = _products(block, x, y)
    x, y = dx + weight * a, dy + weight * b
    return [x, y, xx + a * (dx + x), yy + b * (dy + y), xy + a * dy + b * x]


@_as_statistic(5)
def moments(block: Block) -> Sums:
    """Sums of x, y, xx, yy and xy, for forecast x and truth y."""
    return _moments(block, block.forecast, block.truth)


@_as_statistic(2)
def truth_moments(block: Block) -> Sums:
    """Sums of y and yy, in half the time of all the `moments`."""
    y, origin = block.centred(block.truth)
    departure = block.total(y)
    total = departure + block.mask.weight * origin
    return [total, block.total(y, y) + origin * (departure + total)]


@_as_statistic(5)
def anomaly_moments(block: Block) -> Sums:
    return _moments(block, block.forecast - block.climatology, block.truth - block.climatology)


@_as_statistic(5, extent="sample")
def rank_moments(block: Block) -> Sums:
    """As `moments`, for a block that holds centred ranks in place of values."""
    return _products(block, block.forecast, block.truth)


@_as_statistic()
def agreeing(block: Block) -> Sums:
    """The samples that are wet on both sides, or dry on both."""
    trace = block.settings.trace
    yield block.total(block.mask((block.forecast >= trace) == (block.truth >= trace)))


@_as_statistic(3, "threshold")
def contingency(block: Block) -> Sums:
    """Hits, misses and false alarms."""
    thresholds = block.along("threshold")
    events = block.packed(x >= one for x in (block.forecast, block.truth) for one in thresholds)
    events &= block.mask.packed
    forecast, observed = events[: len(thresholds)], events[len(thresholds) :]
    hits = forecast & observed
    yield block.total(np.stack([hits, observed ^ hits, forecast ^ hits], axis=1))


def _tail_sums(block: Block, side: Callable[[Array, float], Array]) -> Sums:
    for threshold in block.along("threshold"):
        chosen = block.mask(side(block.truth, threshold))
        miss = block.error * chosen
        yield from (block.total(chosen), block.total(miss), block.total(miss, miss))
        yield block.total(np.abs(miss, out=miss))


@_as_statistic(4, "threshold")
def upper_tail(block: Block) -> Sums:
    """Weight, error, squared error and absolute error where the truth reaches the threshold."""
    return _tail_sums(block, np.greater_equal)


@_as_statistic(4, "threshold")
def lower_tail(block: Block) -> Sums:
    return _tail_sums(block, np.less)


@_as_statistic(2, "threshold", "neighbourhood", extent="field")
def fractions(block: Block) -> Sums:
    """The squared difference of the window counts, and their product."""
    widths, periodic = block.along("neighbourhood"), block.settings.periodic
    for threshold in block.along("threshold"):
        events = (block.mask(x >= threshold) for x in (block.forecast, block.truth))
        windows = (window_counts(one, widths, periodic=periodic) for one in events)
        for counts in zip(*windows, strict=True):
            x, y = (block.mask(one).astype(np.float32) for one in counts)
            difference = x - y
            yield from (block.total(difference, difference), block.total(x, y))


def _distance_sums(block: Block, departures: Array) -> Sums:
    """The mean of |member - truth|, and half the mean of |member - member|.

    The departures from the truth are in rising order, so the second needs no loop over pairs.
    """
    size = block.size
    steps = ((2 * np.arange(size) - size + 1) / size).astype(departures.dtype)
    apart = np.einsum("m,m...->...", steps, departures)
    distance = np.einsum("m...->...", np.abs(departures, out=departures))
    yield from (block.total(block.mask(values)) / size for values in (distance, apart))


def _quantile_crps(block: Block, levels: Array, departures: Array) -> Sums:
    """Twice the pinball loss over all levels, of quantiles that are joined by straight lines.

    Beyond the outermost they are level. No distance between members is left to take off.
    """
    edges, total = [0.0, *levels.tolist(), 1.0], np.zeros(block.truth.shape)
    for step, (low, high) in enumerate(pairwise(edges)):
        left, right = departures[max(step - 1, 0)], departures[min(step, levels.size - 1)]
        over, span = np.maximum(left, 0) + np.maximum(right, 0), np.abs(left) + np.abs(right)
        moment = ((2 * low + high) * left + (low + 2 * high) * right) / 3
        total += (high - low) * (over**2 / np.where(span > 0, span, 1) - moment)
    yield from (block.total(block.mask(total)), block.total(np.zeros_like(total)))


@_as_statistic(2)
def distances(block: Block) -> Sums:
    departures = block.ordered - block.truth
    if block.levels is None:
        return _distance_sums(block, departures)
    return _quantile_crps(block, block.levels, departures)


@_as_statistic(2, "threshold")
def tail_distances(block: Block) -> Sums:
    for threshold in block.along("threshold"):
        truth = np.maximum(block.truth, threshold)
        departures = block.ordered - truth
        yield from _distance_sums(block, np.maximum(departures, threshold - truth, out=departures))


@_as_statistic()
def member_variance(block: Block) -> Sums:
    """The members' squared departures from their mean."""
    departures = block.members - block.forecast
    yield block.total(block.mask(np.einsum("m...,m...->...", departures, departures)))


@_as_statistic(1, "threshold")
def probability_error(block: Block) -> Sums:
    """The squared error of the share of members that reach the threshold."""
    for threshold in block.along("threshold"):
        votes, happened = block.votes(block.members >= threshold), block.truth >= threshold
        miss = block.mask(votes - np.float32(block.size) * happened)
        yield block.total(miss, miss) / np.float64(block.size**2)


@_as_statistic(2, "threshold", "probability")
def outcomes(block: Block) -> Sums:
    """How often each probability was given, and how often the event then happened."""
    # The axis also holds the probabilities of other ensembles, which this one never gives.
    wanted = block.settings.axes["probability"] * block.size
    wanted = np.where(np.abs(wanted - wanted.round()) < 1e-9, wanted.round(), block.size + 1)
    for threshold in block.along("threshold"):
        votes = block.votes(block.members >= threshold)
        valid, happened = block.mask.packed, block.packed([block.truth >= threshold])
        given = block.packed([votes == wanted.astype(votes.dtype)[:, None, None, None]])[0] & valid
        yield block.total(np.stack([given, given & happened], axis=1))


@_as_statistic(1, "rank")
def truth_ranks(block: Block) -> Sums:
    """The truth's place among the members; a tie is shared evenly among the places it spans."""
    lowest, highest = (block.votes(x(block.members, block.truth)) for x in (np.less, np.less_equal))
    share = block.mask(np.float32(1) / (highest - lowest + 1))
    for rank in block.along("rank"):
        yield block.total(share * ((lowest < rank) & (rank - 1 <= highest)))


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
    forecast = sum(spectra.radial_power(block.mask(one), window, spacing) for one in block.members)
    truth = spectra.radial_power(block.mask(block.truth), window, spacing)
    energy = np.broadcast_to(np.square(window).sum(axis=(1, 2)), truth.shape)
    yield np.stack([energy, np.divide(forecast, block.size), truth], axis=1)[..., None, None]
