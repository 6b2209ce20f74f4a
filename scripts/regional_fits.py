"""Fits the downscalers to regions, and scores them on later times, for the model card.

Usage: python scripts/regional_fits.py DATA_FOLDER [case ...] [--max-time 10min] [--from-scratch]
"""

import argparse
import time
from pathlib import Path
from typing import Any

import xarray as xr
from training_data import read

import xdownscale as xd


def report(models: dict[str, Any], coarse: xr.Dataset, truth: xr.Dataset) -> None:
    """Print each model's RMSE over land, and its share of the first one's."""
    land = truth.where(truth["elevation"] > 0)
    forecasts = {
        name: xd.downscale(coarse, truth["elevation"], model=m) for name, m in models.items()
    }
    scores = xd.verify(forecasts, land, metrics=["rmse"], by=[])
    for name in (name for name in scores.data_vars if str(name).endswith("_rmse")):
        errors = scores[name].to_series()
        print(name, errors.round(3).to_dict(), (errors / errors.iloc[0]).round(3).to_dict())


def coarsened(
    fine: xr.Dataset, factor: int, past: int, tested: int, start: Any, **options: Any
) -> None:
    """Fit to the first ``past`` times, and score on the last ``tested``."""
    fine = fine.isel({dim: slice(fine.sizes[dim] // factor * factor) for dim in ("lat", "lon")})
    fitted = start().fit(None, fine.isel(time=slice(past)), factor=factor, **options)
    print(fitted.history["validation"].to_series().round(3).to_dict())
    truth = fine.isel(time=slice(-tested, None))
    report(
        {"bicubic": "bicubic", "shipped": "terrain", "fitted": fitted},
        xd.coarsen(truth, factor),
        truth,
    )


def emilia_romagna(folder: Path, start: Any, **budget: Any) -> None:
    """Trains on 2013-18, validates on 2019-20, and tests from 2021, at x4."""
    fine = read(folder, "fine/eraclito_emiliaromagna_daily.nc")
    first = fine.sel(time=slice("2020")).sizes["time"]
    coarsened(
        fine,
        4,
        first,
        fine.sizes["time"] - first,
        start,
        validation=slice("2019", "2020"),
        **budget,
    )


def sicily(folder: Path, start: Any, **budget: Any) -> None:
    """Trains and validates on the first 110 hours, and tests on the last 60, at x8."""
    fine = read(folder, "fine/icon2i_sicily_hourly.nc")[["t2m", "elevation"]]
    coarsened(fine, 8, 110, 60, start, **budget)


def cornwall(folder: Path, start: Any, **budget: Any) -> None:
    """ERA5 and HadUK-Grid, a true pair: learns from 1-22 May 2018, and tests on the rest."""
    haduk = xd.open_dataset(folder / "fine/haduk_cornwall_daily.nc", day_start=9).load()
    haduk = haduk[["t2m_max", "tp", "elevation"]]
    era5 = xd.accumulate(read(folder, "coarse/era5_cornwall_hourly.nc"), "1D", day_start=9)
    era5 = era5[["t2m_max", "tp", "elevation"]].sel(time=slice("2018-05-01", "2018-05-30"))
    past, later = era5.sel(time=slice("2018-05-22")), era5.sel(time=slice("2018-05-23", None))
    models = {"bicubic": "bicubic", "terrain": "terrain", "eteps": "eteps"}
    tuned = {
        f"{m}, tuned": xd.load_model(m).fit(past, haduk, **budget) for m in ("terrain", "eteps")
    }
    report(models | tuned, later, haduk)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (emilia_romagna, sicily, cornwall)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--max-time", default="10min")
    parser.add_argument("--from-scratch", action="store_true")
    arguments = parser.parse_args()
    start = xd.TerrainDownscaler if arguments.from_scratch else lambda: xd.load_model("terrain")
    for name in arguments.cases:
        began = time.process_time()
        cases[name](arguments.folder, start, max_time=arguments.max_time, progress=False)
        print(f"{name}: {time.process_time() - began:.0f} s of processor time")
