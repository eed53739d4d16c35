"""Results as HTML tables, for notebooks. Every cell and caption is escaped, in `html_table`."""

from collections import Counter
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from rerm.data.messages import percent
from rerm.numerics.arrays import Mask

if TYPE_CHECKING:
    from rerm import Certificate, ClaimVerdicts


def certificate_html(certificate: "Certificate") -> str:
    caption = (
        f"Certificate of {len(certificate.robust):,} rows: route {certificate.route}, "
        f"clean accuracy {percent(certificate.clean_accuracy)}"
    )
    verdicts = {name: getattr(certificate, name) for name in ("robust", "attacked", "unknown")}
    return _verdict_table(caption, verdicts, certificate.checked, certificate.reason)


def claims_html(claims: "ClaimVerdicts") -> str:
    verdicts = {name: getattr(claims, name) for name in ("confirmed", "refuted", "unknown")}
    verdicts["no claim"] = ~(claims.confirmed | claims.refuted | claims.unknown)
    checked = claims.checked | verdicts["no claim"]
    return _verdict_table(f"Claims about {len(checked):,} rows", verdicts, checked, claims.reason)


def _verdict_table(
    caption: str, verdicts: dict[str, Mask], checked: Mask, reason: np.ndarray
) -> str:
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
    return html_table(caption, list(shown), zip(*shown.values(), strict=True))


def _commonest(reasons: Iterable[str]) -> str:
    commonest = Counter(filter(None, reasons)).most_common(1)
    return "".join(f"{reason} ({count:,})" for reason, count in commonest)


def html_table(caption: str, header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    # The classes keep MathJax, old and new, from typesetting the text between two dollar signs.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        '<caption style="caption-side: top; text-align: left; white-space: nowrap">'
        f"{escape(caption)}</caption><thead>{line('th', header)}</thead>"
        f"<tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )
