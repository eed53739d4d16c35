"""Run the benchmarks, or those whose names hold the given words, and print a Markdown table."""

import itertools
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
    noise,
    saving,
    scale,
    scorecard,
    separable,
    separating,
    solves,
    training,
    vnnlib,
)
from benchmarks.harness import Measure, Result, measure

_MODULES = (
    certifying,
    separable,
    scorecard,
    cheapest,
    conic,
    vnnlib,
    separating,
    training,
    noise,
    scale,
    saving,
    solves,
)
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
    "NumPy": "numpy",
}


def line(result: Result) -> str:
    job, words = result.job, "|".join(_PACKAGES)
    baseline = re.sub(
        words, lambda word: f"{word[0]} {version(_PACKAGES[word[0]])}", result.baseline
    )
    costs = (result.cost, result.baseline_cost)
    if job.measure is Measure.MEMORY:
        (ours, theirs), goal = (f"{cost / 1e6:.0f} MB" for cost in costs), f"≤ {job.goal:.0%}"
    else:
        ours, theirs = (f"{cost:.3g} s" for cost in costs)
        goal = f"{'≥' if job.measure is Measure.SPEED else '≤'} {job.goal:g}×"
    goal += "" if result.meets_goal else " (missed)"
    ratio, same = job.measure.value.format(result.ratio), "yes" if result.agrees else "NO"
    return f"| {job.name} | {ours} | {baseline} | {theirs} | {ratio} | {goal} | {same} |"


def main(words: list[str]) -> int:
    print("| job | rerm | strongest baseline | its cost | ratio | goal | same answer |")
    print("|---|--:|---|--:|--:|--:|---|")
    disagreements = 0
    for job in itertools.chain.from_iterable(module.jobs() for module in _MODULES):
        if all(word in job.name for word in words):
            with threadpool_limits(1):
                result = measure(job)
            print(line(result), flush=True)
            disagreements += not result.agrees
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba"))
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, ", end="")
    print(f"Python {platform.python_version()}, {versions}.")
    return 1 if disagreements else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
