"""What `rerm.oracles.canonical` assumes about CVXPY, so that a new release cannot change it unseen.

A failure here does not mean that CVXPY is wrong. Its message names the assumption, and the code
that rests on it must be read again before the test is changed.
"""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.atoms.atom import Atom

from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.signature import digest_of

V, W, M = cp.Variable(3), cp.Variable(3), cp.Variable((3, 3))


def assume(holds, assumption):
    assert holds, f"CVXPY {cp.__version__} breaks the assumption that {assumption}."


def same(found, expected):
    return np.shape(found) == np.shape(expected) and np.allclose(found, expected)


def subclasses(kind):
    for child in kind.__subclasses__():
        yield child
        yield from subclasses(child)


# Those of CVXPY's classes that have been reviewed, and are rightly in no table of `atoms`.
LEFT_OUT = """
    AffAtom AxisAtom BinaryOperator Elementwise UnaryOperator Wrap SymbolicQuadForm
    HuberPerspectiveAtom atan atan2 LogicExpression _NaryLogicExpression And Not Or Xor
    Cone ExpCone FiniteSet PowCone3D PowCone3DApprox PowConeND PSD RSOC SOC SvecPSD
"""


def test_every_atom_and_constraint_has_been_reviewed():
    kinds = {*subclasses(Atom), *subclasses(cp.Constraint)}
    kinds -= {*atoms.KNOWN, *atoms.REFUSED, *atoms.CONSTRAINT_SIGNS}
    new = {k.__name__ for k in kinds if k.__module__.startswith("cvxpy.")} - set(LEFT_OUT.split())
    assume(
        not new,
        f"its atoms have all been reviewed. Check whether {sorted(new)} approximate, or hide "
        "constraints or domains, and then list them in `atoms` or in LEFT_OUT",
    )


SPELLINGS = {
    "v + w": (V + W, {cp.AddExpression}),
    "v - w": (V - W, {cp.AddExpression}),
    "-v": (-V, {atoms.Negation}),
    "2 * v": (2 * V, {cp.multiply}),
    "v / 2": (V / 2, {atoms.Division}),
    "array @ v": (np.eye(3) @ V, {cp.MulExpression}),
    "v @ array": (V @ np.eye(3), {cp.MulExpression}),
    "v[1:]": (V[1:], atoms.INDEXING),
    "v[[0, 2]]": (V[[0, 2]], {atoms.FancyIndex}),
    "hstack": (cp.hstack([V, W]), atoms.REARRANGING),
    "m.T": (M.T, atoms.REARRANGING),
    "diag(m)": (cp.diag(M), atoms.REARRANGING),
    "sum": (cp.sum(V), {cp.Sum}),
    "pos": (cp.pos(V), {cp.maximum}),
    "neg": (cp.neg(V), {atoms.Negation}),
    "norm 1": (cp.norm(V, 1), {cp.norm1}),
    "norm 2": (cp.norm(V), atoms.P_NORMS),
    "norm inf": (cp.norm(V, "inf"), {cp.norm_inf}),
    "sum_squares": (cp.sum_squares(V), {cp.quad_over_lin}),
    "quad_form": (cp.quad_form(V, np.eye(3)), {cp.QuadForm}),
    "square": (cp.square(V), atoms.POWERS),
    "sqrt": (cp.sqrt(V), {cp.PowerApprox}),
    "exact power": (cp.power(V, np.pi, approx=False), {cp.Power}),
    "exact pnorm": (cp.pnorm(V, np.pi, approx=False), {cp.Pnorm}),
    "exact geo_mean": (cp.geo_mean(V, approx=False), {cp.GeoMean}),
    "huber": (cp.huber(V, 2), atoms.EVEN),
    "v <= w": (V <= W, {atoms.Inequality}),
    "v >= w": (V >= W, {atoms.Inequality}),
    "v == w": (V == W, {atoms.Equality}),
    "m >> 0": (M >> 0, {cp.PSD}),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_makes_the_expected_type(name):
    node, kinds = SPELLINGS[name]
    assume(type(node) in kinds, f"`{name}` is one of {kinds}; it is {type(node)}")


def test_a_comparison_holds_its_smaller_side_first():
    smaller, larger = cp.Constant(1.0), cp.Constant(3.0)
    for constraint in (smaller <= larger, larger >= smaller):
        assume(constraint.args[0] is smaller, "an inequality is args[0] <= args[1]")
        assume(constraint.expr.value == -2, "an inequality's `expr` is smaller − larger")


def compiled(constraints, variable):
    """Return the data for SCS, and b − A v as a function of the entries of the only variable."""
    labels = np.arange(1.0, variable.size + 1)
    objective = cp.Minimize(labels @ cp.vec(variable, order="C"))
    data = cp.Problem(objective, constraints).get_problem_data(cp.SCS)[0]
    assume(same(np.sort(data["c"]), labels), "`c` holds each entry's weight in its own column")
    return data, lambda v: data["b"] - data["A"] @ np.ravel(v)[data["c"].astype(int) - 1]


def test_the_conic_form_is_b_less_a_v_with_the_cones_in_scs_order():
    v, point = cp.Variable(15), np.arange(1.0, 16)
    constraints = [
        cp.PowCone3D(v[12], v[13], v[14], 0.3),
        cp.ExpCone(v[9], v[10], v[11]),
        cp.reshape(v[5:9], (2, 2), "C") >> 0,
        cp.SOC(v[2], v[3:5]),
        v[1] <= 7,
        v[0] == 5,
    ]
    data, slack = compiled(constraints, v)
    dims, s = data["dims"], slack(point)
    sizes = [dims.zero, dims.nonneg, dims.soc, dims.psd, dims.exp, dims.p3d]
    assume(sizes == [1, 1, [3], [2], 1, [0.3]], "`dims` has zero, nonneg, soc, psd, exp and p3d")
    assume(len(s) == 14, "those cones account for every row")
    assume(abs(s[0]) == 4, "the zero cone comes first")
    assume(s[1] == 5, "inequalities come second, as b − A v >= 0")
    assume(same(s[2:5], point[2:5]), "second-order cones come third, with their bound first")
    assume(same(s[5:8], [6, 7.5 * 2**0.5, 9]), "PSD cones come fourth, symmetrised")
    assume(same(s[8:11], point[9:12]), "exponential cones come fifth, as (x, y, z)")
    assume(same(s[11:], point[12:]), "power cones come last, as (x, y, z)")


def test_a_psd_cone_is_the_scaled_lower_triangle_by_columns():
    _, slack = compiled([M >> 0], M)
    found, r = slack([[1, 2, 3], [2, 4, 5], [3, 5, 6]]), 2**0.5
    assume(
        same(found, [1, 2 * r, 3 * r, 4, 5 * r, 6]),
        "a PSD cone is the lower triangle by columns, with √2 off the diagonal",
    )


def test_other_cones_are_lowered_to_those_of_scs():
    constraint = cp.PowConeND(V, W[0], np.array([0.2, 0.3, 0.5]))
    dims = cp.Problem(cp.Minimize(0), [constraint]).get_problem_data(cp.SCS)[0]["dims"]
    assume(len(dims.p3d) == 2, "PowConeND is compiled to three-dimensional power cones for SCS")


def test_an_infinite_limit_stays_in_b():
    data, _ = compiled([np.array([1, np.inf, 3]) >= V], V)
    assume(same(data["b"], [1, np.inf, 3]), "an infinite limit reaches `b` as inf")


@pytest.mark.parametrize("attribute", ["symmetric", "PSD", "NSD"])
def test_mirrored_entries_share_a_column(attribute):
    matrix, weights = cp.Variable((2, 2), **{attribute: True}), np.array([[1, 2], [0, 4]])
    problem = cp.Problem(cp.Minimize(cp.sum(cp.multiply(weights, matrix))), [matrix <= 1])
    assume(
        sorted(problem.get_problem_data(cp.SCS)[0]["c"]) == [1, 2, 4],
        f"a {attribute} variable has one unscaled column for each pair of mirrored entries",
    )


@pytest.mark.parametrize("approx", [True, False])
@pytest.mark.parametrize("p", [-1, 0.5, 1.5, 2, 3, 4, 5, 6, 8, 10])
def test_only_powers_of_two_allow_a_negative_base(p, approx):
    assume(
        bool(cp.power(V, p, approx=approx).domain) == (p not in (2, 4, 8)),
        f"e ** p needs e >= 0 unless p is 2, 4, 8, ...; see p = {p}",
    )


@pytest.mark.parametrize(
    ("size", "least"),
    [
        (lambda e: e**2, -1),
        (lambda e: cp.power(e, 4, approx=False), -1),
        (lambda e: e**3, 0),
        (lambda e: e**6, 0),
    ],
)
def test_the_compiled_cones_have_those_domains(size, least):
    e = cp.Variable()
    found = cp.Problem(cp.Minimize(e), [size(e) <= 1, e >= -2]).solve(cp.CLARABEL)
    assume(abs(found - least) < 1e-6, f"{size(e)} <= 1 is compiled with e >= {least}")


def test_xexp_is_convex_only_for_a_nonnegative_argument():
    assume(cp.xexp(V).domain and not cp.xexp(V).is_convex(), "xexp(e) needs e >= 0")


def test_an_approximation_says_how_large_it_is():
    for make in (cp.power, cp.pnorm):
        assume(make(V, 1.5).approx_error == 0, "a short fraction is used exactly")
        assume(make(V, np.pi).approx_error > 1e-9, "`approx_error` reports a rounded exponent")
    assume(cp.pnorm(V, np.pi).original_p == np.pi, "`original_p` is the exponent as given")
    assume(cp.power(V, np.pi).p.value == np.pi, "a power's `p` is the exponent as given")
    assume(cp.geo_mean(V, [1, np.pi, np.e]).approx_error > 0, "geo_mean reports rounded weights")
    entropy = cp.von_neumann_entr(cp.Variable((2, 2), symmetric=True))
    assume(not entropy.quad_approx, "von_neumann_entr is exact by default")


OPTIONS = {  # two nodes that differ only in an option
    "power": lambda k: V ** (2 + k),
    "pnorm": lambda k: cp.pnorm(V, 2 + k),
    "axis": lambda k: cp.sum(M, axis=k),
    "axis of a norm": lambda k: cp.norm(M, 2, axis=k),
    "slice": lambda k: V[k : k + 2],
    "positions": lambda k: V[[k, 2]],
    "order": lambda k: cp.reshape(M, 9, "CF"[k]),
    "huber": lambda k: cp.huber(V, 1 + k),
    "sum_largest": lambda k: cp.sum_largest(V, 1 + k),
    "geo_mean": lambda k: cp.geo_mean(V, [1, 1, 1 + k]),
    "power cone": lambda k: cp.PowCone3D(V, V, W, 0.25 + k / 2),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_get_data_holds_the_options_and_copy_keeps_them(name):
    def options(node):
        data = node.get_data()
        if isinstance(node, cp.Constraint):
            assume(data[-1] is node.id, "a constraint's `get_data` ends with its id")
            data = data[:-1]
        return digest_of(data)

    one, again, other = (OPTIONS[name](k) for k in (0, 0, 1))
    assume(options(one) == options(again), f"`get_data` holds no id, for {name}")
    assume(options(one) != options(other), f"`get_data` holds every option, for {name}")
    copy = other.copy(other.args)
    assume(type(copy) is type(other), f"`copy` keeps the type, for {name}")
    assume(options(copy) == options(other), f"`copy` keeps the options, for {name}")


def test_a_hidden_parameter_can_be_found():
    p = cp.Parameter(nonneg=True, value=2.0)
    assume(cp.Variable(bounds=[0, p]).parameters(), "a variable reports parameters in its bounds")
    for node in (cp.huber(V, p), cp.power(V, p)):
        assume(any(item is p for item in node.get_data()), f"`get_data` shows {node}'s parameter")


ATTRIBUTES = """
    nonneg nonpos pos neg complex imag symmetric diag PSD NSD hermitian boolean integer sparsity
    bounds
"""


def test_a_variable_is_described_by_its_attributes():
    assume(set(V.attributes) == set(ATTRIBUTES.split()), f"the attributes are {ATTRIBUTES.split()}")
    unset = [value is False or value is None for value in V.attributes.values()]
    assume(all(unset), "an attribute that is not set is False or None")
    assume(cp.Variable(2, integer=True).attributes["integer"] is True, "`integer=True` stays True")
    for given in ({"nonneg": True}, {"nonpos": True}, {"bounds": [1, 2]}, {"PSD": True}):
        copy = cp.Variable((2, 2), **cp.Variable((2, 2), **given).attributes)
        assume(copy.domain, f"a variable made from `attributes` has {given} in its `domain`")
