"""What belongs to no one operator."""

from typing import Any

from tilery import _core
from tilery._files.targets import resolve_target


def make_plan(op: str, arguments: dict[str, Any]) -> _core.Plan:
    return _core.plan(op, arguments | {"target": resolve_target(arguments["target"])})


def check(plan_or_dict: _core.Plan | dict[str, Any]) -> list[_core.Finding]:
    """What is wrong with a plan, or with its JSON form. An empty list means that it is sound.

    A dict that is not a plan at all, such as one with a key missing, raises `Error`.
    """
    return _core.check(plan_or_dict)


def get_num_threads() -> int:
    return _core.num_threads()


def set_num_threads(n: int) -> None:
    """Sets how many threads the operators use, and so how many cores the target "host" has."""
    _core.set_num_threads({"n": n})
