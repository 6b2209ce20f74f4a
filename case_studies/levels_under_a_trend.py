"""Return levels under a trend: against a fit by SciPy, and against simulated truths.

    python case_studies/levels_under_a_trend.py [FOLDER] [--records N]

FOLDER holds canesm2_hist_rcp85_canada.nc. Without it, only the simulations run.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA canada

FOLDER is then DATA/stations. The providers are:

AHCCD and CanESM2  https://github.com/Ouranosinc/xclim-testdata
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import optimize, stats

import xdownscale as xd

PERIODS = np.array([2, 20, 100])
RAIN, HEAT = stats.genpareto(0.1, scale=6), stats.norm(scale=3)
#: The variable, its daily distribution, and its values at a time that runs from 0 to 1.
CLIMATES = {
    "heat, steady": ("t2m_max", HEAT, lambda x, t: 295 + x),
    "heat, 4 K warmer": ("t2m_max", HEAT, lambda x, t: 295 + x + 4 * t),
    "heat, warming ever faster": ("t2m_max", HEAT, lambda x, t: 295 + x + 8 * t**2),
    "heat, warmer and 30% wider": ("t2m_max", HEAT, lambda x, t: 295 + x * (1 + 0.3 * t) + 3 * t),
    "rain, 40% heavier": ("tp", RAIN, lambda x, t: x * (1 + 0.4 * t)),
    "rain, 20 mm more": ("tp", RAIN, lambda x, t: x + 20 * t),
}


def coverage(climate, years, records, seed=0):
    """The share of 95% intervals that hold the truth, in the first, middle and last year."""
    name, daily, change = CLIMATES[climate]
    time = xr.date_range("1951", f"{1950 + years}-12-31")
    noise = daily.rvs((records, time.size), random_state=seed)
    values = change(noise, np.linspace(0, 1, time.size)).astype(np.float32)
    units = {"units": "mm" if name == "tp" else "K"}
    record = xr.DataArray(values, {"time": time}, ("member", "time"), name, units)
    at = 1951 + np.array([0, years // 2, years - 1])
    levels = xd.return_levels(record, PERIODS, at=at).transpose("member", "return_period", "year")
    truth = change(daily.isf(1 / (365.25 * PERIODS))[:, None], (at - 1950.5) / years)
    return ((levels[f"{name}_low"] <= truth) & (truth <= levels[f"{name}_high"])).mean("member")


def by_scipy(series, years, periods, degree=1):
    """The levels of a GEV fitted to annual maxima, with a polynomial in time for its location."""
    maxima = pd.Series(series.values).groupby(series["time"].dt.year.values).max()
    x, y = (maxima.index.values - 2000) / 100, maxima.values.astype(float)

    def cost(p):
        return -stats.genextreme.logpdf(y, p[0], np.polyval(p[2:], x), np.exp(p[1])).sum()

    line = np.polyfit(x, y, degree)
    start = [0.01, np.log((y - np.polyval(line, x)).std()), *line]
    p = optimize.minimize(cost, start, method="Nelder-Mead", options={"maxfev": 5000}).x
    location = np.polyval(p[2:], (np.array(years) - 2000) / 100)
    return stats.genextreme.isf(1 / np.array(periods)[:, None], p[0], location, np.exp(p[1]))


def canada(folder):
    run = xd.open_dataset(folder / "canesm2_hist_rcp85_canada.nc").load()
    years, periods = [1965, 2025, 2085], [2, 20]
    for name, zero in (("t2m_max", 273.15), ("tp", 0)):
        for station in run["station"].values:
            series = run[name].sel(station=station)
            with warnings.catch_warnings(record=True, action="always") as said:
                xd.return_levels(series, periods)
            ours = xd.return_levels(series, periods, at=years, annual=True)
            table = {side or "ours": ours[name + side].values for side in ("", "_low", "_high")}
            table |= {f"GEV, degree {k}": by_scipy(series, years, periods, k) for k in (1, 2)}
            index = pd.MultiIndex.from_product([periods, years], names=["period", "year"])
            frame = pd.DataFrame({key: x.ravel() - zero for key, x in table.items()}, index)
            print(f"\n{name} at {station}", *(note.message for note in said), sep="\n")
            print(frame.T.round(1).to_string())


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--records", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    rows = {
        (climate, years): coverage(climate, years, args.records, args.seed).to_series()
        for climate in CLIMATES
        for years in (30, 100)
    }
    table = pd.DataFrame({key: row.values for key, row in rows.items()}).T
    table.columns = pd.MultiIndex.from_product([PERIODS, ["first", "middle", "last"]])
    print((100 * table).round().to_string(), f"\nmean {table.values.mean():.1%}")
    if args.folder:
        canada(args.folder)


if __name__ == "__main__":
    main()
