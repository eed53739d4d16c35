"""`certify_model`: certifying each partition of the rows, and joining the results."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.certify.certificate import PER_ROW_FIELDS, Certificate, ProofSource, RowWriter
from rerm.certify.jobs import certify_job
from rerm.certify.report.subject import subject_of
from rerm.certify.sample import Sample
from rerm.data.labels import read_positions
from rerm.data.partitions import Partitions
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.models.job import Job
from rerm.models.reading import JobModel, read_model_and_partitions
from rerm.numerics.arrays import Indices, Mask, Matrix
from rerm.oracles.interface import Route
from rerm.oracles.remote import route_loader
from rerm.proofs.sparse_rows import SparseRows
from rerm.runtime.clock import Clock
from rerm.runtime.memory import require_memory
from rerm.sets.base import Threat
from rerm.sets.by_class import Labels


def certify_model(
    model: Any,
    X: Any,
    y: Any,
    threat: Threat,
    *,
    row_data: Mapping[str, Any] | None = None,
    tight: bool = True,
    solver: str | None = None,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Certificate:
    """For each row, prove that no point of U(x) changes the model's answer, or find one that does.

    Parameters
    ----------
    model : LinearModel, tuple (coef, intercept), or fitted scikit-learn linear classifier
        It may end a pipeline that transforms each column by itself, or be the best of a search.
        statsmodels' Logit, Probit, binomial GLM and MNLogit results are taken too.
    X : array, DataFrame or sparse matrix of shape (n_rows, n_features), or documents
        It may hold whatever text and missing cells the model takes, or be a stack of images.
        A Dask array or DataFrame is certified block by block, where its blocks lie.
    y : array of shape (n_rows,), or one-hot of shape (n_rows, n_classes)
    threat : set, or function (z, x) -> CVXPY constraints
        It acts on X as passed, before any scaler.
    row_data : dict of arrays of shape (n_rows,) or (n_rows, length), optional
        A value or a vector for each row, for the threat functions with a parameter of that name.
    tight : bool
        If False, a row may stop as soon as its verdict is known, with its bounds still apart.
    solver : {"clarabel", "ecos", "scs", "highs"}, optional
        Naming one forces a solver route, even where there is a closed form.
    n_jobs : int, optional
        Cores to use, or -1 for all. The verdicts do not depend on it.
    time_limit : float, optional
        Seconds. Rows that are not settled by then are unknown.
    progress : bool, optional
        Whether to show a bar on standard error. By default, long jobs do on a terminal.
    """
    own, rows = read_model_and_partitions(model, X, row_data)
    folded = own.linear
    weight_rows = len(np.atleast_2d(folded.coef))
    positions = read_positions(rows.order.fetch("y", y), len(rows), folded.classes, weight_rows)
    classes = max(weight_rows, 2) if folded.classes is None else len(folded.classes)
    with Clock(time_limit, progress, "Certifying", len(rows) * (classes - 1)) as clock:
        labels = Labels(positions, folded.classes, weight_rows)
        route = route_loader(threat, rows, solver, n_jobs, clock, labels)
        tasks = _PartitionTasks(own, route, tight, rows.keeps_results)
        fields = _concatenate(rows.map(tasks.verdicts, positions, clock=clock))
    fields["_evidence"] = fields["_evidence"] or _Recomputed(tasks, rows.compact(), positions)
    fields.update(_index=rows.order.index, _decoder=own.decoder(rows))
    fields["_subject"] = subject_of(model, own, rows.template.features, positions, threat)
    fields.update(_image=rows.template.features.image)
    return Certificate(**fields)


@final
@dataclass(frozen=True)
class _PartitionTasks:
    """What is done with one partition of the rows, wherever it lies."""

    model: JobModel
    route: Callable[[], Route]
    tight: bool
    keeps_results: bool

    def certify(self, job: Job, clock: Clock, positions: Indices) -> Certificate:
        sample = Sample.by_class(job.table, positions, self.route())
        return certify_job(job, sample, tight=self.tight, clock=clock)

    def verdicts(self, table: Table, stored: Any, clock: Clock, positions: Indices) -> Any:
        """Return the fields of the certificate, with the oracle's results if they can be kept."""
        fields = vars(self.certify(self.model.compared_on(table, stored), clock, positions))
        return fields if self.keeps_results else fields | {"_evidence": None}

    def points(
        self,
        ask: Callable[[Certificate, Indices], Matrix],
        table: Table,
        stored: Any,
        clock: Clock,
        positions: Indices,
        wanted: Mask,
        attacked: Mask,
    ) -> Matrix:
        """Certify the rows again, and `ask` about the `wanted`. Those `attacked` must be so."""
        found = self.certify(self.model.on(table, stored), clock, positions)
        if (wanted & attacked & ~found.attacked).any():
            raise InputError(
                "An attack could not be found again, so the threat's own oracle does not always "
                "give the same answer. Certify these rows in one process, which keeps its points."
            )
        return ask(found, np.flatnonzero(wanted))


def _concatenate(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the fields of one certificate, given those of each partition's."""
    if len(parts) == 1:
        return parts[0]
    names = (*PER_ROW_FIELDS, "_correct")
    fields = {name: np.concatenate([part[name] for part in parts]) for name in names}
    accuracy, calls = float(fields["_correct"].mean()), sum(part["oracle_calls"] for part in parts)
    return {**parts[0], **fields, "clean_accuracy": accuracy, "oracle_calls": calls}


@final
@dataclass(frozen=True)
class _Recomputed:
    """A `ProofSource` for partitions that keep nothing, which certifies them again when asked."""

    tasks: _PartitionTasks
    rows: Partitions
    positions: Indices

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.rows.template.features.count

    @property
    def is_sparse(self) -> bool:
        return bool(self.rows.template.storage.is_sparse)

    @property
    def names(self) -> tuple[Hashable, ...] | None:
        return self.rows.template.features.names

    def points(self, certificate: Certificate, rows: Indices, *, as_sparse: bool) -> Matrix:
        ask = partial(Certificate.adversarial_at, sparse=as_sparse)
        return self._asked(ask, certificate, rows, as_sparse)

    def moves(
        self, certificate: Certificate, rows: Indices, *, as_sparse: bool
    ) -> tuple[Matrix, Matrix]:
        both = self._asked(partial(_side_by_side, as_sparse), certificate, rows, as_sparse, 2)
        return both[:, : self.shape[1]], both[:, self.shape[1] :]

    def undone(self, certificate: Certificate, rows: Indices) -> Indices:
        return self._gathered().undone(certificate, rows)

    def _asked(
        self, ask: Any, certificate: Certificate, rows: Indices, as_sparse: bool, copies: int = 1
    ) -> Matrix:
        distinct, places = np.unique(rows, return_inverse=True)
        columns = self.positions, np.isin(np.arange(len(self.rows)), rows), certificate.attacked
        task = partial(self.tasks.points, ask)
        found = self.rows.map(task, *columns, clock=Clock(), rows=distinct)
        points = _stack([np.empty((0, copies * self.shape[1])), *found], as_sparse)
        del found  # so that there are never three copies
        return points[places]

    def compact_points(self) -> SparseRows:
        return self._gathered().compact_points()

    def contents(self, certificate: Certificate, write: RowWriter, clock: Clock) -> dict[str, Any]:
        return self._gathered().contents(certificate, write, clock)

    def _gathered(self) -> ProofSource:
        """Bring the rows to this process, and certify them here."""
        if not self.is_sparse:
            require_memory("The rows", (2, *self.shape), "Certify them in several parts.")
        blocks = self.rows.map(lambda table, *_: table.block(slice(None)), clock=Clock())
        X = _stack(blocks, self.is_sparse)
        del blocks
        table = replace(self.rows.template.with_values(X), numbers=np.arange(X.shape[0]))
        results = self.tasks.certify(
            self.tasks.model.on(table, None), Clock(), self.positions
        )._evidence
        assert not isinstance(results, dict)
        return results


def _side_by_side(as_sparse: bool, certificate: Certificate, rows: Indices) -> Matrix:
    moves = certificate._source.moves(certificate, rows, as_sparse=as_sparse)
    return sparse.hstack(moves, "csr") if as_sparse else np.hstack(moves)


def _stack(blocks: list[Matrix], as_sparse: bool) -> Matrix:
    if as_sparse:
        return sparse.vstack([sparse.csr_array(block) for block in blocks], "csr")
    return np.vstack(blocks)
