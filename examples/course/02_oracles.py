# %% [markdown]
# # 2. A set, its oracles, and a proof
#
# **One attack shows that a classifier is not robust on a row. But a perturbation set has infinitely
# many points, and we cannot try them all. What could show that it is robust?**
#
# ## Three questions to ask a set
#
# A threat can be any function that takes a variable $z$ and a row $x$, and returns
# [CVXPY](https://www.cvxpy.org) constraints. The perturbation set $U(x)$ holds the points $z$ that
# meet them. In this lesson the adversary has a *budget* of 3 for all of its changes together. It
# may change each feature by at most 0.4, and the features must stay between 0 and 1.

# %%
import tempfile
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import rerm

BUDGET, STEP = 3.0, 0.4


def threat(z, x):
    return [cp.norm(z - x, 1) <= BUDGET, cp.abs(z - x) <= STEP, z >= 0, z <= 1]


# %% [markdown]
# An *oracle* is a routine that answers one kind of question about a set. An algorithm that only
# talks to an oracle works for every set, whatever its constraints are. We need three kinds.
# [The paper](https://arxiv.org/abs/2005.07652) defines the first two.
#
# | oracle | is given | returns |
# |---|---|---|
# | membership (Definition 3.4) | a point $z$ | whether $z$ is in $U(x)$ |
# | separation (Definition 3.2) | a point $z$ | "inside", or a *separating hyperplane* |
# | linear minimisation | a vector $c$ | a point of $U(x)$ where $\langle c, z \rangle$ is least |
#
# A separating hyperplane has all of $U(x)$ on one side, and $z$ on the other. It comes as a
# `rerm.Cut`, and consists of the points with `normal @ point == offset`. `compile_oracle` generates
# all three oracles. To draw them we take two features, and a budget of 0.55.

# %%
small = rerm.Ball(0.55, 1) & rerm.Ball(STEP, np.inf) & rerm.Bounds(0, 1)  # ready-made constraints
oracle = rerm.compile_oracle(small, 2)
x, z, c = np.array([0.5, 0.25]), np.array([0.88, 0.63]), np.array([1.0, -0.5])

hyperplane = oracle.separate(x, z)
lowest = oracle.minimize(c, [x]).points[0]
print("z is in U(x):", oracle.contains(x, z))
print(f"Every point of U(x) has {hyperplane.normal.round(2)} @ point <= {hyperplane.offset:.2f}")
print("c @ point is least at", lowest.round(2))

# %% tags=["drawing"]
figure, axes = plt.subplots(1, 3, figsize=(9, 3.2), sharey=True, layout="constrained")
for ax, title in zip(axes, ("Membership", "Separation", "Linear minimisation"), strict=True):
    rerm.plots.plot_sets([x], None, small, ax=ax).get_legend().remove()
    ax.set(title=title, xlim=(-0.2, 1.25), ylim=(-0.2, 1.05), xlabel="", ylabel="")
    ax.annotate("$x$", x, (6, -3), textcoords="offset points", fontsize=13)
for ax, point, answer in ((axes[0], z, "no"), (axes[0], (0.3, 0.4), "yes"), (axes[1], z, "$z$")):
    ax.plot(*point, "ko")
    ax.annotate(answer, point, (6, -3), textcoords="offset points", fontsize=13)
foot = hyperplane.offset * hyperplane.normal / (hyperplane.normal @ hyperplane.normal)
for ax, point, normal in ((axes[1], foot, hyperplane.normal), (axes[2], lowest, c)):
    ax.axline(point, point + np.array([-normal[1], normal[0]]), color="C3")
start = np.array([0.375, 0.95])
axes[2].annotate("", start + 0.22 * c, start, arrowprops={"arrowstyle": "->", "color": "C3"})
axes[2].text(*start + 0.22 * c, "$c$", color="C3", fontsize=13, va="center")
axes[2].plot(*lowest, "ko")
plt.show()

# %% [markdown]
# ## Certifying is one convex programme
#
# Take a classifier with weights $w$ and intercept $b$, and a row $x$ with label $y = \pm 1$. Write
# $c = y w$. The row's margin is the least lead $y(\langle w, z \rangle + b)$ of any point in its
# set:
#
# $$
# \text{margin} = y b + \min_{z \in U(x)} \langle c, z \rangle.
# $$
#
# This minimises a linear function over a convex set, which is called a *convex programme*. One call
# of the linear minimisation oracle solves it. Any point of $U(x)$ gives an *upper* bound on the
# margin, and anyone can check it: test the constraints, and compute the lead. If the bound is at
# most 0, the point is an attack.
#
# To call the row robust we need a *lower* bound above 0. We could trust that the oracle found the
# worst point, but solvers stop early and round their numbers. We want evidence that can be checked
# without a solver.
#
# ## The dual is the proof
#
# Let $a_j$ be how far feature $j$ can move in the direction that hurts: at most 0.4, and not past 0
# or 1. If the adversary moves it by $t_j$ in that direction, the lead falls by $|c_j| t_j$. With
# $s$ for the lead at $x$ itself and $B$ for the budget,
#
# $$
# \text{margin} = \min \Big\{ s - \sum_j |c_j| t_j \;:\;
# 0 \le t_j \le a_j, \;\; \sum_j t_j \le B \Big\}.
# $$
#
# Only the budget ties the features together. So we remove it, and charge a price $\lambda \ge 0$
# for each unit spent instead, by adding $\lambda (\sum_j t_j - B)$ to the lead. At every allowed
# point this term is at most 0, so the minimum can only fall. Now each feature decides alone. It
# moves all the way if its gain $|c_j|$ is above the price, and otherwise stays. Hence
#
# $$
# \text{margin} \;\ge\; g(\lambda) = s - \lambda B - \sum_j a_j \max(0, |c_j| - \lambda)
# \qquad \text{for every } \lambda \ge 0.
# $$
#
# The price is a *Lagrange multiplier*, and $g$ is the *dual function*. **A single number $\lambda$
# with $g(\lambda) > 0$ is a proof that the row is robust**, and it takes one sum to check. By the
# duality theorem of linear programming, the best $\lambda$ makes $g$ equal to the margin, so every
# robust row has such a proof. Since $g$ is concave and bends only at the values $|c_j|$, the best
# price is one of those, or 0.
#
# We try this on 150 images of fours and nines, of 8 by 8 pixels. They are from Alpaydin and
# Kaynak's digits in the UCI repository, which ship with scikit-learn.

# %%
images, digits = load_digits(return_X_y=True)
pair = np.isin(digits, (4, 9))
X, y = images[pair][:150] / 16, np.where(digits[pair][:150] == 9, 1, -1)
model = LogisticRegression().fit(X, y)
w, b = model.coef_[0], model.intercept_[0]
oracle = rerm.compile_oracle(threat, 64)


def reach(c, x):
    """Return how far each feature can move in the direction that lowers c @ z."""
    return np.minimum(STEP, np.where(c > 0, x, 1 - x))


def dual(prices, x, label, budget=BUDGET):
    """Return the lower bound g on the margin, for each of some prices."""
    gains = np.maximum(0, np.abs(w) - prices[:, None]) @ reach(label * w, x)
    return label * (w @ x + b) - prices * budget - gains


def certify(x, label):
    """Return a lower bound, an upper bound, and the price that proves the first."""
    worst = oracle.minimize(label * w, [x]).points[0]
    prices = np.append(0, np.abs(w))
    bounds = dual(prices, x, label)
    return bounds.max(), label * (w @ worst + b), prices[bounds.argmax()]


lower, upper, price = np.transpose([certify(x, label) for x, label in zip(X, y, strict=True)])
print(f"{np.sum(lower > 0)} rows have a proof, and {np.sum(upper <= 0)} have an attack.")
print(f"The two bounds differ by at most {np.abs(upper - lower).max():.0e}.")

# %% [markdown]
# Here is the dual function of two rows. On the left, every price in the shaded range is a proof, so
# the price need not be found exactly. On the right, the oracle's point is an attack, and no price
# can lift $g$ above that point's lead.

# %% tags=["drawing"]
prices = np.linspace(0, 2.2, 400)
figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
for ax, target, name in zip(axes, (1, -1), ("A robust row", "An attacked row"), strict=True):
    row = np.abs(lower - target).argmin()
    g = dual(prices, X[row], y[row])
    ax.axhline(0, color="black", linewidth=0.8)
    ax.axhline(upper[row], color="C1", linestyle="--", label="lead at the oracle's point")
    ax.plot(prices, g, label=r"lower bound $g(\lambda)$")
    ax.fill_between(prices, g, where=g > 0, alpha=0.25, label="prices that are proofs")
    ax.plot(price[row], lower[row], "ko", label="the best price")
    ax.set(title=name, xlabel=r"price $\lambda$")
axes[0].set_ylabel("bound on the margin")
axes[0].legend(loc="lower right")
plt.show()

# %% [markdown]
# ## Check against the library
#
# `certify_model` does the same for any convex threat, with more multipliers where there are more
# constraints. It also allows for rounding errors, which we ignored. If a row's bounds lie on both
# sides of 0, its verdict is *unknown*. A saved certificate holds the multipliers and the attacks,
# and `verify_certificate` checks them again without a solver.

# %%
certificate = rerm.certify_model(model, X, y, threat)
print(certificate)
assert np.allclose(certificate.lower, lower)

with tempfile.TemporaryDirectory() as folder:
    certificate.save(Path(folder, "proof.npz"))
    print(rerm.verify_certificate(Path(folder, "proof.npz")))

# %% [markdown]
# ## Exercises
#
# **1. Write the oracle.** Write a function `minimize(c, x)` that returns a point of $U(x)$ with the
# least $\langle c, z \rangle$, in NumPy and with no solver. Where should the adversary spend its
# first unit of budget? Certify the model against `rerm.SupportSet(minimize)`, which is a threat
# made from your function. Why does the certificate now call its verdicts unchecked?

# %% [markdown] tags=["solution"]
# The adversary spends its budget on the features with the largest $|c_j|$ first. The best price is
# the $|c_j|$ of the feature at which the budget runs out. The margins agree with ours, but the
# function returns a point and no multiplier. So rerm has only its word that no point is worse.


# %% tags=["solution"]
def minimize(c, x):
    order = np.argsort(-np.abs(c))
    spent = np.minimum(np.cumsum(reach(c, x)[order]), BUDGET)
    z = x.copy()
    z[order] -= np.sign(c[order]) * np.diff(spent, prepend=0)
    return z


trusted = rerm.certify_model(model, X, y, rerm.SupportSet(minimize))
print(trusted)
print("The margins agree:", np.allclose(trusted.lower, lower))

# %% [markdown]
# **2. The largest budget.** A row's *certified radius* is the budget at which it stops being
# robust. Use the formula for $g$ to compute it for each row, without trying budgets one by one.
# Compare your answer with `rerm.certified_radius(model, X, y, p=1, within=limits).lower`, where
# `limits` is `rerm.Ball(STEP, np.inf) & rerm.Bounds(0, 1)`.

# %% [markdown] tags=["solution"]
# Let $g_0$ be the dual function for a budget of 0, so that $g(\lambda) = g_0(\lambda) - \lambda B$.
# A price $\lambda > 0$ is a proof for every budget below $g_0(\lambda) / \lambda$, and the radius
# is the largest of these ratios. If $g_0(0) > 0$, then the price 0 is a proof for every budget, and
# the radius is infinite.


# %% tags=["solution"]
def radius(x, label):
    if dual(np.zeros(1), x, label, budget=0)[0] > 0:
        return np.inf
    prices = np.abs(w[w != 0])
    return max(0, np.max(dual(prices, x, label, budget=0) / prices))


radii = np.array([radius(x, label) for x, label in zip(X, y, strict=True)])
limits = rerm.Ball(STEP, np.inf) & rerm.Bounds(0, 1)
print("Ours:   ", radii[:5].round(3))
print("Library:", rerm.certified_radius(model, X, y, p=1, within=limits).lower[:5].round(3))
