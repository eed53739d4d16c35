"""Several jobs, and several threads, give what one does."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import cloudpickle
import cvxpy as cp
import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm import Ball, Bounds, DeclarationError, InputError, certify_model
from rerm.data.reading import read_table
from rerm.oracles import serialization, sharding
from rerm.oracles.canonical.trees import reduce_leaf
from rerm.oracles.routing import route_of
from rerm.runtime.serialization import dumps_by_value
from tests.catalogue import EVERY_ADVERSARY, EVERY_SET, some_rows
from tests.large_rows import dense_rows
from tests.runtime import settings

X, Y, MODEL = dense_rows(48, 6)
RADIUS = 0.01
MIXING = np.eye(6) + 0.05 * np.eye(6, k=1)


def balanced(z, x, radius=0.2, mixing=MIXING):
    """A set that is not separable, unless nothing is mixed. So its rows go to other processes."""
    move = z - x if mixing is None else mixing @ (z - x)
    return [cp.norm(move) <= radius, cp.sum(z) == cp.sum(x), z >= 0, z <= 1]


def proportional(z, x):
    """A separable set whose rows go on to a solver if they hold a 0."""
    t = cp.Variable(6)
    return [z == x + cp.multiply(x, t), cp.norm(t) <= 0.3]


WHOLE = rerm.Integer([0]) & Ball(1, 1, scale=[1, *[0.1] * 5]) & Bounds(0, 1)
THREATS = {
    "conic": lambda z, x: balanced(z, x),
    "rebuild": lambda z, x: [cp.norm1(z - x) <= 0.2 * np.abs(x).max()],
    "separable": partial(balanced, mixing=None),
    "separable, then a solver": proportional,
    "integer": WHOLE,
    "integer, by a MILP": WHOLE & (lambda z, x: [cp.norm1(cp.diff(z - x)) <= 1.5]),
    "points": rerm.PointSet(lambda x: [x[::-1]]).then(Ball(0.05, 2)),
    "callback": rerm.SupportSet(lambda c, x: x - 0.1 * np.sign(c)),
    "union": Ball(0.3, 1) | balanced,
}
X[:, 0] = X[:, 0].round()


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(sharding, "_rows_per_shard", lambda *_: 8)


def assert_same(found, expected):
    for name in ("robust", "attacked", "checked", "lower", "upper", "reason", "adversarial"):
        assert_array_equal(getattr(found, name), getattr(expected, name), err_msg=name)


@pytest.mark.parametrize("tight", [True, False])
@pytest.mark.parametrize("route", THREATS)
def test_two_jobs_give_the_certificate_of_one(route, tight, tmp_path):
    one, two = (certify_model(MODEL, X, Y, THREATS[route], tight=tight, n_jobs=n) for n in (1, 2))
    assert two.route == route.split(",")[0]
    assert two.robust.any()
    assert two.attacked.any()
    assert_same(two, one)
    two.save(tmp_path / "proof.npz")
    is_unchecked = route in ("integer, by a MILP", "callback")
    assert rerm.verify_certificate(tmp_path / "proof.npz", allow_unchecked=is_unchecked).valid


def test_threads_share_out_a_closed_form():
    rows, y, model = dense_rows(150_000, 40)
    threat = Ball(0.01, np.inf) & Bounds(0, 1)
    assert_same(*(certify_model(model, rows, y, threat, n_jobs=n) for n in (1, -1)))


def test_threads_share_out_a_separable_set():
    rows, y, model = dense_rows(5000, 6)
    assert_same(*(certify_model(model, rows, y, THREATS["separable"], n_jobs=n) for n in (1, 2)))


def test_the_work_is_done_in_other_processes():
    here = os.getpid()
    threat = rerm.SupportSet(lambda c, x: x - 9 * np.sign(c) * (os.getpid() != here))
    assert certify_model(MODEL, X, Y, threat).robust.any()
    assert certify_model(MODEL, X, Y, threat, n_jobs=2).attacked.all()


JOBS = {
    "radius": lambda **job: rerm.certified_radius(MODEL, X, Y, 2, within=balanced, **job).lower,
    "bounds": lambda **job: rerm.prediction_bounds(MODEL, X, balanced, **job).upper,
    "claims": lambda **job: rerm.verify_claims(MODEL, X, Y, balanced, robust=Y > 0, **job).refuted,
    "separator": lambda **job: rerm.find_separator(X, Y, balanced, **job).witness.weights,
    "training": lambda **job: rerm.RobustClassifier(balanced, **job).fit(X, Y).coef_,
}


@pytest.mark.parametrize("job", JOBS)
def test_every_long_job_takes_n_jobs(job):
    assert_allclose(JOBS[job](n_jobs=2), JOBS[job](n_jobs=None), atol=1e-12)


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2", True])
def test_a_bad_number_of_jobs_is_refused(n_jobs):
    with pytest.raises(InputError, match="n_jobs must be"):
        certify_model(MODEL, X, Y, Ball(1, 2), n_jobs=n_jobs)


def test_an_error_in_a_worker_names_its_row():
    threat = rerm.SupportSet(lambda c, x: x * (np.nan if (x == X[37]).all() else 1))
    with pytest.raises(InputError, match=r"[Rr]ow 37"):
        certify_model(MODEL, X, Y, threat, n_jobs=2)


def reads_a_global(z, x):
    return balanced(z, x, RADIUS)


def reads_a_module(z, x):
    return balanced(z, x, settings.RADIUS)


def test_a_worker_sees_a_global_as_it_is_now(monkeypatch):
    monkeypatch.setitem(globals(), "RADIUS", 0.2)
    found = certify_model(MODEL, X, Y, reads_a_global, n_jobs=2)
    assert_same(found, certify_model(MODEL, X, Y, balanced))
    assert not cloudpickle.list_registry_pickle_by_value()


class Reach:
    radius = 0.01

    def __call__(self, z, x):
        return balanced(z, x, max(self.radius, RADIUS))


def wide_past_row_0(x, radius):
    return 0.01 if (x == X[0]).all() else radius


SETTING_READERS = {
    "conic": reads_a_module,
    "rebuild": lambda z, x: balanced(z, x, wide_past_row_0(x, settings.RADIUS)),
    "points": rerm.PointSet(
        lambda x: [x - wide_past_row_0(x, settings.RADIUS) * np.sign(MODEL[0])]
    ).then(Ball(0, 2)),
    "callback": rerm.SupportSet(lambda c, x: x - settings.RADIUS * np.sign(c)),
    "class attribute": Reach(),
}


@pytest.mark.parametrize("name", SETTING_READERS)
def test_a_worker_sees_a_setting_as_it_is_now(name, monkeypatch):
    before = certify_model(MODEL, X, Y, SETTING_READERS[name], n_jobs=2)
    monkeypatch.setattr(settings, "RADIUS", 0.2)
    monkeypatch.setattr(Reach, "radius", 0.2)
    one, two = (certify_model(MODEL, X, Y, SETTING_READERS[name], n_jobs=n) for n in (1, 2))
    assert_same(two, one)
    assert two.robust.sum() < before.robust.sum()


def imports_late(z, x):
    from tests.runtime.settings import RADIUS

    return balanced(z, x, RADIUS)


def imports_late_for_one_row(z, x):
    return imports_late(z, x) if x[1] == X[37, 1] else balanced(z, x)


@pytest.mark.parametrize("threat", [imports_late, imports_late_for_one_row])
def test_a_worker_that_would_see_another_set_refuses(threat, monkeypatch):
    monkeypatch.setattr(settings, "RADIUS", 0.2)
    with pytest.raises(DeclarationError, match="another set in a worker"):
        certify_model(MODEL, X, Y, threat, n_jobs=2)


def test_a_threat_that_cannot_travel_says_so():
    lock = threading.Lock()
    with pytest.raises(DeclarationError, match=r"cannot be sent .*lock"):
        certify_model(MODEL, X, Y, lambda z, x: lock and balanced(z, x), n_jobs=2)


def test_parameters_and_variables_travel_with_their_present_values():
    radius, spare = cp.Parameter(nonneg=True, value=0.01), cp.Variable(6, nonneg=True)
    budget = cp.sum(spare) <= 2 * radius

    def threat(z, x):
        return [cp.abs(z - x) <= spare, budget, spare <= radius, z >= 0]

    for radius.value in (0.01, 0.2):
        assert_same(*(certify_model(MODEL, X, Y, threat, n_jobs=n) for n in (2, 1)))
    arrived = cloudpickle.loads(dumps_by_value([radius, spare, budget], reduce_leaf))
    assert {leaf.id for leaf in arrived[:2]}.isdisjoint({radius.id, spare.id})
    assert arrived[2].variables() == [arrived[1]]


def test_every_set_keeps_its_signature_on_the_way_and_has_one_of_its_own():
    row, signatures = read_table(some_rows(count=1)), {}
    for entry in (*EVERY_SET, *EVERY_ADVERSARY):
        compile_ = partial(route_of, entry.threat, row, None)
        recipe = serialization.SerializedRoute.of(compile_(), compile_, row)
        recipe = replace(recipe, token=None)  # as it arrives in another process
        assert recipe.load().name == entry.route
        if entry.route != "callback":
            assert signatures.setdefault(recipe.signature, entry.name) == entry.name


def test_threads_may_call_at_once():
    oracle = rerm.compile_oracle(balanced, 6)
    calls = [
        *(partial(certify_model, MODEL, X, Y, threat) for threat in THREATS.values()),
        *(
            partial(certify_model, MODEL, X, Y, partial(balanced, radius=r), n_jobs=2)
            for r in (0.1, 0.3)
        ),
        *(partial(oracle.minimize, c, X) for c in np.eye(6)[:3] - 0.3),
    ]
    expected = [call().lower for call in calls]
    with ThreadPoolExecutor(6) as threads:
        found = list(threads.map(lambda call: call().lower, 2 * calls))
    assert_array_equal(found, 2 * expected)


@pytest.mark.parametrize("kind", ["constraints", "points"])
def test_a_dask_worker_is_compared_on_every_row(kind, monkeypatch):
    rows = np.random.default_rng(0).uniform(size=(300, X.shape[1]))
    rows[[7, 8], 0] = 0.5  # neither is an extreme, nor in the sample

    def reach(x):
        from tests.runtime.settings import RADIUS

        return RADIUS if x[0] == 0.5 else 0.01

    threats = {
        "constraints": lambda z, x: [cp.abs(z - x) <= reach(x)],
        "points": rerm.PointSet(lambda x: [x - reach(x)]),
    }
    monkeypatch.setattr(settings, "RADIUS", 5.0)
    with (
        dask.config.set(scheduler="processes", num_workers=1),
        pytest.raises(DeclarationError, match="another set in a worker"),
    ):
        certify_model(
            MODEL, da.from_array(rows, chunks=(150, -1)), np.resize(Y, 300), threats[kind]
        )
