"""The Python in the README and the manual runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda page: page.name)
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
