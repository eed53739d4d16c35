"""How far each row is from the nearest point that the model gets wrong.

`search` chooses a method for each kind of set, and keeps its findings in the `bounds`. For a
declared set, `root_finding` certifies the rows at one radius after another, or `bracketing`
does along curves, or `counting` does for p = 0.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np

from rerm.certify.radii.bounds import Metric
from rerm.certify.radii.search import RadiusSearch
from rerm.compatibility import public
from rerm.data.labels import read_positions
from rerm.models.job import Job
from rerm.models.reading import read_job
from rerm.numerics.arrays import Floats, Mask
from rerm.runtime.clock import Clock
from rerm.sets.base import Threat, as_set
from rerm.sets.standard import Bounds, FeatureValues


@public
@final
@dataclass(frozen=True, eq=False, repr=False)
class Radii:
    """What `certified_radius` found. Both bounds are 0 for a misclassified row.

    Attributes
    ----------
    lower : ndarray of shape (n_rows,)
        Every point that is nearer than this is proven to be classified correctly, beyond the
        model's rounding. It is inf if every point of the set is.
    upper : ndarray of shape (n_rows,)
        At least the distance to the row's point. It is inf if none was found.
    points : ndarray of shape (n_rows, n_features)
        Points that were checked to lie in the set and to be misclassified; x where there is none.
        They have the form of `Certificate.adversarial`.
    checked : boolean ndarray of shape (n_rows,)
        The bounds were checked here, and not taken from a MILP solver or the user's own oracle.
    """

    lower: Floats
    upper: Floats
    points: Any
    checked: Mask

    def __repr__(self) -> str:
        median = np.quantile(self.lower, 0.5, method="lower")
        return f"<Radii of {len(self.lower):,} rows: the median is at least {median:.6g}>"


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

    Parameters
    ----------
    model, X, y
        As for `certify_model`.
    p : 0, float in [1, inf], or "inf"
        With 0, the distance is the number of features that change.
    scale : float, array of shape (n_features,), Series or dict, optional
        The unit in which each feature's move is counted. A zero freezes its feature.
    within : set, or function (z, x) -> CVXPY constraints, optional
        Only its points count. By default, all do. For a set that is neither declared in CVXPY nor
        listed, such as a black box, the bounds may stay far apart.
    row_data : dict of arrays of shape (n_rows,) or (n_rows, length), optional
        A value or a vector for each row, for the threat functions with a parameter of that name.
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
    found = encoded_radii(job, y, p, scale, within, solver, n_jobs, time_limit, progress)
    return replace(found, points=job.decoded(found.points))


def encoded_radii(
    job: Job,
    y: Any,
    p: float | str,
    scale: FeatureValues | None,
    within: Threat | None,
    solver: str | None,
    n_jobs: int | None,
    time_limit: float | None,
    progress: bool | None,
) -> Radii:
    """Return `certified_radius`, with the points encoded as the job's rows are."""
    scores, table = job.scores, job.table
    positions = read_positions(y, table, scores.classes, scores.weight_rows)
    metric, steps = Metric.read(p, scale, table.features), len(table) * (len(scores.coef) - 1)
    # Infinite and undefined proposals are expected, and the search passes over them.
    with Clock(time_limit, progress, "Finding radii", steps) as clock, np.errstate(all="ignore"):
        search = RadiusSearch(scores, table, positions, metric, solver, n_jobs, clock)
        found = search.run(Bounds() if within is None else as_set(within))
        lower, rows = np.minimum(found.lower, found.upper), np.flatnonzero(found.upper < np.inf)
        if job.pipeline is not None:
            doubted = rows[~job.confirms(rows, found.points[rows], positions[rows], clock)]
            found.upper[doubted], found.points[doubted] = np.inf, table.dense(doubted)
    return Radii(lower, found.upper, found.points, found.checked)
