"""Timing a job against its baselines."""

import contextlib
import ctypes
import os
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

Baselines = dict[str, Callable[[], Any]]

_REPEATS = 7
_PATIENCE = 3.0  # seconds; a side that has used this much is not repeated


class Measure(Enum):
    """What a job's ratio is."""

    SPEED = "{:.1f}× as fast"  # the baseline's time over ours, which should reach the goal
    TIME = "{:.1f}× the time"  # ours over the baseline's, which should stay within it
    MEMORY = "{:.0%} of the memory"  # our peak over the size of what the baseline gives


@dataclass(frozen=True)
class Job:
    """`ours` is compared with the strongest baseline, and must `agree` with it."""

    name: str
    ours: Callable[[], Any]
    baselines: Baselines | Callable[[], Baselines]  # a function, if choosing them takes time
    goal: float
    agree: Callable[[Any, Any], bool]
    measure: Measure = Measure.SPEED
    grace: float = 0.0  # seconds that are allowed on top of the goal


@dataclass(frozen=True)
class Result:
    """The costs are seconds, or bytes."""

    job: Job
    cost: float
    baseline: str
    baseline_cost: float
    agrees: bool

    @property
    def ratio(self) -> float:
        ratio = self.cost / self.baseline_cost
        return 1 / ratio if self.job.measure is Measure.SPEED else ratio

    @property
    def meets_goal(self) -> bool:
        if self.job.measure is Measure.SPEED:
            return self.ratio >= self.job.goal
        return self.cost <= self.job.goal * self.baseline_cost + self.job.grace


def markdown(header: list[str], lines: list[list[str]]) -> str:
    rows = header, ["---"] * len(header), *lines
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def best_times(runs: dict[Any, Callable[[], Any]]) -> dict[Any, tuple[float, Any]]:
    """Return each run's best time and its answer. They take turns, so that noise hits all alike."""
    times, answers = {name: [] for name in runs}, {}
    for _ in range(_REPEATS):
        for name, run in runs.items():
            if sum(times[name]) < _PATIENCE:
                start = time.perf_counter()
                answers[name] = run()
                times[name].append(time.perf_counter() - start)
    return {name: (min(times[name]), answers[name]) for name in runs}


def measure(job: Job) -> Result:
    job.ours()  # loads modules and cached machine code; threats are compiled anew in every call
    baselines = job.baselines() if callable(job.baselines) else job.baselines
    if job.measure is Measure.MEMORY:
        ((name, given),) = baselines.items()
        answer, peak = peak_memory(job.ours)
        return Result(job, peak, name, given().nbytes, job.agree(answer, given()))
    rivals = best_times({None: job.ours, **baselines})
    seconds, answer = rivals.pop(None)
    fastest = min(rivals, key=lambda name: rivals[name][0])
    return Result(job, seconds, fastest, rivals[fastest][0], job.agree(answer, rivals[fastest][1]))


@contextlib.contextmanager
def silence():
    """Drop what compiled code, such as ECOS under RSOME, writes straight to standard output."""
    kept = os.dup(1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(kept, 1)
            os.close(kept)


def peak_memory(run: Callable[[], Any]) -> tuple[Any, int]:
    """Return a run's answer and the most bytes that it held, NumPy's arrays included."""
    tracemalloc.start()
    try:
        return run(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
