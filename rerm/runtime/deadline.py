"""Stopping compiled code at a time limit, by running it in a process of its own.

ECOS has no time limit, the other solvers look at theirs only between iterations, and a
factorisation cannot be interrupted at all. On a large matrix any of these can take minutes.
"""

import contextlib
import faulthandler
import math
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

_Result = TypeVar("_Result")

# With fewer entries in its matrix, a solve is about as quick as starting a process.
LARGE_ENTRIES = 100_000


def needs_process(entries: int, seconds: float) -> bool:
    """Say whether work on a matrix with this many entries could overrun a limit by much."""
    return entries > LARGE_ENTRIES and math.isfinite(seconds)


def yielded_within(seconds: float, work: Callable[[], Iterator[_Result]]) -> Iterator[_Result]:
    """Yield what `work()` yields in a child process, which ends after `seconds` at the latest."""
    if seconds <= 0:
        return
    deadline, has_yielded = time.monotonic() + seconds, False
    with (
        contextlib.suppress(EOFError, OSError, pickle.UnpicklingError),  # the child has ended
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(min(seconds, 1e6))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        ) as child,
    ):
        assert child.stdin is not None
        assert child.stdout is not None
        try:
            pickle.dump(work, child.stdin)
            child.stdin.close()
            while True:
                yield pickle.load(child.stdout)
                has_yielded = True
        finally:
            child.kill()
    if not has_yielded and time.monotonic() < deadline:
        # The child failed. A late answer, or its true error, is better than none.
        yield from work()


def _serve(seconds: float) -> None:
    # This watchdog is a thread in C, so it ends the process even while a solver holds the GIL.
    faulthandler.dump_traceback_later(seconds, exit=True)
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # what a solver prints must not mix with the results
        for result in pickle.load(sys.stdin.buffer)():
            results.write(pickle.dumps(result))
            results.flush()


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
