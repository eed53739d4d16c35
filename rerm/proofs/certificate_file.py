"""The certificate file: one NPZ archive, which docs/reference/file-formats.md describes."""

import json
import math
import os
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.data.layout import Layout
from rerm.errors import FormatError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.proofs.archive_reader import ArchiveReader
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.costs import CostClaims
from rerm.proofs.feature_map_file import feature_map_arrays, read_feature_map
from rerm.proofs.layout_file import layout_fields, read_layout
from rerm.proofs.pairwise_margin import Weights
from rerm.proofs.piece_file import piece_arrays, read_piece
from rerm.proofs.sparse_rows import (
    Rows,
    SparseRows,
    csr_arrays,
    dense_rows,
    read_csr,
    read_sparse_rows,
)
from rerm.proofs.voting import TIE_RULES
from rerm.runtime.npz import NpzWriter, open_npz

FORMAT, VERSION = "rerm-certificate", 2
_DESCRIPTIONS = ("classes", "feature_names", "threat", "solver")
_SOLVERS = (None, "clarabel", "ecos", "scs", "highs")
CLAIMS = ("robust", "attacked", "checked", "lower", "upper")
_WEIGHTS = ("coef", "intercept", "coef_size", "intercept_size")


@final
@dataclass(frozen=True, kw_only=True)
class CertificateData:
    """Everything in a certificate file. `y` holds positions among the classes.

    Sparse rows are held as a CSR array, and their points as `SparseRows`. `certificate_blocks`
    hands both out a dense block at a time.
    """

    version: int = VERSION  # of the file's format
    weights: Weights
    classes: list[Any] | None
    feature_names: list[Any] | None
    threat: str  # for people to read
    solver: str | None
    X: Rows
    y: Indices
    pieces: tuple[ConvexPiece, ...]
    points: Rows
    robust: Mask
    attacked: Mask
    checked: Mask
    lower: Floats
    upper: Floats
    layout: Layout | None = None  # if the rows encode a table
    costs: CostClaims | None = None  # if so, the names and the layout leave out the last feature

    @property
    def budgets(self) -> Floats:
        return dense_rows(self.X[:, -1:], slice(None))[:, 0]

    def without_budgets(self) -> "CertificateData":
        """Return the user's own model and rows. What is proven about them is not to be used."""
        if self.costs is None:
            return self
        coef, sizes = self.weights.coef[:, :-1], self.weights.coef_size[:, :-1]
        weights, X = replace(self.weights, coef=coef, coef_size=sizes), self.X[:, :-1]
        no_attacks = np.zeros_like(self.attacked)
        return replace(self, weights=weights, X=X, pieces=(), attacked=no_attacks, costs=None)


def file_contents(document: CertificateData) -> dict[str, Any]:
    """Return the file's arrays by name, and its header as a dict. Pickles hold the same.

    Rows that are `ComputedRows` are left out, for the caller to write a block at a time.
    """
    weights = document.weights
    header = {
        "format": FORMAT,
        "version": document.version,
        **{name: getattr(document, name) for name in _DESCRIPTIONS},
        "precision": weights.precision.name,
        "roundings": weights.roundings,
        "weight_rows": weights.weight_rows,
        "pieces": len(document.pieces),
    }
    if weights.voting is not None:
        header["voting"] = weights.voting
    if document.layout is not None:
        header["layout"] = layout_fields(document.layout)
    arrays: dict[str, Any] = {"header": header}
    arrays |= {name: getattr(weights, name) for name in _WEIGHTS}
    arrays |= {name: getattr(document, name) for name in ("y", *CLAIMS)}
    arrays |= _row_arrays("X", document.X) | _row_arrays("points", document.points)
    if weights.feature_map is not None:
        arrays |= {f"curves/{n}": a for n, a in feature_map_arrays(weights.feature_map).items()}
    for number, piece in enumerate(document.pieces):
        arrays |= {f"{number}/{name}": array for name, array in piece_arrays(piece).items()}
    return arrays


def _row_arrays(name: str, rows: Rows) -> dict[str, Any]:
    if isinstance(rows, SparseRows):
        return rows.arrays(name)
    if sparse.issparse(rows):
        return csr_arrays(name, rows)
    return {name: rows} if isinstance(rows, np.ndarray) else {}


def write_contents(contents: dict[str, Any], file: NpzWriter) -> None:
    for name, array in contents.items():
        file.add(name, np.array(json.dumps(array)) if name == "header" else array)


def read_certificate(path: str | os.PathLike[str]) -> CertificateData:
    """Read a file that anyone may have written. What is returned is well formed, not yet true."""
    with open_npz(path) as arrays:
        header = _read_header(ArchiveReader(arrays, str(path)), path)
        file = ArchiveReader(arrays, str(path), header["version"])
        _require_matching_shapes(file)
        document = _read_arrays(file, header)
        file.require_all_read()
        return document


def _require_matching_shapes(file: ArchiveReader) -> None:
    """A small file can unpack to gigabytes, so the shapes are compared before anything is read."""
    if _is_sparse(file):
        (rows,), features = file.shape("y", (None,)), file.shape("coef", (None, None))[1]
    else:
        rows, features = file.shape("points", file.shape("X", (None, None)))
    classes, _ = file.shape("coef", (None, features))
    file.shape("coef_size", (classes, features))
    for name in ("intercept", "intercept_size"):
        file.shape(name, (classes,))
    for name in ("y", *CLAIMS):
        file.shape(name, (rows,))
    file.require(rows and features and classes >= 2, "X", "and coef must not be empty")


def _is_sparse(file: ArchiveReader) -> bool:
    return file.version >= 2 and "X/data" in file


def _read_rows(file: ArchiveReader, features: int) -> tuple[Rows, Rows]:
    """Return X and the points."""
    shape = *file.shape("y", (None,)), features
    if not _is_sparse(file):
        return file.numbers("X", shape), file.numbers("points", shape)
    X, points = read_csr(file.under("X/"), *shape), read_sparse_rows(file.under("points/"), *shape)
    file.require(np.isfinite(X.data).all(), "X", "is not finite")
    file.require(points.is_finite, "points", "is not finite")
    return X, points


def _read_weights(file: ArchiveReader, header: dict[str, Any]) -> Weights:
    coef = file.numbers("coef", (None, None))
    intercept = file.numbers("intercept", coef.shape[:1])
    coef_size, intercept_size = (
        np.maximum(file.numbers(name, terms.shape, infinite=True), np.abs(terms))
        for name, terms in (("coef_size", coef), ("intercept_size", intercept))
    )
    weight_rows, precision = header["weight_rows"], np.dtype(header["precision"])
    is_padded = weight_rows == len(coef) - 1 and not (coef[0].any() or intercept[0])
    if (voting := header.get("voting")) is None:
        fits = (is_padded and weight_rows == 1) or weight_rows == len(coef)
        file.require(fits, "coef", "does not fit weight_rows")
    else:
        file.require(voting in TIE_RULES and file.version >= 2, "voting", "is unknown")
        duels = math.comb(len(header["classes"] or ()), 2)
        fits = is_padded and weight_rows == duels > 1
        file.require(fits, "coef", "does not hold one duel for each pair of classes")
    arrays = coef, intercept, coef_size, intercept_size
    weights = Weights(*arrays, header["roundings"], precision, weight_rows, voting=voting)
    if file.version >= 2 and "curves/sources" in file:
        return replace(weights, feature_map=read_feature_map(file.under("curves/"), coef.shape[1]))
    return weights


def _read_arrays(file: ArchiveReader, header: dict[str, Any]) -> CertificateData:
    weights = _read_weights(file, header)
    (X, points), classes = _read_rows(file, weights.coef.shape[1]), weights.class_count
    costs = _read_costs(file, weights, X.shape[0])
    width = X.shape[1] - (costs is not None)
    for name, count in (("classes", classes), ("feature_names", width)):
        file.require(header[name] is None or len(header[name]) == count, name, "has a wrong length")
    y = file.positions("y", X.shape[:1], 0, classes)
    pieces = tuple(
        read_piece(file.under(f"{number}/"), y, X.shape[1], classes - 1)
        for number in range(header["pieces"])
    )
    covered = np.zeros(len(y), dtype=bool)
    for piece in pieces:
        covered[piece.owners] = True
    file.require(covered.all(), "pieces", f"leave row {covered.argmin()} without a set")
    return CertificateData(
        version=file.version,
        weights=weights,
        **{name: header[name] for name in _DESCRIPTIONS},
        robust=file.flags("robust", y.shape),
        attacked=file.flags("attacked", y.shape),
        checked=file.flags("checked", y.shape),
        lower=file.numbers("lower", y.shape, infinite=True),
        upper=file.numbers("upper", y.shape, infinite=True),
        X=X,
        y=y,
        pieces=pieces,
        points=points,
        layout=read_layout(file, header.get("layout"), width, weights.feature_map),
        costs=costs,
    )


def _read_costs(file: ArchiveReader, weights: Weights, rows: int) -> CostClaims | None:
    if file.version < 2 or "costs/lower" not in file:
        return None
    used = 1 if weights.feature_map is None else weights.feature_map.stop
    is_idle = weights.coef.shape[1] > used and not weights.coef[:, -1].any()
    file.require(is_idle, "coef", "weighs the budget")
    return CostClaims.read(file.under("costs/"), rows)


def _read_header(file: ArchiveReader, path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        header = json.loads(file.text("header"))
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise FormatError(f"{path} is not a certificate. Pass a file from `Certificate.save`.")
    if type(version := header.get("version")) is int and version > VERSION:
        raise FormatError(
            f"{path} has format version {version}, and this rerm reads up to {VERSION}. "
            "Upgrade rerm."
        )
    file.require(type(version) is int and version >= 1, "version", "is not a count")
    for name in ("roundings", "weight_rows", "pieces"):
        is_count = type(header.get(name)) is int and 0 <= header[name] < 2**40
        file.require(is_count, name, "is not a count")
    for name in ("classes", "feature_names"):
        labels = header.get(name, 0)
        plain = isinstance(labels, list) and all(isinstance(v, str | int | float) for v in labels)
        file.require(labels is None or plain, name, "is not a list of labels")
    classes, precisions = header["classes"] or (), ("float16", "float32", "float64")
    file.require(len(set(classes)) == len(classes), "classes", "has one class twice")
    file.require(header.get("precision") in precisions, "precision", "is unknown")
    file.require(isinstance(header.get("threat"), str), "threat", "is not text")
    file.require(header.get("solver", 0) in _SOLVERS, "solver", "is unknown")
    return header
