"""The case studies' files are made from small stand-ins in each provider's own layout."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xdownscale as xd
from case_studies import cyclone_tracker, prepare
from tests.cyclones.storms import weather

DAYS = pd.to_datetime(["2002-02-27", "2002-02-28", "2002-03-01"])


@pytest.fixture
def prepared(tmp_path):
    """Prepare one set from the files in tmp_path, and open the results by their names."""

    def run(name):
        prepare.main([str(tmp_path), str(tmp_path / "data"), name])
        files = (tmp_path / "data").rglob("*.nc")
        return {file.stem: xd.standardize(xr.load_dataset(file)) for file in files}

    return run


@pytest.fixture
def heights(monkeypatch):
    def elevation(region, resolution):
        return field("elevation", 100.0, "m", lat=np.arange(33, 46.0), lon=np.arange(-11, 14.0))

    monkeypatch.setattr(xd.sources, "elevation", elevation)


def field(name, value, units, attrs=None, **axes):
    values = np.full([len(axis) for axis in axes.values()], value, "f4")
    return xr.Dataset({name: (list(axes), values, {"units": units, **(attrs or {})})}, axes)


def cmip(name, value, units, days, **axes):
    """A day is stamped at noon, between its bounds."""
    noons = days + pd.Timedelta("12h")
    data = field(name, value, units, {"cell_methods": "time: mean"}, time=noons, **axes)
    data["time_bnds"] = ("time", "bnds"), np.stack([days, days + pd.Timedelta("1D")], axis=1)
    data["time"].attrs["bounds"] = "time_bnds"
    data["time"].encoding = {"units": "days since 1850-01-01", "dtype": "f8"}
    return data


def test_canada(tmp_path, prepared):
    axes = {"location": ["Vancouver", "Kugluktuk", "Amos"]}
    axes["time"] = xr.date_range("1950", periods=3, calendar="noleap")
    where = {"lat": ("location", [49.1, 67.8, 48.8]), "lon": ("location", [-123.1, -115.1, -78.2])}
    files = {
        "ahccd_1950-2013.nc": [("tasmax", 10, "degC"), ("pr", 2, "mm day-1")],
        "CanESM2_1950-2100.nc": [("tasmax", 283.15, "K"), ("pr", 2 / 86400, "kg m-2 s-1")],
    }
    for file, fields in files.items():
        data = xr.merge([field(*one, **axes) for one in fields])
        data.assign_coords(where).to_netcdf(tmp_path / file)
    found = prepared("canada")
    for name in ("ahccd_canada", "canesm2_hist_rcp85_canada"):
        np.testing.assert_allclose(found[name]["tp"], np.full((3, 2), 2), rtol=1e-6)
        np.testing.assert_allclose(found[name]["t2m_max"], 283.15)


def test_eraclito(tmp_path, prepared, heights):
    """Cell 01469 has its centre at 44.1375 N, 11.4033 E, and 01429 lies to its west."""
    with pytest.raises(SystemExit, match="none of Arpae's files"):
        prepared("eraclito")
    for cell, rain in {"01469": 50, "01429": 20, "01467": 5}.items():
        rows = [f"2023-05-{day},10.0,14.0,{rain}" for day in (22, 23, 24)]
        with zipfile.ZipFile(tmp_path / f"{cell}_2023.zip", "w") as archive:
            text = "\n".join(["PragaDate,DAILY_TMIN,DAILY_TMAX,DAILY_PREC", *rows])
            archive.writestr(f"{cell}_2023_d.csv", text)
    found = prepared("eraclito")["eraclito_emiliaromagna_daily"]
    np.testing.assert_allclose(found["tp"], [[[20, 50], [np.nan, np.nan], [np.nan, 5]]] * 2)
    np.testing.assert_allclose([found["lat"][0], found["lon"][1]], [44.1375, 11.4033], atol=1e-4)
    np.testing.assert_allclose(found["t2m"][:, 0], 285.15)
    np.testing.assert_allclose(found["elevation"], 100)


def test_ncep(tmp_path, prepared):
    regular = {"lat": np.arange(50, 29, -2.5), "lon": np.arange(0, 360, 2.5)}
    gaussian = {"lat": np.arange(50.5, 29, -1.9), "lon": np.arange(0, 360, 1.875)}
    upper = {"level": ("level", [1000.0, 925, 850, 700, 600, 500], {"units": "millibar"})}
    files = {
        "air": (270, "degK", {"level": range(6)} | regular),
        "shum": (0.002, "kg/kg", {"level": range(6)} | regular),
        "hgt": (1000, "m", {"level": range(6)} | regular),
        "slp": (101000, "Pascals", regular),
        "air.2m.gauss": (280, "degK", gaussian),
        "prate.sfc.gauss": (3 / 86400, "Kg/m^2/s", gaussian),
    }
    attrs = {"dataset": "NCEP Reanalysis Daily Averages", "long_name": "mean Daily value"}
    for file, (value, units, axes) in files.items():
        data = field(file.partition(".")[0], value, units, attrs, time=DAYS, **axes)
        data.assign_coords(upper if "level" in axes else {}).to_netcdf(tmp_path / f"{file}.2002.nc")
    found = prepared("ncep")
    winter = found["ncep_iberia_3lev_djf"]
    assert dict(winter.sizes) == {"time": 2, "level": 3, "lat": 6, "lon": 9}
    expected = {"t": 270, "q": 0.002, "z": 9806.65, "msl": 101000, "t2m": 280, "tp": 3}
    for name, value in expected.items():
        np.testing.assert_allclose(winter[name], value, rtol=1e-5)
    assert "time: mean" in winter["msl"].attrs["cell_methods"]  # or CMIP's days would be refused
    assert found["ncep_iberia_djf"]["t"].shape == (2, 1, 5, 7)
    assert found["ncep_psl_natlantic_daily_2001_2010"]["lon"].values[[0, -1]].tolist() == [-70, 10]


def test_ghcn(tmp_path, prepared):
    header = "STATION DATE LATITUDE LONGITUDE ELEVATION NAME PRCP PRCP_ATTRIBUTES SNWD "
    header += "SNWD_ATTRIBUTES TMAX TMAX_ATTRIBUTES TMIN TMIN_ATTRIBUTES"
    days = {"1978-12-31": ",,E", "1979-01-01": "T,,E", "1979-01-02": ",O,E"}
    for k, name in enumerate(prepare.GHCN_STATIONS):
        rows = [
            f'"{name}","{day}","4{k}.5","-4.0","700.0","A PLACE, SP","   25","{flags}",,,'
            '"  105",",,E","  -12",",,E"'
            for day, flags in days.items()
        ]
        (tmp_path / f"{name}.csv").write_text("\n".join([header.replace(" ", ","), *rows]))
    found = prepared("ghcn")["gsn_iberia_1979_2012"]
    np.testing.assert_allclose(found["tp"], [[2.5] * 6, [np.nan] * 6])
    np.testing.assert_allclose(found["t2m_max"], 283.65)
    np.testing.assert_allclose(found["lat"], 40.5 + np.arange(6))


def test_eobs(tmp_path, prepared):
    axes = {"time": pd.date_range("2000-02-28", periods=3)}
    axes |= {"latitude": np.arange(33.125, 46, 0.25), "longitude": np.arange(-11.125, 6, 0.25)}
    rain = {"standard_name": "thickness_of_rainfall_amount", "long_name": "rainfall"}
    for data in (field("rr", 4, "mm", rain, **axes), field("tg", 5, "Celsius", **axes)):
        data.to_netcdf(tmp_path / f"{next(iter(data))}_ens_mean_0.25deg_reg_v31.0e.nc")
    found = prepared("eobs")
    np.testing.assert_allclose(found["eobs_iberia_025_djf"]["t2m"], 278.15)
    half = found["eobs_iberia_050_djf"]
    np.testing.assert_allclose(half["tp"], np.full((2, 19, 29), 4), rtol=1e-6)
    np.testing.assert_allclose([half["lat"][0], half["lon"][0]], [35.25, -9.75])


def test_value(tmp_path, prepared):
    ids = ["000013", *prepare.VALUE_STATIONS]
    stations = [f"{name}, A PLACE, -3.5, {36 + k}, 600, ECA&D" for k, name in enumerate(ids)]
    tables = {"stations": ["station_id, name, longitude, latitude, altitude, source", *stations]}
    for name, value in {"precip": "1.5", "tmean": "-2"}.items():
        rows = [f"{day:%Y%m%d},NaN," + ",".join([value] * 11) for day in DAYS]
        tables[name] = [",".join(f'"{x}"' for x in ("YYYYMMDD", *ids)), *rows]
    for file in ("VALUE_ECA_86_v2", "VALUE_53_ECAD_Germany_v1"):
        with zipfile.ZipFile(tmp_path / f"{file}.zip", "w") as archive:
            for name, lines in tables.items():
                archive.writestr(f"__MACOSX/{file}/._{name}.txt", "")
                archive.writestr(f"{file}/{name}.txt", "\n".join(lines))
    found = prepared("value")
    np.testing.assert_allclose(found["value_iberia_djf"]["tp"], np.full((2, 11), 1.5))
    np.testing.assert_allclose(found["value_iberia_djf"]["lat"], 37 + np.arange(11))
    np.testing.assert_allclose(found["value_germany_1979_2008"]["t2m"][0], [np.nan] + [271.15] * 11)


def test_cnrm(tmp_path, prepared):
    grid = {"lat": 32.918 + 1.4008 * np.arange(10), "lon": np.arange(256) * 360 / 256}
    fields = {"tas": (280, "K"), "pr": (2 / 86400, "kg m-2 s-1"), "psl": (101000, "Pa")}
    fields |= {"ta": (270, "K"), "hus": (0.002, "1")}
    for run, days in {"historical": DAYS, "rcp85": pd.date_range("2100-02-27", periods=3)}.items():
        for name, (value, units) in fields.items():
            levels = {"plev": [100000.0, 85000.0]} if name in ("ta", "hus") else {}
            data = cmip(name, value, units, days, **levels, **grid)
            if levels:
                data["plev"].attrs["units"] = "Pa"
            data.to_netcdf(tmp_path / f"{name}_day_CNRM-CM5_{run}_r1i1p1_{days[0]:%Y%m%d}.nc")
    found = prepared("cnrm")
    assert found["cnrm_cm5_historical_iberia_djf"]["t"].shape == (2, 1, 8, 11)
    np.testing.assert_allclose(found["cnrm_cm5_rcp85_iberia_djf"]["tp"][:, 0, 0], [2, 2], rtol=1e-6)


def test_germany(tmp_path, prepared):
    grid = {"lat": 46.901 + 1.2676 * np.arange(6), "lon": np.arange(0, 20, 2.5)}
    for run, start in {"historical": "1978-12-31", "ssp585": "2049-12-31"}.items():
        data = cmip("tas", 275, "K", pd.date_range(start, periods=3), **grid)
        data.to_netcdf(tmp_path / f"tas_day_IPSL-CM6A-LR_{run}_r1i1p1f1_gr_{start[:4]}.nc")
    box = {"latitude": np.arange(52, 47.9, -0.25), "longitude": np.arange(8, 12.1, 0.25)}
    field("t2m", 274, "K", valid_time=DAYS, **box).to_netcdf(tmp_path / "era5_germany_2002.nc")
    found = prepared("germany")
    np.testing.assert_allclose(found["ipsl_cm6a_ssp585_germany_tas"]["t2m"], [[[275]] * 4] * 2)
    era5 = found["era5_germany_tas_1979_2015"]
    np.testing.assert_allclose(era5["t2m_end"] - era5["t2m_start"], 24)


def test_terrain(prepared, heights):
    np.testing.assert_allclose(prepared("terrain")["global_dem_5arcmin"]["elevation"], 100)


def test_cyclones_and_the_study_that_reads_them(tmp_path, prepared, monkeypatch):
    grid = xr.Dataset(coords={"lat": np.arange(5, 25.1, 0.5), "lon": np.arange(80, 100.1, 0.5)})
    era5 = weather(grid, ([14, 15, 16], 88, 4000), start="2023-05-12")
    monkeypatch.setattr(xd.sources, "era5", lambda *when, **what: era5)
    monkeypatch.setattr(prepare, "STORMS", {"mocha_2023": prepare.STORMS["mocha_2023"]})
    fixes = {"lat": [14.0, 15, 16], "lon": [88.0] * 3, "wmo_pres": [950.0] * 3}
    fixes |= {"nature": [b"TS"] * 3, "iso_time": era5.indexes["time"].astype(str).to_numpy("S")}
    storm = {"sid": b"2023129N08091", "name": b"MOCHA", "track_type": b"main"}
    best = {name: (("storm", "date_time"), [values]) for name, values in fixes.items()}
    best |= {name: ("storm", [value]) for name, value in storm.items()}
    xr.Dataset(best).to_netcdf(tmp_path / "IBTrACS.ALL.v04r01.nc")
    prepared("cyclones")
    found = cyclone_tracker.main([str(tmp_path / "data/cyclones")]).loc["era5_mocha_2023.nc"]
    assert found[["tracks", "fixes", "followed"]].tolist() == [1, 3, 3]
    assert found["median km"] < 2
