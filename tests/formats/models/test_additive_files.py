"""Additive models in JSON files, pickles and skops files."""

import json
import pickle
import zipfile
from functools import reduce
from operator import getitem
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as pp
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold, TunedThresholdClassifierCV
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline

from rerm import (
    AdditiveModel,
    Ball,
    FormatError,
    InputError,
    LinearModel,
    certify_model,
    load_model,
)
from tests.models.pipelines import NUMBERS, STEPS, TABLE, Y, beside, fitted, on, scorecard

SAMPLE = Path(__file__).parent / "samples" / "version-2.json"


@pytest.mark.parametrize(
    "name",
    [
        *("nested", "imputer, marker", "one-hot, numbers", "quantiles, normal", "yeo-johnson"),
        *("imputer, log, scaler, splines", "bins, float32"),
    ],
)
def test_a_saved_model_reads_back_exactly(name, tmp_path):
    model = AdditiveModel(pipeline := fitted(STEPS[name]))
    model.save(first := tmp_path / "first.json")
    loaded, rows = pickle.loads(content := pickle.dumps(load_model(first))), beside(pipeline)
    assert b"rerm.models" not in content
    assert b"rerm.numerics" not in content
    assert_array_equal(loaded.decision_function(rows), model.decision_function(rows))
    loaded.save(second := tmp_path / "second.json")
    assert second.read_text() == first.read_text()


def test_the_sample_of_version_2():
    rows = pd.DataFrame(
        {"age": [29, 30, 8], "amount": [0, 9, np.nan], "purpose": ["car", "tv", "?"], "id": "x"}
    )
    expected = [1 + 29 / 8 + 0.5, 1 + 30 / 8 - 0.5 + 2 - np.log(10), 1 + 1 - 3 + 0.25]
    assert_allclose(load_model(SAMPLE).decision_function(rows), expected)
    assert load_model(SAMPLE).predict(rows).tolist() == ["good", "good", "bad"]


def test_an_affine_pipeline_is_saved_as_version_1(tmp_path):
    pipeline = fitted(on(NUMBERS, pp.StandardScaler()))
    AdditiveModel(pipeline).save(path := tmp_path / "model.json")
    assert json.loads(path.read_text())["version"] == 1
    assert isinstance(loaded := load_model(path), LinearModel)
    assert certify_model(loaded, TABLE, pipeline.predict(TABLE), Ball(0, 2)).robust.all()


def test_a_model_of_documents_is_saved_as_one_of_counts(tmp_path):
    documents = ["free free cash", "lunch today", "cash today", "free lunch"]
    pipeline = make_pipeline(CountVectorizer(), BernoulliNB()).fit(documents, [1, 0, 1, 0])
    AdditiveModel(pipeline).save(path := tmp_path / "model.json")
    loaded = load_model(path)
    assert loaded.feature_names == ("cash", "free", "lunch", "today")
    counts = pipeline[0].transform(documents)
    assert_allclose(loaded.decision_function(counts), pipeline[1].predict_joint_log_proba(counts))


def test_a_step_that_can_only_be_called_cannot_be_saved(tmp_path):
    model = AdditiveModel(fitted(on(["age", "loans"], pp.Normalizer())))
    with pytest.raises(InputError, match=r"Normalizer, on feature 'age'"):
        model.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_a_file_has_no_pipeline_to_prove_float32_jumps_with(tmp_path):
    AdditiveModel(fitted(STEPS["bins"])).save(path := tmp_path / "model.json")
    with pytest.raises(InputError, match="'age' as float32"):
        certify_model(load_model(path), TABLE.astype({"age": np.float32}), Y, Ball(0, 2))


_STAGE = ("curves", 1, "pieces", 1, "stages", 0)


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        (("version",), 1, "unknown fields"),
        (("version",), 3, "Upgrade"),
        (("coef",), [[1.0] * 9], "take one each"),
        (("feature_names",), ["age"], "1 names"),
        (("columns",), {}, "a list"),
        (("columns", 2, "levels"), ["car"], "one state for each level"),
        (("columns", 2, "levels"), ["car", "tv", "tv"], "no repeats"),
        (("columns", 2, "levels"), ["car", "tv", 1], "all text or all numbers"),
        (("columns", 2, "missing_marker"), "tv", "also a level"),
        (("columns", 0, "ignored"), True, "ignored"),
        (("columns", 0, "ignored"), "no", "true or false"),
        (("states", 0, "column"), -1, "position"),
        (("states", 0, "special"), "other", "no levels"),
        (("states", 0, "level"), "car", "each a text"),
        (("states", 2, "level"), "car", "twice"),
        (("curves", 1, "column"), 2, "column of text"),
        (("curves", 0, "column"), 3, "out of order"),
        (("curves", 0, "pieces"), [], "must start"),
        (("curves", 0, "pieces", 0, "from"), 0, "must start"),
        (("curves", 0, "pieces", 1, "from"), np.nan, "finite"),
        (("curves", 0, "pieces", 1, "stages"), [], "1 to 64"),
        ((*_STAGE, "coefficients"), [0, np.inf], "finite"),
        ((*_STAGE, "sizes"), [0, -1], "at least 0"),
        ((*_STAGE, "link"), ["log"], "one of"),
        ((*_STAGE, "center"), 1, "unknown fields"),
    ],
)
def test_a_damaged_file_is_refused(where, value, message, tmp_path):
    fields = json.loads(SAMPLE.read_text())
    reduce(getitem, where[:-1], fields)[where[-1]] = value
    (path := tmp_path / "model.json").write_text(json.dumps(fields))
    with pytest.raises(FormatError, match=message):
        load_model(path)


def test_a_file_cannot_claim_that_its_arithmetic_is_exact(tmp_path):
    fields = json.loads(SAMPLE.read_text())
    reduce(getitem, _STAGE, fields)["sizes"] = [0, 0]
    (path := tmp_path / "model.json").write_text(json.dumps(fields))
    load_model(path).save(path)
    assert reduce(getitem, _STAGE, json.loads(path.read_text()))["sizes"] == [0, 1]


@pytest.mark.parametrize(
    "last",
    [
        TunedThresholdClassifierCV(RidgeClassifier(), cv=StratifiedKFold(2)),
        CalibratedClassifierCV(RidgeClassifier(), cv=2, ensemble=False),
        GridSearchCV(RidgeClassifier(), {"alpha": [1, 2]}, cv=2, scoring="roc_auc"),
    ],
    ids=["tuned", "calibrated", "searched"],
)
def test_skops_files_and_pickles(last, tmp_path):
    pipeline = scorecard(last).fit(TABLE, Y)
    skops.io.dump(pipeline, tmp_path / "safe")
    joblib.dump(pipeline, tmp_path / "pickled")
    for model in load_model(tmp_path / "safe"), load_model(tmp_path / "pickled", allow_pickle=True):
        assert isinstance(model, AdditiveModel)
        assert_array_equal(model.predict(TABLE), pipeline.predict(TABLE))


def test_a_skops_file_with_other_code_is_refused(tmp_path):
    skops.io.dump(fitted(on(["age"], pp.FunctionTransformer(abs))), path := tmp_path / "model")
    with pytest.raises(FormatError, match=r"not trusted.*builtins\.abs"):
        load_model(path, allow_pickle=True)


def test_other_and_damaged_archives_are_refused(tmp_path):
    (path := tmp_path / "model").write_bytes(skops.io.dumps(fitted(STEPS["bins"]))[:-99])
    with pytest.raises(FormatError, match="not a whole"):
        load_model(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("X.npy", "")
    with pytest.raises(FormatError, match="not a skops file"):
        load_model(path)
