"""scikit-learn's affine transformers, as the arithmetic that each really does."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection
from sklearn.utils import _safe_indexing  # documented as public, in spite of its name

from rerm.errors import InputError
from rerm.models.affine import Affine, chain, product, scaling, selection, shift, side_by_side
from rerm.models.wrappers import overridden_method, require_fitted, steps_of
from rerm.numerics.arrays import Indices


class NotAffine(InputError):
    """A step is not known to be affine, so the model must be traced."""


def stages_of(steps: Iterable[Any]) -> list[Affine]:
    """Return the arithmetic of these transformers, in order. The identity has none."""
    stages: list[Affine] = []
    for step in steps:
        read = next((read for kinds, read in _READERS if isinstance(step, kinds)), None)
        if read is None or getattr(step, "clip", False) or overridden_method(step):
            raise NotAffine
        require_fitted(step)
        stages += read(step)
    return stages


def _standard_scaler(step: Any) -> Iterator[Affine]:
    if step.with_mean:
        yield shift(-step.mean_)
    if step.with_std:
        yield scaling(step.scale_, divide=True)


def _robust_scaler(step: Any) -> Iterator[Affine]:
    if step.with_centering:
        yield shift(-step.center_)
    if step.with_scaling:
        yield scaling(step.scale_, divide=True)


def _pca(step: Any) -> Iterator[Affine]:
    yield from (shift(-step.mean_), product(step.components_))
    if step.whiten:
        scale = np.sqrt(step.explained_variance_)
        yield scaling(np.maximum(scale, np.finfo(scale.dtype).eps), divide=True)


def _lda(step: Any) -> Iterator[Affine]:
    if step.solver == "svd":
        yield shift(-step.xbar_)
    yield product(step.scalings_[:, : len(step.get_feature_names_out())].T)


def _function_transformer(step: Any) -> list[Affine]:
    if step.func is not None:
        raise NotAffine
    return []


def _tfidf(step: Any) -> list[Affine]:
    if step.norm is not None or step.sublinear_tf:
        raise NotAffine
    return [scaling(step.idf_)] if step.use_idf else []


def _column_transformer(step: Any) -> Iterator[Affine]:
    parts = ((name, inner, positions_of(step, key)) for name, inner, key in step.transformers_)
    yield _join(step, parts)


def _feature_union(step: Any) -> Iterator[Affine]:
    yield _join(step, ((name, inner, None) for name, inner in step.transformer_list))


def _join(step: Any, parts: Iterable[tuple[str, Any, Indices | None]]) -> Affine:
    """Put transformers side by side, each on its columns, or with None on all of them."""
    branches = []
    for name, inner, columns in parts:
        if inner != "drop" and (columns is None or len(columns)):
            picked = [] if columns is None else [selection(columns, step.n_features_in_)]
            branches.append((name, picked + stages_of(steps_of(inner))))
    width = next((stages[0].inputs for _, stages in branches if stages), None)
    width = width or step.n_features_in_
    weights, joined = step.transformer_weights or {}, []
    for name, stages in branches:
        branch = chain(stages or [selection(np.arange(width), width)])
        if weights.get(name) is not None:
            # Integers stay integers only in a branch that does no arithmetic of its own.
            weight = weights[name] * 1.0 if branch.depth else weights[name]
            branch = branch.then(scaling(np.full(branch.outputs, weight)))
        joined.append(branch)
    return side_by_side(joined)


def positions_of(step: Any, key: Any) -> Indices:
    """Resolve names, positions, masks and slices by the rules that scikit-learn itself uses."""
    if not isinstance(key, slice) and not np.size(key):
        return np.zeros(0, dtype=np.intp)
    names = getattr(step, "feature_names_in_", None)
    numbers = pd.DataFrame(np.arange(step.n_features_in_)[None], columns=names)
    return np.ravel(_safe_indexing(numbers, key, axis=1)).astype(np.intp)


def _selector(step: Any) -> Iterator[Affine]:
    kept = step.get_support()
    yield selection(np.flatnonzero(kept), len(kept))


_READERS: tuple[tuple[Any, Callable[[Any], Iterable[Affine]]], ...] = (
    (StandardScaler, _standard_scaler),
    (RobustScaler, _robust_scaler),
    (MinMaxScaler, lambda step: [scaling(step.scale_), shift(step.min_)]),
    (MaxAbsScaler, lambda step: [scaling(step.scale_, divide=True)]),
    ((PCA, IncrementalPCA), _pca),
    (
        (TruncatedSVD, GaussianRandomProjection, SparseRandomProjection),
        lambda step: [product(step.components_)],
    ),
    (LinearDiscriminantAnalysis, _lda),
    (SelectorMixin, _selector),
    (FunctionTransformer, _function_transformer),
    (TfidfTransformer, _tfidf),
    (ColumnTransformer, _column_transformer),
    (FeatureUnion, _feature_union),
)
