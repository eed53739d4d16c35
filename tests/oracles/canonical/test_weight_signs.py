"""Weights that depend on x, whose signs decide whether a constraint is convex."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rerm
from rerm.data.features import Features
from rerm.oracles.canonical.declaration import declare
from rerm.oracles.canonical.placeholder import NeedsNumericRow
from rerm.sets.base import as_set

X, C = np.array([[1.0, 2.0, 4.0], [3.0, 0.5, 1.0]]), np.array([1.0, -3.0, 2.0])
WEIGHTED = {
    "product": (lambda z, x: [x @ cp.abs(z - x) <= 1], X),
    "elementwise": (lambda z, x: [cp.sum(cp.multiply(1 + x, cp.abs(z - x))) <= 1], 1 + X),
    "quotient": (lambda z, x: [cp.sum(cp.abs(z - x) / x) <= 1], 1 / X),
}


@pytest.mark.parametrize("name", WEIGHTED)
def test_weights_of_unknown_sign_are_assumed_and_recorded(name):
    threat, weights = WEIGHTED[name]
    declaration = declare(as_set(threat), Features(3))
    assert declaration.assumes_signs
    assert declaration.clauses[0].constraint.parameters() == [declaration.x]
    assert not declare(as_set(threat), Features(3), X[0]).assumes_signs
    oracle = rerm.compile_oracle(threat, 3, solver="clarabel")
    assert oracle.route == "rebuild"
    assert_allclose(oracle.minimize(C, X).lower, X @ C - (abs(C) / weights).max(axis=1), atol=1e-6)


def test_weights_of_known_sign_assume_nothing():
    threat = as_set(lambda z, x: [cp.abs(x) @ cp.abs(z - x) <= 1, x @ z <= x @ x])
    assert not declare(threat, Features(3)).assumes_signs


@pytest.mark.parametrize(
    "threat",
    [lambda z, x: [x @ cp.abs(z - x) >= 0], lambda z, x: [-cp.abs(x) @ cp.abs(z - x) <= 1]],
)
def test_what_nonnegative_weights_do_not_make_convex_needs_numbers(threat):
    with pytest.raises(NeedsNumericRow, match="not convex"):
        declare(as_set(threat), Features(3))


def test_a_row_with_a_negative_weight_is_named():
    rows = np.vstack([np.tile(X, (200, 1)), [[1.0, -1.0, 1.0]]])[::-1]
    with pytest.raises(rerm.DeclarationError, match=r"Row 0: .* not convex"):
        rerm.certify_model((C, 0.0), rows, np.ones(len(rows)), WEIGHTED["product"][0])


def test_weights_that_are_never_nonnegative_are_refused_when_compiled():
    with pytest.raises(rerm.DeclarationError, match="not convex"):
        rerm.compile_oracle(lambda z, x: [(x - cp.abs(x) - 1) @ cp.abs(z - x) <= 1], 3)
