"""The sources, against stand-ins on a local server. No test here reaches a real service."""

import datetime
import os
from pathlib import Path

import numpy as np
import pytest
import requests
import xarray as xr
from numpy.testing import assert_allclose

import xdownscale as xd
from tests.io import standins
from tests.io.standins import publish_run, recent_run
from tests.io.writers import HOUR
from tests.manual.examples import blocks, docstring, run
from tests.manual.files import regions
from tests.servers import refusing
from xdownscale.errors import DownloadError, InputError, TooLargeError
from xdownscale.io.sources import era5_reanalysis, fetching, model_runs
from xdownscale.ops.channels import pick
from xdownscale.providers.fourcastnet_files import CHANNELS

FAULTS = [503, 403, "empty", "page", "short", "dropped"]


def cached(pattern="*"):
    return sorted(
        path for path in Path(os.environ["XDOWNSCALE_CACHE"]).rglob(pattern) if path.is_file()
    )


@pytest.fixture(scope="module")
def arco_folder(tmp_path_factory):
    return standins.write_arco(standins.era5_fields(), tmp_path_factory.mktemp("arco"))


@pytest.fixture
def arco(server, arco_folder, monkeypatch):
    return standins.serve_arco(server, arco_folder, monkeypatch)


@pytest.fixture
def cds(server, tmp_path, monkeypatch):
    return standins.serve_cds(server, standins.era5_fields(), tmp_path, monkeypatch)


def test_the_store_with_the_real_unit_string_starts_fourcastnet(
    server, model, state, tmp_path, monkeypatch
):
    globe = standins.era5_globe(state, xr.date_range("2023-05-15T18", periods=1))
    folder = standins.write_arco(globe, tmp_path / "arco")
    assert "Hectopascal(hPa)" in (folder / ".zmetadata").read_text()
    standins.serve_arco(server, folder, monkeypatch)
    flat = state.isel(time=[0]).drop_vars(["r500", "r850"])
    flat["q500"] = flat["q850"] = xr.full_like(flat.t2m, 5e-6).assign_attrs(units="1")
    expected = flat.ews.forecast(2, model=model, variables=["t2m", "tp", "z500"])
    for start in (xd.sources.era5("2023-05-15T18"), xr.open_zarr(folder)):
        found = start.ews.forecast(2, model=model, variables=["t2m", "tp", "z500"])
        for name in expected:
            assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-4, equal_nan=False)


def test_wind_at_100_hpa_is_not_wind_at_100_m(arco, open_data):
    names = ["u100", "u_100hPa", "v_10hPa", "v10", "t_975hPa"]
    state = xd.sources.era5("2023-05-16T06", variables=names)
    assert [float(pick(state, name).mean()) for name in names] == [-10, 10, 1, -1, 285]
    publish_run(open_data, recent_run(), [0])
    state = xd.sources.ifs(0, variables=names[:2])
    assert_allclose([pick(state, name).mean() for name in names[:2]], [5, 20])


def test_an_initial_state_has_every_channel(arco):
    state = xd.sources.era5("2023-05-16T06").isel(time=0)
    assert all(pick(state, name) is not None for name in CHANNELS)
    assert_allclose(state.r.sel(level=850), 68.663, rtol=1e-4)
    assert_allclose(
        [state.t2m[0, 0], state.z.sel(level=500)[0, 0], state.elevation[0, 0]], [286, 500, 1000]
    )


def test_a_region_has_whole_totals_and_is_fetched_once(arco):
    def fetch():
        return xd.sources.era5(slice("2023-05-16T05", "2023-05-16T11"), region="marche", step="6h")

    data = fetch()
    assert_allclose(data.tp[:, 0, 0], [sum(range(6)), sum(range(6, 12))], rtol=1e-6)
    assert_allclose([data.t2m[:, 0, 0], data.tp_start], [[285, 291], [-6, -6]])
    assert data.lon.min() <= 10 < 16 <= data.lon.max()
    assert data.lat.max() < 50
    arco.files.clear()
    xr.testing.assert_identical(fetch(), data)


def test_preliminary_era5_is_fetched_again_once_it_is_final(arco, monkeypatch):
    def fetch():
        return xd.sources.era5("2023-05-16T03", variables="t2m").t2m.mean()

    with monkeypatch.context() as patch:
        patch.setattr(era5_reanalysis, "clock", lambda: np.datetime64("2023-06", "s").astype(int))
        assert fetch() == 283
    arco.faults["2m_temperature/3"] = 404
    with pytest.warns(UserWarning, match="preliminary"):
        assert fetch() == 283
    arco.faults.clear()
    assert fetch() == 283
    assert sorted("preliminary" in file.name for file in cached("*.nc")) == [False, True]


@pytest.mark.parametrize("fault", [404, *FAULTS])
def test_a_bad_chunk_never_enters_the_cache(arco, fault):
    arco.faults["2m_temperature/3"] = fault
    with pytest.raises(DownloadError, match="Could not get"):
        xd.sources.era5("2023-05-16T03", variables="t2m")
    assert not cached()
    arco.faults.clear()
    assert xd.sources.era5("2023-05-16T03", variables="t2m").t2m.mean() == 283


def test_an_interrupted_or_damaged_fetch_is_made_again(arco, monkeypatch):
    def interrupt(self, names, stamps, file):
        file.write_bytes(b"half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(era5_reanalysis._Arco, "write", interrupt)
        with pytest.raises(KeyboardInterrupt):
            xd.sources.era5("2023-05-16T03", variables="t2m")
    assert not cached()
    xd.sources.era5("2023-05-16T03", variables="t2m")
    (file,) = cached("*.nc")
    content = file.read_bytes()
    file.unlink()
    file.write_bytes(content[:-100])
    assert xd.sources.era5("2023-05-16T03", variables="t2m").t2m.mean() == 283


def test_era5_refuses_what_it_cannot_give(arco, monkeypatch):
    with pytest.raises(DownloadError, match="1940-01-01 to 2023-05-16"):
        xd.sources.era5("2023-05-17")
    with pytest.raises(InputError, match="whole hours"):
        xd.sources.era5("2023-05-16T00:30")
    with pytest.raises(InputError, match="does not offer"):
        xd.sources.era5("2023-05-16", variables="snow")
    arco.requests.clear()
    monkeypatch.setattr(fetching.shutil, "disk_usage", lambda _: type("Disk", (), {"free": 1e9}))
    with pytest.raises(TooLargeError, match="GB"):
        xd.sources.era5(slice("2022", "2022"))
    assert not arco.requests


def test_the_cds_gives_what_arco_gives(cds, arco):
    options = {"region": "marche", "step": "3h", "variables": ["t2m", "tp", "elevation", "z500"]}
    ours, theirs = (
        xd.sources.era5(["2023-05-16T03", "2023-05-16T06"], source=source, **options)
        for source in ("cds", "arco")
    )
    xr.testing.assert_allclose(ours.drop_vars(["number", "expver"]), theirs)
    assert {(name, key) for name, _, key in cds.posted} == {
        (f"reanalysis-era5-{kind}-levels", "made-up-key") for kind in ("single", "pressure")
    }
    assert not any(b"made-up-key" in file.read_bytes() for file in cached())


def test_cds_requests_keep_to_the_stores_limits(server, state, tmp_path, monkeypatch):
    globe = standins.era5_globe(state, xr.date_range("2023-05-01", periods=1))
    standins.serve_cds(server, globe, tmp_path, monkeypatch)
    monkeypatch.setattr(era5_reanalysis, "_value_count", lambda *_: 1)  # as for the smallest box
    monkeypatch.setattr(era5_reanalysis._Cds, "most_fields", 100)
    options = {"variables": ["z500", "z850", "z1000"], "source": "cds"}
    data = xd.sources.era5(slice("2023-05-01", "2023-05-02"), region=(350, 40, 359, 50), **options)
    assert data.lon.values.tolist() == [352.5, 360]
    assert_allclose(data.z.sel(level=500, lat=45)[-1], state.z500.sel(lat=45, lon=[352.5, 0])[0])
    sizes = [3 * len(asked["day"]) * len(asked["time"]) for _, asked, _ in server.posted]
    assert (max(sizes), sum(sizes)) == (72, 3 * 48)


def test_a_month_of_fourcastnets_levels_is_split():
    names = [name for name in CHANNELS if name not in era5_reanalysis._NAMES]
    store = era5_reanalysis._Cds(fetching.box_to_fetch("marche"))
    hours = [batch.size for batch in store.batches(names, 3600 * np.arange(744))]
    assert sum(hours) == 744
    assert 25 * max(hours) <= 8000  # five quantities on five levels


def test_a_queued_job_outlasts_a_lost_network(cds, waits, monkeypatch):
    request, cds.share = requests.Session.request, 0

    def patchy(*arguments, **options):
        if cds.posted and sum(waits) < 30:
            raise requests.ConnectionError
        return request(*arguments, **options)

    monkeypatch.setattr(requests.Session, "request", patchy)
    data = xd.sources.era5("2023-05-16T03", region="marche", variables="t2m", source="cds")
    assert (data.t2m.mean(), len(cds.posted)) == (283, 1)
    assert sum(waits) >= 30


def test_the_cds_says_what_went_wrong(cds, monkeypatch):
    def fetch():
        return xd.sources.era5("2023-05-16T03", region="marche", variables="t2m", source="cds")

    for cds.faults, words in (({r"\.nc": "short"}, "Could not get"), ({"processes": 403}, "403")):
        with pytest.raises(DownloadError, match=words):
            fetch()
    monkeypatch.delenv("CDSAPI_KEY")
    with pytest.raises(DownloadError, match="cdsapirc"):
        fetch()
    assert not cached()


def test_the_newest_whole_run_is_taken(open_data):
    newest, whole = recent_run(), recent_run(12)
    publish_run(open_data, whole, (0, 6, 12))
    publish_run(open_data, newest, (0, 6))
    data = xd.sources.ifs(2, region="marche")
    assert data.init_time == np.datetime64(whole)
    assert (data.lead_time == [6 * HOUR, 12 * HOUR]).all()
    assert_allclose([data.t2m[:, 0, 0], data.tp[:, 0, 0]], [[286, 292], [1, 3]], rtol=1e-5)
    assert_allclose(data.elevation, 500, rtol=1e-6)
    analysis = xd.sources.ifs(0, variables=["t2m", "z500"])
    assert analysis.time == np.datetime64(newest)
    assert_allclose(analysis.z, 980.665, rtol=1e-6)


def test_twenty_of_twenty_with_three_replies_in_ten_refused(open_data, tmp_path, monkeypatch):
    """One server alone, the default 16 steps, and an older run to be misled by."""
    newest = recent_run(12)
    publish_run(open_data, newest, range(0, 97, 6))
    publish_run(open_data, recent_run(18), range(0, 97, 6))
    open_data.share, open_data.kinds = 0.3, (429, 503, 401)
    read, fetched = model_runs.forecast_of, {}

    def open_once(product, files, *options):  # decoding the same bytes again would only take long
        content = b"".join(file.read_bytes() for file in files.values())
        if content not in fetched:
            fetched[content] = read(product, files, *options).load()
        return fetched[content]

    monkeypatch.setattr(model_runs, "forecast_of", open_once)
    for number in range(20):
        monkeypatch.setenv("XDOWNSCALE_CACHE", str(tmp_path / str(number)))
        data = xd.sources.ifs(source=f"{open_data.url}/ecmwf")
        assert data.init_time == np.datetime64(newest)
        assert_allclose(data.t2m[:, 0, 0], [286, 292, 298, 280] * 4)
    assert len(fetched) == 1
    assert np.mean([fault is not None for fault in open_data.met]) == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("fault", [429, 503, 401, 403, 400, "hung up", "page", "empty"])
@pytest.mark.parametrize("alone", [True, False])
def test_a_refusal_is_never_taken_for_an_absent_run(open_data, fault, alone):
    """The mirrors lag, so their word that the newest run is absent must not count."""
    newest = recent_run(6)
    publish_run(open_data, newest, (0, 6), on=["ecmwf"])
    publish_run(open_data, recent_run(12), (0, 6))
    open_data.faults[f"ecmwf/{newest:%Y%m%d/%H}z"] = fault
    with pytest.raises(DownloadError, match=f"whether the IFS run of {newest:%Y-%m-%d %H}"):
        xd.sources.ifs(1, source=f"{open_data.url}/ecmwf" if alone else "ecmwf")
    assert not cached()


@pytest.mark.parametrize("holder", ["ecmwf", "google", "aws"])
def test_a_run_is_found_on_whichever_server_has_it(open_data, holder):
    open_data.share = 0
    newest = recent_run(6)
    publish_run(open_data, newest, (0, 6), on=[holder])
    publish_run(open_data, recent_run(12), (0, 6))
    assert xd.sources.ifs(1).init_time == np.datetime64(newest)


def test_mirrors_stand_in_for_the_server_and_share_its_cache(open_data):
    start = recent_run(12)
    publish_run(open_data, start, (0, 6))
    open_data.faults = {"/ecmwf/.*grib2": 503, "/google/": "hung up"}
    data = xd.sources.ifs(1)
    assert (data.init_time, data.t2m.mean()) == (np.datetime64(start), 286)
    open_data.requests.clear()
    for source in ("ecmwf", "google", "aws", f"{open_data.url}/aws"):
        xr.testing.assert_identical(xd.sources.ifs(1, init_time=start, source=source), data)
    assert not open_data.requests


def test_each_mirror_serves_alone(open_data):
    start = recent_run(12)
    publish_run(open_data, start, (0, 6), on=["aws", "azure"])
    assert xd.sources.ifs(1, variables="msl", source="aws").init_time == np.datetime64(start)
    assert all(path.startswith("/aws/") for path in open_data.requests)
    with pytest.raises(DownloadError, match="No IFS run of the last two days"):
        xd.sources.ifs(1, source="google")
    assert xd.sources.ifs(1, source="azure").t2m.mean() == 286
    assert open_data.queries[-1] == "sig=made-up"
    with pytest.raises(InputError, match="Did you mean 'google'"):
        xd.sources.ifs(1, source="goggle")


def test_with_no_network_the_error_comes_at_once(waits):
    with refusing() as url, pytest.raises(DownloadError, match="Could not reach"):
        xd.sources.ifs(source=url)
    assert sum(waits) < 1


def test_older_runs_come_from_the_mirrors_under_their_own_paths(open_data):
    start = datetime.datetime(2024, 3, 1, 6)
    publish_run(open_data, start, (0, 6), ground=False, on=["aws"], stream="scda")
    assert list(xd.sources.ifs(1, init_time=start)) == ["t2m", "tp"]
    with pytest.raises(DownloadError, match="lacks elevation"):
        xd.sources.ifs(1, init_time=start, variables=["t2m", "elevation"])
    with pytest.raises(DownloadError, match="1 of the 2 fields wanted: it lacks tcwv"):
        xd.sources.ifs(1, init_time=start, variables=["t2m", "tcwv"])
    with pytest.raises(DownloadError, match=r"step 12 h.*404"):
        xd.sources.ifs(2, init_time=start)
    open_data.requests.clear()
    with pytest.raises(DownloadError, match="begins on 2024-02-29"):
        xd.sources.ifs(1, init_time="2024-02-28")
    assert not open_data.requests


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_ifs_reply_never_enters_the_cache(open_data, fault):
    start = recent_run()
    publish_run(open_data, start, (6,))
    open_data.faults["grib2"] = fault
    with pytest.raises(DownloadError, match="Could not get"):
        xd.sources.ifs(1, init_time=start, variables=["t2m", "tp"])
    assert not cached()
    open_data.faults["grib2"] = "no ranges"
    assert xd.sources.ifs(1, init_time=start, variables=["t2m", "tp"]).t2m.mean() == 286


def test_elevation_is_each_cells_mean_across_tiles_and_zero_at_sea(dem):
    heights = xd.sources.elevation((12.25, 42.25, 14.75, 43.75), 0.1).elevation
    land = heights.sel(lon=slice(None, 13.95))
    assert_allclose(land, (100 * land.lon).broadcast_like(land), atol=0.01)
    assert (heights.sel(lon=slice(14.05, None)) == 0).all()
    assert_allclose(heights.sel(lon=14, method="nearest"), 0.4583 * 1397.3, rtol=1e-3)
    north = xd.sources.elevation((359.2, 50.2, 359.8, 50.8), 0.2).elevation
    assert_allclose(north[0], [-70, -50, -30], atol=0.01)


def test_land_withheld_from_the_30_m_model_is_not_sea(dem):
    heights = xd.sources.elevation((12.98, 43.5, 13.02, 43.501), "30 m").elevation
    assert_allclose(heights[0, [0, -1]], [1298 + 7, 1302], atol=0.5)


@pytest.mark.parametrize("fault", [404, *FAULTS])
def test_a_tile_that_fails_is_never_taken_for_sea(dem, fault):
    dem.faults["N43_00_E013"] = fault
    with pytest.raises(DownloadError, match="N43_00_E013"):
        xd.sources.elevation((13.2, 43.2, 13.8, 43.8))
    assert not cached("*.tif")


def test_a_30_m_dem_of_europe_is_refused_before_any_request(dem):
    with pytest.raises(TooLargeError, match=r"GB; the limit is 100,000,000 points. Choose"):
        xd.sources.elevation("europe", "30 m")
    assert not dem.requests


def run_example(number, **names):
    """Run one of the examples that open the manual's page, which must have at most five lines."""
    code = blocks("sources")[number]
    assert len(code.splitlines()) <= 5
    return run(code.replace(".forecast(", ".forecast(model=model, "), **names)


def test_this_weeks_rain_on_a_catchment(dem, open_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    publish_run(dem, recent_run().replace(hour=0), range(0, 169, 6))
    regions("basin.geojson", name="Metauro")
    daily = run(blocks("sources")[3])["daily"]
    assert_allclose(daily.tp.squeeze(), np.diff((24 * np.arange(8)) ** 2 / 36), rtol=0.03)
    assert "Metauro" in Path("rain.csv").read_text()


def test_the_examples_in_the_docstrings(dem, arco, open_data, noaa):
    publish_run(dem, recent_run(), range(0, 97, 6))
    publish_run(dem, recent_run(), (0, 6, 12), model="aifs", members=3)
    standins.publish_gfs(dem, recent_run(), range(0, 13, 3))
    standins.publish_gfs(dem, recent_run(), (0, 6, 12), members=3)
    for names, steps in ((run(docstring("sources.ifs")), 16), (run(docstring("sources.gfs")), 4)):
        assert (names["today"].sizes["lead_time"], names["ensemble"].sizes["member"]) == (steps, 3)
    assert run(docstring("sources.era5"))["truth"].sizes["time"] == 6
    assert run(docstring("sources.elevation"))["dem"].elevation.max() > 1300


def test_todays_forecast_in_five_lines(dem, open_data):
    publish_run(dem, start := recent_run(), range(0, 97, 6))
    fine = run_example(1)["fine"].isel(lead_time=0)
    assert fine.init_time == np.datetime64(start)
    whole_cells = xr.Dataset(coords={"lat": [43.25, 43.5], "lon": [12.75, 13.0]})
    assert_allclose(xd.regrid(fine.tp, whole_cells), 1, rtol=0.01)
    land = fine.t2m.sel(lon=slice(12.5, 13.5))
    assert land.mean() == pytest.approx(286 - 0.0065 * (1300 - 500), abs=1.5)


def test_the_papers_chain_in_five_lines(dem, data_dir, tmp_path, monkeypatch):
    """With tiny random weights, on their coarse grid: it shows that the steps fit together."""
    folder = data_dir / "fourcastnet"
    files = ("backbone.ckpt", "global_means.npy", "global_stds.npy", "precip.ckpt")
    model = xd.FourCastNet.from_files(*(folder / "fcn20" / name for name in files))
    state = xr.load_dataset(folder / "input.nc").expand_dims("time")
    globe = standins.era5_globe(state, xr.date_range("2023-05-15", "2023-05-20", freq="h"))
    standins.serve_arco(dem, standins.write_arco(globe, tmp_path / "arco", 24), monkeypatch)
    scores = run_example(2, model=model)["scores"]
    assert scores.sizes["lead_time"] == 16
    assert np.isfinite([scores.t2m_rmse, scores.tp_rmse]).all()
