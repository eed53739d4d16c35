"""The model and rows that a user passes, checked against each other.

A job whose model is affine, and whose rows are finite numbers with no `row_data`, is read as it is.
Any other is lifted.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, final

import numpy as np

from rerm.data.containers import stack_rows, take_rows
from rerm.data.decoding import Decoder
from rerm.data.partitions import LocalRows, Partitions, RemoteRows, read_partitions
from rerm.data.row_data import read_row_data
from rerm.data.row_order import RowOrder, index_of
from rerm.data.table import Table
from rerm.data.tensors import flat_rows
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm
from rerm.models.additive_model import AdditiveModel
from rerm.models.agreement import require_same_as_pipeline, require_same_on_rows
from rerm.models.columns import for_columns
from rerm.models.fitted import linear_part, read_fitted
from rerm.models.job import Job
from rerm.models.lifting import Lifting, are_documents, as_additive, cells_for, dropped_columns
from rerm.models.linear import LinearModel, features_of
from rerm.models.narrow_types import require_same_jumps
from rerm.models.pipeline import Pipeline
from rerm.models.scores import Scores
from rerm.models.survey import Survey
from rerm.numerics.arrays import Indices
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks, computed, is_dask


@final
@dataclass(frozen=True)
class JobModel:
    """A model that is linear in a job's features.

    Attributes
    ----------
    precision
        That of the rows. Every partition gets the first one's, but has its own integer types.
    pipeline
        What attacks must be tried on, if the model is not affine and its original is at hand.
    """

    linear: LinearModel
    precision: np.dtype[Any]
    lifting: Lifting | None = None
    pipeline: Pipeline | None = None

    def on(self, table: Table, stored: Any) -> Job:
        """Return the job on one partition. `stored` holds its rows as the user does, or is None."""
        scores = Scores.of(self.linear, self.precision, table.largest_integer)
        if self.lifting is None or stored is None:
            return Job(scores, table)
        scores = replace(scores, features=table.features)
        return Job(scores, table, self.lifting.decoder(stored), self.pipeline)

    def compared_on(self, table: Table, stored: Any) -> Job:
        """Return the same, once the model's original has scored the rows as its weights do."""
        job = self.on(table, stored)
        if self.lifting is None:
            require_same_on_rows(self.linear, job.scores, table, stored)
        else:
            require_same_as_pipeline(self.lifting.encoding.model, job.scores, table, stored)
        return job

    def decoder(self, rows: Partitions) -> Decoder | None:
        """Return what a result keeps to decode its points, if they are encoded."""
        if self.lifting is None or rows.template.features.layout is None:
            return None
        if isinstance(rows, RemoteRows):
            return replace(self.lifting.decoder(None), fetch=partial(_fetch, rows.compact()))
        return self.lifting.decoder(rows.stored)


def read_job(model: Any, X: Any, row_data: Any = None, *, regressor: bool = False) -> Job:
    """Read a model and all its rows, and check that it scores them as its weights say."""
    own, rows = read_model_and_partitions(model, X, row_data, regressor=regressor, gather=True)
    assert isinstance(rows, LocalRows)
    return own.compared_on(rows.template, rows.stored)


def read_model_and_partitions(
    model: Any, X: Any, row_data: Any = None, *, regressor: bool = False, gather: bool = False
) -> tuple[JobModel, Partitions]:
    """Read a model, and its rows where they lie unless it is to `gather` them here.

    Comparing their scores is left to the tasks.
    """
    folded = read_model(model, regressor=regressor)
    X, image = flat_rows(X, linear_part(folded)._input_shape)
    own, rows = _read_rows(for_columns(folded, X), X, row_data, gather)
    return own, replace(rows, template=rows.template.with_image(image))


def _read_rows(
    folded: LinearModel | AdditiveForm, X: Any, row_data: Any, gather: bool
) -> tuple[JobModel, Partitions]:
    has_data = not (row_data is None or (isinstance(row_data, dict) and not row_data))
    if isinstance(folded, LinearModel) and not has_data:
        try:
            rows = read_partitions(X, gather=gather)
        except InputError:
            if not dropped_columns(folded):
                raise  # else what is not a number may be in a column that the model drops
        else:
            rows = replace(rows, template=_with_model_features(rows.template, folded))
            return JobModel(folded, rows.template.precision), rows
    additive = as_additive(folded)
    is_remote = is_dask(X) and not gather and not are_documents(additive, X)
    lifting, lifted = (_lift_blocks if is_remote else _lift)(additive, X, row_data)
    is_at_hand = additive.estimator is not None and additive.linear.classes is not None
    pipeline = Pipeline(additive) if folded is additive and is_at_hand else None
    return JobModel(lifting.linear, lifted.template.precision, lifting, pipeline), lifted


def _lift(model: AdditiveForm, given: Any, row_data: Any) -> tuple[Lifting, Partitions]:
    cells = cells_for(model, X := computed("X", given))
    order, survey = RowOrder.of(given, index_of(X)), Survey.of(model, cells)
    lifting = Lifting.of(model, survey, read_row_data(row_data, len(cells), order))
    table = replace(lifting.table(cells), order=order)
    require_same_jumps(model, cells)
    return lifting, LocalRows(
        table, take_rows(cells.stored, np.arange(len(cells)))
    )  # the user may write to X


def _lift_blocks(model: AdditiveForm, X: Any, row_data: Any) -> tuple[Lifting, Partitions]:
    blocks = DaskBlocks.of(X)
    surveys, (index, *others) = zip(*blocks.map(partial(_survey, model)), strict=True)
    survey = reduce(partial(Survey.merged, model=model), surveys)
    order = RowOrder.of(X, None if index is None else index.append(others))
    lifting = Lifting.of(model, survey, read_row_data(row_data, len(blocks), order))
    return lifting, RemoteRows.of(blocks, lifting.read_block)


def _survey(model: AdditiveForm, block: Any, first: int) -> tuple[Survey, Any]:
    cells = cells_for(model, block, first)
    require_same_jumps(model, cells)
    return Survey.of(model, cells), index_of(block)


def _fetch(partitions: RemoteRows, rows: Indices) -> Any:
    """Bring some rows of a Dask collection here."""
    distinct, places = np.unique(rows, return_inverse=True)
    parts = partitions.map(
        lambda _table, block, _clock, wanted: take_rows(block, np.flatnonzero(wanted)),
        np.isin(np.arange(len(partitions)), distinct),
        clock=Clock(),
        rows=distinct if len(distinct) else np.zeros(1, dtype=np.intp),
    )
    return take_rows(stack_rows(parts), places)


def _with_model_features(table: Table, model: LinearModel) -> Table:
    """Check that the rows have the model's features, and lend them its names if they have none."""
    (features := features_of(model)).require_same(table.features, "the model")
    return replace(table, features=features) if table.features.names is None else table


def read_model(model: Any, *, regressor: bool = False) -> LinearModel | AdditiveForm:
    """Read one of our models, a tuple (coef, intercept) or another library's fitted model."""
    if isinstance(model, tuple):
        if len(model) != 2:
            raise InputError(
                f"A model as a tuple must be (coef, intercept), not {len(model)} items."
            )
        return LinearModel(*model)
    if isinstance(model, AdditiveModel):
        return model._form
    if isinstance(model, LinearModel | AdditiveForm):
        return model
    return read_fitted(model, regressor=regressor)
