"""Lifting an additive model and a table to a linear model and finite numeric rows.

`survey` finds what kinds of cell X holds, and `encoding` lays out the features for them. `images`
and `opaque` compute the hidden ones, and `lifted_weights` the model on them all.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.data.cells import Cells, read_cells
from rerm.data.containers import names_of, take_rows
from rerm.data.decoding import Decoder
from rerm.data.features import Features
from rerm.data.reading import coarsest
from rerm.data.storage import Storage
from rerm.data.table import Table
from rerm.data.tensors import flat_rows
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm
from rerm.models.encoding import Encoding
from rerm.models.images import images_of
from rerm.models.lifted_weights import lifted_model
from rerm.models.linear import LinearModel
from rerm.models.narrow_types import precision_of_cells, with_wrap_errors
from rerm.models.opaque import folded_outputs
from rerm.models.survey import Survey
from rerm.numerics.arrays import Floats, Matrix
from rerm.numerics.curves import Curves
from rerm.runtime.cluster import computed
from rerm.runtime.memory import require_memory


@final
@dataclass(frozen=True, eq=False)
class Lifting:
    """Encodes the rows of one X, a block at a time. `row_data` is for all of them."""

    encoding: Encoding
    row_data: Mapping[str, Floats]

    @classmethod
    def of(cls, model: AdditiveForm, survey: Survey, row_data: Mapping[str, Floats]) -> "Lifting":
        model = with_wrap_errors(model, survey.safe_integers)
        return cls(Encoding.of(model, survey, row_data), row_data)

    @cached_property
    def linear(self) -> LinearModel:
        return lifted_model(self.encoding)

    @cached_property
    def features(self) -> Features:
        """The features of the encoded rows. They have no layout if they are just X's columns."""
        layout, width = self.encoding.layout, self.encoding.width
        are_numbers = all(column.levels is None for column in layout.columns)
        if width == len(layout.columns) and are_numbers and not layout.constants:
            return Features(width, layout.names)
        return Features(width, feature_labels(self.encoding), layout)

    def read_block(self, block: Any, first: int) -> Table:
        return self.table(cells_for(self.encoding.model, block, first))

    def table(self, cells: Cells) -> Table:
        encoding, span = self.encoding, slice(cells.first, cells.first + len(cells))
        if not sparse.issparse(cells.numbers):
            require_memory("The encoded rows", (2, len(cells), encoding.width), "Pass fewer rows.")
        parts, precision = [encoding.encode(cells)], precision_of_cells(encoding.model, cells)
        parts += [values[span].reshape(len(cells), -1) for values in self.row_data.values()]
        if encoding.model.opaque_steps:
            folded, own = folded_outputs(encoding.model, cells)
            parts, precision = [*parts, folded], coarsest(precision, own)
        if encoding.layout.feature_map is not None:
            parts.append(images_of(encoding.layout, parts[0], cells))
        numbers, largest = np.arange(span.start, span.stop), cells.largest_integer
        return Table(
            Storage(_side_by_side(parts)), self.features, numbers, precision, None, largest
        )

    def decoder(self, stored: Any) -> Decoder:
        """Return the decoder for some rows, as the user stores them."""
        layout, has_text = self.encoding.layout, self.encoding.survey.has_text
        has_text |= any(column.levels is not None for column in layout.columns)
        fetch = partial(take_rows, stored)
        return Decoder(layout.columns, layout.names, has_text, fetch, layout.constants)


def as_additive(model: LinearModel | AdditiveForm) -> AdditiveForm:
    """Take a linear model as an additive one, which ignores the columns that its steps drop."""
    if isinstance(model, AdditiveForm):
        return model
    return AdditiveForm(
        linear=model,
        width=model.coef.shape[-1],
        feature_names=model.feature_names,
        levels={},
        states=(),
        curves=Curves.joined([]),
        sources=np.zeros(0, dtype=np.intp),
        ignored=dropped_columns(model),
        estimator=model._estimator,
    )


def dropped_columns(model: LinearModel) -> frozenset[int]:
    if model._rounding is None:
        return frozenset()
    return frozenset(np.flatnonzero(~model._rounding.coef_size.any(axis=0)).tolist())


def are_documents(model: AdditiveForm, X: Any) -> bool:
    """Say whether X is for the model's vectorizer, and is not the counts that it would give."""
    if model.vectorizer is None or names_of(X) is not None:
        return False
    if isinstance(X, str | bytes):
        raise InputError("X is one document. Pass a list of them, such as [X].")
    if isinstance(X, list | tuple):
        return all(np.ndim(document) == 0 for document in X[:1])
    return len(getattr(X, "shape", (0,))) == 1


def cells_for(model: AdditiveForm, X: Any, first: int = 0) -> Cells:
    """Read rows, or count the words of documents, and check that they fit a model."""
    if are_documents(model, X):
        assert model.vectorizer is not None
        documents = X.to_pylist() if hasattr(X, "to_pylist") else list(X)  # the first is Arrow's
        for row, document in enumerate(documents, first):
            if not isinstance(document, str | bytes):
                raise InputError(
                    f"X holds {document!r:.60} in row {row}, which is not a document. Pass text, "
                    "or a matrix of counts."
                )
        X = model.vectorizer(documents) if documents else np.zeros((0, model.width))
    cells = read_cells(X, first)
    (own := Features(model.width, model.feature_names)).require_same(cells.features, "the model")
    return replace(cells, features=own) if cells.features.names is None else cells


def additive_scores(model: AdditiveForm, X: Any) -> Floats:
    """Return the scores of a table's rows, with a column for each row of weights."""
    cells = cells_for(model, flat_rows(computed("X", X), model.linear._input_shape)[0])
    lifting = Lifting.of(model, Survey.of(model, cells), {})
    return np.asarray(lifting.table(cells).times(lifting.linear.coef.T) + lifting.linear.intercept)


def feature_labels(encoding: Encoding) -> tuple[str, ...]:
    """Label each feature, for messages and files."""
    layout, labels = encoding.layout, [""] * encoding.width
    names = range(len(layout.columns)) if layout.names is None else layout.names
    for name, column in zip(names, layout.columns, strict=True):
        own = [str(name)] if column.levels is None else [f"{name}={v}" for v in column.levels]
        labels[column.start : column.stop] = own
        for feature, state in ((column.other, "an unknown level"), (column.missing, "missing")):
            if feature is not None:
                labels[feature] = f"{name} is {state}"
    for key, (start, shape) in layout.row_data.items():
        own = [f"{key}[{at}]" for at in range(shape[0])] if shape else [key]
        labels[start : start + len(own)] = [f"row_data {label}" for label in own]
    if (feature_map := layout.feature_map) is not None:
        sources = feature_map.sources
        places = np.arange(len(sources)) - np.searchsorted(sources, sources)
        own = [f"curve {at} of {labels[j]}" for at, j in zip(places, sources, strict=True)]
        own += [f"rounding of {labels[j]}" for j in feature_map.rounded_sources]
        labels[feature_map.first :] = own
    start = encoding.opaque_start
    return tuple(label or f"opaque term {at - start}" for at, label in enumerate(labels))


def _side_by_side(parts: list[Matrix]) -> Matrix:
    if sparse.issparse(parts[0]):
        return sparse.hstack([sparse.csr_array(part) for part in parts], "csr").sorted_indices()
    return np.hstack(parts)
