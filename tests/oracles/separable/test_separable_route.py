"""What the route settles, what it leaves to a solver, and who gets it."""

import itertools

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rerm
from rerm.data.features import Features
from rerm.oracles.canonical.declaration import declare
from rerm.oracles.canonical.recognition import recognise
from rerm.oracles.canonical.separable.form import separable_form
from rerm.oracles.separable import bounds
from rerm.sets.base import as_set
from tests.catalogue import plain_minimum, plain_solve

RANDOM = np.random.default_rng(0)
SHARES, C = RANDOM.dirichlet(np.full(6, 3.0), 40), RANDOM.normal(size=6)
COUNTS = RANDOM.integers(0, 10, (30, 12)).astype(float)
PRICES, COSTS = RANDOM.uniform(0.5, 3, 12).round(2), RANDOM.normal(size=12)


def balanced(z, x):
    return [cp.norm(z - x) <= 0.1, cp.sum(z) == cp.sum(x), z >= 0]


def priced(z, x):
    move = z - x
    relations = [move[0] == move[1] + move[2], move[3] <= 2 * move[4], cp.sum(move[5:9]) == 0]
    return [PRICES @ cp.abs(move) <= 7.005, z >= 0, z <= 9, *relations]


PRICED = rerm.Integer(range(12)) & priced


def certify(c, X, threat, minima, **options):
    """Put the boundary between the two middle minima."""
    middle = np.sort(minima)[len(minima) // 2 - 1 :][:2].mean()
    return rerm.certify_model((c, -middle), X, np.ones(len(minima)), threat, **options), middle


def assert_settled(c, X, threat, minima, atol=1e-6, **options):
    found, middle = certify(c, X, threat, minima, **options)
    assert_array_equal(found.robust, minima > middle)
    assert_array_equal(found.attacked, minima < middle)
    assert_allclose(found.lower, minima - middle, rtol=0, atol=atol)
    assert_allclose(found.upper, minima - middle, rtol=0, atol=atol)
    return found


def form_of(threat, features):
    return separable_form(recognise(declare(as_set(threat), Features(features))))


@pytest.fixture(scope="module")
def milp_minima():
    return rerm.compile_oracle(PRICED, 12, solver="highs").minimize(COSTS, COUNTS).upper


@pytest.mark.parametrize("radius", [1e-5, 1e-8, 1e-11])
def test_a_thin_kl_ball(radius):
    def threat(z, x):
        return [cp.sum(cp.kl_div(z, x)) <= radius, cp.sum(z) == cp.sum(x)]

    # To second order the ball is an ellipsoid, and the next term is of the order of the radius.
    deviations = np.sqrt(SHARES @ C**2 - (SHARES @ C) ** 2)
    minima = SHARES @ C - np.sqrt(2 * radius) * deviations
    assert_settled(C, SHARES, threat, minima, atol=3 * radius + 2e-9)


@pytest.mark.parametrize("repeats", [1, 2])
def test_an_equality_written_as_two_inequalities(repeats, rows_for_a_solver):
    def threat(z, x):
        return [cp.norm(z - x) <= 0.1, *[cp.sum(z) <= cp.sum(x), cp.sum(z) >= cp.sum(x)] * repeats]

    assert_settled(C, SHARES, threat, SHARES @ C - 0.1 * np.linalg.norm(C - C.mean()))
    assert not rows_for_a_solver


def test_two_inequalities_on_an_auxiliary_variable(rows_for_a_solver):
    def threat(z, x):
        mix = cp.Variable(6, nonneg=True)
        return [z - x <= mix / 10, x - z <= mix / 10, cp.sum(mix) <= 1, cp.sum(mix) >= 1]

    assert_settled(C, SHARES[:4], threat, SHARES[:4] @ C - np.abs(C).max() / 10)
    assert not rows_for_a_solver


def test_a_move_split_into_two_parts_with_no_bounds(rows_for_a_solver):
    def threat(z, x):
        up, down = cp.Variable(6, nonneg=True), cp.Variable(6, nonneg=True)
        return [z - x == up - down, cp.norm1(z - x) <= 0.1, cp.sum(up - down) == 0]

    assert_settled(C, SHARES, threat, SHARES @ C - 0.05 * np.ptp(C))
    assert not rows_for_a_solver


def test_a_relation_weighted_by_x_is_compiled_once(rows_for_a_solver):
    calls = []

    def threat(z, x):
        calls.append(x)
        return [z[0] == x[0] / x[1] * z[1], cp.norm1(z - x) <= 0.1]

    X = np.random.default_rng(1).uniform(0.5, 2, (2000, 6))
    ratios = X[:, 0] / X[:, 1]
    rates = np.maximum(np.abs(C[0] * ratios + C[1]) / (ratios + 1), np.abs(C[2:]).max())
    assert assert_settled(C, X, threat, X @ C - 0.1 * rates).route == "separable"
    assert len(calls) < 100  # a few rows are tried, to see that one call speaks for them all
    assert not rows_for_a_solver


def test_whole_numbers_with_relations_agree_with_a_milp(milp_minima, rows_for_a_solver):
    assert assert_settled(COSTS, COUNTS, PRICED, milp_minima).checked.all()
    assert not rows_for_a_solver


def test_whole_and_real_features_share_a_round_budget(rows_for_a_solver):
    moves = np.array(list(itertools.product(range(-2, 3), repeat=4)))
    room = 2.5**2 - (moves**2).sum(axis=1)
    gains = moves @ COSTS[:4] - np.sqrt(room.clip(0)) * np.linalg.norm(COSTS[4:])
    threat = rerm.Ball(2.5, 2) & rerm.Integer(range(4))
    found = assert_settled(COSTS, COUNTS, threat, COUNTS @ COSTS + gains[room >= 0].min())
    assert found.checked.all()
    assert not rows_for_a_solver


@pytest.mark.parametrize("most", [0, 1, 3])
def test_a_few_real_features_change(most, rows_for_a_solver):
    gains = np.sort(np.minimum(-C * SHARES, C * (1 - SHARES)), axis=1)[:, :most].sum(axis=1)
    found = assert_settled(C, SHARES, rerm.Ball(most, 0) & rerm.Bounds(0, 1), SHARES @ C + gains)
    assert found.checked.all()
    assert not rows_for_a_solver


def test_past_the_node_limit_a_milp_decides_and_is_not_called_checked(
    milp_minima, monkeypatch, tmp_path
):
    monkeypatch.setattr(bounds, "MOST_NODES", 1)
    # Each row is barely robust, since the last feature is frozen at what makes it so.
    X, c = np.column_stack([COUNTS, 1e-3 - milp_minima]), np.append(COSTS, 1)
    threat = rerm.Integer(range(12)) & rerm.Frozen([12]) & (lambda z, x: priced(z[:12], x[:12]))
    found = rerm.certify_model((c, 0), X, np.ones(len(X)), threat)
    assert found.robust.all()
    assert not found.checked.all()
    found.save(path := tmp_path / "proof.npz")
    assert not rerm.verify_certificate(path).valid
    allowed = rerm.verify_certificate(path, allow_unchecked=True)
    assert allowed.valid
    assert_array_equal(allowed.unchecked, np.flatnonzero(~found.checked))


def test_rows_that_the_search_leaves_open_get_conic_proofs(monkeypatch, tmp_path):
    search = bounds._bound_block

    def failing_on_every_other_row(declared, X, query, minorants):
        found, Z = search(declared, X, query, minorants)
        found.result.lower[::2], found.is_settled[::2] = -np.inf, False
        found.result.upper[::2], Z[::2] = X[::2] @ query.c + 1e-9, X[::2]
        found.trees.multipliers[::2] = 0
        return found, Z

    monkeypatch.setattr(bounds, "_bound_block", failing_on_every_other_row)
    X = SHARES[:10]
    found = assert_settled(C, X, balanced, plain_minimum(balanced, C, X))
    found.save(path := tmp_path / "proof.npz")
    assert rerm.verify_certificate(path, threat=balanced).valid
    with np.load(path) as file:
        assert_array_equal(file["robust"], found.robust)
        assert_array_equal(file["attacked"], found.attacked)


def test_frozen_categories_cost_no_constraint_and_no_search(rows_for_a_solver):
    categories = np.eye(3)[np.random.default_rng(1).integers(0, 3, (40, 100))].reshape(40, -1)
    X, c = np.hstack([SHARES, categories]), np.append(C, np.linspace(-1, 1, 300))
    threat = rerm.Ball(0.1, 2) & rerm.Frozen(range(6, 306))
    for first in range(6, 306, 3):
        threat &= rerm.OneHot(range(first, first + 3))
    terms = form_of(threat, 306).terms
    assert (terms.coupling, len(terms.is_equality), len(terms.sums)) == (1, 2, 6)
    assert not terms.whole.any()
    assert assert_settled(c, X, threat, X @ c - 0.1 * np.linalg.norm(C)).checked.all()
    assert not rows_for_a_solver
    X[7, 6:9] = 1
    with pytest.raises(rerm.OutsideSetError, match="Row 7"):
        rerm.certify_model((c, 0), X, np.ones(40), threat)


@pytest.mark.parametrize(
    "budget",
    [
        lambda z, x: cp.norm1(z - 0.1) <= cp.norm1(x - 0.1) + 0.05,
        lambda z, x: cp.sum_squares(z) <= cp.sum_squares(x),
        lambda z, x: cp.sum(cp.kl_div(z, 0.3)) <= cp.sum(cp.kl_div(x, 0.3)),
        lambda z, x: x @ z == x @ x,
        lambda z, x: z[0] + z[1] + 2 * z[2] == x[0] + x[1] + 2 * x[2],
        lambda z, x: cp.sum_largest(cp.abs(z - x), 2) <= 0.05,
    ],
)
def test_a_frozen_feature_still_counts_where_it_adds_something(budget):
    def threat(z, x):
        return [budget(z, x), cp.norm(z - x) <= 0.1, z[:2] == x[:2]]

    assert_settled(C, SHARES[:4], threat, plain_minimum(threat, C, SHARES[:4]))


def test_a_feature_that_is_level_with_a_frozen_ceiling(rows_for_a_solver):
    X, c = SHARES[:, [0, 0, 1]], np.array([-2.0, 5, 1])
    threat = rerm.Ball(0.1, 1) & rerm.Frozen([1]) & (lambda z, x: [z[0] <= z[1]])
    assert_settled(c, X, threat, X @ c - 0.1)
    assert not rows_for_a_solver


@pytest.mark.parametrize("frozen", [[], [0, 1]])
def test_a_condition_on_x_outlives_its_auxiliary_variable(frozen):
    def threat(z, x):
        spent = cp.Variable(2, nonneg=True)
        links = [cp.abs(z - x)[:2] <= spent] if frozen else []
        return [
            *links,
            cp.sum(spent) <= x[2],
            cp.norm(z - x) <= 1,
            z[[3, *frozen]] == x[[3, *frozen]],
        ]

    X = np.array([[0, 0, 1.0, 0], [0, 0, -1.0, 0]])
    assert rerm.certify_model((np.ones(4), 9), X[:1], [1], threat).robust.all()
    with pytest.raises(rerm.OutsideSetError, match="Row 1"):
        rerm.certify_model((np.ones(4), 9), X, [1, 1], threat)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (sparse.csr_array, {}),
        (np.asarray, {"n_jobs": 2}),
        (lambda X: da.from_array(X, chunks=(7, -1)), {}),
    ],
    ids=["sparse", "two jobs", "Dask"],
)
def test_however_the_rows_come_they_get_the_route(
    stored, options, milp_minima, monkeypatch, rows_for_a_solver
):
    monkeypatch.setattr(bounds, "_BLOCK_ROWS", 4)
    found = assert_settled(COSTS, stored(COUNTS), PRICED, milp_minima, **options)
    assert found.checked.all()
    assert_allclose(np.asarray(found.adversarial) @ COSTS, milp_minima, atol=1e-6)
    assert not rows_for_a_solver


def test_radii_within_a_separable_set():
    def simplex(z, x):
        return [cp.sum(z) == cp.sum(x), z >= 0]

    X, z = SHARES[:5], cp.Variable(6)
    intercept = 0.05 - (X @ C).min()
    found = rerm.certified_radius((C, intercept), X, np.ones(5), 2, within=simplex)
    expected = [plain_solve(cp.norm(z - x), [*simplex(z, x), C @ z <= -intercept]) for x in X]
    assert_allclose(found.lower, expected, rtol=1e-5)
    assert_allclose(found.upper, expected, rtol=1e-5)


def test_training_needs_no_solver_for_the_threat(rows_for_a_solver):
    scores = (SHARES @ C - np.median(SHARES @ C)) / np.linalg.norm(C - C.mean())
    X, y = SHARES[abs(scores) > 0.11], np.sign(scores[abs(scores) > 0.11])
    model = rerm.find_separator(X, y, balanced).model
    w, b = np.ravel(model.coef), float(np.ravel(model.intercept)[0])
    for sign in (1, -1):
        assert np.all(plain_minimum(balanced, sign * w, X[y == sign]) + sign * b > 0)
    fitted = rerm.RobustClassifier(balanced, alpha=1e-6).fit(X, y)
    assert rerm.certify_model(fitted, X, y, balanced).robust.all()
    assert not rows_for_a_solver


def test_two_inequalities_beside_a_count_that_is_at_its_limit(rows_for_a_solver):
    weights = np.linspace(0.7, 1.3, 6)

    def halves(z, x):
        return [weights @ z <= weights @ x, weights @ z >= weights @ x]

    threat = rerm.Ball(2, 0) & rerm.Ball(0.1, 2) & halves
    pairs = itertools.combinations(range(6), 2)
    rates = [
        abs(C[i] * weights[j] - C[j] * weights[i]) / np.hypot(*weights[[i, j]]) for i, j in pairs
    ]
    found = assert_settled(C, SHARES, threat, SHARES @ C - 0.1 * max(rates))
    oracle = rerm.compile_oracle(threat, 6)
    assert all(map(oracle.contains, SHARES, found.adversarial))
    assert not rows_for_a_solver


def test_a_least_step_that_depends_on_x_is_kept():
    def stepped(z, x):
        k = cp.Variable(2, boolean=True)
        return [z - x <= 2 * k, z - x >= cp.multiply(cp.abs(x) / 4, k), cp.sum(z - x) <= 1]

    found = rerm.certify_model(([-2, -1], 20), [[8.0, 2], [2, 8]], [1, 1], stepped)
    assert_allclose([found.lower, found.upper], [[1, 6]] * 2, atol=1e-5)


def test_a_switch_whose_range_leaves_out_x_allows_nothing_in_between():
    def lands_in_range(z, x):
        k = cp.Variable(2, boolean=True)
        links = [z - x <= cp.multiply(1 - x, k), z - x >= cp.multiply(-1 - x, k)]
        return [*links, cp.sum(k) <= 1, cp.norm1(z - x) <= 1.5]

    X = np.array([[5.0, 5], [2, 5], [0.75, 5]])
    found = rerm.certify_model(([1, 1], -5), X, [1, 1, 1], lands_in_range)
    assert_allclose([found.lower, found.upper], [[5, 0.5, -0.75]] * 2, atol=1e-5)


@pytest.mark.parametrize(
    "costs", [lambda move: cp.abs(move) ** 3, lambda move: cp.abs(cp.cumsum(move))]
)
def test_prices_on_costs_that_are_not_separable_go_to_a_solver(costs):
    def threat(z, x):
        return [np.arange(1.0, 7) @ costs(z - x) <= 0.1]

    found = assert_settled(C, SHARES[:4], threat, plain_minimum(threat, C, SHARES[:4]), atol=1e-5)
    assert found.route == "shift"


def test_with_no_time_to_compile_the_search_a_solver_takes_the_rows(
    rows_for_a_solver, monkeypatch, tmp_path
):
    monkeypatch.setattr("rerm.oracles.separable.oracle.is_compiled", lambda _: False)
    X = SHARES[:6]
    found = assert_settled(C, X, balanced, plain_minimum(balanced, C, X), time_limit=100)
    assert rows_for_a_solver
    found.save(tmp_path / "proof.npz")
    verified = rerm.verify_certificate(tmp_path / "proof.npz", threat=balanced)
    assert verified.valid
    assert verified.robust_accuracy == 0.5
