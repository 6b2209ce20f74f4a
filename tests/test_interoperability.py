"""Results go, as they are, into files, a CF checker, rioxarray and scores; and into xclim."""

import warnings

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xdownscale as xd
from tests.grids_for_tests import mountains
from tests.results import RESULTS, fine, members

every_result = pytest.mark.parametrize("name", RESULTS)


def as_dataset(result):
    return result.to_dataset() if isinstance(result, xr.DataArray) else result


@pytest.fixture(scope="module")
def checker():
    suite = pytest.importorskip("compliance_checker.suite").CheckSuite()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        suite.load_all_available_checkers()
    return suite


@every_result
@pytest.mark.filterwarnings("ignore:::compliance_checker")
def test_the_cf_checker_finds_nothing(name, checker, tmp_path):
    result = RESULTS[name]()
    result.to_netcdf(path := tmp_path / "result.nc")
    with checker.load_dataset(str(path)) as file:
        ((checks, crashes),) = checker.run_all(file, ["cf:1.11"]).values()
    # CF only recommends an order of dimensions, and its own station layout is (time, station).
    waived = ("§2.4",) + ("§2.6",) * isinstance(result, xr.DataArray)  # no global attributes
    faults = [
        (check.name, check.msgs)
        for check in checks
        if check.value[0] < check.value[1]
        and not (check.name.startswith(waived) and check.weight < 3)
    ]
    assert (faults, crashes) == ([], {})


@every_result
@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf", "zarr"])
@pytest.mark.filterwarnings("ignore:::zarr")
def test_saving_loses_nothing(name, engine, tmp_path):
    result, path = as_dataset(RESULTS[name]()), tmp_path / "result"
    result.to_zarr(path) if engine == "zarr" else result.to_netcdf(path, engine=engine)
    again = xr.load_dataset(path, engine=engine, decode_timedelta=True)
    assert set(again.variables) == set(result.variables)
    for key, variable in result.variables.items():
        xr.testing.assert_equal(
            again.variables[key].to_base_variable(), variable.to_base_variable()
        )


def test_labelling_a_result_leaves_the_input_alone():
    data = mountains()
    before = {key: (dict(v.attrs), dict(v.encoding)) for key, v in data.variables.items()}
    xd.standardize(data), xd.regrid(data, data), xd.downscale(xd.coarsen(data, 8), data.elevation)
    assert {key: (v.attrs, v.encoding) for key, v in data.variables.items()} == before


@pytest.mark.parametrize("crs", [None, "EPSG:4326", "EPSG:32632"])
def test_rioxarray_writes_and_reprojects_a_result(crs, tmp_path):
    import rasterio
    import rioxarray  # noqa: F401

    truth = mountains()
    dem = truth["elevation"]
    if crs:
        dem = dem.rename(lat="y", lon="x").rio.write_crs(4326).rio.reproject(crs)
        dem.rio.to_raster(tmp_path / "dem.tif")
        dem = xd.open_dataset(tmp_path / "dem.tif")
    result = xd.downscale(xd.coarsen(truth, 8), dem)
    result["t2m"].rio.to_raster(tmp_path / "t2m.tif")
    point = result["t2m"][1, 20, 30]
    with rasterio.open(tmp_path / "t2m.tif") as raster:
        assert raster.crs == (crs or "EPSG:4326")
        (x,), (y,) = rasterio.warp.transform(
            4326, raster.crs, [point.lon.item()], [point.lat.item()]
        )
        assert next(raster.sample([(x, y)]))[1] == point
    moved = result.rio.reproject("EPSG:3035")
    assert moved.rio.crs == "EPSG:3035"
    assert_allclose(np.nanmean(moved["t2m"]), np.nanmean(result["t2m"]), atol=0.1)


def test_a_projected_result_does_not_claim_to_be_in_degrees():
    import rioxarray  # noqa: F401

    regular = xd.regrid(fine(), "10 km")
    assert regular["t2m"].rio.crs == "EPSG:4326"
    assert "crs" not in xd.regrid(regular, fine())["t2m"].attrs


def test_scores_takes_a_result_beside_its_truth():
    scores = pytest.importorskip("scores")
    truth = fine()["t2m"]
    ensemble = xd.downscale(xd.coarsen(fine(), 8), fine()["elevation"], members=4, seed=0)["t2m"]
    ours = xd.verify(ensemble, truth, metrics=["crps", "rmse"], weights=None)
    crps = scores.probability.crps_for_ensemble(ensemble, truth, "member")
    assert_allclose(crps, ours["t2m_crps"], rtol=1e-4)
    assert_allclose(
        scores.continuous.rmse(ensemble.mean("member"), truth), ours["t2m_rmse"], rtol=1e-4
    )

    ahead = members()["t2m"][0]
    by_lead = scores.continuous.mae(
        ahead, truth.sel(time=ahead["valid_time"]), preserve_dims="lead_time"
    )
    assert_allclose(by_lead, xd.verify(ahead, truth, weights=None)["t2m_mae"], rtol=1e-4)


@pytest.mark.filterwarnings("error::UserWarning:xclim")
def test_xclim_takes_what_convert_gives():
    xclim = pytest.importorskip("xclim")
    truth = mountains(16, 16, times=4 * 31 + 1)
    truth["time"] = xr.date_range("2023-05-01", periods=truth.sizes["time"], freq="6h")
    days = (
        xd.downscale(xd.coarsen(truth, 4), truth.elevation).ews.accumulate("1D").sel(time="2023-05")
    )
    cmip = days.ews.convert()

    def indicator(name, **options):
        result = getattr(xclim.atmos, name)(ds=cmip, freq="MS", **options)
        return (result.to_dataarray()[0] if isinstance(result, xr.Dataset) else result)[0]

    assert_allclose(indicator("precip_accumulation"), days["tp"].sum("time"), rtol=1e-4)
    assert_allclose(indicator("tg_mean"), days["t2m"].mean("time"), rtol=1e-6)
    assert_allclose(indicator("tx_days_above", thresh="290 K"), (days["t2m_max"] > 290).sum("time"))
