"""How wrong a forecast usually is: a censored logistic regression with a varying scale.

References
----------
Messner, J. W., Mayr, G. J., Wilks, D. S. and Zeileis, A. (2014). Extending extended logistic
regression: extended versus separate versus ordered versus censored. Monthly Weather Review, 142,
3003-3014.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from xdownscale._support import Array
from xdownscale.calibration.cases import ForecastSteps, Places, Summary
from xdownscale.fields.times import DAY

#: The rows of the coefficients. The first five give the location, and the others the variance.
TERMS = ("intercept", "onset", "slope", "near", "wide", "floor", "growth", "amount", "spread")
#: Their columns: what each term depends on. `circumstances` defines them.
CIRCUMSTANCES = (
    *("always", "lead", "ensemble", "ensemble x lead", "window"),
    *("tropics", "tropics x lead", "warmth", "grid x lead", "height"),
)
USUAL_HEIGHT = 300.0  # m, assumed where none is given
_SUMMARISED_MEMBERS = 50  # assumed for an ensemble that comes as a mean and a deviation
_EXTREME = 9.0  # the root of a day's rain in mm
_SHARE_LEADS = (1.5, 7.0)  # days, at which the two sets of shares hold
_LONGEST_LEAD = 16  # days; later steps have the error of this one
_TROPICS = (25.0, 40.0)  # degrees of latitude, between which rain changes its kind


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

    def knowing(self, **predictors: Array) -> "Prediction":
        """The same, with further predictors."""
        return replace(self, predictors={**self.predictors, **predictors})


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

    def predict(self, summary: Summary, steps: ForecastSteps, places: Places) -> Prediction:
        """The distribution of the truth about each value."""
        location, scale = self.distribution(summary, self.circumstances(summary, steps, places))
        predictors = {
            "location": location,
            "scale": np.log(scale),
            "spread": summary.spread / scale,
        }
        predictors["lead"] = np.sqrt(self.growth(steps))[:, None]
        predictors |= dict(zip(("near", "wide"), summary.surroundings, strict=False))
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


def _warmth(steps: ForecastSteps, places: Places) -> Array:
    """From 0 in winter to 1 in a hot summer or the tropics, with their showers and steady heat."""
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
