"""Every example in the manual runs as it is written.

Files are small stand-ins, FourCastNet is a small network from a local server, and each fit takes
three steps. The sources' page is run beside their servers, in tests/io/test_sources.py.
"""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import xdownscale as xd
from tests.manual import files
from tests.manual.examples import PAGES, PICTURES, PUBLIC, ROOT, blocks, docstring, illustrated, run
from xdownscale.networks.afno import AFNO
from xdownscale.training.options import Options
from xdownscale.verification.scores import SCORES

FILE_NAME = r'"([\w.-]+\.(?:csv|geojson|h5|html|nc|png|safetensors|tif|zarr))"'


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch, publish, tiny):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    publish(tiny.folder, 0)
    checked, budget = Options.of, {"max_time": None, "max_steps": 3}
    monkeypatch.setattr(Options, "of", lambda *args, **kw: replace(checked(*args, **kw), **budget))


@pytest.fixture
def unchanging(monkeypatch):
    """FourCastNet's backbone gives back its input."""
    forward = AFNO.forward

    def same(self, x, **options):
        return x if self.config.out_channels > 1 else forward(self, x, **options)

    monkeypatch.setattr(AFNO, "forward", same)


def follow(page):
    """Run a page, which must draw its pictures and write the files that it names, and no others.

    No result may be wholly missing.
    """
    files.FILES.get(page, lambda: None)()
    before, names, code = set(Path().iterdir()), {"__name__": "__main__"}, ""
    for part, picture in illustrated(page):
        exec(part, names)
        assert picture is None or plt.get_fignums() or ".html" in part, f"Nothing draws {picture}."
        plt.close("all")
        code += part
    assert [path for path in set(Path().iterdir()) - before if path.name not in code] == []
    assert [name for name in re.findall(FILE_NAME, code) if not Path(name).exists()] == []
    for name, result in names.items():
        if isinstance(result, xr.Dataset) and name != "found":  # the stand-in has no storm winds
            assert any(field.notnull().any() for field in result.values()), name
    return names


OWN_TEST = ("sources", "forecasting", "cyclones", "plug-ins")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page not in OWN_TEST])
def test_the_page(page):
    follow(page)


def test_forecasting_and_the_recipe_for_confirming_weights(unchanging, tiny):
    copies = {"global_means.npy": "means.npy", "global_stds.npy": "stds.npy"}
    for name in ("backbone.ckpt", "precip.ckpt", *copies):
        shutil.copy(tiny.folder / copies.get(name, name), name)
    np.testing.assert_allclose(follow("forecasting")["rmse"], 0.5 * np.arange(1, 17), rtol=1e-5)
    assert run(docstring("FourCastNet"))["forecast"].sizes["member"] == 2


def test_the_sample_that_opens_the_sources():
    assert all(ax.has_data() for ax in run(blocks("sources")[0])["axes"].flat)
    plt.close("all")


def test_cyclones(unchanging):
    assert abs(follow("cyclones")["tracks"]["lon"] - 90).max() < 3
    assert run(docstring("read_ibtracs"))["best"].sizes["storm"] == 1


def test_plug_ins():
    first = run(blocks("plug-ins")[0])
    start = first["data"].t2m[-1]
    expected = start.mean() + 0.9**8 * (start - start.mean())
    np.testing.assert_allclose(first["forecast"].t2m[-1], expected, rtol=1e-5)
    names = follow("plug-ins")
    assert names["forecast"].t2m[-1].std() < start.std()
    assert (names["fine"].name, names["fine"].units) == ("tsoil", "K")


def test_each_example_that_doctest_skips_is_run_by_a_test():
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    skipped = {name for name, member in PUBLIC.items() if "+SKIP" in member.__doc__}
    assert skipped == set(re.findall(r'docstring\("([\w.]+)"\)', tests))


def test_every_picture_that_is_named_exists_and_every_other_is_gone():
    text = "".join(path.read_text(encoding="utf-8") for path in PAGES.values())
    named = set(re.findall(r"pictures/([\w.-]+\.png)", text))
    assert named == {path.name for path in PICTURES.iterdir()}


def test_every_score_is_listed():
    page = PAGES["scores"].read_text(encoding="utf-8")
    assert [name for name in SCORES if f"`{name}`" not in page] == []


def test_every_function_test_and_script_in_the_papers_table_exists():
    page = PAGES["papers"].read_text(encoding="utf-8")
    assert set(re.findall(r"`xd\.(\w+)", page)) <= set(xd.__all__)
    assert set(re.findall(r"`(plot\.\w+)", page)) <= set(PUBLIC)
    assert [path for path in re.findall(r"[\w/]+\.py", page) if not (ROOT / path).exists()] == []
