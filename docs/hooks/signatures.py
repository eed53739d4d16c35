"""Keeps the API reference from guessing what a signature already says.

Griffe takes the first of several choices for the default, so `solver` would default to "clarabel".
It also gives parameters that share a line the default and the type of the first.
"""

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
