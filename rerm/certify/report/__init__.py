"""One self-contained page about a certificate, for a reviewer.

`subject` says what was assumed, `outcomes` counts the verdicts, `attacks` finds which features
attacks use, `margins` draws the histogram, and `misses` lists the nearest misses. Each gives plain
text and numbers to `templates/report.html`, which alone writes markup.
"""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pandas as pd

import rerm
from rerm.certify.display import HtmlTable, render
from rerm.certify.report.attacks import Moves, best_rivals, sample_of, usage_section
from rerm.certify.report.margins import margin_section
from rerm.certify.report.misses import miss_section, nearest_rows
from rerm.certify.report.outcomes import MISCLASSIFIED, outcomes_of, verdict_section
from rerm.certify.report.subject import Subject, subject_of_contents
from rerm.data.prose import quoted
from rerm.numerics.arrays import Indices, Mask
from rerm.runtime.files import atomic_write

if TYPE_CHECKING:
    from rerm import Certificate

CHECK_PROOFS = "Recheck every proof and attack in the file. This needs rerm, but no solver."
CHECK_SUBJECT = "Check that the file is about your model, your rows and your threat."


class Step(NamedTuple):
    """What to do, and the lines to type."""

    text: str
    lines: Sequence[str]


class Provenance(NamedTuple):
    """How to recheck a certificate, and what the command line knows of where it came from.

    Attributes
    ----------
    notes
        Sentences about the data file.
    digests
        Of the files that the steps name.
    lines
        The line of the data file on which each row starts.
    """

    steps: Sequence[Step]
    notes: Sequence[str] = ()
    digests: HtmlTable = HtmlTable("", (), ())
    lines: Indices | None = None


def write_report(
    certificate: "Certificate", path: str | os.PathLike[str], provenance: Provenance | None = None
) -> None:
    with atomic_write(path) as file:
        file.write(render("report.html", **_sections(certificate, provenance)).encode())


def _sections(certificate: "Certificate", provenance: Provenance | None) -> dict[str, Any]:
    subject, correct = _subject_and_correct(certificate)
    provenance = provenance or Provenance(_python_steps(certificate, subject))
    outcomes = outcomes_of(certificate, correct)
    is_flipped = certificate.attacked & (outcomes != MISCLASSIFIED)
    can_move = ~subject["is_still"][subject["positions"]]
    sample = sample_of(flipped := np.flatnonzero(is_flipped), subject)
    nearest = {
        "robust": nearest_rows(certificate.robust & can_move, certificate.lower),
        "flipped": nearest_rows(is_flipped, certificate.upper),
    }
    # They are asked for together, since a cluster certifies its partitions again each time.
    moves = Moves.of(certificate, subject, np.unique(np.hstack([sample, *nearest.values()])))
    name = partial(_row_name, certificate._index, provenance.lines)
    return {
        "version": rerm.__version__,
        "date": f"{datetime.now(UTC):%Y-%m-%d at %H:%M} UTC",
        "subject": subject,
        "verdicts": verdict_section(certificate, subject, outcomes),
        "usage": usage_section(moves, sample, len(flipped)),
        "margins": margin_section(certificate, outcomes),
        "nearest": [miss_section(*side, certificate, moves, name) for side in nearest.items()],
        "provenance": provenance,
    }


def _subject_and_correct(certificate: "Certificate") -> tuple[Subject, Mask]:
    if certificate._subject is not None and certificate._correct is not None:
        return cast(Subject, certificate._subject), certificate._correct
    # Release 0.1.0 pickled neither, but it did pickle the rows and the weights.
    contents = cast(dict[str, Any], certificate._evidence)
    subject = subject_of_contents(contents)
    return subject, best_rivals(subject, subject["positions"], contents["X"])[1] > 0


def _row_name(index: Any, lines: Indices | None, row: int) -> str:
    if lines is not None:
        return f"line {lines[row]}"
    is_position = index is None or (isinstance(index, pd.RangeIndex) and index[row] == row)
    return f"row {row}" if is_position else f"row {row}, index {quoted(index[[row]].tolist()[0])}"


def _python_steps(certificate: "Certificate", subject: Subject) -> list[Step]:
    is_unchecked = bool((~certificate.checked).any())
    names = ["model", "X", "y", "threat", *["row_data"] * subject["has_row_data"]]
    arguments = [f"{name}={name}" for name in names] + ["allow_unchecked=True"] * is_unchecked
    return [
        Step("Have the author save the proof, in Python.", ['certificate.save("proof.npz")']),
        Step(CHECK_PROOFS, ["rerm verify proof.npz" + " --allow-unchecked" * is_unchecked]),
        Step(
            f"{CHECK_SUBJECT} In Python, these arguments do what --model, --data and the threat's "
            "flags do on the command line.",
            ["import rerm", f'print(rerm.verify_certificate("proof.npz", {", ".join(arguments)}))'],
        ),
    ]
