"""Text columns become levels, and empty cells missing ones, with nothing else taken for either."""

import numpy as np
import pytest

from rerm import FormatError, InputError, LinearModel
from rerm.models.additive import AdditiveForm, Special
from rerm.numerics.curves import Curves

LOANS = "purpose,amount,y\ncar,1200.5,ok\ntv,,bad\n,800,ok\ncar,NA,bad\n"


def rows_of(data):
    return data.X.astype(object).where(data.X.notna(), None).to_numpy().tolist()


def column(*cells):
    return "a;b;y\n" + "".join(f"{cell};0.5;{row % 2}\n" for row, cell in enumerate(cells))


def cells_of(data):
    return [row[0] for row in rows_of(data)]


def model_with(levels, *specials, **more):
    """Return a model of a column a with these levels, and of a number b."""
    states = tuple((0, state) for state in (*levels, *specials))
    return AdditiveForm(
        linear=LinearModel(np.ones(2 + len(states)), 0, [0, 1]),
        width=2,
        feature_names=("a", "b"),
        levels={0: levels} if levels else {},
        states=states,
        curves=Curves.joined([]),
        sources=np.zeros(0, int),
        **more,
    )


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_text_and_empty_cells_are_read_and_noted(delimiter, read):
    data = read(LOANS.replace(",", delimiter), label="y")
    assert rows_of(data) == [["car", 1200.5], ["tv", None], [None, 800], ["car", None]]
    assert data.notes == [
        "Read these columns as categories: ['purpose'].",
        "Read these columns with missing cells: ['purpose', 'amount'].",
    ]


def test_words_for_missing_are_levels_in_a_column_of_text(read):
    data = read(column("NA", "None", "EU", "", "null", "?"), label="y")
    assert cells_of(data) == ["NA", "None", "EU", None, "null", "?"]
    assert "['NA', 'null', '?'] as levels" in data.notes[0]


def test_codes_keep_their_spelling_if_they_are_named_as_categories(read):
    content = column("007", "7", "7.0", "1e3", "x")
    assert cells_of(read(content, label="y", categorical=["a"])) == ["007", "7", "7.0", "1e3", "x"]


def test_codes_with_leading_zeros_are_noted_when_read_as_numbers(read):
    data = read(column("007", "012", "007"), label="y")
    assert data.values[:, 0].tolist() == [7, 12, 7]
    assert "--categorical a" in data.notes[0]


def test_spellings_of_one_level_are_joined_unless_cases_are_to_match(read):
    content = column("car", " Car ", "car.", "caf\u00e9", "cafe\u0301")
    data = read(content, label="y")
    assert cells_of(data) == ["car", "car", "car", "café", "café"]
    assert "'Car' as 'car'" in data.notes[0]
    assert cells_of(read(content, label="y", match_case=True))[:2] == ["car", "Car"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "many"], r"line 4, column 'a': 'many' is not a number.*--categorical a"),
        (["many", "1", "2"], r"line 2, column 'a': 'many' is not a number, unlike '1' on line 3"),
        (["x"] * 300 + ["3"], r"'x' is not a number, unlike '3' on line 302"),
        (["1", "None", "2"], r"line 3, column 'a': 'None' is not a number"),
        (["$1,200", "$7", "($7)"], r"line 2, column 'a': '\$1,200' is not a number"),
        (["12,5 %", "7 %"], r"'12,5 %' is not a number"),
        (["2024-01-05", "2024-01-06 10:30"], r"'2024-01-05' is a date"),
        ([f"name {i}" for i in range(30)], r"one of 30 different texts.*--ignore a"),
        (["car", "tv", "Total"], r"line 4, column 'a': 'Total' seems to start a line of totals"),
        (["", "", ""], r"column 'a': every cell is empty"),
    ],
)
def test_what_is_neither_numbers_nor_categories_is_refused(cells, message, read):
    with pytest.raises(FormatError, match=message):
        read(column(*cells), label="y")
    if any(cells):
        assert cells_of(read(column(*cells), label="y", categorical=["a"])) == cells


TEXT_ROWS = ["A11,6,x,1", "A12,48,y,2", "A14,12,x,1", "A11,,z,2"]
WORD_ROWS = ["red,s,ok", "blue,m,bad", "red,m,ok", "blue,s,bad"]


@pytest.mark.parametrize("delimiter", ",; ")
@pytest.mark.parametrize("rows", [TEXT_ROWS[:3], WORD_ROWS])
@pytest.mark.parametrize("has_header", [False, True])
def test_a_header_above_text_is_told_from_a_row(rows, has_header, delimiter, read):
    names = ["first", "second", "third", "fourth"][: rows[0].count(",") + 1]
    content = "\n".join([",".join(names)] * has_header + rows).replace(",", delimiter)
    data = read(content, label="-1")
    assert cells_of(data) == [row.split(",")[0] for row in rows]
    assert data.names == (tuple(names[:-1]) if has_header else None)


@pytest.mark.parametrize(
    ("top", "rows"), [("0,1,2,3", TEXT_ROWS), ("0,1,2", WORD_ROWS), ("green,xl,ok", WORD_ROWS)]
)
def test_a_doubtful_line_above_text_needs_an_answer(top, rows, read):
    with pytest.raises(FormatError, match="line 1 could be a header or a row"):
        read("\n".join([top, *rows]), label="last")


def test_excels_separator_line_is_no_row_of_a_file_without_a_header(read):
    data = read("sep=,\n" + "\n".join(TEXT_ROWS), label="last")
    assert data.origin.lines.tolist() == [2, 3, 4, 5]


def test_an_empty_column_of_a_file_without_a_header_is_noted(read):
    assert "empty columns [4]" in read(",\n".join([*TEXT_ROWS, ""]), label="last").notes[0]


def test_a_delimiter_inside_a_level_does_not_split_a_table_of_words(read):
    content = "a,b,y\nred|blue,s,ok\nblue,m,bad\nred|green,m,ok\nred|blue,s,bad\n"
    assert cells_of(read(content, label="y")) == ["red|blue", "blue", "red|green", "red|blue"]


@pytest.mark.parametrize(
    ("levels", "cells", "expected"),
    [
        (("007", "7"), ["7", "007"], ["7", "007"]),
        (("007", "012"), ["7", "12.0"], ["007", "012"]),
        (("NA", "None", "EU"), ["NA", "None", "", "?"], ["NA", "None", None, None]),
        (("EU", "US"), ["NA", "None", "eu"], [None, None, "EU"]),
        ((" Private", " State"), ["Private", " State"], [" Private", " State"]),
        (("a", "A"), ["A", "a"], ["A", "a"]),
        (("Na", "K"), ["NA", "Na", "k"], [None, "Na", "K"]),
    ],
)
def test_cells_take_the_levels_of_the_model(levels, cells, expected, read):
    assert cells_of(read(column(*cells), model_with(levels, Special.MISSING))) == expected


def test_a_level_that_the_model_does_not_know_is_noted_or_refused(read):
    content = column("car", "boat")
    data = read(content, model_with(("car", "tv"), Special.OTHER))
    assert cells_of(data) == ["car", "boat"]
    assert "['boat'] as levels that the model does not know" in data.notes[0]
    with pytest.raises(FormatError, match=r"line 3, column 'a': 'boat' is not one of"):
        read(content, model_with(("car", "tv")))
    with pytest.raises(FormatError, match=r"line 2, column 'a': '7' is not one of"):
        read(column("7"), model_with(("007", "012")), match_case=True)
    with pytest.raises(FormatError, match=r"line 3, column 'a': the cell is missing"):
        read(column("car", ""), model_with(("car", "tv"), Special.OTHER))


def test_a_column_that_the_model_ignores_may_hold_anything(read):
    model = model_with((), ignored=frozenset([0]))
    assert cells_of(read(column("3", "call back", ""), model)) == ["3", "call back", None]
    assert cells_of(read(column("3", "4.5", ""), model)) == [3, 4.5, None]


def test_a_column_that_the_model_takes_as_numbers_is_no_category(read):
    with pytest.raises(InputError, match="--categorical names column 'b', but the model takes"):
        read(column("car"), model_with(("car", "tv")), categorical=["b"])


def test_row_data_is_no_feature_unless_it_is_kept(read):
    content = "a,low,high,y\n0.5,1,2,u\n1.5,3,4,v\n"
    data = read(content, label="y", row_data=["cap=low,high", "low"])
    assert data.names == ("a",)
    assert {name: each.tolist() for name, each in data.row_data.items()} == {
        "cap": [[1, 2], [3, 4]],
        "low": [1, 3],
    }
    assert read(content, label="y", row_data=["low"], keep=["low"]).names == ("a", "low", "high")
    with pytest.raises(FormatError, match="line 3, column 'low': the cell is empty"):
        read(content.replace("3", ""), label="y", row_data=["low"])
