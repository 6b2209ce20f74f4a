"""Draw those pictures of the manual that need more real data than the bundled samples hold.

    python -m case_studies.pictures DATA [PAGE ...]

DATA is the folder that prepare.py fills, with the sets canada, eraclito, ncep, ghcn and cyclones.
NOAA's IBTrACS file must lie in DATA/cyclones too. The files that a page opens are made from these,
and the page's own code then draws the picture.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import xarray as xr

import xdownscale as xd
from case_studies import return_period_2023
from scripts.draw_pictures import draw, save
from tests.manual.examples import DRAWN_ELSEWHERE, PICTURES
from tests.manual.files import FILES

ERACLITO = "fine/eraclito_emiliaromagna_daily.nc"
TEN_YEARS = slice("2013", "2022")


def correction(data):
    Path("CanESM2_1950-2100.nc").symlink_to(data / "stations/canesm2_hist_rcp85_canada.nc")
    Path("ahccd_1950-2013.nc").symlink_to(data / "stations/ahccd_canada.nc")


def climate_change(data):
    """Real weather on other dates, and a made-up model: it is 2 K too cold, and warms by 4 K."""
    analysis = xd.open_dataset(data / ERACLITO)[["t2m_max"]].sel(time=TEN_YEARS).load()
    terrain = xd.load_sample("north-italy-arome")[["elevation"]].ews.crop(analysis)
    terrain.to_netcdf("dem.tif")  # the format is told from the contents

    def moved(series, years, warming):
        series = series.assign_coords(time=series.indexes["time"] + pd.DateOffset(years=years))
        return series.assign(t2m_max=series["t2m_max"] + warming)

    moved(analysis, -32, 0).to_netcdf("observed.nc")
    coarse = analysis.ews.regrid(0.5).drop_vars("t2m_max_coverage")
    xr.concat([moved(coarse, -32, -2), moved(coarse, 60, 2)], "time").to_netcdf("tasmax_day_run.nc")


def stations(data):
    Path("reanalysis.nc").symlink_to(data / "stations/ncep_iberia_1961_2010.nc")
    Path("stations.nc").symlink_to(data / "stations/gsn_iberia_1979_2012.nc")


def predictors(data):
    analysis = xd.open_dataset(data / ERACLITO)[["tp", "t2m"]].load()
    analysis[["tp"]].to_netcdf("analysis.nc")
    cells = analysis.ews.regrid("40 km").drop_vars(["tp_coverage", "t2m_coverage"])
    cells.fillna(cells.mean(["lat", "lon"])).to_netcdf("reanalysis.nc")


def extremes(data):
    rain = xd.open_dataset(data / ERACLITO)[["tp"]].sel(time=TEN_YEARS)
    place = {"station": ["Bologna"], "lat": ("station", [44.4975]), "lon": ("station", [11.3403])}
    rain.ews.regrid(xr.Dataset(coords=place), method="nearest").to_netcdf("stations.nc")


def cyclones(data):
    Path("era5_mocha.nc").symlink_to(data / "cyclones/era5_mocha_2023.nc")
    Path("IBTrACS.ALL.v04r01.nc").symlink_to(max(data.glob("cyclones/IBTrACS*.nc")))


def flood(data):
    """The case study's own map, which is the first of its figures."""
    with tempfile.TemporaryDirectory() as folder:
        return_period_2023.main([str(data / ERACLITO), "--figures", folder])
    save(plt.figure(plt.get_fignums()[0]), PICTURES / "extremes-2023.png")
    plt.close("all")


def main(arguments=None):
    makers = (correction, climate_change, stations, predictors, extremes, cyclones)
    makers = {make.__name__.replace("_", "-"): make for make in makers}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("pages", nargs="*", default=list(makers))
    args = parser.parse_args(arguments)
    plt.switch_backend("agg")
    # With real files in place of the tests' stand-ins, the pages can draw these pictures.
    DRAWN_ELSEWHERE.intersection_update({"extremes-2023.png"})
    for page in args.pages:
        FILES[page] = partial(makers[page], args.data.resolve())
        draw(page)
    if "extremes" in args.pages:
        flood(args.data)


if __name__ == "__main__":
    main()
