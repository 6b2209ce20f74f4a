import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import xdownscale as xd
from xdownscale.errors import GridError, InputError

RAIN = [[91.4, 102], [np.nan, 31.5]]


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "gauges.csv").write_bytes(text.encode(saved_as))
        return xd.read_stations(tmp_path / "gauges.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "date,007,B\n2023-05-16,91.4,102\n2023-05-17,,31.5\n",
        "\ufeffRain gauges;;\r\nExported 20/05/2023;;\r\n;;\r\n"
        "Data;007;B\r\n16/05/2023;91,4;102\r\n17/05/2023;-;31,5\r\nTotal;91,4;133,5",
        "date\t007\tB\n5/17/2023\tNA\t31.5\n\n5/16/2023\t91.4\t102\n",
        "007,B,Datum,Remarks\nmm,mm,,\n91.4,102,16.05.2023,checked\n,31.5,17.05.2023,\n",
        "year month day  007 B\n2023  5 16 91.4 102\n2023  5 17 NaN 31.5\n",
        ',007,B\n"May 16, 2023",91.4,102\n"May 17, 2023",,31.5\n',
        "station,date,rain\n007,20230516,91.4\nB,20230516,102\nB,20230517,31.5\nB,20230517,31.5\n",
    ],
)
def test_one_record_saved_in_many_ways(read, text):
    data = read(text, variable="tp", units="mm")
    assert_allclose(data.tp, RAIN)
    assert list(data.station.values) == ["007", "B"]
    assert (data.time[0], data.tp_end[0]) == (np.datetime64("2023-05-16"), 24)


def test_a_long_table_in_tenths_without_a_header(read):
    text = "X,20140101,TMIN,-43,W\nX,20140101,PRCP,84,W\n"
    text += "X,20140102,PRCP,0,W\nX,20140102,TMIN,-9999,W\n"
    columns = ["id", "date", "element", "value", "flag"]
    with pytest.raises(InputError, match="columns="):
        read(text)
    with pytest.raises(InputError, match="units="):
        read(text, columns=columns)
    data = read(text, columns=columns, units={"TMIN": "0.1 degC", "tp": "0.1 mm"}, missing=-9999)
    assert_allclose([data.t2m_min[:, 0], data.tp[:, 0]], [[268.85, np.nan], [8.4, 0]])


def test_what_the_title_rows_and_headings_say_is_used(read):
    text = (
        "LATITUDE:;-15,8\nLONGITUDE:;-47,9\nALTITUDE:;1160\nMissing value code = -99\n"
        "RR : Precipitation amount in 0.1 mm\nData;Hora;Température (°C);RR;note;\n"
        "2026/01/01;2300 UTC;18,5;12;ok;\n2026/01/01;2400 UTC;,8;-99;;\n"
    )
    with pytest.raises(InputError, match="encoding="):
        read(text, "latin-1")
    data = read(text, "latin-1", encoding="latin-1", names={"Température": "t2m"}).isel(station=0)
    assert_allclose([data.t2m, data.tp], [[291.65, 273.95], [1.2, np.nan]])
    assert (data.lat, data.lon, data.elevation) == (-15.8, -47.9, 1160)
    assert data.time[1] == np.datetime64("2026-01-02")


def test_local_times_become_utc(read):
    text = "time,tas\n,degC\n2023-05-16 02:00,1\n2023-05-16T02:00+01:00,2\n"
    data = read(text, timezone="Europe/Rome")
    assert data.time.dt.hour.values.tolist() == [0, 1]


def test_positions(read, tmp_path):
    text, places = "date,A,B\n2023-05-16,1,2\n", tmp_path / "places.csv"
    places.write_text("name;Latitude;Longitude;Altitude (ft)\nB;44,3;11,9;100\nA;44,1;12,2;0\n")
    data = read(text, variable="tp", units="mm", positions=places)
    assert_allclose([data.lat, data.elevation], [[44.1, 44.3], [0, 30.48]])
    with pytest.raises(GridError, match="'B'"):
        read(text, variable="tp", units="mm", positions={"A": (44, 12)})


def test_a_table_cut_off_inside_a_row_is_refused(read):
    with pytest.raises(InputError, match=r"Line 3 .* whole"):
        read("date,A,B\n2023-05-16,1,2\n2023-05-17,1", variable="tp", units="mm")


def test_a_dataframe():
    frame = pd.DataFrame(RAIN, pd.date_range("2023-05-16", periods=2), [7, 8])
    assert_allclose(xd.read_stations(frame, variable="tp", units="mm").tp, RAIN)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("01/02/2024;1\n02/02/2024;2", "date_format="),
        ("16/05/23;1\n17/05/23;2", "date_format="),
        ("45062;1\n45063;2", "Line 2 .* not a date"),
        ("2023-05-16;1\n2023-02-30;2", "Line 3 .* not a date"),
        ("2023-05-16;1.234\n2023-05-17;2", "decimal="),
        ("2023-05-16;1\n2023-05-17;trace", "Line 3 .*missing='trace'"),
        ("2023-05-16;1\n2023-05-16;2", "Line 3 .* second"),
        ("2023-05-16;1\n2023-05-17;2;5", "Line 3 .* 3 cells"),
        ("2023-05-16;1\n2023-05-17;-999", "missing="),
    ],
)
def test_what_is_ambiguous_is_named(read, rows, words):
    with pytest.raises(InputError, match=words):
        read(f"date;rain (mm)\n{rows}\n")
