"""From a CMIP5 run to fine maps of the change in Iberia's winters: CNRM-CM5 under RCP8.5.

    python case_studies/climate_change_iberia.py FOLDER [--figures DIR]

FOLDER holds the files that FILES names. The run is corrected towards E-OBS, which covers only land,
and downscaled from 1.4 degrees to 5 arc-minutes. It needs xclim.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA cnrm eobs terrain

FOLDER is then DATA. The providers are:

CMIP   https://esgf-metagrid.cloud.dkrz.de/search
E-OBS  https://surfobs.climate.copernicus.eu/dataaccess/access_eobs.php
"""

import argparse
from pathlib import Path

import pandas as pd
import xarray as xr
import xclim

import xdownscale as xd

FILES = {
    "past": "stations/cnrm_cm5_historical_iberia_djf.nc",
    "future": "stations/cnrm_cm5_rcp85_iberia_djf.nc",
    "observed": "predictors/eobs_iberia_025_djf.nc",
    "terrain": "terrain/global_dem_5arcmin.nc",
}
LABELS = {
    "t2m": "mean temperature",
    "tp": "mean daily rain",
    "tg_days_below": "days a winter under 0 °C",
    "level": "20-year daily rain",
}
BOX = (-9.7, 36.2, 3.4, 43.9)


def hazards(fine):
    """A period's means, its freezing days a winter, and its 20-year daily rain."""
    tas = fine.ews.convert(names="cmip")["tas"]
    # xclim would take the months that are not winter for gaps.
    with xclim.set_options(check_missing="skip", data_validation="log"):
        freezing = xclim.atmos.tg_days_below(tas=tas, thresh="0 degC", freq="YS-DEC")
    # Twenty winters have too few days over the usual 99th percentile.
    level = fine["tp"].ews.return_levels([20], quantile=0.95)["tp"].squeeze(drop=True)
    means = fine[["t2m", "tp"]].mean("time", keep_attrs=True)
    return xr.merge([means, freezing.mean("time"), level.rename("level")])


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--box", type=float, nargs=4, default=BOX)
    parser.add_argument("--figures", type=Path)
    args = parser.parse_args(arguments)
    data = {key: xd.open_dataset(args.folder / f).load() for key, f in FILES.items()}
    whole = xd.crop(data["terrain"], (-11, 33, 6, 46))
    runs = [data[key][["t2m", "tp"]] for key in ("past", "future")]
    # The observations hold at the mean height of the ground that they cover.
    observed = data["observed"]
    heights = xd.regrid(whole["elevation"], observed).where(observed["t2m"].notnull().any("time"))
    observed = xd.regrid(observed.assign(elevation=heights), runs[0])
    model = xd.QuantileMapping().fit(runs[0], observed)
    dem = xd.crop(whole, tuple(args.box))
    past, future = (hazards(xd.downscale(xd.correct(run, model), dem)) for run in runs)
    land, change = dem["elevation"] > 0, future - past
    raw = [xd.regrid(run.mean("time"), dem).where(land).mean() for run in runs]
    before, after = past.where(land).mean(), future.where(land).mean()
    found = {
        "land points": int(land.sum()),
        "of which missing": int((change.to_dataarray().isnull().any("variable") & land).sum()),
        "warming, K": float(after["t2m"] - before["t2m"]),
        "warming of the raw run, K": float(raw[1]["t2m"] - raw[0]["t2m"]),
        "change in rain, %": float(100 * (after["tp"] / before["tp"] - 1)),
        "change in the raw run's rain, %": float(100 * (raw[1]["tp"] / raw[0]["tp"] - 1)),
        "change in freezing days": float(after["tg_days_below"] - before["tg_days_below"]),
        "change in 20-year rain, %": float(100 * (after["level"] / before["level"] - 1)),
    }
    print((table := pd.Series(found)).round(2).to_string())
    for name, label in LABELS.items() if args.figures else ():
        field = change[name].where(land)
        field.attrs |= {"value_type": "difference", "long_name": f"change in {label}"}
        field.ews.plot.map().figure.savefig(args.figures / f"iberia_{name}.png")
    return table


if __name__ == "__main__":
    main()
