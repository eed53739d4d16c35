"""Checking a point that another tool says is an attack."""

from dataclasses import dataclass
from typing import Any, Literal, final

import numpy as np

from rerm.data.table import Table
from rerm.errors import SolverError
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats
from rerm.numerics.rounding import gamma
from rerm.oracles.interface import Route
from rerm.proofs.pairwise_margin import PairwiseMargin

# The roundings that an honest attack may have gone through, each relative to |x| + |z|: enough
# to normalise a gradient, scale it, add it to x and store the sum.
_ROUNDINGS = 16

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
    x, share = row.dense(slice(None))[0], gamma(_ROUNDINGS, precision)
    allowance = (
        share * np.abs(x) + share * np.abs(z) + float(np.finfo(precision).smallest_subnormal)
    )
    try:
        inside = route.oracle_for(row).member_near(z, allowance)
    except SolverError as error:
        claimed = _by_margin(scores, own, z, moved=False)
        doubt = Ruling("unknown", f"the point could not be placed: {error}")
        return claimed if claimed.verdict == "refuted" else doubt
    if inside is None:
        return Ruling("refuted", OUTSIDE)
    return _by_margin(scores, own, inside, moved=inside is not z)


def _by_margin(scores: Scores, own: int, z: Floats, *, moved: bool) -> Ruling:
    rivals = [rival for rival in range(len(scores.coef)) if rival != own]
    if any(PairwiseMargin(scores, own, rival).upper_at(z[None])[0] <= 0 for rival in rivals):
        return Ruling("confirmed", point=z)
    # A rival's margin over the true class is the margin negated, so this bounds it from below.
    if all(PairwiseMargin(scores, rival, own).upper_at(z[None])[0] < 0 for rival in rivals):
        return Ruling("refuted", HARMLESS + ", once it is moved inside the set" * moved)
    return Ruling("unknown", "the margin at the point is too close to 0 to tell its sign")
