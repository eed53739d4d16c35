"""The set that is certified is the one that was declared, or else the user is told."""

import itertools
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm import Ball, DeclarationError, DeclarationWarning, Frozen, certify_model

MODEL, ORIGIN = ([1, 1], 0.5), np.zeros((1, 2))


def margin(threat, model=MODEL, X=ORIGIN, **options):
    found = certify_model(model, X, np.ones(len(X)), threat, **options)
    assert_allclose(found.lower, found.upper, atol=1e-6)
    assert_array_equal(found.robust, found.upper > 0)
    return found.lower


def sharing(**attributes):
    t = cp.Variable(2, **attributes)
    limit = cp.abs(t) <= 1
    return rerm.ConstraintSet(lambda z, x: [z == x + t, limit]), lambda z, x: [
        z == x + 2 * t,
        limit,
    ]


@pytest.mark.parametrize("attributes", [{}, {"nonpos": True}, {"bounds": [-1, 1]}])
def test_each_part_of_an_intersection_has_its_own_values_of_a_shared_variable(attributes):
    near, far = sharing(**attributes)
    assert_allclose(margin(near & far), -1.5, atol=1e-6)
    radii = rerm.certified_radius(MODEL, ORIGIN, [1], np.inf, within=near & far)
    assert_allclose([radii.lower, radii.upper], 0.25, atol=1e-4)


def test_shared_whole_variables_are_set_apart_too():
    t = cp.Variable(2, integer=True)
    threat = Ball(2, np.inf) & (lambda z, x: [z == x + t]) & (lambda z, x: [z == x + 2 * t])
    assert_allclose(margin(threat), -3.5, atol=1e-6)


CUBES = {  # each is the unit ball of ℓ3 or ℓ6
    "abs": (3, lambda d: cp.sum(cp.abs(d**3))),
    "norm1": (3, lambda d: cp.norm1(d**3)),
    "scaled": (3, lambda d: cp.sum(cp.abs(-2 * d**3)) / 2),
    "sliced": (3, lambda d: cp.abs((d**3)[0]) + cp.abs((d**3)[1])),
    "pos": (3, lambda d: cp.sum(cp.pos(d**3) + cp.pos((-d) ** 3))),
    "norm2": (6, lambda d: cp.norm(d**3)),
    "square": (6, lambda d: cp.sum(cp.square(d**3))),
    "sum_squares": (6, lambda d: cp.sum_squares(d**3)),
}


@pytest.mark.parametrize("name", CUBES)
def test_the_size_of_an_odd_power_allows_either_sign(name):
    p, size = CUBES[name]
    assert_allclose(margin(lambda z, x: [size(z - x) <= 1]), 0.5 - 2 ** (1 - 1 / p), atol=1e-6)


@pytest.mark.parametrize("size", [lambda d: cp.abs(cp.sum(d**3)), lambda d: cp.norm1(cp.xexp(d))])
def test_a_size_that_is_not_convex_for_either_sign_is_refused(size):
    with pytest.raises(DeclarationError, match="assumes e >= 0"):
        margin(lambda z, x: [size(z - x) <= 1])


def test_a_bare_odd_power_warns_unless_its_domain_is_declared():
    with pytest.warns(DeclarationWarning, match="Constraint 0 .* e >= 0"):
        assert_allclose(margin(lambda z, x: [cp.sum((z - x) ** 3) <= 1]), 0.5, atol=1e-6)
    assert_allclose(margin(lambda z, x: [cp.sum((z - x) ** 3) <= 1, z >= x]), 0.5, atol=1e-6)
    t = cp.Variable(2)
    found = margin(lambda z, x: [cp.abs(z - x) <= t, cp.sum(t**3) <= 1])
    assert_allclose(found, 0.5 - 2 ** (2 / 3), atol=1e-6)


ROOTS = {
    "sum_squares": lambda z, x: [cp.sum_squares(z - x) <= 1 - cp.sum(x)],
    "each square": lambda z, x: [cp.square(z - x) <= 1 - cp.sum(x)],
    "norm squared": lambda z, x: [cp.norm(z - x) ** 2 <= 1 - cp.sum(x)],
    "own root": lambda z, x: [cp.norm(z - x) <= cp.sqrt(1 - cp.sum(x))],
    "own power": lambda z, x: [cp.norm(z - x) <= (1 - x @ np.ones(2)) ** 0.5],
}


@pytest.mark.parametrize("solver", [None, "clarabel"])
@pytest.mark.parametrize("name", ROOTS)
def test_a_rounding_error_under_a_root_is_not_dropped(name, solver):
    x = np.array([0.3, 0.7])
    radius = float(1 - sum(map(Fraction, x))) ** 0.5
    assert 1 - x.sum() == 0 < radius
    found = certify_model(([1, 0], radius / 2 - 0.3), [x], [1], ROOTS[name], solver=solver)
    assert not found.robust[0]
    assert -1e-6 < found.lower[0] <= -radius / 2


@pytest.mark.parametrize("solver", [None, "highs"])
def test_constants_that_cancel_do_not_shrink_the_set(solver):
    def threat(z, x):
        return [z + 0.3 + 1e17 - 1e17 >= x, z <= x]  # so z >= x − 0.3

    assert not certify_model(MODEL, ORIGIN, [1], threat, solver=solver).robust[0]


def by_type(is_wide):
    return lambda z, x: [cp.norm(z - x, "inf") <= (1 if np.isscalar(x[0]) and is_wide(x) else 0.1)]


@pytest.mark.parametrize(
    ("shape", "value"), [((200, 2), 5), ((3000, 2), 11), ((3000, 2), -11), ((400, 300), 11)]
)
def test_a_function_that_asks_for_the_type_of_x_is_read_row_by_row(shape, value):
    X = np.random.default_rng(0).uniform(0, 10, shape)
    X[77, 1], threat = value, by_type(lambda x: x[1] == value)
    oracle = rerm.compile_oracle(threat, shape[1])
    if len(X) > 200:
        assert (
            certify_model((np.ones(shape[1]), 0), X, [1] * len(X), threat, time_limit=0).route
            == "rebuild"
        )
        return
    expected = X.sum(axis=1) - 2 * np.where(X[:, 1] == value, 1, 0.1)
    assert_allclose(margin(threat, ([1, 1], 0), X), expected)
    assert_allclose(oracle.minimize([1, 1], X).lower, expected)


def test_every_job_compares_the_function_on_its_rows():
    X, threat, model = np.array([[1.0, 0], [11, 0]]), by_type(lambda x: x[0] > 10), ([0, 1], 0.5)
    assert_allclose(rerm.prediction_bounds(model, X, threat).lower, [0.4, -0.5])
    assert_array_equal(rerm.verify_claims(model, X, [1, 1], threat, robust=[1, 1]).refuted, [0, 1])
    radii = rerm.certified_radius(model, X, [1, 1], 2, within=threat)
    assert_allclose(radii.lower, [np.inf, 0.5], atol=1e-6)
    assert rerm.compile_oracle(threat, 2).contains(X[1], [11, 1])
    for combined in (threat | Ball(0, 2), rerm.PointSet(lambda x: [x]).then(threat)):
        assert_allclose(margin(combined, model, X), [0.4, -0.5])
    onwards = rerm.PointSet(lambda x: [x + [10, 0]]).then(threat)  # noqa: RUF005
    assert_allclose(margin(onwards, model, X[:1]), -0.5)


@pytest.mark.parametrize("looks_at_x", [False, True])
@pytest.mark.parametrize("source", [iter, itertools.cycle])
def test_a_function_that_keeps_state_is_refused(source, looks_at_x):
    radii = source([0.1] * 7 + [1])

    def threat(z, x):
        return [cp.norm(z - x) <= next(radii) + (np.abs(x[0]) if looks_at_x else 0)]

    with pytest.raises(DeclarationError, match="another set each time"):
        margin(threat, X=np.zeros((8, 2)))


def test_an_oracle_keeps_the_values_that_it_was_compiled_with():
    radius = 1
    oracle = rerm.compile_oracle(lambda z, x: [cp.abs(z - x) <= radius], 2)
    radius = 2
    assert_allclose(oracle.minimize([1, 1], ORIGIN).lower, -2)


W, ROW = np.array([1, -2, 3, -4]), pd.DataFrame([[5.0, 1, 1, 1]], columns=list("abcd"))
EPS, MASK = np.array([0.1, 0.2, 0.3, 0.4]), np.array([1, 0, 0, 1])
LIMITS = pd.Series(EPS[::-1], index=list("dcba"))
SLIPS = {  # the warning, and the margin of the set as it is read
    "column": (lambda z, x: [cp.abs(z - x) <= EPS[:, None]], "broadcasts", 1),
    "column of units": (lambda z, x: [cp.abs((z - x) / EPS[:, None]) <= 1], "broadcasts", 1),
    "column, with NumPy": (
        lambda z, x: [cp.abs(z - x) <= EPS[:, None] * np.sign(x)], "broadcasts", 1),
    "norm": (lambda z, x: [cp.norm(z - x, "inf") <= EPS], "broadcasts", 1),
    "mask": (lambda z, x: [cp.abs(z - x) <= EPS, z[MASK] == x[MASK]], "Constraint 1 .* mask", -0.5),
    "series": (lambda z, x: [cp.abs(z - x) <= LIMITS], "by position", 0),
    "scaled series": (lambda z, x: [cp.abs(z - x) <= 2 * LIMITS.to_numpy() / 2], "by position", 0),
    "series, with NumPy": (lambda z, x: [cp.abs(z - x) <= LIMITS * np.sign(x)], "by position", 0),
}  # fmt: skip


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_warns_and_keeps_its_meaning(name):
    threat, words, expected = SLIPS[name]
    with pytest.warns(DeclarationWarning, match=words):
        found = certify_model((W, 0), ROW, [1], threat)
    assert_allclose(found.lower, expected, atol=1e-6)


@pytest.mark.parametrize("mask", [MASK, ~MASK, pd.Series(MASK), {"a": True, "b": False}])
def test_a_mask_for_features_warns(mask):
    with pytest.warns(DeclarationWarning, match="flatnonzero"):
        Frozen(mask)


@pytest.mark.parametrize(
    "threat",
    [
        lambda z, x: [cp.abs(z - x) <= LIMITS[ROW.columns]],
        lambda z, x: [cp.abs(z - x) <= LIMITS.reindex(ROW.columns).to_numpy()],
        lambda z, x: [cp.abs(z - x)[:, None] <= EPS[:, None]],
        lambda z, x: [cp.abs(z - x) <= EPS, (z - x)[:, None] - (z - x) <= 9],
        Ball(1, np.inf, scale=LIMITS) & (lambda z, x: [z >= 0]),
    ],
)
def test_what_is_no_slip_does_not_warn(threat):
    assert_allclose(margin(threat, (W, 0), ROW), 2 - EPS @ np.abs(W), atol=1e-6)


def test_an_atom_that_hides_constraints_is_refused():
    def threat(z, x):
        move, share = cp.Variable(2), cp.Variable(nonneg=True)
        return [move == z - x, share <= 1, cp.perspective(cp.sum_squares(move), share) <= 1]

    with pytest.raises(DeclarationError, match="perspective, which is not supported"):
        margin(threat)


MIXING = np.array([[0.1, 1.0], [0.3, 0.1]])
WIDE = np.array([[1.0, 1, 1], [0, 1, 0]])


def _as_parameter(matrix):
    return cp.Parameter(matrix.shape, value=matrix)


def _partly_boolean(z, x):
    moves = cp.Variable((2, 2), boolean=[(0, 1), (0, 0)])
    return [z == x + cp.hstack([moves[1, 0], moves[0, 1] / 2]), cp.abs(moves) <= 1]


def _radius(x):
    return 1 if np.isscalar(x[0]) and x[0] > 0.5 else 0.1


AS_CVXPY_READS_THEM = {
    "vector @ parameter": lambda z, x: [cp.abs(z - x) <= np.eye(2)[0] @ _as_parameter(MIXING)],
    "parameter @ vector": lambda z, x: [cp.abs(z - x) <= _as_parameter(MIXING) @ np.eye(2)[0]],
    "|x| @ array": lambda z, x: [cp.abs(z - x) <= cp.abs(x) @ MIXING],
    "numbers @ array": lambda z, x: [cp.abs(z - x) <= cp.abs(np.abs(x)) @ MIXING],
    "not square": lambda z, x: [cp.abs(z - x) <= cp.sum(cp.abs(np.abs(x)) @ WIDE)],
    "axis of a scalar": lambda z, x: [cp.sum(cp.sum_squares(z - x) + cp.norm1(z - x), 0) <= 1],
    "partly boolean": _partly_boolean,
    "hidden by a maximum": lambda z, x: [cp.norm_inf((z - x) / np.array([_radius(x), 0.01])) <= 1],
    "hidden by pos": lambda z, x: [z <= x, cp.sum(cp.pos(x - z)) / _radius(x) <= 1],
    "hidden in bounds": lambda z, x: [z == x + cp.Variable(2, bounds=[-_radius(x), _radius(x)])],
    "hidden in an option": lambda z, x: [cp.sum(cp.huber((z - x) / 100, _radius(x))) <= 0.1],
}


@pytest.mark.parametrize("name", AS_CVXPY_READS_THEM)
def test_the_set_is_the_one_that_cvxpy_solves_over(name):
    threat, X = AS_CVXPY_READS_THEM[name], np.array([[1.0, 0.0], [0.2, 0.4]])
    z = cp.Variable(2)
    expected = [cp.Problem(cp.Minimize(cp.sum(z) + 0.5), threat(z, x)).solve() for x in X]
    found = certify_model(MODEL, X, [1, 1], threat)
    assert_allclose([found.lower, found.upper], [expected] * 2, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("cost", [lambda d: 2 * d**3, lambda d: (d**3 - 0.01) / 2])
def test_the_positive_part_of_a_scaled_cube_leaves_falling_free(cost):
    def threat(z, x):
        return [cp.sum(cp.pos(cost(z - x))) <= 1, z >= x - 1]

    assert_allclose(margin(threat), -1.5, atol=1e-6)


LABELLED = pd.Series({"b": 1.0, "a": 0.0})


@pytest.mark.parametrize(
    "threat",
    [
        rerm.PointSet(lambda x: LABELLED.to_frame().T),
        rerm.PointSet(lambda x: [LABELLED]),
        rerm.SupportSet(lambda c, x: LABELLED if c[1] < 0 else x),
    ],
)
def test_points_that_name_their_columns_are_taken_by_name(threat):
    assert_allclose(margin(threat, ([1, -1], 0.5), pd.DataFrame(ORIGIN, columns=["a", "b"])), -0.5)
