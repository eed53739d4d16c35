"""Work that cannot be interrupted runs in a process that ends at the time limit."""

import functools
import itertools
import os
import re

import cvxpy as cp
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

import rerm
from rerm.oracles.backends.contract import Backend
from rerm.oracles.conic import enclosure
from rerm.runtime import deadline
from tests.catalogue import plain_minimum
from tests.versions import needs_ecos

RANDOM = np.random.default_rng(0)
A, W, X = RANDOM.normal(size=(5, 5)), RANDOM.normal(size=5), RANDOM.random((2, 5))


def ellipsoid(z, x):
    return [cp.norm(A @ (z - x)) <= 1, z >= 0]


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(deadline, "LARGE_ENTRIES", 0)


def test_compiled_code_that_holds_the_interpreter_is_stopped():
    children = psutil.Process().children()
    # The first match fails at once, and the second would take centuries.
    work = functools.partial(map, re.compile("(a+)+b").match, ["", "a" * 99])
    assert list(deadline.yielded_within(2, work)) == [None]
    assert psutil.Process().children() == children


def test_a_child_whose_results_are_no_longer_wanted_is_ended():
    children = psutil.Process().children()
    assert next(deadline.yielded_within(1e4, itertools.count)) == 0
    assert psutil.Process().children() == children


def test_work_is_done_here_if_no_process_can_start(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.executable", str(tmp_path / "missing"))
    assert next(deadline.yielded_within(1e4, lambda: iter(os.getpid, None))) == os.getpid()


@needs_ecos
@pytest.mark.usefixtures("all_large")
def test_under_a_limit_large_systems_are_solved_elsewhere(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(Backend, "attempt", None)
        patch.setattr(enclosure, "propagate", None)
        found = rerm.certify_model((W, 0), X, [1, 1], ellipsoid, solver="ecos", time_limit=1e4)
    assert_allclose([found.lower, found.upper], [plain_minimum(ellipsoid, W, X)] * 2, atol=1e-6)
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", threat=ellipsoid).valid


@pytest.mark.usefixtures("all_large")
def test_with_no_time_a_large_system_is_not_set_up(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(enclosure, "propagate", None)
        found = rerm.certify_model((W, 99), X, [1, 1], ellipsoid, time_limit=0)
    assert set(found.reason) == {"the time limit ran out"}
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz").valid
