"""Confirming or refuting what another tool says of a model, row by row.

Claims of robustness and of radii are compared with our own. A claimed attack is read and judged in
`attacks`, and moved into its set in `placement`, by as much as `tol` or its `rounding` allows.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.cheapest import bound_costs
from rerm.certify.cheapest.costs import Distance
from rerm.certify.claims.attacks import NOWHERE, AttackVerdict, judge_attack, read_attacks
from rerm.certify.claims.placement import place
from rerm.certify.claims.rounding import AttackRounding
from rerm.certify.claims.verdicts import ClaimVerdicts as ClaimVerdicts
from rerm.certify.jobs import certify_job
from rerm.certify.sample import Sample
from rerm.data.labels import read_positions
from rerm.data.reading import as_column, read_numbers
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.models.job import Job
from rerm.models.reading import read_job
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.options import require_number
from rerm.oracles.results import OUT_OF_TIME, no_reasons
from rerm.oracles.routing import route_of
from rerm.runtime.clock import Clock
from rerm.runtime.memory import require_memory
from rerm.sets.base import Threat
from rerm.sets.by_class import Labels
from rerm.sets.standard import FeatureValues


def verify_claims(
    model: Any,
    X: Any,
    y: Any,
    threat: Threat,
    *,
    robust: Any = None,
    adversarial: Any = None,
    tol: float | None = None,
    row_data: Mapping[str, Any] | None = None,
    solver: str | None = None,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> ClaimVerdicts:
    """Check claims that rows are robust, or that points attack them.

    Parameters
    ----------
    model, X, y, threat
        As for `certify_model`.
    robust : boolean array of shape (n_rows,), optional
        True claims that a row is robust. False claims nothing: a tool may just have given up.
    adversarial : array or frame of shape (n_rows, n_features), optional
        The attack on each row that is not claimed robust, or a row of NaN for none.
    tol : float, optional
        An attack within this ℓ∞ distance of the set, in the units of X, is moved inside and is
        confirmed if it still attacks there. By default it may miss the set only by the rounding of
        the precision that it was computed in. Float32 values are recognised as such even in an
        array of float64. With 0, no attack is moved.
    row_data, solver, n_jobs, time_limit, progress
        As for `certify_model`.
    """
    if robust is None and adversarial is None:
        raise InputError("There are no claims to verify. Pass robust=, adversarial= or both.")
    tol = None if tol is None else require_number("tol", tol)
    job = read_job(model, X, row_data)
    scores, table = job.scores, job.table
    positions = read_positions(y, table, scores.classes, scores.weight_rows)
    require_memory("The counterexamples", (len(table), table.features.count), "Pass fewer rows.")
    is_claimed = np.zeros(len(table), dtype=bool) if robust is None else _read_flags(robust, table)
    Z, is_outside, precision = read_attacks(adversarial, job)
    rounding = AttackRounding(table, Z, precision)
    attacks = np.flatnonzero(~is_claimed & ~np.isnan(Z[:, 0]))
    steps = len(table) * (scores.class_count - 1) + len(attacks)
    with Clock(time_limit, progress, "Verifying claims", steps) as clock:
        labels = Labels(positions, scores.classes, scores.weight_rows)
        route = route_of(threat, table, solver, n_jobs, labels=labels)
        ours = certify_job(job, Sample.by_class(table, positions, route), tight=False, clock=clock)
        found = _check_robust_claims(ours, is_claimed, Z.shape)
        found.checked[attacks] = route.checks_membership
        found.miss[attacks[is_outside[attacks]]] = np.inf
        for row in attacks:
            claim = NOWHERE if is_outside[row] else AttackVerdict("unknown", OUT_OF_TIME)
            if not (is_outside[row] or clock.is_spent()):
                oracle = route.of_class(positions[row]).oracle_for(table.take(np.array([row])))
                placed = place(oracle, Z[row], tol, partial(rounding.allowance, int(row)))
                claim = judge_attack(scores, oracle.table, positions[row], Z[row], placed)
                found.miss[row] = placed.miss
            if claim.verdict != "refuted" and ours.robust[row] and ours.checked[row]:
                # Membership has a tolerance, for equalities and auxiliaries. A proof has none.
                claim = AttackVerdict("refuted", "the row is proven to be robust")
            getattr(found, claim.verdict)[row], found.reason[row] = True, claim.reason
            found.counterexamples[row] = np.nan if claim.point is None else claim.point
            clock.advance()
        _withdraw_unconfirmed(found, job, attacks[found.confirmed[attacks]], positions, clock)
    return replace(
        found, counterexamples=job.decoded(found.counterexamples), _index=table.order.index
    )


def _withdraw_unconfirmed(
    found: ClaimVerdicts, job: Job, rows: Indices, positions: Indices, clock: Clock
) -> None:
    """Make the attacks on some rows unknown, unless the model's original gets them wrong."""
    doubts = job.doubts(rows, found.counterexamples[rows], positions[rows], clock)
    doubted = rows[doubts != ""]
    found.confirmed[doubted], found.unknown[doubted] = False, True
    found.reason[doubted], found.counterexamples[doubted] = doubts[doubts != ""], np.nan


def _check_robust_claims(
    ours: Certificate, is_claimed: Mask, shape: tuple[int, ...]
) -> ClaimVerdicts:
    """Compare claims of robustness with our own verdicts."""
    points, refuted = np.full(shape, np.nan), is_claimed & ours.attacked
    if refuted.any():
        points[refuted] = ours.adversarial_at(refuted)
    reason = np.where(is_claimed, ours.reason, "")
    reason[refuted] = "a point of the set is misclassified"
    return ClaimVerdicts(
        confirmed=is_claimed & ours.robust,
        refuted=refuted,
        unknown=is_claimed & ours.unknown,
        counterexamples=points,
        reason=reason,
        checked=ours.checked | ~is_claimed,
    )


def verify_radii(
    model: Any,
    X: Any,
    y: Any,
    radii: Any,
    p: float | str,
    *,
    scale: FeatureValues | None = None,
    within: Threat | None = None,
    row_data: Mapping[str, Any] | None = None,
    solver: str | None = None,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> ClaimVerdicts:
    """Check claims that no misclassified point is nearer to a row than its radius.

    A radius that equals the true one to within rounding can be neither proven nor refuted.

    Parameters
    ----------
    model, X, y
        As for `certify_model`.
    radii : float, or array of shape (n_rows,)
        At least 0, and possibly inf. NaN claims nothing.
    p, scale, within, row_data, solver, n_jobs, time_limit, progress
        As for `certified_radius`.
    """
    job = read_job(model, X, row_data)
    claimed = _read_radii(radii, job.table)
    distance = Distance(p, scale, job.table.features)
    ours = bound_costs(job, y, distance, within, solver, n_jobs, time_limit, progress).bounds
    confirmed, refuted = claimed <= ours.lower, claimed > ours.upper
    unknown = ~(confirmed | refuted | np.isnan(claimed))
    reason = no_reasons(len(claimed))
    reason[refuted] = "a misclassified point is nearer than the claimed radius"
    reason[unknown] = "the claimed radius is between the bounds on the true one"
    return ClaimVerdicts(
        confirmed=confirmed,
        refuted=refuted,
        unknown=unknown,
        counterexamples=job.decoded(np.where(refuted[:, None], ours.points, np.nan)),
        reason=reason,
        checked=ours.checked,
        _index=job.table.order.index,
    )


def _read_flags(robust: Any, table: Table) -> Mask:
    values = _one_per_row("robust", robust, table)
    for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
        remedy = "Give True or False for each row."
        raise InputError(f"robust is {values[row]:g} in row {row}. {remedy}")
    return np.asarray(values == 1)


def _read_radii(radii: Any, table: Table) -> Floats:
    given = np.full(len(table), radii) if np.isscalar(radii) else radii
    values = _one_per_row("radii", given, table)
    for row in np.flatnonzero(values < 0)[:1]:
        remedy = "Give at least 0, or NaN for no claim."
        raise InputError(f"radii is {values[row]:g} in row {row}. {remedy}")
    return values


def _one_per_row(name: str, given: Any, table: Table) -> Floats:
    values, _ = read_numbers(name, table.order.fetch(name, given))
    return as_column(name, values, len(table), "value")
