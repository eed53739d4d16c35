# %% [markdown]
# # 3. Certifying with the ellipsoid method
#
# **Suppose that we cannot read a set's constraints, and can only ask its separation oracle about
# one point at a time. Can we still tell whether a classifier is robust?**
#
# Lemma 3.9 of [the paper](https://arxiv.org/abs/2005.07652) says that we can, in polynomial time.
# Recall from [lesson 2](02_oracles.md) that a separation oracle takes a point $z$. It says that $z$
# is in $U(x)$, or it returns a separating hyperplane: a normal $a$ and an offset $\beta$ with
# $\langle a, z \rangle > \beta$, while $\langle a, z' \rangle \le \beta$ for every $z'$ in $U(x)$.
# We also need to know a radius $R$ around $x$ that holds the whole set. In code, the hyperplane is
# `rerm.Cut(normal, offset)`, and "inside" is `None`.
#
# Our set is a disc of radius 1, of which the adversary may use only a slanted band.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import rerm


def threat(z, x):
    return [cp.norm(z - x, 2) <= 1, cp.abs(cp.sum(z - x)) <= 0.5]


oracle = rerm.compile_oracle(threat, 2)

# %% [markdown]
# ## The attacks form a convex set
#
# For a classifier $(w, b)$ and a row $(x, y)$, the attacks are the points of
#
# $$
# K = U(x) \cap \{ z : y (\langle w, z \rangle + b) \le 0 \}.
# $$
#
# The row is robust exactly when $K$ is empty. Both parts of $K$ are convex, and we can build a
# separation oracle for $K$ itself. Given a point $z$, there are three cases.
#
# 1. The classifier is right at $z$. Then its own boundary separates $z$ from $K$, with the normal
#    $a = y w$ and the offset $\beta = -y b$.
# 2. It is wrong at $z$, but $z$ is outside $U(x)$. Then the oracle's hyperplane separates $z$ from
#    $U(x)$, and so from $K$.
# 3. It is wrong at $z$, and $z$ is in $U(x)$. Then $z$ is an attack.
#
# ## The ellipsoid method
#
# The ellipsoid method (Lemma 3.7) is like a binary search in $d$ dimensions. It keeps an ellipsoid
# that holds all of $K$, and halves it again and again. We write the ellipsoid as
# $\{ z + F u : \|u\|_2 \le 1 \}$, with centre $z$ and a square matrix $F$, and start from the ball
# of radius $R$ around $x$.
#
# Each step asks about the centre. If that is not an attack, we get a hyperplane with a normal $a$.
# We cut the ellipsoid through its centre, parallel to that hyperplane, and $K$ lies in the half
# that $a$ points away from. We replace the ellipsoid by the smallest one around that half. With the
# unit vector $p = F^\top a / \|F^\top a\|_2$, it is given by
#
# $$
# z \leftarrow z - \frac{F p}{d + 1}, \qquad
# F \leftarrow \frac{d}{\sqrt{d^2 - 1}} \big(F - F p p^\top\big) + \frac{d}{d + 1} F p p^\top.
# $$
#
# In words, the centre moves into the half that we keep. The ellipsoid shrinks in that direction,
# and grows a little in all the others. Its volume is multiplied by at most $e^{-1 / (2(d + 1))}$.
# If $K$ holds a ball of radius $r$, the volume can never fall below that ball's, which is
# $(r / R)^d$ times the starting volume. So the method must find an attack within
#
# $$
# 2 d (d + 1) \ln(R / r) \quad \text{steps.}
# $$
#
# When can we say that there is none? The least value of $\langle a, \cdot \rangle$ on the ellipsoid
# is $\langle a, z \rangle - \|F^\top a\|_2$. If even this is above the offset $\beta$, then the
# hyperplane rules out the whole ellipsoid, and $K$ is empty.
#
# If the steps run out first, we only know that $K$ is too thin to hold a ball of radius $r$. The
# paper assumes that all numbers have a bounded number of bits, so that a small enough $r$ settles
# the matter. In floating point, the honest answer is "unknown".


# %%
def shrink(centre, F, normal):
    """Return the smallest ellipsoid around the half that the normal points away from."""
    d = len(centre)
    p = F.T @ normal / np.linalg.norm(F.T @ normal)
    along = np.outer(F @ p, p)
    return centre - F @ p / (d + 1), d / np.sqrt(d**2 - 1) * (F - along) + d / (d + 1) * along


def certify(separate, w, b, x, y, R=1.0, r=1e-6):
    """Return a verdict on one row, and the ellipsoid and the hyperplane of each step."""
    d = len(x)
    z, F, steps = x, R * np.eye(d), []
    for _ in range(int(2 * d * (d + 1) * np.log(R / r))):
        hyperplane = rerm.Cut(y * w, -y * b) if y * (w @ z + b) > 0 else separate(x, z)
        steps.append((z, F, hyperplane))
        if hyperplane is None:
            return "attacked", steps
        a = hyperplane.normal
        if a @ z - np.linalg.norm(F.T @ a) > hyperplane.offset:
            return "robust", steps
        z, F = shrink(z, F, a)
    return "unknown", steps


x, w = np.zeros(2), np.array([-1.0, -0.4])
runs = {b: certify(oracle.separate, w, b, x, y=1) for b in (0.6, 0.95)}
for b, (verdict, steps) in runs.items():
    print(f"With intercept {b}: {verdict} after {len(steps)} steps")

# %% [markdown]
# The picture shows the first two and the last two steps of each run. The method never sees the blue
# set. The classifier is wrong in the grey region. The dashed line is the step's separating
# hyperplane, the orange half of the ellipse is the half that we keep, and the star is an attack.

# %% tags=["drawing"]
angles = np.linspace(0, 2 * np.pi, 721)
circle = np.column_stack([np.cos(angles), np.sin(angles)])
outline = np.array([oracle.minimize(c, [x]).points[0] for c in circle[::6]])
figure, axes = plt.subplots(2, 4, figsize=(9, 5), layout="constrained")
for line, (b, (verdict, steps)) in zip(axes, runs.items(), strict=True):
    for ax, number in zip(line, (1, 2, len(steps) - 1, len(steps)), strict=True):
        z, F, hyperplane = steps[number - 1]
        ax.fill_betweenx([-2, 2], -(b + w[1] * np.array([-2, 2])) / w[0], 3, color="0.87")
        ax.fill(*outline.T, color="C0", alpha=0.35)
        ax.plot(*(z + circle @ F.T).T, color="C1")
        if hyperplane is None:
            ax.plot(*z, "r*", markersize=13)
        else:
            a, foot = hyperplane.normal, hyperplane.normal * hyperplane.offset
            ax.axline(foot / (a @ a), foot / (a @ a) + (-a[1], a[0]), color="k", ls="--", lw=1)
            ax.plot(*z, "ko", markersize=5)
            if number < len(steps):
                ax.fill(*(z + circle[circle @ F.T @ a <= 0] @ F.T).T, color="C1", alpha=0.3)
        ax.set(xlim=(-1.1, 1.7), ylim=(-1.55, 1.25), xticks=[], yticks=[], aspect="equal")
        ax.set_title(f"step {number}" + f": {verdict}" * (number == len(steps)))
    line[0].set_ylabel(f"intercept {b}", fontsize="large")
plt.show()

# %% [markdown]
# ## Check against the library
#
# We draw 40 rows in five dimensions, and compare our verdicts with those of `certify_model`, which
# uses no ellipsoid here. The picture shows how many steps each row took.

# %%
random = np.random.default_rng(0)
w5, X, y = random.uniform(0, 1, size=5), random.normal(0, 0.5, size=(40, 5)), np.ones(40, dtype=int)
b5 = 0.8 * np.linalg.norm(w5)
separate5 = rerm.compile_oracle(threat, 5).separate

results = [certify(separate5, w5, b5, row, y=1) for row in X]
verdicts = np.array([verdict for verdict, _ in results])
certificate = rerm.certify_model((w5, b5), X, y, threat)
print(certificate)
print(f"Ours: {np.sum(verdicts == 'robust')} robust, {np.sum(verdicts == 'attacked')} attacked")
assert np.array_equal(verdicts == "robust", certificate.robust)
assert np.array_equal(verdicts == "attacked", certificate.attacked)

# %% tags=["drawing"]
counts = np.array([len(steps) for _, steps in results])
figure, ax = plt.subplots(figsize=(6.5, 3.2), layout="constrained")
for verdict, style in (("robust", "C0o"), ("attacked", "C3x")):
    chosen = verdicts == verdict
    ax.plot(certificate.lower[chosen], counts[chosen], style, label=verdict)
ax.axvline(0, color="black", linewidth=0.8)
ax.set(xlabel="the row's margin", ylabel="steps", title="Close calls take the most steps")
ax.legend()
plt.show()

# %% [markdown]
# The method is general, but its calls of the oracle grow as $d^2$ for each row. So rerm certifies
# with it only if you give the set as a separation or membership oracle. Where it can read the
# constraints, it finds the multipliers of lesson 2 directly.
#
# ## Exercises
#
# **1. Write the oracle.** Write `separate(x, z)` for this lesson's threat in NumPy, for any number
# of features. It should return `None` or a `rerm.Cut`. You need not find the nearest point of the
# set: one broken constraint is enough. Try it in `certify` on the 40 rows, and then in the library
# as the threat `rerm.SeparationSet(separate, outer_radius=1)`, on the first five.

# %% [markdown] tags=["solution"]
# A hyperplane that separates $z$ from the ball, or from the band, also separates it from their
# intersection. For the ball we take the tangent that faces $z$.


# %% tags=["solution"]
def separate(x, z):
    move = z - x
    if abs(move.sum()) > 0.5:
        normal = np.sign(move.sum()) * np.ones(len(x))
        return rerm.Cut(normal, normal @ x + 0.5)
    if np.linalg.norm(move) > 1:
        normal = move / np.linalg.norm(move)
        return rerm.Cut(normal, normal @ x + 1)
    return None


own_verdicts = np.array([certify(separate, w5, b5, row, y=1)[0] for row in X])
print("The verdicts agree:", np.array_equal(own_verdicts, verdicts))
black_box = rerm.certify_model((w5, b5), X[:5], y[:5], rerm.SeparationSet(separate, outer_radius=1))
print(black_box)

# %% [markdown]
# **2. From a verdict to the margin.** Change the loop so that it finds the least value of
# $\langle c, z \rangle$ over $U(x)$, to within $10^{-4}$. This turns a separation oracle into a
# linear minimisation oracle. Which half of the ellipsoid can you discard when its centre is inside
# $U(x)$? Try it with the two-dimensional `w` and `x`, and compare with `oracle.minimize(w, [x])`.

# %% [markdown] tags=["solution"]
# If the centre is in the set, no point with a higher value can be the minimiser, so $c$ serves as
# the normal. The minimiser then always stays in the ellipsoid. The least value on the ellipsoid is
# therefore a lower bound, and the best centre that was in the set gives an upper bound.


# %% tags=["solution"]
def minimum(separate, c, x, R=1.0, tolerance=1e-4):
    z, F, lower, upper = x, R * np.eye(len(x)), -np.inf, np.inf
    while upper - lower > tolerance:
        lower = max(lower, c @ z - np.linalg.norm(F.T @ c))
        hyperplane = separate(x, z)
        if hyperplane is None:
            upper = min(upper, c @ z)
        z, F = shrink(z, F, c if hyperplane is None else hyperplane.normal)
    return lower, upper


lower, upper = minimum(oracle.separate, w, x)
print(f"Ours: between {lower:.5f} and {upper:.5f}")
print(f"Library: {oracle.minimize(w, [x]).lower[0]:.5f}")
