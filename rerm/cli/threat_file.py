"""Threat files. They are the user's code, so their faults are reported by line, as bad input."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import rerm
from rerm.errors import DeclarationError, InputError, RermError

_EXAMPLE = "`def threat(z, x): return [cp.norm(z - x, 2) <= 0.1]` or `threat = rerm.Ball(0.1, 2)`"


@contextmanager
def open_threat_file(path: str) -> Iterator[Any]:
    """Yield the file's `threat`. The job runs inside, since that is when its function is called."""
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --threat.") from error
    with _blaming(path), _module_for(path) as module:
        exec(_compile(source, path), vars(module))
        yield _threat_of(module, path)


def _compile(source: bytes, path: str) -> Any:
    try:
        return compile(source, path, "exec")
    except (SyntaxError, ValueError) as error:
        line, text = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise InputError(f"{path}, line {line}: this is not valid Python: {text}.") from None


@contextmanager
def _module_for(path: str) -> Iterator[ModuleType]:
    module, folder = ModuleType("_rerm_threat"), str(Path(path).resolve().parent)
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses look their module up
    sys.path.append(folder)  # last, so that a neighbour can be imported but shadows nothing
    try:
        yield module
    finally:
        sys.modules.pop(module.__name__, None)
        if folder in sys.path:
            sys.path.remove(folder)


def _threat_of(module: ModuleType, path: str) -> Any:
    if not hasattr(module, "threat"):
        raise InputError(f"{path} does not define `threat`. Write, for example, {_EXAMPLE}.")
    if isinstance(module.threat, rerm.PerturbationSet):
        return module.threat
    return rerm.ConstraintSet(module.threat)


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # a `sys.exit(0)` must not pass for success
        cause: BaseException | None = error
        while cause is not None and (line := _line_in(path, cause)) is None:
            cause = cause.__cause__
        if cause is not None:
            text = error if isinstance(error, RermError) else f"{type(error).__name__}: {error}"
            raise DeclarationError(f"{path}, line {line}: {text}") from error
        if isinstance(error, DeclarationError):
            raise DeclarationError(f"{path}: {error}") from error
        raise


def _line_in(path: str, error: BaseException) -> int | None:
    """Return the innermost line of the file that the error passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == path]
    return lines[-1] if lines else None
