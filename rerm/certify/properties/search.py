"""A depth-first search through a property's disjunctions.

A case is a region and the disjunctions that are still open. If the region is refuted, so are all
the cases within it. Otherwise it is split on a disjunction that its best point fails. So the
disjunctions are never multiplied out, and memory grows only with their depth.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias, final

import numpy as np

from rerm.certify.properties.network import Network
from rerm.certify.properties.points import Point, are_equalities, points_near
from rerm.certify.properties.programme import Programme, Suggestion
from rerm.proofs.properties.formula import Conjunction
from rerm.proofs.properties.refutation import enclosed, propagated, refutes
from rerm.proofs.properties.region import Region
from rerm.runtime.clock import Clock

# Without a time limit, the search stops after this many cases more than the file has alternatives.
MOST_EXTRA_CASES = 20_000

_Open: TypeAlias = list[list[Conjunction]]
_NEAR_TIE = (
    "One case was neither refuted nor confirmed, as happens within the network's rounding error "
    "of a tie."
)
_UNBOUNDED = (
    "One case was neither refuted nor confirmed. The network's rounding error grows with its "
    "inputs, and some may be unbounded. Give each input a lower and an upper bound."
)
_VACUOUS = "The bounds on some input contradict each other, so every network is unsat."
_OVERFLOW = "One case was neither refuted nor confirmed, and the network may overflow in it."


@final
class Answer(NamedTuple):
    status: Literal["unsat", "sat", "unknown", "timeout"]
    point: Point | None = None
    reason: str = ""


def decide(formula: Conjunction, network: Network, clock: Clock) -> Answer:
    """Find a point that meets the formula, or refute every case of it."""
    most = formula.count_alternatives() + MOST_EXTRA_CASES if clock.remaining() == math.inf else -1
    stack = [_cases([formula], Region.everywhere(network.outputs.inputs), [])]
    answer, count = Answer("unsat"), 0
    while stack:
        if (case := next(stack[-1], None)) is None:
            stack.pop()
            continue
        if clock.is_spent() or count == most:
            return _stopped(count, clock)
        clock.advance()
        count, (region, still_open) = count + 1, case
        if count == 1 and region.is_empty:
            return Answer("unsat", reason=_VACUOUS)
        outcome = _examine(region, still_open, formula, network, clock)
        if isinstance(outcome, Point):
            return Answer("sat", outcome)
        if outcome is not None and still_open:
            others = still_open[:outcome] + still_open[outcome + 1 :]
            stack.append(_cases(still_open[outcome], region, others))
        elif outcome is not None:
            answer = Answer("unknown", reason=_why_undecided(region, network))
    return _stopped(count, clock) if answer.status == "unknown" and clock.is_spent() else answer


def _cases(
    alternatives: list[Conjunction], region: Region, others: _Open
) -> Iterator[tuple[Region, _Open]]:
    return ((region.narrowed(a.constraints), a.disjunctions + others) for a in alternatives)


def _examine(
    region: Region, still_open: _Open, formula: Conjunction, network: Network, clock: Clock
) -> Point | int | None:
    """Return a counterexample, None if the case is refuted, or else the disjunction to split."""
    if region.is_empty or not all(still_open):
        return None
    programme = Programme(region, network, clock)
    for suggestion in _suggestions(programme, region):
        if suggestion.seems_empty and refutes(
            suggestion.multipliers, region, region.box, network.outputs
        ):
            return None
        for point in points_near(suggestion.x, region, network):
            failed = (
                number
                for number, disjunction in enumerate(still_open)
                if not any(alternative.holds(point.meets) for alternative in disjunction)
            )
            if (number := next(failed, None)) is not None:
                return number
            if formula.holds(point.meets):
                return point
        if suggestion.seems_empty and _refutes_once_bounded(suggestion, programme, region, network):
            return None
    return 0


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
    return refutes(suggestion.multipliers, region, box, network.outputs)


def _why_undecided(region: Region, network: Network) -> str:
    box = propagated(region)
    if any(network.outputs.may_overflow(row.terms, box) for row in region.rows):
        return _OVERFLOW
    return _NEAR_TIE if box.bounded().all() else _UNBOUNDED


def _stopped(count: int, clock: Clock) -> Answer:
    if clock.is_spent():
        return Answer("timeout", reason=f"The time limit was reached after {count:,} cases.")
    return Answer(
        "unknown",
        reason=f"The search stopped after {count:,} cases of the disjunctions. Give a time_limit "
        "to search for as long as that allows.",
    )
