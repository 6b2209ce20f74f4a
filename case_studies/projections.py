"""Station projections for Germany (IPSL-CM6A-LR, SSP5-8.5) and Iberia (CNRM-CM5, RCP8.5).

    python case_studies/projections.py FOLDER [--figures DIR]

FOLDER holds the files that CASES names. Prints the downscaled change beside the raw model's, and
the response of each model to a reanalysis made uniformly warmer, far beyond its training range.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA value ncep cnrm germany

FOLDER is then DATA/stations. The providers are:

VALUE  http://www.value-cost.eu/sites/default/files/VALUE_ECA_86_v2.zip
NCEP   https://downloads.psl.noaa.gov/Datasets/ncep.reanalysis/Dailies/
CMIP   https://esgf-metagrid.cloud.dkrz.de/search
ERA5   https://cds.climate.copernicus.eu/datasets/derived-era5-single-levels-daily-statistics
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import xdownscale as xd

CASES = {  # stations, reanalysis, historical run, scenario
    "Germany": (
        "value_germany_1979_2008.nc",
        "era5_germany_tas_1979_2015.nc",
        "ipsl_cm6a_historical_germany_tas.nc",
        "ipsl_cm6a_ssp585_germany_tas.nc",
    ),
    "Iberia": (
        "value_iberia_djf.nc",
        "ncep_iberia_djf.nc",
        "cnrm_cm5_historical_iberia_djf.nc",
        "cnrm_cm5_rcp85_iberia_djf.nc",
    ),
}


def read(folder, region):
    """The four data sets, with the reanalysis where the climate model has values."""
    stations, reanalysis, past, future = (
        xd.open_dataset(folder / name).load() for name in CASES[region]
    )
    if region == "Germany":  # the climate model has one column of four points, at 10 E
        near = (abs(stations.lon - 10) <= 1.25) & (abs(stations.lat - 50) <= 2)
        stations = stations.isel(station=np.flatnonzero(near))
    return stations, xd.regrid(reanalysis, past.coords.to_dataset()), past, future


def response(model, reanalysis, warming):
    """The mean rise at the stations, per kelvin, when the air is warmer and nothing else."""
    warmer = reanalysis.copy()
    for name in {"t", "t2m"} & set(reanalysis):
        warmer[name] = reanalysis[name].copy(data=reanalysis[name].values + warming)
    rise = xd.predict(warmer, model)["t2m"] - xd.predict(reanalysis, model)["t2m"]
    return float(rise.mean()) / warming


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["SDSM", "StationMLP", "StationCNN"])
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--figures", type=Path)
    args = parser.parse_args(arguments)
    rows = []
    for region, name in (("Germany", "t2m"), ("Iberia", "t2m"), ("Iberia", "tp")):
        stations, reanalysis, past, future = read(args.folder, region)
        for kind in args.models:
            model = getattr(xd, kind)().fit(reanalysis, stations[name], max_steps=args.max_steps)
            result = xd.project(model, reanalysis, past, {"scenario": future})
            change = result[f"{name}_change"].sel(period="all", scenario="scenario")
            row = {
                "region": region,
                "variable": name,
                "model": kind,
                "stations": change.station.size,
            }
            row |= change.mean("station").to_series().to_dict()
            if name == "t2m":
                row |= {f"per K at +{k} K": response(model, reanalysis, k) for k in (1, 5, 20)}
            rows.append(row)
            if args.figures:
                figure = result.ews.plot.changes().figure
                figure.savefig(args.figures / f"{region}_{name}_{kind}.png")
    table = pd.DataFrame(rows)
    print(table.round(2).to_string(index=False))
    return table


if __name__ == "__main__":
    main()
