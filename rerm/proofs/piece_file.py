"""One piece of a certificate, to and from the arrays of the file.

The arrays' names are part of the format, and are spelled out here so that no renaming moves them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from rerm.numerics import cones
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.cones import Exponential, Nonnegative, Power, SecondOrder, Semidefinite, Zero
from rerm.numerics.intervals import Interval
from rerm.proofs.archive_reader import ArchiveReader
from rerm.proofs.boundedness import MOST_COLUMNS, BoundednessCertificate
from rerm.proofs.convex_pieces import BallProof, ConicConstraints, ConvexPiece, Steps
from rerm.proofs.duality import ConicSystem
from rerm.proofs.redundancy import redundant_auxiliaries
from rerm.proofs.separable.piece_file import read_separable, separable_arrays
from rerm.proofs.sparse_rows import read_sparse_rows

_KINDS = (Zero, Nonnegative, SecondOrder, Semidefinite, Exponential, Power)
_SPARSE_STEPS = ("steps/down", "steps/up")


def piece_arrays(piece: ConvexPiece) -> dict[str, Any]:
    arrays: dict[str, Any] = {"owners": piece.owners, "edges": piece.edges}
    arrays |= {"whole": piece.whole, "is_opaque": piece.is_opaque}
    if isinstance(piece.steps, np.ndarray):
        arrays["steps"] = piece.steps
    else:
        for name, side in zip(_SPARSE_STEPS, piece.steps, strict=True):
            arrays |= side.arrays(name)
    if piece.centres is not None:
        arrays["centres"] = piece.centres
    if (ball := piece.ball) is not None:
        arrays |= _under("budget", weights=ball.weights, p=ball.p, radii=ball.radii)
        arrays["budget/prices"] = ball.multipliers
    if (conic := piece.constraints) is not None:
        entries, parts = conic.system.A.tocoo(), conic.system.cones.parts
        arrays |= _under(
            "conic",
            cones=[(_KINDS.index(type(part)), part.count, part.size) for part in parts],
            alphas=[getattr(part, "alpha", 0.0) for part in parts],
            rows=entries.row,
            columns=entries.col,
            values=entries.data,
            b_lower=conic.b.lower,
            b_upper=conic.b.upper,
            idle=conic.redundant,
            whole=conic.whole,
            auxiliaries=conic.auxiliaries,
            duals=conic.duals,
            downhill=conic.objective_cutoff,
            trap_numbers=conic.boundedness_index,
        )
        for number, proof in enumerate(conic.boundedness_certificates):
            at = f"conic/{number}"
            arrays |= _under(at, loose=proof.variables, near=proof.used_bounds)
            arrays |= _under(at, units=proof.column_scales, factors=proof.cone_scales, y=proof.y)
    if piece.separable is not None:
        arrays |= _under("separable", **separable_arrays(piece.separable))
    for number, part in enumerate(piece.restatements):
        arrays |= _under(f"restated/{number}", **piece_arrays(part))
    return {name: np.asarray(value) for name, value in arrays.items()}


def _under(prefix: str, **arrays: Any) -> dict[str, Any]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def read_piece(file: ArchiveReader, y: Indices, features: int, rivals: int) -> ConvexPiece:
    piece = _read_convex(file, y, features, rivals)
    if file.version < 2 or "separable/kinds" not in file or piece.constraints or piece.ball:
        return piece
    separable = read_separable(file.under("separable/"), (1, len(piece.owners)), features, rivals)
    parts: list[ConvexPiece] = []
    while "owners" in (restated := file.under(f"restated/{len(parts)}/")):
        parts.append(part := _read_convex(restated, y[piece.owners], features, rivals))
        restated.require(part.centres is None, "centres", "is not part of the format")
        restated.require((np.diff(part.owners) > 0).all(), "owners", "is not in order")
    return replace(piece, separable=separable, restatements=tuple(parts))


def _read_convex(file: ArchiveReader, y: Indices, features: int, rivals: int) -> ConvexPiece:
    rows = file.positions("owners", (None,), 0, len(y))
    file.require(len(np.unique(y[rows])) == 1, "owners", "are not rows of one class")
    each, ball, constraints = (1, len(rows)), None, None  # the lengths of an axis over centres
    steps = _read_steps(file, each, features)
    if "conic/cones" in file:
        constraints = _read_constraints(file.under("conic/"), each, features, rivals)
    elif "budget/p" in file:
        ball = _read_ball(file.under("budget/"), each, features, rivals)
    centres = file.numbers("centres", (len(rows), features)) if "centres" in file else None
    edges = file.numbers("edges", (2, features), infinite=True)
    whole, is_opaque = file.flags("whole", (features,)), bool(file.flags("is_opaque", ()))
    return ConvexPiece(rows, centres, steps, edges, whole, ball, constraints, is_opaque)


def _read_steps(file: ArchiveReader, each: tuple[int, int], features: int) -> Steps:
    if file.version < 2 or "steps" in file:
        steps = file.numbers("steps", (2, each, features), infinite=True)
        file.require((steps >= 0).all(), "steps", "is negative")
        return steps
    sides = [read_sparse_rows(file.under(f"{name}/"), each[1], features) for name in _SPARSE_STEPS]
    values = (part.data for side in sides for part in (side.entries, side.templates))
    file.require(all((part >= 0).all() for part in values), "steps", "is negative")
    return tuple(sides)


def _read_ball(file: ArchiveReader, each: tuple[int, int], features: int, rivals: int) -> BallProof:
    weights = file.numbers("weights", (features,))
    radii, p = file.numbers("radii", (each,), infinite=True), float(file.numbers("p", ()))
    file.require(p >= 1, "p", "is below 1")
    file.require((weights >= 0).all() and (radii >= 0).all(), "weights", "or radii is negative")
    return BallProof(weights, p, radii, file.numbers("prices", (rivals, each, 2), infinite=True))


def _read_constraints(
    file: ArchiveReader, each: tuple[int, int], features: int, rivals: int
) -> ConicConstraints:
    lower = file.numbers("b_lower", (each, None), infinite=True)
    b = Interval(lower, file.numbers("b_upper", lower.shape, infinite=True))
    file.require((b.lower <= b.upper).all(), "b_lower", "is above b_upper")
    redundant, height = file.flags("idle", (None,)), lower.shape[1]
    width, values = features + len(redundant), file.numbers("values", (None,))
    rows = file.positions("rows", values.shape, 0, height)
    columns = file.positions("columns", values.shape, 0, width)
    A = sparse.csr_array((values, (rows, columns)), shape=(height, width))
    file.require(A.nnz == len(values) and values.all(), "values", "has zeros or repeated entries")
    duals = file.numbers("duals", (rivals, each, height))
    proofs: list[BoundednessCertificate] = []
    while f"{len(proofs)}/loose" in file:
        proofs.append(_read_boundedness(file.under(f"{len(proofs)}/"), width))
    system = ConicSystem(A, _read_cones(file, height))
    return ConicConstraints(
        system=system,
        b=b,
        # Holding a variable at 0 could shrink the set, so the file's word is not enough.
        redundant=redundant_auxiliaries(system, features, among=redundant),
        whole=file.flags("whole", redundant.shape),
        auxiliaries=file.numbers("auxiliaries", (each, len(redundant))),
        duals=duals,
        objective_cutoff=file.flags("downhill", duals.shape[:2]),
        boundedness_index=file.positions("trap_numbers", duals.shape[:2], -1, len(proofs)),
        boundedness_certificates=tuple(proofs),
    )


def _read_cones(file: ArchiveReader, height: int) -> cones.ConeProduct:
    table = file.positions("cones", (None, 3), 0, max(height, len(_KINDS)) + 1).tolist()
    alphas, kinds = file.numbers("alphas", (len(table),)), [kind for kind, _, _ in table]
    ordered = kinds[:2] == [0, 1] and kinds == sorted(kinds) and all(1 < k < 6 for k in kinds[2:])
    file.require(ordered, "cones", "is not in order")
    file.require(sum(count * size for _, count, size in table) == height, "cones", "does not fit b")
    parts: list[cones.Cones] = []
    for (kind, count, size), alpha in zip(table, alphas.tolist(), strict=True):
        order = int(np.sqrt(2 * size))
        allowed = (1, 1, max(size, 1), max(order * (order + 1) // 2, 1), 3, 3)[kind]
        file.require(size == allowed and (kind < 5 or 0 < alpha < 1), "cones", "has a bad cone")
        parts.append(Power(count, size, alpha) if kind == 5 else _KINDS[kind](count, size))
    return cones.ConeProduct(tuple(parts))


def _read_boundedness(file: ArchiveReader, width: int) -> BoundednessCertificate:
    def powers_of_two(name: str, length: int | None) -> Floats:
        values = file.numbers(name, (length,))
        file.require((np.frexp(values)[0] == 0.5).all(), name, "is not a power of two")
        return values

    variables = file.flags("loose", (width,))
    file.require(0 < variables.sum() <= MOST_COLUMNS, "loose", "is empty or too large")
    used_bounds = file.flags("near", (2 * width,))
    scales = powers_of_two("units", int(variables.sum())), powers_of_two("factors", None)
    return BoundednessCertificate(variables, used_bounds, *scales, file.numbers("y", (None,)))
