"""The heads for extremes on held-out rain: a U-Net over Iberia, and a CNN at six stations.

    python case_studies/extreme_heads.py FOLDER

FOLDER holds predictors/ (ncep_iberia_3lev_djf.nc, eobs_iberia_050_djf.nc) and stations/
(ncep_iberia_1961_2010.nc, gsn_iberia_1979_2012.nc). Each baseline is fitted at each point to all
the times before the test. Intervals are 95%, from a bootstrap of ten-day blocks.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA ncep eobs ghcn

FOLDER is then DATA. The providers are:

NCEP   https://downloads.psl.noaa.gov/Datasets/ncep.reanalysis/Dailies/
E-OBS  https://surfobs.climate.copernicus.eu/dataaccess/access_eobs.php
GHCN   https://www.ncei.noaa.gov/data/global-historical-climatology-network-daily/access/
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import xdownscale as xd
from xdownscale.extremes import pareto

CASES = {  # network, predictors, rain, first test day
    "grid": (
        "UNet",
        "predictors/ncep_iberia_3lev_djf",
        "predictors/eobs_iberia_050_djf",
        "1997-12",
    ),
    "stations": (
        "StationCNN",
        "stations/ncep_iberia_1961_2010",
        "stations/gsn_iberia_1979_2012",
        "2007-09-18",
    ),
}


def share(top, bottom):
    """The ratio of two sums over (time, point), with its interval."""
    blocks = np.arange(0, len(top), 10)
    top, bottom = (np.add.reduceat(np.nansum(side, axis=1), blocks) for side in (top, bottom))
    picks = np.random.default_rng(0).integers(blocks.size, size=(2000, blocks.size))
    low, high = np.quantile(top[picks].sum(1) / bottom[picks].sum(1).clip(1e-9), [0.025, 0.975])
    return top.sum() / bottom.sum(), low, high


def quantiles(run, past, truth):
    result, known = run(xd.Quantiles([0.9, 0.99]))[1]["quantile"], np.isfinite(truth)
    for level, guess in zip((0.9, 0.99), result, strict=True):
        usual = np.nanquantile(past, level, axis=0)
        ours, theirs = (
            np.maximum(level * (truth - q), (level - 1) * (truth - q)) for q in (guess, usual)
        )
        yield f"{level}: share under the quantile", share(truth < guess, known)
        yield f"{level}: share at or under it", share(truth <= guess, known)
        yield (
            f"{level}: the same, where it is above zero",
            share((truth <= guess) & (guess > 0), known & (guess > 0)),
        )
        yield f"{level}: pinball skill", share(theirs - ours, theirs)


def classifiers(run, past, truth):
    for weight in (1, 10):
        result = run(xd.Exceedance(quantile=0.99, weight=weight))[1]
        event = np.where(np.isnan(truth), np.nan, truth >= result["threshold"])
        usual = (past >= result["threshold"]).sum(0) / np.isfinite(past).sum(0)
        ours, theirs = ((chance - event) ** 2 for chance in (result["probability"], usual))
        yield f"weight {weight}: Brier skill", share(theirs - ours, theirs)
        yield (
            f"weight {weight}: events over those expected",
            share(event, result["probability"] + 0 * event),
        )


def tails(run, past, truth):
    for label, head in (("quantile", xd.Tail(0.9)), ("classifier", xd.Tail(0.9, classifier=True))):
        before, tail = run(head)
        plain = pareto.Fit(np.fmax(past - before["threshold"], 0).T)
        excess = np.where(truth > tail["threshold"], truth - tail["threshold"], np.nan)
        ours = stats.genpareto.logpdf(excess, tail["shape"], scale=tail["scale"])
        theirs = stats.genpareto.logpdf(excess, plain.shape, scale=plain.scale)
        both = np.isfinite(ours) & np.isfinite(theirs)
        gain = np.subtract(ours, theirs, out=np.zeros(ours.shape), where=both)
        yield f"tail on a {label}: log-likelihood gained for each excess", share(gain, both)
        for side, values in (("it", ours), ("the fixed tail", theirs)):
            yield f"tail on a {label}: excesses that {side} rules out", (np.isneginf(values).sum(),)


def study(folder, case, max_steps):
    kind, *files, start = CASES[case]
    predictors, rain = (xd.open_dataset(folder / f"{f}.nc").load() for f in files)
    predictors, rain = xr.align(predictors, rain["tp"], exclude={"lat", "lon"})
    split = int(np.searchsorted(rain["time"].values, np.datetime64(start)))
    values = rain.values.reshape(len(rain), -1)
    land = np.isfinite(values[:split]).sum(axis=0) > split / 2

    def run(head):
        """Each output as (..., time, point), before the test and in it."""
        model = getattr(xd, kind)(head=head)
        model.fit(predictors, rain[:split], validation=0.15, max_steps=max_steps)
        sides = {}, {}
        for name, field in xd.predict(predictors, model).items():
            field = field.transpose(..., "time", *rain.dims[1:], missing_dims="ignore")
            flat = field.values.reshape(*field.shape[: field.ndim - rain.ndim + 1], -1)[..., land]
            parts = np.split(flat, [split], axis=-2) if "time" in field.dims else (flat, flat)
            for side, part in zip(sides, parts, strict=True):
                side[name.removeprefix("tp_")] = part
        return sides

    for check in (quantiles, classifiers, tails):
        yield from check(run, values[:split, land], values[split:, land])


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--max-steps", type=int, default=900)
    args = parser.parse_args(arguments)
    rows = {
        (case, label): dict(zip(("value", "low", "high"), found, strict=False))
        for case in args.cases
        for label, found in study(args.folder, case, args.max_steps)
    }
    table = pd.DataFrame(rows).T
    print(table.round(4).to_string())
    return table


if __name__ == "__main__":
    main()
