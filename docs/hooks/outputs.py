"""Runs the `python` blocks of each page, and puts what they print and draw under them.

A page's blocks share one namespace and one temporary directory. An exception or a warning fails
the strict build. A `py` block is only shown. A `python fold` block is run with its code folded
away and its output in view. `RUN='course/01*' mkdocs build` runs only the pages that match.
"""

import html
import io
import linecache
import logging
import os
import posixpath
import re
import tempfile
import textwrap
import traceback
import warnings
from contextlib import chdir, redirect_stdout
from fnmatch import fnmatch
from unittest import mock

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

log = logging.getLogger("mkdocs.hooks.outputs")
BLOCK = re.compile(r"^( *)```python( fold)?\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


class PageRun:
    """The namespace of one page's code, and the files of the pictures that it has drawn."""

    def __init__(self, page: File, config: MkDocsConfig) -> None:
        self.page, self.config = page, config
        self.namespace = {"__name__": "__main__"}
        self.pictures: list[File] = []

    def with_output(self, block: re.Match[str]) -> str:
        indent, fold, code = block[1], block[2], textwrap.dedent(block[3])
        source = f"```python\n{code}```"
        if fold:
            source = '??? quote "The code of this picture"\n\n' + textwrap.indent(source, "    ")
        parts = [source]
        if printed := self.run(code, line=block.string.count("\n", 0, block.start()) + 1):
            parts.append(f"````{{.text .output .no-copy}}\n{printed}\n````")
        parts += [self.picture(plt.figure(number)) for number in plt.get_fignums()]
        plt.close("all")
        return textwrap.indent("\n\n".join(parts) + "\n", indent)

    def run(self, code: str, line: int) -> str:
        name = f"{self.page.src_uri}, block at line {line}"
        # Tracebacks and inspect.getsource look here for the code's text.
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, name, "exec"), self.namespace)
        return printed.getvalue().strip("\n")

    def picture(self, figure: Figure) -> str:
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=160, bbox_inches="tight")
        path = f"{self.page.src_uri.removesuffix('.md')}-{len(self.pictures) + 1}.png"
        self.pictures.append(File.generated(self.config, path, content=content.getvalue()))
        name, width = posixpath.basename(path), round(100 * figure.get_figwidth())
        return f'<p><img class="picture" src="{name}" width="{width}" alt="{describe(figure)}"></p>'


def describe(figure: Figure) -> str:
    """The figure's own words, for a reader who cannot see it."""
    words = [figure.get_suptitle()]
    for ax in figure.axes:
        words += [ax.get_title(), ax.get_ylabel(), ax.get_xlabel()]
    distinct = dict.fromkeys(" ".join(text.replace("$", "").split()) for text in words if text)
    return html.escape("A plot: " + "; ".join(distinct))


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    if not fnmatch(page.file.src_uri, os.environ.get("RUN", "*")):
        return markdown.replace("```python fold", "```python")
    run = PageRun(page.file, config)
    plt.switch_backend("agg")
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        plt.rc_context(),
        mock.patch.object(plt, "show"),
        warnings.catch_warnings(action="error"),
    ):
        try:
            markdown = BLOCK.sub(run.with_output, markdown)
        except Exception:
            log.warning("The code of %s failed:\n%s", page.file.src_uri, traceback.format_exc())
            plt.close("all")
    for picture in run.pictures:
        files.append(picture)
    return markdown
