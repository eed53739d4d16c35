"""`CheapestChanges` and `Radii`: bounds on each row's least cost, and points that attain them."""

import os
from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np

from rerm.certify.change_list import list_changes
from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.export import save_lower_bounds
from rerm.certify.cheapest.samples import BudgetedSamples
from rerm.compatibility import public
from rerm.errors import InputError
from rerm.models.job import Job
from rerm.numerics.arrays import Floats, Indices, Mask


@final
@dataclass(frozen=True)
class Findings:
    """A search's question and its answer, with the points encoded as the job's rows are."""

    job: Job
    bounds: CostBounds
    samples: BudgetedSamples

    def changes(self, rows: Indices) -> Any:
        table = self.job.table
        table.require_unchanged(rows)
        decoder = None if table.features.layout is None else self.job.decoder
        moves = table.dense(rows), self.bounds.points[rows]
        return list_changes(rows, moves, decoder, table.order.index, table.features.columns.names)


@dataclass(frozen=True, eq=False, repr=False)
class _LeastCosts:
    lower: Floats
    upper: Floats
    points: Any
    checked: Mask
    _findings: Findings | None = None  # a pickle does without them,
    _changes: Any = None  # and holds these instead

    @classmethod
    def _of(cls, found: Findings) -> Self:
        bounds = found.bounds
        points = found.job.decoded(bounds.points.copy())
        return cls(bounds.lower.copy(), bounds.upper.copy(), points, bounds.checked.copy(), found)

    def changes(self) -> Any:
        """Return a DataFrame with a line for each cell in which a row's point differs from it.

        Its columns are `row` (X's index label, or else the position), `feature`, `before` and
        `after`. A change that the point can do without is left out of both.
        """
        if self._changes is not None:
            return self._changes.copy()
        found = self._require_findings("the rows")
        return found.changes(np.flatnonzero(found.bounds.upper < np.inf))

    def save(self, path: str | os.PathLike[str], *, progress: bool | None = None) -> None:
        """Write the model, the rows and a proof of each lower bound, for `verify_certificate`.

        The proofs are made now, by certifying each row with its lower bound as the budget. They
        are about the present value of any `cp.Parameter`, so save before you change one.

        Parameters
        ----------
        path : str or path
        progress : bool, optional
            Whether to show a bar on standard error. By default, long jobs do on a terminal.
        """
        found = self._require_findings("the model and the set")
        save_lower_bounds(path, found.bounds, found.job, found.samples, progress)

    def _require_findings(self, needed: str) -> Findings:
        if self._findings is None:
            raise InputError(
                f"This result does not hold {needed}, as one that was pickled does not. "
                "Compute it again."
            )
        return self._findings

    def __getstate__(self) -> dict[str, Any]:
        changes = self._changes if self._findings is None else self.changes()
        return vars(self) | {"_findings": None, "_changes": changes}

    def _summary(self) -> str:
        median = np.quantile(self.lower, 0.5, method="lower")
        return f"of {len(self.lower):,} rows: the median is at least {median:.6g}"


@public
@final
class CheapestChanges(_LeastCosts):
    """What `cheapest_change` found. Both bounds are 0 for a misclassified row.

    Attributes
    ----------
    lower : ndarray of shape (n_rows,)
        Every point that costs less than this is proven to be classified correctly, beyond the
        model's rounding. It is inf if every point of the set is.
    upper : ndarray of shape (n_rows,)
        At least the cost of the row's point. It is inf if none was found.
    points : ndarray of shape (n_rows, n_features)
        Points that were checked to lie in the set and to be misclassified; x where there is none.
        They have the form of `Certificate.adversarial`.
    checked : boolean ndarray of shape (n_rows,)
        The bounds were checked here, and not taken from a MILP solver or the user's own oracle.
    """

    def __repr__(self) -> str:
        return f"<CheapestChanges {self._summary()}>"


@public
@final
class Radii(_LeastCosts):
    """What `certified_radius` found. Both bounds are 0 for a misclassified row.

    Attributes
    ----------
    lower : ndarray of shape (n_rows,)
        Every point that is nearer than this is proven to be classified correctly, beyond the
        model's rounding. It is inf if every point of the set is.
    upper : ndarray of shape (n_rows,)
        At least the distance to the row's point. It is inf if none was found.
    points, checked
        As in `CheapestChanges`.
    """

    def __repr__(self) -> str:
        return f"<Radii {self._summary()}>"
