"""Makes the API reference show NumPy-style parameters as they were written.

Griffe takes the first of several choices for the default, so `solver` would default to "clarabel".
It also repeats the text of parameters that share a line, and gives them the type of the first.
"""

from itertools import groupby

import griffe


class TrustSignatures(griffe.Extension):
    def on_object(self, *, obj: griffe.Object, **_: object) -> None:
        if not isinstance(obj, griffe.Function | griffe.Class) or obj.docstring is None:
            return
        for section in obj.docstring.parsed:
            if isinstance(section, griffe.DocstringSectionParameters):
                for item in section.value:
                    item.value = None
                    if any(item.annotation is other.annotation for other in obj.parameters):
                        item.annotation = None
                section.value = _joined(section.value)


def _joined(items: list[griffe.DocstringParameter]) -> list[griffe.DocstringParameter]:
    """List once the neighbours that have the same text, and leave out those with none."""
    joined = []
    for _, group in groupby(items, lambda item: item.description or item.name):
        first, *others = group
        first.name = ", ".join(item.name for item in (first, *others))
        if isinstance(first.annotation, griffe.ExprTuple):
            choices = ", ".join(f"`{choice}`" for choice in first.annotation.elements)
            first.annotation, first.description = None, f"One of {choices}. {first.description}"
        if first.annotation and not first.description:  # which would leave a dash by itself
            first.annotation, first.description = None, str(first.annotation)
        if first.description:
            joined.append(first)
    return joined
