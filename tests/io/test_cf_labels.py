"""Labels and time axes as CDO, the IRI's library, CORDEX and others write them."""

import bz2
import gzip

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xdownscale as xd
from xdownscale.errors import InputError, IntervalError

DAYS, MONTHS = np.arange(3.0), np.array([0.0, 31, 59, 90])
SINCE = {"units": "days since 2001-01-01"}


@pytest.fixture
def write(tmp_path):
    def write(name, value, attrs, stamps=DAYS, *, axis="time", labels=SINCE, bounds=None):
        data = xr.Dataset({name: (axis, np.full(len(stamps), value, float), attrs)})
        data = data.assign_coords({axis: (axis, stamps, labels)})
        if bounds is not None:
            data["edges"] = (axis, "nv"), np.transpose(bounds)
            data[axis].attrs["bounds"] = "edges"
        data.to_netcdf(tmp_path / "file.nc")
        return tmp_path / "file.nc"

    return write


@pytest.mark.parametrize(
    ("name", "methods", "expected"),
    [
        ("tas", "time: standard_deviation", "tas_standard_deviation"),
        ("tas", "Time: Max", "t2m_max"),
        ("tasmax", "time: mean within hours time: maximum over hours", "t2m_max"),
        ("tasmax", "time: maximum within days time: minimum", "tasmax_minimum_of_maximum"),
        ("pr", "realization: standard_deviation time: mean", "pr_standard_deviation"),
        ("pr", "time: maximum", "pr_maximum"),
        ("prhmax", "area: mean time: mean within hours time: maximum over hours", "prhmax"),
    ],
)
def test_a_statistic_of_a_quantity_is_not_the_quantity(write, name, methods, expected):
    attrs = {"units": "K"}
    if name.startswith("pr"):
        attrs = {"units": "mm/h", "standard_name": "precipitation_flux"}
    data = xd.open_dataset(write(name, 280, {**attrs, "cell_methods": methods}))
    assert list(data) == list(xd.standardize(data)) == [expected]
    assert_allclose(data[expected], 280)


def test_an_anomaly_in_celsius_has_no_zero_point(write):
    data = xd.open_dataset(write("tas", 1, {"units": "degC", "long_name": "Temperature anomaly"}))
    assert_allclose(data.t2m, 1)


@pytest.mark.parametrize(
    ("axis", "stamps", "labels"),
    [
        ("T", [492.5, 493.5, 494.5], {"units": "months since 1960-01-01", "calendar": "360"}),
        ("time", [0, 1, 2], {"units": "months since 2001-1-1 00:00:00"}),
        ("time", [20010116.5, 20010215, 20010316.5], {"units": "day as %Y%m%d.%f"}),
        ("date", [20010101, 20010201, 20010301], {}),
        ("day", MONTHS[:3], SINCE),
        ("time_counter", MONTHS[:3] + 15, SINCE),
    ],
)
def test_any_time_axis_gives_the_months(write, axis, stamps, labels):
    rain = xd.open_dataset(write("pr", 2, {"units": "mm/day"}, stamps, axis=axis, labels=labels)).tp
    assert_allclose(rain, [62, 56, 62])
    assert rain.time.dt.strftime("%Y-%m").values.tolist() == ["2001-01", "2001-02", "2001-03"]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ([DAYS, DAYS + 23 / 24], [24] * 3),
        ([DAYS + 0.25, DAYS + 0.75], [12] * 3),  # daytime, which is as it says
        ([MONTHS[:3], MONTHS[1:] - 1], [744, 672, 744]),
        ([MONTHS[:3] + 0.5, MONTHS[1:] - 0.5], [744, 672, 744]),
    ],
)
def test_bounds_that_are_the_first_and_last_stamp_give_whole_periods(write, bounds, expected):
    file = write("pr", 1, {"units": "mm/h"}, np.mean(bounds, 0), bounds=bounds)
    assert_allclose(xd.open_dataset(file).tp, expected)


def test_one_month_of_each_year_is_not_taken_for_the_year(write):
    file = write("pr", 2, {"units": "mm/day"}, 15.5 + 365 * DAYS)
    with pytest.raises(IntervalError, match="accumulation='month'"):
        xd.open_dataset(file)
    assert_allclose(xd.open_dataset(file, accumulation="month").tp, 62)


def test_a_months_mean_of_maxima_is_averaged_further(write):
    attrs, bounds = {"units": "K", "cell_methods": "time: mean"}, [MONTHS[:3], MONTHS[1:]]
    highs = xd.open_dataset(write("tasmax", 300, attrs, MONTHS[:3], bounds=bounds)).t2m_max
    assert highs.cell_methods == "time: maximum within days time: mean over days"


@pytest.mark.parametrize("text", ["0, 500", "[0.0 500.0]"])
def test_a_valid_range_in_text(write, text):
    data = xd.open_dataset(write("pr", [1, 999.9, 2], {"units": "mm", "valid_range": text}))
    assert_allclose(data.tp, [1, np.nan, 2])


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
def test_a_compressed_file(write, compress, tmp_path):
    content, file = compress(write("pr", 2, {"units": "mm"}).read_bytes()), tmp_path / "rain.nc.z"
    file.write_bytes(content)
    assert_allclose(xd.open_dataset(file).tp, 2)
    file.write_bytes(content[:-20])
    with pytest.raises(InputError, match="cut off"):
        xd.open_dataset(file)


@pytest.mark.parametrize(
    ("description", "methods"),
    [
        ("mean Daily Sea Level Pressure", "time: mean"),
        ("Monthly Mean of Sea Level Pressure", "time: mean"),
        ("4xDaily Sea Level Pressure", None),
        ("6-hourly mean sea level pressure", None),
    ],
)
def test_nceps_long_names_tell_means_from_instants(write, description, methods):
    data = xd.open_dataset(write("slp", 1e5, {"units": "Pascals", "long_name": description}))
    assert data.msl.attrs.get("cell_methods") == methods
