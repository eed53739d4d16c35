"""The certificate file: one NPZ archive, which docs/certificates.md describes."""

import json
import os
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from rerm.errors import FormatError, InputError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.proofs.archive_reader import ArchiveReader
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.pairwise_margin import Weights
from rerm.proofs.piece_file import piece_arrays, read_piece
from rerm.runtime.files import atomic_write
from rerm.runtime.npz import MOST_UNPACKED_BYTES, open_npz

FORMAT, VERSION = "rerm-certificate", 1
_MOST_DEFLATED = 2**24  # nonzero numbers; compressing more takes longer than it is worth
_DESCRIPTIONS = ("classes", "feature_names", "threat", "solver")
_SOLVERS = (None, "clarabel", "ecos", "scs", "highs")
_PER_ROW = ("robust", "attacked", "checked", "lower", "upper")
_WEIGHTS = ("coef", "intercept", "coef_size", "intercept_size")


@final
@dataclass(frozen=True, kw_only=True)
class CertificateData:
    """Everything in a certificate file. `y` holds positions among the classes."""

    weights: Weights
    classes: list[Any] | None
    feature_names: list[Any] | None
    threat: str  # for people to read
    solver: str | None
    X: Floats
    y: Indices
    pieces: tuple[ConvexPiece, ...]
    points: Floats
    robust: Mask
    attacked: Mask
    checked: Mask
    lower: Floats
    upper: Floats


def file_contents(document: CertificateData) -> dict[str, Any]:
    """Return the file's arrays by name, and its header as a dict. Pickles hold the same."""
    weights = document.weights
    header = {
        "format": FORMAT,
        "version": VERSION,
        **{name: getattr(document, name) for name in _DESCRIPTIONS},
        "precision": weights.precision.name,
        "roundings": weights.roundings,
        "weight_rows": weights.weight_rows,
        "pieces": len(document.pieces),
    }
    arrays: dict[str, Any] = {"header": header}
    arrays |= {name: getattr(weights, name) for name in _WEIGHTS}
    arrays |= {name: getattr(document, name) for name in ("X", "y", "points", *_PER_ROW)}
    for number, piece in enumerate(document.pieces):
        arrays |= {f"{number}/{name}": array for name, array in piece_arrays(piece).items()}
    return arrays


def write_certificate(contents: dict[str, Any], path: str | os.PathLike[str]) -> None:
    arrays = {**contents, "header": np.array(json.dumps(contents["header"]))}
    require_within_limit(sum(array.nbytes for array in arrays.values()))
    with atomic_write(path) as file:
        is_large = sum(map(np.count_nonzero, (arrays["X"], arrays["points"]))) > _MOST_DEFLATED
        (np.savez if is_large else np.savez_compressed)(file, **arrays)


def require_within_limit(size: int) -> None:
    """Refuse to write a file of this many bytes if it could not be read back."""
    if size > 0.99 * MOST_UNPACKED_BYTES:
        raise InputError(
            f"The certificate would take at least {size / 2**30:,.1f} GiB, and the limit is "
            f"{MOST_UNPACKED_BYTES // 2**30} GiB. Certify the rows in several parts."
        )


def read_certificate(path: str | os.PathLike[str]) -> CertificateData:
    """Read a file that anyone may have written. What is returned is well formed, not yet true."""
    with open_npz(path) as arrays:
        file = ArchiveReader(arrays, str(path))
        header = _read_header(file, path)
        _require_matching_shapes(file)
        document = _read_arrays(file, header)
        file.require_all_read()
        return document


def _require_matching_shapes(file: ArchiveReader) -> None:
    """A small file can unpack to gigabytes, so the shapes are compared before anything is read."""
    rows, features = file.shape("X", (None, None))
    classes, _ = file.shape("coef", (None, features))
    file.shape("coef_size", (classes, features))
    file.shape("points", (rows, features))
    for name in ("intercept", "intercept_size"):
        file.shape(name, (classes,))
    for name in ("y", *_PER_ROW):
        file.shape(name, (rows,))


def _read_arrays(file: ArchiveReader, header: dict[str, Any]) -> CertificateData:
    X = file.numbers("X", (None, None))
    coef = file.numbers("coef", (None, X.shape[1]))
    file.require(X.size > 0 and len(coef) >= 2, "X", "and coef must not be empty")
    intercept = file.numbers("intercept", coef.shape[:1])
    coef_size, intercept_size = (
        np.maximum(file.numbers(name, terms.shape, infinite=True), np.abs(terms))
        for name, terms in (("coef_size", coef), ("intercept_size", intercept))
    )
    weight_rows, precision = header["weight_rows"], np.dtype(header["precision"])
    is_padded = weight_rows == 1 and len(coef) == 2 and not (coef[0].any() or intercept[0])
    file.require(is_padded or weight_rows == len(coef), "coef", "does not fit weight_rows")
    for name, count in (("classes", len(coef)), ("feature_names", X.shape[1])):
        file.require(header[name] is None or len(header[name]) == count, name, "has a wrong length")
    y = file.positions("y", X.shape[:1], 0, len(coef))
    pieces = tuple(
        read_piece(file.under(f"{number}/"), y, X.shape[1], len(coef) - 1)
        for number in range(header["pieces"])
    )
    covered = np.zeros(len(X), dtype=bool)
    for piece in pieces:
        covered[piece.owners] = True
    file.require(covered.all(), "pieces", f"leave row {covered.argmin()} without a set")
    return CertificateData(
        weights=Weights(
            coef, intercept, coef_size, intercept_size, header["roundings"], precision, weight_rows
        ),
        **{name: header[name] for name in _DESCRIPTIONS},
        robust=file.flags("robust", y.shape),
        attacked=file.flags("attacked", y.shape),
        checked=file.flags("checked", y.shape),
        lower=file.numbers("lower", y.shape, infinite=True),
        upper=file.numbers("upper", y.shape, infinite=True),
        X=X,
        y=y,
        pieces=pieces,
        points=file.numbers("points", X.shape),
    )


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
    file.require(type(version) is int and version == VERSION, "version", "is not a count")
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
