"""A case as the command line words it, in which sizes may be names."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tilery._core import Error
from tilery._tools.emulate.definition import Definition
from tilery._tools.emulate.tensors import Case

Sizes = Mapping[str, int]
Pairs = list[tuple[str, str]]

_FACTOR = r"(?:[0-9]{1,18}|[A-Za-z_]\w*)"
_FORMULA = re.compile(rf"-?{_FACTOR}(?:[-+*]{_FACTOR})*")


def _evaluate(text: str, sizes: Sizes) -> str:
    """Works out each item of a list that is a formula of the sizes, such as 2*n+1."""
    items = []
    for item in text.split(","):
        formula = item.replace(" ", "")
        names = set(re.findall(r"[A-Za-z_]\w*", formula))
        if _FORMULA.fullmatch(formula) and names <= sizes.keys():
            terms = re.findall(r"([-+]?)([^-+]+)", formula)
            products = (
                int(f"{sign}1") * math.prod(int(sizes.get(f, f)) for f in term.split("*"))
                for sign, term in terms
            )
            item = str(sum(products))
        items.append(item)
    return ",".join(items)


def _numbers(text: str) -> Any:
    """1.5, true, 1,2,3 or JSON. Anything else stays text, for its reader to refuse."""
    try:
        if text.lstrip().startswith("["):
            return json.loads(text)
        words = {"true": True, "false": False}
        values = [
            words[item]
            if item in words
            else int(item)
            if re.fullmatch(r"-?\d+", item)
            else float(item)
            for item in filter(None, map(str.strip, text.lower().split(",")))
        ]
    except (ValueError, RecursionError):
        return text
    return values if "," in text or not values else values[0]


def _shape(name: str, text: str) -> list[int]:
    lengths = [item.strip() for item in text.split(",") if item.strip()]
    if odd := [item for item in lengths if not re.fullmatch("-?[0-9]{1,18}", item)]:
        raise Error(
            f"emulate: the shape of {name} has {odd[0]!r}, which is neither a whole number nor "
            "a size with a --range"
        )
    return list(map(int, lengths))


@dataclass(frozen=True)
class Request:
    shapes: Pairs
    values: Pairs
    attrs: Pairs
    dtypes: Pairs  # A dtype without a name is the first input's.
    formats: Pairs
    stored: dict[str, Any]  # From --input.
    seed: int
    reference: Callable[..., Any] | None
    tolerance: float | None

    def names_used(self) -> set[str]:
        texts = (text for _, text in self.shapes + self.values + self.attrs)
        return {name for text in texts for name in re.findall(r"[A-Za-z_]\w*", text)}

    def flags(self, definition: Definition, sizes: Sizes) -> dict[str, Pairs]:
        """The flags that depend on the sizes, with numbers in their place."""
        strings = [attr["name"] for attr in definition.attrs if attr["kind"] == "string"]
        return {
            "--shape": [(name, _evaluate(text, sizes)) for name, text in self.shapes],
            "--value": [(name, _evaluate(text, sizes)) for name, text in self.values],
            "--attr": [
                (n, text if n in strings else _evaluate(text, sizes)) for n, text in self.attrs
            ],
        }

    def _stored(self, definition: Definition) -> tuple[dict[str, Any], dict[str, Any]]:
        """The file's inputs and its attributes. The members of a list x are x.0, x.1 and so on."""
        inputs = dict(self.stored)
        names = {attr["name"] for attr in definition.attrs} - {p.name for p in definition.inputs}
        attrs = {name: inputs.pop(name) for name in names if name in inputs}
        for name in (parameter.name for parameter in definition.inputs if parameter.is_list):
            members: list[Any] = []
            while f"{name}.{len(members)}" in inputs:
                members.append(inputs.pop(f"{name}.{len(members)}"))
            inputs |= {name: members} if members else {}
        return inputs, attrs

    def case(self, definition: Definition, sizes: Sizes) -> Case:
        flags = self.flags(definition, sizes)
        inputs, attrs = self._stored(definition)
        lists = [parameter.name for parameter in definition.tensors if parameter.is_list]
        shapes: dict[str, Any] = {}
        for name, text in flags["--shape"]:
            shape = _shape(name, text)
            shapes[name] = [*shapes.get(name, []), shape] if name in lists else shape
        for name, text in flags["--value"]:
            values = _numbers(text)
            values = values if isinstance(values, list) else [values]
            inputs[name] = [*inputs.get(name, []), values] if name in lists else values
        kinds = {attr["name"]: attr["kind"] for attr in definition.attrs}
        attrs |= {
            n: text if kinds.get(n) == "string" else _numbers(text) for n, text in flags["--attr"]
        }
        first = definition.tensors[0].name if definition.tensors else ""
        dtypes = {name or first: dtype for name, dtype in self.dtypes}
        rest = (self.seed, self.reference, self.tolerance, dict(self.formats))
        return Case(inputs, shapes, dtypes, attrs, *rest)
