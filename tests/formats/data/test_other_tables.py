"""Excel, Parquet and ARFF files give the rows that the same table gives as CSV."""

import datetime
import gzip
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from rerm import FormatError, InputError, LinearModel

HEADER = ["purpose", "amount", "y"]
ROWS = [["NA", 0.1, "ok"], ["café, bar", None, "bad"], [None, 1234.567890123, "ok"]]
ARFF = """% loans
@RELATION loans of 2024
@attribute\tpurpose {NA, 'café, bar'}
@attribute 'amount' integer
@attribute y {ok,bad}

@data
NA,0.1,ok
% checked
'café, bar',?,bad
?,1234.567890123,ok
"""


def workbook(rows, change=lambda book: None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(file)
    return file.getvalue()


def parquet(**columns):
    return pd.DataFrame(columns).to_parquet()


def rows_of(data):
    X = pd.DataFrame(data.X)
    cells = X.astype(object).where(X.notna(), None).to_numpy().tolist()
    return [[*row, label] for row, label in zip(cells, data.y.tolist(), strict=True)]


def add_sheet(title, rows, state="visible"):
    def change(book):
        sheet = book.create_sheet(title, 0)
        sheet.sheet_state, book.active = state, 1
        for row in rows:
            sheet.append(row)

    return change


FILES = {
    "excel": workbook([HEADER, *ROWS]),
    "parquet": pd.DataFrame(ROWS, columns=HEADER).to_parquet(),
    "arff": ARFF.encode(),
}
SAME = {
    **FILES,
    "title and margin": workbook(
        [[], [None, "Loans"], [], *([None, *row] for row in [HEADER, *ROWS])],
        lambda book: book.active.merge_cells("B2:D2"),
    ),
    "a note on another sheet": workbook([HEADER, *ROWS], add_sheet("Notes", [["See over"]])),
    "a hidden sheet": workbook([HEADER, *ROWS], add_sheet("Old", [[1, 2], [3, 4]], "hidden")),
    "a number as text": workbook([HEADER, ["NA", " 0.1", "ok"], *ROWS[1:]]),
    "pandas index": pd.DataFrame(ROWS, columns=HEADER, index=[7, 3, 9]).to_parquet(),
    "gzipped arff": gzip.compress(ARFF.replace("\n", "\r\n").encode("utf-8-sig"), mtime=0),
}


@pytest.mark.parametrize("name", SAME)
def test_gives_every_cell_as_it_was_saved(name, read):
    data = read(SAME[name], label="y")
    assert (data.names, rows_of(data)) == (("purpose", "amount"), ROWS)


@pytest.mark.parametrize(
    ("extra", "module"),
    [("excel", "python_calamine"), ("parquet", "pyarrow.parquet"), ("arff", "arff")],
)
def test_a_missing_extra_is_named(extra, module, read, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(FormatError, match=rf"pip install 'rerm\[{extra}\]'"):
        read(FILES[extra], label="y")


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_is_refused(name, read):
    with pytest.raises(FormatError, match=r"cannot be read as|line 11"):
        read(FILES[name][:-8], name="data.xlsx", label="y")


@pytest.mark.parametrize(
    ("content", "place"),
    [
        (workbook([["Loans"], [], HEADER, ["a\nb", 1, "ok"], ["c", "many", "ok"]]), "line 5"),
        (parquet(amount=["1", "many"], y=[0, 1]), "row 1"),
        (b"@relation r\n@attribute amount string\n@attribute y real\n@data\n1,0\nmany,1", "line 6"),
    ],
    ids=FILES,
)
def test_a_stray_word_is_located(content, place, read):
    with pytest.raises(FormatError, match=f"{place}, column 'amount': 'many' is not a"):
        read(content, label="y")


@pytest.mark.parametrize(
    "content",
    [
        parquet(zip=pd.Categorical(["007", "7"]), y=[0, 1]),
        parquet(zip=["007", "7"], y=[0, 1]),
        b"@relation r\n@attribute zip {007,7}\n@attribute y {0,1}\n@data\n007,0\n7,1\n",
    ],
    ids=["category", "text", "nominal"],
)
def test_a_column_that_the_file_calls_text_stays_text(content, read):
    assert rows_of(read(content, label="y")) == [["007", 0], ["7", 1]]
    assert rows_of(read(content, LinearModel([1]), label="y")) == [[7, 0], [7, 1]]


def test_whole_numbers_in_a_sheet_are_levels_without_a_point(read):
    content = workbook([["code", "y"], [7, 0], ["007", 1], [2.5, 1]])
    assert rows_of(read(content, label="y", categorical=["code"])) == [
        ["7", 0],
        ["007", 1],
        ["2.5", 1],
    ]


def test_a_sheet_has_its_own_numbers_whatever_the_decimal_mark_of_its_text(read):
    content = workbook([["a", "y"], [1.234, 0], ["1,5", 1]])
    assert rows_of(read(content, label="y", decimal=",")) == [[1.234, 0], [1.5, 1]]
    with pytest.raises(FormatError, match="--decimal"):
        read(content, label="y")


def test_a_cell_that_is_merged_downwards_counts_in_each_row(read):
    rows = [HEADER, ["car", 1, "ok"], [None, 2, "bad"], [None, 3, "ok"]]
    content = workbook(rows, lambda book: book.active.merge_cells("A2:A3"))
    assert [row[0] for row in rows_of(read(content, label="y"))] == ["car", "car", None]


def test_one_of_several_tables_must_be_named(read):
    content = workbook([HEADER, *ROWS], add_sheet("Test", [["a", "y"], [5, 1]]))
    with pytest.raises(InputError, match=r"\['Test', 'Sheet'\].*--sheet"):
        read(content, label="y")
    assert rows_of(read(content, label="y", sheet="test")) == [[5, 1]]
    with pytest.raises(InputError, match="--sheet names 'Tset'"):
        read(content, label="y", sheet="Tset")


@pytest.mark.parametrize(
    ("cell", "message"), [("=1+1", "formulas"), (datetime.date(2024, 1, 5), "is a date")]
)
def test_a_column_of_dates_or_of_formulas_without_values_is_refused(cell, message, read):
    with pytest.raises(FormatError, match=message):
        read(workbook([["a", "b", "y"], [cell, 1, 0], [cell, 2, 1]]), label="y")


def test_parquet_keeps_single_precision_and_long_labels(read):
    a, y = np.float32([0.1, 0.2]), [2**53 + 1, 2**53]
    data = read(parquet(a=a, y=y), label="y")
    assert (data.values.dtype, data.values[:, 0].tolist()) == (np.float32, a.tolist())
    assert data.y.tolist() == y


def test_parquet_takes_truth_values_and_whole_numbers_with_gaps(read):
    a, b = pd.array([True, None, False]), pd.array([None, 5, 6])
    found = rows_of(read(parquet(a=a, b=b, y=[0, 1, 1]), label="y"))
    assert found == [[1, None, 0], [None, 5, 1], [0, 6, 1]]


def test_sparse_arff_rows_take_the_first_level_and_zero(read):
    header = ARFF.partition("@data")[0]
    found = rows_of(read(header + "@data\n{1 2.5}\n{0 'café, bar', 2 bad}\n", label="y"))
    assert found == [["NA", 2.5, "ok"], ["café, bar", 0, "bad"]]
