"""The counterpart is as small as one written by hand, and has the same optimum."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer

import rerm
from tests.catalogue import EVERY_SET, L, some_rows
from tests.solvers.counterpart.solving import B, W, compiled, reached

ROWS = 40
X = np.random.default_rng(1).uniform(0.1, 0.9, (ROWS, 6))
y = np.resize([1, -1, -1], ROWS)
SETS = {entry.name: entry for entry in EVERY_SET}
SHIFTS = [
    *(entry for entry in EVERY_SET if "shift" in (entry.route, entry.fallback)),
    *(
        entry
        for entry in EVERY_SET
        if entry.name.startswith("ball") or entry.name == "a zero scale"
    ),
]


def growth(threat, X=X, **options):
    """Return the variables and the nonzeros that each row of the second half adds."""
    half, whole = (
        compiled(X[:count], y[:count], threat, row_data={k: v[:count] for k, v in options.items()})
        for count in (ROWS // 2, ROWS)
    )
    return 2 * (whole.shape[1] - half.shape[1]) / ROWS, 2 * (whole.nnz - half.nnz) / ROWS


@pytest.mark.parametrize("entry", SHIFTS, ids=repr)
def test_a_row_of_a_shift_set_adds_its_score_and_one_shared_term(entry):
    assert growth(entry.threat) == (0, 6 + 2)


@pytest.mark.parametrize(
    "threat",
    [
        rerm.Ball(1, 1) | rerm.Ball(0.3, np.inf),
        rerm.Ball(3, 1) & rerm.IncreaseOnly(range(6)) & rerm.Bounds(lower=0),
        rerm.Ball(0.05, 2) & rerm.Bounds(0, 1),
        rerm.ByClass({1: rerm.Ball(1, 1), -1: rerm.Ball(1, 2)}),
        lambda z, x: [cp.norm(z - x) <= (0.125 if x[0] > 0.5 else 0.25)],
    ],
    ids=["union", "one way", "a range that cannot bind", "by class", "rebuilt"],
)
def test_other_sets_that_rows_share(threat):
    assert growth(threat) == (0, 6 + 2)


@pytest.mark.parametrize("size", [cp.norm1, lambda move: cp.norm(L @ move)])
def test_rows_that_differ_in_radius_alone_share_a_dual(size):
    def threat(z, x, radius):
        return [size(z - x) <= radius]

    assert growth(threat, radius=np.linspace(1, 2, ROWS)) == (0, 6 + 2)


def test_independent_parts_are_shared_though_rows_differ():
    levels = np.eye(3)[np.arange(ROWS) // 2 % 3]
    threat = rerm.OneHot([3, 4, 5]) & (lambda z, x: [cp.norm(L[:3, :3] @ (z - x)[:3]) <= 1])
    rows = np.hstack([X[:, :3], levels])
    assert growth(threat, rows) == (0, 3 + 1 + 1 + 2)
    radius = np.linalg.norm(np.linalg.solve(L[:3, :3].T, W[:3]))
    expected = y * (rows[:, :3] @ W[:3] + B) - radius + np.outer(y, W[3:]).min(axis=1)
    np.testing.assert_allclose(reached(W, B, rows, y, threat), expected, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["ball 1", "ellipsoid", "two budgets", "subspace", "total variation"]
)
def test_both_classes_share_the_dual_of_a_symmetric_set(name):
    one, both = (compiled(X, labels, SETS[name].threat) for labels in (np.ones(ROWS), y))
    assert both.shape == one.shape


def test_a_clipped_box_keeps_rows_sparse():
    images = sparse.random_array((200, 150), density=0.1, rng=np.random.default_rng(0))
    A = compiled(images, np.resize([0, 1], 200), rerm.Ball(0.1, np.inf) & rerm.Bounds(0, 1))
    # Two for each pixel that is lit, two more for each row, and a few for each feature.
    assert A.nnz <= 2 * images.nnz + 2 * 200 + 9 * 150
    assert A.shape[1] <= 2 * 150 + 3


def test_a_conic_dual_has_no_variable_that_can_be_solved_for():
    def balanced(z, x):
        return [cp.norm(z - x) <= 1, cp.sum(z) == cp.sum(x), z >= 0, z <= 1]

    # Multipliers for the ball, the sum and each bound, and one variable for the drop.
    assert growth(balanced)[0] == 1 + 1 + 2 * 6 + 1


def test_blocks_of_rows_with_the_same_moves_share_one_dual(monkeypatch):
    monkeypatch.setattr("rerm.solvers.counterpart.reading._BLOCK_CELLS", 18)
    threat = rerm.Ball(3, 1) & rerm.IncreaseOnly(range(6)) & rerm.Bounds(lower=0)
    assert growth(threat) == (0, 6 + 2)


def test_a_pair_of_classes_has_one_norm():
    A = compiled(X, np.arange(ROWS) % 4, rerm.Ball(0.1, 2), classes=4)
    assert A.shape[1] <= 4 * 7 + ROWS + 2 * 6


def test_blocks_of_rows_join_up(monkeypatch):
    rows, labels = some_rows(count=7), y[:7]
    threat = rerm.Ball(0.2, np.inf) & rerm.Bounds(0, 1)
    monkeypatch.setattr("rerm.solvers.counterpart.reading._BLOCK_CELLS", 18)
    worst = np.clip(rows - 0.2 * np.outer(labels, np.sign(W)), 0, 1)
    np.testing.assert_allclose(reached(W, B, rows, labels, threat), labels * (worst @ W + B))


def test_the_known_optimum_under_the_tabular_set():
    X, y = load_breast_cancer(return_X_y=True)
    threat = rerm.Relative(0.05) & rerm.Bounds(lower=0) & rerm.Frozen([0, 1, 2])
    threat &= rerm.IncreaseOnly([3]) & rerm.Ball(2, 1, scale=X.std(axis=0))
    w, b = cp.Variable(30), cp.Variable()
    raw = w / X.std(axis=0)
    margins, constraints = rerm.robust_margins(raw, b - X.mean(axis=0) @ raw, X, y, threat)
    risk = cp.mean(cp.pos(1 - margins)) + 0.005 * cp.sum_squares(w)
    problem = cp.Problem(cp.Minimize(risk), constraints)
    assert problem.solve(cp.CLARABEL) == pytest.approx(0.1326686, abs=1e-6)
    # By hand there is a price and a loss for each row, and a surplus for each cell that may move.
    assert problem.get_problem_data(cp.CLARABEL)[0]["A"].shape[1] <= 569 * (2 + 27) + 31 + 26
