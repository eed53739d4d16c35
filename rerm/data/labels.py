"""Labels, however they are spelt, as positions among the classes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rerm.data.messages import abbreviate
from rerm.data.one_hot import plain_labels_of
from rerm.data.reading import as_column
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Indices
from rerm.runtime.cluster import computed


def read_labels(y: Any, rows: int | Table, classes: list[Any] | None = None) -> NDArray[Any]:
    """Check that there is one label for each row, and that none is missing.

    `classes` are what the columns of a one-hot y stand for, if a model says so.
    """
    if isinstance(rows, Table):
        y, rows = rows.order.fetch("y", y), len(rows)
    y = plain_labels_of(computed("y", y), classes)
    labels = np.array(y, dtype=object if isinstance(y, list | tuple) else None)
    labels = as_column("y", labels, rows, "label")
    masked = np.ma.getmaskarray(y).ravel() if isinstance(y, np.ma.MaskedArray) else False
    if (missing := pd.isna(labels) | masked).any():
        raise InputError(f"y has no label in row {missing.argmax()}. Fill it in or drop the row.")
    for row, label in enumerate(labels if labels.dtype == object else ()):
        if not np.isscalar(label):
            raise InputError(f"y holds {label!r:.60} in row {row}. Use text, numbers or booleans.")
    if labels.dtype == object and len(set(map(type, labels))) == 1:
        labels = np.array(labels.tolist())
    return labels


def read_positions(y: Any, rows: int | Table, classes: Any, weight_rows: int) -> Indices:
    """Read the labels of some rows, as their `positions_among` a model's classes."""
    known = list(range(max(weight_rows, 2))) if classes is None else classes.tolist()
    return positions_among(read_labels(y, rows, known), classes, weight_rows)


def positions_among(
    labels: NDArray[Any], classes: NDArray[Any] | None, weight_rows: int
) -> Indices:
    """Return each label's position among a model's classes, which it need not have named."""
    codes, seen = pd.factorize(labels)
    if classes is not None:
        known, remedy = classes.tolist(), "Spell the labels as the model does."
    else:
        negative = 0 if 0 in seen.tolist() and -1 not in seen.tolist() else -1
        known = [negative, 1] if weight_rows == 1 else list(range(weight_rows))
        remedy = "Name the classes, as in LinearModel(coef, intercept, classes=[...])."
    lookup = {label: position for position, label in enumerate(known)}
    for code, label in enumerate(seen.tolist()):
        if label not in lookup:
            raise InputError(
                f"y holds {label!r} in row {np.argmax(codes == code)}, but the model's classes "
                f"are {abbreviate(known)}. {remedy}"
            )
    return np.asarray(np.array([lookup[label] for label in seen.tolist()], dtype=np.intp)[codes])


def two_classes(labels: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """Return the two classes in order, and each label's position among them."""
    positions, classes = pd.factorize(labels, sort=True)
    if len(classes) == 1:
        raise InputError(
            f"y holds only one class, {classes.tolist()[0]!r}. A separator needs rows of two."
        )
    if len(classes) > 2:
        raise InputError(
            f"y holds {len(classes)} classes, {abbreviate(classes.tolist())}, but a separator is "
            "between two. Pass two at a time, or one against the rest as `y == label`."
        )
    return classes, positions
