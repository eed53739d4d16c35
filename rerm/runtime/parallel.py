"""Running one function over many blocks, through joblib."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeVar

from rerm.errors import InputError, ResourceError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def count_jobs(n_jobs: object) -> int:
    """Read `n_jobs` as scikit-learn does: −1 is every core, and None is joblib's setting or 1."""
    if n_jobs is not None and (
        not isinstance(n_jobs, Integral) or isinstance(n_jobs, bool) or n_jobs == 0
    ):
        raise InputError(
            f"n_jobs must be a number of cores, -1 for all of them, or None, not {n_jobs!r:.60}."
        )
    import joblib

    return int(joblib.effective_n_jobs(None if n_jobs is None else int(n_jobs)))


@contextmanager
def in_threads(
    function: Callable[[_Item], _Result], items: Sequence[_Item], jobs: int
) -> Iterator[Iterator[_Result]]:
    """Give the results in order. This suits NumPy's work on shared arrays."""
    if jobs == 1 or len(items) == 1:
        yield map(function, items)
    else:
        yield from _run(function, items, n_jobs=jobs, require="sharedmem")


@contextmanager
def in_processes(
    function: Callable[[_Item], _Result], items: Iterable[_Item], jobs: int
) -> Iterator[Iterator[_Result]]:
    """Give the results in order. An error or Ctrl-C, there or here, ends the workers."""
    start = {"initializer": _exit_with, "initargs": (os.getpid(),)}
    try:
        yield from _run(function, items, n_jobs=jobs, batch_size=1, max_nbytes=None, **start)
    except BrokenExecutor as error:
        cause = " ".join(str(error).split())
        raise ResourceError(
            "A worker process ended before its work was done. Most often the system has killed it "
            f"for lack of memory, so try a smaller n_jobs. joblib says: {cause}"
        ) from error


def _exit_with(parent: int) -> None:
    """End this worker when its parent is gone, since a parent that is killed cannot do so."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run(function: Callable[[Any], Any], items: Iterable[Any], **options: Any) -> Iterator[Any]:
    import joblib

    tasks = map(joblib.delayed(function), items)
    results = joblib.Parallel(return_as="generator", **options)(tasks)
    try:
        yield results
    except BaseException as error:
        results.throw(error)  # joblib cancels its work only for an error that passes through it
