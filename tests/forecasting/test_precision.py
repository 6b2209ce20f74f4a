import contextlib

import numpy as np
import pytest
import torch

import xdownscale as xd
from tests import every_model
from xdownscale.errors import InputError, ModelError
from xdownscale.models import devices


@pytest.fixture
def cpu_has(monkeypatch):
    """Says what the CPU has. PyTorch emulates the rest, with the same rounding."""
    return lambda *names: monkeypatch.setattr(devices, "precisions", lambda _: ["float32", *names])


def scaling(factor):
    """A forecaster that multiplies the temperature by ``factor``, and the data for it."""
    t2m, module = xd.load_sample("idaho-heat-coarse")["t2m"], torch.nn.Conv2d(1, 1, 1, bias=False)
    torch.nn.init.constant_(module.weight, factor)
    return xd.TorchForecaster(module, ["t2m"], grid=t2m), t2m


@pytest.mark.parametrize("name", ["fourcastnet", "afno"])
def test_bfloat16_is_off_by_its_rounding_and_is_recorded(name, cpu_has):
    cpu_has("bfloat16")
    model, data = every_model.fitted(name), every_model.inputs()
    exact = every_model.apply(model, data, device="cpu")
    found = every_model.apply(model, data, device="cpu", precision="fastest")
    assert found["t2m"].dtype == np.float32
    assert 0 < abs(found["t2m"] - exact["t2m"]).values.max() < 2**-5 * exact["t2m"].values.std()
    assert "in bfloat16" in found.attrs["history"]
    assert "float" not in exact.attrs["history"]
    assert every_model.apply(model, data, device="cpu").equals(exact)


def test_a_users_module_is_rounded_to_the_eight_bits_of_bfloat16(cpu_has):
    cpu_has("bfloat16")
    model, t2m = scaling(1.0)
    found = xd.forecast(t2m, 2, model=model, device="cpu", precision="bfloat16")
    assert t2m[-1].min() > 256  # where its numbers are 2 apart
    np.testing.assert_array_equal(found, [2 * np.round(t2m[-1] / 2)] * 2)


def test_the_default_is_float32_inside_a_users_autocast():
    model, t2m = scaling(1.0)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(xd.forecast(t2m, 1, model=model, device="cpu")[0], t2m[-1])


def test_the_fastest_is_float32_where_there_is_nothing_else(cpu_has):
    cpu_has()
    model, t2m = scaling(1.0)
    found = xd.forecast(t2m, 1, model=model, device="cpu", precision="fastest")
    np.testing.assert_array_equal(found[0], t2m[-1])
    assert "in float32" in found.attrs["history"]


def test_an_overflow_of_float16_is_an_error(cpu_has):
    cpu_has("float16")
    model, t2m = scaling(1000.0)
    with pytest.raises(ModelError, match=r"65,504.*bfloat16"):
        xd.forecast(t2m, 1, model=model, device="cpu", precision="float16")


@pytest.mark.parametrize(
    ("precision", "message"), [("tf32", "no tf32 arithmetic; it has float32"), ("bf16", "bfloat16")]
)
def test_arithmetic_that_the_device_lacks_is_refused(precision, message):
    model, t2m = scaling(1.0)
    with pytest.raises(InputError, match=message):
        xd.forecast(t2m, 1, model=model, device="cpu", precision=precision)


def test_a_model_without_a_network_refuses_it():
    with pytest.raises(ModelError, match="cannot apply to persistence"):
        xd.forecast(xd.load_sample("idaho-heat-coarse"), model="persistence", precision="fastest")


@pytest.mark.parametrize(
    ("generation", "fastest"), [((6, 1), "float32"), ((7, 5), "float16"), ((9, 0), "float16")]
)
def test_the_fastest_on_each_generation_of_gpu(generation, fastest, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: generation)
    assert devices.pick_precision("fastest", torch.device("cuda")) == fastest


@pytest.mark.filterwarnings("ignore:.*(CUDA is not available|TF32)")
def test_tf32_is_switched_off_again_after_an_error():
    def settings():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    before, products = settings(), torch.backends.cuda.matmul
    with contextlib.suppress(KeyError), devices.arithmetic(torch.device("cuda"), "tf32"):
        assert getattr(products, "fp32_precision", None) == "tf32" or products.allow_tf32
        raise KeyError
    assert settings() == before == (False, True)
