"""A verdict is about what the model computes on the rows as they are stored."""

from dataclasses import replace

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import RobustScaler, StandardScaler

import rerm
from rerm import Ball, InputError, certify_model
from rerm.oracles.closed_form.oracle import ClosedFormOracle

X, Y, BALL = np.array([[8.0], [9], [11], [12]]), np.array([0, 0, 1, 1]), Ball(0.5, 2)
CENTRED = make_pipeline(RobustScaler(), LogisticRegression()).fit(X, Y)
SPARSE = {
    "csr": sparse.csr_array,
    "coo": sparse.coo_matrix,
    "pandas": lambda rows: pd.DataFrame(rows).astype(pd.SparseDtype(float, 0)),
    "dask": lambda rows: da.from_array(rows, chunks=2).map_blocks(sparse.csr_array),
}


def reloaded(model, folder):
    joblib.dump(model, folder / "model.joblib")
    return rerm.load_model(folder / "model.joblib", allow_pickle=True)


@pytest.mark.parametrize("kind", SPARSE)
def test_a_scaler_that_does_not_centre_sparse_rows_is_refused(kind, tmp_path):
    assert_array_equal(CENTRED.predict(sparse.csr_array(X)), 1)
    rows, regressor = SPARSE[kind](X), make_pipeline(RobustScaler(), LinearRegression()).fit(X, Y)
    jobs = (
        lambda: certify_model(CENTRED, rows, Y, BALL),
        lambda: certify_model(reloaded(CENTRED, tmp_path), rows, Y, BALL),
        lambda: rerm.certified_radius(CENTRED, rows, Y, 2),
        lambda: rerm.verify_claims(CENTRED, rows, Y, BALL, robust=np.ones(4)),
        lambda: rerm.verify_radii(CENTRED, rows, Y, 0.5, 2),
        lambda: rerm.robust_scorer(BALL)(CENTRED, rows, Y),
        lambda: rerm.prediction_bounds(regressor, rows, BALL),
    )
    for job in jobs:
        with pytest.raises(InputError, match=r"Row \d gets the score"):
            job()
    certify_model(CENTRED, X, Y, BALL).save(path := tmp_path / "proof.npz")
    assert rerm.verify_certificate(path, model=CENTRED, X=X).valid
    assert "gets the score" in rerm.verify_certificate(path, model=CENTRED, X=rows).failures[0]


def test_rows_that_the_model_does_not_take_as_stored_are_certified_by_their_values():
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y)
    assert certify_model(model, sparse.csr_array(X), Y, BALL).robust.all()


def categorical(columns):
    return pd.DataFrame(columns).astype({"a": "category"})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, categorical])
def test_a_float32_column_is_seen_in_every_kind_of_frame(frame):
    a = 1e6 + np.arange(-20, 21) / 16
    columns, y = {"a": a, "b": np.zeros(41)}, a > 1e6
    model = make_pipeline(make_column_transformer((StandardScaler(), [0])), LogisticRegression())
    model.fit(frame(columns), y)
    model[0].transformers_[0][1].mean_ += 0.03  # which float32 rounds away
    model[1].intercept_[:] = model[1].coef_[0] * 0.02
    mixed = frame(columns | {"a": a.astype(np.float32)})
    as_pandas = pd.DataFrame(columns).astype({"a": np.float32})
    wrong = model.predict(as_pandas) != y
    assert wrong.any()
    assert certify_model(model, frame(columns), y, Ball(0, 2)).robust.all()
    assert not certify_model(model, mixed, y, Ball(0, 2)).robust[wrong].any()


def test_columns_may_share_a_name():
    frame = pd.DataFrame(np.hstack([X, X]), columns=["a", "a"])
    assert certify_model(([1, 1], -20), frame, Y, BALL).robust.all()


def overflowing():
    """The second feature hardly counts, but is 1,000 times as large between the steps."""
    model = make_pipeline(StandardScaler(with_mean=False), LogisticRegression())
    model.fit([[-1, -1e-3], [1, 1e-3]], [0, 1])
    model[1].coef_[:], model[1].intercept_[:] = [1, 0], 0
    return model


@pytest.mark.parametrize(("kind", "large"), [(np.float16, 100), (np.float32, 1e36)])
@pytest.mark.parametrize("is_loaded", [False, True])
def test_overflow_between_steps_is_never_robust(kind, large, is_loaded, tmp_path):
    original, rows, y = overflowing(), np.array([[5, 0], [5, large]], dtype=kind), [1, 1]
    with pytest.raises(ValueError, match="infinity"), np.errstate(over="ignore"):
        original.predict(rows)
    model = reloaded(original, tmp_path) if is_loaded else original
    assert_array_equal(certify_model(model, rows, y, Ball(0.1, 2)).robust, [True, False])
    assert rerm.certified_radius(model, rows, y, 2).lower[1] == 0

    def reaching(z, x):
        return [z[0] == x[0], z[1] - x[1] <= large, z[1] >= x[1]]

    assert certify_model(model, rows[:1], y[:1], reaching).unknown.all()
    assert certify_model(model, rows[:1].astype(float), y[:1], reaching).robust.all()


def test_an_overflow_that_is_ruled_out_on_trust_leaves_the_row_unchecked(monkeypatch):
    minimize, rows = ClosedFormOracle.minimize, np.float32([[5, 0]])

    def on_trust(oracle, query):
        found = minimize(oracle, query)
        return found if query.c.any() else replace(found, checked_lower=np.array([-np.inf]))

    assert certify_model(overflowing(), rows, [1], BALL).checked.all()
    monkeypatch.setattr(ClosedFormOracle, "minimize", on_trust)
    found = certify_model(overflowing(), rows, [1], BALL)
    assert (found.robust & ~found.checked).all()


def test_a_file_cannot_vouch_for_steps_that_it_does_not_hold(tmp_path):
    model, rows = overflowing(), np.array([[5, 0]], dtype=np.float32)
    reloaded(model, tmp_path).save(tmp_path / "model.json")
    plain, path = rerm.load_model(tmp_path / "model.json"), tmp_path / "proof.npz"
    assert certify_model(plain, rows.astype(np.float16), [1], BALL).unknown.all()
    certify_model(model, rows, [1], BALL).save(path)
    assert rerm.verify_certificate(path, model=model, X=rows).valid
    rows[0, 1] = 1e36
    certify_model(plain, rows, [1], BALL).save(path)
    assert "may overflow" in rerm.verify_certificate(path, model=model, X=rows).failures[0]


def test_integers_that_wrap_around_are_never_robust():
    union = FeatureUnion([("same", "passthrough")], transformer_weights={"same": 3})
    model = make_pipeline(union, LogisticRegression()).fit(np.array([[-9], [9]]), [0, 1])
    rows, y = np.array([[10], [42], [50]], dtype=np.int8), np.ones(3)
    assert_array_equal(model.predict(rows + 1), [1, 0, 0])
    assert_array_equal(certify_model(model, rows, y, Ball(1, 2)).robust, [True, False, False])
    assert certify_model(model, rows.astype(int), y, Ball(1, 2)).robust.all()


def test_a_masked_array_keeps_its_precision(tmp_path):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    model = reloaded(pipeline.fit([[1e6 - 1.01], [1e6 + 0.99]], [0, 1]), tmp_path)
    rows, threat = np.float32([[1e6]]), Ball(0.001, 2)
    assert certify_model(model, rows.astype(float), [1], threat).robust.all()
    assert not certify_model(model, np.ma.array(rows), [1], threat).robust.any()


def test_a_move_that_raises_the_margin_may_wrap_around_too():
    union = FeatureUnion([("same", "passthrough")], transformer_weights={"same": 3})
    model = make_pipeline(union, LogisticRegression()).fit(np.array([[-9], [9]]), [0, 1])
    rows = np.array([[10]], dtype=np.int8)
    for step, label in ((1, 1), (40, 0)):
        assert model.predict(rows + step) == label
        threat = rerm.IncreaseOnly([0]) & Ball(step, np.inf)
        assert certify_model(model, rows, [1], threat).robust == label
