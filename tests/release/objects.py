"""One of everything that people pickle, and what can be seen of each through the public API."""

import inspect

import cvxpy as cp
import numpy as np
import pandas as pd
import typer.main
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rerm
from rerm.cli.main import app

_random = np.random.default_rng(0)
X = np.column_stack([_random.integers(0, 4, 12), _random.uniform(0, 3, (12, 3))]).round(2)
FRAME = pd.DataFrame(X, columns=list("abcd"))
MODEL = np.array([1.0, -1.0, 0.5, 0.25]), -1.0
Y = (X @ MODEL[0] + MODEL[1] > 0).astype(int)
MIXING = _random.normal(size=(4, 4)) + 2 * np.eye(4)
NOISY_X, NOISY_Y, _ = rerm.datasets.make_margin_data(400, 4, noise_rate=0.1, random_state=0)


def ellipsoid(z, x):
    return [cp.norm(MIXING @ (z - x)) <= 0.5]


def balanced(z, x):
    up, down = cp.Variable(4), cp.Variable(4)
    return [z - x == up - down, cp.norm1(z - x) <= 1, cp.sum(z) == cp.sum(x), z >= 0]


def curved(z, x):
    move = z - x
    return [
        cp.log_sum_exp(move) <= 1.6,
        cp.pnorm(move, np.pi, approx=False) <= 0.4,
        cp.normNuc(cp.reshape(move, (2, 2), "C")) <= 0.5,
    ]


def reversal(x):
    return [x[::-1]]


def corner(c, x):
    return x - 0.1 * np.sign(c)


def is_near(x, z):
    return np.linalg.norm(z - x) <= 0.1


def cut_off(x, z):
    return None if is_near(x, z) else z - x


def is_attackable(w, b, x, y):
    return int(y * (w @ x + b) <= 0.1 * np.linalg.norm(w))


def build(folder):
    """Make the objects. `folder` takes the files that some of them are read from."""
    sets = {
        "ball": rerm.Ball(0.3, 2),
        "scaled ball": rerm.Ball(0.3, 1, scale={"a": 1, "b": 2, "c": 0, "d": 0.5}),
        "table": rerm.Relative([0.5, 0.1, 0.2, 0.3]) & rerm.Bounds(0, {"a": 3}) & rerm.Frozen("b")
        & rerm.IncreaseOnly([2]) & rerm.DecreaseOnly(["d"]),
        "integer": rerm.Ball(1.5, 1) & rerm.Integer("a"),
        "ellipsoid": rerm.ConstraintSet(ellipsoid),
        "balanced": rerm.ConstraintSet(balanced),
        "curved": rerm.ConstraintSet(curved),
        "union": rerm.Ball(0.2, np.inf) | rerm.Ball(0.5, 1) & ellipsoid,
        "then": rerm.PointSet(reversal).then(rerm.Ball(0.1, 2)),
        "images": rerm.ImageTransforms((2, 2), max_shift=1, angles=(90,), fill=1),
        "support": rerm.SupportSet(corner),
    }  # fmt: skip
    described = {
        "one-hot": rerm.OneHot(["a", "b"]),
        "separation": rerm.SeparationSet(cut_off, 0.2, tol=1e-3),
        "membership": rerm.MembershipSet(is_near, 0.05, 0.2),
        "evaluation": rerm.EvaluationSet(is_attackable, 0.2),
    }
    ball, three = sets["ball"], np.arange(12) % 3
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(FRAME, three)
    pd.to_pickle(pipeline, folder / "pipeline.pkl")
    certificates = {name: rerm.certify_model(MODEL, FRAME, Y, s) for name, s in sets.items()}
    certificates["ball"].save(folder / "proof.npz")
    noisy = {"noise_rate": 0.1, "random_state": 0}
    return {
        **{f"set: {name}": value for name, value in sets.items()},
        **{f"description: {name}": value for name, value in described.items()},
        **{f"certificate: {name}": value for name, value in certificates.items()},
        "certificate: three classes": rerm.certify_model(pipeline, FRAME, three, balanced),
        "model: plain": rerm.LinearModel(
            np.float32(MODEL[0]), -1, ["no", "yes"], feature_names="abcd"
        ),
        "model: folded": rerm.load_model(folder / "pipeline.pkl", allow_pickle=True),
        "estimator: classifier": rerm.RobustClassifier(sets["table"]).fit(FRAME, three),
        "estimator: regressor": rerm.RobustRegressor(ball).fit(FRAME, X @ MODEL[0]),
        "stream: fitted": rerm.NoiseTolerantClassifier(**noisy).fit(NOISY_X, NOISY_Y),
        **{
            f"stream: p = {p}": rerm.NoiseTolerantClassifier(0.01, p, surrogate=loss, **noisy)
            .partial_fit(NOISY_X, NOISY_Y)
            for p, loss in ((1, "leaky"), (1.5, "glm"), (3, "leaky"), ("inf", "leaky"))
        },
        "result: radii": rerm.certified_radius(MODEL, X, Y, 2),
        "result: bounds": rerm.prediction_bounds(MODEL, X, ball),
        "result: claims": rerm.verify_claims(MODEL, X, Y, ball, robust=np.ones(12)),
        "result: verification": rerm.verify_certificate(folder / "proof.npz"),
        "result: cut": rerm.compile_oracle(ball, 4).separate(X[0], X[0] + 1),
        "result: separated": rerm.find_separator(X, Y, rerm.Ball(0.01, 2), method="ellipsoid"),
        "result: inseparable": rerm.find_separator(X, Y, rerm.Ball(2, 2)),
        "oracle: LP": rerm.compile_oracle(sets["table"], 4, feature_names="abcd", solver="highs"),
        "scorer: ball": rerm.robust_scorer(ball),
        "error: outside": rerm.OutsideSetError("Row 1 is outside its own perturbation set."),
    }  # fmt: skip


def observe(name, value, folder):
    """Use an object as a program would, and return what comes of it as plain data."""
    match name.partition(":")[0]:
        case "set":
            return [repr(value), rerm.certify_model(MODEL, FRAME, Y, value).lower]
        case "certificate":
            value.save(folder / "again.npz")
            found = rerm.verify_certificate(folder / "again.npz", allow_unchecked=True)
            return [attributes(value), value.adversarial, str(value), attributes(found)]
        case "model":
            value.save(folder / "model.json")
            return [(folder / "model.json").read_text(), value.decision_function(FRAME)]
        case "estimator":
            return [repr(value), attributes(value), value.predict(FRAME).astype(float)]
        case "stream":
            return [
                value.predict(NOISY_X),
                attributes(value.partial_fit(NOISY_X[::2], NOISY_Y[::2])),
            ]
        case "oracle":
            return [repr(value), value.minimize(MODEL[0], FRAME).lower]
        case "scorer":
            return [repr(value), value(MODEL, X, Y)]
        case "result":
            return attributes(value)
    return [repr(value), attributes(value)]


def attributes(value):
    """Return an object's public attributes, and theirs in turn."""
    if isinstance(value, tuple):
        return [attributes(item) for item in value]
    if not type(value).__module__.startswith("rerm") or isinstance(value, rerm.PerturbationSet):
        return value if not isinstance(value, rerm.PerturbationSet) else repr(value)
    names = sorted(name for name in vars(value) if name[0] != "_" and name != "adversarial")
    return {name: attributes(getattr(value, name)) for name in names}


def signatures():
    """Return the parameters of every public function, class and method."""
    found = {}
    for module in (rerm, rerm.datasets, rerm.plots):
        for name in module.__all__:
            value = getattr(module, name)
            found[f"{module.__name__}.{name}"] = parameters(value)
            for member in dir(value) if inspect.isclass(value) else ():
                owner = next(kind for kind in value.__mro__ if member in vars(kind))
                if member[0] != "_" and owner.__module__.startswith("rerm"):
                    found[f"{module.__name__}.{name}.{member}"] = parameters(getattr(value, member))
    return found


def parameters(value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return []
    listed = inspect.signature(value).parameters.values()
    return [
        f"{p.kind.name.lower()} {p.name}" + f"={p.default!r}" * (p.default is not p.empty)
        for p in listed
        if p.name[0] != "_"
    ]


def flags():
    """Return each command's arguments and flags, with their defaults."""
    return {
        name: [
            f"{'/'.join(p.opts + p.secondary_opts)} nargs={p.nargs} "
            f"multiple={p.multiple} " + ("required" if p.required else f"default={p.default}")
            for p in command.params
        ]
        for name, command in typer.main.get_command(app).commands.items()
    }
