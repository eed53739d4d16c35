"""The model, rows and labels that a user passes, checked against each other."""

from dataclasses import replace
from typing import Any

from rerm.data.labels import positions_among, read_labels
from rerm.data.reading import read_stored
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.models.agreement import require_same_on_rows
from rerm.models.linear import LinearModel
from rerm.models.scores import Scores
from rerm.numerics.arrays import Indices


def read_model_and_rows(model: Any, X: Any, *, regressor: bool = False) -> tuple[Scores, Table]:
    """Read a model and its rows, and check that it scores them as its weights say."""
    table, stored = read_stored(X)
    folded = read_model(model, regressor=regressor)
    scores, table = scores_for(folded, table)
    require_same_on_rows(folded, scores, table, stored)
    return scores, table


def scores_for(model: LinearModel, table: Table) -> tuple[Scores, Table]:
    """Check that the rows have the model's features, and lend them its names if they have none."""
    scores = Scores.of(model, table.precision, table.largest_integer)
    scores.features.require_same(table.features, "the model")
    if table.features.names is None:
        table = replace(table, features=scores.features)
    return scores, table


def read_positions(y: Any, scores: Scores, table: Table) -> Indices:
    return positions_among(read_labels(y, table), scores.classes, scores.weight_rows)


def read_model(model: Any, *, regressor: bool = False) -> LinearModel:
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
