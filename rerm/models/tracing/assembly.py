"""Making an `AdditiveForm` of traced scores."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, final

import numpy as np
import pandas as pd
from scipy import sparse

from rerm.data.features import Features
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm, OpaqueStep, Special
from rerm.models.affine import Affine, widened
from rerm.models.linear import rounding_of, with_rounding
from rerm.models.tracing.encoders import unknown_level
from rerm.models.tracing.terms import Term, as_cells
from rerm.models.tracing.traced import OpaqueOutput, Traced
from rerm.numerics.curves import Curves
from rerm.numerics.piecewise import SAME, Piecewise

State = tuple[int, Hashable]


@final
class _Entry(NamedTuple):
    """A signal holds `value` times one element of the basis, which `key` stands for."""

    signal: int
    key: tuple[Any, ...]
    value: float = 1.0
    size: float = 1.0


def assemble(
    scores: Traced, classes: Any, names: Any, refused: frozenset[State] = frozenset()
) -> tuple[AdditiveForm, dict[State, Any]]:
    """Return the model, and a cell for each of its states. The `refused` states are left out."""
    signals, used = scores.signals, set(scores.signals_used().tolist())
    features = Features(signals.width, None if names is None else tuple(names))
    terms: dict[int, dict[int, Term]] = defaultdict(dict)
    for position, signal in enumerate(signals.later, signals.width):
        if isinstance(signal, Term):
            terms[signal.column][position] = signal
    entries = [
        _Entry(j, ("number", j)) for j in sorted(used) if j < signals.width and j not in terms
    ]
    columns = {j: _Column(j, terms[j], used, refused, features) for j in sorted(terms)}
    entries += [entry for column in columns.values() for entry in column.entries()]
    cells = {(j, s): cell for j, column in columns.items() for s, cell in column.cells.items()}
    curves = [(j, function) for j, column in columns.items() for function in column.curves]
    steps, outputs = _opaque_steps(scores, used)
    keys: list[tuple[Any, ...]] = [("number", j) for j in range(signals.width)]
    keys += [("state", *state) for state in cells] + [("curve", *curve) for curve in curves]
    keys += [("output", id(step), k) for step in steps for k in range(step.outputs)]
    folded = _expansion(entries + outputs, keys, len(signals)).then(
        widened(scores.map, len(signals))
    )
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
        ignored=frozenset(range(signals.width)) - signals.read - used - set(terms) - opaque,
        missing_markers={j: c.marker for j, c in columns.items() if c.marker is not None},
        opaque_steps=steps,
    )
    return model, cells


@final
class _Column:
    """The terms of one column, as states and curves."""

    def __init__(
        self,
        column: int,
        terms: dict[int, Term],
        used: set[int],
        refused: frozenset[State],
        features: Features,
    ) -> None:
        self._column, self._terms = column, terms
        self._used = {p: term for p, term in {column: Term(column), **terms}.items() if p in used}
        known = [term.levels for term in terms.values() if term.levels is not None]
        levels = dict.fromkeys(v for own in {id(own): own for own in known}.values() for v in own)
        markers = {each.marker for term in terms.values() for each in term.transforms} - {None}
        self.marker = min(markers, default=None)  # type: ignore[type-var]
        present = tuple(v for v in levels if not pd.isna(v) and v != self.marker)
        self.levels = present if known else None
        self._is_text = any(isinstance(level, str) for level in present)
        if not self._is_text and any(term.function is None for term in self._used.values()):
            raise InputError(
                f"The pipeline fills {features.describe(column)} with text, and no encoder knows "
                "its levels. Encode it, or fill it with a number."
            )
        # An encoder tells None from NaN, and was fitted on the kind that the data has.
        is_null = None in levels and not any(v != v for v in levels)
        cells: dict[Hashable, Any] = {Special.MISSING: None if is_null else np.nan}
        if self.marker is not None:
            cells[Special.MISSING] = self.marker
        if self._is_text:
            other = unknown_level([*levels, self.marker])
            cells = {**{level: level for level in present}, Special.OTHER: other, **cells}
        elif not any(each.cells for term in terms.values() for each in term.transforms):
            cells = {}
        given = as_cells(list(cells.values()))
        self._values = {p: term.at(given) for p, term in self._used.items()} if cells else {}
        is_taken = np.isfinite([values for values, _ in self._values.values()]).all(axis=0)
        is_taken = np.broadcast_to(is_taken, len(cells))
        self._states = {
            k: s for k, s in enumerate(cells) if is_taken[k] and (column, s) not in refused
        }
        self.cells = {state: cells[state] for state in self._states.values()}
        self.curves = [] if self._is_text else self._curves()
        if self._is_text and self.levels is not None:
            self.levels = tuple(level for level in self.levels if level in self.cells)

    def _curves(self) -> list[Piecewise]:
        functions = (term.function for term in self._used.values())
        curves = list(dict.fromkeys(f for f in functions if f and f.formulas != (SAME,)))
        # A curve with no weight still tells where the pipeline is not defined.
        for term in reversed(self._terms.values()):
            if (own := term.function) and own not in curves and len(gaps := own.undefined_at):
                is_known = np.isnan([curve(gaps) for curve in curves]).all(axis=-1).any()
                curves += [] if curves and is_known else [own]
        return curves

    def entries(self) -> Iterator[_Entry]:
        for position, term in self._used.items():
            if term.function is not None and not self._is_text:
                is_number = term.function.formulas == (SAME,)
                key = (
                    ("number", self._column)
                    if is_number
                    else ("curve", self._column, term.function)
                )
                yield _Entry(position, key)
        for position, (values, sizes) in self._values.items():
            for k in np.flatnonzero(sizes).tolist():
                if k in self._states:
                    state = ("state", self._column, self._states[k])
                    yield _Entry(position, state, values[k], sizes[k])


def _opaque_steps(scores: Traced, used: set[int]) -> tuple[tuple[OpaqueStep, ...], list[_Entry]]:
    """Return the opaque steps, but for those that only feed a later one, and their outputs."""
    later = enumerate(scores.signals.later, scores.signals.width)
    outputs = {position: signal for position, signal in later if isinstance(signal, OpaqueOutput)}
    weighted = {id(output.step) for position, output in outputs.items() if position in used}
    kept: list[OpaqueStep] = []
    for step in reversed({id(output.step): output.step for output in outputs.values()}.values()):
        if id(step) in weighted or not any(set(step.columns) <= set(o.columns) for o in kept):
            kept.append(step)
    entries = [
        _Entry(p, ("output", id(o.step), o.position)) for p, o in outputs.items() if p in used
    ]
    return tuple(reversed(kept)), entries


def _expansion(entries: list[_Entry], keys: list[tuple[Any, ...]], signals: int) -> Affine:
    """Return the map from the basis to the signals. At most one entry of a signal is not 0."""
    positions = {key: position for position, key in enumerate(keys)}
    at = [entry.signal for entry in entries], [positions[entry.key] for entry in entries]
    values, sizes = (
        sparse.csr_array((np.array(numbers, dtype=float), at), shape=(signals, len(keys)))
        for numbers in ([entry.value for entry in entries], [entry.size for entry in entries])
    )
    return Affine(values, np.zeros(signals), sizes, np.zeros(signals), depth=1)
