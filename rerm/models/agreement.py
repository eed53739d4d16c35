"""Checking a model that was read from another library against that library's own answers.

It is compared on fixed trial rows when it is read, and on the user's rows when it is certified.
Two scores agree if they differ by at most  3 γ (⟨coef_size, |x|⟩ + intercept_size),  where γ bounds
the relative error of all the roundings in one evaluation.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.containers import take_rows
from rerm.data.labels import positions_among
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm
from rerm.models.linear import LinearModel
from rerm.models.pipeline import Pipeline
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.proofs.voting import Vote

_SAMPLE_ROWS = 1000  # of the user's rows, besides those with a feature's extremes
_REMEDY = "It computes something other than its parameters say, so it cannot be certified."


def trial_rows(model: LinearModel) -> Floats:
    """Return a few fixed rows, small and large, in which every feature affects the scores."""
    scores = Scores.of(model)
    sizes = scores.coef_size.max(axis=0)
    units = 1 / np.clip(np.where(sizes > 0, sizes, 1.0), 1e-12, 1e12)
    lengths = np.array([0, 0.01, 1, 100]) * min(1 + scores.intercept_size.max(), 1e12)
    rows = (
        np.random.default_rng(0).normal(size=(len(lengths), len(units))) * units * lengths[:, None]
    )
    # Values that float32 holds exactly reach every implementation unchanged.
    return np.vstack([rows, -rows[1:]]).astype(np.float32).astype(float)


def require_same_scores(
    model: LinearModel, rows: Floats, theirs: Any, owner: str, *, shifted: bool = False
) -> None:
    """Refuse scores that disagree. If `shifted`, each row's may all be off by one constant."""
    if np.size(theirs) != len(rows) * len(np.atleast_2d(model.coef)):
        raise InputError(f"{owner} gives scores of shape {np.shape(theirs)[1:]} a row. {_REMEDY}")
    if (found := _first_difference(Scores.of(model), rows, theirs, shifted=shifted)) is not None:
        raise InputError(
            f"{owner} scores a trial row {found[1]:.9g}, where its weights give "
            f"{found[2]:.9g}. {_REMEDY}"
        )


def require_same_labels(model: LinearModel, rows: Floats, theirs: NDArray[Any], owner: str) -> None:
    """Refuse predictions that are not the class with the clearly highest score, or vote."""
    if np.shape(theirs) != (len(rows),):
        raise InputError(f"{owner} predicts several labels a row. Certify each by itself.")
    scores, labels = Scores.of(model), model.predict(rows)
    if scores.voting is None:
        ours, error = _scores_and_errors(scores, rows)
        second, best = np.sort(ours, axis=1)[:, -2:].T
        is_clear, rule = best - second > 2 * error.max(axis=1), "highest score"
    else:
        positions = positions_among(labels, scores.classes, scores.weight_rows)
        is_clear, rule = Vote(scores).outcomes(positions, rows)[1], "most votes"
    if (is_clear & (labels != theirs)).any():
        raise InputError(f"{owner} does not predict the class with the {rule}. {_REMEDY}")


def require_same_on_trial_rows(model: LinearModel, estimator: Any) -> None:
    """Refuse a model whose scikit-learn original gives other labels or scores on `trial_rows`."""
    rows, owner, names = trial_rows(model), f"This {name_of(estimator)}", model.feature_names

    def output(method: str) -> NDArray[Any]:
        # Each call gets a copy, which a step with copy=False may overwrite.
        given = rows.copy() if names is None else pd.DataFrame(rows.copy(), columns=list(names))
        return _call(estimator, method, given)

    if model.classes is not None:
        require_same_labels(model, rows, output("predict"), owner)
    method, shifted = scoring_method(estimator, model)
    require_same_scores(model, rows, output(method), owner, shifted=shifted)


def require_same_on_rows(model: LinearModel, scores: Scores, table: Table, X: Any) -> None:
    """Refuse a model whose original gives other scores on X, which `table` was read from."""
    if (estimator := model._estimator) is None:
        return
    (method, shifted), probes = scoring_method(estimator, model), table.probe_rows(_SAMPLE_ROWS)
    width = max(table.storage.width, len(scores.coef))
    for span in row_blocks(len(probes), width=width, cells=SMALL_CELLS):
        rows, block = _comparable(scores, table, probes[span])
        given = take_rows(X, rows)
        try:
            theirs = _call(estimator, method, given)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            # It gives no answer for this container, as when it needs column names, so it gives no
            # wrong one. The verdicts are then about the same values in a container that it takes.
            continue
        if found := _first_difference(scores, block, theirs, shifted=shifted):
            raise InputError(
                f"{table.describe(rows[found[0]])} gets the score {found[1]:.9g} from this "
                f"{name_of(estimator)}, where its weights give {found[2]:.9g}. It computes "
                f"something else on a {type(X).__name__} of these types, as a RobustScaler does "
                "not centre sparse rows. Give the model, and rerm, dense float64 rows."
            )


def require_same_as_pipeline(model: AdditiveForm, scores: Scores, table: Table, X: Any) -> None:
    """Refuse lifted `scores` that differ from the original's on any row of X.

    No sample would do, since a pipeline may treat each kind of missing or unknown cell its own way.
    """
    if (estimator := model.estimator) is None:
        return
    method, shifted = scoring_method(estimator, model.linear)
    width = max(table.storage.width, len(scores.coef))
    first = 0 if table.numbers is None else int(table.numbers[0])
    for span in row_blocks(len(table), width=width, cells=4 * SMALL_CELLS):
        rows, block = _comparable(scores, table, np.arange(*span.indices(len(table))))
        if not len(rows):
            continue
        theirs = Pipeline(model).call(getattr(estimator, method), X, rows, first)
        if found := _first_difference(scores, block, theirs, shifted=shifted):
            raise InputError(
                f"{table.describe(rows[found[0]])} gets the score {found[1]:.9g} from the model, "
                f"where its parameters give {found[2]:.9g}. It computes something else on a "
                f"{type(X).__name__} of these types, as a SimpleImputer does not take None for "
                "NaN. Give the model, and rerm, dense rows with float64 numbers and NaN for "
                "missing cells."
            )


def name_of(estimator: Any) -> str:
    """Return the name of its type, or of its original's if it only stands for one's scores."""
    return type(getattr(estimator, "original", estimator)).__name__


def scoring_method(estimator: Any, folded: LinearModel) -> tuple[str, bool]:
    """Name the method that gives the scores, and say whether it adds a constant to each row's."""
    if folded.classes is None:
        return "predict", False
    if hasattr(estimator, "decision_function"):
        return "decision_function", False
    return "predict_log_proba", True


def _call(estimator: Any, method: str, rows: Any) -> NDArray[Any]:
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(getattr(estimator, method)(rows))


def _first_difference(
    scores: Scores, rows: Matrix, theirs: Any, *, shifted: bool
) -> tuple[int, float, float] | None:
    """Return the first row where two scores differ by more than rounding, their score and ours."""
    ours, error = (part[:, -scores.weight_rows :] for part in _scores_and_errors(scores, rows))
    theirs = np.reshape(theirs, ours.shape)
    with np.errstate(all="ignore"):
        if shifted:
            theirs = theirs + (ours.max(axis=1) - theirs.max(axis=1))[:, None]
            error = 2 * error.max(axis=1, keepdims=True) + gamma(EXTRA_ROUNDINGS, scores.precision)
        agrees = np.abs(ours - theirs) <= error
    for row, column in np.argwhere(~agrees)[:1]:
        return int(row), theirs[row, column], ours[row, column]
    return None


def _scores_and_errors(scores: Scores, rows: Matrix) -> tuple[Floats, Floats]:
    """Return every class's score, and how far their arithmetic and ours can be apart."""
    relative = 3 * gamma(rows.shape[1] + scores.roundings + EXTRA_ROUNDINGS, scores.precision)
    with np.errstate(all="ignore"):
        sizes = abs(rows) @ scores.coef_size.T + scores.intercept_size
        return rows @ scores.coef.T + scores.intercept, np.where(sizes > 0, relative * sizes, 0.0)


def _comparable(scores: Scores, table: Table, rows: Indices) -> tuple[Indices, Matrix]:
    """Return the rows to compare. One that overflows is never robust, and may spoil the call."""
    block = table.block(rows)
    largest = np.full((1, block.shape[1]), np.abs(table.storage.extremes).max())
    if _cannot_overflow(scores, largest).all():
        return rows, block
    fits = _cannot_overflow(scores, block)
    return rows[fits], block[fits]


def _cannot_overflow(scores: Scores, rows: Matrix) -> Mask:
    with np.errstate(all="ignore"):
        sizes = abs(rows) @ scores.coef_size.max(axis=0) + scores.intercept_size.max()
        fits = sizes < np.finfo(scores.precision).max / 2
        if (guard := scores.guard) is not None:
            fits &= abs(rows) @ guard.coef_size + guard.intercept_size < guard.ceiling
    return np.asarray(fits)
