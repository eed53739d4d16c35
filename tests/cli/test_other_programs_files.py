"""Files as LIBLINEAR, NumPy and rerm itself write them."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rerm import LinearModel, load_model
from rerm.formats.data.dataset import ReadOptions
from rerm.formats.data.loading import read_data
from tests.other_tools import liblinear_models

liblinear = liblinear_models.SAMPLES.fixture()


@pytest.mark.parametrize("bias", [-1, 2])
def test_indices_past_a_liblinear_model_are_left_out_as_it_does(liblinear, shell, bias):
    theirs = liblinear(f"wider rows, -B {bias}")
    shell.write("model.txt", theirs.file.decode())
    shell.write("rows.svm", liblinear_models.WIDER_ROWS)
    margins = theirs.scores.ravel() * theirs.y
    result = shell.json("certify model.txt rows.svm --radius 0 --p 2 --rows out.csv -o proof.npz")
    assert_allclose(np.array(shell.columns("out.csv")["lower"], float), margins, atol=1e-9)
    assert "on 2 line(s), of which the first is line 2" in result["notes"][0]
    shell.run("verify proof.npz --model model.txt --data rows.svm")
    load_model("model.txt").save("model.json")
    other = "certify model.json rows.svm --radius 0 --p 2"
    assert "line 2: it has index 3" in shell.error(other)
    assert shell.json(f"{other} --drop-extra-features")["robust"] == (margins > 0).sum()


@pytest.mark.parametrize("title", ["", "Measured in May\n"])
@pytest.mark.parametrize("delimiter", [",", " ", "\t", ", "])
def test_a_header_from_savetxt_loses_its_mark(shell, delimiter, title):
    table = np.array([[1, 0.5, 2.5], [0, 1.5, 3.5], [1, 2.5, 0.5]])
    np.savetxt("saved.txt", table, delimiter=delimiter, header=title + delimiter.join("yab"))
    data = read_data(
        "saved.txt", ReadOptions(label="y", skip_lines=int(delimiter == " " and title != ""))
    )
    assert (data.names, data.y.tolist()) == (("a", "b"), [1, 0, 1])
    assert_array_equal(data.values, table[:, 1:])


def test_names_that_keep_the_mark_are_still_found(shell):
    shell.write("rooms.csv", "# of rooms,b,y\n1.5,2.5,1\n")
    assert read_data("rooms.csv", ReadOptions(label="y")).names == ("# of rooms", "b")
    shell.write("marked.csv", "# a,b,y\n1.5,2.5,1\n")
    model = LinearModel([1, 2], feature_names=["b", "# a"])
    assert_array_equal(read_data("marked.csv", ReadOptions(), model).values, [[2.5, 1.5]])


@pytest.mark.parametrize(
    "names",
    [
        ("a;=b", "c"),
        ("a; -b", 'c;"@d'),
        ("a;=b", "a;'=b"),
        ("two\nlines", "two\\nlines"),
        ("tab\there", "hard\xa0space"),
        ("=1+1", "a|b;c,d"),
    ],
    ids=repr,
)
def test_our_own_rows_are_claims_whatever_the_features_are_called(shell, names):
    with open("named.csv", "w", encoding="utf-8", newline="") as file:
        rows = [[*names, "y"], [0.1, 0.0, 1], [2.0, 3.0, 1], [-0.1, 0.05, 0]]
        csv.writer(file).writerows(rows)
    LinearModel([1, -0.1], 0, [0, 1], feature_names=names).save("named.json")
    shell.run("certify named.json named.csv --radius 0.2 --p 2 --rows out.csv")
    assert shell.json("claims named.json named.csv out.csv --radius 0.2 --p 2")["confirmed"] == 3
