import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import xdownscale as xd
from xdownscale.errors import GridError, InputError, TooLargeError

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


KNMI = "STN,YYYYMMDD,   TG,   SP,   RH\n260,20230516,  123,   45,   84\n"
TENTHS = {"TG": "0.1 degC", "RH": "0.1 mm"}


@pytest.mark.parametrize(
    ("text", "names", "units", "kept"),
    [
        (KNMI, {"SP": "sunshine"}, {}, "sunshine"),
        (KNMI, {"SP": "sunshine"}, {"sunshine": "%"}, "sunshine"),
        (KNMI, {}, {"SP": "%"}, "SP_column"),
        (KNMI.replace("SP", "PR (hPa)"), {}, {}, "PR_column"),
        (KNMI.replace("SP", "T500 (mm)"), {}, {}, "T500_column"),
    ],
)
def test_a_heading_that_only_looks_like_a_quantity(read, text, names, units, kept):
    data = xd.standardize(read(text, names={"RH": "tp"} | names, units=TENTHS | units))
    assert {name: array.item() for name, array in data.items()} == pytest.approx(
        {"t2m": 285.45, "tp": 8.4, kept: 45}
    )


def test_a_heading_without_units_is_asked_about(read):
    with pytest.raises(InputError, match=r"'SP' has no units.*another name with names="):
        read(KNMI, names={"RH": "tp"}, units=TENTHS)
    with pytest.raises(InputError, match="cannot be"):
        read(KNMI, names={"RH": "tp", "SP": "sp"}, units=TENTHS | {"SP": "%"})


def test_knmis_daily_table(odd_file):
    path = odd_file("etmgeg_260.txt")
    units = TENTHS | {"TN": "0.1 degC", "TX": "0.1 degC", "SP": "%"}
    data = xd.read_stations(path, names={"RH": "tp"}, units=units)
    assert_allclose(data.tp.sum(), pd.read_csv(path, skipinitialspace=True).RH.clip(0).sum() / 10)


def test_no_gauge_is_dropped_for_its_words_or_its_name(read):
    text = "date,Alt,B,Notes\n2023-05-16,1,offline,checked\n2023-05-17,2,offline,\n"
    with pytest.raises(InputError, match=r"Line 2 .* under 'B'.*missing='offline'"):
        read(text, variable="tp", units="mm")
    data = read(text, variable="tp", units="mm", missing="offline")
    assert list(data.station.values) == ["Alt", "B"]
    assert_allclose(data.tp, [[1, np.nan], [2, np.nan]])


def test_a_column_of_numbers_is_not_left_out_silently(read):
    text = "date,rain (mm),stage\n2023-05-16,1,2\n2023-05-17,1,offline\n2023-05-18,1,3\n"
    with pytest.warns(UserWarning, match="'stage' is left out.*missing='offline'"):
        read(text)
    assert_allclose(read(text, missing="offline").stage[:, 0], [2, np.nan, 3])


@pytest.mark.parametrize(
    ("text", "positions"),
    [
        ("date,lat,lon,elevation (ft),rain (mm)\n2023-05-16,44,11,-999.9,1\n", None),
        ("Lat: 44\nLon: 11\nElevation: -999.9\ndate,rain (mm)\n" + "2023-05-16,1\n" * 3, None),
        ("date,rain (mm)\n2023-05-16,1\n", (44, 11, -999.9)),
    ],
)
def test_a_code_for_no_data_applies_to_heights(read, text, positions):
    data = read(text, positions=positions, missing=-999.9)
    assert_allclose([data.lat, data.elevation], [[44], [np.nan]])


def test_a_wide_table_is_the_long_one(read):
    days = pd.date_range("2023-05-16", periods=3, name="date")
    names = pd.Index([f"s{number}" for number in range(2000)], name="station")
    frame = pd.DataFrame(np.arange(6000).reshape(3, -1) % 997 / 10, days, names)
    for text in (frame.to_csv(), frame.stack().rename("rain").to_csv()):
        data = read(text, variable="tp", units="mm")
        assert list(data.station.values) == list(names)
        assert_allclose(data.tp, frame)


def test_stations_that_share_no_times_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("xdownscale.checks.memory_limit", lambda: 1e8)
    stamps = pd.date_range("2023", periods=5000, freq="s")
    with pytest.raises(TooLargeError, match="round the times"):
        xd.read_stations(pd.DataFrame({"station": range(5000), "time": stamps, "rain (mm)": 1}))


def test_an_accent_typed_in_two_ways_is_one_station(read):
    data = read("station,date,rain (mm)\nForl\u00ec,2023-05-16,1\nForli\u0300,2023-05-17,2\n")
    assert_allclose(data.tp, [[1], [2]])


def test_hourly_totals_in_india_end_at_their_stamps(read):
    text = "time,rain (mm)\n2023-07-01 09:00,4\n2023-07-01 10:00,2\n2023-07-01 11:00,0\n"
    data = read(text, timezone="Asia/Kolkata")
    assert data.time[0] == np.datetime64("2023-07-01T03:30")
    assert (data.tp_start[0], data.tp_end[0]) == (-1, 0)


def test_a_quotation_that_never_ends_is_refused(read):
    with pytest.raises(InputError, match="quotation"):
        read('date,rain (mm),note\n2023-05-16,4,"wet\n2023-05-17,2,\n')


def test_a_frame_keeps_each_columns_own_numbers():
    columns = {"a": np.float32([0.1, np.nan]), "b": [1, 2], "c": pd.array([None, 3], "Int64")}
    frame = pd.DataFrame(columns, pd.date_range("2023-05-16 02:00", periods=2, tz="Europe/Rome"))
    data = xd.read_stations(frame, variable="tp", units="mm")
    np.testing.assert_array_equal(data.tp, [[0.1, 1, np.nan], [np.nan, 2, 3]])
    assert data.time[0] == np.datetime64("2023-05-16T00")


def test_noaas_daily_file_opens_as_it_is(read):
    head = (
        "STATION,DATE,LATITUDE,LONGITUDE,ELEVATION,NAME,PRCP,PRCP_ATTRIBUTES,TAVG,TAVG_ATTRIBUTES\n"
    )
    row = '"X1","2020-01-0{}","40.7","-73.9","42.7","PARK, NY US","{}","{}","  -15","H,,S"\n'
    text = head + row.format(1, "   25", ",,W,2400") + row.format(2, " 9000", ",G,W,2400")
    data = read(text)
    assert_allclose([data.tp[:, 0], data.t2m[:, 0]], [[2.5, np.nan], [271.65] * 2])
    with pytest.raises(InputError, match="has no units"):  # an export, in inches or in mm
        read(text.replace("   25", "0.10"))
