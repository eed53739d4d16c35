"""The verdicts on a model that votes one against one, given the bounds on its duels.

A row that can lose a duel is attacked only at a point where another class is sure to be elected.
The points tried are its worst, then x and those against the other rivals, and then those of a
`VoteSearch`. With none that serves, the row is unknown.
"""

from dataclasses import replace
from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.export import NO_RIVAL, SEARCHED, ClassResults, StoredResults
from rerm.certify.vote_search import VoteSearch
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.results import OUT_OF_TIME
from rerm.proofs.checker import upper_at
from rerm.proofs.pairwise_margin import PairwiseMargin
from rerm.proofs.voting import Vote
from rerm.runtime.clock import Clock

SAME_VOTE = "the true class can lose a duel, but no point was found at which it loses the vote"


def with_votes_counted(duels: Certificate, wins_all: Mask, clock: Clock) -> Certificate:
    """Correct a certificate that takes any lost duel for an attack.

    `wins_all` says which rows win all their duels at x itself.
    """
    stored = duels._evidence
    assert isinstance(stored, StoredResults)
    fields = {n: getattr(duels, n).copy() for n in ("attacked", "checked", "upper", "reason")}
    vote, by_class, calls = Vote(stored.scores), [], duels.oracle_calls
    for results in stored.by_class:
        rows = results.group.rows
        attacks = _VoteAttacks(stored, results, vote, duels.attacked[rows], duels.upper[rows])
        calls += attacks.find(clock)
        by_class.append(attacks.results)
        lost, is_open = duels.attacked[rows], attacks.is_open
        fields["attacked"][rows[is_open]], fields["upper"][rows] = False, attacks.upper
        fields["checked"][rows[lost]] = attacks.checked[lost]
        fields["reason"][rows[is_open]] = SAME_VOTE
        fields["reason"][rows[is_open & ~attacks.is_searched]] = OUT_OF_TIME
    elected = _elected(stored, vote, wins_all)
    return replace(
        duels,
        **fields,
        clean_accuracy=float(elected.mean()),
        oracle_calls=calls,
        _correct=elected,
        _evidence=replace(stored, by_class=by_class),
    )


def _elected(stored: StoredResults, vote: Vote, wins_all: Mask) -> Mask:
    table, positions, rows = stored.sample.table, stored.sample.positions, np.flatnonzero(~wins_all)
    elected = wins_all.copy()
    for at in (rows[span] for span in table.stored_blocks(len(rows))):
        elected[at] = vote.outcomes(positions[at], table.block(at))[1]
    return elected


@final
class _VoteAttacks:
    """The points that change the vote, for the rows of one class that can lose a duel.

    Attributes
    ----------
    is_open, is_searched
        The rows that have no such point yet, and those whose search has run to its end.
    upper, checked
        The least margin in a duel at each row's point, and whether the row's verdict was checked.
    """

    def __init__(
        self, stored: StoredResults, results: ClassResults, vote: Vote, lost: Mask, upper: Floats
    ) -> None:
        self._scores, self._vote, self._own = stored.scores, vote, results.group.position
        self._route = stored.sample.route.of_class(self._own)
        self._table, self._searched = results.group.oracle.table, dict[int, Floats]()
        worst_rival = results.worst_rival.copy()
        self.results = replace(results, worst_rival=worst_rival, searched=self._searched)
        self.is_open, self.is_searched, self.upper = lost.copy(), np.zeros_like(lost), upper
        each = [result.checked for result in results.by_rival.values()]
        self.checked: Mask = np.all([np.ones_like(lost), *each], axis=0)

    def find(self, clock: Clock) -> int:
        """Try every source of points, and return the number of further oracle calls."""
        worst_rival, rivals = self.results.worst_rival.copy(), [NO_RIVAL, *self.results.by_rival]
        for is_worst in (True, False):
            for rival in rivals:
                self._try_rival(rival, self.is_open & ((worst_rival == rival) == is_worst), clock)
        calls = 0
        for member in np.flatnonzero(self.is_open)[:, None]:
            if clock.is_spent():
                break
            calls += self._search(member, rivals, clock)
            self.is_searched[member] = not clock.is_spent()
        return calls

    def _try_rival(self, rival: int, wanted: Mask, clock: Clock) -> None:
        members, result = np.flatnonzero(wanted), self.results.by_rival.get(rival)
        checked = np.broadcast_to(result is None or result.points.checked, wanted.shape)
        for at in (members[span] for span in self._table.dense_blocks(len(members))):
            if clock.is_overdue():
                return
            Z = self.results.points(at, rival)
            loses = self._vote.outcomes(np.full(len(at), self._own), Z)[0]
            self._take(at[loses], Z[loses], rival, checked[at[loses]])

    def _search(self, member: Indices, rivals: list[int], clock: Clock) -> int:
        known = np.vstack([self.results.points(member, rival) for rival in rivals])
        safe = [
            rival
            for rival, result in self.results.by_rival.items()
            if result.lower[member[0]] > -PairwiseMargin(self._scores, self._own, rival).offset
        ]
        row = self._table.take(member)
        search = VoteSearch(self._scores, self._vote, self._own, self._route, row, clock.silent())
        if (attack := search.run(known, safe)) is not None:
            self._searched[int(member[0])] = attack.point
            self._take(member, attack.point[None], SEARCHED, attack.checked)
        return search.calls

    def _take(self, members: Indices, Z: Floats, rival: int, checked: Mask | bool) -> None:
        moves = self.results.worst_rival[members] != rival
        positions = np.full(moves.sum(), self._own)
        self.upper[members[moves]] = upper_at(self._scores, positions, Z[moves])
        self.results.worst_rival[members], self.is_open[members] = rival, False
        self.checked[members] = checked
