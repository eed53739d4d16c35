"""Rechecking a certificate file.

`rerm.proofs` checks its proofs. `mismatches` compares it with the user's model and rows, and `sets`
with their threat.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from rerm.compatibility import public
from rerm.numerics.arrays import Floats, Indices, Mask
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
        The file's own name for its set, and for its cost if it has one. Nothing checks it.
    lower : ndarray of shape (n_rows,), or None
        The lower bounds in a file of cheapest changes or radii. They mean nothing unless `valid`.
    """

    failures: tuple[str, ...]
    rows: int
    robust_accuracy: float
    unchecked: Indices
    not_exact: Indices
    threat: str
    lower: Floats | None = None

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
        claim = f"{robust:,} of {self.rows:,} rows are robust"
        if self.lower is not None:
            median = np.quantile(self.lower, 0.5, method="lower")
            claim = f"the median of {self.rows:,} rows costs at least {median:.6g} to attack"
        lines = [f"The certificate is valid: {claim}."]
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
    cost: Callable[..., Any] | None = None,
    p: float | str | None = None,
    scale: Any = None,
    exact: bool = False,
    allow_unchecked: bool = False,
) -> Verification:
    """Recheck a saved `Certificate`, `CheapestChanges` or `Radii`, with no solver.

    Parameters
    ----------
    path : str or path
    model, X, y, threat, row_data : optional
        Whatever is passed must match what the file is about. Only comparing a set or a cost
        imports CVXPY. A table's encoding depends on `model` and `X`, so one may need the other.
        With `X` and `threat`, a file that has `row_data` needs yours too.
    cost, p, scale : optional
        For a file of cheapest changes or radii, the arguments that they were found with. Their
        `within` is then the `threat`.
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
    unchecked = ~document.checked
    if (costs := document.costs) is not None:
        fault = "has a lower bound on its cost that its verdict does not support"
        found[fault] = costs.unsupported(document.budgets, document.robust)
        unchecked = unchecked & (costs.lower > 0)
    if not allow_unchecked:
        found["carries no checkable proof, and unchecked rows were not allowed"] = unchecked
    not_exact = np.zeros(len(document.y), dtype=bool)
    if exact:
        holds, found["has a verdict that is false in exact arithmetic"] = recheck_exactly(document)
        not_exact = (document.robust | document.attacked) & ~holds
    failures = [line for fault, rows in found.items() for line in _name_rows(fault, rows)]
    if any(given is not None for given in (model, X, y, threat, row_data, cost, p, scale)):
        from rerm.certify.verification.mismatches import mismatches  # it imports pandas
        from rerm.certify.verification.sets import Question

        question = Question(threat, cost, p, scale)
        failures = [*mismatches(document, model, X, y, question, row_data), *failures]
    return Verification(
        failures=tuple(failures),
        rows=len(document.y),
        robust_accuracy=float(document.robust.mean()),
        unchecked=np.flatnonzero(unchecked),
        not_exact=np.flatnonzero(not_exact),
        threat=document.threat,
        lower=None if costs is None else costs.lower,
    )


def _name_rows(fault: str, rows: Mask) -> list[str]:
    lines = [f"Row {row} {fault}." for row in np.flatnonzero(rows)[:_MOST_NAMED]]
    if (more := int(rows.sum()) - len(lines)) > 0:
        lines.append(f"So it is with {more:,} more rows.")
    return lines
