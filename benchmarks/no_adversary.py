"""Ten classes and whole-number threats in training, against scikit-learn with no adversary."""

from functools import cache, partial

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import rerm
from benchmarks import scorecard
from benchmarks.data import clipped_box, ten_digits
from benchmarks.harness import Job, Measure, markdown
from benchmarks.scorecard import gaming as with_effort
from benchmarks.versions import logistic

_ALPHA = 0.01
_DOCUMENTS, _LENGTH, _ADDED = 2000, 80, 3


def has_converged(ours, _):
    return ours.gap_ <= 1e-3 * ours.objective_


def ten_classes(name, threat, goal):
    (X, y), alpha = ten_digits(), 1e-3
    ours = rerm.RobustClassifier(threat, loss="logistic", alpha=alpha)
    plain = logistic(1 / (alpha * len(y)), max_iter=1000)
    baselines = {"LogisticRegression, no adversary": partial(plain.fit, X, y)}
    name = f"logistic, ten classes of MNIST, {name}"
    return Job(name, partial(ours.fit, X, y), baselines, goal, has_converged, Measure.TIME)


def gaming(z, x):
    """The scorecard's threat, with two units of effort for everyone."""
    return with_effort(z, x, 2)


def credit(loss):
    """Return the robust model, the plain one, the threat and the split of the applicants."""
    columns, X, y = scorecard.applicants()
    moves = rerm.Only([*scorecard.NUMBERS, *scorecard.SWITCHES]) & rerm.Integer(
        list(scorecard.NUMBERS)
    )
    threat = rerm.ByClass({"bad": moves & gaming})
    split = train_test_split(X, y, random_state=0, stratify=y)
    options = {"class_weight": "balanced"}
    ours = rerm.RobustClassifier(threat, loss=loss, alpha=_ALPHA, feature_map=columns, **options)
    return ours, make_pipeline(clone(columns), plain(loss, len(split[0]), **options)), threat, split


def spam(words, loss):
    """Return the same for counts under Zipf's law, with each word's odds tilted by the class."""
    random, every = np.random.default_rng(0), range(words)
    y, tilts = random.integers(0, 2, 2 * _DOCUMENTS), random.normal(size=words) / 4
    odds = np.exp(np.outer([-1, 1], tilts)) / np.arange(10, words + 10)
    counts = random.multinomial(_LENGTH, (odds / odds.sum(axis=1, keepdims=True))[y])
    added = rerm.Ball(_ADDED, 1) & rerm.IncreaseOnly(every) & rerm.Integer(every)
    split = train_test_split(
        sparse.csr_array(counts, dtype=float), y, test_size=0.5, random_state=0
    )
    ours = rerm.RobustClassifier(threat := rerm.ByClass({1: added}), loss=loss, alpha=_ALPHA)
    return ours, plain(loss, _DOCUMENTS), threat, split


def plain(loss, rows, **options):
    C = 1 / (_ALPHA * rows)
    if loss == "logistic":
        return logistic(C, max_iter=1000, **options)
    return LinearSVC(loss="hinge", C=C, tol=0.01, max_iter=100_000, random_state=0, **options)


WHOLE_NUMBERS = {
    f"{loss}, {name}": cache(partial(make, loss))
    for name, make in {
        "German credit scorecard": credit,
        f"add {_ADDED} of 1,000 words": partial(spam, 1000),
        f"add {_ADDED} of 12,230 words": partial(spam, 12_230),
    }.items()
    for loss in ("logistic", "hinge")
}


def jobs():
    yield ten_classes("ℓ2", rerm.Ball(0.5, 2), 3)
    yield ten_classes("clipped ℓ∞", clipped_box(0.05), 12)
    for name, make in WHOLE_NUMBERS.items():
        ours, theirs, _, (X, _, y, _) = make()
        kind = "LinearSVC" if name.startswith("hinge") else "LogisticRegression"
        baselines = {f"{kind}, no adversary": partial(theirs.fit, X, y)}
        yield Job(
            name, partial(ours.fit, X, y), baselines, 30, has_converged, Measure.TIME, grace=1
        )


def tables():
    yield "Held-out accuracy under whole-number threats", accuracy_table


def accuracy_table():
    lines = []
    for name, make in WHOLE_NUMBERS.items():
        *models, threat, (X, X_test, y, y_test) = make()
        found = [rerm.certify_model(model.fit(X, y), X_test, y_test, threat) for model in models]
        clean = [f"{model.score(X_test, y_test):.1%}" for model in models]
        lines.append([name, *(f"{own.robust_accuracy:.1%}" for own in found), *clean])
    kinds = [f"{kind}, {model}" for kind in ("certified", "clean") for model in ("rerm", "plain")]
    return markdown(["job", *kinds], lines)
