import numpy as np
import pytest
import torch

from tests.forecasting import reference
from xdownscale.errors import ModelError
from xdownscale.networks import kernels
from xdownscale.networks.afno import AFNO, AFNOConfig, PrecipitationAFNO


def config(grid=(24, 48), patch=(4, 4), outputs=3, **options):
    return AFNOConfig(3, outputs, *grid, *patch, width=16, hidden=64, depth=2, groups=2, **options)


def fields(grid=(24, 48), batch=2):
    return np.random.default_rng(5).standard_normal((batch, 3, *grid)).astype(np.float32)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize(
    ("grid", "patch", "fraction"),
    [
        ((24, 48), (4, 4), 1.0),
        ((20, 28), (4, 4), 1.0),  # odd numbers of patches
        ((24, 16), (2, 4), 1.0),  # the Nyquist wave is kept
        ((48, 96), (4, 4), 0.5),
        ((50, 100), (2, 2), 1.0),  # more than one chunk, the last of them short
    ],
)
def test_backbone_matches_the_fft_reference(grid, patch, fraction, gradients):
    weights = reference.random_weights(3, 3, grid=grid, patch=patch)
    network = AFNO(config(grid, patch, kept_fraction=fraction)).load(reference.tensors(weights))
    x = fields(grid)
    with torch.set_grad_enabled(gradients):
        found = network(torch.from_numpy(x)).detach()
    expected = [reference.backbone(weights, sample, fraction=fraction) for sample in fields(grid)]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(x, fields(grid))


def test_precipitation_matches_the_reference():
    weights = reference.random_rain_weights(3)
    network = PrecipitationAFNO(config(outputs=1)).load(reference.tensors(weights))
    with torch.no_grad():
        found = network(torch.from_numpy(fields()))[:, 0]
    expected = np.array([reference.log_rain(weights, sample) for sample in fields()])
    assert 0 < (expected == 0).mean() < 1
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_norm_epsilon_is_one_millionth():
    norm = AFNO(config()).initialize(0).blocks[0].norm1
    with torch.no_grad():
        found = norm(torch.tensor([1e-3, -1e-3] * 8))
    assert found[0].item() == pytest.approx(0.5**0.5, rel=1e-5)  # 0.30 with PyTorch's default


def test_a_build_without_the_onednn_operators_gives_the_same_answer(monkeypatch):
    def absent(*_):
        raise AttributeError("no such operator")

    weights = reference.random_weights(3, 3)
    network = AFNO(config()).load(reference.tensors(weights))
    monkeypatch.setattr(kernels, "_onednn", absent)
    monkeypatch.setattr(kernels, "_onednn_works", kernels._onednn_works.__wrapped__)
    with torch.no_grad():
        found = network(torch.from_numpy(fields(batch=1)))[0]
    np.testing.assert_allclose(found, reference.backbone(weights, fields(batch=1)[0]), atol=1e-5)


@pytest.mark.skipif(
    not (torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()),
    reason="oneDNN is used on x86 only",
)
def test_this_pytorch_still_has_the_fast_operators():
    assert kernels._onednn_works()


def test_gradients_match_finite_differences_after_inference():
    weights = reference.random_weights(3, 3, grid=(16, 32))
    network = AFNO(config((16, 32))).load(reference.tensors(weights))
    x = fields((16, 32), batch=1)
    with torch.inference_mode():
        network(torch.from_numpy(x))
    network(torch.from_numpy(x)).square().mean().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in network.parameters())

    name = "blocks.0.filter.w1"
    direction = np.random.default_rng(1).standard_normal(weights[name].shape)
    up, down = (
        np.mean(reference.backbone(weights | {name: weights[name] + step * direction}, x[0]) ** 2)
        for step in (1e-7, -1e-7)
    )
    slope = (network.get_parameter(name).grad.numpy() * direction).sum()
    assert slope == pytest.approx((up - down) / 2e-7, rel=1e-3)


def test_default_sizes_are_the_published_ones():
    def count(network):
        return sum(parameter.numel() for parameter in network.parameters())

    unused_final_norm = 2 * 768
    assert count(AFNO(AFNOConfig())) == 74_691_840 - unused_final_norm
    assert count(AFNO(AFNOConfig(26, 26))) == 75_280_128
    assert count(PrecipitationAFNO(AFNOConfig(out_channels=1))) == 73_757_962 - unused_final_norm


def test_initialize_repeats_and_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (AFNO(config()).initialize(seed).pos_embed for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_a_network_without_weights_refuses_to_run():
    with pytest.raises(ModelError, match="no weights"):
        AFNO(config())(torch.from_numpy(fields()))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rows": 721}, "patches"), ({"groups": 7}, "multiple"), ({"kept_fraction": 0}, "one mode")],
)
def test_impossible_sizes_are_refused(options, message):
    with pytest.raises(ModelError, match=message):
        AFNOConfig(**options)
