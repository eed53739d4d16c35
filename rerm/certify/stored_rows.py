"""Comparing a folded model with its scikit-learn original, on rows as the user stores them.

What a pipeline computes can depend on the container: a `RobustScaler` does not centre sparse rows.
"""

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from rerm.certify.agreement import first_difference
from rerm.certify.model import LinearModel
from rerm.certify.scores import Scores
from rerm.errors import InputError
from rerm.numerics.arrays import Indices, Mask, Matrix
from rerm.oracles.storage import SMALL, spans_of
from rerm.oracles.table import Table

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
    for span in spans_of(len(probes), SMALL // max(table.storage.width, len(scores.coef))):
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
