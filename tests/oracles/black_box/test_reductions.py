"""The paper's reductions, against shapes whose minima are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm.data.features import Features
from rerm.data.table import lone_row
from rerm.oracles.black_box.oracle import BlackBoxOracle
from rerm.oracles.query import Query
from tests.black_boxes import KINDS, SHAPES, Counter, ball, box, polytope

SIZES = {"support": 10, "separation": 10, "membership": 5, "evaluation": 5}
every_kind = pytest.mark.parametrize("kind", KINDS)
every_shape = pytest.mark.parametrize("make", SHAPES)


@every_kind
@every_shape
def test_minima_are_within_tol(kind, make):
    features, random, counter = SIZES[kind], np.random.default_rng(0), Counter()
    shape, X = make(features), random.normal(size=(1, features))
    threat = shape.view(kind, counter)
    oracle, tol = rerm.compile_oracle(threat, features), getattr(threat, "tol", 1e-12)
    # Along an axis, a whole face of the box is optimal.
    for c in (3 * random.normal(size=features), np.eye(features)[1]):
        counter.calls = 0
        found, expected = oracle.minimize(c, X), shape.minimum(c, X)
        assert found.lower <= expected + 1e-14 <= found.upper + 2e-14
        assert found.upper - found.lower <= tol * np.linalg.norm(c)
        assert_allclose(found.points @ c, found.upper, atol=tol * np.linalg.norm(c), rtol=0)
        inwards = 1 - tol / shape.inner * (kind in ("support", "evaluation"))
        assert shape.broken((found.points[0] - X[0]) * inwards) is None
        assert found.oracle_calls == counter.calls > 0
        assert (oracle.route, found.checked[0], found.reason[0]) == ("callback", False, "")


@every_kind
@every_shape
def test_cuts_hold_the_set_and_exclude_points_beyond_tol(kind, make):
    features, random = SIZES[kind], np.random.default_rng(1)
    shape, x, c = make(features), random.normal(size=features), random.normal(size=features)
    threat = shape.view(kind)
    oracle, tol = rerm.compile_oracle(threat, features), getattr(threat, "tol", 1e-7)
    for distance in (1.0, 1.5 * tol):
        z = x + shape.best(c) - distance * c / np.linalg.norm(c)
        cut = oracle.separate(x, z)
        assert cut.normal @ z > cut.offset >= -shape.minimum(-cut.normal, x) - 1e-14
        assert not oracle.contains(x, z)
    inside = x + 0.9 * shape.best(c)
    assert oracle.separate(x, inside) is None
    assert oracle.contains(x, inside)


@every_kind
def test_a_verdict_near_a_tie_is_right_or_unknown(kind):
    shape, random = polytope(3), np.random.default_rng(2)
    threat, w, X = shape.view(kind), random.normal(size=3), random.normal(size=(1, 3))
    for margin in (1e-3, 1e-7, 1e-12, -1e-12, -1e-7, -1e-3):
        found = rerm.certify_model((w, margin - shape.minimum(w, X)[0]), X, [1], threat)
        assert not (found.attacked if margin > 0 else found.robust)[0]
        assert abs(margin) < 1e-3 or not found.unknown[0]
        assert found.unknown[0] == bool(found.reason[0])


@every_kind
def test_only_a_misclassified_row_is_checked_and_calls_are_counted(kind):
    X, counts = np.array([[2.0, 0], [0.1, 0], [-1, 0]]), []
    for tight in (True, False):
        counter = Counter()
        found = rerm.certify_model(
            ([1, 0], 0), X, [1, 1, 1], ball(2).view(kind, counter), tight=tight
        )
        assert_array_equal([found.robust, found.attacked], [[1, 0, 0], [0, 1, 1]])
        assert_array_equal(found.checked, [0, 0, 1])
        assert found.oracle_calls == counter.calls
        assert "2 of these verdicts are unchecked" in str(found)
        counts.append(counter.calls)
    assert kind == "support" or counts[1] < counts[0]


@every_kind
def test_stopping_early_decides_every_row_that_is_clear_of_a_tie(kind):
    shape, random = polytope(3), np.random.default_rng(4)
    w, X = random.normal(size=3), 0.3 * random.normal(size=(20, 3))
    found = rerm.compile_oracle(shape.view(kind), 3).minimize(w, X, threshold=0)
    assert_array_equal(found.lower > 0, shape.minimum(w, X) > 0)
    assert_array_equal(found.upper <= 0, shape.minimum(w, X) <= 0)


def frozen_ball(as_cut):
    def separate(x, z):
        move = z - x
        if move[0] != 0:
            normal = np.sign(move[0]) * np.eye(len(x))[0]
            return rerm.Cut(normal, normal @ x) if as_cut else normal
        return move if move @ move > 0.25 else None

    return rerm.SeparationSet(separate, 0.5)


@pytest.mark.parametrize("as_cut", [False, True])
def test_a_frozen_feature_is_found(as_cut):
    c, X = np.array([5.0, 1, -2, 2]), np.array([[0.0, 1, 1, 1], [0.3, 1, 2, 3]])
    found = rerm.compile_oracle(frozen_ball(as_cut), 4).minimize(c, X)
    assert_allclose([found.lower, found.upper], [X @ c - 1.5] * 2, atol=1e-6, rtol=0)
    assert_array_equal(found.points[:, 0], X[:, 0])


@pytest.mark.parametrize("thickness", [0, 1e-9])
def test_a_slanted_flat_set_is_right_or_unknown(thickness):
    tilt, x = np.array([1.0, np.pi, -np.e]), np.array([0.1, 0.2, 0.3])

    def separate(x, z):
        if abs(off := tilt @ (z - x)) > thickness:
            return off * tilt
        return z - x if np.linalg.norm(z - x) > 1 else None

    for w in np.random.default_rng(3).normal(size=(4, 3)):
        least = w @ x - np.linalg.norm(w - tilt * (w @ tilt) / (tilt @ tilt))
        for margin in (1e-3, -1e-3):
            found = rerm.certify_model(
                (w, margin - least), [x], [1], rerm.SeparationSet(separate, 2)
            )
            assert found.lower[0] <= margin + 1e-8 <= found.upper[0] + 2e-8
            assert not (thickness and found.unknown[0])


@every_kind
@pytest.mark.parametrize(("size", "centre"), [(1e-6, 0.0), (1e6, 1e6), (1.0, 1e3)])
def test_scales_and_one_feature(kind, size, centre):
    for features in (1, 2):
        shape, c, X = box(features, size), np.full(features, -1e-3), np.full((1, features), centre)
        found = rerm.compile_oracle(shape.view(kind), features).minimize(c, X)
        assert found.lower <= shape.minimum(c, X) + 1e-12 * size
        assert found.upper - found.lower <= 2e-7 * size


@every_kind
def test_no_time_leaves_rows_unknown(kind):
    found = rerm.certify_model(([1, 0], 0), [[0.4, 0]], [1], ball(2).view(kind), time_limit=0)
    assert found.unknown[0]
    assert "time limit" in found.reason[0]


@every_kind
def test_a_result_does_not_depend_on_earlier_queries(kind):
    rows = BlackBoxOracle(polytope(3).view(kind), lone_row(np.zeros(3), Features(3)))
    first, _, again = (rows.minimize(Query(c)) for c in np.eye(3)[[0, 1, 0]] + 0.3)
    assert_array_equal([first.lower, first.upper], [again.lower, again.upper])
