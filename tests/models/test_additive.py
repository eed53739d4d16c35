"""Pipelines that transform each column by itself score here as they do there."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing as pp
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import make_pipeline, make_union

from rerm import AdditiveModel, Ball, InputError, LinearModel, certify_model
from rerm.models.scikit_learn import read_estimator
from tests.models.data import short
from tests.models.pipelines import (
    NUMBERS,
    SCORE,
    STEPS,
    TABLE,
    Y,
    beside,
    bins,
    fitted,
    function,
    on,
    one_hot,
    scorecard,
)


def assert_same(pipeline, rows, model=None):
    model = model or AdditiveModel(pipeline)
    expected = pipeline.decision_function(rows)
    tolerance = 1e-6 if expected.dtype == np.float32 else 1e-9
    assert_allclose(model.decision_function(rows), expected, rtol=tolerance, atol=tolerance)
    assert_array_equal(model.predict(rows), pipeline.predict(rows))


@pytest.mark.parametrize("name", STEPS)
def test_every_step_on_and_beside_the_values_that_it_was_fitted_on(name):
    pipeline = fitted(STEPS[name])
    assert not read_estimator(pipeline).opaque_steps
    assert_same(pipeline, beside(pipeline))


@pytest.mark.parametrize(
    "scaler", ["passthrough", pp.StandardScaler(), function(np.log)], ids=short
)
def test_a_bin_ends_at_the_very_float_where_the_pipeline_ends_it(scaler):
    pipeline = fitted(on(["amount"], scaler, bins(9, encode="ordinal")))
    lows = read_estimator(pipeline).curves.lows
    edges = lows[lows > 1]
    for values, first in ((edges, 1), (np.nextafter(edges, 0), 0)):
        found = pipeline[0].transform(TABLE[:8].assign(amount=values))
        assert_array_equal(found.ravel(), first + np.arange(8))


@pytest.mark.parametrize("way", ["constant", "linear", "continue"])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_splines_on_their_knots_and_far_beyond_them(way, degree):
    pipeline = fitted(on(["age", "balance"], pp.SplineTransformer(4, degree, extrapolation=way)))
    knots = [spline.t for spline in pipeline[0].transformers_[0][1][0].bsplines_]
    age, balance = (
        np.r_[t, np.nextafter(t, -np.inf), np.nextafter(t, np.inf), -900, 900] for t in knots
    )
    assert_same(pipeline, TABLE[: len(age)].assign(age=age, balance=balance))


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    "name",
    ["one-hot, ignore", "one-hot, drop", "one-hot, infrequent", "ordinal, unknown", "nested"],
)
def test_unknown_levels(name):
    rows = TABLE[:9].assign(purpose="yacht", job=["pilot", np.nan, "cook"] * 3, loans=7.5)
    assert_same(fitted(STEPS[name]), rows)


@pytest.mark.parametrize(
    ("name", "cells"),
    [("one-hot", {"purpose": "yacht"}), ("log1p", {"loans": -1.0}), ("bins", {"age": np.nan})],
)
def test_a_cell_that_the_pipeline_refuses_is_refused(name, cells):
    with pytest.raises(InputError, match=next(iter(cells))):
        AdditiveModel(fitted(STEPS[name])).predict(TABLE.assign(**cells))


def test_several_classes_and_regressors():
    three = np.digitize(SCORE, np.quantile(SCORE, [0.3, 0.7]))
    assert_same(scorecard(RidgeClassifier()).fit(TABLE, three), TABLE)
    assert_same(OneVsRestClassifier(scorecard(RidgeClassifier())).fit(TABLE, three), TABLE)
    regressor = scorecard(Ridge()).fit(TABLE, SCORE)
    assert_allclose(AdditiveModel(regressor).predict(TABLE), regressor.predict(TABLE))


def test_positions_in_an_array_of_objects():
    cells = TABLE.to_numpy(object)
    columns = make_column_transformer((one_hot(), [5, 3]), (SimpleImputer(), [4]), (bins(), [0]))
    assert_same(make_pipeline(columns, RidgeClassifier()).fit(cells, Y), cells)


def test_polars_marks_missing_text_with_none():
    frame = pl.DataFrame(TABLE.astype(object).where(TABLE.notna(), None).to_dict("list"))
    pipeline = make_pipeline(
        on(["job", "purpose"], one_hot(sparse_output=False)), RidgeClassifier()
    )
    assert_same(pipeline.set_output(transform="polars").fit(frame, Y), frame)


def test_an_imputer_of_none():
    table = TABLE.assign(job=TABLE.job.astype(object).where(TABLE.job.notna(), None))
    imputer = SimpleImputer(missing_values=None, strategy="constant")
    assert_same(fitted(on(["job"], imputer, one_hot()), table), table)


def test_an_affine_pipeline_stays_linear():
    assert isinstance(read_estimator(fitted(on(NUMBERS, pp.StandardScaler()))), LinearModel)


@pytest.mark.parametrize("name", ["imputer", "scaler, imputer", "indicator"])
def test_a_column_that_is_affine_where_it_is_present_has_no_curve(name):
    assert not len(read_estimator(fitted(STEPS[name])).curves)


class Shifted(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.mean_ = np.mean(np.asarray(X))
        return self

    def transform(self, X):
        return np.tanh(np.asarray(X) - self.mean_)


@pytest.mark.parametrize(
    ("steps", "columns", "name"),
    [
        ([pp.PolynomialFeatures()], ["age", "loans"], "PolynomialFeatures"),
        ([KNNImputer(), pp.StandardScaler()], ["age", "debt"], "KNNImputer"),
        ([pp.Normalizer(), bins()], ["age", "loans"], "KBinsDiscretizer after Normalizer"),
        ([Shifted(), Shifted()], ["balance"], "Shifted"),
        ([make_union(Shifted(), "passthrough")], ["balance"], "Shifted"),
        ([CountVectorizer()], "purpose", "CountVectorizer"),
        ([PCA(), bins()], ["age", "loans"], "after a step that mixes columns"),
        ([pp.PolynomialFeatures(include_bias=False), bins()], ["balance"], "a curve that may turn"),
        ([pp.SplineTransformer(extrapolation="periodic")], ["age"], "periodic"),
    ],
    ids=short,
)
def test_other_steps_are_called_on_just_their_own_columns(steps, columns, name):
    own = make_column_transformer((make_pipeline(*steps), columns), (bins(), ["amount"]))
    pipeline = fitted(own)
    (step,) = read_estimator(pipeline).opaque_steps
    assert name in step.name
    assert list(TABLE.columns[list(step.columns)]) == list(np.atleast_1d(columns))
    assert_same(pipeline, TABLE)
    assert_same(pipeline, TABLE, pickle.loads(pickle.dumps(AdditiveModel(pipeline))))


def test_a_step_after_an_opaque_one_stays_additive_in_the_other_columns():
    first = make_column_transformer((Shifted(), ["balance"]), ("passthrough", ["age"]))
    pipeline = fitted(make_pipeline(first, bins()))
    assert [step.columns for step in read_estimator(pipeline).opaque_steps] == [(2,)]
    assert_same(pipeline, TABLE)


@pytest.mark.parametrize(
    "across_rows",
    [lambda X: X - X.mean(), lambda X: X.rank(), lambda X: X.cumsum(), lambda X: X / X.max()],
)
def test_a_step_that_looks_at_other_rows_is_refused(across_rows):
    pipeline = fitted(on(["age"], pp.FunctionTransformer(across_rows)))
    with pytest.raises(InputError, match="with other rows"):
        AdditiveModel(pipeline).predict(TABLE)


def test_jumps_in_float32_are_proved_or_refused():
    rows, threat = TABLE[NUMBERS].astype(np.float32), Ball(0, 2)
    exact = make_pipeline(bins(), RidgeClassifier()).fit(TABLE[NUMBERS], Y)
    assert certify_model(exact, rows, exact.predict(rows), threat).robust.all()
    # float32(0.1) exceeds 0.1, but not float32(0.1). No row of X shows it.
    rounded = make_pipeline(pp.Binarizer(threshold=0.1), RidgeClassifier()).fit(rows, Y)
    with pytest.raises(InputError, match=r"float32.*float64"):
        certify_model(rounded, rows, Y, threat)


def test_one_column_of_large_terms_hides_no_jump_in_another():
    rows = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)
    columns = make_column_transformer(
        (pp.Binarizer(threshold=0.1), [0]),
        (pp.Binarizer(threshold=2.0**60), [1]),
        ("passthrough", [1]),
    )
    pipeline = make_pipeline(columns, RidgeClassifier()).fit(rows, rows.sum(axis=1) > 0)
    with pytest.raises(InputError, match="float32"):
        certify_model(pipeline, rows, pipeline.predict(rows), Ball(0, 2))


def test_a_step_that_treats_sparse_rows_otherwise_is_refused_on_them():
    values = np.arange(-30.0, 30)[:, None]
    steps = pp.QuantileTransformer(n_quantiles=9, ignore_implicit_zeros=True), RidgeClassifier()
    with pytest.warns(UserWarning, match="only with sparse"):
        pipeline = make_pipeline(*steps).fit(values, values.ravel() > 0)
    with pytest.raises(InputError, match="dense"):  # it leaves a 0 as it is, and X holds none
        certify_model(pipeline, sparse.csr_array(values[31:]), [True] * 29, Ball(0, 2))


_WORDS = np.array(["free", "cash", "win", "lunch", "meeting", "notes", "today"])
DOCUMENTS = [" ".join(np.random.default_rng(k).choice(_WORDS, 3 + k % 6)) for k in range(50)]
SPAM = np.array([text.count("free") + text.count("cash") > 1 for text in DOCUMENTS])


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(CountVectorizer(), MultinomialNB()),
        make_pipeline(CountVectorizer(binary=True, ngram_range=(1, 2)), LogisticRegression()),
        make_pipeline(CountVectorizer(), BernoulliNB(binarize=1)),
        make_pipeline(CountVectorizer(binary=True), BernoulliNB(binarize=None)),
        make_pipeline(CountVectorizer(), TfidfTransformer(norm=None), MultinomialNB()),
        make_pipeline(TfidfVectorizer(norm=None, sublinear_tf=True), LogisticRegression()),
        FixedThresholdClassifier(make_pipeline(CountVectorizer(), MultinomialNB()), threshold=0.7),
    ],
    ids=range(7),
)
def test_documents_and_their_counts(model):
    ours = AdditiveModel(model := clone(model).fit(DOCUMENTS, SPAM))
    counts = CountVectorizer(vocabulary=ours.feature_names, ngram_range=(1, 2)).transform(DOCUMENTS)
    scores = ours.decision_function(DOCUMENTS)
    odds = scores if scores.ndim == 1 else scores[:, 1] - scores[:, 0]
    moved = np.log(7 / 3) if isinstance(model, FixedThresholdClassifier) else 0
    assert_allclose(odds + moved, np.diff(model.predict_log_proba(DOCUMENTS)).ravel(), atol=1e-9)
    assert_array_equal(ours.predict(DOCUMENTS), model.predict(DOCUMENTS))
    assert_allclose(ours.decision_function(counts), scores)


def test_normalised_counts_are_not_additive():
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(DOCUMENTS, SPAM)
    assert [step.name for step in read_estimator(pipeline).opaque_steps] == [
        "TfidfTransformer(norm='l2')"
    ]
    assert_same(pipeline, DOCUMENTS)
