# %% [markdown]
# # 6. Label noise
#
# **One training label in ten is flipped at random. Can we still learn a robust classifier?**
#
# It sounds harmless, since most labels are still right. But no classifier is right on every row any
# more, so the methods of [lesson 4](04_rerm.md) do not apply.
#
# ## How the usual losses fail
#
# Long and Servedio built data on which such noise ruins the usual surrogate losses, however many
# rows there are. The rows have 21 features, each $+1$ or $-1$, and a plain vote of the features
# always gives the clean label. There are three kinds of row.
#
# | share of the rows | features that agree with the label | the vote is won by |
# |---|---|---|
# | a quarter | all 21 | 21 |
# | a quarter | the first 11, and none of the last 10 | 1 |
# | a half | 5 of the first 11, and 6 of the last 10 | 1 |

# %%
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import PercentFormatter
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import rerm
from rerm.datasets import make_long_servedio, make_margin_data

eta = 0.1  # the chance that a label is flipped
X, y, y_clean = make_long_servedio(20_000, noise_rate=eta, random_state=0)
X_test, y_test, y_test_clean = make_long_servedio(20_000, noise_rate=eta, random_state=1)

usual = {
    "logistic, clean labels": LogisticRegression().fit(X, y_clean),
    "logistic, noisy labels": LogisticRegression().fit(X, y),
    "squared hinge, noisy labels": LinearSVC().fit(X, y),
}
for name, model in usual.items():
    print(f"{name:<28}{1 - model.score(X_test, y_test_clean):6.1%} wrong on clean test labels")

# %% [markdown]
# When a unanimous row has its label flipped, the true weights get it wrong by 21 votes, and the
# loss charges in proportion. The unanimous rows that were not flipped earn nothing in return, since
# their loss is already near 0. The cheapest way out is to weaken the last ten features. That loses
# many rows of the third kind, which need those features to win by their one vote.
#
# ## A loss that keeps falling
#
# Section 4 of [the paper](https://arxiv.org/abs/2005.07652) treats threats that are $\ell_p$ balls.
# We take $p = \infty$, with $\|x\|_\infty \le 1$ and $\|w\|_1 \le 1$. By Lemma 4.2, which we met in
# [lesson 1](01_erm.md), a row is then robust in a ball of radius $\rho$ if its lead
# $s = y \langle w, x \rangle$ is above $\rho$, so we need no oracle. Each row is drawn at random,
# and its label is flipped with probability $\eta < 1/2$.
#
# Assume that some $w^*$ gives every row a lead of at least $\gamma$ before the flips. For the plain
# vote, $\gamma$ and every weight are $1/21$. The paper's loss is a hinge that keeps falling beyond
# its kink, at a rate set by $\lambda$ (`leak` in the code):
#
# $$
# \phi(s) = \begin{cases}
# (1 - \lambda)(1 - s / \gamma) & \text{if } s \le \gamma, \\
# \lambda (1 - s / \gamma) & \text{if } s > \gamma.
# \end{cases}
# $$
#
# Consider a row whose lead under its true label is $s > \gamma$. Over the random flip, its expected
# loss is (Lemma 4.7)
#
# $$
# (1 - \eta) \phi(s) + \eta \phi(-s) = (\eta - \lambda) \frac{s}{\gamma} + \text{constant}.
# $$
#
# The hinge loss has $\lambda = 0$, so its expected loss rises with $s$: the learner is punished for
# being confidently right. With $\lambda$ just above $\eta$, the rows that were not flipped pay for
# those that were, and the expected loss is almost flat. What remains is a steep charge on rows with
# $s < \gamma$, as if there were no noise.
#
# **Theorem 4.5** makes this exact. Choose a tolerance $\varepsilon$, and let
#
# $$
# \lambda = \frac{\eta + \varepsilon \gamma / 2}{1 + \varepsilon \gamma}.
# $$
#
# Then weights that nearly minimise the expected loss are robust at radius $\gamma / 2$ on all but a
# share $\eta + \varepsilon$ of the noisy rows. The share that is not robust is the *robust error*.
# On average no classifier can do better than $\eta$, since that share of the labels is wrong.

# %%
gamma, epsilon = 1 / 21, 0.05
leak = (eta + epsilon * gamma / 2) / (1 + epsilon * gamma)  # this is lambda


# %% tags=["drawing"]
def phi(ratio, leak):
    return np.where(ratio <= 1, 1 - leak, leak) * (1 - ratio)


ratio = np.linspace(-3, 21, 481)
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.3), sharey=True, layout="constrained")
for value, style, name in ((0, "C1--", r"hinge: $\lambda = 0$"), (leak, "C0", "the paper's loss")):
    left.plot(ratio, phi(ratio, value), style, label=name)
    right.plot(ratio, (1 - eta) * phi(ratio, value) + eta * phi(-ratio, value), style)
left.set(title="The loss of one label", xlabel=r"lead $s / \gamma$", ylabel="loss")
right.set(title="Its mean when 10% are flipped", xlabel=r"$s / \gamma$ under the true label")
for ax in (left, right):
    ax.axhline(0, color="black", linewidth=0.6)
left.legend()
plt.show()

# %% [markdown]
# ## Mirror descent
#
# We must minimise the expected loss over $\|w\|_1 \le 1$. Projected gradient descent would work,
# but the number of rows that it is known to need grows in proportion to the dimension $d$. *Mirror
# descent* (Lemma 4.3) fits its steps to the shape of the constraint. For the $\ell_1$ ball the
# number of rows grows only as $\ln d$ (Remark 4.4).
#
# Write $w = u^+ - u^-$, where the $2d$ entries of $u = (u^+, u^-)$ are positive and add up to 1.
# Every such $w$ is in the ball. Given a gradient $g$ from a few fresh rows, mirror descent
# *multiplies* the entries, where gradient descent would add to them:
#
# $$
# u^+_j \leftarrow u^+_j e^{-\alpha g_j}, \qquad u^-_j \leftarrow u^-_j e^{\alpha g_j}.
# $$
#
# It then rescales $u$ to add up to 1 again, which takes the place of the projection. In code we
# keep the logarithms of $u$, and `softmax` does the rest. We leave the factor $1 / \gamma$ out of
# the gradient, since it only changes the step size $\alpha$. The answer is the mean of the weights
# so far. The picture shows that it finds nearly the plain vote, while logistic regression weakens
# the last ten features.


# %%
def gradient(w, X, y, gamma, leak):
    slopes = np.where(y * (X @ w) <= gamma, 1 - leak, leak)
    return -(slopes * y) @ X / len(y)


def mirror_descent(X, y, gamma, leak, alpha=0.5, batch=20):
    """Go once through the rows, and return the running mean of the weights at every step."""
    d = X.shape[1]
    logarithms, iterates = np.zeros(2 * d), []
    for start in range(0, len(X), batch):
        u = softmax(logarithms)
        iterates.append(w := u[:d] - u[d:])
        g = gradient(w, X[start : start + batch], y[start : start + batch], gamma, leak)
        logarithms -= alpha * np.concatenate([g, -g])
    return np.cumsum(iterates, axis=0) / np.arange(1, len(iterates) + 1)[:, None]


def robust_error(model):
    """Return the share of the noisy test rows that are not robust at radius gamma / 2."""
    threat = rerm.Ball(gamma / 2, np.inf)
    return 1 - rerm.certify_model(model, X_test, y_test, threat).robust_accuracy


X_stream, y_stream, _ = make_long_servedio(60_000, noise_rate=eta, random_state=2)
means = mirror_descent(X_stream, y_stream, gamma, leak)
w = means[-1]
print(f"{np.mean(y_test_clean * (X_test @ w) <= 0):.1%} wrong on clean test labels")
print(f"Robust error on noisy test labels: {robust_error((w, 0)):.1%}")

# %% tags=["drawing"]
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
logistic = usual["logistic, noisy labels"]
left.axhline(1 / 21, color="black", linestyle=":", label="the plain vote")
left.plot(range(1, 22), logistic.coef_[0] / abs(logistic.coef_).sum(), "C1s", label="logistic")
left.plot(range(1, 22), w / abs(w).sum(), "C0o", label="mirror descent")
left.set(xlabel="feature", ylabel="share of the weights", xticks=range(1, 22, 2), ylim=(0, 0.085))
left.legend(loc="lower left")
steps = np.geomspace(5, len(means), 25).astype(int)
curve = [robust_error((mean, 0)) for mean in means[steps - 1]]
right.semilogx(20 * steps, curve, "C0.-", label="mirror descent")
right.axhline(robust_error(logistic), color="C1", linestyle="--", label="logistic")
right.axhspan(eta, eta + epsilon, color="C2", alpha=0.2, label=r"$\eta$ to $\eta + \varepsilon$")
right.set(xlabel="rows seen by mirror descent", ylabel="robust error, noisy labels", ylim=(0, None))
right.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
right.legend(loc="upper right", bbox_to_anchor=(1, 0.9))
plt.show()

# %% [markdown]
# ## Check against the library
#
# `NoiseTolerantClassifier` minimises the same loss for any $p$, and chooses its own step sizes.
# `noise_sample_size` is the number of rows that the theorem asks for, with its constants filled in.
# It covers the worst distribution, so it is far more than these data need.

# %%
library = rerm.NoiseTolerantClassifier(
    gamma / 2, p=np.inf, noise_rate=eta, fit_intercept=False, random_state=0
).fit(X, y)
print(f"Robust error: ours {robust_error((w, 0)):.1%}, library {robust_error(library):.1%}")
assert max(robust_error((w, 0)), robust_error(library)) <= eta + epsilon

needed = rerm.noise_sample_size(21, radius=gamma / 2, p=np.inf, noise_rate=eta, epsilon=epsilon)
print(f"The theorem asks for {needed:.0e} rows.")

# %% [markdown]
# The theorem needs every label to be flipped with the same probability. If some rows or classes are
# noisier than others, see [the guide to training](../how-to/train.md).
#
# ## Exercises
#
# **1. A wrong guess of the noise.** We rarely know $\eta$. Run `mirror_descent` with $\lambda$ = 0,
# 0.025, 0.05, 0.2 and 0.3 on the same stream, where $\eta = 0.1$, and measure the robust error. How
# good must the guess be? Explain each failure from the expected loss.

# %% [markdown] tags=["solution"]
# On these data, a guess within a factor of two will do. Beyond the kink, the expected loss has the
# slope $(\eta - \lambda) / \gamma$. If $\lambda$ is much too small, large leads are punished, as
# they are by the hinge loss. If it is much too large, they are rewarded so well that the learner
# widens the leads of some rows and gives up others. That is why the theorem keeps $\lambda$ close
# to $\eta$. The library's `noise_rate="auto"` tries several rates against held-out rows.

# %% tags=["solution"]
errors = {
    guess: robust_error((mirror_descent(X_stream, y_stream, gamma, guess)[-1], 0))
    for guess in (0, 0.025, 0.05, 0.2, 0.3)
}
for guess, error in errors.items():
    print(f"lambda = {guess:<5} robust error {error:.1%}")

# %% [markdown]
# **2. Another norm.** For $p = 2$ the weights lie in the $\ell_2$ ball, and mirror descent is just
# the projected gradient descent of lesson 1, on a few fresh rows at a time. Write it, with steps of
# size $1 / \sqrt{t}$. Train on the first 50,000 of the rows below, which have $\gamma = 0.1$ and
# $\eta = 0.2$. Certify the rest against `rerm.Ball(0.05, 2)`. Is the theorem's promise kept?

# %%
X_round, y_round, _ = make_margin_data(60_000, 20, margin=0.1, noise_rate=0.2, random_state=0)

# %% [markdown] tags=["solution"]
# The loss and its gradient are the same, and only the step changes. The robust error is within
# $\varepsilon = 0.05$ of the noise rate.


# %% tags=["solution"]
def euclidean_descent(X, y, gamma, leak, batch=20):
    w, iterates = np.zeros(X.shape[1]), []
    for t, start in enumerate(range(0, len(X), batch), start=1):
        g = gradient(w, X[start : start + batch], y[start : start + batch], gamma, leak)
        w = w - g / np.sqrt(t)
        iterates.append(w := w / max(1, np.linalg.norm(w)))
    return np.mean(iterates, axis=0)


leak_round = (0.2 + epsilon * 0.1 / 2) / (1 + epsilon * 0.1)
w_round = euclidean_descent(X_round[:50_000], y_round[:50_000], 0.1, leak_round)
held_out = rerm.certify_model((w_round, 0), X_round[50_000:], y_round[50_000:], rerm.Ball(0.05, 2))
print(f"Robust error on noisy labels: {1 - held_out.robust_accuracy:.1%}")
