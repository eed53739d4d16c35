"""What one row costs under each kind of black box.

The sets are a ball and a box, whose functions take a few microseconds. Each figure is for one
minimum at the default `tol`, in a random direction, and is the larger of the two sets'.
"""

import time
from collections.abc import Callable

import numpy as np

import rerm
from benchmarks.harness import markdown

SIZES = {
    "SupportSet": (10, 1000),
    "SeparationSet": (2, 5, 10, 20, 50),
    "MembershipSet": (2, 5, 10, 15),
    "EvaluationSet": (2, 5, 10, 100, 500),
}


def black_box(kind: str, best: Callable, normal: Callable, inner: float) -> rerm.PerturbationSet:
    """Hide a set within distance 1 of x, given its best move for c and its normal at a move."""
    if kind == "SupportSet":
        return rerm.SupportSet(lambda c, x: x + best(c))
    if kind == "SeparationSet":
        return rerm.SeparationSet(lambda x, z: normal(z - x), 1)
    if kind == "MembershipSet":
        return rerm.MembershipSet(lambda x, z: normal(z - x) is None, inner, 1)
    return rerm.EvaluationSet(lambda w, b, x, y: y * (w @ (x + best(y * w)) + b) <= 0, 1)


def shapes(features: int) -> list[tuple[Callable, Callable, float]]:
    side = features**-0.5

    def face(move: np.ndarray) -> np.ndarray | None:
        sizes = np.abs(move)
        return move * (sizes == sizes.max()) if sizes.max() > side else None

    return [
        (lambda c: -c / np.sqrt(c @ c), lambda move: move if move @ move > 1 else None, 1.0),
        (lambda c: -side * np.sign(c), face, side),
    ]


def measure(kind: str, features: int) -> np.ndarray:
    """Return the calls, the CPU seconds, and the bounds' distance from the true minimum."""
    c, x = np.random.default_rng(0).normal(size=(2, features))
    c /= np.linalg.norm(c)
    figures = []
    for best, normal, inner in shapes(features):
        oracle = rerm.compile_oracle(black_box(kind, best, normal, inner), features)
        start = time.process_time()
        found = oracle.minimize(c, [x])
        seconds, true = time.process_time() - start, c @ (x + best(c))
        error = max(abs(found.lower[0] - true), abs(found.upper[0] - true))
        figures.append((found.oracle_calls, seconds, error))
    return np.max(figures, axis=0)


def tables():
    yield "One row of a black-box set", calls_table


def calls_table() -> str:
    measure("SeparationSet", 2)  # loads the modules
    lines = []
    for kind, sizes in SIZES.items():
        for features in sizes:
            calls, seconds, error = measure(kind, features)
            figures = f"{features:,}", f"{calls:,.0f}", f"{seconds:.2g}", f"{error:.0e}"
            lines.append([f"`{kind}`", *figures])
    return markdown(["set", "features", "calls", "seconds", "error"], lines)
