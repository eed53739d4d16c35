"""Checking the trees of a certificate: that the leaves cover the set, and what each one proves.

The two children of a branch share out all of their parent's domain. So the leaves cover the set
exactly when the nodes form a whole binary tree, and then the minimum is at least their least bound.
"""

import math

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.proofs.separable.bound import lagrangian_bound
from rerm.proofs.separable.form import LEAF, Terms, Trees
from rerm.proofs.separable.pieces import Pieces
from rerm.proofs.separable.problem import Problem, Rows, load_row, move_error
from rerm.runtime.compiler import compiled_as_written, subroutine_as_written


@subroutine_as_written
def _restrict(domains: Floats, j: int, split: float, is_upper: bool, is_whole: bool) -> None:
    """Keep the floats of domain j that are above `split`, or those that are not."""
    if is_upper:
        low = np.nextafter(split, math.inf)
        domains[0, j] = max(domains[0, j], np.ceil(low) if is_whole else low)
    else:
        domains[1, j] = min(domains[1, j], np.floor(split) if is_whole else split)


@compiled_as_written
def tree_bounds(
    terms: Terms, rows: Rows, problem: Problem, pieces: Pieces, trees: Trees, found: Floats
) -> None:
    """Put in `found` a bound on ⟨c, δ⟩ for each row (row 0), and its `move_error` (row 1).

    `trees` has one tree for each row. It must hold a split for each branch and multipliers for each
    leaf. A row whose nodes are not a whole tree gets −∞.
    """
    most = len(trees.splits) + 1
    path, saved = np.empty((most, 3), dtype=np.intp), np.empty((most, 2))
    domains, y = np.empty_like(problem.domains), np.ones(terms.coupling + 1)
    node, leaf, is_loaded = 0, 0, False
    for row in range(len(rows.X)):
        is_loaded = load_row(terms, rows, problem, pieces, row, not is_loaded)
        for j in range(domains.shape[1]):
            domains[0, j], domains[1, j] = problem.domains[0, j], problem.domains[1, j]
        least, depth, is_covered, has_spare_nodes = math.inf, 0, False, False
        for _ in range(trees.sizes[row]):
            has_spare_nodes |= is_covered
            j = trees.variables[node]
            if j != LEAF:
                to_first_child(terms, trees, domains, path, saved, depth, j, node - leaf)
                depth += 1
            else:
                for k in range(terms.coupling):
                    y[k + 1] = trees.multipliers[leaf, k]
                if is_loaded:
                    least = min(least, lagrangian_bound(terms, problem, pieces, domains, y))
                depth = to_next_branch(terms, trees, domains, path, saved, depth)
                is_covered, leaf = depth == 0, leaf + 1
            node += 1
        is_proof = is_loaded and is_covered and not has_spare_nodes
        found[0, row] = least if is_proof else -math.inf
        found[1, row] = move_error(problem) if is_loaded else 0.0


@subroutine_as_written
def to_first_child(
    terms: Terms,
    trees: Trees,
    domains: Floats,
    path: Indices,
    saved: Floats,
    depth: int,
    j: int,
    branch: int,
) -> None:
    """Go down a branch on variable j, and note the way back.

    For each depth, `path` holds the variable, the branch and whether its second child has been
    entered. `saved` holds the variable's domain above the branch.
    """
    path[depth, 0], path[depth, 1], path[depth, 2] = j, branch, 0
    saved[depth, 0], saved[depth, 1] = domains[0, j], domains[1, j]
    _restrict(domains, j, trees.splits[branch], trees.is_upper_first[branch], terms.whole[j])


@subroutine_as_written
def to_next_branch(
    terms: Terms, trees: Trees, domains: Floats, path: Indices, saved: Floats, depth: int
) -> int:
    """Go up to the nearest branch whose second child is still due, and down to that child."""
    while depth:
        j, branch, is_second = path[depth - 1, 0], path[depth - 1, 1], path[depth - 1, 2]
        domains[0, j], domains[1, j] = saved[depth - 1, 0], saved[depth - 1, 1]
        if not is_second:
            path[depth - 1, 2] = 1
            is_upper = not trees.is_upper_first[branch]
            _restrict(domains, j, trees.splits[branch], is_upper, terms.whole[j])
            return depth
        depth -= 1
    return 0
