"""Solvers that lie, crash or run out of time never make a verdict wrong."""

import dataclasses

import numpy as np
import pytest

import rerm
from rerm.oracles.backends.choice import BACKENDS
from tests.catalogue import EVERY_SET, FEATURES, both_ways, plain_distance, plain_minimum, some_rows

X = some_rows(count=3)
W = np.array([1.3, -0.7, 0.2, 2.1, -1.9, 0.4])
NAMES = "ellipsoid|polytope|nuclear norm|balanced|split|divergence|power cone|x times a variable"
SETS = [entry for entry in EVERY_SET if entry.name in NAMES.split("|")]


def crash(values, random):
    raise RuntimeError("the solver fell over")


CORRUPTIONS = {
    "noise": lambda values, random: values + 1e-3 * random.normal(size=values.shape),
    "garbage": lambda values, random: 10 * random.normal(size=values.shape),
    "shrunk": lambda values, random: 0.5 * values,
    "stretched": lambda values, random: 1.01 * values,
    "negated": lambda values, random: -values,
    "zero": lambda values, random: 0 * values,
    "NaN": lambda values, random: np.nan * values,
    "huge": lambda values, random: np.full_like(values, 1e308),
    "short": lambda values, random: values[1:],
    "crash": crash,
}


def corrupt(monkeypatch, change):
    random = np.random.default_rng(0)
    for backend in BACKENDS.values():

        def solve(self, b, box, honest=backend.solve):
            found = honest(self, b, box)
            return dataclasses.replace(found, v=change(found.v, random), y=change(found.y, random))

        monkeypatch.setattr(backend, "solve", solve)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("entry", SETS, ids=repr)
@pytest.mark.solver_routes
def test_a_corrupt_solver_loosens_the_bounds_but_never_breaks_them(entry, corruption, monkeypatch):
    least = plain_minimum(entry.plain, W, X)
    margins = least - least[0] - 1e-5
    corrupt(monkeypatch, CORRUPTIONS[corruption])
    found = rerm.certify_model((W, -least[0] - 1e-5), X, np.ones(3), entry.threat)
    assert np.all(found.lower <= margins + 1e-7)
    assert np.all(found.upper >= margins - 1e-7)
    assert not found.robust[margins < 0].any()
    assert all(found.reason[found.unknown])
    for x, z in zip(X, found.adversarial, strict=True):
        assert plain_distance(entry.plain, x, z) < 1e-6


@pytest.mark.solver_routes
def test_a_crash_is_given_as_the_reason(monkeypatch):
    (entry,) = (entry for entry in SETS if entry.name == "balanced")
    least = plain_minimum(entry.plain, W, X[:1])[0]
    corrupt(monkeypatch, crash)
    found = rerm.certify_model((W, 1e-3 - least), X[:1], [1], entry.threat)
    assert found.unknown.all()
    assert "the solver fell over" in found.reason[0]
    assert "the solver fell over" in str(found)
    with pytest.raises(rerm.SolverError):
        rerm.compile_oracle(entry.threat, FEATURES).project(X[0], X[0] + 1)


@pytest.mark.parametrize("entry", both_ways([EVERY_SET[0], *SETS]))
def test_no_time_leaves_rows_unknown_unless_they_are_misclassified(entry):
    least = plain_minimum(entry.plain, W, X[:1])[0]
    rows = X[[0, 0]]
    found = rerm.certify_model((W, -1e-3 - least), rows, [1, -1], entry.threat, time_limit=0)
    assert found.reason.tolist() == ["the time limit ran out", ""]
    assert found.unknown.tolist() == [True, False]
    assert found.attacked[1]
    assert np.array_equal(found.adversarial[1], rows[1])
