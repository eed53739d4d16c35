"""Rechecking a certificate file.

`rerm.proofs` checks its proofs. `mismatches` compares it with the user's model and rows, and `sets`
with their threat.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from rerm.compatibility import public
from rerm.numerics.arrays import Indices, Mask
from rerm.proofs.certificate_file import read_certificate
from rerm.proofs.checker import recheck, unsupported_claims
from rerm.proofs.rational import recheck_exactly

_MOST_NAMED = 20  # rows, for each kind of fault


@public
@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Verification:
    """What `verify_certificate` found. As a truth value, it is `valid`.

    Attributes
    ----------
    failures : tuple of str
    rows : int
    robust_accuracy : float
        The share of rows that the file calls robust. It means nothing unless `valid`.
    unchecked : ndarray of int
        The rows that rest on a MILP's bound or on the user's own oracle.
    not_exact : ndarray of int
        With `exact=True`, the rows whose verdict could not be rechecked in rational arithmetic.
    threat : str
        The file's own name for its set. Nothing checks it.
    """

    failures: tuple[str, ...]
    rows: int
    robust_accuracy: float
    unchecked: Indices
    not_exact: Indices
    threat: str

    @property
    def valid(self) -> bool:
        """Whether every stated verdict and bound has a proof that holds."""
        return not self.failures

    def __bool__(self) -> bool:
        return self.valid

    def __str__(self) -> str:
        if not self.valid:
            return "\n  ".join(["The certificate is not valid:", *self.failures])
        robust = round(self.robust_accuracy * self.rows)
        lines = [f"The certificate is valid: {robust:,} of {self.rows:,} rows are robust."]
        if len(self.unchecked):
            lines.append(f"{len(self.unchecked):,} rows are unchecked.")
        if len(self.not_exact):
            lines.append(f"{len(self.not_exact):,} rows were not rechecked exactly.")
        return " ".join(lines)


def verify_certificate(
    path: str | os.PathLike[str],
    *,
    model: Any = None,
    X: Any = None,
    y: Any = None,
    threat: Any = None,
    row_data: Mapping[str, Any] | None = None,
    exact: bool = False,
    allow_unchecked: bool = False,
) -> Verification:
    """Recheck a file from `Certificate.save`, with no solver.

    Parameters
    ----------
    path : str or path
    model, X, y, threat, row_data : optional
        Whatever is passed must match what the file is about. Only `threat` imports CVXPY. The
        encoding of a table depends on both `model` and `X`, so one may need the other.
    exact : bool
        Also recheck verdicts in rational arithmetic, for boxes, ℓ1 and ℓ2 budgets, polyhedra, and
        separable sets of linear, absolute, squared and counting terms.
    allow_unchecked : bool
        Accept rows that carry no checkable proof.

    Raises
    ------
    FormatError
        If the file is not a well-formed certificate, or is of a newer version.
    """
    document = read_certificate(path)
    found = unsupported_claims(document, recheck(document))
    if not allow_unchecked:
        found["carries no checkable proof, and unchecked rows were not allowed"] = ~document.checked
    not_exact = np.zeros(len(document.y), dtype=bool)
    if exact:
        holds, found["has a verdict that is false in exact arithmetic"] = recheck_exactly(document)
        not_exact = (document.robust | document.attacked) & ~holds
    failures = [line for fault, rows in found.items() for line in _name_rows(fault, rows)]
    if any(given is not None for given in (model, X, y, threat, row_data)):
        from rerm.certify.verification.mismatches import mismatches  # it imports pandas

        failures = [*mismatches(document, model, X, y, threat, row_data), *failures]
    return Verification(
        failures=tuple(failures),
        rows=len(document.y),
        robust_accuracy=float(document.robust.mean()),
        unchecked=np.flatnonzero(~document.checked),
        not_exact=np.flatnonzero(not_exact),
        threat=document.threat,
    )


def _name_rows(fault: str, rows: Mask) -> list[str]:
    lines = [f"Row {row} {fault}." for row in np.flatnonzero(rows)[:_MOST_NAMED]]
    if (more := int(rows.sum()) - len(lines)) > 0:
        lines.append(f"So it is with {more:,} more rows.")
    return lines
