import fractions

import numpy as np
import pytest
import torch

from tests.forecasting import reference
from xdownscale.errors import ModelError
from xdownscale.networks.afno_checkpoints import (
    bundled_statistics,
    read_backbone,
    read_precipitation,
    read_statistics,
)

WEIGHTS = reference.random_weights(3, 3)
X = np.random.default_rng(3).standard_normal((3, 24, 48)).astype(np.float32)
WRITERS = {
    "ckpt": reference.write_ckpt,
    "ckpt without the prefix": lambda path, weights: reference.write_ckpt(path, weights, ""),
    "tar mdlus": reference.write_mdlus,
    "zip mdlus": lambda path, weights: reference.write_mdlus(path, weights, "zip"),
}


def run(network):
    with torch.no_grad():
        return network(torch.from_numpy(X)[None])[0].numpy()


@pytest.mark.parametrize("form", WRITERS)
def test_every_container_gives_the_same_network(tmp_path, form):
    allowed = torch.serialization.get_safe_globals()
    found = run(read_backbone(WRITERS[form](tmp_path / "weights", WEIGHTS)))
    np.testing.assert_allclose(found, reference.backbone(WEIGHTS, X), atol=1e-5)
    plain = run(read_backbone(reference.write_ckpt(tmp_path / "plain", WEIGHTS)))
    np.testing.assert_array_equal(found, plain)
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("share", [0, 0.3, 0.7])
def test_a_cut_off_file_is_refused(tmp_path, form, share):
    path = WRITERS[form](tmp_path / "weights", WEIGHTS)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ModelError, match=r"cut off.*Download it again"):
        read_backbone(path)


@pytest.mark.parametrize("key", ["blocks.1.filter.b2", "pos_embed", "head.weight"])
def test_a_missing_tensor_is_named(tmp_path, key):
    weights = {name: value for name, value in WEIGHTS.items() if name != key}
    with pytest.raises(ModelError, match=f"{key} is missing"):
        read_backbone(reference.write_ckpt(tmp_path / "weights", weights))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("gate.weight", np.ones(3, np.float32), "gate.weight is not expected"),
        ("blocks.1.norm1.bias", np.ones(3, np.float32), r"has shape \(3,\), not \(16,\)"),
        ("blocks.1.norm1.bias", np.full(16, np.nan, np.float32), "norm1.bias is not finite"),
    ],
)
def test_an_unsound_tensor_is_named(tmp_path, key, value, message):
    with pytest.raises(ModelError, match=message):
        read_backbone(reference.write_ckpt(tmp_path / "weights", WEIGHTS | {key: value}))


@pytest.mark.parametrize("shape_key", ["inp_shape", "img_size"])
def test_mdlus_arguments_are_used(tmp_path, shape_key):
    arguments = {shape_key: [48, 24], "sparsity_threshold": 0.2, "hard_thresholding_fraction": 0.5}
    network = read_backbone(reference.write_mdlus(tmp_path / "weights", WEIGHTS, **arguments))
    x = X.reshape(3, 48, 24)
    with torch.no_grad():
        found = network(torch.from_numpy(x)[None])[0]
    np.testing.assert_allclose(found, reference.backbone(WEIGHTS, x, 0.2, 0.5), atol=1e-5)


def test_the_precipitation_zip_gives_a_network_and_statistics(tmp_path):
    weights = reference.random_rain_weights(3)
    path = reference.write_rain_zip(tmp_path / "rain.zip", weights, [1, 2, 3], [4, 5, 6])
    found = run(read_precipitation(path))[0]
    np.testing.assert_allclose(found, reference.log_rain(weights, X), atol=2e-5)
    np.testing.assert_array_equal(bundled_statistics(path), [[1, 2, 3], [4, 5, 6]])
    assert bundled_statistics(reference.write_ckpt(tmp_path / "rain.ckpt", weights)) is None


def test_swapped_files_are_recognised(tmp_path):
    with pytest.raises(ModelError, match="pass it as precipitation="):
        read_backbone(reference.write_ckpt(tmp_path / "a", reference.random_rain_weights(3)))
    with pytest.raises(ModelError, match="This is a backbone"):
        read_precipitation(reference.write_ckpt(tmp_path / "b", WEIGHTS))
    np.save(tmp_path / "time_means.npy", np.zeros((1, 21, 4, 8)))
    with pytest.raises(ModelError, match="one value per channel"):
        read_statistics(tmp_path / "time_means.npy")


def test_python_objects_are_not_unpickled(tmp_path):
    checkpoint = {"model_state": reference.tensors(WEIGHTS), "rate": fractions.Fraction(1, 2)}
    torch.save(checkpoint, tmp_path / "weights")
    with pytest.raises(ModelError, match=r"fractions\.Fraction"):
        read_backbone(tmp_path / "weights")
