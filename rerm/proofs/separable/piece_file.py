"""The separable part of a certificate's piece, to and from the arrays of the file.

Compiled code does not check its indices, so nothing reaches it that was not checked here.
"""

from typing import Any

import numpy as np

from rerm.numerics.arrays import Indices
from rerm.proofs.archive_reader import ArchiveReader
from rerm.proofs.separable.form import (
    DIVERGENCES,
    LEAF,
    LINEAR,
    MOST_COUPLING,
    NONZERO,
    Knots,
    Numbers,
    SeparableConstraints,
    Terms,
    Trees,
)

_MOST_TERMS_ON_ONE = 2**12  # variable; its table takes time in proportion to their square


def separable_arrays(part: SeparableConstraints) -> dict[str, Any]:
    """Name the arrays. Those in a folder are proofs or error bounds; the rest are the set."""
    terms, numbers, trees = part.terms, part.numbers, Trees.joined(part.trees)
    knots = {
        f"proof/knots/{rival}/{name}": values
        for rival, own in enumerate(part.knots)
        for name, values in (("features", _narrow(own.features)), ("values", own.values))
    }
    return knots | {
        "variables": _narrow(terms.variables()),
        "sums": _narrow(terms.sums),
        "kinds": _narrow(terms.kinds),
        "sides": _narrow(terms.sides),
        "is_equality": terms.is_equality,
        "whole": terms.whole,
        "coupling": terms.coupling,
        "shared": numbers.shared[0],
        "varying": _narrow(numbers.varying),
        "by_row": numbers.by_row[:, 0],
        "errors/shared": numbers.shared[1],
        "errors/by_row": numbers.by_row[:, 1],
        "proof/auxiliaries": part.auxiliaries,
        "proof/trees": [len(each.sizes) for each in part.trees],
        "proof/sizes": _narrow(trees.sizes),
        "proof/variables": _narrow(trees.variables),
        "proof/splits": trees.splits,
        "proof/is_upper_first": trees.is_upper_first,
        "proof/multipliers": trees.multipliers,
    }


def _narrow(values: Indices) -> Indices:
    return values.astype(np.min_scalar_type(-1 - int(values.max(initial=0))))


def read_separable(
    file: ArchiveReader, each: tuple[int, int], features: int, rivals: int
) -> SeparableConstraints:
    """`each` holds the lengths that an axis over the centres may have."""
    terms, proof = _read_terms(file, features), file.under("proof/")
    auxiliaries = proof.numbers("auxiliaries", (each, len(terms.whole) - features))
    numbers, trees = _read_numbers(file, terms, each), _read_trees(proof, terms, each, rivals)
    folders = [proof.under(f"knots/{rival}/") for rival in range(rivals)]
    knots = tuple(_read_knots(own, features) for own in folders) if "values" in folders[0] else ()
    return SeparableConstraints(terms, numbers, auxiliaries, trees, knots)


def _read_knots(file: ArchiveReader, features: int) -> Knots:
    values = file.numbers("values", (None,))
    return Knots(file.positions("features", values.shape, 0, features), values)


def _read_terms(file: ArchiveReader, features: int) -> Terms:
    whole, is_equality = file.flags("whole", (None,)), file.flags("is_equality", (None,))
    file.require(len(whole) >= features, "whole", "is shorter than a row")
    coupling = int(file.positions("coupling", (), 0, min(len(is_equality), MOST_COUPLING + 1)))
    variables = file.positions("variables", (None,), 0, len(whole))
    file.require((np.diff(variables) >= 0).all(), "variables", "is not in order")
    starts = np.searchsorted(variables, np.arange(len(whole) + 1))
    file.require(np.diff(starts).max() <= _MOST_TERMS_ON_ONE, "variables", "has one too often")
    # The objective comes from the model, so no term may belong to sum 0.
    sums = file.positions("sums", variables.shape, 1, len(is_equality))
    kinds = file.positions("kinds", variables.shape, LINEAR, NONZERO + 1)
    sides = file.positions("sides", variables.shape, -1, 2)
    is_divergence = np.isin(kinds, DIVERGENCES)
    file.require(
        (kinds[is_equality[sums]] == LINEAR).all(), "kinds", "is not linear in an equality"
    )
    file.require(not sides[is_divergence | (kinds == LINEAR)].any(), "sides", "does not fit kinds")
    file.require(np.diff(variables[is_divergence]).all(), "kinds", "has two divergences of one")
    return Terms(starts, sums, kinds, sides, is_equality, whole, coupling)


def _read_numbers(file: ArchiveReader, terms: Terms, each: tuple[int, int]) -> Numbers:
    count = 3 * len(terms.sums) + len(terms.is_equality)
    varying = file.positions("varying", (None,), 0, count)
    file.require((np.diff(varying) > 0).all(), "varying", "is not in order")
    found = []
    for name, shape in (("shared", (count,)), ("by_row", (each, len(varying)))):
        values = file.numbers(name, shape, infinite=True)
        errors = file.numbers(f"errors/{name}", values.shape, infinite=True)
        file.require((errors >= 0).all(), f"errors/{name}", "is negative")
        found.append(np.stack([values, errors], axis=-2))
    return Numbers(found[0], varying, found[1])


def _read_trees(
    file: ArchiveReader, terms: Terms, each: tuple[int, int], rivals: int
) -> tuple[Trees, ...]:
    counts = file.positions("trees", (rivals,), 1, max(each) + 1)
    file.require(np.isin(counts, each).all(), "trees", "is not one for each row, or one for all")
    variables = file.positions("variables", (None,), LEAF, len(terms.whole))
    sizes = file.positions("sizes", (int(counts.sum()),), 0, len(variables) + 1)
    file.require(sizes.sum() == len(variables), "sizes", "does not add up to the nodes")
    owners = np.repeat(np.arange(len(sizes)), sizes)
    leaves = np.bincount(owners[variables == LEAF], minlength=len(sizes))
    is_full = (2 * leaves - 1 == sizes) | (sizes == 0)
    file.require(is_full.all(), "variables", "has a tree with too few leaves, or too many")
    splits = file.numbers("splits", (len(variables) - int(leaves.sum()),))
    multipliers = file.numbers("multipliers", (int(leaves.sum()), terms.coupling))
    trees = Trees(sizes, variables, splits, file.flags("is_upper_first", splits.shape), multipliers)
    return tuple(map(trees.take, np.split(np.arange(len(sizes)), np.cumsum(counts)[:-1])))
