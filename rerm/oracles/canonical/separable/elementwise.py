"""The nonlinear atoms, applied to arrays whose entries each hold one variable.

An entry  a·v + f  is  a·(v − centre)  with centre = −f / a, and a comes out of each atom.
"""

from dataclasses import replace

import numpy as np

from rerm.oracles.canonical.affine import AffineForm
from rerm.oracles.canonical.affine_parser import Unrecognised
from rerm.oracles.canonical.separable.coefficients import Coefficients
from rerm.oracles.canonical.separable.sums import Sums, TermList
from rerm.proofs.separable.form import ABS, HUBER, LINEAR, SQUARE


def even_atom(kind: int, argument: Sums, threshold: float = 0.0) -> Sums:
    """Apply ABS, SQUARE, or HUBER with a threshold. Entries may be `abs`, `pos` or `neg`."""
    terms, offsets = _one_term_each(argument)
    is_size = (terms.kinds == ABS) & offsets.is_exactly(0)
    if not (is_size | (terms.kinds == LINEAR)).all():
        raise Unrecognised
    size, centres = abs(terms.weights), terms.centres + -(offsets / terms.weights)
    found = replace(terms.as_kind(kind, terms.sides), centres=centres, weights=size)
    if kind == HUBER:
        found = replace(
            found, parameters=Coefficients.exactly(np.full(len(terms), threshold)) / size
        )
    return _like(argument, found.times(size) if kind in (SQUARE, HUBER) else found)


def positive_part(argument: Sums) -> Sums:
    """Return pos(a·v + f), or pos(a·|v − m| − t) for a > 0 and t >= 0, which has a dead zone."""
    terms, offsets = _one_term_each(argument)
    if terms.weights.varies.any():  # its sign would choose the side
        raise Unrecognised
    signs, shift = np.sign(terms.weights.value).astype(np.intp), -(offsets / terms.weights)
    if (terms.kinds == LINEAR).all():
        found = replace(terms.as_kind(ABS, signs), centres=shift, weights=abs(terms.weights))
        return _like(argument, found)
    if not ((terms.kinds == ABS) & (signs > 0) & (shift.value >= shift.error)).all():
        raise Unrecognised
    above = replace(terms.as_kind(ABS, 1), centres=terms.centres + shift)[terms.sides >= 0]
    below = replace(terms.as_kind(ABS, -1), centres=terms.centres + -shift)[terms.sides <= 0]
    return _like(argument, TermList.joined([above, below]))


def divergence(kind: int, argument: Sums, reference: AffineForm) -> Sums:
    """Return each entry's KL or REVERSE_KL divergence from a reference, for a constant a > 0."""
    shape = np.broadcast_shapes(argument.fixed.shape, reference.shape)
    argument = argument.broadcast(shape)
    references = Coefficients.of_form(reference.broadcast(shape))
    terms, offsets = _one_term_each(argument)
    if (
        len(terms) < len(argument)
        or not ((terms.kinds == LINEAR) & (terms.weights.value > 0)).all()
    ):
        raise Unrecognised
    centres, parameters = -(offsets / terms.weights), references[terms.entries] / terms.weights
    return _like(argument, replace(terms.as_kind(kind), centres=centres, parameters=parameters))


def _one_term_each(argument: Sums) -> tuple[TermList, Coefficients]:
    """Return the terms and the fixed parts of their entries. Any other entry must be 0."""
    is_void = argument.terms.weights.is_exactly(0) & np.isin(argument.terms.kinds, (LINEAR, ABS))
    argument = replace(argument, terms=argument.terms[~is_void])
    fixed, counts = Coefficients.of_form(argument.fixed), argument.counts()
    if not ((counts == 1) | ((counts == 0) & fixed.is_exactly(0))).all():
        raise Unrecognised
    return argument.terms, fixed[argument.terms.entries]


def _like(argument: Sums, terms: TermList) -> Sums:
    return Sums.of_terms(terms, argument.fixed.shape, argument.fixed.features)
