# %% [markdown]
# # One ball through each oracle
#
# How much must we know about a set to certify against it? We describe the same ℓ2 ball in four
# ways. All give the same margins, at very different prices.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import rerm

radius = 0.5


def constraints(z, x):
    """The set itself."""
    return [cp.norm(z - x, 2) <= radius]


def contains(x, z):
    """Membership (the paper's Definition 3.4): yes or no."""
    return np.linalg.norm(z - x) <= radius


def separate(x, z):
    """Separation (Definition 3.2): yes, or a direction in which z is beyond the whole set."""
    return None if contains(x, z) else z - x


def robust_loss(w, b, x, y):
    """Evaluation (Theorem 3.10): whether a halfspace errs somewhere on the set."""
    return int(y * (w @ x + b) <= radius * np.linalg.norm(w))


threats = {
    "constraints": constraints,
    "separation": rerm.SeparationSet(separate, outer_radius=radius),
    "membership": rerm.MembershipSet(contains, inner_radius=radius, outer_radius=radius),
    "evaluation": rerm.EvaluationSet(robust_loss, outer_radius=radius),
}

# %% [markdown]
# ## The same margins
#
# Over a ball, the worst margin is the margin at x less radius · ‖w‖₂ (Lemma 4.2), so we know what
# each oracle should find. Only the constraints give a proof that rerm can check. The other three
# verdicts are as true as the function that we wrote.

# %%
X, y = np.array([[2.0, 1.0], [0.3, 0.2], [-1.0, -2.0]]), np.array([1, 1, -1])
w = np.array([3.0, 4.0])
print("Lemma 4.2:", y * (X @ w) - radius * np.linalg.norm(w))

certificates = {name: rerm.certify_model((w, 0), X, y, threat) for name, threat in threats.items()}
for name, certificate in certificates.items():
    print(f"{name:<12}", certificate.lower.round(3), "checked:", certificate.checked.all())

# %% [markdown]
# ## Different prices
#
# We count the calls for one row, as the number of features d grows.
#
# - The constraints are recognised as a ball, and one formula answers.
# - Separation runs the ellipsoid method inside the set (Lemma 3.9): about d² calls.
# - Membership must also find each cut by bisection: about d³ calls.
# - Evaluation bisects on the bias, and takes differences to find the worst point: about d calls.

# %%
calls = pd.DataFrame(0, index=pd.Index([2, 3, 4, 6], name="features"), columns=list(threats))
for d in calls.index:
    direction, x = np.random.default_rng(0).normal(size=d), np.zeros((1, d))
    for name, threat in threats.items():
        calls.loc[d, name] = rerm.compile_oracle(threat, d).minimize(direction, x).oracle_calls
print(calls)

ax = calls.plot(loglog=True, style=["ko-", "C0s--", "C1^-.", "C4D:"], ylabel="calls for one row")
ax.legend(loc="center right", bbox_to_anchor=(1, 0.25))
ax.set_xticks(calls.index, labels=calls.index)
ax.set_xticks([], minor=True)

# %% [markdown]
# ## Each oracle gives the others
#
# Theorem 3.5 says that separation is enough to train. Theorem 3.10 says that it is also needed:
# whoever can evaluate the robust loss can separate a point from the set.

# %%
solution = rerm.find_separator(X, y, threats["separation"], method="ellipsoid")
print(solution)

cut = rerm.compile_oracle(threats["evaluation"], 2).separate(x=[0, 0], z=[0.6, 0.8])
print("From the loss alone, the ball lies in", cut.normal.round(3), f"@ z <= {cut.offset:.3f}")
plt.show()
