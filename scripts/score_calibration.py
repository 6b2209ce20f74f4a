"""Scores calibration on the test periods of the real forecasts, for the model card.

Usage: python scripts/score_calibration.py DATA_FOLDER [section ...] [--validation]. With
--validation, the last third of each training period stands in for its test period.
"""

import argparse
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import emos
import numpy as np
import xarray as xr
from forecast_pairs import Pair, archives
from scipy.optimize import isotonic_regression
from train_error_model import calibration_with, train, training_pairs

import xdownscale as xd
from xdownscale.errors import IntervalError
from xdownscale.fields.quantities import quantity_named

Array = np.ndarray
MEMBERS = 20
LEVELS = (np.arange(50) + 0.5) / 50
CENTRAL_INDIA = (74.0, 18.0, 84.0, 26.0)
LAKE_LEADS = [1, 3, 9, 11, 17, 19, 37, 39, 57, 59]  # noon and midnight of days 1, 3, 5, 10 and 15
UPDATED_RUNS = 365


def crps(members: Array, truth: Array) -> Array:
    """The plain CRPS of members along the last axis."""
    count = members.shape[-1]
    weights = (2 * np.arange(count) - count + 1) / count**2
    return np.abs(members - truth[..., None]).mean(-1) - np.sort(members) @ weights


def cases(array: xr.DataArray) -> Array:
    """Values shaped (run, lead, point, member)."""
    array = array if "member" in array.dims else array.expand_dims("member")
    values = array.transpose("init_time", "lead_time", ..., "member").values.astype(float)
    return values.reshape(*values.shape[:2], -1, values.shape[-1])


def ratio(top: Array, bottom: Array) -> str:
    """A ratio of summed scores, with a 95% interval from resampling blocks of five runs."""
    both = np.isfinite(top + bottom)
    starts = np.arange(0, len(top), 5)
    sums = [
        np.add.reduceat(np.where(both, x, 0).reshape(len(x), -1).sum(1), starts)
        for x in (top, bottom)
    ]
    sums = [x[sums[1] != 0] for x in sums]
    picks = np.random.default_rng(0).integers(sums[0].size, size=(1000, sums[0].size))
    low, high = np.quantile(sums[0][picks].sum(1) / sums[1][picks].sum(1), [0.025, 0.975])
    return f"{sums[0].sum() / sums[1].sum():.3f} ({low:.2f}-{high:.2f})"


def spread_over_error(members: Array, truth: Array) -> float:
    """The members' root mean variance over the RMSE of their mean."""
    error = np.square(members.mean(-1) - truth)
    return float(
        np.sqrt(np.mean(members.var(-1, ddof=1), where=np.isfinite(error)) / np.nanmean(error))
    )


def on_its_points(pair: Pair) -> Pair:
    """The lakes at ten of their leads, and India's cells against the pixel at their centre."""
    if pair.source == "lakes":
        return replace(pair, forecast=pair.forecast.isel(lead_time=LAKE_LEADS))
    if "station" in pair.forecast.dims:
        return pair
    forecast = xd.crop(pair.forecast, pair.observed)
    return replace(
        pair, forecast=forecast, observed=xd.regrid(pair.observed, forecast, method="nearest")
    )


def no_archive(pairs: list[Pair], folder: Path) -> None:
    """Each set with a model that was trained without its source."""

    @cache
    def without(source: str, rain: bool) -> xd.Calibration:
        others = training_pairs(pairs, folder, without=source)
        return calibration_with(train([pair for pair in others if (pair.name == "tp") == rain]))

    against_raw(pairs, lambda pair: without(pair.source, pair.name == "tp"))


def shipped(pairs: list[Pair], folder: Path) -> None:
    """Each set with the shipped model, which has seen its training period."""
    against_raw(pairs, lambda pair: xd.Calibration())


def against_raw(pairs: list[Pair], model: Callable[[Pair], xd.Calibration]) -> None:
    """Print the CRPS over the raw forecast's: of an ensemble, and of its first member."""
    for pair in (on_its_points(pair).test() for pair in pairs):
        truth = cases(pair.truth())[..., 0]
        forms = [pair, pair.single_run()] if "member" in pair.forecast.dims else [pair]
        for form in forms:
            raw = cases(form.forecast[pair.name])
            drawn = cases(xd.calibrate(form.forecast, model(pair), seed=0)[pair.name])
            new, old = crps(drawn, truth), crps(raw, truth)
            worst = np.nanmax(np.nansum(new, (0, 2)) / np.nansum(old + 0 * new, (0, 2)))
            print(
                f"{pair.title}, {pair.name}, {raw.shape[-1]} raw: CRPS over raw {ratio(new, old)}, "
                f"worst lead {worst:.2f}, spread over error {spread_over_error(drawn, truth):.2f}"
            )


def india(pairs: list[Pair], folder: Path) -> None:
    """The shipped model through ``downscale``, against IMERG's pixels over central India."""
    pair = next(pair for pair in pairs if pair.title == "India")
    pair = replace(pair, observed=xd.crop(pair.observed, CENTRAL_INDIA))
    dem = xd.regrid(xd.open_dataset(folder / "terrain/global_dem_5arcmin.nc").load(), pair.observed)
    runs = pair.test().forecast.isel(lead_time=slice(5))
    fine = xd.downscale(runs, dem, members=MEMBERS, seed=0)[["tp"]]
    raw = xd.regrid(runs, dem, method="nearest")
    truth = replace(pair, forecast=fine).truth().where(raw["tp"].notnull())
    fine = fine.where(truth.notnull())
    members, observed = cases(fine["tp"]), cases(truth)[..., 0]
    past = np.nanquantile(pair.training().observed["tp"], LEVELS)
    climate = crps(np.broadcast_to(past, (*observed.shape, past.size)), observed)
    for day in range(5):
        skill = ratio(crps(members[:, day], observed[:, day]), climate[:, day])
        width = spread_over_error(members[:, day], observed[:, day])
        print(f"day {day + 1}: CRPS over climatology {skill}, spread over error {width:.2f}")
    for threshold in (10, 30):
        rows = binned(members, observed, threshold, least=300)
        print(f"{threshold} mm:", ", ".join("{:.2f} -> {:.2f} ({})".format(*row) for row in rows))
    boxes = [x.coarsen(lat=20, lon=20, boundary="trim").mean() for x in (fine["tp"], truth)]
    width = spread_over_error(cases(boxes[0]), cases(boxes[1])[..., 0])
    print(f"2-degree boxes: spread over error {width:.2f}")
    width = spread_over_error(members[:, :3].sum(1), observed[:, :3].sum(1))
    print(f"3-day totals: spread over error {width:.2f}")
    forecasts, truth = {"members": fine, "raw": raw}, pair.observed
    options = {"thresholds": {"tp": "30 mm"}, "cost_loss": [0.05, 0.1, 0.2, 0.3, 0.4, 0.5]}
    value = xd.verify(forecasts, truth, metrics="economic_value", by=[], **options)
    print(value["tp_economic_value"].squeeze(drop=True).to_pandas().round(3))


def heavy_rain(pairs: list[Pair], folder: Path) -> None:
    """India's heaviest forecasts with the shipped model, in the training and the test period."""
    pair = on_its_points(next(pair for pair in pairs if pair.title == "India"))
    for title, period in (("training", pair.training()), ("test", pair.test())):
        print(f"{title} period")
        after_heavy_forecasts(period, xd.Calibration())


def after_heavy_forecasts(pair: Pair, model: xd.Calibration) -> None:
    """Print where the truth lay among the members, in cases that the forecast alone picks."""
    raw, truth = pair.forecast["tp"], pair.truth()
    drawn = xd.calibrate(pair.forecast, model, members=LEVELS.size, seed=0)["tp"]
    cells = [x.where(raw.notnull() & truth.notnull()) for x in (raw, truth, drawn)]
    around = np.sqrt(raw).rolling(lat=5, lon=5, center=True, min_periods=1).mean() ** 2
    boxes = [x.coarsen(lat=4, lon=4, boundary="trim") for x in cells]
    boxes = [x.mean().where(x.count() >= 4) for x in boxes]
    forms = {
        "cells, 40 mm": (cells, cells[0] >= 40),
        "cells, 81 mm, widespread": (cells, (cells[0] >= 81) & (around > 0.81 * raw)),
        "1-degree boxes, 40 mm": (boxes, boxes[0] >= 40),
    }
    totals = [x.rolling(lead_time=2).sum() for x in boxes]
    forms["boxes over two days, 80 mm"] = (totals, totals[0] >= 80)
    runs = raw["init_time"].values
    dates = (runs - runs[0]) // np.timedelta64(1, "D")
    for title, (arrays, chosen) in forms.items():
        forecast, observed, members, picked = map(cases, (*arrays, chosen))
        for first, last in ((1, 1), (2, 2), (1, 2), (3, 7)):
            run, lead, point, _ = np.nonzero(picked[:, first - 1 : last])
            if first == 1 and arrays is totals:
                continue
            index, day = (run, lead + first - 1, point), dates[run] + lead
            x, y, z = forecast[index], observed[index], members[index]
            median, high = np.quantile(z, [0.5, 0.9], axis=-1, keepdims=True)
            print(
                f"  {title}, days {first}-{last}: {x.size} cases on {np.unique(day).size} dates; "
                f"over the forecast, observed {np.median(y / x):.2f} and calibrated "
                f"{np.median(median / x):.2f}; above the median {share(y > median, day)} and the "
                f"90th percentile {share(y > high, day)}; CRPS {crps(z, y[:, 0]).mean():.1f}"
            )
    members, observed = cases(drawn), cases(truth)[..., 0]
    for threshold in (60, 100):
        rows = binned(members, observed, threshold, least=30)
        print(f"  {threshold} mm:", ", ".join("{:.3f} -> {:.3f} ({})".format(*r) for r in rows))


def share(events: Array, days: Array) -> str:
    """How often something happened, with a 95% interval from resampling whole days."""
    groups = np.unique(days, return_inverse=True)[1]
    hits, counts = np.bincount(groups, events.ravel()), np.bincount(groups)
    picks = np.random.default_rng(0).integers(counts.size, size=(1000, counts.size))
    low, high = np.quantile(hits[picks].sum(1) / counts[picks].sum(1), [0.025, 0.975])
    return f"{events.mean():.2f} ({low:.2f}-{high:.2f})"


def reliability(pairs: list[Pair], folder: Path) -> None:
    """Draws how often the shipped model's chances came true, as reliability.png."""
    import matplotlib.pyplot as plt

    events = [
        ("India", "tp", 10, "10 mm in a day"),
        ("India", "tp", 30, "30 mm in a day"),
        ("Frankfurt", "tp", 5, "5 mm in a day"),
        ("Norway", "tp", 5, "5 mm in 6 hours"),
        ("Germany", "t2m", 293.15, "20 °C at noon"),
        ("Northwest", "t2m", 283.15, "10 °C in the afternoon"),
    ]
    figure, panels = plt.subplots(2, 3, figsize=(9, 6), sharex=True, sharey=True, layout="tight")
    for panel, (title, name, threshold, words) in zip(panels.flat, events, strict=True):
        pair = next(p for p in pairs if (p.title, p.name) == (title, name))
        pair = on_its_points(pair).test()
        truth = cases(pair.truth())[..., 0]
        forecasts = {"raw": pair.forecast, "calibrated": xd.calibrate(pair.forecast, seed=0)}
        panel.plot([0, 1], [0, 1], color="0.7", linewidth=1)
        for (label, forecast), colour in zip(forecasts.items(), ("C1", "C0"), strict=True):
            rows = binned(cases(forecast[pair.name]), truth, threshold, least=30)
            panel.plot(*np.transpose(rows)[:2], "o-", color=colour, label=label)
        panel.set_title(f"{title}: {words}", fontsize=10)
    panels[0, 0].legend(frameon=False)
    figure.supxlabel("Share of the members that reach the threshold")
    figure.supylabel("How often it was reached")
    figure.savefig("reliability.png", dpi=90)


def binned(members: Array, truth: Array, threshold: float, least: int) -> list[tuple[float, ...]]:
    """For each tenth of chance with ``least`` cases: the chance, the frequency and the cases."""
    known = np.isfinite(truth + members.sum(-1))
    chance, event = (members >= threshold).mean(-1)[known], truth[known] >= threshold
    tenths = np.minimum((chance * 10 + 1e-6).astype(int), 9)
    groups = (tenths == tenth for tenth in range(10))
    return [(chance[g].mean(), event[g].mean(), g.sum()) for g in groups if g.sum() >= least]


def chances(pairs: list[Pair], folder: Path) -> None:
    """Hits and false alarms at each least chance, to day 3 of the training periods.

    The events are each set's top 5%, 1% and 0.2%, as for yellow, orange and red warnings.
    """
    least, tables = np.arange(2, 13) / 20, []
    for pair in (on_its_points(pair).training() for pair in pairs):
        if pair.name == "d2m" or (pair.source == "Innsbruck" and pair.name != "tp"):
            continue
        early = pair.forecast.sel(lead_time=slice(None, np.timedelta64(3, "D")))
        truth = cases(replace(pair, forecast=early).truth())[..., 0]
        members = cases(xd.calibrate(early, members=MEMBERS, seed=0)[pair.name])
        known = np.isfinite(truth + members[..., 0])
        table = []
        for threshold in np.quantile(truth[known], [0.95, 0.99, 0.998]):
            warned = (members[known] >= threshold).mean(-1) >= least[:, None] - 1e-6
            event = truth[known] >= threshold
            table.append([(warned & x).sum(1) / event.sum() for x in (event, ~event)])
        tables.append(table)
    for level, (hits, false) in zip(("5%", "1%", "0.2%"), np.mean(tables, 0), strict=True):
        rows = zip(least, hits, false / (hits + false), hits / (1 + false), strict=True)
        print(f"top {level}: chance, hit rate, false alarm ratio, critical success index")
        print("\n".join("  {:.2f} {:.2f} {:.2f} {:.3f}".format(*row) for row in rows))


def baselines(past: Pair, test: Pair) -> tuple[Array, Array]:
    """The CRPS of EMOS and of isotonic distributional regression, fitted for each lead.

    Each station has its own fit, but a network shares one: for temperature, after each station's
    mean bias is removed.
    """

    def read(pair: Pair) -> tuple[Array, Array, Array]:
        members, truth = cases(pair.forecast[pair.name]), cases(pair.truth())[..., 0]
        if (deviation := pair.forecast.get(f"{pair.name}_sd")) is not None:
            members = members + cases(deviation) * [-1, 1]
        days = pair.forecast["valid_time"].dt.dayofyear.transpose("init_time", ...).values
        return members, truth, np.broadcast_to(days[..., None], truth.shape)

    (old, seen, old_days), (new, truth, new_days) = read(past), read(test)
    censored, network = quantity_named(past.name).bounds[0] == 0, truth.shape[2] > 5
    if network and not censored:
        bias = np.nan_to_num(np.nanmean(seen - old.mean(-1), 0))[..., None]
        old, new = old + bias, new + bias
    scores = np.full((2, *truth.shape), np.nan)
    for lead in range(truth.shape[1]):
        for points in [slice(None)] if network else range(truth.shape[2]):
            group = (slice(None), lead, points)
            a = np.isfinite(old[group].mean(-1) + seen[group])
            b = np.isfinite(new[group].mean(-1) + truth[group])
            if a.sum() < 10 or not b.any():
                continue
            x, y, later = old[group][a], seen[group][a], new[group][b]
            options = {"censored": censored, "seasons": np.ptp(old_days[group][a]) > 300}
            fitted = emos.fit(emos.design(x, old_days[group][a], **options), y, censored=censored)
            predictors = emos.design(later, new_days[group][b], **options)
            drawn = emos.quantiles(predictors, fitted, LEVELS, censored=censored)
            scores[(0, *group)][b] = crps(drawn, truth[group][b])
            scores[(1, *group)][b] = crps(isotonic(x.mean(-1), y, later.mean(-1)), truth[group][b])
    return scores[0], scores[1]


def isotonic(forecast: Array, truth: Array, later: Array) -> Array:
    """Quantiles from isotonic distributional regression on the ensemble's mean."""
    values, group, count = np.unique(forecast, return_inverse=True, return_counts=True)
    thresholds = np.unique(np.quantile(truth, np.linspace(0, 1, 300), method="nearest"))
    shares = (np.bincount(group, truth <= limit) / count for limit in thresholds)
    fits = (isotonic_regression(share, weights=count, increasing=False).x for share in shares)
    below = np.array([np.interp(later, values, fit) for fit in fits], np.float32)
    return np.stack([thresholds[(below < level).sum(0)] for level in LEVELS], axis=-1)


def scored(pair: Pair, model: xd.Calibration) -> Array:
    """The CRPS of a model's members."""
    drawn = xd.calibrate(pair.forecast, model, members=LEVELS.size, seed=0)[pair.name]
    return crps(cases(drawn), cases(pair.truth())[..., 0])


def fitted(pair: Pair) -> xd.Calibration:
    """A calibration that has learned from these runs."""
    return xd.Calibration().fit(pair.forecast, pair.observed)


def archive(pairs: list[Pair], folder: Path) -> None:
    """A fitted calibration against the standard methods, and ten days' pairs against none."""
    for pair in map(on_its_points, pairs):
        past, test = pair.training(), pair.test()
        ours, (standard, monotone) = scored(test, fitted(past)), baselines(past, test)
        brief = replace(past, forecast=past.forecast.isel(init_time=slice(-11, None)))
        print(
            f"{pair.title}, {pair.name}: CRPS {np.nanmean(ours):.3f}, over EMOS "
            f"{ratio(ours, standard)}, over isotonic {ratio(ours, monotone)}; ten days over the "
            f"shipped model {ratio(scored(test, fitted(brief)), scored(test, xd.Calibration()))}"
        )


def daily(pairs: list[Pair], folder: Path) -> None:
    """Temperature with an ``update`` before each run, over the first year of the test period."""
    for pair in (on_its_points(p) for p in pairs if quantity_named(p.name).family == "t2m"):
        past, test = pair.training(), pair.test()
        test = replace(test, forecast=test.forecast.isel(init_time=slice(UPDATED_RUNS)))
        model, members = fitted(past), []
        reach = pair.forecast["lead_time"].values.max() + np.timedelta64(3, "D")
        for start in test.forecast["init_time"].values:
            recent = pair.forecast.sel(init_time=slice(start - reach, start))
            with suppress(IntervalError):  # Innsbruck has days with nothing to pair
                model.update(recent, pair.observed.sel(time=slice(None, start)))
            run = pair.forecast.sel(init_time=[start])
            members.append(cases(xd.calibrate(run, model, members=LEVELS.size, seed=0)[pair.name]))
        ours = crps(np.concatenate(members), cases(test.truth())[..., 0])
        print(f"{pair.title}, {pair.name}: CRPS over EMOS {ratio(ours, baselines(past, test)[0])}")


def between(pairs: list[Pair], folder: Path) -> None:
    """In the Northwest, what stations gain when left out of the fit, over what they gain in it."""
    pair = next(pair for pair in pairs if pair.title == "Northwest")
    as_given = xd.open_dataset(folder / "pairs/uwme_northwest_t2m.nc").load()
    fold = np.random.default_rng(0).integers(5, size=as_given.sizes["station"])
    for title, runs in (("as given", as_given), ("at the stations' heights", pair.forecast)):
        whole = replace(pair, forecast=runs.sel(init_time=pair.forecast["init_time"]))
        past, test = whole.training(), whole.test()
        unfitted, inside = scored(test, xd.Calibration()), scored(test, fitted(past))
        outside = np.empty_like(inside)
        for number in range(5):
            rest = replace(past, forecast=past.forecast.isel(station=fold != number))
            outside[..., fold == number] = scored(test, fitted(rest))[..., fold == number]
        means = ", ".join(f"{np.nanmean(x):.3f}" for x in (unfitted, outside, inside))
        gain = ratio(unfitted - outside, unfitted - inside)
        print(f"{title}: CRPS shipped, left out, in: {means}; gain {gain}")


SECTIONS: dict[str, Callable[[list[Pair], Path], None]] = {
    section.__name__: section
    for section in (
        no_archive,
        shipped,
        india,
        heavy_rain,
        reliability,
        chances,
        archive,
        daily,
        between,
    )
}


def main() -> None:
    """Print the sections named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    pairs = archives(arguments.folder)
    warnings.filterwarnings("ignore", "Some observations were left out|Mean of empty slice")
    for name in arguments.sections:
        print(f"\n{name}: {SECTIONS[name].__doc__}")
        SECTIONS[name](
            [p.validation() if arguments.validation else p for p in pairs], arguments.folder
        )


if __name__ == "__main__":
    main()
