"""Makes a page, and two downloads, of each script in a folder of examples/.

The scripts are in jupytext's percent format. On the page, a run of cells with
`tags=["solution"]` is folded, and so is the code, but not the picture, of a cell with
`tags=["drawing"]`.
"""

import re
import textwrap
from itertools import groupby
from pathlib import Path

import jupytext
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from nbformat import NotebookNode

LINK_WITHIN_SITE = re.compile(r"\[([^\]]+)\]\([\w./-]+\.md(?:#[\w.-]+)?\)")
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def has_tag(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def cell_text(cell: NotebookNode) -> str:
    if cell.cell_type == "markdown":
        return cell.source
    return f"```python{' fold' if has_tag(cell, 'drawing') else ''}\n{cell.source.strip()}\n```"


def page_text(notebook: NotebookNode, stem: str) -> str:
    parts = []
    for is_solution, cells in groupby(notebook.cells, lambda cell: has_tag(cell, "solution")):
        text = "\n\n".join(map(cell_text, cells))
        if is_solution:
            text = '??? success "Solution"\n\n' + textwrap.indent(text, "    ")
        parts.append(text)
    title, body = "\n\n".join(parts).split("\n", 1)
    downloads = (
        f"Download this page as a [script]({stem}.py){{download}} "
        f"or a [notebook]({stem}.ipynb){{download}}.\n{{.downloads}}"
    )
    return f"{title}\n\n{downloads}\n{body}\n"


def notebook_text(notebook: NotebookNode) -> str:
    """The notebook with its solutions collapsed, and without links that only work on the site."""
    notebook.metadata = {"kernelspec": KERNEL}
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = LINK_WITHIN_SITE.sub(r"\1", cell.source)
        if has_tag(cell, "solution"):
            cell.metadata["jupyter"] = {"source_hidden": True}
    return jupytext.writes(notebook, "ipynb")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for script in sorted(Path(config.config_file_path).parent.glob("examples/*/*.py")):
        source = script.read_text("utf-8")
        contents = {
            "md": page_text(jupytext.reads(source, "py:percent"), script.stem),
            "ipynb": notebook_text(jupytext.reads(source, "py:percent")),
            "py": source,
        }
        for suffix, content in contents.items():
            path = f"{script.parent.name}/{script.stem}.{suffix}"
            files.append(File.generated(config, path, content=content))
    return files
