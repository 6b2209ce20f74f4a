"""Quantile forecasts and economic value, against the scores package and sums by hand."""

import numpy as np
import pytest
from scipy import stats
from scores.continuous import quantile_score
from scores.plotdata import relative_economic_value

import xdownscale as xd
from tests.verification.builders import ensemble, field, rain
from xdownscale.errors import InputError

RATIOS = [0.05, 0.2, 0.25, 0.5, 0.9]


def quantiles(values, levels, name="tp"):
    return ensemble(values, name).rename(member="quantile").assign_coords(quantile=levels)


@pytest.fixture(scope="module")
def truth():
    return field(rain((60, 3, 4), 0, missing=0.1))


@pytest.fixture(scope="module")
def members(truth):
    return ensemble([0.7 * truth.fillna(0).values + rain(truth.shape, k) / 2 for k in range(1, 9)])


@pytest.mark.parametrize("lazy", [False, True])
def test_quantiles_are_scored_at_their_own_levels(members, truth, lazy):
    given = members.quantile([0.9, 0.1, 0.5], "member", skipna=False, keep_attrs=True)
    ours = xd.verify(given.chunk(time=25, quantile=1) if lazy else given, truth, weights=None)
    assert ours["quantile"].values.tolist() == [0.1, 0.5, 0.9]
    for level in (0.1, 0.5, 0.9):
        one, scores = given.sel(quantile=level), ours.sel(quantile=level)
        np.testing.assert_allclose(scores["tp_pinball"], quantile_score(one, truth, level), 1e-5)
        np.testing.assert_allclose(
            scores["tp_quantile_coverage"], (truth <= one).sum() / truth.count()
        )
        alone = xd.verify(one, truth, weights=None)
        np.testing.assert_allclose(alone["tp_pinball"], [scores["tp_pinball"]], 1e-6)
    np.testing.assert_allclose(ours["tp_mae"], abs(given.sel(quantile=0.5) - truth).mean(), 1e-5)
    assert len(xd.scorecard(ours)) == 13


def test_the_crps_of_quantiles_is_that_of_their_distribution():
    levels, seen = np.arange(1, 200) / 200, np.array([-1.5, 0, 0.4])
    given = quantiles(280 + stats.norm.ppf(levels)[:, None] * np.ones(3), levels, "t2m")
    ours = xd.verify(given, field(280 + seen, "t2m"), metrics="crps", by="time")["t2m_crps"]
    exact = seen * (2 * stats.norm.cdf(seen) - 1) + 2 * stats.norm.pdf(seen) - np.pi**-0.5
    np.testing.assert_allclose(ours, exact, 1e-3)
    # Uniform on 0 to 6 against 3 and 8; and no spread at all, which leaves the absolute error.
    uniform = quantiles([[0, 0, 2], [1.2, 1.2, 2], [6, 6, 2]], [0, 0.2, 1])
    ours = xd.verify(uniform, field([3, 8, 7]), metrics="crps", by="time")["tp_crps"]
    np.testing.assert_allclose(ours, [0.5, 4, 5], 1e-6)


def test_quantiles_are_scored_beside_members_and_single_runs(members, truth):
    given = members.quantile([0, 0.25, 0.5, 1], "member", skipna=False, keep_attrs=True)
    options = {"metrics": ["pinball", "crps"], "quantiles": 0.25, "baseline": members[0]}
    ours = xd.verify({"quantiles": given, "members": members}, truth, **options)
    np.testing.assert_allclose(*ours["tp_pinball"], 1e-5)
    np.testing.assert_allclose(ours["tp_crps"][1], xd.verify(members, truth)["tp_crps"], 1e-6)


def test_the_quantiles_of_predict_are_scored():
    coarse = xd.load_sample("idaho-heat-coarse")["t2m"]
    station = coarse.isel(y=4, x=2)
    model = xd.StationMLP(head=xd.Quantiles([0.9, 0.99])).fit(coarse, station, max_steps=0)
    given = xd.predict(coarse, model)
    for form in (given, given.to_dataset()):
        ours = xd.verify(form, station)
        assert set(ours) == {"t2m_pinball", "t2m_quantile_coverage", "t2m_count"}
        np.testing.assert_allclose(
            ours["t2m_pinball"][0], quantile_score(given[:, 0], station, 0.9), 1e-4
        )


def test_quantiles_can_be_compared_one_by_one(members, truth):
    given = members.quantile([0.1, 0.9], "member", skipna=False, keep_attrs=True)
    ours = xd.verify(given, truth, metrics="bias", by="quantile", weights=None)
    np.testing.assert_allclose(ours["tp_bias"], (given - truth).mean(truth.dims), 1e-5)
    np.testing.assert_allclose(xd.verify(given, given)["tp_mae"], [0, 0])
    assert xd.verify(given, truth, metrics="pinball", by="quantile")["tp_pinball"].shape == (2,)


@pytest.mark.parametrize(
    ("levels", "options", "words"),
    [
        ([10, 90], {}, "from 0 to 1"),
        ([0.5, 0.5], {}, "distinct"),
        ([0.1, 0.9], {"quantiles": 0.99}, "beyond"),
        ([0.1, 0.9], {"metrics": "brier"}, "needs members"),
        ([0.1, 0.9], {"by": "member"}, "member"),
        ([0.9, 0.99], {"metrics": "crps"}, "both sides"),
        ([0.1, 0.9], {"cost_loss": 1}, "ratios between"),
    ],
)
def test_what_quantiles_do_not_determine_is_refused(levels, options, words):
    with pytest.raises(InputError, match=words):
        xd.verify(quantiles([[1, 2], [3, 4]], levels), field([2, 2]), **options)


def test_the_value_of_a_single_run_by_hand():
    """Two hits, a miss and a false alarm in ten days."""
    run, seen = field([9, 9, 0, 9] + [0] * 6), field([9, 9, 9, 0] + [0] * 6)
    ours = xd.verify(run, seen, thresholds=[5, 50], cost_loss=[0.1, 0.5])["tp_economic_value"]
    by_hand = [(1 - 1.3) / (1 - 0.3), (3 - 2.5) / (3 - 1.5)]
    np.testing.assert_allclose(ours.squeeze(), [by_hand, [np.nan] * 2])


def test_the_value_of_members_agrees_with_the_scores_package(members, truth):
    options = {"thresholds": 4, "cost_loss": RATIOS, "weights": None, "baseline": members[0]}
    ours = xd.verify(members, truth, metrics=["economic_value", "potential_value"], **options)
    ours, seen = ours.squeeze(), (truth >= 4).where(truth.notnull())
    theirs = relative_economic_value(
        (members >= 4).mean("member"), seen, cost_loss_ratios=RATIOS, probability_thresholds=RATIOS
    )
    np.testing.assert_allclose(ours["tp_economic_value"], np.diag(theirs), 1e-5)
    every = relative_economic_value(
        (members >= 4).mean("member"),
        seen,
        cost_loss_ratios=RATIOS,
        probability_thresholds=list(np.arange(9) / 8),
    )
    np.testing.assert_allclose(ours["tp_potential_value"], every.max("probability_threshold"), 1e-5)
    single = relative_economic_value(1.0 * (members[0] >= 4), seen, cost_loss_ratios=RATIOS)
    np.testing.assert_allclose(ours["tp_economic_value_baseline"], single, 1e-5)
    assert np.isfinite(ours["tp_economic_value_skill_low"]).all()
