"""Certificates are saved and checked a block at a time, whose rows share a conic enclosure."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rerm import Ball, Bounds, certify_model, verify_certificate
from rerm.proofs import conic_checker
from tests.catalogue import EVERY_SET, FEATURES, both_ways, some_rows

W = np.random.default_rng(0).normal(size=FEATURES)
A = np.eye(FEATURES) + 0.2 * np.random.default_rng(1).normal(size=(FEATURES, FEATURES))
FALLING_BACK = [e for e in EVERY_SET if e.name in ("largest two", "x times a variable")]


def ellipsoid_in_a_box(z, x):
    return [cp.norm(A @ (z - x)) <= 0.2, z >= 0, z <= 1]


def certified(X, threat):
    b = -np.median(X @ W)
    return certify_model((W, b), X, X @ W + b > 0, threat)


def assert_claims_kept(found, path, tolerance):
    assert verify_certificate(path)
    with np.load(path) as file:
        for name in ("robust", "attacked", "checked"):
            assert_array_equal(file[name], getattr(found, name))
        assert (np.abs(file["lower"] - found.lower) <= tolerance).all()


@pytest.mark.parametrize("entry", both_ways([*EVERY_SET[::3], *FALLING_BACK]))
def test_no_claim_is_lost_between_blocks(entry, tmp_path, monkeypatch):
    monkeypatch.setattr("rerm.proofs.certificate_blocks._MOST_CELLS", 3 * FEATURES)
    (found := certified(some_rows(count=8), entry.threat)).save(path := tmp_path / "proof.npz")
    assert_claims_kept(found, path, 1e-7)
    assert verify_certificate(path, threat=entry.threat, exact=True)
    assert_allclose(np.load(path)["points"], found.adversarial, atol=1e-5)


def test_a_false_claim_is_found_in_whichever_block_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr("rerm.proofs.certificate_blocks._MOST_CELLS", 3 * FEATURES)
    certified(some_rows(count=8), ellipsoid_in_a_box).save(path := tmp_path / "proof.npz")
    honest = dict(np.load(path))
    for row in range(8):
        raised = honest["lower"] + 1e-6 * (np.arange(8) == row)
        np.savez(path, **honest | {"lower": raised, "upper": honest["upper"] + 1})
        assert verify_certificate(path).failures == (
            f"Row {row} has a lower bound that its proof does not reach.",
        )


def test_rows_share_an_enclosure(tmp_path, monkeypatch):
    found, proven, boxes = (
        certified(some_rows(count=60), ellipsoid_in_a_box),
        conic_checker.proven_box,
        [],
    )
    monkeypatch.setattr(conic_checker, "proven_box", lambda *a: boxes.append(a) or proven(*a))
    found.save(path := tmp_path / "proof.npz")
    assert 0 < len(boxes) <= 6
    assert_claims_kept(found, path, 1e-7)


def test_a_small_row_among_huge_ones_keeps_its_bound(tmp_path):
    def threat(z, x):
        return [
            cp.norm(A @ (z - x)) <= 0.1 * cp.sum(x),
            cp.norm1(cp.diff(z - x)) <= 0.1 * cp.sum(x),
        ]

    X = some_rows(count=12) * np.logspace(-6, 8, 12)[:, None]
    found = certify_model((W, 0), X, X @ W > 0, threat)
    found.save(path := tmp_path / "proof.npz")
    assert found.robust.any()
    assert_claims_kept(found, path, 1e-8 * X @ np.abs(W))


def test_saving_holds_no_copy_of_a_large_x(tmp_path):
    X = np.random.default_rng(0).random((50_000, 120))
    found = certify_model(
        (np.ones(120), -60), X, X.sum(axis=1) > 60, Ball(0.01, np.inf) & Bounds(0, 1)
    )
    tracemalloc.start()
    try:
        found.save(tmp_path / "proof.npz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert verify_certificate(tmp_path / "proof.npz", X=X)
