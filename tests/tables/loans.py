"""A small table of loans, and pipelines that are fitted to it."""

from functools import cache
from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    StandardScaler,
)

import rerm
from tests.versions import logistic

PURPOSES = ["car", "school", "tv"]


def loans(rows=60):
    """Return rows with missing numbers, missing text, a dropped column and a text index."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.integers(20, 60, rows),
            "purpose": rng.choice(PURPOSES, rows),
            "amount": rng.lognormal(7, 1, rows).round(),
            "months": rng.integers(6, 48, rows),
            "branch": rng.choice(["north", "south"], rows),
        },
        index=[f"loan {number}" for number in range(rows)],
    )
    score = (X.age > 38) + (X.purpose == "car") - np.log(X.amount) / 2 - X.months / 40
    score += rng.normal(0, 0.2, rows)
    X.iloc[3::11, 2], X.iloc[5::13, 1] = np.nan, np.nan
    return X, np.where(score > score.median(), "good", "bad")


def columns():
    amount = make_pipeline(SimpleImputer(add_indicator=True), FunctionTransformer(np.log1p))
    purpose = SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer(
        (KBinsDiscretizer(4, strategy="uniform"), ["age"]),
        (make_pipeline(*purpose), ["purpose"]),
        (amount, ["amount"]),
        (StandardScaler(), ["months"]),
    )


@cache
def scorecard():
    return make_pipeline(columns(), logistic(C=10, max_iter=1000)).fit(*loans())


def with_unknown_level(X):
    return X.assign(purpose=X.purpose.mask(np.arange(len(X)) % 7 == 1, "boat"))


def _near(z, x):
    return [cp.abs(z["age"] - x["age"]) <= 2, cp.abs(z["months"] - x["months"]) <= 1]


def small_moves():
    """Any purpose, with a few years and a month either way."""
    return rerm.Only(["age", "purpose", "months"]) & rerm.Integer(["age", "months"]) & _near


def allowed_points(X):
    """Yield frames that together hold every point of `small_moves`."""
    for years, purpose, months in product(range(-2, 3), [None, *PURPOSES], range(-1, 2)):
        moved = X.purpose if purpose is None else X.purpose.mask(X.purpose.notna(), purpose)
        yield X.assign(age=X.age + years, purpose=moved, months=X.months + months)


def margins(model, X, y):
    return model.decision_function(X) * np.where(y == model.classes_[1], 1, -1)
