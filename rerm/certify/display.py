"""Results as HTML: the tables that notebooks show, and what the report shares with them.

All HTML comes from `render`, which escapes every value and spells out its control characters.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rerm.data.messages import percent, printable
from rerm.data.prose import counted
from rerm.numerics.arrays import Mask

if TYPE_CHECKING:
    from jinja2 import Environment

    from rerm import Certificate, ClaimVerdicts


class Bar(NamedTuple):
    """A cell with a stacked bar: its text, and each segment's CSS class and share of the width."""

    text: str
    segments: Sequence[tuple[str, float]]


class HtmlTable(NamedTuple):
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Bar]]


def certificate_html(certificate: "Certificate") -> str:
    caption = (
        f"Certificate of {counted(len(certificate.robust), 'row')}: route {certificate.route}, "
        f"clean accuracy {percent(certificate.clean_accuracy)}"
    )
    verdicts = {name: getattr(certificate, name) for name in ("robust", "attacked", "unknown")}
    return _verdict_table(caption, verdicts, certificate.checked, certificate.reason)


def claims_html(claims: "ClaimVerdicts") -> str:
    verdicts = {name: getattr(claims, name) for name in ("confirmed", "refuted", "unknown")}
    verdicts["no claim"] = ~(claims.confirmed | claims.refuted | claims.unknown)
    checked = claims.checked | verdicts["no claim"]
    return _verdict_table(
        f"Claims about {counted(len(checked), 'row')}", verdicts, checked, claims.reason
    )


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
    cells = [list(map(str, row)) for row in rows]
    return render("table.html", table=HtmlTable(caption, list(map(str, header)), cells))


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> "Environment":
    import jinja2  # most jobs show nothing

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rerm.certify"),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The names that `quoted` marked come at the odd places.
    environment.filters["split_at_names"] = re.compile("(?<=“)([^“”]*)(?=”)").split
    return environment
