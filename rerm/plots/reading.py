"""Rows, labels and models, as a picture needs them."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rerm import AdditiveModel, InputError, LinearModel
from rerm.data.one_hot import is_one_hot, plain_labels_of
from rerm.data.reading import read_table
from rerm.models.additive import AdditiveForm
from rerm.models.fitted import linear_part
from rerm.models.reading import read_model
from rerm.models.statsmodels.results import is_statsmodels
from rerm.numerics.arrays import Floats, Indices


def dense(rows: Any) -> Floats:
    return np.array(rows.toarray() if sparse.issparse(rows) else rows, dtype=float)


def shape_of(X: Any) -> tuple[int, int]:
    shape = X.shape if hasattr(X, "shape") else np.shape(np.asarray(X, dtype=object))
    if len(shape) != 2:
        raise InputError(f"X must have shape (rows, features), not {shape}.")
    return int(shape[0]), int(shape[1])


def read_plane(X: Any) -> tuple[Floats, tuple[Hashable, ...] | None]:
    """Return rows of two features, and the features' names if they have any."""
    if (count := shape_of(X)[1]) != 2:
        raise InputError(
            f"This picture is of the plane, but X has {count} feature(s). Pass two, with a model "
            "and a threat for those two: a projection would not show what the verdicts mean."
        )
    table = read_table(X)
    return table.dense(np.arange(len(table))), table.features.names


def read_classes(y: Any, rows: int) -> tuple[list[Any], Indices]:
    """Return the classes in order, and each row's position among them."""
    labels = np.asarray(plain_labels_of(y), dtype=object)
    if labels.shape not in ((rows,), (rows, 1)):
        raise InputError(f"y must hold one label for each of {rows} rows, not {labels.shape}.")
    positions, classes = pd.factorize(labels.ravel(), sort=True)
    if positions.min() < 0:
        raise InputError(f"y has no label in row {positions.argmin()}. Fill it in or drop the row.")
    return list(classes), positions


def plain_labels(model: Any, y: Any) -> Any:
    """Return y, or the model's own labels for it if it is one-hot."""
    if not is_one_hot(y):
        return y
    classes = linear_part(read_model(model)).classes
    return plain_labels_of(y, None if classes is None else classes.tolist())


def scores_of(model: Any, points: Floats, columns: Any = None) -> tuple[Floats, list[Any]]:
    """Return how far each class's score is above the first's, and the classes.

    The model must have passed `certify_model`. If it `votes`, they only mark the class that it
    elects.
    `columns` are the points' names, for a model that finds its own among them.
    """
    model = _as_model(model)
    names = getattr(model, "feature_names_in_", None) if columns is None else columns
    rows = points if names is None else pd.DataFrame(points, columns=list(names))
    classes = model.classes if hasattr(model, "classes") else model.classes_
    if votes(model):
        return np.asarray(model.predict(rows)[:, None] == classes, dtype=float), list(classes)
    # Naive Bayes has no decision function, but its log-probabilities have the same differences.
    score = getattr(model, "decision_function", None) or model.predict_log_proba
    scores = np.asarray(score(rows), dtype=float).reshape(len(points), -1)
    if scores.shape[1] == 1:
        scores = np.column_stack([np.zeros(len(points)), scores])
    return scores - scores[:, :1], list(range(scores.shape[1]) if classes is None else classes)


def is_curved(model: Any) -> bool:
    """Say whether the scores may be other than affine in numeric columns."""
    read = read_model(model)
    return isinstance(read, AdditiveForm) and bool(len(read.curves) or read.opaque_steps)


def votes(model: Any) -> bool:
    return linear_part(read_model(model))._voting is not None


def names_of(model: Any) -> tuple[Hashable, ...] | None:
    """Return the names that a model lends to rows without any."""
    model = _as_model(model)
    names = getattr(model, "feature_names", getattr(model, "feature_names_in_", None))
    return None if names is None else tuple(names)


def _as_model(model: Any) -> Any:
    if isinstance(model, tuple):
        return LinearModel(*model)
    return AdditiveModel(model) if is_statsmodels(model) else model
