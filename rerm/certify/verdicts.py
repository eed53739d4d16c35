"""From an oracle's bounds to verdicts."""

from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.sample import Group, Sample
from rerm.certify.saving import Evidence
from rerm.certify.scores import Scores
from rerm.clock import Clock
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.rounding import add_up
from rerm.oracles.answers import OUT_OF_TIME, Answer, Query, Reasons, no_reasons
from rerm.proofs.margins import Contest

_ITSELF = -1


def judge(scores: Scores, sample: Sample, *, tight: bool, clock: Clock) -> Certificate:
    """Play each row's class against every rival."""
    ledger = _Ledger(scores, sample)
    for group in sample.groups:
        for rival in range(len(scores.coef)):
            if rival != group.position:
                ledger.play(group, rival, tight, clock)
    return ledger.certificate()


@final
class _Ledger:
    """The least bounds over the rivals so far, and where each row's worst point came from."""

    def __init__(self, scores: Scores, sample: Sample) -> None:
        self._scores, self._sample = scores, sample
        count = len(sample.table)
        self._lower, self._upper, self._clean = (np.full(count, np.inf) for _ in range(3))
        self._safe, self._checked = np.ones(count, dtype=bool), np.ones(count, dtype=bool)
        self._proven, self._admitted = np.ones(count, dtype=bool), np.ones(count, dtype=bool)
        self._reason, self._source = no_reasons(count), np.full(count, _ITSELF)
        self._answers: list[tuple[Group, Answer]] = []
        self._by_contest: dict[tuple[int, int], Answer] = {}

    def play(self, group: Group, rival: int, tight: bool, clock: Clock) -> None:
        rows, table = group.rows, group.regions.table
        contest = Contest(self._scores, group.position, rival)
        clean = np.concatenate([contest.upper_at(table.dense(span)) for span in table.spans()])
        self._clean[rows] = np.minimum(self._clean[rows], clean)
        self._improve(rows, clean, _ITSELF, np.ones(len(rows), dtype=bool))
        if not contest.is_finite:
            self._lower[rows], self._safe[rows] = -np.inf, False
            self._reason[rows] = "the difference between two classes' weights overflows"
            return
        query = Query(contest.c, -contest.offset, tight, contest.blur, contest.cushion, clock)
        answer = group.regions.minimize(query)
        self._by_contest[group.position, rival] = answer
        lower, evaluation = contest.lower_from(answer.lower, answer.slack)
        # NaN fails this comparison, so a broken solve proves nothing.
        safe = lower > evaluation
        upper = add_up(add_up(answer.upper, contest.offset), contest.errors(answer.slack)[0])
        suspects = np.flatnonzero(~safe & (answer.reason != OUT_OF_TIME) | (upper <= 0))
        for span in table.spans(len(suspects)):
            upper[suspects[span]] = _checked_upper(contest, answer, suspects[span])
        self._improve(rows, upper, len(self._answers), answer.checked_points())
        self._answers.append((group, answer))
        self._lower[rows] = np.minimum(self._lower[rows], lower)
        self._safe[rows] &= safe
        self._checked[rows] &= answer.checked
        self._proven[rows] &= (
            contest.lower_from(answer.checked_lower(), answer.slack)[0] > evaluation
        )
        open_ = ~safe & (upper > 0)
        self._reason[rows[open_]] = self._explain(
            answer.reason[open_], lower[open_], evaluation[open_]
        )

    def certificate(self) -> Certificate:
        attacked = self._upper <= 0
        # A misclassified row is attacked by x itself, whoever vouches for its worst point.
        seen = self._admitted | (self._clean <= 0)
        return Certificate(
            robust=self._safe & ~attacked,
            attacked=attacked,
            checked=np.select([attacked, self._safe], [seen, self._proven], self._checked),
            lower=np.minimum(self._lower, self._upper),
            upper=self._upper,
            reason=np.where(attacked, "", self._reason),
            clean_accuracy=float(np.mean(self._clean > 0)),
            route=self._sample.route.name,
            oracle_calls=sum(answer.calls for _, answer in self._answers),
            _index=self._sample.index,
            _build_points=self._points,
            _evidence=Evidence(self._scores, self._sample, self._by_contest),
        )

    def _improve(self, rows: Indices, upper: Floats, source: int, admitted: Mask) -> None:
        better: Mask = upper < self._upper[rows]
        self._upper[rows[better]], self._source[rows[better]] = upper[better], source
        self._admitted[rows[better]] = admitted[better]

    def _explain(self, given: Reasons, lower: Floats, evaluation: Floats) -> Reasons:
        precision = self._scores.precision
        ours = np.select(
            [(lower > 0) & np.isinf(evaluation), lower > 0],
            [
                f"evaluating the model in {precision} may overflow on this set",
                f"the margin is positive, but within the rounding error of the model's {precision}",
            ],
            "the margin is too close to 0 for rounding to tell its sign",
        )
        return np.where((given == "") | (lower > 0), ours.astype(object), given)

    def _points(self) -> Floats:
        Z = self._sample.table.dense(np.arange(len(self._source)))
        for source, (group, answer) in enumerate(self._answers):
            if len(at := np.flatnonzero(self._source[group.rows] == source)):
                Z[group.rows[at]] = answer.points(at)
        return Z


def _checked_upper(contest: Contest, answer: Answer, rows: Indices) -> Floats:
    """Bound the margin by the points themselves, so that no attack is claimed unseen."""
    upper = contest.upper_at(answer.points(rows))
    if answer.exact_points:
        return upper
    # The oracle's bound also pays for the tolerance that its points were admitted with.
    return np.maximum(upper, add_up(answer.upper[rows], contest.offset))
