"""Every verb keeps dask lazy and gives, for any chunks, what it gives in memory."""

import os

import dask
import dask.array
import numpy as np
import pytest
import xarray as xr

import xdownscale as xd

BOXES = {"north": (-116.8, 43, -116.2, 43.5), "south": (-116.8, 42.2, -116.4, 42.6)}
HEAT = xd.Rule("t2m", above={"yellow": "30 degC"})
VERBS = {
    "standardize": lambda data, fine: xd.standardize(data),
    "convert": lambda data, fine: xd.convert(data).drop_vars("time_bnds"),
    "crop": lambda data, fine: xd.crop(data, BOXES["north"]),
    "regrid": lambda data, fine: xd.regrid(data, fine, method="bicubic"),
    "coarsen": lambda data, fine: xd.coarsen(data, 2),
    "accumulate": lambda data, fine: xd.accumulate(data, "6h"),
    "aggregate": lambda data, fine: xd.aggregate(data, BOXES),
    "forecast": lambda data, fine: xd.forecast(data, 3, model="persistence"),
    "lapse-rate": lambda data, fine: xd.downscale(data, fine, model="lapse-rate"),
    "members": lambda data, fine: xd.downscale(data.isel(time=slice(8)), fine, members=2, seed=1),
    "verify": lambda data, fine: xd.verify(data, xd.load_sample("idaho-heat-coarse"), by="time"),
    "warn": lambda data, fine: xd.warn(data, [HEAT], regions=BOXES),
}


@pytest.fixture(scope="module")
def case():
    """Idaho's heat with made-up rain and a gap, and its terrain."""
    coarse = xd.load_sample("idaho-heat-coarse")
    coarse.tp.values = np.random.default_rng(0).gamma(0.5, 4, coarse.tp.shape).astype(np.float32)
    coarse.t2m[3, 4, 2] = np.nan
    return coarse, xd.load_sample("idaho-heat").elevation


@pytest.mark.parametrize(
    "chunks", [{"time": 7}, {"time": -1, "y": 4, "x": 2}], ids=["time", "space"]
)
@pytest.mark.parametrize("verb", VERBS)
def test_chunks_change_nothing(case, verb, chunks):
    coarse, fine = case
    lazy = VERBS[verb](coarse.chunk(chunks), fine)
    assert dask.is_dask_collection(lazy)
    xr.testing.assert_allclose(lazy.compute(), VERBS[verb](coarse, fine), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("verb", [verb for verb in VERBS if verb != "forecast"])
def test_no_weather_is_read_until_it_is_asked_for(case, verb):
    """A forecast alone runs at once, so that no later computation repeats it."""

    def refuse(block):
        raise AssertionError("computed too early")

    coarse, fine = case
    lazy = coarse.chunk(time=7)
    for name in ("t2m", "tp"):
        lazy[name].data = lazy[name].data.map_blocks(refuse, meta=lazy[name].data._meta)
    VERBS[verb](lazy, fine)


def test_a_longer_record_holds_no_more_at_once():
    from dask.callbacks import Callback

    def most_held(files):
        grid = {"lat": np.arange(40.0, 50), "lon": np.arange(10.0, 20)}
        coords = {"time": xr.date_range("2020", periods=72 * files, freq="h"), **grid}
        values = dask.array.random.default_rng(0).uniform(
            280, 290, (72 * files, 10, 10), chunks=(72, 10, 10)
        )
        record = xr.DataArray(values, coords, name="t2m", attrs={"units": "K"})
        fine = {name: np.linspace(axis[0], axis[-1], 600) for name, axis in grid.items()}
        flat = xr.DataArray(np.zeros((600, 600)), fine, name="elevation")
        result, held = xd.downscale(record, flat, model="bilinear").data[:, 0, 0], []
        assert result.numblocks[0] > files

        def count(key, value, graph, state, worker):
            held.append(
                sum(
                    np.shape(chunk)[-2:] == (10, 10)
                    for chunk in state["cache"].values()
                    if isinstance(chunk, np.ndarray)
                )
            )

        with Callback(posttask=count):
            result.compute(scheduler="synchronous")
        return max(held)

    assert most_held(16) <= most_held(4) + 2


ARRIVALS = []


def arrive():
    ARRIVALS.append(os.getpid())
    return Stowaway()


def arrivals():
    return len(ARRIVALS)


class Stowaway:
    """Rides in a model, and counts each time that a process loads it."""

    def __reduce__(self):
        return arrive, ()


def test_a_cluster_loads_the_model_once_per_worker(case, tmp_path):
    from distributed import Client, LocalCluster

    coarse, fine = case
    coarse.to_netcdf(tmp_path / "coarse.nc")
    model = xd.load_model("lapse-rate")
    model.stowaway = Stowaway()
    expected = xd.downscale(coarse, fine, model=model)
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        lazy = (
            xd.open_dataset(tmp_path / "coarse.nc").chunk(time=2).ews.downscale(fine, model=model)
        )
        lazy.to_netcdf(tmp_path / "fine.nc")
        loads = list(client.run(arrivals).values())
    assert max(loads) == 1
    xr.testing.assert_allclose(xd.open_dataset(tmp_path / "fine.nc"), expected)
