"""The Python in the README and the manual runs, and what they name exists."""

import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import rerm
from tests.figures import without_windows

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def named_in(page, pattern):
    return set(re.findall(pattern, page.read_text("utf-8")))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_of(page) and page.name != "plots.md"],  # which is drawn below
    ids=lambda page: page.name,
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(code_of(page)), page, "exec"), {"__name__": "__main__"})


def test_links_lead_to_files_and_the_readme_lists_every_page():
    links = {
        page: {
            (page.parent / to).resolve()
            for to in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8"))
        }
        for page in PAGES
    }
    assert [target for targets in links.values() for target in targets if not target.exists()] == []
    assert set(PAGES[1:]) <= links[PAGES[0]]


def test_every_picture_is_small_and_is_drawn_by_the_code_above_it(tmp_path):
    figures = ROOT / "docs" / "figures"
    with without_windows():
        runpy.run_path(str(figures / "draw.py"))["draw"](tmp_path)
    sizes = {picture.name: picture.stat().st_size for picture in figures.glob("*.png")}
    assert {picture.name for picture in tmp_path.iterdir()} == set(sizes)
    assert len(sizes) == len(code_of(ROOT / "docs" / "plots.md"))
    assert max(sizes.values()) < 60_000


@pytest.mark.parametrize("page", ["architecture.md", "paper.md", "index.md"])
def test_named_objects_and_paths_exist(page):
    objects = named_in(ROOT / "docs" / page, r"`(rerm\.[\w.]+)`")
    paths = named_in(ROOT / "docs" / page, r"`([\w./]+(?:\.py|\.md|/))`") - {"site/"}
    assert objects or paths
    for name in objects:
        pkgutil.resolve_name(name)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_manual_lists_every_public_name_and_example():
    public = {
        f"{name}.{item}" for name in ("datasets", "plots") for item in getattr(rerm, name).__all__
    }
    assert named_in(ROOT / "docs" / "reference.md", r"::: rerm\.(\S+)") == {*rerm.__all__, *public}
    examples = {path.name for path in (ROOT / "examples").glob("*.py")}
    assert named_in(ROOT / "docs" / "index.md", r"`examples/(\w+\.py)`") == examples
