"""Spreads what was learned at some points to others: simple kriging in distance and height.

Far from every point the estimate is zero, so a correction fades to the shipped model's.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from xdownscale._support import Array
from xdownscale.grids.sphere import EARTH_RADIUS

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The parts of a bias: three that fade over these km, one that follows height, and a point's own.
_LENGTHS, _HEIGHT_LENGTH, _HEIGHT_SCALE = (20.0, 100.0, 1000.0), 300.0, 800.0
_USUAL_SHARES = np.array([0.15, 0.15, 0.1, 0.15, 0.45])
_NEIGHBOURS, _TRIAL_POINTS, _BLOCK = 24, 400, 2000
SAME_PLACE, _ROUND = 0.2, 20.0  # km
_ODD = 5.0  # standard deviations from what the neighbours say


@dataclass(frozen=True)
class Sites:
    """Positions on the unit sphere (point, 3), and heights in m, which may be NaN."""

    vectors: Array
    height: Array

    def __getitem__(self, index: Array | slice) -> "Sites":
        return Sites(self.vectors[index], self.height[index])

    def nearest(self, targets: "Sites", count: int) -> tuple[Array, Array]:
        """The km to, and the indices of, the nearest sites: (target, count)."""
        from scipy.spatial import cKDTree

        chords, index = cKDTree(self.vectors).query(targets.vectors, np.arange(count) + 1)
        return chords * EARTH_RADIUS, index

    def prominence(self, targets: "Sites") -> Array:
        """How far each target lies above the sites round it, in m; NaN where they are few.

        A model's ground is smooth, so this tells much of a station's height above it.
        """
        sites = self[np.isfinite(self.height)]
        if sites.height.size <= _NEIGHBOURS:
            return np.full(targets.height.size, np.nan)
        km, index = sites.nearest(targets, _NEIGHBOURS)
        weights = np.where(km > SAME_PLACE, np.exp(-km / _ROUND), 0)
        rise = (weights * (targets.height[:, None] - sites.height[index])).sum(1)
        return rise / (weights.sum(1) + 0.1)  # which fades it far from any site


@dataclass(frozen=True)
class Kriging:
    """The variance of each part of a bias, and the sites that may speak for their surroundings."""

    variances: Array
    trusted: Array

    @classmethod
    def fit(cls, sites: Sites, bias: Array, least: float) -> Self:
        """Choose the sites' own variance, so that each one's neighbours best predict its ``bias``.

        The parts that sites share keep their usual shares; fitting them too predicts no better.
        A site whose bias is far from the prediction, and by over ``least``, is not trusted.
        """
        from scipy.optimize import minimize_scalar

        usual = _USUAL_SHARES * (np.mean(np.square(bias)) + 1e-6)
        if len(bias) <= _NEIGHBOURS / 2:
            return cls(usual, np.ones(len(bias), bool))
        neighbours = sites.nearest(sites, min(_NEIGHBOURS + 1, len(bias)))[1]
        own = neighbours == np.arange(len(bias))[:, None]  # not always first: some sites coincide
        neighbours = np.take_along_axis(neighbours, np.argsort(own, 1, kind="stable"), 1)[:, :-1]

        def misses(variances: Array, rows: Array, parts: Array) -> tuple[Array, Array]:
            weights, variance = _solve(variances, parts)
            return bias[rows] - (weights * bias[neighbours[rows]]).sum(1), variance

        def scaled(power: float) -> Array:
            return np.append(usual[:-1], usual[-1] * np.exp(power))

        def loss(power: float) -> float:  # Student's t, so that a faulty site counts for little
            miss, variance = misses(scaled(power), trial, parts)
            fit = 2.5 * np.log1p(miss**2 / (2 * variance)) + np.log(variance) / 2
            return float(fit.sum() + power**2 / 8)

        trial = np.arange(len(bias))[:: -(-len(bias) // _TRIAL_POINTS)]
        parts = _correlations(sites[trial], sites[neighbours[trial]])
        variances = scaled(minimize_scalar(loss, bounds=(-6, 6), options={"xatol": 1e-3}).x)
        trusted = np.empty(len(bias), bool)
        for rows in np.array_split(np.arange(len(bias)), len(bias) // _BLOCK + 1):
            found = _correlations(sites[rows], sites[neighbours[rows]])
            miss, variance = misses(variances, rows, found)
            trusted[rows] = np.abs(miss) <= np.maximum(_ODD * np.sqrt(variance), least)
        return cls(variances, trusted)

    def weights(self, sites: Sites, targets: Sites, same: Array) -> tuple["csr_array", Array]:
        """The weight of each site at each target, and the variance of the bias that is left.

        ``same`` is the site that each target is, or -1. Such a target takes that site's values.
        """
        from scipy.sparse import csr_array

        sources = np.flatnonzero(self.trusted)
        count, others = min(_NEIGHBOURS, sources.size), np.flatnonzero(same < 0)
        index = np.zeros((len(same), count), np.intp)
        weights, left = np.zeros(index.shape, np.float32), np.zeros(len(same), np.float32)
        index[:, 0], weights[:, 0] = same, 1
        index[others] = sources[sites[sources].nearest(targets[others], count)[1]]
        for rows in np.array_split(others, others.size // _BLOCK + 1):
            parts = _correlations(targets[rows], sites[index[rows]])
            weights[rows], left[rows] = _solve(self.variances, parts)
            left[rows] *= weights[rows].sum(1).clip(0, 1)  # far away, the shipped scale covers it
        starts, shape = np.arange(len(same) + 1) * count, (len(same), len(sites.height))
        return csr_array((weights.ravel(), index.ravel(), starts), shape), left


def _correlations(targets: Sites, neighbours: Sites) -> Array:
    """Each shared part's correlations among a target and its neighbours: (part, target, n, n)."""
    offsets = (neighbours.vectors - targets.vectors[:, None]) * EARTH_RADIUS
    offsets = np.pad(offsets, ((0, 0), (1, 0), (0, 0)))
    products = offsets @ offsets.transpose(0, 2, 1)
    squares = np.einsum("tii->ti", products)
    km = np.sqrt((squares[:, None] + squares[..., None] - 2 * products).clip(0).astype(np.float32))
    height = np.column_stack([targets.height, neighbours.height])
    known = np.isfinite(height)
    usual = np.sum(height, 1, where=known) / np.maximum(known.sum(1), 1)
    height = np.where(known, height, usual[:, None]).astype(np.float32) / _HEIGHT_SCALE
    rise = np.square(height[:, None] - height[..., None])
    return np.exp([*(-km / length for length in _LENGTHS), -km / _HEIGHT_LENGTH - rise])


def _solve(variances: Array, parts: Array) -> tuple[Array, Array]:
    covariance = np.tensordot(variances[:-1].astype(np.float32), parts, 1).astype(float)
    covariance += max(variances[-1], 1e-3 * variances.sum()) * np.eye(parts.shape[-1])
    towards = covariance[:, 1:, :1]
    weights = np.linalg.solve(covariance[:, 1:, 1:], towards)
    return weights[..., 0], covariance[:, 0, 0] - (weights * towards).sum((1, 2))
