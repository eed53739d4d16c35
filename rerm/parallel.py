"""Running one function over many blocks, through joblib."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeVar

from rerm.errors import InputError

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
    yield from _run(function, items, n_jobs=jobs, batch_size=1, max_nbytes=None)


def _run(function: Callable[[Any], Any], items: Iterable[Any], **options: Any) -> Iterator[Any]:
    import joblib

    tasks = map(joblib.delayed(function), items)
    results = joblib.Parallel(return_as="generator", **options)(tasks)
    try:
        yield results
    except BaseException as error:
        results.throw(error)  # joblib cancels its work only for an error that passes through it
