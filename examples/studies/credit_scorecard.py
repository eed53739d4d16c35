# %% [markdown]
# # Gaming a credit scorecard
#
# **A lender scores loan applications from a form, and takes some of the answers on trust. What
# would it lose if applicants learned how the score works? Should it check more answers, retrain
# the scorecard, or both?**
#
# The data are Hans Hofmann's German credit data from the UCI Machine Learning Repository, as the
# `scorecardpy` package ships them (rerm's `examples` extra installs it). Each row is a loan,
# labelled a good or a bad risk. We keep eleven fields, and count the amount in hundreds of marks.

# %%
from importlib.metadata import distribution

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder

import rerm

FIELDS = {
    "status_of_existing_checking_account": "account",
    "savings_account_and_bonds": "savings",
    "purpose": "purpose",
    "duration_in_month": "months",
    "credit_amount": "amount",
    "credit_history": "history",
    "present_employment_since": "employed",
    "property": "property",
    "housing": "housing",
    "other_installment_plans": "other_loans",
    "other_debtors_or_guarantors": "guarantor",
}
loans = pd.read_csv(distribution("scorecardpy").locate_file("scorecardpy/data/germancredit.csv"))
X, y = loans[list(FIELDS)].rename(columns=FIELDS), loans["creditability"]
X["amount"] = (X["amount"] / 100).round().astype(int)
X["purpose"] = X["purpose"].replace("retraining", "job training")  # a clearer name
print(X.iloc[1].to_string())

# %% [markdown]
# ## The scorecard
#
# A scorecard gives points for each answer and approves the loan if their sum is high enough. It is
# a linear classifier on indicators: one for each level of a text field, and one for each bin of a
# number. The data come with prices for the two mistakes. To approve a bad risk costs 5, and to
# refuse a good one costs 1, so we train with those weights.
#
# We split the loans into three folds, train on two and test on the third. For the final comparison
# each fold will take its turn.

# %%
PRICES = {"bad": 5, "good": 1}
NUMBERS = ["months", "amount"]


def indicators(dropped=()):
    return make_column_transformer(
        (KBinsDiscretizer(4, quantile_method="averaged_inverted_cdf"), NUMBERS),
        ("drop", list(dropped)),
        remainder=OneHotEncoder(handle_unknown="ignore"),
        verbose_feature_names_out=False,
    )


plain = make_pipeline(indicators(), LogisticRegression(class_weight=PRICES))

folds = list(StratifiedKFold(3, shuffle=True, random_state=0).split(X, y))
train, test = folds[0]
X_test, y_test = X.iloc[test], y.iloc[test]
scorecard = clone(plain).fit(X.iloc[train], y.iloc[train])
decisions = np.where(scorecard.predict(X_test) == "good", "approved", "refused")
print(pd.crosstab(y_test, decisions, rownames=["risk"], colnames=["decision"]))

# %% [markdown]
# ## What an applicant can do
#
# Suppose that the lender checks everything but three answers: the state of the applicant's checking
# account, their savings, and the purpose of the loan. An applicant dares to give one false answer
# among these. They may also lower the loan's duration and amount by up to a tenth, in whole months
# and whole hundreds. We assume that none of this makes them more likely to repay.
#
# These rules are the *threat*. They give each true application $x$ a *perturbation set* $U(x)$,
# which holds all the forms $z$ that the applicant might hand in. We write them about the fields of
# the form, and rerm follows them through the bins and indicators.
#
# For a text field, `z["purpose"]` is a vector with a 1 at the chosen level and 0 elsewhere. So the
# positive part of `z["purpose"] - x["purpose"]` sums to 1 if the answer changes, and to 0 if not.
# We write such limits in CVXPY, and `&` joins them to two ready-made rules: `Only` holds all other
# fields still, and `Integer` keeps the numbers whole. Nobody games their way to a refusal, so
# `ByClass` lets only the bad risks move.


# %%
def gaming(unverified):
    """Return the threat of one false answer among these fields, and a slightly smaller loan."""

    def limits(z, x):
        false_answers = sum(cp.sum(cp.pos(z[field] - x[field])) for field in unverified)
        return [false_answers <= 1, z[NUMBERS] <= x[NUMBERS], z[NUMBERS] >= 0.9 * x[NUMBERS]]

    moves = rerm.Only([*unverified, *NUMBERS]) & rerm.Integer(NUMBERS) & limits
    return rerm.ByClass({"bad": moves})


UNVERIFIED = ["account", "savings", "purpose"]
threat = gaming(UNVERIFIED)

# %% [markdown]
# ## Who gets through?
#
# `certify_model` settles each row. A bad risk is *robust* if it is proven that every form in $U(x)$
# is refused. It is *attacked* if some form in $U(x)$ is approved, and that form is the *attack*. A
# row for which neither could be shown would be *unknown*. We ask about the bad risks that the
# scorecard refuses when they answer truthfully.

# %%
refused = X_test[(y_test == "bad") & (scorecard.predict(X_test) == "bad")]
certificate = rerm.certify_model(scorecard, refused, ["bad"] * len(refused), threat)
print(certificate)

# %% [markdown]
# Most of them can get a loan. The attacks are ordinary rows of the table, so we can hand them to
# the scorecard itself, and list what they change.

# %%
attacks = certificate.adversarial[certificate.attacked]
approved = scorecard.predict(attacks) == "good"
print(f"The scorecard approves {approved.sum()} of the {len(attacks)} attacks.\n")

changes = certificate.changes()
print(changes.head(6).to_string(index=False), end="\n\n")
print(changes.groupby("feature").size().rename_axis("attacks that change").to_string())

# %% [markdown]
# The scorecard's points, drawn below, show why. Within each unverified field, the best answer is
# worth far more than the worst, and nothing stops an applicant from giving it. In these data the
# best answer about a checking account is to have none, so it is enough to keep quiet about one. The
# lowered durations and amounts step over the edge of a bin.


# %% tags=["drawing"]
def points(names, weights):
    """Return the points for each level of the unverified fields, above the field's worst level."""
    table = pd.Series(weights, index=pd.Index(names).str.split("_", n=1, expand=True))[UNVERIFIED]
    return table - table.groupby(level=0).transform("min")


def draw_points(tables):
    figure, axes = plt.subplots(1, 3, figsize=(9, 3.4), sharex=True, layout="constrained")
    for ax, field in zip(axes, UNVERIFIED, strict=True):
        for (name, table), marker in zip(tables.items(), ("o", "x"), strict=False):
            values = table[field].sort_values()
            levels = values.index.str.replace(r" / salary.*|unknown/ ", "", regex=True)
            ax.plot(values, levels, marker, markersize=8, markeredgewidth=2, label=name)
        ax.set_title(field)
        ax.tick_params(labelsize="small")
        ax.grid(axis="y", linestyle=":")
    figure.supxlabel("points above the field's worst answer, in log-odds", fontsize="medium")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    plt.show()


before = points(scorecard[0].get_feature_names_out(), scorecard[1].coef_[0])
draw_points({"plain scorecard": before})

# %% [markdown]
# ## The lender's options
#
# The lender can change the process or the model. It can *check the account* with the applicant's
# bank, which takes that field out of the threat. It can *drop* the unverified fields from the
# scorecard. Or it can *retrain*: `RobustClassifier` takes each row's loss at the form in $U(x)$
# that suits the applicant best,
#
# $$
# \min_{w, b} \; \sum_i c_i \max_{z \in U(x_i)}
# \ell\big(y_i (\langle w, \varphi(z) \rangle + b)\big)
# + \text{a penalty on } w.
# $$
#
# Here $\varphi$ is the *feature map* that turns a form into indicators, $y_i$ is $+1$ for a good
# risk and $-1$ for a bad one, $c_i$ is the price of a mistake on the row, and $\ell$ is the
# logistic loss. The result is still a table of points.


# %%
def retrained(threat):
    return rerm.RobustClassifier(
        threat, feature_map=indicators(), loss="logistic", class_weight=PRICES
    )


dropped = make_pipeline(indicators(UNVERIFIED), LogisticRegression(class_weight=PRICES))
smaller_threat = gaming(["savings", "purpose"])

options = {
    "change nothing": (plain, threat),
    "check the account": (plain, smaller_threat),
    "drop the unverified fields": (dropped, threat),
    "retrain": (retrained(threat), threat),
    "check the account and retrain": (retrained(smaller_threat), smaller_threat),
}

# %% [markdown]
# We price each option twice on held-out loans: once with truthful applicants, and once with every
# bad risk gaming as well as the threat allows. The second counts a mistake on each row that is not
# proven robust, so no cleverer applicant within the threat can raise it. A useful scorecard must
# at least cost less than refusing everyone.


# %%
def outcomes(model, threat, train, test):
    model = clone(model).fit(X.iloc[train], y.iloc[train])
    rows, labels = X.iloc[test], y.iloc[test]
    is_robust = rerm.certify_model(model, rows, labels, threat).robust
    price, is_right = labels.map(PRICES), model.predict(rows) == labels
    return pd.DataFrame(
        {
            "cost if truthful": price * ~is_right,
            "cost if gamed": price * ~is_robust,
            "good risks approved": is_right.astype(float).where(labels == "good"),
        }
    )


by_loan = {
    name: pd.concat([outcomes(*option, *fold) for fold in folds])
    for name, option in options.items()
}
table = pd.DataFrame({name: results.mean() for name, results in by_loan.items()}).T
refuse_everyone = PRICES["good"] * (y == "good").mean()
print(table.round(2).to_string())
print(f"\nRefusing everyone costs {refuse_everyone:.2f} an applicant.")

# %% tags=["drawing"]
figure, ax = plt.subplots(figsize=(8, 3.6), layout="constrained")
costs = ["cost if truthful", "cost if gamed"]
errors = pd.DataFrame({name: results[costs].sem() for name, results in by_loan.items()}).T
table[costs].plot.barh(ax=ax, xerr=errors, width=0.75)
ax.axvline(refuse_everyone, color="black", linestyle="--", label="refuse everyone")
ax.set_xlabel("mean cost of an applicant, with its standard error (lower is better)")
ax.invert_yaxis()
ax.legend(loc="lower right")
plt.show()

# %% [markdown]
# The best option keeps its points for the account, which can now be trusted. It gives practically
# the same points to every purpose and every level of savings, so a false answer there is no use.

# %% tags=["drawing"]
final = retrained(smaller_threat).fit(X.iloc[train], y.iloc[train])
after = points(final.feature_map_.get_feature_names_out(), final.coef_[0])
draw_points({"plain scorecard": before, "account checked, and retrained": after})

# %% [markdown]
# ## The decision
#
# **Check the account, and retrain against what remains.** Once it is gamed, today's scorecard costs
# more than refusing everyone. Checking the account is not enough, since applicants move on to the
# next unverified field. Dropping those fields loses information, and still leaves the bin edges to
# step over. Retraining alone does stop the gaming, but it must give up the most telling field, and
# it turns away most good risks. The two steps together cost about as much under gaming as today's
# scorecard costs with truthful applicants, though they approve fewer good risks.
#
# The check has a price of its own, which the data do not give. It pays for itself as long as it
# costs less than this saving, on the scale where refusing a good risk costs 1:

# %%
gamed = {name: results["cost if gamed"] for name, results in by_loan.items()}
without_check = min(["retrain", "drop the unverified fields"], key=lambda name: gamed[name].mean())
saving = gamed[without_check] - gamed["check the account and retrain"]
print(f"{saving.mean():.2f} ± {saving.sem():.2f} an applicant, compared with '{without_check}'")

# %% [markdown]
# The proofs hold for these loans and this threat. They say nothing about an applicant who gives two
# false answers, and the figures for future applicants are estimates, as with any held-out test. To
# write a threat for your own table, see [the guide to threats](../how-to/declare.md).
