"""Running a command: what goes to which stream, and the exit code."""

import inspect
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from enum import IntEnum
from typing import Any, TextIO

import typer

from rerm.cli.groups import fill, parameters_of
from rerm.cli.report import Report
from rerm.errors import FormatError, RermError
from rerm.formats.data.spelling import printable


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    BUG = 3  # Python's own code for a crash is 1, which would pass for a failed check


_LESS_MEMORY = "Use a machine with more, or fewer rows, features or classes: all three take memory."
_OUTPUTS = ("output", "rows", "witness")


# The library's messages name its keywords, and the user typed flags.
_KEYWORDS = re.compile(
    r"\b(?:(allow_unchecked|exact|standardize)=True"
    r"|(max_iter|n_jobs|time_limit|max_norm|noise_rate|class_weight))\b(?!['_.]\w|')"
)


def command(job: Callable[[Any], Report]) -> Callable[..., None]:
    """Make a command of a function that takes its `flags` as one dataclass and returns a report."""
    group = job.__annotations__["flags"]
    parameters = list(parameters_of(group))

    def run(**values: Any) -> None:
        from rerm.runtime.files import (
            descriptor_of,
        )  # it imports NumPy, which `--help` does without

        report = _attempt(lambda: job(fill(group, values)))
        _write(sys.stderr, (f"Note: {note}" for note in report.notes))
        # Where a file goes to standard output, the result must not end up inside it.
        is_taken = any(descriptor_of(values[name]) == 1 for name in _OUTPUTS if values.get(name))
        lines = report.as_json(job.__name__).split("\n") if values["as_json"] else report.as_lines()
        _write_result(sys.stderr if is_taken else sys.stdout, lines)
        raise typer.Exit(Exit.PASSED if report.passed else Exit.FAILED)

    run.__name__, run.__doc__ = job.__name__, job.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(run)["__signature__"] = inspect.Signature(parameters)
    return run


def _attempt(job: Callable[[], Report]) -> Report:
    try:
        # A threat file may print, and standard output is for the result alone.
        with redirect_stdout(sys.stderr), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", UserWarning)
            report = job()
    except RermError as error:
        notes = [f"Note: {note}" for note in getattr(error, "__notes__", ())]
        # A message about a file quotes its columns, whatever they are called.
        message = str(error) if isinstance(error, FormatError) else _in_flags(str(error))
        _write(sys.stderr, [*notes, *f"Error: {message}".split("\n")])
        raise typer.Exit(Exit.BAD_INPUT) from None
    except MemoryError as error:
        cause = f" {str(error).rstrip('.')}." if str(error) else ""
        _write(sys.stderr, [f"Error: out of memory.{cause} {_LESS_MEMORY}"])
        raise typer.Exit(Exit.BAD_INPUT) from None
    except OSError as error:
        _write(sys.stderr, [f"Error: the operating system refused a request: {error}."])
        raise typer.Exit(Exit.BAD_INPUT) from None
    except (Exception, SystemExit):
        _write(sys.stderr, [*traceback.format_exc().splitlines(), "This is a bug in rerm."])
        raise typer.Exit(Exit.BUG) from None
    report.notes += dict.fromkeys(_in_flags(str(warning.message)) for warning in caught)
    return report


def _in_flags(message: str) -> str:
    return _KEYWORDS.sub(lambda match: "--" + (match[1] or match[2]).replace("_", "-"), message)


def _write_result(stream: TextIO, lines: Iterable[str]) -> None:
    try:
        _write(stream, lines)
    except BrokenPipeError:
        raise  # Typer ends quietly, as `rerm ... | head` expects
    except OSError as error:
        _write(sys.stderr, [f"Error: cannot write the result: {error.strerror}."])
        with suppress(OSError):
            stream.close()  # or Python would try once more on its way out
        raise typer.Exit(Exit.BAD_INPUT) from None


def _write(stream: TextIO, lines: Iterable[str]) -> None:
    """Write plain text: neither Rich nor the terminal gets to interpret a user's names."""
    encoding = stream.encoding or "utf-8"
    for line in lines:
        stream.write(printable(line).encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()
