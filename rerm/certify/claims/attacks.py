"""Reading and checking the points that another tool says are attacks."""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from rerm.certify.claims.encoded import encode_attacks
from rerm.certify.claims.placement import Placement
from rerm.certify.claims.verdicts import outside_by
from rerm.data.reading import read_numbers
from rerm.data.table import Table
from rerm.data.tensors import flat_points
from rerm.errors import InputError
from rerm.models.job import Job
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Mask
from rerm.proofs.pairwise_margin import PairwiseMargin
from rerm.proofs.voting import Vote


class AttackVerdict(NamedTuple):
    verdict: Literal["confirmed", "refuted", "unknown"]
    reason: str = ""
    point: Floats | None = None


NOWHERE = AttackVerdict("refuted", outside_by(np.inf, np.inf))
_UNDEFINED = AttackVerdict("refuted", "the model is not defined at the point")


def read_attacks(adversarial: Any, job: Job) -> tuple[Floats, Mask, np.dtype[Any]]:
    """Return the points, which of them no set can hold, and the precision that they came in.

    A row of NaN claims nothing.
    """
    table, nowhere = job.table, np.zeros(len(job.table), dtype=bool)
    shape = len(table), table.features.count
    if adversarial is None:
        return np.broadcast_to(np.nan, shape), nowhere, np.dtype(float)
    adversarial = flat_points("adversarial", adversarial, table.features.image)
    if table.features.layout is not None:
        return encode_attacks(adversarial, job)
    adversarial = table.order.fetch("adversarial", adversarial)
    given = adversarial.toarray() if sparse.issparse(adversarial) else adversarial
    Z, precision = read_numbers("adversarial", given)
    if Z.shape != shape:
        raise InputError(
            f"adversarial must have X's shape, {shape}, not {Z.shape}. Give a row of NaN where "
            "there is no attack."
        )
    names, columns = table.features.names, getattr(adversarial, "columns", None)
    if names is not None and columns is not None and tuple(columns) != names:
        order = table.features.align("adversarial", list(columns), np.arange(float(shape[1])))
        Z = Z[:, order.astype(np.intp)]
    for row in np.flatnonzero(~np.isfinite(Z).all(axis=1) & ~np.isnan(Z).all(axis=1))[:1]:
        feature = table.features.describe(int(np.argmin(np.isfinite(Z[row]))))
        raise InputError(
            f"adversarial has no finite value in row {row}, {feature}. Give all of an attack's "
            "values, or only NaN."
        )
    return Z, nowhere, precision


def judge_attack(
    scores: Scores, row: Table, own: int, z: Floats, placed: Placement
) -> AttackVerdict:
    """Judge the claim that z attacks a table's one row, of the class `own`, as it was placed."""
    if placed.doubt:
        claimed = _UNDEFINED if np.isnan(z).any() else _by_margin(scores, own, z, moved=False)
        doubt = AttackVerdict("unknown", f"the point could not be placed: {placed.doubt}")
        return claimed if claimed.verdict == "refuted" else doubt
    if (inside := placed.point) is None:
        return AttackVerdict("refuted", outside_by(placed.miss, placed.least_miss))
    layout = row.features.layout
    if inside is not z and layout is not None and layout.feature_map is not None:
        inside = layout.feature_map.update(inside[None].copy(), row.dense(slice(None)))[0]
    if np.isnan(inside).any():
        return _UNDEFINED
    return _by_margin(scores, own, inside, moved=inside is not z)


def _by_margin(scores: Scores, own: int, z: Floats, *, moved: bool) -> AttackVerdict:
    if scores.voting is not None:
        (loses,), (wins,) = Vote(scores).outcomes(np.array([own]), z[None])
        if loses:
            return AttackVerdict("confirmed", point=z)
        if wins:
            return AttackVerdict("refuted", "the true class still wins the vote at the point")
        return AttackVerdict("unknown", "the vote at the point is too close for rounding to tell")
    if scores.misclassifies(np.array([own]), z[None])[0]:
        return AttackVerdict("confirmed", point=z)
    rivals = scores.rivals_of(own).tolist()
    # A rival's margin over the true class is the margin negated, so this bounds it from below.
    if all(PairwiseMargin(scores, rival, own).upper_at(z[None])[0] < 0 for rival in rivals):
        when = ", once it is moved inside the set" if moved else ""
        return AttackVerdict("refuted", f"the margin at the point is positive{when}")
    return AttackVerdict("unknown", "the margin at the point is too close to 0 to tell its sign")
