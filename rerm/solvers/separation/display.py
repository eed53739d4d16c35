"""Solutions as HTML tables, for notebooks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rerm.certify.display import certificate_html, html_table

if TYPE_CHECKING:
    from rerm import LinearModel, Solution, Witness

_MOST_ROWS, _MOST_COLUMNS = 8, 6


def solution_html(solution: "Solution") -> str:
    certificate, witness, status = solution.certificate, solution.witness, str(solution.status)
    if status == "separated" and certificate is not None and not certificate.checked.all():
        status += ", by unchecked verdicts"
    facts: dict[str, object] = {"status": status}
    if solution.margin is not None:
        facts["worst-case margin"] = f"{solution.margin:.4g}"
    facts |= {"rounds": f"{len(solution.history):,}", "oracle calls": f"{solution.oracle_calls:,}"}
    return (
        html_table("Solution", list(facts), [facts.values()])
        + ("" if solution.model is None else _weights(solution.model))
        + ("" if certificate is None else certificate_html(certificate))
        + ("" if witness is None else witness_html(witness))
    )


def witness_html(witness: "Witness") -> str:
    heaviest = np.argsort(-witness.weights, kind="stable")[:_MOST_ROWS]
    caption = f"Witness: no standardised margin is above {witness.margin_bound:.2g}" + _omission(
        len(witness.rows), "heaviest", "points"
    )
    rows = [
        (witness.rows[k], f"{witness.weights[k]:.4g}", _point(witness.points[k].tolist()))
        for k in heaviest
    ]
    return html_table(caption, ("row", "weight", "point"), rows)


def _weights(model: "LinearModel") -> str:
    coef = np.ravel(model.coef)
    names = model.feature_names or [f"feature {j}" for j in range(len(coef))]
    largest = np.sort(np.argsort(-np.abs(coef), kind="stable")[:_MOST_ROWS])
    rows = [(names[j], f"{coef[j]:.4g}") for j in largest]
    rows.append(("(intercept)", f"{np.ravel(model.intercept)[0]:.4g}"))
    side = "" if model.classes is None else f", positive for class {model.classes[1]}"
    return html_table(
        f"Model{side}{_omission(len(coef), 'largest', 'weights')}", ("", "weight"), rows
    )


def _omission(count: int, which: str, things: str) -> str:
    return f" (the {_MOST_ROWS} {which} of {count:,} {things})" * (count > _MOST_ROWS)


def _point(values: Sequence[float]) -> str:
    shown = [f"{value:.4g}" for value in values[:_MOST_COLUMNS]]
    return f"({', '.join(shown + ['…'] * (len(values) > _MOST_COLUMNS))})"
