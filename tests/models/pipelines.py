"""A small table of applicants, and pipelines with every step that is read as additive."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline, make_union

_RANDOM, ROWS = np.random.default_rng(0), 120
TABLE = pd.DataFrame(
    {
        "age": _RANDOM.integers(18, 70, ROWS).astype(float),
        "amount": np.round(np.exp(_RANDOM.normal(6, 1, ROWS)), 2),
        "balance": _RANDOM.normal(0, 3, ROWS),
        "loans": _RANDOM.integers(0, 5, ROWS).astype(float),
        "debt": np.where(_RANDOM.random(ROWS) < 0.2, np.nan, _RANDOM.integers(0, 900, ROWS)),
        "purpose": _RANDOM.choice(["car", "tv", "home", "boat"], ROWS, p=[0.5, 0.3, 0.15, 0.05]),
        "job": _RANDOM.choice(np.array(["clerk", "cook", np.nan], dtype=object), ROWS),
        "region": _RANDOM.choice(["north", "south", "?"], ROWS),
    }
)
SCORE = (
    TABLE.age / 20
    - np.log(TABLE.amount)
    + TABLE.balance / 3
    + (TABLE.purpose == "car")
    + _RANDOM.normal(size=ROWS)
).to_numpy()
Y = np.where(np.median(SCORE) < SCORE, "good", "bad")
NUMBERS, POSITIVE = ["age", "balance", "loans"], ["age", "amount"]


def bins(count=4, **options):
    return pp.KBinsDiscretizer(count, quantile_method="averaged_inverted_cdf", **options)


def function(ufunc):
    return pp.FunctionTransformer(ufunc, feature_names_out="one-to-one")


def quantiles(output):
    return pp.QuantileTransformer(n_quantiles=25, output_distribution=output)


def one_hot(**options):
    return pp.OneHotEncoder(**{"handle_unknown": "ignore", **options})


def on(columns, *steps):
    return make_column_transformer((make_pipeline(*steps), columns))


STEPS = {
    "one-hot": on(["purpose", "job"], pp.OneHotEncoder()),
    "one-hot, ignore": on(["purpose", "job", "loans"], one_hot()),
    "one-hot, drop": on(["purpose", "loans"], one_hot(drop="first", sparse_output=False)),
    "one-hot, numbers": on(["loans"], pp.OneHotEncoder(drop="if_binary")),
    "one-hot, missing number": on(["debt"], one_hot(max_categories=4)),
    "one-hot, infrequent": on(
        ["purpose", "loans"],
        one_hot(handle_unknown="infrequent_if_exist", max_categories=3, drop="first"),
    ),
    "one-hot, float32": on(["purpose"], one_hot(dtype=np.float32)),
    "ordinal, scaler": on(["purpose", "loans"], pp.OrdinalEncoder(), pp.StandardScaler()),
    "ordinal, unknown": on(
        ["job"],
        pp.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan),
        SimpleImputer(add_indicator=True),
    ),
    "target, bins": on(["purpose", "loans"], pp.TargetEncoder(), bins(2, strategy="uniform")),
    "imputer": on(["debt", "age"], SimpleImputer(add_indicator=True)),
    "imputer, number": on(["loans"], SimpleImputer(missing_values=0, add_indicator=True)),
    "imputer, text": on(["job"], SimpleImputer(strategy="constant", fill_value="no"), one_hot()),
    "imputer, marker": on(
        ["region"], SimpleImputer(missing_values="?", strategy="most_frequent"), one_hot()
    ),
    "scaler, imputer": on(["debt"], pp.StandardScaler(), SimpleImputer(strategy="median")),
    "log1p, imputer": on(["debt"], function(np.log1p), SimpleImputer()),
    "splines, missing": on(["debt"], pp.SplineTransformer(handle_missing="zeros")),
    "indicator": on(["debt", "age"], MissingIndicator()),
    "bins": on(NUMBERS, bins()),
    "bins, float32": on(NUMBERS, bins(dtype=np.float32)),
    "bins, one-hot": on(NUMBERS, bins(encode="ordinal"), pp.OneHotEncoder()),
    "scaler, bins": on(NUMBERS[:2], pp.StandardScaler(), bins(7)),
    "log, bins": on(POSITIVE, function(np.log), bins(7)),
    "power, bins": on(NUMBERS, pp.PowerTransformer(), bins()),
    "quantiles, bins": on(NUMBERS, quantiles("normal"), bins()),
    "binarizer": on(NUMBERS, pp.Binarizer(threshold=2)),
    "scaler, binarizer": on(NUMBERS, pp.MinMaxScaler(), pp.Binarizer(threshold=0.5)),
    "clip": on(NUMBERS, pp.MinMaxScaler((-1, 2), clip=True)),
    **{
        f"splines, {way}, {degree}": on(NUMBERS, pp.SplineTransformer(4, degree, extrapolation=way))
        for way in ("constant", "linear", "continue", "error")
        for degree in (1, 3)
    },
    "splines, steps": on(NUMBERS, pp.SplineTransformer(degree=0, extrapolation="continue")),
    "splines, sparse": on(NUMBERS, pp.SplineTransformer(include_bias=False, sparse_output=True)),
    "splines, tied knots": on(["loans"], pp.SplineTransformer(9, knots="quantile")),
    "splines, PCA": on(NUMBERS, pp.SplineTransformer(), PCA(4)),
    "polynomial": on(["balance"], pp.StandardScaler(), pp.PolynomialFeatures(3)),
    "box-cox": on(POSITIVE, pp.PowerTransformer("box-cox")),
    "yeo-johnson": on(NUMBERS, pp.PowerTransformer(standardize=False)),
    "quantiles, uniform": on(NUMBERS, quantiles("uniform")),
    "quantiles, normal": on(NUMBERS, quantiles("normal")),
    "log1p": on(["loans"], function(np.log1p)),
    "sqrt": on(["loans", "amount"], function(np.sqrt), pp.RobustScaler()),
    "imputer, log, scaler, splines": on(
        ["debt"], SimpleImputer(), function(np.log1p), pp.StandardScaler(), pp.SplineTransformer()
    ),
    "union, selector": on(
        POSITIVE, make_union("passthrough", function(np.log), bins(3)), SelectKBest(k=4)
    ),
    "nested": make_pipeline(
        ColumnTransformer(
            [
                ("fill", SimpleImputer(), ["debt", "age"]),
                ("keep", "passthrough", ["purpose", "balance"]),
            ],
            verbose_feature_names_out=False,
        ).set_output(transform="pandas"),
        ColumnTransformer(
            [("text", one_hot(), ["purpose"]), ("bins", bins(), [1])],
            remainder=pp.StandardScaler(),
            transformer_weights={"bins": 2},
        ),
    ),
}


def scorecard(last=None):
    columns = make_column_transformer(
        (one_hot(), ["purpose", "job"]),
        (bins(), ["age"]),
        (pp.SplineTransformer(4), ["balance"]),
        (make_pipeline(SimpleImputer(add_indicator=True), function(np.log1p)), ["debt"]),
        (pp.StandardScaler(), ["amount"]),
    )
    return make_pipeline(columns, LogisticRegression(max_iter=1000) if last is None else last)


def fitted(step, table=TABLE):
    return make_pipeline(clone(step), RidgeClassifier()).fit(table, Y)


def beside(pipeline, table=TABLE):
    """Return the rows, which hold edges and knots, and those near them that the pipeline takes."""
    numbers, parts = table.select_dtypes("number"), [table]
    for moved in (np.nextafter(numbers, np.inf), np.nextafter(numbers, -np.inf), numbers * 1.7):
        rows = table.assign(**moved)
        with warnings.catch_warnings(action="error"), suppress(ValueError, Warning):
            pipeline.predict(rows)
            parts.append(rows)
    return pd.concat(parts, ignore_index=True)
