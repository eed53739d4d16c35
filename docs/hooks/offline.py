"""Lets mathematics and search work in pages that are opened from disk, with no network.

Formulas become MathML as the site is built, and the site carries a font for them. Search runs in
a web worker, which a page on disk may not load from a file, so the page gets its source as text.
"""

import html
import json
import logging
import re
from importlib.metadata import distribution
from pathlib import Path

from math_core import LatexError, LatexToMathML
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

log = logging.getLogger("mkdocs.hooks.offline")
FORMULA = re.compile(r'(<(span|div) class="arithmatex">)\\[(\[](.*?)\\[)\]](</\2>)', re.DOTALL)
FONT = "STIXTwoMath-Regular.ttf"  # under the SIL Open Font License
SEARCH_WORKER = "assets/search-worker.js"
START_FROM_TEXT = """\
if (location.protocol === "file:") {
  const source = URL.createObjectURL(new Blob([%s], {type: "text/javascript"}));
  window.Worker = class extends Worker { constructor() { super(source); } };
}
"""


def on_config(config: MkDocsConfig) -> None:
    # Material's offline plugin has just listed a script on another host for this purpose.
    config.extra["polyfills"] = [SEARCH_WORKER]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    [worker] = [file for file in files if Path(file.src_uri).match("workers/search.*.js")]
    script = START_FROM_TEXT % json.dumps(worker.content_string)
    font = distribution("ziamath").locate_file(f"ziamath/fonts/{FONT}").read_bytes()
    files.append(File.generated(config, SEARCH_WORKER, content=script))
    files.append(File.generated(config, f"assets/{FONT}", content=font))
    return files


def on_page_content(content: str, page: Page, **_: object) -> str:
    converter = LatexToMathML()

    def typeset(formula: re.Match[str]) -> str:
        opening, tag, latex, closing = formula.groups()
        try:
            mathml = converter.convert_with_local_state(
                html.unescape(latex), displaystyle=tag == "div"
            )
        except LatexError as error:
            log.warning("A formula in %s cannot be typeset:\n%s", page.file.src_uri, error)
            return formula[0]
        return opening + mathml + closing

    return FORMULA.sub(typeset, content)
