"""One answer from several: for more rows, or for more sets around each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.answers import Answer
from rerm.oracles.table import Table


def least_by_row(answers: Sequence[Answer], owners: Indices, table: Table, proof: object) -> Answer:
    """Answer for the union of each row's sets. `owners` has the row of each, answer by answer."""
    each = end_to_end(answers, table)
    lower, upper, slack, admitted = each.lower, each.upper, each.slack, each.checked_points()
    proven = each.checked_lower()

    def least(values: Floats, instead_of_nan: float) -> Indices:
        """Return each row's first set with its least value."""
        values = np.where(np.isnan(values), instead_of_nan, values)
        minima, firsts = np.full(len(table), np.inf), np.full(len(table), len(owners))
        np.minimum.at(minima, owners, values)
        attaining = np.flatnonzero(values == minima[owners])
        np.minimum.at(firsts, owners[attaining], attaining)
        return firsts

    lowest, best = least(lower, -np.inf), least(upper, np.inf)
    proven = proven[least(proven, -np.inf)]

    return Answer(
        lower=lower[lowest],
        upper=upper[best],
        slack=slack[least(-slack, -np.inf)],
        checked=(proven >= lower[lowest]) & admitted[best],
        reason=each.reason[lowest],
        points=lambda rows: each.points(best[rows]),
        exact_points=each.exact_points,
        calls=each.calls,
        proof=proof,
        proven=proven,
        admitted=admitted[best],
        evident=None if each.evident is None else each.evident[best],
    )


def end_to_end(answers: Sequence[Answer], table: Table) -> Answer:
    """Answer for the rows of one answer after another. They are its proof."""
    columns = [
        (a.lower, a.upper, a.slack, a.checked, a.reason, a.checked_lower(), a.checked_points())
        for a in answers
    ]
    lower, upper, slack, checked, reason, proven, admitted = map(
        np.concatenate, zip(*columns, strict=True)
    )
    evident = [np.zeros_like(a.checked) if a.evident is None else a.evident for a in answers]
    starts = np.cumsum([0, *(len(answer.lower) for answer in answers)])

    def points(rows: Indices) -> Floats:
        Z = np.empty((len(rows), table.features.count))
        sources = np.searchsorted(starts, rows, side="right") - 1
        for source in np.unique(sources):
            at = sources == source
            Z[at] = answers[source].points(rows[at] - starts[source])
        return Z

    return Answer(
        *(lower, upper, slack, checked, reason, points),
        exact_points=all(answer.exact_points for answer in answers),
        calls=sum(answer.calls for answer in answers),
        proof=answers,
        proven=proven,
        admitted=admitted,
        evident=np.concatenate(evident),
    )


def inner_answers(answers: Sequence[Answer | None], part: int | None = None) -> list[Answer | None]:
    """Unwrap answers whose proof is another route's answer, or one for each `part`."""
    proofs: list[Any] = [None if answer is None else answer.proof for answer in answers]
    if part is None:
        return proofs
    return [parts[part] if parts is not None and part < len(parts) else None for parts in proofs]
