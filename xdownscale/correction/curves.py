"""The arithmetic of quantile mapping, on arrays with one row for each point."""

import numpy as np

from xdownscale._support import Array

NODES = 129  # quantiles in a table
MIN_VALUES = 10  # fewer make no distribution
LEAST_POSITIVE = 1e-12  # stands in for the trace of a multiplicative quantity that has none
MAX_FACTOR = 5.0  # the most that a difference in the simulation is magnified


def node_probabilities(count: int, nodes: int = NODES) -> Array:
    """The probabilities of a table: close together in the tails, and on the sample's own ranks."""
    ideal = (1 - np.cos(np.linspace(0, np.pi, nodes))) / 2
    if count <= nodes:
        ideal = np.linspace(0, 1, nodes)  # every rank is then a node
    steps = max(count - 1, 1)
    return np.rint(ideal * steps) / steps


def untied(values: Array, noise: Array) -> Array:
    """Values moved by under a millionth, by ``noise`` along the rows, to order their ties."""
    moved = np.abs(values)
    moved += 1e-14
    moved *= (noise * 1e-6).astype(values.dtype)
    moved += values
    return moved


def total(values: Array) -> Array:
    """The sum of each row's valid values."""
    found = np.einsum("ij->i", values)  # several times as fast as sum
    if np.isnan(found).any():
        return np.einsum("ij->i", np.where(np.isnan(values), 0, values))
    return found


def mean(values: Array, least: int = MIN_VALUES) -> Array:
    """The mean of each row's valid values, or NaN if it has under ``least``."""
    found, count = np.einsum("ij->i", values), np.full(len(values), values.shape[1])
    if np.isnan(found).any():
        found, count = total(values), count - np.isnan(values).sum(axis=1)
    return found / np.where(count >= least, count, np.nan).astype(values.dtype)


def factors(simulated: Array, observed: Array, wet: float) -> Array:
    """The ratio of observed to simulated quantiles, where it means something.

    Where the simulated quantile is under ``wet``, a ratio is mostly noise, so it is at most 1.
    """
    ratio = np.maximum(observed, wet) / np.maximum(simulated, wet)
    return np.minimum(ratio, np.where(simulated < wet, 1, MAX_FACTOR).astype(ratio.dtype))


def least_amount(observed: Array, wet: float) -> Array:
    """The smallest amount that each row of quantiles records, up to ``wet``."""
    # The first node above zero may lie between a dry day and a wet one, so take the next.
    node = np.minimum((observed <= 0).sum(axis=-1, keepdims=True) + 1, observed.shape[-1] - 1)
    least = np.take_along_axis(observed, node, axis=-1)
    return np.where((least > 0) & (least < wet), least, wet)


class Curve:
    """A rising line through the nodes ``x`` and ``y`` for each row.

    Past its ends it goes on at the first and the last ``slope``, or at a slope of one. Results are
    rounded to zero or to the ``least`` amount, if there is one.
    """

    def __init__(
        self, x: Array, y: Array, slope: Array | None = None, least: Array | None = None
    ) -> None:
        rows, nodes = x.shape
        self.least, self.stride = least, 2 ** ((nodes + 1).bit_length() - 4)
        # There is a segment before the first node and one after the last. Then comes padding.
        table = np.zeros((3, rows, nodes + 1 + -(nodes + 1) % self.stride), x.dtype)
        self.x, self.y, self.gradient = table
        self.missing = np.isnan(y[:, 0])
        self.x[:, 0], self.x[:, 1 : nodes + 1], self.x[:, nodes + 1 :] = x[:, 0], x, np.nan
        width, inner = np.diff(x), self.gradient[:, 1:nodes]
        np.divide(np.diff(y), width, out=inner, where=width > 1e-30)
        self.gradient[:, [0, nodes]] = 1 if slope is None else slope[:, [0, -1]]
        tied = (x[:, 1:-1] == x[:, :1]).sum(axis=1) if (width[:, 0] == 0).any() else 0
        self.y[:, 0], self.y[:, 1:nodes] = y[np.arange(rows), tied], y[:, :-1]
        self.y[:, nodes] = y[:, -2] + width[:, -1] * inner[:, -1]

    def __call__(self, values: Array) -> Array:
        index = self._segments(values)
        result = values - self.x.take(index, mode="wrap")
        result *= self.gradient.take(index, mode="wrap")
        result += self.y.take(index, mode="wrap")
        if self.least is not None:
            # Rounding, unlike cutting off, keeps the wet days that lie just at the gauge's limit.
            wet = result >= self.least / 2
            np.maximum(result, self.least, out=result)
            result *= wet.astype(result.dtype)
        return result

    def _segments(self, values: Array) -> Array:
        """The flat index of each value's segment, by a bisection of all values at once."""
        (rows, size), step = self.x.shape, self.stride
        passed = np.zeros(values.shape, np.uint8)
        for node in range(step, size, step):  # quicker than the first three halvings
            passed += (values >= self.x[:, node, None]).view(np.uint8)
        narrow = np.min_scalar_type(self.x.size)  # sums of short integers are quicker
        index = np.arange(0, rows * size, size, dtype=narrow)[:, None] + passed * np.uint8(step)
        while step := step // 2:
            above = values >= self.x.ravel()[step:].take(index, mode="wrap")
            index += above.view(np.uint8) * np.uint8(step)
        return index.astype(np.intp)
