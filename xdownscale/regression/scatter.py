"""Members that vary as the target does: the scatter round a network's guess, and rain's amounts.

Rain is described by its rarity, which is minus the logarithm of the share of times that have more.
Amounts are nearly linear in it, so a short table holds a point's whole distribution.
"""

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.fields.noise import uniform

_KNOTS = np.linspace(0, 1, 32)[:, None] ** 2  # along a table, closest where most values are
_LEAST_ABOVE = 2.5  # values of the record beyond a table's last knot
_FAR = 30.0  # the rarity that an exponential tail adds beyond that
_MOST_PATTERNS, _MOST_PERSISTENCE = 128, 0.9
_BLOCK = 1 << 18  # values drawn at a time


def _table(values: Array, wet: Array | float = 1.0) -> Array:
    """Rarities and values, shaped (2, knot, site), for the highest share ``wet`` of each column."""
    ordered = np.sort(values.T.copy()).T  # sorting is quickest along rows
    count = np.maximum(np.isfinite(values).sum(axis=0), 1)
    first = -np.log(np.maximum(wet, 0.5 / count))
    span = np.maximum(np.log(count / _LEAST_ABOVE) - first, 0.5)

    def value_at(rarity: Array) -> Array:
        place = np.clip(-np.expm1(-rarity) * count - 0.5, np.rint(count * (1 - wet)), count - 1)
        low, high = (
            np.take_along_axis(ordered, f(place).astype(int), 0) for f in (np.floor, np.ceil)
        )
        return low + place % 1 * (high - low)

    rarity, run = first + span * _KNOTS, np.minimum(span, 2)
    knots = value_at(rarity)
    slope = (knots[-1:] - value_at(rarity[-1:] - run)) / run
    table = [[*rarity, rarity[-1] + _FAR], [*knots, *(knots[-1] + _FAR * slope)]]
    return np.array(table, np.float32)


def _interpolate(x: Array, knots: Array, values: Array) -> Array:
    """As ``numpy.interp``, with a table for each site."""
    index, sites = np.zeros(x.shape, np.uint8), np.arange(x.shape[-1])
    for knot in knots[1:-1]:
        index += x > knot
    left, low = knots[index, sites], values[index, sites]
    share = (x - left) / np.maximum(knots[index + 1, sites] - left, 1e-12)
    return low + share.clip(0, 1) * (values[index + 1, sites] - low)


def _wet_share(truth: Array, trace: float) -> Array:
    return (truth >= trace).sum(axis=0) / np.maximum(np.isfinite(truth).sum(axis=0), 1)


def _tables(signal: Array, amount: Array) -> xr.Dataset:
    dims = ("column", "knot", "site")
    return xr.Dataset({"signal": (dims, signal), "amount": (dims, amount)})


def learn_amounts(members: Array, truth: Array, trace: float) -> xr.Dataset:
    """What :func:`as_observed` needs, from members and the truth, each on (sample, site)."""
    wet = _wet_share(truth, trace)
    return _tables(_table(members, wet), _table(truth, wet))


def as_observed(members: Array, tables: xr.Dataset | None, trace: float) -> Array:
    """Wet amounts, each replaced by the observed one that is as rare. No ``tables`` leave them."""
    if tables is None:
        return members
    own, observed = (tables.variables[name].values for name in ("signal", "amount"))
    return np.maximum(_interpolate(_interpolate(members, own[1], own[0]), *observed), trace)


def _normal_scores(values: Array, table: Array) -> Array:
    from scipy.special import ndtri_exp

    return -ndtri_exp(-np.maximum(_interpolate(values, table[1], table[0]), 1e-3))


def _mean_below(limit: Array) -> Array:
    """The mean of a standard normal variable where it is below ``limit``."""
    from scipy.special import log_ndtr

    return -np.exp(-(limit**2) / 2 - log_ndtr(limit)) / np.sqrt(2 * np.pi)


def _centred(values: Array) -> tuple[Array, Array]:
    """Each column's departures from its mean, with zero for those missing; and that mean."""
    known = np.isfinite(values)
    mean = np.nansum(values, axis=0, dtype=np.float64) / np.maximum(known.sum(axis=0), 1)
    return np.where(known, values - mean, 0), mean


def _share(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)


def learn_scatter(
    signal: Array, paired: Array, held: int, truth: Array, trace: float | None
) -> xr.Dataset:
    """What :class:`Scatter` needs, from a signal and the truth ``paired`` with it: (time, site).

    The size and the patterns of the scatter come from the last ``held`` times, on which the network
    was not trained. The two must have the same gaps. Amounts of rain come from all of ``truth``.
    """
    count = np.isfinite(paired[-held:]).sum(axis=0)
    if trace is None:
        (x, centre), (y, mean) = _centred(signal), _centred(paired)
        slope = _share((x * y).sum(axis=0), (x * x).sum(axis=0))
        part, errors = xr.Dataset({"offset": ("site", mean - slope * centre)}), y - slope * x
        # The training times count as five more, for a site with few that were held out.
        usual = _share((errors**2).sum(axis=0), np.isfinite(paired).sum(axis=0))
        errors = errors[-held:]
        size = np.sqrt(((errors**2).sum(axis=0) + 5 * usual) / (count + 5))
    else:
        part = _tables(_table(signal), _table(truth, _wet_share(truth, trace)))
        guess = _normal_scores(signal[-held:], part["signal"].values)
        seen, dry = _normal_scores(paired[-held:], part["amount"].values), paired[-held:] < trace
        x, y = _centred(guess)[0], _centred(np.where(dry, _mean_below(seen), seen))[0]
        # The polyserial correlation, which allows for the ties of the dry times.
        scale = (y * y).sum(axis=0) * np.sqrt(_share((x * x).sum(axis=0), count))
        slope, weight = _share((x * y).sum(axis=0), scale).clip(-1, 1), (count - dry.sum(axis=0))
        pooled = _share(slope @ weight, weight.sum())
        slope = ((weight * slope + 10 * pooled) / (weight + 10)).clip(-0.99, 0.99)
        size = np.sqrt(1 - slope**2)
        errors = (seen - slope * guess) / size
        errors = _centred(np.where(dry, _mean_below(errors), errors))[0]
    errors = _share(errors, np.linalg.norm(errors, axis=0))
    persistence = np.clip((errors[1:] * errors[:-1]).sum(axis=0).mean(), 0, _MOST_PERSISTENCE)
    return part.assign(
        slope=("site", slope),
        patterns=(("pattern", "site"), (size * _patterns(errors)).astype(np.float32)),
        persistence=persistence,
    )


def _patterns(errors: Array) -> Array:
    """Few fields whose random sums have variance 1, and the errors' correlation between sites."""
    rng = np.random.default_rng(0)
    errors = np.where(errors.any(axis=0), errors, rng.standard_normal(errors.shape))
    if min(errors.shape) > _MOST_PATTERNS:
        errors = rng.standard_normal((_MOST_PATTERNS, len(errors))) @ errors
    elif len(errors) > errors.shape[1]:
        errors = np.linalg.qr(errors).R
    return errors / np.linalg.norm(errors, axis=0)


class Scatter:
    """Draws members round a signal: a regression with normal errors, for rain on normal scores."""

    def __init__(self, part: xr.Dataset, trace: float | None, seed: int) -> None:
        self._fitted = {name: variable.values for name, variable in part.items()}
        self._trace, self._seed = trace, seed % 2**64
        taps = float(self._fitted["persistence"]) ** np.arange(32)
        self._taps = taps[taps > 0.03] / np.linalg.norm(taps[taps > 0.03])

    def __call__(self, signal: Array, ticks: Array, members: Array) -> Array:
        """Values on (..., site), where ``ticks`` count time steps and ``members`` are keys."""
        ticks, members = np.broadcast_arrays(ticks, members, signal[..., 0])[:2]
        if self._trace is not None:
            signal = _normal_scores(signal, self._fitted["signal"])
        result = np.empty((*ticks.shape, signal.shape[-1]), np.float32)
        result[...] = signal * self._fitted["slope"]
        flat, patterns = result.reshape(ticks.size, -1), self._fitted["patterns"].astype(np.float64)
        ticks, members, step = ticks.ravel(), members.ravel(), max(8, _BLOCK // flat.shape[1])
        for start in range(0, len(flat), step):
            rows = slice(start, start + step)
            noise = self._noise(ticks[rows], members[rows], len(patterns)) @ patterns
            flat[rows] = self._values(flat[rows] + noise)
        return result

    def _noise(self, ticks: Array, members: Array, count: int) -> Array:
        from scipy.special import ndtri

        noise = np.zeros((ticks.size, count))
        for back, tap in enumerate(self._taps):
            shares = uniform(self._seed, members[:, None], ticks[:, None] - back, np.arange(count))
            noise += tap * ndtri(shares)
        return noise

    def _values(self, scores: Array) -> Array:
        from scipy.special import log_ndtr

        if self._trace is None:
            return scores + self._fitted["offset"]
        rarity, table = -log_ndtr(-scores), self._fitted["amount"]
        amounts = np.maximum(_interpolate(rarity, *table), self._trace)
        return np.where(rarity < table[0, 0], 0, amounts)
