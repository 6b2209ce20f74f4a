"""Properties that hold for any data, gaps and ties included."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage, stats

import xdownscale as xd
from tests.verification.builders import field, rain
from xdownscale.fields import threads
from xdownscale.ops.events import window_counts
from xdownscale.verification import chunks, evaluation, summation
from xdownscale.verification.scores import SCORES
from xdownscale.verification.summation import centred_ranks

seeds = st.integers(0, 10_000)
shapes = st.tuples(st.integers(2, 6), st.integers(2, 6), st.integers(2, 6))
gaps = st.sampled_from([0.0, 0.3])
ANY_PLACE = [name for name in SCORES if "spectrum" not in name]


@given(shapes, seeds, gaps)
def test_errors_are_those_of_the_common_samples(shape, seed, missing):
    f, o = rain(shape, seed, missing), rain(shape, seed + 1, missing)
    result = xd.verify(field(f), field(o), weights=None)
    error = (f - o)[np.isfinite(f - o)]
    assert result["tp_count"] == error.size
    if error.size:
        expected = [error.mean(), np.abs(error).mean(), np.sqrt((error**2).mean())]
        found = [result[f"tp_{name}"] for name in ("bias", "mae", "rmse")]
        np.testing.assert_allclose(found, expected, atol=1e-5)


#: From the scores' definitions. SEDI has no value without a miss or a false alarm.
PERFECT = {
    0: "bias mae mse rmse far tail_bias tail_mae tail_rmse low_tail_bias low_tail_mae "
    "low_tail_rmse crps crps_fair tail_crps brier pinball spread",
    1: "pearson spearman nse acc acc_centred agreement pod csi ets frequency_bias fss",
}


@given(shapes, seeds, gaps)
def test_a_perfect_forecast_has_perfect_scores(shape, seed, missing):
    values = rain(shape, seed, missing)
    values[0, 0, :2] = 0, 7  # a dry and a wet sample, so that every score is defined
    truth = field(values)
    members = xr.concat([truth.fillna(9)] * 2, "member")
    normal = xr.ones_like(truth.isel(time=0, drop=True))
    for expected, names in PERFECT.items():
        result = xd.verify(members, truth, metrics=names.split(), climatology=normal)
        for name in names.split():
            np.testing.assert_allclose(result[f"tp_{name}"], expected, atol=1e-6, err_msg=name)


def test_a_perfect_forecast_has_all_the_skill():
    truth, other = field(rain((4, 5, 6), 0)), field(rain((2, 4, 5, 6), 1))
    names = [name for group in PERFECT.values() for name in group.split() if name != "spread"]
    members, normal = xr.concat([truth] * 2, "member"), xr.ones_like(truth.isel(time=0, drop=True))
    result = xd.verify(members, truth, metrics=names, climatology=normal, baseline=other)
    for name in names:
        np.testing.assert_allclose(result[f"tp_{name}_skill"], 1, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("size", [*range(1, 35), 51])
def test_crps_is_its_definition(size):
    f, o = rain((size, 2, 9, 11), size), rain((2, 9, 11), 0)
    expected = np.abs(f - o).mean() - np.abs(f[:, None] - f).mean() / 2
    found = xd.verify(field(f), field(o), metrics="crps", weights=None)["tp_crps"]
    assert found == pytest.approx(expected, abs=1e-5)


@given(
    st.sampled_from([32, 64]).flatmap(
        lambda bits: arrays(
            f"f{bits // 8}", array_shapes(min_dims=2, max_dims=2), elements=st.floats(width=bits)
        )
    )
)
def test_ranks_are_scipys(values):
    valid = np.isfinite(values)
    ranks = stats.rankdata(np.where(valid, values, np.nan), axis=1, nan_policy="omit")
    expected = np.nan_to_num(2 * ranks - valid.sum(axis=1, keepdims=True) - 1)
    np.testing.assert_array_equal(centred_ranks(values, valid), expected)


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)),
    st.integers(1, 12),
    st.booleans(),
)
def test_window_counts_are_scipys(events, width, periodic):
    modes = ["constant", "wrap" if periodic else "constant"]
    expected = ndimage.uniform_filter(events.astype(float), width, mode=modes) * width**2
    np.testing.assert_allclose(
        next(window_counts(events, [width], periodic=periodic)), expected, atol=1e-9
    )


@pytest.mark.parametrize("width", [255, 299])
def test_window_counts_survive_overflow(width):
    (counts,) = window_counts(np.ones((400, 400), bool), [width])
    assert counts[200, 200] == width**2


def _case(by):
    f, g = (field(rain((3, 9, 6, 7), seed, 0.02), freq="D", start="2023-02-25") for seed in (0, 1))
    truth = field(rain((9, 6, 7), 2, 0.2), freq="D", start="2023-02-25")
    regions = {"west": (10, -1, 10.33, 1), "east": (10.33, -0.12, 11, 1), "away": (0, 0, 1, 1)}
    options = {
        "by": [regions if key == "regions" else key for key in by],
        "metrics": ANY_PLACE if {"space", "regions"} & set(by) else list(SCORES),
        "thresholds": [1, 4],
        "neighbourhoods": 3,
        "climatology": xr.ones_like(truth.isel(time=0, drop=True)),
    }
    return f, truth, g.isel(member=[0, 1]), options


def assert_same_scores(found, expected, **tolerance):
    """Scores may be undefined in some groups, but none may be so in all."""
    scores = [name for name, score in expected.items() if "kind" not in score.attrs]
    assert [name for name in scores if expected[name].isnull().all()] == []
    xr.testing.assert_allclose(found, expected, **tolerance)


GROUPINGS = [[], ["space"], ["season", "regions"], ["time"], ["month", "space"]]


@pytest.mark.parametrize("by", GROUPINGS[:3])
def test_no_score_depends_on_blocks_or_threads(by, monkeypatch):
    f, truth, baseline, options = _case(by)
    whole = xd.verify(f, truth, baseline=baseline, **options)
    for module in (summation, evaluation):
        monkeypatch.setattr(module, "BLOCK", 60)
    monkeypatch.setattr(threads, "_thread_count", lambda values: 3)
    pieces = xd.verify(f, truth, baseline=baseline, **options)
    assert_same_scores(pieces, whole, rtol=1e-3, atol=1e-4)


@settings(max_examples=8)
@given(st.sampled_from(GROUPINGS), st.integers(1, 3), st.integers(3, 9), st.integers(3, 7))
def test_no_score_depends_on_chunks(by, members, steps, cells):
    f, truth, _, options = _case(by)
    lazy = xd.verify(f.chunk(member=members, time=steps, lon=cells), truth.chunk(lat=4), **options)
    assert all(variable.chunks is not None for variable in lazy.values())
    assert_same_scores(lazy.compute(), xd.verify(f, truth, **options), atol=1e-5)


@pytest.mark.parametrize("by", GROUPINGS[2:])
def test_no_score_depends_on_how_the_sums_of_chunks_are_joined(by, monkeypatch):
    f, truth, baseline, options = _case(by)
    options |= {"metrics": ["rmse", "csi"], "baseline": baseline}
    monkeypatch.setattr(chunks, "_BRANCHES", 2)
    monkeypatch.setattr(chunks, "_CHUNK", 50)
    lazy = xd.verify(f.chunk(time=2, lon=3), truth, **options)
    assert_same_scores(lazy.compute(), xd.verify(f, truth, **options), atol=1e-5)
