"""Flags in nested dataclasses, so that commands can share groups of them. Typer has no groups."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def parameters_of(group: Any) -> Iterator[inspect.Parameter]:
    """Yield a parameter for each flag of a group, and of the groups within it."""
    for parameter in inspect.signature(group).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from parameters_of(parameter.annotation)
        else:
            yield parameter


def fill(group: Any, values: Mapping[str, Any]) -> Any:
    """Build a group from the values that Typer parsed."""
    return group(
        **{
            field.name: fill(field.type, values) if is_dataclass(field.type) else values[field.name]
            for field in fields(group)
        }
    )


def given(group: Any) -> dict[str, Any]:
    """Return the fields that the user set, so that the library's defaults stay the only ones."""
    values = ((field, getattr(group, field.name)) for field in fields(group))
    return {field.name: value for field, value in values if value is not field.default}
