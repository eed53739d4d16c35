"""Each kind of cone's part in an interior-point step, with the scaling of Nesterov and Todd.

At a slack s and a dual y inside a cone, the scaling is the matrix W with W²y = s. A step towards
the central path, where s ∘ y = μe, then has

    Δy = g − D Δs,    with D = W⁻²,

where g is −y for the predictor, and `corrector` for the corrector. Arrays have a column for each
row of X.
"""

from abc import ABC, abstractmethod
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats

_PENALTY = 1e3  # an equality's weight, as a multiple of that of a tight inequality


class Scaling(ABC):
    """The scaling of some cones of one kind. `d` and `u` give D, as `NormalEquations` takes it."""

    d: Floats
    u: Floats

    def weigh(self, ds: Floats) -> Floats:
        """Return D Δs."""
        return self.d * ds

    @abstractmethod
    def predictor(self) -> Floats: ...

    @abstractmethod
    def corrector(self, ds: Floats, dy: Floats, mu: Floats) -> Floats:
        """Return the g that aims at μ, and undoes the second-order error of the step (Δs, Δy)."""

    @abstractmethod
    def overshoot(self, ds: Floats, dy: Floats) -> Floats:
        """Return the reciprocal of the longest step that keeps s and y inside the cones."""


@final
class ZeroScaling(Scaling):
    """Equalities, by the method of multipliers, under a penalty that grows as μ falls."""

    def __init__(self, y: Floats, mu: Floats) -> None:
        self.d, self.u = np.tile(_PENALTY / mu, (len(y), 1)), y[:0]

    def predictor(self) -> Floats:
        return np.zeros_like(self.d)

    def corrector(self, ds: Floats, dy: Floats, mu: Floats) -> Floats:
        return np.zeros_like(self.d)

    def overshoot(self, ds: Floats, dy: Floats) -> Floats:
        return np.zeros(ds.shape[1])


@final
class NonnegativeScaling(Scaling):
    def __init__(self, s: Floats, y: Floats) -> None:
        self._s, self._y, self.d, self.u = s, y, y / s, y[:0]

    def predictor(self) -> Floats:
        return -self._y

    def corrector(self, ds: Floats, dy: Floats, mu: Floats) -> Floats:
        return (mu - ds * dy) / self._s - self._y

    def overshoot(self, ds: Floats, dy: Floats) -> Floats:
        return np.asarray(-np.minimum((ds / self._s).min(axis=0), (dy / self._y).min(axis=0)))


@final
class SecondOrderScaling(Scaling):
    """Cones of one size. W⁻¹ is √d times the hyperbolic rotation that takes (1, 0, …) to w.

    So D = d (2wwᵀ − J), with J = diag(1, −1, …, −1). Inside, arrays are (cones, size, rows).
    """

    def __init__(self, s: Floats, y: Floats, size: int) -> None:
        self._shape, self._flat = (-1, size, s.shape[1]), s.shape
        self._signs = np.append(1.0, -np.ones(size - 1))[:, None]
        s, self._y = s.reshape(self._shape), y.reshape(self._shape)
        s_norm, y_norm = np.sqrt(_determinant(s)), np.sqrt(_determinant(self._y))
        mirrored, unit = s * self._signs / s_norm, self._y / y_norm
        self._w = (mirrored + unit) / np.sqrt(2 + 2 * _dot(s, unit) / s_norm)
        self._d, self._s_inverse = y_norm / s_norm, mirrored / s_norm
        self._root, self._back = np.sqrt(self._d), self._w * self._signs
        self._u = self._w * np.sqrt(2 * self._d)
        self.d, self.u = self._d[:, 0], self._u.reshape(self._flat)
        self._scaled, self._determinant = _rotate(self._back, self._y) / self._root, s_norm * y_norm
        self._to_centre = (mirrored, s_norm), (unit * self._signs, y_norm)

    def weigh(self, ds: Floats) -> Floats:
        ds = ds.reshape(self._shape)
        return np.reshape(self._u * _dot(self._u, ds) - self._d * self._signs * ds, self._flat)

    def predictor(self) -> Floats:
        return -self._y.reshape(self._flat)

    def corrector(self, ds: Floats, dy: Floats, mu: Floats) -> Floats:
        a, b = (
            _rotate(self._w, ds.reshape(self._shape)),
            _rotate(self._back, dy.reshape(self._shape)),
        )
        # Divide the Jordan product a ∘ b = W⁻¹Δs ∘ WΔy by the scaled point Wy.
        error, point = a[:, :1] * b + b[:, :1] * a, self._scaled
        top = (point[:, :1] * _dot(a, b) - _dot(point[:, 1:], error[:, 1:])) / self._determinant
        error = (error - top * point) / point[:, :1]
        error[:, :1] = top
        g = mu * self._s_inverse - self._y - self._root * _rotate(self._w, error)
        return np.reshape(g, self._flat)

    def overshoot(self, ds: Floats, dy: Floats) -> Floats:
        found = []
        for step, (rotation, norm) in zip((ds, dy), self._to_centre, strict=True):
            seen = _rotate(rotation, step.reshape(self._shape))
            found.append((np.sqrt(_dot(seen[:, 1:], seen[:, 1:])) - seen[:, :1]) / norm)
        return np.asarray(np.maximum(*found).max(axis=(0, 1)))


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ijk,ijk->ik", a, b)[:, None])


def _determinant(a: Floats) -> Floats:
    return a[:, :1] ** 2 - _dot(a[:, 1:], a[:, 1:])


def _rotate(w: Floats, a: Floats) -> Floats:
    """Apply the hyperbolic rotation that takes (1, 0, …) to w, whose determinant is 1."""
    top = _dot(w, a)
    rotated = w * ((a[:, :1] + top) / (1 + w[:, :1]))
    rotated += a
    rotated[:, :1] = top
    return rotated
