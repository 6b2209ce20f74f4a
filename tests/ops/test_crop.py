import numpy as np
import pytest
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xdownscale as xd
from tests.grids_for_tests import field, stations, tilted
from xdownscale.errors import GridError


@pytest.mark.parametrize("lat", [[50, 45, 40, 35], [35, 40, 45, 50]])
def test_latitudes_are_found_in_either_order(lat):
    kept = field(280, lat, [0, 5]).ews.crop((0, 38, 5, 47))["lat"].values.tolist()
    assert kept == [value for value in lat if value in (45, 40)]


def test_a_box_across_greenwich_keeps_both_halves_in_order():
    lon = np.arange(0, 360, 2.5)
    cropped = field(lon, [0], lon).ews.crop((-5, -1, 5, 1))
    assert cropped["lon"].values.tolist() == [-5, -2.5, 0, 2.5, 5]
    assert cropped.values.tolist() == [[355, 357.5, 0, 2.5, 5]]


@given(
    first=st.sampled_from([-180, 0, 20]),
    west=st.integers(-180, 179),
    width=st.integers(10, 300),
    wrapped=st.booleans(),
)
def test_any_box_keeps_exactly_its_meridians(first, west, width, wrapped):
    lon = np.arange(first, first + 360, 10.0)
    east = (west + width + 180) % 360 - 180 if wrapped else west + width
    cropped = xd.crop(field(lon % 360, [0], lon), (west, -1, east, 1))
    expected = [x for x in range(west, west + width + 1) if x % 10 == 0]
    assert cropped["lon"].values.tolist() == expected
    assert cropped.values[0].tolist() == [x % 360 for x in expected]


def test_edges_are_kept_whatever_the_float_width():
    axis = np.arange(0, 1.05, 0.1).astype("f4")
    assert xd.crop(field(280, axis, axis), (0.3, 0.3, 0.7, 0.7)).shape == (5, 5)


def test_names_and_units_stay_as_they_are():
    raw = field(20, [40, 44], [8, 12]).rename(lat="latitude", lon="longitude").rename("tas")
    cropped = xd.crop(raw.assign_attrs(units="degC"), "Italy")
    assert (cropped.name, cropped.dims, cropped.units) == ("tas", raw.dims, "degC")


@pytest.mark.parametrize(
    ("region", "inside", "outside"),
    [
        ("marche", (43.62, 13.52), (44.49, 11.34)),  # Ancona, Bologna
        ("Emilia Romagna", (44.49, 11.34), (43.62, 13.52)),
        ("italy", (35.5, 12.6), (48.14, 11.58)),  # Lampedusa, Munich
    ],
)
def test_named_regions_hold_their_towns(region, inside, outside):
    towns = stations(*map(list, zip(inside, outside, strict=True)))
    assert xd.crop(towns, region)["lat"].values.tolist() == [inside[0]]


def test_two_dimensional_coordinates_keep_every_point_in_the_box():
    grid = tilted(30, 30, 0.1)

    def count(data):
        return int(((abs(data.lat - 45) <= 0.4) & (abs(data.lon - 10) <= 0.4)).sum())

    cropped = xd.crop(grid, (9.6, 44.6, 10.4, 45.4))
    assert count(cropped) == count(grid)
    assert cropped.sizes["y"] < 12


def test_shapes_mask_what_is_outside_them():
    triangle = shapely.Polygon([(0, 0), (2, 0), (0, 2)])
    cropped = xd.crop(field(280, range(4), range(4)), {"basin": triangle})
    assert cropped.notnull().values.tolist() == [[1, 1, 1], [1, 1, 0], [1, 0, 0]]


def test_another_object_gives_its_extent():
    cropped = xd.crop(field(280, range(9), range(9)), field(0, [2, 4], [5, 6]))
    xr.testing.assert_equal(cropped, field(280, [2, 3, 4], [5, 6]))


@pytest.mark.parametrize(
    ("region", "message"),
    [("itlay", "Did you mean 'italy'"), ((100, 0, 110, 5), "No point"), ((0, 9, 5, 1), "south <=")],
)
def test_bad_regions_are_explained(region, message):
    with pytest.raises(GridError, match=message):
        xd.crop(field(280, [0, 1], [0, 1]), region)


@pytest.mark.parametrize("region", [(0, 0, 1, 1), shapely.box(0, 0, 1, 1)])
def test_the_packing_of_the_first_file_is_forgotten(region, tmp_path):
    for day, base in ((1, 260), (2, 300)):
        time = xr.date_range(f"2020-01-0{day}", periods=1)
        part = field(base + np.arange(2), [0, 1], [0, 1], time=time)
        packing = {"dtype": "i2", "scale_factor": 1e-4, "add_offset": base, "_FillValue": -32767}
        part.to_netcdf(tmp_path / f"{day}.nc", encoding={"t2m": packing})
    with xr.open_mfdataset(str(tmp_path / "?.nc")) as joined:
        xd.crop(joined, region).to_netcdf(tmp_path / "out.nc")
        assert joined["t2m"].encoding["dtype"] == "i2"
    saved = xr.load_dataset(tmp_path / "out.nc")["t2m"][:, 0]
    np.testing.assert_allclose(saved, [[260, 261], [300, 301]])


def test_a_valid_range_in_packed_units_is_unpacked_too():
    data = field(280, [0, 1], [0, 1]).assign_attrs(valid_range=np.int16([-100, 100]))
    data.encoding = {"dtype": np.dtype("i2"), "scale_factor": 0.5, "add_offset": 270}
    assert xd.crop(data, (0, 0, 1, 1)).attrs["valid_range"].tolist() == [220, 320]


def test_a_crop_of_a_zarr_store_saves_to_another(tmp_path):
    data = field(np.arange(8), range(8), range(8)).to_dataset()
    data.chunk(lat=4, lon=4).to_zarr(tmp_path / "whole.zarr", consolidated=False)
    part = xd.crop(xr.open_zarr(tmp_path / "whole.zarr", consolidated=False), (2, 2, 5, 5))
    part.to_zarr(tmp_path / "part.zarr", consolidated=False)
    assert xr.open_zarr(tmp_path / "part.zarr", consolidated=False).t2m[0].values.tolist() == [
        2,
        3,
        4,
        5,
    ]


def test_boxes_by_name_are_a_region():
    ones = xr.DataArray(np.ones((4, 5)), {"lat": np.arange(4.0), "lon": np.arange(5.0)}, name="x")
    assert xd.crop(ones, {"basin": (1, 1, 2, 3)}).identical(xd.crop(ones, (1, 1, 2, 3)))
    two = xd.crop(ones, {"west": (0, 0, 1, 1), "east": (3, 1, 4, 1.5)})
    np.testing.assert_array_equal(two.notnull(), [[1, 1, 0, 0, 0], [1, 1, 0, 1, 1]])
