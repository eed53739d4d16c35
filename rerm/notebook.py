"""Results as HTML tables, for notebooks. Every cell and caption is escaped, in `_table`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from rerm.numerics.arrays import Mask
from rerm.shares import percent

if TYPE_CHECKING:
    from rerm import Certificate, ClaimVerdicts, LinearModel, Solution, Witness

_MOST_ROWS, _MOST_COLUMNS = 8, 6


def certificate_html(certificate: "Certificate") -> str:
    caption = (
        f"Certificate of {len(certificate.robust):,} rows: route {certificate.route}, "
        f"clean accuracy {percent(certificate.clean_accuracy)}"
    )
    verdicts = {name: getattr(certificate, name) for name in ("robust", "attacked", "unknown")}
    return _tally(caption, verdicts, certificate.checked, certificate.reason)


def claims_html(claims: "ClaimVerdicts") -> str:
    verdicts = {name: getattr(claims, name) for name in ("confirmed", "refuted", "unknown")}
    verdicts["no claim"] = ~(claims.confirmed | claims.refuted | claims.unknown)
    checked = claims.checked | verdicts["no claim"]
    return _tally(f"Claims about {len(checked):,} rows", verdicts, checked, claims.reason)


def solution_html(solution: "Solution") -> str:
    certificate, witness, status = solution.certificate, solution.witness, str(solution.status)
    if status == "separated" and certificate is not None and not certificate.checked.all():
        status += ", by unchecked verdicts"
    facts: dict[str, object] = {"status": status}
    if solution.margin is not None:
        facts["worst-case margin"] = f"{solution.margin:.4g}"
    facts |= {"rounds": f"{len(solution.history):,}", "oracle calls": f"{solution.oracle_calls:,}"}
    return (
        _table("Solution", list(facts), [facts.values()])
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
    return _table(caption, ("row", "weight", "point"), rows)


def _weights(model: "LinearModel") -> str:
    coef = np.ravel(model.coef)
    names = model.feature_names or [f"feature {j}" for j in range(len(coef))]
    largest = np.sort(np.argsort(-np.abs(coef), kind="stable")[:_MOST_ROWS])
    rows = [(names[j], f"{coef[j]:.4g}") for j in largest]
    rows.append(("(intercept)", f"{np.ravel(model.intercept)[0]:.4g}"))
    side = "" if model.classes is None else f", positive for class {model.classes[1]}"
    return _table(f"Model{side}{_omission(len(coef), 'largest', 'weights')}", ("", "weight"), rows)


def _tally(caption: str, verdicts: dict[str, Mask], checked: Mask, reason: np.ndarray) -> str:
    """Count the rows of each verdict. A column that would be blank is left out."""
    columns = {
        "verdict": list(verdicts),
        "rows": [f"{rows.sum():,}" for rows in verdicts.values()],
        "share": [percent(float(rows.mean())) for rows in verdicts.values()],
        "of them unchecked": [
            f"{count:,}" if name != "unknown" and (count := (rows & ~checked).sum()) else ""
            for name, rows in verdicts.items()
        ],
        "commonest reason": [_commonest(reason[rows]) for rows in verdicts.values()],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    return _table(caption, list(shown), zip(*shown.values(), strict=True))


def _commonest(reasons: Iterable[str]) -> str:
    commonest = Counter(filter(None, reasons)).most_common(1)
    return "".join(f"{reason} ({count:,})" for reason, count in commonest)


def _omission(count: int, which: str, things: str) -> str:
    return f" (the {_MOST_ROWS} {which} of {count:,} {things})" * (count > _MOST_ROWS)


def _point(values: Sequence[float]) -> str:
    shown = [f"{value:.4g}" for value in values[:_MOST_COLUMNS]]
    return f"({', '.join(shown + ['…'] * (len(values) > _MOST_COLUMNS))})"


def _table(caption: str, header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    # The classes keep MathJax, old and new, from typesetting the text between two dollar signs.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        '<caption style="caption-side: top; text-align: left; white-space: nowrap">'
        f"{escape(caption)}</caption><thead>{line('th', header)}</thead>"
        f"<tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )
