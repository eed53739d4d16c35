"""Registering and running the commands: what goes to which stream, and the exit code.

A command's module is imported only when it runs, so that `--help` is instant.
"""

import importlib
import inspect
import re
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, NoReturn, TextIO

import typer

import rerm
from rerm.cli.commands import COMMANDS
from rerm.cli.report import Report
from rerm.data.messages import printable
from rerm.errors import FormatError, RermError

# Python's own code for a crash is 1, which would pass for a failed check.
_PASSED, _FAILED, _BAD_INPUT, _BUG = range(4)
_LESS_MEMORY = "Use a machine with more, or fewer rows, features or classes: all three take memory."
_OUTPUT_FLAGS = ("output", "rows", "changes", "report", "witness")
_KEYWORDS = re.compile(
    r"\b(?:(allow_unchecked|exact|standardize)=True"
    r"|(max_iter|n_jobs|time_limit|max_norm|noise_rate|class_weight|l1_ratio|loss(?==)))\b(?!['_.]\w|')"
)
_PHRASES = {
    "To compare X, pass the model": "To compare --data, pass --model",
    "pass cost or p as well": "pass --cost, or --p with no --radius",
    "Pass either cost, or p with or without scale": "Pass either --cost, or --p",
    "within=Only(...) or Frozen(...)": "--only or --frozen",
    "pass row_data as well": "pass --row-data as well",
    "pass X as well": "pass --data as well",
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"rerm {rerm.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Proofs, attacks and robust linear models from a threat declared in CVXPY.

    Exit codes: 0 for success, 1 for a failed check, 2 for bad input.
    """


def _register(name: str, flags: type) -> None:
    """Add a command. Typer has no groups of flags, so it is given a flat signature for them."""

    def run(**values: Any) -> None:
        _run(name, _fill(flags, values), values)

    parameters = list(_parameters_of(flags))
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(run)["__signature__"] = inspect.Signature(parameters)
    app.command(name, help=flags.__doc__)(run)


def _parameters_of(group: Any) -> Iterator[inspect.Parameter]:
    """Yield a parameter for each flag of a group, and of the groups within it."""
    for parameter in inspect.signature(group).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _parameters_of(parameter.annotation)
        else:
            yield parameter


def _fill(group: Any, values: Mapping[str, Any]) -> Any:
    """Build a group of flags from the values that Typer parsed."""
    nested = {f.name: _fill(f.type, values) for f in fields(group) if is_dataclass(f.type)}
    return group(**{f.name: values[f.name] for f in fields(group) if f.name not in nested} | nested)


for _name, _flags in COMMANDS.items():
    _register(_name, _flags)


@app.command()
def demo() -> None:
    """Break an ordinary model of handwritten digits, then find and certify a robust one."""
    from rerm.cli.demo import run

    run()


def _run(name: str, flags: Any, values: Mapping[str, Any]) -> NoReturn:
    from rerm.runtime.files import descriptor_of  # it imports NumPy

    report = Report()
    # A threat file may print, and standard output is for the result alone.
    with _exit_on_error(), redirect_stdout(sys.stderr), warnings.catch_warnings(record=True) as met:
        warnings.simplefilter("default", UserWarning)
        importlib.import_module(f"rerm.cli.{name.replace('-', '_')}").run(flags, report)
    report.notes += dict.fromkeys(_in_flags(str(warning.message)) for warning in met)
    _write(sys.stderr, (f"Note: {note}" for note in report.notes))
    # Where a file goes to standard output, the result must not end up inside it.
    is_taken = any(descriptor_of(values[flag]) == 1 for flag in _OUTPUT_FLAGS if values.get(flag))
    stream = sys.stderr if is_taken else sys.stdout
    try:
        _write(stream, report.as_json(name).split("\n") if flags.as_json else report.as_lines())
    except BrokenPipeError:
        raise  # Typer ends quietly, as `rerm ... | head` expects
    except OSError as error:
        _write(sys.stderr, [f"Error: cannot write the result: {error.strerror}."])
        with suppress(OSError):
            stream.close()  # or Python would try once more on its way out
        raise typer.Exit(_BAD_INPUT) from None
    raise typer.Exit(_PASSED if report.passed else _FAILED)


@contextmanager
def _exit_on_error() -> Iterator[None]:
    try:
        yield
    except RermError as error:
        notes = [f"Note: {note}" for note in getattr(error, "__notes__", ())]
        # A message about a file quotes its columns, whatever they are called.
        message = str(error) if isinstance(error, FormatError) else _in_flags(str(error))
        _exit(_BAD_INPUT, *notes, *f"Error: {message}".split("\n"))
    except MemoryError as error:
        cause = f" {str(error).rstrip('.')}." if str(error) else ""
        _exit(_BAD_INPUT, f"Error: out of memory.{cause} {_LESS_MEMORY}")
    except OSError as error:
        _exit(_BAD_INPUT, f"Error: the operating system refused a request: {error}.")
    except (Exception, SystemExit):
        _exit(_BUG, *traceback.format_exc().splitlines(), "This is a bug in rerm.")


def _exit(code: int, *lines: str) -> NoReturn:
    _write(sys.stderr, lines)
    raise typer.Exit(code) from None


def _in_flags(message: str) -> str:
    """Rewrite the library's keywords in a message as the flags that the user would type."""
    for keywords, flags in _PHRASES.items():
        message = message.replace(keywords, flags)
    return _KEYWORDS.sub(lambda match: "--" + (match[1] or match[2]).replace("_", "-"), message)


def _write(stream: TextIO, lines: Iterable[str]) -> None:
    """Write plain text: neither Rich nor the terminal gets to interpret a user's names."""
    encoding = stream.encoding or "utf-8"
    for line in lines:
        stream.write(printable(line).encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()
