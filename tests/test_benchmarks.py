"""The benchmarks cover the library and still run. Nothing is timed here."""

import pytest
import xarray as xr

import xdownscale as xd
from benchmarks.cases import CASES
from benchmarks.job import Setting
from benchmarks.measuring import Result
from benchmarks.table import row
from xdownscale.models import catalogue


def test_every_verb_and_model_has_a_case():
    words = " ".join(CASES).lower().replace("-", "")
    verbs = [name for name in vars(xd.accessor.Accessor) if not name.startswith("_")]
    assert [name for name in (*verbs, *catalogue.CLASSES) if name.lower() not in words] == []


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("fit,")])
def test_every_route_gives_the_same_result(name, tmp_path):
    job = CASES[name](Setting(0, 0, "cpu", tmp_path))
    usual, *others = (work() for work in job.routes().values())
    if isinstance(usual, xr.Dataset | xr.DataArray):
        for other in others:
            xr.testing.assert_allclose(other, usual, atol=1e-4)
    else:
        assert all(type(other) is type(usual) for other in others)


def test_a_row_has_milliseconds_and_the_ratio_to_the_fastest_peer():
    tiny = Result(0, 0.5, 1e6, {"function": 0.002})
    usual = Result(1, 0.6, 3e7, {"function": 0.1}, {"slow": 0.9, "fast": 0.25})
    assert row("job", [tiny, usual]) == "| job | 500 / 600 |  | 2.0 / 100 |  | 30 | fast | 2.5 |"
