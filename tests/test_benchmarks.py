"""The benchmarks cover the library and still run. Nothing is timed here."""

from functools import cache

import pandas as pd
import pytest
import xarray as xr

import xdownscale as xd
from benchmarks.cases import CASES
from benchmarks.job import Setting
from benchmarks.measuring import Result
from benchmarks.table import misses, row
from xdownscale.accessor import Accessor
from xdownscale.models import catalogue

APPLIED = [name for name in CASES if not name.startswith("fit,")]


@pytest.fixture(scope="module")
def tiny_job(tmp_path_factory):
    return cache(lambda name: CASES[name](Setting(0, 0, "cpu", tmp_path_factory.mktemp("case"))))


def test_every_verb_is_what_some_case_times(tiny_job):
    timed = {tiny_job(name).function for name in APPLIED}
    verbs = [name for name in vars(Accessor) if not name.startswith("_") and name != "plot"]
    assert "downscale" in verbs
    assert [name for name in verbs if getattr(xd, name) not in timed] == []


def test_every_model_is_applied_in_some_case(tiny_job):
    jobs = [tiny_job(name) for name in APPLIED]
    given = [value for job in jobs for value in (*job.arguments, *job.options.values())]
    used = {catalogue.NAMES.get(x) if isinstance(x, str) else type(x).__name__ for x in given}
    assert catalogue.CLASSES.keys() - used == set()


@pytest.mark.parametrize("name", APPLIED)
def test_every_route_gives_the_same_result(name, tiny_job):
    usual, *others = (work() for work in tiny_job(name).routes().values())
    if isinstance(usual, xr.Dataset | xr.DataArray):
        arrays = usual.values() if isinstance(usual, xr.Dataset) else [usual]
        assert any(array.notnull().any() for array in arrays if "count" not in str(array.name))
        for other in others:
            xr.testing.assert_allclose(other, usual, atol=1e-4)
    elif isinstance(usual, pd.DataFrame):
        for other in others:
            pd.testing.assert_frame_equal(other, usual)
    else:
        assert others == [usual] * len(others)


def test_a_row_has_milliseconds_and_the_ratio_to_the_fastest_peer():
    tiny = Result(0, 0.5, 1e6, {"function": 0.002})
    usual = Result(1, 0.6, 3e7, {"function": 0.1}, {"slow": 0.9, "fast": 0.25})
    assert row("job", [tiny, usual]) == "| job | 500 / 600 |  | 2.0 / 100 |  | 30 | fast | 2.5 |"


def test_the_targets_that_a_job_misses_are_named():
    usual = Result(1, 0.6, 0, {"function": 0.1, "dask": 0.25}, {"peer": 0.3})
    assert list(misses("job", [usual, Result(10, 21.0)])) == [
        "job: 2.5 times as long through dask",
        "job: 210.0 times as long at ten times the size",
    ]
    large = Result(10, 2, 0, {"function": 1.0}, {"peer": 1.5})
    assert list(misses("job", [large])) == ["job: 1.5 times its fastest peer at size 10"]
