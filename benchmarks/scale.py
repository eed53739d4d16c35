"""Many rows, against the cost of reading them and of training with no adversary."""

from functools import cache, partial

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.svm import LinearSVC

import rerm
from benchmarks.harness import Job, Measure

_TOLERANCES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01)  # of LIBLINEAR, loosest first


@cache
def million_rows():
    """Return rows in [0, 1], with a model that is wrong on a tenth of them."""
    random = np.random.default_rng(0)
    X, w = random.random((1_000_000, 100)), random.normal(size=100)
    b = -w.sum() / 2
    return X, np.where((X @ w + b > 0) == (random.random(len(X)) < 0.9), 1, -1), w, b


def certifying(name, threat, move, goal, *, signed):
    """`move(X, c)` is the worst point by hand. Centred rows take longer, having both signs."""

    @cache
    def data():
        X, y, w, b = million_rows()
        return (X - 0.5, y, w, 0.0) if signed else (X, y, w, b)

    def ours():
        X, y, w, b = data()
        return rerm.certify_model((w, b), X, y, threat)

    def agree(found, _):
        X, y, w, b = data()
        for sign in (1, -1):
            rows = np.flatnonzero(y == sign)
            margins = np.concatenate(
                [move(X[at], sign * w) @ w + b for at in np.array_split(rows, 99)]
            )
            if not np.array_equal(found.robust[rows], sign * margins > 0):
                return False
        return not found.unknown.any()

    name, product = f"certify 1,000,000 × 100, {name}", lambda: data()[0] @ data()[2]
    yield Job(name, ours, {"`X @ w`, NumPy": product}, goal, agree, Measure.TIME)
    yield Job(name, ours, {"X itself": lambda: data()[0]}, 0.25, agree, Measure.MEMORY)


def gaussian_rows():
    random = np.random.default_rng(0)
    X, w = random.normal(size=(200_000, 100)), random.normal(size=100)
    return X, np.sign(X @ w / np.linalg.norm(w) + 0.2 * random.normal(size=len(X)))


def documents(rows=100_000, words=100_000, length=50):
    """Return tf-idf rows of `length` distinct words each, whose frequencies follow Zipf's law."""
    random, frequency = np.random.default_rng(0), 1 / (np.arange(words) + 30)
    drawn = random.choice(words, (rows, length + 15), p=frequency / frequency.sum())
    columns = np.array([[*dict.fromkeys(row)][:length] for row in drawn.tolist()], dtype=np.int32)
    starts = np.arange(0, columns.size + 1, length, dtype=np.int32)
    counts = sparse.csr_array(
        (np.ones(columns.size), np.sort(columns).ravel(), starts), (rows, words)
    )
    X = TfidfTransformer().fit_transform(counts)
    # Common words are the likeliest to bear on the label.
    scores = X @ (
        random.normal(size=words) * (random.random(words) < 200 / (np.arange(words) + 200))
    )
    return X, np.sign(scores - np.median(scores) + 0.1 * scores.std() * random.normal(size=rows))


def training(name, make_data, alpha, radius):
    data, threat = cache(make_data), rerm.Ball(radius, np.inf)

    def objective(model, radius):
        (X, y), w = data(), model.coef_[0]
        margins = y * model.decision_function(X) - radius * np.abs(w).sum()
        return np.maximum(1 - margins, 0).mean() + alpha / 2 * w @ w

    def svc(tol):
        X, y = data()
        options = {"C": 1 / (alpha * len(y)), "max_iter": 10**5, "random_state": 0}
        return LinearSVC(loss="hinge", tol=tol, **options).fit(X, y)

    def baselines():
        """Take the loosest tolerance that ends as near its optimum as we must ours."""
        goal = objective(svc(1e-3), 0) * (1 + 1e-3)
        tol = next(tol for tol in _TOLERANCES if objective(svc(tol), 0) <= goal)
        return {f"LinearSVC, no adversary, tol={tol:g}": partial(svc, tol)}

    def agree(ours, plain):
        X, y = data()
        cost = plain.score(X, y) - rerm.certify_model(ours, X, y, threat).robust_accuracy
        is_true = np.isclose(ours.objective_, objective(ours, radius), rtol=1e-8)
        return is_true and ours.gap_ <= 1e-3 * ours.objective_ and 0.05 <= cost <= 0.2

    def ours():
        return rerm.RobustClassifier(threat, alpha=alpha, tol=1e-3).fit(*data())

    return Job(f"hinge, ℓ∞, {name}", ours, baselines, 5, agree, Measure.TIME)


def jobs():
    ball, box = rerm.Ball(0.1, 2), rerm.Ball(0.01, np.inf) & rerm.Bounds(0, 1)
    yield from certifying("ℓ2", ball, lambda X, c: X - 0.1 * c / np.linalg.norm(c), 4, signed=True)
    yield from certifying(
        "clipped ℓ∞", box, lambda X, c: np.clip(X - 0.01 * np.sign(c), 0, 1), 6, signed=False
    )
    million_rows.cache_clear()
    yield training("200,000 × 100 dense", gaussian_rows, 0.01, 0.02)
    yield training("100,000 × 100,000 sparse", documents, 1e-5, 2e-5)
