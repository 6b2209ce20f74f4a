"""A regression for each point and hour that borrows strength from all the others.

The coefficients of an hour are drawn towards those of its point, a point's towards those of the
whole network, and the network's towards zero, which is no correction. How strongly is learned too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xdownscale._support import Array
from xdownscale.calibration.terms import Terms

_ITERATIONS = 6
_BLOCK = 50_000  # pairs at a time, to stay in cache
_TRUST = (2.0, 4.0, 4.0)  # in each level's prior variances, as a number of coefficients seen


@dataclass(frozen=True)
class PairsOfHour:
    """The pairs of one hour of the day, with every array turned to (point, step).

    ``terms`` are the predictors of the location and of the logarithm of the scale. A missing pair
    has no ``weight``, and any finite values.
    """

    truth: Array
    location: Array
    scale: Array
    weight: Array
    terms: Sequence[Terms]

    def blocks(self) -> Iterator[tuple[slice, list[Array]]]:
        """A few points at a time, with the values of each set of terms: (point, term, step)."""
        points, steps = self.truth.shape
        size = min(points, max(1, _BLOCK // steps))
        buffers = [np.empty((size, len(terms), steps), np.float32) for terms in self.terms]
        for first in range(0, points, size):
            part, stacks = slice(first, first + size), [x[: points - first] for x in buffers]
            for stack, terms in zip(stacks, self.terms, strict=True):
                for column, (factor, score, _) in enumerate(terms):
                    np.multiply(factor, score[part] if len(score) > 1 else score, stack[:, column])
            yield part, stacks


def likelihood_slopes(z: Array, dry: Array | None) -> tuple[tuple[Array, Array], ...]:
    """The slope of the log-likelihood and a safe curvature: by location, and by log-scale.

    ``z`` is the truth as a standard logistic score. Where ``dry``, the truth is only known to be
    at or below it. The location is in units of the scale.
    """
    pull = np.tanh(z / 2)
    stiffness = 1 / np.hypot(z, np.float32(2))  # near pull / z, with which no step overshoots
    stretch = z * pull - 1
    if dry is None:
        return (pull, stiffness), (stretch, stretch / 2 + 1.5)
    above = (1 - pull) / 2
    return (
        (np.where(dry, -above, pull), np.where(dry, above * stiffness * 1.5, stiffness)),
        (np.where(dry, -z * above, stretch), np.where(dry, np.abs(z) * above, stretch / 2 + 1.5)),
    )


def fit_pooled(
    hours: Sequence[PairsOfHour], sizes: Sequence[Array], *, censored: bool
) -> list[tuple[Array, Array]]:
    """Fit additions to the location and to the log-scale, by penalised likelihood.

    Parameters
    ----------
    hours
        The pairs of each hour of the day that has any.
    sizes
        For the location and the log-scale: how far each coefficient is expected to lie from zero
        in the network, from the network's at a point, and from the point's at an hour (3, term).
    censored
        Whether a truth of zero stands for any value up to zero.

    Returns
    -------
    list
        For the location and the log-scale: the coefficients by hour (hour, point, term), and
        those of each point whatever the hour (point, term).
    """
    points = len(hours[0].truth)
    trees = [_Tree(expected, len(hours), points) for expected in sizes]
    for _ in range(_ITERATIONS):
        for hour, pairs in enumerate(hours):
            for part, terms in pairs.blocks():
                shift, widening = (
                    (tree.by_hour[hour, part, None].astype(np.float32) @ values)[:, 0]
                    for tree, values in zip(trees, terms, strict=True)
                )
                truth, weight = pairs.truth[part], pairs.weight[part]
                scale = pairs.scale[part] * np.exp(widening)
                z = (truth - pairs.location[part] - shift) / scale
                by_location, by_scale = likelihood_slopes(z, truth <= 0 if censored else None)
                slope, curvature = (x * weight / scale for x in by_location)
                trees[0].observe((hour, part), terms[0], slope, curvature / scale)
                trees[1].observe((hour, part), terms[1], *(x * weight for x in by_scale))
        for tree in trees:
            tree.solve()
    return [(tree.by_hour, tree.by_point) for tree in trees]


class _Tree:
    """One parameter's coefficients at the three levels, and the likelihood's quadratic form."""

    def __init__(self, sizes: Array, hours: int, points: int) -> None:
        terms = sizes.shape[1]
        self.prior = np.square(sizes)
        self.variances = self.prior.copy()
        self.by_hour, self.by_point = np.zeros((hours, points, terms)), np.zeros((points, terms))
        self.precision = np.zeros((hours, points, terms, terms))
        self.slope = np.zeros((hours, points, terms, 1))

    def observe(self, index: tuple[int, slice], terms: Array, slope: Array, curve: Array) -> None:
        """Take in the likelihood's slope and curvature at some points. ``terms`` is overwritten."""
        self.slope[index] = terms @ slope[:, :, None]
        terms *= np.sqrt(curve[:, None])  # so that the product is symmetric, and quicker
        self.precision[index] = terms @ terms.transpose(0, 2, 1)

    def solve(self) -> None:
        """One Newton step: the evidence goes up the tree, and the estimates come down."""
        precision, levels = self.precision, []
        evidence = self.slope + precision @ self.by_hour[..., None]
        for variance in self.variances[::-1]:
            give = np.linalg.inv(np.eye(variance.size) + variance[:, None] * precision)
            levels.append((give, evidence))
            if precision.ndim > 2:
                # Points share their weather, so a hundred of them say as much as ten would.
                worth = len(precision) ** -0.5 if precision.ndim == 3 else 1
                evidence = worth * (give.swapaxes(-1, -2) @ evidence).sum(0)
                precision = worth * (precision @ give).sum(0)
        estimates = [np.zeros((self.prior.shape[1], 1))]
        for level, (give, evidence) in enumerate(reversed(levels)):
            estimates.append(give @ (estimates[-1] + self.variances[level, :, None] * evidence))
            squares = np.square(estimates[-1] - estimates[-2]).reshape(-1, give.shape[-1])
            learned = (1 - np.einsum("...ii->...i", give)).reshape(squares.shape)
            trust = _TRUST[level] * np.sqrt(len(squares))
            self.variances[level] = squares.sum(0) + trust * self.prior[level]
            self.variances[level] /= learned.sum(0) + trust
        self.by_point, self.by_hour = estimates[2][..., 0], estimates[3][..., 0]
