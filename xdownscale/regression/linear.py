"""Ridge and logistic regression, for several penalties at once."""

import numpy as np

from xdownscale._support import Array

PENALTIES = np.array([1e-5, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1, 3])  # for each sample


def ridge(x: Array, y: Array) -> Array:
    """Coefficients for each of ``PENALTIES``, shaped (penalty, feature + 1); the last is free."""
    centre, mean = x.mean(axis=0, dtype=np.float64), y.mean(dtype=np.float64)
    x = x - centre
    strength, axes = np.linalg.eigh(x.T @ x / len(x))
    slopes = (axes.T @ (x.T @ (y - mean)) / len(x) / (strength + PENALTIES[:, None])) @ axes.T
    return np.column_stack([slopes, mean - slopes @ centre])


def logistic(x: Array, event: Array) -> Array:
    """Like :func:`ridge`, for the log-odds of an event, by Newton's method."""
    # One more day, half an event, keeps the odds finite where there are all events or none.
    x = np.column_stack([np.vstack([x, x.mean(axis=0)]), np.ones(len(x) + 1)])
    event = np.append(event, 0.5)
    weights, found = np.zeros(x.shape[1]), []
    for penalty in PENALTIES[::-1]:  # each starts from the last
        pull = np.append(np.full(x.shape[1] - 1, max(penalty, 1e-3) / 4), 0) * len(x)
        for _ in range(20):
            chance = probability(x @ weights)
            scaled = x * np.sqrt(chance * (1 - chance) + 1e-6)[:, None]
            slope = x.T @ (event - chance) - pull * weights
            step = np.linalg.solve(scaled.T @ scaled + np.diag(pull), slope)
            weights = weights + step
            if step @ slope < 0.05:
                break
        found.append(weights)
    return np.array(found[::-1])


def probability(log_odds: Array) -> Array:
    """The logistic function."""
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def fitted(x: Array, coefficients: Array) -> Array:
    """The values for each sample and penalty."""
    return x @ coefficients[:, :-1].T + coefficients[:, -1]
