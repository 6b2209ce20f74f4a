"""The values within one period: between two instants, or over the interval of one value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from xdownscale._support import Array
from xdownscale.downscaling import daily_cycle
from xdownscale.fields.atmosphere import sunshine
from xdownscale.fields.directions import components, direction
from xdownscale.fields.noise import uniform
from xdownscale.fields.times import DAY, HOUR, Seconds
from xdownscale.grids import sphere

_CELL = 0.5, 0.25  # degrees of latitude and longitude that share their sun
_WAVES, _SHOWER = 48, 20 / 6371  # the waves of the rain's noise, and its scale in radians
_BURSTS = 1.5  # the spread of the logarithm of a member's rain within a period
_RUN = 1 << 13  # points at a time


@dataclass(frozen=True)
class Periods:
    """One variable's periods and the new stamps, in seconds along the time axis.

    Instants are periods of no length; ``joined`` says which values go on to the next with no gap.
    """

    start: Seconds
    end: Seconds
    joined: Array
    stamps: Seconds
    step: int

    @property
    def source(self) -> Array:
        """For each new stamp, the first value that ends at or after it; -1 if it is in a gap."""
        index = np.searchsorted(self.end, self.stamps).clip(max=self.end.size - 1)
        between = np.append(False, self.joined)[index]
        if self.start[0] == self.end[0] and self.joined[:1].any():
            # The first total begins a step before the first instant, which must serve for it.
            between = between | (index == 0) & (self.stamps > 2 * self.end[0] - self.end[1])
        inside = between | (self.stamps > self.start[index]) | (self.stamps == self.end[index])
        return np.where(inside & (self.stamps <= self.end[index]), index, -1)

    def near(self, index: int, reach: int) -> slice:
        """The ``2 * reach`` values round the start of a period, or fewer, that no gap divides."""
        breaks = np.flatnonzero(~self.joined) + 1
        low = breaks[breaks <= index].max(initial=0)
        high = breaks[breaks > index].min(initial=self.end.size)
        first = max(low, min(index - reach, high - 2 * reach))
        return slice(first, min(high, first + 2 * reach))


@dataclass(frozen=True)
class PeriodBlock:
    """Values with time first, and what broadcasts with one of their steps.

    ``days`` is the date at the zero of the axis, and ``keys`` are those of the members' noise.
    """

    values: Array
    periods: Periods
    days: Array
    lat: Array
    lon: Array
    keys: Array

    @cached_property
    def cells(self) -> tuple[Array, Array]:
        """The date, latitude and longitude of each cell that shares its sun, and each point's."""
        rows, columns = (np.nan_to_num(x) for x in (self.lat / _CELL[0], self.lon % 360 / _CELL[1]))
        fields = np.stack(np.broadcast_arrays(self.days, np.rint(rows), np.rint(columns)))
        labels = fields[0] + 1j * (fields[1] * 1e4 + fields[2])
        _, first, cell = np.unique(labels, return_index=True, return_inverse=True)
        places = fields.reshape(3, -1)[:, first] * np.array([1, *_CELL])[:, None]
        return places, cell.reshape(labels.shape)


#: Gives the values at some stamps of the period with this index.
Refiner = Callable[[PeriodBlock, int, Seconds], Array]


def _column(series: Array, block: PeriodBlock) -> Array:
    return series.reshape(-1, *(1,) * (block.values.ndim - 1))


def _progress(block: PeriodBlock, index: int, stamps: Seconds) -> Array:
    """How far each stamp is from one instant to the next, from 0 to 1."""
    before, after = block.periods.end[_ends(index)]
    return _column((stamps - before).clip(min=0) / max(after - before, 1), block).astype(
        block.values.dtype
    )


def _ends(index: int) -> list[int]:
    """The instants before and after a period; before the first one, that one twice."""
    return [max(index - 1, 0), index]


def straight(block: PeriodBlock, index: int, stamps: Seconds) -> Array:
    """A straight line."""
    before, after = block.values[_ends(index)]
    return before + _progress(block, index, stamps) * (after - before)


def nearer(block: PeriodBlock, index: int, stamps: Seconds) -> Array:
    """The nearer instant."""
    before, after = block.values[_ends(index)]
    return np.where(_progress(block, index, stamps) < 0.5, before, after)


def turning(block: PeriodBlock, index: int, stamps: Seconds) -> Array:
    """A direction that turns the shorter way."""
    share = _progress(block, index, stamps)
    parts = components(block.values[_ends(index)])
    return direction(*(before + share * (after - before) for before, after in parts))


def lesser(block: PeriodBlock, index: int, stamps: Seconds) -> Array:
    """The lesser of the two instants."""
    return block.values[_ends(index)].min(0)


def repeated(block: PeriodBlock, index: int, stamps: Seconds) -> Array:
    """The period's own value."""
    return block.values[index]


def by_sun(bounds: tuple[float, float], block: PeriodBlock, index: int, stamps: Seconds) -> Array:
    """The daily cycle, from those of the instants nearby that each point has."""
    near, origin = block.periods.near(index, daily_cycle.REACH), block.periods.end[index]
    values, hours = block.values[near], (np.append(block.periods.end[near], stamps) - origin) / HOUR
    places, cell = block.cells
    sun = daily_cycle.past_sun(places[0] + origin / DAY, hours, *places[1:])
    before, after = (end - near.start for end in _ends(index))

    def estimate(known: Array, values: Array, cell: Array) -> Array:
        used = np.append(np.flatnonzero(known), np.arange(known.size, hours.size))
        table = daily_cycle.weights(sun[:, used], hours[used], known.sum()).astype(values.dtype)
        result = np.zeros((stamps.size, *values.shape[1:]), values.dtype)
        for weights, instant in zip(table.T, np.flatnonzero(known), strict=True):
            if instant != before:
                change = values[instant] - values[before]
                for step, weight in zip(result[:, None], weights, strict=True):
                    step += weight.take(cell) * change
        result += values[before]
        return result

    result = estimate(np.ones(len(values), bool), values, cell)
    lost = np.isnan(result[0]) & ~np.isnan(values[before] + values[after])
    if lost.any():
        values, cell = values[:, lost], np.broadcast_to(cell, lost.shape)[lost]
        patterns, pattern = np.unique(~np.isnan(values), axis=1, return_inverse=True)
        mended = result[:, lost]
        for number, known in enumerate(patterns.T):
            own = pattern.ravel() == number
            mended[:, own] = estimate(known, values[:, own], cell[own])
        result[:, lost] = mended
    return result.clip(*bounds) if np.isfinite(bounds).any() else result


def shared_out(
    shape: Refiner, mean: bool, block: PeriodBlock, index: int, stamps: Seconds
) -> Array:
    """A total or a mean in proportion to a ``shape``, so that it is kept."""
    periods = block.periods
    every = np.arange(periods.start[index], periods.end[index], periods.step) + periods.step
    parts = shape(block, index, every).astype(block.values.dtype) + 1e-12
    parts /= parts.mean(0) if mean else parts.sum(0)
    return parts[-stamps.size :] * block.values[index]


def even(block: PeriodBlock, index: int, stamps: Seconds) -> Array:
    """The same in each step."""
    return _column(np.ones(stamps.size), block)


def sunny(block: PeriodBlock, index: int, stamps: Seconds) -> Array:
    """The sunshine above the atmosphere."""
    step = block.periods.step
    starts = block.days + _column(stamps - step, block) / DAY
    return sunshine(starts, step / DAY, block.lat, block.lon)


def showery(seed: int | None, block: PeriodBlock, index: int, stamps: Seconds) -> Array:
    """A rate that leans to the wetter neighbour; with a ``seed``, it comes in bursts."""
    periods = block.periods
    lengths = (periods.end - periods.start).tolist()
    own = block.values[index] / lengths[index]
    middles = (stamps - periods.step / 2 - periods.start[index]) / lengths[index] - 0.5
    rate = own + np.zeros_like(_column(stamps, block), own.dtype)
    for side in (-1, 1):
        if 0 <= index + side < len(lengths) and periods.joined[min(index, index + side)]:
            change = np.nan_to_num(block.values[index + side] / lengths[index + side] - own)
            rate += _column((side * middles).clip(min=0), block).astype(own.dtype) * change
    return rate if seed is None else rate * np.exp(_BURSTS * _noise(seed, block, stamps))


def _noise(seed: int, block: PeriodBlock, stamps: Seconds) -> Array:
    """Standard normal noise, smooth in space, that two steps in a row half share.

    It is a sum of waves through the globe, whose sizes are keyed on member and time.
    """
    lat, lon = np.broadcast_arrays(block.lat, block.lon)
    keys, days = np.broadcast_arrays(block.keys, np.rint(block.days * DAY).astype(np.int64))
    when = np.append(stamps[0] - block.periods.step, stamps)[:, None, None]
    sizes = _normal(seed, keys.reshape(-1, 1), days.reshape(-1, 1), when, np.arange(2 * _WAVES))
    sizes = ((sizes[1:] + sizes[:-1]) / np.sqrt(2 * _WAVES)).astype(np.float32)
    waves = _normal(seed, np.arange(_WAVES)[:, None], np.arange(3)) / _SHOWER
    points = sphere.unit_vectors(lat.ravel(), lon.ravel()).astype(float)
    noise = np.empty((stamps.size, keys.size, lat.size), np.float32)
    for first in range(0, lat.size, _RUN):
        phase = (waves @ points[:, first : first + _RUN]).astype(np.float32)
        basis = np.concatenate([np.cos(phase), np.sin(phase)])
        noise[..., first : first + _RUN] = np.tensordot(sizes, basis, 1)
    rank = keys.ndim  # each dimension belongs to the keys or to the points
    order = [0, *(1 + axis + half * rank for axis in range(rank) for half in (0, 1))]
    noise = noise.reshape(-1, *keys.shape, *lat.shape).transpose(order)
    return noise.reshape(-1, *np.broadcast_shapes(keys.shape, lat.shape))


def _normal(*keys: Any) -> Array:
    return ndtri(uniform(*keys))
