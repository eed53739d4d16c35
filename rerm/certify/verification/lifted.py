"""How the encoded rows in a certificate file differ from those that a model and a table lift to."""

import math
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from rerm.data.decoding import Decoder
from rerm.data.layout import Layout
from rerm.data.row_data import read_row_data
from rerm.data.row_order import RowOrder
from rerm.errors import InputError
from rerm.models.job import Job
from rerm.numerics.arrays import Floats, Mask, Matrix
from rerm.numerics.curves import Curves
from rerm.numerics.feature_map import FeatureMap
from rerm.proofs.certificate_file import CertificateData
from rerm.proofs.layout_file import layout_fields
from rerm.proofs.sparse_rows import ComputedRows, dense_rows
from rerm.runtime.clock import Clock

FOLDING_TOLERANCE = 8 * np.finfo(float).eps  # another machine may fold a pipeline differently


def own_rows(document: CertificateData) -> Matrix:
    """Return the table that the file is about, if its encoding keeps all that a model reads."""
    if (layout := document.layout) is None:
        return document.X
    if any(column.levels is not None for column in layout.columns):
        raise InputError(
            "The certificate is about a table with text or category columns, whose encoding "
            "depends on both the model and the table. To compare the model, pass X as well."
        )
    return Decoder(layout.columns, layout.names, False, np.asarray).numbers(document.X)


def own_row_data(document: CertificateData) -> dict[str, Floats]:
    entries = {} if document.layout is None else document.layout.row_data
    return {
        name: dense_rows(document.X[:, start : start + math.prod(shape)], slice(None)).reshape(
            -1, *shape
        )
        for name, (start, shape) in entries.items()
    }


def row_data_mismatches(document: CertificateData, row_data: Any, order: RowOrder) -> Iterator[str]:
    saved = own_row_data(document)
    try:
        given = read_row_data(row_data, len(document.y), order)
    except InputError as error:
        yield f"row_data does not fit the file: {error}"
        return
    if given.keys() != saved.keys():
        yield f"row_data has the entries {list(given)}, but the file has {list(saved)}."
        return
    for name, values in given.items():
        if values.shape != saved[name].shape:
            yield f"row_data[{name!r}] has shape {values.shape}, not {saved[name].shape}."
        elif len(places := np.argwhere(values != saved[name])):
            yield f"row_data[{name!r}] differs from the file's, first in row {places[0, 0]}."


def encoding_mismatches(document: CertificateData, job: Job) -> Iterator[str]:
    """Compare the meaning of the features, the curves, and then the rows."""
    ours, saved, features = job.table.features.layout, document.layout, job.table.features
    if features.count != document.X.shape[1] or not _same_layout(ours, saved):
        yield "The model and X have other columns, levels or missing cells than the file's."
    elif (
        ours is not None
        and saved is not None
        and not _same_map(ours.feature_map, saved.feature_map)
    ):
        yield "The model has other curves than the file's."
    else:
        for span in job.table.stored_blocks():
            block, theirs = (
                sparse.csr_array(rows) for rows in (job.table.block(span), document.X[span])
            )
            rows = (abs(block - theirs) > _allowances(ours, block)).nonzero()[0]
            if len(rows):
                yield f"X differs from the file's rows, first in row {span.start + rows.min()}."
                return


def unconfirmed_attacks(document: CertificateData, job: Job) -> Iterator[str]:
    rows, saved = np.flatnonzero(document.attacked), document.points
    points = ComputedRows((len(rows), saved.shape[1]), lambda at: dense_rows(saved, rows[at]))
    for row in rows[~job.confirms(rows, points, document.y[rows], Clock())][:1]:
        yield f"Row {row} is called attacked, but the model's own predict does not confirm it."


def _same_layout(ours: Layout | None, saved: Layout | None) -> bool:
    if ours is None or saved is None:
        return ours is saved
    given, theirs = layout_fields(ours), layout_fields(saved)
    if None in (ours.names, saved.names):
        given["names"] = theirs["names"]
    return given == theirs


def _same_map(ours: FeatureMap | None, saved: FeatureMap | None) -> bool:
    """Jumps must lie at the very same floats. Coefficients may differ by their own rounding."""
    if ours is None or saved is None:
        return ours is saved
    given, theirs = ours.curves, saved.curves
    exact = [field.name for field in fields(given) if field.name not in ("coefficients", "sizes")]
    is_defined = _is_defined(given)
    if not (
        ours.first == saved.first
        and np.array_equal(ours.sources, saved.sources)
        and all(np.array_equal(getattr(given, name), getattr(theirs, name)) for name in exact)
        and given.sizes.shape == theirs.sizes.shape
        and np.array_equal(is_defined, _is_defined(theirs))
    ):
        return False
    sizes, errors = given.sizes[is_defined], (given.coefficients - theirs.coefficients)[is_defined]
    is_near = np.abs(errors) <= FOLDING_TOLERANCE * sizes
    return bool(is_near.all() and np.allclose(sizes, theirs.sizes[is_defined], 1e-3, 0))


def _is_defined(curves: Curves) -> Mask:
    return np.asarray(~np.isnan(curves.coefficients).any(axis=(1, 2)))


def _allowances(layout: Layout | None, block: Matrix) -> Matrix:
    """Bound how far another machine's computed features can be from ours. The rest are exact."""
    width = block.shape[1]
    if layout is None:
        return sparse.csr_array(block.shape)
    # Each computed feature is compared relative to one that bounds its terms, or its error.
    relative_to, shares = np.arange(width), np.zeros(width)
    feature_map = layout.feature_map
    stop = width if feature_map is None else feature_map.first
    indicators = sum((c.other is not None) + (c.missing is not None) for c in layout.columns)
    data = sum(math.prod(datum.shape) for datum in layout.row_data.values())
    folded = slice(layout.visible + indicators + data, stop)
    relative_to[folded], shares[folded] = stop - 2, FOLDING_TOLERANCE
    if folded.start < stop:
        relative_to[stop - 1], shares[stop - 1] = stop - 1, 1e-3
    if feature_map is not None:
        rounds = np.flatnonzero(~feature_map.curves.is_exact)
        relative_to[stop + rounds] = feature_map.error_features(feature_map.sources[rounds])
        shares[stop + rounds] = np.finfo(float).eps
        shares[stop + len(feature_map.curves) :] = 1e-3
    return abs(block) @ sparse.csr_array((shares, (relative_to, np.arange(width))), (width, width))
