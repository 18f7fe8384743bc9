"""A case's attributes, checked against the definition and worded for the runner."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilery._core import Error
from tilery._tools.emulate.definition import Definition

# For an optional attribute that declares no default.
_ZEROS = {"int": 0, "float": 0.0, "bool": False, "string": ""}


def _checked(kind: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if kind.startswith("list_"):
        items = value if isinstance(value, list | tuple) else [value]
        return [_checked(kind.removeprefix("list_"), item) for item in items]
    if kind == "string" and isinstance(value, str):
        return value
    if kind == "float" and isinstance(value, numbers.Real):
        return float(value)
    if kind == "int" and isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
        return int(value)
    if kind == "bool" and isinstance(value, int) and value in (0, 1):
        return bool(value)
    raise ValueError


def complete_attrs(definition: Definition, given: Mapping[str, Any]) -> dict[str, Any]:
    names = [attr["name"] for attr in definition.attrs]
    if unknown := [name for name in given if name not in names]:
        listed = ", ".join(names) or "none"
        raise Error(f"emulate: {definition.name} has no attribute {unknown[0]!r}; it has {listed}")
    complete = {}
    for attr in definition.attrs:
        name, kind = attr["name"], attr["kind"] or "int"
        value = given.get(name, attr["default"])
        if value is None and not attr["is_optional"]:
            raise Error(
                f"emulate: {definition.name} needs the {kind} attribute {name}; give --attr"
            )
        try:
            complete[name] = _checked(kind, _ZEROS.get(kind, []) if value is None else value)
        except (ValueError, OverflowError):
            raise Error(
                f"emulate: the attribute {name} is {value!r}, but its type is {kind}"
            ) from None
    return complete


def unset_attrs(definition: Definition, given: Mapping[str, Any]) -> list[str]:
    """Those that are taken as zero or empty, for want of both a value and a default."""
    return [a["name"] for a in definition.attrs if given.get(a["name"], a["default"]) is None]


def _words(value: Any, is_row: bool = False) -> list[Any]:
    if not isinstance(value, list):
        return [int(value) if isinstance(value, bool) else value]
    return [len(value)] * is_row + [word for item in value for word in _words(item, True)]


def attr_lines(definition: Definition, attrs: dict[str, Any]) -> list[list[Any]]:
    return [
        ["attr", attr["name"], attr["kind"] or "int", *_words(attrs[attr["name"]])]
        for attr in definition.attrs
    ]
