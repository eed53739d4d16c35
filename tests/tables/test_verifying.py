"""Claims, radii and saved certificates about tables."""

import copy
import json

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import rerm
from tests.tables.loans import (
    PURPOSES,
    allowed_points,
    loans,
    scorecard,
    small_moves,
    with_unknown_level,
)

X, y = loans(24)
X = with_unknown_level(X)
BUDGETS = np.linspace(0, 8, len(X))


def effort(z, x, budget):
    return [cp.abs(z["age"] - x["age"]) + cp.abs(z["months"] - x["months"]) <= budget]


def threat():
    return rerm.Only(["age", "purpose", "months"]) & effort


def test_claims_are_judged_as_the_pipeline_would():
    model, points = scorecard(), list(allowed_points(X))
    holds = np.all([model.predict(Z) == y for Z in points], axis=0)
    found = rerm.verify_claims(model, X, y, small_moves(), robust=np.ones(len(X), bool))
    assert_array_equal([found.confirmed, found.refuted], [holds, ~holds])
    assert found.counterexamples[holds].isna().all(axis=None)
    assert (model.predict(found.counterexamples[~holds]) != y[~holds]).all()
    again = rerm.verify_claims(model, X, y, small_moves(), adversarial=found.counterexamples)
    assert_array_equal([again.confirmed, again.refuted], [~holds, np.zeros(len(X), bool)])
    for Z in points[::23]:
        found = rerm.verify_claims(model, X, y, small_moves(), adversarial=Z.iloc[:, ::-1])
        assert_array_equal([found.confirmed, ~found.refuted], [model.predict(Z) != y] * 2)


@pytest.mark.parametrize(
    "edit",
    [{"age": 99}, {"purpose": "ship"}, {"amount": 1.0}, {"months": np.nan}, {"branch": "east"}],
    ids=str,
)
def test_a_claimed_attack_outside_the_set_is_refuted(edit):
    found = rerm.verify_claims(scorecard(), X, y, small_moves(), adversarial=X.assign(**edit))
    assert {text.split(" by ")[0] for text in found.reason} == {"the point is outside the set"}
    assert found.refuted.all()


def test_radii_are_those_of_trying_every_point():
    model, expected = scorecard(), np.full(len(X), np.inf)
    for years in range(-12, 13):
        for purpose in [None, *PURPOSES]:
            switches = X.purpose.notna() & (X.purpose != purpose) & (purpose is not None)
            Z = X.assign(age=X.age + years, purpose=X.purpose.mask(switches, purpose))
            distance = np.where(model.predict(Z) != y, abs(years) + switches.to_numpy(), np.inf)
            expected = np.minimum(expected, distance)
    within = rerm.Only(["age", "purpose"]) & rerm.Integer("age")
    within &= lambda z, x: cp.abs(z["age"] - x["age"]) <= 12
    found = rerm.certified_radius(model, X, y, 1, within=within)
    assert_allclose([found.lower, found.upper], [expected, expected], rtol=1e-3)
    assert_array_equal(model.predict(found.points) != y, np.isfinite(expected))
    claims = rerm.verify_radii(model, X, y, 2.5, 1, within=within)
    assert_array_equal([claims.confirmed, claims.refuted], [expected > 2.5, expected < 2.5])
    assert_frame_equal(
        claims.counterexamples[claims.refuted], found.points[claims.refuted], check_dtype=False
    )


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    found = rerm.certify_model(scorecard(), X, y, threat(), row_data={"budget": BUDGETS})
    assert 0 < found.robust.sum() == len(X) - found.attacked.sum() < len(X)
    found.save(path := tmp_path_factory.mktemp("tables") / "proof.npz")
    return path


@pytest.mark.parametrize(
    "names", ["model X y threat row_data", "model X", "threat", "row_data", "y"]
)
def test_a_saved_certificate_matches_its_job(path, names):
    job = {"model": scorecard(), "X": X, "y": y, "threat": threat()}
    job["row_data"] = {"budget": BUDGETS}
    assert rerm.verify_certificate(path, **{name: job[name] for name in names.split()}).valid


def other_model(edit):
    edit(model := copy.deepcopy(scorecard()))
    return model


def move_an_edge(model):
    model[0].transformers_[0][1].bin_edges_[0][1] += 0.01


def change_a_weight(model):
    model[-1].coef_[0, 5] += 1e-6


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda: {"model": other_model(move_an_edge)}, "other curves"),
        (lambda: {"model": other_model(change_a_weight)}, "other weights"),
        (lambda: {"X": X.assign(months=X.months + (X.index == "loan 9"))}, "first in row 9"),
        (lambda: {"X": X.replace("boat", "car")}, "other columns, levels or missing cells"),
        (lambda: {"X": X.replace("school", "tv")}, "X differs"),
        (lambda: {"X": X[1:]}, "X has 23 rows"),
        (lambda: {"X": X.iloc[:, ::-1]}, "does not fit"),
        (lambda: {"row_data": {"budget": BUDGETS[::-1]}}, "row_data['budget'] differs"),
        (lambda: {"row_data": {"effort": BUDGETS}}, "has the entries"),
        (
            lambda: {
                "threat": rerm.Only(["age", "months"]) & effort,
                "row_data": {"budget": BUDGETS},
            },
            "The threat",
        ),
    ],
)
def test_another_job_does_not_match(path, changed, message):
    found = rerm.verify_certificate(path, **{"model": scorecard(), "X": X} | changed())
    assert message in found.failures[0]


def test_the_model_and_the_table_need_each_other(path):
    with pytest.raises(rerm.InputError, match="pass X as well"):
        rerm.verify_certificate(path, model=scorecard())
    with pytest.raises(rerm.InputError, match="pass the model as well"):
        rerm.verify_certificate(path, X=X)


def test_a_model_of_numbers_needs_no_table(tmp_path):
    def ball(z, x, radius):
        return cp.norm(z - x) <= radius

    found = rerm.certify_model(([1, 1], 0), np.eye(2), [1, 1], ball, row_data={"radius": [0, 1]})
    found.save(path := tmp_path / "proof.npz")
    assert rerm.verify_certificate(path, model=([1, 1], 0), threat=ball).valid
    assert not rerm.verify_certificate(path, model=([1, 2], 0)).valid


@pytest.mark.parametrize(
    "damage",
    [
        {"columns": []},
        {"columns": [[None, None, 0]] * 5},
        {"names": ["age"]},
        {"row_data": {"budget": [10**6]}},
        {"row_data": {"budget": "a"}},
        {"not_additive": [[99, "step"]]},
        {"extra": 1},
    ],
    ids=str,
)
def test_a_damaged_layout_is_refused(path, tmp_path, damage):
    arrays = dict(np.load(path))
    header = json.loads(str(arrays["header"]))
    header["layout"] |= damage
    np.savez(tmp_path / "damaged.npz", **arrays | {"header": np.array(json.dumps(header))})
    with pytest.raises(rerm.FormatError, match="layout"):
        rerm.verify_certificate(tmp_path / "damaged.npz")
