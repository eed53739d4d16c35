# %% [markdown]
# # 4. Robust ERM from attacks
#
# **We can now certify a classifier or attack it. Is that enough to find a classifier that is robust
# on every training row, and how many attacks does it take?**
#
# In this lesson we assume that such a classifier exists, and call it a *separator*. As in
# [the paper](https://arxiv.org/abs/2005.07652), it has no intercept. The separators are the set
#
# $$
# W = \{ w : y_i \langle w, z \rangle > 0 \text{ for every row } i
# \text{ and every } z \in U(x_i) \}.
# $$
#
# This is a convex set with infinitely many constraints, one for each $z$. We will write three
# methods that each need only a few of them. Our ten rows have discs as their sets, which are larger
# where the first feature is far from 0.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Wedge
from scipy.optimize import nnls

import rerm

below = [[-2.4, -3.0], [-1.3, -2.5], [-0.2, -0.9], [1.1, -1.3], [2.6, -1.3]]
above = [[-2.4, 0.8], [-1.0, 0.2], [-0.3, 2.1], [1.3, 1.9], [2.7, 2.7]]
X, y = np.array(below + above), np.repeat([-1, 1], 5)


def threat(z, x):
    return [cp.norm(z - x, 2) <= 0.3 + 0.3 * cp.abs(x[0])]


# %% [markdown]
# ## An attack is a constraint on the weights
#
# Suppose that we try some weights $w$, and find an attack $z$ on row $i$. Write $a = y_i z$. Then
# $\langle w, a \rangle \le 0$, whereas every separator $w'$ has $\langle w', a \rangle > 0$. So the
# attack rules out $w$, and half of all weights with it. We call this constraint a *cutting plane*.
#
# In other words, **a certifier is a separation oracle for $W$**, in the space of weights. That is
# Lemma 3.8. The function below is this oracle. It returns the vector $a$ of the worst point over
# all rows. The weights are a separator if $\langle w, a \rangle > 0$ even for that point.


# %%
def adversary(threat, X, y):
    oracle = rerm.compile_oracle(threat, X.shape[1])

    def worst(w):
        signed = np.vstack([s * oracle.minimize(s * w, X[y == s]).points for s in (-1, 1)])
        return signed[np.argmin(signed @ w)]

    return worst


# %% [markdown]
# Two numbers say how hard the problem is. Let $R$ be the greatest length of any allowed point. A
# classifier's *geometric margin* is the least margin among the rows, once $w$ is scaled to
# length 1. For a separator, it is the distance from the boundary to the nearest set. Let $\gamma$
# be the widest geometric margin, and $w^*$ the weights of length 1 that reach it. Every $a$ has
# $\|a\|_2 \le R$ and $\langle w^*, a \rangle \ge \gamma$.
#
# ## A Perceptron on attacks
#
# The simplest use of an attack is the Perceptron's: add $a$ to $w$. Each such step raises
# $\langle w^*, w \rangle$ by at least $\gamma$. It raises $\|w\|_2^2$ by at most $R^2$, because
# $\langle w, a \rangle \le 0$. After $t$ steps from $w = 0$ we have
# $t \gamma \le \langle w^*, w \rangle \le \|w\|_2 \le R \sqrt{t}$. So there are at most
# $(R / \gamma)^2$ steps, in any dimension.
#
# Each method returns a list of rounds $(w, a)$, whose last $w$ is a separator.


# %%
def perceptron(worst, d):
    w, rounds = np.zeros(d), []
    while True:
        a = worst(w)
        rounds.append((w, a))
        if w @ a > 0:
            return rounds
        w = w + a


# %% [markdown]
# ## Cutting planes
#
# The Perceptron forgets each attack, and may have to be shown it again. The cutting-plane method
# keeps them all, and next tries the weights with the widest geometric margin on those points alone.
# That is a small support vector machine. Its solution points towards the shortest vector in the
# *convex hull* of $a_1, \dots, a_t$, which is the set of their weighted averages:
#
# $$
# \text{minimise } \|w\|_2 \quad \text{subject to} \quad
# w = \sum_k u_k a_k, \quad u \ge 0, \quad \sum_k u_k = 1.
# $$
#
# SciPy's `nnls` solves least squares with $u \ge 0$. We give it the equations $\sum_k u_k a_k = 0$
# and $\sum_k u_k = 1$. Its best compromise between them is a multiple of the $u$ that we want, so
# we divide by its sum.


# %%
def hull_weights(A):
    """Return the weights u for which u @ A is the shortest average of A's rows."""
    u, _ = nnls(np.vstack([A.T, np.ones(len(A))]), np.append(np.zeros(A.shape[1]), 1))
    return u / u.sum()


def cutting_planes(worst, d):
    w, A, rounds = np.zeros(d), np.empty((0, d)), []
    while True:
        a = worst(w)
        rounds.append((w, a))
        if w @ a > 0:
            return rounds
        A = np.vstack([A, a])
        w = hull_weights(A) @ A


# %% [markdown]
# ## The ellipsoid method
#
# The ellipsoid method of [lesson 3](03_ellipsoid.md) finds a point of any convex set that has a
# separation oracle, and $W$ now has one. We start from the unit ball of weights. After each attack
# we keep the half of the ellipsoid that $a$ points to, which holds all of its separators.
#
# Weights near $w^*$ are separators too. In fact the separators in the unit ball include a ball of
# radius $r = \gamma / (\gamma + R)$, centred at $(1 - r) w^*$. By lesson 3, there are at most
#
# $$
# 2 d (d + 1) \ln(1 + R / \gamma) \quad \text{steps.}
# $$
#
# This grows only with the logarithm of $R / \gamma$, which is about the number of digits needed to
# write that ratio. So this is a polynomial-time method, and the Perceptron is not. If the certifier
# is itself the ellipsoid method of lesson 3, then all we need of the threat is a separation oracle.
# That is **Theorem 3.5**, the paper's main result.


# %%
def ellipsoid(worst, d):
    w, F, rounds = np.zeros(d), np.eye(d), []
    while True:
        a = worst(w)
        rounds.append((w, a, F))
        if w @ a > 0:
            return rounds
        p = F.T @ a / np.linalg.norm(F.T @ a)
        along = np.outer(F @ p, p)
        w = w + F @ p / (d + 1)
        F = d / np.sqrt(d**2 - 1) * (F - along) + d / (d + 1) * along


methods = {"Perceptron": perceptron, "cutting planes": cutting_planes, "ellipsoid": ellipsoid}
worst = adversary(threat, X, y)
runs = {name: method(worst, d=2) for name, method in methods.items()}
for name, rounds in runs.items():
    print(f"{name:<15}{len(rounds):>3} rounds")

# %% [markdown]
# Here is the ellipsoid method at work, after its first try of $w = 0$. The upper panels show the
# rows' sets, the classifier that is tried, and its worst attack as a star. The lower panels show
# the plane of the weights. There the dot is the ellipse's centre $w$, the dashed line is the
# cutting plane that the attack gives, and the separators are the narrow green wedge.

# %% tags=["drawing"]
angles = np.linspace(0, 2 * np.pi, 3601)
circle = np.column_stack([np.cos(angles), np.sin(angles)])
radii = 0.3 + 0.3 * np.abs(X[:, 0])
wedge = np.degrees(angles[(y * (circle @ X.T) > radii).all(axis=1)])
numbers = [2, 3, len(runs["ellipsoid"]) - 1, len(runs["ellipsoid"])]
figure, axes = plt.subplots(2, 4, figsize=(9, 4.7), layout="constrained")
for number, top, bottom in zip(numbers, *axes, strict=True):
    w, a, F = runs["ellipsoid"][number - 1]
    for x, label, radius in zip(X, y, radii, strict=True):
        top.add_patch(plt.Circle(x, radius, color="C0" if label > 0 else "C4", alpha=0.35, lw=0))
    top.axline((0, 0), (-w[1], w[0]), color="black")
    bottom.add_patch(Wedge((0, 0), 3, wedge.min(), wedge.max(), color="C2", alpha=0.6, lw=0))
    bottom.plot(*(w + circle @ F.T).T, color="C1")
    bottom.plot(*w, "ko", markersize=5)
    if w @ a <= 0:
        row = np.argmin(y * (X @ w) - radii * np.linalg.norm(w))
        top.plot(*y[row] * a, "r*", markersize=12)
        bottom.axline((0, 0), (-a[1], a[0]), color="red", linestyle="--", linewidth=1)
    top.set(xlim=(-4.3, 4.3), ylim=(-4.3, 4.3), xticks=[], yticks=[], aspect="equal")
    top.set_title(f"round {number}: " + ("attacked" if w @ a <= 0 else "separator"))
    bottom.set(xlim=(-1.3, 1.4), ylim=(-1.05, 1.65), xticks=[], yticks=[], aspect="equal")
axes[0, 0].set_ylabel("rows", fontsize="large")
axes[1, 0].set_ylabel("weights", fontsize="large")
plt.show()

# %% [markdown]
# ## Oracle calls against dimension
#
# To compare the methods with their bounds, we make problems for which we can bound $\gamma$ and
# $R$. Every row lies 0.13 from a hidden boundary, and the threat is a ball of radius 0.1, so
# $\gamma$ is at least 0.03. Along the boundary, the rows are scattered within distance 1 of the
# origin.


# %%
def narrow_problem(d, m=200):
    random = np.random.default_rng(d)
    along = random.normal(size=(m, d - 1))
    along /= np.linalg.norm(along, axis=1).max()
    y = random.choice([-1, 1], size=m)
    rotation, _ = np.linalg.qr(random.normal(size=(d, d)))
    return adversary(rerm.Ball(0.1, 2), np.column_stack([0.13 * y, along]) @ rotation, y)


# %% tags=["drawing"]
dimensions = np.array([2, 4, 8, 16, 32])
calls = {
    name: [len(method(narrow_problem(d), d)) for d in dimensions]
    for name, method in methods.items()
}
ratio = (np.hypot(1, 0.13) + 0.1) / 0.03  # R / gamma
bounds = {
    "Perceptron": np.full(len(dimensions), ratio**2),
    "ellipsoid": 2 * dimensions * (dimensions + 1) * np.log(1 + ratio),
}

figure, ax = plt.subplots(figsize=(8, 4.2), layout="constrained")
for (name, counts), colour, marker in zip(calls.items(), ("C0", "C2", "C1"), "os^", strict=True):
    if name in bounds:
        ax.loglog(dimensions, bounds[name], "--", color=colour, label=f"{name}: bound")
    ax.loglog(dimensions, counts, marker=marker, color=colour, label=f"{name}: measured")
ax.set(xlabel="dimension $d$", ylabel="calls of the oracle for $W$")
ax.set_xticks(dimensions, labels=dimensions)
ax.set_xticks([], minor=True)
figure.legend(loc="outside right center", frameon=False)
plt.show()

# %% [markdown]
# One call of the oracle for $W$ certifies all 200 rows. The bounds are for the worst problem, and
# these runs stay below them. The Perceptron's count hardly depends on the dimension, but halving
# $\gamma$ would multiply its bound by four. The ellipsoid's count grows with the dimension, but its
# bound hardly depends on $\gamma$. Beyond two dimensions, cutting planes need the fewest calls,
# which is why they are the library's default.
#
# ## Check against the library
#
# `find_separator` offers cutting planes and the ellipsoid method. A problem has many separators, so
# we do not expect the same weights. We check that its answers and ours are all certified on every
# row. For a lecture, `rerm.plots.plot_rounds` and `rerm.plots.animate_rounds` replay its search on
# any problem with two features.

# %%
found = {name: (rounds[-1][0], 0) for name, rounds in runs.items()}
for method in ("cutting_plane", "ellipsoid"):
    solution = rerm.find_separator(X, y, threat, method=method, fit_intercept=False)
    found[f"library's {method}"] = solution.model
for name, model in found.items():
    robust = rerm.certify_model(model, X, y, threat).robust
    print(f"{name:<25}{robust.sum()} of {len(X)} rows robust")
    assert robust.all()

# %% [markdown]
# ## Exercises
#
# **1. The widest separator.** Our `cutting_planes` stops at the first separator. Make it go on
# until its geometric margin is within $10^{-6}$ of $\gamma$. For a stopping rule, show that the
# length of the shortest vector in the hull is never less than $\gamma$. Compare with the `margin`
# of `rerm.find_separator(X, y, threat, fit_intercept=False, max_margin=True)`.

# %% [markdown] tags=["solution"]
# Every $a_k$ has $\langle w^*, a_k \rangle \ge \gamma$, so the same holds for their combination
# $w$, and $\|w\|_2 \ge \gamma$. The geometric margin of $w$ itself, $\langle w, a \rangle /
# \|w\|_2$, is at most $\gamma$. We go on adding worst points, attacks or not, until the two meet.


# %% tags=["solution"]
def widest_margin(worst, d):
    A = worst(np.zeros(d))[None]
    while True:
        w = hull_weights(A) @ A
        a, length = worst(w), np.linalg.norm(w)
        if length - w @ a / length <= 1e-6:
            return w @ a / length
        A = np.vstack([A, a])


gamma = widest_margin(worst, d=2)
widest = rerm.find_separator(X, y, threat, fit_intercept=False, max_margin=True)
print(f"Ours: {gamma:.5f}, library: {widest.margin:.5f}")

# %% [markdown]
# **2. When there is no separator.** The threat `rerm.Ball(1.25, 1, scale=[0.6, 1.0])` gives each
# row a tall diamond. Under it no separator exists, and our loops never end. What happens to the
# shortest vector in the hull? Stop the cutting-plane method when that happens, and explain why the
# points $a_k$ and their coefficients $u_k$ then prove that there is no separator. What does
# `find_separator` return?

# %% [markdown] tags=["solution"]
# The shortest vector becomes 0. A separator $w$ would have $\langle w, a_k \rangle > 0$ for every
# $k$, and so $\langle w, \sum_k u_k a_k \rangle > 0$, which is impossible if the sum is 0. Such
# points and coefficients are called a *witness*. The library returns one too. With an intercept
# allowed, its witness is easy to see: the two classes have allowed points with the same weighted
# mean.


# %% tags=["solution"]
def witness(worst, d):
    A = worst(np.zeros(d))[None]
    while np.linalg.norm(w := hull_weights(A) @ A) > 1e-9:
        A = np.vstack([A, worst(w)])
    return A, hull_weights(A)


tall = rerm.Ball(1.25, 1, scale=[0.6, 1.0])
points, weights = witness(adversary(tall, X, y), d=2)
print(f"Our {len(points)} points have a weighted sum of length {np.hypot(*weights @ points):.0e}")

refusal = rerm.find_separator(X, y, tall)
print(refusal)
rerm.plots.plot_witness(refusal, X, y, tall)
plt.show()
