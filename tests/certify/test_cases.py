"""Small inputs of the kinds that trip up comparable tools, with answers worked out by hand."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rerm
from rerm import Ball, Bounds, LinearModel, certify_model

INF = np.inf
both_routes = pytest.mark.parametrize("solver", [None, "clarabel"])


def assert_margin(found, margin):
    assert_allclose([found.lower[0], found.upper[0]], margin, rtol=1e-6)
    assert (found.robust if margin > 0 else found.attacked).all()


@both_routes
def test_one_weight_row_for_two_classes(solver):
    model = LinearModel([[2, -1]], -0.5, [0, 1])
    found = certify_model(model, [[0, 1]], [0], Ball(0.1, INF), solver=solver)
    assert_margin(found, 1.2)
    assert_allclose(found.adversarial, [[0.1, 0.9]], atol=1e-7)


@both_routes
def test_several_classes(solver):
    model = LinearModel([[1, 0], [0, 1], [-1, -1]])
    assert_margin(certify_model(model, [[2, 1]], [0], Ball(0.25, INF), solver=solver), 0.5)


@both_routes
def test_an_l1_budget_goes_to_the_largest_weight(solver):
    assert_margin(certify_model(([3, -1], 0), [[1, 0.2]], [1], Ball(1, 1), solver=solver), -0.2)


@both_routes
def test_the_range_binds_during_the_attack(solver):
    threat = Ball(0.5, 2) & Bounds(0, 1)
    assert_margin(certify_model(([3, 4], -1), [[1, 0]], [1], threat, solver=solver), 0.5)


def test_the_threat_is_in_raw_units():
    X = np.array([[0.5, 1.75], [1.5, 2.25]])
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, [0, 1])
    pipeline[-1].coef_, pipeline[-1].intercept_ = np.ones((1, 2)), np.zeros(1)
    assert_margin(certify_model(pipeline, [[1.25, 2.125]], [1], Ball(0.2, INF)), -0.2)


@both_routes
def test_tiny_weights(solver):
    found = certify_model(([3e-200, 4e-200], 0), [[1, 0]], [1], Ball(1, 2), solver=solver)
    assert_margin(found, -2e-200)


@both_routes
@pytest.mark.parametrize("p", [1, 2, 3, INF])
def test_zero_weights(p, solver):
    assert_margin(certify_model(([0, 0], 1), [[1, 2]], [1], Ball(1, p), solver=solver), 1)
    tie = certify_model(([0, 0], 0), [[1, 2]], [1], Ball(1, p), solver=solver)
    assert tie.attacked.all()
    assert_allclose([tie.lower, tie.upper], 0, atol=1e-300)
    assert tie.clean_accuracy == 0


@both_routes
@pytest.mark.parametrize("p", [1, 2, INF])
@pytest.mark.parametrize("b", [-1, 1])
def test_overflow_is_never_robust(b, p, solver):
    found = certify_model(([1e308, -1e308], b), [[2, 2]], [1], Ball(0, p), solver=solver)
    assert not found.robust.any()
    assert found.attacked[0] == (b < 0)
    assert found.lower[0] <= b <= found.upper[0]


@both_routes
@pytest.mark.parametrize("outside", [1.5, 255])
def test_an_empty_set_names_its_row(outside, solver):
    message = (
        rf"Row 1 is outside .* feature 0 is {outside}, but Bounds\(lower=0, upper=1\) .* most 1\."
    )
    with pytest.raises(rerm.OutsideSetError, match=message):
        certify_model(
            ([1], 0),
            [[0.5], [outside], [7]],
            [1, 1, -1],
            Ball(0.1, INF) & Bounds(0, 1),
            solver=solver,
        )


@pytest.mark.parametrize("solver", [None, "clarabel", "ecos", "scs", "highs"])
def test_infinite_bounds(solver):
    def threat(z, x):
        return [x <= z, z <= np.array([INF, 3])]

    assert_margin(certify_model(([2, -1], 2), [[1, 1]], [1], threat, solver=solver), 1)
    found = certify_model(([-1e-9, 1], 2), [[1, 1]], [1], threat, solver=solver)
    z = found.adversarial[0]
    assert found.attacked.all()
    assert found.lower[0] == -INF
    assert np.isfinite(z).all()
    assert z[0] >= 1 and 1 <= z[1] <= 3 and z @ [-1e-9, 1] + 2 <= 0  # noqa: PT018


@pytest.mark.parametrize(("excess", "robust"), [(-(2.0**-40), True), (0, False), (2.0**-40, False)])
def test_near_ties(excess, robust):
    found = certify_model(([1, 1], -1), [[1, 1]], [1], Ball(0.5 + excess, INF))
    assert (found.robust[0], found.attacked[0]) == (robust, not robust)


@pytest.mark.parametrize(
    ("threat", "b"), [(Ball(2, 1), 1), (Ball(2, 2) & rerm.Frozen([0]), 1), (Bounds(0, 1), 0)]
)
def test_an_exact_tie_is_an_attack(threat, b):
    found = certify_model(([3, 4], b), [[1, 1]], [1], threat)
    assert found.attacked.all()
    assert found.upper[0] == 0


@both_routes
def test_a_constant_column(solver):
    threat = Ball(0.5, 2) & Bounds([0, 3], [9, 3])
    assert_margin(certify_model(([1, 1], -3), [[2, 3]], [1], threat, solver=solver), 1.5)


@pytest.mark.parametrize(
    ("threat", "solver", "able"),
    [
        (
            lambda z, x: [cp.normNuc(cp.reshape(z - x, (2, 2), "C")) <= 1],
            "ecos",
            "'clarabel' or 'scs'",
        ),
        (Ball(1, 2), "HiGHS", "'clarabel' or 'ecos' or 'scs'"),
    ],
)
def test_a_cone_that_the_solver_lacks(threat, solver, able):
    with pytest.raises(rerm.InputError, match=f"Use {able}"):
        certify_model(([1, 1, 1, 1], 0), np.ones((1, 4)), [1], threat, solver=solver)
