import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xdownscale import read_ibtracs
from xdownscale.errors import InputError

CSV = """\
SID,SEASON,BASIN,NAME,ISO_TIME,NATURE,LAT,LON,WMO_WIND,WMO_PRES,TRACK_TYPE,USA_WIND,USA_PRES
 ,Year, , , , ,degrees_north,degrees_east,kts,mb, ,kts,mb
2023001N10179,2023,WP,ANN:BEA,2023-01-01 00:00:00,TS,10.0,179.5,100,950,main,120,940
2023001N10179,2023,EP,ANN:BEA,2023-01-01 03:00:00,TS,10.5,-179.5, , ,main,121,939
2023001N11179,2023,WP,ANN,2023-01-01 00:00:00,TS,11.0,179.0, , ,spur-merge, ,
2023002N20300,2023,NA,NAN,2023-01-02 00:00:00,DS,20.0,-60.0, , ,PROVISIONAL,30,1005
"""


@pytest.fixture
def csv(tmp_path):
    (tmp_path / "ibtracs.csv").write_text(CSV)
    return tmp_path / "ibtracs.csv"


def test_csv(csv):
    best = read_ibtracs(csv)
    assert best["name"].values.tolist() == ["ANN:BEA", "NAN"]
    assert best["agency"].values.tolist() == ["wmo", "usa"]
    np.testing.assert_array_equal(best["lon"], [[179.5, 180.5], [-60, np.nan]])
    np.testing.assert_array_equal(best["msl"], [[95000, np.nan], [100500, np.nan]])
    assert best["wind"][0, 0] == pytest.approx(51.444, abs=1e-3)
    assert best["time"][0, 1] == np.datetime64("2023-01-01T03")
    chosen = read_ibtracs(csv, storms="bea", agency="USA")
    assert chosen["msl"].values.tolist() == [[94000, 93900]]


def test_netcdf_equals_csv(csv, tmp_path):
    dims, nan = ("storm", "date_time"), np.nan
    stamps = [["2023-01-01 00:00:00", "2023-01-01 03:00:00", ""], ["2023-01-02 00:00:00", "", ""]]
    numbers = {
        "lat": [[10, 10.5, nan], [20, nan, nan]],
        "lon": [[179.5, 180.5, nan], [-60, nan, nan]],
        "wmo_wind": [[100, nan, nan], [nan] * 3],
        "wmo_pres": [[950, nan, nan], [nan] * 3],
        "usa_wind": [[120, 121, nan], [30, nan, nan]],
        "usa_pres": [[940, 939, nan], [1005, nan, nan]],
    }
    file = xr.Dataset({name: (dims, np.float32(values)) for name, values in numbers.items()})
    file["iso_time"] = dims, np.array(stamps, "S")
    file["nature"] = dims, np.array([["TS", "TS", ""], ["DS", "", ""]], "S")
    file["sid"] = "storm", np.array(["2023001N10179", "2023002N20300"], "S")
    file["name"] = "storm", np.array(["ANN:BEA", "NAN"], "S")
    file["track_type"] = "storm", np.array(["main", "PROVISIONAL"], "S")
    file.to_netcdf(tmp_path / "ibtracs.nc")
    best = read_ibtracs(tmp_path / "ibtracs.nc")
    xr.testing.assert_identical(best, read_ibtracs(csv))
    xr.testing.assert_identical(read_ibtracs(tmp_path / "ibtracs.*"), best)
    best.to_netcdf(tmp_path / "saved.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "saved.nc"), best)


def test_faults_are_named(csv, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'ANN'"):
        read_ibtracs(csv, storms="Anne")
    with pytest.raises(InputError, match="Choose from: usa, wmo"):
        read_ibtracs(csv, agency="tokyo")
    for content, words in ((b"a,b\n1,2\n", "lacks sid"), (b"\x89HDF\r\n", "cannot be read")):
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(InputError, match=words):
            read_ibtracs(tmp_path / "other")


def test_noaas_own_files(data_dir):
    folder = data_dir / "cyclones"
    mocha = read_ibtracs(folder / "IBTrACS_v04r01_2022_2025.nc", storms="Mocha").isel(storm=0)
    tidy = pd.read_csv(folder / "best_tracks_tidy.csv", parse_dates=["time"])
    tidy = tidy[tidy["name"] == "MOCHA"]
    np.testing.assert_array_equal(mocha["time"], tidy["time"])
    np.testing.assert_allclose(mocha["lon"], tidy["lon"], atol=0.01)
    np.testing.assert_allclose(mocha["msl"], 100 * tidy["wmo_pres_hPa"])
    active = read_ibtracs(folder / "ibtracs.ACTIVE.list.v04r01.csv")
    rows = (folder / "ibtracs.ACTIVE.list.v04r01.csv").read_text().splitlines()[2:]
    assert active["lat"].count() == sum("spur" not in row for row in rows)
    assert active["msl"].sel(storm="2025240N11251")[0] == 101000
