"""The report's counts. Each row has one outcome, which is its verdict told more finely."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from rerm.certify.display import Bar, HtmlTable
from rerm.certify.report.subject import Subject
from rerm.data.prose import MOST_LISTED, counted, joined, percentage, shortened
from rerm.numerics.arrays import Indices, Mask

if TYPE_CHECKING:
    from rerm import Certificate

# Each outcome's CSS class and name, in the order of their numbers.
OUTCOMES = (
    ("proven", "proven robust"),
    ("unchecked-robust", "robust but unchecked"),
    ("unknown", "unknown"),
    ("flipped", "flipped by a change"),
    ("unchecked-flipped", "flipped but unchecked"),
    ("misclassified", "misclassified"),
)
PROVEN, UNCHECKED_ROBUST, UNKNOWN, FLIPPED, UNCHECKED_FLIPPED, MISCLASSIFIED = range(len(OUTCOMES))
_MOST_REASONS = 8


def outcomes_of(certificate: "Certificate", correct: Mask) -> Indices:
    robust, attacked, checked = certificate.robust, certificate.attacked, certificate.checked
    cases = [robust & checked, robust, attacked & ~correct, attacked & checked, attacked]
    outcomes = [PROVEN, UNCHECKED_ROBUST, MISCLASSIFIED, FLIPPED, UNCHECKED_FLIPPED]
    return np.select(cases, outcomes, UNKNOWN)


def verdict_section(
    certificate: "Certificate", subject: Subject, outcomes: Indices
) -> dict[str, Any]:
    by_class = np.zeros((len(subject["classes"]), len(OUTCOMES)), dtype=np.intp)
    np.add.at(by_class, (subject["positions"], outcomes), 1)
    counts, rows = by_class.sum(axis=0), len(outcomes)
    shown = [k for k, count in enumerate(counts) if count or "unchecked" not in OUTCOMES[k][0]]
    overall = [
        ("attacked: " * (k > UNKNOWN) + OUTCOMES[k][1], f"{n:,}", percentage(n / rows))
        for k, n in zip(shown, counts[shown], strict=True)
    ]
    caption = f"All rows. With no adversary, {percentage(certificate.clean_accuracy)} are correct."
    return {
        "headline": f"Proven robust: {counts[PROVEN]:,} of {counted(rows, 'row')} "
        f"({percentage(counts[PROVEN] / rows)})",
        "segments": _segments(counts),
        "legend": [(*OUTCOMES[k], f"{counts[k]:,}") for k in shown],
        "cautions": _cautions(by_class, subject),
        "overall": HtmlTable(caption, ("verdict", "rows", "share"), overall),
        "by_class": _class_table(by_class, subject, shown),
        "reasons": _reason_table(Counter(certificate.reason[outcomes == UNKNOWN])),
    }


def _segments(counts: Indices) -> list[tuple[str, float]]:
    return [(kind, count / counts.sum()) for (kind, _), count in zip(OUTCOMES, counts, strict=True)]


def _cautions(by_class: Indices, subject: Subject) -> list[str]:
    """Say what a reader of the headline alone would get wrong."""
    sentences, is_still = [], subject["is_still"]
    if unchecked := by_class[:, UNCHECKED_ROBUST].sum():
        sentences.append(
            f"That leaves out {counted(unchecked, 'row')} found robust with no checkable proof."
        )
    if still := by_class[is_still, PROVEN].sum():
        names = [subject["classes"][k] for k in np.flatnonzero(is_still & by_class.any(axis=1))]
        text = f"Rows labelled {joined(names)} cannot move, and make up {still:,} of those proven."
        if moving := by_class[~is_still].sum():
            proven = by_class[~is_still, PROVEN].sum()
            text += (
                f" Among the other rows, the count is {proven:,} of {moving:,} "
                f"({percentage(proven / moving)})."
            )
        sentences.append(text)
    return sentences


def _class_table(by_class: Indices, subject: Subject, shown: list[int]) -> HtmlTable:
    """List the classes that have rows. If they are many, list the weakest and add up the rest."""
    totals, caption, rest = by_class.sum(axis=1), "By label", []
    if len(listed := np.flatnonzero(totals)) > MOST_LISTED + 1:
        listed = listed[np.argsort(by_class[listed, PROVEN] / totals[listed], kind="stable")]
        listed, others = listed[:MOST_LISTED], listed[MOST_LISTED:]
        rest = [(f"the other {len(others):,}", by_class[others].sum(axis=0))]
        caption += f": the {MOST_LISTED} with the least share proven"
    names, is_still = subject["classes"], subject["is_still"]
    lines = [(names[k] + " (cannot move)" * bool(is_still[k]), by_class[k]) for k in listed]
    rows: list[list[str | Bar]] = [
        [
            name,
            *(f"{count:,}" for count in (counts.sum(), *counts[shown])),
            Bar(percentage(counts[PROVEN] / counts.sum()), _segments(counts)),
        ]
        for name, counts in lines + rest
    ]
    return HtmlTable(caption, ["label", "rows", *(OUTCOMES[k][1] for k in shown), "proven"], rows)


def _reason_table(reasons: Counter[str]) -> HtmlTable:
    listed = [(shortened(text, 400), count) for text, count in reasons.most_common(_MOST_REASONS)]
    if others := reasons.total() - sum(count for _, count in listed):
        listed.append(("other reasons", others))
    rows = [(text, f"{count:,}") for text, count in listed]
    return HtmlTable("Why rows are unknown", ("reason", "rows"), rows)
