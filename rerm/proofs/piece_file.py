"""One piece of a certificate, to and from arrays."""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from rerm.numerics import cones
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.cones import ConeProduct
from rerm.numerics.intervals import Interval
from rerm.proofs.boundedness import MOST_COLUMNS, BoundednessCertificate
from rerm.proofs.convex_pieces import BallProof, ConicConstraints, ConvexPiece
from rerm.proofs.duality import ConicSystem
from rerm.proofs.fields import Fields
from rerm.proofs.redundancy import redundant_auxiliaries

_KINDS = (
    *(cones.Zero, cones.Nonnegative, cones.SecondOrder),
    *(cones.Semidefinite, cones.Exponential, cones.Power),
)


def piece_arrays(piece: ConvexPiece) -> dict[str, Any]:
    arrays = {
        name: getattr(piece, name) for name in ("owners", "steps", "edges", "whole", "is_opaque")
    }
    if piece.centres is not None:
        arrays["centres"] = piece.centres
    if piece.budget is not None:
        arrays |= {f"budget/{name}": value for name, value in asdict(piece.budget).items()}
    if (found := piece.constraints) is not None:
        entries, parts = found.system.A.tocoo(), found.system.cones.parts
        conic = {
            "cones": [(_KINDS.index(type(part)), part.count, part.size) for part in parts],
            "alphas": [getattr(part, "alpha", 0.0) for part in parts],
            **{"rows": entries.row, "columns": entries.col, "values": entries.data},
            **{"b_lower": found.b.lower, "b_upper": found.b.upper},
            "idle": found.redundant,
            **{name: getattr(found, name) for name in ("whole", "auxiliaries", "duals")},
            **{"downhill": found.objective_cutoff, "trap_numbers": found.boundedness_index},
        }
        for number, boundedness in enumerate(found.boundedness_certificates):
            conic |= {f"{number}/{name}": value for name, value in asdict(boundedness).items()}
        arrays |= {f"conic/{name}": value for name, value in conic.items()}
    return {name: np.asarray(value) for name, value in arrays.items()}


def read_piece(fields: Fields, y: Indices, features: int, rivals: int) -> ConvexPiece:
    owners = fields.positions("owners", (None,), 0, len(y))
    fields.require(len(np.unique(y[owners])) == 1, "owners", "are not rows of one class")
    each, budget, constraints = (1, len(owners)), None, None
    steps = fields.numbers("steps", (2, each, features), limits=True)
    fields.require((steps >= 0).all(), "steps", "is negative")
    if "conic/cones" in fields:
        constraints = _read_constraints(fields.under("conic/"), each, features, rivals)
    elif "budget/p" in fields:
        budget = _read_budget(fields.under("budget/"), each, features, rivals)
    return ConvexPiece(
        owners=owners,
        centres=fields.numbers("centres", (len(owners), features)) if "centres" in fields else None,
        steps=steps,
        edges=fields.numbers("edges", (2, features), limits=True),
        whole=fields.flags("whole", (features,)),
        budget=budget,
        constraints=constraints,
        is_opaque=bool(fields.flags("is_opaque", ())),
    )


def _read_budget(fields: Fields, each: tuple[int, int], features: int, rivals: int) -> BallProof:
    weights, radii = (
        fields.numbers("weights", (features,)),
        fields.numbers("radii", (each,), limits=True),
    )
    p = float(fields.numbers("p", ()))
    fields.require(p >= 1, "p", "is below 1")
    fields.require((weights >= 0).all() and (radii >= 0).all(), "weights", "or radii is negative")
    return BallProof(weights, p, radii, fields.numbers("prices", (rivals, each, 2), limits=True))


def _read_constraints(
    fields: Fields, each: tuple[int, int], features: int, rivals: int
) -> ConicConstraints:
    lower = fields.numbers("b_lower", (each, None), limits=True)
    b = Interval(lower, fields.numbers("b_upper", lower.shape, limits=True))
    fields.require((b.lower <= b.upper).all(), "b_lower", "is above b_upper")
    redundant, height = fields.flags("idle", (None,)), lower.shape[1]
    width, values = features + len(redundant), fields.numbers("values", (None,))
    rows, columns = (
        fields.positions(n, values.shape, 0, top)
        for n, top in (("rows", height), ("columns", width))
    )
    A = sparse.csr_array((values, (rows, columns)), shape=(height, width))
    fields.require(A.nnz == len(values) and values.all(), "values", "has zeros or repeated entries")
    duals, boundedness_certificates = (
        fields.numbers("duals", (rivals, each, height)),
        list[BoundednessCertificate](),
    )
    while f"{len(boundedness_certificates)}/loose" in fields:
        boundedness_certificates.append(
            _read_trap(fields.under(f"{len(boundedness_certificates)}/"), width)
        )
    system = ConicSystem(A, _read_cones(fields, height))
    return ConicConstraints(
        system=system,
        b=b,
        # Holding a variable at 0 could shrink the set, so the file's word is not enough.
        redundant=redundant_auxiliaries(system, features, among=redundant),
        whole=fields.flags("whole", redundant.shape),
        auxiliaries=fields.numbers("auxiliaries", (each, len(redundant))),
        duals=duals,
        objective_cutoff=fields.flags("downhill", duals.shape[:2]),
        boundedness_index=fields.positions(
            "trap_numbers", duals.shape[:2], -1, len(boundedness_certificates)
        ),
        boundedness_certificates=tuple(boundedness_certificates),
    )


def _read_cones(fields: Fields, height: int) -> ConeProduct:
    table = fields.positions("cones", (None, 3), 0, max(height, len(_KINDS)) + 1).tolist()
    alphas, kinds = fields.numbers("alphas", (len(table),)), [kind for kind, _, _ in table]
    ordered = kinds[:2] == [0, 1] and kinds == sorted(kinds) and all(1 < k < 6 for k in kinds[2:])
    fields.require(ordered, "cones", "is not in order")
    fields.require(
        sum(count * size for _, count, size in table) == height, "cones", "does not fit b"
    )
    parts: list[cones.Cones] = []
    for (kind, count, size), alpha in zip(table, alphas.tolist(), strict=True):
        order = int(np.sqrt(2 * size))
        allowed = (1, 1, max(size, 1), max(order * (order + 1) // 2, 1), 3, 3)[kind]
        fields.require(size == allowed and (kind < 5 or 0 < alpha < 1), "cones", "has a bad cone")
        parts.append(cones.Power(count, size, alpha) if kind == 5 else _KINDS[kind](count, size))
    return ConeProduct(tuple(parts))


def _read_trap(fields: Fields, width: int) -> BoundednessCertificate:
    def powers_of_two(name: str, length: int | None) -> Floats:
        values = fields.numbers(name, (length,))
        fields.require((np.frexp(values)[0] == 0.5).all(), name, "is not a power of two")
        return values

    loose = fields.flags("loose", (width,))
    fields.require(0 < loose.sum() <= MOST_COLUMNS, "loose", "is empty or too large")
    near, units = fields.flags("near", (2 * width,)), powers_of_two("units", int(loose.sum()))
    return BoundednessCertificate(
        loose, near, units, powers_of_two("factors", None), fields.numbers("y", (None,))
    )
