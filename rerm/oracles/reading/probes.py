"""Trial rows, which can send a function to the `rebuild` route but never to a faster one.

The placeholder for x notices whatever is done to it. It cannot notice a function that asks for its
type, or that declares something else on every call.
"""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from rerm.errors import DeclarationError, InputError
from rerm.numerics.arrays import Floats
from rerm.oracles.features import Features
from rerm.oracles.reading.declaration import Declaration, NotConvex, declare
from rerm.oracles.reading.evaluation import evaluator
from rerm.oracles.reading.placeholder import NeedsNumbers
from rerm.oracles.reading.trees import is_fixed
from rerm.oracles.sets.base import ConstraintSet, PerturbationSet, parts_of


def require_same_meaning(threat: PerturbationSet, declaration: Declaration) -> None:
    """Raise `NeedsNumbers` if the threat declares something else when x is an array."""
    if not any(isinstance(part, ConstraintSet) for part in parts_of(threat)):
        return
    for row in list(_trial_rows(declaration.features))[:2]:
        try:
            numeric = declare(threat, declaration.features, row)
        except InputError:
            continue  # the function need not make sense for a made-up row
        ours, theirs = _fingerprint(declaration, row), _fingerprint(numeric, row)
        if len(ours) != len(theirs) or not all(map(_agree, ours, theirs)):
            raise NeedsNumbers("It means something else when x is an array.")


def require_usable(threat: PerturbationSet, features: Features, obstacle: NeedsNumbers) -> None:
    """Raise now what every row would raise later: a mistake that does not depend on x."""
    errors = []
    for row in _trial_rows(features):
        try:
            declare(threat, features, row)
        except InputError as error:
            errors.append(error)
        else:
            return
    if all(isinstance(error, NotConvex) for error in errors):
        raise DeclarationError(str(obstacle) if "not convex" in str(obstacle) else str(errors[0]))
    if all(str(error) == str(obstacle) for error in errors):
        raise errors[0]


def _trial_rows(features: Features) -> Iterator[Floats]:
    positive = np.random.default_rng(0).uniform(0.25, 0.75, features.count)
    yield from (positive, np.zeros(features.count), -positive)


def _fingerprint(declaration: Declaration, row: Floats) -> list[Floats]:
    """Evaluate the sides of every constraint at one arbitrary point."""
    values = {declaration.x.id: row[None]}
    random = np.random.default_rng(1)
    results = [declaration.whole.astype(float)]
    for clause in declaration.clauses:
        constraint = clause.constraint
        for variable in constraint.variables():
            if variable.id not in values:
                values[variable.id] = random.uniform(0.25, 0.75, (1, *variable.shape))
        if not is_fixed(constraint):
            with np.errstate(all="ignore"):
                sides = [evaluator(arg)(values)[0] for arg in constraint.args]
                # Python may swap the sides of an equality when one of them is an array.
                swappable = isinstance(constraint, cp.constraints.Equality)
                results += [sides[0] + sides[1], sides[0] * sides[1]] if swappable else sides
    return results


def _agree(ours: Floats, theirs: Floats) -> bool:
    same_shape = np.shape(ours) == np.shape(theirs)
    return same_shape and np.allclose(ours, theirs, rtol=1e-9, atol=0, equal_nan=True)
