"""A table as people save it gives the rows of a clean one, or a message that finds the fault."""

import gzip
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rerm import LinearModel
from rerm.errors import FormatError, InputError
from rerm.formats.data import text as text_module
from rerm.formats.data.dataset import ReadOptions
from rerm.formats.data.loading import read_data

CLEAN = "age,income,status\n31,12000.5,ok\n45,-0.25,bad\n22,800,ok\n"
ROWS, LABELS = [[31, 12000.5], [45, -0.25], [22, 800]], ["ok", "bad", "ok"]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]

SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned by spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("12000", "12.000"),
    "thousands spaces": GERMAN.replace("12000", "12\u00a0000"),
    "thousands commas": CLEAN.replace("12000.5", '"12,000.5"'),
    "quoted decimal commas": CLEAN.replace("12000.5", '"12000,5"').replace("-0.25", '"-0,25"'),
    "exponents": CLEAN.replace("12000.5", "1.20005E+04"),
    "typographic minus": CLEAN.replace("-", "−"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    "blank rows": "\n\n" + CLEAN.replace("bad\n", "bad\n  \n,,\n") + ",,\n",
    "title": "Loans of 2024\n\n" + CLEAN,
    "padded title": "Loans,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-05\nRows,3\n" + CLEAN,
    "excel's separator line": "sep=;\n" + GERMAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "age,income,status\n" + BODY.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "pandas index": ",age,income,status\n0,31,12000.5,ok\n1,45,-0.25,bad\n2,22,800,ok\n",
    "text id": "Loan ID,age,income,status\nA7,31,12000.5,ok\nB2,45,-0.25,bad\nC1,22,800,ok\n",
    "label in another case": CLEAN.replace("status", " Status "),
    "colour codes": CLEAN.replace("bad", "\x1b[31mbad\x1b[0m"),
}

REFUSED = {
    "text": (CLEAN.replace("800", "about 800"), r"line 4, column 'income': 'about 800' is not"),
    "overflow": (CLEAN.replace("800", "1e999"), r"line 4, column 'income': inf is not a finite"),
    "underscore": (CLEAN.replace("800", "2024_01"), r"line 4, column 'income': '2024_01'"),
    "superscript": (CLEAN.replace("800", "10²"), r"line 4, column 'income': '10²'"),
    "no label": (CLEAN.replace("bad", ""), r"line 3, column 'status': the label is missing"),
    "short row": (CLEAN.replace("45,", ""), r"line 3: it has 2 cells, but the other rows have 3"),
    "long row": (CLEAN.replace("800", "1,800"), r"line 4: it has 4 cells"),
    "cut short": (CLEAN[:-5], r"line 4: it has 2 cells.*cut short"),
    "open quote": (CLEAN.replace("bad", '"bad'), r"line 3: .*quotation mark"),
    "rows inside quotes": (
        CLEAN.replace("bad", '"bad') + '7,8,ok"\n',
        r"line 3, column 'status': a quoted cell runs on",
    ),
    "two decimal marks": (GERMAN.replace("-0,25", "-0.25"), r"line 3, column 'income'.*same mark"),
    "thousands or not": (CLEAN.replace("800", '"1,800"'), r"line 4.*1800 with --decimal \."),
    "units": (CLEAN.replace("status\n", "status\nyears,EUR,-\n"), r"line 2, column 'age'.*units"),
    "short header": ("age,status\n" + BODY, r"line 1: it has 2 cells.*--skip-lines 1"),
    "same name twice": (CLEAN.replace("income", "age"), r"2 columns named 'age'"),
    "code page": (CLEAN.replace("bad", "böse").encode("cp1252"), r"line 3: .*--encoding"),
    "truncated gzip": (gzip.compress(CLEAN.encode(), mtime=0)[:-6], r"truncated or damaged gzip"),
    "parquet": (b"PAR1\x15\x04", r"cannot be read as a Parquet file"),
    "header only": ("age,income,status\n", r"no rows below it"),
    "empty": ("", r"has no rows"),
}


@pytest.mark.parametrize("name", SAME)
def test_gives_the_same_rows_as_a_clean_file(name, read):
    data = read(SAME[name], label="status")
    assert_array_equal(data.values, ROWS)
    assert (data.names, data.y.tolist()) == (("age", "income"), LABELS)


@pytest.mark.parametrize("name", REFUSED)
def test_a_fault_is_located(name, read):
    content, message = REFUSED[name]
    with pytest.raises(FormatError, match=message):
        read(content, label="status")


@pytest.mark.parametrize(
    ("cell", "message"), [("", "the cell is empty"), ("NaN", "'NaN'"), ("1e999", "'1e999' is not")]
)
def test_a_linear_model_needs_a_number_in_every_cell(cell, message, read):
    with pytest.raises(FormatError, match=f"line 4, column 'income': {message}"):
        read(CLEAN.replace("800", cell), LinearModel([1, 1], 0, ["bad", "ok"]), label="status")


def test_lines_count_titles_blank_rows_and_cells_of_several_lines(read):
    content = 'Loans\n\nage,note,status\n31,"two\nlines",ok\n\n45,,bad\n22,,ok\n'
    data = read(content, label="status", ignore=("note",))
    assert data.origin.lines.tolist() == [4, 7, 8]
    assert "line 3" in data.notes[0]


@pytest.mark.parametrize("label", ["last", "-1", "2"])
@pytest.mark.parametrize("content", [BODY, GERMAN.partition("\n")[2], BODY.replace("\n", ",\n")])
def test_a_file_without_a_header_keeps_its_first_row(content, label, read):
    data = read(content, label=label)
    assert_array_equal(data.values, ROWS)
    assert (data.names, data.y.tolist()) == (None, LABELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("?,NA,ok\n" + BODY, r"line 1 could be a header or a row"),
        ("31,lots,ok\n" + BODY, r"line 1 could be a header or a row"),
        ("12kg,ok\n3,bad\n4,ok\n", r"line 1 could be a header or a row"),
        ("31,ok\n" + BODY, r"line 1: it has 2 cells"),
        ("0,1,2\n5,6,0\n7,8,1\n", r"line 1 could be a header or a row"),
        ("400,410,class\n" + BODY * 2, r"line 1 could be a header or a row"),
    ],
)
def test_a_doubtful_first_line_is_neither_dropped_nor_taken_for_a_row(content, message, read):
    with pytest.raises(FormatError, match=message):
        read(content, label="last")


def test_a_class_given_as_the_label_does_not_make_a_header_of_the_first_row(read):
    with pytest.raises(InputError, match="has no column names"):
        read(BODY, label="ok")


def test_options_settle_what_is_doubtful(read):
    numbered = "0,1,2\n5,6,0\n7,8,1\n"
    assert read(numbered, label="last", header=True).y.tolist() == [0, 1]
    assert read(numbered, label="last", header=False).y.tolist() == [2, 0, 1]
    assert_array_equal(read("1,2\n" + BODY, label="last", skip_lines=1).values, ROWS)
    assert_array_equal(read(CLEAN.replace(",", ":"), label="last", delimiter=":").values, ROWS)
    sparse_first = "1.5,u,,,\n2.5,v,a,b,c\n3.5,u,a,b,c\n"
    assert len(read(sparse_first, label="1", ignore=("2,3,4",), header=False)) == 3
    latin = CLEAN.replace("bad", "böse").encode("cp1252")
    assert read(latin, label="last", encoding="cp1252").y[1] == "böse"


def test_a_wrong_encoding_flag_garbles_no_label(read):
    content = CLEAN.replace("bad", "нет")
    assert read(content.encode("utf-8-sig"), label="last", encoding="cp1252").y[1] == "нет"
    with pytest.raises(FormatError, match="not a text file"):
        read(content.encode("utf-16-le"), label="last", encoding="cp1252")


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
@pytest.mark.parametrize("delimiter", ";\t")
def test_a_mark_that_may_group_thousands_is_not_guessed(cell, point, comma, delimiter, read):
    content = f"a;y\n12;u\n{cell};v\n".replace(";", delimiter)
    with pytest.raises(FormatError, match=r"line 3, column 'a'.*--decimal"):
        read(content, label="y")
    assert read(content, label="y", decimal=".").values[1, 0] == point
    assert read(content, label="y", decimal=",").values[1, 0] == comma


def test_the_decimal_mark_may_show_only_far_down(read):
    content = "a;y\n" + "1,234;u\n" * 40_000 + "0,5;v\n"
    assert_array_equal(read(content, label="y").values[:, 0], [1.234] * 40_000 + [0.5])


@pytest.mark.parametrize("mark", [".", ","])
@pytest.mark.parametrize("minus", ["-", "−"])
def test_numbers_are_the_nearest_float64(mark, minus, read):
    generator = np.random.default_rng(0)
    digits = ["".join(map(str, generator.integers(10, size=25))) for _ in range(300)]
    texts = [f"-0.{tail}e{generator.integers(300)}" for tail in digits]
    texts += ["9007199254740993.0000000001", "2.2250738585072011e-308", "4.9e-324"]
    cells = [text.replace(".", mark).replace("-0", minus + "0") for text in texts]
    data = read("a;y\n" + "".join(f"{cell};u\n" for cell in cells), label="y")
    assert data.values[:, 0].tolist() == [float(Fraction(text)) for text in texts]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_past_the_limit_is_refused(pack, read, monkeypatch):
    monkeypatch.setattr(text_module, "MOST_TEXT_BYTES", 1000)
    with pytest.raises(FormatError, match="the limit"):
        read(pack((CLEAN + BODY * 100).encode()), label="status")


@pytest.mark.parametrize("name", ["absent.csv", "."])
def test_a_path_that_is_no_file_is_named(name, tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        read_data(tmp_path / name, ReadOptions(label="y"))
