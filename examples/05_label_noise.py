# %% [markdown]
# # Label noise
#
# Flip one label in ten at random. That sounds harmless, since the majority is right everywhere.
# Long and Servedio built data on which it ruins logistic regression, however many rows there are.

# %%
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import PercentFormatter
from sklearn.linear_model import LogisticRegression

import rerm
from rerm.datasets import make_long_servedio, make_margin_data

X, y, y_clean = make_long_servedio(20_000, noise_rate=0.1, random_state=0)
X_test, _, y_test = make_long_servedio(20_000, random_state=1)

models = {
    "logistic, clean labels": LogisticRegression().fit(X, y_clean),
    "logistic, noisy labels": LogisticRegression().fit(X, y),
    "noise-tolerant, noisy labels": rerm.NoiseTolerantClassifier(
        radius=1 / 42, p=np.inf, noise_rate=0.1, random_state=0
    ).fit(X, y),
}
errors = {name: 1 - model.score(X_test, y_test) for name, model in models.items()}
for name, error in errors.items():
    print(f"{name:<30}{error:6.1%} wrong on clean test labels")

# %% [markdown]
# ## Why logistic regression fails
#
# The 21 features are ±1, and a plain vote of them is always right. In a quarter of the rows the
# vote is unanimous. When such a row's label is flipped, the true weights are wrong by a margin of
# 21, and the logistic loss charges in proportion. The cheapest way out is to weaken the last ten
# features, which loses many of the rows that are won by a single vote.
#
# The paper's loss keeps falling beyond the margin, at a slope just above the noise rate. What the
# unflipped unanimous rows gain there pays for the flipped ones, so nothing pulls the weights away.

# %%
figure, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
for (name, model), style in zip(models.items(), ["C0o-", "C1s--", "k^:"], strict=True):
    ax.plot(model.coef_[0] / np.abs(model.coef_).sum(), style, label=name, markersize=4)
ax.set(xlabel="feature", ylabel="share of the weights", xticks=range(0, 21, 2), ylim=(0, None))
ax.legend()

# %% [markdown]
# ## How many rows it takes
#
# Theorem 4.5 promises a robust error of at most η + ε on noisy labels, where η is the noise rate.
# We stream rows with a margin of 0.1 and η = 0.2 through the learner once, and certify it on
# fresh rows at radius 0.05 as it goes.

# %%
eta, radius, features = 0.2, 0.05, 20
X, y, _ = make_margin_data(220_000, features, margin=0.1, noise_rate=eta, random_state=0)
held_out = slice(200_000, None)

learner = rerm.NoiseTolerantClassifier(radius, p=2, noise_rate=eta, random_state=0)
sizes, robust_errors = np.geomspace(50, 200_000, 13).astype(int), []
for start, stop in zip([0, *sizes], sizes, strict=False):
    learner.partial_fit(X[start:stop], y[start:stop], classes=[-1, 1])
    certificate = rerm.certify_model(learner, X[held_out], y[held_out], rerm.Ball(radius, 2))
    robust_errors.append(1 - certificate.robust_accuracy)

# %% [markdown]
# `noise_sample_size` is the theorem's count with its constants filled in. It holds for the worst
# distribution and for the textbook's step size, so it asks for far more rows than these data need.

# %%
epsilons = np.geomspace(0.005, 0.4, 30)
promised = [
    rerm.noise_sample_size(features, radius=radius, noise_rate=eta, epsilon=epsilon)
    for epsilon in epsilons
]
enough = sizes[np.argmax(np.array(robust_errors) <= eta + 0.05)]
needed = rerm.noise_sample_size(features, radius=radius, noise_rate=eta, epsilon=0.05)
print(
    f"Within 5 points of the noise rate after {enough:,} rows. The theorem asks for {needed:.0e}."
)

figure, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
ax.semilogx(sizes, robust_errors, "o-", label="measured")
ax.semilogx(promised, eta + epsilons, "--", label="the theorem's bound")
ax.axhline(eta, color="black", linestyle=":", label="the noise rate")
ax.set(xlabel="rows seen", ylabel="robust error on noisy labels", ylim=(0, None))
ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
ax.legend()
plt.show()
