"""What every corrector gets from the base: a user's own, and quantities of any name."""

import dask
import numpy as np
import pytest
import xarray as xr

import xdownscale as xd
from xdownscale.errors import InputError, IntervalError, ModelError
from xdownscale.fields import quantities
from xdownscale.models import catalogue

DAYS = 1500


class Shift(xd.Corrector):
    def __init__(self, share=1.0):
        self.share = share

    def settings(self):
        return {"share": self.share}

    def learn(self, simulated, observed):
        return xr.Dataset({"bias": simulated.mean("time") - observed.mean("time")})

    def apply(self, data, learned):
        return data - self.share * learned["bias"]


class ShiftByLead(Shift):
    paired = True

    def learn(self, simulated, observed):
        return xr.Dataset({"bias": (simulated - observed).mean(["init_time", "member"])})


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(catalogue, "_registered", {"shift": Shift, "shift-by-lead": ShiftByLead})


def at_stations(values, name="t2m", units="K", **attrs):
    coords = {"time": xr.date_range("2001", periods=len(values)), "station": ["a", "b"]}
    coords |= {"lat": ("station", [45.0, 46]), "lon": ("station", [10.0, 11])}
    return xr.DataArray(values, coords, ("time", "station"), name, {"units": units, **attrs})


def normal(seed, mean, deviation):
    return np.random.default_rng(seed).normal(mean, deviation, (DAYS, 2))


def test_a_subclass_is_fitted_saved_and_applied_to_some_points_in_other_units(tmp_path):
    truth = normal(0, 285, 3)
    model = Shift(0.5).fit(
        at_stations(truth + np.array([2, 4])), at_stations(truth - 273.15, units="degC")
    )
    model.save(tmp_path / "shift.safetensors")
    run = at_stations(truth).isel(station=[1]).assign_attrs(history="run 7")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        result = xd.correct(
            run.chunk(time=400).assign_coords(run.coords), tmp_path / "shift.safetensors"
        )
    np.testing.assert_allclose(result, truth[:, [1]] - 2)
    assert result.attrs["history"].startswith("run 7\n")
    assert "correct t2m with Shift (weights" in result.attrs["history"]


def test_a_paired_corrector_learns_by_lead_time(tmp_path):
    truth = xd.standardize(at_stations(normal(0, 285, 3)))
    runs = [
        xd.standardize(truth[day + 1 : day + 4], init_time=truth.time.values[day])
        for day in range(5)
    ]
    perfect = xr.concat(runs, "init_time", coords=["valid_time"], compat="override")
    error = xr.Variable(("member", "lead_time"), [[0.0, 1, 2], [2, 3, 4]])
    forecasts = xd.standardize(perfect + xr.DataArray(error, attrs=perfect.attrs).rename("t2m"))
    ShiftByLead().fit(forecasts, truth).save(tmp_path / "model.safetensors")
    latest = forecasts.isel(init_time=-1, lead_time=[2, 0])
    result = xd.correct(latest, tmp_path / "model.safetensors")
    np.testing.assert_allclose(result.sel(station="b"), truth.values[[7, 5], 1] + [[-1], [1]])
    with pytest.raises(IntervalError, match="lead times"):
        xd.correct(forecasts, ShiftByLead().fit(forecasts.isel(lead_time=[0, 1]), truth))


def test_variables_that_were_not_fitted_pass_through():
    heat, pollen = at_stations(normal(0, 285, 3)), at_stations(normal(1, 9, 1), "pollen", "m-3")
    model = Shift().fit(heat, heat.copy(data=heat.values + 1))
    result = xd.correct(xr.merge([heat, pollen], compat="override"), model)
    np.testing.assert_allclose(result["t2m"], heat + 1)
    np.testing.assert_array_equal(result["pollen"], pollen)


@pytest.mark.parametrize("model", [Shift, xd.QuantileMapping])
@pytest.mark.parametrize(
    ("name", "units", "attrs", "top"),
    [
        ("hurs", "%", {}, 100),
        ("humid", "1", {"standard_name": "relative_humidity"}, 1),
        ("clt", "percent", {}, 100),
        ("sfcWind", "km/h", {}, None),
        ("rsds", "W m-2", {}, None),
        ("tp", "mm", {}, None),
    ],
)
def test_results_stay_within_their_bounds(model, name, units, attrs, top, tmp_path):
    size = top or 10
    past, observed, future = (
        at_stations(normal(seed, 0.5, spread).clip(0, 1) * size, name, units, **attrs)
        for seed, spread in enumerate([0.1, 0.5, 0.3])
    )
    for shift in (-0.3, 0.3):
        shifted = observed.copy(data=(observed.values + shift * size).clip(0, size))
        model().fit(past, shifted).save(tmp_path / "model.safetensors")
        result = xd.correct(future, tmp_path / "model.safetensors").values
        assert result.min() == 0 if shift < 0 else result.min() >= 0
        if shift > 0:
            assert result.max() == top if top else result.max() > size


def test_an_anomaly_has_no_bounds():
    anomaly = at_stations(normal(0, 0, 2), "sfcWind", "m s-1", standard_name="wind_speed")
    np.testing.assert_allclose(xd.correct(anomaly, Shift().fit(anomaly, anomaly)), anomaly)


def test_a_registered_quantity_is_corrected_as_its_row_says(monkeypatch):
    monkeypatch.setattr(quantities, "_BY_NAME", dict(quantities._BY_NAME))
    monkeypatch.setitem(quantities.QUANTITIES, "pollen", None)
    row = {"bounds": (0, 900), "multiplicative": True, "trace": 5.0}
    quantities.register_quantity(quantities.Quantity("pollen", "m-3", "", "pollen", **row))
    counts = np.exp(normal(0, 3, 1.2)).clip(None, 400)
    counts[counts < 10] = 0
    past, observed = (at_stations(k * counts, "pollen", "m-3") for k in (1, 2))
    result = xd.correct(past.copy(data=1.5 * counts), xd.QuantileMapping().fit(past, observed))
    np.testing.assert_allclose(result, np.minimum(3 * counts, 900), rtol=1e-3)


def test_a_broken_contract_is_named_and_a_failed_fit_changes_nothing():
    heat = at_stations(normal(0, 285, 3))
    model = Shift().fit(heat, heat)
    before = model.fingerprint()
    with pytest.raises(InputError, match="makes no use of seed"):
        model.fit(heat, heat, seed=1)
    model.learn = lambda simulated, observed: 3.0
    with pytest.raises(ModelError, match="learn gave a float"):
        model.fit(heat, heat)
    assert model.fingerprint() == before
    model.apply = lambda data, learned: data.mean("time")
    with pytest.raises(ModelError, match="sizes of the data"):
        xd.correct(heat, model)
    with pytest.raises(ModelError, match="correction is needed"):
        xd.correct(heat, "bilinear")
