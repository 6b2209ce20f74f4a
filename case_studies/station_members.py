"""Do members of daily rain have the wet days and the tail of six Iberian gauges?

    python case_studies/station_members.py FOLDER

FOLDER holds gsn_iberia_1979_2012.nc and ncep_iberia_1961_2010.nc. The table is for the test period,
but for the 20-year level, which needs the whole record. The range is over the stations.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA ncep ghcn

FOLDER is then DATA/stations. The providers are:

NCEP   https://downloads.psl.noaa.gov/Datasets/ncep.reanalysis/Dailies/
GHCN   https://www.ncei.noaa.gov/data/global-historical-climatology-network-daily/access/
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import xdownscale as xd


def describe(rain):
    """Each station's figures, over its times and any members."""
    over = [dim for dim in rain.dims if dim != "station"]
    found = {
        f"{wet:g} mm (%)": 100 * (rain >= wet).sum(over) / rain.count(over) for wet in (0.1, 1)
    }
    top = rain.reduce(np.nanquantile, over, q=0.99)
    return found | {"99th (mm)": top, "mean (mm)": rain.mean(over)}


def level(rain):
    with warnings.catch_warnings(action="ignore"):  # one of many members shows a trend by chance
        return xd.return_levels(rain, 20)["tp"].mean().item()


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["SDSM", "StationMLP", "StationCNN"])
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--period", default="test", choices=["validation", "test"])
    args = parser.parse_args(arguments)
    predictors, gauges = (
        xd.open_dataset(args.folder / name).load().sel(time=slice("1979", "2010"))
        for name in ("ncep_iberia_1961_2010.nc", "gsn_iberia_1979_2012.nc")
    )
    gauges, rows = gauges["tp"], {}
    for name in args.models:
        model = getattr(xd, name)().fit(predictors, gauges, max_steps=args.max_steps)
        dates = {"time": model.periods[args.period]}
        members = xd.predict(predictors, model, members=20, seed=1)["tp"]
        expected, truth = xd.predict(predictors, model)["tp"].sel(dates), gauges.sel(dates)
        days = truth.notnull().assign_coords(time=truth["time"].dt.floor("D"))
        known = days.reindex(time=expected["time"].dt.floor("D").values, fill_value=False).variable
        seen, drawn = describe(truth), describe(members.sel(dates).where(known))
        rows["Gauges"] = {key: x.mean().item() for key, x in seen.items()} | {
            "20 years": level(gauges)
        }
        rows[name] = {key: x.mean().item() for key, x in describe(expected.where(known)).items()}
        row = rows[f"{name}, members"] = {key: x.mean().item() for key, x in drawn.items()}
        scores = xd.verify(members.sel(dates), gauges, metrics=["crps_fair", "spread_error"])
        row |= {"20 years": level(members), "CRPS": scores["tp_crps_fair"].item()}
        row["spread/error"] = scores["tp_spread_error"].item()
        for key in list(seen)[:3]:
            gap = drawn[key] - seen[key] if "%" in key else 100 * (drawn[key] / seen[key] - 1)
            row[f"{key[:-4].strip()} range"] = f"{gap.min():+.1f} to {gap.max():+.1f}"
    table = pd.DataFrame.from_dict(rows, "index")
    print(table.round(2).to_string(na_rep=""))
    return table


if __name__ == "__main__":
    main()
