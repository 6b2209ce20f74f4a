import numpy as np
import pytest

from xdownscale.ops.quantiles import in_rising_order, row_quantiles


@pytest.mark.parametrize("missing", [0, 0.3])
def test_row_quantiles_are_numpys_and_leave_the_values(missing):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((5, 40)) < missing, np.nan, rng.normal(size=(5, 40)))
    before, levels = values.copy(), np.array([0, 0.33, 0.99, 1])
    found = row_quantiles(values, levels)
    assert found == pytest.approx(np.nanquantile(values, levels, axis=1).T)
    np.testing.assert_array_equal(values, before)


def test_a_row_with_too_few_values_has_none():
    values = np.array([[3, 1, 2], [1, 2, np.nan], [np.nan] * 3])
    np.testing.assert_array_equal(row_quantiles(values, 0.5)[:, 0], [2, 1.5, np.nan])
    np.testing.assert_array_equal(row_quantiles(values, 0.5, least=3)[:, 0], [2, np.nan, np.nan])


@pytest.mark.parametrize("members", [1, 2, 7, 20, 32, 51])
@pytest.mark.parametrize("points", [3, 500])
def test_members_are_sorted_as_numpy_sorts_them(members, points):
    values = np.random.default_rng(0).normal(size=(members, 2, points)).round(1)
    before = values.copy()
    np.testing.assert_array_equal(in_rising_order(values), np.sort(values, axis=0))
    np.testing.assert_array_equal(values, before)
