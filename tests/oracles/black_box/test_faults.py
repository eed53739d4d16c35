"""Mistakes in a user's oracle, and combinations that have no route."""

import pickle

import numpy as np
import pytest

import rerm
from tests.black_boxes import KINDS, ball

X = np.array([[0.1, 0.0], [0.2, 0.0], [0.15, 7.0]])


def certify(threat):
    return rerm.certify_model(([1.0, 0.5], -0.01), X, [1, 1, 1], threat)


def spoiling(bad, position):
    """Replace a function by `bad` on the last row only. x is its argument at `position`."""
    return lambda good: lambda *args: (bad if args[position][1] == 7 else good)(*args)


def crash(*_):
    raise KeyError("oops")


@pytest.mark.parametrize("kind", [*KINDS, "points"])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (crash, "raised KeyError"),
        (lambda *_: np.array([np.nan, 0]), "NaN"),
        (lambda *_: np.ones(3), r"shape \(3,\)"),
        (lambda *_: "yes", "returned 'yes'"),
    ],
)
def test_a_broken_oracle_names_the_row(kind, bad, message):
    if kind == "points":
        threat = rerm.PointSet(spoiling(bad, 0)(lambda x: [x + 1]))
    else:
        threat = ball(2).view(kind, spoiling(bad, {"support": 1, "evaluation": 2}.get(kind, 0)))
    with pytest.raises(rerm.DeclarationError, match=f"Row 2: .*{message}"):
        certify(threat)


def outside(reply):
    return lambda x, z: None if np.linalg.norm(z - x) <= 0.01 else reply(x, z)


@pytest.mark.parametrize(
    ("kind", "position", "bad", "message"),
    [
        ("separation", 0, outside(lambda x, z: np.zeros(2)), "zero normal"),
        ("separation", 0, outside(lambda x, z: x - z), "excludes x"),
        ("separation", 0, outside(lambda x, z: rerm.Cut(z - x, (z - x) @ x - 1)), "excludes x"),
        ("separation", 0, outside(lambda x, z: rerm.Cut(z - x, 1e3)), "does not exclude z"),
        ("separation", 0, outside(lambda x, z: rerm.Cut(z - x, np.nan)), "NaN"),
        ("separation", 0, lambda x, z: np.ones(2), "x itself"),
        ("separation", 0, lambda x, z: None, "beyond outer_radius"),
        ("membership", 0, lambda x, z: False, "x itself"),
        ("membership", 0, lambda x, z: None, "returned None"),
        ("membership", 0, lambda x, z: True, "beyond outer_radius"),
        ("membership", 0, lambda x, z: np.linalg.norm(z - x) < 0.01, "Lower inner_radius"),
        ("evaluation", 2, lambda *_: 0, "wrong on x itself"),
        ("evaluation", 2, lambda *_: 1, "beyond outer_radius"),
        ("evaluation", 2, lambda *_: 0.5, "returned 0.5"),
        ("support", 1, lambda c, x: x + c, "not maximise"),
    ],
)
def test_a_broken_promise_names_the_row(kind, position, bad, message):
    with pytest.raises(rerm.InputError, match=f"Row 2.*{message}"):
        certify(ball(2).view(kind, spoiling(bad, position)))


def test_an_oracle_may_write_to_its_arguments():
    def minimize(c, x):
        c /= np.linalg.norm(c)
        x -= 0.1 * c
        return x

    assert np.allclose(certify(rerm.SupportSet(minimize)).lower, certify(rerm.Ball(0.1, 2)).lower)


BALL, POINTS = rerm.Ball(0.1, 2), rerm.PointSet(np.atleast_2d)


@pytest.mark.parametrize(
    ("threat", "message"),
    [
        (POINTS & BALL, r"PointSet.*Ball.*then"),
        (BALL & POINTS, r"PointSet.*Ball.*then"),
        ((BALL | POINTS) & rerm.Bounds(0, 9), r"PointSet.*Bounds.*then"),
        (POINTS.then(BALL) & rerm.Bounds(0, 9), r"PointSet.*Bounds.*inside `.then"),
        (BALL.then(rerm.Relative(0.1)), r"Ball.*Relative.*finite set first"),
        (ball(2).view("support") & rerm.Integer([0]), r"SupportSet.*Integer.*black box"),
        (POINTS.then(ball(2).view("membership") & BALL), r"MembershipSet.*Ball"),
        (rerm.ImageTransforms((2, 2)), "4 features, but there are 2"),
    ],
    ids=repr,
)
def test_what_has_no_route_is_refused_when_compiled(threat, message):
    with pytest.raises(rerm.DeclarationError, match=message):
        rerm.compile_oracle(threat, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rerm.SupportSet(3), "takes a function"),
        (lambda: rerm.SeparationSet(crash, np.inf), "outer_radius"),
        (lambda: rerm.EvaluationSet(crash, 1, tol=0), "tol"),
        (lambda: rerm.MembershipSet(crash, 2, 1), "right way round"),
        (lambda: rerm.ImageTransforms(64), "shape"),
        (lambda: rerm.ImageTransforms((8, 8), max_shift=0.5), "max_shift"),
        (lambda: rerm.ImageTransforms((8, 8), angles=5), "angles"),
        (lambda: rerm.OneHot([]), "at least one"),
    ],
)
def test_sets_are_valid_from_birth(make, message):
    with pytest.raises(rerm.InputError, match=message):
        make()


def test_sets_are_immutable_and_pickle():
    for threat in (
        rerm.SupportSet(crash) | rerm.SeparationSet(crash, 1) | rerm.EvaluationSet(crash, 1),
        rerm.MembershipSet(crash, 1, 2, tol=0.1),
        rerm.ImageTransforms((1, 2), angles=[3]).then(rerm.Integer([0]) & rerm.OneHot([1])),
        POINTS,
    ):
        assert pickle.loads(pickle.dumps(threat)) == threat
        with pytest.raises(AttributeError):
            threat.tol = 1


@pytest.mark.parametrize("size", [1e308, 1.7e308])
@pytest.mark.parametrize(
    "threat",
    [rerm.Ball(1.5, 1) & rerm.Integer([0, 1]), POINTS, ball(2).view("separation")],
    ids=repr,
)
def test_an_overflow_is_never_robust(threat, size):
    assert not rerm.certify_model(([size, -size], -1), [[2, 2]], [1], threat).robust[0]
