"""Daily maximum temperature and rain at six Iberian stations, from the NCEP reanalysis.

    python case_studies/stations_iberia.py FOLDER [--figures DIR]

FOLDER holds gsn_iberia_1979_2012.nc and ncep_iberia_1961_2010.nc. Prints RMSE and DC, as means over
the stations, for the nine models of the paper and for the two networks with their defaults.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA ncep ghcn

FOLDER is then DATA/stations. The providers are:

NCEP   https://downloads.psl.noaa.gov/Datasets/ncep.reanalysis/Dailies/
GHCN   https://www.ncei.noaa.gov/data/global-historical-climatology-network-daily/access/
"""

import argparse
from pathlib import Path

import xdownscale as xd


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--variables", nargs="+", default=["t2m_max", "tp"])
    parser.add_argument("--models", nargs="+", help="the names to keep; by default all")
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--figures", type=Path)
    args = parser.parse_args(arguments)
    predictors, stations = (
        xd.open_dataset(args.folder / name).load()
        for name in ("ncep_iberia_1961_2010.nc", "gsn_iberia_1979_2012.nc")
    )
    tables = {}
    for name in args.variables:
        models = xd.nine_models(mapped=True)
        models |= {"StationMLP()": xd.StationMLP(), "StationCNN()": xd.StationCNN()}
        models = {label: models[label] for label in args.models or models}
        scores = xd.compare_models(
            predictors, stations[name], models=models, max_steps=args.max_steps
        )
        tables[name] = scores[[f"{name}_rmse", f"{name}_nse"]].mean("station")
        frame = tables[name].to_dataframe(["forecast", "scale", "period"])
        print(frame.unstack(["scale", "period"], sort=False).round(3).to_string())
        if args.figures:
            ax = scores.sel(period="test", scale="step").isel(station=3).ews.plot.taylor()
            ax.figure.savefig(args.figures / f"taylor_{name}.png")
    return tables


if __name__ == "__main__":
    main()
