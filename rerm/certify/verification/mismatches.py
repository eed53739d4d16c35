"""How a certificate file differs from a given model, rows, labels and threat."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from rerm.certify.verification.lifted import (
    FOLDING_TOLERANCE,
    encoding_mismatches,
    own_row_data,
    own_rows,
    row_data_mismatches,
    unconfirmed_attacks,
)
from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.features import Features
from rerm.data.labels import positions_among, read_positions
from rerm.data.partitions import LocalRows
from rerm.data.reading import read_stored
from rerm.data.storage import Storage
from rerm.data.table import Table
from rerm.errors import InputError, SolverError
from rerm.models.agreement import require_same_on_rows
from rerm.models.linear import LinearModel
from rerm.models.reading import read_model, read_model_and_partitions
from rerm.models.scores import Scores
from rerm.numerics.arrays import Indices, Matrix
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


def mismatches(
    document: CertificateData, model: Any, X: Any, y: Any, threat: Any, row_data: Any = None
) -> Iterator[str]:
    """Yield a sentence for each difference. An argument that is None is not compared."""
    names = None if document.feature_names is None else tuple(document.feature_names)
    features = Features(document.X.shape[1], names, document.layout)
    table = Table(Storage(document.X), features, np.arange(len(document.y)), np.dtype(float))
    folded = None if model is None else read_model(model)
    if document.layout is None and (folded is None or isinstance(folded, LinearModel)):
        table = yield from _plain_mismatches(document, table, folded, X)
    elif folded is not None:
        table = yield from _lifted_mismatches(document, table, folded, X)
    elif X is not None:
        raise InputError(
            "The certificate is about an encoded table, and the encoding depends on the model. To "
            "compare X, pass the model as well."
        )
    if row_data is not None:
        yield from row_data_mismatches(document, row_data, table.order)
    if y is not None:
        yield from _label_mismatches(document, table.order.fetch("y", y))
    if threat is not None:
        yield from _threat_mismatches(document, threat, table)


def _plain_mismatches(
    document: CertificateData, table: Table, model: LinearModel | None, X: Any
) -> Generator[str, None, Table]:
    """Compare numeric rows and a linear model. Return the file's rows, with what X adds to them."""
    features = table.features
    if X is not None:
        given, X = read_stored(X)
        table = replace(
            table,
            precision=given.precision,
            largest_integer=given.largest_integer,
            order=given.order,
        )
        if differences := list(_row_mismatches(document, given, features)):
            yield from differences
            X = None
        # Where the file has no names, the model and the threat must still fit those of X.
        if features.names is None and given.features.count == features.count:
            table = replace(table, features=given.features)
    if model is not None:
        scores = Scores.of(model, table.precision, table.largest_integer)
        stored = document.X if X is None else X
        compare = partial(require_same_on_rows, model, scores, table, stored)
        yield from _model_mismatches(document, scores, table, compare)
    return table


def _lifted_mismatches(
    document: CertificateData, table: Table, model: Any, X: Any
) -> Generator[str, None, Table]:
    """Lift a model and a table with the file's own `row_data`, and compare what that gives."""
    X, row_data = own_rows(document) if X is None else X, own_row_data(document)
    try:
        own, rows = read_model_and_partitions(model, X, gather=True)
        assert isinstance(rows, LocalRows)
        table = replace(table, order=rows.order)
        if len(rows) != len(table):
            yield f"X has {len(rows):,} rows, but the file has {len(table):,}."
            return table
        if row_data:
            own, rows = read_model_and_partitions(model, rows.stored, row_data)
            assert isinstance(rows, LocalRows)
    except InputError as error:
        yield f"The model does not fit the rows: {error}"
        return table
    job = own.on(rows.template, rows.stored)
    if document.layout is None and not _same_features(table.features, job.table.features):
        yield "X has other columns than the file's rows, or has them in another order."
    elif differences := list(encoding_mismatches(document, job)):
        yield from differences
    else:
        if (job.table.features.layout or job.table.features).names is not None:
            table = replace(table, features=job.table.features)
        compare = partial(own.compared_on, rows.template, rows.stored)
        yield from _model_mismatches(document, job.scores, job.table, compare)
        yield from unconfirmed_attacks(document, job)
    return table


def _same_features(ours: Features, theirs: Features) -> bool:
    return ours.count == theirs.count and (None in (ours.names, theirs.names) or ours == theirs)


def _row_mismatches(document: CertificateData, given: Table, features: Features) -> Iterator[str]:
    if (shape := (len(given), given.features.count)) != document.X.shape:
        yield f"X has shape {shape}, but the file's rows have {document.X.shape}."
    elif not _same_features(features, given.features):
        yield "X has other column names than the file's rows, or has them in another order."
    else:
        for span in given.stored_blocks():
            if len(rows := _differing_rows(given.block(span), document.X[span])):
                yield f"X differs from the file's rows, first in row {span.start + rows.min()}."
                return


def _differing_rows(ours: Matrix, theirs: Matrix) -> Indices:
    if sparse.issparse(ours) or sparse.issparse(theirs):
        ours, theirs = sparse.csr_array(ours), sparse.csr_array(theirs)
    return np.asarray((ours != theirs).nonzero()[0])


def _model_mismatches(
    document: CertificateData, given: Scores, table: Table, compare_original: Callable[[], object]
) -> Iterator[str]:
    saved = document.weights
    same = given.coef.shape == saved.coef.shape and _same_features(table.features, given.features)
    # Folding a pipeline rounds, and the file's proofs allow for as much as its own sizes say.
    tolerance = FOLDING_TOLERANCE * np.sqrt(given.roundings)
    if not same or not (
        (np.abs(given.coef - saved.coef) <= tolerance * given.coef_size).all()
        and (np.abs(given.intercept - saved.intercept) <= tolerance * given.intercept_size).all()
    ):
        yield "The model has other weights or features than the file's."
    elif not (
        given.precision.itemsize >= saved.precision.itemsize
        and given.roundings <= saved.roundings
        and (given.coef_size <= 1.001 * saved.coef_size).all()
        and (given.intercept_size <= 1.001 * saved.intercept_size).all()
    ):
        yield "The model rounds more coarsely than the file's proofs allow for."
    else:
        # The file does not hold the model's steps, so its proofs are checked again with them.
        if given.guard is not None:
            guarded = replace(document, weights=replace(saved, guard=given.guard))
            for row in _first_unproven(document, recheck(guarded)):
                cause = "a step of the model may overflow on its set"
                yield f"Row {row} is called robust, but {cause}."
        try:
            compare_original()
        except InputError as error:
            yield str(error)
    if not _same_classes(given.classes, document.classes, saved.weight_rows):
        yield "The model has other classes than the file's, or has them in another order."


def _first_unproven(document: CertificateData, found: RecheckedRows) -> Indices:
    """Return the first row, if any, that the file calls robust and checked without a proof."""
    return np.flatnonzero(document.robust & document.checked & ~found.is_robust)[:1]


def _same_classes(given: Any, saved: Any, weight_rows: int) -> bool:
    """Say whether two lists of classes agree. None stands for the labels that need no naming."""
    named = [np.array(list(c), dtype=object) for c in (given, saved) if c is not None]
    if len(named) == 2:
        return bool(named[0].tolist() == named[1].tolist())
    try:
        return all(
            positions_among(c, None, weight_rows).tolist() == [*range(len(c))] for c in named
        )
    except InputError:
        return False


def _label_mismatches(document: CertificateData, y: Any) -> Iterator[str]:
    classes = None if document.classes is None else np.array(document.classes, dtype=object)
    try:
        positions = read_positions(y, len(document.y), classes, document.weights.weight_rows)
    except InputError as error:
        yield f"y does not fit the file: {error}"
    else:
        if (differs := positions != document.y).any():
            yield f"y differs from the file's labels, first in row {differs.argmax()}."


def _threat_mismatches(document: CertificateData, threat: Any, table: Table) -> Iterator[str]:
    from rerm.certify.sample import Sample  # only a threat needs CVXPY
    from rerm.oracles.routing import route_of
    from rerm.sets.base import as_set
    from rerm.sets.by_class import Labels

    threat, rivals = as_set(threat), [None] * (len(document.weights.coef) - 1)
    try:
        labels = Labels(document.y, document.classes, document.weights.weight_rows)
        solver, uses_separable = document.solver, document.version > 1
        route = route_of(threat, table, solver, labels=labels, uses_separable=uses_separable)
        sample = Sample.by_class(table, document.y, route)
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
    for row in _first_unproven(document, found):
        yield f"Row {row} is called robust, but its proof does not hold for the threat."
    outside = np.flatnonzero(document.attacked & ~found.may_be_inside).tolist()
    for row in outside[:1] or islice(_attacks_outside(document, route, table), 1):
        yield f"The threat does not allow the attack on row {row}."


def _restated_like(export: "ExportedPiece", saved: ConvexPiece) -> ConvexPiece:
    """Return the threat's piece, with a restatement of its own for each of the file's."""
    wanted = saved.restatements if len(saved.owners) == len(export.piece.owners) else ()
    parts = (part for theirs in wanted for part in islice(export.restate(theirs.owners), 1))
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
