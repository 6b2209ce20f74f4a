"""One row of the table takes a new quantity through the whole chain."""

import numpy as np
import pytest
import xarray as xr

import xdownscale as xd
from xdownscale.fields import quantities

OZONE = xd.Quantity(
    "ozone",
    "ug m-3",
    "mass_concentration_of_ozone_in_air",
    "ozone",
    plausible=(0, 2000),
    aliases="o3",
    bounds=(0, np.inf),
    multiplicative=True,
    lapse_rate=-0.02,
    hazards=("smog", "clean air"),
)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(quantities.QUANTITIES, "ozone", OZONE)  # so that it is taken out again
    monkeypatch.setattr(quantities, "_BY_NAME", dict(quantities._BY_NAME))
    xd.register_quantity(OZONE)


def test_it_is_downscaled_corrected_verified_and_warned_of():
    days = xr.date_range("2020", periods=400)
    weather = np.random.default_rng(0).uniform(40, 100, days.size)
    cells = {"time": days, "lat": [44.0, 45, 46], "lon": [9.0, 10, 11]}
    values = np.broadcast_to(weather[:, None, None] / 1000, (400, 3, 3))
    coarse = xr.Dataset({"O3": (tuple(cells), values, {"units": "mg m-3"})}, cells)
    coarse["elevation"] = (("lat", "lon"), np.zeros((3, 3)), {"units": "m"})
    points = {"lat": [44.9, 45.1], "lon": [9.9, 10.1]}
    dem = xr.DataArray([[0.0, 0], [0, 1000]], points, name="elevation", attrs={"units": "m"})

    fine = xd.downscale(coarse, dem)
    expected = weather[:, None, None] + 0.02 * dem.values
    np.testing.assert_allclose(fine["ozone"], expected, rtol=1e-5)

    observed = fine["ozone"].copy(data=1.5 * expected)
    scores = xd.verify(fine, observed, metrics="bias", by=[])
    assert scores["ozone_bias"].item() == pytest.approx(-0.5 * expected.mean(), rel=0.01)

    model = xd.QuantileMapping().fit(fine, observed)
    doubled = xd.correct(fine["ozone"].copy(data=2 * expected), model)
    np.testing.assert_allclose(doubled, 3 * expected, rtol=0.01)  # by a ratio, not a difference

    rule = xd.Rule("o3", above={"yellow": "0.14 mg m-3", "red": "0.17 mg m-3"})
    warnings = xd.warn(xd.correct(fine, model), rule)
    assert warnings["hazard"].item() == "smog"
    assert warnings["highest_level"].squeeze().values.tolist() == [[1, 1], [1, 3]]


def test_a_misspelt_statistic_is_refused():
    with pytest.raises(xd.errors.InputError, match="maximum"):
        xd.register_quantity(xd.Quantity("peak", "1", "", "peak", statistic="max"))
