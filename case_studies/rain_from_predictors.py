"""Winter rain over Iberia at 0.5 degrees, from NCEP predictors on three levels.

    python case_studies/rain_from_predictors.py FOLDER [--figures DIR]

FOLDER holds ncep_iberia_3lev_djf.nc and eobs_iberia_050_djf.nc. The winters from December 1997 are
held out. Prints the table of scores; the figures are one day's fields and the Spearman maps.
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
        xd.standardize(xr.load_dataset(folder / name))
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


def draw(fields, maps, truth, folder):
    import matplotlib.pyplot as plt

    day = truth["time"][truth.mean(["lat", "lon"]).argmax("time")].values
    chosen = {name: field.sel(time=[day]) for name, field in fields.items()}
    figure, panels = plt.subplots(3, 4, figsize=(17, 9), layout="compressed")
    shown = {"E-OBS": truth.sel(time=[day])}
    for name, field in chosen.items():
        members = range(min(3, field.sizes.get("member", 0)))
        shown |= {f"{name}, member {m}": field.isel(member=m) for m in members} or {name: field}
    for ax in panels.flat[len(shown) :]:
        ax.remove()
    for ax, (name, field) in zip(panels.flat, shown.items(), strict=False):
        field.clip(max=float(shown["E-OBS"].max())).ews.plot.map(ax=ax).set_title(name, loc="right")
    figure.savefig(folder / "fields.png")
    figure, panels = plt.subplots(1, len(maps), figsize=(4.5 * len(maps), 3), squeeze=False)
    for ax, (name, cells) in zip(panels.flat, maps.items(), strict=True):
        cells.ews.plot.score_map("tp_spearman", ax=ax).set_title(name, loc="left")
    figure.savefig(folder / "spearman.png", bbox_inches="tight")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--members", type=int, default=20)
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--figures", type=Path)
    args = parser.parse_args(arguments)
    past, (predictors, truth) = read(args.folder)
    usual = truth.copy(data=past[1].mean("time").broadcast_like(truth).values)
    rows, fields, maps = {"climatology": score(usual, truth)[0]}, {}, {}
    for name in args.models:
        began = time.process_time()
        model = MODELS[name]().fit(*past, max_steps=args.max_steps)
        seconds = time.process_time() - began
        members = args.members if model.makes_members else None
        fields[name] = xd.predict(predictors, model, members=members)["tp"]
        rows[name], maps[name] = score(fields[name], truth)
        rows[name]["CPU seconds"] = seconds
        if members:
            rows[f"{name}, one member"] = score(fields[name].isel(member=0, drop=True), truth)[0]
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string())
    if args.figures:
        draw(fields, maps, truth, args.figures)
    return table


if __name__ == "__main__":
    main()
