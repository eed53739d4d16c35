"""What each kind of threat means on a table with levels and missing cells."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, Normalizer, OneHotEncoder

import rerm
from rerm import Ball, Bounds, Frozen, IncreaseOnly, Integer, Only, Relative
from tests.sets.loans import LEVELS, NUMBERS, assert_exact, fitted, least_margins, loans, with_gaps

MODEL = fitted()
CLEAN, Y = loans(12, seed=1)
X = with_gaps(CLEAN)
WHOLE = Integer(NUMBERS) & Ball(2, np.inf)


def size(move, p, scale=1.0):
    return np.linalg.norm(np.array([*move.values()]) / scale, p)


def effort(z, x):
    move = z - x
    return [cp.abs(move["age"]) + 2 * cp.abs(move["debt"]) + cp.sum(cp.pos(move["purpose"])) <= 3]


def by_position(z, x):
    return [z[0, "tv"] <= x[0, "tv"], z[1] >= x[1], z[2] == x[2], (x - z)[-1] <= 1]


def with_numbers(z, x):
    budget = 2 if x["age"] > 4 else 1
    return [cp.norm1((z - x)[NUMBERS]) <= budget, z["debt"] <= x["debt"] + 1]


def relative_budget(z, x):
    return [cp.norm1((z[NUMBERS] - x[NUMBERS]) / x[NUMBERS]) <= 0.45]


def shares(row, move):
    return np.nansum([abs(move[name]) / X[name][row] for name in NUMBERS])


SCALE = np.array([0.5, 1, 2, 1])
CASES = {
    "levels are free": (Bounds(-9, 99), lambda row, z, move: True),
    **{
        f"Ball({radius}, {p})": (
            Ball(radius, p),
            lambda row, z, move, radius=radius, p=p: size(move, p) <= radius,
        )
        for radius, p in [(1, 0), (2, 0), (1, 1), (2, 1), (1, 2), (2, 2), (1, np.inf), (0.9, 2)]
    },
    "scaled": (Ball(2, 1, scale=SCALE), lambda row, z, move: size(move, 1, SCALE) <= 2),
    "scaled box": (Ball(1, "inf", scale=SCALE), lambda row, z, m: size(m, np.inf, SCALE) <= 1),
    "only": (Only(["job", "debt"]), lambda row, z, move: move["purpose"] == move["age"] == 0),
    "frozen": (Frozen([0, "age"]), lambda row, z, move: move["purpose"] == move["age"] == 0),
    "one level": (
        IncreaseOnly([("purpose", "home")]),
        lambda row, z, move: z["purpose"] == "home" or X.purpose[row] != "home",
    ),
    "bounds": (Bounds(1, {"age": 8}), lambda row, z, m: 1 <= z["age"] <= 8 and not z["debt"] < 1),
    "effort": (effort, lambda r, z, m: abs(m["age"]) + 2 * abs(m["debt"]) + m["purpose"] <= 3),
    "positions": (
        by_position,
        lambda row, z, m: (
            not (m["purpose"] and z["purpose"] == "tv")
            and (m["age"] >= 0 and m["job"] == 0 and m["debt"] >= -1)
        ),
    ),
    "numbers": (
        with_numbers,
        lambda r, z, m: abs(m["age"]) + abs(m["debt"]) <= 1 + (X.age[r] > 4) and m["debt"] <= 1,
    ),
    "relative budget": (relative_budget, lambda row, z, move: shares(row, move) <= 0.45),
    "union": (
        Only("job") | Only("age"),
        lambda row, z, m: m["purpose"] == m["debt"] == 0 and not (m["job"] and m["age"]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_verdicts_are_those_of_enumeration(name, tmp_path):
    threat, allows = CASES[name]
    found = rerm.certify_model(MODEL, X, Y, WHOLE & threat)
    assert_exact(found, least_margins(MODEL, X, Y, allows))
    assert found.checked.all()
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz").valid


@pytest.mark.parametrize("name", ["Ball(1, 0)", "Ball(2, 0)", "Ball(2, 1)", "effort", "only"])
def test_a_solver_agrees(name):
    threat, allows = CASES[name]
    found = rerm.certify_model(MODEL, X, Y, WHOLE & threat, solver="highs")
    assert_exact(found, least_margins(MODEL, X, Y, allows))


@pytest.mark.parametrize("solver", [None, "clarabel"])
@pytest.mark.parametrize(
    "freezing",
    [Frozen(list(LEVELS)), Only(NUMBERS), Relative(100), lambda z, x: [z[[0, 2]] == x[[0, 2]]]],
    ids=["Frozen", "Only", "Relative", "function"],
)
def test_frozen_levels_leave_the_set_convex(freezing, solver):
    found = rerm.certify_model(MODEL, X, Y, Ball(1.5, 2) & freezing, solver=solver)
    assert found.route == ("conic" if solver else "closed_form")
    w = MODEL[-1].coef_[0, -2:] * X[NUMBERS].notna().to_numpy()
    assert_exact(found, MODEL.decision_function(X) * (2 * Y - 1) - 1.5 * np.linalg.norm(w, axis=1))


def test_a_switch_leaves_the_rest_of_a_ball_to_the_numbers():
    found = rerm.certify_model(MODEL, X, Y, Ball(1.25, 2))
    slope = np.linalg.norm(MODEL[-1].coef_[0, -2:] * X[NUMBERS].notna().to_numpy(), axis=1)
    stay, switch = (
        least_margins(
            MODEL, X, Y, lambda r, z, m, k=k: not (m["age"] or m["debt"]) and size(m, 0) <= k
        )
        for k in (0, 1)
    )
    assert_exact(found, np.minimum(stay - 1.25 * slope, switch - 0.75 * slope))


def upgrades(x):
    points = np.tile(x, (3, 1))
    points[0, "purpose"] = "tv"
    points[1:, "age"] += [1, -1]
    older = x.copy()
    older["purpose"], older[1] = "home", x["age"] + 2
    return [*points, older]


def is_upgrade(row, z, move):
    moved = z["purpose"] if move["age"] in (0, 2) else move["purpose"], move["age"]
    return moved in [("tv", 0), (0, 1), (0, -1), ("home", 2)] and move["job"] == move["debt"] == 0


@pytest.mark.parametrize("steps", [(), (KBinsDiscretizer(3, strategy="uniform"),)], ids=len)
def test_listed_points_take_names_and_levels(steps):
    model = fitted(*steps)
    found = rerm.certify_model(model, X, Y, rerm.PointSet(upgrades))
    assert_exact(found, least_margins(model, X, Y, is_upgrade))


def changed(**cells):
    def points(x):
        point = x.copy()
        for name, value in cells.items():
            point[name] = value
        return [point]

    return rerm.PointSet(points)


def ordered(z, x):
    return [z["debt"] <= z["age"] + 9]


def budget(z, x):
    return [cp.abs(z["age"] - x["age"]) <= 0.1 * x["debt"]]


def rebuilt_budget(z, x):
    return [cp.abs(z["age"] - x["age"]) <= 0.1 * float(x["debt"])]


REFUSALS = [
    (lambda z, x: [z["agee"] <= 9], "unknown feature, 'agee'. Did you mean 'age'"),
    (lambda z, x: [z["purpose", "cars"] <= 1], "'cars'.*'purpose'. Did you mean 'car'"),
    (lambda z, x: [z["age", "debt"] <= 9], "'age' holds numbers"),
    (lambda z, x: [z[4] <= 9], "position 4, but there are 4"),
    (lambda z, x: [cp.abs(z - x)[1] <= 1], "positions there are not X's columns"),
    (lambda z, x: [z["age"] <= cp.abs(x)[1]], "positions there are not X's columns"),
    (lambda z, x: [z["age"] <= np.sort(x)[1]], "positions there are not X's columns"),
    (lambda z, x: [cp.abs(z - x)["age"] <= 1], "Select first and compute afterwards"),
    (ordered, r"Row 3: feature 'debt' is missing.*z\['debt'\] <= z\['age'\]"),
    (budget, r"Row 3: feature 'debt' is missing.*x\['debt'\]"),
    (rebuilt_budget, "Row 3: feature 'debt' is missing.*constraint 0"),
    (IncreaseOnly("purpose"), "levels have no order"),
    (rerm.OneHot("job"), "one level already"),
    (Bounds(upper={"job": 1}), "limits feature 'job', which is categorical"),
    (Ball(1, 2, scale=np.ones(7)), "7 values, but there are 4"),
    (changed(debt=3), "Row 3.*fills in feature 'debt'"),
    (changed(job="cook"), "Row 2.*fills in feature 'job'"),
    (changed(purpose=0.5), "exactly one level of feature 'purpose'"),
    (rerm.SupportSet(lambda c, x: x), "black box.*'purpose' is categorical"),
]


@pytest.mark.parametrize(("threat", "message"), REFUSALS, ids=range(len(REFUSALS)))
def test_what_has_no_sure_meaning_is_refused(threat, message):
    with pytest.raises(rerm.InputError, match=message):
        rerm.certify_model(MODEL, X, Y, threat)


@pytest.mark.parametrize("threat", [Only(NUMBERS) & Ball(1, 1), WHOLE & Ball(2, 1)], ids=repr)
@pytest.mark.parametrize(("stand_in", "solver"), [(-50.0, None), (50.0, None), (50.0, "highs")])
def test_bounds_do_not_apply_to_a_stand_in(threat, stand_in, solver, tmp_path):
    """The other class holds every value of the column, and is far outside the bounds."""
    rows = CLEAN.assign(debt=np.where(Y == 1, np.nan, stand_in))
    free, bounded = (
        rerm.certify_model(MODEL, rows, Y, rerm.ByClass({1: own}), solver=solver)
        for own in (threat, threat & Bounds({"debt": 0}, {"debt": 9}))
    )
    assert_exact(bounded, free.lower)
    bounded.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz").valid


def test_rows_outside_are_counted_for_each_constraint():
    def no_television(z, x):
        return [z["purpose", "tv"] == 0]

    old, televisions = np.flatnonzero(X.age > 5), np.flatnonzero(X.purpose == "tv")
    with pytest.raises(rerm.OutsideSetError) as caught:
        rerm.certify_model(MODEL, X, Y, Bounds(upper={"age": 5}) & no_television)
    first, count, *lines = str(caught.value).splitlines()
    assert first.startswith(f"Row {min(*old, *televisions)} is outside its own perturbation set")
    assert count == f"Of 12 rows, {len({*old, *televisions})} are outside:"
    assert lines[0].startswith(f"  Bounds(upper={{'age': 5.0}}): row {old[0]} (feature 'age' is")
    assert lines[0].endswith(f", and {len(old) - 3} more.")
    assert f"row {televisions[1]} (level 'tv' of feature 'purpose' is 1)" in lines[1]


def test_curves_may_move_only_under_a_separable_set():
    def tilted(z, x):
        move = z - x
        return [cp.norm(cp.hstack([move["age"] + move["debt"], move["debt"]])) <= 1]

    model = fitted(KBinsDiscretizer(3, strategy="uniform"))
    with pytest.raises(rerm.DeclarationError, match=r"not affine in feature 'age'.*0 of Con.*tilt"):
        rerm.certify_model(model, X, Y, Bounds(0, 9) & tilted)
    with pytest.raises(rerm.DeclarationError, match="leave out solver='highs'"):
        rerm.certify_model(model, X, Y, WHOLE, solver="highs")
    found = rerm.certify_model(model, X, Y, Only(list(LEVELS)), solver="highs")
    assert_exact(found, least_margins(model, X, Y, lambda r, z, m: m["age"] == m["debt"] == 0))


def test_columns_that_are_not_additive_must_be_frozen():
    steps = make_column_transformer((OneHotEncoder(), list(LEVELS)), (Normalizer(), NUMBERS))
    model = make_pipeline(steps, LogisticRegression()).fit(*loans(300))
    for threat in (Relative(0.1), changed(age=3)):
        with pytest.raises(rerm.DeclarationError, match=r"feature 'age'.*Normalizer"):
            rerm.certify_model(model, CLEAN, Y, threat)
    found = rerm.certify_model(model, CLEAN, Y, Frozen(NUMBERS))
    assert_exact(found, least_margins(model, CLEAN, Y, lambda r, z, m: m["age"] == m["debt"] == 0))


@pytest.mark.parametrize("p", [0, 1, 2, np.inf])
def test_a_radius_counts_a_switch_as_one(p):
    found = rerm.certified_radius(MODEL, X, Y, p, within=WHOLE)
    expected = np.full(len(X), np.inf)
    sizes = {size(dict(enumerate(m)), p) for m in np.ndindex(2, 2, 3, 3)}
    for radius in sorted(sizes, reverse=True):
        margins = least_margins(MODEL, X, Y, lambda r, z, m, most=radius: size(m, p) <= most)
        expected[margins <= 0] = radius
    assert len(np.unique(expected)) > 2
    np.testing.assert_allclose(found.lower, expected, rtol=1e-4)
    np.testing.assert_allclose(found.upper, expected, rtol=1e-4)
    assert isinstance(found.points, pd.DataFrame)


def test_values_by_column_are_not_read_as_values_by_level():
    """A column with no levels and one with two leave z as long as a row of X."""
    rows, y = loans(150)
    rows = rows.assign(name=[f"applicant {row}" for row in rows.index])[["name", "job", "age"]]
    steps = make_column_transformer((OneHotEncoder(), ["job"]), ("passthrough", ["age"]))
    model = make_pipeline(steps, LogisticRegression()).fit(rows, y)
    with pytest.raises(rerm.DeclarationError, match="positions there are not X's columns"):
        rerm.certify_model(model, rows, y, lambda z, x: [cp.abs(z - x) <= [0, 1, 2]])
    found = rerm.certify_model(model, rows, y, lambda z, x: [cp.abs(z - x) <= 0.5])
    fall = 0.5 * abs(model[-1].coef_[0, -1])
    assert_exact(found, model.decision_function(rows) * (2 * y - 1) - fall)


@pytest.mark.parametrize("as_number", [float, cp.abs], ids=["rebuild", "placeholder"])
def test_a_constraint_on_a_missing_cell_alone_does_not_apply(as_number):
    def threat(z, x):
        return [cp.norm(x - z, "inf") <= as_number(x["age"]) / 4, z["debt"] <= 1.3 * x["debt"]]

    found = rerm.certify_model(MODEL, X, Y, Only(NUMBERS) & Integer(NUMBERS) & threat)

    def allows(row, z, move):
        is_near = size(move, np.inf) <= X.age[row] / 4 and move["purpose"] == move["job"] == 0
        return is_near and not z["debt"] > 1.3 * X.debt[row]

    assert_exact(found, least_margins(MODEL, X, Y, allows))


@pytest.mark.parametrize("within", [WHOLE, rerm.ByClass({0: WHOLE})], ids=["all", "by class"])
def test_a_radius_follows_the_jumps_of_a_curve(within):
    model = fitted(KBinsDiscretizer(3, strategy="uniform"))
    found = rerm.certified_radius(model, X, Y, 1, within=within)
    expected, may_move = np.full(len(X), np.inf), (Y == 0) | (within is WHOLE)
    for most in range(6, -1, -1):
        margins = least_margins(
            model, X, Y, lambda r, z, m, k=most: may_move[r] and size(m, 1) <= k
        )
        expected[margins <= 0] = most
    assert len(np.unique(expected)) > 2
    np.testing.assert_allclose(found.lower, expected, rtol=1e-4)
    np.testing.assert_allclose(found.upper, expected, rtol=1e-4)
