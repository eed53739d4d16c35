"""Making a declaration's constraints fewer, while they say exactly the same."""

import numpy as np

from rerm.numerics.arrays import Mask
from rerm.oracles.canonical.affine import AffineForm
from rerm.oracles.canonical.separable.auxiliaries import Constraints
from rerm.oracles.canonical.separable.sums import TermList
from rerm.proofs.separable.form import DIVERGENCES, LINEAR, MOST_COUPLING


def without_frozen(constraints: Constraints, frozen: Mask) -> Constraints:
    """Drop the terms that are 0 on every row, since they are 0 at δⱼ = 0 and δⱼ cannot change.

    A weight that depends on x may be undefined on some row, so its term stays.
    """
    terms = constraints.terms
    is_void = np.isin(terms.variables, np.flatnonzero(frozen)) & terms.centres.is_exactly(0)
    is_void &= np.isfinite(terms.weights.value) & ~np.isin(terms.kinds, DIVERGENCES)
    return constraints._replace(terms=terms[~is_void])


def with_equalities_joined(
    constraints: Constraints, fixed: AffineForm
) -> tuple[Constraints, list[int]]:
    """Make one equality of two opposite inequalities. Also return the entries of all such pairs.

    `fixed` holds the limits, negated, as forms in x.
    """
    terms, limits, is_equality = constraints
    pairs = _opposite_pairs(terms, is_equality, fixed)
    if not pairs:
        return constraints, []
    kept, spare = np.transpose(pairs)
    is_equality, sources = is_equality.copy(), np.arange(len(is_equality))
    is_equality[kept], sources[spare] = True, 0  # the objective's limit, which is 0
    joined = Constraints(terms[~np.isin(terms.entries, spare)], limits[sources], is_equality)
    return joined, [*kept, *spare]


def _opposite_pairs(terms: TermList, is_equality: Mask, fixed: AffineForm) -> list[tuple[int, int]]:
    """Find the equalities that are written as two inequalities. No rounded point meets those."""
    count = len(is_equality)
    is_odd = (terms.kinds != LINEAR) | terms.weights.varies
    is_plain = np.bincount(terms.entries, is_odd, count) == 0
    is_coupling = np.bincount(terms.entries, minlength=count) > 1
    candidates = np.flatnonzero(is_plain & is_coupling & ~is_equality)
    waiting: dict[bytes, list[int]] = {}
    pairs = []
    for entry in candidates.tolist() if len(candidates) <= 2 * MOST_COUPLING else ():
        own = np.flatnonzero(terms.entries == entry)
        own = own[np.argsort(terms.variables[own])]
        variables, weights = terms.variables[own].tobytes(), terms.weights.value[own]
        for other in waiting.get(variables + (-weights).tobytes(), []):
            total = fixed.take(np.array(entry)) + fixed.take(np.array(other))
            if not (total.varies() | (total.constant != 0)).any():
                # The one whose limit is less sure stands for both.
                is_surer = fixed.error[entry] <= fixed.error[other]
                pairs.append((other, entry) if is_surer else (entry, other))
                break
        waiting.setdefault(variables + weights.tobytes(), []).append(entry)
    return pairs
