"""Timing a job against its baselines."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Baselines = dict[str, Callable[[], Any]]

_REPEATS = 7
_PATIENCE = 3.0  # seconds; a side that has used this much is not repeated


@dataclass(frozen=True)
class Job:
    """`ours` should be `goal` times as fast as the fastest baseline, and `agree` with each."""

    name: str
    ours: Callable[[], Any]
    baselines: Baselines | Callable[[], Baselines]  # a function, if choosing them takes time
    goal: float
    agree: Callable[[Any, Any], bool]


@dataclass(frozen=True)
class Result:
    job: Job
    seconds: float
    baseline: str
    baseline_seconds: float
    agrees: bool

    @property
    def ratio(self) -> float:
        return self.baseline_seconds / self.seconds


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
    rivals = best_times({None: job.ours, **baselines})
    seconds, answer = rivals.pop(None)
    fastest = min(rivals, key=lambda name: rivals[name][0])
    return Result(job, seconds, fastest, rivals[fastest][0], job.agree(answer, rivals[fastest][1]))
