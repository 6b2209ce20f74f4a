"""The table, CSV, GeoJSON and CAP."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from lxml import etree

import xdownscale as xd
from tests.alerts.receivers import SCHEMA, read, texts
from tests.verification.builders import field, runs
from xdownscale import errors, to_csv, to_geojson, warning_table

RULE = xd.Rule("tp", above={"yellow": 30, "red": 90}, min_area=0.1)
SCRIPT, FORMULA = "<script>alert(1)</script>", "=SUM(A1)"


@pytest.fixture(scope="module")
def warnings():
    data = field(np.multiply.outer([0, 40, 100, 120, 0], np.ones((4, 10))))
    holed = shapely.box(10.1, -0.15, 10.4, 0.15) - shapely.box(10.2, -0.05, 10.3, 0.05)
    regions = {SCRIPT: holed | shapely.box(10.6, 0, 10.7, 0.1), FORMULA: (50, 1, 51, 2)}
    return xd.warn(data, RULE, regions=regions)


def test_table(warnings):
    table = warning_table(warnings)
    assert table["level"].tolist() == ["none", "yellow", "red", "none", "unknown"]
    red = table.iloc[2]
    assert red[["region", "peak", "units", "area", "coverage"]].tolist() == [
        SCRIPT,
        120,
        "mm",
        1,
        1,
    ]
    assert red[["onset", "end"]].tolist() == [pd.Timestamp(f"2023-05-16T0{h}") for h in (2, 4)]


def test_a_selection_or_a_saved_result_can_be_listed(warnings, tmp_path):
    one = warning_table(warnings.isel(rule=0, region=0, time=2))
    assert one[["region", "level", "peak"]].values.tolist() == [[SCRIPT, "red", 100]]
    warnings.to_netcdf(tmp_path / "w.nc")
    saved = xr.load_dataset(tmp_path / "w.nc")
    pd.testing.assert_frame_equal(warning_table(saved), warning_table(warnings), check_dtype=False)


@pytest.mark.parametrize("name", [FORMULA, "+1", "-1", "@x", " =1", "\t=1", "\r=1"])
def test_a_formula_stays_text_in_csv(warnings, tmp_path, name):
    path = to_csv(warnings.assign_coords(region=[SCRIPT, name], rule=[name]), tmp_path / "w.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["region"], rows[-1]["region"], rows[0]["rule"]) == (SCRIPT, *[f"'{name}"] * 2)
    assert (rows[2]["onset"], float(rows[2]["peak"])) == ("2023-05-16T02:00:00+00:00", 120)


def test_a_formula_stays_text_when_a_table_is_saved(warnings):
    table = warning_table(warnings)
    assert f"'{FORMULA}" in table[table["level"] == "unknown"].to_csv()
    assert f"'{FORMULA}" in table.set_index(["region", "rule"]).to_csv()
    assert table["region"].iloc[-1] == FORMULA


def test_geojson(warnings, tmp_path):
    text = to_geojson(warnings, tmp_path / "w.geojson").read_text()
    assert "<" not in text
    assert "NaN" not in text
    first, second = json.loads(text)["features"]
    found = [(one["properties"]["region"], one["properties"]["level"]) for one in (first, second)]
    assert found == [(SCRIPT, "red"), (FORMULA, "unknown")]
    shape = shapely.geometry.shape(first["geometry"])
    assert shape.area == pytest.approx(0.09)
    assert shape.bounds == (10.1, -0.15, 10.7, 0.15)
    assert all(part.exterior.is_ccw for part in shape.geoms)


def test_outlines_are_cut_at_the_antimeridian(tmp_path):
    data = field(np.full((2, 4, 4), 100), lon=[178.5, 179.5, 180.5, 181.5])
    warned = xd.warn(data, RULE, regions={"Fiji": (179, -0.1, -179, 0.1)})
    (feature,) = json.loads(to_geojson(warned, tmp_path / "w.json").read_text())["features"]
    parts = shapely.geometry.shape(feature["geometry"]).geoms
    assert sorted(part.bounds[::2] for part in parts) == [(-180, -179), (179, 180)]


def test_cap(warnings, tmp_path):
    paths = xd.to_cap(warnings, tmp_path / "cap", sent="2023-05-16T01:30+02:00")
    yellow, red, unknown = trees = [read(path) for path in paths]
    assert [texts(tree, "severity") for tree in trees] == [["Moderate"], ["Extreme"], ["Unknown"]]
    assert len({texts(tree, "identifier")[0] for tree in trees}) == 3
    assert texts(red, "status") == ["Test"]
    assert texts(red, "sent") == ["2023-05-15T23:30:00-00:00"]
    assert texts(red, "onset") == ["2023-05-16T02:00:00-00:00"]
    assert texts(red, "expires") == ["2023-05-16T04:00:00-00:00"]
    assert texts(red, "urgency") == ["Future"]
    assert (texts(yellow, "areaDesc"), texts(unknown, "areaDesc")) == ([SCRIPT], [FORMULA])
    assert not texts(yellow, "script")
    ring = [tuple(map(float, pair.split(","))) for pair in texts(unknown, "polygon")[0].split()]
    assert ring[0] == ring[-1]
    assert set(ring) == {(1, 50), (1, 51), (2, 50), (2, 51)}
    assert len(texts(red, "polygon")) == 2


def test_the_schema_does_refuse(warnings, tmp_path):
    text = xd.to_cap(warnings, tmp_path)[0].read_bytes()
    assert not SCHEMA.validate(etree.fromstring(text.replace(b"-00:00<", b"Z<")))


def test_one_message_with_odd_characters(warnings, tmp_path):
    odd = warnings.assign_coords(region=["Forlì\x07 & ]]>", "b"])
    options = {"status": "Actual", "sender": "duty@example.org", "unknown": False}
    options["sent"] = "2023-05-16"
    (path,) = xd.to_cap(odd, tmp_path / "all.xml", **options)
    assert texts(read(path), "areaDesc") == ["Forlì\ufffd & ]]>"] * 2
    assert texts(read(path), "status") == ["Actual"]


def test_no_warning_gives_no_message(warnings, tmp_path):
    calm = warnings.isel(region=[0], time=[0])
    assert xd.to_cap(calm, tmp_path / "cap") == []
    assert not texts(read(xd.to_cap(calm, tmp_path / "calm.xml")[0]), "info")


def test_stations_are_points(tmp_path):
    coords = {"station": ["Pico"], "lat": ("station", [38.5]), "lon": ("station", [331.5])}
    coords["time"] = xr.date_range("2023-05-16", periods=2)
    gauges = xr.DataArray([[0.0], [95]], coords, ("time", "station"), "tp", {"units": "mm"})
    (path,) = xd.to_cap(xd.warn(gauges, RULE), tmp_path)
    assert texts(read(path), "circle") == ["38.50000,-28.50000 5"]
    (path,) = xd.to_cap(xd.warn(gauges, RULE), tmp_path, radius="1500 m")
    assert texts(read(path), "circle") == ["38.50000,-28.50000 1.5"]


def test_refusals(warnings, tmp_path):
    for options, message in (
        ({"status": "actual"}, "Did you mean 'Actual'"),
        ({"status": "Actual"}, "sender="),
        ({"sender": "a b"}, "without spaces"),
        ({"sent": "soon"}, "not a time"),
    ):
        with pytest.raises(errors.InputError, match=message):
            xd.to_cap(warnings, tmp_path, **options)
    data = field(np.zeros((5, 2, 2)))
    with pytest.raises(errors.InputError, match="regions="):
        warning_table(xd.warn(data, RULE))
    several = xd.warn(runs(data, [0, 1], 2), RULE, regions={"a": (10, -0.1, 10.2, 0.1)})
    assert len(warning_table(several)) == 2
    with pytest.raises(errors.InputError, match="init_time"):
        xd.to_cap(several, tmp_path)
    assert not list(tmp_path.glob("*.xml"))


def test_a_warning_on_each_catchments_mean_is_exported_with_its_outline(tmp_path):
    data = field(np.where(np.arange(10) == 0, 200.0, 0) * np.ones((2, 4, 1)))
    basins = {"east": (10.5, -0.2, 11, 0.2), "west": (10, -0.2, 10.5, 0.2)}
    means = data.ews.aggregate(basins).sel(region=["west", "east"])
    issued = means.ews.warn(RULE, regions=basins)
    features = json.loads(to_geojson(issued, tmp_path / "x.geojson").read_text())["features"]
    # One column of five has 200 mm, which is red by cell but 40 mm as a mean.
    assert [one["properties"]["level"] for one in features] == ["yellow", "none"]
    assert shapely.geometry.shape(features[0]["geometry"]).bounds == basins["west"]
    assert len(xd.to_cap(issued, tmp_path / "cap")) == 1
    with pytest.raises(errors.InputError, match="same regions= as aggregate"):
        to_geojson(means.ews.warn(RULE), tmp_path / "x.geojson")
    with pytest.raises(errors.InputError, match="series for 'west'"):
        means.ews.warn(RULE, regions={"east": basins["east"]})


def test_rules_of_one_hazard_keep_their_labels_in_any_order():
    data = xd.load_sample("north-italy-gfs")
    gust, speed = (xd.Rule(name, above={"red": "90 km/h"}) for name in ("gust", "si10"))
    assert xd.warn(data, [gust, speed])["rule"].values.tolist() == ["wind (gust)", "wind (si10)"]
    labels = xd.warn(data, [speed, gust, gust])["rule"].values.tolist()
    assert labels == ["wind (si10)", "wind (gust)", "wind (gust) (rule 3)"]
