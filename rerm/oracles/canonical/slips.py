"""Warnings for spellings that are valid, but most likely declare a smaller set than was meant."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.index import special_index

from rerm.data.features import Features
from rerm.data.messages import abbreviate
from rerm.errors import DeclarationWarning
from rerm.numerics.arrays import Floats
from rerm.oracles.canonical.declaration import Declaration
from rerm.oracles.canonical.evaluation import ENTRYWISE, Values, evaluator
from rerm.oracles.canonical.exact import is_one_sided
from rerm.oracles.canonical.trees import Node, is_fixed, is_number, sources, walk
from rerm.sets.base import ConstraintSet

_COMPARISONS = (cp.constraints.Inequality, cp.constraints.Equality)
_DROPPING_LABELS = ("__array__", "__iter__", "array", "to_numpy", "tolist", "values")


def warn_of_slips(declaration: Declaration, point: Values) -> None:
    """Look over the user's own constraints. `point` gives every variable an arbitrary value."""
    for clause in declaration.clauses:
        for node in walk(clause.constraint) if isinstance(clause.source, ConstraintSet) else ():
            slip = _broadcast(node, declaration.z) or _mask(node)
            if slip := slip or _hidden_domain(node, declaration, point):
                warnings.warn(f"{clause.sentence} {slip}", DeclarationWarning, stacklevel=2)
                break


def _broadcast(node: Node, z: Node) -> str:
    """Find a variable that is repeated to fit limits of another shape, so that all apply to it."""
    if not isinstance(node, (*ENTRYWISE, *_COMPARISONS)) or len(node.args) != 2:
        return ""
    given = [arg.args[0] if isinstance(arg, cp.broadcast_to) else arg for arg in node.args]
    for moving, fixed in (given, given[::-1]):
        if is_fixed(moving) or not is_fixed(fixed) or moving.size >= node.size:
            continue
        is_column = {moving.shape, fixed.shape} == {(moving.size,), (moving.size, 1)}
        is_on_z = isinstance(node, _COMPARISONS) and any(v is z for v in moving.variables())
        if is_column or (is_on_z and (fixed.ndim > 1 or is_number(fixed))):
            return (
                f"broadcasts an expression of shape {moving.shape} and values of shape "
                f"{fixed.shape} to {node.shape}, so each entry is held to several limits at once. "
                "For one limit an entry, give both the same shape, as with np.ravel(limits) and "
                "cp.abs(z - x)."
            )
    return ""


def _mask(node: Node) -> str:
    if not isinstance(node, special_index) or is_fixed(node) or node.shape != node.args[0].shape:
        return ""
    if not len(chosen := np.unique(sources(node))) <= 2 < node.size:
        return ""
    return (
        f"indexes by {node.size} whole numbers that look like a mask, but are taken as the "
        f"positions {chosen.tolist()}. Index by np.flatnonzero(mask), or by mask.astype(bool)."
    )


def _hidden_domain(node: Node, declaration: Declaration, point: Values) -> str:
    """Find an odd power of an e that no other constraint keeps at or above 0."""
    if not is_one_sided(node):
        return ""
    nonnegative: list[Floats] = [np.zeros(1)]
    with np.errstate(all="ignore"):
        for constraint in (clause.constraint for clause in declaration.clauses):
            if isinstance(constraint, cp.constraints.Inequality):
                smaller, larger = constraint.args
                known = [larger - smaller, *[larger] * smaller.is_nonneg()]
                nonnegative += [evaluator(side)(point).ravel() for side in known]
        if np.isin(evaluator(node.args[0])(point), np.concatenate(nonnegative)).all():
            return ""
    return (
        "has an odd power e ** p or an xexp, for which CVXPY also requires e >= 0. Write "
        "cp.abs(e) ** p for moves of either sign, or add the constraint e >= 0 if you mean it."
    )


@contextmanager
def watching_labels(features: Features) -> Iterator[None]:
    """Warn if the code inside takes by position a Series that names the features in another order.

    CVXPY keeps no trace of the labels, so this watches for the calls in which pandas drops them.
    """
    orders: list[list[Any]] = []

    def note(frame: FrameType, event: str, _: object) -> None:
        if event != "call" or frame.f_code.co_name not in _DROPPING_LABELS:
            return
        is_pandas = [
            f is not None and f.f_globals.get("__name__", "").startswith("pandas.")
            for f in (frame, frame.f_back)
        ]
        if is_pandas == [True, False]:
            orders.extend(list(axis) for axis in getattr(frame.f_locals.get("self"), "axes", ()))

    names = list(features.names or ())
    if not names or sys.getprofile() is not None:  # a profiler could not be put back afterwards
        yield
        return
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)
    for order in orders:
        if order != names and len(order) == len(names) and set(order) == set(names):
            warnings.warn(
                f"The threat uses values labelled {abbreviate(order)}, but X's columns are "
                f"{abbreviate(names)}. CVXPY takes them by position, and ignores the labels. "
                "Put them in X's order first, as with limits[X.columns].",
                DeclarationWarning,
                stacklevel=3,
            )
            return
