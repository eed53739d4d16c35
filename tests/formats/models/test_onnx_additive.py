"""Exported pipelines with encoders, imputers and bins are read as ONNX Runtime computes them."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from skl2onnx import to_onnx
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from rerm import AdditiveModel, Ball, FormatError, LinearModel, certify_model, load_model
from tests.models.pipelines import NUMBERS, STEPS, TABLE, Y, bins, on, one_hot

ROWS = TABLE.fillna({"job": "none"})
DENSE = {"encode": "onehot-dense"}
EXPORTED = {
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
        (make_pipeline(SimpleImputer(), pp.StandardScaler(), bins(**DENSE)), ["debt", "amount"]),
        (pp.StandardScaler(), ["age"]),
    ),
}


def exported(step, path, integers=()):
    pipeline = make_pipeline(clone(step), LogisticRegression(max_iter=1000)).fit(ROWS, Y)
    kinds = {name: np.float32 if ROWS[name].dtype.kind == "f" else object for name in ROWS}
    sample = ROWS[:1].astype(kinds | dict.fromkeys(integers, np.int64))
    graph = to_onnx(pipeline, sample, options={"zipmap": False})
    path.write_bytes(graph.SerializeToString())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda rows: session.run(None, {n: rows[[n]].to_numpy(sample[n].dtype) for n in rows})


def assert_same(model, run, rows):
    labels, probabilities = run(rows)
    assert_allclose(expit(model.decision_function(rows)), probabilities[:, 1], atol=1e-5)
    assert_array_equal(model.predict(rows), labels)


@pytest.mark.parametrize("name", EXPORTED)
def test_on_and_beside_the_values_that_it_was_fitted_on(name, tmp_path):
    run, numbers = exported(EXPORTED[name], tmp_path / "model"), ROWS.select_dtypes("number")
    factors = [1, 1 + 1e-9, 1 - 1e-9, 1 + 1e-7] + [1 - 1e-7] * (name != "one-hot, numbers")
    rows = pd.concat([ROWS.assign(**numbers * factor) for factor in factors], ignore_index=True)
    model = load_model(tmp_path / "model")
    assert isinstance(model, AdditiveModel)
    assert_same(model, run, rows)


def test_unknown_levels_and_fractions_of_levels(tmp_path):
    run = exported(STEPS["one-hot, ignore"], tmp_path / "model")
    rows = ROWS[:6].assign(purpose="yacht", loans=[-1, -0.9, 0.9, 2.5, 4.9, 5])
    assert_same(load_model(tmp_path / "model"), run, rows)


def test_an_input_of_integers(tmp_path):
    run = exported(STEPS["one-hot, drop"], tmp_path / "model", ["loans"])
    assert_same(load_model(tmp_path / "model"), run, ROWS)


def test_it_is_certified_and_saved_like_any_other(tmp_path):
    labels = exported(EXPORTED["scorecard"], tmp_path / "model")(ROWS)[0]
    load_model(tmp_path / "model").save(tmp_path / "model.json")
    rows = ROWS.astype({"amount": np.float32})
    assert certify_model(load_model(tmp_path / "model.json"), rows, labels, Ball(0, 2)).robust.all()


def test_text_that_an_affine_graph_drops(tmp_path):
    exported(on(NUMBERS, pp.StandardScaler()), tmp_path / "model")
    assert isinstance(load_model(tmp_path / "model"), LinearModel)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (on(NUMBERS, PCA(), pp.Binarizer()), "Binarizer node .* mixes columns"),
        (
            on(["balance", "loans"], pp.PolynomialFeatures()),
            "ReduceProd node multiplies different columns",
        ),
        (on(["age"], pp.PolynomialFeatures(), pp.Binarizer()), "Binarizer node .* may turn"),
        (on(NUMBERS, pp.Normalizer()), "Normalizer node"),
        (STEPS["box-cox"], "Pow node"),
    ],
    ids=range(5),
)
def test_the_rest_is_refused_by_operator(step, message, tmp_path):
    exported(step, tmp_path / "model")
    with pytest.raises(FormatError, match=message):
        load_model(tmp_path / "model")
