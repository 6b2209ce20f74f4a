"""Real files as users get them, against values worked out from their stored numbers."""

import json

import numpy as np
import pytest
import xarray as xr

import xdownscale as xd
from xdownscale.errors import InputError

# Files that cannot say, with the option that their error must name, and the full options.
ASKS = {
    "chirps_daily_bands.tif": (
        "dates=",
        {"dates": ("1983-01-01", "1D"), "names": {"band_data": "tp"}, "units": "mm/day"},
    ),
    "mswep_resaved_no_units.nc": (
        "units=",
        {"units": "mm", "accumulation": "next 3h", "missing": -9999},
    ),
    "wrfout_katrina_moving_nest.nc": ("time=", {"time": "2005-08-28T21"}),
    "ghcnd_USW00094728_long.csv": (
        "units=",
        {"units": {"TMIN": "0.1 degC", "TMAX": "0.1 degC", "PRCP": "0.1 mm"}},
    ),
    "inmet_brasilia_hourly.csv": (
        "encoding=",
        {"encoding": "latin-1", "names": {"TEMPERATURA DO AR - BULBO SECO, HORARIA": "t2m"}},
    ),
}
NAMES = {
    **dict.fromkeys(["2t", "tas", "T2", "dry-bulb temperature"], "t2m"),
    **dict.fromkeys(["pr", "rr", "RR", "PRCP", "precipitation", "RAINC+RAINNC"], "tp"),
    **dict.fromkeys(["tasmin", "TMIN"], "t2m_min"),
    "tx": "t2m_max",
    "gh": "z",
    "wind speed": "VENTO, VELOCIDADE HORARIA",
}


def value(data, check):
    name = NAMES.get(check["variable"], check["variable"])
    array = data["elevation" if name == "z" and "z" not in data else name]
    stamp = check["time"]
    if hours := int(check.get("window", "0").split()[0]):
        if hours == 24 and "time" in array.dims:
            array, stamp = (
                xd.accumulate(array, "1D"),
                str(np.datetime64(stamp) - np.timedelta64(1, "D")),
            )
        assert np.isin(hours, array.tp_end - array.tp_start)
    array = xd.convert(array, units=check["units"])
    if "lead_time" in array.dims:
        array = array.swap_dims(lead_time="valid_time").rename(valid_time="time")
    if "time" in array.dims:
        array = array.sel(time=stamp)
    array = array.sel(
        {
            dim: check[key]
            for dim, key in (("level", "level_hPa"), ("member", "member"))
            if key in check
        }
    )
    if check["lat"] is not None:
        distance = np.hypot(array.lat - check["lat"], (array.lon - check["lon"] + 180) % 360 - 180)
        assert distance.min() < 2e-4
        array = array.isel(distance.argmin(...))
    return array.values.item()


def mismatches(folder, read):
    """How many values were checked, and those that are wrong."""
    count, wrong = 0, []
    for file, entry in json.loads((folder / "expected.json").read_text()).items():
        if (data := read(folder / file)) is None:
            continue
        for check in entry["checks"]:
            if check.get("expver") == 1 and check["value"] is None:
                continue  # the two versions are joined, and the other has this month
            found, count = value(data, check), count + 1
            if not np.isclose(
                found,
                np.nan if check["value"] is None else check["value"],
                rtol=1e-4,
                equal_nan=True,
            ):
                wrong.append((file, check, found))
    return count, wrong


def test_every_expected_value(data_dir):
    def read(path):
        reader = xd.read_stations if path.suffix in (".csv", ".txt") else xd.open_dataset
        if path.name not in ASKS:
            return reader(path)
        option, options = ASKS[path.name]
        with pytest.raises(InputError, match=option):
            reader(path)
        return reader(path, **options)

    count, wrong = mismatches(data_dir / "delivered", read)
    assert count >= 46
    assert not wrong


def test_plain_xarray_gives_the_same(data_dir):
    def read(path):
        if path.name in ASKS or path.suffix in (".csv", ".txt") or "zip" in path.name:
            return None
        options = {"group": "Grid"} if path.suffix == ".HDF5" else {}
        if "grib" in path.suffix:
            options = {"indexpath": "", "ignore_keys": ["edition"], "decode_timedelta": True}
        data = xd.standardize(xr.open_dataset(path, **options))
        axis = "lead_time" if "lead_time" in data.coords else "time"
        if axis in data.coords and axis not in data.dims:
            along = [key for key in data.coords if key.endswith(("_start", "_end", "valid_time"))]
            data = data.reset_coords(along).expand_dims(axis).set_coords(along)
        return data

    count, wrong = mismatches(data_dir / "delivered", read)
    assert count >= 35
    assert not wrong


def test_undeclared_no_data_is_refused(data_dir):
    with pytest.raises(InputError, match="missing=-9999"):
        xd.open_dataset(data_dir / "delivered/mswep_resaved_no_units.nc", units="mm").load()
