"""How wrong a forecast usually is: a censored logistic regression with a varying scale.

References
----------
Messner, J. W., Mayr, G. J., Wilks, D. S. and Zeileis, A. (2014). Extending extended logistic
regression: extended versus separate versus ordered versus censored. Monthly Weather Review, 142,
3003-3014.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from xdownscale._support import Array
from xdownscale.calibration.inputs import DEVIATION, ForecastSteps, Places
from xdownscale.fields.times import DAY
from xdownscale.grids.grid import Grid
from xdownscale.grids.sphere import KM_PER_DEGREE

#: The rows of the coefficients. The first five give the location, and the others the variance.
TERMS = ("intercept", "onset", "slope", "near", "wide", "floor", "growth", "amount", "spread")
#: Their columns: what each term depends on. `circumstances` defines them.
CIRCUMSTANCES = (
    *("always", "lead", "ensemble", "ensemble x lead", "window"),
    *("tropics", "tropics x lead", "warmth", "grid x lead", "height"),
)
#: The half-widths, in degrees, of the boxes over which rain is averaged.
NEIGHBOURHOODS = (0.5, 2.0)
#: No box reaches further, so a crop changes no value that is more cells than this from its edge.
REACH = 8
USUAL_HEIGHT = 300.0  # m, assumed where none is given
_SUMMARISED_MEMBERS = 50  # assumed for an ensemble that comes as a mean and a deviation
_EXTREME = 9.0  # the root of a day's rain in mm
_SHARE_LEADS = (1.5, 7.0)  # days, at which the two sets of shares hold
_LONGEST_LEAD = 16  # days; later steps have the error of this one
_TROPICS = (25.0, 40.0)  # degrees of latitude, between which rain changes its kind


@dataclass(frozen=True)
class Summary:
    """A single run or an ensemble in a few numbers, each shaped (step, point).

    Attributes
    ----------
    mean, spread
        The mean and standard deviation of the members, on the scale of the error model.
    size
        The number of members.
    surroundings
        For each of the neighbourhoods, how far its mean lies above the point's own. It is empty
        at stations, and for quantities that do not use it.
    """

    mean: Array
    spread: Array
    size: int
    surroundings: tuple[Array, ...] = ()

    @classmethod
    def of(cls, members: Array, grid: Grid | None = None) -> Self:
        """Summarise values shaped (step, member, point), and their surroundings on ``grid``."""
        if members.shape[1] == 1:
            mean, spread = members[:, 0], np.zeros_like(members[:, 0])
        else:
            known = np.isfinite(members)
            count = known.sum(axis=1, dtype=members.dtype)
            with np.errstate(invalid="ignore"):
                mean = np.sum(members, axis=1, where=known) / count
            squares = np.sum(np.square(members - mean[:, None]), axis=1, where=known)
            spread = np.sqrt(squares / np.maximum(count - 1, 1))
        boxes = () if grid is None or grid.is_points else NEIGHBOURHOODS
        around = tuple(_box_mean(mean, grid, degrees) - mean for degrees in boxes if grid)
        return cls(mean, spread, members.shape[1], around)


@dataclass(frozen=True)
class Prediction:
    """The distribution of the truth for a batch of steps, on the scale of an error model.

    Attributes
    ----------
    location, scale
        The parameters of the logistic distribution: (step, point).
    predictors
        What a local correction may use, by name. Each broadcasts to (step, point).
    """

    steps: ForecastSteps
    location: Array
    scale: Array
    predictors: Mapping[str, Array]


@dataclass(frozen=True)
class ErrorModel:
    """The distribution of the truth about a forecast of one quantity.

    Attributes
    ----------
    coefficients
        On `TERMS` and `CIRCUMSTANCES`. They may be a PyTorch tensor, for training.
    censored
        Whether the model is of the square root, and is zero wherever that would fall below zero,
        as for rain and wind.
    half_growth, growth_power
        The lead, in days, at which half of the error has grown; and how sharply it sets in.
    shares
        The share of the errors' variance at each of the copula's lengths and durations, at short
        and at long leads.
    coupling
        The correlation of the errors with those of the quantity that bounds this one.
    sub_grid
        The share of the variance, at the start, that a downscaler's own members supply.
    """

    coefficients: Any
    censored: bool
    half_growth: float
    growth_power: float
    shares: Array
    coupling: float = 0.0
    sub_grid: float = 0.0

    def state(self) -> dict[str, np.ndarray]:
        """The attributes as arrays, for a model to store."""
        return {field.name: np.array(getattr(self, field.name), float) for field in fields(self)}

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> Self:
        """Read what :meth:`state` gave."""
        values: dict[str, Any] = {k: v if v.ndim else v.item() for k, v in state.items()}
        values["censored"] = bool(values["censored"])
        return cls(**values)

    def transform(self, values: Array) -> Array:
        """Values on the scale of the model."""
        return np.sqrt(np.maximum(values, 0)) if self.censored else values

    def restore(self, values: Array) -> Array:
        """The inverse of :meth:`transform`."""
        return np.square(np.maximum(values, 0)) if self.censored else values

    def summarise(self, members: Array, places: Places, spread: Array | None = None) -> Summary:
        """What the model uses of values shaped (step, member, point).

        With ``spread``, a standard deviation, the one member is the mean of an ensemble.
        """
        smooths = self.coefficients[TERMS.index("near")].any()
        summary = Summary.of(self.transform(members), places.grid if smooths else None)
        if spread is None:
            return summary
        if self.censored:
            spread = self.transform(members[:, 0] + spread) - summary.mean
        return replace(summary, spread=np.nan_to_num(spread), size=_SUMMARISED_MEMBERS)

    def growth(self, steps: ForecastSteps) -> Array:
        """How much of the error has grown at each step, from 0 at the start towards 1."""
        grown = (np.minimum(steps.lead_days, _LONGEST_LEAD) / self.half_growth) ** self.growth_power
        return grown / (1 + grown)

    def shares_at(self, steps: ForecastSteps) -> Array:
        """The copula's shares of the variance: (step, length, duration)."""
        far = np.interp(steps.lead_days, _SHARE_LEADS, (0, 1))[:, None, None]
        return (1 - far) * self.shares[0] + far * self.shares[1]

    def predict(
        self,
        members: Array,
        steps: ForecastSteps,
        places: Places,
        companions: Mapping[str, Array],
        alike: Sequence[str],
    ) -> Prediction:
        """The distribution of the truth about values shaped (step, member, point).

        ``companions``, shaped (step, point), and ``alike`` are as in `Inputs`.
        """
        others = dict(companions)
        summary = self.summarise(members, places, others.pop(DEVIATION, None))
        location, scale = self.distribution(summary, self.circumstances(summary, steps, places))
        predictors = {
            "location": location,
            "scale": np.log(scale),
            "spread": summary.spread / scale,
            "lead": np.sqrt(self.growth(steps))[:, None],
            **dict(zip(("near", "wide"), summary.surroundings, strict=False)),
            **others,
        }
        for key in alike:
            predictors[key] = self.transform(others[key]) - summary.mean
        if alike:
            predictors["disagreement"] = np.abs(predictors[alike[0]]) / scale
        return Prediction(steps, location, scale, predictors)

    def circumstances(
        self, summary: Summary, steps: ForecastSteps, places: Places
    ) -> dict[str, Any]:
        """The values of `CIRCUMSTANCES`, which broadcast to (step, point)."""
        lead = self.growth(steps)[:, None]
        ensemble, grid = 1 - 1 / summary.size, float(bool(summary.surroundings))
        tropics = np.interp(np.abs(places.lat), _TROPICS, (1, 0))
        window = np.log(np.where(steps.window, steps.window, DAY) / DAY)[:, None]
        height = np.sqrt(np.nan_to_num(places.height, nan=USUAL_HEIGHT).clip(0, 1500) / 1000)
        values = [1, lead, ensemble, ensemble * lead, window]
        values += [tropics, tropics * lead, _warmth(steps, places), grid * lead, height]
        return {
            name: np.asarray(value, np.float32)
            for name, value in zip(CIRCUMSTANCES, values, strict=True)
        }

    def distribution(self, summary: Summary, known: Mapping[str, Any]) -> tuple[Any, Any]:
        """The location and the scale of the truth, given the :meth:`circumstances`."""
        term: dict[str, Any] = {
            name: sum(weight * known[key] for key, weight in _used(row))
            for name, row in zip(TERMS, self.coefficients, strict=True)
        }
        variance = _exp(term["floor"]) + _exp(term["growth"]) * known["lead"]
        variance = variance + _exp(term["spread"]) * summary.spread**2
        if not self.censored:
            return summary.mean, (variance + 0 * summary.mean) ** 0.5
        amount = summary.mean
        for name, excess in zip(("near", "wide"), summary.surroundings, strict=False):
            amount = amount + term[name] * excess
        amount = abs(amount)
        unit = _exp(known["window"] / 4)  # totals grow about as the root of their window
        # Past the amounts that archives hold, only the lead takes anything from the forecast.
        extreme = (amount - _EXTREME * unit).clip(min=0)
        location = unit * (term["intercept"] + term["onset"] * amount / (amount + unit))
        location = location + _exp(term["slope"]) * (amount - extreme)
        location = location + (1 - known["lead"]) * extreme
        return location, (variance + _exp(term["amount"]) * amount**2) ** 0.5


def _box_mean(values: Array, grid: Grid, degrees: float) -> Array:
    """The mean of the known values in a box round each point."""
    from scipy.ndimage import correlate1d

    fields = values.reshape(-1, *grid.shape)
    known = np.isfinite(fields)
    sums = np.stack([np.where(known, fields, 0), known.astype(fields.dtype)])
    for axis, step in zip((-2, -1), _steps(grid), strict=True):
        half = min(degrees / step, REACH)
        offsets = np.arange(-np.ceil(half), np.ceil(half) + 1)
        weights = np.clip(half + 1 - np.abs(offsets), 0, 1)  # the last cell counts in part
        mode = "wrap" if axis == -1 and grid.periodic else "constant"
        sums = correlate1d(sums, weights, axis, mode=mode)
    with np.errstate(invalid="ignore"):
        return (sums[0] / sums[1]).reshape(values.shape)


def _steps(grid: Grid) -> list[float]:
    """The spacing of rows and of columns in degrees, rounded so that a crop has the same."""
    steps = [grid.spacing / KM_PER_DEGREE] * 2
    if grid.separable:
        steps = [float(np.median(np.diff(axis.edges))) for axis in grid.axes]
    return [float(f"{step:.2g}") for step in steps]


def _warmth(steps: ForecastSteps, places: Places) -> Array:
    """How warm the season usually is: from 0 in winter to 1 in a hot summer or the tropics."""
    july = np.cos(2 * np.pi * (steps.valid / DAY - 200) / 365.2425).astype(np.float32)
    lat = places.lat.astype(np.float32)
    usual_celsius = 27 - 0.0068 * lat**2 + 0.22 * lat * july[:, None]
    return ((usual_celsius - 5) / 20).clip(0, 1)


def _used(row: Any) -> list[tuple[str, Any]]:
    """The coefficients of one term; those of a stored model as plain numbers, without the zeros."""
    if not isinstance(row, np.ndarray):
        return list(zip(CIRCUMSTANCES, row, strict=True))
    return [(key, value) for key, value in zip(CIRCUMSTANCES, row.tolist(), strict=True) if value]


def _exp(values: Any) -> Any:
    return math.e**values  # for arrays and tensors alike
