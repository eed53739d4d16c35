"""The HTML tables, read back with a parser."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd

import rerm

X, y = np.array([[1.0, 1.0], [3.0, 4.0], [5.0, 1.0]]), np.array([-1, 1, 1])
MODEL = ([1.0, 1.0], -4.5)  # the rows' margins are 2.5, 2.5 and 1.5


def parsed(result):
    return ElementTree.fromstring(f"<body>{result._repr_html_()}</body>")


def cells(table):
    return [[cell.text or "" for cell in row] for row in table.iter("tr")]


def test_a_certificate_counts_its_verdicts():
    [table] = parsed(rerm.certify_model(MODEL, X, y, rerm.Ball(1, np.inf)))
    assert cells(table) == [
        ["verdict", "rows", "share"],
        ["robust", "2", "66.7%"],
        ["attacked", "1", "33.3%"],
        ["unknown", "0", "0.0%"],
    ]


def test_unchecked_verdicts_and_reasons_show():
    box = rerm.SupportSet(lambda c, x: x - 0.1 * np.sign(c))
    status, _, verdicts = parsed(rerm.find_separator(X, y, box))
    assert cells(status)[1][0] == "separated, by unchecked verdicts"
    assert [row[-1] for row in cells(verdicts)] == ["of them unchecked", "3", "", ""]

    single = rerm.LinearModel(np.float32([1, 1]), np.float32(-4.5))
    [table] = parsed(rerm.certify_model(single, X, y, rerm.Ball(0.75 - 1e-9, np.inf)))
    assert "float32" in cells(table)[3][-1]


def test_claims_count_the_rows_without_one():
    claims = rerm.verify_claims(MODEL, X, y, rerm.Ball(1, np.inf), robust=[True, False, True])
    counts = {row[0]: row[1] for row in cells(parsed(claims))[1:]}
    assert counts == {"confirmed": "1", "refuted": "1", "unknown": "0", "no claim": "1"}


def test_users_text_stays_text():
    names, labels = ["<script>alert(1)</script>", "a & $b$"], ["a", "b</caption>", "b</caption>"]
    page = parsed(rerm.find_separator(pd.DataFrame(X, columns=names), labels, rerm.Ball(0.1, 2)))
    assert not list(page.iter("script"))
    assert [row[0] for row in cells(page[1])[1:3]] == names
    assert page[1].find("caption").text.endswith("class b</caption>")
    assert all("mathjax_ignore" in table.get("class") for table in page)


def test_a_long_witness_shows_its_heaviest_points_and_says_so():
    rows = np.random.default_rng(0).normal(size=(80, 12))
    solution = rerm.find_separator(rows, np.arange(80) % 2, rerm.Ball(0.1, 2))
    _, table = parsed(solution)
    weights = sorted(solution.witness.weights, reverse=True)
    assert f"the 8 heaviest of {len(weights)} points" in table.find("caption").text
    assert np.allclose([float(row[1]) for row in cells(table)[1:]], weights[:8], rtol=1e-3)
    assert cells(parsed(solution.witness)) == cells(table)
