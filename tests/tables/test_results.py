"""Attacks in the table's own terms, and the changes that they make."""

import pickle

import cvxpy as cp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import rerm
from tests.tables.loans import loans, margins, scorecard, small_moves, with_unknown_level


@pytest.fixture(scope="module")
def case():
    X, y = loans()
    X = with_unknown_level(X)
    return X, y, rerm.certify_model(scorecard(), X, y, small_moves())


def test_attacks_are_rows_of_the_table(case):
    X, y, found = case
    Z = found.adversarial
    assert Z.index.equals(X.index)
    assert Z.dtypes.equals(X.dtypes)
    assert_frame_equal(Z.isna(), X.isna())
    assert_frame_equal(Z[["amount", "branch"]], X[["amount", "branch"]])
    assert_array_equal(scorecard().predict(Z) != y, found.attacked)
    assert_allclose(margins(scorecard(), Z, y), found.upper, atol=1e-6)
    assert_frame_equal(found.adversarial_at([4, 1, 4]), Z.iloc[[4, 1, 4]])
    assert_frame_equal(found.adversarial_at(2), Z.iloc[[2]])
    assert_frame_equal(found.adversarial_at([]), Z.iloc[:0])
    with pytest.raises(rerm.InputError, match="cannot be sparse"):
        found.adversarial_at([1], sparse=True)


def test_changes_are_the_differences_and_each_helps(case):
    X, y, found = case
    changes, rebuilt = found.changes(), X.copy()
    assert list(changes) == ["row", "feature", "before", "after"]
    assert set(changes.feature) == {"age", "purpose", "months"}
    assert "boat" in set(changes.before) - set(changes.after)
    for row, feature, before, after in changes.itertuples(index=False):
        assert X.loc[row, feature] == before != after
        rebuilt.loc[row, feature] = after
    assert_frame_equal(rebuilt[found.attacked], found.adversarial[found.attacked])
    for feature, rows in changes.groupby("feature").row:
        undone = rebuilt.assign(**{feature: X[feature]})
        gain = margins(scorecard(), undone, y) - margins(scorecard(), rebuilt, y)
        assert (gain[X.index.isin(rows)] > 0).all()


def test_a_pickle_keeps_attacks_and_changes(case):
    found = case[2]
    kept = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(found))))
    assert_frame_equal(kept.adversarial, found.adversarial)
    assert_frame_equal(kept.changes(), found.changes())


def test_results_outlast_a_change_to_the_table(case):
    X, y, expected = case
    found = rerm.certify_model(scorecard(), given := X.copy(), y, small_moves())
    given.loc[:, "branch"] = "east"
    assert_frame_equal(found.adversarial, expected.adversarial)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype({"purpose": "category", "months": "Int64"}),
        pl.from_pandas,
        lambda X: pl.from_pandas(X).cast({"purpose": pl.Categorical}),
        lambda X: pl.from_pandas(X).cast({"purpose": pl.Enum(["car", "school", "tv"])}),
        pa.Table.from_pandas,
        lambda X: dd.from_pandas(X, 3),
    ],
)
def test_attacks_keep_the_kind_of_frame_and_its_types(convert):
    X, y = loans()
    X = X.fillna({"purpose": "tv"}).reset_index(drop=True)
    expected = rerm.certify_model(scorecard(), X, y, small_moves())
    found = rerm.certify_model(scorecard(), given := convert(X), y, small_moves())
    Z = found.adversarial
    if isinstance(Z, pd.DataFrame):
        assert Z.dtypes.equals(given.dtypes)
    else:
        assert (type(Z), Z.schema) == (type(given), given.schema)
    plain = Z if isinstance(Z, pd.DataFrame) else Z.to_pandas()
    assert_frame_equal(plain.astype(X.dtypes), expected.adversarial)
    assert_frame_equal(found.changes(), expected.changes())
    assert_frame_equal(pickle.loads(pickle.dumps(found)).changes(), expected.changes())


def test_a_column_widens_where_its_type_cannot_hold_the_attack():
    X, y = loans()
    X = X[X.purpose == "car"].astype({"purpose": "category"})
    y = scorecard().predict(X)
    threat = rerm.Only(["months", "purpose"]) & rerm.Ball(1.5, np.inf)
    Z = rerm.certify_model(scorecard(), X, y, threat).adversarial
    assert_allclose((Z.months - X.months).abs(), 1.5)
    assert Z.purpose.dtype == "category"
    assert (Z.purpose != "car").any()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_numeric_rows_give_an_array_with_nan_for_a_missing_cell(container):
    X, y = np.array([[1, np.nan], [np.nan, 2], [-1, -3], [0, -1]]), np.array([1, 1, 0, 0])
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(X, y)
    found = rerm.certify_model(model, container(X), y, rerm.Ball(5, np.inf))
    expected = X + np.outer(1 - 2 * y, 5 * np.sign(model[-1].coef_))
    assert_allclose(found.adversarial, expected)
    assert_allclose(found.adversarial_at([1, 0], sparse=True).toarray(), expected[[1, 0]])
    assert_allclose(pickle.loads(pickle.dumps(found)).adversarial, expected)
    assert found.changes().feature.tolist() == [0, 1, 0, 1, 0, 1]


def test_an_attack_that_predict_does_not_confirm_is_unknown(tmp_path, monkeypatch):
    X, y = pd.DataFrame({"purpose": ["car", "tv"] * 3}), np.array([1, 0] * 3)
    pipeline = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, y)
    model, honest, threat = rerm.AdditiveModel(pipeline), pipeline.predict, rerm.Ball(1, 1)

    def predict(rows):
        labels = honest(rows)
        if "b" in rows.index:
            raise ValueError("It takes no such row.")
        return np.where(rows.index == "a", 1, labels)

    X.index = list("abcdef")
    assert rerm.certify_model(model, X, y, threat).attacked.all()
    monkeypatch.setattr(pipeline, "predict", predict, raising=False)
    found = rerm.certify_model(model, X, y, threat)
    assert found.unknown.tolist() == [True, True, False, False, False, False]
    assert found.reason[0].endswith("predict does not confirm the attack")
    assert found.reason[1].endswith("raises ValueError: It takes no such row.")
    assert found.changes().row.tolist() == list("cdef")
    found.save(tmp_path / "proof.npz")
    assert_array_equal(np.load(tmp_path / "proof.npz")["attacked"], found.attacked)
    assert np.isinf(rerm.certified_radius(model, X, y, 1).upper).tolist() == found.unknown.tolist()
    claims = rerm.verify_claims(model, X, y, threat, adversarial=found.adversarial)
    assert_array_equal([claims.unknown, claims.confirmed], [found.unknown, found.attacked])


def test_a_misclassified_row_is_its_own_attack_if_predict_refuses_the_worst(tmp_path, monkeypatch):
    X, y = pd.DataFrame({"purpose": ["car", "tv"] * 3, "debt": 1.0}), np.array([1, 0] * 3)
    steps = make_column_transformer((OneHotEncoder(), ["purpose"]), remainder="passthrough")
    pipeline = make_pipeline(steps, LogisticRegression()).fit(X.assign(debt=y + 0.5), y)
    model, honest, y[:2] = rerm.AdditiveModel(pipeline), pipeline.predict, [0, 1]

    def predict(rows):
        if (rows.debt != 1).any():
            raise ValueError("It takes no such row.")
        return honest(rows)

    monkeypatch.setattr(pipeline, "predict", predict, raising=False)
    found = rerm.certify_model(model, X, y, rerm.Ball(1, np.inf))
    assert found.to_frame().verdict.tolist() == ["attacked"] * 2 + ["unknown"] * 4
    assert found.adversarial[:2].equals(X[:2])
    assert_allclose(found.upper[:2], (pipeline.decision_function(X) * (2 * y - 1))[:2])
    found.save(tmp_path / "proof.npz")
    assert_array_equal(np.load(tmp_path / "proof.npz")["attacked"], found.attacked)
    assert rerm.verify_certificate(tmp_path / "proof.npz", model=model, X=X).valid


@pytest.mark.parametrize("container", [pd.DataFrame, sparse.csr_array, "dask"])
def test_a_solvers_noise_is_not_a_change(container):
    X = np.array([[0.5, 0.1, 0.2], [9, 0.3, 0.4], [0.25, 0.7, 0.9]])
    given = dd.from_array(X, chunksize=2) if container == "dask" else container(X)
    threat = rerm.Ball(1, np.inf) & rerm.Bounds({1: 0, 2: 0}) & (lambda z, x: cp.sum(z) <= 20)
    found = rerm.certify_model(([1, 0, 0], 0), given, [1, 1, 1], threat, solver="clarabel")
    assert (found.adversarial[:, 1:] != X[:, 1:]).any()
    for changes in (found.changes(), pickle.loads(pickle.dumps(found)).changes()):
        assert_allclose(
            changes.to_numpy(float), [[0, 0, 0.5, -0.5], [2, 0, 0.25, -0.75]], atol=1e-6
        )


def test_a_change_that_keeps_the_point_in_its_set_is_listed():
    def transfer(z, x):
        return [cp.abs(z - x) <= 1, z[0] + z[1] == x[0] + x[1], z[2] >= x[2]]

    X = pd.DataFrame([[0.5, 0, 0]], columns=["a", "b", "c"], index=[(1, "x")])
    changes = rerm.certify_model(([1, 0, 0], 0), X, [1], transfer, solver="clarabel").changes()
    assert changes.row.tolist() == [(1, "x")] * 2
    assert changes.feature.tolist() == ["a", "b"]
    assert_allclose(changes.after, [-0.5, 1], atol=1e-6)


def test_there_may_be_no_changes(case):
    X, _, _ = case
    found = rerm.certify_model(scorecard(), X, scorecard().predict(X), rerm.Ball(0, 2))
    assert found.changes().shape == (0, 4)
    assert rerm.certify_model(([1], 0), [[1]], [1], rerm.Ball(0, 2)).changes().shape == (0, 4)
