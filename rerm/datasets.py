"""Synthetic classification data with known margins and randomly flipped labels."""

import numpy as np

from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.norms import norm
from rerm.numerics.options import require_count, require_exponent, require_number
from rerm.numerics.randomness import Seed, make_generator
from rerm.solvers.mirror_descent.problem import require_noise_rate, require_share

__all__ = ["make_long_servedio", "make_margin_data"]


def make_margin_data(
    n_samples: int = 1000,
    n_features: int = 20,
    *,
    margin: float = 0.1,
    p: float | str = 2,
    noise_rate: float = 0.0,
    intercept: float = 0.0,
    random_state: Seed = None,
) -> tuple[Floats, Indices, Indices]:
    """Draw rows of the unit ℓp ball that a halfspace separates at an ℓp margin.

    Rows are drawn on the sphere of radius 1 − `margin`, and each is moved `margin` straight away
    from the boundary, so they crowd at the margin. All features count equally, with random
    signs. Each call draws a new halfspace: split one call's rows to get a test set.

    Parameters
    ----------
    n_samples, n_features : int
        The shape of X.
    margin : float in (0, 1)
        The least ℓp distance from a row to the boundary.
    p : float in [1, inf]
        The norm.
    noise_rate : float in [0, 0.5)
        The chance that a label is flipped, independently of all else.
    intercept : float
        The signed ℓp distance from the boundary to the origin. Above 0, class +1 is the larger.
    random_state : int, Generator, RandomState or None
        X and the clean labels depend on it, but not on `noise_rate`.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,)
        The noisy labels, ±1.
    y_clean : ndarray of shape (n_samples,)
        The labels before any was flipped.
    """
    shape = require_count("n_samples", n_samples), require_count("n_features", n_features)
    margin, p = require_share("margin", margin), require_exponent(p)
    noise_rate, intercept = require_noise_rate(noise_rate), _require_intercept(intercept, margin)
    generator = make_generator(random_state)
    orientation = generator.choice([-1.0, 1.0], size=n_features)
    # With ‖w‖_q = ‖away‖_p = ⟨w, away⟩ = 1, a move along `away` adds its length to the score.
    w, away = orientation / n_features ** (1 - 1 / p), orientation / n_features ** (1 / p)
    X = (1 - margin) * _on_unit_sphere(shape, p, generator)
    y_clean = np.where(X @ w + intercept > 0, 1, -1)
    X += margin * np.outer(y_clean, away)
    return X, _flipped(y_clean, noise_rate, generator), y_clean


def make_long_servedio(
    n_samples: int = 1000, *, noise_rate: float = 0.1, random_state: Seed = None
) -> tuple[Floats, Indices, Indices]:
    """Draw Long and Servedio's 21 features, on which label noise defeats the usual losses.

    Features are ±1, and their majority is the clean label: the ℓp margin is 21 ** (1/p − 1),
    which is 1/21 for p = inf. In a quarter of the rows every feature agrees with the label. In
    another quarter only the first 11 do. In the rest, 5 of the first 11 and 6 of the last 10 do.

    Parameters
    ----------
    n_samples : int
        The number of rows.
    noise_rate : float in [0, 0.5)
        The chance that a label is flipped, independently of all else.
    random_state : int, Generator, RandomState or None
        X and the clean labels depend on it, but not on `noise_rate`.

    Returns
    -------
    X : ndarray of shape (n_samples, 21)
    y : ndarray of shape (n_samples,)
        The noisy labels, ±1.
    y_clean : ndarray of shape (n_samples,)
        The labels before any was flipped.
    """
    n_samples, noise_rate = require_count("n_samples", n_samples), require_noise_rate(noise_rate)
    generator = make_generator(random_state)
    y_clean = generator.choice([-1, 1], size=n_samples)
    counts = generator.choice([(11, 10), (11, 0), (5, 6)], size=n_samples, p=[0.25, 0.25, 0.5])
    first = generator.permuted(np.arange(11) < counts[:, :1], axis=1)
    last = generator.permuted(np.arange(10) < counts[:, 1:], axis=1)
    X = np.where(np.hstack([first, last]), 1.0, -1.0) * y_clean[:, None]
    return X, _flipped(y_clean, noise_rate, generator), y_clean


def _on_unit_sphere(shape: tuple[int, int], p: float, generator: np.random.Generator) -> Floats:
    """Normalise entries of density ∝ exp(−|t|^p), drawn in a way that suits any large p."""
    entries = generator.uniform(-1, 1, shape) * generator.gamma(1 + 1 / p, size=shape) ** (1 / p)
    return np.asarray(entries / norm(entries, p)[:, None])


def _flipped(labels: Indices, noise_rate: float, generator: np.random.Generator) -> Indices:
    return np.where(generator.random(len(labels)) < noise_rate, -labels, labels)


def _require_intercept(value: object, margin: float) -> float:
    intercept = require_number("intercept", value, least=margin - 1)
    if abs(intercept) >= 1 - margin:
        raise InputError(
            f"intercept={intercept:g} leaves no room in the unit ball for one of the classes. "
            f"Keep its size below 1 - margin, which is {1 - margin:g}."
        )
    return intercept
