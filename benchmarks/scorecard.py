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
_NUMBERS = pd.DataFrame(
    {"months": (4, 72, 6), "amount": (2, 190, 10), "age": (19, 75, 2), "rate": (1, 4, 1)},
    index=["least", "most", "unit"],
)
_SWITCHES = ["purpose", "savings", "guarantor"]  # each takes one unit of effort


@cache
def scorecard():
    """Return the model and the applicants. Amounts are in hundreds, and one in twenty is blank."""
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
    pipeline = make_pipeline(columns, LogisticRegression(max_iter=1000))
    return TunedThresholdClassifierCV(pipeline).fit(X, y), X


def gaming(z, x, effort):
    numbers, (least, most, unit) = list(_NUMBERS), _NUMBERS.to_numpy()
    switched = sum(cp.norm1(z[name] - x[name]) / 2 for name in _SWITCHES)
    spent = cp.sum(cp.abs(z[numbers] - x[numbers]) / unit) + switched
    return [spent <= effort, z[numbers] >= least, z[numbers] <= most]


def certify(model, X, y, effort):
    moves = rerm.Only([*_NUMBERS, *_SWITCHES]) & rerm.Integer(list(_NUMBERS)) & gaming
    return rerm.certify_model(
        model, X, y, rerm.ByClass({"bad": moves}), row_data={"effort": effort}
    )


def points_table(model, X):
    """Return what each value of each moving column adds to the score, by asking the pipeline."""
    values = {name: np.arange(low, high + 1) for name, (low, high, _) in _NUMBERS.items()}
    values |= {name: np.array(X[name].unique()) for name in _SWITCHES}
    return {
        name: (own, model.decision_function(X.iloc[[0] * len(own)].assign(**{name: own})))
        for name, own in values.items()
    }


def _options(name, value, effort, table):
    """Return the costs and gains of the moves that the row can afford, and no cheaper one beats."""
    values, points = table[name]
    is_number = name in _NUMBERS
    costs = (
        np.abs(values - value) / _NUMBERS[name]["unit"] if is_number else 1.0 * (values != value)
    )
    gains = points - points[costs.argmin()]
    order = np.lexsort((-gains, costs))
    order = order[costs[order] <= effort]
    order = order[1:][np.diff(np.maximum.accumulate(gains[order])) > 0]
    return costs[order], gains[order]


def milp_loop(model, X, y, effort, table):
    """Solve each rejected row's multiple-choice knapsack, and return the worst-case margins."""
    threshold, highs = np.log(model.best_threshold_ / (1 - model.best_threshold_)), highspy.Highs()
    margins = np.where(y == "good", 1, -1) * (model.decision_function(X) - threshold)
    for option, value in {"output_flag": False, "mip_rel_gap": 1e-9}.items():
        highs.setOptionValue(option, value)
    columns = {name: X[name].to_numpy() for name in table}
    for row in np.flatnonzero(y == "bad"):
        present = ((name, c[row]) for name, c in columns.items() if not pd.isna(c[row]))
        costs, gains = zip(*(_options(*cell, effort[row], table) for cell in present), strict=True)
        starts = np.cumsum([0, *map(len, costs)], dtype=np.int32)
        if not (count := int(starts[-1])):
            continue
        every, ones, groups = np.arange(count, dtype=np.int32), np.ones(count), len(costs)
        highs.clearModel()
        highs.addVars(count, 0 * ones, ones)
        highs.changeColsIntegrality(count, every, ones.astype(np.uint8))
        highs.changeColsCost(count, every, -np.concatenate(gains))
        highs.addRows(groups, np.zeros(groups), np.ones(groups), count, starts[:-1], every, ones)
        highs.addRow(0, effort[row], count, every, np.concatenate(costs))
        highs.run()
        margins[row] += highs.getObjectiveValue()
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
