"""Gives the bare results of one variable their names, dimensions and CF attributes."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.verification.evaluation import CONFIDENCE, COUNT, MIN_BLOCKS, Evaluation, Key
from xdownscale.verification.scores import Definition

_AXES = {
    "neighbourhood": {"long_name": "width of the neighbourhood in cells", "units": "1"},
    "quantile": {"long_name": "quantile level", "units": "1"},
    "rank": {"long_name": "rank of the truth among the members", "units": "1"},
    "probability": {"long_name": "forecast probability", "units": "1"},
    "wavelength": {"long_name": "wavelength", "units": "km"},
}
_KINDS = {
    "": "{}",
    "baseline": "{}, of the baseline",
    "skill": "skill in {}",
    "skill_low": f"skill in {{}}, lower end of the {CONFIDENCE:.0%} interval",
    "skill_high": f"skill in {{}}, upper end of the {CONFIDENCE:.0%} interval",
}


@dataclass(frozen=True)
class Labeller:
    """``kept`` gives the sizes of the groups and places; ``several`` keeps the forecast axis."""

    name: str
    units: str
    kept: Mapping[Hashable, int]
    several: bool

    def label(self, evaluation: Evaluation, results: Mapping[Key, Any]) -> xr.Dataset:
        """One variable per result, called ``<quantity>_<score>[_<kind>]``."""
        variables: dict[str, Any] = {}
        coords = {}
        for key, values in results.items():
            values = values.reshape((*evaluation.shapes[key], *self.kept.values()))
            if key == COUNT:
                attrs = {"long_name": f"samples of {self.name}", "units": "1"}
                attrs |= {"quantity": self.name, "score": "count"}
                variables[f"{self.name}_count"] = (list(self.kept), values.astype(np.int64), attrs)
                continue
            metric, kind = key
            score = evaluation.scores[metric]
            dims = []
            for axis in score.axes:
                dims.append(f"{self.name}_threshold" if axis == "threshold" else axis)
                attrs = _AXES.get(axis, {"long_name": "threshold", "units": self.units})
                coords[dims[-1]] = (dims[-1], evaluation.settings.axes[axis], attrs)
            if kind != "baseline":
                dims, values = (["forecast", *dims], values) if self.several else (dims, values[0])
            name = "_".join(filter(None, (self.name, metric, kind)))
            variables[name] = ([*dims, *self.kept], values, self._attrs(metric, kind, score))
        return xr.Dataset(variables, coords)

    def _attrs(self, metric: str, kind: str, score: Definition) -> dict[str, str]:
        reasons = ["there are no samples", score.undefined]
        units = _units(score.units, self.units)
        if kind.startswith("skill"):
            reasons.append("the baseline is perfect")
            units = "1"
        if kind.startswith("skill_"):
            reasons.append(f"the samples span fewer than {MIN_BLOCKS} blocks of time (try by=[])")
        attrs = {
            "long_name": f"{self.name}: {_KINDS[kind].format(score.long_name)}",
            "units": units,
            "comment": f"NaN where {', or '.join(filter(None, reasons))}.",
            "quantity": self.name,
            "score": metric,
        }
        if re.fullmatch(r"K\d?", units):
            attrs["units_metadata"] = "temperature: difference"
        return attrs | ({"kind": kind} if kind else {})


def _units(template: str, units: str) -> str:
    if template == "{}2" and not units.isalpha():
        return "1" if units == "1" else f"({units})^2"
    return template.replace("{}", units)
