"""Reads the options of `verify`: which scores each variable gets, and along which axes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import InputError, MissingVariableError, choices
from xdownscale.fields.quantities import standard_spelling
from xdownscale.fields.spec import FieldSpec
from xdownscale.ops.events import neighbourhood_width, require_window_memory, threshold_value
from xdownscale.ops.space import Space
from xdownscale.verification import spectra
from xdownscale.verification import statistics as st
from xdownscale.verification.blocks import Settings
from xdownscale.verification.quantiles import Levels, has_middle, require_scorable, shared_levels
from xdownscale.verification.scores import SCORES, Definition, Score, look_up

_NEIGHBOURHOODS = (1, 3, 9, 27)
_QUANTILES = (0.1, 0.5, 0.9, 0.99)
_COST_LOSS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_NOT_FOR_DIRECTIONS = [v for k, v in SCORES.items() if k not in ("bias", "mae", "mse", "rmse")]


def listed(values: Any) -> list[Any]:
    """One value or several, as a list."""
    if isinstance(values, np.ndarray | np.generic | xr.DataArray):
        return np.ravel(values).tolist()
    return list(values) if isinstance(values, list | tuple | set | range) else [values]


@dataclass(frozen=True)
class ScoreOptions:
    """The checked options. ``metrics`` is None where each variable gets its defaults."""

    specs: Mapping[str, FieldSpec]
    metrics: Mapping[str, Definition] | None
    thresholds: Mapping[str, list[float]]
    neighbourhoods: list[int]
    quantiles: list[float] | None
    cost_loss: list[float] | None
    normals: tuple[Hashable, ...]  # the variables that have a climatology
    directions: tuple[str, ...]

    @classmethod
    def of(
        cls,
        specs: Mapping[str, FieldSpec],
        metrics: str | Score | Sequence[str | Score] | None,
        thresholds: Any,
        neighbourhoods: Any,
        *,
        quantiles: Any,
        cost_loss: Any,
        normals: tuple[Hashable, ...],
        directions: tuple[str, ...],
    ) -> "ScoreOptions":
        """Check the options against the variables, whose ``specs`` are given by name."""
        asked = None if metrics is None else _definitions(listed(metrics))
        widths = [] if neighbourhoods is None else listed(neighbourhoods)
        request = cls(
            specs,
            asked,
            _thresholds(thresholds, specs),
            list(dict.fromkeys(map(neighbourhood_width, widths))),
            _shares("quantiles", quantiles, "levels between 0 and 1, like 0.9"),
            _shares("cost_loss", cost_loss, "ratios between 0 and 1, like 0.1"),
            normals,
            directions,
        )
        implied = _definitions(["economic_value"]) if request.cost_loss else {}
        for name, score in (asked or implied).items():
            reasons = [request._obstacle(variable, score) for variable in specs]
            if all(reasons):
                raise InputError(f"{name!r} cannot be scored for {list(specs)}: {reasons[0]}.")
        return request

    def _trace(self, name: str) -> float | None:
        """The least value that counts as any, if the variable is often absent, as rain is."""
        spec = self.specs[name]
        return None if spec.difference else spec.quantity.trace

    def _obstacle(self, name: str, score: Definition) -> str | None:
        """Why a variable cannot have a score, if it cannot."""
        if name in self.directions and score in _NOT_FOR_DIRECTIONS:
            return "a direction has only 'bias', 'mae', 'mse' and 'rmse'. Score the components"
        if st.agreeing in score.statistics and self._trace(name) is None:
            return "it is for precipitation and the like. For others use 'csi', with thresholds="
        if "threshold" in score.axes and self._trace(name) is None and name not in self.thresholds:
            return f"it needs thresholds. Pass thresholds={{{name!r}: [...]}}"
        if st.anomaly_moments in score.statistics and name not in self.normals:
            return "it needs anomalies. Pass climatology="
        return None

    def scores(self, name: str, *, ensemble: bool, levels: Levels = ()) -> dict[str, Definition]:
        """The scores that one variable gets, where the forecasts have these quantile ``levels``."""
        wanted, given = self.metrics, [own.size for own in levels if own is not None]
        if wanted is None and not has_middle(levels):
            wanted = _definitions(["pinball", "quantile_coverage"])
        elif wanted is None:
            several = max(given, default=0) > 1
            events = name in self.thresholds
            wanted = _definitions(
                ["bias", "mae", "rmse", "pearson", "agreement", "acc", "activity"]
                + ["pod", "far", "csi"] * events
                + ["fss"] * bool(self.neighbourhoods)
                + ["crps"] * ensemble
                + ["spread"] * (ensemble and not several)
                + ["brier"] * (ensemble and events and not several)
                + ["pinball", "quantile_coverage"] * bool(given)
                + ["economic_value"] * bool(self.cost_loss)
            )
        wanted = {key: score for key, score in wanted.items() if not self._obstacle(name, score)}
        if given:
            require_scorable(wanted, levels)
        return wanted

    def needs_normal(self, name: str) -> bool:
        """Whether any score of a variable is of anomalies."""
        scores = self.scores(name, ensemble=False).values()
        return any(st.anomaly_moments in score.statistics for score in scores)

    def settings(
        self,
        name: str,
        scores: Mapping[str, Definition],
        space: Space,
        sizes: Sequence[int],
        levels: Levels,
    ) -> Settings:
        """The axes of one variable's scores, for ensembles of ``sizes``."""
        trace = self._trace(name) or 0.0
        axes: dict[str, Any] = {
            "threshold": self.thresholds.get(name, [trace]),
            "neighbourhood": self.neighbourhoods or _NEIGHBOURHOODS,
            "quantile": self.quantiles or _QUANTILES,
            "cost_loss": self.cost_loss or _COST_LOSS,
            "rank": range(1, max(sizes) + 2),
            "probability": [
                float(share)
                for share in sorted({Fraction(k, size) for size in sizes for k in range(size + 1)})
            ],
        }
        spacing, given = (1.0, 1.0), {k: own for k, own in enumerate(levels) if own is not None}
        for key, score in scores.items():
            if given and "quantile" in score.axes:
                axes["quantile"] = shared_levels(levels, self.quantiles)
            if score.extent == "field":
                space.require_rows(repr(key))
            if "neighbourhood" in score.axes:
                require_window_memory(space.plane, max(axes["neighbourhood"]))
            if "wavelength" in score.axes:
                spacing = space.spacing()
                axes["wavelength"] = spectra.wavelengths(space.plane, spacing)
        axes = {key: np.array(values) for key, values in axes.items()}
        return Settings(axes, trace, spacing, space.periodic, given, name in self.directions)


def _shares(option: str, values: Any, expected: str) -> list[float] | None:
    if values is None:
        return None
    shares = listed(values)
    if not shares or not all(isinstance(x, Real) and 0 < float(x) < 1 for x in shares):
        raise InputError(f"{option}={values!r}; expected {expected}.")
    return sorted(set(map(float, shares)))


def _definitions(metrics: Sequence[str | Score]) -> dict[str, Definition]:
    if not metrics:
        raise InputError("metrics= is empty. Name some, like ['rmse'], or leave it out.")
    return {name: score for metric in metrics for name, score in look_up(metric).items()}


def _thresholds(thresholds: Any, specs: Mapping[str, FieldSpec]) -> dict[str, list[float]]:
    if thresholds is None:
        return {}
    if not isinstance(thresholds, Mapping):
        if len(specs) > 1:
            raise InputError(
                f"thresholds={thresholds!r} does not say which of {list(specs)} it is for. Pass a "
                "mapping, like {'tp': [1, '10 mm']}."
            )
        thresholds = dict.fromkeys(specs, thresholds)
    result = {}
    for key, values in thresholds.items():
        name = key if key in specs else standard_spelling(str(key))
        if name not in specs:
            raise MissingVariableError(
                f"thresholds= names {key!r}, which is not in both the forecast and the truth. "
                f"{choices(key, specs)}"
            )
        units, difference = specs[name].units or "1", specs[name].difference
        numbers = [threshold_value(x, name, units, difference=difference) for x in listed(values)]
        if numbers:
            result[name] = list(dict.fromkeys(numbers))
    return result
