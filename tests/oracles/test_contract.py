"""One contract for every route and back end, against plain CVXPY."""

from fractions import Fraction
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm.data.reading import read_table
from rerm.oracles.query import Query
from rerm.oracles.routing import route_of
from rerm.proofs.certificate_file import read_certificate
from rerm.proofs.checker import piece_checkers
from rerm.proofs.conic_checker import Enclosures
from tests.catalogue import (
    EVERY_ADVERSARY,
    EVERY_PAIRING,
    EVERY_SET,
    FEATURES,
    SOLVERS,
    WHOLE_ROWS,
    both_ways,
    hull_distance,
    plain_distance,
    plain_minimum,
    some_rows,
)

X = some_rows()
DIRECTION = np.array([1.3, -0.7, 0.0, 2.1, -1.9, 0.4])
every_set = pytest.mark.parametrize("entry", both_ways(EVERY_SET))
every_adversary = pytest.mark.parametrize("entry", both_ways(EVERY_ADVERSARY))


@cache
def expected_minimum(name):
    return plain_minimum(next(e.plain for e in EVERY_SET if e.name == name), DIRECTION, X)


@every_set
def test_takes_its_route(entry):
    assert rerm.compile_oracle(entry.threat, FEATURES).route == entry.route
    assert rerm.compile_oracle(entry.plain, FEATURES).route == entry.route


@pytest.mark.parametrize(("entry", "solver"), EVERY_PAIRING, ids=repr)
def test_bounds_bracket_the_true_minimum(entry, solver):
    oracle = rerm.compile_oracle(entry.threat, FEATURES, solver=solver)
    found, expected = oracle.minimize(DIRECTION, X), expected_minimum(entry.name)
    assert solver is None or oracle.route not in ("closed_form", "separable")
    assert_allclose(found.lower, expected, atol=5e-7, rtol=0)
    assert_allclose(found.upper, expected, atol=5e-7, rtol=0)
    assert np.all(found.lower <= found.upper)
    assert found.checked.all()
    assert_allclose(found.points @ DIRECTION, found.upper, atol=1e-7, rtol=0)
    assert all(oracle.contains(x, z) for x, z in zip(X, found.points, strict=True))


@every_set
def test_points_satisfy_the_declaration_as_cvxpy_evaluates_it(entry):
    points = rerm.compile_oracle(entry.threat, FEATURES).minimize(DIRECTION, X).points
    for x, point in zip(X, points, strict=True):
        z = cp.Variable(FEATURES, value=point)
        constraints = entry.plain(z, x)
        if any(len(constraint.variables()) > 1 for constraint in constraints):
            assert plain_distance(entry.plain, x, point) < 1e-7
            continue
        for constraint in constraints:
            is_equality = isinstance(constraint, cp.constraints.Equality)
            assert np.max(constraint.violation()) <= (1e-8 if is_equality else 0)


@every_set
def test_a_threshold_puts_each_row_on_its_true_side(entry):
    expected = expected_minimum(entry.name)
    threshold = np.sort(expected)[1:3].mean() + 1e-4
    found = rerm.compile_oracle(entry.threat, FEATURES).minimize(DIRECTION, X, threshold=threshold)
    assert_array_equal(found.lower > threshold, expected > threshold)
    assert_array_equal(found.upper <= threshold, expected <= threshold)
    assert np.all(found.lower <= expected + 1e-7)
    assert np.all(found.upper >= expected - 1e-7)


@every_set
def test_weighted_sum_and_a_zero_direction(entry):
    oracle = rerm.compile_oracle(entry.threat, FEATURES)
    found, weights = oracle.minimize(DIRECTION, X), np.array([1.0, 0, -2, 0.5, 3])
    assert_allclose(found.weighted_sum(weights), weights @ found.points, atol=1e-12)
    flat = oracle.minimize(np.zeros(FEATURES), X)
    assert_allclose([flat.lower, flat.upper], 0, atol=1e-300)


@every_set
def test_projections_are_nearest_and_cuts_separate(entry):
    oracle, random = rerm.compile_oracle(entry.threat, FEATURES), np.random.default_rng(1)
    for x, size in zip(X[:3], (2.0, 0.4, 0.03), strict=True):
        z = x + size * random.normal(size=FEATURES)
        z = z if size > 1 else z.clip(0, 1)
        distance, nearest, cut = (
            plain_distance(entry.plain, x, z),
            oracle.project(x, z),
            oracle.separate(x, z),
        )
        assert oracle.contains(x, nearest)
        assert oracle.separate(x, nearest) is None
        assert np.linalg.norm(nearest - z) == pytest.approx(distance, abs=1e-6)
        assert oracle.contains(x, z) == (cut is None) == (distance < 1e-7)
        if cut is not None:
            highest = -plain_minimum(entry.plain, -cut.normal, x[None])[0]
            assert cut.normal @ z > cut.offset >= highest - 1e-7


@every_set
def test_a_point_just_outside_is_cut_off(entry):
    oracle = rerm.compile_oracle(entry.threat, FEATURES)
    z = oracle.minimize(DIRECTION, X[:1]).points[0] - 1e-5 * DIRECTION
    cut = oracle.separate(X[0], z)
    assert not oracle.contains(X[0], z)
    assert cut.normal @ z > cut.offset


@pytest.mark.parametrize(
    ("entry", "solver"),
    [(e, solver) for e in EVERY_SET for solver in SOLVERS if solver not in e.solvers],
    ids=repr,
)
def test_a_solver_that_lacks_a_cone_is_refused(entry, solver):
    with pytest.raises(rerm.InputError, match=f"'{solver}' has no .* cone.* Use 'clarabel'"):
        rerm.compile_oracle(entry.threat, FEATURES, solver=solver).minimize(DIRECTION, X)


@every_set
def test_no_row_with_a_margin_beyond_a_millionth_is_unknown(entry):
    random = np.random.default_rng(2)
    rows = some_rows(seed=3, count=2)
    for x in rows:
        w = random.normal(size=FEATURES)
        (least,) = plain_minimum(entry.plain, w, x[None])
        for margin in (1e-6, -1e-6):
            found = rerm.certify_model((w, margin - least), [x], [1], entry.threat)
            assert (found.robust if margin > 0 else found.attacked).all(), found.reason


@every_adversary
def test_any_adversary_brackets_its_minimum_with_a_member(entry):
    oracle, rows = rerm.compile_oracle(entry.threat, FEATURES), WHOLE_ROWS[:2]
    found, tol = oracle.minimize(DIRECTION, rows), entry.tol * np.linalg.norm(DIRECTION)
    expected = np.array([(entry.corners(x) @ DIRECTION).min() for x in rows])
    assert oracle.route == entry.route
    assert np.all(found.lower <= expected + 1e-13)
    assert_allclose([found.lower, found.upper, found.points @ DIRECTION], [expected] * 3, atol=tol)
    assert_allclose(found.weighted_sum([2, -1]), [2, -1] @ found.points, atol=1e-12)
    assert oracle.contains(rows[0], found.points[0])
    for x, point in zip(rows, found.points, strict=True):
        assert not entry.members or (entry.corners(x) == point).all(axis=1).any()
        assert hull_distance(entry.corners(x), point) <= entry.tol
    flat = oracle.minimize(np.zeros(FEATURES), rows)
    assert_allclose([flat.lower, flat.upper], 0, atol=1e-300)


@every_adversary
def test_any_adversary_puts_each_row_on_its_side_of_a_threshold(entry):
    expected = np.array([(entry.corners(x) @ DIRECTION).min() for x in WHOLE_ROWS])
    oracle = rerm.compile_oracle(entry.threat, FEATURES)
    for threshold in np.median(expected) + np.array([-1e-3, 1e-3]):
        found = oracle.minimize(DIRECTION, WHOLE_ROWS, threshold=threshold)
        assert_array_equal(found.lower > threshold, expected > threshold)
        assert_array_equal(found.upper <= threshold, expected <= threshold)


@every_adversary
def test_any_adversary_projects_on_its_hull_and_cuts_it_off(entry):
    oracle, x = rerm.compile_oracle(entry.threat, FEATURES), WHOLE_ROWS[0]
    corners, z = entry.corners(x), x + np.random.default_rng(1).normal(size=FEATURES)
    nearest, cut = oracle.project(x, z), oracle.separate(x, z)
    assert np.linalg.norm(nearest - z) == pytest.approx(
        hull_distance(corners, z), abs=2 * entry.tol
    )
    assert hull_distance(corners, nearest) <= entry.tol
    assert cut.normal @ z > cut.offset >= (corners @ cut.normal).max() - 1e-13
    assert not oracle.contains(x, z)
    assert oracle.separate(x, corners.mean(axis=0)) is None


@pytest.mark.parametrize("entry", both_ways([e for e in EVERY_ADVERSARY if e.members]))
def test_any_adversary_allows_for_rounding_in_its_bounds_and_in_the_model(entry):
    table, error = read_table(WHOLE_ROWS), np.full(FEATURES, 1e-3)
    oracle = route_of(entry.threat, table, None).oracle_for(table)
    for c in np.random.default_rng(4).normal(size=(8, FEATURES)):
        found = oracle.minimize(Query(c, direction_error=error))
        for row, corners in enumerate(map(entry.corners, WHOLE_ROWS)):
            best = corners[np.argsort(corners @ c)[:3]]
            exact = min(
                sum(Fraction(a) * Fraction(b) for a, b in zip(c, z, strict=True)) for z in best
            )
            assert found.lower[row] <= exact
            worst = (corners @ c - np.abs(corners) @ error).min()
            assert found.lower[row] - found.objective_error[row] <= worst + 1e-12


@every_adversary
def test_a_saved_set_holds_every_corner_of_the_adversarys(entry, tmp_path):
    x = WHOLE_ROWS[:1]
    rerm.certify_model((DIRECTION, 100), x, [1], entry.threat).save(tmp_path / "proof.npz")
    checkers = piece_checkers(read_certificate(tmp_path / "proof.npz"), Enclosures())
    for z in entry.corners(x[0]):
        assert any(c.may_contain(np.tile(z, (len(c.piece.owners), 1))).any() for c in checkers), z
