"""Attacks that were computed in float32, however they are handed over."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

from rerm import Ball, Bounds, Frozen, Integer, verify_claims
from tests.other_tools import art_attacks

art = art_attacks.SAMPLES.fixture()

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(size=(20, 8))
W = RANDOM.normal(size=8)
MODEL = (W, -W.sum() / 2)
Y = np.sign(X @ W + MODEL[1])
STEPS = -0.1 * Y[:, None] * np.sign(W)
SINGLE = np.float32(X) + np.float32(STEPS)
FLIPS = Y * ((X + STEPS) @ W + MODEL[1]) < 0


def through_text(Z, style=None):
    return pd.read_csv(io.StringIO(pd.DataFrame(Z).to_csv(index=False, float_format=style)))


FORMS = {
    "widened": SINGLE.astype(float),
    "lists": SINGLE.tolist(),
    "frame": pd.DataFrame(SINGLE.astype(float)),
    "shortest digits": through_text(SINGLE),
    "widened digits": through_text(SINGLE.astype(float)),
    **{style: through_text(SINGLE, style) for style in ("%.8f", "%.9g", "%.10f", "%.15g", "%.18e")},
    "a float32 move": X + np.float32(STEPS),
    "among float64 rows": np.where(np.arange(20)[:, None] % 2, SINGLE, X + STEPS),
    "beside untouched cells": np.where(np.arange(8) == np.abs(W).argmin(), X, SINGLE),
}


@pytest.mark.parametrize("form", FORMS)
def test_float32_is_recognised_by_its_values(form):
    Z = np.asarray(FORMS[form])
    flips, miss = Y * (Z @ W + MODEL[1]) < 0, np.abs(Z - X).max(axis=1) - 0.1
    assert (flips & (miss > 1e-9)).any()
    found = verify_claims(MODEL, X, Y, Ball(0.1, np.inf), adversarial=FORMS[form])
    assert_array_equal([found.confirmed, found.refuted], [flips, ~flips])
    np.testing.assert_allclose(found.miss, miss.clip(0), atol=1e-15)
    assert np.abs(found.counterexamples - X)[flips].max() <= 0.1


def test_a_frozen_feature_that_was_rounded_is_put_back():
    Z = np.float32(X + STEPS * (np.arange(8) > 0)).astype(float)
    found = verify_claims(MODEL, X, Y, Ball(0.1, np.inf) & Frozen(0), adversarial=Z)
    assert_array_equal(found.confirmed, Y * (Z @ W + MODEL[1]) < 0)
    assert_array_equal(found.counterexamples[found.confirmed, 0], X[found.confirmed, 0])


def test_a_float64_row_gains_nothing_from_float32_neighbours():
    is_single = np.arange(20) % 2 == 0
    Z = np.where(is_single[:, None], SINGLE, X + STEPS * (1 + 1e-7))
    found = verify_claims(MODEL, X, Y, Ball(0.1, np.inf), adversarial=Z)
    assert (FLIPS & ~is_single).any()
    assert_array_equal(found.confirmed, FLIPS & is_single)


@pytest.mark.parametrize(
    ("x", "z", "threat"),
    [
        (1e6, 1e6 + 2, Ball(1, np.inf) & Integer(0)),
        (12345678, 12345680, Ball(1, np.inf)),
        (1e5, 100001.125 - 0.025, Ball(1, np.inf)),
        (12345.67, 12346.68, Ball(1, np.inf)),
        (0, 0.5, Ball(0.4999999, np.inf)),
        (0, 0.10000003, Ball(0.1, np.inf)),
        (0, 1e300, Ball(0.1, 2)),
    ],
)
def test_numbers_that_people_type_are_taken_as_exact(x, z, threat):
    found = verify_claims(([-1], x + 0.05), [[x]], [1], threat, adversarial=[[z]])
    assert found.reason[0].startswith("the point is outside the set by")


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 3])
def test_attacks_that_art_wrote_are_confirmed_where_they_flip(art, classes, kind):
    theirs = art(f"{classes} classes")
    model, rows, y = LogisticRegression(), theirs.X, theirs.y
    model.coef_, model.intercept_ = theirs.coef, theirs.intercept
    model.classes_, model.n_features_in_, forgiven = np.arange(classes), rows.shape[1], 0
    for (_, p, is_clipped), Z in zip(art_attacks.SETTINGS, theirs.Z, strict=True):
        ball = Ball(radius := art_attacks.RADII[p], p)
        threat, flips = ball & Bounds(0, 1) if is_clipped else ball, model.predict(Z) != y
        found = verify_claims(model, rows, y, threat, adversarial=Z.astype(kind))
        assert_array_equal([found.confirmed, found.refuted], [flips, ~flips])
        points = np.where(flips[:, None], found.counterexamples, rows)
        assert np.linalg.norm(points - rows, p, axis=1).max() <= radius
        assert not is_clipped or (points == points.clip(0, 1)).all()
        assert (model.predict(points) != y)[flips].all()
        assert found.miss.max() < 2e-7
        forgiven += (flips & (np.linalg.norm(Z - rows, p, axis=1) > radius)).sum()
    assert forgiven > len(rows)
