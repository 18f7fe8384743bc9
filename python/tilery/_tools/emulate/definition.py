"""An operator's definition, as its own code states it for one chip."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tilery._core import Error
from tilery._tools.emulate.dtypes import BY_CODE, DType
from tilery._tools.emulate.project import Project, plain_name

_ND = 2
_MAX_COMBINATIONS = 4096


@dataclass(frozen=True)
class Parameter:
    """See cann/runner/host/describe.cpp."""

    name: str
    is_optional: bool
    is_list: bool
    dtypes: list[int]
    formats: list[int]
    combines_freely: bool
    needs_values: bool
    has_computed_shape: bool
    dtype_follows: str
    shape_follows: str
    initial_value: int | None


@dataclass(frozen=True)
class Combination:
    """One legal choice of every tensor's dtype and format, by name."""

    dtypes: dict[str, DType]
    formats: dict[str, int]


def _entry(column: list[int], k: int, default: int) -> int:
    return column[min(k, len(column) - 1)] if column else default


@dataclass(frozen=True)
class Definition:
    name: str
    inputs: list[Parameter]
    outputs: list[Parameter]
    attrs: list[dict[str, Any]]
    families: list[str]
    kernel_file: str
    kernel_entry: str
    has_tiling: bool
    infers_shapes: bool

    @property
    def tensors(self) -> list[Parameter]:
        return self.inputs + self.outputs

    def _choices(self) -> Iterator[tuple[dict[str, int], dict[str, int]]]:
        """The lists are columns, whose k-th entries belong together, unless they combine freely."""
        free = [p for p in self.tensors if p.combines_freely and not p.dtype_follows]
        tied = [p for p in self.tensors if p not in free]
        for k in range(max((len(p.dtypes) for p in tied), default=0) or 1):
            formats = {p.name: _entry(p.formats, k, _ND) for p in self.tensors}
            for chosen in itertools.product(*(p.dtypes for p in free)):
                codes = {p.name: _entry(p.dtypes, k, 0) for p in tied}
                codes |= {p.name: code for p, code in zip(free, chosen, strict=True)}
                codes |= {p.name: codes[p.dtype_follows] for p in tied if p.dtype_follows in codes}
                yield codes, formats

    @cached_property
    def combinations(self) -> list[Combination]:
        """In the order of declaration. Of those with equal dtypes, the one most in ND is kept."""
        found: dict[tuple[int, ...], Combination] = {}
        for codes, formats in itertools.islice(self._choices(), _MAX_COMBINATIONS):
            if not BY_CODE.keys() >= set(codes.values()):
                continue
            new = Combination({name: BY_CODE[code] for name, code in codes.items()}, formats)
            key = tuple(codes.values())
            rivals = [found.get(key, new), new]
            found[key] = max(rivals, key=lambda each: list(each.formats.values()).count(_ND))
        return list(found.values())

    def combinations_with(self, dtypes: dict[str, DType]) -> list[Combination]:
        matching = [c for c in self.combinations if dtypes.items() <= c.dtypes.items()]
        if not matching:
            names = list(dtypes)
            legal = dict.fromkeys(
                ", ".join(c.dtypes[n].name for n in names) for c in self.combinations
            )
            given = ", ".join(dtype.name for dtype in dtypes.values())
            raise Error(
                f"emulate: {self.name} does not declare {given} for {', '.join(names)}; "
                f"it declares {'; '.join(legal) or 'no dtypes that tilery knows'}"
            )
        return matching


def _choose(operators: list[dict[str, Any]], project: Project) -> dict[str, Any]:
    wanted = project.settings.op
    for operator in operators:
        is_only = wanted is None and len(operators) == 1
        if is_only or plain_name(operator["name"]) == plain_name(wanted or project.folder.name):
            return operator
    if not operators:
        raise Error(f"{project.folder}: no source in op_host/ defines an operator with OP_ADD")
    names = ", ".join(operator["name"] for operator in operators)
    raise Error(f"{project.folder}: defines {names}; choose one with --op")


def read_definition(operators: list[dict[str, Any]], project: Project) -> Definition:
    operator = _choose(operators, project)
    stated = operator["definition"]
    configs = {c["family"].replace("ascend910_95", "ascend950"): c for c in stated["configs"]}
    config = configs.get(project.chip.family.lower(), {})

    def parameters(side: str) -> list[Parameter]:
        common = {tensor["name"]: tensor for tensor in stated[side]}
        own = {tensor["name"]: tensor for tensor in config.get(side, [])}
        return [Parameter(**tensor) for tensor in (common | own).values()]

    inputs, outputs = parameters("inputs"), parameters("outputs")
    return Definition(
        name=operator["name"],
        inputs=[
            replace(p, needs_values=p.needs_values or i in operator["value_inputs"])
            for i, p in enumerate(inputs)
        ],
        outputs=[
            replace(p, has_computed_shape=p.has_computed_shape or i in operator["computed_outputs"])
            for i, p in enumerate(outputs)
        ],
        attrs=stated["attrs"],
        families=list(configs),
        kernel_file=config.get("file", ""),
        kernel_entry=config.get("entry", ""),
        has_tiling=operator["has_tiling"],
        infers_shapes=operator["infers_shapes"],
    )
