"""The report's figures, against ones worked out by hand or by the model itself."""

import pickle
import shlex
import tracemalloc

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from typer.testing import CliRunner

import rerm
from rerm.cli.main import app
from tests.release.test_promises import RELEASE
from tests.report_page import Page
from tests.tables import loans

# Under 3a − b the margins are 6, 2.5, 1.5, −1, 4 and 0.5. BOX lowers each by 2.
X = pd.DataFrame({"a": [2, 1, 0.5, 0, -1, 0], "b": [0, 0.5, 0, 1, 1, 0.5]}, index=list("uvwxyz"))
Y = ["ok"] * 4 + ["bad"] * 2
MODEL, BOX = rerm.LinearModel([3, -1], 0, ["bad", "ok"]), rerm.Ball(0.5, np.inf)
FLIPPED, MISCLASSIFIED = "attacked: flipped by a change", "attacked: misclassified"


@pytest.fixture
def report(tmp_path):
    return lambda *job, **options: Page.of(rerm.certify_model(*job, **options), tmp_path)


def corner(c, x):
    return x - 0.5 * np.sign(c)


def test_the_figures_are_those_worked_out_by_hand(report):
    page = report(MODEL, X, Y, BOX)
    assert "Proven robust: 3 of 6 rows (50.0%)" in page.text("summary")
    assert page.counts() == {"proven robust": "3", "unknown": "0", FLIPPED: "2", MISCLASSIFIED: "1"}
    assert {label: [*row.values()] for label, row in page.table("by-class").items()} == {
        "“bad”": ["2", "1", "0", "1", "0", "50.0%"],
        "“ok”": ["4", "2", "0", "1", "1", "50.0%"],
    }
    assert {name: [*row.values()] for name, row in page.table("usage").items()} == {
        "“a”": ["2 (100.0%)", "1 raised, 1 lowered", "75.0%"],
        "“b”": ["2 (100.0%)", "1 raised, 1 lowered", "25.0%"],
    }
    assert page.misses("robust")[0] == (
        "row 1, index “v”",
        "2.5 unchanged0.5 at worst",
        ["“a”: 1 → 0.5", "“b”: 0.5 → 1"],
    )
    assert [name[:5] for name, _, _ in page.misses("robust")] == ["row 1", "row 4", "row 0"]
    assert [name[:5] for name, _, _ in page.misses("flipped")] == ["row 2", "row 5"]


def test_the_histogram_counts_each_margin_in_its_bin(report):
    rows = np.random.default_rng(0).normal(size=(500, 2))
    rows[0], rows[1] = (1e6, 0), (-1e9, 0)
    page, margins = report(([3, -1], 0), rows, [1] * 500, BOX), rows @ [3, -1] - 2
    (_, first, below), *inner, (last, _, above) = page.bins()
    assert [count for *_, count in inner] == [
        ((low < margins) & (margins <= high)).sum() for low, high, _ in inner
    ]
    assert len(inner) > 8
    assert (below, above) == ((margins <= first).sum(), (margins > last).sum())
    assert "beyond the axis, as far as -3e+09" in page.text("margins")


@pytest.mark.parametrize("size", [1e-300, 1e-200, 1, 1e307])
def test_margins_of_any_size_are_drawn_on_their_own_side(report, size):
    page = report(([size], 0), [[-4], [0], [4]], [1, 1, 1], rerm.Ball(0, 2))
    assert sum(count for _, high, count in page.bins() if high <= 0) == 2
    assert all(low >= 0 or high <= 0 for low, high, _ in page.bins())


def test_unchecked_rows_are_never_counted_as_proven(report):
    page = report(MODEL, X, Y, rerm.ByClass({"ok": rerm.SupportSet(corner), "bad": BOX}))
    assert "Proven robust: 1 of 6" in page.text("summary")
    assert "leaves out 2 rows found robust with no checkable proof" in page.text("summary")
    assert page.counts()["robust but unchecked"] == "2"
    assert page.table("by-class")["“ok”"]["proven"] == "0.0%"
    assert page.text("robust").count("unchecked") == 2


def test_rows_that_cannot_move_are_pointed_out_and_are_no_near_misses(report):
    page = report(MODEL, X, Y, rerm.ByClass({"ok": BOX}))
    assert "“bad” cannot move, and make up 2 of those proven" in page.text("summary")
    assert "2 of 4 (50.0%)" in page.text("summary")
    assert [name[:5] for name, _, _ in page.misses("robust")] == ["row 1", "row 0"]


def test_with_every_row_unknown_it_gives_the_reason_and_draws_nothing(report):
    single = rerm.LinearModel(np.float32([1, 1]), np.float32(0))
    page = report(single, [[1, 1]] * 3, [1] * 3, rerm.Ball(1 - 1e-9, np.inf))
    [(reason, count)] = page.table("reasons").items()
    assert "float32" in reason
    assert count == {"rows": "3"}
    assert page.bins() == page.misses("robust") == page.misses("flipped") == []
    assert "No attack was found" in page.text("features")


def test_infinite_and_loose_bounds_are_shown_as_ranges(report):
    page = report(MODEL, X, Y, rerm.Frozen("a"))
    assert "For 6 rows, no lower bound is known" in page.text("margins")
    assert all("-∞ to " in margins for _, margins, _ in page.misses("flipped"))

    disc = rerm.MembershipSet(lambda x, z: np.linalg.norm(z - x) <= 0.1, 0.05, 0.2)
    page = report(MODEL, X[:1], Y[:1], disc, tight=False)
    assert "For 1 row, only a range is known" in page.text("margins")
    lower, upper = page.misses("robust")[0][1].split("unchanged")[1].split()[:3:2]
    assert float(lower) < 6 - 0.1 * np.sqrt(10) < float(upper)
    assert "only a range" not in report(MODEL, X, Y, BOX).html


def test_a_million_rows_give_a_small_page_that_rounds_to_neither_all_nor_none(report):
    rows = np.full((1_000_000, 1), 2.0)
    rows[7] = 0.25
    page = report(([1], 0), rows, np.ones(len(rows)), BOX)
    assert "999,999 of 1,000,000 rows (99.9%)" in page.text("summary")
    assert page.table("overall")[FLIPPED] == {"rows": "1", "share": "<0.1%"}
    assert page.misses("flipped")[0][::2] == ("row 7", ["feature 0: 0.25 → -0.25"])
    assert len(page.html) < 30_000


def test_wide_sparse_rows_are_sampled_in_bounded_memory(tmp_path):
    rows, weights = sparse.eye_array(400, 100_000, format="csr"), np.full(100_000, 0.5)
    weights[77_777] = 1000
    found = rerm.certify_model((weights, 0), rows, np.ones(400), rerm.Ball(0.01, np.inf))
    tracemalloc.start()
    page = Page.of(found, tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 400 * 100_000 * 8  # the attacks alone, if they were all built
    assert "a random sample of" in page.text("features")
    name, row = next(iter(page.table("usage").items()))
    assert (name, row["share of the effect"]) == ("feature 77777", f"{1000 / weights.sum():.1%}")
    assert page.misses("flipped")[0][2][-1] == "and 99,995 other features"
    assert len(page.html) < 40_000


def test_many_classes_list_the_weakest_and_add_up_the_rest(report):
    rows = np.diag(np.where(np.arange(50) == 44, 0.5, 2))
    page = report((np.eye(50), 0), rows, np.arange(50), BOX)
    table = page.table("by-class")
    assert next(iter(table)) == "44"
    assert table["the other 20"]["proven robust"] == "20"
    assert sum(int(row["rows"]) for row in table.values()) == 50


def test_a_table_s_changes_are_ones_that_do_to_the_pipeline_what_the_page_says(tmp_path):
    (rows, _), model = loans.loans(), loans.scorecard()
    rows = loans.with_unknown_level(rows)
    found = rerm.certify_model(model, rows, y := model.predict(rows), loans.small_moves())
    page = Page.of(found, tmp_path)
    switches = found.changes().query("feature == 'purpose'")["after"].value_counts()
    expected = f"{switches.iloc[0]} switched to “{switches.index[0]}”"
    assert page.table("usage")["“purpose”"]["how"] == expected
    misses = page.misses("robust") + page.misses("flipped")
    assert len(misses) == 10
    for name, margins, changes in misses:
        row = rows.iloc[[at := int(name.split()[1].rstrip(","))]]
        points = [row]
        for change in (change for change in changes if change != "no change"):
            column, before, _, after = (word.strip("“”:") for word in change.split())
            assert before == str(row[column].item())
            points.append(points[-1].assign(**{column: int(after) if after.isdigit() else after}))
        expected = loans.margins(model, pd.concat(points), y[at])
        stated = margins.replace("unchanged", "").split()[:2]
        assert [*map(float, stated)] == pytest.approx(expected[[0, -1]], rel=1e-3)
        assert (np.diff(expected, 2) >= -1e-9).all()  # the most effective come first


def test_a_model_that_votes_is_judged_by_its_vote_and_its_duels(report):
    random = np.random.default_rng(0)
    rows, y = random.normal(size=(120, 3)), np.arange(120) % 5
    model = SVC(kernel="linear", decision_function_shape="ovo").fit(rows, y)
    duels = np.zeros((120, 5, 5))
    duels[:, *np.triu_indices(5, 1)] = model.decision_function(rows)
    leads = (duels - duels.transpose(0, 2, 1) + np.diag([np.inf] * 5))[np.arange(120), y].min(1)
    is_right = model.predict(rows) == y
    assert (is_right & (leads < 0)).any()
    page = report(model, rows, y, rerm.Ball(0.1, 2))
    assert int(page.counts()[MISCLASSIFIED]) == (~is_right).sum()
    assert "wins the vote" in page.text("margins")
    assert page.misses("flipped")
    for name, margins, _ in page.misses("robust") + page.misses("flipped"):
        assert float(margins.split()[0]) == pytest.approx(leads[int(name.split()[1])], rel=1e-3)


def test_a_model_of_documents_names_its_words(report):
    texts, y = ["good film", "bad film", "good good", "bad plot"], [1, 0, 1, 0]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, y)
    page = report(model, texts, y, rerm.Ball(3, 1) & rerm.Only("bad"))
    assert "counts of a document's terms" in page.text("assumptions")
    assert list(page.table("usage")) == ["“bad”"]


def test_users_text_stays_text_and_nothing_is_loaded(report):
    names = ["<script>alert(1)</script>\u202e\x00", "x” and “{{7*7}} &amp; ]]>"]
    labels = ["</style><img src=x>", '" onload="\n']

    def hostile(c, x):
        """</q><iframe>\u2066"""
        return corner(c, x)  # </pre><iframe>

    rows = X.set_axis(names, axis=1).set_axis([f"</td><a href='//{k}'>" for k in range(6)])
    y, model = [labels[label == "ok"] for label in Y], rerm.LinearModel([3, -1], 0, labels)
    threat = rerm.ByClass({labels[0]: BOX & rerm.Only(names), labels[1]: rerm.SupportSet(hostile)})
    page = report(model, rows, y, threat)
    assert not {"script", "img", "iframe", "a", "link"} & {e.tag for e in page.root.iter()}
    assert not {"src", "href", "onload"} & {key for e in page.root.iter() for key in e.attrib}
    assert "url(" not in page.html
    assert page.html.replace("\n", "").isprintable()
    assert list(page.table("usage")) == [
        r"“<script>alert(1)</script>\u202e\x00”",
        r"“x\u201d and \u201c{{7*7}} &amp; ]]>”",
    ]
    assert list(page.table("by-class")) == ["“</style><img src=x>”", r'“" onload="\n”']
    assert r"</q><iframe>\u2066" in page.text("threat")
    assert "</td><a href='//1'>" in [name.text for name in page.part("robust").iter("bdi")]


def body(page):
    return [page.text(part) for part in ("assumptions", "verdicts", "features", "nearest")]


def test_dask_and_a_pickle_give_the_same_page(report, tmp_path):
    expected, blocks = body(report(MODEL, X.to_numpy(), Y, BOX)), da.from_array(X.to_numpy(), 2)
    found = rerm.certify_model(MODEL, blocks, Y, BOX)
    assert body(Page.of(found, tmp_path)) == expected
    assert body(Page.of(pickle.loads(pickle.dumps(found)), tmp_path)) == expected

    found = rerm.certify_model(loans.scorecard(), *loans.loans(), loans.small_moves())
    copy = pickle.loads(pickle.dumps(found))
    assert body(Page.of(copy, tmp_path)) == body(Page.of(found, tmp_path))


def test_the_certificates_that_the_release_pickled_have_reports(tmp_path):
    objects = joblib.load(RELEASE / "objects.joblib")
    for found in (value for name, value in objects.items() if name.startswith("certificate")):
        page = Page.of(found, tmp_path)
        assert int(page.counts()["proven robust"]) == (found.robust & found.checked).sum()
        assert int(page.counts()[MISCLASSIFIED]) == round(12 * (1 - found.clean_accuracy))
    page = Page.of(objects["certificate: ball"], tmp_path)
    assert "only the name of its threat: “Ball(0.3, 2)”" in page.text("threat")


def test_a_separator_s_certificate_has_a_report(tmp_path):
    found = rerm.find_separator([[0, 0], [3, 3]], ["no", "yes"], BOX).certificate
    page = Page.of(found, tmp_path)
    assert "2 of 2 rows (100.0%)" in page.text("summary")
    assert "at most 0.5" in page.text("threat")


def budgeted(z, x, budget):
    return [z - x <= budget, x - z <= budget]


@pytest.mark.parametrize(
    ("threat", "row_data"), [(rerm.SupportSet(corner), None), (budgeted, {"budget": [0.5] * 6})]
)
def test_the_steps_for_rechecking_work(threat, row_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    found = rerm.certify_model(MODEL, X, Y, threat, row_data=row_data)
    save, command, compare = Page.of(found, tmp_path).commands()
    exec(save, {"certificate": found})
    assert CliRunner().invoke(app, shlex.split(command)[1:]).exit_code == 0
    job = {"model": MODEL, "X": X, "y": Y, "threat": threat, "row_data": row_data}
    exec(compare, dict(job))
    assert capsys.readouterr().out.startswith("The certificate is valid")
    exec(compare, job | {"X": X + 1})
    assert capsys.readouterr().out.startswith("The certificate is not valid")


def test_a_failure_leaves_the_old_file_as_it_was(tmp_path, monkeypatch):
    found = rerm.certify_model(MODEL, X, Y, BOX)
    with pytest.raises(rerm.InputError, match="Cannot write"):
        found.report(tmp_path / "missing" / "report.html")
    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr("rerm.certify.report.margin_section", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        found.report(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
