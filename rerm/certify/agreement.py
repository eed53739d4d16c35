"""Checking a model that was read from another library against that library's own answers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rerm.certify.model import LinearModel
from rerm.certify.scores import Scores
from rerm.errors import InputError
from rerm.numerics.arrays import Floats
from rerm.numerics.rounding import SPARE, gamma

_REMEDY = "It computes something other than its parameters say, so it cannot be certified."


def trial_rows(model: LinearModel) -> Floats:
    """Return a few fixed rows, small and large, in which every feature tells on the scores."""
    scores = Scores.of(model)
    sizes = scores.coef_size.max(axis=0)
    units = 1 / np.clip(np.where(sizes > 0, sizes, 1.0), 1e-12, 1e12)
    reach = np.array([0, 0.01, 1, 100]) * min(1 + scores.intercept_size.max(), 1e12)
    rows = np.random.default_rng(0).normal(size=(len(reach), len(units))) * units * reach[:, None]
    # Values that float32 holds exactly reach every implementation unchanged.
    return np.vstack([rows, -rows[1:]]).astype(np.float32).astype(float)


def require_same_scores(
    model: LinearModel, rows: Floats, theirs: Any, owner: str, *, shifted: bool = False
) -> None:
    """Refuse scores that differ by more than rounding; if `shifted`, but for a constant a row."""
    ours, error = (part[:, -len(np.atleast_2d(model.coef)) :] for part in _scores(model, rows))
    if np.size(theirs) != ours.size:
        raise InputError(f"{owner} gives scores of shape {np.shape(theirs)[1:]} a row. {_REMEDY}")
    theirs = np.reshape(theirs, ours.shape)
    with np.errstate(all="ignore"):
        if shifted:
            theirs = theirs + (ours.max(axis=1) - theirs.max(axis=1))[:, None]
            error = 2 * error.max(axis=1, keepdims=True) + gamma(SPARE, Scores.of(model).precision)
        agrees = np.abs(ours - theirs) <= error
    for row, column in np.argwhere(~agrees)[:1]:
        raise InputError(
            f"{owner} scores a trial row {theirs[row, column]:.9g}, where its weights give "
            f"{ours[row, column]:.9g}. {_REMEDY}"
        )


def require_same_labels(model: LinearModel, rows: Floats, theirs: NDArray[Any], owner: str) -> None:
    """Refuse predictions that are not the class with the clearly highest score."""
    if np.shape(theirs) != (len(rows),):
        raise InputError(f"{owner} predicts several labels a row. Certify each by itself.")
    ours, error = _scores(model, rows)
    second, best = np.sort(ours, axis=1)[:, -2:].T
    if ((best - second > 2 * error.max(axis=1)) & (model.predict(rows) != theirs)).any():
        raise InputError(f"{owner} does not predict the class with the highest score. {_REMEDY}")


def _scores(model: LinearModel, rows: Floats) -> tuple[Floats, Floats]:
    """Return every class's score, and how far their arithmetic and ours can be apart."""
    scores = Scores.of(model)
    share = 3 * gamma(rows.shape[1] + scores.roundings + SPARE, scores.precision)
    with np.errstate(all="ignore"):
        sizes = np.abs(rows) @ scores.coef_size.T + scores.intercept_size
        return rows @ scores.coef.T + scores.intercept, np.where(sizes > 0, share * sizes, 0.0)
