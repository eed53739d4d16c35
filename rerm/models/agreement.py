"""Checking a model that was read from another library against that library's own answers."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.models.linear import LinearModel
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma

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
    if np.size(theirs) != len(rows) * len(np.atleast_2d(model.coef)):
        raise InputError(f"{owner} gives scores of shape {np.shape(theirs)[1:]} a row. {_REMEDY}")
    if (found := first_difference(Scores.of(model), rows, theirs, shifted=shifted)) is not None:
        raise InputError(
            f"{owner} scores a trial row {found[1]:.9g}, where its weights give "
            f"{found[2]:.9g}. {_REMEDY}"
        )


def first_difference(
    scores: Scores, rows: Matrix, theirs: Any, *, shifted: bool
) -> tuple[int, float, float] | None:
    """Return the first row where two scores differ by more than rounding, their score and ours."""
    ours, error = (part[:, -scores.weight_rows :] for part in _scores(scores, rows))
    theirs = np.reshape(theirs, ours.shape)
    with np.errstate(all="ignore"):
        if shifted:
            theirs = theirs + (ours.max(axis=1) - theirs.max(axis=1))[:, None]
            error = 2 * error.max(axis=1, keepdims=True) + gamma(EXTRA_ROUNDINGS, scores.precision)
        agrees = np.abs(ours - theirs) <= error
    for row, column in np.argwhere(~agrees)[:1]:
        return int(row), theirs[row, column], ours[row, column]
    return None


def require_same_labels(model: LinearModel, rows: Floats, theirs: NDArray[Any], owner: str) -> None:
    """Refuse predictions that are not the class with the clearly highest score."""
    if np.shape(theirs) != (len(rows),):
        raise InputError(f"{owner} predicts several labels a row. Certify each by itself.")
    ours, error = _scores(Scores.of(model), rows)
    second, best = np.sort(ours, axis=1)[:, -2:].T
    if ((best - second > 2 * error.max(axis=1)) & (model.predict(rows) != theirs)).any():
        raise InputError(f"{owner} does not predict the class with the highest score. {_REMEDY}")


def _scores(scores: Scores, rows: Matrix) -> tuple[Floats, Floats]:
    """Return every class's score, and how far their arithmetic and ours can be apart."""
    share = 3 * gamma(rows.shape[1] + scores.roundings + EXTRA_ROUNDINGS, scores.precision)
    with np.errstate(all="ignore"):
        sizes = abs(rows) @ scores.coef_size.T + scores.intercept_size
        return rows @ scores.coef.T + scores.intercept, np.where(sizes > 0, share * sizes, 0.0)


_SAMPLE = 1000  # rows, besides those with a feature's extremes


def scoring_method(estimator: Any, folded: LinearModel) -> tuple[str, bool]:
    """Name the method that gives the scores, and say whether it adds a constant to each row's."""
    if folded.classes is None:
        return "predict", False
    if hasattr(estimator, "decision_function"):
        return "decision_function", False
    return "predict_log_proba", True


def require_same_on_rows(model: LinearModel, scores: Scores, table: Table, X: Any) -> None:
    """Refuse a model whose original gives other scores on X, which `table` was read from."""
    if (estimator := model._estimator) is None:
        return
    (method, shifted), probes = scoring_method(estimator, model), table.probe_rows(_SAMPLE)
    for span in row_blocks(len(probes), SMALL_CELLS // max(table.storage.width, len(scores.coef))):
        rows = probes[span][_cannot_overflow(scores, table.block(probes[span]))]
        given = _as_stored(X, rows)
        try:
            with warnings.catch_warnings(action="ignore"):
                theirs = np.asarray(getattr(estimator, method)(given))
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            # It gives no answer for this container, as when it needs column names, so it gives no
            # wrong one. The verdicts are then about the same values in a container that it takes.
            continue
        if found := first_difference(scores, table.block(rows), theirs, shifted=shifted):
            raise InputError(
                f"{table.describe(rows[found[0]])} gets the score {found[1]:.9g} from this "
                f"{type(estimator).__name__}, where its weights give {found[2]:.9g}. It computes "
                f"something else on a {type(X).__name__} of these types, as a RobustScaler does "
                "not centre sparse rows. Give the model, and rerm, dense float64 rows."
            )


def _cannot_overflow(scores: Scores, rows: Matrix) -> Mask:
    """The other rows are never robust, and one of them could make the model refuse the rest."""
    with np.errstate(all="ignore"):
        sizes = abs(rows) @ scores.coef_size.max(axis=0) + scores.intercept_size.max()
        fits = sizes < np.finfo(scores.precision).max / 2
        if (guard := scores.guard) is not None:
            fits &= abs(rows) @ guard.coef_size + guard.intercept_size < guard.ceiling
    return np.asarray(fits)


def _as_stored(X: Any, rows: Indices) -> Any:
    """Return a copy of some rows, in X's own container and types."""
    from sklearn.utils import _safe_indexing  # documented as public, in spite of its name

    if sparse.issparse(X):
        return (X if X.format == "csc" else X.tocsr())[rows]
    return _safe_indexing(X, rows) if hasattr(X, "columns") else np.asarray(X)[rows]
