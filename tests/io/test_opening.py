import zipfile

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xdownscale as xd
from tests.io.writers import HOUR, LAT, LON, geotiff, point, series
from xdownscale.errors import (
    GridError,
    InputError,
    IntervalError,
    MissingFileError,
    MissingVariableError,
    TooLargeError,
    UnitsError,
)
from xdownscale.providers.fourcastnet_files import CHANNELS

KELVIN, METRES = {"units": "K"}, {"units": "m", "long_name": "Total precipitation"}
DEGREES = (0.5, 0, 10, 0, -0.5, 45)


@pytest.fixture
def save(tmp_path):
    def save(*datasets, **options):
        paths = [tmp_path / f"part{number}.nc" for number in range(len(datasets))]
        for data, path in zip(datasets, paths, strict=True):
            data.to_netcdf(path, **options)
        return paths

    return save


@pytest.mark.parametrize("case", ["idaho-heat", "florence"])
def test_samples_come_in_pairs_over_the_same_ground(case):
    fine, coarse = xd.load_sample(case), xd.load_sample(f"{case}-coarse")
    assert_allclose(fine.elevation.coarsen(y=8, x=8).mean(), coarse.elevation, atol=1)
    assert "NOAA" in fine.credit
    assert "coarsened" in coarse.title
    with pytest.raises(InputError, match=f"Did you mean '{case}'"):
        xd.load_sample(case[:-1])


@pytest.mark.parametrize("size", [1, 7, 48])
def test_running_totals_carry_on_from_file_to_file(save, size):
    rain = np.random.default_rng(1).gamma(1, size=48)
    whole = series("tp", rain.reshape(2, 24).cumsum(1).ravel() / 1000, METRES)
    paths = save(*(whole.isel(time=slice(first, first + size)) for first in range(0, 48, size)))
    data = xd.open_dataset(paths[::-1])
    assert data.tp.chunks is not None
    assert_allclose(point(data.tp), rain, atol=1e-9)


def test_files_may_differ_in_names_order_and_units(save):
    old = series("t2m", [280, 281], KELVIN) + xr.DataArray([0, 1, 2], dims="latitude")
    new = series("t2m", [10, 11], {}, start="2023-05-15T03", time="valid_time") + xr.DataArray(
        [0, 1, 2], dims="latitude"
    )
    old.t2m.attrs, new.t2m.attrs = KELVIN, {"units": "degC"}
    new = new.isel(latitude=[2, 1, 0]).assign_coords(expver=("valid_time", ["0001", "0005"]))
    data = xd.open_dataset(save(old, new))
    assert_allclose(data.t2m.sel(lat=44.5, lon=11), [282, 283, 285.15, 286.15])


def test_the_cds_zip_of_instants_and_totals(save, tmp_path):
    parts = save(
        series("t2m", [280, 281, 282], KELVIN, time="valid_time"),
        series("tp", [0.003, 0.001, 0.002], METRES, time="valid_time"),
    )
    with zipfile.ZipFile(tmp_path / "download.nc", "w") as archive:
        for part in parts:
            archive.write(part, part.name)
            part.unlink()
    data = xd.open_dataset(tmp_path / "download.nc")
    assert_allclose([point(data.t2m), point(data.tp)], [[280, 281, 282], [3, 1, 2]])
    assert [path.name for path in tmp_path.iterdir()] == ["download.nc"]


def test_monthly_instants_and_totals_share_their_stamps(save):
    options = {"hours": 31 * 24, "time": "valid_time"}
    warmth = series(
        "t2m", [270, 272], {**KELVIN, "GRIB_stepType": "avgua"}, start="2023-01-01", **options
    )
    rain = series(
        "tp", [0.001, 0.002], {**METRES, "GRIB_stepType": "avgad"}, start="2023-01-01T06", **options
    )
    data = xd.open_dataset(save(warmth, rain))
    assert_allclose([point(data.t2m), point(data.tp)], [[270, 272], [31, 56]])
    assert_allclose([data.tp_start, data.tp_end], [[0, 0], [31 * 24, 28 * 24]])


def test_the_ground_and_the_levels_are_both_called_z(save):
    geopotential = {"units": "m**2 s**-2"}
    upper = series("z", [55000, 55100], geopotential).expand_dims(level=[500])
    ground = series("z", [9806.65], geopotential, start="2019-01-01").assign(lsm=lambda d: d.z * 0)
    data = xd.open_dataset(save(upper, ground, series("t2m", [280, 281], KELVIN)))
    assert data.sizes["time"] == 2
    assert_allclose(data.elevation, np.full((3, 4), 1000))
    assert_allclose(point(data.z), [[55000], [55100]])


def test_saved_forecasts_stack_on_init_time(save):
    rain = series("tp", [1, 2, 3], {"units": "mm"}, start="2023-05-15T06", hours=6)
    first = xd.standardize(rain, init_time="2023-05-15").assign(elevation=lambda d: d.lat * d.lon)
    later = first.assign_coords(init_time=first.init_time + 12 * HOUR).isel(lead_time=[0, 1])
    data = xd.open_dataset(save(later, first))
    assert_allclose(point(data.tp), [[1, 2, 3], [1, 2, np.nan]])
    assert data.valid_time[1, 0] == np.datetime64("2023-05-15T18")
    assert data.elevation.ndim == 2
    assert_allclose(data.tp_start, -6)


def test_overlaps_and_other_grids_are_refused(save):
    first = series("t2m", [280, 281], KELVIN)
    for other in (first, series("t2m", [1, 2], KELVIN, start="2023-05-15T02")):
        with pytest.raises(IntervalError, match="More than one file"):
            xd.open_dataset(save(first, other))
    with pytest.raises(GridError, match="regrid"):
        xd.open_dataset(save(first, series("tp", [0, 0], METRES, lon=LON + 0.125)))


@pytest.mark.parametrize("kind", ["NETCDF3_64BIT", "NETCDF4"])
@pytest.mark.parametrize("lost", [8, 4000])
def test_a_cut_off_file_is_refused(save, kind, lost):
    (path,) = save(series("t2m", np.full(99, 280), KELVIN), format=kind, unlimited_dims=["time"])
    assert xd.open_dataset(path).t2m.size == 99 * 12
    cut = path.with_name("cut.nc")
    cut.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match="cut off"):
        xd.open_dataset(cut)


@pytest.mark.parametrize(("content", "words"), [(b"", "is empty"), (b"<html>Log in", "<html>")])
def test_a_failed_download_is_named(tmp_path, content, words):
    (tmp_path / "era5.nc").write_bytes(content)
    with pytest.raises(InputError, match=words):
        xd.open_dataset(tmp_path / "era5.nc")
    with pytest.raises(MissingFileError):
        xd.open_dataset(tmp_path / "other*.nc")


def test_options_choose_variables_and_one_time(save):
    paths = save(series("t2m", [280, 281], KELVIN).merge(series("tp", [0, 1], {})))
    with pytest.raises(UnitsError):
        xd.open_dataset(paths)
    assert point(xd.open_dataset(paths, variables="2t", time="2023-05-15T02").t2m) == [281]
    with pytest.raises(MissingVariableError, match="msl"):
        xd.open_dataset(paths, variables=["msl"])


@pytest.mark.filterwarnings("ignore:.*specification")
@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    sample = xd.load_sample("idaho-heat-coarse")
    sample.to_zarr(tmp_path / "run.zarr", zarr_format=version)
    xr.testing.assert_equal(xd.open_dataset(tmp_path / "run.zarr"), sample)


def test_imerg_lies_in_a_group_and_calls_its_dates_julian(tmp_path):
    seconds = {"units": "seconds since 1980-01-06 00:00:00 UTC", "calendar": "julian"}
    start = int(
        (np.datetime64("2023-05-16T10") - np.datetime64("1980-01-06")) / np.timedelta64(1, "s")
    )
    xr.Dataset(
        {
            "precipitation": (("time", "lon", "lat"), np.full((1, 4, 3), 8.0), {"units": "mm/hr"}),
            "time_bnds": (("time", "nv"), [[start, start + 1800]]),
        },
        {"time": ("time", [start], {**seconds, "bounds": "time_bnds"}), "lat": LAT, "lon": LON},
    ).to_netcdf(tmp_path / "3B.HDF5", group="Grid")
    data = xd.open_dataset(tmp_path / "3B.HDF5")
    assert data.tp.dims == ("time", "lat", "lon")
    assert (point(data.tp), data.tp_end, data.time) == (4, 0.5, np.datetime64("2023-05-16T10"))


def test_a_dems_no_data_is_missing_or_refused(tmp_path):
    import rioxarray

    block = np.array([[100, 200], [300, -32768]], np.int16)
    path = geotiff(tmp_path / "dem.tif", block, DEGREES, nodata=-32768)
    dem = xd.open_dataset(path).elevation
    assert (dem.mean(), dem.lat[0], dem.lon[0]) == (200, 44.75, 10.25)
    assert xd.standardize(rioxarray.open_rasterio(path)).mean() == 200
    bare = geotiff(tmp_path / "bare.tif", block, DEGREES)
    with pytest.raises(UnitsError, match="missing="):
        xd.open_dataset(bare).load()
    assert xd.open_dataset(bare, missing=-32768).elevation.mean() == 200


def test_a_cut_off_raster_is_refused(tmp_path):
    path = geotiff(
        tmp_path / "dem.tif", np.ones((200, 200), np.float32), (0.01, 0, 10, 0, -0.01, 45)
    )
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match="cut off"):
        xd.open_dataset(path)


def test_a_projected_dem_is_placed_on_the_globe(tmp_path):
    # UTM 32's central meridian is 9 E, and the meridian arc to 45 N is 4984944.4 m.
    north = 4984944.4 * 0.9996
    path = geotiff(
        tmp_path / "utm.tif",
        np.full((9, 9), 500.0),
        (1e3, 0, 495500, 0, -1e3, north + 4500),
        "EPSG:32632",
    )
    dem = xd.open_dataset(path)
    assert_allclose([dem.lat[4, 4], dem.lon[4, 4]], [45, 9], atol=1e-5)
    raw, site = (
        xr.open_dataset(path),
        xr.Dataset(coords={"lat": ("station", [45.0]), "lon": ("station", [9.0])}),
    )
    assert_allclose(xd.regrid(raw, site).band_data, 500)
    assert xd.crop(raw, (8.98, 44.99, 9.02, 45.01)).band_data.shape == (1, 3, 3)


def test_bands_and_files_without_dates_ask_for_them(tmp_path):
    days = np.arange(3.0)[:, None, None] * np.ones((2, 2))
    stack = geotiff(tmp_path / "stack.tif", days, DEGREES)
    singles = [geotiff(tmp_path / f"day{n}.tif", day, DEGREES) for n, day in enumerate(days)]
    with pytest.raises(IntervalError, match="dates="):
        xd.open_dataset(stack)
    for paths in (stack, singles):
        data = xd.open_dataset(
            paths, dates=("1983-01-01", "1D"), names={"band_data": "tp"}, units="mm/day"
        )
        assert_allclose(point(data.tp.sel(time="1983-01-03")), 2)
    with pytest.raises(IntervalError, match="2 dates for 3"):
        xd.open_dataset(stack, dates=["1983-01-01", "1983-01-02"])


def global_state():
    lat, lon = np.linspace(-90, 90, 5), np.arange(-180.0, 180, 45)
    base = {"t": 270, "z": 9000, "s": 9e4, "m": 1e5, "u": 0, "v": 0, "r": 50}
    shape = np.add.outer(lat / 90, lon % 360 / 360) + np.arange(13)[:, None, None]
    units = {"t": "K", "z": "m2 s-2", "s": "Pa", "m": "Pa", "u": "m/s", "v": "m/s", "r": "%"}
    fields = {
        name: (
            ("time", "lat", "lon"),
            base[name[0]] + number + shape,
            {"units": "kg m-2" if name == "tcwv" else units[name[0]]},
        )
        for number, name in enumerate(CHANNELS[:19])
    }
    fields["tcwv"] = (("time", "lat", "lon"), 20 + shape, {"units": "kg m-2"})
    return xr.Dataset(
        fields, {"time": xr.date_range("2018-01-01", periods=13, freq="h"), "lat": lat, "lon": lon}
    )


def test_consolidated_hdf5_has_nvidias_layout_and_reads_back(tmp_path):
    state = global_state()
    path = xd.to_hdf5(state, tmp_path / "state.h5")
    with h5py.File(path) as file:
        fields = file["fields"][:]
    assert fields.shape == (3, 20, 5, 8)
    assert_allclose(fields[1, 2, 0, 2], 270 + 2 + 6 + 1 + 0.25)  # t2m at 06 UTC, 90 N, 90 E
    data = xd.open_dataset(path)
    at = {"time": "2018-01-01T12", "lat": 45, "lon": 90}
    assert_allclose(data.z.sel(level=500, **at), state.z500.sel(at))
    with pytest.raises(MissingVariableError, match="tcwv"):
        xd.to_hdf5(state.drop_vars("tcwv"), path)
    assert xd.open_dataset(path).sizes["time"] == 3


def test_consolidated_files_are_dated_by_their_year_or_the_caller(tmp_path):
    for name, size in (("2018.h5", 1460), ("2019.h5", 40)):
        with h5py.File(tmp_path / name, "w") as file:
            file["tp"] = np.full((size, 3, 4), 0.002, np.float32)
    year = xd.open_dataset(tmp_path / "2018.h5")
    assert year.time[-1] == np.datetime64("2018-12-31T18")
    assert_allclose(point(xd.accumulate(year, "1D").tp), np.full(365, 8), rtol=1e-6)
    with pytest.raises(IntervalError, match="dates="):
        xd.open_dataset(tmp_path / "2019.h5")
    cut = xd.open_dataset(tmp_path / "2019.h5", dates=("2019-10-07", "6h"))
    assert (cut.time[1], cut.tp_end[1]) == (np.datetime64("2019-10-07T06"), 6)


def test_a_damaged_netcdf_4_file_is_named(save):
    values = 280 + np.random.default_rng(0).random(2000)
    packing = {"t2m": {"zlib": True, "chunksizes": (100, 3, 4)}}
    (path,) = save(series("t2m", values, KELVIN), encoding=packing)
    with h5py.File(path) as file:
        header = h5py.h5o.get_info(file["t2m"].id).addr
        chunks = [file["t2m"].id.get_chunk_info(number).byte_offset for number in (0, 9, 19)]
    for first in (8, header, *chunks):
        content = bytearray(path.read_bytes())
        content[first : first + 64] = b"\xff" * 64
        (damaged := path.with_name(f"damaged{first}.nc")).write_bytes(content)
        with pytest.raises(InputError, match=rf"damaged{first}\.nc.*fetch"):
            xd.open_dataset(damaged).load()


def test_files_packed_in_different_ranges_are_saved_whole(tmp_path):
    for day, values in enumerate(([0.0, 1.0], [500.0, 501.0])):
        packing = {
            "dtype": "int16",
            "scale_factor": 1e-3,
            "add_offset": values[0],
            "_FillValue": -1,
        }
        data = series("cape", values, {"units": "J kg-1"}, start=f"2023-05-1{day}")
        data.to_netcdf(tmp_path / f"part{day}.nc", encoding={"cape": packing})
    xd.open_dataset(tmp_path / "part*.nc").to_netcdf(tmp_path / "whole.nc")
    assert_allclose(point(xd.open_dataset(tmp_path / "whole.nc").cape), [0, 1, 500, 501])


def test_unknown_variables_keep_their_levels(save):
    warmth = series("t", [270], KELVIN).assign_coords(level=850)
    rising = series("w", [0.5], {"units": "Pa s-1"}).assign_coords(level=500)
    data = xd.open_dataset(save(warmth, rising)).isel(time=0).sel(level=[500, 850])
    assert_allclose([point(data.t), point(data.w)], [[np.nan, 270], [0.5, np.nan]])


def test_files_that_hold_different_things_are_not_joined(save):
    later = {"start": "2023-05-15T03"}
    means = series("t2m", [280, 281], KELVIN | {"cell_methods": "time: mean"})
    with pytest.raises(IntervalError, match="in one file"):
        xd.open_dataset(
            save(means, series("t2m", [280], KELVIN | {"cell_methods": "time: point"}, **later))
        )
    with pytest.raises(UnitsError, match="in one file"):
        xd.open_dataset(save(means, series("t2m", [280], {"units": "mm"}, **later)))


@pytest.mark.parametrize("order", [1, -1])
def test_amounts_in_one_file_and_rates_in_the_next(save, order):
    amounts = series("pr", [1, 2], {"units": "mm"}, start="2023-05-15", hours=24)
    rates = series("pr", [3 / 86400, 0], {"units": "kg m-2 s-1"}, start="2023-05-17", hours=24)
    data = xd.open_dataset(save(amounts, rates)[::order])
    assert_allclose([point(data.tp), data.tp_end], [[1, 2, 3, 0], [24] * 4])


def test_a_file_too_large_to_index_is_refused_at_once(tmp_path):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "vast.nc", "w") as file:
        dims = [file.createDimension(name, 10**6).name for name in "abc"]
        file.createVariable("t2m", "f4", dims, chunksizes=(1, 100, 100))
    with pytest.raises(TooLargeError, match="select a part"):
        xd.open_dataset(tmp_path / "vast.nc")
