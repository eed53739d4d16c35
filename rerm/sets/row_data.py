"""Handing the entries of `row_data` to the functions that have parameters of those names."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from rerm.data.features import Features, suggestion
from rerm.data.layout import RowDatum
from rerm.errors import DeclarationError
from rerm.sets.base import PerturbationSet

_BY_NAME = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
_BY_POSITION = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


def row_arguments(threat: PerturbationSet, x: Any, features: Features) -> dict[str, Any]:
    """Return the keyword arguments of a set's function, out of all the features of one row."""
    if not (entries := _entries(features)):
        return {}
    return {
        name: x[entry.start : entry.start + entry.shape[0]] if entry.shape else x[entry.start]
        for name in extra_parameters(threat)
        if (entry := entries.get(name)) is not None
    }


def require_row_data(parts: Iterable[PerturbationSet], features: Features) -> None:
    """Refuse an entry that no function takes, and a required parameter that has no entry."""
    entries, wanted = _entries(features), [(part, extra_parameters(part)) for part in parts]
    taken = list(dict.fromkeys(name for _, parameters in wanted for name in parameters))
    for name in (name for name in entries if name not in taken):
        remedy = f"Take it as in `def threat(z, x, {name})`, or leave it out."
        raise DeclarationError(
            f"row_data has {name!r}, but no function in the threat has a parameter of that name. "
            + (suggestion(name, taken) if taken else remedy)
        )
    for part, parameters in wanted:
        for name in (name for name, needed in parameters.items() if needed and name not in entries):
            raise DeclarationError(
                f"{part!r} has a parameter {name!r} with no value. Pass one for each row, as in "
                f"row_data={{{name!r}: values}}, or one for all rows with functools.partial."
            )


def _entries(features: Features) -> Mapping[str, RowDatum]:
    return {} if features.layout is None else features.layout.row_data


def extra_parameters(threat: PerturbationSet) -> dict[str, bool]:
    """Return the parameters that follow the usual ones, and whether each is required."""
    if (called := threat._function()) is None:
        return {}
    own = _beyond(*called, follow_wrapped=False)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in own):
        return {p.name: p.default is p.empty for p in own if p.kind in _BY_NAME}
    # A decorator passes its keywords on, but may supply the required ones itself.
    inner = {p.name: False for p in _beyond(*called, follow_wrapped=True) if p.kind in _BY_NAME}
    return inner | {p.name: p.default is p.empty for p in own if p.kind in _BY_NAME}


def _beyond(
    function: Callable[..., Any], usual: int, *, follow_wrapped: bool
) -> list[inspect.Parameter]:
    with suppress(TypeError, ValueError):  # a built-in function may have no signature
        every = inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values()
        return [p for at, p in enumerate(every) if at >= usual or p.kind not in _BY_POSITION]
    return []
