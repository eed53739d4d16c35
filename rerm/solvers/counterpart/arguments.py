"""Checking the rows, weights and labels that `robust_margins` is given."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from rerm.data.features import Features
from rerm.data.labels import positions_among, read_labels
from rerm.data.messages import abbreviate
from rerm.data.reading import read_numbers, read_table, read_vector
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.models.reading import read_job
from rerm.sets.by_class import Labels
from rerm.solvers.counterpart.moves import Expression


def read_rows(X: Any, row_data: Mapping[str, Any] | None) -> Table:
    """Read rows of numbers, with any `row_data` as hidden features after them."""
    table = read_table(X)
    if row_data is None:
        return table
    return read_job((np.ones(table.features.count), 0.0), X, row_data).table


def read_weights(w: Any, b: Any, features: Features) -> tuple[Expression, Expression]:
    """Return w of shape (d,) with a scalar b, or w of shape (K, d) with b of shape (K,)."""
    if isinstance(w, pd.Series):
        w = read_vector("w", w, features.columns)
    elif isinstance(w, pd.DataFrame):
        w = [read_vector("w", row, features.columns) for _, row in w.iterrows()]
    w, b, width = _affine("w", w), _affine("b", b), features.visible
    if w.ndim not in (1, 2) or w.shape[-1] != width:
        raise InputError(
            f"w must have shape ({width},), a weight for each feature, or (classes, {width}), not "
            f"{w.shape}. Transpose it, or flatten it in the order of a row of X."
        )
    count = w.size // width
    if b.shape not in ((), (1,), (count,)):
        wanted = "be a scalar" if count == 1 else f"have shape ({count},), one for each row of w"
        raise InputError(f"b must {wanted}, but has shape {b.shape}.")
    if count == 1:
        return (w if w.ndim == 1 else w[0]), (b[0] if b.ndim else b)
    return w, b + np.zeros(count)


def _affine(name: str, given: Any) -> Expression:
    if not isinstance(given, cp.Expression):
        values = read_numbers(name, given)[0]
        if not (values.size and np.isfinite(values).all()):
            raise InputError(f"{name} is empty or not finite. Give numbers, or a CVXPY expression.")
        return cp.Constant(values)
    if given.is_complex() or not given.is_affine():
        raise InputError(
            f"{name} must be real and affine, or the margins would not be concave, but it is "
            f"{given!s:.60}. Use a variable for it, and put the rest in your constraints."
        )
    return given


def read_classes(y: Any, table: Table, classes: Any, weight_rows: int) -> Labels:
    """Place each label among the `classes`: by default y's own, if it holds them all."""
    count = max(weight_rows, 2)
    if classes is not None:
        classes = np.array(classes, dtype=object)
        if classes.shape != (count,) or len(set(classes)) != count:
            raise InputError(
                f"classes must list {count} different labels for this w, "
                f"not {classes.tolist()!r:.60}."
            )
    labels = read_labels(y, table, list(range(count) if classes is None else classes))
    seen = pd.factorize(labels, sort=True)[1]
    if classes is None and len(seen) == count:
        classes = seen
    elif classes is None:
        _require_numbered(seen.tolist(), weight_rows)
    return Labels(positions_among(labels, classes, weight_rows), classes, weight_rows)


def _require_numbered(seen: list[Any], weight_rows: int) -> None:
    """Refuse labels that are not as many as the classes, unless they say which ones they are."""
    count = max(weight_rows, 2)
    if len(seen) > count:
        raise InputError(
            f"y holds {len(seen)} classes, {abbreviate(seen)}, but w is for {count}. Give w a row "
            "for each class, and b an entry for each."
        )
    if not set(seen) <= ({-1, 0, 1} if weight_rows == 1 else set(range(count))):
        raise InputError(
            f"y holds only {abbreviate(seen)}, of the {count} classes that w is for. List them all "
            "in `classes`, in the order of w's rows, or with the positive one last for a vector."
        )
