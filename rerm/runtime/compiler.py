"""The one place that imports Numba."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import is_jitted, register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])

_REORDERED = {"reassoc", "contract"}  # full fastmath would assume that every number is finite
_SUBROUTINES: list[Callable[..., Any]] = []


def compiled(function: _Function) -> _Function:
    """Compile `function` at its first call. Its sums may be reordered, so that they vectorise."""
    return _cached(function, fastmath=_REORDERED)


def compiled_as_written(function: _Function) -> _Function:
    """Compile `function` with its arithmetic in the order written, as an error analysis needs."""
    return _cached(function, fastmath=False)


def subroutine(function: _Function) -> _Function:
    """Let compiled code call `function`, which must make no arrays. Its sums may be reordered.

    It is inlined and counts no references. For tuples of many arrays, passing them or counting
    would cost more than its own work.
    """
    return _registered(function, fastmath=_REORDERED)


def subroutine_as_written(function: _Function) -> _Function:
    """Make a `subroutine` whose arithmetic stays in the order written."""
    return _registered(function, fastmath=False)


def inlined(function: _Function) -> _Function:
    """Make a `subroutine` that is pasted into its one caller, and takes on that caller's options.

    Every level of subroutines compiles all the code below it again, which this avoids.
    """
    return _cached(function, inline="always")


def compiled_without_arrays(function: _Function) -> _Function:
    """Compile, as written, a function that makes no arrays. It counts no references to them."""
    return _cached(function, fastmath=False, _nrt=False)


def is_compiled(kernel: Any) -> bool:
    """Say whether a kernel's machine code is at hand, in this process or in the cache on disk."""
    if not is_jitted(kernel) or kernel.signatures:
        return True
    return any(Path(kernel.stats.cache_path).glob(f"*.{kernel.py_func.__qualname__}-*.nbi"))


def source_of(value: object) -> Callable[..., Any] | None:
    """Return the Python function behind a kernel or a subroutine, or None for anything else."""
    if is_jitted(value):
        return cast(Callable[..., Any], cast(Any, value).py_func)
    return next((known for known in _SUBROUTINES if known is value), None)


def _registered(function: _Function, fastmath: set[str] | bool) -> _Function:
    _SUBROUTINES.append(function)
    register_jitable(_nrt=False, forceinline=True, error_model="numpy", fastmath=fastmath)(function)
    return function


def _cached(function: _Function, **options: Any) -> _Function:
    """Keep the machine code on disk, under a name that no other version of it has.

    Numba's cache outlives an upgrade, and its index is unpickled before it is checked, so an index
    that names a class which has since gone would crash the call. The files are named after the
    function, so its name gets a digest of the sources in its folder, and in the folders of the
    compiled code that its module imports. The classes that it takes, and the constants that it
    reads, must be from those folders.
    """
    used: list[Any] = [function, *filter(None, map(source_of, function.__globals__.values()))]
    folders = sorted({Path(inspect.getfile(code)).parent for code in used})
    sources = [path for folder in folders for path in sorted(folder.glob("*.py"))]
    digest = hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in sources))
    function.__qualname__ += f"_{digest.hexdigest()[:12]}"
    decorate = numba.njit(cache=True, nogil=True, error_model="numpy", **options)
    return cast(_Function, decorate(function))


@subroutine_as_written
def unsigned(index: int) -> int:
    """Mark an index as nonnegative, so that compiled code need not test it for wrapping round.

    A variable must not hold signed and unsigned values in turn, or it becomes a float.
    """
    return np.uintp(index)  # type: ignore[return-value]


@subroutine_as_written
def span(start: int, stop: int) -> range:
    """Return a range of `unsigned` indices."""
    return range(np.uintp(start), np.uintp(stop))
