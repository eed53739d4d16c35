"""A credit scorecard under an effort budget, against a MILP for each rejected applicant.

The data is Hans Hofmann's German credit, from the UCI repository, as `scorecardpy` ships it.
"""

from functools import cache, partial
from importlib.metadata import distribution

import cvxpy as cp
import highspy
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)

import rerm
from benchmarks.harness import Job

_ROWS = 10_000
_NAMES = {
    "duration_in_month": "months",
    "credit_amount": "amount",
    "age_in_years": "age",
    "installment_rate_in_percentage_of_disposable_income": "rate",
    "savings_account_and_bonds": "savings",
    "other_debtors_or_guarantors": "guarantor",
}
# For each number that may move: its range, and how far one unit of effort moves it.
NUMBERS = pd.DataFrame(
    {"months": (4, 72, 6), "amount": (2, 190, 10), "age": (19, 75, 2), "rate": (1, 4, 1)},
    index=["least", "most", "unit"],
)
SWITCHES = ["purpose", "savings", "guarantor"]  # each takes one unit of effort


def applicants():
    """Return the feature map, rows and labels. Amounts are in hundreds, and some are blank."""
    # Importing the package would need pkg_resources, which newer Pythons do not have.
    path = distribution("scorecardpy").locate_file("scorecardpy/data/germancredit.csv")
    X = pd.read_csv(path).rename(columns=_NAMES)
    y, is_blank = X.pop("creditability"), np.random.default_rng(0).random(len(X)) < 0.05
    X["amount"] = (X["amount"] / 100).round().mask(is_blank)
    log = make_pipeline(
        SimpleImputer(strategy="median"), FunctionTransformer(np.log), StandardScaler()
    )
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), list(X.select_dtypes(exclude="number"))),
        (KBinsDiscretizer(5, quantile_method="averaged_inverted_cdf"), ["age"]),
        (SplineTransformer(), ["months"]),
        (log, ["amount"]),
        remainder=StandardScaler(),
    )
    return columns, X, y


@cache
def scorecard():
    """Return the fitted model and the applicants."""
    columns, X, y = applicants()
    pipeline = make_pipeline(columns, LogisticRegression(max_iter=1000))
    return TunedThresholdClassifierCV(pipeline).fit(X, y), X


def gaming(z, x, effort):
    numbers, (least, most, unit) = list(NUMBERS), NUMBERS.to_numpy()
    switched = sum(cp.norm1(z[name] - x[name]) / 2 for name in SWITCHES)
    spent = cp.sum(cp.abs(z[numbers] - x[numbers]) / unit) + switched
    return [spent <= effort, z[numbers] >= least, z[numbers] <= most]


def certify(model, X, y, effort):
    moves = rerm.Only([*NUMBERS, *SWITCHES]) & rerm.Integer(list(NUMBERS)) & gaming
    return rerm.certify_model(
        model, X, y, rerm.ByClass({"bad": moves}), row_data={"effort": effort}
    )


def points_table(model, X):
    """Return what each value of each moving column adds to the score, by asking the pipeline."""
    values = {name: np.arange(low, high + 1) for name, (low, high, _) in NUMBERS.items()}
    values |= {name: np.array(X[name].unique()) for name in SWITCHES}
    return {
        name: (own, model.decision_function(X.iloc[[0] * len(own)].assign(**{name: own})))
        for name, own in values.items()
    }


def scores(model, X):
    """Return how far each row's score is above the tuned threshold."""
    return model.decision_function(X) - np.log(model.best_threshold_ / (1 - model.best_threshold_))


class Knapsack:
    """One row's multiple-choice knapsack after another, in HiGHS."""

    def __init__(self, X, table):
        self._columns, self._table = {name: X[name].to_numpy() for name in table}, table
        self._highs = highspy.Highs()
        for option, value in {"output_flag": False, "mip_rel_gap": 1e-9}.items():
            self._highs.setOptionValue(option, value)

    def choices(self, row, effort=np.inf, sign=1):
        """Return the costs of the row's moves, and what they add to `sign` times its score."""
        cells = ((name, c[row]) for name, c in self._columns.items() if not pd.isna(c[row]))
        costs, gains = zip(*(self._options(*cell, effort, sign) for cell in cells), strict=True)
        self._starts = np.cumsum([0, *map(len, costs)], dtype=np.int32)
        return np.concatenate(costs), np.concatenate(gains)

    def _options(self, name, value, effort, sign):
        """Keep the moves that the row can afford, and that no cheaper one beats."""
        values, points = self._table[name]
        is_number = name in NUMBERS
        costs = (
            np.abs(values - value) / NUMBERS[name]["unit"] if is_number else 1.0 * (values != value)
        )
        gains = sign * (points - points[costs.argmin()])
        order = np.lexsort((-gains, costs))
        order = order[costs[order] <= effort]
        order = order[1:][np.diff(np.maximum.accumulate(gains[order])) > 0]
        return costs[order], gains[order]

    def minimize(self, objective, weights, low, high):
        """Take at most one of the last `choices` for each column, with low <= Σ weights <= high."""
        highs, starts = self._highs, self._starts
        if not (count := len(objective)):
            return 0.0 if low <= 0 else np.inf
        every, ones, groups = np.arange(count, dtype=np.int32), np.ones(count), len(starts) - 1
        highs.clearModel()
        highs.addVars(count, 0 * ones, ones)
        highs.changeColsIntegrality(count, every, ones.astype(np.uint8))
        highs.changeColsCost(count, every, objective)
        highs.addRows(groups, np.zeros(groups), np.ones(groups), count, starts[:-1], every, ones)
        highs.addRow(low, high, count, every, weights)
        highs.run()
        is_solved = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
        return highs.getObjectiveValue() if is_solved else np.inf


def milp_loop(model, X, y, effort, table):
    """Solve each rejected row's knapsack, and return the worst-case margins."""
    knapsack, margins = Knapsack(X, table), np.where(y == "good", 1, -1) * scores(model, X)
    for row in np.flatnonzero(y == "bad"):
        costs, gains = knapsack.choices(row, effort[row])
        margins[row] += knapsack.minimize(-gains, costs, 0, effort[row])
    return margins


def proves_the_same(ours, margins):
    is_proven = ours.checked.all() and not ours.unknown.any()
    return is_proven and np.allclose(ours.lower, margins, atol=1e-5)


def jobs():
    (model, applicants), random = scorecard(), np.random.default_rng(0)
    X = applicants.sample(_ROWS, replace=True, random_state=0, ignore_index=True)
    job = model, X, model.predict(X), random.uniform(1, 4, _ROWS).round(2) + 0.001
    loop = {"a MILP a row, HiGHS": partial(milp_loop, *job, points_table(model, applicants))}
    name = "certify a credit scorecard, 10,000 applicants"
    yield Job(name, partial(certify, *job), loop, 50, proves_the_same)
