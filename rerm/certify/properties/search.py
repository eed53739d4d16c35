"""A depth-first search through a property's disjunctions.

A case is a region and the disjunctions that are still open. If the region is refuted, so are all
the cases within it. Otherwise it is split on a disjunction that its best point fails. So the
disjunctions are never multiplied out, and memory grows only with their depth.
"""

import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, TypeAlias, final

import numpy as np

from rerm.certify.properties.network import Network
from rerm.certify.properties.points import Point, are_equalities, points_near
from rerm.certify.properties.programme import Programme, Suggestion
from rerm.certify.properties.reasons import may_overflow, why_undecided
from rerm.proofs.properties.formula import Conjunction, Constraint
from rerm.proofs.properties.refutation import enclosed, propagated, refutes
from rerm.proofs.properties.region import Region
from rerm.runtime.clock import Clock

# Without a time limit, the search stops after this many cases more than the file has alternatives.
MOST_EXTRA_CASES = 20_000
_CASES_FOR_ROOM = 20  # that are searched for a better point, once there is a tight one
_REACHES = (1e4, 16.0)  # beyond which bounds count as far, in turn

_Open: TypeAlias = list[list[Conjunction]]
_VACUOUS = "The bounds on some input contradict each other, so every network is unsat."


@final
class Answer(NamedTuple):
    status: Literal["unsat", "sat", "unknown", "timeout"]
    point: Point | None = None
    reason: str = ""


def decide(formula: Conjunction, network: Network, clock: Clock) -> Answer:
    """Find a point that meets the formula, or refute every case of it."""
    search = _Search(formula, network, clock)
    answer = search.run()
    return Answer("sat", search.tight) if search.tight and not answer.point else answer


@final
class _Search:
    """It looks for a point that meets the formula however the network rounds.

    `tight` is the first that met it only as the network was run, which will do if none is better.
    """

    def __init__(self, formula: Conjunction, network: Network, clock: Clock) -> None:
        self._formula, self._network, self._clock = formula, network, clock
        self._count, self._most = 0, math.inf
        if clock.remaining() == math.inf:
            self._most = formula.count_alternatives() + MOST_EXTRA_CASES
        self.tight: Point | None = None

    def run(self) -> Answer:
        stack = [_cases([self._formula], Region.everywhere(self._network.outputs.inputs), [])]
        answer, clock = Answer("unsat"), self._clock
        while stack:
            if (case := next(stack[-1], None)) is None:
                stack.pop()
                continue
            if clock.is_spent() or self._count >= self._most:
                return _stopped(self._count, clock)
            clock.advance()
            self._count, (region, still_open) = self._count + 1, case
            if self._count == 1 and region.is_empty:
                return Answer("unsat", reason=_VACUOUS)
            outcome = self._examine(region, still_open) if still_open else self._settle(region)
            if isinstance(outcome, Point):
                return Answer("sat", outcome)
            if outcome is not None and still_open:
                others = still_open[:outcome] + still_open[outcome + 1 :]
                stack.append(_cases(still_open[outcome], region, others))
            elif outcome is not None:
                answer = Answer("unknown", reason=why_undecided(region, self._network.outputs))
        is_cut_short = answer.status == "unknown" and clock.is_spent()
        return _stopped(self._count, clock) if is_cut_short else answer

    def _settle(self, region: Region) -> Point | int | None:
        """Examine a case that cannot be split, and if need be again without its far bounds.

        Those draw the solver to large points, and make a refutation pay for their rounding. Without
        them, points stay small, and the bounds that the rows imply are looked for.
        """
        outcome, tried = self._examine(region, []), len(region.bounds)
        for reach in _REACHES:
            if not isinstance(outcome, int) or may_overflow(region, self._network.outputs):
                break
            if len((wider := region.without_far_bounds(reach)).bounds) < tried:
                outcome, tried = self._examine(wider, []), len(wider.bounds)
        return outcome

    def _examine(self, region: Region, still_open: _Open) -> Point | int | None:
        """Return a counterexample, None if the case is refuted, or the disjunction to split."""
        if region.is_empty or not all(still_open):
            return None
        programme = Programme(region, network := self._network, self._clock)
        for suggestion in _suggestions(programme, region):
            is_empty = suggestion.seems_empty
            if is_empty and refutes(suggestion.multipliers, region, region.box, network.outputs):
                return None
            for point in points_near(suggestion.x, region, network):
                number = _first_failed(still_open, point.meets_with_room)
                if number is None and self._formula.holds(point.meets_with_room):
                    return point
                self._keep_if_it_holds(point, still_open)
                if number is not None:
                    return number
            if is_empty and _refutes_once_bounded(suggestion, programme, region, network):
                return None
        return 0

    def _keep_if_it_holds(self, point: Point, still_open: _Open) -> None:
        if self.tight or self._network.is_stand_in:
            return
        if _first_failed(still_open, point.meets) is None and self._formula.holds(point.meets):
            self.tight, self._most = point, self._count + _CASES_FOR_ROOM


def _cases(
    alternatives: list[Conjunction], region: Region, others: _Open
) -> Iterator[tuple[Region, _Open]]:
    return ((region.narrowed(a.constraints), a.disjunctions + others) for a in alternatives)


def _first_failed(still_open: _Open, meets: Callable[[Constraint], bool]) -> int | None:
    failed = (n for n, parts in enumerate(still_open) if not any(p.holds(meets) for p in parts))
    return next(failed, None)


def _suggestions(programme: Programme, region: Region) -> Iterator[Suggestion]:
    """Yield the deepest point; then, for a flat region, those with slack in fewer rows."""
    if (corner := programme.corner()) is not None:
        yield corner
    if not region.rows:
        return
    yield programme.deepest(loose := np.ones(len(region.rows), dtype=bool))
    is_strict = np.array([row.is_strict for row in region.rows])
    for fewer in (~np.array(are_equalities(region)), programme.on_outputs | is_strict):
        if (loose & ~fewer).any():
            yield programme.deepest(loose := loose & fewer)


def _refutes_once_bounded(
    suggestion: Suggestion, programme: Programme, region: Region, network: Network
) -> bool:
    """Try again with the bounds that the rows imply, which limit the rounding error."""
    box = propagated(region)
    if refutes(suggestion.multipliers, region, box, network.outputs):
        return True
    if not (multipliers := dict(programme.bounding_multipliers(box))):
        return False
    box = enclosed(multipliers, region, box, network.outputs)
    if (box.lower > box.upper).any():
        return not may_overflow(region, network.outputs)
    return refutes(suggestion.multipliers, region, box, network.outputs)


def _stopped(count: int, clock: Clock) -> Answer:
    if clock.is_spent():
        return Answer("timeout", reason=f"The time limit was reached after {count:,} cases.")
    return Answer(
        "unknown",
        reason=f"The search stopped after {count:,} cases of the disjunctions. Give a time_limit "
        "to search for as long as that allows.",
    )
