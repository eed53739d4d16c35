"""The model and rows that a user passes, checked against each other."""

from dataclasses import replace
from typing import Any

from rerm.data.partitions import Partitions, read_partitions
from rerm.data.reading import read_stored
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.models.agreement import require_same_on_rows
from rerm.models.linear import LinearModel, features_of
from rerm.models.scores import Scores


def read_model_and_rows(model: Any, X: Any, *, regressor: bool = False) -> tuple[Scores, Table]:
    """Read a model and all its rows, and check that it scores them as its weights say."""
    table, stored = read_stored(X)
    folded = read_model(model, regressor=regressor)
    table = _with_model_features(table, folded)
    scores = Scores.of(folded, table.precision, table.largest_integer)
    require_same_on_rows(folded, scores, table, stored)
    return scores, table


def read_model_and_partitions(model: Any, X: Any) -> tuple[LinearModel, Partitions]:
    """Read a model, and its rows where they lie. Comparing their scores is left to the tasks."""
    rows, folded = read_partitions(X), read_model(model)
    return folded, replace(rows, template=_with_model_features(rows.template, folded))


def _with_model_features(table: Table, model: LinearModel) -> Table:
    """Check that the rows have the model's features, and lend them its names if they have none."""
    (features := features_of(model)).require_same(table.features, "the model")
    return replace(table, features=features) if table.features.names is None else table


def read_model(model: Any, *, regressor: bool = False) -> LinearModel:
    """Read a `LinearModel`, a tuple (coef, intercept) or a fitted scikit-learn model."""
    if isinstance(model, tuple):
        if len(model) != 2:
            raise InputError(
                f"A model as a tuple must be (coef, intercept), not {len(model)} items."
            )
        return LinearModel(*model)
    if isinstance(model, LinearModel):
        return model
    from rerm.models.scikit_learn import read_estimator  # scikit-learn takes a second to import

    return read_estimator(model, regressor=regressor)
