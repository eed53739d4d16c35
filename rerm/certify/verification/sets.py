"""How the sets in a certificate file differ from those of a given threat."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.table import Table
from rerm.errors import InputError, SolverError
from rerm.numerics.arrays import Indices
from rerm.proofs.certificate_file import CertificateData
from rerm.proofs.checker import RecheckedRows, recheck
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.piece_file import piece_arrays
from rerm.proofs.sparse_rows import dense_rows

if TYPE_CHECKING:
    from rerm.oracles.interface import ExportedPiece, Route

# The arrays of a piece that are proofs, and not part of the set.
_PROOF_ARRAYS = (
    "budget/prices",
    "conic/auxiliaries",
    "conic/duals",
    "conic/downhill",
    "conic/trap_numbers",
)
_SET_PARTS = {
    "steps": "how far features may move",
    "edges": "the features' range",
    "whole": "which features are whole",
    "centres": "the listed points",
    "budget": "the ℓp budget",
    "conic": "the constraints",
    "separable": "the constraints",
}
_SET_TOLERANCE = 1e-12  # another version may allow for other rounding in a set's numbers


class Question(NamedTuple):
    """What a file should be about: a threat, or a cost or a norm within one. Each may be None."""

    threat: Any
    cost: Any
    p: Any
    scale: Any


def threat_mismatches(document: CertificateData, question: Question, table: Table) -> Iterator[str]:
    from rerm.certify.verification.samples import sample_maker  # only a threat needs CVXPY

    make_sample = sample_maker(document, question)
    rivals = [None] * (document.weights.class_count - 1)
    try:
        sample = make_sample(table)
        route, table = sample.route, sample.table
        exports = [e.within(g.rows) for g in sample.groups for e in g.oracle.pieces(rivals)]
        pieces = list(map(_restated_like, exports, document.pieces))
    except InputError as error:
        yield f"The threat does not fit the file: {error}"
        return
    given, saved = _with_restatements(pieces), _with_restatements(document.pieces)
    if len(exports) != len(document.pieces) or len(given) != len(saved):
        yield "The threat has other parts than the file's set, or takes another route."
        return
    for piece, theirs in zip(given, saved, strict=True):
        differs = _differing_arrays(piece, theirs)
        if differs or (piece.is_opaque and route.threat != document.threat):
            what = _SET_PARTS.get(differs[0].split("/")[0], "their kind") if differs else "name"
            yield f"The threat is not the file's set: they differ in {what}."
            return
    # The numbers agree only to rounding, so the file's proofs must hold for the threat's own.
    ours = replace(document, pieces=tuple(map(_with_proofs, pieces, document.pieces)))
    found = recheck(ours)
    for row in first_unproven(document, found):
        yield f"Row {row} is called robust, but its proof does not hold for the threat."
    outside = np.flatnonzero(document.attacked & ~found.may_be_inside).tolist()
    for row in outside[:1] or islice(_attacks_outside(document, route, table), 1):
        yield f"The threat does not allow the attack on row {row}."


def _restated_like(export: "ExportedPiece", saved: ConvexPiece) -> ConvexPiece:
    """Return the threat's piece, with a restatement of its own for each of the file's."""
    wanted = saved.restatements if len(saved.owners) == len(export.piece.owners) else ()
    parts = (p.piece for theirs in wanted for p in islice(export.restate(theirs.owners), 1))
    return replace(export.piece, restatements=tuple(parts))


def _with_restatements(pieces: Sequence[ConvexPiece]) -> list[ConvexPiece]:
    return [part for piece in pieces for part in (piece, *piece.restatements)]


def _attacks_outside(document: CertificateData, route: "Route", table: Table) -> Iterator[int]:
    """Test points again where the file's own test has a solver's tolerance, or it has none."""
    doubted = np.zeros(len(document.y), dtype=bool)
    for piece in document.pieces:
        has_tolerance = piece.constraints is not None or piece.separable is not None
        doubted[piece.owners] |= document.attacked[piece.owners] & has_tolerance
        doubted[piece.owners] |= piece.is_opaque and route.checks_membership
    for row in np.flatnonzero(doubted).tolist():
        with suppress(SolverError):
            if (
                not route.of_class(document.y[row])
                .oracle_for(table.take(np.array([row])))
                .contains(dense_rows(document.points, np.array([row]))[0])
            ):
                yield row


def _differing_arrays(piece: ConvexPiece, theirs: ConvexPiece) -> list[str]:
    """Name the arrays in which two pieces' sets differ, in the first block that has any."""
    if not np.array_equal(piece.owners, theirs.owners):
        return ["owners"]
    for span in row_blocks(len(piece.owners), width=len(piece.whole), cells=SMALL_CELLS):
        centres = np.arange(span.start, span.stop)
        given, saved = _set_arrays(piece.take(centres)), _set_arrays(theirs.take(centres))
        if differs := [name for name in given | saved if not _agree(name, given, saved)]:
            return differs
    return []


def _set_arrays(piece: Any) -> dict[str, Any]:
    """Return the arrays of a piece that describe its set."""
    arrays = piece_arrays(piece).items()
    return {name: a for name, a in arrays if name not in _PROOF_ARRAYS and name.count("/") < 2}


def _agree(name: str, given: dict[str, Any], saved: dict[str, Any]) -> bool:
    if name not in given or name not in saved or given[name].shape != saved[name].shape:
        return False
    allowed = 0.0
    if name.startswith("conic/b_"):  # both hold the true b, but their widths may differ
        with np.errstate(invalid="ignore"):
            allowed = np.nan_to_num(4 * (given["conic/b_upper"] - given["conic/b_lower"]), posinf=0)
    return bool(np.isclose(given[name], saved[name], rtol=_SET_TOLERANCE, atol=allowed).all())


def _with_proofs(piece: ConvexPiece, saved: ConvexPiece) -> ConvexPiece:
    if piece.ball is not None and saved.ball is not None:
        return replace(piece, ball=replace(piece.ball, multipliers=saved.ball.multipliers))
    if (ours := piece.constraints) is not None and saved.constraints is not None:
        return replace(piece, constraints=replace(saved.constraints, system=ours.system, b=ours.b))
    if (own := piece.separable) is not None and saved.separable is not None:
        separable = replace(saved.separable, terms=own.terms, numbers=own.numbers)
        parts = map(_with_proofs, piece.restatements, saved.restatements)
        return replace(piece, separable=separable, restatements=tuple(parts))
    return piece


def first_unproven(document: CertificateData, found: RecheckedRows) -> Indices:
    """Return the first row, if any, that the file calls robust and checked without a proof."""
    return np.flatnonzero(document.robust & document.checked & ~found.is_robust)[:1]
