"""Trains the shipped "forecast-error" model on the training periods of the real forecasts.

Usage: python scripts/train_error_model.py DATA_FOLDER. It takes under a minute, and replaces
the file in xdownscale/models/shipped.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from forecast_pairs import Pair, archives, gfs_pairs
from scipy.optimize import nnls
from scipy.special import expit, ndtri
from train_weights import record_hashes

import xdownscale as xd
from xdownscale.calibration.copula import DURATIONS, LENGTHS
from xdownscale.calibration.error_model import CIRCUMSTANCES, TERMS, ErrorModel, Summary
from xdownscale.calibration.inputs import ForecastSteps, Inputs, Places
from xdownscale.fields.quantities import quantity_named
from xdownscale.fields.times import HOUR
from xdownscale.grids.sphere import EARTH_RADIUS
from xdownscale.models.weights import SHIPPED, SHIPPED_FOLDER

CASES_PER_SET = 6000
# For each term, the coefficients that are fitted, with the values that they are drawn towards.
TEMPERATURE = {
    "floor": {"always": 0, "height": 0, "warmth": 0},
    "growth": {"always": 2, "ensemble": -2, "warmth": 0},
    "spread": {"always": -1.2},
}
WIND = {
    "intercept": {"lead": 1, "ensemble x lead": -1},
    "slope": {"lead": -0.7, "ensemble x lead": 0.7},
    "floor": {"always": -3, "height": 0},
    "growth": {"always": -3, "ensemble": 0},
    "amount": {"always": -6},
    "spread": {"always": -2},
}
RAIN = {
    "intercept": {"always": -0.7, "lead": 0, "ensemble": 0, "ensemble x lead": 0},
    "onset": dict.fromkeys(["always", "lead", "ensemble x lead", "tropics", "tropics x lead"], 0),
    "slope": {key: 0 for key in CIRCUMSTANCES if key not in ("warmth", "height")},
    "near": {"always": 0.5, "lead": -0.5, "tropics": 0.5, "tropics x lead": -0.5},
    "wide": {"always": 0.35, "lead": 0.65, "tropics": -0.35, "tropics x lead": 0.35},
    "floor": {"always": -2, "window": 0.5, "ensemble": 0, "warmth": 0},
    "growth": {"always": -0.5, "window": 0.5, "ensemble": 0, "warmth": 0},
    "amount": {"always": -3.5, "lead": 0, "ensemble": 0, "window": 0, "tropics": 0, "warmth": 0},
    "spread": {"always": -1.5},
}
#: The terms that keep those values. The wide box takes over as the lead grows; in the tropics it
#: starts with no weight, or it would dilute a storm. A fit gives the cell itself a negative weight.
HELD = ("near", "wide")
#: The terms, whether the model is censored, the days to half the growth, and its power.
DESIGNS = {
    "t2m": (TEMPERATURE, False, 10, 2.5),
    "d2m": (TEMPERATURE, False, 10, 2.5),
    "si10": (WIND, True, 7, 2),
    "gust": (WIND, True, 7, 2),
    "tp": (RAIN, True, 5, 1.5),
}
#: The quantity whose fit another starts from, and keeps where its own data is silent.
BORROWED = {"d2m": "t2m", "gust": "si10"}
#: The weight of a source against the others' 1: it has two days of weather.
WEIGHTS = {"GFS": 0.4}
#: So many further samples are drawn from a source's first days, on which warnings rest. India's is
#: the only grid with heavy rain, and its later days and other `variants` would flatten the slope.
EARLY_SAMPLES = {"India": 5}
#: About the share of the errors' variance that the terrain network's own members have.
SUB_GRID = {"t2m": 0.25, "tp": 0.15}


@dataclass
class Matched:
    """A set's forecasts as the error model sees them, with the truth: (step, point)."""

    summary: Summary
    steps: ForecastSteps
    places: Places
    truth: np.ndarray

    @classmethod
    def of(cls, pair: Pair, model: ErrorModel) -> "Matched":
        """On a grid, each cell is paired with the observed point that is nearest its centre."""
        if "station" not in pair.forecast.dims:
            pair = replace(pair, observed=xd.regrid(pair.observed, pair.forecast, method="nearest"))
        inputs, places = Inputs.of(pair.forecast, pair.name, ()), Places.of(pair.forecast)
        members, truth, *spread = (
            inputs.flat(variable, places)
            for variable in (
                inputs.forecast.variable,
                pair.truth().variable,
                *inputs.companions.values(),
            )
        )
        summary = model.summarise(members, places, spread[0][:, 0] if spread else None)
        return cls(summary, inputs.steps, places, truth[:, 0])

    def sample(self, model: ErrorModel, early: int = 0) -> dict[str, np.ndarray]:
        """Some of the cases that have both values, with all that the model is told of them.

        With ``early``, that many times as many are drawn, mostly from the shortest leads.
        """
        summary = self.summary
        columns = model.circumstances(summary, self.steps, self.places)
        near, wide = summary.surroundings or (np.float32(0),) * 2
        columns |= {"mean": summary.mean, "spread": summary.spread, "near": near, "wide": wide}
        columns["truth"] = self.truth
        known = np.flatnonzero(np.isfinite(summary.mean + self.truth))
        chances = np.ones(known.size)
        if self.steps.window.any():  # heavy rain is rare, and is what warnings are about
            chances += model.restore(summary.mean.flat[known]) / 5
        if early:
            chances /= np.square(1 + self.steps.lead_days[known // self.truth.shape[1]])
        size = CASES_PER_SET * max(early, 1)
        picked = np.random.default_rng(0).choice(known, size, p=chances / chances.sum())
        return {k: np.broadcast_to(v, self.truth.shape).flat[picked] for k, v in columns.items()}

    def normal_scores(self, model: ErrorModel) -> tuple[np.ndarray, float]:
        """Where the truth lay in its distribution, and the share of that which can be seen.

        A dry value only bounds its score, so it gets the mean of the scores below that bound.
        """
        known = model.circumstances(self.summary, self.steps, self.places)
        location, scale = model.distribution(self.summary, known)
        share = expit((model.transform(self.truth) - location) / scale)
        share = share.astype(float).clip(1e-4, 1 - 1e-4)
        bound = ndtri(share)
        below = -np.exp(-(bound**2) / 2) / np.sqrt(2 * np.pi) / share
        hidden = np.where(self.truth == 0, 1 + below * (bound - below), 0 * bound)
        return np.where(self.truth == 0, below, bound), 1 - float(np.nanmean(hidden))


def variants(pair: Pair, model: ErrorModel) -> Iterator[Matched]:
    """A set in each form that users bring: as a single run too, and over longer windows."""
    pairs = [pair]
    if quantity_named(pair.name).is_amount:
        longer = {"India": ["72h"], "Frankfurt": ["72h"], "Norway": ["24h"]}
        pairs += map(
            pair.totals, longer.get(pair.source, ["24h", "72h"] * (pair.source == "lakes"))
        )
    for one in pairs:
        yield (matched := Matched.of(one, model))
        if matched.summary.surroundings:
            yield replace(matched, summary=replace(matched.summary, surroundings=()))
        if "member" in one.forecast.dims:
            yield Matched.of(one.single_run(), model)


def fit_coefficients(model: ErrorModel, free: np.ndarray, pairs: list[Pair]) -> np.ndarray:
    """Minimise the log score and the CRPS together, over samples of each source."""
    parts = []
    for pair in pairs:
        forms = list(variants(pair, model))
        siblings = sum(other.source == pair.source for other in pairs) * len(forms)
        samples = [matched.sample(model) for matched in forms]
        if pair.source in EARLY_SAMPLES:
            samples.append(forms[0].sample(model, EARLY_SAMPLES[pair.source]))
        for part in samples:
            size, error = part["truth"].size, np.abs(model.restore(part["mean"]) - part["truth"])
            part["weight"] = np.full(size, WEIGHTS.get(pair.source, 1) / siblings / CASES_PER_SET)
            part["error"] = np.full(size, error.mean())
            parts.append(part)
    data = {key: torch.tensor(np.concatenate([p[key] for p in parts])).float() for key in parts[0]}
    summary = Summary(data["mean"], data["spread"], 0, (data["near"], data["wide"]))
    truth = data["truth"].sqrt() if model.censored else data["truth"]
    levels = (torch.arange(16)[:, None] + 0.5) / 16
    prior, mask = torch.tensor(model.coefficients).float(), torch.tensor(free)
    change = torch.zeros_like(prior, requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=80, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        trial = replace(model, coefficients=prior + change * mask)
        location, scale = trial.distribution(summary, data)
        z, softplus = (truth - location) / scale, torch.nn.functional.softplus
        log_score = torch.where(truth == 0, softplus(-z), scale.log() + z + 2 * softplus(-z))
        quantiles = location + scale * levels.logit()
        miss = data["truth"] - (quantiles.relu() ** 2 if model.censored else quantiles)
        crps = 2 * torch.maximum(levels * miss, (levels - 1) * miss).mean(0) / data["error"]
        total = (data["weight"] * (log_score + 3 * crps)).sum() + 0.002 * change.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return (prior + change * mask).detach().double().numpy()


def correlation(one: np.ndarray, other: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The correlation of scores about zero, so that a lasting bias counts as a slow error."""
    both = np.isfinite(one + other)
    products = (
        np.sum(a * b, axis, where=both) for a, b in ((one, other), (one,) * 2, (other,) * 2)
    )
    with np.errstate(invalid="ignore"):
        return next(products) / np.sqrt(next(products) * next(products))


def correlograms(matched: Matched, model: ErrorModel, far: bool) -> Iterator[tuple[float, ...]]:
    """Distances in km, lags in hours and the correlation there, at short or at long leads."""
    scores, seen = matched.normal_scores(model)
    steps, rng = matched.steps, np.random.default_rng(0)
    chosen = (steps.lead_days > 5) & (steps.lead_days < 11) if far else steps.lead_days < 3
    position = {key: row for row, key in enumerate(zip(steps.init, steps.lead, strict=True))}
    for hours in (6, 12, 24, 48, 96):
        later = np.array([position.get((i, lead + hours * HOUR), -1) for i, lead in position])
        if (rows := chosen & (later >= 0)).any():
            yield 0, hours, float(correlation(scores[rows], scores[later[rows]])) / seen
    points = np.flatnonzero(np.isfinite(scores).any(0))
    if points.size > 50 and chosen.any():
        one, other = rng.choice(points, (2, 300_000))
        vectors = matched.places.vectors
        distance = np.linalg.norm(vectors[one] - vectors[other], axis=1) * EARTH_RADIUS
        for km in (15, 30, 60, 120, 250, 500):
            near = np.flatnonzero(np.abs(distance / km - 1) < 0.25)[:2000]
            if near.size > 50:
                found = correlation(scores[chosen][:, one[near]], scores[chosen][:, other[near]])
                yield km, 0, float(found) / seen


def fit_shares(model: ErrorModel, pairs: list[Pair], fallback: np.ndarray) -> np.ndarray:
    """The shares of each length and duration that match the errors' own correlations."""
    sets = [Matched.of(p.single_run() if "member" in p.forecast.dims else p, model) for p in pairs]
    shares = []
    for far in (0, 1):
        rows = [row for one in sets for row in correlograms(one, model, far)]
        km, hours, found = np.array([row for row in rows if np.isfinite(row[2])] + [(0, 0, 1)]).T
        decay = np.exp(-km[:, None, None] / np.c_[list(LENGTHS)] - hours[:, None, None] / DURATIONS)
        weight = np.where(km + hours == 0, 30, 1)  # the shares add up to one
        design = np.vstack([decay.reshape(km.size, -1) * weight[:, None], 0.3 * np.eye(9)])
        fitted = nnls(design, np.r_[found * weight, 0.3 * fallback[far].ravel()])[0]
        shares.append(fitted.reshape(3, 3) / fitted.sum())
    return np.stack(shares)


def fit_coupling(models: dict[str, ErrorModel], family: str, pairs: list[Pair]) -> float:
    """The correlation of one quantity's errors with those of the quantity that bounds it."""
    other, found = BORROWED[family], []
    for pair in (pair for pair in pairs if pair.name == family):
        partner = next(p for p in pairs if p.title == pair.title and p.name == other)
        scores = [
            Matched.of(p, models[p.name]).normal_scores(models[p.name])[0] for p in (pair, partner)
        ]
        found.append(correlation(*scores))
    return float(np.mean(found)) if found else 0.0


def train(pairs: list[Pair]) -> dict[str, ErrorModel]:
    """An error model for each family of quantities, from these pairs alone."""
    # Where the data is silent, errors are local at first, and belong to weather systems later.
    lengths, durations = np.array([[0.4, 0.3, 0.3], [0.1, 0.2, 0.7]]), np.full(3, 1 / 3)
    models: dict[str, ErrorModel] = {}
    for family, (terms, censored, half_growth, power) in DESIGNS.items():
        table = [[terms.get(term, {}).get(key, np.nan) for key in CIRCUMSTANCES] for term in TERMS]
        start = ErrorModel(
            np.nan_to_num(table), censored, half_growth, power, lengths[..., None] * durations
        )
        model = models[BORROWED[family]] if family in BORROWED else start
        if own := [pair for pair in pairs if quantity_named(pair.name).family == family]:
            free = np.isfinite(table) & ~np.isin(TERMS, HELD)[:, None]
            model = replace(model, coefficients=fit_coefficients(model, free, own))
            model = replace(model, shares=fit_shares(model, own, model.shares))
        models[family] = replace(model, sub_grid=SUB_GRID.get(family, 0.0))
        if family in BORROWED:
            models[family] = replace(models[family], coupling=fit_coupling(models, family, pairs))
    return models


def training_pairs(pairs: list[Pair], folder: Path, without: str | None = None) -> list[Pair]:
    """The training periods. Innsbruck's temperature is left out: its error is one of height."""
    kept = [p for p in pairs if p.source != "Innsbruck" or quantity_named(p.name).is_amount]
    return [pair.training() for pair in kept + gfs_pairs(folder) if pair.source != without]


def calibration_with(error_models: dict[str, ErrorModel]) -> xd.Calibration:
    """A calibration that starts from these models, and not from the shipped ones."""
    model = xd.Calibration()
    model.error_models = error_models
    return model


def main() -> None:
    """Train on every set, and replace the shipped file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    pairs = training_pairs(archives(folder), folder)
    model = calibration_with(train(pairs))
    model.provenance = {"trained on": sorted({f"{pair.title}: {pair.name}" for pair in pairs})}
    model.save(SHIPPED_FOLDER / SHIPPED["forecast-error"])
    record_hashes()


if __name__ == "__main__":
    main()
