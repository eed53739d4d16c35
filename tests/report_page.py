"""A report, read back by a strict parser, which any markup in users' text would upset."""

from pathlib import Path
from xml.etree import ElementTree


def text_of(element):
    return " ".join("".join(element.itertext()).split())


class Page:
    def __init__(self, path):
        self.html = Path(path).read_text("utf-8")
        self.root = ElementTree.fromstring(self.html)

    @classmethod
    def of(cls, certificate, folder):
        certificate.report(folder / "report.html")
        return cls(folder / "report.html")

    def part(self, name):
        return self.root.find(f".//*[@id='{name}']")

    def text(self, name):
        return text_of(self.part(name))

    def table(self, name):
        """Return the cells by the first of their row, and then by their column."""
        header, *rows = ([*map(text_of, row)] for row in self.part(name).iter("tr"))
        return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}

    def counts(self):
        return {name: row["rows"] for name, row in self.table("overall").items()}

    def misses(self, side):
        """Return the name, the margins and the changes of each nearest miss."""
        return [
            (text_of(row[0][0]), text_of(row[1]), [*map(text_of, row[2].iter("li"))])
            for row in self.part(side).iterfind(".//tbody/tr")
        ]

    def bins(self):
        """Return the ends and the count of each bar of the histogram."""
        titles = (
            title.text.replace(",", "").split() for title in self.part("margins").iter("title")
        )
        return [(float(t[0]), float(t[2].rstrip(":")), int(t[3])) for t in titles]

    def commands(self):
        return ["".join(pre.itertext()).strip() for pre in self.part("recheck").iter("pre")]
