"""One answer from the answers for several sets around each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.answers import Answer
from rerm.oracles.table import Table


def least_by_row(answers: Sequence[Answer], owners: Indices, table: Table, proof: object) -> Answer:
    """Answer for the union of each row's sets. `owners` has the row of each, answer by answer."""
    columns = [
        (a.lower, a.upper, a.slack, a.reason, a.checked_lower(), a.checked_points())
        for a in answers
    ]
    lower, upper, slack, reason, proven, admitted = map(np.concatenate, zip(*columns, strict=True))
    starts = np.cumsum([0, *(len(answer.lower) for answer in answers)])
    firsts = np.searchsorted(np.sort(owners), np.arange(len(table)))

    def least(values: Floats) -> Indices:
        return np.asarray(np.lexsort((values, owners))[firsts])

    lowest, best, proven = least(lower), least(upper), proven[least(proven)]

    def points(rows: Indices) -> Floats:
        Z, chosen = np.empty((len(rows), table.features.count)), best[rows]
        sources = np.searchsorted(starts, chosen, side="right") - 1
        for source in np.unique(sources):
            at = sources == source
            Z[at] = answers[source].points(chosen[at] - starts[source])
        return Z

    return Answer(
        lower=lower[lowest],
        upper=upper[best],
        slack=slack[least(-np.nan_to_num(slack, nan=np.inf))],
        checked=(proven >= lower[lowest]) & admitted[best],
        reason=reason[lowest],
        points=points,
        exact_points=all(answer.exact_points for answer in answers),
        calls=sum(answer.calls for answer in answers),
        proof=proof,
        proven=proven,
        admitted=admitted[best],
    )


def inner_answers(answers: Sequence[Answer | None], part: int | None = None) -> list[Answer | None]:
    """Unwrap answers whose proof is another route's answer, or one for each `part`."""
    proofs: list[Any] = [None if answer is None else answer.proof for answer in answers]
    if part is None:
        return proofs
    return [parts[part] if parts is not None and part < len(parts) else None for parts in proofs]
