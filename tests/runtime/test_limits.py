"""Ctrl-C, time limits, and requests that cannot fit."""

import contextlib
import itertools
import os
import pkgutil
import signal
import subprocess
import sys
import textwrap
import types

import cvxpy as cp
import numpy as np
import psutil
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import rerm
from rerm import Ball, Bounds, InputError, certify_model
from rerm.oracles import sharding
from rerm.oracles.closed_form import oracle as closed_form
from rerm.runtime import clock
from rerm.runtime.interrupts import DeferredInterrupt
from rerm.solvers.separation import driver
from tests.large_rows import dense_rows, sparse_rows

X, Y, MODEL = dense_rows(3000, 6)
X[:, 0] = X[:, 0].round()


def copied(z, x):
    u = cp.Variable(6)
    return [u == z, cp.norm(u - x) <= 0.1, cp.norm1(cp.diff(u - x)) <= 1, z >= 0]


WHOLE = rerm.Integer([0]) & Ball(1, 1, scale=[1, *[0.1] * 5]) & Bounds(0, 1)
ROUTES = {
    "closed_form": Ball(0.1, 2) & Bounds(0, 1),
    "conic": copied,
    "rebuild": lambda z, x: [cp.norm(z - x) <= 0.1 * np.abs(x).max()],
    "separable": Ball(0.1, 2) & Ball(0.2, 1) & Bounds(0, 1),
    "integer": WHOLE,
    "integer, by a MILP": WHOLE & (lambda z, x: [cp.norm1(cp.diff(z - x)) <= 3]),
    "points": rerm.PointSet(lambda x: [x[::-1]]),
    "callback": rerm.SupportSet(lambda c, x: x - 0.1 * np.sign(c)),
    "union": Ball(0.1, 1) | copied,
}


@pytest.fixture
def ticks(monkeypatch):
    """Time passes by a second whenever it is looked at, so that nothing here depends on speed."""
    seconds = itertools.count()
    monkeypatch.setattr(clock, "time", types.SimpleNamespace(monotonic=lambda: next(seconds)))
    monkeypatch.setattr(sharding, "_rows_per_shard", lambda *_: 16)
    monkeypatch.setattr(closed_form, "_BLOCKS_A_BATCH", 1)
    return seconds


@pytest.mark.parametrize("route", ROUTES)
def test_a_time_limit_stops_part_way_and_leaves_true_verdicts(route, ticks, tmp_path):
    copies = {"closed_form": 400, "separable": 40, "integer": 40}.get(route, 1)
    rows, y = np.tile(X, (copies, 1)), np.tile(Y, copies)
    found = certify_model(MODEL, rows, y, ROUTES[route], time_limit=100 if copies > 1 else 200)
    assert found.route == route.split(",")[0]
    assert set(found.reason[found.unknown]) == {"the time limit ran out"}
    assert 0 < found.robust.sum() < found.unknown.sum()
    assert found.attacked[y * (rows @ MODEL[0] + MODEL[1]) < 0].all()
    some = np.flatnonzero(found.robust)[:50]
    assert certify_model(MODEL, rows[some], y[some], ROUTES[route]).robust.all()
    points = found.adversarial_at(found.attacked)
    assert (y[found.attacked] * (points @ MODEL[0] + MODEL[1]) <= 0).all()


@pytest.mark.usefixtures("ticks")
def test_after_one_solve_an_attack_that_there_was_no_time_to_check_is_not_claimed(either_route):
    rows, y = np.tile(X, (200, 1)), np.tile(Y, 200)
    wrong = y * (rows @ MODEL[0] + MODEL[1]) <= 0
    found = certify_model(MODEL, rows, y, Ball(9, 2) & Ball(20, 1), time_limit=40)
    assert found.route == ("separable" if either_route else "shift")
    assert not found.robust.any()
    assert (found.attacked & ~wrong).any()
    assert set(found.reason[found.unknown]) == {"the time limit ran out"}
    assert (found.upper[found.unknown] > 0).all()


@pytest.mark.parametrize("route", [*ROUTES][1:])
def test_every_other_long_job_does_little_once_its_time_is_up(route, monkeypatch):
    made, around = [], sharding.ShardedOracle._rows
    monkeypatch.setattr(sharding, "_rows_per_shard", lambda *_: 16)
    monkeypatch.setattr(clock, "_GRACE", 0.0)
    monkeypatch.setattr(sharding.ShardedOracle, "_rows", lambda *a: made.append(1) or around(*a))
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        rerm.RobustClassifier(ROUTES[route], time_limit=0).fit(X, Y)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        solution = rerm.find_separator(X, X[:, 0], ROUTES[route], time_limit=0)
    assert solution.status == "undecided"
    assert not rerm.certified_radius(MODEL, X, Y, 2, within=ROUTES[route], time_limit=0).lower.any()
    assert len(made) < 20  # of 188 shards a pass


@pytest.mark.parametrize("route", ["conic", "separable", "integer"])
def test_workers_keep_to_the_time_limit(route):
    found = certify_model(MODEL, X, Y, ROUTES[route], n_jobs=2, time_limit=0)
    assert found.oracle_calls == 0
    assert set(found.reason[found.unknown]) == {"the time limit ran out"}


def test_a_generous_limit_leaves_a_separator_as_it_is():
    rows, y = X[:40], X[:40, 0]
    free, limited = (rerm.find_separator(rows, y, copied, time_limit=t) for t in (None, 1e4))
    assert limited.status == "separated"
    assert limited.margin == free.margin


# Each of these would run for hours. It says "ready" from inside its work.
_PRELUDE = """
import multiprocessing, sys, threading, time, cvxpy as cp, numpy as np, rerm
from rerm.oracles.backends.milp import Milp

def ready():
    print("ready", flush=True)

def announced(solve):
    return lambda *args, **options: threading.Timer(0.5, ready).start() or solve(*args, **options)

random = np.random.default_rng(0)
X, w = random.random((4000, 60)).round(), random.normal(size=60)
y = np.sign(X @ w)
try:
{}
except KeyboardInterrupt:
    print("stopped with", len(multiprocessing.active_children()), "workers")
"""
ENDLESS = {
    "workers": """
        rerm.certify_model(
            (w, 0), X, y, rerm.SupportSet(lambda c, x: ready() or time.sleep(1e4)), n_jobs=2
        )
    """,
    "a MILP": """
        A, Milp._solve = random.integers(0, 100, (7, 60)), announced(Milp._solve)
        threat = rerm.Integer(range(60)) & rerm.Bounds(0, 1) & (lambda z, x: [A @ (z - x) == 0])
        rerm.certify_model((w, 0), X[:1], y[:1], threat, solver="highs")
    """,
}


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize("job", ENDLESS)
def test_ctrl_c_stops_a_job_and_leaves_nothing_behind(job, tmp_path):
    script = _PRELUDE.format(textwrap.indent(textwrap.dedent(ENDLESS[job]), "    "))
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline().startswith("ready"), process.stderr.read()
            workers = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGINT)
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert "stopped with 0 workers\n" in output
    assert not errors
    alive = psutil.wait_procs(workers, timeout=0.5)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("solver", "function", "report"),
    [("scs", "scs.SCS.solve", {"status": "interrupted"}), ("ecos", "ecos.solve", {"exitFlag": -4})],
)
def test_a_solver_that_catches_ctrl_c_does_not_keep_it(solver, function, report, monkeypatch):
    solve = pkgutil.resolve_name(function)

    def interrupted(*arguments, **options):
        found = solve(*arguments, **options)
        return {**found, "info": found["info"] | report}

    monkeypatch.setattr(function, interrupted)
    with handled_by(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        certify_model(MODEL, X[:2], Y[:2], Ball(0.1, 2), solver=solver)


@contextlib.contextmanager
def handled_by(handler):
    former = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, former)


def test_a_signal_during_a_solve_reaches_the_users_own_handler():
    seen, watch = [], DeferredInterrupt()
    with handled_by(lambda *_: seen.append("signal")), watch:
        signal.raise_signal(signal.SIGINT)
        seen.append(watch.should_stop(None))
    assert seen == [True, "signal"]
    assert not watch.should_stop(None)


@pytest.fixture(scope="module")
def vast():
    """A million rows of 100,000 features, or 800 GB if dense."""
    rows = sparse.eye_array(100_000, format="csr")[np.arange(1_000_000) % 100_000]
    return (np.ones(100_000), -0.5), rows, np.resize([1, -1], 1_000_000)


def test_the_ellipsoid_method_is_refused_before_the_threat_is_read(vast):
    with pytest.raises(InputError, match=r"100,001 × 100,001 matrix \(80.0 GB\).*cutting_plane"):
        rerm.find_separator(*vast[1:], lambda z, x: 1 / 0, method="ellipsoid")


def test_dense_results_that_cannot_fit_are_refused_with_their_size(vast, monkeypatch):
    monkeypatch.setattr("rerm.runtime.memory.physical_memory", lambda: 64e9)
    found, size = certify_model(*vast, Ball(0.1, 2)), "1,000,000 × 100,000 numbers, or 800.0 GB"
    assert found.adversarial_at([0, 1]).shape == (2, 100_000)
    for ask, message in (
        (lambda: found.adversarial, f"{size}.*adversarial_at"),
        (lambda: rerm.certified_radius(*vast, 2), f"{size}.*fewer rows"),
        (lambda: rerm.verify_claims(*vast, Ball(1, 2), robust=vast[2] > 0), f"{size}.*fewer rows"),
    ):
        with pytest.raises(InputError, match=message):
            ask()


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_file_too_large_to_read_back_is_not_written(container, tmp_path, monkeypatch):
    found = certify_model((np.ones(50), 0), container(np.ones((50, 50))), np.ones(50), Ball(1, 2))
    monkeypatch.setattr("rerm.runtime.npz.MOST_UNPACKED_BYTES", 30_000)
    with pytest.raises(InputError, match=r"GiB.*several parts"):
        found.save(tmp_path / "proof.npz")
    assert not list(tmp_path.iterdir())


def test_a_separator_stops_before_its_cuts_fill_the_memory(monkeypatch):
    monkeypatch.setattr(driver, "physical_memory", lambda: 1e6)
    rows, y, _ = sparse_rows(500, 2000, 10)
    with pytest.warns(ConvergenceWarning, match="outgrow the memory. Use RobustClassifier"):
        assert rerm.find_separator(rows, y, Ball(0.01, 2)).status == "undecided"
