"""A regression for each point and hour that borrows strength from all the others.

The coefficients of an hour are drawn towards those of its point, a point's towards those of the
whole network, and the network's towards zero, which is no correction. How strongly is learned too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xdownscale._support import Array

_ITERATIONS = 6
_BLOCK = 200_000  # cases at a time, to stay in cache
_TRUST = (2.0, 4.0, 4.0)  # in each level's prior variances, as a number of coefficients seen


@dataclass(frozen=True)
class Cases:
    """Pairs of one hour of the day, each array shaped (point, step).

    ``terms`` are the predictors of the location and of the logarithm of the scale, shaped
    (point, term, step). A missing pair has no ``weight``, and any finite values.
    """

    truth: Array
    location: Array
    scale: Array
    weight: Array
    terms: tuple[Array, Array]

    def blocks(self) -> Iterator[tuple[slice, "Cases"]]:
        """The same cases, a few points at a time."""
        size = max(1, _BLOCK // self.truth.shape[1])
        for first in range(0, len(self.truth), size):
            part = slice(first, first + size)
            arrays = (self.truth, self.location, self.scale, self.weight)
            truth, location, scale, weight = (array[part] for array in arrays)
            terms = self.terms[0][part], self.terms[1][part]
            yield part, Cases(truth, location, scale, weight, terms)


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
    hours: Sequence[Cases], spreads: Sequence[Array], *, censored: bool
) -> list[tuple[Array, Array]]:
    """Fit additions to the location and to the log-scale, by penalised likelihood.

    Parameters
    ----------
    hours
        The cases of each hour of the day that has any.
    spreads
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
    trees = [_Tree(spread, len(hours), points) for spread in spreads]
    for _ in range(_ITERATIONS):
        for hour, cases in enumerate(hours):
            for part, block in cases.blocks():
                shift, widening = (
                    (tree.by_hour[hour, part, None].astype(np.float32) @ terms)[:, 0]
                    for tree, terms in zip(trees, block.terms, strict=True)
                )
                scale = block.scale * np.exp(widening)
                z = (block.truth - block.location - shift) / scale
                by_location, by_scale = likelihood_slopes(z, block.truth <= 0 if censored else None)
                slope, curvature = (x * block.weight / scale for x in by_location)
                trees[0].observe((hour, part), block.terms[0], slope, curvature / scale)
                trees[1].observe(
                    (hour, part), block.terms[1], *(x * block.weight for x in by_scale)
                )
        for tree in trees:
            tree.solve()
    return [(tree.by_hour, tree.by_point) for tree in trees]


class _Tree:
    """The coefficients of one parameter, and a quadratic form of what the data says of them."""

    def __init__(self, spreads: Array, hours: int, points: int) -> None:
        terms = spreads.shape[1]
        self.prior = np.square(spreads)
        self.variances = self.prior.copy()
        self.by_hour, self.by_point = np.zeros((hours, points, terms)), np.zeros((points, terms))
        self.precision = np.zeros((hours, points, terms, terms))
        self.slope = np.zeros((hours, points, terms, 1))

    def observe(self, index: tuple[int, slice], terms: Array, slope: Array, curve: Array) -> None:
        weighted = terms * np.sqrt(curve[:, None])  # so that the product is symmetric, and quicker
        self.precision[index] = weighted @ weighted.transpose(0, 2, 1)
        self.slope[index] = terms @ slope[:, :, None]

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
