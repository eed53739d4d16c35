"""From an oracle's bounds to verdicts."""

from collections.abc import Iterator
from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.sample import Group, Sample
from rerm.certify.saving import ITSELF, Evidence, query_of
from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.rounding import add_up
from rerm.oracles.query import Workspace
from rerm.oracles.results import OUT_OF_TIME, OracleResult, Reasons, no_reasons
from rerm.proofs.pairwise_margin import PairwiseMargin
from rerm.runtime.clock import Clock

_ROWS = 2**13  # whose bounds fit in the cache together
_FEW_CLASSES = 16  # with no more, nearly every rival is the nearest to some row
_MOST_BOUNDS = 2**22  # with more, a class has so many rows that a call for each rival costs little


def judge(scores: Scores, sample: Sample, *, tight: bool, clock: Clock) -> Certificate:
    """Play each row's class against every rival."""
    count = len(sample.table)
    robust, attacked, checked = (np.empty(count, dtype=bool) for _ in range(3))
    lower, upper, reason = np.empty(count), np.empty(count), no_reasons(count)
    correct, results, sources, pruned = 0, {}, [], []
    workspace = Workspace()
    for group in sample.groups:
        ledger, rows = _Ledger(scores, group, clock), group.rows
        for rival in ledger.rivals():
            if (result := ledger.play(rival, tight, workspace)) is not None:
                results[group.position, rival] = result
        robust[rows], attacked[rows], checked[rows] = ledger.verdicts()
        lower[rows], upper[rows] = np.minimum(ledger.lower, ledger.upper), ledger.upper
        unknown = ~ledger.safe & (ledger.upper > 0)
        reason[rows[unknown]] = ledger.reason[unknown]
        correct += int(ledger.correct.sum())
        sources.append(ledger.source)
        pruned.append(ledger.pruned)
    return Certificate(
        robust=robust,
        attacked=attacked,
        checked=checked,
        lower=lower,
        upper=upper,
        reason=reason,
        clean_accuracy=correct / count,
        route=sample.route.name,
        oracle_calls=sum(result.calls for result in results.values()),
        _index=sample.index,
        _evidence=Evidence(scores, sample, results, tuple(sources), tuple(pruned)),
    )


@final
class _Ledger:
    """One class's least bounds over the rivals so far, and where each worst point came from."""

    def __init__(self, scores: Scores, group: Group, clock: Clock) -> None:
        self._scores, self._group, self._clock = scores, group, clock
        self._table, count = group.oracle.table, len(group.rows)
        self.lower, self.upper = np.full(count, np.inf), np.full(count, np.inf)
        self.safe, self.correct = np.ones(count, dtype=bool), np.ones(count, dtype=bool)
        self._checked, self._proven, self._admitted = np.ones((3, count), dtype=bool)
        self.reason, self.source = no_reasons(count), np.full(count, ITSELF)
        self.pruned = np.zeros(len(scores.coef), dtype=bool)

    def rivals(self) -> Iterator[int]:
        """Yield the rivals that need an oracle call, and then account for the others."""
        classes = len(self._scores.coef)
        waiting = np.arange(classes) != self._group.position
        for rival in self._contenders(np.flatnonzero(waiting)):
            # With two classes, the route's own answer to a spent clock costs as little.
            if classes > 2 and self._clock.is_spent():
                self.lower[:], self.safe[:], self.reason[:] = -np.inf, False, OUT_OF_TIME
                break
            yield rival
            waiting[rival] = False
        else:
            self.pruned = waiting
            self._clock.advance(len(self._table) * int(waiting.sum()))
        if waiting.any():
            self._enter_clean_at_once(np.flatnonzero(waiting))

    def _contenders(self, rivals: Indices) -> Iterator[int]:
        """Leave out each rival that a closed form proves unable to change any row's result."""
        pairwise, bounds = PairwiseMargin(self._scores, self._group.position, rivals), None
        is_worthwhile = _FEW_CLASSES <= len(rivals) <= _MOST_BOUNDS / len(self._table)
        if is_worthwhile and not self._clock.is_spent():
            bounds = self._group.oracle.lower_bounds(pairwise.c, pairwise.direction_error)
        if bounds is None:
            yield from rivals.tolist()
            return
        lower, evaluation = pairwise.lower_from(*bounds)
        waiting = np.ones(len(rivals), dtype=bool)
        while True:
            in_doubt = ~(lower > evaluation) & (self.upper > 0)[:, None]
            matters = waiting & (in_doubt | ~(lower >= self.lower[:, None]))
            if not matters.any():
                return
            nearest = np.where(matters, lower, np.inf)[matters.any(axis=1)].argmin(axis=1)
            waiting[nearest] = False
            yield from rivals[np.unique(nearest)].tolist()

    def play(self, rival: int, tight: bool, workspace: Workspace) -> OracleResult | None:
        pairwise = PairwiseMargin(self._scores, self._group.position, rival)
        if not pairwise.is_finite:
            self._enter_clean(pairwise, None, slice(0, len(self._table)))
            self.lower[:], self.safe[:] = -np.inf, False
            self.reason[:] = "the difference between two classes' weights overflows"
            return None
        result = self._group.oracle.minimize(query_of(pairwise, tight, self._clock, workspace))
        for span in row_blocks(len(self._table), _ROWS):
            part = result[span]
            self._enter_clean(pairwise, part, span)
            self._enter(pairwise, rival, part, span)
        return result

    def verdicts(self) -> tuple[Mask, Mask, Mask]:
        """Say which rows are robust, attacked and checked."""
        attacked = self.upper <= 0
        robust = self.safe & ~attacked
        # A misclassified row is attacked by x itself, whoever vouches for its worst point.
        seen = self._admitted | ~self.correct
        checked = attacked & seen | robust & self._proven | ~(attacked | robust) & self._checked
        return robust, attacked, checked

    def _enter_clean(
        self, pairwise: PairwiseMargin, result: OracleResult | None, span: slice
    ) -> None:
        """Bound the margin at x itself, reading only the rows whose sign is in doubt."""
        clean = np.full(span.stop - span.start, np.inf)
        if result is not None and result.at_x is not None:
            clean = pairwise.upper_if_clear(result.at_x, result.objective_error)
        doubtful = np.flatnonzero(clean == np.inf)
        for some in self._table.stored_blocks(len(doubtful)):
            clean[doubtful[some]] = pairwise.upper_at(
                self._table.block(span.start + doubtful[some])
            )
        self.correct[span] &= clean > 0
        self._improve(span, clean, ITSELF, np.ones(len(clean), dtype=bool))

    def _enter_clean_at_once(self, rivals: Indices) -> None:
        """The same for many rivals, by one matrix product."""
        own, table = self._group.position, self._table
        pairwise = PairwiseMargin(self._scores, own, rivals)
        for span in row_blocks(
            len(table), min(table.storage.block_rows, SMALL_CELLS // len(rivals))
        ):
            X = table.block(span)
            with np.errstate(all="ignore"):
                clean = pairwise.upper_if_clear(
                    X @ pairwise.c.T, abs(X) @ pairwise.direction_error.T
                )
            least, doubtful = clean.min(axis=1), clean == np.inf
            self.correct[span] &= least > 0
            self._improve(span, least, ITSELF, np.ones(len(least), dtype=bool))
            for at in np.flatnonzero(doubtful.any(axis=0)):
                if (doubtful[:, at] & self.correct[span]).any():
                    self._enter_clean(PairwiseMargin(self._scores, own, rivals[at]), None, span)

    def _enter(
        self, pairwise: PairwiseMargin, rival: int, result: OracleResult, span: slice
    ) -> None:
        lower, evaluation = pairwise.lower_from(result.lower, result.objective_error)
        # NaN fails this comparison, so a broken solve proves nothing.
        proven = safe = lower > evaluation
        if result.checked_lower is not None:
            proven = (
                pairwise.lower_from(result.checked_lower, result.objective_error)[0] > evaluation
            )
        upper, unseen = self._checked_upper(pairwise, result, safe)
        self._improve(span, upper, rival, result.points.checked)
        np.minimum(self.lower[span], lower, out=self.lower[span])
        self.safe[span] &= safe
        self._checked[span] &= result.checked
        self._proven[span] &= proven
        if len(open_ := np.flatnonzero(~safe & (upper > 0))):
            reason = self._explain(result.reason[open_], lower[open_], evaluation[open_])
            self.reason[span][open_] = reason
        self.reason[span][unseen] = OUT_OF_TIME

    def _checked_upper(
        self, pairwise: PairwiseMargin, result: OracleResult, safe: Mask
    ) -> tuple[Floats, Indices]:
        """Bound the margin by the points themselves, so that no attack is claimed unseen.

        Also return the rows that there was no time to look at.
        """
        upper = pairwise.upper_from(result.upper, result.objective_error)
        wanted = ~safe | (upper <= 0)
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

    def _improve(self, span: slice, upper: Floats, source: int, admitted: Mask | bool) -> None:
        better: Mask = upper < self.upper[span]
        np.fmin(self.upper[span], upper, out=self.upper[span])
        self.source[span] = np.where(better, source, self.source[span])
        self._admitted[span] = better & admitted | ~better & self._admitted[span]

    def _explain(self, given: Reasons, lower: Floats, evaluation: Floats) -> Reasons:
        precision = self._scores.precision
        wraps = self._scores.guard is not None and precision == np.float64
        narrow = "the rows' integer type" if wraps else precision
        ours = np.select(
            [(lower > 0) & np.isinf(evaluation), lower > 0],
            [
                f"evaluating the model in {narrow} may overflow on this set",
                f"the margin is positive, but within the rounding error of the model's {precision}",
            ],
            "the margin is too close to 0 for rounding to tell its sign",
        )
        reason = given.copy()
        replaced = (given == "") | (lower > 0)
        reason[replaced] = ours[replaced].tolist()
        return reason
