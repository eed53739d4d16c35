# %% [markdown]
# # Cutting planes and the ellipsoid, step by step
#
# A robust separator must be right on infinitely many points. Both methods get by with a few: they
# propose a halfspace, ask the oracle for the points on which it does worst, and learn from those.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import rerm
from rerm import plots

below = [[-2.4, -3.0], [-1.3, -2.5], [-0.2, -0.9], [1.1, -1.3], [2.6, -1.3]]
above = [[-2.4, 0.8], [-1.0, 0.2], [-0.3, 2.1], [1.3, 1.9], [2.7, 2.7]]
X, y = np.array(below + above), np.repeat([-1, 1], 5)


def threat(z, x):
    """A disc that is larger away from the middle, so the rows alone do not show the answer."""
    return [cp.norm(z - x, 2) <= 0.3 + 0.3 * cp.abs(x[0])]


# %% [markdown]
# ## Cutting planes
#
# Each round fits a wide halfspace to the points seen so far. The adversary's answers become new
# constraints, called cuts. Once moving the intercept is enough to separate, `max_margin=True`
# goes on widening until no halfspace can be wider.

# %%
planes = rerm.find_separator(X, y, threat, max_margin=True)
print(planes)
plots.plot_rounds(planes, X, y, threat, rounds=[0, 1, 2])

# %% [markdown]
# ## The ellipsoid method
#
# This is the paper's Theorem 3.5. Without an intercept a halfspace is a point w of the plane, so
# we can watch the search itself, in the lower panels. An ellipse holds every w that is still in
# question, and its centre is tried. A point z that it gets wrong rules out all w with
# y⟨w, z⟩ <= 0, and the next ellipse is the smallest one around the rest.

# %%
ellipsoid = rerm.find_separator(X, y, threat, method="ellipsoid", fit_intercept=False)
print(ellipsoid)
plots.plot_rounds(ellipsoid, X, y, threat)

areas = [np.pi * abs(np.linalg.det(round_.ellipsoid[:2, :2])) for round_ in ellipsoid.history]
print("Areas of the ellipses:", np.round(areas, 3))

# %% [markdown]
# In two dimensions a cut leaves at most 77% of the area. The robust separators have an area of
# their own, and stay inside every ellipse, so the search must end.
#
# Here is the same run as an animation. In a notebook, `IPython.display.HTML(player)` plays it.

# %%
animation = plots.animate_rounds(ellipsoid, X, y, threat)
player = animation.to_jshtml()

# %% [markdown]
# ## What each costs
#
# Both methods bound the widest margin from above as they go. Cutting planes close that gap in far
# fewer rounds, which is why they are the default.

# %%
slow = rerm.find_separator(X, y, threat, method="ellipsoid", max_margin=True)
plots.plot_convergence({"cutting planes": planes, "ellipsoid": slow})

# %% [markdown]
# ## When there is no separator
#
# Under this other threat the answer is a witness: allowed points of the two classes whose weighted
# means coincide. A separator would have to put that one point on both sides. You can check this
# with no solver.

# %%
tall = rerm.Ball(1.25, 1, scale=[0.6, 1.0])
refusal = rerm.find_separator(X, y, tall)
print(refusal)
plots.plot_witness(refusal, X, y, tall)

witness = refusal.witness
print("The signed sum:", (witness.weights * y[witness.rows]) @ witness.points)
plt.show()
