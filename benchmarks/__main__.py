"""Run the benchmarks, or those whose names hold the given words, and print a Markdown table."""

import itertools
import os
import platform
import sys
from importlib.metadata import version

from threadpoolctl import threadpool_limits

from benchmarks import certifying, noise, separating, training
from benchmarks.harness import measure

_PACKAGES = "numpy scipy cvxpy clarabel ecos scs highspy scikit-learn numba rsome"


def main(words: list[str]) -> int:
    print("| job | rerm | fastest baseline | its time | ratio | goal | same answer |")
    print("|---|--:|---|--:|--:|--:|---|")
    disagreements = 0
    for job in itertools.chain(certifying.jobs(), separating.jobs(), training.jobs(), noise.jobs()):
        if all(word in job.name for word in words):
            with threadpool_limits(1):
                result = measure(job)
            missed = " (missed)" if result.ratio < job.goal else ""
            print(
                f"| {job.name} | {result.seconds:.3f} s | {result.baseline} "
                f"| {result.baseline_seconds:.2f} s | {result.ratio:.1f}× | {job.goal:g}×{missed} "
                f"| {'yes' if result.agrees else 'NO'} |",
                flush=True,
            )
            disagreements += not result.agrees
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES.split())
    print(f"\nOne thread of {os.cpu_count()}, {platform.machine()}, ", end="")
    print(f"Python {platform.python_version()}, {versions}.")
    return 1 if disagreements else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
