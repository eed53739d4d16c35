"""What the conic constraints of a piece prove: bounds from their duals, and membership."""

from functools import partial
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import extended_product, gamma
from rerm.proofs.boundedness import move_error_past_cutoff, proven_box, with_objective_cutoff
from rerm.proofs.convex_pieces import ConicConstraints, of_centres
from rerm.proofs.duality import dual_bound
from rerm.proofs.feasibility import FeasibilityTest
from rerm.proofs.pairwise_margin import Weights

_MOST_KEPT = 256  # enclosures


@final
class Enclosures:
    """Proves boxes around conic sets, and remembers the latest from one block of rows to the next.

    Parameters
    ----------
    are_shared
        Whether one box may serve many centres. That is far quicker than a box for each, and a
        bound loses only the dual's residual times the extra width.
    """

    def __init__(self, *, are_shared: bool = False) -> None:
        self.are_shared = are_shared
        # Each box is kept with the objects whose ids are in its key, so that those stay theirs.
        self._known: dict[object, tuple[Interval, object, object]] = {}

    def around(
        self,
        conic: ConicConstraints,
        b: Interval,
        box: Interval,
        boundedness: int = -1,
        c: Floats | None = None,
        level: float = 0.0,
    ) -> Interval:
        """Enclose the (δ, u) in `box`; given `c`, only those with ⟨c, δ⟩ <= level."""
        system, features = conic.system, len(box.lower) - len(conic.redundant)
        certificate = conic.boundedness_certificates[boundedness] if boundedness >= 0 else None
        arrays = box.lower, box.upper, b.lower, b.upper, *(() if c is None else (c,))
        key = id(system), id(certificate), level, *(array.tobytes() for array in arrays)
        if key not in self._known:
            if len(self._known) == _MOST_KEPT:
                self._known.clear()
            if c is not None:
                system, b = with_objective_cutoff(system, b, c, features, level)
            self._known[key] = proven_box(system, b, box, certificate), conic.system, certificate
        return self._known[key][0]


@final
class ConicChecker:
    """The constraints around a dense block of centres, within their `limits` on the moves."""

    def __init__(
        self, conic: ConicConstraints, centres: Floats, limits: Floats, enclosures: Enclosures
    ) -> None:
        self._conic, self._centres, self._enclosures = conic, centres, enclosures
        free = np.where(conic.redundant, 0.0, np.inf) + np.zeros((limits.shape[1], 1))
        down, up = (np.hstack([side * (1 + gamma(4)), free]) for side in limits)
        self._box = Interval(-down, up)
        self._are_alike = len(down) == len(conic.b.lower) == 1

    def decrease(self, rival: int, c: Floats, direction_error: Floats) -> tuple[Floats, Floats]:
        """Bound max −⟨c, δ⟩, and how much further a direction within the error can fall."""
        conic, features = self._conic, len(c)
        c = np.append(c, np.zeros(len(conic.redundant)))
        count = max(len(self._box.lower), len(conic.b.lower), conic.duals.shape[1])
        is_cut = np.broadcast_to(conic.objective_cutoff[rival], count)
        index = np.broadcast_to(conic.boundedness_index[rival], count)
        v, past_cutoff = Interval(*np.empty((2, count, len(c)))), np.zeros(count)
        for at in self._groups(2 * index + is_cut):
            box_below = partial(self._enclosure, at, index[at[0]], c if is_cut[at[0]] else None)
            found = box_below(0.0)
            v.lower[at], v.upper[at] = found.lower, found.upper
            if is_cut[at[0]]:
                past_cutoff[at] = move_error_past_cutoff(box_below, direction_error)
        v, y = v & self._box, conic.system.cones.round_into_dual(conic.duals[rival])
        # x itself is always allowed, so no decrease is negative, even that of an empty set.
        decrease = np.maximum(-dual_bound(conic.system, c, y, conic.b, v), 0.0)
        move_error = extended_product(v.magnitude()[:, :features], direction_error).sum(axis=1)
        return decrease, np.where(is_cut, past_cutoff, move_error)

    def passes(
        self, at: Indices, Z: Floats, u: Floats, weights: Weights, *, has_integers: bool
    ) -> Mask:
        """Say whether the points Z of the centres `at` meet the constraints, with these u.

        The tolerance grows with each variable's range on the set, which takes an enclosure for
        each centre. A member's own values are within those ranges, so they are tried first.
        """
        conic, X = self._conic, self._centres[at]

        def test(some: Indices, radii: Floats) -> Mask:
            feasibility = FeasibilityTest(
                conic.system, _take(conic.b, at[some]), X[some], radii, weights
            )
            return feasibility.passes(Z[some], u[some], has_integers=has_integers)

        everyone, passes = np.arange(len(at)), np.zeros(len(at), dtype=bool)
        if self._are_alike or self._enclosures.are_shared:
            radii = self._enclosure(np.arange(len(self._centres))).magnitude()
            with np.errstate(over="ignore"):
                sizes = np.inf if self._are_alike else np.abs(np.hstack([Z - X, u]))
            passes = test(everyone, np.broadcast_to(np.fmin(radii, sizes), (len(at), len(radii))))
        if not self._are_alike and len(left := everyone[~passes]):
            each = [self._enclosure(centre).magnitude() for centre in at[left, None]]
            passes[left] = test(left, np.array(each))
        return np.asarray(passes & (~conic.whole | (u == np.rint(u))).all(axis=1))

    def _groups(self, kinds: Indices) -> list[Indices]:
        """Return the centres that each get one enclosure. Only those of a kind can share it."""
        if self._enclosures.are_shared or self._are_alike:
            return [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
        return list(np.arange(len(kinds))[:, None])

    def _enclosure(
        self, at: Indices, boundedness: int = -1, c: Floats | None = None, level: float = 0.0
    ) -> Interval:
        """Enclose the sets of all the centres `at`, as one with the widest b and the widest box."""
        b, box = _take(self._conic.b, at).hull(), _take(self._box, at).hull()
        return self._enclosures.around(self._conic, b, box, boundedness, c, level)


def _take(values: Interval, at: Indices) -> Interval:
    return Interval(of_centres(values.lower, at), of_centres(values.upper, at))
