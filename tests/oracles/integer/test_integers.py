"""Counts and categories, against enumeration."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm.oracles.backends.milp import Milp, MilpSolution

GRID = np.array([*itertools.product(range(5), range(5), range(5), *[range(2)] * 3)], dtype=float)
GRID = GRID[GRID[:, 3:].sum(axis=1) == 1]
DOMAIN = rerm.Integer([0, 1, 2]) & rerm.OneHot([3, 4, 5]) & rerm.Bounds(0, 4)
SCALE = np.array([0.7, 1.3, 2.1, 2, 2, 2])


def sparse(z, x):
    changed = cp.Variable(6, boolean=True)
    return [cp.abs(z - x) <= 2 * changed, cp.sum(changed) <= 2]


def even(z, x):
    return [(z - x)[:3] == 2 * cp.Variable(3, integer=True, bounds=[-1, 1])]


def with_numpy(z, x):
    steps = cp.Variable(6, integer=True)
    return [z == x + steps, cp.norm1(steps) <= 1 + np.sqrt(x[0])]


LIMITS = {
    "budget": (rerm.Ball(2, 1), lambda D, x: np.abs(D).sum(1) <= 2),
    "weighted": (rerm.Ball(1.9, 1, scale=SCALE), lambda D, x: np.abs(D / SCALE).sum(1) <= 1.9),
    "box": (rerm.Ball(1.5, np.inf), lambda D, x: np.abs(D).max(1) <= 1.5),
    "relative": (rerm.Relative(0.5), lambda D, x: (np.abs(D) <= 0.5 * x).all(1)),
    "sparse": (sparse, lambda D, x: ((D != 0).sum(1) <= 2) & (np.abs(D).max(1) <= 2)),
    "even": (even, lambda D, x: np.isin(D[:, :3], (-2, 0, 2)).all(1)),
    "listed": (
        lambda z, x: [cp.FiniteSet(z - x, [-1, 0, 1, 3])],
        lambda D, x: np.isin(D, (-1, 0, 1, 3)).all(1),
    ),
    "rebuild": (with_numpy, lambda D, x: np.abs(D).sum(1) <= 1 + np.sqrt(x[0])),
}


def enumerated(allowed, X):
    return [GRID[allowed(GRID - x, x)] for x in X]


@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.parametrize("tight", [True, False])
@pytest.mark.usefixtures("either_route")
def test_verdicts_equal_enumeration(name, tight):
    (limit, allowed), random = LIMITS[name], np.random.default_rng(0)
    X = GRID[random.choice(len(GRID), 5 if name == "rebuild" else 20)]
    sets = enumerated(allowed, X)
    # Whole weights make exact ties, which count as attacks.
    for w in (random.normal(size=6), np.array([1.0, -2, 1, 0, 1, -1])):
        least = np.array([(points @ w).min() for points in sets])
        b = -np.round(np.median(least))
        found = rerm.certify_model((w, b), X, np.ones(len(X)), DOMAIN & limit, tight=tight)
        assert found.route == ("rebuild" if name == "rebuild" else "integer")
        assert_array_equal(found.robust, least + b > 0)
        assert_array_equal(found.attacked, least + b <= 0)
        assert found.checked[found.attacked].all()
        assert (found.lower <= least + b + 1e-12).all()
        if tight:
            assert_allclose([found.lower, found.upper], [least + b] * 2, atol=1e-6, rtol=0)
        assert all((s == z).all(1).any() for s, z in zip(sets, found.adversarial, strict=True))


def test_whole_numbers_case(either_route):
    threat = rerm.Ball(1.5, np.inf) & rerm.Integer([0])
    found = rerm.certify_model(([1.0], -1.75), [[3], [4], [2]], [1, 1, 1], threat)
    assert_allclose([found.lower, found.upper], [[0.25, 1.25, -0.75]] * 2)
    assert_array_equal(found.adversarial, [[2], [3], [1]])
    assert_array_equal([found.robust, found.checked], [[1, 1, 0], [either_route, 1, 1]])
    assert not rerm.compile_oracle(threat, 1).contains([3], [1.5])


@pytest.mark.usefixtures("either_route")
def test_categories_case():
    threat = rerm.Frozen([0]) & rerm.OneHot([1, 2, 3])
    found = rerm.certify_model(([1, 0.5, -0.25, 2], -0.5), [[1, 1, 0, 0]], [1], threat)
    assert_allclose([found.lower, found.upper], 0.25)
    assert_array_equal(found.adversarial, [[1, 0, 1, 0]])
    assert found.robust[0]
    assert found.checked[0]


@pytest.mark.usefixtures("either_route")
def test_no_milp_is_solved_for_rows_that_the_relaxation_settles(monkeypatch):
    monkeypatch.delattr(Milp, "solve")
    threat = rerm.Ball(2.5, 1) & rerm.Integer([0, 1])
    found = rerm.certify_model(([1, 1], 0), [[2, 1], [1, 0]], [1, 1], threat, tight=False)
    assert_array_equal([found.robust, found.attacked, found.checked], [[1, 0], [0, 1], [1, 1]])


@pytest.mark.usefixtures("either_route")
def test_rows_with_different_limits_share_milps():
    random = np.random.default_rng(3)
    X, w = GRID[random.choice(len(GRID), 300)], random.normal(size=6)
    limit, allowed = LIMITS["weighted"]
    found = rerm.compile_oracle(rerm.Integer(range(6)) & rerm.Bounds(0, 4) & limit, 6).minimize(
        w, X
    )
    moves = np.array([*itertools.product(range(-3, 4), repeat=6)])
    moves = moves[allowed(moves, None)]
    least = [w @ x + (moves[(np.abs(x + moves - 2) <= 2).all(axis=1)] @ w).min() for x in X]
    assert_allclose([found.lower, found.upper], [least] * 2, atol=1e-6, rtol=0)
    assert found.oracle_calls < len(np.unique(X, axis=0)) / 3


@pytest.mark.usefixtures("either_route")
def test_a_count_with_a_wide_range_keeps_its_small_weight():
    threat = rerm.Ball(1.5, 1, scale=[1, 2e6]) & rerm.Integer([0, 1])
    found = rerm.compile_oracle(threat, 2).minimize([1, 1e-7], [[0, 0]])
    assert -1.1 - 2e-7 < found.lower[0] <= -1.1
    assert_array_equal(found.points, [[-1, -1e6]])


@pytest.mark.parametrize("size", [1e-6, 1.0, 1e8])
@pytest.mark.usefixtures("either_route")
def test_mixed_features_on_any_scale_are_never_falsely_robust(size):
    """One count and one real feature share a budget, so the best split can be enumerated."""
    random = np.random.default_rng(1)
    for _ in range(4):
        w, unit = random.normal(size=2) / [1, size], random.uniform(0.5, 4)
        x = np.array([random.integers(10**6), size * random.normal()])
        steps = np.arange(np.floor(1.7 * unit) + 1)
        gain = (abs(w[0]) * steps + abs(w[1]) * size * (1.7 - steps / unit)).max()
        threat = rerm.Ball(1.7, 1, scale=[unit, size]) & rerm.Integer([0])
        for margin in (1e-6, -1e-8, -1e-6):
            found = rerm.certify_model((w, margin + gain - w @ x), [x], [1], threat)
            assert found.robust[0] == (margin > 0)
            assert found.attacked[0] == (margin < 0) or margin == -1e-8


@pytest.mark.usefixtures("either_route")
def test_a_huge_big_m_does_not_hide_an_attack():
    def one_change(z, x):
        on = cp.Variable(2, boolean=True)
        return [cp.abs(z - x) <= 1e12 * on, cp.abs(z - x) <= 1e-3, cp.sum(on) <= 1]

    assert not rerm.certify_model(([1, 1], 0.9e-3), [[0, 0]], [1], one_change).robust[0]


@pytest.mark.solver_routes
def test_a_milp_that_returns_nonsense_proves_nothing(monkeypatch):
    nonsense = MilpSolution(np.full(4, -9.0), 5.0, 0.0, "Optimal")
    monkeypatch.setattr(Milp, "solve", lambda *_: nonsense)
    threat = rerm.Ball(1.5, 1) & rerm.Integer([0, 1])
    assert rerm.certify_model(([1, 1], 1.25), [[0, 0]], [1], threat).unknown[0]


@pytest.mark.usefixtures("either_route")
def test_a_curved_budget_is_right_or_unknown():
    random = np.random.default_rng(2)
    X, w = GRID[random.choice(len(GRID), 30)], random.normal(size=6)
    sets = enumerated(lambda D, x: np.linalg.norm(D, axis=1) <= 1.8, X)
    least = np.array([(points @ w).min() for points in sets])
    b = 1e-3 - np.median(least)
    found = rerm.certify_model((w, b), X, np.ones(30), DOMAIN & rerm.Ball(1.8, 2), tight=False)
    assert (least[found.robust] + b > 0).all()
    assert (found.attacked & (X @ w + b > 0)).any()
    assert found.robust.any()
    assert found.checked.all()
    assert all("MILP cannot express" in reason for reason in found.reason[found.unknown])
    assert all((s == z).all(1).any() for s, z in zip(sets, found.adversarial, strict=True))


@pytest.mark.usefixtures("either_route")
def test_rounding_finds_a_sparse_attack_under_a_curved_budget():
    threat, w, x = sparse & rerm.Ball(1, 2), np.array([3.0, 4, 1, 1, 1, 1]), np.full(6, 0.1)
    found = rerm.certify_model((w, 4.99 - w @ x), [x], [1], threat)
    assert found.attacked[0]
    assert_allclose(found.adversarial[0] - x, [-0.6, -0.8, 0, 0, 0, 0], atol=1e-4)
    oracle = rerm.compile_oracle(threat, 6)
    assert oracle.contains(x, found.adversarial[0])
    assert not oracle.contains(x, x + 0.1)


@pytest.mark.usefixtures("either_route")
def test_an_unbounded_count_is_attacked_at_a_whole_point():
    def in_threes(z, x):
        return [z[0] == x[0] + 3 * cp.Variable(integer=True, nonneg=True), z[1] == x[1]]

    for threat in (rerm.IncreaseOnly([0]) & rerm.Frozen([1]) & rerm.Integer([0]), in_threes):
        found = rerm.certify_model(([-1e-3, 1], 0), [[0, 5.5]], [1], threat)
        assert found.attacked[0]
        assert found.adversarial[0, 0] % 1 == 0
        assert rerm.certify_model(([1e-3, 1], 0), [[0, 5.5]], [1], threat).robust[0]


@pytest.mark.usefixtures("either_route")
def test_only_the_marked_entries_of_a_variable_are_whole():
    def partly(z, x):
        return [z - x == cp.Variable(3, integer=[(0, 2)]), cp.abs(z - x) <= 1.5]

    found = rerm.compile_oracle(partly, 3).minimize([1, 1, 1], [[0, 0, 0]])
    assert_allclose(found.points, [[-1, -1.5, -1]], atol=1e-9)


@pytest.mark.parametrize(
    ("threat", "message"),
    [
        (rerm.Integer([0]), "feature 0 is 0.5, but it must be whole"),
        (rerm.OneHot([1, 2]), "OneHot"),
        (lambda z, x: [z == cp.Variable(3, integer=True)], "must be whole"),
        (lambda z, x: [z == cp.Variable(3, boolean=True)], "no whole values"),
        (lambda z, x: [cp.FiniteSet(z[0], [0, 1])], "no whole values.*FiniteSet"),
    ],
)
@pytest.mark.usefixtures("either_route")
def test_a_row_that_is_not_whole_is_outside_its_set(threat, message):
    with pytest.raises(rerm.OutsideSetError, match=f"Row 1 .*{message}"):
        rerm.compile_oracle(threat, 3).minimize([1, 1, 1], [[1, 0, 1], [0.5, 1, 1]])
