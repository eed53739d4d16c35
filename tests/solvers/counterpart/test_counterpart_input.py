"""What `robust_margins` takes as rows, labels and weights, and what it refuses."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import rerm
from tests.catalogue import G, copied, some_rows
from tests.solvers.counterpart.solving import B, W, reached

X, SIGNS = some_rows(count=4), np.array([1, -1, -1, 1])
CLIPPED = rerm.Ball(0.2, np.inf) & rerm.Bounds(0, 1)
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def clipped_margins(signs=SIGNS):
    return signs * (np.clip(X - 0.2 * np.outer(signs, np.sign(W)), 0, 1) @ W + B)


@pytest.mark.parametrize("names", [(0, 1), (-1, 1), (1, 2), ("a", "b"), (False, True), (-1.0, 0.0)])
def test_the_later_label_is_positive(names):
    y = [names[int(sign > 0)] for sign in SIGNS]
    assert_allclose(reached(W, B, X, y, CLIPPED), clipped_margins(), atol=1e-7)
    flipped = reached(W, B, X, y, CLIPPED, classes=names[::-1])
    assert_allclose(flipped, clipped_margins(-SIGNS), atol=1e-7)


@pytest.mark.parametrize(
    ("label", "classes", "sign"),
    [(1, None, 1), (True, None, 1), (-1, None, -1), (0, None, -1), (1, [1, 2], -1)],
)
def test_rows_of_one_class(label, classes, sign):
    found = reached(W, B, X, [label] * 4, CLIPPED, classes=classes)
    assert_allclose(found, clipped_margins(np.full(4, sign)), atol=1e-7)


@pytest.mark.parametrize(
    "rows", [FRAME, sparse.csc_matrix(X), sparse.coo_array(X), X.reshape(4, 2, 3), X.tolist()]
)
@pytest.mark.parametrize("has_row_data", [False, True])
def test_containers(rows, has_row_data):
    def threat(z, x, radius=0.2):
        return [cp.abs(z - x) <= radius, z >= 0, z <= 1]

    row_data = {"radius": np.full(4, 0.2)} if has_row_data else None
    found = reached(W, B, rows, SIGNS, threat, row_data=row_data)
    assert_allclose(found, clipped_margins(), atol=1e-7)


def test_names_row_data_and_classes_together():
    def gaming(z, x, effort):
        return [cp.abs(z["b"] - x["b"]) / 2 + cp.abs(z["d"] - x["d"]) <= effort]

    threat, effort = rerm.ByClass({"bad": rerm.Only(["b", "d"]) & gaming}), np.arange(4.0)
    y = np.where(SIGNS > 0, "good", "bad")
    expected = SIGNS * (X @ W + B) - (SIGNS < 0) * effort * max(2 * abs(W[1]), abs(W[3]))
    found = reached(W, B, FRAME, y, threat, row_data={"effort": effort})
    assert_allclose(found, expected, atol=1e-7)


def test_listed_points_take_row_data():
    threat = rerm.PointSet(lambda x, step: [x + step]).then(rerm.Ball(0.1, 1))
    found = reached(W, B, X, SIGNS, threat, row_data={"step": G[:4]})
    expected = SIGNS * (X @ W + B) + np.minimum(SIGNS * (G[:4] @ W), 0) - 0.1 * abs(W).max()
    assert_allclose(found, expected, atol=1e-7)


def test_each_of_several_classes_has_its_own_threat():
    w, b, y = G[:3], np.array([0.0, 1, -1]), np.array(["c", "a", "b", "a"])
    threat = rerm.ByClass({"a": rerm.Ball(0.3, 2), "c": rerm.PointSet(lambda x: [x[::-1]])})
    expected = rerm.certify_model(rerm.LinearModel(w, b, classes=["a", "b", "c"]), X, y, threat)
    assert_allclose(reached(w, b, X, y, threat), expected.lower, atol=1e-7)


@pytest.mark.parametrize(
    ("w", "b", "x", "y", "threat", "margin"),
    [
        ([[2, -1]], [-0.5], [0, 1], 0, rerm.Ball(0.1, np.inf), 1.2),
        ([[1, 0], [0, 1], [-1, -1]], 0, [2, 1], 0, rerm.Ball(0.25, np.inf), 0.5),
        ([[0, 0], [2, -1]], [0, -0.5], [0, 1], 0, rerm.Ball(0.1, np.inf), 1.2),
        ([3, -1], 0, [1, 0.2], 1, rerm.Ball(1, 1), -0.2),
        ([3, 4], -1, [1, 0], 1, rerm.Ball(0.5, 2) & rerm.Bounds(0, 1), 0.5),
        ([0, 0], 1, [1, 0], 1, rerm.Ball(1, 2), 1),
        ([1, 1], 0, [1, 2], 1, rerm.Ball(0, 2), 3),
        ([1], -1.75, [3], 1, rerm.Ball(1.5, np.inf) & rerm.Integer([0]), 0.25),
        (
            [1, 0.5, -0.25, 2],
            -0.5,
            [1, 1, 0, 0],
            1,
            rerm.Frozen([0]) & rerm.OneHot([1, 2, 3]),
            0.25,
        ),
    ],
)
def test_small_cases_with_variables_and_with_constants(w, b, x, y, threat, margin):
    assert_allclose(reached(w, b, [x], [y], threat), [margin], atol=1e-6)
    margins, constraints = rerm.robust_margins(w, b, [x], [y], threat)
    best = cp.Problem(cp.Maximize(cp.sum(margins)), constraints).solve(cp.CLARABEL)
    assert best == pytest.approx(margin, abs=1e-6)


def test_named_weights_are_aligned_with_the_columns():
    w = pd.Series(W, index=FRAME.columns)[::-1]
    for given in (w, w.to_frame().T):
        margins, _ = rerm.robust_margins(given, B, FRAME, SIGNS, rerm.Ball(0.1, 2))
        assert_allclose(margins.value, SIGNS * (X @ W + B) - 0.1 * np.linalg.norm(W))


def test_a_parameter_in_the_threat_is_read_at_the_call_and_one_in_the_weights_at_the_solve():
    radius, w = cp.Parameter(nonneg=True, value=0.2), cp.Parameter(6)
    threat = rerm.Bounds(0, 1) & (lambda z, x: [cp.abs(z - x) <= radius])
    margins, constraints = rerm.robust_margins(w, B, X, SIGNS, threat)
    radius.value, w.value = 0.5, W
    cp.Problem(cp.Maximize(cp.sum(margins)), constraints).solve(cp.HIGHS)
    assert_allclose(margins.value, clipped_margins(), atol=1e-7)


@pytest.mark.parametrize("threat", [CLIPPED, rerm.Relative(0.1), rerm.Ball(1, 1), copied])
def test_a_problem_that_wants_small_margins_is_not_convex(threat):
    margins, _ = rerm.robust_margins(cp.Variable(6), 0, X, SIGNS, threat)
    assert margins.is_concave()
    assert not (margins <= 0).is_dcp()


def test_a_later_change_to_the_rows_does_not_reach_the_margins():
    rows = sparse.csr_array(X)
    margins, _ = rerm.robust_margins(W, B, rows, SIGNS, rerm.Ball(0, 2))
    rows.data[:] = 0
    assert_allclose(margins.value, SIGNS * (X @ W + B))


def beyond_reach(z, x):
    u = cp.Variable(6)
    return [z == u, cp.norm1(u - x) <= 1, u[0] <= 0.9]


@pytest.mark.parametrize(
    ("threat", "message"),
    [
        (rerm.Bounds(0, 0.99), "outside its own"),
        (beyond_reach, "Row 2 .*auxiliary"),
        (lambda z, x: [cp.norm(z - x) <= 0.9 - np.floor(x[0])], "Row 2 is outside"),
        (rerm.Ball(1, 2) | rerm.Bounds(2, 3), "Every part of a union"),
        (rerm.PointSet(lambda x: [x + 1]).then(CLIPPED), "after `then`"),
        (rerm.Ball(1, np.inf) & rerm.Integer([0]), "must be whole"),
    ],
)
def test_a_row_outside_its_set(threat, message):
    with pytest.raises(rerm.OutsideSetError, match=message):
        rerm.robust_margins(cp.Variable(6), 0, X, SIGNS, threat)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"w": cp.Variable(5)}, r"w must have shape \(6,\)"),
        ({"w": cp.Variable((6, 1))}, "Transpose"),
        ({"w": cp.Variable()}, "w must have shape"),
        ({"w": cp.square(cp.Variable(6))}, "w must be real and affine"),
        ({"w": np.full(6, np.nan)}, "not finite"),
        ({"b": cp.Variable(4)}, "b must be a scalar"),
        ({"b": None}, "b holds None"),
        ({"w": cp.Variable((3, 6)), "b": cp.Variable(2)}, r"b must have shape \(3,\)"),
        ({"y": [0, 1, 2, 1]}, "3 classes"),
        ({"y": ["a"] * 4}, "`classes`"),
        ({"y": [2] * 4}, "`classes`"),
        ({"w": cp.Variable((3, 6))}, "`classes`"),
        ({"y": [0, 1]}, "one label per row"),
        ({"classes": [1, 1]}, "2 different labels"),
        ({"classes": [0, 1]}, "y holds -1"),
        ({"X": FRAME.assign(a="text")}, "not a real number"),
        ({"X": FRAME.assign(a=np.nan)}, "NaN"),
        ({"threat": 0.1}, "A threat must be"),
        ({"threat": lambda z, x: [cp.norm(z - x) >= 0.1]}, "not convex"),
        ({"threat": lambda z, x, effort: [cp.norm(z - x) <= effort]}, "row_data"),
        ({"threat": rerm.ByClass({"spam": CLIPPED})}, "not a class"),
        ({"row_data": {"effort": np.ones(4)}}, "no function in the threat"),
    ],
)
def test_bad_input(changed, message):
    given = {"w": cp.Variable(6), "b": cp.Variable(), "X": X, "y": SIGNS, "threat": CLIPPED}
    with pytest.raises(rerm.InputError, match=message):
        rerm.robust_margins(**given | changed)
