"""A huge X is summed by compiled passes. Here a small one is made to count as huge."""

import pickle
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm import Ball, Bounds, InputError, certify_model
from rerm.data import storage
from rerm.data.reading import read_stored
from rerm.oracles.closed_form.sweeps import SweptSums
from tests import exact
from tests.large_rows import ball, clipped, dense_rows, margins

X, Y, MODEL = dense_rows(1003, 37)  # the last block has an odd number of rows
THREATS = {
    "ℓ2": ball(0.1, 2),
    "clipped": clipped(0.02),
    "clipped, scaled and frozen": clipped(0.03, np.linspace(0.1, 1.3, 37), (3, 7)),
}


@pytest.fixture(autouse=True)
def swept_rows(monkeypatch):
    """Make every X huge, with short blocks. Return a list that counts the rows which are swept."""
    for name, cells in (("SMALL_CELLS", 0), ("_HUGE_CELLS", 0), ("_DENSE_CELLS", 2**9)):
        monkeypatch.setattr(storage, name, cells)
    counts, sums = [], SweptSums.__call__

    def counted(self, span):
        counts.append(span.stop - span.start)
        return sums(self, span)

    monkeypatch.setattr(SweptSums, "__call__", counted)
    return counts


def mapped(values, folder):
    np.save(folder / "rows.npy", values)
    return np.load(folder / "rows.npy", mmap_mode="r")


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), offset=1).reshape(values.shape)


LAYOUTS = {
    "plain": lambda X, folder: X.copy(),
    "on disk": mapped,
    "float32": lambda X, folder: X.astype(np.float32),
    "float32 on disk, by columns": lambda X, folder: mapped(X.astype("f4", order="F"), folder),
    "by columns": lambda X, folder: np.asfortranarray(X),
    "strided": lambda X, folder: np.repeat(X, 2, axis=1)[:, ::2],
    "big-endian": lambda X, folder: X.astype(">f8"),
    "unaligned": lambda X, folder: unaligned(X),
    "long double": lambda X, folder: X.astype(np.longdouble),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", THREATS)
def test_margins_are_right_and_proofs_verify_in_every_layout(name, layout, tmp_path, swept_rows):
    (threat, least), rows = THREATS[name], LAYOUTS[layout](X, tmp_path)
    found, expected = certify_model(MODEL, rows, Y, threat), margins(least, MODEL, rows, Y)
    assert sum(swept_rows) == len(X)
    assert_allclose([found.lower, found.upper], [expected, expected], rtol=0, atol=1e-11)
    assert_array_equal([found.robust, found.attacked], [expected > 0, expected < 0])
    assert found.clean_accuracy == np.mean(Y * (rows @ MODEL[0] + MODEL[1]) > 0)
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz").valid
    assert_array_equal(np.load(tmp_path / "proof.npz")["robust"], found.robust)
    assert_array_equal(pickle.loads(pickle.dumps(found)).lower, found.lower)


def l2(sizes, w):
    drop = exact.drop_in_l2_ball(w, sizes, 0.3)
    return Ball(0.3, 2, scale=sizes), lambda c, x: drop


def box(sizes, w):
    """The box is far from 0, so that a feature's distance to its edge is a small difference."""
    low, high = 1000 * sizes, 1001 * sizes
    steps = [Fraction(0.2) * size for size in exact.rational(sizes)]

    def drop(c, x):
        cells = list(zip(steps, *map(exact.rational, (low, x, high)), strict=True))
        down = [min(step, value - least) for step, least, value, _ in cells]
        return exact.drop_in_box(c, down, [min(step, top - value) for step, _, value, top in cells])

    return Ball(0.2, np.inf, scale=sizes) & Bounds(low, high), drop


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("label", [1, -1])
@pytest.mark.parametrize("family", [l2, box])
def test_near_ties_are_never_wrong(family, label, seed, tmp_path, swept_rows):
    random = np.random.default_rng(seed)
    sizes = 10.0 ** random.uniform(-6, 8, 21)
    w, x = random.normal(size=21) / sizes, sizes * random.uniform(1000.01, 1000.99, 21)
    threat, drop = family(sizes, w)
    b = -label * float(exact.dot(label * w, x) - drop(label * w, x))  # x is then tied, to rounding
    shifts = random.normal(size=(81, 21)) * 10.0 ** random.uniform(-14, -5, (81, 1))
    rows, y = x + sizes * shifts, np.where(np.arange(81) % 2, -label, label)
    found = certify_model((w, b), rows, y, threat)
    assert sum(swept_rows) == len(rows)
    assert found.robust.any()
    assert found.attacked[y == label].any()
    for at, (row, sign) in enumerate(zip(rows, y.tolist(), strict=True)):
        margin = exact.dot(sign * w, row) - drop(sign * w, row) + sign * Fraction(b)
        assert Fraction(found.lower[at]) <= margin <= Fraction(found.upper[at])
        assert not found.robust[at] or margin > 0
        assert not found.unknown[at] or abs(margin) < 1e-8
        if found.attacked[at]:
            assert sign * (exact.dot(w, found.adversarial[at]) + Fraction(b)) <= 0
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", exact=True).valid


@pytest.mark.parametrize("threat", [Ball(0.1, 2), Ball(0.1, np.inf) & Bounds(-1.5e308, 1.5e308)])
def test_sums_that_overflow_prove_nothing(threat):
    rows = np.ones((4, 32))
    rows[1], rows[2, ::2], rows[2, 1::2] = 1e308, 1e308, -1e308
    found = certify_model((np.full(32, 2.0), 0), rows, np.ones(4), threat)
    assert found.robust.tolist() == [True, False, False, True]


@pytest.mark.parametrize("layout", ["plain", "float32 on disk, by columns"])
@pytest.mark.parametrize(("value", "shown"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "-inf")])
def test_a_cell_that_is_not_finite_is_named_wherever_it_lies(value, shown, layout, tmp_path):
    unweighted = int(np.argmin(np.abs(MODEL[0])))
    for row, column in [(0, 0), (1, 36), (2, unweighted), (3, 32), (500, 8), (1002, 36)]:
        rows = X.copy()
        rows[row, column] = value
        with pytest.raises(InputError, match=f"holds {shown} in row {row}, feature {column}\\b"):
            certify_model(MODEL, LAYOUTS[layout](rows, tmp_path), Y, Ball(0.1, 2))


@pytest.mark.parametrize("value", [np.nextafter(1, 2), -5e-324])
def test_a_cell_just_outside_the_box_is_named(value):
    rows = X.copy()
    rows[1002, 36] = value
    with pytest.raises(InputError, match="Row 1002 is outside"):
        certify_model(MODEL, rows, Y, clipped(0.1)[0])


@pytest.mark.parametrize("shape", [(1, 1), (1003, 1), (1002, 5), (7, 2000)])
def test_one_pass_finds_the_extremes_and_the_products(shape):
    random = np.random.default_rng(0)
    rows, c = random.normal(size=shape), random.normal(size=shape[1])
    stored = read_stored(rows, direction=c)[0].storage
    assert stored.extremes == (rows.min(), rows.max())
    assert_array_equal(stored.extreme_rows, np.union1d(rows.argmin(0), rows.argmax(0)))
    sums = stored.take_surveyed_products().sums(pytest.fail, slice(0, len(rows)))  # reads nothing
    terms = rows.astype(np.longdouble) * c
    assert_allclose(sums, [terms.sum(1), np.abs(terms).sum(1)], rtol=1e-13, atol=1e-12)


def test_a_direction_of_another_length_is_not_summed():
    assert read_stored(X, direction=np.ones(38))[0].storage.take_surveyed_products() is None


def test_rows_that_have_changed_are_noticed():
    rows = X.copy()
    found = certify_model(MODEL, rows, Y, Ball(0.1, 2))
    rows[1002, 36] = np.nextafter(rows[1002, 36], 2)
    with pytest.raises(InputError, match="X has changed"):
        found.adversarial_at(1002)


@pytest.mark.parametrize("name", THREATS)
@pytest.mark.parametrize(
    "y",
    [np.sort(Y), np.where(np.arange(len(Y)) % 9, 1, -1), np.where(np.arange(len(Y)) % 9, -1, 1)],
)
def test_sorted_and_rare_classes_are_right_in_threads(name, y):
    threat, least = THREATS[name]
    found = certify_model(MODEL, X, y, threat, n_jobs=2)
    assert_allclose(found.lower, margins(least, MODEL, X, y), rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", THREATS)
def test_the_sums_of_one_direction_do_not_serve_another(name, swept_rows):
    (threat, least), W = THREATS[name], np.stack([np.zeros(37), MODEL[0], MODEL[0][::-1]])
    found = certify_model((W, np.zeros(3)), X, np.zeros(len(X), int), threat)
    assert sum(swept_rows) == 2 * len(X)
    expected = np.minimum(*(least(X, np.tile(-w, (len(X), 1))) for w in W[1:]))
    assert_allclose(found.lower, expected, rtol=0, atol=1e-11)


def test_numba_is_not_loaded_for_rows_that_are_only_large():
    code = (
        "import sys, numpy as np, rerm; X = np.full((40_000, 100), 0.5)\n"
        "for threat in rerm.Ball(0.1, 2), rerm.Ball(0.1, np.inf) & rerm.Bounds(0, 1):\n"
        "    assert rerm.certify_model((X[0], 0), X, np.ones(len(X)), threat).robust.all()\n"
        "print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
