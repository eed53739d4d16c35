"""Proving or breaking a model, row by row."""

from dataclasses import replace
from typing import Any

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.labels import positions_among, read_labels
from rerm.certify.model import LinearModel, coarsest
from rerm.certify.sample import Sample, index_of
from rerm.certify.scores import Scores
from rerm.certify.verdicts import judge
from rerm.clock import Clock
from rerm.errors import InputError
from rerm.numerics.arrays import Indices
from rerm.oracles.oracle import route_of
from rerm.oracles.sets.base import Threat
from rerm.oracles.table import Table, read_table


def certify_model(
    model: Any,
    X: Any,
    y: Any,
    threat: Threat,
    *,
    tight: bool = True,
    solver: str | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Certificate:
    """For each row, prove that no point of U(x) changes the model's answer, or find one that does.

    Parameters
    ----------
    model : LinearModel, tuple (coef, intercept), or fitted scikit-learn linear classifier
        It may be the last step of a pipeline of affine steps, or the best model of a search.
    X : array, DataFrame or sparse matrix of shape (n_rows, n_features)
    y : array of shape (n_rows,)
    threat : set, or function (z, x) -> CVXPY constraints
        It acts on X as passed, before any scaler.
    tight : bool
        If False, a row may stop as soon as its verdict is known, with its bounds still apart.
    solver : {"clarabel", "ecos", "scs", "highs"}, optional
        Naming one forces a solver route, even where there is a closed form.
    time_limit : float, optional
        Seconds. Rows that are not settled by then are unknown.
    progress : bool, optional
        Whether to show a bar on standard error. By default, long jobs do on a terminal.
    """
    scores, table = read_model_and_rows(model, X)
    positions = read_positions(y, scores, table)
    with Clock(time_limit, progress, "Certifying", len(table) * (len(scores.coef) - 1)) as clock:
        route = route_of(threat, table.features, solver)
        sample = Sample.gather(table, positions, route, index_of(X))
        return judge(scores, sample, tight=tight, clock=clock)


def read_model_and_rows(model: Any, X: Any, *, regressor: bool = False) -> tuple[Scores, Table]:
    """Check that the rows have the model's features, and lend them its names if they have none."""
    table = read_table(X)
    # A ColumnTransformer hands on a float32 column as it is, even from among float64 ones.
    kinds = {getattr(kind, "numpy_dtype", kind) for kind in getattr(X, "dtypes", ())}
    narrow = [np.dtype(kind) for kind in (np.float16, np.float32) if np.dtype(kind) in kinds]
    table = replace(table, precision=coarsest(table.precision, *narrow))
    scores = read_model(model, table, regressor=regressor)
    scores.features.require_same(table.features, "the model")
    if table.features.names is None:
        table = replace(table, features=scores.features)
    return scores, table


def read_positions(y: Any, scores: Scores, table: Table) -> Indices:
    return positions_among(read_labels(y, len(table)), scores.classes, scores.weight_rows)


def read_model(model: Any, table: Table, *, regressor: bool = False) -> Scores:
    if isinstance(model, tuple):
        if len(model) != 2:
            raise InputError(
                f"A model as a tuple must be (coef, intercept), not {len(model)} items."
            )
        model = LinearModel(*model)
    if not isinstance(model, LinearModel):
        from rerm.certify.scikit import read_estimator  # scikit-learn takes a second to import

        model = read_estimator(model, regressor=regressor)
    return Scores.of(model, table.precision)
