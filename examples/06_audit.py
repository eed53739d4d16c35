# %% [markdown]
# # Auditing another tool
#
# Someone hands us a model file, and claims about its robustness. We check the claims, and hand
# back a certificate that they can recheck without trusting our solver.

# %%
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.svm import LinearSVC

import rerm

scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)

images, digits = load_digits(return_X_y=True)
pair = np.isin(digits, (3, 8))
X, y = images[pair] / 16, digits[pair]
epsilon = 0.1
threat = rerm.Ball(epsilon, np.inf) & rerm.Bounds(0, 1)

# %% [markdown]
# ## Their side
#
# We play the other party too. They train an SVM, and call a row robust if it survives 200 random
# corners of its box. They also run a gradient-sign attack in float32, but forget to clip it.

# %%
theirs = LinearSVC(C=0.1).fit(X, y)
rerm.LinearModel(theirs.coef_, theirs.intercept_, theirs.classes_).save(folder / "model.json")

noise = epsilon * np.random.default_rng(0).choice([-1, 1], size=(200, X.shape[1]))
survives = np.all([theirs.predict(np.clip(X + corner, 0, 1)) == y for corner in noise], axis=0)

towards_rival = np.where(y == 8, -1, 1)[:, None] * np.sign(theirs.coef_)
attacks = (X + epsilon * towards_rival).astype(np.float32).astype(float)
attacks[theirs.predict(attacks) == y] = np.nan  # no claim where the attack failed

# %% [markdown]
# ## Claims of robustness
#
# `load_model` also reads ONNX and LIBLINEAR files. Random trials almost never find the one worst
# corner among 2⁶⁴, so many claims are false. Each refutation comes with a point, which their own
# model confirms.

# %%
model = rerm.load_model(folder / "model.json")
on_robustness = rerm.verify_claims(model, X, y, threat, robust=survives)
print(on_robustness)

refuted = on_robustness.refuted
fooled = theirs.predict(on_robustness.counterexamples[refuted]) != y[refuted]
print(f"Their model is wrong on {fooled.sum()} of our {refuted.sum()} counterexamples.")

# %% [markdown]
# ## Claimed attacks
#
# An attack counts only if the threat allows it, and theirs have pixels below 0. `miss` says how far
# outside each one lies. Once clipped, some still work. Those miss the ball by float32's rounding,
# which is recognised and forgiven although they reach us as float64.

# %%
on_attacks = rerm.verify_claims(model, X, y, threat, adversarial=attacks)
print(on_attacks)
on_clipped = rerm.verify_claims(model, X, y, threat, adversarial=attacks.clip(0, 1))
print(on_clipped)

# %% [markdown]
# `tol` forgives a larger miss. Each attack within it is moved to the nearest point of the set, and
# counts only if the model is wrong there.

# %%
forgiven = rerm.verify_claims(model, X, y, threat, adversarial=attacks, tol=0.11)
print(forgiven.to_frame().dropna().head())

# %% [markdown]
# ## Handing over a certificate
#
# The file holds the model, the rows, the set and a proof for each row. Its reader should pass
# their own model, rows and threat, or a valid file might be about some easier problem.

# %%
certificate = rerm.certify_model(model, X, y, threat)
certificate.save(folder / "proof.npz")
recheck = rerm.verify_certificate(
    folder / "proof.npz", model=model, X=X, y=y, threat=threat, exact=True
)
print(recheck)

# %% [markdown]
# Editing a verdict in the file does not get past the checker.

# %%
with np.load(folder / "proof.npz") as archive:
    arrays = dict(archive)
row = certificate.attacked.argmax()
arrays["robust"][row], arrays["attacked"][row] = True, False
np.savez(folder / "forged.npz", **arrays)

forgery = rerm.verify_certificate(folder / "forged.npz")
print(forgery)
scratch.cleanup()
