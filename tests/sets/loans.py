"""A small table with levels and missing cells, and what enumerating its threats gives."""

import itertools

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

LEVELS = {"purpose": ["car", "home", "tv"], "job": ["clerk", "cook"]}
NUMBERS = ["age", "debt"]


def loans(rows, seed=0):
    """Return whole numbers and levels, with a categorical column first."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "purpose": random.choice(LEVELS["purpose"], rows),
            "age": random.integers(2, 9, rows).astype(float),
            "job": random.choice(LEVELS["job"], rows),
            "debt": random.integers(1, 7, rows).astype(float),
        }
    )
    score = 0.8 * X.age - X.debt + 2.0 * (X.purpose == "home") - 1.5 * (X.job == "cook")
    return X, (score + random.normal(size=rows) > 0.3).to_numpy().astype(int)


def fitted(*numeric_steps):
    """Return a pipeline that takes unknown levels and missing cells."""
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), list(LEVELS)),
        (make_pipeline(SimpleImputer(), *numeric_steps), NUMBERS),
    )
    return make_pipeline(steps, LogisticRegression()).fit(*loans(300))


def with_gaps(X):
    """Return the rows with some unknown levels, missing levels and missing numbers."""
    X = X.copy()
    X.loc[[1, 6], "purpose"], X.loc[[2, 6], "job"], X.loc[[3, 6, 7], "debt"] = (
        "boat",
        np.nan,
        np.nan,
    )
    return X


def neighbours(x, reach=2):
    """Yield every row within `reach` whole steps, as a dict, with each column's move."""

    def options(name):
        if pd.isna(x[name]):
            return [(x[name], 0)]
        if name in LEVELS:
            return [(level, int(level != x[name])) for level in {x[name], *LEVELS[name]}]
        return [(x[name] + step, step) for step in range(-reach, reach + 1)]

    for chosen in itertools.product(*map(options, x)):
        yield tuple(dict(zip(x, side, strict=True)) for side in zip(*chosen, strict=True))


def least_margins(model, X, y, allows):
    """Run the pipeline on every point that `allows(row, z, move)`, and on the row itself."""
    owners, points = [], []
    for row, x in enumerate(X.to_dict("records")):
        own = [x, *(z for z, move in neighbours(x) if allows(row, z, move))]
        owners, points = owners + [row] * len(own), points + own
    margins = model.decision_function(pd.DataFrame(points)) * (2 * y[owners] - 1)
    return pd.Series(margins).groupby(owners).min().to_numpy()


def assert_exact(certificate, expected):
    np.testing.assert_allclose(certificate.lower, expected, atol=1e-5)
    np.testing.assert_allclose(certificate.upper, expected, atol=1e-5)
    np.testing.assert_array_equal(certificate.robust, expected > 0)
    np.testing.assert_array_equal(certificate.attacked, expected <= 0)
