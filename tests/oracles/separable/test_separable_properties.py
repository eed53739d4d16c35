"""Random separable sets against plain CVXPY and enumeration, with near ties and extreme units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from tests.catalogue import plain_solve
from tests.oracles.separable.random_sets import convex_case, whole_case


def assert_decided(case, side, tolerance, **options):
    """Put the boundary a hundred tolerances to one `side` of the first row's minimum."""
    tolerance *= case.size
    intercept = -case.minima[0] + side * 100 * tolerance
    margins, y = case.minima + intercept, np.ones(len(case.X))
    found = rerm.certify_model((case.c, intercept), case.X, y, case.threat, **options)
    assert np.all(found.lower <= margins + tolerance)
    assert np.all(found.upper >= margins - tolerance)
    assert_array_equal(found.robust, margins > 0)
    assert_array_equal(found.attacked, margins <= 0)
    assert found.checked.all()
    if options.get("tight", True):
        assert_allclose(found.lower, found.upper, rtol=0, atol=1e-6 * case.size)
    return found


@pytest.mark.parametrize("seed", range(40))
def test_convex_sets_agree_with_plain_cvxpy(seed):
    case = convex_case(seed, plain_solve, scaled=seed % 2)
    found = assert_decided(case, (-1) ** (seed // 2), 1e-7, tight=seed % 3 > 0)
    assert found.route == "separable"


@pytest.mark.parametrize("seed", range(60))
def test_whole_numbers_agree_with_enumeration(seed, rows_for_a_solver):
    case, sets = whole_case(seed, scaled=seed % 2)
    found = assert_decided(case, (-1) ** (seed // 2), 1e-13, tight=seed % 3 > 0)
    for members, z in zip(sets, found.adversarial, strict=True):
        assert (members == z).all(axis=1).any()
    assert not rows_for_a_solver


@pytest.mark.parametrize("seed", range(20))
def test_an_exact_tie_is_an_attack(seed):
    case, sets = whole_case(seed)
    c = np.rint(3 * case.c)
    minima = np.array([(members @ c).min() for members in sets])
    found = rerm.certify_model((c, -minima[0]), case.X, np.ones(len(case.X)), case.threat)
    assert_array_equal(found.robust, minima > minima[0])
    assert_array_equal(found.attacked, minima <= minima[0])
