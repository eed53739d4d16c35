"""A certificate that was edited to claim something false is never valid."""

import json

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import rerm
from rerm import verify_certificate
from tests.catalogue import EVERY_SET, FEATURES, both_ways, plain_solve, some_rows

X = some_rows(count=8)
W = np.array([1.3, -0.7, 0.2, 2.1, -1.9, 0.4])
NAMES = (
    "weighted, clipped ball 1|weighted, clipped ball 2|tabular|polytope|ellipsoid|balanced|split"
)
ENTRIES = [entry for entry in EVERY_SET if entry.name in NAMES.split("|")]
every_kind = pytest.mark.parametrize("entry", both_ways(ENTRIES))


@pytest.fixture
def forge(entry, tmp_path):
    """Return the arrays of an honest certificate, and a function that verifies changed ones."""
    least = rerm.compile_oracle(entry.threat, FEATURES).minimize(W, X).lower
    path = tmp_path / "proof.npz"
    rerm.certify_model((W, -np.median(least)), X, np.ones(len(X)), entry.threat).save(path)
    with np.load(path) as file:
        honest = dict(file)

    def verify(changes, **options):
        np.savez(path, **{k: v for k, v in {**honest, **changes}.items() if v is not None})
        return verify_certificate(path, **options)

    assert verify({}).valid
    assert honest["robust"].sum() == honest["attacked"].sum() == 4
    return honest, verify


def true_margins(file):
    """Solve for the margins over the file's own set, as its documented format defines it."""
    margins = []
    for row, x in enumerate(file["X"]):

        def own(array, row=row):
            return array[row % len(array)]

        move = cp.Variable(FEATURES)
        down = np.minimum(own(file["0/steps"][0]), file["0/edges"][0] + x).clip(0, 1e3)
        up = np.minimum(own(file["0/steps"][1]), file["0/edges"][1] - x).clip(0, 1e3)
        constraints = [move >= -down, move <= up]
        if "0/budget/p" in file:
            spent = cp.pnorm(cp.multiply(file["0/budget/weights"], move), float(file["0/budget/p"]))
            constraints.append(spent <= own(file["0/budget/radii"]))
        if "0/conic/cones" in file:
            b = own(file["0/conic/b_upper"])
            A = np.zeros((len(b), FEATURES + len(file["0/conic/idle"])))
            A[file["0/conic/rows"], file["0/conic/columns"]] = file["0/conic/values"]
            v, start = cp.Variable(A.shape[1]), 0
            constraints.append(v[:FEATURES] == move)
            for kind, count, size in file["0/conic/cones"]:
                for _ in range(count):
                    s, start = (b - A @ v)[start : start + size], start + size
                    constraints.append([s == 0, s >= 0, s[0] >= cp.norm(s[-size + 1 :])][kind])
        if "0/separable/kinds" in file:
            constraints += separable_constraints(file, row, move)
        c = file["coef"][1]
        margins.append(c @ x + file["intercept"][1] + min(plain_solve(c @ move, constraints), 0))
    return np.array(margins)


def separable_constraints(file, row, move):
    """Spell out sums of linear terms, absolute values and squares, with no auxiliary variables."""
    part = {name.removeprefix("0/separable/"): array for name, array in file.items()}
    numbers, count = part["shared"].copy(), len(part["kinds"])
    numbers[part["varying"]] = part["by_row"][row % len(part["by_row"])]
    weights, centres, _, limits = np.split(numbers, [count, 2 * count, 3 * count])
    totals = {}
    for t, (j, kind, side) in enumerate(
        zip(*map(part.get, ("variables", "kinds", "sides")), strict=True)
    ):
        size = cp.pos(side * (move[j] - centres[t])) if side else cp.abs(move[j] - centres[t])
        term = weights[t] * [move[j], size, cp.square(size)][kind]
        totals[part["sums"][t]] = totals.get(part["sums"][t], 0) + term
    return [
        total == limits[k] if part["is_equality"][k] else total <= limits[k]
        for k, total in totals.items()
        if limits[k] < np.inf
    ]


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@every_kind
def test_changed_verdicts_and_bounds(forge):
    honest, verify = forge
    robust, attacked = honest["robust"].argmax(), honest["attacked"].argmax()
    for lenient in (False, True):
        swapped = {"robust": honest["attacked"], "attacked": honest["robust"]}
        assert not verify(swapped, allow_unchecked=lenient)
        assert not verify({**swapped, "checked": ~honest["checked"]}, allow_unchecked=lenient)
    # Hiding the attack leaves a claim that only the proof can refute.
    hidden = {
        "robust": changed(honest["robust"], attacked, True),
        "attacked": changed(honest["attacked"], attacked, False),
        "points": X,
        "upper": np.full(len(X), np.inf),
    }
    assert f"Row {attacked} is called robust, but its proof" in verify(hidden).failures[0]
    raised = {"lower": changed(honest["lower"], robust, honest["upper"][robust] + 1e-6)}
    assert not verify({**raised, "upper": hidden["upper"]})
    lowered = {"upper": changed(honest["upper"], robust, honest["lower"][robust] - 1e-6)}
    assert not verify({**lowered, "lower": -hidden["upper"]})
    beyond = changed(honest["points"], attacked, honest["points"][attacked] - 1e-5 * W)
    assert "outside its set" in verify({"points": beyond}).failures[0]


@every_kind
def test_whatever_is_changed_a_valid_file_claims_nothing_false(forge, entry):
    honest, verify = forge
    # A file may state a set twice, and only the threat can show that both are the same.
    options = {"threat": entry.threat} if "0/restated/0/owners" in honest else {}
    random, refused = np.random.default_rng(0), 0
    names = [name for name, array in honest.items() if array.dtype.kind == "f" and array.size]
    for trial in range(45):
        name, size = names[trial % len(names)], 10.0 ** random.integers(-5, 1)
        changes = {name: honest[name] * (1 + size * random.normal(size=honest[name].shape))}
        if name.endswith("b_upper"):  # a larger set
            changes = dict.fromkeys((name, "0/conic/b_lower"), honest[name] * (1 + size))
        try:
            valid = verify(changes, **options).valid
        except rerm.FormatError:
            valid = False
        refused += not valid
        if valid and name not in ("coef_size", "intercept_size", "0/conic/b_lower"):
            file = {**honest, **changes}
            margins = true_margins(file)
            assert np.all((file["lower"] <= margins + 1e-7) & (margins <= file["upper"] + 1e-7)), (
                name
            )
            assert np.array_equal(file["robust"], margins > 0), name
    assert refused >= 15


@every_kind
def test_an_emptied_set_proves_nothing(forge):
    honest, verify = forge
    everything = {
        "robust": np.ones(8, bool),
        "attacked": np.zeros(8, bool),
        "points": X,
        "upper": np.full(8, np.inf),
        "intercept": np.array([0, -100.0]),
        "0/edges": np.full((2, FEATURES), -9.0),
    }
    if "0/conic/cones" in honest:
        everything |= {
            f"0/conic/b_{end}": -1 - 0 * honest["0/conic/b_lower"] for end in ("lower", "upper")
        }
    if "0/separable/kinds" in honest:
        limits = slice(3 * len(honest["0/separable/kinds"]), None)
        everything["0/separable/shared"] = changed(honest["0/separable/shared"], limits, -1)
    assert not verify(everything)


@pytest.mark.parametrize(
    "entry", [e for e in ENTRIES if e.name in ("tabular", "ellipsoid", "balanced")], ids=repr
)
def test_malformed_arrays_get_our_own_error(forge):
    honest, verify = forge
    for name, array in honest.items():
        for wrong in (None, array[None], np.array("text"), np.zeros(3, complex)):
            with pytest.raises(rerm.FormatError):
                verify({name: wrong})
        for value in {
            "f": (np.nan, np.inf, -np.inf, -1e308, 0),
            "i": (-7, 0, 2 ** (8 * min(array.itemsize, 4) - 1) - 1),
            "b": (0, 1),
        }.get(array.dtype.kind, ()):
            try:
                result = verify({name: np.full_like(array, value)}, exact=True)
            except rerm.FormatError:
                continue
            assert result.valid == (not result.failures)


@pytest.mark.parametrize("entry", both_ways(ENTRIES[-1:]))
def test_damaged_files_get_our_own_error(forge, tmp_path):
    honest, verify = forge
    path, random = tmp_path / "proof.npz", np.random.default_rng(0)
    content, damaged = path.read_bytes(), tmp_path / "damaged.npz"
    for length in range(0, len(content), 401):
        damaged.write_bytes(content[:length])
        with pytest.raises(rerm.FormatError):
            verify_certificate(damaged)
    for position in random.integers(len(content), size=200):
        damaged.write_bytes(content[:position] + random.bytes(1) + content[position + 1 :])
        try:
            assert verify_certificate(damaged).valid  # the byte was one that carries nothing
        except rerm.FormatError:
            continue
    header = json.loads(str(honest["header"]))
    with pytest.raises(rerm.FormatError, match=r"format version 3.*Upgrade"):
        verify({"header": np.array(json.dumps({**header, "version": 3}))})
    for key in header:
        with pytest.raises(rerm.FormatError):
            verify({"header": np.array(json.dumps({**header, key: {"a": [1]}}))})
    with pytest.raises(rerm.FormatError, match="would run code"):
        verify({"X": np.array([print], dtype=object)})
    with pytest.raises(rerm.InputError, match="Cannot read"):
        verify_certificate(tmp_path / "missing.npz")


ROWS, AXIS, BALL = np.array([[2.0, 0, 0], [-2, 0, 0]]), np.array([1.0, 0, 0]), rerm.Ball(0.5, 2)


def edited(tmp_path, certificate, header=(), **arrays):
    certificate.save(path := tmp_path / "proof.npz")
    with np.load(path) as file:
        header = np.array(json.dumps({**json.loads(str(file["header"])), **dict(header)}))
        contents = {**file, "header": header, **{k: np.array(v) for k, v in arrays.items()}}
    np.savez(path, **contents)
    return path


def test_classes_cannot_be_swapped_behind_a_model_that_names_none(tmp_path):
    swapped = rerm.LinearModel(AXIS, 0, [1, 0])
    path = edited(tmp_path, rerm.certify_model(swapped, ROWS, [0, 1], BALL))
    assert verify_certificate(path, model=swapped, y=[0, 1])
    assert not verify_certificate(path, model=(AXIS, 0), y=[0, 1])
    path = edited(tmp_path, rerm.certify_model((AXIS, 0), ROWS, [1, 0], BALL))
    assert verify_certificate(path, model=rerm.LinearModel(AXIS, 0, [-1, 1]), y=[1, -1])
    assert not verify_certificate(path, model=swapped, y=[1, 0])


def test_a_file_without_names_does_not_hide_columns_in_the_wrong_order(tmp_path):
    path = edited(tmp_path, rerm.certify_model((AXIS, 0), ROWS, [1, 0], BALL))
    model = rerm.LinearModel(AXIS, feature_names="abc")
    assert verify_certificate(path, model=model, X=pd.DataFrame(ROWS, columns=list("abc")))
    assert not verify_certificate(path, model=model, X=pd.DataFrame(ROWS, columns=list("bac")))


def test_large_sizes_buy_no_tolerance(tmp_path):
    found = rerm.certify_model((AXIS, 0), ROWS, [1, 0], BALL)
    path = edited(tmp_path, found, intercept_size=[1e14, 1e14], lower=[1.9, 1.9], upper=[9.0, 9.0])
    assert "lower bound" in verify_certificate(path).failures[0]


def test_a_free_feature_buys_no_tolerance(tmp_path):
    def threat(z, x):
        return [cp.norm(np.array([[1, 1, 0], [1, -1, 0]]) @ (z - x)) <= 0.5]

    claims = {"robust": [False], "attacked": [True], "lower": [-3.0], "upper": [-1.0]}
    found = rerm.certify_model((AXIS, 0), ROWS[:1], [1], threat)
    path = edited(tmp_path, found, points=[[-2, 0, 1e12]], **claims)
    assert "outside its set" in verify_certificate(path).failures[0]
    assert "does not allow the attack" in verify_certificate(path, threat=threat).failures[0]


@pytest.mark.parametrize(
    ("threat", "y"), [(BALL & rerm.Integer([0]), [0, 1]), (rerm.Ball(3, 2), [1, 0])], ids=repr
)
@pytest.mark.usefixtures("either_route")
def test_calling_a_row_unchecked_excuses_only_what_cannot_be_checked(threat, y, tmp_path):
    claims = {"robust": [True] * 2, "attacked": [False] * 2, "checked": [False] * 2}
    points = ROWS if y[0] else -ROWS
    found = rerm.certify_model((AXIS, 0), ROWS, y, threat)
    path = edited(tmp_path, found, points=points, lower=[1.0, 1.0], upper=[3.0, 3.0], **claims)
    assert "is called robust" in verify_certificate(path, allow_unchecked=True).failures[0]


@pytest.mark.parametrize("threat", [BALL, BALL & rerm.Integer([0])], ids=repr)
@pytest.mark.usefixtures("either_route")
def test_calling_an_attack_unchecked_does_not_let_it_leave_the_set(threat, tmp_path):
    claims = {"robust": [False], "attacked": [True], "checked": [False]}
    found = rerm.certify_model((AXIS, 0), ROWS[:1], [1], threat)
    path = edited(tmp_path, found, points=ROWS[1:], lower=[-2.0], upper=[-1.0], **claims)
    assert "outside its set" in verify_certificate(path, allow_unchecked=True).failures[0]


def saved(threat, tmp_path, model=([1, 1], 0.5)):
    """Return the arrays of a certificate for the origin, and a function that verifies changes."""
    path = tmp_path / "proof.npz"
    rerm.certify_model(model, np.zeros((1, 2)), [1], threat).save(path)
    with np.load(path) as file:
        honest = dict(file)

    def verify(changes, **options):
        np.savez(path, **{**honest, **changes})
        return verify_certificate(path, **options)

    assert verify({})
    return honest, verify


def claiming(verdict, point):
    return {
        **{name: np.array([name == verdict]) for name in ("robust", "attacked")},
        **{"lower": np.array([-np.inf]), "upper": np.array([np.inf]), "points": np.array([point])},
    }


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.solver_routes
def test_an_auxiliary_variable_is_idle_only_if_others_can_stand_in_for_it(exact, tmp_path):
    t = cp.Variable(2)
    honest, verify = saved(lambda z, x: [z == x + t, cp.norm1(t) <= 1], tmp_path)
    assert honest["attacked"].all()
    forged = claiming("robust", [0.0, 0.0]) | {"0/conic/idle": ~honest["0/conic/idle"]}
    cancelling = np.linalg.lstsq(matrix_of(honest)[:, :2].T, [-1, -1])[0]
    for duals in (0 * cancelling, cancelling):
        found = verify({**forged, "0/conic/duals": duals[None, None]}, exact=exact)
        assert "its proof does not show" in found.failures[0]


def matrix_of(file):
    A = np.zeros((file["0/conic/b_lower"].shape[1], 2 + len(file["0/conic/idle"])))
    A[file["0/conic/rows"], file["0/conic/columns"]] = file["0/conic/values"]
    return A


@pytest.mark.parametrize("most", [np.inf, 1e13])
@pytest.mark.parametrize("size", [1e6, 1e12])
@pytest.mark.solver_routes
def test_a_huge_auxiliary_value_buys_no_tolerance(size, most, tmp_path):
    def threat(z, x):
        a, b = cp.Variable(2), cp.Variable(2)
        return [cp.abs(z - x - a + b) <= 0.1, a <= b, b <= a, a >= 0, a <= most, cp.abs(z - x) <= 9]

    honest, verify = saved(threat, tmp_path)
    A, u = matrix_of(honest), np.zeros(len(honest["0/conic/idle"]))
    u[(A[:, 2:] != 0).sum(axis=0) > 3] = size  # a and b, and not the bounds on absolute values
    assert u.any()
    forged = claiming("attacked", [-7.0, -7.0]) | {"0/conic/auxiliaries": u[None]}
    assert "outside its set" in verify(forged).failures[0]


@pytest.mark.parametrize("size", [1e6, 1e12, 1e17])
def test_nor_does_it_in_a_separable_set(size, tmp_path):
    def threat(z, x):
        a, b = cp.Variable(), cp.Variable()
        return [cp.sum(z - x) + a - b >= -0.1, a <= b, b <= a, a >= 0, cp.abs(z - x) <= 9]

    honest, verify = saved(threat, tmp_path)
    u = np.full_like(honest["0/separable/proof/auxiliaries"], size)
    assert u.size == 2
    forged = claiming("attacked", [-7.0, -7.0]) | {"0/separable/proof/auxiliaries": u}
    assert "outside its set" in verify(forged).failures[0]


def test_a_solvers_form_of_a_separable_set_admits_no_other_points(tmp_path):
    def threat(z, x):  # dividing by x₀ = 0 fails, so the row goes on to a solver
        t = cp.Variable(2)
        return [z == x + cp.multiply(x, t), cp.norm(t) <= 0.5]

    found = rerm.certify_model(([1, 1], -0.6), [[0, 1]], [1], threat)
    assert (found.route, found.attacked[0]) == ("separable", True)
    assert verify_certificate(edited(tmp_path, found), threat=threat)
    for point in ([0.0, 0.4], [-0.1, 0.5]):
        path = edited(tmp_path, found, **claiming("attacked", point))
        assert "outside its set" in verify_certificate(path).failures[0]
    with np.load(path) as file:
        wider = {
            name: 2 * file[name]
            for name in (
                "0/restated/0/conic/b_lower",
                "0/restated/0/conic/b_upper",
                "0/restated/0/conic/auxiliaries",
            )
        }
    path = edited(tmp_path, found, **claiming("attacked", [0.0, 1e-6]), **wider)
    assert "not the file's set" in str(verify_certificate(path, threat=threat))


@pytest.mark.usefixtures("either_route")
def test_a_huge_point_buys_no_tolerance(tmp_path):
    _, verify = saved(lambda z, x: [cp.sum(z) == cp.sum(x)], tmp_path)
    for far in (1e10, 1e13, 1e17):
        assert "outside its set" in verify(claiming("attacked", [far, -far - 16])).failures[0]


def test_an_honest_attack_on_a_separable_set_may_be_far_away(tmp_path):
    honest, _ = saved(
        lambda z, x: [cp.sum(z - x) == 0, cp.norm(z - x) <= 1e6], tmp_path, ([1, 2], 1)
    )
    assert honest["attacked"] & honest["checked"]


@pytest.mark.parametrize(
    "power",
    [lambda d: cp.sum(cp.huber(d, 1e6)), lambda d: cp.sum(cp.abs(d) ** np.e) / 1e5 ** (np.e - 2)],
)
@pytest.mark.solver_routes
def test_a_large_entry_of_a_cone_lends_no_tolerance_to_a_small_one(power, tmp_path):
    honest, verify = saved(lambda z, x: [power(z - x) <= 1e10], tmp_path, ([1, 1], 1e5))
    assert honest["attacked"].all()
    u = honest["0/conic/auxiliaries"][0]
    is_a_move = np.isclose(np.abs(u), np.abs(honest["points"][0, 0]), rtol=1e-3)
    forged = claiming("attacked", 1.2 * honest["points"][0])
    assert is_a_move.any()
    forged["0/conic/auxiliaries"] = np.where(is_a_move, 1.2 * u, u)[None]
    assert "outside its set" in verify(forged).failures[0]


@pytest.mark.parametrize("entry", [e for e in ENTRIES if e.name == "ellipsoid"], ids=repr)
def test_an_unchecked_attack_cannot_contradict_the_files_own_proof(forge):
    honest, verify = forge
    robust = honest["robust"]
    changes = {
        "robust": robust & False,
        "attacked": robust | True,
        "checked": ~robust,
        "points": honest["points"] - 50 * np.outer(robust, W),
        "lower": np.full(len(X), -np.inf),
        "upper": np.where(robust, -1, honest["upper"]),
    }
    assert "its proof shows it robust" in str(verify(changes, allow_unchecked=True))


def test_an_attack_is_checked_on_the_threats_own_numbers(tmp_path):
    moment = 1.7e12  # in milliseconds, where one unit is within the tolerance on a set's numbers
    theirs, ours = (rerm.Ball(1, np.inf) & rerm.Bounds(low) for low in (moment - 1, moment))
    rerm.certify_model(([1], 0.5 - moment), [[moment]], [1], theirs).save(tmp_path / "proof.npz")
    assert verify_certificate(tmp_path / "proof.npz", threat=theirs)
    assert "does not allow" in str(verify_certificate(tmp_path / "proof.npz", threat=ours))
