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


def best_time(run: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    while len(times) < _REPEATS and sum(times) < _PATIENCE:
        start = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - start)
    return min(times), answer


def measure(job: Job) -> Result:
    job.ours()  # loads modules and cached machine code; threats are compiled anew in every call
    seconds, answer = best_time(job.ours)
    baselines = job.baselines() if callable(job.baselines) else job.baselines
    rivals = {name: best_time(run) for name, run in baselines.items()}
    fastest = min(rivals, key=lambda name: rivals[name][0])
    return Result(job, seconds, fastest, rivals[fastest][0], job.agree(answer, rivals[fastest][1]))
