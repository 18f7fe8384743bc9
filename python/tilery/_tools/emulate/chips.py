"""A target, with what the vendor's build knows of it."""

import re
from dataclasses import dataclass
from typing import Any

from tilery import _core
from tilery._core import Error
from tilery._files.targets import resolve_target
from tilery._ops._types import Target

# The start of a chip's name, its family, and its architecture. The first that matches wins.
_FAMILIES = (
    (r"Ascend910B\d", "Ascend910B", 2201),
    (r"Ascend910_93", "Ascend910_93", 2201),
    (r"Ascend950|Ascend910_95", "Ascend950", 3510),
    (r"Ascend910", "Ascend910", 1001),
    (r"Ascend310P", "Ascend310P", 2002),
    (r"Ascend310B", "Ascend310B", 3002),
    (r"KirinX90", "KirinX90", 3003),
    (r"Kirin9030", "Kirin9030", 3113),
    (r"MC62CM12A", "MC62CM12A", 5102),
)
_MEMORIES = ("ub", "l1", "l0a", "l0b", "l0c", "shared_cache")


@dataclass(frozen=True)
class Chip:
    numbers: dict[str, Any]
    family: str
    arch: int

    @property
    def name(self) -> str:
        return str(self.numbers["name"])

    @property
    def ub_capacity(self) -> int:
        """All that the chip has, which can be a little more than a tiling function is told."""
        return int(self.numbers.get("ub_bytes", 0)) + (256 if self.arch == 2201 else 0)

    def job_lines(self) -> list[list[Any]]:
        keys = ("name", "cube_cores", "vector_cores", *(f"{name}_bytes" for name in _MEMORIES))
        numbers = ([key, self.numbers.get(key, 0)] for key in keys)
        return [["family", self.family], ["arch", self.arch], *numbers]


def find_chip(target: Target) -> Chip:
    numbers = _core.complete_target({"target": resolve_target(target)})
    for start, family, arch in _FAMILIES:
        if numbers["kind"] == "ascend" and re.match(start, numbers["name"], re.IGNORECASE):
            return Chip(numbers, family, arch)
    raise Error(
        f"emulate: the target is {numbers['name']!r}, but must be an Ascend chip whose name gives "
        "its family, such as Ascend910B1; `tilery targets` lists them"
    )


def distinct_chips() -> list[Chip]:
    """The catalogue, less the chips that differ from an earlier one only in name and L2."""
    distinct: dict[str, Chip] = {}
    for numbers in _core.targets():
        if numbers["kind"] == "ascend":
            chip = find_chip(numbers["name"])
            distinct.setdefault(str(numbers | {"name": chip.family, "shared_cache_bytes": 0}), chip)
    return list(distinct.values())
