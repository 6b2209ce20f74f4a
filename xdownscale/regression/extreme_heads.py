"""Heads for extremes: quantiles, the chance of an event, and a generalised Pareto tail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import xarray as xr
from torch import Tensor

from xdownscale._support import Array
from xdownscale.checks import require_shares
from xdownscale.errors import InputError
from xdownscale.extremes import pareto
from xdownscale.fields.spec import ESTIMATE, FieldSpec
from xdownscale.fields.units import value_in
from xdownscale.ops.quantiles import row_quantiles
from xdownscale.regression.base import Output
from xdownscale.regression.heads import Climate, Head, censored, from_scores, to_scores
from xdownscale.regression.predictors import trace_of
from xdownscale.training.losses import cross_entropy, masked_mean, pareto_loss, pinball

_SHAPES = (0.15, 0.65)  # the middle and half the width of the shapes that a network can give


@dataclass(frozen=True)
class Quantiles(Head):
    """Quantiles that cannot cross, by the pinball loss.

    `predict` gives ``<variable>_quantile`` on the dimension ``quantile``.

    Parameters
    ----------
    levels
        Probabilities between 0 and 1.

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.UNet(head=xd.Quantiles([0.99, 0.9])).head
    Quantiles(levels=(0.9, 0.99))
    """

    levels: Sequence[float] = (0.5, 0.9, 0.99)

    def __post_init__(self) -> None:
        levels = tuple(np.unique(self.levels).tolist())
        require_shares(**{f"levels[{i}]": level for i, level in enumerate(levels or [0])})
        object.__setattr__(self, "levels", levels)

    def stages(self) -> list[list[float]]:
        return [[1.0] + [0.0] * (len(self.levels) - 1)]

    def _scores(self, raw: Tensor) -> Tensor:
        """The lowest quantile, and steps up from it; they start as those of a normal error."""
        start = raw.new_tensor([[0.7 * NormalDist().inv_cdf(level)] for level in self.levels])
        steps = F.softplus(2 * raw[:, 1:] + (2 * start.diff(dim=0)).expm1().log()) / 2
        return torch.cat([raw[:, :1] + start[0], steps], dim=1).cumsum(dim=1)

    def loss(self, raw: Tensor, truth: Tensor, climate: Climate) -> Tensor:
        levels, scores = raw.new_tensor(self.levels)[:, None], self._scores(raw)
        # Without this weight, the small losses of the far quantiles would hardly count.
        weight = (levels * (1 - levels)) ** -0.5
        truth = truth[:, None].expand_as(scores)
        pair = censored(scores, truth, climate), to_scores(truth, climate)
        return masked_mean(partial(pinball, level=levels), *pair, weight)

    def decode(self, raw: Tensor, climate: Climate) -> Tensor:
        return from_scores(self._scores(raw), climate)

    def signal(self, raw: Tensor) -> Tensor:
        return self._scores(raw).mean(dim=1)

    def outputs(self, name: str, attrs: Mapping[str, Any], hours: float) -> list[Output]:
        labels = xr.Variable("quantile", list(self.levels), {"long_name": "quantile", "units": "1"})
        described = _output_attrs("quantile of", name, attrs) | {ESTIMATE: "quantile"}
        return [Output(f"{name}_quantile", described, labels, bounded=True)]


@dataclass(frozen=True)
class Exceedance(Head):
    """The chance of reaching a threshold, by cross-entropy.

    `predict` gives ``<variable>_probability``, and each point's ``<variable>_threshold``.

    Parameters
    ----------
    threshold
        In standard units or with its own, such as ``"30 mm"``.
    quantile
        With no ``threshold``, each point's own quantile of the training period.
    weight
        How many times an event counts, or ``"balanced"`` for as much in all as the other times.
        The probabilities are corrected for it, so they stay calibrated.

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.StationCNN(head=xd.Exceedance("30 mm", weight=10)).head.threshold
    '30 mm'
    """

    threshold: float | str | None = None
    quantile: float = 0.99
    weight: float | str = 1.0

    def __post_init__(self) -> None:
        require_shares(quantile=self.quantile)
        if self.weight != "balanced" and (isinstance(self.weight, str) or not self.weight > 0):
            raise InputError(f"weight={self.weight!r} is neither above 0 nor 'balanced'.")

    def climate(self, values: Array, spec: FieldSpec) -> dict[str, Array]:
        if self.threshold is None:
            limit = row_quantiles(values.T, self.quantile)[:, 0]
            limit = np.maximum(limit, trace) if (trace := trace_of(spec)) else limit
        else:
            level = value_in(self.threshold, spec.units or "1", difference=spec.difference)
            limit = np.full(values.shape[1], level, values.dtype)
        events, count = (values >= limit).sum(axis=0), np.isfinite(values).sum(axis=0)
        if not (events % count).any():
            raise InputError(
                f"The training values run from {np.nanmin(values):g} to {np.nanmax(values):g}, and "
                f"no point has some on each side of the threshold, {limit[0]:g}. Check its units; "
                "for an event rarer than the record, use head=Tail()."
            )
        chance = (events + 0.5) / (count + 1)
        return super().climate(values, spec) | {"threshold": limit, "probability": chance}

    def _log_odds(self, raw: Tensor, climate: Climate) -> Tensor:
        return 2 * raw[:, 0] + climate["probability"].logit() - 1

    def loss(self, raw: Tensor, truth: Tensor, climate: Climate) -> Tensor:
        weight = 1 / climate["probability"] - 1 if isinstance(self.weight, str) else self.weight
        events = torch.where(truth.isnan(), truth, truth >= climate["threshold"])
        loss = partial(cross_entropy, weight=weight)
        return masked_mean(loss, self._log_odds(raw, climate), events)

    def decode(self, raw: Tensor, climate: Climate) -> Tensor:
        return (self._log_odds(raw, climate) + climate.get("offset", 0)).sigmoid()[:, None]

    @property
    def refines(self) -> bool:
        return self.weight != 1

    def refine(self, raw: Tensor, truth: Tensor, climate: Climate) -> dict[str, Array]:
        """Shift the log-odds so that the probabilities add up to the number of events."""
        odds, events = self._log_odds(raw, climate)[truth.isfinite()], truth >= climate["threshold"]
        low, high = -10.0, 10.0
        for _ in range(20):
            middle = (low + high) / 2
            too_few = (odds + middle).sigmoid().sum() < events.sum()
            low, high = (middle, high) if too_few else (low, middle)
        return {"offset": np.full(raw.shape[2], low)}

    def outputs(self, name: str, attrs: Mapping[str, Any], hours: float) -> list[Output]:
        chance = _output_attrs("probability of reaching the threshold of", name, attrs, "1")
        limit = _output_attrs("threshold of", name, attrs, constant=True)
        return [
            Output(f"{name}_probability", chance),
            Output(f"{name}_threshold", limit, constant="threshold"),
        ]


@dataclass(frozen=True)
class Tail(Head):
    """Peaks over a threshold in two steps, for events rarer than the record can teach.

    A first network gives the threshold, as a conditional quantile, or else the chance of reaching
    a fixed one. A second gives the generalised Pareto distribution of the excess. `predict` gives
    their parameters, which `exceedance_probability`, `risk_ratio` and `conditional_return_levels`
    read. ``max_steps`` holds for each step, and ``max_time`` for both.

    Parameters
    ----------
    quantile
        The level of the threshold, above 0.5.
    classifier
        Fix the threshold at each point's own ``quantile`` of the training period.
    threshold
        Fix it at this value instead.

    References
    ----------
    Olivetti and Messori (2024). Advances and prospects of deep learning for medium-range extreme
    weather forecasting. Geoscientific Model Development. doi:10.5194/gmd-17-2347-2024

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.StationMLP(head=xd.Tail(0.95, classifier=True)).head.quantile
    0.95
    """

    quantile: float = 0.9
    classifier: bool = False
    threshold: float | str | None = None
    refines = True

    def __post_init__(self) -> None:
        if not 0.5 < self.quantile < 1:
            raise InputError(f"quantile={self.quantile!r} is not between 0.5 and 1. Try 0.9.")

    @property
    def _fixed(self) -> bool:
        return self.classifier or self.threshold is not None

    @property
    def _first(self) -> Head:
        fixed = Exceedance(self.threshold, self.quantile)
        return fixed if self._fixed else Quantiles((0.5, self.quantile))

    def stages(self) -> list[list[float]]:
        return [*self._first.stages(), [0.0] * (2 if self._fixed else 3)]

    def climate(self, values: Array, spec: FieldSpec) -> dict[str, Array]:
        found = Exceedance(self.threshold, self.quantile).climate(values, spec)
        excess = np.fmax(values - found["threshold"], 0).T
        fit = pareto.Fit(np.sort(excess)[:, -max(1, (excess > 0).sum(axis=1).max()) :])
        # A point with too little for a fit gets an exponential tail, if it has any excess.
        mean = excess.sum(axis=1) / np.where(fit.count > 0, fit.count, np.nan)
        return found | {
            "scale": np.where(np.isnan(fit.scale), mean, fit.scale),
            "shape": np.nan_to_num(fit.shape),
            "median": np.nanmedian(values, axis=0),
        }

    def _step_one(self, raw: Tensor, climate: Climate) -> tuple[Tensor, Tensor, Tensor]:
        """The threshold; the size that excesses are measured in; and the chance or the median."""
        first = self._first.decode(raw[:, : len(self.stages()[0])], climate)
        if self._fixed:
            return climate["threshold"].expand(len(raw), -1), climate["spread"], first[:, 0]
        return first[:, 1], first[:, 1] - first[:, 0] + 0.3 * climate["spread"], first[:, 0]

    def refine(self, raw: Tensor, truth: Tensor, climate: Climate) -> dict[str, Array]:
        """The second step starts from one tail for all times, with one shape for all points."""
        threshold, unit, _ = self._step_one(raw, climate)
        excess = ((truth - threshold) / unit).nan_to_num().clamp(min=0).cpu().numpy()
        count = (excess > 0).sum(axis=0)
        if count.sum() < pareto.MIN_PEAKS:
            raise InputError(f"Only {count.sum()} training values pass the threshold. Lower it.")
        mean = (excess.sum(axis=0) + 5 * excess.sum() / count.sum()) / (count + 5)
        pooled = (excess / mean)[excess > 0]
        fit = pareto.Fit(pooled[None, :: pooled.size // 100_000 + 1])
        middle, width = _SHAPES
        shape = np.clip((np.nan_to_num(fit.shape[0]) - middle) / width, -0.9, 0.9)
        return {
            "start_scale": mean * np.nan_to_num(fit.scale[0], nan=1),
            "start_shape": np.full(mean.size, np.arctanh(shape)),
        }

    def _step_two(self, raw: Tensor, unit: Tensor, climate: Climate) -> tuple[Tensor, Tensor]:
        scale = unit * climate["start_scale"] * (3 * torch.tanh(raw[:, -2] / 3)).exp()
        # The shape is the harder to learn, so the network moves it slowly.
        return scale, _SHAPES[0] + _SHAPES[1] * torch.tanh(climate["start_shape"] + raw[:, -1] / 10)

    def _log_odds(self, raw: Tensor) -> Tensor:
        """The log-odds of passing the threshold. They are learned, as it is zero on a dry day."""
        return 2 * raw[:, -3] + np.log(1 / self.quantile - 1)

    def loss(self, raw: Tensor, truth: Tensor, climate: Climate) -> Tensor:
        if raw.shape[1] == len(self.stages()[0]):
            return self._first.loss(raw, truth, climate)
        threshold, unit, _ = self._step_one(raw, climate)
        scale, shape = self._step_two(raw, unit, climate)
        over = truth > threshold
        losses = over * pareto_loss(
            (truth - threshold).nan_to_num().clamp(min=0) / unit, scale / unit, shape
        )
        if not self._fixed:
            losses = losses + cross_entropy(self._log_odds(raw), over.float())
        return masked_mean(lambda each, _: each, losses, truth) / (1 - self.quantile)

    def decode(self, raw: Tensor, climate: Climate) -> Tensor:
        threshold, unit, other = self._step_one(raw, climate)
        scale, shape = self._step_two(raw, unit, climate)
        rest = [other] if self._fixed else [self._log_odds(raw).sigmoid(), other]
        return torch.stack([threshold, scale, shape, *rest], dim=1)

    def signal(self, raw: Tensor) -> Tensor:
        return self._first.signal(raw)

    def outputs(self, name: str, attrs: Mapping[str, Any], hours: float) -> list[Output]:
        parts = {"threshold": None, "scale": None, "shape": "1", "probability": "1", "median": None}
        varying, constant = [], []
        for part, units in parts.items():
            usual = _output_attrs(f"climatological {part} of", name, attrs, units, constant=True)
            constant.append(Output(f"{name}_climate_{part}", usual, constant=part))
            described = _output_attrs(f"{part} of the tail of", name, attrs, units)
            varying.append(Output(f"{name}_{part}", described | {"step_hours": hours}))
        return varying[: 4 if self._fixed else 5] + constant


def _output_attrs(
    what: str, name: str, attrs: Mapping[str, Any], units: str | None = None, constant: bool = False
) -> dict[str, Any]:
    """An output's attributes. It covers the target's interval, unless it is ``constant``."""
    described = {"long_name": f"{what} {attrs.get('long_name', name)}"}
    described["units"] = units or attrs.get("units", "1")
    if "cell_methods" in attrs and not constant:
        described["cell_methods"] = attrs["cell_methods"]
    return described
