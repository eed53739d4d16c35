"""Columns become the right features, and labels the right classes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rerm import FormatError, InputError, LinearModel

NAMED = LinearModel([1, 2], 0, ["bad", "ok"], feature_names=["age", "income"])
NAMELESS = LinearModel([1, 2], 0, ["bad", "ok"])


def labelled(*labels):
    return "a;y\n" + "".join(f"0.5;{label}\n" for label in labels)


def test_columns_are_matched_by_name_and_the_rest_are_noted(read):
    data = read(
        "n,STATUS, Income ,note,Age\n7,OK,2.5,x,30\n9, bad,3.5,y,40\n", NAMED, label="status"
    )
    assert_array_equal(data.X[["age", "income"]], [[30, 2.5], [40, 3.5]])
    assert (list(data.X.columns), data.y.tolist()) == (["age", "income"], ["ok", "bad"])
    assert "['n', 'note']" in data.notes[0]


def test_the_exact_name_wins_over_another_case(read):
    model = LinearModel([1, 2], feature_names=["t", "T"])
    assert_array_equal(read("T,t,y\n1.5,2.5,1\n", model, label="y").values, [[2.5, 1.5]])
    with pytest.raises(InputError, match=r"no column for the model's features \['t'\]"):
        read("T,u,y\n1.5,2.5,1\n", model, label="y")


def test_the_label_is_inferred_only_if_one_column_is_left(read):
    assert read("id,age,status,income\n1,30,ok,2.5\n", NAMED).y.tolist() == ["ok"]
    with pytest.raises(InputError, match="--label"):
        read("age,status,guess,income\n30,ok,bad,2.5\n", NAMED)
    with pytest.raises(InputError, match="--label status"):
        read("age,income,status\n30,2.5,ok\n")


@pytest.mark.parametrize(
    ("content", "model", "label", "message"),
    [
        ("age,wage,y\n1,2,ok\n", NAMED, "y", r"no column for the model's features \['income'\]"),
        ("age,income,y\n1,2,ok\n", NAMED, "age", "is the label"),
        ("age,income,y\n1,2,ok\n", NAMED, "incme", "Did you mean 'income'"),
        ("age,income,y\n1,2,ok\n", NAMED, "3", "positions count from 0"),
        ("7,30,2.5,ok\n", NAMED, "last", "3 feature columns, but the model has 2"),
        ("id,age,y\n7,30,ok\n", NAMELESS, "y", "1 feature columns.*--keep id"),
    ],
)
def test_columns_that_do_not_fit_the_model_are_refused(content, model, label, message, read):
    with pytest.raises(InputError, match=message):
        read(content, model, label=label)


def test_going_by_position_is_noted(read):
    data = read("30,2.5,ok\n", NAMED, label="last")
    assert data.names == ("age", "income")
    assert "by position" in data.notes[0]


@pytest.mark.parametrize("name", ["id", "Index", "Unnamed: 0", "customer_id", "PassengerId", "#"])
def test_a_column_named_as_an_id_is_left_out_unless_kept(name, read):
    content = f"{name},a,y\n8,0.5,u\n3,1.5,v\n"
    data = read(content, label="y")
    assert data.names == ("a",)
    assert name in data.notes[0]
    assert read(content, label="y", keep=(name,)).names == (name, "a")


@pytest.mark.parametrize("name", ["acid", "width", "idle"])
def test_other_names_stay_features(name, read):
    assert read(f"{name},a,y\n8,0.5,u\n3,1.5,v\n", label="y").names == (name, "a")


@pytest.mark.parametrize("ids", [range(1, 6), np.random.default_rng(0).permutation(900)[:30]])
@pytest.mark.parametrize("header", ["", "case,a,y\n"])
def test_a_first_column_with_the_values_of_an_id_needs_an_answer(ids, header, read):
    content = header + "".join(f"{number},0.5,{number % 2}\n" for number in ids)
    with pytest.raises(FormatError, match=r"as in an id.*--ignore.*--keep"):
        read(content, label="last")
    assert read(content, label="last", ignore=("0",)).values.shape == (len(ids), 1)
    assert_array_equal(read(content, label="last", keep=("0",)).values[:, 0], ids)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["+1", "-1", "1.0", "-1,0"], [1, -1, 1, -1]),
        (["TRUE", "false"], [True, False]),
        (["ok", " OK", "ok", "ok.", "bad"], ["ok", "ok", "ok", "ok", "bad"]),
        (["café", "cafe\u0301"], ["café", "café"]),
        (["9007199254740993", "9007199254740992"], [2**53 + 1, 2**53]),
        (["1", "2", "other"], ["1", "2", "other"]),
    ],
)
def test_spellings_of_one_label_are_one_class(labels, expected, read):
    assert repr(read(labelled(*labels), label="y").y.tolist()) == repr(expected)


def test_joining_cases_is_noted_and_can_be_turned_off(read):
    assert "'A' as 'a'" in read(labelled("a", "A", "a"), label="y").notes[0]
    assert read(labelled("a", "A"), label="y", match_case=True).y.tolist() == ["a", "A"]


@pytest.mark.parametrize(
    ("classes", "labels", "expected"),
    [
        (None, ["0", "1.0"], [0, 1]),
        (None, ["-1", "+1"], [-1, 1]),
        (["0", "1"], ["1.0", "0"], ["1", "0"]),
        ([2.0, 4.0], ["4", "2"], [4.0, 2.0]),
        ([False, True], ["1", "FALSE"], [True, False]),
        (["a", "A"], ["A", "a"], ["A", "a"]),
        (["EU", "NA"], ["NA", "eu"], ["NA", "EU"]),
        ([1, "other"], ["1", "Other"], [1, "other"]),
    ],
)
def test_labels_take_the_spelling_of_the_model(classes, labels, expected, read):
    data = read(labelled(*labels), LinearModel([1], 0, classes), label="y")
    assert repr(data.y.tolist()) == repr(expected)


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (None, ["1", "2.5"], "'2.5' is a measurement"),
        (None, ["ok", "#N/A"], "the label is missing"),
        (LinearModel([1]), ["-1", "0"], r"'0' is not one of the model's classes, \[-1, 1\]"),
        (LinearModel([1], 0, ["ab", "AB"]), ["ab", "Ab"], "'Ab' is not one of"),
    ],
)
def test_a_label_that_is_no_class_is_located(model, labels, message, read):
    with pytest.raises(FormatError, match=f"line 3, column 'y': .*{message}"):
        read(labelled(*labels), model, label="y")
