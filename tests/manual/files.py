"""Small made-up files, under the names that each page's examples open."""

import json
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

import xdownscale as xd
from tests.cyclones.storms import weather
from tests.every_model import record
from tests.forecasting.standins import CHANNELS
from tests.grids_for_tests import mountains
from tests.io.writers import geotiff, gfs


def globe(stamps):
    """FourCastNet's fields and rain at 7.5 degrees, with a deep low over the Bay of Bengal."""
    rng = np.random.default_rng(0)
    coords = {"time": stamps, "lat": np.linspace(90, -90, 25), "lon": np.arange(48) * 7.5}
    shape = (len(stamps), 25, 48)
    fields = {
        name: (tuple(coords), mean + 0.1 * std * rng.standard_normal(shape, "f4"), {"units": units})
        for name, (mean, std, units) in CHANNELS.items()
    }
    data = xr.Dataset(fields | {"tp": (tuple(coords), np.ones(shape), {"units": "mm"})}, coords)
    data["msl"].values += weather(data, ([15], [90], [5000]))["msl"].values - 101000
    return data


def regions(path, **properties):
    ring = [[12.4, 43.2], [12.9, 43.2], [12.9, 43.7], [12.4, 43.7], [12.4, 43.2]]
    shape = {"type": "Polygon", "coordinates": [ring]}
    feature = {"type": "Feature", "properties": properties, "geometry": shape}
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))


def terrain():
    """Writes dem.tif, and returns five days of weather on it."""
    fine = mountains(48, 48, south=42.75, west=12.0, times=20)
    geotiff("dem.tif", fine["elevation"].values[::-1], (1 / 32, 0, 12, 0, -1 / 32, 44.25))
    return fine


def chain():
    globe(xr.date_range("2023-05-09", "2023-05-15T18", freq="6h")).to_netcdf("era5_2023.nc")
    terrain().to_netcdf("truth.nc")
    regions("regions.geojson", reg_name="Marche")


def forecasting():
    """On a backbone that changes nothing, the truth gains 0.5 m/s a step."""
    chain()
    fields = np.repeat(globe([0]).to_dataarray().values.swapaxes(0, 1)[:, :21], 17, axis=0)
    fields[:, 0] += 0.5 * np.arange(17)[:, None, None]
    folder = Path("ccai_demo/data/FCN_ERA5_data_v0/out_of_sample")
    folder.mkdir(parents=True)
    with h5py.File(folder / "2018.h5", "w") as file:
        file["fields"] = fields


def cyclones():
    chain()
    stamps = xr.date_range("2023-05-09", "2023-05-15", freq="6h").astype(str).tolist()
    fixes = {"lat": 15.0, "lon": 90.0, "wmo_wind": 100.0, "wmo_pres": 950.0, "nature": b"TS"}
    fixes |= {"usa_wind": 100.0, "usa_pres": 950.0, "iso_time": np.array(stamps, "S")}
    storm = {"sid": b"2023129N08091", "name": b"MOCHA", "track_type": b"main"}
    best = {k: (("storm", "date_time"), np.full((1, len(stamps)), v)) for k, v in fixes.items()}
    best |= {k: ("storm", [v]) for k, v in storm.items()}
    xr.Dataset(best).to_netcdf("IBTrACS.ALL.v04r01.nc")


def large_data():
    xd.coarsen(terrain(), 8).to_netcdf("era5_italy_2023.nc")


def training_forecasters():
    series = globe(xr.date_range("2019-12-01", periods=160, freq="6h"))[["msl", "z500"]]
    series.to_netcdf("era5_2020.nc")
    series.to_netcdf("ifs_2020.nc")


def training():
    fine = mountains(32, 32, times=24)
    fine["time"] = xr.date_range("2018-12-28", periods=24, freq="6h")
    fine.to_netcdf("cmcc_2019.nc")
    xd.coarsen(fine, 8).to_netcdf("era5_2019.nc")


def records():
    """Four years of days: a reanalysis, three climate runs, a gridded analysis and two stations."""

    def since(year, data):
        longer = data.isel(time=np.random.default_rng(0).integers(400, size=1461))
        return longer.assign_coords(time=xr.date_range(str(year), periods=1461))

    fields = record("predictors").copy()
    fields["msl"] = (fields["t2m"] * 350).assign_attrs(units="Pa")
    fields["t"] = (fields["t2m"] - fields["r"] / 9).assign_attrs(units="K")
    fields["q"] = (fields["r"] / 1e4).assign_attrs(units="1")
    stations = record("stations").assign_coords(station=["Madrid", "Bologna"])
    stations["t2m_max"] = stations["t2m"].copy(data=stations["t2m"].values + 5)
    rain = record("rain")
    gauges = since(1995, stations)
    gauges["tp"].values *= np.random.default_rng(1).exponential(1, gauges["tp"].shape)
    since(1995, fields).to_netcdf("reanalysis.nc")
    since(1995, rain).to_netcdf("analysis.nc")
    gauges.to_netcdf("stations.nc")
    since(1995, stations[["t2m_max", "tp"]]).to_netcdf("CanESM2_1950-2100.nc")
    gauges.to_netcdf("ahccd_1950-2013.nc")
    since(2027, stations).isel(time=slice(3)).to_netcdf("forecast.nc")
    for name, year in {"historical": 1995, "ssp245": 2071, "ssp585": 2071}.items():
        since(year, fields[["msl", "t", "q"]]).to_netcdf(f"{name}.nc")


def climate_change():
    """Five years of each period on three by three cells, and observations."""
    fine = mountains(12, 12, south=43.25, west=12.5, times=1)
    geotiff("dem.tif", fine["elevation"].values[::-1], (1 / 32, 0, 12.5, 0, -1 / 32, 43.625))
    regions("regions.geojson", reg_name="Marche")
    cells, rng = xd.coarsen(fine["elevation"], 4), np.random.default_rng(0)

    def days(year, mean):
        coords = {"time": xr.date_range(str(year), periods=1825, calendar="noleap"), **cells.coords}
        dims, shape = ("time", "lat", "lon"), (1825, 3, 3)
        tasmax = (dims, rng.normal(mean, 5, shape), {"units": "K"})
        pr = (dims, rng.exponential(3, shape), {"units": "mm/day"})
        return xr.Dataset({"tasmax": tasmax, "pr": pr}, coords)

    days(1981, 298).to_netcdf("observed.nc")
    for name, year, mean in (("historical", 1981, 296), ("ssp585", 2071, 300)):
        for variable, values in days(year, mean).items():
            values.to_netcdf(f"{variable}_day_{name}.nc")


def reading():
    state = globe(xr.date_range("2018-10-07", periods=3, freq="6h"))
    state.to_netcdf("era5_2018.nc")
    Path("demo").mkdir()
    with h5py.File("demo/2018.h5", "w") as file:
        file["fields"] = state.to_dataarray().values.swapaxes(0, 1)[:, :21]
    for member in (1, 2):
        messages = [
            gfs((0, 0), 290, 6, surface="heightAboveGround", level=2, member=member),
            gfs((1, 8), 2, "0-6", kind="accum", member=member),
            gfs((3, 5), 100, 6, member=member),
        ]
        Path(f"gep0{member}.f006").write_bytes(b"".join(messages))
    geotiff("chirps.tif", np.ones((3, 4, 5), "f4"), (0.05, 0, 12, 0, -0.05, 44))
    tables = {
        "gauges.csv": "date,Imola\n2023-05-16,90\n2023-05-17,40",
        "sites.csv": "station,lat,lon\nImola,44.35,11.71",
        "USW00094728.csv": "STATION,DATE,LATITUDE,LONGITUDE,ELEVATION,NAME,PRCP,PRCP_ATTRIBUTES\n"
        'USW00094728,2023-05-16,40.8,-74.0,42.7,NEW YORK,"   25",",,W"\n'
        'USW00094728,2023-05-17,40.8,-74.0,42.7,NEW YORK,"    0",",,W"',
    }
    for name, text in tables.items():
        Path(name).write_text(text)


#: The pages that open files. The others need only the bundled samples.
FILES = {
    "README": chain,
    **dict.fromkeys(["correction", "stations", "predictors", "extremes"], records),
    "climate-change": climate_change,
    "forecasting": forecasting,
    "cyclones": cyclones,
    "large-data": large_data,
    "reading": reading,
    "training": training,
    "training-forecasters": training_forecasters,
}
