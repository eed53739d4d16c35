"""A certificate of sparse rows says what that of the same rows, dense, says, in far less room."""

import pickle
import tracemalloc

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rerm
from rerm import Ball, Bounds, certify_model, verify_certificate
from rerm.proofs.certificate_file import read_certificate
from rerm.proofs.sparse_rows import SparseRowsBuilder


def documents(rows, words, length, classes=3):
    """Return a model, counts of a few words a row, and the model's own labels."""
    random = np.random.default_rng(0)
    places = np.repeat(np.arange(rows), length), random.integers(words, size=rows * length)
    X = sparse.csr_array((np.ones(rows * length), places), shape=(rows, words))
    coef = random.normal(size=(classes, words))
    return (coef, 0), X, (X @ coef.T).argmax(axis=1)


def points_in(file):
    """Decode the points as docs/reference/file-formats.md says."""

    def entries(name):
        data, indices, starts = (file[f"{name}/{part}"] for part in ("data", "indices", "indptr"))
        return np.repeat(np.arange(len(starts) - 1), np.diff(starts)), indices, data

    templates = np.zeros((len(file["points/templates/indptr"]), file["coef"].shape[1]))
    rows, columns, values = entries("points/templates")
    templates[rows, columns] = values
    points = templates[file["points/template_of"]] * file["points/scales"][:, None]
    rows, columns, values = entries("points")
    points[rows, columns] = values
    return points


CLOSED_FORMS = {
    "ℓ1": Ball(0.5, 1) & Bounds(0),
    "ℓ2": Ball(0.01, 2),
    "clipped ℓ2": Ball(0.01, 2) & Bounds(0),
    "clipped ℓ∞": Ball(0.001, np.inf) & Bounds(0),
    "relative": rerm.Relative(0.2),
    "relative budget": lambda z, x: [cp.norm1(z - x) <= 0.05 * cp.norm1(x)],
}
THREATS = CLOSED_FORMS | {
    "conic": lambda z, x: [cp.norm1(cp.diff(z - x)) <= 0.3, cp.abs(z - x) <= 0.1, z >= 0],
    "separable": Ball(0.3, 1) & Ball(0.2, 2) & Bounds(0),
    "whole": Ball(1, 1) & Bounds(0) & rerm.Integer(range(12)),
    "points": rerm.PointSet(lambda x: [np.roll(x, 1) * 0.2 + 0.8 * x, 0.9 * x]).then(Ball(0.1, 1)),
    "union": Ball(0.3, 1) | rerm.Relative(0.2),
}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("rerm.proofs.certificate_blocks._MOST_CELLS", 7 * 12)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("threat", THREATS.values(), ids=THREATS)
def test_sparse_and_dense_rows_leave_the_same_claims(threat, tmp_path):
    model, X, y = documents(20, 12, 3)
    found, dense = (certify_model(model, rows, y, threat) for rows in (X, X.toarray()))
    for name, certificate in (("a", found), ("b", pickle.loads(pickle.dumps(found))), ("c", dense)):
        certificate.save(path := tmp_path / f"{name}.npz")
        for rows in (X, X.toarray()):
            result = verify_certificate(path, model=model, X=rows, y=y, threat=threat, exact=True)
            assert result.valid, result.failures
        with np.load(path) as file:
            assert ("X" in file) == (certificate is dense)
            assert_array_equal([file["robust"], file["attacked"]], [dense.robust, dense.attacked])
            assert_allclose([file["lower"], file["upper"]], [dense.lower, dense.upper], atol=1e-7)
            points = file["points"] if certificate is dense else points_in(file)
        assert_allclose(points, found.adversarial, rtol=1e-14, atol=1e-7 * (certificate is dense))
        assert certificate is dense or np.array_equal(certificate.adversarial, found.adversarial)
    other = X.toarray()
    other[13, np.argmin(other[13])] = 1e-9
    for path in ("a.npz", "c.npz"):
        for rows in (other, sparse.csr_array(other)):
            assert "first in row 13" in verify_certificate(tmp_path / path, X=rows).failures[0]
    assert not verify_certificate(tmp_path / "a.npz", threat=rerm.Relative(0.21))


@pytest.mark.parametrize("threat", CLOSED_FORMS.values(), ids=CLOSED_FORMS)
def test_memory_and_file_grow_with_the_nonzeros(threat, tmp_path):
    (model, X, y), dense_size = documents(2500, 4000, 10, classes=2), 8 * 2500 * 4000
    found, path = certify_model(model, X, y, threat), tmp_path / "proof.npz"
    tracemalloc.start()
    try:
        found.save(path)
        # A pickle keeps every digit of the points, and these are alike only up to rounding.
        pickled = b"" if threat is CLOSED_FORMS["clipped ℓ2"] else pickle.dumps(found)
        assert verify_certificate(path, X=X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < dense_size / 3
    assert max(len(pickled), path.stat().st_size) < dense_size / 20
    assert sparse.issparse(read_certificate(path).X)


@pytest.mark.parametrize("rows", [slice(None), [7, 2, 7], [], 3], ids=str)
def test_worst_points_come_sparse_on_request(rows):
    model, X, y = documents(20, 12, 3)
    for given in (X, X.toarray()):
        found = certify_model(model, given, y, Ball(1, 1) & Bounds(0))
        for certificate in (pickle.loads(pickle.dumps(found)), found):
            points, expected = certificate.adversarial_at(rows, sparse=True), found.adversarial
            assert isinstance(points, sparse.csr_array)
            assert points.nnz == np.count_nonzero(expected[rows])
            assert_array_equal(points.toarray(), np.atleast_2d(expected[rows]))


def test_any_rows_come_back_whole_and_take_no_more_than_their_nonzeros():
    random = np.random.default_rng(0)
    for _ in range(30):
        templates = random.choice([0, 1, 2, np.inf], (3, 9))
        groups, changes = random.integers(3, size=40), random.random((40, 9)) < random.random()
        rows = np.where(changes, random.choice([0, 0, 5], (40, 9)), templates[groups])
        builder = SparseRowsBuilder()
        for at in np.array_split(np.arange(40), random.integers(1, 9)):
            builder.add(rows[at], builder.match(rows[at], groups[at]))
        packed, chosen = builder.rows(), random.integers(40, size=12)
        assert_array_equal(packed[:], rows)
        assert_array_equal(packed[chosen], rows[chosen])
        assert packed.entries.nnz + packed.templates.nnz <= np.count_nonzero(rows)


@pytest.fixture
def forge(tmp_path):
    model, X, y = documents(20, 12, 3)
    certify_model(model, X, y, rerm.Relative(0.2) & Ball(0.3, 2)).save(path := tmp_path / "a.npz")
    with np.load(path) as file:
        honest = dict(file)

    def verify(changes):
        np.savez(path, **{k: v for k, v in (honest | changes).items() if v is not None})
        return verify_certificate(path)

    assert verify({})
    return honest, verify


def test_malformed_sparse_arrays_get_our_own_error(forge):
    honest, verify = forge
    names = [name for name in honest if name.startswith(("X/", "points/", "0/steps/"))]
    assert len(names) == 3 + 3 * 8
    for name in names:
        array = honest[name]
        wrong = [None, array[None], np.append(array, 0), np.array("text")]
        values = {"f": [np.nan, -np.inf], "i": [-2, 2**31 - 1]}[array.dtype.kind]
        for changed in wrong + [np.full_like(array, value) for value in values if array.size]:
            if name.endswith("templates/indptr") and not array.any() and changed is wrong[2]:
                continue  # one more template, of zeros
            with pytest.raises(rerm.FormatError):
                verify({name: changed})
    for indices in (honest["X/indices"][::-1], 0 * honest["X/indices"]):
        with pytest.raises(rerm.FormatError, match="X/indices do not rise"):
            verify({"X/indices": indices})
    with pytest.raises(rerm.FormatError, match="X is missing"):
        verify({"header": np.array(str(honest["header"]).replace('"version": 2', '"version": 1'))})


def test_a_scale_cannot_make_a_point_infinite_or_a_step_negative(forge):
    honest, verify = forge
    huge = {"points/templates/data": 1e9 + honest["points/templates/data"]}
    with pytest.raises(rerm.FormatError, match="points is not finite"):
        verify(huge | {"points/scales": np.full(20, 1e300)})
    with pytest.raises(rerm.FormatError, match="scales is not positive"):
        verify({"0/steps/up/scales": -honest["0/steps/up/scales"]})


def test_a_point_is_not_rounded_if_that_would_lose_its_attack(tmp_path):
    """The second row's worst point is twice the first's, and has a margin of exactly 0."""
    X, w = sparse.csr_array(np.outer([1.0, 2.0], np.arange(17) == 16)), np.append(-np.ones(16), 2)
    threat = rerm.PointSet(lambda x: [np.append(np.full(16, x[16] / 16), x[16] / 2)])
    certify_model((w, 0), X, [1, 1], threat).save(path := tmp_path / "a.npz")
    assert verify_certificate(path, exact=True)
    with np.load(path) as file:
        assert file["attacked"].all()
        assert_array_equal(points_in(file) @ w, 0)


def test_edited_sparse_numbers_are_found_out(forge):
    honest, verify = forge
    assert "outside its set" in str(verify({"points/data": 2 * honest["points/data"]}))
    wider = {name: 2 * a for name, a in honest.items() if "steps" in name and "data" in name}
    assert "lower bound" in str(verify(wider))


@pytest.mark.parametrize("progress", [True, False])
def test_saving_shows_progress_if_asked(progress, tmp_path, capsys):
    certify_model(*documents(20, 12, 3), Ball(1, 1)).save(tmp_path / "a.npz", progress=progress)
    shown = capsys.readouterr().err
    assert ("Saving" in shown and "100%" in shown) if progress else not shown


def test_sparse_blocks_of_a_dask_array_stay_sparse(tmp_path):
    (model, X, y), threat = documents(20, 12, 3), Ball(1, 1) & Bounds(0)
    blocks = da.from_array(sparse.csr_matrix(X), chunks=(7, 12), asarray=False)
    found, expected = (certify_model(model, rows, y, threat) for rows in (blocks, X))
    for certificate in (found, pickle.loads(pickle.dumps(found))):
        points = certificate.adversarial_at([19, 2, 8], sparse=True)
        assert_array_equal(points.toarray(), expected.adversarial[[19, 2, 8]])
        certificate.save(tmp_path / "a.npz")
        assert verify_certificate(tmp_path / "a.npz", X=X, threat=threat)
        assert "X/data" in np.load(tmp_path / "a.npz")
