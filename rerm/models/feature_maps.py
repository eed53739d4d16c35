"""Fitting a feature map for training, and reading it as the certifier will read the model.

The transformer is put before a *probe*: a regressor with a weight on each of its outputs. That
pipeline is read, lifted and compared with its original like any other. So training takes just the
transformers and rows that certifying does, and a threat means the same in both.
"""

import copy
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, Perceptron
from sklearn.pipeline import make_pipeline

from rerm.data.containers import as_container
from rerm.data.features import Features
from rerm.data.partitions import LocalRows
from rerm.data.reading import read_table
from rerm.data.storage import column_ranges
from rerm.data.table import Table
from rerm.data.tensors import Shape
from rerm.errors import InputError
from rerm.models.affine import Affine
from rerm.models.lifted_map import FeatureSpace, LiftedMap
from rerm.models.lifted_weights import basis_map
from rerm.models.lifting import Lifting
from rerm.models.linear import LinearModel
from rerm.models.opaque import opaque_outputs
from rerm.models.reading import read_model_and_partitions
from rerm.models.tracing.assembly import on_basis_of
from rerm.models.tracing.steps import trace
from rerm.models.tracing.text import after_counting
from rerm.models.tracing.traced import Traced
from rerm.models.wrappers import steps_of
from rerm.runtime.cluster import is_dask


def read_feature_map(fitted: Any, X: Any, outputs: Table, row_data: Any) -> FeatureSpace:
    """Return the space of a fitted transformer's `outputs`, for flat rows X in this process."""
    features = outputs.features
    own, rows = read_model_and_partitions(
        make_pipeline(fitted, _probe(outputs)), X, row_data, regressor=True
    )
    assert isinstance(rows, LocalRows)
    job = own.compared_on(rows.template, rows.stored)
    if own.lifting is None:
        lifted = LiftedMap.of(
            features, _traced(fitted, job.table.features.count, features.count).map
        )
    else:
        lifted = _through_basis(fitted, features, own.lifting, rows.stored)
        lifted = replace(lifted, has_curves=own.lifting.encoding.layout.feature_map is not None)
    return FeatureSpace(lifted, job.table, job.decoder)


def count_rows(X: Any) -> int:
    """Return the length of what a feature map is to be fitted on, which must be in memory."""
    if is_dask(X):
        raise InputError(
            "A feature_map is fitted on all the rows at once, so X cannot be a Dask collection. "
            "Pass X.compute(), or a sample of it."
        )
    if isinstance(X, list | tuple):
        return len(X)
    if not (shape := as_container("X", X).shape):
        raise InputError(f"X must be a table or a list of documents, not {X!r:.60}.")
    return int(shape[0])


def fit_feature_map(feature_map: Any, X: Any, y: Any) -> Any:
    """Return a clone of a transformer that is fitted as in a `Pipeline`."""
    is_transformer = hasattr(feature_map, "fit") and hasattr(feature_map, "transform")
    if not is_transformer or isinstance(feature_map, type):
        raise InputError(
            "feature_map must be a scikit-learn transformer, such as SplineTransformer() or a "
            f"ColumnTransformer, not {feature_map!r:.60}. Wrap a function in a FunctionTransformer."
        )
    fitted = clone(feature_map)
    try:
        fitted.fit(copy.deepcopy(X), y)  # a step with copy=False may overwrite its rows
    except (TypeError, ValueError) as error:
        raise InputError(f"feature_map cannot be fitted on X: {error}") from error
    return fitted


def outputs_of(fitted: Any, X: Any) -> Table:
    """Return what a fitted transformer makes of X, which must be finite numbers."""
    outputs = fitted.transform(copy.deepcopy(X))
    try:
        table = read_table(outputs)
    except InputError as error:
        raise InputError(
            f"feature_map must give finite numbers, but of its output as X: {error} "
            "An encoder or a SimpleImputer among its steps can do so."
        ) from None
    if len(table) != (rows := count_rows(X)):
        raise InputError(
            f"feature_map gives {len(table):,} rows for X's {rows:,}. It must keep every row; a "
            "vectorizer takes a list or a Series of documents, and not a frame."
        )
    names = _output_names(fitted) or ()
    if len(names) != table.features.count:
        return table
    return replace(table, features=Features(len(names), names))


def classifier_after(fitted: Any, halfspace: LinearModel, shape: Shape | None) -> Any:
    """Return the pipeline of a transformer and a halfspace. `shape` is that of X's images."""
    last: Any = Perceptron()
    last.coef_, last.intercept_ = np.atleast_2d(halfspace.coef), np.atleast_1d(halfspace.intercept)
    last.classes_, last.n_features_in_ = halfspace.classes, last.coef_.shape[1]
    last._mapped_input = shape, len(list(steps_of(fitted)))
    return make_pipeline(fitted, last)


def _output_names(fitted: Any) -> tuple[Hashable, ...] | None:
    with suppress(AttributeError, ValueError):
        return tuple(fitted.get_feature_names_out())
    return None


def _probe(outputs: Table) -> Any:
    """Return a regressor in whose prediction no output is lost in the rounding of the others."""
    sizes = np.abs(column_ranges(outputs.block(slice(None)))).max(axis=0)
    probe, shares = LinearRegression(), np.random.default_rng(0).uniform(1, 2, len(sizes))
    probe.coef_ = shares / np.clip(np.where(sizes > 0, sizes, 1.0), 1e-100, 1e100)
    probe.intercept_, probe.n_features_in_ = 0.0, len(sizes)
    return probe


def _traced(fitted: Any, columns: int, outputs: int) -> Traced:
    steps = list(steps_of(fitted))
    if steps and isinstance(steps[0], CountVectorizer):  # its columns are the counts of the words
        steps[:1] = after_counting(steps[0])
    return trace(Traced.of_columns(columns), steps, (), outputs)


def _through_basis(fitted: Any, features: Features, lifting: Lifting, stored: Any) -> LiftedMap:
    """Compose the map from the encoded features to the probe's basis with that to the outputs."""
    model = lifting.encoding.model
    outer = on_basis_of(model, _traced(fitted, model.width, features.count))
    inner, additive = basis_map(lifting.encoding), outer.inputs - opaque_outputs(model)
    # The opaque outputs come last in the basis. The encoding holds only their sum under the probe.
    kept = sparse.eye_array(outer.inputs, additive) @ sparse.eye_array(additive, inner.outputs)
    zeros = np.zeros(outer.inputs)
    whole = inner.then(Affine(kept.tocsr(), zeros, kept.tocsr(), zeros)).then(outer)
    if not model.opaque_steps:
        return LiftedMap.of(features, whole)
    rows = stored if model.vectorizer is None else sparse.csr_matrix(stored)
    opaque = sparse.hstack([sparse.csr_array(step.transform(rows)) for step in model.opaque_steps])
    matrix, sizes = (sparse.csr_array(a)[:, additive:].T for a in (outer.matrix, outer.matrix_size))
    largest = column_ranges(sparse.csr_array(abs(opaque) @ sizes))[1]
    return LiftedMap.of(features, whole, sparse.csr_array(opaque @ matrix, dtype=float), largest)
