"""Winter rain over Iberia at 0.5 degrees, from NCEP predictors on three levels.

    python case_studies/rain_from_predictors.py FOLDER [--figures DIR]

FOLDER holds ncep_iberia_3lev_djf.nc and eobs_iberia_050_djf.nc. The winters from December 1997 are
held out. Prints the table of scores; the figures are one day's fields and the Spearman maps.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA ncep eobs

FOLDER is then DATA/predictors. The providers are:

NCEP   https://downloads.psl.noaa.gov/Datasets/ncep.reanalysis/Dailies/
E-OBS  https://surfobs.climate.copernicus.eu/dataaccess/access_eobs.php
"""

import argparse
import time
from pathlib import Path

import pandas as pd
import xarray as xr

import xdownscale as xd

MODELS = {
    "U-Net": xd.UNet,
    "V-Net": xd.VNet,
    "U-Net, MAE": lambda: xd.UNet(head="mae"),
    "cGAN (U-Net)": lambda: xd.ConditionalGAN("unet"),
    "cGAN (V-Net)": lambda: xd.ConditionalGAN("vnet"),
}


def read(folder):
    """The predictors and the rain, before and from December 1997."""
    predictors, rain = (
        xd.open_dataset(folder / name).load()
        for name in ("ncep_iberia_3lev_djf.nc", "eobs_iberia_050_djf.nc")
    )
    spans = slice(None, "1997-11"), slice("1997-12", None)
    return [(predictors.sel(time=span), rain["tp"].sel(time=span)) for span in spans]


def score(forecast, truth):
    """Scores over all cells and days, and the map of each cell's Spearman correlation."""
    metrics = ["mse", "rmse", "mae"] + ["crps", "spread_error"] * ("member" in forecast.dims)
    pooled = xd.verify(forecast, truth, metrics=metrics, weights=None)
    cells = xd.verify(forecast, truth, metrics="spearman", by="space")
    row = {metric: pooled[f"tp_{metric}"].item() for metric in metrics}
    return row | {"spearman": float(cells["tp_spearman"].mean())}, cells


def panels(fields, path, **style):
    """Maps on one colour scale."""
    stack = xr.concat([field.reset_coords(drop=True) for field in fields.values()], "panel")
    grid = stack.assign_coords(panel=list(fields)).plot(
        col="panel", col_wrap=4, aspect=1.3, **style
    )
    grid.set_titles("{value}")
    grid.fig.savefig(path)


def draw(fields, maps, truth, folder):
    """The wettest day, with three members of each GAN; and the correlations."""
    day = {"time": truth["time"][truth.mean(["lat", "lon"]).argmax("time")].values}
    shown = {"E-OBS": truth.sel(day)}
    for name, field in fields.items():
        members = range(min(3, field.sizes.get("member", 0)))
        each = {f"{name}, member {m}": field.sel(day).isel(member=m) for m in members}
        shown |= each or {name: field.sel(day)}
    panels(shown, folder / "fields.png", levels=[0.1, 1, 2, 5, 10, 20, 30, 50], cmap="YlGnBu")
    correlations = {name: cells["tp_spearman"] for name, cells in maps.items()}
    panels(correlations, folder / "spearman.png", vmin=0.4, vmax=0.9)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--members", type=int, default=20)
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--validation", help="its first date; by default the last 15%% of the past")
    parser.add_argument("--figures", type=Path)
    args = parser.parse_args(arguments)
    past, (predictors, truth) = read(args.folder)
    usual = truth.copy(data=past[1].mean("time").broadcast_like(truth).values)
    rows, fields, maps = {"climatology": score(usual, truth)[0]}, {}, {}
    for name in args.models:
        began = time.process_time()
        model = MODELS[name]().fit(*past, validation=args.validation, max_steps=args.max_steps)
        seconds = time.process_time() - began
        members = args.members if model.always_random else None
        fields[name] = xd.predict(predictors, model, members=members)["tp"]
        rows[name], maps[name] = score(fields[name], truth)
        rows[name]["CPU seconds"] = seconds
        if members:
            rows[f"{name}, one member"] = score(fields[name].isel(member=0, drop=True), truth)[0]
        else:
            dried = fields[name].where(~(fields[name] < 0.1), 0)
            rows[f"{name}, dry under 0.1 mm"] = score(dried, truth)[0]
            drawn = xd.predict(predictors, model, members=args.members, seed=1)["tp"]
            rows[f"{name}, members"] = score(drawn, truth)[0]
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string())
    if args.figures:
        draw(fields, maps, truth, args.figures)
    return table


if __name__ == "__main__":
    main()
