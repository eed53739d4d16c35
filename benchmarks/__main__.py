"""Run the benchmarks, or those whose names hold the given words, and print Markdown tables."""

import os
import platform
import re
import sys
from importlib.metadata import version

from threadpoolctl import threadpool_limits

from benchmarks import (
    certifying,
    cheapest,
    conic,
    counterpart,
    no_adversary,
    noise,
    noise_limits,
    reductions,
    saving,
    scale,
    scorecard,
    separable,
    separating,
    solves,
    training,
    vnnlib,
)
from benchmarks.harness import Measure, Result, markdown, measure

_SECTIONS = {
    "Certifying": (certifying, conic, separable, scorecard, cheapest, vnnlib),
    "Training": (separating, training, counterpart, no_adversary, noise),
    "Large data": (scale, saving, solves),
}
_TABLES = no_adversary.tables, noise.tables, noise_limits.tables, reductions.tables
# The words in a baseline's name, and the packages whose versions they call for.
_PACKAGES = {
    "CVXPY": "cvxpy",
    "CLARABEL": "clarabel",
    "ECOS": "ecos",
    "SCS": "scs",
    "HIGHS": "highspy",
    "HiGHS": "highspy",
    "Marabou": "maraboupy",
    "RSOME": "rsome",
    "SGDClassifier": "scikit-learn",
    "LinearSVC": "scikit-learn",
    "LogisticRegression": "scikit-learn",
}


def cells(result: Result) -> list[str]:
    job, costs = result.job, (result.cost, result.baseline_cost)
    is_memory = job.measure is Measure.MEMORY
    ours, theirs = (f"{cost / 1e6:.0f} MB" if is_memory else f"{cost:.3g} s" for cost in costs)
    return [job.name, ours, result.baseline, theirs, job.measure.value.format(result.ratio)]


def shortfall(result: Result) -> str:
    job = result.job
    goal = job.measure.value.format(job.goal) + f" plus {job.grace:g} s" * (job.grace > 0)
    return f"- {job.name}: {job.measure.value.format(result.ratio)}, and the goal is {goal}"


def environment(results: list[Result]) -> str:
    words = re.findall("|".join(_PACKAGES), " ".join(result.baseline for result in results))
    packages = sorted({"numba", "numpy", "scipy", *(_PACKAGES[word] for word in words)})
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    machine = f"{os.cpu_count()} cores, {platform.machine()}"
    return f"{machine}, Python {platform.python_version()}, {versions}."


def main(words: list[str]) -> int:
    def is_wanted(name: str) -> bool:
        return all(word in name for word in words)

    results = []
    for title, modules in _SECTIONS.items():
        header = markdown(["job", "rerm", "strongest baseline", "its cost", "ratio"], [])
        print(f"\n## {title}\n\n{header}")
        for job in (job for module in modules for job in module.jobs() if is_wanted(job.name)):
            results.append(measure(job))
            print(f"| {' | '.join(cells(results[-1]))} |", flush=True)
    for title, make in (table for tables in _TABLES for table in tables() if is_wanted(table[0])):
        print(f"\n## {title}\n\n{make()}", flush=True)
    print(f"\n{environment(results)}")
    if missed := [shortfall(result) for result in results if not result.meets_goal]:
        print("\n## Short of the goal\n", *missed, sep="\n")
    if wrong := [f"- {result.job.name}" for result in results if not result.agrees]:
        print("\n## NOT the same answer as the baseline\n", *wrong, sep="\n")
    return 1 if wrong else 0


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main(sys.argv[1:]))
