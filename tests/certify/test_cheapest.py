"""Cheapest changes against enumeration, plain CVXPY and a MILP."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import rerm
from benchmarks import cheapest, scorecard
from rerm import Bounds, Integer, LinearModel, cheapest_change
from rerm.certify.cheapest.trials import BudgetTrials
from rerm.oracles.separable.oracle import SeparableOracle
from tests import voters
from tests.tables import loans

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(0.1, 1, size=(5, 4))
W = RANDOM.normal(size=(3, 4))
MODEL = LinearModel(W, -W @ np.full(4, 0.5))
Y = MODEL.predict(X)
PRICES = np.array([1, 2.5, 0.4, 3])
BY_NAME = pd.Series({"age": 1.0, "months": 2.0, "car": 3.0, "school": 4.0, "tv": 5.0})
MIXING = np.eye(4) + 0.3 * RANDOM.normal(size=(4, 4))


def priced(z, x):
    return PRICES @ cp.abs(z - x)


COSTS = {
    "priced": priced,
    "one way dearer": lambda z, x: PRICES @ cp.pos(z - x) + cp.sum(cp.neg(z - x)) / 2,
    "squares": lambda z, x: cp.sum_squares(cp.multiply(PRICES, z - x)),
    "euclidean": lambda z, x: cp.norm(z - x, 2),
    "largest": lambda z, x: cp.norm_inf(cp.multiply(PRICES, z - x)),
    "elastic": lambda z, x: cp.norm1(z - x) + cp.sum_squares(z - x),
    "huber": lambda z, x: cp.sum(cp.huber(z - x, 0.1)),
}
REAL_COSTS = {
    "relative": lambda z, x: cp.sum(cp.abs(z - x) / cp.abs(x)),
    "numpy on x": lambda z, x: cp.sum(cp.abs(z - x) / np.sqrt(x)),
    "mahalanobis": lambda z, x: cp.norm(MIXING @ (z - x), 2),
    "divergence": lambda z, x: cp.sum(cp.kl_div(z, x)),
}


def box(z, x):
    return [z >= 0.01, z <= 1]


def balanced(z, x):
    return [cp.sum(z) == cp.sum(x), z >= 0.01, z[1] >= x[1]]


def plain_costs(cost, within):
    found, z = np.full((len(X), 3), np.inf), cp.Variable(4)
    for (row, x), rival in itertools.product(enumerate(X), range(3)):
        if rival != Y[row]:
            scores = W @ z + MODEL.intercept
            constraints = [scores[Y[row]] <= scores[rival], *within(z, x)]
            found[row, rival] = cp.Problem(cp.Minimize(cost(z, x)), constraints).solve(cp.CLARABEL)
    return found.min(axis=1)


def costs_of(cost, rows, points):
    return np.array([cost(cp.Constant(z), x).value for x, z in zip(rows, points, strict=True)])


@pytest.mark.parametrize("within", [box, balanced])
@pytest.mark.parametrize("name", COSTS | REAL_COSTS)
def test_convex_costs_match_a_plain_programme(name, within):
    cost = (COSTS | REAL_COSTS)[name]
    found, expected = cheapest_change(MODEL, X, Y, cost, within=within), plain_costs(cost, within)
    assert_allclose([found.lower, found.upper], [expected, expected], rtol=1e-4, atol=1e-7)
    reached = np.isfinite(expected)
    assert reached.any()
    assert np.all(costs_of(cost, X, found.points) <= found.upper)
    assert np.all(MODEL.predict(found.points)[reached] != Y[reached])
    assert all(map(rerm.compile_oracle(within, 4).contains, X, found.points))
    assert found.checked.all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", COSTS)
def test_whole_numbers_match_enumeration(name, seed):
    random, cost = np.random.default_rng(seed), COSTS[name]
    # Whole weights make ties, which count as attacks.
    coef = random.integers(-3, 4, (3, 4)) if seed == 0 else random.normal(size=(3, 4))
    model, rows = LinearModel(coef, random.integers(-2, 3, 3)), random.integers(-1, 3, (6, 4))
    grid = np.array(list(itertools.product(range(-1, 3), repeat=4)), dtype=float)
    y, scores, moves = model.predict(rows), grid @ coef.T + model.intercept, cp.Variable(4)
    expression, by_move = cost(moves, np.zeros(4)), {}

    def price(move):
        if move not in by_move:
            moves.value = np.array(move)
            by_move[move] = float(expression.value)
        return by_move[move]

    expected = []
    for x, k in zip(rows, y, strict=True):
        is_wrong = (scores[:, k] <= np.delete(scores, k, axis=1).max(axis=1)) & (
            grid[:, :2].sum(axis=1) <= x[:2].sum() + 1
        )
        expected.append(min(map(price, map(tuple, grid[is_wrong] - x)), default=np.inf))
    within = Integer(range(4)) & Bounds(-1, 2) & (lambda z, x: [cp.sum((z - x)[:2]) <= 1])
    found = cheapest_change(model, rows, y, cost, within=within)
    assert np.all((found.lower <= expected) & (expected <= found.upper))
    assert_allclose([found.lower, found.upper], [expected, expected], rtol=2e-5)
    assert_array_equal(found.points, np.rint(found.points))
    assert found.checked.all()


def test_a_pipeline_matches_its_own_predictions_on_every_allowed_point():
    def cost(z, x, patience):
        waited = cp.abs(z["age"] - x["age"]) / patience
        return (
            waited + 0.7 * cp.abs(z["months"] - x["months"]) + cp.norm1(z["purpose"] - x["purpose"])
        )

    (rows, _), model = loans.loans(), loans.scorecard()
    y, patience = model.predict(rows), np.linspace(0.5, 3, len(rows))
    expected = np.full(len(rows), np.inf)
    for points in loans.allowed_points(rows):
        switched = points.purpose.fillna("") != rows.purpose.fillna("")
        spent = abs(points.age - rows.age) / patience + 0.7 * abs(points.months - rows.months)
        spent = (spent + 2 * switched).where(model.predict(points) != y, np.inf)
        expected = np.minimum(expected, spent.to_numpy())
    options = {"within": loans.small_moves(), "row_data": {"patience": patience}}
    found = cheapest_change(model, rows, y, cost, **options)
    assert 0 < np.isfinite(expected).sum() < len(rows)
    assert_allclose([found.lower, found.upper], [expected, expected], rtol=1e-6)
    assert_array_equal(model.predict(found.points) != y, np.isfinite(expected))
    edited = rows.astype(object)
    for row, feature, before, after in found.changes().itertuples(index=False):
        assert rows.loc[row, feature] == before
        edited.loc[row, feature] = after
    pd.testing.assert_frame_equal(edited, found.points.astype(object), check_dtype=False)


def test_the_scorecard_takes_one_search_and_one_proof_a_class(monkeypatch):
    model, applicants = scorecard.scorecard()
    rows, trials, certify = applicants[:60], [], BudgetTrials.certify

    def counted(self, at, *args, **options):
        trials.append(len(at))
        return certify(self, at, *args, **options)

    monkeypatch.setattr(BudgetTrials, "certify", counted)
    found = cheapest.cheapest(model, rows, model.predict(rows))
    expected = cheapest.milp_loop(model, rows, scorecard.points_table(model, applicants))
    assert cheapest.proves_the_same(found, expected)
    assert (len(trials), sum(trials)) == (2, len(rows))


@pytest.mark.parametrize("share", [0, 0.5])
def test_the_bounds_do_not_rest_on_the_search_for_points(share, monkeypatch):
    search = SeparableOracle.cheapest

    def useless(oracle, query):
        return (1 - share) * oracle.table.dense(slice(None)) + share * search(oracle, query)

    monkeypatch.setattr(SeparableOracle, "cheapest", useless)
    found, expected = (
        cheapest_change(MODEL, X, Y, priced, within=balanced),
        plain_costs(priced, balanced),
    )
    assert_allclose([found.lower, found.upper], [expected, expected], rtol=1e-4)


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_a_point_makes_no_change_that_it_can_do_without(p):
    # One step of the whole feature flips the row, and the real ones are too weak to replace it.
    model, rows = ([3, 0.01, -0.02, 0], -2), pd.DataFrame([[1, 0.5, 0.5, 7]], columns=[*"abcd"])
    found = rerm.certified_radius(model, rows, [1], p, within=Integer("a"))
    assert_allclose([found.lower, found.upper], 1, rtol=2e-5)
    assert found.changes().to_numpy().tolist() == [[0, "a", 1, 0]]
    assert found.points.tolist() == [[0, 0.5, 0.5, 7]]


def test_a_misclassified_row_stays_and_a_safe_one_costs_infinitely_much():
    found = cheapest_change(
        ([1, 1, 0, 0], -1), [[0, 0, 0, 0], [5, 5, 0, 0]], [1, 1], priced, within=rerm.Ball(1, 1)
    )
    assert found.lower.tolist() == found.upper.tolist() == [0, np.inf]
    assert found.changes().empty


def test_a_feature_with_no_price_is_free_and_is_named():
    rows = pd.DataFrame([[1.0, 1.0]], columns=["priced", "forgotten"])
    with pytest.warns(rerm.DeclarationWarning, match=r"no cost.*'forgotten'"):
        found = cheapest_change(
            ([1, 1], 0), rows, [1], lambda z, x: cp.abs(z["priced"] - x["priced"])
        )
    assert found.lower[0] == 0
    assert found.upper[0] < 1e-12


def test_a_cost_below_zero_counts_as_zero():
    def rebate(z, x):
        return cp.sum(z - x)

    with pytest.warns(rerm.DeclarationWarning, match="no cost"):
        found = cheapest_change(
            ([1, 1], 0), [[1, 1], [-1, -1]], [1, -1], rebate, within=Bounds(-3, 3)
        )
    assert_allclose([found.lower, found.upper], [[0, 2], [0, 2]], rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        (lambda z, x: cp.norm1(z), f"Row 0: the cost <lambda> is {X[0].sum():.6g} at z = x"),
        (lambda z, x: cp.norm1(z - x) - 1, r"is -1 at z = x"),
        (lambda z, x: cp.abs(z - x), r"one number, not shape \(4,\)"),
        (lambda z, x: [cp.norm1(z - x) <= 1], "Constraints go in `within`"),
        (lambda z, x: 3.0, "one CVXPY expression"),
        (lambda z, x: -cp.norm1(z - x), "not convex"),
        (lambda z, x: cp.norm1(z - x - cp.Variable(4)), "variable of its own"),
        (lambda z, x, price: price * cp.norm1(z - x), "'price' with no value"),
        (rerm.Ball(1, 2), r"takes a function cost\(z, x\)"),
    ],
)
def test_what_is_no_cost_is_refused(cost, message):
    with pytest.raises(rerm.DeclarationError, match=message):
        cheapest_change(MODEL, X, Y, cost)


def test_listed_points_and_classes_have_their_own_costs():
    moves = np.random.default_rng(1).normal(size=(5, 4)) / 2
    is_wrong = np.array([MODEL.predict(X + move) != Y for move in moves])
    expected = np.where(is_wrong, (np.abs(moves) @ PRICES)[:, None], np.inf).min(axis=0)
    within = rerm.ByClass({Y[0]: rerm.PointSet(lambda x: x + moves)})
    found = cheapest_change(MODEL, X, Y, priced, within=within)
    expected[Y[0] != Y] = np.inf
    assert np.isfinite(expected).any()
    assert_allclose([found.lower, found.upper], [expected, expected])


def test_with_no_time_nothing_is_proven():
    assert not cheapest_change(MODEL, X, Y, priced, within=balanced, time_limit=0).lower.any()


def test_a_pickle_keeps_the_changes_and_says_what_it_lacks(tmp_path):
    found = cheapest_change(MODEL, X, Y, COSTS["euclidean"])
    copy = pickle.loads(pickle.dumps(found))
    pd.testing.assert_frame_equal(copy.changes(), found.changes())
    assert_array_equal([copy.lower, copy.upper], [found.lower, found.upper])
    with pytest.raises(rerm.InputError, match="Compute it again"):
        copy.save(tmp_path / "proof.npz")


@pytest.mark.parametrize("cost", [{"cost": lambda z, x: cp.norm1(z - x)}, {"p": 0}, {"p": 1}])
def test_a_vote_costs_no_less_than_a_duel_and_its_points_change_it(cost, tmp_path):
    model, rows, y = voters.svc(), voters.X, voters.Y
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=rows.shape[1])))
    is_wrong = np.array([model.predict(rows + move) != y for move in moves])
    sizes = np.abs(moves).sum(axis=1)
    expected = np.where(is_wrong, sizes[:, None], np.inf).min(axis=0)
    steps = voters.BOX & Integer(range(4))
    find = cheapest_change if "cost" in cost else rerm.certified_radius
    found = find(model, rows, y, **cost, within=steps)
    assert np.all((found.lower <= expected) & (expected <= found.upper))
    assert (found.lower < expected - 0.5).any()
    assert_allclose(found.upper, expected)
    assert_array_equal(model.predict(found.points) != y, np.isfinite(expected))
    found.save(path := tmp_path / "proof.npz")
    assert rerm.verify_certificate(path, model=model, X=rows, threat=steps, **cost).valid


@pytest.mark.parametrize(
    "cost",
    [
        lambda z, x: sum(cp.quad_over_lin(z[j] - x[j], z[j]) for j in range(3)),
        lambda z, x: cp.sum(cp.multiply(x, cp.inv_pos(z)) + z / x - 2),
        lambda z, x: cp.sum(cp.power(z / x, -2) + 2 * z / x - 3),
    ],
)
def test_a_point_outside_a_costs_domain_is_not_cheap(cost):
    w, x, z = np.array([1, 2, -0.5]), np.array([2.0, 1, 1]), cp.Variable(3)
    expected = cp.Problem(cp.Minimize(cost(z, x)), [w @ z <= 1]).solve(cp.CLARABEL)
    found = cheapest_change((w, -1), [x], [1], cost)
    assert found.lower[0] <= expected * (1 + 1e-6)
    assert_allclose(found.upper, expected, rtol=1e-4)
    assert (found.points > 0).all()


def test_a_move_whose_size_is_free_stops_near_the_boundary():
    found = rerm.certified_radius(([1, 1], -1), [[2, 2]], [1], 0, within=Bounds(-1e6, 1e6))
    assert found.upper[0] == 1
    assert -2 <= found.points.min() <= -1


def test_attacks_are_found_beside_the_pole_of_a_logarithm():
    rows = np.exp(np.random.default_rng(0).normal(size=(200, 1)))
    model = make_pipeline(FunctionTransformer(np.log), LogisticRegression())
    model.fit(rows, rows[:, 0] > 3)
    boundary, X = np.exp(-model[-1].intercept_ / model[-1].coef_[0]), np.array([[0.5], [2.5]])
    found = rerm.certified_radius(model, X, [False] * 2, 1, within=Bounds(0))
    assert_allclose(found.upper, boundary - X[:, 0], rtol=1e-4)
    assert rerm.certify_model(model, X, [False] * 2, rerm.Ball(4, 1) & Bounds(0)).attacked.all()


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        (
            lambda z, x: cp.abs((z - x)[["age", "months"]]) @ BY_NAME[["months", "age"]],
            "by position",
        ),
        (lambda z, x: cp.pos((z - x)["purpose"]) @ BY_NAME[loans.PURPOSES[::-1]], "by position"),
        (lambda z, x: (z["months"] - x["months"]) ** 1.5, "also requires e >= 0"),
    ],
)
def test_a_cost_that_is_likely_misread_warns(cost, message):
    rows, y = loans.loans()
    with pytest.raises(rerm.DeclarationWarning, match=message):
        cheapest_change(loans.scorecard(), rows, y, cost, within=loans.small_moves())


def test_a_series_in_the_order_of_its_selection_is_taken_as_it_is():
    rows, prices = pd.DataFrame({"a": [3.0], "b": [0.0]}), pd.Series({"b": 100.0, "a": 1.0})
    found = cheapest_change(
        ([1, 1], -1), rows, [1], lambda z, x: cp.abs((z - x)[prices.index]) @ prices
    )
    assert_allclose(found.lower, 2)
    with pytest.raises(rerm.DeclarationError, match="pandas cannot multiply"):
        cheapest_change(([1, 1], -1), rows, [1], lambda z, x: prices @ cp.abs(z - x))
