"""Make the files that the case studies read, from the files that their providers publish.

    python case_studies/prepare.py DOWNLOADS DATA SET [SET ...]

Download the files of each SET below into the folder DOWNLOADS, and keep their names. The results go
into the folder DATA, which the case studies then read. This script has been tested only on small
stand-ins in the providers' layouts: docs/case-studies.md says what may differ.
"""

import argparse
import inspect
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import xdownscale as xd

WINTERS = slice("1982-12", "2002-02")
GHCN_STATIONS = [f"SP00000{number}" for number in (8027, 8181, 8202, 8215, 8280, 8410)]
VALUE_STATIONS = [f"{n:06}" for n in (212, 214, 229, 231, 232, 234, 236, 800, 1394, 3919, 3946)]
#: The identifier in IBTrACS (none for a calm case), the first and last day, and the box.
STORMS = {
    "amphan_2020": ("2020138N10086", "2020-05-17", "2020-05-20", (78, 5, 98, 28)),
    "bulbul_2019": ("2019302N11118", "2019-11-08", "2019-11-11", (85, 14, 95, 24)),
    "fay_2020": ("2020187N28270", "2020-07-06", "2020-07-09", (-86.25, 21, -71.5, 36)),
    "goni_2020": ("2020302N17140", "2020-10-26", "2020-10-29", (127.25, 6.25, 142, 21)),
    "gulab_2021": ("2021267N18094", "2021-09-25", "2021-09-28", (80, 11, 90, 21)),
    "haiyan_2013": ("2013306N07162", "2013-11-06", "2013-11-09", (120, 6, 130, 16)),
    "hudhud_2014": ("2014279N11096", "2014-10-10", "2014-10-13", (80, 12, 90, 22)),
    "ian_2022": ("2022266N12294", "2022-09-24", "2022-09-27", (-90.25, 14, -75.5, 28.75)),
    "kyarr_2019": ("2019296N15066", "2019-10-26", "2019-10-29", (58, 12, 68, 22)),
    "maria_2017": ("2017260N12310", "2017-09-15", "2017-09-18", (-61.25, 5.5, -46.5, 20.25)),
    "mekunu_2018": ("2018136N11054", "2018-05-24", "2018-05-27", (50, 10, 60, 20)),
    "mocha_2023": ("2023129N08091", "2023-05-12", "2023-05-15", (80, 5, 100, 25)),
    "nargis_2008": ("2008117N11090", "2008-04-29", "2008-04-30", (80, 5, 100, 23)),
    "sam_2021": ("2021266N10327", "2021-09-22", "2021-09-25", (-45.5, 4, -30.75, 19)),
    "sidr_2007": ("2007314N10093", "2007-11-13", "2007-11-16", (80, 5, 100, 25)),
    "yaas_2021": ("2021143N15090", "2021-05-24", "2021-05-27", (80, 5, 100, 25)),
    "nostorm_2021": (None, "2021-05-11", "2021-05-14", (-72.5, 24.5, -57.5, 39.5)),
    "nostorm_2022": (None, "2022-11-08", "2022-11-11", (75, 3.75, 90, 18.5)),
}


def winters(data, period=WINTERS):
    """The days from December to February within a period."""
    data = data.sel(time=period)
    return data.isel(time=data["time"].dt.season == "DJF")


def canada(downloads):
    """Two Canadian stations, and the climate model CanESM2 at them, as Ouranos extracted them.

    https://github.com/Ouranosinc/xclim-testdata, in the folder data/sdba:
    ahccd_1950-2013.nc and CanESM2_1950-2100.nc
    """
    files = {"ahccd": "ahccd_1950-2013.nc", "canesm2_hist_rcp85": "CanESM2_1950-2100.nc"}
    for name, file in files.items():
        # The third station, Amos, is left out: the model's series there is a copy of Vancouver's.
        data = xd.open_dataset(downloads / file).sel(station=["Vancouver", "Kugluktuk"])
        yield f"stations/{name}_canada.nc", data.transpose("time", "station")


def eraclito(downloads):
    """Arpae's daily analysis of Emilia-Romagna at 5 km, from 2013 to May 2023.

    https://dati.arpae.it/dataset/erg5-eraclito. There is one zip for each cell and year:
    https://dati-simc.arpae.it/opendata/eraclito/timeseries/CELL/CELL_YEAR.zip
    The cells' heights are fetched from the Copernicus DEM.
    """
    names = {"DAILY_TMIN": "t2m_min", "DAILY_TMAX": "t2m_max", "DAILY_PREC": "tp"}
    tables = []
    for path in sorted(downloads.rglob("[0-9]" * 5 + "_20[12][0-9].zip")):
        with zipfile.ZipFile(path) as archive, archive.open(f"{path.stem}_d.csv") as file:
            table = pd.read_csv(file, parse_dates=["PragaDate"])
        column, row = divmod(int(path.name[:5]), 40)  # cells are numbered down columns of 40
        tables.append(table.assign(row=row, column=column))
    if not tables:
        raise SystemExit(f"{downloads} holds none of Arpae's files, such as 01421_2023.zip.")
    table = pd.concat(tables).rename(columns={"PragaDate": "time"})
    cells = table.set_index(["time", "row", "column"])[list(names)].astype("f4").to_xarray()
    row, column = (np.arange(table[x].min(), table[x].max() + 1) for x in ("row", "column"))
    grid = cells.reindex(row=row[::-1], column=column).rename(row="lat", column="lon")
    grid = grid.assign_coords(lat=45.4425 - 0.045 * row[::-1], lon=9.133525 + 0.06305 * column)
    grid = grid.rename(names).sel(time=slice("2013", "2023-05-23"))
    grid["t2m"] = (grid["t2m_min"] + grid["t2m_max"]) / 2
    grid = xd.standardize(grid, units=dict.fromkeys(grid, "degC") | {"tp": "mm"})
    heights = xd.sources.elevation(grid, "1 km").ews.regrid(grid)["elevation"]
    yield "fine/eraclito_emiliaromagna_daily.nc", grid.assign(elevation=heights)


def ncep(downloads):
    """Daily means of the NCEP/NCAR reanalysis, for each YEAR from 1979 to 2010.

    https://downloads.psl.noaa.gov/Datasets/ncep.reanalysis/Dailies/, in these folders:
    pressure: air.YEAR.nc, shum.YEAR.nc and hgt.YEAR.nc
    surface: slp.YEAR.nc
    surface_gauss: air.2m.gauss.YEAR.nc and prate.sfc.gauss.YEAR.nc
    """

    def read(name):
        return xd.open_dataset(downloads / f"{name}.????.nc")

    box, pressure = (-15, 35, 5, 47.5), read("slp")
    parts = [pressure.ews.crop(box)]
    for name in ("air", "shum", "hgt"):
        parts.append(read(name).sel(level=[1000, 850, 500]).ews.crop(box))
    for name in ("air.2m.gauss", "prate.sfc.gauss"):
        parts.append(read(name).ews.regrid(parts[0], method="bilinear"))
    iberia = xr.merge(parts, join="exact", compat="override").load()
    yield "stations/ncep_iberia_1961_2010.nc", iberia
    yield "predictors/ncep_iberia_3lev_djf.nc", winters(iberia)
    like_cnrm = iberia[["msl", "t", "q"]].sel(level=[850]).ews.crop((-10, 35, 5, 45))
    yield "stations/ncep_iberia_djf.nc", winters(like_cnrm)
    atlantic = pressure.sel(time=slice("2001", "2010")).ews.crop((-70, 30, 10, 70))
    yield "global/ncep_psl_natlantic_daily_2001_2010.nc", atlantic


def ghcn(downloads):
    """Six Spanish stations of NOAA's Global Historical Climatology Network, from 1979 to 2012.

    https://www.ncei.noaa.gov/data/global-historical-climatology-network-daily/access/:
    SP000008027.csv, SP000008181.csv, SP000008202.csv, SP000008215.csv, SP000008280.csv and
    SP000008410.csv
    """
    stations = xd.read_stations([downloads / f"{name}.csv" for name in GHCN_STATIONS])
    wanted = stations[["tp", "t2m_max", "t2m_min"]].sel(time=slice("1979", "2012"))
    yield "stations/gsn_iberia_1979_2012.nc", wanted


def eobs(downloads):
    """The E-OBS analysis at 0.25 degrees. It is for non-commercial research and education only.

    https://surfobs.climate.copernicus.eu/dataaccess/access_eobs.php, in any one VERSION:
    rr_ens_mean_0.25deg_reg_VERSION.nc and tg_ens_mean_0.25deg_reg_VERSION.nc
    """
    files = [downloads / f"{name}_ens_mean_0.25deg_reg_v*.nc" for name in ("rr", "tg")]
    iberia = winters(xd.open_dataset(files).ews.crop((-10, 34, 5.25, 44.5))).load()
    yield "predictors/eobs_iberia_025_djf.nc", iberia.sel(time=slice("1990-12", "2000-02"))
    yield "predictors/eobs_iberia_050_djf.nc", iberia.ews.crop((-10, 35, 4.5, 44.5)).ews.coarsen(2)


def value(downloads):
    """ECA&D stations as the COST action VALUE packed them. They are for non-commercial use only.

    http://www.value-cost.eu/sites/default/files/VALUE_ECA_86_v2.zip
    https://github.com/SantanderMetGroup/VALUE, in the folder inst/example_datasets:
    VALUE_53_ECAD_Germany_v1.zip
    """

    def table(archive, name):
        path = next(path for path in archive.namelist() if Path(path).name == f"{name}.txt")
        return pd.read_csv(archive.open(path), dtype=str, skipinitialspace=True)

    def read(file):
        parts = []
        with zipfile.ZipFile(downloads / file) as archive:
            where = table(archive, "stations")[["station_id", "longitude", "latitude"]]
            for name, variable, units in (("precip", "tp", "mm"), ("tmean", "t2m", "degC")):
                days = table(archive, name)
                layout = {"positions": where, "time": days.columns[0], "date_format": "%Y%m%d"}
                parts.append(xd.read_stations(days, variable=variable, units=units, **layout))
        return xr.merge(parts, join="outer", compat="override")

    europe = read("VALUE_ECA_86_v2.zip")
    yield "stations/value_iberia_djf.nc", winters(europe.sel(station=VALUE_STATIONS))
    yield "stations/value_germany_1979_2008.nc", read("VALUE_53_ECAD_Germany_v1.zip")


def cnrm(downloads):
    """The CMIP5 model CNRM-CM5: its historical run for 1982-2002, and RCP8.5 for 2080-2100.

    https://esgf-metagrid.cloud.dkrz.de/search, for each VARIABLE of tas, pr, psl, ta and hus:
    VARIABLE_day_CNRM-CM5_historical_r1i1p1_*.nc and VARIABLE_day_CNRM-CM5_rcp85_r1i1p1_*.nc
    """
    for run, period in {"historical": WINTERS, "rcp85": slice("2080-12", "2100-02")}.items():
        parts = []
        for name in ("tas", "pr", "psl", "ta", "hus"):
            data = xd.open_dataset(downloads / f"{name}_day_CNRM-CM5_{run}_r1i1p1_*.nc")
            data = data.sel(level=[850]) if "level" in data.dims else data
            parts.append(winters(data.ews.crop((-10, 34, 5, 44.5)), period))
        merged = xr.merge(parts, join="exact", compat="override")
        yield f"stations/cnrm_cm5_{run}_iberia_djf.nc", merged


def germany(downloads):
    """Daily mean temperature over Germany. IPSL's run is for non-commercial use only.

    https://esgf-metagrid.cloud.dkrz.de/search, for each RUN of historical and ssp585:
    tas_day_IPSL-CM6A-LR_RUN_r1i1p1f1_gr_*.nc
    https://cds.climate.copernicus.eu/datasets/derived-era5-single-levels-daily-statistics:
    2 m temperature for 1979-2015 over 48-52 N and 8-12 E, which you name era5_germany_*.nc
    """
    for run, years in {"historical": ("1979", "2014"), "ssp585": ("2050", "2070")}.items():
        data = xd.open_dataset(downloads / f"tas_day_IPSL-CM6A-LR_{run}_r1i1p1f1_gr_*.nc")
        column = data.sel(time=slice(*years)).ews.crop((9, 48, 11, 52))
        yield f"stations/ipsl_cm6a_{run}_germany_tas.nc", column
    yield "stations/era5_germany_tas_1979_2015.nc", xd.open_dataset(downloads / "era5_germany_*")


def terrain(downloads):
    """Iberia's heights at 5 arc-minutes. The script fetches them from the Copernicus DEM."""
    yield "terrain/global_dem_5arcmin.nc", xd.sources.elevation((-11, 33, 6, 46), 1 / 12)


def cyclones(downloads):
    """NOAA's best tracks. The script fetches ERA5's pressure round each storm from Google's copy.

    https://www.ncei.noaa.gov/data/international-best-track-archive-for-climate-stewardship-ibtracs/
    in the folder v04r01/access/netcdf: IBTrACS.ALL.v04r01.nc
    """
    sids = {f"era5_{name}.nc": case[0] for name, case in STORMS.items()}
    best = xd.read_ibtracs(downloads / "IBTrACS.ALL.v04r01.nc", storms=filter(None, sids.values()))
    fixes = best.rename(storm="sid").to_dataframe().reset_index()[["sid", "time", "lat", "lon"]]
    yield "cyclones/best_tracks_tidy.csv", fixes.dropna()
    yield "cyclones/index.csv", pd.DataFrame(sids.items(), columns=["file", "sid"])
    for file, (_, first, last, box) in zip(sids, STORMS.values(), strict=True):
        era5 = xd.sources.era5(slice(first, last), region=box, variables="msl")
        yield f"cyclones/{file}", era5.ews.crop(box)


SETS = {
    step.__name__: step
    for step in (canada, eraclito, ncep, ghcn, eobs, value, cnrm, germany, terrain, cyclones)
}


def main(arguments=None):
    guide = [f"{name}\n{textwrap.indent(inspect.getdoc(SETS[name]), '    ')}" for name in SETS]
    parser = argparse.ArgumentParser(
        description="\n\n".join([__doc__, *guide]), formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("downloads", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="+", choices=SETS, metavar="SET")
    args = parser.parse_args(arguments)
    for name in args.sets:
        for file, result in SETS[name](args.downloads):
            path = args.data / file
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".part")
            if isinstance(result, pd.DataFrame):
                result.to_csv(partial, index=False)
            else:
                result.drop_encoding().to_netcdf(partial)
            print(partial.replace(path))


if __name__ == "__main__":
    main()
