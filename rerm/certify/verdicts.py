"""The rule by which a row is robust, attacked or unknown.

Take a row x of class k, and write m_j(z) = ⟨w_k − w_j, z⟩ + b_k − b_j for its margin over a rival
class j. One oracle query for each rival gives, with all rounding accounted for (`PairwiseMargin`):

    L_j  <=  min of m_j over U(x),
    E_j  >=  the error of evaluating m_j in the model's own precision, anywhere on U(x),
    U_j  >=  m_j(z), at x itself or at a point z that was checked to lie in U(x).

The row's bounds are lower = min_j L_j and upper = min_j U_j, and it is

    attacked  if  upper <= 0,
    robust    if  upper > 0  and  L_j > E_j for every j,
    unknown   otherwise.

If the model votes one against one, m_j is the duel of k with j. To win them all is still to be
elected, but a lost duel is not yet an attack: `votes` decides which are.
"""

from collections.abc import Iterator
from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.export import NO_RIVAL, ClassResults, StoredResults, margin_query
from rerm.certify.overflow import may_overflow
from rerm.certify.sample import ClassRows, Sample
from rerm.certify.votes import with_votes_counted
from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.numerics.rounding import add_up
from rerm.oracles.query import Workspace
from rerm.oracles.results import OUT_OF_TIME, OracleResult, Reasons, no_reasons
from rerm.proofs.pairwise_margin import PairwiseMargin
from rerm.runtime.clock import Clock

_BLOCK_ROWS = 2**13  # the bounds of this many rows fit in the cache together
_LEAST_RIVALS_TO_PRUNE = 16  # with fewer, nearly every rival is the nearest to some row
_MOST_PRUNING_BOUNDS = 2**22  # with more, there are so many rows that a query a rival costs little


def certify_sample(scores: Scores, sample: Sample, *, tight: bool, clock: Clock) -> Certificate:
    """Bound each row's margin over every rival class, and return the verdicts."""
    count, workspace = len(sample.table), Workspace()
    robust, attacked, checked, correct = (np.empty(count, dtype=bool) for _ in range(4))
    lower, upper, reason = np.empty(count), np.empty(count), no_reasons(count)
    by_class = []
    for group in sample.groups:
        bounds, rows = _MarginBounds(scores, group, clock), group.rows
        by_class.append(bounds.query_rivals(tight, workspace))
        robust[rows], attacked[rows], checked[rows] = bounds.verdicts()
        lower[rows], upper[rows] = np.minimum(bounds.lower, bounds.upper), bounds.upper
        unknown = ~bounds.is_safe & (bounds.upper > 0)
        reason[rows[unknown]] = bounds.reason[unknown]
        correct[rows] = bounds.is_correct
    found = Certificate(
        robust=robust,
        attacked=attacked,
        checked=checked,
        lower=lower,
        upper=upper,
        reason=reason,
        clean_accuracy=int(correct.sum()) / count,
        route=sample.route.name,
        oracle_calls=sum(result.calls for own in by_class for result in own.by_rival.values()),
        _index=sample.index,
        _correct=correct,
        _evidence=StoredResults(scores, sample, by_class),
    )
    return found if scores.voting is None else with_votes_counted(found, correct, clock)


@final
class RivalMargins:
    """The margins of one class over several rivals, evaluated by one matrix product."""

    def __init__(self, scores: Scores, own: int, rivals: Indices | None = None) -> None:
        self._scores, self._own = scores, own
        self.rivals = scores.rivals_of(own) if rivals is None else rivals
        self.pairwise = PairwiseMargin(scores, own, self.rivals)

    def upper_at(self, X: Matrix, wanted: Mask | bool = True) -> Floats:
        """Return upper bounds of shape (rows, rivals).

        A sign that rounding hides is worked out exactly, unless the row is not `wanted` or another
        rival already beats it. The bound may then be inf.
        """
        pairwise = self.pairwise
        with np.errstate(all="ignore"):
            upper = pairwise.upper_if_clear(X @ pairwise.c.T, abs(X) @ pairwise.direction_error.T)
        doubtful, undecided = upper == np.inf, wanted & (upper.min(axis=1) > 0)
        for at in np.flatnonzero(doubtful.any(axis=0)):
            if (doubtful[:, at] & undecided).any():
                exact = PairwiseMargin(self._scores, self._own, self.rivals[at]).upper_at(X)
                upper[:, at] = np.fmin(upper[:, at], exact)
                undecided &= exact > 0
        return upper


@final
class _MarginBounds:
    """The bounds on the margins of one class's rows, over the rivals so far.

    Attributes
    ----------
    is_safe, is_correct
        Whether L_j > E_j, and whether m_j(x) > 0, for all of those rivals.
    """

    def __init__(self, scores: Scores, group: ClassRows, clock: Clock) -> None:
        self._scores, self._group, self._clock = scores, group, clock
        self._table, count = group.oracle.table, len(group.rows)
        self.lower, self.upper = np.full(count, np.inf), np.full(count, np.inf)
        self.is_safe, self.is_correct = np.ones((2, count), dtype=bool)
        self.reason = no_reasons(count)
        self._worst_rival = np.full(count, NO_RIVAL, np.min_scalar_type(-scores.class_count))
        # Whether both bounds, `is_safe` and the worst point were checked here, not taken on trust.
        self._bounds_checked, self._safe_checked, self._point_checked = np.ones((3, count), bool)

    def verdicts(self) -> tuple[Mask, Mask, Mask]:
        """Say which rows are robust, attacked and checked."""
        attacked = self.upper <= 0
        robust = self.is_safe & ~attacked
        # A misclassified row is attacked by x itself, whoever vouches for its worst point.
        checked = attacked & (self._point_checked | ~self.is_correct) | robust & self._safe_checked
        return robust, attacked, checked | ~(attacked | robust) & self._bounds_checked

    def query_rivals(self, tight: bool, workspace: Workspace) -> ClassResults:
        """Take every rival into account, and return what the points and proofs are built from."""
        classes, results = self._scores.class_count, {}
        waiting = np.arange(classes) != self._group.position
        for rival in self._unpruned(np.flatnonzero(waiting)):
            # With two classes, the route's own answer to a spent clock costs as little.
            if classes > 2 and self._clock.is_spent():
                self._give_up(OUT_OF_TIME)
                pruned = np.zeros_like(waiting)
                break
            if (result := self._query(rival, tight, workspace)) is not None:
                results[rival] = result
            waiting[rival] = False
        else:
            pruned = waiting
            self._clock.advance(len(self._table) * int(pruned.sum()))
        if waiting.any():
            self._update_at_x_for_all(np.flatnonzero(waiting))
        if self.is_safe.any():
            unsafe, is_proven = may_overflow(self._group.oracle, self._scores.guard, self._clock)
            unsafe &= self.is_safe
            self._safe_checked &= is_proven
            self.is_safe[unsafe], self.reason[unsafe] = False, self._overflow_reason()
        return ClassResults(self._group, results, self._worst_rival, pruned)

    def _unpruned(self, rivals: Indices) -> Iterator[int]:
        """Yield the rivals that need a query, the nearest first.

        Rival j is pruned if a quick bound L_j changes no row's result: in every row L_j >= `lower`,
        and either L_j > E_j or the row is already attacked.
        """
        bounds = None
        pays = _LEAST_RIVALS_TO_PRUNE <= len(rivals) <= _MOST_PRUNING_BOUNDS / len(self._table)
        if pays and not self._clock.is_spent():
            pairwise = PairwiseMargin(self._scores, self._group.position, rivals)
            bounds = self._group.oracle.lower_bounds(pairwise.c, pairwise.direction_error)
        if bounds is None:
            yield from rivals.tolist()
            return
        lower, evaluation_error = pairwise.lower_from(*bounds)
        waiting = np.ones(len(rivals), dtype=bool)
        while True:
            in_doubt = ~(lower > evaluation_error) & (self.upper > 0)[:, None]
            matters = waiting & (in_doubt | ~(lower >= self.lower[:, None]))
            if not matters.any():
                return
            nearest = np.where(matters, lower, np.inf)[matters.any(axis=1)].argmin(axis=1)
            waiting[nearest] = False
            yield from rivals[np.unique(nearest)].tolist()

    def _query(self, rival: int, tight: bool, workspace: Workspace) -> OracleResult | None:
        pairwise = PairwiseMargin(self._scores, self._group.position, rival)
        if not pairwise.is_finite:
            self._update_at_x(pairwise, None, slice(0, len(self._table)))
            self._give_up("the difference between two classes' weights overflows")
            return None
        result = self._group.oracle.minimize(margin_query(pairwise, tight, self._clock, workspace))
        for span in row_blocks(len(self._table), _BLOCK_ROWS):
            part = result[span]
            self._update_at_x(pairwise, part, span)
            self._update_on_set(pairwise, rival, part, span)
        return result

    def _give_up(self, reason: str) -> None:
        self.lower[:], self.is_safe[:], self.reason[:] = -np.inf, False, reason

    def _update_at_x(
        self, pairwise: PairwiseMargin, result: OracleResult | None, span: slice
    ) -> None:
        """Bound m_j(x), reading only the rows whose sign the oracle's ⟨c, x⟩ leaves in doubt."""
        upper = np.full(span.stop - span.start, np.inf)
        if result is not None and result.at_x is not None:
            upper = pairwise.upper_if_clear(result.at_x, result.objective_error)
        doubtful = np.flatnonzero(upper == np.inf)
        for some in self._table.stored_blocks(len(doubtful)):
            rows = doubtful[some]
            upper[rows] = pairwise.upper_at(self._table.block(span.start + rows))
        self.is_correct[span] &= upper > 0
        self._offer_upper(span, upper, NO_RIVAL, True)

    def _update_at_x_for_all(self, rivals: Indices) -> None:
        """Bound m_j(x) for all the rivals that had no query."""
        margins, table = RivalMargins(self._scores, self._group.position, rivals), self._table
        most = table.storage.block_rows
        for span in row_blocks(len(table), most, width=len(rivals), cells=SMALL_CELLS):
            upper = margins.upper_at(table.block(span), self.is_correct[span]).min(axis=1)
            self.is_correct[span] &= upper > 0
            self._offer_upper(span, upper, NO_RIVAL, True)

    def _update_on_set(
        self, pairwise: PairwiseMargin, rival: int, result: OracleResult, span: slice
    ) -> None:
        """Take in L_j, E_j and U_j from the oracle's result for a block of rows."""
        lower, evaluation_error = pairwise.lower_from(result.lower, result.objective_error)
        # NaN fails this comparison, so a broken solve proves nothing.
        is_safe = is_proven = lower > evaluation_error
        if result.checked_lower is not None:
            checked_lower, _ = pairwise.lower_from(result.checked_lower, result.objective_error)
            is_proven = checked_lower > evaluation_error
        upper, out_of_time = self._upper_at_points(pairwise, result, is_safe)
        self._offer_upper(span, upper, rival, result.points.checked)
        np.minimum(self.lower[span], lower, out=self.lower[span])
        self.is_safe[span] &= is_safe
        self._bounds_checked[span] &= result.checked
        self._safe_checked[span] &= is_proven
        if len(at := np.flatnonzero(~is_safe & (upper > 0))):
            self.reason[span][at] = self._why(result.reason[at], lower[at], evaluation_error[at])
        self.reason[span][out_of_time] = OUT_OF_TIME

    def _upper_at_points(
        self, pairwise: PairwiseMargin, result: OracleResult, is_safe: Mask
    ) -> tuple[Floats, Indices]:
        """Return U_j, and the rows that there was no time to look at.

        It is evaluated at the point itself wherever that could be an attack, unless the oracle has
        done so and found it clearly negative.
        """
        upper = pairwise.upper_from(result.upper, result.objective_error)
        wanted = ~is_safe | (upper <= 0)
        if np.any(result.points.evaluated):
            with np.errstate(invalid="ignore", over="ignore"):
                wanted &= ~(result.points.evaluated & (upper < result.lower - result.upper))
        rows = np.flatnonzero(wanted)
        rows = rows[(result.reason[rows] != OUT_OF_TIME) | (upper[rows] <= 0)]
        for span in self._table.dense_blocks(len(rows)):
            if self._clock.is_overdue():
                upper[rows[span.start :]] = np.inf
                return upper, rows[span.start :]
            at = rows[span]
            upper[at] = pairwise.upper_at(result.points(at))
            if not result.points.are_exact:
                # The oracle's bound also pays for the tolerance that its points were admitted with.
                upper[at] = np.maximum(upper[at], add_up(result.upper[at], pairwise.offset))
        return upper, rows[:0]

    def _offer_upper(self, span: slice, upper: Floats, rival: int, checked: Mask | bool) -> None:
        better: Mask = upper < self.upper[span]
        np.fmin(self.upper[span], upper, out=self.upper[span])
        np.copyto(self._worst_rival[span], rival, where=better)
        np.copyto(self._point_checked[span], checked, where=better)

    def _overflow_reason(self) -> str:
        precision, guard = self._scores.precision, self._scores.guard
        wraps = guard is not None and not guard.limits_scores and precision == np.float64
        wraps &= self._scores.voting is None or self._table.largest_integer < np.inf
        narrow = "the rows' integer type" if wraps else precision
        return f"evaluating the model in {narrow} may overflow on this set"

    def _why(self, given: Reasons, lower: Floats, evaluation_error: Floats) -> Reasons:
        """Say why rows are unknown. The oracle's reason stands, if it has one and L_j <= 0."""
        precision = self._scores.precision
        ours = np.select(
            [(lower > 0) & np.isinf(evaluation_error), lower > 0],
            [
                self._overflow_reason(),
                f"the margin is positive, but within the rounding error of the model's {precision}",
            ],
            "the margin is too close to 0 for rounding to tell its sign",
        )
        return np.where((given == "") | (lower > 0), ours, given)
