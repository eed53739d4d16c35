"""Exported pipelines with encoders, imputers and bins are read as ONNX Runtime computes them."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from rerm import AdditiveModel, Ball, FormatError, LinearModel, certify_model, load_model
from tests.other_tools.skl2onnx_graphs import ADDITIVE, ROWS, SAMPLES

INPUT_TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(string)": object}

skl2onnx = SAMPLES.fixture()


@pytest.fixture
def exported(skl2onnx, tmp_path):
    """Return a function that saves a job's graph, and returns the runtime's way to run it."""

    def exported(name):
        (path := tmp_path / "model").write_bytes(skl2onnx(name).file)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        kinds = {column.name: INPUT_TYPES[column.type] for column in session.get_inputs()}
        return lambda rows: session.run(None, {n: rows[[n]].to_numpy(kinds[n]) for n in rows})

    return exported


def assert_same(model, run, rows):
    labels, probabilities = run(rows)
    assert_allclose(expit(model.decision_function(rows)), probabilities[:, 1], atol=1e-5)
    assert_array_equal(model.predict(rows), labels)


@pytest.mark.parametrize("name", ADDITIVE)
def test_on_and_beside_the_values_that_it_was_fitted_on(exported, name, tmp_path):
    run, numbers = exported(name), ROWS.select_dtypes("number")
    factors = [1, 1 + 1e-9, 1 - 1e-9, 1 + 1e-7] + [1 - 1e-7] * (name != "one-hot, numbers")
    rows = pd.concat([ROWS.assign(**numbers * factor) for factor in factors], ignore_index=True)
    model = load_model(tmp_path / "model")
    assert isinstance(model, AdditiveModel)
    assert_same(model, run, rows)


def test_unknown_levels_and_fractions_of_levels(exported, tmp_path):
    run = exported("one-hot, ignore")
    rows = ROWS[:6].assign(purpose="yacht", loans=[-1, -0.9, 0.9, 2.5, 4.9, 5])
    assert_same(load_model(tmp_path / "model"), run, rows)


def test_an_input_of_integers(exported, tmp_path):
    run = exported("integer input")
    assert_same(load_model(tmp_path / "model"), run, ROWS)


def test_it_is_certified_and_saved_like_any_other(exported, tmp_path):
    labels = exported("scorecard")(ROWS)[0]
    load_model(tmp_path / "model").save(tmp_path / "model.json")
    rows = ROWS.astype({"amount": np.float32})
    assert certify_model(load_model(tmp_path / "model.json"), rows, labels, Ball(0, 2)).robust.all()


def test_text_that_an_affine_graph_drops(exported, tmp_path):
    exported("text is dropped")
    assert isinstance(load_model(tmp_path / "model"), LinearModel)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("PCA, binarizer", "Binarizer node .* mixes columns"),
        ("products", "ReduceProd node multiplies different columns"),
        ("polynomial, binarizer", "Binarizer node .* may turn"),
        ("normalizer of columns", "Normalizer node"),
        ("box-cox", "Pow node"),
    ],
)
def test_the_rest_is_refused_by_operator(exported, name, message, tmp_path):
    exported(name)
    with pytest.raises(FormatError, match=message):
        load_model(tmp_path / "model")
