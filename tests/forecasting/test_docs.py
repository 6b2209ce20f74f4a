"""The longer examples of the forecasting page run as they are written."""

import re
from pathlib import Path

import h5py
import numpy as np

import xdownscale as xd

PAGE = Path(__file__).parents[2] / "docs" / "forecasting.md"


def example(containing):
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S)
    (block,) = (block for block in blocks if containing in block)
    return block


def test_the_forecaster_example(state):
    names = {"xd": xd, "era5": state}
    exec(example("class Relax"), names)
    start = state.t2m[-1]
    expected = start.mean("lon") + 0.9**8 * (start - start.mean("lon"))
    np.testing.assert_allclose(names["forecast"].t2m[-1], expected, rtol=1e-5)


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
    exec(example("2018.h5"), names)
    np.testing.assert_allclose(names["rmse"], 0.5 * np.arange(1, 17), rtol=1e-5)
