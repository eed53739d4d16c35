"""The model, rows and labels that a user passes, checked against each other."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from rerm.certify.labels import positions_among, read_labels
from rerm.certify.model import LinearModel, coarsest
from rerm.certify.scores import Scores
from rerm.errors import InputError
from rerm.numerics.arrays import Indices
from rerm.oracles.table import Table, read_table


def read_model_and_rows(model: Any, X: Any, *, regressor: bool = False) -> tuple[Scores, Table]:
    """Check that the rows have the model's features, and lend them its names if they have none."""
    return read_model_for(model, read_table(X), getattr(X, "dtypes", ()), regressor=regressor)


def read_model_for(
    model: Any, table: Table, dtypes: Iterable[Any], *, regressor: bool = False
) -> tuple[Scores, Table]:
    # A ColumnTransformer hands on a float32 column as it is, even from among float64 ones.
    kinds = {getattr(kind, "numpy_dtype", kind) for kind in dtypes}
    narrow = [np.dtype(kind) for kind in (np.float16, np.float32) if np.dtype(kind) in kinds]
    table = replace(table, precision=coarsest(table.precision, *narrow))
    scores = read_model(model, table.precision, regressor=regressor)
    scores.features.require_same(table.features, "the model")
    if table.features.names is None:
        table = replace(table, features=scores.features)
    return scores, table


def read_positions(y: Any, scores: Scores, table: Table) -> Indices:
    return positions_among(read_labels(y, len(table)), scores.classes, scores.weight_rows)


def read_model(model: Any, precision: np.dtype[Any], *, regressor: bool = False) -> Scores:
    if isinstance(model, tuple):
        if len(model) != 2:
            raise InputError(
                f"A model as a tuple must be (coef, intercept), not {len(model)} items."
            )
        model = LinearModel(*model)
    if not isinstance(model, LinearModel):
        from rerm.certify.scikit import read_estimator  # scikit-learn takes a second to import

        model = read_estimator(model, regressor=regressor)
    return Scores.of(model, precision)
