"""The README's code runs, what the manual names exists, and the site's build does its job.

The build itself runs the manual's code and checks its links.
"""

import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rerm
from tests.figures import without_windows

ROOT = Path(__file__).parent.parent
README, PAGES = ROOT / "README.md", sorted((ROOT / "docs").rglob("*.md"))


def found_in(page, pattern):
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def test_the_readmes_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = found_in(README, r"^```python\n(.*?)^```")
    assert blocks
    with without_windows():
        exec(compile("\n".join(blocks), README, "exec"), {"__name__": "__main__"})


def test_the_readmes_links_lead_to_files_and_to_every_page():
    targets = {ROOT / target for target in found_in(README, r"\]\(([\w./-]+)[#)]")}
    assert [target for target in targets if not target.exists()] == []
    assert set(PAGES) <= targets


def test_named_objects_and_paths_exist():
    texts = [README, *PAGES, *ROOT.glob("examples/*/*.py")]
    objects = {name for text in texts for name in found_in(text, r"`(rerm(?:\.\w+)+)[`(]")}
    folders = "rerm|tests|docs|examples|benchmarks"
    paths = {path for text in texts for path in found_in(text, rf"`((?:{folders})/[\w./-]*)`")}
    assert objects
    assert paths
    for name in objects:
        pkgutil.resolve_name(name)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_reference_lists_every_public_name():
    public = {
        f"{name}.{item}" for name in ("datasets", "plots") for item in getattr(rerm, name).__all__
    }
    listed = found_in(ROOT / "docs" / "reference" / "api.md", r"::: rerm\.(\S+)")
    assert set(listed) == {*rerm.__all__, *public}


LESSON = r"""# %% [markdown]
# # A lesson
#
# We compute $x^2$, as [the first page](../index.md) says.

# %%
import matplotlib.pyplot as plt
x = 12
open("left-behind", "w").close()

# %% tags=["solution"]
print(x**2)
plt.plot([0, x])
"""
FAULTS = {
    "exception": "```python\nprint(x)\n```",  # x belongs to another page
    "warning": "```python\nimport warnings\nwarnings.warn('careful')\n```",
    "formula": r"$\nosuchcommand$",
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """A strict build of a few small pages, with the manual's own settings."""
    folder = tmp_path_factory.mktemp("manual")
    settings = {
        "INHERIT": str(ROOT / "mkdocs.yml"),
        "hooks": [str(ROOT / hook) for hook in found_in(ROOT / "mkdocs.yml", r"- (docs/\S+)$")],
        "nav": ["index.md", "course/lesson.md", *(f"{name}.md" for name in FAULTS)],
    }
    files = {f"docs/{name}.md": text for name, text in FAULTS.items()} | {
        "docs/index.md": "```py\nraise SystemExit\n```",
        "docs/manual.css": "",
        "examples/course/lesson.py": LESSON,
        "mkdocs.yml": json.dumps(settings),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict"]
    return folder / "site", subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_an_exception_a_warning_and_a_bad_formula_each_fail_the_build(build):
    _, run = build
    assert run.returncode != 0
    assert sorted(re.findall(r"WARNING .*? (\w+)\.md", run.stderr)) == sorted(FAULTS)


def test_a_script_becomes_a_page_with_its_output_and_a_notebook(build):
    site, _ = build
    page = site / "course" / "lesson.html"
    [solution] = found_in(page, r"<details.*?</details>")
    [picture] = re.findall(r'<img class="picture" src="(.*?)"', solution)
    assert "144" in solution
    assert (page.parent / picture).read_bytes().startswith(b"\x89PNG")
    assert found_in(page, "<math>.*?</math>") == ["<math><msup><mi>x</mi><mn>2</mn></msup></math>"]
    assert not (site.parent / "left-behind").exists()

    assert page.with_suffix(".py").read_text("utf-8") == LESSON
    text, *code = json.loads(page.with_suffix(".ipynb").read_text("utf-8"))["cells"]
    assert text["source"][-1] == "We compute $x^2$, as the first page says."
    assert [cell["cell_type"] for cell in code] == ["code", "code"]


def test_pages_load_only_files_of_the_site(build):
    site, _ = build
    page = site / "course" / "lesson.html"
    loaded = found_in(page, r'<(?:script|link|img)\b[^>]*\b(?:src|href)="(.*?)"')
    assert "../assets/search-worker.js" in loaded
    assert [name for name in loaded if not (page.parent / name).exists()] == []
