"""scikit-learn's models score here as they do there, or are refused by name."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import decomposition as dc
from sklearn import feature_selection as fs
from sklearn import linear_model as lm
from sklearn import model_selection as ms
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.random_projection import SparseRandomProjection
from sklearn.svm import SVC, LinearSVC, NuSVC
from sklearn.tree import DecisionTreeClassifier

from rerm import Ball, InputError, certify_model, prediction_bounds
from rerm.models.scikit_learn import read_estimator
from tests.models.data import NAMES, X, labels, short

RIDGE, LOGISTIC = lm.RidgeClassifier(), lm.LogisticRegression(max_iter=1000)
CLASSIFIERS = [
    LOGISTIC,
    RIDGE,
    lm.RidgeClassifierCV(),
    lm.RidgeClassifier(fit_intercept=False),
    lm.SGDClassifier(random_state=0),
    lm.Perceptron(),
    LinearSVC(),
    LinearDiscriminantAnalysis(),
    OneVsRestClassifier(SVC(kernel="linear")),
    OneVsRestClassifier(make_pipeline(pp.StandardScaler(), LOGISTIC)),
    ms.GridSearchCV(make_pipeline(dc.PCA(), RIDGE), {"pca__n_components": [2, 3]}, cv=2),
    ms.RandomizedSearchCV(RIDGE, {"alpha": [1, 2]}, n_iter=2, cv=2),
    ms.HalvingGridSearchCV(RIDGE, {"alpha": [1, 2]}, cv=2, random_state=0),
    fs.RFE(RIDGE, n_features_to_select=3),
]
STEPS = [
    "passthrough",
    pp.StandardScaler(copy=False),
    pp.StandardScaler(with_mean=False),
    pp.StandardScaler(with_std=False),
    pp.MinMaxScaler((-1, 3)),
    pp.MaxAbsScaler(),
    pp.RobustScaler(),
    pp.FunctionTransformer(),
    dc.PCA(3, whiten=True),
    dc.IncrementalPCA(3),
    dc.TruncatedSVD(3, random_state=0),
    SparseRandomProjection(3, random_state=0),
    LinearDiscriminantAnalysis(),
    LinearDiscriminantAnalysis(solver="eigen", n_components=1),
    fs.SelectKBest(k=2),
    fs.VarianceThreshold(0.5),
    fs.RFE(RIDGE),
    make_pipeline(pp.RobustScaler(), dc.PCA(4), fs.SelectFromModel(RIDGE)),
    FeatureUnion([("a", "passthrough"), ("b", dc.PCA(2)), ("c", "drop")]),
    make_column_transformer((pp.StandardScaler(), [3, -1]), remainder="passthrough"),
    make_column_transformer((dc.PCA(1), slice(0, 3)), ("drop", [3]), (dc.PCA(), [])),
    make_column_transformer(("passthrough", np.arange(5) > 2), remainder=pp.MinMaxScaler()),
    ColumnTransformer(
        [("a", pp.StandardScaler(), [0, 1]), ("b", "passthrough", [1, 2])],
        transformer_weights={"b": 3},
    ),
]


def assert_same(model, rows=X):
    ours = read_estimator(model)
    assert_allclose(ours.decision_function(rows), model.decision_function(rows.copy()), atol=1e-9)
    assert_array_equal(ours.predict(rows), model.predict(rows.copy()))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=short)
def test_classifiers(model, classes):
    assert_same(clone(model).fit(X, labels(classes)))


@pytest.mark.parametrize("step", STEPS, ids=short)
def test_affine_steps(step):
    assert_same(clone(make_pipeline(step, RIDGE)).fit(X.copy(), labels(3)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_support_vectors(kind, form):
    assert_same(kind(kernel="linear").fit(form(X), labels(2)))


def test_frozen_and_sparsified_models():
    assert_same(FrozenEstimator(clone(LOGISTIC).fit(X, labels(3)).sparsify()))


@pytest.mark.parametrize("kind", [MultinomialNB, ComplementNB])
def test_naive_bayes_on_counts(kind):
    model = kind().fit(abs(X), labels(3))
    assert_allclose(read_estimator(model).decision_function(X), model.predict_joint_log_proba(X))


@pytest.mark.parametrize("model", [PLSRegression(), lm.RANSACRegressor(random_state=0)], ids=short)
def test_regressors_with_a_structure_of_their_own(model):
    model = clone(model).fit(X, X @ np.arange(5.0))
    assert_allclose(prediction_bounds(model, X, Ball(0, 2)).lower, model.predict(X), atol=1e-9)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_columns_by_name(output):
    frame = pd.DataFrame(X, columns=NAMES)
    columns = make_column_transformer(
        (pp.StandardScaler(), ["e", "a"]),
        (dc.PCA(1), slice("b", "c")),
        ("passthrough", make_column_selector("d")),
    )
    model = make_pipeline(columns, clone(RIDGE)).set_output(transform=output).fit(frame, labels(2))
    assert_same(model, frame)
    with pytest.raises(InputError, match="another order"):
        certify_model(model, frame[NAMES[::-1]], labels(2), Ball(0.1, 2))


class Doubting(lm.RidgeClassifier):
    def decision_function(self, X):
        return super().decision_function(X) - 1


class Clipping(dc.PCA):
    def _transform(self, X, *args, **options):
        return np.clip(super()._transform(X, *args, **options), -1e30, 1e30)


class Logged(lm.RidgeClassifier):
    def fit(self, X, y):
        self.rows_ = len(X)
        return super().fit(X, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(pp.Normalizer(), RIDGE), "Normalizer"),
        (make_pipeline(pp.FunctionTransformer(np.tanh), RIDGE), "tanh"),
        (make_pipeline(Clipping(), RIDGE), "Clipping .which replaces `_transform`"),
        (Doubting(), "Doubting replaces `decision_function`"),
        (SVC(), "kernel='rbf'"),
        (OneVsOneClassifier(lm.Ridge()), "not linear scores"),
        (OneVsRestClassifier(lm.Ridge()), "not linear scores"),
        (CalibratedClassifierCV(RIDGE, cv=2), "calibrated"),
        (ms.GridSearchCV(RIDGE, {"alpha": [1]}, cv=2, refit=False), "refit=True"),
        (QuadraticDiscriminantAnalysis(), "Quadratic"),
        (DecisionTreeClassifier(), "DecisionTreeClassifier"),
        (lm.Ridge(), "not a classifier"),
    ],
    ids=short,
)
def test_what_is_not_linear_is_refused_by_name(model, message):
    y = labels(2) == "ant"
    with pytest.raises(InputError, match=message):
        certify_model(clone(model).fit(X, y), X, y, Ball(0.1, 2))


def test_several_labels_and_unfitted_models_are_refused():
    for model in (clone(RIDGE), OneVsRestClassifier(RIDGE)):
        with pytest.raises(InputError, match="several labels"):
            read_estimator(model.fit(X, (X[:, :3] > 2).astype(int)))
    with pytest.raises(InputError, match="StandardScaler is not fitted"):
        read_estimator(make_pipeline(pp.StandardScaler(), clone(RIDGE).fit(X, labels(2))))


def test_a_subclass_may_change_how_it_is_fitted_but_an_instance_not_how_it_predicts():
    assert_same(model := Logged().fit(X, labels(2)))
    model.predict = lambda rows: np.full(len(rows), "ant")
    with pytest.raises(InputError, match="replaces `predict`"):
        read_estimator(model)


def test_a_model_that_disagrees_with_its_own_parameters_is_refused():
    model = SVC(kernel="linear").fit(X, labels(2))
    model.intercept_ = model.intercept_ + 1e-6  # libsvm goes on using a copy of the old one
    with pytest.raises(InputError, match="scores a trial row"):
        read_estimator(model)


def test_an_svc_pays_for_the_cancellation_among_its_support_vectors():
    rows = X + 1e4
    model = SVC(kernel="linear", max_iter=10**6).fit(rows, labels(2))
    exact = np.vectorize(Fraction)
    weights = exact(model.dual_coef_[0]) @ exact(model.support_vectors_)
    truth = abs(exact(rows) @ weights + Fraction(model.intercept_[0]))
    found = certify_model(model, rows, model.predict(rows), Ball(0, 2))
    assert np.all((found.lower <= truth) & (truth <= found.upper))
    assert np.all(found.lower <= abs(model.decision_function(rows)))


def test_one_float32_column_makes_a_scaler_round_as_float32():
    frame = pd.DataFrame(X + 1e3, columns=NAMES)
    model = make_pipeline(make_column_transformer((pp.StandardScaler(), ["a"])), lm.Ridge())
    model.fit(frame, X[:, 0])
    mixed = frame.astype({"a": np.float32})
    bounds, seen = prediction_bounds(model, mixed, Ball(0, 2)), model.predict(mixed)
    assert abs(seen - model.predict(mixed.astype(float))).max() > 1e-6
    assert np.all((bounds.lower <= seen) & (seen <= bounds.upper))
