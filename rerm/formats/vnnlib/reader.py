"""Reading a VNN-LIB file. `sexpdata` parses it, and its commands are given their meaning here."""

import io
import re
from typing import Any
from urllib.parse import quote

import sexpdata

from rerm.certify.properties.network import Network
from rerm.errors import FormatError
from rerm.formats.content import detect_encoding
from rerm.formats.data.text import read_content
from rerm.formats.vnnlib.assertions import formula_of
from rerm.formats.vnnlib.declarations import Declarations
from rerm.proofs.properties.formula import Conjunction, all_of

# SMT-LIB's commands that change nothing in the question.
_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "get-value", "exit")
_VERSIONS = (["<2.0>"], ["2.0"])
# The parser would round numbers to floats, so it is given each word in quotes. An index stays
# with its tensor, as in "X[0, 3]".
_WORD = re.compile(r'((?:[^\s();"\\\[]++|\[[\d, \t]*\])++)', re.ASCII)
# Comments, strings and quoted symbols follow SMT-LIB's rules, which are not the parser's. The last
# choice is a quote that is never closed, or a backslash, which escapes nothing in SMT-LIB.
_QUOTED = re.compile(r';.*|"[^"]*"|\|[^|]*\||["|\\]')


def read_property(path: str, network: Network) -> tuple[Declarations, Conjunction]:
    """Return the variables of a property of this network, and all its assertions."""
    content, names = read_content(path), Declarations(network.outputs.inputs, network.outputs.count)
    try:
        commands = _parse(content)
        parts = [_carry_out(command, names) for command in commands]
        names.require_complete()
        names.require_types(network.tensors)
        _require_one_question([command[0] for command in commands])
    except FormatError as error:
        raise FormatError(f"Cannot read {path}. {error}") from None
    except RecursionError:
        raise FormatError(
            f"Cannot read {path}. Its brackets are nested too deeply. Give an operator many "
            "operands instead, as in (+ X_0 X_1 X_2)."
        ) from None
    return names, all_of(parts)


def _parse(content: bytes) -> list[Any]:
    # Only comments may hold more than ASCII. Elsewhere a replaced byte makes an unknown word.
    encoding = detect_encoding(content[:4096]) or "utf-8"
    text = io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace").read()
    try:
        parsed: list[Any] = sexpdata.parse('"'.join(_WORD.split(_QUOTED.sub(_as_word, text))))
    except RecursionError:
        raise
    except Exception:  # it has several errors of its own, and an unclosed quote gives another
        raise FormatError(
            "Its brackets or quotes do not match, so it is not a whole VNN-LIB file. Check that "
            "it is the property, and that it was saved and copied in full."
        ) from None
    if not parsed:
        raise FormatError("It is empty. Check that it was saved and copied in full.")
    return parsed


def _as_word(match: re.Match[str]) -> str:
    """Drop a comment, and make one plain word of what is quoted. |X_0| is the same as X_0."""
    if (text := match[0]).startswith(";"):
        return ""
    if len(text) == 1:
        raise ValueError(f"stray {text}")
    is_name = text[0] == "|" and text[1:-1].isidentifier()
    return f" {text[1:-1] if is_name else quote(text, safe='|')}"


def _require_one_question(commands: list[str]) -> None:
    if "assert" not in commands:
        raise FormatError("It asserts nothing. Check that it was saved and copied in full.")
    if {"check-sat", "exit"} & set(commands[-commands[::-1].index("assert") - 1 :: -1]):
        raise FormatError("It asserts more after (check-sat) or (exit). Ask one question a file.")


def _carry_out(command: Any, names: Declarations) -> Conjunction:
    """Return what a command asserts."""
    try:
        match command:
            case ["assert", condition]:
                return formula_of(condition, names)
            case ["declare-const", name, sort] | ["declare-fun", name, [], sort]:
                names.declare_scalar(name, sort)
            case ["declare-network", _, *parts]:
                names.declare_network(parts)
            case ["vnnlib-version", *version]:
                if version not in _VERSIONS:
                    raise FormatError("Only versions 1.0 and 2.0 of VNN-LIB are read.")
            case [name, *_] if name in _IGNORED:
                if "(assert " in _as_text(command):
                    raise FormatError("It has an assertion inside it. Check its brackets.")
            case _:
                raise FormatError(
                    "This is neither a declaration nor an assertion of one condition. A comment "
                    "starts with a semicolon."
                )
    except FormatError as error:
        text = _as_text(command)
        raise FormatError(f"At {text:.120}{'...' * (len(text) > 120)}: {error}") from None
    return Conjunction([], [])


def _as_text(words: Any) -> str:
    return f"({' '.join(map(_as_text, words))})" if isinstance(words, list) else str(words)
