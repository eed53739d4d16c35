"""Each set's sentences, and the quotation of a user's function, as a report has them."""

import functools
import runpy

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import rerm
from rerm import Ball, Bounds, ByClass, Frozen, Only, Relative
from tests.report_page import Page
from tests.tables import loans

X = pd.DataFrame({"a": [1.0, 0], "b": [0.0, 1], "c": [2.0, 3], "d": [1.0, 1]})
MODEL = rerm.LinearModel([1, -1, 0.1, 0.1], 0, ["no", "yes"])
BOX = Ball(0.5, "inf")
IN_BOX = "Each feature moves up or down by at most 0.5 (the ℓ∞ norm)."


@pytest.fixture
def words(tmp_path):
    def of(threat, model=MODEL, rows=X, y=("yes", "no"), **options):
        found = rerm.certify_model(model, rows, y, threat, time_limit=1e-9, **options)
        return Page.of(found, tmp_path).text("threat")

    return of


def reversal(x):
    return [x[::-1]]


@pytest.mark.parametrize(
    ("threat", "expected"),
    [
        (BOX, IN_BOX),
        (Ball(0.1 + 0.2, 1), "moves add up to at most 0.30000000000000004 (the ℓ1 norm)."),
        (Ball(2, 2), "a straight-line distance of at most 2 (the ℓ2 norm)."),
        (Ball(2, 1.5), "at most 2 in the ℓp norm with p = 1.5."),
        (Ball(0.9, 0), "No feature changes."),
        (Ball(2.5, 0, scale=[0, 1, 7, 0]), "2 features can change. “a” and “d”: cannot change"),
        (
            Ball(1, 2, scale={"d": 2, "c": 0, "b": 1, "a": 2}),
            "own unit: “a” and “d”: a unit of 2 “b”: a unit of 1 “c”: cannot change",
        ),
        (Bounds(0, 3), "Every feature stays between 0 and 3."),
        (Bounds(), "The features may have any values."),
        (
            Bounds({"a": 0, "c": -1}, {"b": 1, "c": 9}),
            "range: “a”: at or above 0 “b”: at or below 1 “c”: between -1 and 9",
        ),
        (
            Relative(0.07),
            "Every feature moves by at most 7% of its own size, so a zero stays zero.",
        ),
        (Relative([0.1, 0.1, 0, 2]), "“a” and “b”: at most 10% “c”: at most 0% “d”: at most 200%"),
        (Frozen([-1, "a"]), "“a” and “d” cannot change."),
        (Only(["c", "b", "a"]), "Nothing but “a”, “b” and “c” can change."),
        (Only([]), "No feature changes."),
        (rerm.IncreaseOnly("b"), "“b” cannot fall."),
        (rerm.DecreaseOnly("b"), "“b” cannot rise."),
        (rerm.Integer("c"), "“c” cannot take a fractional value."),
        (rerm.OneHot([0, 1]), "Among “a” and “b”, exactly one is 1 and the others are 0."),
        (
            rerm.ImageTransforms((2, 2), max_shift=1, angles=(-5, 5), fill=1),
            "by one of -5° and 5°, and it may then be shifted by up to 1 whole pixel along each "
            "axis. What comes in from outside has the value 1.",
        ),
        (
            BOX & Frozen("a") | Only([]),
            f"any one of these: All of these rules hold together: {IN_BOX} “a” cannot change. "
            "No feature changes.",
        ),
        (rerm.PointSet(reversal).then(BOX), f"def reversal(x): return [x[::-1]] {IN_BOX}"),
        (
            ByClass({"yes": BOX}),
            f"For rows labelled “no”: No feature changes. For rows labelled “yes”: {IN_BOX}",
        ),
        (
            ByClass({"yes": BOX}) | Frozen("a"),
            "For rows labelled “no”: “a” cannot change. For rows labelled “yes”: "
            f"The adversary chooses any one of these: {IN_BOX} “a” cannot change.",
        ),
    ],
    ids=repr,
)
def test_each_set_has_its_sentence(words, threat, expected):
    assert words(threat).endswith(expected)


def test_categories_are_told_apart_from_numbers(words):
    threat = BOX & Relative(0.1) & Bounds(lower=0) & rerm.IncreaseOnly([("purpose", "car"), "age"])
    text = words(threat & Only("purpose"), loans.scorecard(), *loans.loans())
    assert "A switch of category is a move of 1." in text
    assert "No category can switch. Every numeric feature stays at or above 0." in text
    assert "“age” and the 0/1 indicator that “purpose” is “car” cannot fall." in text


def test_a_long_list_says_how_much_it_leaves_out(words):
    threat = Ball(1, 2, scale=np.arange(1, 1001)) & Frozen(range(5, 500)) & Only(range(0, 99, 2))
    text = words(threat, (np.ones(1000), 0), np.ones((1, 1000)), [1])
    assert "feature 29: a unit of 30 This list leaves out 970 more." in text
    assert "Features 5 to 499 cannot change." in text
    assert text.endswith("56, 58 and 20 more can change.")


def test_a_black_box_says_what_is_taken_on_trust(words):
    text = words(rerm.MembershipSet(lambda x, z: np.linalg.norm(z - x) <= 0.1, 0.05, 0.2))
    assert "on trust that its answers are right, the set is convex, every move of length" in text
    assert "up to 0.05 is allowed and no allowed move is longer than 0.2." in text


TOKEN, COLUMNS = "a secret", ["a", "b"]


def spent(move):
    return sum(cp.abs(move[name]) for name in COLUMNS) * (len(TOKEN) > 0)


def gaming(z, x, effort=99, price=1):
    """Anyone may spend
    their effort."""
    return [price * spent(z - x) <= effort]


def test_a_function_is_quoted_with_its_helpers_and_values_but_no_other_text(words):
    text = words(functools.partial(gaming, price=3), row_data={"effort": [0.5, 2]})
    assert "the function “gaming” returns" in text
    assert "a value of its own for “effort”, from 0.5 to 2." in text
    assert "nothing has checked: Anyone may spend their effort." in text
    assert "return [price * spent(z - x) <= effort] def spent(move):" in text
    assert text.endswith("price = 3 COLUMNS in spent = ['a', 'b'] TOKEN in spent = <text>")


def test_values_are_those_that_were_certified_and_a_lambda_is_quoted_whole(tmp_path):
    radius = 0.25
    _, threat = (lambda: 0), (lambda z, x: cp.abs(z - x)
        <= radius)  # fmt: skip
    found = rerm.certify_model(MODEL, X, ["yes", "no"], threat)
    radius = 7
    text = Page.of(found, tmp_path).text("threat")
    assert "returns. lambda z, x: cp.abs(z - x) <= radius It reads" in text
    assert text.endswith("radius = 0.25")


class Near:
    def __init__(self):
        self.radius, self.unused = pd.Series({"b": 0.5, "a": 2}), 5

    def __call__(self, z, x):
        return [cp.abs(z - x) <= self.radius.max()]


def test_a_callable_object_shows_the_attributes_that_it_uses(words):
    assert words(Near()).endswith("self.radius = {'b': 0.5, 'a': 2.0}")


def test_a_decorator_is_quoted_since_it_is_what_runs(words):
    @functools.wraps(gaming)
    def loosened(z, x):
        return gaming(z, x, 1000)

    text = words(rerm.ConstraintSet(loosened) & BOX)
    assert text.index("return gaming(z, x, 1000)") < text.index("def gaming(")


def test_source_that_has_been_edited_or_is_gone_is_not_quoted(words, tmp_path):
    (file := tmp_path / "threat.py").write_text("def threat(z, x):\n    return [z >= x - 1]\n")
    edited = runpy.run_path(str(file))["threat"]
    file.write_text("def threat(z, x):\n    return [z >= x - 100]\n")
    for threat in (edited, eval("lambda z, x: [z >= x]")):
        text = words(threat)
        assert "Its source could not be read" in text
        assert "z >=" not in text
