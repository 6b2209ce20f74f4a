"""The FourCastNet and E-TEPS experiment: two Italian floods, each forecast and reanalysed.

    python case_studies/italian_floods.py OUTPUT_FOLDER --state 'state_*.nc' --era5 'era5_*.nc' \\
        --truth 'cmcc_*.nc' --elevation dem.tif --regions regions.geojson

For each event a 96 h forecast, and ERA5 over the same hours, are downscaled to 3 km and verified
against CMCC's 2.2 km reanalysis. The downloads are:

--state  global ERA5 at 0.25 degrees with FourCastNet's 20 fields, at each start in EVENTS
--era5   hourly 2 m temperature and precipitation over Italy, for the 96 h after each start
--truth  the same from CMCC's downscaling of ERA5 (VHR-REA_IT)

The files are read as their providers deliver them, but no real one has been tried. They are at:

ERA5     https://cds.climate.copernicus.eu, or use xd.sources.era5
CMCC     https://dds.cmcc.it/#/dataset/era5-downscaled-over-italy/hourly
DEM      any, such as xd.sources.elevation("italy") saved as NetCDF
Regions  https://github.com/openpolis/geojson-italy, geojson/limits_IT_regions.geojson
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

import xdownscale as xd

#: The region, the start of the forecast, and the end of the six hours that are mapped.
EVENTS = {
    "Marche": ("2022-09-14T18", "2022-09-15T18"),
    "Emilia-Romagna": ("2023-05-15T18", "2023-05-16T18"),
}
RAIN = xd.Rule("tp", above={"yellow": "30 mm", "red": "90 mm"}, window="24h", min_area=0.1)
STEPS = 16


def save(drawn, path):
    drawn.figure.savefig(path, dpi=150)
    plt.close(drawn.figure)


def steps_of(data, forecast):
    """Hourly data as the forecast's six-hourly steps."""
    hours = slice(forecast["init_time"].values, forecast["valid_time"].values[-1])
    steps = data.sel(time=hours).ews.accumulate("6h").reindex(time=forecast["valid_time"].values)
    return steps.ews.standardize(init_time=forecast["init_time"].values).compute()


def run(event, data, folder, *, forecaster="fourcastnet", downscaler="eteps", resolution="3 km"):
    """Write one event's figures, scores, warnings and report; return the scores by lead time."""
    folder, (start, mapped) = Path(folder, event), EVENTS[event]
    folder.mkdir(parents=True, exist_ok=True)
    forecast = data["state"].ews.forecast(STEPS, model=forecaster, init_time=start, region="italy")
    fine = {
        name: coarse.ews.downscale(data["elevation"], model=downscaler, resolution=resolution)
        for name, coarse in (("forecast", forecast), ("ERA5", steps_of(data["era5"], forecast)))
    }
    truth = steps_of(data["truth"], forecast).ews.regrid(fine["forecast"])
    by_lead = xd.verify(fine, truth, metrics=["mae", "rmse"])
    by_cell = xd.verify(fine, truth, metrics=["agreement", "pearson"], by="space")
    by_lead.to_netcdf(folder / "scores_by_lead.nc")
    by_cell.to_netcdf(folder / "scores_by_cell.nc")

    figure, axes = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
    for name, ax in zip(("t2m_mae", "t2m_rmse", "tp_mae", "tp_rmse"), axes.flat, strict=True):
        by_lead.ews.plot.scores(name, ax=ax)
    save(figure, folder / "errors.png")
    for name in ("tp_agreement", "t2m_pearson"):
        save(by_cell.ews.plot.histogram(name), folder / f"{name}.png")
    for name in ("t2m", "tp"):
        others = {"ERA5": fine["ERA5"]}
        maps = fine["forecast"].ews.plot.compare(truth, name, others=others, time=mapped)
        save(maps, folder / f"{name}_maps.png")

    warnings = fine["forecast"].ews.warn(RAIN, regions=data["regions"])
    counts = xd.verify_warnings(warnings, truth.ews.warn(RAIN, regions=data["regions"]))
    counts.to_netcdf(folder / "warning_counts.nc")
    xd.report(  # its slider holds the maps of every step
        folder / "report.html",
        forecast=fine["forecast"],
        warnings=warnings,
        scores=by_lead,
        title=f"{event}: 96 h from {start} UTC",
    )
    print(event, xd.scorecard(xd.verify(fine, truth, by=[])), sep="\n", end="\n\n")
    return by_lead


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", help="where to write the results")
    for name in ("state", "era5", "truth", "elevation", "regions"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--events", nargs="+", choices=EVENTS, default=list(EVENTS))
    parser.add_argument("--forecaster", default="fourcastnet", help="a name, or a saved model")
    parser.add_argument("--downscaler", default="eteps", help="a name, or a saved model")
    parser.add_argument("--resolution", default="3 km")
    options = vars(parser.parse_args(arguments))
    data = {
        key: xd.open_dataset(options.pop(key)) for key in ("state", "era5", "truth", "elevation")
    }
    data["regions"] = xd.read_regions(options.pop("regions"), name="reg_name")
    return {event: run(event, data, **options) for event in options.pop("events")}


if __name__ == "__main__":
    main()
