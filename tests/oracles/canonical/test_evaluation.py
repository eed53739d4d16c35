"""Expressions have the values here that CVXPY gives them, whoever wrote their atoms."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import rerm
from rerm.data.features import Features
from rerm.oracles.canonical.affine_parser import AffineParser
from rerm.oracles.canonical.declaration import declare
from rerm.oracles.canonical.evaluation import error_evaluator, evaluator

_random = np.random.default_rng(0)
X, A, C = _random.normal(size=(3, 4)), _random.normal(size=(4, 4)), _random.normal(size=4)


def square(e):
    return cp.reshape(e, (2, 2), "C")


# Each maps vectors of length 4 to another. A is not symmetric, so a transposition shows.
UNARY = {
    "-e": lambda e: -e,
    "c * e": lambda e: cp.multiply(C, e),
    "e * 3": lambda e: e * 3,
    "e / c": lambda e: e / C,
    "A @ e": lambda e: A @ e,
    "e @ A": lambda e: e @ A,
    "sparse @ e": lambda e: sparse.csr_array(np.triu(A)) @ e,
    "e @ sparse": lambda e: e @ sparse.csc_array(np.triu(A)),
    "wide, then tall": lambda e: (A[:3] @ e) @ A[1:],
    "e @ (2 A)": lambda e: e @ (2 * cp.Constant(A)),
    "c @ e": lambda e: C @ e + C,
    "e @ c": lambda e: e @ C - C,
    "matrix products": lambda e: cp.vec(A[:2, :2] @ square(e) @ A[2:, 2:], "F"),
    "matrix @ c": lambda e: cp.hstack([square(e) @ C[:2], C[2:] @ square(e)]),
    "reversed": lambda e: e[::-1],
    "positions": lambda e: e[[2, 2, 0, 1]],
    "transposed": lambda e: cp.vec(square(e).T, "C"),
    "stacked": lambda e: cp.vstack([e, C]).flatten("F")[2:6],
    "cumsum": cp.cumsum,
    "axes": lambda e: cp.hstack([cp.sum(square(e), axis=0), cp.max(square(e), axis=1)]),
    "norms by axis": lambda e: cp.hstack([cp.norm(square(e), p, axis=p - 1) for p in (1, 2)]),
    "norms": lambda e: cp.hstack([cp.norm(e, p) for p in (1, 2, 3, "inf")]),
    "reductions": lambda e: cp.hstack(
        [cp.sum(e), cp.min(e), cp.log_sum_exp(e), cp.quad_over_lin(e, 3)]
    ),
    "row by row": lambda e: cp.sum_largest(e, 2) + cp.sigma_max(square(e)) + C,
    "abs": cp.abs,
    "pos": cp.pos,
    "square": cp.square,
    "huber": cp.huber,
    "sqrt": lambda e: cp.sqrt(cp.abs(e) + 1),
    "log": lambda e: cp.log1p(cp.abs(e)),
}
BINARY = {
    "a + b": lambda a, b: a + b,
    "a - b": lambda a, b: a - b,
    "a * b": cp.multiply,
    "a / b": lambda a, b: a / (cp.abs(b) + 1),
    "a @ b": lambda a, b: a @ b + C,
    "maximum": cp.maximum,
    "halves": lambda a, b: cp.hstack([a[:1], b[1:]]),
}
TREES = st.recursive(
    st.sampled_from(["x", "x", "constant"]),
    lambda inner: (
        st.tuples(st.sampled_from(list(UNARY)), inner)
        | st.tuples(st.sampled_from(list(BINARY)), inner, inner)
    ),
    max_leaves=5,
)


def build(tree, x):
    if isinstance(tree, str):
        return x if tree == "x" else cp.Constant(C)
    return (UNARY | BINARY)[tree[0]](*(build(inner, x) for inner in tree[1:]))


def check_against_cvxpy(tree):
    declaration = declare(rerm.Bounds(), Features(4))
    node, values = build(tree, declaration.x), {declaration.x.id: X}
    plain, magnitude = (evaluator(node, magnitudes=m)(values) for m in (False, True))
    with_errors = error_evaluator(node)(values), AffineParser(declaration).parse(node).at(X)
    expected = np.array([build(tree, cp.Constant(x)).value for x in X])
    scale = 1 + magnitude.max()
    assert (np.abs(expected - plain) <= 1e-12 * scale).all()
    assert (np.abs(plain) <= magnitude + 1e-12 * scale).all()
    for value, error in with_errors:
        # CVXPY's value is rounded too.
        assert (np.abs(expected - value) <= 2 * error + 1e-14 * scale).all()
        assert (error <= 1e-9 * scale).all()


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(TREES)
def test_a_random_expression_has_the_value_that_cvxpy_gives_it(tree):
    check_against_cvxpy(tree)


@pytest.mark.parametrize("leaf", ["x", "constant"])
def test_so_has_each_operation_alone(leaf):
    for name in UNARY:
        check_against_cvxpy((name, leaf))
    for name in BINARY:
        check_against_cvxpy((name, leaf, "x"))


@pytest.mark.parametrize("atom", [cp.cumprod, lambda e: cp.conv(np.ones(2), e)])
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_product_that_cvxpy_files_as_affine_has_a_product_s_error(atom):
    x = cp.Parameter(4)
    value, error = error_evaluator(atom(x))({x.id: np.abs(X)})
    assert (error >= 2.0**-52 * value).all()


class TripleAbs(cp.abs):
    def numeric(self, values):
        return 3 * np.abs(values[0])


class Spike(cp.abs):
    """1 at exactly the rounded 0.1 · 3, and 0 elsewhere."""

    def numeric(self, values):
        return 1.0 * (values[0] == 0.1 * 3)


class FirstEntry(cp.Sum):
    def numeric(self, values):
        return values[0][0]

    def graph_implementation(self, arg_objs, shape, data=None):
        return cp.Variable(2)[0].graph_implementation(arg_objs, shape, [(slice(0, 1, 1),)])


ROWS = np.array([[1.0, -2.0], [0.5, 3.0]])


@pytest.mark.parametrize("solver", [None, "clarabel"])
@pytest.mark.parametrize("factor", [None, 0.1])
def test_a_subclass_of_x_has_its_own_value(factor, solver):
    def threat(z, x):
        return [cp.abs(z - x) <= TripleAbs(x if factor is None else factor * x)]

    oracle = rerm.compile_oracle(threat, 2, solver=solver)
    found, radii = oracle.minimize([1, 1], ROWS), 3 * (factor or 1) * np.abs(ROWS)
    assert (oracle.route == "rebuild") == (factor is not None)
    assert_allclose([found.lower, found.upper], [(ROWS - radii).sum(axis=1)] * 2, atol=1e-6)


def test_a_subclass_is_not_assumed_monotone():
    x = cp.Parameter(1)
    _, error = error_evaluator(Spike(0.1 * x))({x.id: np.array([[np.nextafter(3, 4)]])})
    assert error.item() >= 1


@pytest.mark.parametrize("solver", [None, "clarabel"])
def test_an_unbounded_rounding_error_proves_nothing(solver):
    def threat(z, x):
        return [cp.norm(z - x) <= TripleAbs(cp.Constant(0.1) * 3)]

    assert not rerm.certify_model(([1, 0], 0.5), [[0, 0]], [1], threat, solver=solver).robust[0]


def test_a_subclass_of_z_is_compiled_by_cvxpy_or_refused():
    def threat(z, x):
        return [FirstEntry(cp.abs(z - x)) <= 1, z >= x - 5]

    z = cp.Variable(2)
    try:
        expected = [cp.Problem(cp.Minimize(cp.sum(z)), threat(z, x)).solve(cp.SCS) for x in ROWS]
    except NotImplementedError:  # since 1.10, CVXPY compiles only its own atoms
        with pytest.raises(rerm.DeclarationError, match="CVXPY cannot compile"):
            rerm.compile_oracle(threat, 2)
    else:
        found = rerm.compile_oracle(threat, 2).minimize([1, 1], ROWS)
        assert_allclose([found.lower, found.upper, expected], [[-7, -2.5]] * 3, atol=1e-3)


def test_a_subclass_that_cvxpy_cannot_compile_is_refused():
    with pytest.raises(rerm.DeclarationError, match="CVXPY cannot compile"):
        rerm.compile_oracle(lambda z, x: [TripleAbs(z - x) <= 1], 2)


def test_a_subclass_of_a_constraint_takes_the_general_route():
    class Custom(cp.constraints.Inequality):
        pass

    def threat(z, x):
        return [Custom(cp.norm(z - x), cp.Constant(1.0))]

    found = rerm.certify_model(([1, 0], 0), ROWS, [1, 1], threat)
    assert found.route == "shift"
    np.testing.assert_allclose([found.lower, found.upper], [ROWS[:, 0] - 1] * 2, atol=1e-7)
