"""A large X is read where it lies."""

import pickle
import tempfile

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm import Ball, Bounds, InputError, certify_model
from rerm.oracles import sharding
from rerm.runtime import spool
from tests.catalogue import EVERY_ADVERSARY, EVERY_SET, WHOLE_ROWS, both_ways, some_rows
from tests.large_rows import ball, clipped, dense_rows, margins, peak_memory

X, Y, MODEL = dense_rows()
THREATS = {
    "ℓ1": ball(0.3, 1),
    "ℓ3": ball(0.1, 3),
    "clipped": clipped(0.02),
    "clipped, scaled and frozen": clipped(0.03, np.linspace(0.1, 1.3, 40), (3, 7)),
    "relative": (rerm.Relative(0.05), lambda X, C: (X * C - 0.05 * np.abs(X * C)).sum(1)),
}


def mapped(values, folder):
    np.save(folder / "rows.npy", values)
    return np.load(folder / "rows.npy", mmap_mode="r")


LAYOUTS = {
    "plain": lambda folder: X.copy(),
    "float32 on disk": lambda folder: mapped(X.astype(np.float32), folder),
    "by columns": lambda folder: np.asfortranarray(X),
    "strided": lambda folder: np.repeat(X, 2, axis=1)[:, ::2],
    "big-endian": lambda folder: X.astype(">f8"),
    "bytes": lambda folder: X.round().astype(np.uint8),
    "frame of several types": lambda folder: pd.DataFrame(X).astype({0: bool, 1: np.int16}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", THREATS)
def test_margins_and_points_are_right_in_every_layout(name, layout, tmp_path):
    (threat, least), rows = THREATS[name], LAYOUTS[layout](tmp_path)
    values = np.array(rows, dtype=float)
    found, expected = certify_model(MODEL, rows, Y, threat), margins(least, MODEL, values, Y)
    assert_allclose([found.lower, found.upper], [expected, expected], atol=1e-10)
    assert_array_equal([found.robust, found.attacked], [expected > 0, expected < 0])
    assert found.clean_accuracy == np.mean(Y * (values @ MODEL[0] + MODEL[1]) > 0)
    reached = Y * (found.adversarial @ MODEL[0] + MODEL[1])
    assert (reached <= found.upper).all()
    assert_allclose(reached, expected, atol=1e-10)
    assert_array_equal(np.array(rows, dtype=float), values)


@pytest.fixture(scope="module")
def on_disk(tmp_path_factory):
    rows, y, model = dense_rows(30_000, 400)
    return mapped(rows.astype(np.float32), tmp_path_factory.mktemp("rows")), y, model


JOBS = {
    "certify": lambda X, y, model: certify_model(model, X, y, Ball(0.01, 2)),
    "certify, clipped": lambda X, y, model: certify_model(model, X, y, clipped(0.001)[0]),
    "bound": lambda X, y, model: rerm.prediction_bounds(model, X, Ball(0.1, 1)),
    "train": lambda X, y, _: rerm.RobustClassifier(clipped(0.001)[0], tol=0.1).fit(X, y).predict(X),
    "train, ℓ2": lambda X, y, _: rerm.RobustClassifier(Ball(0.01, 2), alpha=1, tol=0.1).fit(X, y),
    "mirror descent": lambda X, y, _: rerm.NoiseTolerantClassifier(
        1e-4, noise_rate=0.2, max_iter=1
    ).fit(X, y),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("job", JOBS)
def test_a_file_of_float32_is_never_copied(job, on_disk):
    _, peak = peak_memory(lambda: JOBS[job](*on_disk))
    assert peak < on_disk[0].nbytes / 4


def test_listed_points_are_held_a_shard_at_a_time(monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY", 2**20)
    rows, y, model = dense_rows(60_000, 64)
    threat = rerm.ImageTransforms((8, 8), max_shift=1)
    found, peak = peak_memory(lambda: certify_model(model, rows, y, threat))
    assert peak < rows.nbytes  # all the points would take nine times that
    images = np.pad(rows.reshape(-1, 8, 8), ((0, 0), (1, 1), (1, 1)))
    shifts = [images[:, i : i + 8, j : j + 8].reshape(-1, 64) for i in range(3) for j in range(3)]
    expected = np.min([y * (Z @ model[0] + model[1]) for Z in shifts], axis=0)
    assert_allclose(found.lower, expected, atol=1e-10)
    assert_allclose(y * (found.adversarial @ model[0] + model[1]), expected, atol=1e-10)


def test_only_the_worst_listed_points_are_kept(monkeypatch, tmp_path):
    rows, y, model = dense_rows(4000, 64)
    monkeypatch.setattr(spool, "_IN_MEMORY", rows.nbytes)
    monkeypatch.setattr(sharding, "_MOST_KEPT_SHARDS", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "nowhere to spill"))
    found = certify_model(model, rows, y, rerm.ImageTransforms((8, 8), max_shift=1))
    assert_allclose(y * (found.adversarial @ model[0] + model[1]), found.lower, atol=1e-10)


def test_nothing_is_built_from_rows_that_have_changed(tmp_path):
    rows = X.copy()
    found = certify_model(MODEL, rows, Y, Ball(0.1, 2))
    minimum = rerm.compile_oracle(Ball(0.1, 2), 40).minimize(MODEL[0], rows)
    before = found.adversarial_at([5, 2])
    # The model gives this feature no weight, so the margins would not show it.
    rows[20_000, np.argmin(np.abs(MODEL[0]))] += 1e-9
    assert_array_equal(found.adversarial_at([5, 2]), before)
    for ask in (
        lambda: found.adversarial,
        lambda: found.adversarial_at(20_000),
        lambda: found.save(tmp_path / "proof.npz"),
        lambda: pickle.dumps(found),
        lambda: minimum.points,
        lambda: minimum.weighted_sum(np.ones(len(rows))),
    ):
        with pytest.raises(InputError, match=r"X has changed .* rows 18,432 and 20,479"):
            ask()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("rows", [7, -1, [9, 2, 9], slice(3, 30, 4), Y[:50] > 0, []], ids=repr)
def test_some_worst_points_are_those_rows_of_all(rows):
    found = certify_model(MODEL, X[:50], Y[:50], Ball(0.2, 2) & Bounds(0, 1))
    for certificate in (found, pickle.loads(pickle.dumps(found))):
        assert_array_equal(certificate.adversarial_at(rows), found.adversarial[rows], strict=True)


@pytest.mark.parametrize("rows", [50, "a", [0.5], [True, False], None, (1, 2)], ids=repr)
def test_rows_that_do_not_exist_are_refused(rows):
    with pytest.raises(InputError, match="over the 50 rows"):
        certify_model(MODEL, X[:50], Y[:50], Ball(0.2, 2)).adversarial_at(rows)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN in row 29123, feature 7"), (1.5, "Row 29123 is outside")]
)
def test_a_bad_cell_far_down_is_named(value, message):
    rows = X.copy()
    rows[29_123, 7] = rows[29_500, 2] = value
    with pytest.raises(InputError, match=message):
        certify_model(MODEL, rows, Y, clipped(0.1)[0])


def test_a_point_that_would_overflow_is_no_attack():
    found = certify_model(([-1e-300], 1.5e8), [[1e308]], [1], Ball(1e308, np.inf))
    assert found.unknown.all()


@pytest.mark.parametrize(
    "entry",
    both_ways(
        [
            entry
            for entry in (*EVERY_SET, *EVERY_ADVERSARY)
            if {entry.route, entry.fallback}.isdisjoint(("closed_form", "shift"))
            and entry.name != "membership"  # too slow
        ]
    ),
)
def test_shards_that_were_put_away_give_the_same_certificate(entry, monkeypatch, tmp_path):
    rows = np.tile(WHOLE_ROWS, (2, 1)) if entry in EVERY_ADVERSARY else some_rows(count=6)
    model, y = (np.array([1, -2, 0.5, 1, 1.5, -1]), 0.3), np.array([1, 1, 1, 1, 1, -1])
    whole = certify_model(model, rows, y, entry.threat)
    whole.save(tmp_path / "whole.npz")  # saving cuts the same shards again, so before they change
    monkeypatch.setattr(sharding, "_rows_per_shard", lambda *_: 2)
    monkeypatch.setattr(sharding, "_MOST_KEPT_SHARDS", 0)
    monkeypatch.setattr(spool, "_IN_MEMORY", 1)
    found = certify_model(model, rows, y, entry.threat)
    assert_array_equal([found.robust, found.attacked], [whole.robust, whole.attacked])
    assert_allclose(y * (found.adversarial @ model[0] + 0.3), whole.upper, atol=1e-2)
    found.save(tmp_path / "shards.npz")
    assert rerm.verify_certificate(tmp_path / "shards.npz", allow_unchecked=True).valid
    assert_array_equal(*(np.load(tmp_path / n)["checked"] for n in ("shards.npz", "whole.npz")))


def test_sets_are_not_rebuilt_from_a_parameter_that_has_changed(monkeypatch, tmp_path):
    monkeypatch.setattr(sharding, "_MOST_KEPT_SHARDS", 0)
    share = cp.Parameter(value=0.1)
    found = certify_model(
        MODEL, X[:12], np.ones(12), lambda z, x: [cp.abs(z - x) <= share * np.abs(x)]
    )
    share.value = 0.5
    assert np.abs(found.adversarial - X[:12]).max() <= 0.1 + 1e-15
    with pytest.raises(InputError, match="threat has changed"):
        found.save(tmp_path / "proof.npz")
