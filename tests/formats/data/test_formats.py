"""LIBSVM and NPZ files, the CSV files that we write, and damage to any of them."""

import csv
import gzip
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from rerm import FormatError, LinearModel, RermError
from rerm.formats.data.writing import write_csv

X, Y = np.array([[0.5, 0, -2], [0, 0, 0], [0, 1.25, 0]]), np.array([1, -1, 1])
LIBSVM = "+1 1:0.5 3:-2 # first\n-1\n\n+1 qid:4 2:1.25\n"


def npz(*unnamed, **arrays):
    np.savez(buffer := io.BytesIO(), *unnamed, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        LIBSVM,
        LIBSVM.replace(" ", "\t"),
        LIBSVM.encode("utf-16"),
        gzip.compress(LIBSVM.encode(), mtime=0),
    ],
)
def test_libsvm_keeps_rows_of_zeros(content, read):
    data = read(content)
    assert_array_equal(data.X.toarray(), X)
    assert (data.y.tolist(), data.origin.lines.tolist()) == ([1, -1, 1], [1, 2, 4])


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_agrees_with_scikit_learn(zero_based, read):
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(40, 9)) * (generator.random((40, 9)) < 0.3)
    dump_svmlight_file(rows, np.arange(40) % 3, buffer := io.BytesIO(), zero_based=zero_based)
    expected, labels = load_svmlight_file(io.BytesIO(buffer.getvalue()), zero_based=zero_based)
    data = read(buffer.getvalue(), zero_based=zero_based)
    assert_array_equal(data.X.toarray(), expected.toarray())
    assert_array_equal(data.y, labels)


def test_libsvm_is_as_wide_as_the_model(read):
    data = read(LIBSVM, LinearModel(np.ones(5)))
    assert_array_equal(data.X.toarray(), np.pad(X, [(0, 0), (0, 2)]))
    assert "first 3 of 5" in data.notes[0]
    with pytest.raises(FormatError, match=r"line 1: it has index 3.* 1 to 2"):
        read(LIBSVM, LinearModel(np.ones(2)))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 0:2", "--zero-based"),
        ("# Column indices are zero-based", "--zero-based"),
        ("1 2:1 2:3", "index 2 appears twice"),
        ("1 2:", "cut short"),
        ("1 2:nan", "'2:nan' is not"),
        ("1 2:0,5", "'2:0,5' is not"),
        ("1 99999999999:1", "past the limit"),
        ("1,2 1:1", "one label"),
        ("1:1 2:1", "one label"),
    ],
)
def test_a_fault_in_libsvm_is_located(line, message, read):
    with pytest.raises(FormatError, match=f"line 5: .*{message}"):
        read(LIBSVM + line)


@pytest.mark.parametrize(
    ("content", "label"),
    [(npz(X=X, y=Y), None), (npz(X, Y), None), (npz(x=X, y=-Y, truth=Y[:, None] * 1.0), "truth")],
)
def test_npz(content, label, read):
    data = read(content, label=label)
    assert_array_equal(data.X, X)
    assert data.y.tolist() == [1, -1, 1]


def test_npz_keeps_single_precision_and_is_matched_by_name(read):
    content = npz(X=X.astype(">f4"), y=[b"u", b"v", b"u"], feature_names=["a", "b", "c"])
    data = read(content, LinearModel([1, 1], 0, ["u", "v"], feature_names=["c", "a"]))
    assert_array_equal(data.values, X[:, [2, 0]].astype(np.float32), strict=True)
    assert data.y.tolist() == ["u", "v", "u"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npz(X=X), r"no array 'y'"),
        (npz(X=X, y=Y[:2]), r"'y' holds int64 of shape \(2,\)"),
        (npz(X=X[0], y=Y), r"'X' holds float64 of shape \(3,\)"),
        (npz(X=np.where(X > 1, np.nan, X), y=Y), r"row 2, column 1 .*nan"),
        (npz(X=X, y=[1, np.nan, 1]), r"row 1: the label is missing"),
        (npz(X=X, y=Y.astype(object)), "would run code"),
        (npz(X=X, y=Y)[:-30], "not a whole NPZ"),
    ],
    ids=range(7),
)
def test_a_fault_in_npz_is_named(content, message, read):
    with pytest.raises(FormatError, match=message):
        read(content)


def test_written_text_stays_text_and_numbers_stay_exact(tmp_path):
    risky = ["=1+1", "+1", "-x", "@a", "007", "1-2", "Mar-1", "TRUE", " =a"]
    row = [*risky, "\t=a", "a;=b", "plain, é", "\x1b[2J", -1, 0.1 + 0.2, np.nan, -np.inf]
    write_csv(tmp_path / "out.csv", ["=name"], [row])
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        header, cells = csv.reader(file)
    assert header == ["'=name"]
    assert cells[:9] == [f"'{text}" for text in risky]
    assert cells[9:13] == ["'\\t=a", "a;'=b", "plain, é", "'\\x1b[2J"]
    assert cells[13:] == ["-1", "0.30000000000000004", "", "-inf"]


SEEDS = {
    "csv": b'Title\nid,a,b,y\n1,0.5,"1,200.5",1\n2,-3,4e2,-1\n3,7,8,1\n',
    "semicolons": b"0,5;2;1\r\n1.200,5;3;-1\r\n7;8;1\r\n",
    "utf-16": "a\tb\ty\n0.5\t2\t1\n3\t4\t-1\n".encode("utf-16"),
    "gzip": gzip.compress(b"a,b,y\n0.5,2,1\n3,4,-1\n", mtime=0),
    "libsvm": b"+1 1:0.5 2:-2\n-1 2:1e3\n+1 1:7\n",
    "npz": npz(X=X[:, :2], y=Y),
}
PIECES = [bytes([byte]) for byte in b'\0\n\r\t ",;.:-_e#09\xff'] + [
    b"",
    b"nan",
    b"9" * 30,
    b"e99999",
]


@pytest.mark.parametrize("kind", SEEDS)
def test_damaged_files_raise_only_our_own_errors(kind, read):
    generator, outcomes = np.random.default_rng(0), set()
    label = None if kind in ("libsvm", "npz") else "last"
    for trial in range(400):
        content = bytearray(SEEDS[kind])
        for _ in range(generator.integers(4)):
            at = generator.integers(len(content) + 1)
            content[at : at + generator.choice([0, 1, 5, 99])] = PIECES[
                generator.integers(len(PIECES))
            ]
        try:
            data = read(bytes(content), LinearModel([1, 1]) if trial % 2 else None, label=label)
        except RermError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert data.values.shape[0] == len(data.y) > 0
            cells = data.values.data if hasattr(data.values, "tocsr") else data.values
            assert not np.isinf(cells).any()
            assert np.isnan(cells).any() == any("missing cells" in note for note in data.notes)
    assert outcomes == {"read", "refused"}
