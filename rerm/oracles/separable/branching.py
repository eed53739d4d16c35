"""Choosing where to split a node, from the mix of options that the simplex method ended on."""

import math

import numpy as np

from rerm.oracles.separable.options import Options
from rerm.oracles.separable.relaxation import Relaxation
from rerm.oracles.separable.simplex import Basis
from rerm.proofs.separable.curved_pieces import interval_at
from rerm.proofs.separable.form import LEAF, Terms
from rerm.proofs.separable.pieces import Pieces
from rerm.runtime.compiler import subroutine

WHOLE_TOLERANCE = 1e-6


@subroutine
def choose_branch(
    terms: Terms, pieces: Pieces, node: Relaxation, options: Options, basis: Basis, gap: float
) -> tuple[int, float, float, bool]:
    """Return the variable, the split, how far from settled it is, and whether `node.v` is whole.

    That is the most fractional whole variable, or the evenest mix that overrates a nonconvex one.
    A mix may overrate the objective by `gap`.
    """
    chosen, split, most, is_whole = LEAF, 0.0, 0.0, True
    for i in range(1, len(basis.columns)):
        option = basis.columns[i]
        if option < 0:
            continue
        j, share = options.owners[option], basis.shares[i]
        v, key = node.v[j], basis.keys[j]
        fraction, at = (abs(v - np.rint(v)), np.floor(v)) if terms.whole[j] else (0.0, v)
        is_whole &= fraction < WHOLE_TOLERANCE
        if not node.is_convex[j]:
            piece = interval_at(pieces.starts, pieces.ends, j, np.rint(v) if terms.whole[j] else v)
            if _is_overrated(pieces, node, options, basis, j, piece, gap):
                fraction = max(fraction, min(share, 1 - share))
                lower = min(options.pieces[option], options.pieces[key])
                upper = max(options.pieces[option], options.pieces[key])
                if lower < upper:
                    at = _between(pieces, min(max(piece, lower), upper), upper, node.domains[0, j])
        if fraction > most and node.domains[0, j] <= at < node.domains[1, j]:
            chosen, split, most = j, at, fraction
    return chosen, split, most, is_whole


@subroutine
def _is_overrated(
    pieces: Pieces, node: Relaxation, options: Options, basis: Basis, j: int, piece: int, gap: float
) -> bool:
    """Say whether the point `node.v[j]` adds more to some sum than the mix that averages to it."""
    v, key, table = node.v[j], basis.keys[j], pieces.coefficients
    for k in range(len(table)):
        mixed = options.columns[k, key]
        for i in range(1, len(basis.columns)):
            option = basis.columns[i]
            if option >= 0 and options.owners[option] == j:
                mixed += basis.shares[i] * (options.columns[k, option] - options.columns[k, key])
        value = table[k, 0, piece] + v * (table[k, 1, piece] + v * table[k, 2, piece])
        if not value <= mixed + (node.margins[k] if k else gap):
            return True
    return False


@subroutine
def _between(pieces: Pieces, piece: int, upper: int, least: float) -> float:
    """Return a split below the `upper` piece, at the end of `piece` if that is an earlier one."""
    at = min(pieces.ends[1, piece], np.nextafter(pieces.ends[0, upper], -math.inf))
    return float(at if at >= least else pieces.ends[0, upper])
