"""Dask arrays on a cluster of local processes."""

import itertools
import logging
import os
import signal

import cvxpy as cp
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression

import rerm
from rerm import Ball, Bounds, InputError, certify_model
from tests.large_rows import clipped, dense_rows, margins

X, Y, MODEL = dense_rows(600, 6)
BOX, LEAST = clipped(0.05)


def balanced(z, x):
    return [cp.norm(z - x) <= 0.1, cp.sum(z) == cp.sum(x), z >= 0, z <= 1]


def in_blocks(values=X):
    return da.from_array(values, chunks=(150, 4))


class TestOnWorkers:
    """One test, since a cluster takes seconds to start and each process of pytest needs its own."""

    def test_blocks_stay_put_and_a_lost_worker_changes_nothing(self, tmp_path):
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        options |= {"local_directory": tmp_path, "silence_logs": logging.CRITICAL}
        with LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster, Client(cluster):
            self.blocks_stay_put()
            self.lose_a_worker(tmp_path)
            self.errors_come_back()

    def blocks_stay_put(self):
        class Pinned(np.ndarray):
            def __reduce_ex__(self, protocol):
                raise AssertionError("A block was sent.")

        rows = da.from_array(X, chunks=(150, 6)).map_blocks(lambda b: b.view(Pinned), meta=X[:0])
        fitted = rerm.RobustClassifier(BOX, loss="logistic", alpha=0.1).fit(rows, Y)
        local = rerm.RobustClassifier(BOX, loss="logistic", alpha=0.1, tol=1e-8).fit(X, Y)
        assert -1e-8 <= fitted.objective_ - local.objective_ <= fitted.gap_
        expected = certify_model(MODEL, X, Y, balanced).lower
        for solver, route in ((None, "separable"), ("clarabel", "conic")):
            found = certify_model(MODEL, rows, Y, lambda z, x: balanced(z, x), solver=solver)
            assert found.route == route
            assert_allclose(found.lower, expected, atol=1e-7)

    def lose_a_worker(self, folder):
        def threat_that_kills(name, after):
            calls = []

            def minimize(c, x):
                calls.append(None)
                if len(calls) > after:
                    try:
                        (folder / name).touch(exist_ok=False)
                    except FileExistsError:
                        pass
                    else:
                        os.kill(os.getpid(), signal.SIGKILL)
                return np.clip(x - 0.05 * np.sign(c), 0, 1)

            return rerm.SupportSet(minimize)

        rows, y = in_blocks()[:160:2].rechunk((10, 6)).persist(), Y[:160:2]
        found = certify_model(MODEL, rows, y, threat_that_kills("certifying", 15))
        assert (folder / "certifying").exists()
        assert_allclose(found.lower, margins(LEAST, MODEL, X[:160:2], y), atol=1e-12)
        fits = [
            rerm.RobustClassifier(threat_that_kills("training", after), loss="logistic", alpha=0.3)
            for after in (np.inf, 90)
        ]
        calm, disturbed = (fit.fit(rows, y) for fit in fits)
        assert (folder / "training").exists()
        assert_array_equal(disturbed.gap_curve_, calm.gap_curve_)
        assert_array_equal(disturbed.coef_, calm.coef_)

    def errors_come_back(self):
        spoilt = X.copy()
        spoilt[437, 2] = 1.5
        with pytest.raises(rerm.OutsideSetError, match="Row 437 is outside"):
            certify_model(MODEL, in_blocks(spoilt), Y, BOX)


# The rest run on Dask's own threads, by the same tasks.
COLLECTIONS = {
    "array": in_blocks,
    "sparse blocks": lambda: in_blocks().rechunk({1: -1}).map_blocks(sparse.csr_array),
    "unknown and empty blocks": lambda: (both := in_blocks(np.vstack([X + 2, X])))[both[:, 0] < 2],
    "unknown columns and empty blocks": lambda: da.from_array(
        np.hstack([X, X]), chunks=((0, 200, 0, 400), (4, 4, 4))
    )[:, da.arange(12, chunks=4) < 6],
    "frame": lambda: dd.from_pandas(pd.DataFrame(X, columns=[*"abcdef"]), npartitions=3),
}


@pytest.mark.parametrize("kind", COLLECTIONS)
def test_verdicts_points_and_proofs_are_those_of_the_rows(kind, tmp_path):
    found = certify_model(MODEL, COLLECTIONS[kind](), da.from_array(Y, chunks=77), BOX)
    expected = margins(LEAST, MODEL, X, Y)
    assert_allclose(found.lower, expected, atol=1e-12)
    assert_array_equal([found.robust, found.attacked], [expected > 0, expected < 0])
    assert found.clean_accuracy == np.mean(Y * (X @ MODEL[0] + MODEL[1]) > 0)
    points = np.clip(X - 0.05 * np.sign(np.outer(Y, MODEL[0])), 0, 1)
    assert_allclose(found.adversarial_at([599, 3, 200]), points[[599, 3, 200]], atol=1e-15)
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", X=X, y=Y, threat=BOX).valid


@pytest.mark.parametrize("kind", COLLECTIONS)
def test_training_takes_every_option(kind):
    # Sorted labels leave blocks with one class, and the first has no weight at all.
    y, weights = (
        np.array([*"cab"])[np.sort(X[:, 1] * 2.99).astype(int)],
        (np.arange(600) // 200) ** 0.5,
    )
    y[::7] = "b"
    options = {"loss": "logistic", "alpha": 0.1, "standardize": True, "class_weight": "balanced"}
    rows = COLLECTIONS[kind]()
    fitted = rerm.RobustClassifier(Ball(0.05, 2), **options).fit(rows, y, da.from_array(weights))
    local = rerm.RobustClassifier(Ball(0.05, 2), tol=1e-7, **options).fit(X, y, weights)
    assert -1e-7 <= fitted.objective_ - local.objective_ <= fitted.gap_
    scores = X @ fitted.coef_.T + fitted.intercept_
    assert_allclose(fitted.decision_function(rows), scores.squeeze(), atol=1e-12)
    assert hasattr(fitted, "feature_names_in_") == (kind == "frame")


def test_regression_reaches_the_local_optimum():
    targets = X @ MODEL[0] + 5
    fitted, local = (rerm.RobustRegressor(BOX).fit(rows, targets) for rows in (in_blocks(), X))
    assert abs(fitted.objective_ - local.objective_) <= max(fitted.gap_, local.gap_)


def test_float32_blocks_are_judged_in_float32():
    rows = X.astype(np.float32)
    model = LogisticRegression().fit(rows, Y)
    model.intercept_[:] = 0
    model.coef_[:] = [1, -1, 0, 0, 0, 0]
    rows[:, 0], rows[:, 1] = 1 + np.float32(2**-23), 1
    found = certify_model(model, in_blocks(rows), np.ones(600), Ball(0, 2))
    assert found.unknown.all()


def test_points_are_not_built_from_a_source_that_has_changed():
    source = X.copy()
    rows = in_blocks(np.arange(600)[:, None] + np.zeros(6, dtype=int)).rechunk({1: -1})
    found = certify_model(MODEL, rows.map_blocks(lambda at: source[at[:, 0]], meta=X[:0]), Y, BOX)
    source[310, 0] = 0.123
    with pytest.raises(InputError, match=r"X has changed .* from row 300"):
        found.adversarial_at([301])


def with_nan():
    spoilt = X.copy()
    spoilt[451, 3] = np.nan
    return in_blocks(spoilt)


BAD = {
    "NaN in row 451, feature 3": lambda: (with_nan(), Y),
    r"y must have shape \(600,\)": lambda: (in_blocks(), Y[1:]),
    r"shape \(rows, features\)": lambda: (in_blocks()[:, 0], Y),
    "X is a Dask Delayed": lambda: (dask.delayed(X), Y),
    "no rows": lambda: (in_blocks()[:0], Y[:0]),
    "has 149 rows, where Dask expects 150": lambda: (
        in_blocks().rechunk({1: -1}).map_blocks(lambda block: block[1:], meta=X[:0]),
        Y,
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(message):
    for job in (
        lambda rows, y: certify_model(MODEL, rows, y, Ball(0.1, 2) & Bounds(0, 1)),
        rerm.RobustClassifier(BOX).fit,
    ):
        with pytest.raises(InputError, match=message):
            job(*BAD[message]())


FRAME = pd.DataFrame(X, columns=[*"abcdef"]).assign(y=Y, key=np.arange(600) * 7 % 50)
SHUFFLES = {
    "set_index": lambda frame: frame.set_index("key"),
    "merge": lambda frame: frame.merge(dd.from_pandas(FRAME[["key"]][:50], 4), on="key"),
}


@pytest.mark.parametrize("method", ["disk", "p2p"])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_rows_and_labels_with_no_fixed_order_are_refused(shuffle, method):
    jobs = (
        lambda rows, y: certify_model(MODEL, rows, y, BOX),
        lambda rows, y: rerm.certified_radius(MODEL, rows, y, 2),
        lambda rows, y: rerm.find_separator(rows, y, BOX),
        rerm.RobustClassifier(BOX).fit,
    )
    with dask.config.set({"dataframe.shuffle.method": method}):
        frame = SHUFFLES[shuffle](dd.from_pandas(FRAME, 4))
        rows = frame[[*"abcdef"]]
        cases = (
            ("X", rows, Y),
            ("X", rows.values, Y),
            ("y", in_blocks(), frame.y),
            ("y", X, frame.y),
        )
        for job, (name, *given) in itertools.product(jobs, cases):
            with pytest.raises(InputError, match=f"^{name} comes from a Dask shuffle"):
                job(*given)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_shuffled_frame_that_is_persisted_keeps_its_labels_and_index(shuffle):
    frame = SHUFFLES[shuffle](dd.from_pandas(FRAME, 4)).persist()
    found, whole = certify_model(MODEL, frame[[*"abcdef"]], frame.y, BOX), frame.compute()
    expected = margins(LEAST, MODEL, whole[[*"abcdef"]].to_numpy(), whole.y.to_numpy())
    assert_allclose(found.lower, expected, atol=1e-12)
    assert_array_equal(found.to_frame().index, whole.index)


def test_labels_that_were_not_sorted_with_their_rows_are_refused():
    frame = FRAME[::-1]
    rows = dd.from_pandas(frame[[*"abcdef"]], 3)
    with pytest.raises(InputError, match="y has X's index in another order"):
        certify_model(MODEL, rows, frame.y, BOX)
    with pytest.raises(InputError, match="sample_weight has X's index in another order"):
        rerm.RobustClassifier(BOX).fit(rows, FRAME.y, frame.key)


def test_blocks_that_come_back_in_another_order_are_refused():
    turns = itertools.count()
    rows = da.from_array(X, chunks=(150, 6))
    rows = rows.map_blocks(lambda block: np.roll(block, next(turns), axis=0), meta=X[:0])
    with pytest.raises(InputError, match="X has changed since it was first read"):
        certify_model(MODEL, rows, Y, BOX)


WHOLE = {
    **COLLECTIONS,
    "mixed frame": lambda: dd.from_pandas(FRAME[[*"abcdef"]].astype({"a": np.float32}), 3),
}


@pytest.mark.parametrize("kind", WHOLE)
def test_other_functions_compute_the_rows_whole(kind):
    distances = np.maximum(Y * (X @ MODEL[0] + MODEL[1]), 0) / np.linalg.norm(MODEL[0])
    assert_allclose(rerm.certified_radius(MODEL, WHOLE[kind](), Y, 2).lower, distances, atol=1e-6)


def per_row_jobs(rows, column):
    """Every way to pass one value per row beside X, with the name of the argument."""
    n, regressor = len(rows), LinearRegression().fit(X, Y)
    y, scorer = np.resize([-1, 1], n), rerm.robust_scorer(BOX)
    return (
        ("y", lambda: certify_model(MODEL, rows, column, BOX)),
        ("y", lambda: rerm.certified_radius(MODEL, rows, column, 2)),
        ("y", lambda: rerm.verify_claims(MODEL, rows, column, BOX, robust=np.ones(n))),
        ("adversarial", lambda: rerm.verify_claims(MODEL, rows, y, BOX, adversarial=column)),
        ("y", lambda: rerm.RobustClassifier(BOX).fit(rows, column)),
        ("y", lambda: rerm.NoiseTolerantClassifier().fit(rows, column)),
        ("sample_weight", lambda: rerm.RobustRegressor(BOX).fit(rows, y, abs(column))),
        ("y", lambda: scorer(regressor, rows, column)),
        ("sample_weight", lambda: scorer(MODEL, rows, y, abs(column))),
    )


@pytest.mark.parametrize("change", [lambda f: f, lambda f: f.reset_index(drop=True)])
def test_rows_that_were_dropped_from_each_apart_are_refused(change):
    frame = FRAME.astype(float)
    frame.loc[3, "a"] = frame.loc[500, "y"] = np.nan
    frame = dd.from_pandas(frame, 3)
    rows, y = change(frame[[*"abcdef"]].dropna()), change(frame.y.dropna())
    for name, job in per_row_jobs(rows, y):
        with pytest.raises(InputError, match=f"^{name} has (another index|X's index in another)"):
            job()


def test_labels_that_are_shuffled_after_their_rows_were_persisted_are_refused():
    frame = dd.from_pandas(FRAME.set_axis(np.arange(600) // 200), 3)
    rows, y = frame[[*"abcdef"]].persist(), frame.shuffle("key", shuffle_method="tasks").y
    assert (y.compute() != Y).any()
    for name, job in per_row_jobs(rows, y):
        with pytest.raises(InputError, match=f"^Only one of X and {name} is shuffled"):
            job()


def test_a_frame_that_is_shuffled_in_a_fixed_order_keeps_its_labels():
    frame = dd.from_pandas(FRAME, 3).sort_values("key", shuffle_method="tasks", ignore_index=True)
    rows, whole = frame[[*"abcdef"]], pd.concat(dask.compute(*frame.to_delayed()))
    expected = margins(LEAST, MODEL, whole[[*"abcdef"]].to_numpy(), whole.y.to_numpy())
    assert_allclose(certify_model(MODEL, rows, frame.y, BOX).lower, expected, atol=1e-12)
    radii = rerm.certified_radius(MODEL, rows, frame.y, 2).lower
    clean = whole.y * (whole[[*"abcdef"]] @ MODEL[0] + MODEL[1])
    assert_allclose(radii, np.maximum(clean, 0) / np.linalg.norm(MODEL[0]), atol=1e-9)
    with pytest.raises(InputError, match="Only one of X and y is shuffled"):
        certify_model(MODEL, rows, frame.y.compute().to_numpy(), BOX)


def test_columns_of_parquet_files_are_certified_and_trained_on(tmp_path):
    wide = FRAME.assign(**{f"unused{k}": 0.0 for k in range(20)})
    for part in range(6):
        wide[100 * part : 100 * part + 100].to_parquet(tmp_path / f"{part}.parquet", index=False)
    frame = dd.read_parquet(tmp_path)
    rows = frame[[*"abcdef"]]
    for y in (frame.y, FRAME.y):
        found = certify_model(MODEL, rows, y, BOX)
        assert_allclose(found.lower, margins(LEAST, MODEL, X, Y), atol=1e-12)
    fitted, local = (rerm.RobustRegressor(BOX).fit(*given) for given in ((rows, frame.y), (X, Y)))
    assert abs(fitted.objective_ - local.objective_) <= max(fitted.gap_, local.gap_)


def test_a_file_from_dask_rows_names_the_threat_as_the_user_wrote_it(tmp_path):
    threat = rerm.SupportSet(lambda c, x: x) | (lambda z, x: [cp.abs(z - x) <= 0.01 * np.abs(x)])
    certify_model(MODEL, in_blocks(X[:6]), Y[:6], threat).save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", threat=threat, allow_unchecked=True)
