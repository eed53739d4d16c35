"""Whole numbers where a tolerance could pass for a step, or rounding could hide one."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import rerm


@pytest.mark.parametrize(("x", "step"), [(1.7e9, 1), (1e8, 0.25), (3, 1)])
@pytest.mark.usefixtures("either_route")
def test_a_large_whole_number_stays_whole(x, step, tmp_path):
    def threat(z, x):
        k = cp.Variable(1, integer=True)
        return [z == step * k, k >= 0, cp.abs(z - x) <= 1.5 * step]

    safe = rerm.certify_model(([1.0], 1.25 * step - x), [[x]], [1], threat)
    assert safe.robust.all()
    broken = rerm.certify_model(([1.0], 0.75 * step - x), [[x]], [1], threat)
    assert broken.attacked.all()
    assert broken.adversarial[0, 0] == x - step
    broken.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", threat=threat)
    assert not rerm.compile_oracle(threat, 1).contains([x], [x - step / 2])
    assert rerm.find_separator([[x], [x + 3 * step]], [0, 1], threat).status == "separated"


@pytest.mark.parametrize("tight", [True, False])
@pytest.mark.usefixtures("either_route")
def test_decimal_costs_that_miss_the_budget_by_rounding(tight):
    costs, w = np.array([0.1, 0.2, 0.3, 0.4]), np.array([1.0, -0.9, 1.3, 0.4])
    X = np.random.default_rng(0).integers(0, 9, (30, 4))
    threat = rerm.Integer(range(4)) & (lambda z, x: [costs @ cp.abs(z - x) <= 0.7])
    moves = np.array([*itertools.product(range(-7, 8), repeat=4)])
    surely, possibly = (
        X @ w + (moves[np.abs(moves) @ costs <= top] @ w).min() for top in (0.69, 0.71)
    )
    found = rerm.certify_model((w, 0.01), X, np.ones(30), threat, tight=tight)
    assert 5 < (surely < -0.01).sum() < 25
    assert found.attacked[surely < -0.01].all()
    assert found.robust[possibly > -0.01].all()
    assert (np.abs(found.adversarial - X) @ costs <= 0.7).all()
    assert all("misses a constraint by rounding" in why for why in found.reason[found.unknown])


@pytest.mark.parametrize("size", [2e9, 1.7e15])
@pytest.mark.usefixtures("either_route")
def test_an_equality_between_large_whole_numbers_has_no_tolerance(size):
    def together(z, x):
        return [z[1] - z[0] == x[1] - x[0], cp.abs(z - x) <= 1]

    threat, x = rerm.Integer([0, 1]) & together, np.array([size, size + 1])
    assert not rerm.certify_model(([-1, 1], -0.5), [x], [1], threat).attacked.any()
    oracle = rerm.compile_oracle(threat, 2)
    assert oracle.contains(x, x + 1)
    assert not oracle.contains(x, x + np.array([1, 0]))


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_the_first_fraction_in_a_whole_feature_is_named(stored):
    X = np.zeros((5000, 40))
    X[:, 0], X[10:, 5], X[4321, [7, 9]], X[4400, 1] = 0.5, 2, 1.25, 0.5
    with pytest.raises(rerm.OutsideSetError, match=r"Row 4321 .* feature 7 is 1.25, but it must"):
        rerm.certify_model((np.ones(40), 0), stored(X), np.ones(5000), rerm.Integer(range(1, 40)))


@pytest.mark.parametrize("features", [range(4), [0, -4], [2**70]])
def test_a_position_out_of_range_is_named(features):
    with pytest.raises(rerm.InputError, match=f"Integer names position {features[-1]}, but there"):
        rerm.compile_oracle(rerm.Integer(features), 3)
