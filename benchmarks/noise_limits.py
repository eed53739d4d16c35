"""Uniform label noise on synthetic data: where the assumptions hold, and where they fail."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from benchmarks.harness import markdown
from benchmarks.noise import NOISE_RATE
from rerm.datasets import make_long_servedio, make_margin_data
from rerm.estimators.noise_tolerant import NoiseTolerantClassifier

SURROGATES = ("leaky", "glm")


def tables() -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield each table's name, and a function that measures it and returns it as Markdown."""
    yield "Uniform label noise on Long and Servedio's data", long_servedio_table
    yield "Label noise when the assumptions fail", broken_table


def evaluate(data, **options) -> str:
    """Fit one half. Return the other's clean error, and the name of any warning."""
    (X, X_test), (y, _), (_, y_clean) = (np.split(part, 2) for part in data)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = NoiseTolerantClassifier(random_state=0, **options).fit(X, y)
    said = f", {caught[0].category.__name__}" if caught else ""
    return f"{1 - model.score(X_test, y_clean):.1%}{said}"


def long_servedio_table() -> str:
    """Tabulate the clean test error after 50,000 rows, at p = inf and margin 1/21."""
    lines = []
    for rate in (0.1, 0.2):
        X, y, _ = make_long_servedio(50_000, noise_rate=rate, random_state=0)
        X_test, _, y_test = make_long_servedio(50_000, random_state=1)
        ours = [
            NoiseTolerantClassifier(1 / 42, np.inf, noise_rate=given, surrogate=s, random_state=0)
            for s in SURROGATES
            for given in (rate, "auto")
        ]
        models = [model.fit(X, y) for model in (*ours, LogisticRegression(), LinearSVC())]
        errors = [f"{1 - model.score(X_test, y_test):.1%}" for model in models]
        lines.append([f"{rate:.0%}", *errors, f"{ours[1].noise_rate_:.3f}"])
    methods = "leaky", "leaky, auto", "glm", "glm, auto", "logistic regression", "LinearSVC"
    return markdown(["noise", *methods, "noise_rate_ (leaky, auto)"], lines)


def broken_assumptions() -> Iterator[tuple[str, tuple, dict]]:
    """Yield data, and options, that each break one assumption or strain the method."""
    generator = np.random.default_rng(0)
    data = X, y, y_clean = make_margin_data(40_000, 20, noise_rate=NOISE_RATE, random_state=0)
    given = {"noise_rate": NOISE_RATE}
    yield "nothing broken", data, given
    yield "margin four times too large", data, {**given, "radius": 0.2}
    yield "rate given as 0.1", data, {"noise_rate": 0.1}
    hard = make_long_servedio(40_000, noise_rate=NOISE_RATE, random_state=0)
    for rate in (0.15, 0.25):
        options = {"radius": 1 / 42, "p": np.inf, "noise_rate": rate}
        yield f"Long–Servedio, rate given as {rate}", hard, options
    one_sided = np.where((y_clean > 0) & (generator.random(len(y)) < 0.4), -1, y_clean)
    yield "40% of one class flipped, none of the other", (X, one_sided, y_clean), {}
    aimed = np.where(X[:, 0] > np.quantile(X[:, 0], 0.8), -y_clean, y_clean)
    yield "the 20% with the largest first feature flipped", (X, aimed, y_clean), {}
    blobs = generator.normal(size=X.shape) + np.outer(y_clean, np.eye(20)[0])
    yield "overlapping Gaussians, no flips", (blobs, y_clean, y_clean), {}
    X, y, y_clean = make_margin_data(
        40_000, 20, noise_rate=NOISE_RATE, intercept=0.3, random_state=0
    )
    wide = np.column_stack([X, 100 * generator.normal(size=len(X))])
    yield "a 7% class, an idle feature of size 100", (wide, y, y_clean), given
    spiked = np.column_stack([X, 1e4 * (np.arange(len(X)) < 5)])
    yield "a 7% class, five rows of norm 10,000", (spiked, y, y_clean), given


def broken_table() -> str:
    """Tabulate the clean test error and any warning, after 20,000 rows of 20 features."""
    methods = {**{s: {"surrogate": s} for s in SURROGATES}, "massart": {"noise": "massart"}}
    lines = [
        [name, *(evaluate(data, **method, **options) for method in methods.values())]
        for name, data, options in broken_assumptions()
    ]
    return markdown(["data", *methods], lines)
