"""Warnings for spellings that are valid, but most likely declare a smaller set than was meant."""

import sys
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import cvxpy as cp
import numpy as np

from rerm.data.column_index import ColumnIndex
from rerm.data.features import Features
from rerm.data.messages import abbreviate
from rerm.errors import DeclarationWarning
from rerm.numerics.arrays import Floats
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.declaration import Declaration
from rerm.oracles.canonical.evaluation import evaluator
from rerm.oracles.canonical.exact import is_one_sided
from rerm.oracles.canonical.signature import arbitrary_point
from rerm.oracles.canonical.trees import Node, is_fixed, is_number, source_positions, walk
from rerm.sets.base import ConstraintSet

# The methods in which pandas hands over values without their labels.
_DROPPING_LABELS = ("__array__", "__iter__", "array", "to_numpy", "tolist", "values")


def lint(declaration: Declaration, row: Floats) -> None:
    """Warn of the first likely mistake in each of the user's own constraints, at some row."""
    for clause in declaration.clauses:
        for node in walk(clause.constraint) if isinstance(clause.source, ConstraintSet) else ():
            mistake = _unintended_broadcast(node, declaration.z) or _mask_as_positions(node)
            if mistake := mistake or _hidden_domain(node, declaration, row):
                warnings.warn(f"{clause.sentence} {mistake}", DeclarationWarning, stacklevel=2)
                break


def _unintended_broadcast(node: Node, z: Node) -> str:
    """Find a variable that is repeated to fit limits of another shape, so that all apply to it."""
    if type(node) not in atoms.ELEMENTWISE | atoms.COMPARISONS or len(node.args) != 2:
        return ""
    given = [arg.args[0] if type(arg) is cp.broadcast_to else arg for arg in node.args]
    for varying, fixed in (given, given[::-1]):
        if is_fixed(varying) or not is_fixed(fixed) or varying.size >= node.size:
            continue
        is_column = {varying.shape, fixed.shape} == {(varying.size,), (varying.size, 1)}
        is_on_z = type(node) in atoms.COMPARISONS and any(v is z for v in varying.variables())
        if is_column or (is_on_z and (fixed.ndim > 1 or is_number(fixed))):
            return (
                f"broadcasts an expression of shape {varying.shape} and values of shape "
                f"{fixed.shape} to {node.shape}, so each entry is held to several limits at once. "
                "For one limit an entry, give both the same shape, as with np.ravel(limits) and "
                "cp.abs(z - x)."
            )
    return ""


def _mask_as_positions(node: Node) -> str:
    if type(node) is not atoms.FancyIndex or is_fixed(node) or node.shape != node.args[0].shape:
        return ""
    if not len(chosen := np.unique(source_positions(node))) <= 2 < node.size:
        return ""
    return (
        f"indexes by {node.size} whole numbers that look like a mask, but are taken as the "
        f"positions {chosen.tolist()}. Index by np.flatnonzero(mask), or by mask.astype(bool)."
    )


def _hidden_domain(node: Node, declaration: Declaration, row: Floats) -> str:
    """Find a one-sided power of an e that no other constraint keeps at or above 0."""
    if not (is_one_sided(node) or _is_fractional_power_of_move(node, declaration, row)):
        return ""
    nonnegative: list[Floats] = [np.zeros(1)]
    point = arbitrary_point(declaration, row)
    with np.errstate(all="ignore"):
        for constraint in (clause.constraint for clause in declaration.clauses):
            if type(constraint) is atoms.Inequality:
                smaller, larger = constraint.args
                known = [larger - smaller, *[larger] * smaller.is_nonneg()]
                nonnegative += [evaluator(side)(point).ravel() for side in known]
        if np.isin(evaluator(node.args[0])(point), np.concatenate(nonnegative)).all():
            return ""
    return (
        "has a power e ** p or an xexp, for which CVXPY also requires e >= 0. Write "
        "cp.abs(e) ** p for moves of either sign, or add the constraint e >= 0 if you mean it."
    )


def _is_fractional_power_of_move(node: Node, declaration: Declaration, row: Floats) -> bool:
    """Say whether a node is e ** 1.5 or the like, for an e of either sign that is 0 at z = x."""
    if type(node) not in atoms.POWERS or is_fixed(node) or node.args[0].is_nonneg():
        return False
    if not (node.p.value > 1 and node.p.value % 1):
        return False
    at_x = arbitrary_point(declaration, row) | {declaration.z.id: row[None]}
    with np.errstate(all="ignore"):
        return not evaluator(node.args[0])(at_x).any()


@contextmanager
def linting_labels(features: Features) -> Iterator[None]:
    """Warn if the code inside takes by position a Series whose labels are in another order.

    That is another than X's columns, a column's levels, or a list of either that the code selects.
    CVXPY keeps no trace of the labels, so this watches for the calls in which pandas drops them.
    """
    columns = () if features.layout is None else features.layout.columns
    known = [
        list(order) for order in (features.columns.names, *(c.levels for c in columns)) if order
    ]
    orders: list[list[Any]] = []

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code is ColumnIndex.select.__code__:
            known.extend(_listed_in(frame.f_locals["key"]))
        if event != "call" or frame.f_code.co_name not in _DROPPING_LABELS:
            return
        is_pandas = [
            f is not None and f.f_globals.get("__name__", "").startswith("pandas.")
            for f in (frame, frame.f_back)
        ]
        if is_pandas == [True, False]:
            orders.extend(list(axis) for axis in getattr(frame.f_locals.get("self"), "axes", ()))

    if not known or sys.getprofile() is not None:  # a profiler could not be put back afterwards
        yield
        return
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)
    for order in (order for order in orders if order not in known):
        for own in (own for own in known if len(own) == len(order) and set(own) == set(order)):
            warnings.warn(
                f"The function uses values labelled {abbreviate(order)}, but the entries of z are "
                f"{abbreviate(own)}. CVXPY takes them by position, and ignores the labels. "
                "Put them in z's order first, as with limits[X.columns].",
                DeclarationWarning,
                stacklevel=3,
            )
            return


def _listed_in(key: object) -> list[list[Any]]:
    """Return the columns or the levels that an index lists, if it lists any."""
    listed = key[1] if isinstance(key, tuple) and len(key) == 2 else key
    is_list = isinstance(listed, list) or getattr(listed, "ndim", 0) == 1
    items = list(listed) if is_list and isinstance(listed, Iterable) else []
    return [items] if items and all(isinstance(item, Hashable) for item in items) else []
