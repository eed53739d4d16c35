"""Worst-case margins in rational arithmetic, sharing nothing with the package."""

import itertools
from fractions import Fraction


def rational(values):
    return [Fraction(float(value)) for value in values]


def dot(left, right):
    return sum(a * b for a, b in zip(rational(left), rational(right), strict=True))


def drop_in_box(w, down, up):
    """Return how far ⟨w, z⟩ can fall when feature j may fall by down[j] or rise by up[j]."""
    return sum(abs(c) * (a if c > 0 else b) for c, a, b in zip(rational(w), down, up, strict=True))


def drop_with_l1_budget(w, down, up, scale, radius):
    """The same, with Σ |δ_j| / scale_j <= radius: a fractional knapsack."""
    items = [
        (abs(c) * s, (a if c > 0 else b) / s)
        for c, a, b, s in zip(rational(w), down, up, rational(scale), strict=True)
    ]
    left, drop = Fraction(radius), Fraction(0)
    for rate, cap in sorted(items, reverse=True):
        drop, left = drop + rate * min(cap, left), left - min(cap, left)
    return drop


def drop_in_l2_ball(w, scale, radius):
    """Return a rational within 1e-60 of radius · ‖w ∘ scale‖₂, relatively."""
    square = Fraction(radius) ** 2 * sum(
        (c * s) ** 2 for c, s in zip(rational(w), rational(scale), strict=True)
    )
    root = Fraction(float(square) ** 0.5)
    for _ in range(3):
        root = (root + square / root) / 2
    return root


def drop_in_polytope(w, G, h):
    """Return max −⟨w, δ⟩ over Gδ <= h, by trying every vertex."""
    G, h, w = [rational(row) for row in G], [Fraction(value) for value in h], rational(w)
    drops = []
    for chosen in itertools.combinations(range(len(G)), len(w)):
        vertex = _solve([[*G[i], h[i]] for i in chosen])
        if vertex and all(_inner(row, vertex) <= top for row, top in zip(G, h, strict=True)):
            drops.append(-_inner(w, vertex))
    return max(drops)


def _inner(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


def _solve(rows):
    for column in range(len(rows)):
        pivot = next((i for i in range(column, len(rows)) if rows[i][column]), None)
        if pivot is None:
            return None
        rows[column], rows[pivot] = rows[pivot], rows[column]
        top = rows[column] = [value / rows[column][column] for value in rows[column]]
        for i, row in enumerate(rows):
            if i != column:
                rows[i] = [a - row[column] * b for a, b in zip(row, top, strict=True)]
    return [row[-1] for row in rows]
