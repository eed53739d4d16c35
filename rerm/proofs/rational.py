"""The closed-form and polyhedral proofs again, in rational arithmetic, with nothing to round.

Floating point only makes suggestions here.
"""

import math
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.proofs.certificate_file import CertificateData
from rerm.proofs.convex_pieces import ConvexPiece, of_centre
from rerm.proofs.polyhedron import Ends, Number, Polyhedron, exact

Vector: TypeAlias = list[Fraction]


def confirm(document: CertificateData) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose verdict holds exactly, and those whose verdict is exactly false."""
    holds, is_false = document.robust.copy(), np.zeros(len(document.y), dtype=bool)
    inside = (document.points == document.X).all(axis=1)
    table = [
        exact(row) for row in np.column_stack([document.weights.coef, document.weights.intercept])
    ]
    margins = {
        own: [
            [a - b for a, b in zip(table[own], other, strict=True)]
            for other in table[:own] + table[own + 1 :]
        ]
        for own in np.unique(document.y).tolist()
    }
    for piece in document.pieces:
        centres, rivals = piece.centres_in(document.X), margins[document.y[piece.owners[0]]]
        for at, row in enumerate(piece.owners):
            if holds[row]:
                holds[row] = all(
                    _least(piece, at, centres[at], rival, margin) > 0
                    for rival, margin in enumerate(rivals)
                )
            elif document.attacked[row] and not inside[row]:
                inside[row] = _contains(piece, at, centres[at], document.points[row])
    for row in np.flatnonzero(document.attacked):
        z = [*exact(document.points[row]), Fraction(1)]
        is_false[row] = min(_dot(margin, z) for margin in margins[document.y[row]]) > 0
        holds[row] = inside[row] and not is_false[row]
    return holds, is_false


def _dot(left: Vector, right: Vector) -> Fraction:
    return sum((a * b for a, b in zip(left, right, strict=True) if a and b), Fraction(0))


def _box(piece: ConvexPiece, at: int, centre: Floats) -> Ends:
    """Return the least and the greatest move of each feature."""
    ends = []
    for sign, steps, edges in zip((-1, 1), piece.steps, piece.edges, strict=True):
        limits = zip(exact(of_centre(steps, at)), exact(edges), exact(centre), strict=True)
        rooms = (
            step if edge == math.inf else min(step, edge - sign * x) for step, edge, x in limits
        )
        ends.append([sign * max(room, 0) for room in rooms])
    return Ends(*ends)


def _is_polyhedral(piece: ConvexPiece) -> bool:
    return piece.constraints is not None and piece.constraints.system.cones.is_linear


def _least(piece: ConvexPiece, at: int, centre: Floats, rival: int, margin: Vector) -> Number:
    """Return a lower bound on the margin around one centre; −∞ if it has none that is rational."""
    c, box = margin[:-1], _box(piece, at, centre)
    if _is_polyhedral(piece):
        assert piece.constraints is not None
        drop = -Polyhedron(piece.constraints, at, box).least(rival, c)
    elif piece.is_opaque or piece.constraints is not None:
        drop = math.inf
    else:
        rooms = [
            -low if a > 0 else high for a, low, high in zip(c, box.lower, box.upper, strict=True)
        ]
        drop = _closed_form(piece, at, rival, [abs(a) for a in c], rooms)
    return -math.inf if drop == math.inf else _dot(margin, [*exact(centre), Fraction(1)]) - drop


def _closed_form(
    piece: ConvexPiece, at: int, rival: int, pulls: Vector, rooms: list[Number]
) -> Number:
    budget = piece.budget
    weights = [Fraction(0)] * len(pulls) if budget is None else exact(budget.weights)
    moving = [(a, room, w) for a, room, w in zip(pulls, rooms, weights, strict=True) if a and room]
    if any(room == math.inf and not w for _, room, w in moving):
        return math.inf
    drop: Number = sum((a * room for a, room, w in moving if not w), Fraction(0))
    if budget is None:
        return drop
    (radius,) = exact(of_centre(budget.radii, at)[None])
    items = [(a / w, room if room == math.inf else room * w) for a, room, w in moving if w]
    if radius == math.inf or budget.p not in (1, 2):
        return math.inf
    if budget.p == 1:  # a fractional knapsack
        for rate, cap in sorted(items, reverse=True):
            drop, radius = drop + rate * min(cap, radius), radius - min(cap, radius)
        return drop
    # Any part of each rate may be paid from the budget; the file's prices suggest how much.
    level, unit = np.abs(of_centre(budget.prices[rival], at))
    with np.errstate(all="ignore"):
        (price,), squares = exact(np.array([level / unit])), Fraction(0)
    for rate, cap in items:
        is_capped = isinstance(price, Fraction) and cap != math.inf and price * cap < rate
        paid = price * cap if is_capped else rate
        drop, squares = drop + (rate - paid) * cap if is_capped else drop, squares + paid * paid
    return drop + radius * _root_above(squares)


def _root_above(square: Number) -> Fraction:
    top, bottom = square.as_integer_ratio()
    return Fraction(math.isqrt(top * bottom << 256) + bool(top), bottom << 128)


def _contains(piece: ConvexPiece, at: int, centre: Floats, z: Floats) -> bool:
    move, box = (
        [a - b for a, b in zip(exact(z), exact(centre), strict=True)],
        _box(piece, at, centre),
    )
    if piece.is_opaque or (z != np.rint(z))[piece.whole].any() or not box.hold(move):
        return False
    if piece.constraints is not None:
        return _is_polyhedral(piece) and Polyhedron(piece.constraints, at, box).contains(move)
    if (budget := piece.budget) is None:
        return True
    (radius,), p = exact(of_centre(budget.radii, at)[None]), int(budget.p)
    if budget.p not in (1, 2):
        return False
    spent = sum(abs(w * step) ** p for w, step in zip(exact(budget.weights), move, strict=True))
    return bool(spent <= radius**p)
