"""statsmodels' results that were fitted with a formula, by either of its engines."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm

sm = pytest.importorskip("statsmodels.api")
smf = pytest.importorskip("statsmodels.formula.api")

random = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "note": "anything",
        "income": random.uniform(1, 3, 60),
        "job": random.choice(["none", "part", "full"], 60),
        "age": random.uniform(2, 6, 60),
        "rank": random.integers(1, 4, 60),
        "owns": random.uniform(size=60) < 0.5,
    }
)
DATA["y"] = 1 * (DATA["income"] + (DATA["job"] == "full") + random.normal(size=60) > 2.3)
DATA["answer"] = np.where(DATA["y"], "yes", "no")
MOVES = rerm.Only(["income", "job"]) & (
    lambda z, x: [z["income"] - x["income"] <= 0.25, x["income"] - z["income"] <= 0.25]
)


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    pytest.importorskip(request.param)
    options = getattr(pytest.importorskip("statsmodels.formula"), "options", None)
    if options is not None:
        monkeypatch.setattr(options, "formula_engine", request.param)
    elif request.param != "patsy":
        pytest.skip("this statsmodels has only patsy")


def reached(result):
    """Return the result's own predictions on a grid over `MOVES`."""
    grid = itertools.product(np.linspace(-0.25, 0.25, 11), ["none", "part", "full"])
    rows = [DATA.assign(income=DATA["income"] + step, job=job) for step, job in grid]
    found = np.asarray(result.predict(pd.concat(rows, ignore_index=True)))
    return found.reshape(len(rows), 60, *found.shape[1:])


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize(
    "terms",
    [
        "age + income",
        "0 + job + income + owns",
        "C(job, Sum) + C(rank) + I(income / 10)",
        "np.log(age) + np.log(income + 1) + I(income ** 2) + job",
        "income + job + age * C(rank) + I(owns * age**2) + center(age):I(age / 2)",
    ],
)
def test_bounds_are_those_of_the_results_own_predictions(terms):
    result = smf.ols(f"y ~ {terms}", DATA).fit()
    found, expected = rerm.prediction_bounds(result, DATA, MOVES), reached(result)
    assert (found.lower <= expected).all()
    assert (expected <= found.upper).all()
    assert_allclose([found.lower, found.upper], [expected.min(0), expected.max(0)], atol=1e-3)


@pytest.mark.usefixtures("engine")
def test_a_response_of_text_predicts_its_first_level():
    result = smf.glm("answer ~ income + job", DATA, family=sm.families.Binomial()).fit()
    found = rerm.certify_model(result, DATA, DATA["answer"], MOVES)
    expected = ((reached(result) > 0.5) == (DATA["answer"] == "no").to_numpy()).all(axis=0)
    assert expected.any()
    assert_array_equal([found.robust, found.attacked], [expected, ~expected])
    assert list(found.adversarial) == list(DATA)
    assert set(found.changes()["feature"]) == {"income", "job"}
    result.remove_data()
    assert_array_equal(rerm.certify_model(result, DATA, DATA["answer"], MOVES).robust, expected)


def test_mnlogit_with_a_proof_and_a_file(tmp_path):
    result = smf.mnlogit("rank ~ np.sqrt(income) + job", DATA).fit(disp=0)
    y = 1 + result.predict(DATA).to_numpy().argmax(axis=1)
    threat = MOVES & rerm.Frozen("job")
    found = rerm.certify_model(result, DATA, y, threat)
    ends = [result.predict(DATA.assign(income=DATA["income"] + step)) for step in (-0.25, 0.25)]
    assert_array_equal(found.robust, (1 + np.argmax(ends, axis=2) == y).all(axis=0))
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", model=result, X=DATA, y=y, threat=threat)
    assert_array_equal(rerm.AdditiveModel(result).predict(DATA), y)
    rerm.AdditiveModel(result).save(tmp_path / "model.json")
    assert_array_equal(rerm.load_model(tmp_path / "model.json").predict(DATA[["job", "income"]]), y)


def test_the_design_matrix_is_taken_only_if_it_holds_the_columns_themselves():
    result, threat = smf.logit("y ~ age + income", DATA).fit(disp=0), rerm.Ball(0.1, np.inf)
    design, sign = result.model.exog, 2 * DATA["y"] - 1
    expected = sign * (design @ result.params) - 0.1 * abs(result.params[1:]).sum()
    for rows in (design, design[:, 1:], pd.DataFrame(design, columns=result.params.index)):
        assert_allclose(rerm.certify_model(result, rows, DATA["y"], threat).lower, expected)
    result = smf.logit("y ~ np.log(age)", DATA).fit(disp=0)
    with pytest.raises(rerm.InputError, match="X must be a DataFrame"):
        rerm.certify_model(result, result.model.exog, DATA["y"], threat)


SCALE = 3.0


@pytest.mark.parametrize(
    ("terms", "rows", "message"),
    [
        ("income * job", DATA, "may move .* because of the term income:job"),
        ("job + np.exp(income)", DATA, r"because of the term np\.exp"),
        ("income + I(age - age.mean())", DATA, "other values when it is passed with other rows"),
        ("I(income / SCALE)", DATA, "'SCALE', which is not a column"),
        ("income + age", DATA.drop(columns="age"), "reads the column 'age', and X has 0"),
        ("income + job", DATA.assign(job="boss"), "'boss' in row 0"),
        ("income + age", DATA.assign(age=np.nan), "NaN in row 0"),
        ("income + I(rank ** 2)", DATA.assign(rank=np.int8(100)), "float64"),
    ],
)
def test_what_cannot_be_read_exactly_is_refused(terms, rows, message):
    result = smf.logit(f"y ~ {terms}", DATA).fit(disp=0)
    with pytest.raises(rerm.InputError, match=message):
        rerm.certify_model(result, rows, DATA["y"], MOVES)
