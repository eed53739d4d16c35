"""Reading the rows that a robust estimator trains on, through any feature map."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

from rerm.data.labels import read_labels
from rerm.data.partitions import RemoteRows
from rerm.data.reading import read_numbers
from rerm.data.row_data import fold_index, for_fold, require_aligned
from rerm.data.row_order import RowOrder, index_of
from rerm.data.table import Table
from rerm.data.tensors import Shape
from rerm.errors import InputError
from rerm.estimators.base import LinearEstimator, as_input_errors, blank_row, block_scores
from rerm.models.feature_maps import count_rows, fit_feature_map, outputs_of, read_feature_map
from rerm.models.lifted_map import FeatureSpace
from rerm.models.table_encoder import advising_a_feature_map, default_feature_map
from rerm.models.wrappers import steps_of
from rerm.numerics.arrays import Floats, Sparse
from rerm.runtime.cluster import DaskBlocks, is_dask

_OF_X = ("n_features_in_", "feature_names_in_", "_input_shape")


class TrainingData(NamedTuple):
    """The `rows` that the model weighs. With a `space`, the threat acts on its rows instead."""

    rows: Table | RemoteRows
    targets: NDArray[Any]
    weights: Floats
    space: FeatureSpace | None


class TableEstimator(LinearEstimator):
    """An estimator whose scores are φ(X) @ coef_.T + intercept_, where φ may be the identity."""

    threat: Any
    # Estimators that were pickled before there were feature maps find these here.
    feature_map: Any = None
    feature_map_: Any = None
    _mapped_input: tuple[Shape | None, int] = None, 0  # the images' shape, and the steps they pass

    __metadata_request__fit: ClassVar = {"row_data": True}  # only a threat has a use for it

    def _read(
        self, X: Any, y: Any, sample_weight: Any, row_data: Any, *, y_numeric: bool = False
    ) -> TrainingData:
        _forget(self, "coef_", *_OF_X)  # a failed fit must not leave the last one's model behind
        self.feature_map_ = None
        feature_map = default_feature_map(X) if self.feature_map is None else self.feature_map
        rows: Table | RemoteRows
        if feature_map is not None:
            rows, targets, space = self._read_mapped(feature_map, X, y, row_data, y_numeric)
        else:
            rows, targets = self._read_numbers(X, y, y_numeric)
            entries = _entries_for(row_data, len(rows), X, y)
            space = FeatureSpace.of_columns(rows, entries) if entries else None
        weights = _read_weights(rows.order.fetch("sample_weight", sample_weight), len(rows))
        if space is not None and isinstance(space.rows, Table):
            rows = space.map.table(space.rows)
        return TrainingData(rows, targets, weights, space)

    def _read_numbers(
        self, X: Any, y: Any, y_numeric: bool
    ) -> tuple[Table | RemoteRows, NDArray[Any]]:
        read = self._validate_blocks if is_dask(X) else self._validate_training_data
        with advising_a_feature_map():
            return read(X, y, y_numeric=y_numeric)

    def _read_mapped(
        self, feature_map: Any, X: Any, y: Any, row_data: Any, y_numeric: bool
    ) -> tuple[Table, NDArray[Any], FeatureSpace | None]:
        flat, image = self._flat_rows(X, reset=True)
        targets = self._validate_targets(
            RowOrder.of(X, index_of(X)), y, count_rows(flat), y_numeric
        )
        with as_input_errors():
            validate_data(self, flat, skip_check_array=True)
        self.feature_map_ = fit_feature_map(feature_map, flat, targets)
        outputs = outputs_of(self.feature_map_, flat)
        entries = _entries_for(row_data, len(outputs), X, y)
        if self.threat is None and not entries:  # nothing moves, so any transformer will do
            return outputs, targets, None
        space = read_feature_map(self.feature_map_, flat, outputs, entries)
        return outputs, targets, space.with_image(image).with_limit_points()

    def _validate_blocks(
        self, X: Any, y: ArrayLike, *, y_numeric: bool
    ) -> tuple[RemoteRows, NDArray[Any]]:
        X, image = self._flat_rows(X, reset=True)
        rows = RemoteRows.of(DaskBlocks.of(X, persist=True))
        rows = replace(rows, template=rows.template.with_image(image))
        targets = self._validate_targets(rows.order, y, len(rows), y_numeric)
        with as_input_errors():
            validate_data(self, blank_row(rows.blocks))
        return rows, targets

    def _validate_targets(self, order: RowOrder, y: Any, rows: int, y_numeric: bool) -> Any:
        with as_input_errors():
            y = self._plain_targets(order.fetch("y", y))
            targets = validate_data(self, y=y, y_numeric=y_numeric)
        read_labels(targets, rows)
        return targets

    def _scores(self, X: ArrayLike | Sparse) -> Floats:
        if self.feature_map_ is None:
            return super()._scores(X)
        check_is_fitted(self)
        X, _ = self._flat_rows(X, reset=False)
        if is_dask(X):
            return np.concatenate(DaskBlocks.of(X).map(partial(_mapped_scores, self)))
        with as_input_errors():
            validate_data(self, X, reset=False, skip_check_array=True)
            outputs = outputs_of(self.feature_map_, X)
        return np.asarray(outputs.times(self.coef_.T) + self.intercept_)

    def _training_scores(self, rows: Table | RemoteRows) -> Floats:
        if isinstance(rows, Table):
            return np.asarray(rows.times(self.coef_.T) + self.intercept_)
        return np.concatenate(rows.blocks.map(partial(block_scores, self.coef_, self.intercept_)))

    def _after_feature_map(self) -> Self:
        """Return the same weights as a model of the feature map's outputs, to end a pipeline."""
        last = copy.copy(self)
        _forget(last, "feature_map", "feature_map_", *_OF_X)
        last._mapped_input = self._input_shape, len(list(steps_of(self.feature_map_)))
        return last


def _forget(model: Any, *names: str) -> None:
    for name in vars(model).keys() & names:
        delattr(model, name)


def _mapped_scores(model: TableEstimator, block: Any, first: int) -> Floats:
    return model._scores(block)


def _entries_for(row_data: Any, rows: int, X: Any, y: Any) -> dict[str, Any]:
    entries = for_fold(row_data, rows, fold_index(X, y))
    require_aligned(entries, X, y)
    return entries


def _read_weights(given: ArrayLike | None, rows: int) -> Floats:
    weights, _ = read_numbers("sample_weight", 1.0 if given is None else given)
    if weights.shape not in ((), (rows,)):
        raise InputError(f"sample_weight must have shape ({rows},), not {weights.shape}.")
    weights = np.full(rows, weights)
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise InputError(
            f"sample_weight is {weights[row]} in row {row}. Weights must be finite and at least 0."
        )
    if not weights.any():
        raise InputError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights
