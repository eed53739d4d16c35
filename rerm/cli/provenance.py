"""What `rerm certify --report` says of its files: which they are, and how to recheck the proof."""

import hashlib
import itertools
import os
import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.display import HtmlTable
from rerm.certify.report import CHECK_PROOFS, CHECK_SUBJECT, Provenance, Step
from rerm.cli.commands import CertifyFlags
from rerm.cli.flags import given
from rerm.data.prose import MOST_LISTED, counted, quoted, shortened
from rerm.formats.data.dataset import Dataset
from rerm.numerics.arrays import Mask
from rerm.runtime.files import descriptor_of


def provenance_of(certificate: Certificate, flags: CertifyFlags, data: Dataset) -> Provenance:
    files = {"model": flags.model, "data": flags.data, "threat": flags.sets.threat}
    digests = [
        (f"{role}, {quoted(path)}", _digest(path))
        for role, path in (files | {"proof": flags.output}).items()
        if path is not None and _is_file(path)
    ]
    notes = [f"The rows are from {quoted(flags.data)}, and the model from {quoted(flags.model)}."]
    notes += [shortened(note, 400) for note in data.notes[:MOST_LISTED]]
    table = HtmlTable("The files that this page is about", ("file", "SHA-256"), digests)
    return Provenance(_steps(certificate, flags), notes, table, data.origin.lines)


def _steps(certificate: Certificate, flags: CertifyFlags) -> list[Step]:
    subject = [*_words({"radius": flags.radius, "allow_pickle": flags.allow_pickle or None})]
    for group in (flags.norm, flags.sets, flags.reading):
        subject += _words(given(group))
    model, data, check = _as_argument(flags.model), _as_argument(flags.data), CHECK_PROOFS
    if flags.output is not None and _is_file(flags.output):
        proof, steps = _as_argument(flags.output), []
        with np.load(flags.output) as file:
            checked, robust = file["checked"], file["robust"]
        check += f" The proof was saved as {quoted(flags.output)}."
        check += _shortfall(certificate, robust & checked)
    else:
        names = (f"proof{number or ''}.npz" for number in itertools.count())
        proof, checked = next(n for n in names if not os.path.lexists(n)), certificate.checked
        again = ["certify", model, data, *subject, *_words(given(flags.job)), "-o", proof]
        again += ["--no-tight"] * (not flags.tight)
        steps = [Step("No proof file was kept. Certify again, and save one.", [_command(again)])]
    verify = ["verify", proof, *["--allow-unchecked"] * (not checked.all())]
    return [
        *steps,
        Step(check, [_command(verify)]),
        Step(
            f"{CHECK_SUBJECT} Run it in the folder where the report was made."
            + " It runs the code in the threat file." * (flags.sets.threat is not None)
            + " Loading a pickled model runs its code." * flags.allow_pickle,
            [_command([*verify, "--model", model, "--data", data, *subject])],
        ),
    ]


def _shortfall(certificate: Certificate, is_proven_in_file: Mask) -> str:
    """Saving runs the checker, which may not be able to follow every proof."""
    lost = int((certificate.robust & certificate.checked & ~is_proven_in_file).sum())
    text = f" It has no checkable proof for {counted(lost, 'row')} that this page counts as proven."
    return text if lost else ""


def _words(values: dict[str, Any]) -> Iterator[str]:
    """Spell values as the flags of the same names. A list stands for a flag that is repeated."""
    for name, value in values.items():
        flag = name.replace("_", "-")
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, bool):
                yield f"--{flag}" if each else f"--no-{flag}"
            elif each is not None:
                yield f"--{flag}"
                for part in each if isinstance(each, tuple) else [each]:
                    yield repr(part).removesuffix(".0") if isinstance(part, float) else str(part)


def _command(words: list[str]) -> str:
    return " ".join(["rerm", *map(_shell_word, words)])


def _shell_word(word: str) -> str:
    """Quote a word for a POSIX shell, with no character that a page would have to spell out."""
    if word.isprintable():
        return shlex.quote(word)
    spelt = (chr(b) if bytes([b]).isalnum() else f"\\{b:03o}" for b in os.fsencode(word))
    return f"$'{''.join(spelt)}'"


def _as_argument(path: str) -> str:
    return os.path.join(os.curdir, path) if path.startswith("-") else path


def _is_file(path: str) -> bool:
    """Say whether a path can be read again, as a pipe or /dev/stdout cannot."""
    return os.path.isfile(path) and descriptor_of(path) is None


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
