# %% [markdown]
# # The quick start
#
# We tell handwritten fours from nines, while an adversary edits the pixels. One declaration of
# what the adversary may do is enough to break an ordinary model and to train a better one.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import rerm
from rerm import plots

images, digits = load_digits(return_X_y=True)  # 8 × 8 pixels, each from 0 to 16
pair = np.isin(digits, (4, 9))
X, X_test, y, y_test = train_test_split(images[pair], digits[pair], random_state=0)

# %% [markdown]
# ## Declare the threat
#
# The adversary may turn an image x into any z that meets these constraints: 48 levels of ink in
# all, at most 6 on one pixel, and the result is still an image.


# %%
def threat(z, x):
    return [cp.norm(z - x, 1) <= 48, cp.abs(z - x) <= 6, z >= 0, z <= 16]


# %% [markdown]
# ## Prove or break a model
#
# Each held-out row gets a proof that no allowed z changes the answer, or a z that does.

# %%
ordinary = LogisticRegression(max_iter=1000).fit(X, y)
before = rerm.certify_model(ordinary, X_test, y_test, threat)
print(before)

row = before.attacked.argmax()
plots.plot_attack(ordinary, X_test, y_test, threat, row=row, shape=(8, 8))

# %% [markdown]
# ## Train against the threat
#
# Is any halfspace right on every allowed edit of every training image? `find_separator` either
# returns one or shows that there is none, as it does here.

# %%
solution = rerm.find_separator(X, y, threat)
print(solution)

# %% [markdown]
# So some rows must be given up. `RobustClassifier` minimises a loss of the worst-case margins,
# and keeps more of the held-out rows than the ordinary model did.

# %%
model = rerm.RobustClassifier(threat).fit(X, y)
after = rerm.certify_model(model, X_test, y_test, threat)
print(after)

# %% [markdown]
# The curves show what happens at other budgets of ink, with the other limits as they were.
# The vertical line is our threat.

# %%
plots.plot_certified_accuracy(
    {"logistic regression": ordinary, "RobustClassifier": model},
    X_test,
    y_test,
    p=1,
    within=rerm.Ball(6, np.inf) & rerm.Bounds(0, 16),
).axvline(48, color="grey", linewidth=0.8)
plt.show()
