"""The longer examples of the forecasting pages run as they are written."""

import re
from pathlib import Path

import h5py
import numpy as np

import xdownscale as xd

DOCS = Path(__file__).parents[2] / "docs"


def examples(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)


def test_the_plug_in_page():
    names = {}
    function, *others = examples("plug-ins.md")
    exec(function, names)
    start = names["data"].t2m[-1]
    expected = start.mean() + 0.9**8 * (start - start.mean())
    np.testing.assert_allclose(names["forecast"].t2m[-1], expected, rtol=1e-5)
    exec("\n".join(others), names)
    assert names["forecast"].t2m[-1].std() < start.std()


def test_the_recipe_for_confirming_weights(model, state, tmp_path, monkeypatch):
    """The truth gains 0.5 m/s a step on a backbone that changes nothing."""
    fields = np.repeat(state.isel(time=0).to_dataarray().values[None, :21], 17, axis=0)
    fields[:, 0] += 0.5 * np.arange(17)[:, None, None]
    folder = tmp_path / "ccai_demo/data/FCN_ERA5_data_v0/out_of_sample"
    folder.mkdir(parents=True)
    with h5py.File(folder / "2018.h5", "w") as file:
        file["fields"] = fields
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(model.backbone, "forward", lambda x: x)
    monkeypatch.setattr(xd, "load_model", lambda name: model)
    names = {}
    exec(next(block for block in examples("forecasting.md") if "2018.h5" in block), names)
    np.testing.assert_allclose(names["rmse"], 0.5 * np.arange(1, 17), rtol=1e-5)
