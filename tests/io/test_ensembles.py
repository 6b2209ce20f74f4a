"""ECMWF's and NOAA's runs and ensembles, against stand-ins. No test here reaches a real service."""

import datetime
import json
import logging
import re
import tracemalloc
from functools import partial

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xdownscale as xd
from tests.io.standins import publish_gfs, publish_run, recent_run
from tests.io.writers import HOUR
from tests.manual.examples import blocks, run
from xdownscale.errors import DownloadError, InputError, IntervalError, TooLargeError
from xdownscale.io.sources import fetching

WEATHER = ["t2m", "tp", "d2m", "u10", "v10", "gust", "elevation"]
AIFS = partial(xd.sources.ifs, model="aifs"), partial(publish_run, model="aifs")
MODELS = {"ifs": (xd.sources.ifs, publish_run), "aifs": AIFS, "gfs": (xd.sources.gfs, publish_gfs)}


@pytest.fixture
def servers(open_data, noaa):
    return noaa


def corner(field):
    return field.isel(lat=0, lon=0).values


def fields_asked(server):
    """The path and the last byte of each part of a GRIB file that any server was asked for."""
    return {(path.split("/", 2)[2], part.split("-")[1]) for path, part in server.asked if part}


@pytest.mark.parametrize("members", [None, 3])
@pytest.mark.parametrize("model", MODELS)
def test_each_model_has_its_weather_and_its_ground(servers, model, members):
    fetch, publish = MODELS[model]
    hours = range(0, 13, 3 if model == "ifs" else 6)
    publish(servers, start := recent_run(6), hours, members=members or 0, wind=True)
    data = fetch(2, members=members, region="marche")
    assert list(data) == [name for name in WEATHER if name != "gust" or model != "aifs"]
    assert data.init_time == np.datetime64(start)
    assert (data.lead_time == [6 * HOUR, 12 * HOUR]).all()
    assert ("member" in data.dims, data.elevation.dims) == (bool(members), ("lat", "lon"))
    number = np.arange(3)[:, None] if members else 0
    expected = {"t2m": np.add(number, [286, 292]), "tp": np.multiply(1 + number, [1, 3])}
    expected |= {"d2m": 275 + number, "u10": 3 + number, "v10": -4, "elevation": 500}
    if model != "aifs":  # the IFS's peaks at 9 h, and the GFS's is an instant
        expected["gust"] = np.add(number, [20, 23 if model == "ifs" else 20])
    for name, values in expected.items():
        assert_allclose(corner(data[name]), np.broadcast_to(values, data[name].shape[:-2]), 1e-5)
    assert_allclose(corner(data.tp.ews.accumulate("6h")), expected["tp"], 1e-5)

    parts = fields_asked(servers)
    between = 2 * (model == "ifs")
    assert len(parts) == (members or 1) * (2 * (len(data) - 1) + between) + 1
    assert all(part or re.search(r"\.(idx|index)$", path) for path, part in servers.asked)
    servers.files.clear()
    servers.requests.clear()
    xr.testing.assert_identical(fetch(2, members=members, region="marche", init_time=start), data)
    assert not servers.requests


def test_a_gust_rule_sees_the_peak_between_steps_and_its_change_of_name(open_data):
    publish_run(open_data, recent_run(), [*range(0, 145, 3), 150], wind=True, on=["ecmwf"])
    data = xd.sources.ifs(25, variables="gust", region="marche")
    assert_allclose(corner(data.gust), [20, 23] * 12 + [20])
    assert (data.gust_start == -6).all()
    assert data.gust.cell_methods == "time: maximum (interval: 3 h)"
    rule = xd.Rule("gust", above={"orange": "22 m/s"}, window="12h", statistic="max")
    assert data.ews.warn(rule)["highest_level"].max() > 0
    assert corner(data.ews.accumulate("1D").gust)[1] == 23


def test_the_manuals_share_of_members(open_data):
    publish_run(open_data, recent_run(), (6, 12), members=20, wind=True, on=["ecmwf"])
    assert_allclose(run(blocks("sources")[4])["share"], 15 / 20)  # member n has 20 + n m/s


def test_a_copy_with_only_the_wanted_steps_says_how_its_gusts_are_spaced(open_data):
    publish_run(open_data, recent_run(), (0, 6, 12), wind=True)
    data = xd.sources.ifs(2, source=f"{open_data.url}/google")
    assert data.gust.cell_methods == "time: maximum (interval: 6 h)"
    assert_allclose(corner(data.gust), 20)


def test_a_variable_is_missed_only_if_it_was_named(servers):
    publish_run(servers, recent_run(), (0, 6), model="aifs", wind=True)
    publish_run(servers, recent_run(), [0], wind=True)
    publish_gfs(servers, recent_run(), [6], members=1)
    with pytest.raises(DownloadError, match=r"AIFS run .* lacks gust"):
        xd.sources.ifs(1, model="aifs", variables=["t2m", "gust"])
    with pytest.raises(DownloadError, match="lacks gust"):  # zeros at the start are no gust
        xd.sources.ifs(0, variables="gust")
    with pytest.raises(DownloadError, match="lacks z500"):
        xd.sources.gfs(1, members=1, variables="z500")
    analysis = xd.sources.ifs(0, model="aifs", region="marche")
    assert sorted(analysis) == ["elevation", "msl", "t2m", "u10", "u100", "v10", "z"]
    assert_allclose(corner(analysis.z.sel(level=500)), 980.665, rtol=1e-6)


def test_a_variable_that_some_steps_lack_is_an_error(open_data):
    publish_run(open_data, recent_run(), (0, 6), model="aifs", wind=True)
    publish_run(open_data, recent_run(), [12], model="aifs")
    with pytest.raises(DownloadError, match=r"Step 12 h .* lacks d2m, u10, v10"):
        xd.sources.ifs(2, model="aifs")


def test_the_control_of_an_older_ifs_ensemble_is_in_its_own_file(open_data):
    start = datetime.datetime(2025, 3, 1, 6)
    publish_run(open_data, start, (0, 6), members=3, stream="scda", rain=2)
    publish_run(open_data, start, [6], stream="scda", rain=9)
    data = xd.sources.ifs(1, members=[2, 0], init_time=start)
    assert data.member.values.tolist() == [0, 2]
    assert_allclose(corner(data.tp), [[2], [6]], rtol=1e-5)
    assert_allclose(data.elevation, 500, rtol=1e-6)


@pytest.mark.parametrize(("step", "steps"), [(1, 8), (3, 5), (4, 3), (24, 1)])
def test_rain_buckets_give_each_steps_total(noaa, step, steps):
    edges = step * np.arange(steps + 1)
    publish_gfs(noaa, recent_run(), {*edges.tolist(), *range(0, edges[-1], 6)})
    data = xd.sources.gfs(steps, step=f"{step}h", variables=["tp", "t2m", "msl"])
    assert_allclose(corner(data.tp), np.diff(edges**2 / 36), rtol=1e-5)
    assert_allclose(corner(data.t2m), 280 + edges[1:] % 24)
    assert_allclose(data.msl, 1e5)  # the last field of its file, whose end no index gives
    assert (data.tp_start == -step).all()
    assert_allclose(corner(data.ews.standardize().tp), corner(data.tp))


def test_the_buckets_of_every_gefs_member(noaa):
    publish_gfs(noaa, recent_run(), (3, 6, 9), members=31, on=["aws"])
    noaa.share = 0
    rain = xd.sources.gfs(3, step="3h", members=True, variables="tp", region="marche").tp
    assert_allclose(corner(rain), np.outer(np.arange(1, 32), [0.25, 0.75, 1.25]), rtol=1e-5)
    assert noaa.connections < len(noaa.requests) / 10


@pytest.mark.parametrize("version", [15, 17])
def test_the_gfs_under_its_earlier_and_later_names(noaa, version):
    start = datetime.datetime(2021, 3, 1) if version == 15 else recent_run()
    publish_gfs(noaa, start, [0], version=version)
    analysis = xd.sources.gfs(0, init_time=start, variables=["t2m", "z500"])
    assert analysis.time == np.datetime64(start)
    assert_allclose([analysis.t2m.mean(), analysis.z.mean()], [280, 980.665], rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "late"),
    [("ifs", "-6h-enfo"), ("ifs", "12h-oper"), ("aifs", "12h-enfo-cf"), ("gfs", "gep01.*f012")],
)
def test_an_ensemble_is_passed_over_only_while_a_file_is_absent(servers, model, late):
    fetch, publish = MODELS[model]
    newest, older = recent_run(), recent_run(6)
    for start in (newest, older):
        publish(servers, start, (6, 12), members=3)
    options, late = {"members": 3, "variables": "t2m"}, f"{newest:%Y%m%d/%H}.*{late}"
    servers.faults[late] = 404
    assert fetch(2, **options).init_time == np.datetime64(older)
    for servers.faults[late] in (503, 403, "page"):
        with pytest.raises(DownloadError, match=f"whether the .* run of {newest:%Y-%m-%d %H}"):
            fetch(2, **options)
    servers.faults.clear()
    assert fetch(2, **options).init_time == np.datetime64(newest)


def test_a_broken_download_goes_on_with_the_fields_that_it_lacks(noaa):
    publish_gfs(noaa, recent_run(), [6], members=3)
    noaa.faults[r"gep02.*f006$"] = "short"
    with pytest.raises(DownloadError, match="did arrive are in the cache"):
        xd.sources.gfs(1, members=3, variables="msl")
    noaa.faults.clear()
    noaa.asked.clear()
    assert (xd.sources.gfs(1, members=3, variables="msl").msl == 1e5).all()
    assert ["gep02" in path for path, _ in fields_asked(noaa)] == [True]


def test_the_size_is_said_first_and_what_cannot_fit_is_refused(open_data, monkeypatch, caplog):
    publish_run(open_data, recent_run(), [6], members=3, on=["ecmwf"])
    for path in [path for path in open_data.files if path.endswith(".index")]:
        lines = map(json.loads, open_data.files[path].splitlines())
        large = (json.dumps(line | {"_length": 10**8}) for line in lines)
        open_data.files[path] = "\n".join(large).encode()
    open_data.faults["grib2"] = 400
    with pytest.raises(DownloadError, match="400"):
        xd.sources.ifs(1, members=3, variables="tp")
    assert caplog.record_tuples[0][:2] == ("xdownscale", logging.WARNING)
    assert "Fetching 300 MB in 3 fields of the IFS ENS run" in caplog.text

    open_data.asked.clear()
    monkeypatch.setattr(fetching.shutil, "disk_usage", lambda _: type("Disk", (), {"free": 2e8}))
    with pytest.raises(TooLargeError, match=r"0\.3 GB, and 0\.2 GB are free"):
        xd.sources.ifs(1, members=3, variables="tp")
    monkeypatch.setattr("xdownscale.checks.memory_limit", lambda: 4e9)
    with pytest.raises(TooLargeError, match="smaller region"):
        xd.sources.ifs(60, members=True, region="europe")
    assert not fields_asked(open_data)


def test_only_the_region_is_held_even_across_the_seam(noaa):
    grid = {"lat": np.linspace(60, 30, 121), "lon": np.arange(1440) / 4}
    publish_gfs(noaa, recent_run(), [6], members=20, on=["aws"], **grid)
    options = {"members": 20, "variables": "t2m", "region": (-1, 44, 1, 46)}
    xd.sources.gfs(1, **options)
    tracemalloc.start()
    with dask.config.set(scheduler="synchronous"):
        data = xd.sources.gfs(1, **options)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    whole = 20 * 4 * 121 * 1440
    assert held < whole / 10
    assert peak < whole
    assert (data.lon.values[[0, -1]].tolist(), data.t2m.chunks is None) == ([-5, 5], False)
    assert_allclose(corner(data.t2m)[:, 0], 286 + np.arange(20))


def test_wrong_options_are_refused_before_any_request(servers):
    for members in (0, -1, 32, 2.5, [31], [], "all"):
        with pytest.raises(InputError, match="GEFS, which has 31"):
            xd.sources.gfs(members=members)
    with pytest.raises(InputError, match="Did you mean 'aifs'"):
        xd.sources.ifs(model="aif")
    with pytest.raises(InputError, match="Unknown source"):
        xd.sources.gfs(source="azure")
    with pytest.raises(IntervalError, match="AIFS has no step at 3 h"):
        xd.sources.ifs(model="aifs", step="3h")
    with pytest.raises(IntervalError, match="GEFS has no step at 246 h"):
        xd.sources.gfs(41, members=True)
    with pytest.raises(DownloadError, match="begins on 2025-07-02"):
        xd.sources.ifs(model="aifs", members=True, init_time="2025-07-01")
    assert not servers.requests
