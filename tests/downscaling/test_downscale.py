import numpy as np
import pytest
import shapely
import xarray as xr
from numpy.testing import assert_allclose

import xdownscale as xd
from tests.grids_for_tests import block_means, field, hours, mountains, rough, stations, tilted
from xdownscale import errors

MODELS = ["bilinear", "bicubic", "lapse-rate", "terrain", "eteps"]
LEARNED = ["terrain", "eteps"]


def same(one, other, atol=2e-3):
    for name in ("t2m", "tp"):
        assert_allclose(one[name], other[name].transpose(*one[name].dims), atol=atol, rtol=1e-6)


def test_lapse_rate_by_hand():
    coarse = xr.merge([field(288, [0, 1], [0, 1]), field(500, [0, 1], [0, 1], "elevation")])
    dem = field([[0, 500], [1500, 2500]], [0.4, 0.6], [0.4, 0.6], "elevation")
    result = coarse.ews.downscale(dem, model="lapse-rate")
    assert_allclose(result["t2m"], [[291.25, 288], [281.5, 275]], atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_cells_keep_their_rain_and_temperature(model, coarse, fine):
    conserve = None if model in LEARNED else True
    result = xd.downscale(coarse, fine["elevation"], model=model, conserve=conserve)
    assert result["tp"].min() >= 0
    for name in ("t2m", "tp"):
        assert_allclose(block_means(result[name].astype(float), 8), coarse[name], atol=5e-4)


def test_the_mean_follows_the_change_from_the_models_own_height(coarse, fine):
    lower = coarse.assign(elevation=coarse["elevation"] + 400)
    result = xd.downscale(lower, fine["elevation"])
    assert_allclose(block_means(result["t2m"].astype(float), 8), coarse["t2m"] + 2.6, atol=5e-4)


@pytest.mark.parametrize("model", MODELS)
def test_a_lone_shower_gives_no_negative_rain(model):
    rain = field([0, 0, 40, 0, 0], np.arange(3) / 4, np.arange(5) / 4, "tp")
    dem = field(100, (np.arange(24) - 3.5) / 32, (np.arange(40) - 3.5) / 32, "elevation")
    result = xd.downscale(rain, dem, model=model)
    assert isinstance(result, xr.DataArray)
    assert result.min() == 0
    assert result.max() > 35


@pytest.mark.parametrize("model", LEARNED)
def test_ten_kelvin_in_gives_ten_kelvin_out(model, coarse, fine):
    base, warm = (xd.downscale(coarse["t2m"] + k, fine["elevation"], model=model) for k in (0, 10))
    assert_allclose(warm - base, 10, atol=2e-3)


@pytest.mark.parametrize("model", LEARNED)
def test_rain_far_beyond_the_training_range_comes_through(model, coarse, fine):
    deluge = coarse["tp"] * (1000 / coarse["tp"].max().item())  # training peaked near 400 mm
    result = xd.downscale(deluge, fine["elevation"], model=model)
    assert 1000 <= result.max() < 5000


@pytest.mark.parametrize("model", MODELS)
def test_storage_order_and_names_change_nothing(model, coarse, fine):
    expected = xd.downscale(coarse, fine["elevation"], model=model)
    flipped = coarse.isel(lat=slice(None, None, -1)).rename(lat="latitude", lon="longitude")
    flipped = flipped.assign_coords(longitude=flipped["longitude"].astype("f4")).transpose()
    dem = fine["elevation"].isel(lat=slice(None, None, -1), lon=slice(None, None, -1)).T
    result = xd.downscale(flipped, dem.rename("Band1").drop_attrs(), model=model)
    assert (result["lat"].values == dem["lat"].values).all()
    same(result.sortby(["lat", "lon"]), expected)


@pytest.mark.parametrize("model", ["bicubic", *LEARNED])
def test_turned_grids_do_not_depend_on_storage_either(model):
    grid = tilted(48, 40, 0.03)
    truth = (
        mountains(48, 40).rename(lat="y", lon="x").drop_vars(["y", "x"]).assign_coords(grid.coords)
    )
    coarse = xd.coarsen(truth, 8)
    expected = xd.downscale(coarse, truth["elevation"], model=model)

    def turn(data):
        return data.isel(y=slice(None, None, -1)).rename(y="x", x="y").transpose(..., "y", "x")

    same(xd.downscale(turn(coarse), turn(truth["elevation"]), model=model), turn(expected))


@pytest.mark.parametrize("model", ["bicubic", "terrain"])
def test_a_map_across_the_seam_of_a_global_grid(model):
    lat, lon = np.arange(40, 50.0), np.arange(360.0)
    world = xr.merge(
        [
            field(280 + rough((10, 360), 1, 0), lat, lon),
            field(rough((10, 360), 1, 1).clip(0), lat, lon, "tp"),
            field(300, lat, lon, "elevation"),
        ]
    )
    dem = mountains(32, 48, 0.125, south=42.5, west=-3.5)["elevation"]
    shifted = world.assign_coords(lon=(lon + 180) % 360 - 180).sortby("lon")
    same(xd.downscale(world, dem, model=model), xd.downscale(shifted, dem, model=model))


def test_a_global_map_is_conserved_across_its_own_seam():
    lat, lon = np.arange(-15, 16, 10.0), np.arange(0, 360, 10.0)
    rain = field(1 + rough((4, 36), 1, 0) ** 2, lat, lon, "tp")
    dem = field(200, np.arange(-18.75, 20, 2.5), np.arange(-178.75, 180, 2.5), "elevation")
    result = xd.downscale(rain, dem)
    result = result.assign_coords(lon=(result["lon"] + 5) % 360 - 5).sortby("lon")
    assert_allclose(block_means(result, 4), rain, rtol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_gaps_stay_where_they_are(model, coarse, fine):
    holed, dem = coarse.copy(deep=True), fine["elevation"].copy()
    holed["t2m"][0, 2, 3] = holed["tp"][0, 2, 3] = dem[50, 5] = np.nan
    result = xd.downscale(holed.isel(lon=slice(6)), dem, model=model)
    expected = np.zeros(fine["t2m"].shape, bool)
    expected[0, 16:24, 24:32] = expected[:, 50, 5] = expected[:, :, 48:] = True
    assert (result["t2m"].isnull() == expected).all()
    assert (result["tp"].isnull() == expected).all()


@pytest.mark.parametrize("ratio", [1, 2.5, 7.7, 30, 140])
def test_any_ratio_keeps_the_rain_and_follows_the_terrain(ratio):
    size = min(round(5 * ratio), 280)
    dem = mountains(280, 280, 0.01, south=44, west=9)["elevation"][:size, :size]
    centres = (np.arange(-2, 7) + 0.5) * ratio / 100
    shape = {"lat": 44 + centres, "lon": 9 + centres}
    coarse = xr.merge(
        [
            field(285, **shape),
            field(2 + rough((9, 9), 1, 0) ** 2, name="tp", **shape),
            field(600, name="elevation", **shape),
        ]
    )
    result = xd.downscale(coarse, dem)
    first = result.isel(lat=slice(round(ratio - 0.01)), lon=slice(round(ratio - 0.01)))
    mean = first["tp"].weighted(np.cos(np.radians(first["lat"]))).mean()
    assert_allclose(mean, coarse["tp"][2, 2], rtol=1e-4)
    slope = np.polyfit(dem.values.ravel(), result["t2m"].values.ravel(), 1)[0]
    assert -0.009 < slope < -0.004


@pytest.mark.parametrize(("lat", "height"), [(0, 0), (0, 50), (80, 50), (30, 5000)])
def test_flat_ground_and_flat_weather_stay_flat(lat, height):
    axis, winter = np.arange(48) / 32, hours(4, 6, "2023-12-21")
    dem = field(height + 0.03 * rough((48, 48), 1, 0).clip(0), lat + axis, axis, "elevation")
    truth = xr.merge(
        [field(260 + 0.01 * rough((4, 48, 48), 3, 1), lat + axis, axis, time=winter), dem]
    )
    assert_allclose(xd.downscale(xd.coarsen(truth, 8), dem)["t2m"], 260, atol=0.15)


def test_terrain_three_times_as_steep_stays_near_physics(fine):
    dem = fine["elevation"] * 3 + 1000
    truth = xr.merge([(300 - 0.0065 * dem).rename("t2m").assign_attrs(units="K"), dem])
    error = xd.downscale(xd.coarsen(truth, 8), dem)["t2m"] - truth["t2m"]
    plain = xd.downscale(xd.coarsen(truth, 8), dem, model="bicubic")["t2m"] - truth["t2m"]
    assert error.std() < 0.25 * plain.std()


@pytest.mark.parametrize("members", [None, 2])
def test_minimum_mean_and_maximum_stay_in_order(members, coarse, fine):
    mean = coarse["t2m"].isel(time=0, drop=True).expand_dims(time=hours(2, 24, "2023-01-01"))
    days = xr.Dataset({"t2m": mean, "t2m_min": mean - 0.1, "t2m_max": mean + 0.1})
    result = xd.downscale(days, fine["elevation"], members=members, seed=0)
    assert ((result["t2m_min"] <= result["t2m"]) & (result["t2m"] <= result["t2m_max"])).all()


def test_the_sea_floor_is_not_land_but_a_dry_basin_is():
    coarse = xr.merge([field(288, [40, 41], [10, 11]), field(0, [40, 41], [10, 11], "elevation")])
    dem = field(100, 40 + np.arange(5) / 5, 10 + np.arange(6) / 6, "elevation")
    dem[:, 0], dem[:, 1], dem[2, 4] = -3000, -60, -400
    result = xd.downscale(coarse, dem, model="lapse-rate")["t2m"]
    assert_allclose(result[2], [288, 288, 287.35, 287.35, 290.6, 287.35], atol=1e-4)
    polder = xd.downscale(coarse, dem, model="lapse-rate", land=dem > -1000)["t2m"]
    assert_allclose(polder[2, :2], [288, 288.39], atol=1e-4)


def test_a_lake_is_known_only_through_land(fine):
    dem = xr.full_like(fine["elevation"], 200.0)
    land = xr.DataArray(rough(dem.shape, 5, 4) > -0.5, dem.coords)
    truth = xr.merge([(290 + 6 * land).rename("t2m").assign_attrs(units="K"), dem])
    blind, told = (xd.downscale(xd.coarsen(truth, 8), dem, land=x)["t2m"] for x in (None, land))
    assert (told - truth["t2m"]).std() < 0.6 * (blind - truth["t2m"]).std()


def test_geopotential_is_not_read_as_metres(coarse, fine):
    geopotential = (fine["elevation"] * 9.80665).rename("z").assign_attrs(units="m**2 s**-2")
    same(xd.downscale(coarse, geopotential), xd.downscale(coarse, fine["elevation"]))


@pytest.mark.parametrize("model", ["lapse-rate", "terrain"])
@pytest.mark.parametrize("heights", [True, False])
def test_a_clipped_dem_gives_nearly_the_whole_ones_answer(model, heights, coarse, fine):
    data = coarse if heights else coarse.drop_vars("elevation")
    dem = fine["elevation"]
    clipped = dem.where((dem["lat"] > dem["lat"][5]) & (dem["lon"] > dem["lon"][4]))
    whole = xd.downscale(data, dem, model=model)["t2m"]
    difference = xd.downscale(data, clipped, model=model)["t2m"] - whole
    assert difference.std() < 0.2
    # The fault to rule out: the mean of the covered part taken for the cell's height.
    mistaken = coarse.assign(elevation=xd.coarsen(clipped, 8))
    assert (
        difference.std() < 0.7 * (xd.downscale(mistaken, clipped, model=model)["t2m"] - whole).std()
    )


def test_a_small_dem_asks_for_the_coarse_heights(coarse, fine):
    with pytest.raises(errors.MissingVariableError, match="coarse model's own elevation"):
        xd.downscale(coarse.drop_vars("elevation"), fine["elevation"][4:13, 4:13])


@pytest.mark.parametrize("model", ["lapse-rate", "terrain"])
def test_stations_get_their_own_height(model, coarse, fine):
    point = fine.isel(lat=30, lon=30)
    lat, lon, ground = (point[name].item() for name in ("lat", "lon", "elevation"))
    sites = stations([lat, lat, 0], [lon, lon, 0], elevation=[ground, ground + 200, 0])
    result = xd.downscale(coarse, fine["elevation"], at=sites, model=model)
    on_grid = xd.downscale(coarse, fine["elevation"], model=model, conserve=False).isel(
        lat=30, lon=30
    )
    assert_allclose(result["t2m"][:, 0], on_grid["t2m"], atol=1e-3)
    assert_allclose(result["t2m"][:, 1], on_grid["t2m"] - 1.3, atol=1e-3)
    assert_allclose(result["tp"][:, 1], on_grid["tp"], atol=1e-3)
    assert result["t2m"][:, 2].isnull().all()


def test_resolution_averages_the_terrain_first(coarse, fine):
    result = xd.downscale(coarse, fine["elevation"], resolution=0.0625)
    assert_allclose(result["elevation"], block_means(fine["elevation"], 2), atol=0.01)


def test_region_masks_last(coarse, fine):
    basin = shapely.Point(9.8, 45).buffer(0.3)
    whole = xd.downscale(coarse, fine["elevation"])
    part = xd.downscale(coarse, fine["elevation"], region=basin)
    same(xd.crop(part, basin), xd.crop(whole, basin))


@pytest.mark.parametrize("radius", [0.3, 0.05, 0.004])
def test_a_shape_keeps_its_rim_for_averages_and_warnings(coarse, fine, radius):
    basins = {"basin": shapely.Point(9.8, 45).buffer(radius)}
    whole, part = (
        xd.downscale(coarse, fine["elevation"], model="lapse-rate", region=region)
        for region in (None, basins)
    )
    lon, lat = np.meshgrid(part["lon"], part["lat"])
    half = abs(lon[0, 1] - lon[0, 0]) / 2
    cells = shapely.box(lon - half, lat - half, lon + half, lat + half)
    inside = shapely.area(shapely.intersection(cells, basins["basin"]))
    assert inside.sum() == pytest.approx(basins["basin"].area)
    assert (part["t2m"].notnull() == (inside > 0)).all()
    assert_allclose(xd.aggregate(part, basins)["tp"], xd.aggregate(whole, basins)["tp"], rtol=1e-5)


@pytest.mark.parametrize("layout", ["plain", "flipped", "transposed", "turned"])
@pytest.mark.parametrize("options", [{"members": 2, "seed": 0}, {"model": "lapse-rate"}])
def test_a_region_of_a_large_terrain_gets_the_values_of_the_whole(layout, options):
    fine = mountains(260, 60, times=1)
    coarse, dem = xd.coarsen(fine, 4), fine["elevation"]
    lat, lon = float(dem["lat"][150]), float(dem["lon"][30])
    turned = tilted(260, 60, 0.02, centre=(lat, lon)).assign(elevation=(("y", "x"), dem.values))
    dem = {"flipped": dem[::-1], "transposed": turned.transpose(), "turned": turned}.get(
        layout, dem
    )
    box = (lon - 0.2, lat - 0.1, lon + 0.1, lat + 0.2)
    part = xd.downscale(coarse, dem, region=box, **options)
    assert part["t2m"].notnull().all()
    xr.testing.assert_allclose(part, xd.crop(xd.downscale(coarse, dem, **options), box), atol=1e-3)


def test_a_region_spares_the_model_the_far_terrain():
    class Counting(xd.Downscaler):
        def predict(self, coarse, domain, run):
            rows.append(len(domain.height))
            return {name: domain.interpolate(values) for name, values in coarse.values.items()}

    fine, rows = mountains(600, 16, times=1), []
    south = float(fine["lat"][300])
    box = (-180, south, 180, south + 0.1)
    xd.downscale(xd.coarsen(fine, 2), fine["elevation"], model=Counting(), region=box)
    assert 0 < max(rows) < 150


def test_a_single_column_of_data_is_called_that(coarse, fine):
    with pytest.raises(errors.GridError, match="single row or column"):
        xd.downscale(coarse.isel(lon=[2]), fine["elevation"])


def test_other_dimensions_are_kept_and_the_input_is_untouched(coarse, fine):
    forecast = xd.standardize(coarse, init_time="2023-05-16")
    data = forecast.assign(t2m=forecast["t2m"].expand_dims(scenario=["a", "b"]))
    before = data.copy(deep=True)
    result = xd.downscale(data, fine["elevation"])
    assert result["t2m"].dims == ("lead_time", "scenario", "lat", "lon")
    assert_allclose(result["t2m"][:, 1], xd.downscale(coarse, fine["elevation"])["t2m"], atol=1e-3)
    xr.testing.assert_identical(data, before)


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_results_survive_a_file_and_name_their_weights(engine, coarse, fine, tmp_path):
    result = xd.downscale(coarse, fine["elevation"], members=2, seed=5)
    assert xd.load_model("terrain").describe() in result.attrs["history"]
    result.to_netcdf(tmp_path / "fine.nc", engine=engine)
    xr.testing.assert_equal(xd.open_dataset(tmp_path / "fine.nc").load(), result)


def test_bad_requests_are_explained(coarse, fine):
    dem, sites = fine["elevation"], stations([45], [10], elevation=[100])
    cases = [
        (coarse, dem.assign_coords(lon=dem["lon"] + 90), {}, errors.GridError, "wholly outside"),
        (coarse[["elevation"]], dem, {}, errors.MissingVariableError, "names="),
        (coarse, fine[["t2m", "tp"]], {}, errors.MissingVariableError, "no elevation"),
        (coarse, dem.where(dem > 100, -32768), {}, errors.UnitsError, "no-data"),
        (coarse, dem, {"model": "terain"}, errors.ModelError, "Did you mean 'terrain'"),
        (coarse, dem, {"model": xd.TerrainDownscaler()}, errors.ModelError, "untrained"),
        (coarse, dem, {"model": "bicubic", "members": 3}, errors.ModelError, "makes no members"),
        (coarse, dem, {"members": 0}, errors.InputError, "1 or more"),
        (coarse, sites, {}, errors.GridError, "at="),
        (coarse.isel(time=slice(0)), dem, {}, errors.IntervalError, "empty along"),
        (fine, coarse["elevation"], {}, errors.GridError, "regrid"),
    ]
    for data, elevation, options, error, message in cases:
        with pytest.raises(error, match=message):
            xd.downscale(data, elevation, **options)


def test_stations_can_be_regridded_to_after_downscaling_to_them(coarse, fine):
    sites = stations([44.5, 45.1], [9.6, 10.2], elevation=[100, 900])
    plain = xd.downscale(coarse, fine["elevation"], at=sites, model="bilinear")
    assert_allclose(xd.regrid(coarse, sites)["t2m"], plain["t2m"], atol=1e-4, equal_nan=False)
