"""Making an `AdditiveForm` of traced scores."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rerm.data.features import Features
from rerm.models.additive import AdditiveForm, OpaqueStep, Special
from rerm.models.affine import Affine, widened
from rerm.models.linear import rounding_of, with_rounding
from rerm.models.tracing.columns import ONE, ColumnTerms, Entry, State
from rerm.models.tracing.terms import Term
from rerm.models.tracing.traced import OpaqueOutput, Traced
from rerm.numerics.curves import STAGE_ROUNDINGS, Curves
from rerm.numerics.piecewise import Piecewise


class _Basis(NamedTuple):
    """The parts of an `AdditiveForm`'s basis, and the traced rows as a `map` of it."""

    columns: dict[int, ColumnTerms]
    cells: dict[State, Any]
    curves: list[tuple[int, Piecewise]]
    steps: tuple[OpaqueStep, ...]
    map: Affine


def on_basis_of(model: AdditiveForm, rows: Traced) -> Affine:
    """Return traced rows as a map of the basis of a model that has a weight on each of them."""
    special = {(column, state) for column in range(model.width) for state in Special}
    return _basis(rows, Features(model.width), frozenset(special - set(model.states))).map


def _basis(scores: Traced, features: Features, refused: frozenset[State]) -> _Basis:
    signals, used = scores.signals, set(scores.signals_used().tolist())
    terms: dict[int, dict[int, Term]] = defaultdict(dict)
    for position, signal in enumerate(signals.later, signals.width):
        if isinstance(signal, Term):
            terms[signal.column][position] = signal
    entries = [
        Entry(j, ("number", j)) for j in sorted(used) if j < signals.width and j not in terms
    ]
    columns = {
        j: ColumnTerms(j, terms[j], used, refused, features.describe(j)) for j in sorted(terms)
    }
    entries += [entry for column in columns.values() for entry in column.entries()]
    cells = {(j, s): cell for j, column in columns.items() for s, cell in column.cells.items()}
    curves = [(j, function) for j, column in columns.items() for function in column.curves]
    steps, outputs = _opaque_steps(scores, used)
    keys: list[tuple[Any, ...]] = [("number", j) for j in range(signals.width)]
    keys += [("state", *state) for state in cells] + [("curve", *curve) for curve in curves]
    keys += [("output", id(step), k) for step in steps for k in range(step.outputs)]
    expansion = _expansion(entries + outputs, keys, len(signals))
    return _Basis(columns, cells, curves, steps, expansion.then(widened(scores.map, len(signals))))


def assemble(
    scores: Traced, classes: Any, names: Any, refused: frozenset[State] = frozenset()
) -> tuple[AdditiveForm, dict[State, Any]]:
    """Return the model, and a cell for each of its states. The `refused` states are left out."""
    signals, used = scores.signals, set(scores.signals_used().tolist())
    features = Features(signals.width, None if names is None else tuple(names))
    columns, cells, curves, steps, folded = _basis(scores, features, refused)
    linear = folded.as_model(classes, None)
    # Fewer features than the basis has may be certified, so they cannot pay for any roundings.
    rounding = replace(rounding_of(linear), roundings=max(folded.folding, folded.depth))
    opaque = {column for step in steps for column in step.columns}
    model = AdditiveForm(
        linear=with_rounding(linear, rounding),
        width=signals.width,
        feature_names=features.names,
        levels={j: column.levels for j, column in columns.items() if column.levels is not None},
        states=tuple(cells),
        curves=Curves.joined([function.curve for _, function in curves]),
        sources=np.array([j for j, _ in curves], dtype=np.intp),
        ignored=frozenset(range(signals.width)) - signals.read - used - set(columns) - opaque,
        missing_markers={j: c.marker for j, c in columns.items() if c.marker is not None},
        opaque_steps=steps,
    )
    return model, cells


def _opaque_steps(scores: Traced, used: set[int]) -> tuple[tuple[OpaqueStep, ...], list[Entry]]:
    """Return the opaque steps, but for those that only feed a later one, and their outputs."""
    later = enumerate(scores.signals.later, scores.signals.width)
    outputs = {position: signal for position, signal in later if isinstance(signal, OpaqueOutput)}
    weighted = {id(output.step) for position, output in outputs.items() if position in used}
    kept: list[OpaqueStep] = []
    for step in reversed({id(output.step): output.step for output in outputs.values()}.values()):
        if id(step) in weighted or not any(set(step.columns) <= set(o.columns) for o in kept):
            kept.append(step)
    entries = [
        Entry(p, ("output", id(o.step), o.position)) for p, o in outputs.items() if p in used
    ]
    return tuple(reversed(kept)), entries


def _expansion(entries: list[Entry], keys: list[tuple[Any, ...]], signals: int) -> Affine:
    """Return the map from the basis to the signals."""
    positions = {key: position for position, key in enumerate([*keys, ONE])}
    at = [entry.signal for entry in entries], [positions[entry.key] for entry in entries]
    values, sizes = (
        sparse.csr_array((np.array(numbers, dtype=float), at), shape=(signals, len(positions)))
        for numbers in ([entry.value for entry in entries], [entry.size for entry in entries])
    )
    offset, offset_size = (part[:, [-1]].toarray().ravel() for part in (values, sizes))
    return Affine(values[:, :-1], offset, sizes[:, :-1], offset_size, STAGE_ROUNDINGS)
