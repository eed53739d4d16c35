"""Comparing an additive model with its original, on rows of `trial_rows`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from rerm.data.containers import columns_of, names_of, take_rows, with_cells
from rerm.data.reading import coarsest
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm, Special
from rerm.models.agreement import name_of, require_same_labels, require_same_scores, scoring_method
from rerm.models.tracing.assembly import assemble
from rerm.models.tracing.calls import REFUSALS, as_frame, quietly
from rerm.models.tracing.columns import State
from rerm.models.tracing.traced import Traced
from rerm.models.tracing.trial_rows import TrialRows, on_basis, trial_blocks


def checked_model(scores: Traced, classes: Any, names: Any, estimator: Any) -> AdditiveForm:
    """Assemble a model, less the states that its original refuses, and compare the two.

    Opaque steps need real cells, so a model with any is left to `require_same_at_breaks`.
    """
    model, cells = assemble(scores, classes, names)
    if model.opaque_steps:
        return replace(model, estimator=estimator)

    def as_rows(trials: TrialRows) -> Any:
        if names is None and not boxed and (trials.states < 0).all():
            return trials.numbers.copy()
        columns = enumerate(trials.columns([cells[state] for state in model.states]))
        return as_frame([v.astype(object) if j in boxed else v for j, v in columns], names)

    def compared() -> AdditiveForm:
        own = replace(model, estimator=estimator)
        for trials in trial_blocks(own, with_special=True):
            _compare(own, trials, as_rows, f"This {name_of(estimator)}")
        return own

    boxed: set[int] = set()
    with suppress(*REFUSALS):  # most pipelines take every trial row, which spares four calls
        return compared()
    try:
        quietly(estimator.predict, as_rows(next(trial_blocks(model))))
    except TypeError:  # an encoder that was fitted on numbers as objects takes no floats
        boxed.update(model.levels)
    if refused := _refused(model, lambda trials: quietly(estimator.predict, as_rows(trials))):
        model, cells = assemble(scores, classes, names, frozenset(refused))
    return compared()


def require_same_at_breaks(model: AdditiveForm, X: Any) -> None:
    """Refuse a model whose original jumps elsewhere, or scores otherwise, on rows of X's types.

    Each break comes of a monotone test. So if the two agree at the values on either side of every
    break, then they take the same piece at every value of those types.
    """
    is_sparse = sparse.issparse(first := take_rows(X, np.zeros(1, dtype=np.intp)))
    if not model.opaque_steps and not len(model.curves):
        return
    first = first.toarray() if is_sparse else first
    kinds = enumerate(column.dtype for column, _ in columns_of(first))
    narrow = {j: kind for j, kind in kinds if kind.kind in "fiu" and kind.itemsize < 8}
    is_typed = model.by_name and model.levels  # a formula tells levels by their column's type
    if not (model.opaque_steps or narrow or is_sparse or is_typed):
        return
    pinned = {column for step in model.opaque_steps for column in step.columns}
    own = {j: column[0] for j, (column, _) in enumerate(columns_of(first)) if j in pinned}
    cells = [level for _, level in model.states]
    flags = {
        j for j, (v, is_category) in enumerate(columns_of(first)) if is_category and v.dtype == bool
    }

    def as_rows(trials: TrialRows) -> Any:
        every = np.arange(len(trials.numbers))
        if is_sparse:
            return sparse.csr_matrix(trials.numbers.astype(narrow.get(0, float)))
        columns = (
            (j, v.astype(bool) if j in flags else v) for j, v in enumerate(trials.columns(cells))
        )
        edits = {j: (every, v) for j, v in columns if j not in pinned and j not in model.ignored}
        rows = with_cells(first, 0 * every, edits)
        is_named = names_of(rows) is not None or model.feature_names is None or model.vectorizer
        return rows if is_named else as_frame(list(rows.T), model.feature_names).infer_objects()

    floats = (kind for kind in narrow.values() if kind.kind == "f")
    types = ", ".join(sorted({kind.name for kind in narrow.values()} | {type(X).__name__}))
    owner = f"On rows of X's own types ({types}), this {name_of(model.estimator)}"
    advice = " Give the model, and rerm, dense float64 numbers." if narrow or is_sparse else ""
    precision = coarsest(np.dtype(float), *floats)
    try:
        for trials in trial_blocks(model, kinds=narrow, pinned=own):
            _compare(model, trials, as_rows, owner, precision)
    except InputError as error:
        raise InputError(f"{error}{advice}") from None
    except REFUSALS as error:
        raise InputError(f"{owner} refuses a trial row: {error!s:.300}.{advice}") from error


def _refused(model: AdditiveForm, predict: Callable[[TrialRows], Any]) -> list[State]:
    """Return the unknown levels and missing cells at which `predict` raises an error."""
    plain = next(trial_blocks(model))
    predict(plain := replace(plain, numbers=plain.numbers[:1], states=plain.states[:1]))
    waiting = [
        [k for k, (_, state) in enumerate(model.states) if state is kind] for kind in Special
    ]
    refused = []
    while waiting:
        if states := waiting.pop():
            tried = plain.states.copy()
            tried[0, [model.states[k][0] for k in states]] = states
            try:
                predict(replace(plain, states=tried))
            except REFUSALS:
                refused += states if len(states) == 1 else []
                waiting += [states[::2], states[1::2]] if len(states) > 1 else []
    return [model.states[k] for k in refused]


def _compare(
    model: AdditiveForm,
    trials: TrialRows,
    as_rows: Callable[[TrialRows], Any],
    owner: str,
    precision: Any = np.float64,
) -> None:
    def answer(method: Any) -> Any:
        # Each call gets rows of its own, which a step with copy=False may overwrite.
        found = quietly(method, as_rows(trials))
        return found.toarray() if sparse.issparse(found) else np.asarray(found)

    outputs = [answer(step.transform) for step in model.opaque_steps]
    linear, basis = on_basis(model, trials, outputs, precision)
    method, shifted = scoring_method(model.estimator, linear)
    theirs = answer(getattr(model.estimator, method))
    require_same_scores(linear, basis, theirs, owner, shifted=shifted)
    if linear.classes is not None:
        require_same_labels(linear, basis, answer(model.estimator.predict), owner)
