"""What it costs each row to reach a point that the model gets wrong. A radius is one such cost.

`search` chooses a method for each kind of set, and keeps its findings in the `bounds`. For a
declared set, `trials` minimises the cost and proves that any smaller budget is safe. Where a route
cannot minimise it, `secant`, `bracketing` or `counting` tries one budget after another. `pruning`
simplifies the points, `confirmation` has the model itself judge them, and `export` saves the
proofs.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rerm.certify.cheapest.confirmation import confirm_points
from rerm.certify.cheapest.costs import Cost, DeclaredCost, Distance
from rerm.certify.cheapest.results import CheapestChanges, Findings, Radii
from rerm.certify.cheapest.samples import BudgetedSamples
from rerm.certify.cheapest.search import CostSearch
from rerm.data.labels import read_positions
from rerm.data.messages import abbreviate
from rerm.errors import DeclarationWarning
from rerm.models.job import Job
from rerm.models.reading import read_job
from rerm.runtime.clock import Clock
from rerm.runtime.memory import require_memory
from rerm.sets.base import Threat, as_set
from rerm.sets.by_class import Labels, members_of
from rerm.sets.row_data import require_row_data
from rerm.sets.standard import Bounds, FeatureValues


def cheapest_change(
    model: Any,
    X: Any,
    y: Any,
    cost: Callable[..., Any],
    *,
    within: Threat | None = None,
    row_data: Mapping[str, Any] | None = None,
    solver: str | None = None,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> CheapestChanges:
    """Bound what it costs each row to become a point z that the model gets wrong.

    Parameters
    ----------
    model, X, y
        As for `certify_model`. With `y = model.predict(X)`, z gets another decision than x.
    cost : function (z, x) -> CVXPY scalar
        It is convex in z and 0 at z = x, and takes column names and `row_data` as a threat does.
        A feature that it leaves out is free to change. A cost below 0 counts as 0.
    within : set, or function (z, x) -> CVXPY constraints, optional
        Only its points count. By default, all do. For a set that is neither declared in CVXPY nor
        listed, such as a black box, the bounds may stay far apart.
    row_data : dict of arrays of shape (n_rows,) or (n_rows, length), optional
        A value or a vector for each row, for the functions with a parameter of that name.
    solver : {"clarabel", "ecos", "scs", "highs"}, optional
        Naming one forces a solver route, even where there is a closed form.
    n_jobs : int, optional
        Cores to use, or -1 for all. The bounds do not depend on it.
    time_limit : float, optional
        Seconds. Rows that are not finished by then keep true but wider bounds.
    progress : bool, optional
        Whether to show a bar on standard error. By default, long jobs do on a terminal.
    """
    job = read_job(model, X, row_data)
    found = bound_costs(
        job, y, DeclaredCost(cost, job.table), within, solver, n_jobs, time_limit, progress
    )
    _warn_of_free_changes(found)
    return CheapestChanges._of(found)


def certified_radius(
    model: Any,
    X: Any,
    y: Any,
    p: float | str,
    *,
    scale: FeatureValues | None = None,
    within: Threat | None = None,
    row_data: Mapping[str, Any] | None = None,
    solver: str | None = None,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Radii:
    """Bound each row's distance ‖(z − x) / scale‖_p to the nearest misclassified point z.

    This is `cheapest_change` with that distance as the cost.

    Parameters
    ----------
    model, X, y, within, row_data, solver, n_jobs, time_limit, progress
        As for `cheapest_change`.
    p : 0, float in [1, inf], or "inf"
        With 0, the distance is the number of features that change.
    scale : float, array of shape (n_features,), Series or dict, optional
        The unit in which each feature's move is counted. A zero freezes its feature.
    """
    job = read_job(model, X, row_data)
    distance = Distance(p, scale, job.table.features)
    return Radii._of(bound_costs(job, y, distance, within, solver, n_jobs, time_limit, progress))


def bound_costs(
    job: Job,
    y: Any,
    cost: Cost,
    within: Threat | None,
    solver: str | None,
    n_jobs: int | None,
    time_limit: float | None,
    progress: bool | None,
) -> Findings:
    """Return the bounds, with the points encoded as the job's rows are."""
    scores, table = job.scores, job.table
    positions = read_positions(y, table, scores.classes, scores.weight_rows)
    allowed, steps = Bounds() if within is None else as_set(within), scores.class_count - 1
    require_row_data([*members_of(allowed), *cost.functions], table.features)
    require_memory("The nearest points", (len(table), table.features.count), "Pass fewer rows.")
    labels = Labels(positions, scores.classes, scores.weight_rows)
    samples = BudgetedSamples(cost, allowed, table, labels, solver, n_jobs)
    title = "Finding radii" if isinstance(cost, Distance) else "Finding changes"
    # Infinite and undefined proposals are expected, and the search passes over them.
    with Clock(time_limit, progress, title, len(table) * steps) as clock, np.errstate(all="ignore"):
        cost.require_zero_at_x()
        found = CostSearch(scores, table, positions, cost, solver, n_jobs, clock).run(allowed)
        found.lower = np.minimum(found.lower, found.upper)
        confirm_points(job, positions, found, samples, clock)
    return Findings(job, found, samples)


def _warn_of_free_changes(found: Findings) -> None:
    """A feature that was left out of the cost is more often forgotten than free."""
    bounds = found.bounds
    rows = np.flatnonzero((bounds.spent == 0) & (bounds.upper < np.inf))
    if len(rows) and len(changes := found.changes(rows)):
        warnings.warn(
            f"{changes['row'].nunique():,} rows can be flipped at no cost, by changing "
            f"{abbreviate(changes['feature'].unique().tolist())}. If that is not so, give those "
            "features a price, or keep them still with within=Only(...) or Frozen(...).",
            DeclarationWarning,
            stacklevel=3,
        )
