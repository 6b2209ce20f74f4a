"""Reading and writing, through the operating system's cache."""

import os
import tempfile
from datetime import datetime
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import xarray as xr

import xdownscale as xd
from benchmarks import weather
from benchmarks.cases.forecasting import state
from benchmarks.job import Job, case


def era5(setting, days):
    """Hourly files of three days each over Italy, as the Climate Data Store delivers them."""
    data = weather.fields(72 if setting.scale else 4, *(setting.fixed(53, 12),) * 2, freq="h")
    data["tp"] = (data["tp"] / 1000).assign_attrs(units="m", long_name="Total precipitation")
    data = data.rename(elevation="orog", time="valid_time", lat="latitude", lon="longitude")
    for part in range(setting.long(days // 3, 1)):
        later = data["valid_time"] + part * np.timedelta64(3, "D")
        data.assign_coords(valid_time=later).to_netcdf(setting.folder / f"era5_{part:05}.nc")
    return str(setting.folder / "era5_*.nc")


@case("open_dataset, and load")
def open_dataset(setting):
    pattern = era5(setting, 60)
    peers = {"xarray": lambda: xr.open_mfdataset(pattern).load()}
    return Job(lambda files: xd.open_dataset(files).load(), pattern, peers=peers)


@case("open_dataset, downscale and to_netcdf")
def file_to_file(setting):
    dem = weather.fields(1, setting.fixed(400, 24), setting.fixed(340, 24), step=0.03)["elevation"]

    def chain(files):
        fine = xd.open_dataset(files).ews.downscale(dem, device=setting.device)
        fine.to_netcdf(setting.folder / "fine.nc")

    return Job(chain, era5(setting, 9))


def published(model, steps, members):
    """The files of a small run in its provider's layout, and its start."""
    from tests.io import standins

    store, start = SimpleNamespace(files={}), datetime(2026, 9, 1)
    publish = standins.publish_gfs if model == "gfs" else partial(standins.publish_run, model=model)
    hours = range(0, 6 * steps + 1, 6)
    publish(store, start, hours, members=members, rain=0.1, wind=True, on=["aws"])
    return store.files, start


@case("open_dataset, of many small GRIB messages")
def open_grib(setting):
    files, _ = published("gfs", setting.long(8, 1), setting.fixed(20, 2))
    messages = (content for name, content in files.items() if not name.endswith(".idx"))
    (path := setting.folder / "gefs.grib2").write_bytes(b"".join(messages))
    return Job(lambda file: xd.open_dataset(file).load(), path)


@case("sources.gfs(members=), from a local server", model="gfs")
@case("sources.ifs(model='aifs', members=), from a local server", model="aifs")
def fetch_ensemble(setting, model):
    from tests.servers import serving

    steps, members = setting.long(4, 1), setting.fixed(20, 2)  # the GEFS ends after 40 steps
    files, start = published(model, steps, members)
    source = xd.sources.gfs if model == "gfs" else partial(xd.sources.ifs, model=model)

    def fetch(region):
        names = {"XDOWNSCALE_CACHE": tempfile.mkdtemp(dir=setting.folder), "no_proxy": "127.0.0.1"}
        with serving() as server, mock.patch.dict(os.environ, names):
            server.files, server.keeps_alive = files, True
            url = f"{server.url}/{'noaa-aws' if model == 'gfs' else 'aws'}"
            return source(steps, members=members, init_time=start, region=region, source=url).load()

    return Job(fetch, "marche")


@case("read_stations", days=3650, count=30, wide=False)
@case("read_stations, 10,000 in rows", days=30, count=10_000, wide=False)
@case("read_stations, 10,000 in columns", days=30, count=10_000, wide=True)
def read_stations(setting, days, count, wide):
    days, count = pd.date_range("1991", periods=setting.fixed(days, 10)), setting.long(count, 2)
    index = pd.MultiIndex.from_product([[f"s{i}" for i in range(count)], days])
    table = pd.DataFrame({"rain (mm)": np.arange(len(index)) % 97 / 10}, index)
    table = table.rename_axis(["station", "date"])
    table = table["rain (mm)"].unstack("station") if wide else table
    table.to_csv(path := setting.folder / "gauges.csv")
    return Job(xd.read_stations, path, options={"variable": "tp", "units": "mm"} if wide else {})


@case("to_hdf5")
def to_hdf5(setting):
    start = state(*((720, 1440) if setting.scale else (24, 48)))
    stamps = xr.date_range("2018", periods=setting.long(2, 1), freq="6h")
    data = start.isel(time=0, drop=True).expand_dims(time=stamps)
    return Job(xd.to_hdf5, data, (setting.folder / "2018.h5",))
