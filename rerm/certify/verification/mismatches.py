"""How a certificate file differs from a given model, rows, labels and threat."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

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
from rerm.certify.verification.sets import Question, first_unproven, threat_mismatches
from rerm.data.features import Features
from rerm.data.labels import positions_among, read_positions
from rerm.data.messages import abbreviate
from rerm.data.partitions import LocalRows
from rerm.data.reading import read_stored
from rerm.data.storage import Storage
from rerm.data.table import Table
from rerm.data.tensors import flat_rows
from rerm.errors import InputError
from rerm.models.agreement import require_same_on_rows
from rerm.models.linear import LinearModel
from rerm.models.reading import read_model, read_model_and_partitions
from rerm.models.scores import Scores
from rerm.numerics.arrays import Indices, Matrix
from rerm.proofs.certificate_file import CertificateData
from rerm.proofs.checker import recheck


def mismatches(
    proofs: CertificateData, model: Any, X: Any, y: Any, question: Question, row_data: Any
) -> Iterator[str]:
    """Yield a sentence for each difference. An argument that is None is not compared."""
    document = proofs.without_budgets()
    names = None if document.feature_names is None else tuple(document.feature_names)
    features = Features(document.X.shape[1], names, document.layout)
    table = Table(Storage(document.X), features, np.arange(len(document.y)), np.dtype(float))
    folded = None if model is None else read_model(model)
    if document.layout is None and (folded is None or isinstance(folded, LinearModel)):
        table = yield from _plain_mismatches(proofs, document, table, folded, X)
    elif folded is not None:
        table = yield from _lifted_mismatches(proofs, document, table, folded, X)
    elif X is not None:
        raise InputError(
            "The certificate is about an encoded table, and the encoding depends on the model. To "
            "compare X, pass the model as well."
        )
    is_asked = any(part is not None for part in question)
    if row_data is None and X is not None and is_asked and (entries := own_row_data(document)):
        raise InputError(
            f"The file's sets also depend on each row's {abbreviate([*entries])}. To compare them "
            "with yours, pass row_data as well."
        )
    if row_data is not None:
        yield from row_data_mismatches(document, row_data, table.order)
    if y is not None:
        yield from _label_mismatches(document, table.order.fetch("y", y))
    if is_asked:
        yield from threat_mismatches(proofs, question, table)


def _plain_mismatches(
    proofs: CertificateData,
    document: CertificateData,
    table: Table,
    model: LinearModel | None,
    X: Any,
) -> Generator[str, None, Table]:
    """Compare numeric rows and a linear model. Return the file's rows, with what X adds to them."""
    features = table.features
    X, image = flat_rows(X, None if model is None else model._input_shape)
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
    table = table.with_image(image)
    if model is not None:
        scores = Scores.of(model, table.precision, table.largest_integer)
        stored = document.X if X is None else X
        compare = partial(require_same_on_rows, model, scores, table, stored)
        yield from _model_mismatches(proofs, scores, table, compare)
    return table


def _lifted_mismatches(
    proofs: CertificateData, document: CertificateData, table: Table, model: Any, X: Any
) -> Generator[str, None, Table]:
    """Lift a model and a table with the file's own `row_data`, and compare what that gives."""
    X, row_data = own_rows(document) if X is None else X, own_row_data(document)
    try:
        own, rows = read_model_and_partitions(model, X, gather=True)
        assert isinstance(rows, LocalRows)
        table = replace(table, order=rows.order).with_image(image := rows.template.features.image)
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
            table = replace(table, features=job.table.features).with_image(image)
        compare = partial(own.compared_on, rows.template, rows.stored)
        yield from _model_mismatches(proofs, job.scores, job.table, compare)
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
    saved = document.without_budgets().weights
    same = given.coef.shape == saved.coef.shape and _same_features(table.features, given.features)
    # Folding a pipeline rounds, and the file's proofs allow for as much as its own sizes say.
    tolerance = FOLDING_TOLERANCE * np.sqrt(given.roundings)
    if not same or not (
        (np.abs(given.coef - saved.coef) <= tolerance * given.coef_size).all()
        and (np.abs(given.intercept - saved.intercept) <= tolerance * given.intercept_size).all()
    ):
        yield "The model has other weights or features than the file's."
    elif given.voting != saved.voting:
        yield "The model elects a class from its scores by another rule than the file's."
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
            guarded = replace(
                document.weights, guard=given.padded(Features(document.X.shape[1])).guard
            )
            for row in first_unproven(document, recheck(replace(document, weights=guarded))):
                cause = "a step of the model may overflow on its set"
                yield f"Row {row} is called robust, but {cause}."
        try:
            compare_original()
        except InputError as error:
            yield str(error)
    if not _same_classes(given.classes, document.classes, saved.weight_rows):
        yield "The model has other classes than the file's, or has them in another order."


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
