"""Draws the manual's pictures: each is the figure that the code above it in plots.md makes."""

import io
import re
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

HERE = Path(__file__).parent
CODE_AND_PICTURE = r"^```python\n(.*?)^```\s+!\[[^\]]*\]\(figures/([\w.-]+)\)"


def draw(folder: Path) -> None:
    page, names = (HERE.parent / "plots.md").read_text("utf-8"), {}
    for code, name in re.findall(CODE_AND_PICTURE, page, re.DOTALL | re.MULTILINE):
        exec(code, names)
        picture = io.BytesIO()
        plt.savefig(picture, dpi=100, bbox_inches="tight")
        plt.close()
        # A palette makes the file a third of the size.
        small = Image.open(picture).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
        small.save(folder / name, optimize=True)


if __name__ == "__main__":
    plt.switch_backend("agg")
    draw(HERE)
