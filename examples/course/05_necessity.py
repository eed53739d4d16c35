# %% [markdown]
# # 5. Why an oracle is necessary
#
# **A separation oracle is enough to train a robust classifier. Could a cleverer method do without
# one? And what if the perturbation set is not convex, so that it has no separation oracle?**
#
# ## Only the convex hull matters
#
# We take the second question first. The convex hull, $\operatorname{conv} U(x)$, holds all weighted
# averages of the set's points. The value of a linear function at an average is the average of its
# values, so it is never below the least of them. Hence
#
# $$
# \min_{z \in U(x)} \langle c, z \rangle
# = \min_{z \in \operatorname{conv} U(x)} \langle c, z \rangle
# \qquad \text{for every } c.
# $$
#
# A linear classifier is therefore robust on a set exactly when it is robust on the set's hull. This
# is Observation 3.1 of [the paper](https://arxiv.org/abs/2005.07652). So we can replace any set
# with a convex one.
#
# ## The robust loss gives away the set
#
# Now the first question. The least that we could ask of any method is that it can tell whether a
# given classifier is robust on a row. That is, it can compute the *robust loss*, which is 1 if
# there is an attack and 0 if there is none.
#
# Theorem 3.10 says that anyone who can compute this loss can build an approximate separation oracle
# for the hull, in polynomial time. (Approximate means that a point very near the hull may be called
# inside.) So if separation is hard for some set, then even evaluating a classifier on it is hard.
#
# To see this happen we hide a set, which is not convex, behind a function that returns one bit. The
# row is the origin, and its label is $+1$.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.preprocessing import PolynomialFeatures

import rerm

turns = np.linspace(0.9, 2 * np.pi - 0.9, 25)
hidden = np.column_stack([0.8 + 0.8 * np.cos(turns), 0.7 * np.sin(turns)])  # a letter C
x = np.zeros(2)
oracle = rerm.compile_oracle(rerm.PointSet(lambda x: x + hidden), 2)


def robust_loss(w, b):
    return int(oracle.minimize(w, [x]).upper[0] + b <= 0)


# %% [markdown]
# The paper's proof runs an ellipsoid method over classifiers. We take a way that is shorter to
# write, though slower when high precision is wanted. It has three steps. All we know of the set is
# that it lies within a distance $R$ of the origin.
#
# **Step 1: from bits to values.** Let $h(c)$ be the least value of $\langle c, z \rangle$ on the
# set. The classifier with weights $c$ and intercept $b$ has a loss of 1 exactly when $h(c) \le -b$.
# So a binary search on $b$ finds $h(c)$, with one call for each binary digit.
#
# **Step 2: from values to points.** If $v$ is the only point of the set that reaches $h(c)$, then a
# small change $\delta$ in $c$ changes the minimum by about $\langle \delta, v \rangle$. So $v$ is
# the gradient of $h$, and we find it by nudging each entry of $c$ in turn. We now have a linear
# minimisation oracle. To avoid the rare directions with several minimisers, we first tilt $c$ a
# little, at random.
#
# **Step 3: from points to a separating hyperplane.** To separate a point $z$, we keep a point $p$
# of the hull, which is at first the row itself, and look at the direction $c = p - z$. If
# $h(c) > \langle c, z \rangle$, then the hyperplane $\langle c, \cdot \rangle = h(c)$ separates $z$
# from the set. Otherwise we find $v$ by step 2, move $p$ to the point between $p$ and $v$ that is
# nearest to $z$, and repeat. This is the Frank–Wolfe method. If $z$ is in the hull, $p$ comes as
# close to it as we like.

# %%
R, random = 2.0, np.random.default_rng(0)


def least_value(c):
    low, high = -R * np.linalg.norm(c), R * np.linalg.norm(c)
    for _ in range(32):
        middle = (low + high) / 2
        low, high = (low, middle) if robust_loss(c, -middle) else (middle, high)
    return low


def least_point(c, step=1e-5):
    c = c / np.linalg.norm(c) + random.normal(0, 1e-3, size=len(c))
    value = least_value(c)
    return np.array([least_value(c + step * e) - value for e in np.eye(len(c))]) / step


def separate(z, tolerance=0.01):
    p = x
    while np.linalg.norm(c := p - z) > tolerance:
        if (value := least_value(c)) > c @ z:
            return rerm.Cut(-c, -value)
        towards = least_point(c) - p
        p = p + np.clip(-c @ towards / (towards @ towards), 0, 1) * towards
    return None


outside, in_the_gap = np.array([0.9, 0.85]), np.array([1.1, 0.0])
hyperplane = separate(outside)
print(f"{outside} is beyond {hyperplane.normal.round(2)} @ z <= {hyperplane.offset:.2f}")
print(f"{in_the_gap} gets the answer {separate(in_the_gap)}")

# %% [markdown]
# The second point is far from every point of the set, yet it is called inside. It lies in the hull,
# and no linear classifier can tell the set from its hull. The first two panels show why: each value
# of $h$ gives a line that touches the set, and together these lines trace the hull.

# %% tags=["drawing"]
figure, axes = plt.subplots(1, 3, figsize=(9, 3.2), layout="constrained")
for ax, count in zip(axes, (5, 16, 0), strict=True):
    ax.plot(*hidden.T, "o", markersize=4)
    for angle in np.linspace(0, 2 * np.pi, count, endpoint=False):
        c = np.array([np.cos(angle), np.sin(angle)])
        foot = least_value(c) * c
        ax.axline(foot, foot + np.array([-c[1], c[0]]), color="grey", linewidth=0.8)
    ax.set(xlim=(-0.4, 2.1), ylim=(-1.15, 1.15), xticks=[], yticks=[], aspect="equal")
    ax.set_title(f"$h(c)$ in {count} directions" if count else "Separating two points")
a = hyperplane.normal
foot = hyperplane.offset * a / (a @ a)
axes[2].fill(*hidden.T, alpha=0.15)
axes[2].axline(foot, foot + np.array([-a[1], a[0]]), color="C3")
for point, name, shift in ((outside, "outside", (-56, 3)), (in_the_gap, "inside", (-42, -3))):
    axes[2].plot(*point, "ko")
    axes[2].annotate(name, point, shift, textcoords="offset points", fontsize=12)
plt.show()

# %% [markdown]
# ## Check against the library
#
# `rerm.EvaluationSet` makes a threat from a robust loss, by the same three steps. Its loss also
# takes the row and the label. Its hyperplane, like ours, must separate the point `outside` from the
# hidden points.

# %%
from_loss = rerm.EvaluationSet(lambda w, b, x, y: robust_loss(y * w, y * b), outer_radius=R)
library = rerm.compile_oracle(from_loss, 2)
for name, found in {"ours": hyperplane, "library": library.separate(x, outside)}.items():
    holds = (hidden @ found.normal).max() <= found.offset < found.normal @ outside
    print(f"{name:<8} separates: {holds}")
    assert holds
assert library.separate(x, in_the_gap) is None

# %% [markdown]
# ## Feature maps
#
# Sets that are not convex arise as soon as we use a *feature map* $\varphi$, and classify by the
# sign of $\langle w, \varphi(t) \rangle + b$. The adversary changes the raw input $t$, but the
# linear classifier sees $\varphi(U(t))$, which is curved even if $U(t)$ is an interval. By
# Observation 3.1, an oracle for the hull of $\varphi(U(t))$ is all that we need.
#
# Take $\varphi(t) = (t, t^2)$, and let $t$ move by up to 0.4. The interval $[l, u]$ becomes an arc
# of a parabola. Its hull lies above the parabola and below the chord between the arc's ends:
#
# $$
# z_1^2 \le z_2 \le (l + u) z_1 - l u.
# $$
#
# We can declare this hull as a threat on the features. Or we can declare the raw threat, pass the
# map as `feature_map`, and leave the rest to rerm. Both describe the same problem, so their widest
# separators have the same geometric margin.

# %%
t = np.array([-1.6, -0.5, 0.45, 1.5])
labels = np.array([-1, 1, 1, -1])  # no threshold on t separates these
features = np.column_stack([t, t**2])


def hull_of_arc(z, x):
    low, high = x[0] - 0.4, x[0] + 0.4
    return [cp.square(z[0]) <= z[1], z[1] <= (low + high) * z[0] - low * high]


by_hand = rerm.find_separator(features, labels, hull_of_arc, max_margin=True)
square = PolynomialFeatures(2, include_bias=False)
mapped = rerm.find_separator(
    t[:, None], labels, rerm.Ball(0.4, np.inf), feature_map=square, max_margin=True
)
print(f"With the hull: {by_hand.status}, geometric margin {by_hand.margin:.4f}")
print(f"With the map:  {mapped.status}, geometric margin {mapped.margin:.4f}")
assert np.isclose(by_hand.margin, mapped.margin, rtol=1e-3)

# %% tags=["drawing"]
w, b = np.ravel(by_hand.model.coef), np.ravel(by_hand.model.intercept)[0]
grid = np.linspace(-3.1, 3, 200)
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
left.plot(grid, grid**2, color="grey", linewidth=0.6)
for centre, label in zip(t, labels, strict=True):
    arc, colour = np.linspace(centre - 0.4, centre + 0.4), "C0" if label > 0 else "C1"
    left.fill(arc, arc**2, color=colour, alpha=0.3)
    left.plot(arc, arc**2, color=colour, linewidth=2)
    right.plot(arc, 0 * arc, color=colour, linewidth=7, solid_capstyle="butt")
left.plot(grid, -(b + w[0] * grid) / w[1], "k")
left.set(xlim=(-2.2, 2.1), ylim=(-0.3, 4.2), xlabel="$z_1 = t$", ylabel="$z_2 = t^2$")
left.set_title("A line separates the arcs and their hulls")
right.axhline(0, color="grey", linewidth=0.6)
right.plot(grid, b + w[0] * grid + w[1] * grid**2, "k")
right.set(xlim=(-2.2, 2.1), ylim=(-3, 1.5), xlabel="raw input $t$", ylabel="score")
right.set_title("The same classifier on the raw input")
plt.show()

# %% [markdown]
# On the left, each row's interval has become an arc, and its hull is shaded. The hull is easy here
# because there is one raw input. With many inputs and all their products, to minimise a score over
# a box is to minimise a general quadratic, which is NP-hard. We cannot expect an efficient oracle
# then, nor, by Theorem 3.10, an efficient way to compute the robust loss.
#
# ## Exercises
#
# **1. The ends are not enough.** For a linear classifier on $t$, it is enough to test the two ends
# of the interval. Find weights and an intercept on $(t, t^2)$ that give a positive score at $t = 0$
# and at both ends of $[-0.4, 0.4]$, but are not robust there. Confirm it by certifying the row
# `[0, 0]` against `hull_of_arc`. Does the attack lie on the arc?

# %% [markdown] tags=["solution"]
# The score $(t - 0.2)^2 - 0.01$ is positive at all three points, and negative between 0.1 and 0.3.
# The worst point of the hull is $\varphi(0.2)$. It lies on the arc, as Observation 3.1 promises
# when the worst point is unique.

# %% tags=["solution"]
dip = ([-0.4, 1.0], 0.03)
certificate = rerm.certify_model(dip, [[0.0, 0.0]], [1], hull_of_arc)
print(f"Margin {certificate.upper[0]:.4f}, at {certificate.adversarial[0].round(3)}")

# %% [markdown]
# **2. The price of knowing less.** Describe the $\ell_2$ ball of radius 0.5 to rerm in three ways:
# as an `EvaluationSet(robust_loss, outer_radius)`, a `SeparationSet(separate, outer_radius)` and a
# `MembershipSet(contains, inner_radius, outer_radius)`. The
# [reference](../reference/threats.md#black-box-sets) says what each function takes and returns. For
# $d$ = 2, 3, 4 and 6, minimise one linear function over each, and read `oracle_calls` from the
# result. As which power of $d$ does each count grow, and why?

# %% [markdown] tags=["solution"]
# The robust loss needs one bisection for each coordinate of the gradient, so its count grows as
# $d$, on top of a fixed cost that lowers the fitted power at these small sizes. Separation runs the
# ellipsoid method, which takes about $d^2$ steps. Membership must also find each step's hyperplane
# by bisection and differences, which makes about $d^3$ calls.


# %% tags=["solution"]
def contains(x, z):
    return np.linalg.norm(z - x) <= 0.5


def ball_loss(w, b, x, y):
    return int(y * (w @ x + b) <= 0.5 * np.linalg.norm(w))


threats = {
    "robust loss": rerm.EvaluationSet(ball_loss, 0.5),
    "separation": rerm.SeparationSet(lambda x, z: None if contains(x, z) else z - x, 0.5),
    "membership": rerm.MembershipSet(contains, 0.5, 0.5),
}
dimensions, powers = [2, 3, 4, 6], {}
for name, threat in threats.items():
    calls = [
        rerm.compile_oracle(threat, d).minimize(np.arange(1, d + 1), np.zeros((1, d))).oracle_calls
        for d in dimensions
    ]
    powers[name] = np.polyfit(np.log(dimensions), np.log(calls), 1)[0]
    print(f"{name:<12} grows as d ** {powers[name]:.1f}: {calls}")
