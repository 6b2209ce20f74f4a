"""``fit`` means the same for every kind of model."""

import copy

import pytest
import xarray as xr

import xdownscale as xd
from tests import every_model
from tests.every_model import record
from xdownscale.errors import InputError, ModelError
from xdownscale.training import loop

pytestmark = pytest.mark.filterwarnings("ignore:.*was not trained on the months")

STEPS = {"max_steps": 2}
#: The data and the options of a second fit.
FINE_TUNED = {
    "fourcastnet": lambda: ((record("globe"),), STEPS),
    "afno": lambda: ((record("globe"),), STEPS),
    "eteps": lambda: ((None, record("fine")), {"factor": 4, **STEPS}),
    "own-module": lambda: ((None, record("fine")), {"factor": 4, **STEPS}),
    "unet": lambda: (later(2 * record("rain")), STEPS),
    "vnet-tail": lambda: (later(record("rain")), STEPS),
    "gan": lambda: (later(record("rain")), STEPS),
    "mlp-lm": lambda: (later(record("stations")["t2m"]), STEPS),
    "cnn-exceedance": lambda: (later(record("stations")["tp"]), STEPS),
}
REPLACED = {
    "calibration": lambda: (
        (every_model.as_runs(record("predictors")), later(record("stations"))[1]),
        {},
    ),
    "sdsm": lambda: ((record("predictors"), record("stations")["t2m"]), {}),
    "qdm": lambda: ((record("predictors"), record("stations")[["t2m"]].isel(station=[0])), {}),
}
AGAIN = FINE_TUNED | REPLACED


def later(target):
    return record("predictors").isel(time=slice(100, None)), target.isel(time=slice(100, None))


def trained(name):
    return copy.deepcopy(every_model.fitted(name))


def refit(model, name, **options):
    data, usual = AGAIN[name]()
    return model.fit(*data, **usual | options)


@pytest.mark.parametrize("name", AGAIN)
def test_a_second_fit_returns_the_model_and_equals_that_of_its_saved_copy(name, tmp_path):
    model = trained(name)
    model.save(tmp_path / name)
    assert refit(model, name) is model
    assert model.fingerprint() == refit(every_model.load(tmp_path / name), name).fingerprint()


@pytest.mark.parametrize("name", FINE_TUNED)
def test_weights_carry_over(name):
    model = trained(name)
    before = {key: value.tolist() for key, value in model.state().items() if "weight" in key}
    after = refit(model, name, max_steps=0).state()
    assert before
    assert {key: after[key].tolist() for key in before} == before


@pytest.mark.parametrize("name", REPLACED)
def test_nothing_of_an_earlier_record_carries_over(name):
    model = trained(name)
    new = type(model)(**model.settings())
    before = model.fingerprint()
    assert refit(model, name).fingerprint() == refit(new, name).fingerprint() != before
    assert model.provenance == new.provenance


@pytest.mark.parametrize("name", ["unet", "mlp-lm"])
def test_a_regression_starts_from_its_old_answers_whatever_the_order_of_the_points(name):
    model, predictors = trained(name), record("predictors")
    before = xd.predict(predictors, model)
    inputs, target = AGAIN[name]()[0]
    backwards = target.isel({target.dims[1]: slice(None, None, -1)})
    xr.testing.assert_equal(
        xd.predict(predictors, model.fit(inputs, backwards, max_steps=0)), before
    )
    assert model.provenance["fine_tuned_from"]["periods"]["train"][0].startswith("2001-01-01")
    assert model.periods["train"].start.startswith("2001-04-11")
    turned = model.fit(inputs, backwards, **STEPS).history["validation"]
    assert turned.values == pytest.approx(refit(trained(name), name).history["validation"].values)


@pytest.mark.parametrize(
    ("inputs", "target", "reason"),
    [
        (lambda x: x, lambda y: y["t2m"], "the target is 't2m'"),
        (lambda x: x, lambda y: y["tp"].isel(station=[0]), "different points"),
        (lambda x: x[["t2m"]], lambda y: y["tp"], "needs the predictors"),
        (lambda x: x.assign(own=x["t2m"].drop_attrs()), lambda y: y["tp"], "more variables"),
    ],
)
def test_a_regression_says_when_its_weights_do_not_suit_the_data(inputs, target, reason):
    model = xd.StationMLP(points=1, hidden=2)
    model.fit(record("predictors"), record("stations")["tp"], **STEPS)
    data = inputs(record("predictors")), target(record("stations"))
    new = type(model)(**model.settings()).fit(*data, **STEPS)
    with pytest.warns(UserWarning, match=f"trained from nothing.*{reason}"):
        assert model.fit(*data, **STEPS).fingerprint() == new.fingerprint()
    assert model.provenance == new.provenance


def test_a_fitted_regression_resumes_its_own_checkpoint_but_not_on_other_data(tmp_path):
    options = {"max_steps": 2, "checkpoint": tmp_path / "run"}
    model = every_model.fit("vnet-tail", **options)
    before = model.fingerprint()
    assert model.fit(record("predictors"), record("rain"), **options).fingerprint() == before
    with pytest.raises(ModelError, match="not a checkpoint of this training"):
        model.fit(record("predictors"), 2 * record("rain"), **options)


def test_models_are_compared_from_nothing():
    data, model = later(record("stations")["t2m"]), trained("mlp-lm")
    new = type(model)(**model.settings())
    xd.compare_models(*data, models={"trained": model, "new": new}, **STEPS)
    assert (model.fingerprint(), model.provenance) == (new.fingerprint(), new.provenance)


@pytest.mark.parametrize("name", FINE_TUNED)
def test_an_interrupted_fit_leaves_the_model_as_it_was(name, monkeypatch):
    model, step = trained(name), loop._Trainer._step
    before = model.fingerprint(), copy.deepcopy(model.provenance)

    def once(trainer, spent):
        step(trainer, spent)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop._Trainer, "_step", once)
    with pytest.raises(KeyboardInterrupt):
        refit(model, name)
    assert (model.fingerprint(), model.provenance) == before


@pytest.mark.parametrize("name", ["own-module", "unet", "sdsm", "qdm"])
def test_a_lazy_result_keeps_the_fit_that_made_it(name):
    model, data = trained(name), every_model.inputs()
    expected = every_model.apply(model, data)
    lazy = every_model.apply(model, {key: value.chunk() for key, value in data.items()})
    refit(model, name, **({"max_steps": 20, "learning_rate": 0.02} if AGAIN[name]()[1] else {}))
    assert not every_model.apply(model, data).equals(expected)
    xr.testing.assert_allclose(lazy.compute(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "option"),
    [(name, "epochs") for name in AGAIN]
    + [("sdsm", "device"), ("sdsm", "checkpoint"), ("qdm", "seed")],
)
def test_an_option_that_is_not_used_is_refused(name, option):
    with pytest.raises(InputError, match=option):
        refit(trained(name), name, **{option: "cuda"})
