"""The closed-form, polyhedral and separable proofs again, in rational arithmetic.

They share no arithmetic with `box_ball` and `duality` on purpose, so that a fault there is caught.
The multipliers in the file are only suggestions.
"""

import math
from fractions import Fraction
from itertools import combinations
from typing import TypeAlias

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.proofs.certificate_blocks import blocks_of
from rerm.proofs.certificate_file import CertificateData
from rerm.proofs.convex_pieces import BallProof, ConvexPiece, of_centre
from rerm.proofs.exact_numbers import ExactBox, Number, exact, root_above
from rerm.proofs.pairwise_margin import Weights
from rerm.proofs.polyhedron import Polyhedron
from rerm.proofs.separable.rational import ExactSets
from rerm.proofs.voting import FIRST

Vector: TypeAlias = list[Fraction]


def recheck_exactly(document: CertificateData) -> tuple[Mask, Mask]:
    """Return the rows whose verdict holds exactly, and those whose verdict is exactly false."""
    weights = document.weights
    scores = list(map(exact, np.column_stack([weights.coef, weights.intercept])))
    margins = {
        own: [
            _difference(*(scores[row] for row in weights.rows_of(own, rival)))
            for rival in weights.rivals_of(own)
        ]
        for own in np.unique(document.y).tolist()
    }
    blocks = blocks_of(document)
    holds, is_false = np.hstack([_recheck(block.data, margins, scores) for block in blocks])
    return holds, is_false


def _recheck(
    document: CertificateData, margins: dict[int, list[Vector]], scores: list[Vector]
) -> tuple[Mask, Mask]:
    """Recheck a dense block, given each class's margins over its rivals, and the model's rows."""
    holds, is_false = document.robust.copy(), np.zeros(len(document.y), dtype=bool)
    inside = (document.points == document.X).all(axis=1)
    for piece in document.pieces:
        if (curves := document.weights.feature_map) and len(curves.moving_sources(piece.steps)):
            holds[piece.owners] = False  # a curve has no rational bound
            continue
        centres, rivals = piece.centres_in(document.X), margins[document.y[piece.owners[0]]]
        sets = piece.separable and ExactSets(piece.separable, piece.steps)
        for at, row in enumerate(piece.owners):
            if holds[row]:
                bounds = (_least(piece, sets, at, centres[at], k, m) for k, m in enumerate(rivals))
                holds[row] = all(bound > 0 for bound in bounds)
            elif document.attacked[row] and not inside[row]:
                inside[row] = _contains(piece, sets, at, centres[at], document.points[row])
    for row in np.flatnonzero(document.attacked):
        z, own = document.points[row], document.y[row]
        if document.weights.voting is None:
            is_false[row] = min(_value(margin, z) for margin in margins[own]) > 0
        else:
            is_false[row] = _elected(document.weights, [_value(d, z) for d in scores[1:]]) == own
        holds[row] = inside[row] and not is_false[row]
    return holds, is_false


def _elected(weights: Weights, duels: Vector) -> int:
    """Return the class with the most votes. A duel with the score 0 goes as in scikit-learn."""
    classes, by_order = range(weights.class_count), weights.voting == FIRST
    votes, confidences = [0 for _ in classes], [Fraction(0) for _ in classes]
    for (first, second), score in zip(combinations(classes, 2), duels, strict=True):
        votes[first if score > 0 or (score == 0 and not by_order) else second] += 1
        confidences[first] += score
        confidences[second] -= score
    return max(classes, key=lambda k: (votes[k], 0 if by_order else confidences[k], -k))


def _difference(left: Vector, right: Vector) -> Vector:
    return [a - b for a, b in zip(left, right, strict=True)]


def _value(margin: Vector, z: Floats) -> Fraction:
    """Evaluate a margin, whose last entry is its constant term, at a point."""
    return sum((a * b for a, b in zip(margin[:-1], exact(z), strict=True) if a and b), margin[-1])


def _box(piece: ConvexPiece, at: int, centre: Floats) -> ExactBox:
    """Return the least and the greatest move of each feature."""
    ends = []
    for sign, steps, edges in zip((-1, 1), piece.steps, piece.edges, strict=True):
        each = zip(exact(of_centre(steps, at)), exact(edges), exact(centre), strict=True)
        moves = (step if edge == math.inf else min(step, edge - sign * x) for step, edge, x in each)
        ends.append([sign * max(move, 0) for move in moves])
    return ExactBox(*ends)


def _least(
    piece: ConvexPiece, sets: ExactSets | None, at: int, centre: Floats, rival: int, margin: Vector
) -> Number:
    """Return a lower bound on the margin around one centre; −∞ if it has none that is rational."""
    c, box, conic = margin[:-1], _box(piece, at, centre), piece.constraints
    if sets is not None and not piece.is_opaque:
        decrease = -sets.least(at, rival, c, box)
    elif conic is not None and conic.system.cones.is_linear:
        decrease = -Polyhedron(conic, at, box).least(rival, c)
    elif piece.is_opaque or conic is not None:
        decrease = math.inf
    else:
        limits = [-box.lower[j] if a > 0 else box.upper[j] for j, a in enumerate(c)]
        decrease = _support(piece.ball, at, rival, [abs(a) for a in c], limits)
    restated = [
        _least(part, None, int(own), centre, rival, margin)
        for part in piece.restatements
        for own in np.flatnonzero(part.owners == at)
    ]
    return max(
        [-math.inf if decrease == math.inf else _value(margin, centre) - decrease, *restated]
    )


def _support(
    ball: BallProof | None, at: int, rival: int, abs_c: Vector, limits: list[Number]
) -> Number:
    """Bound max ⟨|c|, t⟩ over 0 <= t <= limits and within the ball, if that is ℓ1 or ℓ2."""
    weights = [Fraction(0)] * len(abs_c) if ball is None else exact(ball.weights)
    moving = [(a, t, w) for a, t, w in zip(abs_c, limits, weights, strict=True) if a and t]
    if any(t == math.inf and not w for _, t, w in moving):
        return math.inf
    total: Number = sum((a * t for a, t, w in moving if not w), Fraction(0))
    if ball is None:
        return total
    (radius,) = exact(of_centre(ball.radii, at)[None])
    items = [(a / w, t if t == math.inf else t * w) for a, t, w in moving if w]
    if radius == math.inf or ball.p not in (1, 2):
        return math.inf
    if ball.p == 1:  # a fractional knapsack
        for rate, cap in sorted(items, reverse=True):
            total, radius = total + rate * min(cap, radius), radius - min(cap, radius)
        return total
    # Any part of a rate may be bounded by Hölder's inequality, and the rest by its cap.
    level, scale = np.abs(of_centre(ball.multipliers[rival], at))
    with np.errstate(all="ignore"):
        (ratio,), squares = exact(np.array([level / scale])), Fraction(0)
    for rate, cap in items:
        part = rate
        if isinstance(ratio, Fraction) and cap != math.inf and ratio * cap < rate:
            part = ratio * cap
            total += (rate - part) * cap
        squares += part * part
    return total + radius * root_above(squares)


def _contains(
    piece: ConvexPiece, sets: ExactSets | None, at: int, centre: Floats, z: Floats
) -> bool:
    move, box = _difference(exact(z), exact(centre)), _box(piece, at, centre)
    if piece.is_opaque or (z != np.rint(z))[piece.whole].any() or not box.contains(move):
        return False
    if sets is not None:
        return sets.contains(at, move)
    if (conic := piece.constraints) is not None:
        return conic.system.cones.is_linear and Polyhedron(conic, at, box).contains(move)
    if (ball := piece.ball) is None:
        return True
    if ball.p not in (1, 2):
        return False
    (radius,), p = exact(of_centre(ball.radii, at)[None]), int(ball.p)
    total = sum(abs(w * step) ** p for w, step in zip(exact(ball.weights), move, strict=True))
    return bool(total <= radius**p)
