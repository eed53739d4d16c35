"""A ball, a box and a polytope around x, each as the four kinds of black box."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import rerm

KINDS = ("support", "separation", "membership", "evaluation")


@dataclass(frozen=True)
class Shape:
    """A set of moves: its best move for c, the normal of a face that a move breaks, its radii."""

    best: Callable
    broken: Callable
    inner: float
    outer: float

    def minimum(self, c, X):
        return X @ c + c @ self.best(c)

    def view(self, kind, wrap=lambda function: function, **options):
        def loss(w, b, x, y):
            return int(y * (w @ (x + self.best(y * w)) + b) <= 0)

        if kind == "support":
            return rerm.SupportSet(wrap(lambda c, x: x + self.best(c)))
        if kind == "separation":
            return rerm.SeparationSet(wrap(lambda x, z: self.broken(z - x)), self.outer, **options)
        if kind == "membership":
            contains = wrap(lambda x, z: self.broken(z - x) is None)
            return rerm.MembershipSet(contains, self.inner, self.outer, **options)
        return rerm.EvaluationSet(wrap(loss), self.outer, **options)


def ball(features, radius=0.3):
    return Shape(
        lambda c: -radius * c / np.sqrt(c @ c),
        lambda move: move if move @ move > radius**2 else None,
        *(radius, radius),
    )


def box(features, radius=0.3):
    sides = radius * np.linspace(0.5, 1, features)
    faces = np.vstack([np.diag(1 / sides), -np.diag(1 / sides)])
    return Shape(
        lambda c: -sides * np.sign(c), _worst_face(faces), sides[0], np.hypot.reduce(sides)
    )


def polytope(features, radius=0.3):
    """A skewed simplex, which has no symmetry to hide a mistaken sign."""
    vertices = np.vstack([np.eye(features), np.full(features, -(features**-0.5))])
    vertices += 0.1 * np.random.default_rng(0).normal(size=vertices.shape)
    vertices = radius * (vertices - vertices.mean(axis=0))
    others = [np.delete(vertices, j, axis=0) for j in range(features + 1)]
    faces = np.array([np.linalg.solve(corners, np.ones(features)) for corners in others])
    return Shape(
        lambda c: vertices[(vertices @ c).argmin()],
        _worst_face(faces),
        1 / np.linalg.norm(faces, axis=1).max(),
        np.linalg.norm(vertices, axis=1).max(),
    )


def _worst_face(faces):
    def broken(move):
        heights = faces @ move
        return faces[worst] if heights[worst := heights.argmax()] > 1 else None

    return broken


SHAPES = (ball, box, polytope)


class Counter:
    """Wraps a function, and counts its calls."""

    calls = 0

    def __call__(self, function):
        def counted(*arguments):
            self.calls += 1
            return function(*arguments)

        return counted
