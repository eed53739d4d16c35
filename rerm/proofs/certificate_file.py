"""The certificate file: one NPZ archive, which docs/certificates.md describes."""

import json
import os
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from rerm.errors import FormatError, InputError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.fields import Fields
from rerm.proofs.pairwise_margin import Weights
from rerm.proofs.piece_file import piece_arrays, read_piece
from rerm.runtime.files import MOST_UNPACKED_BYTES, atomic_write, open_npz

FORMAT, VERSION = "rerm-certificate", 1
_MOST_DEFLATED = 2**24  # nonzero numbers; compressing more takes longer than it is worth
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
        **{
            name: getattr(document, name)
            for name in ("classes", "feature_names", "threat", "solver")
        },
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
        is_dear = sum(map(np.count_nonzero, (arrays["X"], arrays["points"]))) > _MOST_DEFLATED
        (np.savez if is_dear else np.savez_compressed)(file, **arrays)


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
        fields = Fields(arrays, str(path))
        header = _read_header(fields, path)
        _require_matching_shapes(fields)
        return _read_arrays(fields, header)


def _require_matching_shapes(fields: Fields) -> None:
    """A small file can unpack to gigabytes, so the shapes are compared before anything is read."""
    rows, features = fields.shape("X", (None, None))
    classes, _ = fields.shape("coef", (None, features))
    fields.shape("coef_size", (classes, features))
    fields.shape("points", (rows, features))
    for name in ("intercept", "intercept_size"):
        fields.shape(name, (classes,))
    for name in ("y", *_PER_ROW):
        fields.shape(name, (rows,))


def _read_arrays(fields: Fields, header: dict[str, Any]) -> CertificateData:
    X = fields.numbers("X", (None, None))
    coef = fields.numbers("coef", (None, X.shape[1]))
    fields.require(X.size > 0 and len(coef) >= 2, "X", "and coef must not be empty")
    weights = Weights(
        coef=coef,
        intercept=(intercept := fields.numbers("intercept", coef.shape[:1])),
        coef_size=np.maximum(fields.numbers("coef_size", coef.shape, limits=True), np.abs(coef)),
        intercept_size=np.maximum(
            fields.numbers("intercept_size", intercept.shape, limits=True), np.abs(intercept)
        ),
        roundings=header["roundings"],
        precision=np.dtype(header["precision"]),
        weight_rows=header["weight_rows"],
    )
    shared = weights.weight_rows == 1 and len(coef) == 2 and not (coef[0].any() or intercept[0])
    fields.require(shared or weights.weight_rows == len(coef), "coef", "does not fit weight_rows")
    for name, count in (("classes", len(coef)), ("feature_names", X.shape[1])):
        fields.require(
            header[name] is None or len(header[name]) == count, name, "has a wrong length"
        )
    y = fields.positions("y", X.shape[:1], 0, len(coef))
    pieces = tuple(
        read_piece(fields.under(f"{number}/"), y, X.shape[1], len(coef) - 1)
        for number in range(header["pieces"])
    )
    covered = np.zeros(len(X), dtype=bool)
    for piece in pieces:
        covered[piece.owners] = True
    fields.require(covered.all(), "pieces", f"leave row {covered.argmin()} without a set")
    document = CertificateData(
        weights=weights,
        **{name: header[name] for name in ("classes", "feature_names", "threat", "solver")},
        robust=fields.flags("robust", y.shape),
        attacked=fields.flags("attacked", y.shape),
        checked=fields.flags("checked", y.shape),
        lower=fields.numbers("lower", y.shape, limits=True),
        upper=fields.numbers("upper", y.shape, limits=True),
        X=X,
        y=y,
        pieces=pieces,
        points=fields.numbers("points", X.shape),
    )
    fields.require_all_read()
    return document


def _read_header(fields: Fields, path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        header = json.loads(fields.text("header"))
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise FormatError(f"{path} is not a certificate. Pass a file from `Certificate.save`.")
    if type(version := header.get("version")) is int and version > VERSION:
        raise FormatError(
            f"{path} has format version {version}, and this rerm reads up to {VERSION}. "
            "Upgrade rerm."
        )
    for name in ("version", "roundings", "weight_rows", "pieces"):
        is_count = type(header.get(name)) is int and 0 <= header[name] < 2**40
        fields.require(
            is_count and (name != "version" or version == VERSION), name, "is not a count"
        )
    for name in ("classes", "feature_names"):
        labels = header.get(name, 0)
        plain = isinstance(labels, list) and all(isinstance(v, str | int | float) for v in labels)
        fields.require(labels is None or plain, name, "is not a list of labels")
    classes = header["classes"] or ()
    fields.require(len(set(classes)) == len(classes), "classes", "has one class twice")
    fields.require(
        header.get("precision") in ("float16", "float32", "float64"), "precision", "is unknown"
    )
    fields.require(isinstance(header.get("threat"), str), "threat", "is not text")
    fields.require(
        header.get("solver", 0) in (None, "clarabel", "ecos", "scs", "highs"),
        "solver",
        "is unknown",
    )
    return header
