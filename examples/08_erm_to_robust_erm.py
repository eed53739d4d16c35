# %% [markdown]
# # From ERM to robust ERM
#
# Empirical risk minimisation picks the weights with the least mean loss on the sample. Robust ERM
# changes one thing: each row's loss is taken at the worst point of its set.

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer

import rerm
from rerm import plots

X, labels = load_breast_cancer(return_X_y=True)
X, y = (X - X.mean(axis=0)) / X.std(axis=0), 2 * labels - 1
radius = 0.25
threat = rerm.Ball(radius, np.inf)

# %% [markdown]
# ## The losses
#
# We would like to count mistakes, but minimising that count is NP-hard. So we minimise a convex
# function of the margin y⟨w, x⟩. The adversary lowers every margin by radius · ‖w‖₁, so for given
# weights, robust ERM is the same loss moved to the right. It is still convex in w.

# %%
margins = np.linspace(-2, 3, 501)
losses = {
    "0/1": lambda m: 1.0 * (m <= 0),
    "hinge": lambda m: np.maximum(1 - m, 0),
    "logistic": lambda m: np.logaddexp(0, -m),
}
figure, axes = plt.subplots(1, 3, figsize=(9, 2.8), sharey=True, layout="constrained")
for ax, (name, loss) in zip(axes, losses.items(), strict=True):
    ax.plot(margins, loss(margins), label="at x")
    ax.plot(margins, loss(margins - 0.75), "--", label="at the worst point,\nif ‖w‖₁ = 3")
    ax.set(title=name, xlabel="margin at x")
axes[0].set_ylabel("loss")
axes[0].legend()

# %% [markdown]
# ## Projected gradient descent, by hand
#
# Step against the gradient, and project back on the allowed weights, here ‖w‖₂ <= 1. The gradient
# of the robust loss is the ordinary gradient at the worst points (Danskin's theorem), so the only
# new line is the call of the oracle.

# %%
oracle = rerm.compile_oracle(threat, X.shape[1])


def worst_points(w):
    Z = np.empty_like(X)
    for sign in (-1, 1):
        Z[y == sign] = oracle.minimize(sign * w, X[y == sign]).points
    return Z


def descend(points_for, steps=200):
    w = np.zeros(X.shape[1])
    for step in range(steps):
        signed = y[:, None] * points_for(w)
        gradient = -(signed / (1 + np.exp(signed @ w))[:, None]).mean(axis=0)
        w = w - gradient / np.sqrt(step + 1)
        w = w / max(np.linalg.norm(w), 1)
    return w


by_hand = {"ERM": descend(lambda w: X), "robust ERM": descend(worst_points)}
risks = {name: losses["logistic"](y * (worst_points(w) @ w)).mean() for name, w in by_hand.items()}
for name, w in by_hand.items():
    certified = rerm.certify_model((w, 0), X, y, threat).robust_accuracy
    print(f"{name:<11} robust loss {risks[name]:.4f}, {certified:.1%} of these rows certified")

# %% [markdown]
# ## The same, with a proof of when to stop
#
# Each gradient also gives a plane below the loss, and together they bound the minimum from below.
# `RobustClassifier` stops when that gap is small. Its default method aims at the lowest point of
# those planes, and needs fewer rounds.

# %%
options = {"loss": "logistic", "alpha": 0, "max_norm": 1, "fit_intercept": False}
fits = {
    method: rerm.RobustClassifier(threat, method=method, **options).fit(X, y)
    for method in ("projected_gradient", "auto")
}
for method, fit in fits.items():
    print(f"{method:<19} {fit.objective_:.4f}, within {fit.gap_:.0e}, in {fit.n_iter_} rounds")
plots.plot_convergence(fits)

# %% [markdown]
# ## Robust regression
#
# We predict tips from bills, on synthetic receipts. If a bill may be misread by 30%, the squared
# error is taken at the worse end of the prediction's range. A steep line has a wide range, so the
# robust line is flatter: it gives up some ordinary error to lower the worst case.

# %%
random = np.random.default_rng(0)
bills = np.sort(random.gamma(5, 4, size=(120, 1)), axis=0)
tips = 1 + 0.11 * bills[:, 0] + random.normal(0, 0.7, size=120)
misread = rerm.Relative(0.3)

lines = {
    "least squares": rerm.RobustRegressor(None, alpha=1e-6).fit(bills, tips),
    "robust": rerm.RobustRegressor(misread, alpha=1e-6).fit(bills, tips),
}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
worst_errors = {}
for ax, (name, line) in zip(axes, lines.items(), strict=True):
    bounds = rerm.prediction_bounds(line, bills, misread)
    worst_errors[name] = np.mean(np.maximum(tips - bounds.lower, bounds.upper - tips) ** 2)
    error = np.mean((line.predict(bills) - tips) ** 2)
    ax.scatter(bills, tips, s=8, color="grey", label="receipts")
    ax.plot(bills, line.predict(bills), label="prediction")
    ax.fill_between(bills[:, 0], bounds.lower, bounds.upper, alpha=0.2, label="its range")
    title = f"{name}\nmean squared error {error:.2f}, at worst {worst_errors[name]:.2f}"
    ax.set(title=title, xlabel="bill")
axes[0].set_ylabel("tip")
axes[0].legend()
plt.show()
