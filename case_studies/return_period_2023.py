"""How rare was the rain of May 2023 in Emilia-Romagna, judged by the ten years before it?

    python case_studies/return_period_2023.py FILE [--figures DIR]

FILE is the ERG5 Eraclito daily analysis from 2013, with precipitation in mm.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA eraclito

FILE is then DATA/fine/eraclito_emiliaromagna_daily.nc. The providers are:

Analysis  https://dati.arpae.it/dataset/erg5-eraclito
"""

import argparse
from pathlib import Path

import xdownscale as xd

CAUTION = """Ten years of record support levels up to about ten years. Beyond some thirty, read the
map only as "rarer than anything in the record": the intervals above are too wide for more."""


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--figures", type=Path)
    args = parser.parse_args(arguments)
    rain = xd.open_dataset(args.file).load()[["tp"]]
    before, flood = (
        rain.sel(time=slice(None, "2022")),
        rain.sel(time=slice("2023-05-15", "2023-05-18")),
    )
    levels = xd.return_levels(before, [2, 10, 30, 100])
    years = xd.return_period(flood, levels)["tp_return_period"].max("time", keep_attrs=True)
    peak, fitted = flood["tp"].max("time"), levels["tp_status"] == 0
    found = {"cells fitted": fitted.sum(), "cells with data": peak.count()}
    found["median number of events"] = levels["tp_peaks"].where(fitted).median()
    found["cells above their ten-year record"] = (peak > before["tp"].max("time")).sum()
    found["cells beyond the end of a bounded tail"] = (years == float("inf")).sum()
    for period in levels["return_period"].values:
        at = levels.sel(return_period=period)
        found[f"{period:g} years: cells that passed the level"] = (years >= period).sum()
        found[f"{period:g} years: and its upper bound"] = (peak > at["tp_high"]).sum()
        for side in ("low", "high"):
            found[f"{period:g} years: median {side} bound over the level"] = (
                at[f"tp_{side}"] / at["tp"]
            ).median()
    two_days = xd.return_levels(before, 10, window="2D")
    rolled = xd.return_period(flood, two_days)["tp_return_period"].max("time")
    total = (flood["tp"][1:].variable + flood["tp"][:-1].variable).max("time")
    wettest = total.argmax(...)
    found["two days: greatest total (mm)"] = total.max()
    found["two days: the 10-year level there (mm)"] = two_days["tp"][0][wettest]
    found["two days: cells that passed their 10-year level"] = (rolled >= 10).sum()
    for label, value in found.items():
        print(f"{label:50}{float(value):8.3g}")
    print(CAUTION)
    if args.figures:
        ax = years.assign_attrs(long_name="return period").ews.plot.map()
        ax.set_title("Wettest day of 15-18 May 2023, against 2013-2022", loc="left")
        ax.figure.savefig(args.figures / "return_period.png")
        wettest = {dim: peak[dim][index].item() for dim, index in peak.argmax(...).items()}
        levels.ews.plot.return_curve(**wettest).figure.savefig(args.figures / "return_curve.png")
        stability = xd.threshold_diagnostics(before.sel(wettest)).ews.plot.threshold_stability()
        stability.figure.savefig(args.figures / "threshold.png")
    return found


if __name__ == "__main__":
    main()
