"""Proving or breaking a model, row by row."""

from typing import Any

from rerm.certify.certificate import Certificate
from rerm.certify.remote import certify_blocks
from rerm.certify.sample import Sample
from rerm.certify.verdicts import judge
from rerm.data.table import index_of
from rerm.models.reading import read_model_and_rows, read_positions
from rerm.oracles.oracle import route_of
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks, is_dask
from rerm.runtime.parallel import count_jobs
from rerm.sets.base import Threat


def certify_model(
    model: Any,
    X: Any,
    y: Any,
    threat: Threat,
    *,
    tight: bool = True,
    solver: str | None = None,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Certificate:
    """For each row, prove that no point of U(x) changes the model's answer, or find one that does.

    Parameters
    ----------
    model : LinearModel, tuple (coef, intercept), or fitted scikit-learn linear classifier
        It may be the last step of a pipeline of affine steps, or the best model of a search.
    X : array, DataFrame or sparse matrix of shape (n_rows, n_features)
        A Dask array or DataFrame is certified block by block, where its blocks lie.
    y : array of shape (n_rows,)
    threat : set, or function (z, x) -> CVXPY constraints
        It acts on X as passed, before any scaler.
    tight : bool
        If False, a row may stop as soon as its verdict is known, with its bounds still apart.
    solver : {"clarabel", "ecos", "scs", "highs"}, optional
        Naming one forces a solver route, even where there is a closed form.
    n_jobs : int, optional
        Cores to use, or -1 for all. The verdicts do not depend on it.
    time_limit : float, optional
        Seconds. Rows that are not settled by then are unknown.
    progress : bool, optional
        Whether to show a bar on standard error. By default, long jobs do on a terminal.
    """
    if is_dask(X):
        count_jobs(n_jobs)
        blocks = DaskBlocks.of(X)
        with Clock(time_limit, progress, "Certifying", len(blocks)) as clock:
            return certify_blocks(model, blocks, y, threat, solver, tight, clock)
    scores, table = read_model_and_rows(model, X)
    positions = read_positions(y, scores, table)
    with Clock(time_limit, progress, "Certifying", len(table) * (len(scores.coef) - 1)) as clock:
        route = route_of(threat, table, solver, n_jobs)
        sample = Sample.gather(table, positions, route, index_of(X))
        return judge(scores, sample, tight=tight, clock=clock)
