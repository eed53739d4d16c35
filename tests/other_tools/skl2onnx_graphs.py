"""Graphs that skl2onnx wrote, with the scores of the estimators that it exported."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn import linear_model as lm
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, LinearSVC

from tests.models.data import NAMES, X, labels
from tests.models.pipelines import NUMBERS, STEPS, TABLE, Y, bins, on, one_hot
from tests.other_tools.storage import Samples

FRAME = pd.DataFrame(X.astype(np.float32), columns=NAMES)
ROWS = TABLE.fillna({"job": "none"})
TARGET = X @ np.random.default_rng(1).normal(size=(5, 3)).astype(np.float32)[:, 0]


def export(model, sample, options):
    from skl2onnx import to_onnx

    with warnings.catch_warnings():  # it reads attributes of SVC that scikit-learn has deprecated
        warnings.filterwarnings("ignore", "Attribute `prob[AB]_`", FutureWarning)
        return to_onnx(model, sample, options=options or None).SerializeToString()


def on_numbers(model, y, kind="float32", rows=X, **options):
    model = clone(model).fit(rows, y)
    score = getattr(model, "decision_function", model.predict)
    return {"file": export(model, rows[:1].astype(kind), options), "scores": score(rows)}


def on_the_table(step, integers=()):
    pipeline = make_pipeline(clone(step), clone(LOGISTIC)).fit(ROWS, Y)
    kinds = {name: np.float32 if ROWS[name].dtype.kind == "f" else object for name in ROWS}
    sample = ROWS[:1].astype(kinds | dict.fromkeys(integers, np.int64))
    return {"file": export(pipeline, sample, {"zipmap": False})}


def job(*arguments, **options):
    return partial(on_numbers, *arguments, **options)


def numbered(classes):
    return np.unique(labels(classes), return_inverse=True)[1] * 3 + 1


LOGISTIC, LINEAR_SVC = lm.LogisticRegression(max_iter=1000), SVC(kernel="linear")
SCALERS = [pp.StandardScaler(), pp.MinMaxScaler(), pp.RobustScaler(), pp.MaxAbsScaler()]
COLUMNS = make_column_transformer((pp.StandardScaler(), [3, 0]), remainder="passthrough")
PIPELINES = {
    "scalers": make_pipeline(*SCALERS, LOGISTIC),
    "projections": make_pipeline(PCA(4, whiten=True), TruncatedSVD(3), SelectKBest(k=2), LOGISTIC),
    "columns": make_pipeline(COLUMNS, LOGISTIC),
}
CLASSIFIERS = {
    "logistic": LOGISTIC,
    "ridge": lm.RidgeClassifier(),
    "SGD": lm.SGDClassifier(random_state=0),
    "LinearSVC": LinearSVC(),
    "LDA": LinearDiscriminantAnalysis(),
    **PIPELINES,
}
SINGLE = {
    f"{name}, {k} classes": job(model, labels(k))
    for name, model in CLASSIFIERS.items()
    for k in (2, 3)
}
DOUBLE = {
    f"{name}, {k} classes, float64": job(model, labels(k), "float64", zipmap=False)
    for name, model in PIPELINES.items()
    for k in (2, 3)
}
LAYOUTS = {
    "SVC": job(LINEAR_SVC, numbered(2)),
    "SGD, raw": job(lm.SGDClassifier("log_loss", random_state=0), numbered(3), raw_scores=True),
    "one against the rest": job(OneVsRestClassifier(LOGISTIC), numbered(2)),
    "one against the rest, LinearSVC": job(OneVsRestClassifier(LinearSVC()), numbered(3)),
    "one against the rest, raw": job(
        OneVsRestClassifier(LOGISTIC), numbered(3), raw_scores=True, zipmap=False
    ),
    "class labels": job(LOGISTIC, numbered(3), zipmap=False, output_class_labels=True),
}
FAR_REGRESSORS = {
    f"{name}, far from 0": job(make_pipeline(pp.MinMaxScaler(), last), TARGET, rows=X + 1e4)
    for name, last in {"ridge": lm.Ridge(), "SVR": SVR(kernel="linear")}.items()
}
TEXT_LABELS = {
    "SVC": LINEAR_SVC,
    "one against the rest": OneVsRestClassifier(LOGISTIC),
    "one against the rest, SVC": OneVsRestClassifier(LINEAR_SVC),
    "Huber": lm.SGDClassifier("modified_huber", random_state=0),
    "one scaler": make_pipeline(pp.StandardScaler(), LOGISTIC),
    "two scalers": make_pipeline(pp.RobustScaler(), pp.MaxAbsScaler(), LOGISTIC),
}
INPUT_TYPES = ["float32", "float64", "int64"]
ADDITIVE = {
    **{
        name: STEPS[name]
        for name in (
            *("one-hot", "one-hot, ignore", "one-hot, drop", "one-hot, numbers", "ordinal, scaler"),
            *("imputer, marker", "scaler, imputer", "bins, one-hot", "binarizer", "polynomial"),
            *("scaler, binarizer", "clip"),
        )
    },
    "clip to a unit": on(NUMBERS, pp.MinMaxScaler((-1, 1), clip=True)),
    "ordinal bins": on(NUMBERS, bins(encode="ordinal")),
    "target": on(["purpose", "job"], pp.TargetEncoder()),
    "scorecard": make_column_transformer(
        (one_hot(), ["purpose", "region"]),
        (
            make_pipeline(SimpleImputer(), pp.StandardScaler(), bins(encode="onehot-dense")),
            ["debt", "amount"],
        ),
        (pp.StandardScaler(), ["age"]),
    ),
}
OTHER_STEPS = {
    "text is dropped": on(NUMBERS, pp.StandardScaler()),
    "PCA, binarizer": on(NUMBERS, PCA(), pp.Binarizer()),
    "products": on(["balance", "loans"], pp.PolynomialFeatures()),
    "polynomial, binarizer": on(["age"], pp.PolynomialFeatures(), pp.Binarizer()),
    "normalizer of columns": on(NUMBERS, pp.Normalizer()),
    "box-cox": STEPS["box-cox"],
}

JOBS = {
    **SINGLE,
    **DOUBLE,
    **LAYOUTS,
    **FAR_REGRESSORS,
    **{
        f"{name}, on {kind}": job(model, labels(2), kind, zipmap=False)
        for name, model in TEXT_LABELS.items()
        for kind in INPUT_TYPES
    },
    "named columns": job(PIPELINES["columns"], labels(2), rows=FRAME),
    "logistic, far from 0": job(
        make_pipeline(pp.MinMaxScaler(), LOGISTIC), labels(2), rows=X + 1e3
    ),
    "SVR, float64": job(SVR(kernel="linear"), TARGET, "float64"),
    "scaler, PCA, ridge": job(
        make_pipeline(pp.StandardScaler(), PCA(3), lm.RidgeClassifier()), labels(3)
    ),
    "normalizer": job(make_pipeline(pp.Normalizer(), LOGISTIC), labels(2)),
    "PCA, clip": job(make_pipeline(PCA(), pp.MinMaxScaler(clip=True), LOGISTIC), labels(2)),
    "RBF kernel": job(SVC(), labels(2)),
    "one against one": job(LINEAR_SVC, labels(3)),
    "one against the rest, normalised": job(OneVsRestClassifier(LOGISTIC), labels(3)),
    **{name: partial(on_the_table, step) for name, step in (ADDITIVE | OTHER_STEPS).items()},
    "integer input": partial(on_the_table, STEPS["one-hot, drop"], ["loans"]),
}
SAMPLES = Samples("skl2onnx", "skl2onnx", JOBS)
