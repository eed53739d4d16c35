# %% [markdown]
# # Your own set: named columns, in raw units
#
# A lender's model should not change its mind when an applicant dresses up the form. We write down
# what dressing up means, in the units of the form. The applications are synthetic.

# %%
import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rerm

random, count = np.random.default_rng(0), 600
repays = random.random(count) < 0.5
forms = pd.DataFrame(
    {
        "age": random.integers(21, 65, count) + 3 * repays,
        "income": (random.lognormal(10.6, 0.25, count) * (1 + 0.4 * repays)).round(-2),
        "savings": (random.gamma(4, 1000, count) + 5000 * repays).round(-1),
        "debt": (random.gamma(6, 1500, count) + 3000 * ~repays).round(-1),
        "late_payments": random.poisson(np.where(repays, 0.6, 3.0)),
    }
)
X, X_test, y, y_test = train_test_split(
    forms, np.where(repays, "repays", "defaults"), random_state=0
)

# %% [markdown]
# ## Declare the threat
#
# Ready-made sets take column names. A function of your own sees z and x as vectors in column
# order, so look the positions up. Mention every column: one that nothing limits is unlimited.

# %%
income, savings, debt = X.columns.get_indexer(["income", "savings", "debt"])


def dress_up(z, x):
    move = z - x
    return [
        cp.abs(move[income]) <= 0.1 * x[income],  # income is taken on trust, within 10%
        move[savings] - move[debt] <= 4000,  # a friend lends up to 4,000, for either use
        move[savings] >= 0,
    ]


threat = (
    rerm.Frozen(["age", "late_payments"])  # the lender looks these up
    & rerm.DecreaseOnly("debt")
    & rerm.Bounds(lower={"debt": 0})
    & dress_up
)

# %% [markdown]
# Ask the oracle about a few cases first. A proof about the wrong set is worth nothing.

# %%
oracle = rerm.compile_oracle(threat, X.shape[1], feature_names=X.columns)
x = np.array([40, 50_000, 3000, 9000, 1])
assert oracle.contains(x, [40, 54_000, 5000, 7000, 1])
assert not oracle.contains(x, [40, 50_000, 7000, 5000, 1])  # spends the loan twice
assert not oracle.contains(x, [41, 50_000, 3000, 9000, 1])
print(oracle.route)

# %% [markdown]
# ## Certify a pipeline
#
# The scaler is folded into the model, so the threat and the attacks stay in raw units.

# %%
pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
before = rerm.certify_model(pipeline, X_test, y_test, threat)
print(before)

attacks = pd.DataFrame(before.adversarial, index=X_test.index, columns=X.columns)
turned = before.attacked & (pipeline.predict(X_test) == y_test)
print("What turned a right answer into a wrong one:")
print((attacks - X_test)[turned].head().round())

# %% [markdown]
# ## Train against it
#
# Use `standardize=True` and no scaler, which would hand the threat scaled rows. The robust model
# leans less on savings, which can be borrowed, and more on the payment record, which cannot.

# %%
model = rerm.RobustClassifier(threat, loss="logistic", standardize=True).fit(X, y)
after = rerm.certify_model(model, X_test, y_test, threat)
print(after)

weights = pd.DataFrame({"ordinary": pipeline[-1].coef_[0], "robust": model.coef_[0] * X.std()})
shares = weights.abs() / weights.abs().sum()
print("Each column's share of the standardised weights:")
print(shares.round(2))
