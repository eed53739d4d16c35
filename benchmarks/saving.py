"""Saving a certificate, against writing the same bytes and against the size of X."""

import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

import cvxpy as cp
import numpy as np

import rerm
from benchmarks.harness import Job, Measure
from benchmarks.scale import documents

_TIME_GOAL = 2  # times that of writing the bytes


def uniform_rows(rows, features):
    return np.random.default_rng(0).random((rows, features))


def ellipsoid_in_a_box(features):
    A = np.eye(features) + 0.1 * np.random.default_rng(1).normal(size=(features, features))
    return lambda z, x: [cp.norm(A @ (z - x)) <= 0.3, z >= 0, z <= 1]


def saving(name, make_rows, threat, folder, memory_goal):
    path = Path(folder, "proof.npz")

    @cache
    def certified():
        X = make_rows()
        w = np.random.default_rng(2).normal(size=X.shape[1])
        b = -np.median(X @ w)
        return X, rerm.certify_model((w, b), X, X @ w + b > 0, threat)

    def save():
        certified()[1].save(path, progress=False)

    def baselines():
        content = path.read_bytes()

        def write():
            """Like `save`, wait until the bytes are on the disk."""
            with Path(folder, "bytes").open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())

        return {f"writing its {len(content) / 1e6:.0f} MB": write}

    def agree(*_):
        with path.open("rb") as file:
            return verifies(hashlib.file_digest(file, "sha256").digest())

    @cache
    def verifies(digest):
        """Both jobs write the file, and the same bytes are verified only once."""
        X, found = certified()
        result = rerm.verify_certificate(path, X=X)
        return result.valid and result.robust_accuracy == found.robust_accuracy

    def as_dense():
        """An array with the size of a dense X, which takes no room itself."""
        return np.broadcast_to(0.0, certified()[0].shape)

    yield Job(f"save {name}", save, baselines, _TIME_GOAL, agree, Measure.TIME)
    yield Job(f"save {name}", save, {"X, dense": as_dense}, memory_goal, agree, Measure.MEMORY)


def jobs():
    box = rerm.Bounds(0, 1)
    cases = {
        "100,000 × 100, clipped ℓ∞": (
            lambda: uniform_rows(100_000, 100),
            rerm.Ball(0.01, np.inf) & box,
            0.25,
        ),
        "50,000 × 30, an ellipsoid in a box": (
            lambda: uniform_rows(50_000, 30),
            ellipsoid_in_a_box(30),
            1,
        ),
        "1,000 × 12,230 sparse, clipped ℓ2": (
            lambda: documents(1000, 12_230)[0],
            rerm.Ball(0.01, 2) & box,
            0.25,
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, (make_rows, threat, memory_goal) in cases.items():
            yield from saving(name, make_rows, threat, folder, memory_goal)
