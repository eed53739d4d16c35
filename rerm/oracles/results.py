"""What an oracle returns, and how the results for several rows or sets combine into one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.proofs.kinds import Proof, ProofsByPart

Reasons: TypeAlias = NDArray[Any]  # strings, as objects

OUT_OF_TIME = "the time limit ran out"


def no_reasons(rows: int) -> Reasons:
    reasons = np.empty(rows, dtype=object)
    reasons.fill("")  # `np.full` would make a string for each row
    return reasons


@final
@dataclass(frozen=True)
class Minimizers:
    """The best point found in each row's set. `points(rows)` builds those of some rows.

    A flag is one value for all rows, or one for each.

    Attributes
    ----------
    are_exact
        Whether they lie in the set with no tolerance, so that their own value bounds the minimum.
    checked
        Whether they were checked here to lie in the set, and not taken on a black box's word.
    evaluated
        Whether `upper` comes from the same formula that builds the point, so that the certifier may
        call a clear attack without building it. False is always safe.
    weighted_sum
        Computes `weights @ points`, if that can be done without building them.
    """

    build: Callable[[Indices], Floats]
    are_exact: bool
    checked: Mask | bool = True
    evaluated: Mask | bool = False
    weighted_sum: Callable[[Floats], Floats] | None = None

    def __call__(self, rows: Indices) -> Floats:
        return self.build(rows)


@final
@dataclass(frozen=True)
class OracleResult:
    """For each row, bounds  lower <= min ⟨c, z⟩ <= upper  over z in U(x).

    Attributes
    ----------
    lower, upper
        Both allow for their own rounding, as with `values_at` and `add_down`. The certifier takes
        `lower` as proven, so a mistake in it is a false "robust".
    objective_error
        With e the query's `direction_error`, it makes  ⟨c, z⟩ − ⟨e, |z|⟩ >= lower − objective_error
        hold on all of U(x). The greatest ⟨e, |z|⟩ on the set will do. Zero is unsound.
    reason
        Why a row's bounds are apart, or "".
    points, proof
        What `upper` and `lower` rest on.
    calls
        How many times a solver, a closed form or the user's function ran.
    checked_lower
        The bounds that were checked here, if `lower` rests on a MILP's or a black box's word. None
        says that `lower` itself was.
    at_x
        ⟨c, x⟩ as rounded, if the oracle computed it anyway. It spares the certifier a pass over X.
    """

    lower: Floats
    upper: Floats
    objective_error: Floats
    reason: Reasons
    points: Minimizers
    proof: Proof = None
    calls: int = 1
    checked_lower: Floats | None = field(kw_only=True)
    at_x: Floats | None = None

    @classmethod
    def out_of_time(cls, table: Table, span: slice) -> "OracleResult":
        """Return the result for rows that were never reached: no bounds, and x as the point."""
        endless, reason = (
            np.full(span.stop - span.start, np.inf),
            no_reasons(span.stop - span.start),
        )
        reason.fill(OUT_OF_TIME)
        points = Minimizers(lambda rows: table.dense(span.start + rows), are_exact=True)
        return cls(
            -endless, endless, np.zeros_like(endless), reason, points, calls=0, checked_lower=None
        )

    @property
    def checked(self) -> Mask:
        """Say for which rows both bounds rest on nobody's word."""
        is_proven = True if self.checked_lower is None else self.checked_lower >= self.lower
        return np.full(len(self.lower), is_proven & self.points.checked)

    def __getitem__(self, rows: slice | Indices) -> "OracleResult":
        """Return the result for some of the rows. The proof stays that of them all."""

        def taken(record: Any) -> dict[str, Any]:
            return {n: a[rows] for n, a in vars(record).items() if isinstance(a, np.ndarray)}

        def build(chosen: Indices) -> Floats:
            return self.points(rows.start + chosen if isinstance(rows, slice) else rows[chosen])

        points = replace(self.points, build=build, weighted_sum=None, **taken(self.points))
        return replace(self, points=points, **taken(self))


def concatenate(results: Sequence[OracleResult], features: int) -> OracleResult:
    """Return one result for the rows of several, in order."""
    starts = np.cumsum([0, *(len(result.lower) for result in results)])

    def joined(column: Callable[[OracleResult], Any]) -> Any:
        return np.concatenate([np.broadcast_to(column(r), r.lower.shape) for r in results])

    def build(rows: Indices) -> Floats:
        Z, sources = np.empty((len(rows), features)), np.searchsorted(starts, rows, "right") - 1
        for source in np.unique(sources):
            Z[sources == source] = results[source].points(rows[sources == source] - starts[source])
        return Z

    checked_lower = None
    if any(result.checked_lower is not None for result in results):
        checked_lower = joined(lambda r: r.lower if r.checked_lower is None else r.checked_lower)
    return OracleResult(
        lower=joined(lambda r: r.lower),
        upper=joined(lambda r: r.upper),
        objective_error=joined(lambda r: r.objective_error),
        reason=joined(lambda r: r.reason),
        points=Minimizers(
            build,
            are_exact=all(result.points.are_exact for result in results),
            checked=joined(lambda r: r.points.checked),
            evaluated=joined(lambda r: r.points.evaluated),
        ),
        proof=ProofsByPart([result.proof for result in results]),
        calls=sum(result.calls for result in results),
        checked_lower=checked_lower,
    )


def least_by_row(each: OracleResult, owners: Indices, rows: int) -> OracleResult:
    """Return the result for unions, given one for each set and the row that `owners` says it is of.

    The minimum over a union is the least of the minima, so each bound is the least of the bounds.
    """

    def first_least(values: Floats, instead_of_nan: float) -> Indices:
        values = np.where(np.isnan(values), instead_of_nan, values)
        minima, firsts = np.full(rows, np.inf), np.full(rows, len(owners))
        np.minimum.at(minima, owners, values)
        attaining = np.flatnonzero(values == minima[owners])
        np.minimum.at(firsts, owners[attaining], attaining)
        return firsts

    lowest, checked = first_least(each.lower, -np.inf), each.checked_lower
    return replace(
        each[first_least(each.upper, np.inf)],
        lower=each.lower[lowest],
        objective_error=each.objective_error[first_least(-each.objective_error, -np.inf)],
        reason=each.reason[lowest],
        checked_lower=None if checked is None else checked[first_least(checked, -np.inf)],
        at_x=None,
    )
