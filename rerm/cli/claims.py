"""`rerm claims`: confirm or refute what another tool says of each row."""

from typing import Any

import numpy as np
import pandas as pd

import rerm
from rerm.certify.claims.verdicts import ClaimVerdicts, grouped_reasons
from rerm.cli.commands import ClaimsFlags
from rerm.cli.files import (
    Model,
    cells_of,
    classes_of,
    job_options,
    open_model_and_data,
    require_outputs,
    write_rows,
)
from rerm.cli.flags import given
from rerm.cli.report import Report
from rerm.cli.threats import open_sets, open_threat, require_p, require_threat, scale_of
from rerm.data.messages import abbreviate
from rerm.errors import InputError
from rerm.formats.data.categories import expected_by
from rerm.formats.data.claims import ClaimsFile, read_claims
from rerm.formats.data.dataset import Dataset, ReadOptions
from rerm.numerics.options import require_number

_OUTCOMES = ("confirmed", "refuted", "unknown")


def run(flags: ClaimsFlags, report: Report) -> None:
    inputs = [flags.model, flags.data, flags.claims, flags.sets.threat]
    require_outputs({"--rows": flags.rows}, inputs)
    if flags.tol is not None:
        require_number("--tol", flags.tol)
    with open_model_and_data(flags, report) as (model, data):
        expected = expected_by(model, data.features.count) if data.levels else []
        claims = read_claims(flags.claims, data, ReadOptions(**given(flags.reading)), expected)
        if flags.tol is not None and claims.adversarial is None:
            raise InputError(f"{flags.claims} holds no attacks to move. Leave out --tol.")
        check = _check_verdicts if claims.radii is None else _check_radii
        found = check(model, data, claims, flags, report)
    results = dict(found.to_frame().items())
    miss = results.pop("miss")
    if claims.adversarial is not None:
        results["miss"] = np.where(miss.isna(), np.array(None), miss)
    points = cells_of(found.counterexamples, data)
    write_rows(flags, data, results, points.__getitem__, pd.notna(points).any(axis=1))
    _describe_outcomes(found, claims, report)
    if claims.adversarial is not None:
        _describe_misses(found, flags, report)
    _judge(found, flags, report)
    report.add("rows_file", flags.rows)


def _check_verdicts(
    model: Model, data: Dataset, claims: ClaimsFile, flags: ClaimsFlags, report: Report
) -> ClaimVerdicts:
    require_threat(flags.radius, flags.sets)
    points = claims.attacks_on(data, np.float32 if flags.float32 else None)
    with open_threat(flags.radius, flags, data.features, classes_of(model, data)) as threat:
        report.add("kind", "verdicts", "")
        report.add("threat", repr(threat))
        claimed: dict[str, Any] = {"robust": claims.robust, "adversarial": points}
        return rerm.verify_claims(
            model, data.X, data.y, threat, tol=flags.tol, **claimed, **job_options(data, flags.job)
        )


def _check_radii(
    model: Model, data: Dataset, claims: ClaimsFile, flags: ClaimsFlags, report: Report
) -> ClaimVerdicts:
    if claims.robust is not None or claims.adversarial is not None:
        raise InputError(
            f"{flags.claims} holds both radii and verdicts or attacks, which are claims about "
            "different sets. Put them in separate files."
        )
    if flags.radius is not None:
        raise InputError(f"{flags.claims} gives each row its own radius. Leave out --radius.")
    p, scale = require_p(flags.norm, "A claimed radius"), scale_of(flags.norm, data.features)
    with open_sets(flags.sets, data.features, classes_of(model, data)) as within:
        report.add("kind", "radii", "")
        report.add("p", p)
        report.add("within", None if within is None else repr(within))
        return rerm.verify_radii(
            model,
            data.X,
            data.y,
            claims.radii,
            p,
            scale=scale,
            within=within,
            **job_options(data, flags.job),
        )


def _describe_outcomes(found: ClaimVerdicts, claims: ClaimsFile, report: Report) -> None:
    unclaimed = ~(found.confirmed | found.refuted | found.unknown)
    report.add_counts(**{name: getattr(found, name) for name in _OUTCOMES}, unclaimed=unclaimed)
    report.add_reasons("reasons", filter(None, grouped_reasons(found)[~found.confirmed]), 5)
    rows = np.flatnonzero(found.refuted).tolist()
    first = f"the first is {claims.origin.describe(rows[0])}" if rows else ""
    report.add("refuted_rows", rows, first)
    if claims.unread:
        report.notes.append(
            f"Read no claims from {abbreviate(claims.unread)} in {claims.origin.path}."
        )
    if claims.attacked is not None and (bare := int((claims.attacked & unclaimed).sum())):
        report.notes.append(f"{bare:,} verdicts of 'attacked' have no point, so were not checked.")


def _describe_misses(found: ClaimVerdicts, flags: ClaimsFlags, report: Report) -> None:
    misses = found.miss[found.miss > 0]
    largest = float(misses.max(initial=0.0))
    report.add("tol", flags.tol)
    report.add_nonzero("attacks_outside", len(misses))
    report.add_nonzero("confirmed_once_moved", int((found.confirmed & (found.miss > 0)).sum()))
    report.add("largest_miss", largest, f"{largest:.3g}" if largest else "")


def _judge(found: ClaimVerdicts, flags: ClaimsFlags, report: Report) -> None:
    """A claim that could not be settled may be false, so it passes only if the user says so."""
    unchecked = int((found.confirmed & ~found.checked).sum())
    report.add_nonzero("confirmed_unchecked", unchecked)
    doubts = []
    if found.unknown.any() and not flags.allow_unknown:
        doubts.append("Some claims were left open. To pass all the same, add --allow-unknown.")
    if unchecked and not flags.allow_unchecked:
        doubts.append("Some confirmations have no proof. To accept them, add --allow-unchecked.")
    report.passed = not (doubts or found.refuted.any())
    if not found.refuted.any():
        report.notes += doubts
