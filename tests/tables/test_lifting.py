"""Verdicts on tables, against the pipeline's own answers."""

import cvxpy as cp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

import rerm
from tests.tables.loans import (
    allowed_points,
    columns,
    loans,
    margins,
    scorecard,
    small_moves,
    with_unknown_level,
)
from tests.versions import logistic

NO_MOVE = rerm.Ball(0, np.inf)
CONTAINERS = {
    "pandas": lambda X: X,
    "category": lambda X: X.astype({"purpose": "category", "branch": "category"}),
    "objects": lambda X: X.to_numpy(),
    "polars": pl.from_pandas,
    "arrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "dask": lambda X: dd.from_pandas(X.reset_index(drop=True), npartitions=3),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_verdicts_are_those_of_trying_every_point(container):
    X, y = loans()
    X, model = with_unknown_level(X), scorecard()
    if container in ("polars", "arrow", "dask"):  # their missing text is not the imputer's NaN
        X = X.fillna({"purpose": "tv"})
    least = np.min([margins(model, Z, y) for Z in allowed_points(X)], axis=0)
    found = rerm.certify_model(model, CONTAINERS[container](X), y, small_moves())
    assert 0 < found.robust.sum() < (margins(model, X, y) > 0).sum()
    assert_array_equal(found.robust, least > 0)
    assert_array_equal(found.attacked, least <= 0)
    assert_allclose([found.lower, found.upper], [least, least], atol=1e-6)


def test_several_classes():
    X, _ = loans()
    y = np.array(["a", "b", "c"])[(X.age.to_numpy() - 20) // 14]
    model = make_pipeline(columns(), logistic(C=10, max_iter=1000)).fit(X, y)
    holds = np.all([model.predict(Z) == y for Z in allowed_points(X)], axis=0)
    found = rerm.certify_model(model, X, y, small_moves())
    assert 0 < holds.sum() < len(X)
    assert_array_equal([found.robust, found.attacked], [holds, ~holds])


def test_a_regressors_range_and_the_scorers():
    X, y = loans()
    target = X.age.to_numpy() / 10 + (X.purpose == "car").to_numpy()
    model = make_pipeline(columns(), Ridge()).fit(X, target)
    each = np.array([model.predict(Z) for Z in allowed_points(X)])
    found = rerm.prediction_bounds(model, X, small_moves())
    assert_allclose([found.lower, found.upper], [each.min(axis=0), each.max(axis=0)], atol=1e-6)
    scorer = rerm.robust_scorer(small_moves())
    assert scorer(model, X, target) == pytest.approx(-((each - target) ** 2).max(axis=0).mean())
    holds = np.all([scorecard().predict(Z) == y for Z in allowed_points(X)], axis=0)
    assert scorer(scorecard(), X, y) == holds.mean()


def test_a_column_of_only_missing_cells():
    X, y = loans()
    found = rerm.certify_model(scorecard(), X := X.assign(amount=np.nan), y, NO_MOVE)
    assert_allclose(found.lower, margins(scorecard(), X, y), atol=1e-9)


@pytest.mark.parametrize("cells", ["north", np.nan, np.inf, "many", "dates", "lists"])
def test_a_dropped_column_may_hold_anything(cells):
    X, y = loans(120)
    kept = make_column_transformer((StandardScaler(), ["age", "months"]))
    model = make_pipeline(kept, LogisticRegression()).fit(X, y)
    odd = {"many": X.index, "dates": pd.date_range("2020", periods=120), "lists": [[1]] * 120}
    X = X.assign(branch=odd.get(cells, cells))
    threat = rerm.Only("age") & rerm.Ball(3, np.inf)
    found = rerm.certify_model(model, X, y, threat)
    least = np.minimum(*(margins(model, X.assign(age=X.age + step), y) for step in (-3, 3)))
    assert_allclose(found.lower, least, atol=1e-6)
    pd.testing.assert_frame_equal(found.adversarial.drop(columns="age"), X.drop(columns="age"))


def test_numbers_of_a_category_type_are_levels():
    X, y = loans()
    X = pd.DataFrame({"grade": X.age // 10 * 10, "months": X.months})
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["grade"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, LogisticRegression(max_iter=1000)).fit(X, y)
    X.iloc[:2, 0] = [70, 80]
    points = [X, *(X.assign(grade=grade) for grade in (20, 30, 40, 50))]
    threat = rerm.Only("grade") & rerm.Ball(1, 1)
    found = rerm.certify_model(model, X.astype({"grade": "category"}), y, threat)
    assert_allclose(found.lower, np.min([margins(model, Z, y) for Z in points], axis=0), atol=1e-6)
    assert found.adversarial.grade.dtype == "category"


def test_an_opaque_step_is_called_on_frozen_columns():
    X, y = loans()
    X = X.fillna({"amount": 1000.0})
    steps = make_column_transformer(
        (make_pipeline(StandardScaler(), PolynomialFeatures(3)), ["age", "amount"]),
        (CountVectorizer(), "branch"),
        (StandardScaler(), ["months"]),
    )
    model = make_pipeline(steps, LogisticRegression(max_iter=1000)).fit(X, y)
    found = rerm.certify_model(model, X, y, rerm.Only("months") & rerm.Ball(5, np.inf))
    least = np.minimum(*(margins(model, X.assign(months=X.months + step), y) for step in (-5, 5)))
    assert_allclose([found.lower, found.upper], [least, least], atol=1e-6)
    assert_array_equal(found.attacked, least <= 0)


@pytest.mark.parametrize("given", [list, pd.Series, np.array, "counts"])
def test_documents_gain_one_word(given):
    documents = ["cheap pills now", "lunch at noon", "cheap cheap offer", "notes from lunch"] * 2
    documents += ["offer at noon", "pills and notes"]
    y = np.array([1, 0] * 5)
    model = make_pipeline(CountVectorizer(), BernoulliNB()).fit(documents, y)
    words = list(model[0].get_feature_names_out())
    holds = [model.predict([f"{text} {word}" for text in documents]) == y for word in ["", *words]]
    X = model[0].transform(documents) if given == "counts" else given(documents)
    threat = rerm.Ball(1, 1) & rerm.IncreaseOnly(words) & rerm.Integer(words)
    found = rerm.certify_model(model, X, y, threat)
    assert 0 < found.robust.sum() < len(y)
    assert_array_equal([found.robust, ~found.attacked], [np.all(holds, axis=0)] * 2)
    assert sparse.issparse(found.adversarial_at(found.attacked, sparse=True))
    for change in found.changes().itertuples():
        assert model.predict([f"{documents[change.row]} {change.feature}"]) != y[change.row]
        assert (change.before, change.after) == (0, 1)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("age", np.nan, "NaN in row 7, feature 'age'"),
        ("months", np.inf, "inf in row 7, feature 'months'"),
        ("amount", "n/a", "'n/a' in row 7, feature 'amount', which is not a real number"),
        ("amount", -5.0, "-5.0 in row 7, feature 'amount', where a step .* is not defined"),
    ],
)
@pytest.mark.parametrize("container", ["pandas", "dask"])
def test_a_cell_that_the_pipeline_rejects_is_named(column, cell, message, container):
    X, y = loans()
    X = X.fillna({"purpose": "tv"}).astype({column: object if cell == "n/a" else float})
    X.loc["loan 7", column] = cell
    if container == "dask" and cell == "n/a":  # Dask makes it all text, and any block may be first
        message = "in row (0|20|40), feature 'amount', which is not a real number"
    with pytest.raises(rerm.InputError, match=message):
        rerm.certify_model(scorecard(), CONTAINERS[container](X), y, NO_MOVE)


@pytest.mark.parametrize(("cell", "message"), [("boat", "Its levels are"), (np.nan, "no missing")])
def test_a_level_that_the_encoder_rejects_is_named(cell, message):
    X, y = loans()
    X = X[["branch"]].copy()
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, y)
    X.iloc[4, 0] = cell
    with pytest.raises(rerm.InputError, match=f"row 4, feature 'branch'.*{message}"):
        rerm.certify_model(model, X, y, NO_MOVE)


def test_one_missing_cell_that_the_pipeline_takes_otherwise_is_found():
    X, y = loans(3000)
    X = X.astype({"purpose": object})
    X.iloc[2345, 1] = None  # which is no NaN to the imputer, and so is an unknown level
    with pytest.raises(rerm.InputError, match="Row 2345 gets the score"):
        rerm.certify_model(scorecard(), X, y, NO_MOVE)


def test_a_narrow_type_that_moves_a_jump_is_refused():
    X = pd.DataFrame({"amount": np.arange(1, 401)})
    y = X.amount.to_numpy() // 100 % 2
    bins = KBinsDiscretizer(10, encode="onehot-dense", quantile_method="inverted_cdf")
    model = make_pipeline(FunctionTransformer(np.log), bins, LogisticRegression()).fit(X, y)
    narrow = X.astype(np.int16)  # whose logarithms are float32
    edges = narrow.index[(model[:-1].transform(narrow) != model[:-1].transform(X)).any(axis=1)]
    assert len(edges)
    with pytest.raises(rerm.InputError, match="int16"):
        rerm.certify_model(model, narrow.drop(edges), np.delete(y, edges), rerm.Ball(1, np.inf))


def within_budget(z, x, budget):
    return [cp.norm(z - x, 1) <= budget]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, "dask"])
def test_row_data_gives_each_row_its_own_budget(container):
    rng = np.random.default_rng(1)
    X, w, budget = rng.normal(size=(30, 3)), np.array([1.0, -2, 0]), rng.uniform(0, 1, 30)
    y = np.sign(X @ w)
    given = dd.from_array(X, chunksize=11) if container == "dask" else container(X)
    found = rerm.certify_model((w, 0), given, y, within_budget, row_data={"budget": budget})
    assert_allclose(found.lower, np.abs(X @ w) - 2 * budget, atol=1e-6)
    assert_allclose(found.adversarial, X + np.outer(y * budget, [0, 1, 0]), atol=1e-5)


def test_row_data_may_be_a_vector_for_each_row():
    X, steps = np.eye(2), np.array([[0.5, 2], [0, 0.25]])
    found = rerm.prediction_bounds(
        ([1, 3], 0), X, lambda z, x, steps: [cp.abs(z - x) <= steps], row_data={"steps": steps}
    )
    assert_allclose(found.upper, [1 + 0.5 + 6, 3 + 0.75])


@pytest.mark.parametrize(
    ("row_data", "message"),
    [
        ([1, 2], "must be a dict"),
        ({"my budget": [1, 2]}, "cannot be the name of a parameter"),
        ({"budget": [1, 2, 3]}, r"row_data\['budget'\] must have shape \(2,\)"),
        ({"budget": 1}, "must have shape"),
        ({"budget": [1, np.nan]}, "is nan in row 1"),
        ({"budget": ["a", "b"]}, "not a real number"),
    ],
)
def test_bad_row_data_is_refused(row_data, message):
    with pytest.raises(rerm.InputError, match=message):
        rerm.certify_model(([1], 0), [[1], [2]], [1, 1], within_budget, row_data=row_data)


def test_row_data_in_another_order_than_a_dask_frame_is_refused():
    X = pd.DataFrame({"a": [1.0, 2, 3]}, index=[7, 5, 6])
    with pytest.raises(rerm.InputError, match="another order"):
        rerm.certify_model(
            ([1], 0), dd.from_pandas(X, 1), [1] * 3, within_budget, row_data={"budget": X.a}
        )


def test_a_null_in_an_arrow_dictionary_is_not_taken_for_a_value():
    X = pa.table({"a": pa.array([1.0, None, 2.0]).dictionary_encode()})
    with pytest.raises(rerm.InputError, match="None in row 1"):
        rerm.certify_model(([1], 0), X, [1, 1, 1], NO_MOVE)


def test_a_lazy_frame_is_refused():
    X, y = loans()
    with pytest.raises(rerm.InputError, match=r"Pass X\.collect\(\)"):
        rerm.certify_model(scorecard(), pl.from_pandas(X).lazy(), y, NO_MOVE)
