"""Certifying the blocks of a Dask array where they lie. Only per-row results come back."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.sample import Sample
from rerm.certify.verdicts import judge
from rerm.data.labels import positions_among, read_labels
from rerm.data.remote import RemoteRows
from rerm.data.storage import Storage
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.models.agreement import require_same_on_rows
from rerm.models.linear import LinearModel
from rerm.models.reading import read_model, scores_for
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.remote import RemoteSets
from rerm.proofs.certificate_file import CertificateData
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks
from rerm.runtime.memory import require_memory
from rerm.sets.base import Threat

_PER_ROW = ("robust", "attacked", "checked", "lower", "upper", "reason")


def certify_blocks(
    model: Any,
    blocks: DaskBlocks,
    y: Any,
    threat: Threat,
    solver: str | None,
    tight: bool,
    clock: Clock,
) -> Certificate:
    rows = RemoteRows.of(blocks)
    folded = read_model(model)
    scores, row = scores_for(folded, rows.row)
    labels = read_labels(rows.order.fetch("y", y), len(blocks))
    positions = positions_among(labels, scores.classes, scores.weight_rows)
    job = _Job(folded, RemoteSets.of(threat, replace(rows, row=row), solver, clock), tight)
    found = blocks.map(partial(job.verdicts, clock.silent()), blocks.split(positions), clock=clock)
    per_row: Any = {name: np.concatenate([part[name] for part in found]) for name in _PER_ROW}
    return Certificate(
        **per_row,
        clean_accuracy=sum(part["correct"] for part in found) / len(blocks),
        route=found[0]["route"],
        oracle_calls=sum(part["calls"] for part in found),
        _index=rows.order.index,
        _evidence=_Recomputed(job, blocks, positions, per_row["attacked"]),
    )


@final
@dataclass(frozen=True)
class _Job:
    """What a worker does with a block."""

    model: LinearModel
    sets: RemoteSets
    tight: bool

    def certify(self, table: Table, positions: Indices, clock: Clock) -> Certificate:
        sample = Sample.gather(table, positions, self.sets.route())
        return judge(self._scores(table), sample, tight=self.tight, clock=clock)

    def verdicts(self, clock: Clock, block: Any, first: int, own: tuple[Indices]) -> dict[str, Any]:
        table = self.sets.table(block, first)
        require_same_on_rows(self.model, self._scores(table), table, block)
        found = self.certify(table, *own, clock)
        return {name: getattr(found, name) for name in _PER_ROW} | {
            "correct": round(found.clean_accuracy * len(table)),
            "route": found.route,
            "calls": found.oracle_calls,
        }

    def points(self, block: Any, first: int, wanted: "_Wanted") -> Floats:
        found = self.certify(self.sets.table(block, first), wanted.positions, Clock())
        if (wanted.attacked & ~found.attacked[wanted.rows]).any():
            raise InputError(
                "An attack could not be found again, so the threat's own oracle does not always "
                "give the same answer. Certify these rows in one process, which keeps its points."
            )
        return found.adversarial_at(wanted.rows)

    def _scores(self, table: Table) -> Scores:
        """Every block gets the first one's precision, but may have narrower integers."""
        return Scores.of(self.model, self.sets.row.precision, table.largest_integer)

    def rows(self, block: Any, first: int) -> Floats:
        return self.sets.table(block, first).dense(slice(None))


@final
class _Wanted:
    """Some rows of one block. It is no dataclass or tuple, which Dask would take apart."""

    def __init__(self, rows: Indices, attacked: Mask, positions: Indices) -> None:
        self.rows, self.attacked, self.positions = rows, attacked, positions


@final
@dataclass(frozen=True)
class _Recomputed:
    """Workers keep nothing, so points and proofs are found again when they are asked for."""

    job: _Job
    blocks: DaskBlocks
    positions: Indices
    attacked: Mask

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks), self.blocks.columns

    def points(self, rows: Indices) -> Floats:
        starts = self.blocks.starts
        owners = np.searchsorted(starts, rows, side="right") - 1
        among, Z = np.unique(owners).tolist(), np.empty((len(rows), self.shape[1]))
        wanted = {}
        for at in among:
            own, positions = rows[owners == at], self.positions[starts[at] : starts[at + 1]]
            wanted[at] = _Wanted(own - starts[at], self.attacked[own], positions)
        for at, points in zip(
            among, self.blocks.map(self.job.points, wanted, among=among), strict=True
        ):
            Z[owners == at] = points
        return Z

    def document(self, certificate: Certificate) -> CertificateData:
        require_memory("The rows and points", (5, *self.shape), "Certify them in several parts.")
        X = np.vstack(self.blocks.map(self.job.rows))
        table = replace(self.job.sets.row, storage=Storage(X), numbers=np.arange(len(X)))
        evidence = self.job.certify(table, self.positions, Clock())._evidence
        assert not isinstance(evidence, dict)
        return evidence.document(certificate)
