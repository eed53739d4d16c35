# %% [markdown]
# # Images: shifts and rotations, then pixel noise
#
# A shifted digit is far from the original in every norm, and the shifted copies form no convex
# set. That is no obstacle: a halfspace is right on a set exactly when it is right on its hull.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import rerm
from rerm import plots

digits = load_digits()
pair = np.isin(digits.target, (3, 8))
shape = (16, 16)  # enlarged from 8 × 8, where one pixel is a long way
images = ndimage.zoom(digits.images[pair] / 16, (1, 2, 2), order=1).clip(0, 1)
X, X_test, y, y_test = train_test_split(images, digits.target[pair], random_state=0)

# %% [markdown]
# ## Two threats
#
# The first allows a turn by 10° either way, and a shift by a pixel: 27 images in all. Angles in
# between are not covered. The second then lets every pixel of any of those change a little.

# %%
moves = rerm.ImageTransforms(shape, max_shift=1, angles=(-10, 10))
noisy_moves = moves.then(rerm.Ball(0.03, np.inf) & rerm.Bounds(0, 1))
threats = {"nothing": rerm.Ball(0, np.inf), "moves": moves, "moves, then noise": noisy_moves}

# %% [markdown]
# ## Train against each, and certify against each
#
# The ordinary model is the best on clean images, and the worst once they move.

# %%
models = {name: rerm.RobustClassifier(t, tol=0.01).fit(X, y) for name, t in threats.items()}
certificates = {
    (trained, tested): rerm.certify_model(model, X_test, y_test, threat)
    for trained, model in models.items()
    for tested, threat in threats.items()
}
accuracy = pd.Series({key: found.robust_accuracy for key, found in certificates.items()}).unstack()
accuracy = accuracy.loc[list(threats), list(threats)]
print(accuracy.rename_axis(index="trained against", columns="certified against").round(2))

# %% [markdown]
# ## Look at the attacks
#
# A move alone fools the ordinary model. The model that was trained on moves withstands all 27 on
# the second image, and falls only when noise is added.

# %%
figure, axes = plt.subplots(2, 3, figsize=(8, 5.8), layout="constrained")

row = certificates["nothing", "moves"].attacked.argmax()
plots.plot_attack(models["nothing"], X_test, y_test, moves, row=row, shape=shape, axes=axes[0])
axes[0, 0].set_ylabel("ordinary model,\nunder moves")

needs_noise = (
    certificates["moves", "moves"].robust & certificates["moves", "moves, then noise"].attacked
)
row = needs_noise.argmax()
plots.plot_attack(models["moves"], X_test, y_test, noisy_moves, row=row, shape=shape, axes=axes[1])
axes[1, 0].set_ylabel("trained on moves,\nunder moves and noise")
plt.show()
