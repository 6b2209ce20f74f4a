"""Which member is wet or warm, where and when: the order of the members at each point.

A Gaussian field, smooth in space and time, orders the members of a single run. A raw ensemble keeps
its own order, and the field only breaks its ties (ensemble copula coupling). The ordered members
then take one value from each of as many equally likely slices of the distribution.

References
----------
Schefzik, R., Thorarinsdottir, T. L. and Gneiting, T. (2013). Uncertainty quantification in complex
simulation models using ensemble copula coupling. Statistical Science, 28, 616-640.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from xdownscale._support import Array
from xdownscale.fields.noise import label_keys
from xdownscale.fields.times import HOUR
from xdownscale.grids.sphere import EARTH_RADIUS

#: Errors are a sum of parts, whose correlations fall by a factor e over these km and hours.
LENGTHS, DURATIONS = (10.0, 100.0, 700.0), (4.0, 36.0, 700.0)
_WAVES_PER_PART = 40
_SHAPE = (len(LENGTHS), len(DURATIONS), _WAVES_PER_PART)
_TIE_BREAK = 1e-7  # of the noise: less than float32 can tell apart in any weather value
_RAREST, _BINS = 4.0, 2048  # standard deviations, and the steps in which they are tabulated


@dataclass(frozen=True)
class Waves:
    """Plane waves whose sum, with random amplitudes, is a Gaussian field on the sphere.

    Their wave numbers and frequencies have Cauchy distributions, which makes each part's
    correlation fall exponentially. A value depends on its own place and time alone.
    """

    seed: int
    numbers: Array  # (3, wave): turns for each Earth radius
    frequencies: Array  # (wave,): turns for each second

    @classmethod
    def of(cls, seed: int) -> Self:
        """The waves that belong to a seed."""
        rng = np.random.default_rng([seed, 0])
        numbers = rng.standard_normal((3, *_SHAPE)) / np.abs(rng.standard_normal(_SHAPE))
        numbers *= EARTH_RADIUS / np.reshape(LENGTHS, (-1, 1, 1))
        slices = rng.permuted(np.broadcast_to(np.arange(_WAVES_PER_PART), _SHAPE), axis=-1)
        frequencies = np.tan(np.pi * ((slices + rng.random(_SHAPE)) / _WAVES_PER_PART - 0.5))
        frequencies /= HOUR * np.reshape(DURATIONS, (-1, 1))
        return cls(seed, numbers.reshape(3, -1) / (2 * np.pi), frequencies.ravel() / (2 * np.pi))

    def amplitudes(self, family: str, member_keys: Array) -> Array:
        """Each member's complex amplitudes for one family of quantities: (member, wave)."""
        stream = int(label_keys(family))
        draws = [
            np.random.default_rng([self.seed, stream, key]).standard_normal(
                2 * self.frequencies.size
            )
            for key in member_keys.tolist()
        ]
        return np.stack(draws).view(complex)

    def in_time(self, seconds: Array, shares: Array) -> Array:
        """The waves at some times, weighted by ``shares`` (step, length, duration)."""
        weights = np.sqrt(shares.reshape(len(seconds), -1) / _WAVES_PER_PART)
        phases = _turned(seconds[:, None] * self.frequencies)
        return phases * weights.repeat(_WAVES_PER_PART, axis=1)

    def in_space(self, vectors: Array) -> Array:
        """The waves at points on the unit sphere: (point, wave)."""
        x, y, z = vectors.T[:, :, None]  # no matrix product, whose rounding depends on the crop
        return _turned(x * self.numbers[0] + y * self.numbers[1] + z * self.numbers[2])


def _turned(turns: Array) -> Array:
    angles = (turns - np.rint(turns)).astype(np.float32) * np.float32(2 * np.pi)
    result = np.empty(turns.shape, complex)
    result.real, result.imag = np.cos(angles), np.sin(angles)
    return result


def gaussian_field(amplitudes: Array, in_time: Array, in_space: Array) -> Array:
    """The sum of the waves, with unit variance: (step, point, member)."""
    steps, points, members = len(in_time), len(in_space), len(amplitudes)
    few, many = (in_space, amplitudes) if points < members else (amplitudes, in_space)
    moving = (in_time[:, None] * few).reshape(steps * len(few), -1)
    field = (moving.view(float) @ many.conj().view(float).T).reshape(steps, len(few), -1)
    return field if points < members else np.ascontiguousarray(field.transpose(0, 2, 1))


def logistic_scores(noise: Array, parents: Array | None) -> Array:
    """Standard logistic values along the last axis, one from each equally likely slice.

    They are in the order of ``parents``, the raw values that the members stem from, or else of
    the Gaussian ``noise``. The noise also says where in its slice each value lies.
    """
    members = noise.shape[-1]
    order = np.argsort(noise if parents is None else parents + _TIE_BREAK * noise, axis=-1)
    bins = np.sort(noise, axis=-1)
    bins *= _BINS / (2 * _RAREST)
    bins += _BINS / 2
    index = bins.clip(0, _BINS - 1, out=bins).astype(np.intp) + _BINS * np.arange(members)
    scores = np.empty(noise.shape, np.float32)
    order += members * np.arange(noise.size // members).reshape(*noise.shape[:-1], 1)
    scores.reshape(-1)[order] = _slices(members).take(index)
    return scores


@lru_cache(maxsize=4)
def _slices(members: int) -> Array:
    """For each rank, and each value that the Gaussian of that rank may have, the score.

    The k-th of n uniform values has a beta distribution, so its place in that distribution is
    uniform, and serves as the place within the k-th slice.
    """
    from scipy.special import betainc, logit, ndtr

    centres = ((np.arange(_BINS) + 0.5) / _BINS - 0.5) * 2 * _RAREST
    rank = np.arange(members)[:, None]
    within = betainc(rank + 1, members - rank, ndtr(centres))
    rarest = ndtr(-_RAREST)
    return logit(((rank + within) / members).clip(rarest, 1 - rarest)).astype(np.float32)
