"""`rerm demo`: the main job from end to end, on data that scikit-learn ships."""

import inspect
import textwrap
from typing import Any

import cvxpy as cp
import numpy as np
from rich.console import Console
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from rerm.certify.certifier import certify_model
from rerm.solvers.separation.driver import find_separator


def threat(z: Any, x: Any) -> list[Any]:
    return [cp.norm(z - x, 1) <= 24, cp.abs(z - x) <= 3, z >= 0, z <= 16]


def run() -> None:
    console = Console(highlight=False, markup=False)

    def section(title: str, body: str) -> None:
        console.print(title, style="bold")
        console.print(textwrap.indent(body, "   "), end="\n\n", soft_wrap=True)

    X, digits = load_digits(return_X_y=True)
    X, y = X[np.isin(digits, (4, 9))], digits[np.isin(digits, (4, 9))]
    console.print(f"Telling 4 from 9 in {len(X)} images of 8 x 8 pixels, each from 0 to 16.\n")
    source = inspect.getsource(threat).replace(": Any", "").replace(" -> list[Any]", "").strip()
    section("1. Declare in CVXPY what the adversary may do to an image x.", source)
    ordinary = LogisticRegression(max_iter=1000).fit(X, y)
    section(
        "2. Certify logistic regression: each row gets a proof or an attack.",
        str(certify_model(ordinary, X, y, threat)),
    )
    solution = find_separator(X, y, threat)
    section("3. Find a robust separator by cutting planes.", str(solution).splitlines()[0])
    section(
        "4. Certify the separator on the same rows.",
        str(certify_model(solution.model, X, y, threat)),
    )
    wider = find_separator(X, y, lambda z, x: [cp.abs(z - x) <= 4, z >= 0, z <= 16])
    section("5. If every pixel may change by 4, no separator exists.", str(wider))
