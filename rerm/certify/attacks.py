"""Checking a point that another tool says is an attack."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, final

import numpy as np

from rerm.certify.scores import Scores
from rerm.errors import SolverError
from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import gamma
from rerm.oracles.answers import Regions, Route
from rerm.oracles.routes.points import PointRegions
from rerm.oracles.sets.algebra import simplify
from rerm.oracles.sets.base import PerturbationSet, Then, Union
from rerm.oracles.sets.black_box import BlackBoxSet
from rerm.oracles.table import Table
from rerm.proofs.margins import Contest

# The roundings that an honest attack may have gone through, each relative to |x| + |z|: enough
# to normalise a gradient, scale it, add it to x and store the sum.
_ROUNDINGS = 16
_SHARES = (1 / 32, 1 / 4, 1.0)  # of that allowance; the least move keeps the most of the attack
_SOLVED_ROUTES = ("shift", "conic", "rebuild")
_SOLVER_ACCURACY = 1e-6  # of a projection, as a share of the move

OUTSIDE = "the point is outside the set"
HARMLESS = "the margin at the point is positive"


@final
@dataclass(frozen=True)
class Ruling:
    verdict: Literal["confirmed", "refuted", "unknown"]
    reason: str = ""
    point: Floats | None = None


def check_attack(
    scores: Scores, route: Route, row: Table, own: int, z: Floats, precision: np.dtype[Any]
) -> Ruling:
    """Rule on the claim that z, which came in `precision`, attacks the one row of a table."""
    x, regions = row.dense(slice(None))[0], route.around(row)
    info = np.finfo(precision)
    share = gamma(_ROUNDINGS, precision)
    allowance = share * np.abs(x) + share * np.abs(z) + float(info.smallest_subnormal)
    try:
        inside = next(filter(regions.contains, _neighbours(regions, x, z, allowance)), None)
        if inside is not None:
            return _by_margin(scores, own, inside, moved=inside is not z)
        if route.name not in _SOLVED_ROUTES or _is_cut_off(regions, x, z, allowance):
            return Ruling("refuted", OUTSIDE)
        # Drawing in cannot mend an equality, or any constraint that is tight at x too.
        nearest = regions.project(z)
        if (missed := norm(nearest - z)) <= norm(allowance) and regions.contains(nearest):
            return _by_margin(scores, own, nearest, moved=True)
        if missed > norm(allowance) + _SOLVER_ACCURACY * norm(z - x):
            return Ruling("refuted", OUTSIDE)
        doubt = "the point is too close to the set's edge for the solver to move it inside"
    except SolverError as error:
        doubt = f"the point could not be placed: {error}"
    claimed = _by_margin(scores, own, z, moved=False)
    return claimed if claimed.verdict == "refuted" else Ruling("unknown", doubt)


def rests_on_an_oracle(threat: PerturbationSet) -> bool:
    """Say whether membership of a set is the word of the user's own function."""
    threat = simplify(threat)
    if isinstance(threat, Union):
        return any(map(rests_on_an_oracle, threat.options))
    return (
        rests_on_an_oracle(threat.second)
        if isinstance(threat, Then)
        else isinstance(threat, BlackBoxSet)
    )


def _neighbours(regions: Regions, x: Floats, z: Floats, allowance: Floats) -> Iterator[Floats]:
    """Yield z, and then points that differ from it only by its rounding."""
    yield z
    for share in _SHARES:
        yield _towards(z, x, share * allowance)
    # Whole numbers must stay so while the other features are drawn in.
    whole = np.abs(np.rint(z) - z) <= allowance
    yield np.where(whole, np.rint(z), _towards(z, x, allowance))
    if isinstance(regions, PointRegions):
        listed = regions._points
        yield from listed[(np.abs(listed - z) <= allowance).all(axis=1)]


def _towards(z: Floats, goal: Floats, most: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.clip(goal, z - most, z + most)


def _is_cut_off(regions: Regions, x: Floats, z: Floats, allowance: Floats) -> bool:
    """Say whether a proven cut excludes z, and everything that could have been rounded to it."""
    for point in (z, _towards(z, x, allowance)):
        cut = regions.separate(point)
        if cut is not None and cut.normal @ z - np.abs(cut.normal) @ allowance > cut.offset:
            return True
    return False


def _by_margin(scores: Scores, own: int, z: Floats, *, moved: bool) -> Ruling:
    rivals = [rival for rival in range(len(scores.coef)) if rival != own]
    if any(Contest(scores, own, rival).upper_at(z[None])[0] <= 0 for rival in rivals):
        return Ruling("confirmed", point=z)
    # A rival's margin over the true class is the margin negated, so this bounds it from below.
    if all(Contest(scores, rival, own).upper_at(z[None])[0] < 0 for rival in rivals):
        return Ruling("refuted", HARMLESS + ", once it is moved inside the set" * moved)
    return Ruling("unknown", "the margin at the point is too close to 0 to tell its sign")
