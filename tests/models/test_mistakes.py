"""What is passed for numbers by mistake gets an error that names the call that does the job."""

from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rerm
from rerm import InputError, LinearModel

X, BALL, W = np.eye(2), rerm.Ball(1, 2), cp.Variable(2)
PIPELINE = make_pipeline(StandardScaler(), RidgeClassifier()).fit(X, [0, 1])
ORACLE = rerm.compile_oracle(BALL, 2)
MISTAKES = [
    (lambda: LinearModel(PIPELINE), r"\(Pipeline\).*rerm.certify_model.*rerm.AdditiveModel"),
    (lambda: LinearModel(PIPELINE[-1]), r"\(RidgeClassifier\).*rerm.certify_model"),
    (lambda: LinearModel(SimpleNamespace(params=X[0], predict=X.dot)), "rerm.certify_model"),
    (lambda: LinearModel("model.json"), "rerm.load_model"),
    (lambda: LinearModel(Path("model.json")), "rerm.load_model"),
    (lambda: LinearModel(([1, 2], 0)), r"LinearModel\(\*pair\)"),
    (lambda: LinearModel(W), r"`\.value`.*rerm.RobustClassifier"),
    (lambda: LinearModel([1, 2], cp.Variable()), "^intercept .*CVXPY"),
    (lambda: rerm.AdditiveModel(LinearModel([1, 2])), "as it is to rerm.certify_model"),
    (lambda: rerm.load_model(PIPELINE), "as it is, as to rerm.certify_model"),
    (lambda: ORACLE.minimize(W, X), r"`\.value`.*rerm.RobustClassifier"),
    (lambda: ORACLE.minimize([2 * W[0], 1], X), "rerm.RobustClassifier"),
    (lambda: ORACLE.minimize(cp.Minimize(cp.sum(W)), X), "fixed weights"),
    (lambda: ORACLE.minimize(np.sum, X), r"project\(x, z\)"),
    (lambda: ORACLE.minimize(PIPELINE, X), "rerm.certify_model"),
    (lambda: ORACLE.minimize(([1, 2], 0), X), "rerm.certify_model"),
    (lambda: ORACLE.minimize([1, 2], cp.Variable((2, 2))), r"^X .*`\.value`"),
    (lambda: ORACLE.minimize([1, 2], X).weighted_sum(W), "weights @ minimum.points"),
    (lambda: ORACLE.contains(X[0], W), r"^z .*minimize\(c, X\).points"),
    (lambda: ORACLE.project(W, X[0]), r"^x .*`\.value`"),
    (lambda: ORACLE.separate(X[0], W), r"^z .*`\.value`"),
    (lambda: rerm.Oracle(BALL, 2, None), "rerm.compile_oracle"),
    (lambda: rerm.Minimum([1, 2], X), r"minimize\(c, X\)"),
    (lambda: rerm.compile_oracle(BALL, X), r"X.shape\[1\]"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES, ids=range(len(MISTAKES)))
def test_the_error_names_the_call_that_does_the_job(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_weights_that_only_resemble_a_mistake_are_taken():
    assert LinearModel(pd.Series({"fit": 1, "predict": 2})).feature_names == ("fit", "predict")
    assert LinearModel(([1, 2], [3, 4])).coef.shape == (2, 2)
    assert ORACLE.minimize((3, 4), X).lower == pytest.approx([-2, -1])
